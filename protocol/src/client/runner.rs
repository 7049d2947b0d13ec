//! Routes that runners call. Those that take a lease fail with `StaleLease` once it has ended.

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use reqwest::Method;

use super::{Client, ClientError, REQUEST_TIMEOUT, Result, json, origin, send};
use crate::Digest;
use crate::account::MANAGED_SETTINGS_ROUTE;
use crate::egress::Policy;
use crate::identity::{MODEL_RELAY_PATH, SessionToken, Signable, Signature};
use crate::image::{ImageContent, Layer};
use crate::lease::{
    Admission, Assignment, ImageGrant, Inbox, InboxCursor, Lease, LeaseEnd, PullRequestSpec,
    Registered, Registration, ReportBatch, Snapshot, SnapshotGrant, SnapshotQuery, TurnStart,
};

impl Client {
    /// Registers a runner. The client's token must be a pool secret or a work order.
    pub async fn register(&self, registration: &Registration) -> Result<Registered> {
        self.call(Method::PUT, "/v1/runner/registration", registration).await
    }

    /// Gets the pool that [`Self::register`] would join with this token. This does not use up a
    /// work order.
    pub async fn admission(&self) -> Result<Admission> {
        self.get("/v1/runner/registration").await
    }

    /// Reports that this runner takes no more sessions.
    pub async fn drain(&self) -> Result<()> {
        self.send_empty(Method::POST, "/v1/runner/drain").await
    }

    /// Deregisters this runner and ends its leases. Call it when no sandbox is left.
    pub async fn deregister(&self) -> Result<()> {
        self.send_empty(Method::DELETE, "/v1/runner/registration").await
    }

    /// Waits up to the poll period for a queued session that no runner is taking. Returns whether
    /// there is one.
    pub async fn wait_for_demand(&self) -> Result<bool> {
        self.get("/v1/runner/demand").await
    }

    /// Returns those of `digests` that the server no longer stores.
    pub async fn collected_layers(&self, digests: &[Digest]) -> Result<Vec<Digest>> {
        self.call(Method::POST, "/v1/runner/collected", &digests).await
    }

    /// Claims a queued session, waiting up to the poll period for one.
    pub async fn claim(&self) -> Result<Option<Assignment>> {
        json(self.request(Method::POST, "/v1/runner/claim")).await
    }

    /// Renews the lease, and waits up to the poll period for anything newer than `cursor`.
    pub async fn inbox(&self, lease: &Lease, cursor: InboxCursor) -> Result<Inbox> {
        self.call(Method::POST, &lease_path(lease, "inbox"), &cursor).await
    }

    /// Gets the session's current network policy, with its secrets.
    pub async fn policy(&self, lease: &Lease) -> Result<Policy> {
        self.get(&lease_path(lease, "policy")).await
    }

    /// Gets what a sandbox's proxy needs to call one of the session's connectors.
    pub async fn connector_access(
        &self,
        lease: &Lease,
        request: &crate::connector::ConnectorAccessRequest,
    ) -> Result<crate::connector::ConnectorAccess> {
        self.call(Method::POST, &lease_path(lease, "connector-access"), request).await
    }

    /// Asks why a lease has ended.
    pub async fn lease_end(&self, lease: &Lease) -> Result<LeaseEnd> {
        self.get(&lease_path(lease, "end")).await
    }

    /// Creates a token that identifies the session.
    pub async fn session_token(&self, lease: &Lease) -> Result<SessionToken> {
        json(self.request(Method::POST, &lease_path(lease, "token"))).await
    }

    /// Signs a commit or tag. The client's token must be a session token.
    pub async fn sign(&self, signable: &Signable) -> Result<Signature> {
        self.call(Method::POST, "/v1/session/signatures", signable).await
    }

