//! What a session can show to say who it is.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Secret;

/// What stands before the JWT in a session's token.
pub const TOKEN_PREFIX: &str = "sk-ant-cc-";

/// The public keys of session tokens and work orders.
pub(crate) const KEY_SET_PATH: &str = "/v1/code/.well-known/jwks.json";

/// The base URL of the model API, for a session that has only its token.
pub const MODEL_RELAY_PATH: &str = "/v1/session/model";

/// A repository's relay is this, followed by `/<host>[:<port>]/<path>`.
pub const GIT_RELAY_PATH: &str = "/v1/session/git";

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SessionToken {
    pub token: Secret,
    pub expires_in_secs: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SigningKey {
    /// As a line of `authorized_keys` has it.
    pub public_key: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Signable {
    /// The SHA-512 of a commit or a tag, in hexadecimal.
    pub sha512: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Signature {
    /// An SSH signature in the namespace `git`, as `ssh-keygen -Y sign` writes it.
    pub signature: String,
}
