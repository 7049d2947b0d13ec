//! The routes with which a runner registers, claims sessions and leaves.

use std::time::Duration;

use axum::http::StatusCode;
use berth_protocol::lease::{Admission, Assignment, Plan, Registered, Registration};
use berth_protocol::pool::{Isolation, Pool};
use berth_protocol::{Digest, ErrorCode};
use jiff::Timestamp;
use tokio::time::{Instant, timeout_at};
use utoipa_axum::routes;

use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Json, RegistrationAuth};
use crate::infra::http::{App, Routes};
use crate::infra::signals::Topic;
use crate::scheduling::queries::leases::Claim;
use crate::scheduling::queries::runners::Runner;

/// How long a runner with room has to take a session, before a full one is told to make room.
const CLAIM_GRACE: Duration = Duration::from_millis(100);

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(register, admission, leave))
        .routes(routes!(drain))
        .routes(routes!(claim))
        .routes(routes!(demand))
        .routes(routes!(collected))
}

/// Gives a runner its token. This route takes a pool's secret or a work order as its bearer token.
#[utoipa::path(put, path = "/v1/runner/registration", responses((status = OK, body = Registered)))]
async fn register(
    control: App,
    RegistrationAuth(access): RegistrationAuth,
    Json(runner): Json<Registration>,
) -> Result<Json<Registered>> {
    let Pool { name, isolation, .. } = &access.pool;
    if runner.isolation != *isolation {
        return Err(ControlError::new(
            ErrorCode::UnsupportedIsolation,
            format!(
                "the pool {name} has the isolation {isolation}, and this runner has {}. Start it \
                 with --isolation {isolation}",
                runner.isolation
            ),
        ));
    } else if *isolation == Isolation::Process && !runner.locks {
        return Err(ControlError::new(
            ErrorCode::UnsupportedIsolation,
            "a runner with the isolation process must lock to one owner",
        ));
    } else if !(1..=255).contains(&runner.label.len()) || runner.label.contains(char::is_control) {
        return Err(ControlError::invalid("a runner's label must be one line of up to 255 bytes"));
    }
    let account = match &runner.account {
        Some(name) => Some(control.store.find_user(name).await?.ok_or_else(|| {
            ControlError::invalid(format!(
                "there is no user {name:?} to lock the runner to. See them with: berth user list"
            ))
        })?),
        None => None,
    };
    control
        .store
        .register_runner(&access, &runner, account.as_ref().map(|user| &user.user_id))
        .await
        .map(Json)
}

/// Says which pool a secret or a work order is for.
#[utoipa::path(get, path = "/v1/runner/registration", responses((status = OK, body = Admission)))]
async fn admission(RegistrationAuth(access): RegistrationAuth) -> Json<Admission> {
    Json(Admission { pool: access.pool, server_time: Timestamp::now() })
}

/// Says that the runner has stopped, and ends its leases.
#[utoipa::path(delete, path = "/v1/runner/registration", responses((status = NO_CONTENT)))]
async fn leave(control: App, runner: Runner) -> Result<StatusCode> {
    control
        .store
        .remove_runner(&runner.id, &runner.pool, "the runner was stopped")
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

/// Says that the runner takes no more sessions.
#[utoipa::path(post, path = "/v1/runner/drain", responses((status = NO_CONTENT)))]
async fn drain(control: App, runner: Runner) -> Result<StatusCode> {
    control.store.drain_runner(&runner.id, &runner.pool).await.map(|()| StatusCode::NO_CONTENT)
}

/// Leases a queued session. Answers `null` if none comes within a sixth of the lease period.
#[utoipa::path(
    post,
    path = "/v1/runner/claim",
    responses((status = OK, body = Option<Assignment>)),
)]
async fn claim(control: App, runner: Runner) -> Result<Json<Option<Assignment>>> {
    let deadline = Instant::now() + control.poll_period();
    let waiting = timeout_at(deadline, control.claim_limiter.acquire(&runner.scope));
    let Some(Ok(_permit)) = control.closing.run_until_cancelled(waiting).await else {
        return Ok(Json(None));
    };
    let fetch = || control.store.claim(&runner, Timestamp::now());
    let claimed = control.poll_until(deadline, Topic::Queue(runner.pool.clone()), fetch).await?;
    let Some(Claim { lease, session, checkpoint, inbox }) = claimed else { return Ok(Json(None)) };
    let profiles = control.store.session_profiles(&session).await?;
    let forges = control.store.forges(&session.owner).await?;
    Ok(Json(Some(Assignment {
        lease,
        lease_period_ms: control.config.lease_period.as_millis() as u64,
        url: control.session_url(&session.id),
        title: session.title,
        plan: Plan {
            pull_request: session.progress.pull_request.or(session.plan.pull_request),
            profiles,
            forges,
            ..session.plan
        },
        checkpoint,
        inbox,
    })))
}

/// Waits as `claim` does, and answers whether a session is queued that this runner may take, and no
/// other is taking.
#[utoipa::path(
    get,
    path = "/v1/runner/demand",
    responses((status = OK, body = bool, content_type = "application/json")),
)]
async fn demand(control: App, runner: Runner) -> Result<Json<bool>> {
    let fetch = || async { Ok(control.store.claimable_owners(&runner).await?.pop()) };
    if control.poll(Topic::Queue(runner.pool.clone()), true, fetch).await?.is_none() {
        return Ok(Json(false));
    }
    tokio::time::sleep(CLAIM_GRACE).await;
    Ok(Json(fetch().await?.is_some()))
}

/// Answers with those of these layers that the server no longer has.
#[utoipa::path(post, path = "/v1/runner/collected", responses((status = OK, body = Vec<Digest>)))]
async fn collected(
    control: App,
    _: Runner,
    Json(digests): Json<Vec<Digest>>,
) -> Result<Json<Vec<Digest>>> {
    let mut gone = Vec::new();
    for digest in digests {
        if !control.blobs.has(digest).await? {
            gone.push(digest);
        }
    }
    Ok(Json(gone))
}
