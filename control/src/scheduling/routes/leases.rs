//! The routes that a runner calls about a session that it has leased. Each needs the current lease,
//! and returns only what that session needs.

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use berth_protocol::egress::Policy;
use berth_protocol::identity::SessionToken;
use berth_protocol::image::{DEFAULT_IMAGE, ImageBuild, ImageContent, Layer};
use berth_protocol::lease::{
    ImageGrant, Inbox, InboxCursor, Lease, LeaseEnd, PullRequestSpec, ReportBatch, Snapshot,
    SnapshotGrant, SnapshotQuery, TurnStart,
};
use berth_protocol::pool::Isolation;
use berth_protocol::{Digest, ErrorCode, SessionId};
use jiff::Timestamp;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::infra::blobs::Referrer;
use crate::infra::db::Store;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Json, Path, Query};
use crate::infra::http::{App, Routes};
use crate::infra::signals::Topic;
use crate::scheduling::queries::runners::Runner;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(read_inbox))
        .routes(routes!(read_policy))
        .routes(routes!(issue_token))
        .routes(routes!(read_end))
        .routes(routes!(open_pull_request))
        .routes(routes!(report))
        .routes(routes!(request_image, store_image))
        .routes(routes!(request_snapshot, store_snapshot))
        .routes(routes!(download_layer, upload_layer))
}

/// Refuses a runner without sandboxes. Its sessions run as its own user, so it must not read or
/// make images and snapshots.
fn require_sandbox(runner: &Runner) -> Result<()> {
    match runner.isolation {
        Isolation::Process => Err(ControlError::new(
            ErrorCode::Forbidden,
            "the isolation process has no images or snapshots",
        )),
        Isolation::Container | Isolation::Microvm | Isolation::Sidecar => Ok(()),
    }
}

/// Fails unless the session may read these layers. Otherwise a runner could name another pool's
/// layer as its own, and then download it.
async fn require_readable(control: &App, session: &SessionId, layers: &[Layer]) -> Result<()> {
    for Layer { digest, .. } in layers {
        if !control.store.may_read(Referrer::Session(session), *digest).await? {
            return Err(ControlError::new(
                ErrorCode::UploadMissing,
                format!("the layer {digest} is not one of this session's. Upload it first"),
            ));
        }
    }
    control.blobs.require(layers).await
}

fn lease(session_id: SessionId, epoch: u64) -> Lease {
    Lease { session_id, epoch }
}

/// Renews the lease, and waits up to a sixth of its period for the user's next events, a change
/// of policy, or a request for a link.
#[utoipa::path(
    post,
    path = "/v1/runner/leases/{session}/{epoch}/inbox",
    responses((status = OK, body = Inbox)),
)]
async fn read_inbox(
    control: App,
    runner: Runner,
    Path((session, epoch)): Path<(SessionId, u64)>,
    Json(seen): Json<InboxCursor>,
) -> Result<Json<Inbox>> {
    let (lease, store) = (&lease(session, epoch), &control.store);
    store.renew(&runner, lease, Timestamp::now()).await?;
    let fetch = || async {
        let events = store.events_for_runner(&lease.session_id, seen.event).await?;
        // Read second, so that a message never arrives with an older policy version than its own.
        let versions = store.lease_versions(&runner, lease).await?;
        let (policy_version, link_requests) = (versions.policy_version.0, versions.link_requests.0);
        if link_requests > 0 && seen.link_requests.is_none() {
            store.record_runner_without_tunnel(lease).await?;
        }
        let cursor = InboxCursor {
            event: events.last().map_or(seen.event, |event| event.seq),
            policy_version,
            link_requests: Some(link_requests),
        };
        let has_changed = !events.is_empty()
            || policy_version != seen.policy_version
            || seen.link_requests.is_some_and(|seen| seen != link_requests);
        Ok(has_changed.then(|| Inbox {
            events: events.into_iter().map(|stored| stored.event).collect(),
            cursor,
        }))
    };
    let inbox = control.poll(Topic::Inbox(lease.session_id.clone()), true, fetch).await?;
    Ok(Json(inbox.unwrap_or(Inbox { events: Vec::new(), cursor: seen })))
}

/// The session's egress policy. It has its secrets only if the pool's isolation is a sandbox.
#[utoipa::path(
    get,
    path = "/v1/runner/leases/{session}/{epoch}/policy",
    responses((status = OK, body = Policy)),
)]
async fn read_policy(
    control: App,
    runner: Runner,
    Path((session, epoch)): Path<(SessionId, u64)>,
) -> Result<Json<Policy>> {
    let session = control.store.leased_session(&runner, &lease(session, epoch)).await?;
    match runner.isolation {
        Isolation::Process => control.policy_without_secrets(&session).await.map(Json),
        Isolation::Container | Isolation::Microvm | Isolation::Sidecar => {
            control.session_policy(&session).await.map(Json)
        }
    }
}

