//! The decisions: what a policy says of a destination, and of a request to it.

use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_protocol::credential::{AwsKey, OAuthClient};
use berth_protocol::egress::Policy;
use berth_protocol::{Host, HostRule, Secret};
use http::request::Parts;
use http::{HeaderName, HeaderValue};

use crate::credential::Credentials;
use crate::denial::Denial;
use crate::git::{Branches, Field, GitRules, Reply, graphql};
use crate::model::ModelApi;
use crate::model::meter::Account;
use crate::rule_set::RuleSet;
use crate::trusted::BUILT_IN;

/// The rule in the audit log when no rule allows a destination.
pub const UNLISTED: &str = "default deny";

/// Whether `policy` leaves this destination unlisted, so that a rule for it would change something.
pub fn unlisted(policy: Policy) -> impl Fn(&Host, u16) -> bool {
    let rules = Rules::new(policy, Phase::Agent);
    move |host, port| rules.level_rule(&Destination { host: host.clone(), port }).is_err()
}

/// What a sandbox is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Building a snapshot: no model, and only the credentials marked for setup.
    Setup,
    Agent,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Destination {
    pub(crate) host: Host,
    pub(crate) port: u16,
}

impl Destination {
    /// Whether the authority of a URL or a Host header names this destination.
    pub(crate) fn is_named_by(&self, authority: &str) -> bool {
        Host::parse_authority(authority)
            .is_ok_and(|(host, port)| host == self.host && port.is_none_or(|p| p == self.port))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        HostRule::for_destination(self.host.clone(), self.port).fmt(f)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Bytes pass unread. Unless `any_protocol`, they must open as TLS.
    Tunnel {
        rule: String,
        any_protocol: bool,
    },
    /// Each request is judged.
    Intercept,
    Deny(Denial),
}

/// Leave for one request to go upstream.
#[derive(Debug, Default)]
pub(crate) struct Pass {
    pub(crate) rule: String,
    pub(crate) remove: Vec<HeaderName>,
    /// Each replaces what the sandbox sent under that name.
    pub(crate) add: Vec<(HeaderName, HeaderValue)>,
    /// Secrets to hide if the response repeats them.
    pub(crate) mask: Vec<Secret>,
    pub(crate) signing: Option<Signing>,
    pub(crate) body: BodyRule,
    /// Set for GraphQL, whose body decides on its token too.
    pub(crate) graphql: Option<graphql::Scope>,
    /// Set if the response is about an attached repository, and must be read.
    pub(crate) reply: Option<Reply>,
    /// The line to end a comment with.
    pub(crate) signature: Option<String>,
    /// Set if the answer is charged for.
    pub(crate) account: Option<Arc<Account>>,
    /// Whether the request may become a WebSocket, whose content no rule can judge.
    pub(crate) upgradable: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) enum BodyRule {
    #[default]
    Any,
    NoModelFetch,
    Push(Branches),
    GitJson(Field),
}

/// A secret that cannot be added as a fixed header.
#[derive(Debug)]
pub(crate) enum Signing {
    /// A parameter's name and its value, both percent-encoded.
    Query(String, Secret),
    OAuth(OAuthClient, Secret),
    Aws(AwsKey, Secret),
}

impl Pass {
    pub(crate) fn by(rule: impl Into<String>) -> Self {
        Self { rule: rule.into(), ..Self::default() }
    }

    /// Adds HTTP Basic authentication.
    pub(crate) fn with_login(mut self, user: &str, password: &Secret) -> Result<Self, Denial> {
        self.mask.push(password.clone());
        self.with_secret(
            http::header::AUTHORIZATION,
            "Basic",
            Secret::new(BASE64_STANDARD.encode(format!("{user}:{}", password.expose()))),
        )
    }

