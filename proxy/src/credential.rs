//! Which of an environment's credentials a request gets.

use berth_protocol::egress::Policy;
use berth_protocol::environment::CredentialWithSecret;
use berth_protocol::{HostPattern, Invalid, limits};
use http::request::Parts;
use http::{HeaderName, Method};

use crate::denial::Denial;
use crate::path;
use crate::rule_set::RuleSet;
use crate::rules::{Destination, Pass, Phase, Rules};

pub(crate) struct Credentials {
    all: Vec<CredentialWithSecret>,
    by_host: RuleSet<usize>,
    phase: Phase,
}

impl Credentials {
    pub(crate) fn new(mut all: Vec<CredentialWithSecret>, phase: Phase) -> Self {
        // Among credentials for one host, the longest path prefix is the most specific.
        all.sort_by_key(|entry| std::cmp::Reverse(entry.credential.path_prefix.as_ref().map_or(0, String::len)));
        let hosts =
            all.iter().enumerate().flat_map(|(at, entry)| entry.credential.hosts.iter().map(move |h| (h.clone(), at)));
        Self { by_host: hosts.collect(), all, phase }
    }

    pub(crate) fn cover(&self, to: &Destination) -> bool {
        self.by_host.find(&to.host, to.port).is_some()
    }

    /// The host of a credential is always reachable. The credential goes only where it applies.
    pub(crate) fn judge(&self, to: &Destination, tls: bool, request: &Parts) -> Result<Pass, Denial> {
        let path = request.uri.path();
        let applies = |CredentialWithSecret { credential, .. }: &&CredentialWithSecret| {
            let in_phase = self.phase == Phase::Agent || (credential.setup && is_read(request));
            let in_prefix = |prefix: &String| path::below(path, prefix).is_some() && !path::is_ambiguous(path);
            // TRACE would send the header straight back.
            let echoes = ["TRACE", "TRACK"].iter().any(|echo| request.method.as_str().eq_ignore_ascii_case(echo));
            tls && !echoes && in_phase && credential.path_prefix.as_ref().is_none_or(in_prefix)
        };
        let chosen = self.by_host.matches(&to.host, to.port).map(|(_, at)| &self.all[*at]).find(applies);
        let Some(CredentialWithSecret { credential, secret }) = chosen else {
            return Ok(Pass { upgradable: true, ..Pass::by("credential host") });
        };
        let header =
            header_name(&credential.header).map_err(|error| Denial::request("missing secret", error.to_string()))?;
        let pass =
            Pass { upgradable: self.phase == Phase::Agent, ..Pass::by(format!("credential {}", credential.name)) };
        pass.with_secret(header, &credential.prefix, secret.clone())
    }
}

/// Whether the request is a GET or HEAD that no framework would take for another method.
pub(crate) fn is_read(request: &Parts) -> bool {
    let overridden = ["x-http-method-override", "x-http-method", "x-method-override"]
        .iter()
        .any(|h| request.headers.contains_key(*h))
        || url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes())
            .any(|(key, _)| key == "_method");
    matches!(request.method, Method::GET | Method::HEAD) && !overridden
}

fn header_name(text: &str) -> Result<HeaderName, Invalid> {
    let frames_request = |name: &HeaderName| {
        ["host", "content-length", "transfer-encoding", "te"].contains(&name.as_str())
            || crate::forward::HOP_BY_HOP.contains(&name.as_str())
    };
    let name = text.parse().ok().filter(|name| !frames_request(name));
    name.ok_or_else(|| Invalid::new(format!("{text:?} cannot carry a credential: name a header such as X-Api-Key")))
}

/// Checks a credential before it is stored, so that one which `policy` would never send is refused at once.
pub fn check_credential(entry: &CredentialWithSecret, policy: Policy) -> Result<(), Invalid> {
    let CredentialWithSecret { credential, secret } = entry;
    limits::check_name("a credential", &credential.name)?;
    secret.validate()?;
    header_name(&credential.header)?;
    if credential.prefix.len() > 256 || !credential.prefix.bytes().all(|b| (b' '..=b'~').contains(&b)) {
        return Err(Invalid::new("the prefix must be up to 256 characters of printable ASCII"));
    }
    if let Some(prefix) =
        credential.path_prefix.as_ref().filter(|p| path::is_ambiguous(p) || p.contains(['?', '#', ' ']))
    {
        return Err(Invalid::new(format!("the path prefix {prefix:?} must be a plain path, such as /v1/billing")));
    }
    if !(1..=100).contains(&credential.hosts.len()) {
        return Err(Invalid::new("a credential needs from 1 to 100 hosts"));
    }
    let rules = Rules::new(policy, Phase::Agent);
    for rule in &credential.hosts {
        if let HostPattern::Exact(host) = rule.pattern()
            && let Some(why) =
                rules.never_gets_credentials(&Destination { host: host.clone(), port: rule.port().unwrap_or(443) })
        {
            return Err(Invalid::new(format!("{rule} never gets a credential: it is {why}")));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::rules::tests::{added, judge, rules};

    fn policy(phase: Phase) -> Rules {
        let credentials = json!([
            {"name": "wide", "hosts": ["*.test", "*.com", "*.org"], "header": "authorization", "prefix": "Bearer", "secret": "wide"},
            {"name": "api", "hosts": ["api.test"], "header": "x-key", "secret": "api", "setup": true},
            {"name": "billing", "hosts": ["api.test"], "header": "x-key", "secret": "billing", "path_prefix": "/billing"},
        ]);
        rules(json!({"trusted": true, "registries": ["mirror.test"], "credentials": credentials}), phase)
    }

    #[test]
    fn the_most_specific_credential_is_added() {
        let rules = policy(Phase::Agent);
        for (url, secret) in [
            ("https://other.test/", "Bearer wide"),
            ("https://api.test/billing/1", "billing"),
            ("https://api.test/billings", "api"),
            ("https://api.test/billing/%2e%2e/admin", "api"),
        ] {
            assert_eq!(added(judge(&rules, &format!("POST {url}"), &[])).unwrap(), secret, "{url}");
        }
    }

    #[test]
    fn none_is_added_in_the_clear_on_trace_or_for_a_special_host() {
        let rules = policy(Phase::Agent);
        for line in [
            "GET http://api.test/",
            "TRACE https://api.test/",
            "GET https://github.com/a/b",
            "GET https://api.anthropic.com/",
            "GET https://rubygems.org/",
            "GET https://mirror.test/",
        ] {
            assert_eq!(added(judge(&rules, line, &[])), None, "{line}");
        }
    }

    #[test]
    fn setup_gets_only_its_own_credentials_and_only_to_read() {
        let rules = policy(Phase::Setup);
        assert_eq!(added(judge(&rules, "GET https://api.test/billing", &[])).unwrap(), "api");
        assert_eq!(added(judge(&rules, "POST https://api.test/", &[])), None);
        assert_eq!(added(judge(&rules, "GET https://api.test/", &[("x-http-method-override", "PUT")])), None);
        assert_eq!(added(judge(&rules, "GET https://other.test/", &[])), None);
    }

    #[test]
    fn a_missing_secret_refuses_the_request() {
        let credentials = json!([{"name": "a", "hosts": ["a.test"], "header": "x-key", "secret": ""}]);
        let rules = rules(json!({"credentials": credentials}), Phase::Agent);
        assert_eq!(judge(&rules, "GET https://a.test/", &[]).unwrap_err().rule, "missing secret");
    }
}