    /// Gets the organisation's managed Claude Code settings from the model API, through the relay.
    /// The client's token must be a session token.
    ///
    /// Returns `None` if there are no settings for this key, or if a gateway lacks the route.
    pub async fn managed_settings(
        &self,
    ) -> Result<Option<serde_json::Map<String, serde_json::Value>>> {
        let request =
            self.request(Method::GET, &format!("{MODEL_RELAY_PATH}{MANAGED_SETTINGS_ROUTE}"));
        let response = request.timeout(std::time::Duration::from_secs(10)).send().await?;
        let status = response.status();
        if status.is_server_error() || status == reqwest::StatusCode::TOO_MANY_REQUESTS {
            return Err(ClientError::Status { url: origin(&response), status });
        }
        let body: serde_json::Value =
            serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
        Ok(body["settings"].as_object().filter(|_| status.is_success()).cloned())
    }

    /// Has the server open or update a pull request, for a runner that has no git token. Returns
    /// the pull request's URL.
    pub async fn open_pull_request(&self, lease: &Lease, spec: &PullRequestSpec) -> Result<String> {
        self.call(Method::POST, &lease_path(lease, "pull-request"), spec).await
    }

    /// Sends a batch of the session's events and other reports. Returns the turn that it started.
    pub async fn report(&self, lease: &Lease, batch: &ReportBatch) -> Result<Option<TurnStart>> {
        let request = self.request(Method::POST, &lease_path(lease, "reports")).json(batch);
        let response = send(request.timeout(REQUEST_TIMEOUT)).await?;
        if response.status() == reqwest::StatusCode::NO_CONTENT {
            return Ok(None);
        }
        let url = origin(&response);
        serde_json::from_slice(&response.bytes().await?)
            .map_err(|error| ClientError::unexpected(&url, error))
    }

    /// Gets the session's image, or the right to build it. With `wait`, the server delays its
    /// response while another session builds the image.
    pub async fn request_image(&self, lease: &Lease, wait: bool) -> Result<ImageGrant> {
        json(self.request(Method::POST, &lease_path(lease, &format!("image?wait={wait}")))).await
    }

    /// Stores the image that this session built.
    pub async fn store_image(&self, lease: &Lease, image: &ImageContent) -> Result<()> {
        self.send_json(Method::PUT, &lease_path(lease, "image"), image).await
    }

    /// Gets the session's snapshot, or the right to build it.
    pub async fn request_snapshot(
        &self,
        lease: &Lease,
        query: &SnapshotQuery,
    ) -> Result<SnapshotGrant> {
        self.call(Method::POST, &lease_path(lease, "snapshot"), query).await
    }

    /// Stores the snapshot that this session built.
    pub async fn store_snapshot(&self, lease: &Lease, snapshot: &Snapshot) -> Result<()> {
        self.send_json(Method::PUT, &lease_path(lease, "snapshot"), snapshot).await
    }

    /// Uploads a layer from a file.
    pub async fn upload_layer(
        &self,
        lease: &Lease,
        digest: Digest,
        file: tokio::fs::File,
    ) -> Result<()> {
        self.upload(&lease_path(lease, &format!("blobs/{digest}")), file).await
    }

    /// Uploads a layer from a stream, which is read only as fast as it is sent.
    pub async fn stream_layer(
        &self,
        lease: &Lease,
        layer: Layer,
        content: impl Stream<Item = std::io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let request =
            self.request(Method::PUT, &lease_path(lease, &format!("blobs/{}", layer.digest)));
        let request = request.header(reqwest::header::CONTENT_LENGTH, layer.bytes);
        send(request.body(reqwest::Body::wrap_stream(content))).await.map(drop)
    }

    /// Downloads a layer as a stream.
    pub async fn download_layer(
        &self,
        lease: &Lease,
        digest: Digest,
    ) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let response =
            send(self.request(Method::GET, &lease_path(lease, &format!("blobs/{digest}")))).await?;
        Ok(response.bytes_stream().map_err(ClientError::from))
    }
}

pub(super) fn lease_path(lease: &Lease, rest: &str) -> String {
    format!("/v1/runner/leases/{}/{}/{rest}", lease.session_id, lease.epoch)
}
