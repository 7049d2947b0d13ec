//! Credentials: secrets that the proxy adds to a sandbox's requests.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{HostRule, Secret};

/// A secret that the proxy adds to requests for some hosts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Credential {
    pub name: String,
    pub hosts: Vec<HostRule>,
    #[serde(flatten)]
    pub kind: CredentialKind,
    /// Only requests at or below this path get the credential.
    #[serde(default)]
    pub path_prefix: Option<String>,
    /// Whether the setup script gets it too, on GET and HEAD.
    #[serde(default)]
    pub setup: bool,
}

/// How a request carries the secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum CredentialKind {
    Header {
        header: String,
        /// Goes before the secret, with a space between. May be empty.
        #[serde(default)]
        prefix: String,
    },
    /// The secret is this user's password.
    Basic {
        username: String,
    },
    Query {
        parameter: String,
    },
    /// The secret is the client's, and requests carry the access token that it buys.
    OAuth2(OAuthClient),
    /// The secret is the secret access key.
    SigV4(AwsKey),
}

/// What goes before a secret in this header, unless something else is asked for.
pub fn usual_prefix(header: &str) -> &'static str {
    if header.eq_ignore_ascii_case("authorization") { "Bearer" } else { "" }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct OAuthClient {
    pub token_url: String,
    pub client_id: String,
    pub scope: Option<String>,
}

/// A key for one service only: signing for any would let a sandbox ask STS for credentials of its
/// own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AwsKey {
    pub access_key_id: String,
    pub region: String,
    pub service: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CredentialWithSecret {
    #[serde(flatten)]
    pub credential: Credential,
    pub secret: Secret,
}
