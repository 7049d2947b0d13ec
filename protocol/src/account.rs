//! Users, their tokens, and the git and model accounts that they connect.

mod connection;
mod model_key;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::connection::{Connections, GitHost, GitLogin};
pub use self::model_key::{
    Bedrock, KEY_WARNING_HEADER, LOCAL_MODEL_HOST, MANAGED_SETTINGS_ROUTE, ModelKey,
    ModelKeyOptions, ModelLogin, ModelScope, Vertex,
};
use crate::{AtField, Invalid, Secret, UserId};

keywords!(
    /// What a user is allowed to do.
    Role, "a role" {
    /// Runs sessions, and manages their own environments and routines.
    Member = "member",
    /// Also manages users, images, shared environments and the organisation's model key.
    Owner = "owner",
});

/// A person who can use this server.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct User {
    pub user_id: UserId,
    pub email: String,
    pub role: Role,
    /// A disabled user cannot sign in or use a token.
    #[serde(default)]
    #[schema(required)]
    pub disabled: bool,
    /// The limits on all of this user's sessions together.
    #[serde(default)]
    #[schema(required)]
    pub limits: crate::usage::Limits,
    /// The commit author for sessions that are started without one.
    pub git_identity: Option<GitIdentity>,
    pub created_at: Timestamp,
}

/// The author of commits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GitIdentity {
    pub name: String,
    pub email: String,
}

impl GitIdentity {
    /// Trims both fields. Fails if git would reject or alter either of them.
    pub fn checked(self) -> Result<Self, Invalid> {
        let is_valid = |text: &str| {
            text.len() <= 256
                && text.contains(char::is_alphanumeric)
                && !text.contains(|c: char| c.is_control() || "<>".contains(c))
        };
        let trimmed = Self { name: self.name.trim().into(), email: self.email.trim().into() };
        let fields = [("name", &trimmed.name), ("email", &trimmed.email)];
        if let Some((field, _)) = fields.into_iter().find(|(_, text)| !is_valid(text)) {
            return Err(Invalid::new(
                "a git name and email address must each be one line of up to 256 bytes, with a \
                 letter or digit and no < or >",
            )
            .at(field));
        }
        Ok(trimmed)
    }
}

impl std::fmt::Display for GitIdentity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} <{}>", self.name, self.email)
    }
}

/// A request to add a user.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewUser {
    pub email: String,
    pub role: Role,
}

/// A new user and their first token. The token is not shown again.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct CreatedUser {
    pub user_id: UserId,
    pub token: Secret,
}

/// A change to a user. Omitted fields are not changed.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UserChange {
    pub role: Option<Role>,
    /// Disabling a user revokes their tokens and pool secrets, archives their sessions and pauses
    /// their routines.
    pub disabled: Option<bool>,
}

keywords!(
    /// How a token is used.
    TokenKind, "a kind of token" {
    /// A bearer token for the command line or a script.
    Api = "api",
    /// A signed-in browser. Half of the token is in a cookie, and half in the console's storage.
    Browser = "browser",
    /// A sign-in link. It signs in one browser, once.
    Link = "link",
});

/// A token that authenticates a user.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub token_id: String,
    pub name: String,
    pub kind: TokenKind,
    pub created_at: Timestamp,
    /// Absent if the token never expires.
    pub expires_at: Option<Timestamp>,
    /// In a list: whether this is the token of the request.
    #[serde(default)]
    #[schema(required)]
    pub current: bool,
    /// In a list: whether the token of the request was made with this one, as a browser's is with
    /// the terminal's that ran `berth open`.
    #[serde(default)]
    #[schema(required)]
    pub made_current: bool,
    /// The secret value. It is returned only when the token is created.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<Secret>,
}

keywords!(
    /// The kind of a credential that was created with a token.
    DependentKind, "a kind of credential" {
    Api = "api",
    Browser = "browser",
    Link = "link",
    RoutineToken = "routine_token",
    PoolSecret = "pool_secret",
});

/// A credential that was created with a token, and is revoked together with that token.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Dependent {
    pub kind: DependentKind,
    /// The id of the token, the routine or the pool secret.
    pub id: String,
    /// The name of the token, the routine or the pool.
    pub name: String,
}

impl std::fmt::Display for Dependent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { kind, id, name } = self;
        match kind {
            DependentKind::Api => write!(f, "the token {name} ({id})"),
            DependentKind::Browser => write!(f, "a signed-in browser: {name} ({id})"),
            DependentKind::Link => write!(f, "an unused sign-in link"),
            DependentKind::RoutineToken => write!(f, "the token of the routine {name}"),
            DependentKind::PoolSecret => write!(f, "a secret of the pool {name} ({id})"),
        }
    }
}

/// A request to create an API token.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: String,
    /// The token's lifetime, unlimited by default. A token never outlives the API token that the
    /// caller used, or signed in with.
    pub expires_in_secs: Option<u64>,
    /// The digest of a token that the client generated itself. If omitted, the server generates
    /// the token.
    pub digest: Option<crate::Digest>,
    /// The email address or id of another user to create the token for. Only owners can set this.
    pub user: Option<String>,
    /// With `user`: first revoke all of that user's tokens and browser sign-ins, and every
    /// credential that was created with them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replace: bool,
}

/// The ways to sign in other than with a token.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SignInOptions {
    /// Whether an OpenID Connect provider is configured.
    pub oidc: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(name: &str, email: &str) -> Result<GitIdentity, Invalid> {
        GitIdentity { name: name.into(), email: email.into() }.checked()
    }

    #[test]
    fn a_git_identity_is_trimmed() {
        assert_eq!(identity(" Zoë ", "z@a.test\r\n").unwrap().to_string(), "Zoë <z@a.test>");
    }

    #[test]
    fn a_git_identity_that_git_would_alter_is_rejected() {
        for bad in ["", "...", "a <b>", "a\nb", &"a".repeat(257)] {
            assert!(identity(bad, "z@a.test").is_err(), "{bad:?}");
            assert!(identity("Z", bad).is_err(), "{bad:?}");
        }
    }
}
