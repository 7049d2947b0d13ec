//! Decides which of an environment's credentials a request gets, and validates credentials.

use berth_protocol::credential::{CredentialKind, CredentialWithSecret};
use berth_protocol::egress::Policy;
use berth_protocol::{AtField, HostPattern, Invalid, Secret, limits};
use http::request::Parts;
use http::{HeaderName, Method};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::denial::Denial;
use crate::destination::Destination;
use crate::path;
use crate::permit::{Permit, Signing};
use crate::rule_set::RuleSet;
use crate::rules::{Phase, Rules};

const QUERY_ESCAPES: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// An environment's credentials, indexed by host.
pub(crate) struct Credentials {
    all: Vec<CredentialWithSecret>,
    by_host: RuleSet<usize>,
    phase: Phase,
}

impl Credentials {
    pub(crate) fn new(mut all: Vec<CredentialWithSecret>, phase: Phase) -> Self {
        // Among credentials for one host, the longest path prefix is the most specific.
        all.sort_by_key(|entry| {
            std::cmp::Reverse(entry.credential.path_prefix.as_ref().map_or(0, String::len))
        });
        let hosts = all
            .iter()
            .enumerate()
            .flat_map(|(at, entry)| entry.credential.hosts.iter().map(move |h| (h.clone(), at)));
        Self { by_host: hosts.collect(), all, phase }
    }

    /// Whether a credential is for this host, on any port.
    pub(crate) fn names(&self, host: &berth_protocol::Host) -> bool {
        self.by_host.names(host)
    }

    /// Whether a credential is for this host and port.
    pub(crate) fn covers(&self, to: &Destination) -> bool {
        self.by_host.find(&to.host, to.port).is_some()
    }

    /// Allows the request, because a credential's host is always reachable. The credential is added
    /// only if it applies to this request.
    pub(crate) fn check(
        &self,
        to: &Destination,
        tls: bool,
        request: &Parts,
    ) -> Result<Permit, Denial> {
        let path = request.uri.path();
        let applies = |CredentialWithSecret { credential, .. }: &&CredentialWithSecret| {
            let in_phase = self.phase == Phase::Agent || (credential.setup && is_read(request));
            let in_prefix =
                |prefix: &String| path::below(path, prefix).is_some() && !path::is_ambiguous(path);
            // A server answers TRACE with the request's headers, which would reveal the secret.
            let echoes = ["TRACE", "TRACK"]
                .iter()
                .any(|echo| request.method.as_str().eq_ignore_ascii_case(echo));
            tls && !echoes && in_phase && credential.path_prefix.as_ref().is_none_or(in_prefix)
        };
        let chosen =
            self.by_host.matches(&to.host, to.port).map(|(_, at)| &self.all[*at]).find(applies);
        let Some(CredentialWithSecret { credential, secret }) = chosen else {
            return Ok(Permit { upgradable: true, ..Permit::allowed_by("credential host") });
        };
        let unusable = |error: Invalid| {
            Denial::request(
                "missing secret",
                format!(
                    "the credential {} cannot be used: {error}. Store it again with `berth \
                     credential add --replace`",
                    credential.name
                ),
            )
        };
        secret.validate().map_err(unusable)?;
        let mut permit = Permit {
            upgradable: self.phase == Phase::Agent,
            ..Permit::allowed_by(format!("credential {}", credential.name))
        };
        // Most clients ask for compression by default, and a secret cannot be masked in a
        // compressed response.
        permit.remove.push(http::header::ACCEPT_ENCODING);
        let encoded = |text: &str| utf8_percent_encode(text, QUERY_ESCAPES).to_string();
        permit.signing = Some(match &credential.kind {
            CredentialKind::Header { header, prefix } => {
                return permit.with_secret(
                    header_name(header).map_err(unusable)?,
                    prefix,
                    secret.clone(),
                );
            }
            CredentialKind::Basic { username } => return permit.with_login(username, secret),
            CredentialKind::Query { parameter } => {
                let value = Secret::new(encoded(secret.expose()));
                permit.mask.push(value.clone());
                Signing::Query(encoded(parameter), value)
            }
            CredentialKind::OAuth2(client) => Signing::OAuth(client.clone(), secret.clone()),
            CredentialKind::SigV4(key) => Signing::Aws(key.clone(), secret.clone()),
        });
        permit.mask.push(secret.clone());
        Ok(permit)
    }
}

/// Whether a web framework could treat the request as having another method.
pub(crate) fn overrides_method(request: &Parts) -> bool {
    ["x-http-method-override", "x-http-method", "x-method-override"]
        .iter()
        .any(|name| request.headers.contains_key(*name))
        || url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes())
            .any(|(key, _)| key == "_method")
}

/// Whether the request is a GET or a HEAD that no framework would treat as a write.
pub(crate) fn is_read(request: &Parts) -> bool {
    matches!(request.method, Method::GET | Method::HEAD) && !overrides_method(request)
}

