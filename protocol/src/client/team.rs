//! Routes for users and tokens, and for the settings that owners manage.

use reqwest::Method;

use super::{Client, ClientError, Result, json, origin, segment, send};
use crate::account::{
    CreatedUser, Dependent, GitIdentity, NewToken, NewUser, SignInOptions, Token, User, UserChange,
};
use crate::patch::Patch;
use crate::storage::StorageStatus;
use crate::team::{AuditEntry, AuditFilter, KeyRotation, Team};

impl Client {
    /// Gets the user that the client's token belongs to.
    pub async fn me(&self) -> Result<User> {
        self.get("/v1/me").await
    }

    /// Stores the caller's default commit author.
    pub async fn set_git_identity(&self, identity: &GitIdentity) -> Result<User> {
        self.call(Method::PUT, "/v1/me/git-identity", identity).await
    }

    /// Lists the users.
    pub async fn users(&self) -> Result<Vec<User>> {
        self.get("/v1/users").await
    }

    /// Adds a user, and returns their first token.
    pub async fn add_user(&self, user: &NewUser) -> Result<CreatedUser> {
        self.call(Method::POST, "/v1/users", user).await
    }

    /// Gets the ways to sign in. Needs no valid token.
    pub async fn sign_in_options(&self) -> Result<SignInOptions> {
        self.get("/v1/sign-in").await
    }

    /// Creates a token that signs in one browser. It expires within a few minutes.
    pub async fn sign_in_link(&self) -> Result<Token> {
        json(self.request(Method::POST, "/v1/sign-in/links")).await
    }

    /// Lists the caller's tokens.
    pub async fn tokens(&self) -> Result<Vec<Token>> {
        self.get("/v1/tokens").await
    }

    /// Creates an API token.
    pub async fn create_token(&self, token: &NewToken) -> Result<Token> {
        self.call(Method::POST, "/v1/tokens", token).await
    }

    /// Revokes a token. The id `current` means this client's token.
    pub async fn revoke_token(&self, id: &str, keep_dependents: bool) -> Result<()> {
        let request = self.request(Method::DELETE, &format!("/v1/tokens/{}", segment(id)));
        send(request.query(&[("keep_dependents", keep_dependents)])).await.map(drop)
    }

    /// Lists the credentials that would be revoked together with a token.
    pub async fn token_dependents(&self, id: &str) -> Result<Vec<Dependent>> {
        self.get(&format!("/v1/tokens/{}/dependents", segment(id))).await
    }

    /// Changes a user's role, or disables them. `user` is an id or an email address.
    pub async fn change_user(&self, user: &str, change: &UserChange) -> Result<User> {
        self.call(Method::PUT, &format!("/v1/users/{}", segment(user)), change).await
    }

    /// Gets the server's free disk space and storage limits.
    pub async fn storage(&self) -> Result<StorageStatus> {
        self.get("/v1/storage").await
    }

    /// Gets the team's settings.
    pub async fn team(&self) -> Result<Team> {
        self.get("/v1/team").await
    }

    /// Changes some of the team's settings.
    pub async fn update_team(&self, patch: &Patch) -> Result<Team> {
        self.call(Method::PATCH, "/v1/team", patch).await
    }

    /// Gets one page of the audit log, oldest first. An empty page marks the end.
    pub async fn audit(&self, filter: &AuditFilter) -> Result<Vec<AuditEntry>> {
        let request = self.request(Method::GET, "/v1/audit").query(filter);
        let response = send(request).await?;
        let url = origin(&response);
        let lines = response.bytes().await?;
        let entries =
            serde_json::Deserializer::from_slice(&lines).into_iter().collect::<Result<_, _>>();
        entries.map_err(|error| ClientError::unexpected(&url, error))
    }

    /// Replaces the key that encrypts stored secrets, and encrypts them again.
    pub async fn rotate_sealing_key(&self) -> Result<KeyRotation> {
        json(self.request(Method::POST, "/v1/team/sealing-key")).await
    }
}