    /// Adds the header `name: <prefix> <secret>`.
    pub(crate) fn with_secret(
        mut self,
        name: HeaderName,
        prefix: &str,
        secret: Secret,
    ) -> Result<Self, Denial> {
        let value =
            HeaderValue::from_str(format!("{prefix} {}", secret.expose()).trim_start()).ok();
        let mut value = value.filter(|_| !secret.expose().is_empty()).ok_or_else(|| {
            Denial::request(
                "missing secret",
                "the secret for this host is unusable: store it again",
            )
        })?;
        value.set_sensitive(true);
        self.add.push((name, value));
        self.mask.push(secret);
        Ok(self)
    }
}

/// A policy, compiled.
pub(crate) struct Rules {
    environment: String,
    allow_all: bool,
    allow: RuleSet,
    deny: RuleSet,
    trusted: bool,
    operator_trusted: RuleSet,
    registries: RuleSet,
    inspect_all: bool,
    git: GitRules,
    model: Option<ModelApi>,
    credentials: Credentials,
}

impl Rules {
    pub(crate) fn new(policy: Policy, phase: Phase) -> Self {
        let git = GitRules::new(&policy, phase);
        let may_fetch = (policy.allow_all && policy.deny.is_empty()) || policy.allow_model_fetch;
        let account = Account::new(policy.model_prices, policy.model_allowance);
        let model = policy.model.filter(|_| phase == Phase::Agent);
        Self {
            environment: policy.environment,
            allow_all: policy.allow_all,
            allow: policy.allow.into_iter().collect(),
            deny: policy.deny.into_iter().collect(),
            trusted: policy.trusted,
            operator_trusted: policy.operator_trusted.into_iter().collect(),
            registries: policy
                .registries
                .into_iter()
                .map(|host| HostRule::exact(host, None))
                .collect(),
            inspect_all: policy.inspect_all,
            git,
            model: model.and_then(|login| ModelApi::new(login, may_fetch, account).ok()),
            credentials: Credentials::new(policy.credentials, phase),
        }
    }

    /// Whether the policy gives a reason to think that this host exists.
    pub(crate) fn may_reach(&self, host: &Host) -> bool {
        self.allow.names(host)
            || self.operator_trusted.names(host)
            || self.git.has_host(host)
            || self.model.as_ref().is_some_and(|model| model.destination().host == *host)
            || self.credentials.names(host)
            || (self.allow_all && !host.name().is_some_and(|name| name.ends_with(".invalid")))
            || self.registries.names(host)
    }

    pub(crate) fn judge_destination(&self, to: &Destination) -> Verdict {
        // A rule with no port matches 443.
        if self
            .deny
            .find(&to.host, to.port)
            .or(self.deny.find(&to.host, 443).filter(|(rule, ())| rule.port().is_none()))
            .is_some()
        {
            return Verdict::Deny(Denial::destination(
                "denied host",
                format!("{to} is on the list of hosts that an owner has denied"),
            ));
        } else if self.model_at(to).is_some()
            || self.git.has_repository_at(to)
            || self.has_credentials_for(to)
        {
            return Verdict::Intercept;
        }
        match self.level_rule(to) {
            Ok(_) if self.inspect_all || self.git.governs(to) => Verdict::Intercept,
            Ok(rule) => {
                let names_port = |set: &RuleSet| {
                    set.matches(&to.host, to.port).any(|(rule, ())| rule.port().is_some())
                };
                let any_protocol = self.allow_all
                    || names_port(&self.allow)
                    || (self.trusted && names_port(&self.operator_trusted));
                Verdict::Tunnel { rule, any_protocol }
            }
            Err(denial) => Verdict::Deny(denial),
        }
    }

