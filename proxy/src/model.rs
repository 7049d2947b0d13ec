//! The rules for the model API: which routes an agent may use, and how the key is sent.

mod fetch;
pub(crate) mod meter;
pub(crate) mod policy_check;
mod prices;
mod usage_parser;

use std::sync::Arc;

use berth_protocol::account::{MANAGED_SETTINGS_ROUTE, ModelLogin};
use berth_protocol::credential::{AwsKey, CredentialKind, default_prefix};
use berth_protocol::{AtField, Host, Invalid, Secret};
use http::header::{ACCEPT_ENCODING, AUTHORIZATION};
use http::request::Parts;
use http::{HeaderName, HeaderValue};

pub(crate) use fetch::check_no_fetch;
use meter::Budget;

use crate::credential::{check_kind, header_name};
use crate::denial::Denial;
use crate::destination::Destination;
use crate::path;
use crate::permit::{BodyRule, Permit, Signing};

pub(crate) const ANTHROPIC_HOST: &str = "api.anthropic.com";

/// The rule in the audit log when a session has spent its budget.
pub const OVER_BUDGET: &str = "budget";

/// The part of a policy that applies to the model's host.
pub(crate) struct ModelApi {
    destination: Destination,
    base_path: String,
    /// Added to every request: a gateway's own headers, and the key unless it is used to sign.
    headers: Vec<(HeaderName, HeaderValue)>,
    secrets: Vec<Secret>,
    bedrock: Option<(AwsKey, Secret)>,
    /// Whether a request may ask the model's servers to contact other hosts.
    may_fetch: bool,
    budget: Arc<Budget>,
    has_subscription_token: bool,
}

const API_KEY_HEADER: &str = "x-api-key";

/// How the access tokens and the refresh tokens of a Claude subscription start.
const SUBSCRIPTION_PREFIXES: [&str; 2] = ["sk-ant-oat", "sk-ant-ort"];

const SUBSCRIPTION_MESSAGE: &str = "the key is a Claude subscription token, and Anthropic's terms \
    do not let another product store or relay one. Create an API key at \
    https://platform.claude.com, and store it with: berth model connect";

impl ModelApi {
    pub(crate) fn new(login: ModelLogin, may_fetch: bool, budget: Budget) -> Result<Self, Invalid> {
        let invalid = |why: &str| {
            Invalid::new(format!(
                "the model's base URL {why}. Example: https://llm.example.com/anthropic"
            ))
            .at("base_url")
        };
        let url = url::Url::parse(&login.base_url()).ok().filter(|url| url.scheme() == "https");
        let url = url.ok_or_else(|| invalid("must start with https://"))?;
        if !url.username().is_empty()
            || url.password().is_some()
            || url.query().is_some()
            || url.fragment().is_some()
        {
            return Err(invalid("must have no user, query or fragment"));
        }
        let host = url.host_str().unwrap_or_default().parse::<Host>().at("base_url")?;
        if host.name() == Some("localhost")
            || host.address().is_some_and(|address| address.is_loopback())
        {
            return Err(invalid(
                "needs a host name, because in a sandbox loopback is the sandbox itself",
            ));
        }
        let destination = Destination { host, port: url.port().unwrap_or(443) };

        let secrets: Vec<_> = login.secret_headers.values().chain([&login.key]).cloned().collect();
        login.key.validate().at("key")?;
        login.secret_headers.values().try_for_each(Secret::validate).at("secret_headers")?;
        let has_subscription_token = (secrets.iter().map(Secret::expose))
            .chain(login.headers.values().map(String::as_str))
            .any(|text| SUBSCRIPTION_PREFIXES.iter().any(|prefix| text.contains(prefix)));
        let mut lines = login.headers;
        lines.extend(
            login.secret_headers.into_iter().map(|(name, value)| (name, value.expose().to_owned())),
        );
        let bedrock = match login.bedrock {
            Some(_) if login.header.is_some() || login.prefix.is_some() => {
                let message = "a Bedrock key signs requests and is not sent in a header. Remove \
                               the header and prefix settings";
                return Err(Invalid::new(message).at("header"));
            }
            Some(bedrock) => {
                let key = AwsKey {
                    access_key_id: bedrock.access_key_id,
                    region: bedrock.region,
                    service: "bedrock".into(),
                };
                check_kind(&CredentialKind::SigV4(key.clone())).at("bedrock")?;
                Some((key, login.key))
            }
            None => {
                let name = login.header.unwrap_or(API_KEY_HEADER.into());
                header_name(&name).at("header")?;
                if lines.keys().any(|other| other.eq_ignore_ascii_case(&name)) {
                    let message = format!(
                        "the header {name} carries the key, so it cannot also be an extra header"
                    );
                    return Err(Invalid::new(message).at("headers"));
                }
                let prefix = login.prefix.as_deref().unwrap_or(default_prefix(&name));
                lines.insert(name, format!("{} {}", prefix.trim(), login.key.expose()));
                None
            }
        };
        let header = |(name, value): (String, String)| {
            let mut value = HeaderValue::from_str(value.trim())
                .map_err(|_| Invalid::new(format!("the header {name} must be one line of text")))?;
            value.set_sensitive(true);
            Ok((header_name(&name)?, value))
        };
        let headers =
            lines.into_iter().map(header).collect::<Result<_, Invalid>>().at("headers")?;
        Ok(Self {
            destination,
            base_path: url.path().to_owned(),
            headers,
            secrets,
            bedrock,
            may_fetch,
            budget: budget.into(),
            has_subscription_token,
        })
    }

