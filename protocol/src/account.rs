//! Users, and the accounts that they connect.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Secret, UserId};

keywords!(Role, "a role" {
    Member = "member",
    /// Also manages users, images, shared environments and the organisation's model key.
    Owner = "owner",
});

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct User {
    pub user_id: UserId,
    pub email: String,
    pub role: Role,
    pub created_at: Timestamp,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewUser {
    pub email: String,
    pub role: Role,
}

/// The only time that a user's token is shown.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct CreatedUser {
    pub user_id: UserId,
    pub token: Secret,
}

/// A user's token for one git host.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GitLogin {
    /// The user name that goes with the token. Most hosts accept any.
    pub username: Option<String>,
    pub token: Secret,
}

/// A key for the model API.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelLogin {
    /// An HTTPS address. Anthropic's API when absent.
    pub base_url: Option<String>,
    pub key: Secret,
}

impl ModelLogin {
    pub fn base_url(&self) -> &str {
        self.base_url.as_deref().unwrap_or("https://api.anthropic.com")
    }
}

keywords!(
    /// Whose model key: the caller's, or the fallback for everyone.
    ModelScope, "a key's scope" {
    User = "user",
    Org = "org",
});

/// What a user has connected, without the secrets.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Connections {
    pub git_hosts: Vec<String>,
    /// The key that this user's sessions use.
    pub model: Option<ModelScope>,
}