    /// `tls` says whether the request will travel upstream over verified TLS. No secret is added
    /// otherwise.
    pub(crate) fn judge_request(
        &self,
        to: &Destination,
        tls: bool,
        request: &Parts,
    ) -> Result<Pass, Denial> {
        let level = self.level_rule(to);
        if let Verdict::Deny(denial) = self.judge_destination(to) {
            return Err(denial);
        }
        check_names(to, request)?;
        if let Some(model) = self.model_at(to) {
            model.judge(tls, request)
        } else if self.git.governs(to) {
            self.git.judge(to, tls, request, level)
        } else if let Some(download) = self.git.judge_download(to, tls, request) {
            download
        } else if self.has_credentials_for(to) {
            self.credentials.judge(to, tls, request)
        } else {
            let remove = self.git.placeholder_header(to, request).into_iter().collect();
            level.map(|rule| Pass { upgradable: true, remove, ..Pass::by(rule) })
        }
    }

    /// Why this destination never gets one of an environment's credentials, if it does not.
    pub(crate) fn never_gets_credentials(&self, to: &Destination) -> Option<&'static str> {
        let built_in_registry =
            BUILT_IN.find(&to.host, to.port).is_some_and(|(_, entry)| entry.is_registry);
        if self.git.governs(to) {
            Some("a git host, whose token comes from `berth git connect`")
        } else if self.model_at(to).is_some()
            || to.host.name() == Some(crate::model::ANTHROPIC_HOST)
        {
            Some("the model API, whose key comes from `berth model connect`")
        } else if built_in_registry || self.registries.find(&to.host, to.port).is_some() {
            Some("a public package registry")
        } else {
            None
        }
    }

    pub(crate) fn is_git_host(&self, to: &Destination) -> bool {
        self.git.governs(to)
    }

    fn model_at(&self, to: &Destination) -> Option<&ModelApi> {
        self.model.as_ref().filter(|model| model.destination() == to)
    }

    fn has_credentials_for(&self, to: &Destination) -> bool {
        self.credentials.cover(to) && self.never_gets_credentials(to).is_none()
    }

    /// The rule by which the network level allows this destination.
    fn level_rule(&self, to: &Destination) -> Result<String, Denial> {
        let find = |set: &RuleSet, list: &str| {
            set.find(&to.host, to.port).map(|(rule, ())| format!("{list} {rule}"))
        };
        let trusted = || {
            let built_in =
                BUILT_IN.find(&to.host, to.port).map(|(rule, _)| format!("trusted {rule}"));
            built_in
                .or_else(|| find(&self.registries, "registry"))
                .or_else(|| find(&self.operator_trusted, "operator"))
        };
        let rule = find(&self.allow, "allow")
            .or_else(|| self.trusted.then(trusted).flatten())
            .or_else(|| self.allow_all.then(|| "full".into()));
        rule.ok_or_else(|| {
            let name = &self.environment;
            if name.is_empty() {
                return Denial::destination(
                    UNLISTED,
                    format!(
                        "{to} is not allowed. To allow it, add it to allow in the proxy's policy"
                    ),
                );
            }
            let word = if name.contains(' ') { format!("'{name}'") } else { name.clone() };
            let level = if self.trusted { "" } else { " --network custom" };
            let advice = format!("berth env update {word}{level} --add-allow {to}");
            Denial::destination(
                UNLISTED,
                format!("{to} is not allowed in the environment {name}. To allow it: {advice}"),
            )
        })
    }
}

/// One server may serve many names, so the request must ask for the one that was judged.
pub(crate) fn check_names(to: &Destination, request: &Parts) -> Result<(), Denial> {
    if request.method == http::Method::CONNECT {
        return Err(Denial::request(
            "nested proxy",
            "CONNECT is refused: a sandbox needs no proxy settings",
        ));
    }
    let headers = request
        .headers
        .get_all(http::header::HOST)
        .iter()
        .map(|value| value.to_str().unwrap_or_default());
    match headers
        .chain(request.uri.authority().map(|authority| authority.as_str()))
        .find(|name| !to.is_named_by(name))
    {
        Some(other) => Err(name_mismatch(to, "its Host", other)),
        None => Ok(()),
    }
}