    pub(crate) fn destination(&self) -> &Destination {
        &self.destination
    }

    /// Allows only the routes that an agent needs, and adds the key.
    pub(crate) fn check(&self, tls: bool, request: &Parts) -> Result<Permit, Denial> {
        if self.has_subscription_token {
            return Err(Denial::request(
                "subscription token",
                format!("the stored model key is not sent: {SUBSCRIPTION_MESSAGE}"),
            ));
        }
        let route = path::below(request.uri.path(), &self.base_path).filter(|_| tls);
        let is_inference = |route: &str| match self.bedrock {
            None => matches!(route, "/v1/messages" | "/v1/messages/count_tokens"),
            Some(_) => {
                let action = route.strip_prefix("/model/").and_then(|rest| rest.split_once('/'));
                matches!(
                    action,
                    Some((_, "invoke" | "invoke-with-response-stream" | "count-tokens"))
                ) && !path::is_ambiguous(route)
            }
        };
        let body = match (request.method.as_str(), route) {
            ("POST", Some(route)) if is_inference(route) && !self.may_fetch => {
                BodyRule::NoModelFetch
            }
            ("POST", Some(route)) if is_inference(route) => BodyRule::Any,
            // These carry an organisation's policy for Claude Code.
            ("GET", Some(policy_check::ROUTE | MANAGED_SETTINGS_ROUTE))
                if self.bedrock.is_none() =>
            {
                BodyRule::Any
            }
            _ => {
                return Err(Denial::request(
                    "model route",
                    "this request to the model API is not allowed: the proxy forwards only the \
                     routes that the agent needs",
                ));
            }
        };
        let is_billed = |route: &str| is_inference(route) && !route.ends_with("tokens");
        Ok(Permit {
            budget: route.is_some_and(is_billed).then(|| self.budget.clone()),
            body,
            // The usage in a compressed response could not be read.
            remove: vec![ACCEPT_ENCODING, AUTHORIZATION, HeaderName::from_static(API_KEY_HEADER)],
            add: self.headers.clone(),
            mask: self.secrets.clone(),
            signing: self.bedrock.clone().map(|(key, secret)| Signing::Aws(key, secret)),
            ..Permit::allowed_by("model")
        })
    }
}

/// Validates a model key and its base URL before they are stored.
pub fn check_model_login(login: &ModelLogin) -> Result<(), Invalid> {
    if ModelApi::new(login.clone(), false, Budget::default())?.has_subscription_token {
        return Err(Invalid::new(SUBSCRIPTION_MESSAGE).at("key"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::rules::Phase;
    use crate::rules::tests::{added, check, rules};

    #[test]
    fn the_key_opens_only_the_agents_routes() {
        let policy = json!({"model": {"base_url": "https://llm.test/anthropic/", "key": "real"}});
        let agent = rules(policy.clone(), Phase::Agent);
        let messages = "POST https://llm.test/anthropic/v1/messages?beta=true";
        assert_eq!(added(check(&agent, messages, &[("x-api-key", "mine")])).unwrap(), "real");
        for line in [
            "POST https://llm.test/anthropic/v1/files",
            "POST https://llm.test/anthropic/v1/messages/batches",
            "POST https://llm.test/v1/messages",
        ] {
            assert_eq!(check(&agent, line, &[]).unwrap_err().rule, "model route");
        }
        assert!(check(&rules(policy, Phase::Setup), messages, &[]).is_err());
    }

    #[test]
    fn a_subscription_token_is_neither_stored_nor_relayed() {
        for login in [
            json!({"key": "sk-ant-oat01-abc"}),
            json!({"key": "sk-ant-ort01-abc", "base_url": "https://api.anthropic.com",
                "header": "Authorization"}),
            json!({"key": "gateway",
                "secret_headers": {"Authorization": "Bearer sk-ant-oat01-abc"}}),
            json!({"key": "gateway", "headers": {"Authorization": "Bearer sk-ant-oat01-abc"}}),
        ] {
            let refusal = super::check_model_login(&serde_json::from_value(login.clone()).unwrap())
                .unwrap_err();
            assert!(
                refusal.to_string().contains("terms") && !refusal.to_string().contains("abc"),
                "{login}"
            );
            let stored = rules(json!({"model": login}), Phase::Agent);
            let denial =
                check(&stored, "POST https://api.anthropic.com/v1/messages", &[]).unwrap_err();
            assert_eq!(denial.rule, "subscription token");
        }
        super::check_model_login(
            &serde_json::from_value(json!({"key": "sk-ant-api03-abc"})).unwrap(),
        )
        .unwrap();
    }

    #[test]
    fn a_bedrock_key_only_invokes_models() {
        let model =
            json!({"key": "secret", "bedrock": {"access_key_id": "AKID", "region": "eu-west-1"}});
        let agent = rules(json!({"model": model}), Phase::Agent);
        let signs = |path: &str| {
            let line = format!("POST https://bedrock-runtime.eu-west-1.amazonaws.com{path}");
            check(&agent, &line, &[])
                .is_ok_and(|permit| permit.add.is_empty() && permit.signing.is_some())
        };
        assert!(signs("/model/eu.anthropic.claude%3A0/invoke-with-response-stream"));
        assert!(
            !["/async-invoke", "/model/m/converse", "/model/../invoke", "/v1/messages"]
                .into_iter()
                .any(signs)
        );
    }
}
