//! Checks a model login, and turns it into an address and the secrets that a request gets.

use berth_protocol::account::{Bedrock, ModelLogin};
use berth_protocol::credential::{AwsKey, CredentialKind, default_prefix};
use berth_protocol::model::{Api, Provider};
use berth_protocol::{AtField, Invalid, Secret};
use http::{HeaderName, HeaderValue};

use super::ModelApi;
use super::meter::Budget;
use crate::credential::{check_kind, header_name};
use crate::denial::Denial;
use crate::destination::Destination;
use crate::permit::{Permit, Signing};

/// How the access tokens and the refresh tokens of a Claude subscription start.
const SUBSCRIPTION_PREFIXES: [&str; 2] = ["sk-ant-oat", "sk-ant-ort"];

const SUBSCRIPTION_MESSAGE: &str = "the key is a Claude subscription token, and Anthropic's terms \
    do not let another product store or relay one. Create an API key at \
    https://platform.claude.com, and store it with: berth model connect";

/// Where a model is.
pub(super) struct Address {
    pub(super) in_sandbox: Destination,
    pub(super) server: Destination,
    pub(super) tls: bool,
    /// It has no slash at its end.
    pub(super) base_path: String,
}

impl Address {
    pub(super) fn new(login: &ModelLogin) -> Result<Self, Invalid> {
        let invalid = |why: &str| {
            let example = match login.provider() {
                Provider::OpenAi => "http://localhost:8080/v1",
                Provider::Foundry => "https://RESOURCE.services.ai.azure.com",
                _ => "https://llm.example.com/anthropic",
            };
            Invalid::new(format!("the model's base URL {why}. Example: {example}")).at("base_url")
        };
        let parse = |text: &str| {
            let url = url::Url::parse(text).ok();
            let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
            let url = url.ok_or_else(|| match text {
                "" => invalid("is missing"),
                _ => invalid("must start with https:// or http://"),
            })?;
            let host = url.host_str().unwrap_or_default().parse().at("base_url")?;
            let port = url.port_or_known_default().unwrap_or(443);
            Ok::<_, Invalid>((Destination { host, port }, url))
        };
        let (server, url) = parse(&login.base_url())?;
        if !url.username().is_empty()
            || url.password().is_some()
            || url.query().is_some()
            || url.fragment().is_some()
        {
            return Err(invalid("must have no user, query or fragment"));
        }
        Ok(Self {
            in_sandbox: parse(&login.endpoint().base_url)?.0,
            server,
            tls: url.scheme() == "https",
            base_path: url.path().trim_end_matches('/').into(),
        })
    }
}

/// How a request proves who sends it.
enum Key {
    None,
    /// The header is the provider's unless the login names one.
    Header {
        name: Option<HeaderName>,
        prefix: Option<String>,
        key: Secret,
    },
    Aws(AwsKey, Secret),
}

/// What the proxy adds to each request.
pub(super) struct Secrets {
    key: Key,
    /// A gateway's own headers.
    headers: Vec<(HeaderName, HeaderValue)>,
    masked: Vec<Secret>,
    has_subscription_token: bool,
}

impl Secrets {
    pub(super) fn new(login: ModelLogin) -> Result<Self, Invalid> {
        login.key.iter().try_for_each(Secret::validate).at("key")?;
        login.secret_headers.values().try_for_each(Secret::validate).at("secret_headers")?;
        let masked: Vec<_> = login.secret_headers.values().chain(&login.key).cloned().collect();
        let has_subscription_token = (masked.iter().map(Secret::expose))
            .chain(login.headers.values().map(String::as_str))
            .any(|text| SUBSCRIPTION_PREFIXES.iter().any(|prefix| text.contains(prefix)));
        let key = match (login.key, login.bedrock) {
            (None, _) => Key::None,
            (Some(secret), Some(Bedrock { access_key_id: Some(access_key_id), region, .. })) => {
                if login.header.is_some() || login.prefix.is_some() {
                    let message = "an AWS access key signs requests and is not sent in a header. \
                                   Remove the header and prefix settings";
                    return Err(Invalid::new(message).at("header"));
                }
                let key = AwsKey { access_key_id, region, service: "bedrock".into() };
                check_kind(&CredentialKind::SigV4(key.clone())).at("bedrock")?;
                Key::Aws(key, secret)
            }
            (Some(key), _) => {
                let prefix = login.prefix.map(|prefix| prefix.trim().to_owned());
                if prefix.as_deref().is_some_and(|it| HeaderValue::from_str(it).is_err()) {
                    return Err(Invalid::new("the prefix must be one line of text").at("prefix"));
                }
                let name = login.header.as_deref().map(header_name).transpose().at("header")?;
                Key::Header { name, prefix, key }
            }
        };
        let secret_lines =
            login.secret_headers.into_iter().map(|(name, value)| (name, value.expose().to_owned()));
        let header = |(name, value): (String, String)| {
            let mut value = HeaderValue::from_str(value.trim())
                .map_err(|_| Invalid::new(format!("the header {name} must be one line of text")))?;
            value.set_sensitive(true);
            Ok((header_name(&name)?, value))
        };
        let lines = login.headers.into_iter().chain(secret_lines);
        let headers = lines.map(header).collect::<Result<_, Invalid>>().at("headers")?;
        Ok(Self { key, headers, masked, has_subscription_token })
    }

    pub(super) fn check_may_be_sent(&self) -> Result<(), Denial> {
        if self.has_subscription_token {
            let message = format!("the stored model key is not sent: {SUBSCRIPTION_MESSAGE}");
            return Err(Denial::request("subscription token", message));
        }
        Ok(())
    }

    /// Adds the key and the headers. `usual` is the header in which the provider takes a key.
    pub(super) fn add_to(&self, permit: Permit, usual: HeaderName) -> Result<Permit, Denial> {
        let permit = Permit { add: self.headers.clone(), mask: self.masked.clone(), ..permit };
        match &self.key {
            Key::None => Ok(permit),
            Key::Aws(key, secret) => {
                Ok(Permit { signing: Some(Signing::Aws(key.clone(), secret.clone())), ..permit })
            }
            Key::Header { name, prefix, key } => {
                let name = name.clone().unwrap_or(usual);
                let prefix = prefix.as_deref().unwrap_or(default_prefix(name.as_str())).to_owned();
                permit.with_secret(name, &prefix, key.clone())
            }
        }
    }
}

/// Validates a model key and its settings. For Vertex and the host's role, the key must already be
/// the token that is sent.
pub fn check_model_login(login: &ModelLogin) -> Result<(), Invalid> {
    let ModelApi { secrets, routes, .. } = ModelApi::new(login.clone(), false, Budget::default())?;
    if secrets.has_subscription_token {
        return Err(Invalid::new(SUBSCRIPTION_MESSAGE).at("key"));
    }
    if let Key::Header { name, .. } = &secrets.key {
        let name = name.clone().unwrap_or(routes.key_header(Api::Messages));
        if secrets.headers.iter().any(|(other, _)| *other == name) {
            let message =
                format!("the header {name} carries the key, so it cannot also be an extra header");
            return Err(Invalid::new(message).at("headers"));
        }
    }
    Ok(())
}
