//! Checks a REST request against tables of routes, for the forges whose APIs also let a token read
//! secrets, act as another user, or take parameters from several places.

use http::HeaderName;
use http::request::Parts;
use percent_encoding::percent_decode_str;

use super::write::{Adjust, Write};
use super::{ApiRequest, token_headers};
use crate::credential::is_read;
use crate::denial::Denial;
use crate::git::Attached;
use crate::permit::{BodyRule, Permit};

/// The only headers that go upstream, besides a token. Any other could select a user or a method.
const HEADERS: [&str; 9] = [
    "accept",
    "accept-encoding",
    "content-length",
    "host",
    "if-modified-since",
    "if-none-match",
    "range",
    "transfer-encoding",
    "user-agent",
];

/// What a session may do below one of its repositories.
pub(super) struct Routes {
    /// The rule in the audit log for a denial.
    pub(super) rule: &'static str,
    /// Patterns for [`matches`].
    pub(super) reads: &'static [&'static str],
    /// Methods, a pattern, and the fields that the body may have. Lists are separated by spaces.
    pub(super) writes: &'static [(&'static str, &'static str, &'static str)],
    /// Query parameters that act as another user, carry a token or name another repository.
    pub(super) denied_parameters: &'static [&'static str],
    pub(super) adjust: Adjust,
}

impl Routes {
    /// Checks a request whose path is `route` below the repository.
    pub(super) fn check(
        &self,
        request: &ApiRequest,
        attached: &Attached,
        route: &str,
    ) -> Result<Permit, Denial> {
        let deny = |why: &str| Err(Denial::request(self.rule, why));
        if is_read(request.head) {
            if !self.reads.iter().any(|pattern| matches(pattern, route)) {
                return deny(
                    "this API read is not allowed. A session may read code, pull requests, issues, \
                     releases and CI results. It may not read settings, variables or keys",
                );
            }
            return self.read(request, attached);
        }
        let method = request.head.method.as_str();
        let found = self.writes.iter().find(|(methods, pattern, _)| {
            methods.split(' ').any(|allowed| allowed == method) && matches(pattern, route)
        });
        let Some((.., fields)) = found else {
            return deny(
                "this API write is not allowed. A session may write pull requests, issues, \
                 comments and labels, and push its own branch with git. It may not approve, merge \
                 or administer",
            );
        };
        if request.writable.is_none() {
            return deny("only the agent may write, and not in a session for a fork's code");
        } else if request.writer().is_none() {
            return deny(
                "a write may not have a query string or a method override. Send its parameters in \
                 the body, as JSON",
            );
        }
        let write = Write {
            rule: self.rule,
            fields,
            adjust: self.adjust,
            repository: attached.repository.clone(),
            id: attached.id.get().copied(),
            signature: request.signature.filter(|_| !route.starts_with("/labels")).cloned(),
        };
        self.allow(request, attached, Permit { write: Some(write), ..Permit::default() })
    }

    /// Allows a read. Servers take parameters from the body of a GET too, so it may have none.
    pub(super) fn read(&self, request: &ApiRequest, attached: &Attached) -> Result<Permit, Denial> {
        self.allow(request, attached, Permit { body: BodyRule::Empty, ..Permit::default() })
    }

    fn allow(
        &self,
        request: &ApiRequest,
        attached: &Attached,
        permit: Permit,
    ) -> Result<Permit, Denial> {
        let head = request.head;
        let named = head.headers.contains_key("sudo").then_some("sudo");
        if let Some(name) = named.or_else(|| self.denied_parameter(head)) {
            return Err(Denial::request(
                self.rule,
                format!(
                    "{name} is not allowed. A session acts only as its owner and in its own \
                     repositories, and berth adds the token"
                ),
            ));
        }
        let is_kept =
            |name: &HeaderName| HEADERS.contains(&name.as_str()) || token_headers().contains(name);
        let remove = head.headers.keys().filter(|name| !is_kept(name)).cloned().collect();
        request.allow(attached, Permit { remove, ..permit })
    }

    /// Some servers also split a query at `;`, and read `[sudo]` as `sudo`.
    fn denied_parameter(&self, head: &Parts) -> Option<&'static str> {
        head.uri.query().unwrap_or_default().split(['&', ';']).find_map(|pair| {
            let key = pair.split('=').next().unwrap_or_default();
            let key = percent_decode_str(key).decode_utf8_lossy().to_lowercase();
            let mut words = key.split(|c: char| !c.is_alphanumeric() && c != '_');
            words.find_map(|word| self.denied_parameters.iter().copied().find(|name| *name == word))
        })
    }
}

/// Whether a path matches a pattern. `#` is a number, `*` any one segment, and a last `**` any
/// number of segments.
pub(crate) fn matches(pattern: &str, path: &str) -> bool {
    let mut segments = path.split('/');
    for wanted in pattern.split('/') {
        let is_met = match (wanted, segments.next()) {
            ("**", _) => return true,
            (_, None) => false,
            ("#", Some(segment)) => {
                !segment.is_empty() && segment.bytes().all(|digit| digit.is_ascii_digit())
            }
            ("*", Some(segment)) => !segment.is_empty(),
            (literal, Some(segment)) => literal == segment,
        };
        if !is_met {
            return false;
        }
    }
    segments.next().is_none()
}