/// Validates the settings that are particular to a kind of credential.
pub(crate) fn check_kind(kind: &CredentialKind) -> Result<(), Invalid> {
    let printable = |what: &str, text: &str, min_length: usize, forbidden: &[u8]| {
        let fits = (min_length..=1024).contains(&text.len())
            && text.bytes().all(|b| (b' '..=b'~').contains(&b) && !forbidden.contains(&b));
        fits.then_some(()).ok_or_else(|| Invalid::new(format!("{text:?} is not valid as {what}")))
    };
    match kind {
        CredentialKind::Header { header, prefix } => {
            header_name(header).at("header").and(printable("a prefix", prefix, 0, b"").at("prefix"))
        }
        CredentialKind::Basic { username } => {
            printable("a user name", username, 0, b":").at("username")
        }
        CredentialKind::Query { parameter } => {
            printable("a query parameter", parameter, 1, b"").at("parameter")
        }
        CredentialKind::OAuth2(client) => match client.token_url.parse::<http::Uri>() {
            Ok(url) if url.scheme_str() == Some("https") && !client.token_url.contains('@') => {
                printable("a client id", &client.client_id, 1, b"").at("client_id")
            }
            _ => Err(Invalid::new(
                "the token URL must start with https://, and have no user name or password",
            )
            .at("token_url")),
        },
        CredentialKind::SigV4(key) => [
            ("access_key_id", "an access key id", &key.access_key_id),
            ("region", "a region", &key.region),
            ("service", "a service", &key.service),
        ]
        .into_iter()
        .try_for_each(|(field, what, text)| printable(what, text, 1, b" /,").at(field)),
    }
}

/// Parses the name of a header that may carry a credential.
pub(crate) fn header_name(text: &str) -> Result<HeaderName, Invalid> {
    let is_reserved = |name: &HeaderName| {
        ["host", "content-length", "transfer-encoding", "te"].contains(&name.as_str())
            || crate::rewrite::HOP_BY_HOP.contains(&name.as_str())
    };
    let name = text.parse().ok().filter(|name| !is_reserved(name));
    name.ok_or_else(|| {
        Invalid::new(format!("{text:?} cannot carry a credential: name a header such as X-Api-Key"))
    })
}

/// Validates a credential before it is stored. It also rejects a credential that `policy` would
/// never send.
pub fn check_credential(entry: &CredentialWithSecret, policy: Policy) -> Result<(), Invalid> {
    let CredentialWithSecret { credential, secret } = entry;
    limits::check_name("a credential", &credential.name).at("name")?;
    secret.validate().at("secret")?;
    check_kind(&credential.kind)?;
    if let Some(prefix) = credential
        .path_prefix
        .as_ref()
        .filter(|p| path::is_ambiguous(p) || p.contains(['?', '#', ' ']))
    {
        return Err(Invalid::new(format!(
            "the path prefix {prefix:?} must be a plain path, such as /v1/billing"
        ))
        .at("path_prefix"));
    }
    if !(1..=100).contains(&credential.hosts.len()) {
        return Err(Invalid::new("a credential needs from 1 to 100 hosts").at("hosts"));
    }
    let rules = Rules::new(policy, Phase::Agent);
    for (index, rule) in credential.hosts.iter().enumerate() {
        if let HostPattern::Exact(host) = rule.pattern()
            && let Some(why) = rules.never_gets_credentials(&Destination {
                host: host.clone(),
                port: rule.port().unwrap_or(443),
            })
        {
            return Err(Invalid::new(format!(
                "{rule} never gets a credential, because it is {why}"
            ))
            .at(format_args!("hosts[{index}]")));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::rules::tests::{added, check, rules};

    fn policy(phase: Phase) -> Rules {
        let credentials = json!([
            {"name": "wide", "hosts": ["*.test", "*.com", "*.org"], "kind": "header",
                "header": "authorization", "prefix": "Bearer", "secret": "wide"},
            {"name": "api", "hosts": ["api.test"], "kind": "header", "header": "x-key",
                "secret": "api", "setup": true},
            {"name": "billing", "hosts": ["api.test"], "kind": "header", "header": "x-key",
                "secret": "billing", "path_prefix": "/billing"},
        ]);
        rules(
            json!({"trusted": true, "registries": ["mirror.test"], "credentials": credentials}),
            phase,
        )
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
            assert_eq!(added(check(&rules, &format!("POST {url}"), &[])).unwrap(), secret, "{url}");
        }
    }

    #[test]
    fn none_is_added_over_plain_http_on_trace_or_for_a_special_host() {
        let rules = policy(Phase::Agent);
        for line in [
            "GET http://api.test/",
            "TRACE https://api.test/",
            "GET https://github.com/a/b",
            "GET https://api.anthropic.com/",
            "GET https://rubygems.org/",
            "GET https://mirror.test/",
        ] {
            assert_eq!(added(check(&rules, line, &[])), None, "{line}");
        }
    }

    #[test]
    fn setup_gets_only_its_own_credentials_and_only_to_read() {
        let rules = policy(Phase::Setup);
        assert_eq!(added(check(&rules, "GET https://api.test/billing", &[])).unwrap(), "api");
        assert_eq!(added(check(&rules, "POST https://api.test/", &[])), None);
        assert_eq!(
            added(check(&rules, "GET https://api.test/", &[("x-http-method-override", "PUT")])),
            None
        );
        assert_eq!(added(check(&rules, "GET https://other.test/", &[])), None);
    }

    #[test]
    fn a_missing_secret_refuses_the_request() {
        let credentials = json!([{"name": "a", "hosts": ["a.test"], "kind": "header",
            "header": "x-key", "secret": ""}]);
        let rules = rules(json!({"credentials": credentials}), Phase::Agent);
        assert_eq!(check(&rules, "GET https://a.test/", &[]).unwrap_err().rule, "missing secret");
    }
}
