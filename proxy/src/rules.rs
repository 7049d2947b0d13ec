//! The egress decisions: what a policy says about a destination, and about a request to it. Nothing
//! here does I/O.

use berth_protocol::egress::Policy;
use berth_protocol::{Host, HostRule};
use http::request::Parts;

use crate::connectors::{self, Connectors};
use crate::credential::Credentials;
use crate::denial::Denial;
use crate::destination::{Destination, check_names};
use crate::git::GitRules;
use crate::model::ModelApi;
use crate::model::meter::Budget;
use crate::permit::Permit;
use crate::rule_set::RuleSet;
use crate::trusted::BUILT_IN;

/// The rule in the audit log when no rule allows a destination.
pub const UNLISTED: &str = "default deny";

/// Returns a filter for the hosts and ports that `policy`'s network level does not allow, so that a
/// new rule for them would have an effect.
pub fn unlisted_filter(policy: Policy) -> impl Fn(&Host, u16) -> bool {
    let rules = Rules::new(policy, Phase::Agent);
    move |host, port| rules.level_rule(&Destination { host: host.clone(), port }).is_err()
}

/// What a sandbox is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Building a snapshot: no model, and only the credentials marked for setup.
    Setup,
    /// Running a session's turns.
    Agent,
}

/// What to do with a connection to a destination.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Pass the bytes through unread. Unless `any_protocol` is set, they must start as TLS.
    Tunnel {
        rule: String,
        any_protocol: bool,
    },
    /// Terminate TLS, and check each request.
    Intercept,
    Deny(Denial),
}

/// A policy, compiled for fast lookups.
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
    pub(crate) connectors: Connectors,
}

