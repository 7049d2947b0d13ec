//! Routes for profiles. Those with files have no timeout, as with other transfers.

use reqwest::Method;

use super::runner::lease_path;
use super::{Client, ClientError, Result, origin, send};
use crate::lease::Lease;
use crate::profile::{Profile, ProfileContent, ProfileScope};

impl Client {
    /// Lists the files of the caller's profile, or of the team's.
    pub async fn profile(&self, scope: ProfileScope) -> Result<Profile> {
        self.get(&format!("/v1/profiles/{scope}")).await
    }

    /// Replaces a profile.
    pub async fn put_profile(&self, scope: ProfileScope, content: &ProfileContent) -> Result<()> {
        let request = self.request(Method::PUT, &format!("/v1/profiles/{scope}"));
        send(request.json(content)).await.map(drop)
    }

    /// Removes a profile.
    pub async fn clear_profile(&self, scope: ProfileScope) -> Result<()> {
        self.send_empty(Method::DELETE, &format!("/v1/profiles/{scope}")).await
    }

    /// Gets the files of a profile that applies to the session.
    pub async fn session_profile(
        &self,
        lease: &Lease,
        scope: ProfileScope,
    ) -> Result<ProfileContent> {
        let path = lease_path(lease, &format!("profiles/{scope}"));
        let response = send(self.request(Method::GET, &path)).await?;
        let url = origin(&response);
        serde_json::from_slice(&response.bytes().await?)
            .map_err(|error| ClientError::unexpected(&url, error))
    }
}