pub(crate) fn name_mismatch(to: &Destination, field: &str, other: &str) -> Denial {
    let other: String = other.chars().take(260).collect();
    Denial::destination(
        "name mismatch",
        format!("the connection is to {to}, and {field} names {other:?}: they must agree"),
    )
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::{Value, json};

    use super::*;

    pub(crate) fn rules(policy: Value, phase: Phase) -> Rules {
        Rules::new(serde_json::from_value(policy).unwrap(), phase)
    }

    /// Judges a request such as `GET https://a.test/path`.
    pub(crate) fn judge(
        rules: &Rules,
        line: &str,
        headers: &[(&str, &str)],
    ) -> Result<Pass, Denial> {
        let (method, url) = line.split_once(' ').unwrap();
        let request = headers
            .iter()
            .fold(http::Request::builder(), |request, (name, value)| request.header(*name, *value));
        let (parts, ()) = request.method(method).uri(url).body(()).unwrap().into_parts();
        let tls = url.starts_with("https:");
        let port = parts.uri.port_u16().unwrap_or(if tls { 443 } else { 80 });
        rules.judge_request(
            &Destination { host: parts.uri.host().unwrap().parse().unwrap(), port },
            tls,
            &parts,
        )
    }

    /// The value of the first header that a pass adds.
    pub(crate) fn added(pass: Result<Pass, Denial>) -> Option<String> {
        pass.unwrap().add.first().map(|(_, value)| value.to_str().unwrap().to_owned())
    }

    fn verdict(policy: Value, host: &str, port: u16) -> Verdict {
        rules(policy, Phase::Agent)
            .judge_destination(&Destination { host: host.parse().unwrap(), port })
    }

    #[test]
    fn each_level_allows_its_own_hosts() {
        let reach = |mut policy: Value| {
            policy["registries"] = json!(["mirror.test"]);
            policy["operator_trusted"] = json!(["*.corp.test"]);
            ["nodejs.org", "mirror.test", "a.corp.test", "a.test", "b.test"]
                .map(|host| matches!(verdict(policy.clone(), host, 443), Verdict::Tunnel { .. }))
        };
        assert_eq!(reach(json!({})), [false; 5]);
        assert_eq!(reach(json!({"trusted": true})), [true, true, true, false, false]);
        assert_eq!(reach(json!({"allow": ["a.test"]})), [false, false, false, true, false]);
        assert_eq!(reach(json!({"allow_all": true})), [true; 5]);
    }

    #[test]
    fn a_denial_gives_the_command_that_lifts_it() {
        let Verdict::Deny(denial) =
            verdict(json!({"environment": "my env", "trusted": true}), "DB.test.", 5432)
        else {
            panic!("it was allowed");
        };
        assert_eq!(denial.reason, "host_not_allowed");
        assert!(
            denial.message.ends_with("berth env update 'my env' --add-allow db.test:5432"),
            "{denial}"
        );
    }

    #[test]
    fn inspect_all_intercepts_what_is_allowed_and_no_more() {
        let policy = json!({"allow": ["a.test"], "inspect_all": true});
        assert_eq!(verdict(policy.clone(), "a.test", 443), Verdict::Intercept);
        assert!(matches!(verdict(policy, "b.test", 443), Verdict::Deny(_)));
    }

    #[test]
    fn every_host_header_must_name_the_destination() {
        let rules = rules(json!({"allow": ["a.test", "b.test"]}), Phase::Agent);
        assert!(judge(&rules, "GET http://a.test/", &[("host", "A.TEST.:80")]).is_ok());
        for hosts in [
            &[("host", "b.test")][..],
            &[("host", "a.test"), ("host", "b.test")],
            &[("host", "a.test:81")],
        ] {
            assert_eq!(
                judge(&rules, "GET http://a.test/", hosts).unwrap_err().rule,
                "name mismatch"
            );
        }
    }
}