impl Rules {
    pub(crate) fn new(policy: Policy, phase: Phase) -> Self {
        let git = GitRules::new(&policy, phase);
        let may_fetch = (policy.allow_all && policy.deny.is_empty()) || policy.allow_model_fetch;
        let model = policy.model.filter(|_| phase == Phase::Agent);
        let is_free = model.as_ref().is_some_and(|login| login.free == Some(true));
        let budget = Budget::new(policy.model_prices, is_free, policy.model_allowance);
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
            model: model.and_then(|login| ModelApi::new(login, may_fetch, budget).ok()),
            credentials: Credentials::new(policy.credentials, phase),
            connectors: Connectors::new(policy.connectors, phase),
        }
    }

    /// Whether the policy suggests that this host exists. DNS asks this about reserved names.
    pub(crate) fn may_reach(&self, host: &Host) -> bool {
        self.allow.names(host)
            || self.operator_trusted.names(host)
            || self.git.has_host(host)
            || self.model.as_ref().is_some_and(|model| model.has_host(host))
            || self.credentials.names(host)
            || (self.allow_all && !host.name().is_some_and(|name| name.ends_with(".invalid")))
            || self.registries.names(host)
    }

    /// Decides what to do with a new connection.
    pub(crate) fn check_destination(&self, to: &Destination) -> Verdict {
        if connectors::is_gateway(to) {
            return Verdict::Intercept;
        }
        let to = self.model_at(to).map_or(to, ModelApi::server);
        if self.is_denied(to) {
            return Verdict::Deny(Denial::destination(
                "denied host",
                format!(
                    "{to} is on the team's list of denied hosts. An owner can change the list \
                     with `berth team set --deny`"
                ),
            ));
        }
        if self.model_at(to).is_some()
            || self.git.has_repository_at(to)
            || self.has_credentials_for(to)
        {
            return Verdict::Intercept;
        }
        match self.level_rule(to) {
            Ok(_) if self.inspect_all || self.git.is_git_host(to) => Verdict::Intercept,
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

    /// Decides whether a request may go upstream. `tls` says whether it will travel over verified
    /// TLS. If not, no secret is added.
    pub(crate) fn check_request(
        &self,
        to: &Destination,
        tls: bool,
        request: &Parts,
    ) -> Result<Permit, Denial> {
        let level = self.level_rule(to);
        if let Verdict::Deny(denial) = self.check_destination(to) {
            return Err(denial);
        }
        check_names(to, request)?;
        if let Some(model) = self.model_at(to) {
            model.check(to, tls, request)
        } else if self.git.is_git_host(to) {
            self.git.check(to, tls, request, level)
        } else if let Some(download) = self.git.check_download(to, tls, request) {
            download
        } else if self.has_credentials_for(to) {
            self.credentials.check(to, tls, request)
        } else {
            let remove = self.git.placeholder_header(to, request).into_iter().collect();
            level.map(|rule| Permit { upgradable: true, remove, ..Permit::allowed_by(rule) })
        }
    }

    /// Describes the destination if it is one that never gets an environment's credentials.
    pub(crate) fn never_gets_credentials(&self, to: &Destination) -> Option<&'static str> {
        let built_in_registry =
            BUILT_IN.find(&to.host, to.port).is_some_and(|(_, entry)| entry.is_registry);
        if self.git.is_git_host(to) {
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

    pub(crate) fn git(&self) -> &GitRules {
        &self.git
    }

    pub(crate) fn is_git_host(&self, to: &Destination) -> bool {
        self.git.is_git_host(to)
    }

    /// A deny rule with no port applies to every port, so it is also looked up under 443.
    fn is_denied(&self, to: &Destination) -> bool {
        self.deny.find(&to.host, to.port).is_some()
            || self.deny.find(&to.host, 443).is_some_and(|(rule, ())| rule.port().is_none())
    }

    fn model_at(&self, to: &Destination) -> Option<&ModelApi> {
        self.model.as_ref().filter(|model| model.is_at(to))
    }

    fn has_credentials_for(&self, to: &Destination) -> bool {
        self.credentials.covers(to) && self.never_gets_credentials(to).is_none()
    }

    /// Returns the rule by which the network level allows this destination, or a denial with the
    /// command that would allow it.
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
        rule.ok_or_else(|| self.unlisted_denial(to))
    }

    fn unlisted_denial(&self, to: &Destination) -> Denial {
        let name = &self.environment;
        if name.is_empty() {
            return Denial::destination(
                UNLISTED,
                format!("{to} is not allowed. To allow it, add it to allow in the proxy's policy"),
            );
        }
        let quoted_name = if name.contains(' ') { format!("'{name}'") } else { name.clone() };
        let level = if self.trusted { "" } else { " --network custom" };
        let advice = format!("berth env update {quoted_name}{level} --add-allow {to}");
        Denial::destination(
            UNLISTED,
            format!("{to} is not allowed in the environment {name}. To allow it: {advice}"),
        )
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::{Value, json};

    use super::*;

    pub(crate) fn rules(policy: Value, phase: Phase) -> Rules {
        Rules::new(serde_json::from_value(policy).unwrap(), phase)
    }

    /// Checks a request such as `GET https://a.test/path`.
    pub(crate) fn check(
        rules: &Rules,
        line: &str,
        headers: &[(&str, &str)],
    ) -> Result<Permit, Denial> {
        let (method, url) = line.split_once(' ').unwrap();
        let request = headers
            .iter()
            .fold(http::Request::builder(), |request, (name, value)| request.header(*name, *value));
        let (parts, ()) = request.method(method).uri(url).body(()).unwrap().into_parts();
        let (to, tls) = Destination::from_url(&parts.uri).unwrap();
        rules.check_request(&to, tls, &parts)
    }

    /// The value of the first header that a permit adds.
    pub(crate) fn added(permit: Result<Permit, Denial>) -> Option<String> {
        permit.unwrap().add.first().map(|(_, value)| value.to_str().unwrap().to_owned())
    }

    fn verdict(policy: Value, host: &str, port: u16) -> Verdict {
        rules(policy, Phase::Agent)
            .check_destination(&Destination { host: host.parse().unwrap(), port })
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
    fn a_denied_host_is_denied_on_every_port_whatever_allows_it() {
        let policy = json!({"allow_all": true, "deny": ["a.test", "b.test:443"]});
        let is_denied =
            |host, port| matches!(verdict(policy.clone(), host, port), Verdict::Deny(_));
        assert!(is_denied("a.test", 443) && is_denied("a.test", 22));
        assert!(is_denied("b.test", 443) && !is_denied("b.test", 22));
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
        assert!(check(&rules, "GET http://a.test/", &[("host", "A.TEST.:80")]).is_ok());
        for hosts in [
            &[("host", "b.test")][..],
            &[("host", "a.test"), ("host", "b.test")],
            &[("host", "a.test:81")],
        ] {
            assert_eq!(
                check(&rules, "GET http://a.test/", hosts).unwrap_err().rule,
                "name mismatch"
            );
        }
    }
}