/// Gives the session a token of its own.
#[utoipa::path(
    post,
    path = "/v1/runner/leases/{session}/{epoch}/token",
    responses((status = OK, body = SessionToken)),
)]
async fn issue_token(
    control: App,
    runner: Runner,
    Path((session, epoch)): Path<(SessionId, u64)>,
) -> Result<Json<SessionToken>> {
    let session = control.store.leased_session(&runner, &lease(session, epoch)).await?;
    control.session_token(&session, &runner, epoch).await.map(Json)
}

/// Says why a lease has ended. It is the one route here that does not need the lease.
#[utoipa::path(
    get,
    path = "/v1/runner/leases/{session}/{epoch}/end",
    responses((status = OK, body = LeaseEnd)),
)]
async fn read_end(
    control: App,
    runner: Runner,
    Path((session, epoch)): Path<(SessionId, u64)>,
) -> Result<Json<LeaseEnd>> {
    control.store.lease_end(&runner, &lease(session, epoch)).await.map(Json)
}

/// Opens the pull request of a session that was started with one in mind, and answers with its
/// address.
#[utoipa::path(
    post,
    path = "/v1/runner/leases/{session}/{epoch}/pull-request",
    responses((status = OK, body = String, content_type = "application/json")),
)]
async fn open_pull_request(
    control: App,
    runner: Runner,
    Path((session, epoch)): Path<(SessionId, u64)>,
    Json(proposal): Json<PullRequestSpec>,
) -> Result<Json<String>> {
    let lease = &lease(session, epoch);
    let session = control.store.leased_session(&runner, lease).await?;
    if !session.plan.opens_pull_request {
        return Err(ControlError::invalid("the session was not asked for a pull request"));
    }
    let (relay, link) = (control.relay(&runner, lease).await?, control.session_url(&session.id));
    let opened =
        relay.proxy.open_pull_request(&session.plan, &session.title, &link, &proposal).await;
    opened
        .map(Json)
        .map_err(|error| ControlError::new(ErrorCode::PullRequestFailed, error.to_string()))
}

/// Stores events and egress decisions. The answer has a body if the batch started a turn.
#[utoipa::path(
    post,
    path = "/v1/runner/leases/{session}/{epoch}/reports",
    responses((status = OK, body = TurnStart), (status = NO_CONTENT)),
)]
async fn report(
    control: App,
    runner: Runner,
    Path((session, epoch)): Path<(SessionId, u64)>,
    Json(batch): Json<ReportBatch>,
) -> Result<Response> {
    Ok(match control.store.report(&runner, &lease(session, epoch), batch).await? {
        Some(start) => Json(start).into_response(),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

#[derive(Deserialize, IntoParams)]
struct WaitQuery {
    /// Whether to hold the request while another session builds.
    #[serde(default)]
    wait: bool,
}

/// Gives the session's image, or the task of building it.
#[utoipa::path(
    post,
    path = "/v1/runner/leases/{session}/{epoch}/image",
    params(WaitQuery),
    responses((status = OK, body = ImageGrant)),
)]
async fn request_image(
    control: App,
    runner: Runner,
    Path((session, epoch)): Path<(SessionId, u64)>,
    Query(query): Query<WaitQuery>,
) -> Result<Json<ImageGrant>> {
    require_sandbox(&runner)?;
    let (lease, store) = (&lease(session, epoch), &control.store);
    let plan = store.leased_session(&runner, lease).await?.plan;
    let (name, pool) = (&runner.image_for(&plan), &runner.pool);
    let is_in_pod = runner.isolation == Isolation::Sidecar;
    let fetch = || async {
        let ImageBuild { from, recipe } = match &plan.image_build {
            Some(ImageBuild { recipe: Some(_), .. }) if is_in_pod => {
                return Err(ControlError::new(
                    ErrorCode::UnsupportedIsolation,
                    "a sidecar pod cannot build an image. Use: berth image pull",
                ));
            }
            Some(build) => build.clone(),
            // It has no layers, and is only probed.
            None if is_in_pod && store.image(name, pool).await?.is_none() => {
                ImageBuild { from: None, recipe: None }
            }
            None if name == DEFAULT_IMAGE
                && store.image_needs_build(name, pool, Timestamp::now()).await? =>
            {
                ImageBuild { from: None, recipe: Some(Store::DEFAULT_RECIPE.into()) }
            }
            None => {
                return Ok(Some(ImageGrant::Ready {
                    image: control.require_image(name, pool).await?.content,
                }));
            }
        };
        if !store.claim_image(&runner, lease, name, plan.image_build.is_none()).await? {
            return Ok(None);
        }
        let from = match from {
            Some(from) => Some(control.require_image(&from, pool).await?.content),
            None => is_in_pod.then(ImageContent::default),
        };
        let fallback = store
            .image(name, pool)
            .await?
            .filter(|_| plan.image_build.is_none())
            .map(|image| image.content);
        Ok(Some(ImageGrant::Build { from, recipe, fallback }))
    };
    let grant = control.poll(Topic::Builds, query.wait, fetch).await?.unwrap_or(ImageGrant::Wait);
    if let ImageGrant::Ready { image }
    | ImageGrant::Build { from: Some(image), .. }
    | ImageGrant::Build { fallback: Some(image), .. } = &grant
    {
        let digests: Vec<_> = image.layers.iter().map(|layer| layer.digest).collect();
        store.reference_blobs(Referrer::Session(&lease.session_id), &digests, true).await?;
    }
    Ok(Json(grant))
}

/// Stores the image that the runner was told to build.
#[utoipa::path(
    put,
    path = "/v1/runner/leases/{session}/{epoch}/image",
    responses((status = NO_CONTENT)),
)]
async fn store_image(
    control: App,
    runner: Runner,
    Path((session, epoch)): Path<(SessionId, u64)>,
    Json(image): Json<ImageContent>,
) -> Result<StatusCode> {
    require_readable(&control, &session, &image.layers).await?;
    control
        .store
        .finish_image(&runner, &lease(session, epoch), &image)
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

/// Gives the session's snapshot, or the task of building it.
#[utoipa::path(
    post,
    path = "/v1/runner/leases/{session}/{epoch}/snapshot",
    responses((status = OK, body = SnapshotGrant)),
)]
async fn request_snapshot(
    control: App,
    runner: Runner,
    Path((session, epoch)): Path<(SessionId, u64)>,
    Json(query): Json<SnapshotQuery>,
) -> Result<Json<SnapshotGrant>> {
    require_sandbox(&runner)?;
    let (lease, store) = (&lease(session, epoch), &control.store);
    let session = store.leased_session(&runner, lease).await?;
    let key = match query.devcontainer {
        Some(inputs) => control.devcontainer_key(&session, &query.image, inputs).await?,
        None => control.snapshot_key(&session, &query.image).await?,
    };
    let fetch = || async {
        let grant =
            store.grant_snapshot(&runner, lease, key, query.outdated, Timestamp::now()).await?;
        Ok(Some(grant).filter(|grant| !matches!(grant, SnapshotGrant::Wait)))
    };
    Ok(Json(control.poll(Topic::Builds, query.wait, fetch).await?.unwrap_or(SnapshotGrant::Wait)))
}

