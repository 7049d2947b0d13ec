//! How a session proves its identity: its token, and the signatures on its commits.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Secret;

/// The prefix before the JWT in a session token.
pub const TOKEN_PREFIX: &str = "sk-ant-cc-";

/// The route of the public keys that verify session tokens and work orders.
pub(crate) const KEY_SET_PATH: &str = "/v1/code/.well-known/jwks.json";

/// The route that relays the model API for a session that has only a session token.
pub const MODEL_RELAY_PATH: &str = "/v1/session/model";

/// The route that relays git. Append `/<host>[:<port>]/<path>` for a repository.
pub const GIT_RELAY_PATH: &str = "/v1/session/git";

/// A short-lived token that identifies a session.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SessionToken {
    pub token: Secret,
    pub expires_in_secs: u64,
}

/// The key that verifies sessions' commits.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SigningKey {
    /// The public key, in the format of `authorized_keys`.
    pub public_key: String,
}

/// A request to sign a commit or tag.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Signable {
    /// The SHA-512 of a commit or a tag, in hexadecimal.
    pub sha512: String,
}

/// The signature of a commit or tag.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Signature {
    /// An SSH signature in the namespace `git`, as `ssh-keygen -Y sign` writes it.
    pub signature: String,
}
