//! What a runner calls apart from any session.

use std::time::Duration;

use axum::http::StatusCode;
use berth_protocol::lease::{Assignment, Plan, Registered, Registration};
use berth_protocol::{Digest, limits};
use jiff::Timestamp;
use utoipa_axum::routes;

use super::extract::{Json, SecretHolder};
use super::{App, Routes};
use crate::error::Result;
use crate::signals::Topic;
use crate::store::{Claim, Runner};

/// How long a runner with room has to take a session, before a full one is told to make room.
const CLAIM_GRACE: Duration = Duration::from_millis(100);

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(register, leave))
        .routes(routes!(claim))
        .routes(routes!(demand))
        .routes(routes!(collected))
}

/// Gives a runner its token. This route takes the server's secret for runners as its bearer token.
#[utoipa::path(put, path = "/v1/runner/registration", responses((status = OK, body = Registered)))]
async fn register(control: App, _: SecretHolder, Json(runner): Json<Registration>) -> Result<Json<Registered>> {
    limits::check_name("a runner", &runner.name)?;
    control.enrol_runner(&runner.name, runner.capacity).await.map(|token| Json(Registered { token }))
}

/// Says that the runner has stopped, and ends its leases.
#[utoipa::path(delete, path = "/v1/runner/registration", responses((status = NO_CONTENT)))]
async fn leave(control: App, runner: Runner) -> Result<StatusCode> {
    control.retire_runner(&runner.name).await.map(|()| StatusCode::NO_CONTENT)
}

/// Leases a queued session. Answers `null` if none comes within a sixth of the lease period.
#[utoipa::path(post, path = "/v1/runner/claim", responses((status = OK, body = Option<Assignment>)))]
async fn claim(control: App, runner: Runner) -> Result<Json<Option<Assignment>>> {
    let claimed = control.poll(Topic::Queue, true, || control.store.claim(&runner, Timestamp::now())).await?;
    Ok(Json(claimed.map(|Claim { lease, session, checkpoint, inbox }| Assignment {
        lease,
        lease_period_ms: control.config.lease_period.as_millis() as u64,
        url: control.session_url(&session.id),
        title: session.title,
        plan: Plan { pull_request: session.progress.pull_request.or(session.plan.pull_request), ..session.plan },
        checkpoint,
        inbox,
    })))
}

/// Waits as `claim` does, and answers whether a session is queued that no runner is taking.
#[utoipa::path(get, path = "/v1/runner/demand", responses((status = OK, body = bool)))]
async fn demand(control: App, _: Runner) -> Result<Json<bool>> {
    let look = || async { Ok(control.store.has_queue().await?.then_some(())) };
    if control.poll(Topic::Queue, true, look).await?.is_none() {
        return Ok(Json(false));
    }
    tokio::time::sleep(CLAIM_GRACE).await;
    control.store.has_queue().await.map(Json)
}

/// Answers with those of these layers that the server no longer has.
#[utoipa::path(post, path = "/v1/runner/collected", responses((status = OK, body = Vec<Digest>)))]
async fn collected(control: App, _: Runner, Json(digests): Json<Vec<Digest>>) -> Result<Json<Vec<Digest>>> {
    let mut gone = Vec::new();
    for digest in digests {
        gone.extend((!control.blobs.has(digest).await?).then_some(digest));
    }
    Ok(Json(gone))
}