/// Stores the snapshot that the runner was told to build.
#[utoipa::path(
    put,
    path = "/v1/runner/leases/{session}/{epoch}/snapshot",
    responses((status = NO_CONTENT)),
)]
async fn store_snapshot(
    control: App,
    runner: Runner,
    Path((session, epoch)): Path<(SessionId, u64)>,
    Json(snapshot): Json<Snapshot>,
) -> Result<StatusCode> {
    let layers: Vec<_> = [snapshot.layer].into_iter().chain(snapshot.image).collect();
    require_readable(&control, &session, &layers).await?;
    control
        .store
        .finish_snapshot(&runner, &lease(session, epoch), &snapshot, Timestamp::now())
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

/// Downloads a blob that the session was granted, or that it uploaded.
#[utoipa::path(
    get,
    path = "/v1/runner/leases/{session}/{epoch}/blobs/{digest}",
    responses((status = OK, content_type = "application/octet-stream")),
)]
async fn download_layer(
    control: App,
    runner: Runner,
    Path((session, epoch, digest)): Path<(SessionId, u64, Digest)>,
) -> Result<Body> {
    let session = control.store.leased_session(&runner, &lease(session, epoch)).await?;
    if !control.store.may_read(Referrer::Session(&session.id), digest).await?
        && !control.store.may_read(Referrer::Attachments(&session.id), digest).await?
        && !control.store.is_agent_layer(session.plan.agent, &runner.pool, digest).await?
    {
        return Err(ControlError::new(
            ErrorCode::LayerNotFound,
            format!("the layer {digest} is not one of this session's"),
        ));
    }
    control.blobs.get(digest).await
}

/// Uploads a layer.
#[utoipa::path(
    put,
    path = "/v1/runner/leases/{session}/{epoch}/blobs/{digest}",
    request_body(content_type = "application/octet-stream"),
    responses((status = NO_CONTENT)),
)]
async fn upload_layer(
    control: App,
    runner: Runner,
    Path((session, epoch, digest)): Path<(SessionId, u64, Digest)>,
    body: Body,
) -> Result<StatusCode> {
    let session = control.store.leased_session(&runner, &lease(session, epoch)).await?;
    control
        .store_blob(Referrer::Session(&session.id), digest, body, |_| Ok(()))
        .await
        .map(|()| StatusCode::NO_CONTENT)
}
