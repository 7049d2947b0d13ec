//! The routes that runners call. Those with a lease fail with `StaleLease` once the lease is no
//! longer theirs.

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use reqwest::Method;

use super::{Client, ClientError, Result, json, send};
use crate::Digest;
use crate::account::MANAGED_SETTINGS_ROUTE;
use crate::egress::Policy;
use crate::identity::{MODEL_RELAY_PATH, SessionToken, Signable, Signature};
use crate::image::{ImageContent, Layer};
use crate::lease::{
    Admission, Assignment, ImageGrant, Inbox, InboxCursor, Lease, LeaseEnd, Proposal, Registered,
    Registration, ReportBatch, Snapshot, SnapshotGrant, SnapshotQuery,
};

impl Client {
    /// With a pool's secret or a work order as this client's token.
    pub async fn register(&self, registration: &Registration) -> Result<Registered> {
        self.call(Method::PUT, "/v1/runner/registration", registration).await
    }

    /// With the same token, says what it would register for. A work order is not used up.
    pub async fn admission(&self) -> Result<Admission> {
        self.get("/v1/runner/registration").await
    }

    /// Says that this runner takes no more sessions.
    pub async fn drain(&self) -> Result<()> {
        self.signal(Method::POST, "/v1/runner/drain").await
    }

    /// Ends this runner's leases. It has no sandbox left.
    pub async fn leave(&self) -> Result<()> {
        self.signal(Method::DELETE, "/v1/runner/registration").await
    }

    /// Waits up to the poll period for a session that no runner is taking. Returns whether there is
    /// one.
    pub async fn demand(&self) -> Result<bool> {
        self.get("/v1/runner/demand").await
    }

    /// Those of these layers that the server no longer has.
    pub async fn collected_layers(&self, digests: &[Digest]) -> Result<Vec<Digest>> {
        self.call(Method::POST, "/v1/runner/collected", &digests).await
    }

    /// Waits for a queued session, up to the poll period.
    pub async fn claim(&self) -> Result<Option<Assignment>> {
        json(self.request(Method::POST, "/v1/runner/claim")).await
    }

    /// Renews the lease, and waits up to the poll period for anything past the cursor.
    pub async fn inbox(&self, lease: &Lease, cursor: InboxCursor) -> Result<Inbox> {
        self.call(Method::POST, &path(lease, "inbox"), &cursor).await
    }

    pub async fn policy(&self, lease: &Lease) -> Result<Policy> {
        self.get(&path(lease, "policy")).await
    }

    /// For a lease that has ended.
    pub async fn lease_end(&self, lease: &Lease) -> Result<LeaseEnd> {
        self.get(&path(lease, "end")).await
    }

    pub async fn session_token(&self, lease: &Lease) -> Result<SessionToken> {
        json(self.request(Method::POST, &path(lease, "token"))).await
    }

    /// With a session's token as this client's.
    pub async fn sign(&self, signable: &Signable) -> Result<Signature> {
        self.call(Method::POST, "/v1/session/signatures", signable).await
    }

    /// With a session's token as this client's. What the model API serves as its organisation's
    /// managed settings for Claude Code, through the relay. `None` if it has none for this key,
    /// or is a gateway that lacks the route.
    pub async fn managed_settings(
        &self,
    ) -> Result<Option<serde_json::Map<String, serde_json::Value>>> {
        let request =
            self.request(Method::GET, &format!("{MODEL_RELAY_PATH}{MANAGED_SETTINGS_ROUTE}"));
        let response = request.timeout(std::time::Duration::from_secs(10)).send().await?;
        let status = response.status();
        if status.is_server_error() || status == reqwest::StatusCode::TOO_MANY_REQUESTS {
            return Err(ClientError::Status(status));
        }
        let answer: serde_json::Value =
            serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
        Ok(answer["settings"].as_object().filter(|_| status.is_success()).cloned())
    }

    /// For a runner that has no git token. Returns the pull request's address.
    pub async fn open_pull_request(&self, lease: &Lease, proposal: &Proposal) -> Result<String> {
        self.call(Method::POST, &path(lease, "pull-request"), proposal).await
    }

    pub async fn report(&self, lease: &Lease, batch: &ReportBatch) -> Result<()> {
        self.tell(Method::POST, &path(lease, "reports"), batch).await
    }

    /// With `wait`, the request is held while another session builds.
    pub async fn request_image(&self, lease: &Lease, wait: bool) -> Result<ImageGrant> {
        json(self.request(Method::POST, &path(lease, &format!("image?wait={wait}")))).await
    }

    pub async fn store_image(&self, lease: &Lease, image: &ImageContent) -> Result<()> {
        self.tell(Method::PUT, &path(lease, "image"), image).await
    }

    pub async fn request_snapshot(
        &self,
        lease: &Lease,
        query: &SnapshotQuery,
    ) -> Result<SnapshotGrant> {
        self.call(Method::POST, &path(lease, "snapshot"), query).await
    }

    pub async fn store_snapshot(&self, lease: &Lease, snapshot: &Snapshot) -> Result<()> {
        self.tell(Method::PUT, &path(lease, "snapshot"), snapshot).await
    }

    pub async fn upload_layer(
        &self,
        lease: &Lease,
        digest: Digest,
        file: tokio::fs::File,
    ) -> Result<()> {
        self.upload(&path(lease, &format!("blobs/{digest}")), file).await
    }

    /// As [`Self::upload_layer`], with content that is read only as it is sent.
    pub async fn stream_layer(
        &self,
        lease: &Lease,
        layer: Layer,
        content: impl Stream<Item = std::io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let request = self.request(Method::PUT, &path(lease, &format!("blobs/{}", layer.digest)));
        let request = request.header(reqwest::header::CONTENT_LENGTH, layer.bytes);
        send(request.body(reqwest::Body::wrap_stream(content))).await.map(drop)
    }

    pub async fn download_layer(
        &self,
        lease: &Lease,
        digest: Digest,
    ) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let response =
            send(self.request(Method::GET, &path(lease, &format!("blobs/{digest}")))).await?;
        Ok(response.bytes_stream().map_err(ClientError::from))
    }
}

fn path(lease: &Lease, rest: &str) -> String {
    format!("/v1/runner/leases/{}/{}/{rest}", lease.session_id, lease.epoch)
}
