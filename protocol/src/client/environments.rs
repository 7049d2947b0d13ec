//! Routes for environments, their credentials, and images.

use reqwest::Method;

use super::{Client, Result, json, segment};
use crate::Digest;
use crate::credential::{Credential, CredentialWithSecret};
use crate::environment::{Applied, Environment, EnvironmentDetail, EnvironmentSpec, RefusedHost};
use crate::image::{Image, ImageBuild, ImageContent};
use crate::patch::Patch;
use crate::session::Session;

impl Client {
    /// Lists the environments that the caller can use.
    pub async fn environments(&self) -> Result<Vec<Environment>> {
        self.get("/v1/environments").await
    }

    /// Gets an environment by name or id.
    pub async fn environment(&self, name: &str) -> Result<EnvironmentDetail> {
        self.get(&environment_path(name)).await
    }

    /// Creates an environment.
    pub async fn create_environment(&self, spec: &EnvironmentSpec) -> Result<Environment> {
        self.call(Method::POST, "/v1/environments", spec).await
    }

    /// Changes some of an environment's settings.
    pub async fn update_environment(&self, name: &str, patch: &Patch) -> Result<Environment> {
        self.call(Method::PATCH, &environment_path(name), patch).await
    }

    /// Creates or updates all of the environments. If one fails, nothing changes.
    pub async fn apply_environments(&self, specs: &[EnvironmentSpec]) -> Result<Vec<Applied>> {
        self.call(Method::PUT, "/v1/environments", &specs).await
    }

    /// Makes an environment the caller's default.
    pub async fn use_environment(&self, name: &str) -> Result<Environment> {
        json(self.request(Method::POST, &format!("{}/use", environment_path(name)))).await
    }

    /// Archives an environment, so that no new session can use it.
    pub async fn archive_environment(&self, name: &str) -> Result<Environment> {
        json(self.request(Method::POST, &format!("{}/archive", environment_path(name)))).await
    }

    /// Restores an archived environment.
    pub async fn unarchive_environment(&self, name: &str) -> Result<Environment> {
        json(self.request(Method::POST, &format!("{}/unarchive", environment_path(name)))).await
    }

    /// Lists the archived environments.
    pub async fn archived_environments(&self) -> Result<Vec<Environment>> {
        self.get("/v1/environments?archived=true").await
    }

    /// Deletes an environment.
    pub async fn delete_environment(&self, name: &str) -> Result<()> {
        self.send_empty(Method::DELETE, &environment_path(name)).await
    }

    /// Discards an environment's snapshots, so that its setup script runs again.
    pub async fn rebuild_environment(&self, name: &str) -> Result<Environment> {
        json(self.request(Method::POST, &format!("{}/rebuild", environment_path(name)))).await
    }

    /// Lists the hosts that were denied to the caller's sessions in an environment, most frequent
    /// first.
    pub async fn refused_hosts(&self, name: &str) -> Result<Vec<RefusedHost>> {
        self.get(&format!("{}/refused", environment_path(name))).await
    }

    /// Lists an environment's credentials, without their secrets.
    pub async fn credentials(&self, name: &str) -> Result<Vec<Credential>> {
        self.get(&format!("{}/credentials", environment_path(name))).await
    }

    /// Adds a credential to an environment. With `replace`, it may replace one of the same name.
    pub async fn put_credential(
        &self,
        name: &str,
        credential: &CredentialWithSecret,
        replace: bool,
    ) -> Result<Credential> {
        self.call(
            Method::POST,
            &format!("{}/credentials?replace={replace}", environment_path(name)),
            credential,
        )
        .await
    }

    /// Removes a credential from an environment.
    pub async fn remove_credential(&self, name: &str, credential: &str) -> Result<()> {
        self.send_empty(
            Method::DELETE,
            &format!("{}/credentials/{}", environment_path(name), segment(credential)),
        )
        .await
    }

    /// Lists the images.
    pub async fn images(&self) -> Result<Vec<Image>> {
        self.get("/v1/images").await
    }

    /// Uploads a layer for [`Self::put_image`].
    pub async fn upload_blob(&self, digest: Digest, file: tokio::fs::File) -> Result<()> {
        self.upload(&format!("/v1/blobs/{digest}"), file).await
    }

    /// Stores an image whose layers are already uploaded.
    pub async fn put_image(&self, name: &str, content: &ImageContent) -> Result<Image> {
        self.call(Method::PUT, &format!("/v1/images/{}", segment(name)), content).await
    }

    /// Queues a session that builds an image. The session is archived when the build ends.
    pub async fn build_image(&self, name: &str, build: &ImageBuild, pool: &str) -> Result<Session> {
        self.call(
            Method::POST,
            &format!("/v1/images/{}/build?pool={}", segment(name), segment(pool)),
            build,
        )
        .await
    }
}

fn environment_path(name: &str) -> String {
    format!("/v1/environments/{}", segment(name))
}
