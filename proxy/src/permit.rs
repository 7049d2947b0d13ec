//! The result of allowing a request: what the proxy must change and check as it forwards the
//! request.

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_protocol::Secret;
use berth_protocol::credential::{AwsKey, OAuthClient};
use http::{HeaderName, HeaderValue};

use crate::denial::Denial;
use crate::destination::Destination;
use crate::forge::github::{JsonField, graphql};
use crate::forge::write::Write;
use crate::git::{Branches, ResponseKind};
use crate::model::Call;

/// Permission for one request to go upstream, with the changes to make to it.
#[derive(Debug, Default)]
pub(crate) struct Permit {
    /// The rule that allowed the request, for the audit log.
    pub(crate) rule: String,
    /// Headers to remove.
    pub(crate) remove: Vec<HeaderName>,
    /// Headers to add. Each replaces what the sandbox sent under that name.
    pub(crate) add: Vec<(HeaderName, HeaderValue)>,
    /// Secrets to hide if the response contains them.
    pub(crate) mask: Vec<Secret>,
    pub(crate) signing: Option<Signing>,
    pub(crate) body: BodyRule,
    /// Set for GraphQL, where the body also decides which token is added.
    pub(crate) graphql: Option<graphql::Scope>,
    /// Set for a write to a forge whose body the proxy checks and writes again.
    pub(crate) write: Option<Write>,
    /// Set if the response is about an attached repository, and must be inspected.
    pub(crate) response: Option<ResponseKind>,
    /// The line to append to a comment.
    pub(crate) signature: Option<String>,
    /// Set for a request to the model API.
    pub(crate) model: Option<Call>,
    /// Whether the request may become a WebSocket, whose content no rule can check.
    pub(crate) upgradable: bool,
}

/// The check that a request's body must pass.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) enum BodyRule {
    #[default]
    Any,
    Push(Branches),
    Empty,
    /// A Git LFS batch that only downloads.
    LfsDownload,
    GitHubJson(JsonField),
}

impl BodyRule {
    /// The content type that is sent upstream. The proxy sets it, because one body can be both
    /// harmless JSON and a form with other fields.
    pub(crate) fn content_type(&self) -> Option<HeaderValue> {
        match self {
            Self::LfsDownload => Some(HeaderValue::from_static("application/vnd.git-lfs+json")),
            Self::GitHubJson(_) => Some(HeaderValue::from_static("application/json")),
            _ => None,
        }
    }
}

/// A secret that cannot be added as a fixed header.
#[derive(Debug)]
pub(crate) enum Signing {
    /// A parameter's name and its value, both percent-encoded.
    Query(String, Secret),
    OAuth(OAuthClient, Secret),
    Aws(AwsKey, Secret),
}

impl Permit {
    /// A permit that changes nothing in the request.
    pub(crate) fn allowed_by(rule: impl Into<String>) -> Self {
        Self { rule: rule.into(), ..Self::default() }
    }

    /// Where the request goes, and whether over TLS. A local model has another name in the sandbox.
    pub(crate) fn server(&self, to: &Destination, tls: bool) -> (Destination, bool) {
        self.model.as_ref().map_or((to.clone(), tls), |call| (call.server.clone(), call.tls))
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
                "the secret for this host is empty or is not valid in a header. Store the secret \
                 again",
            )
        })?;
        value.set_sensitive(true);
        self.add.push((name, value));
        self.mask.push(secret);
        Ok(self)
    }
}
