//! Credentials: secrets that the proxy adds to a sandbox's requests.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{HostRule, Secret};

/// The settings of a secret that the proxy adds to requests for some hosts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Credential {
    pub name: String,
    /// The hosts whose requests get the credential.
    pub hosts: Vec<HostRule>,
    #[serde(flatten)]
    pub kind: CredentialKind,
    /// Only requests at or below this path get the credential.
    #[serde(default)]
    pub path_prefix: Option<String>,
    /// Whether the setup script's GET and HEAD requests also get the credential.
    #[serde(default)]
    pub setup: bool,
}

/// How a request carries the secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum CredentialKind {
    /// The secret is sent in an HTTP header.
    Header {
        header: String,
        /// Text to put before the secret, followed by a space. May be empty.
        #[serde(default)]
        prefix: String,
    },
    /// HTTP Basic authentication. The secret is the password.
    Basic { username: String },
    /// The secret is sent as a query parameter.
    Query { parameter: String },
    /// OAuth 2 client credentials. The secret is the client secret. The proxy exchanges it for an
    /// access token, which requests carry.
    OAuth2(OAuthClient),
    /// Requests are signed with AWS SigV4. The secret is the secret access key.
    SigV4(AwsKey),
}

/// The text that goes before a secret in this header, if the user sets no prefix.
pub fn default_prefix(header: &str) -> &'static str {
    if header.eq_ignore_ascii_case("authorization") { "Bearer" } else { "" }
}

/// An OAuth 2 client, without its secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct OAuthClient {
    pub token_url: String,
    pub client_id: String,
    pub scope: Option<String>,
}

/// An AWS access key, without its secret. It signs for one service only, so that a sandbox cannot
/// use it to get credentials from STS.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AwsKey {
    pub access_key_id: String,
    pub region: String,
    pub service: String,
}

/// A credential together with its secret.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CredentialWithSecret {
    #[serde(flatten)]
    pub credential: Credential,
    pub secret: Secret,
}
