//! The routes of tokens, and of what owners manage.

use jiff::Timestamp;
use reqwest::Method;

use super::{Client, ClientError, Result, json, segment, send};
use crate::account::{Dependent, NewToken, SignInOptions, Token, User, UserChange};
use crate::patch::Patch;
use crate::storage::StorageStatus;
use crate::team::{AuditEntry, KeyRotation, Team};

impl Client {
    /// It needs no valid token.
    pub async fn sign_in_options(&self) -> Result<SignInOptions> {
        self.get("/v1/sign-in").await
    }

    /// A token that signs one browser in, within a few minutes.
    pub async fn sign_in_link(&self) -> Result<Token> {
        json(self.request(Method::POST, "/v1/sign-in/links")).await
    }

    pub async fn tokens(&self) -> Result<Vec<Token>> {
        self.get("/v1/tokens").await
    }

    pub async fn create_token(&self, token: &NewToken) -> Result<Token> {
        self.call(Method::POST, "/v1/tokens", token).await
    }

    /// The id `current` names this client's own.
    pub async fn revoke_token(&self, id: &str, keep_dependents: bool) -> Result<()> {
        let request = self.request(Method::DELETE, &format!("/v1/tokens/{}", segment(id)));
        send(request.query(&[("keep_dependents", keep_dependents)])).await.map(drop)
    }

    /// What revoking the token would also revoke.
    pub async fn token_dependents(&self, id: &str) -> Result<Vec<Dependent>> {
        self.get(&format!("/v1/tokens/{}/dependents", segment(id))).await
    }

    /// `user` is an id or an address.
    pub async fn change_user(&self, user: &str, change: &UserChange) -> Result<User> {
        self.call(Method::PUT, &format!("/v1/users/{}", segment(user)), change).await
    }

    pub async fn storage(&self) -> Result<StorageStatus> {
        self.get("/v1/storage").await
    }

    pub async fn team(&self) -> Result<Team> {
        self.get("/v1/team").await
    }

    pub async fn update_team(&self, patch: &Patch) -> Result<Team> {
        self.call(Method::PATCH, "/v1/team", patch).await
    }

    /// One page, oldest first. An empty page is the end.
    pub async fn audit(
        &self,
        since: Option<Timestamp>,
        after: Option<&str>,
    ) -> Result<Vec<AuditEntry>> {
        let request = self
            .request(Method::GET, "/v1/audit")
            .query(&[("since", since)])
            .query(&[("after", after)]);
        let lines = send(request).await?.bytes().await?;
        let entries =
            serde_json::Deserializer::from_slice(&lines).into_iter().collect::<Result<_, _>>();
        entries.map_err(|error| ClientError::Unexpected(error.to_string()))
    }

    pub async fn rotate_sealing_key(&self) -> Result<KeyRotation> {
        json(self.request(Method::POST, "/v1/team/sealing-key")).await
    }
}
