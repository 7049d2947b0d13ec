//! The tunnel's two WebSockets: a user's stream, and a runner's link.

use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::response::Response;
use berth_protocol::lease::Lease;
use berth_protocol::tunnel::{self, Opener, Stream, StreamMessage, StreamRequest, WebSocket};
use berth_protocol::{ErrorCode, Failure, SessionId};
use serde::Deserialize;
use tokio::sync::mpsc;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::queries::LinkOutcome;
use super::upgrade::Upgrade;
use super::visit::Visitor;
use crate::Control;
use crate::identity::access::Action;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Path, Query, parse_json};
use crate::infra::http::{App, Routes};
use crate::infra::signals::Topic;
use crate::scheduling::Runner;

/// How long a client has to say what its stream is for.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(utoipa::OpenApi)]
#[openapi(components(schemas(StreamRequest, StreamMessage)))]
struct Messages;

pub(crate) fn router() -> Routes {
    Routes::with_openapi(<Messages as utoipa::OpenApi>::openapi())
        .routes(routes!(open_stream))
        .routes(routes!(accept_link))
}

#[derive(Deserialize, IntoParams)]
struct StreamQuery {
    /// With `false`, a session that has no sandbox is not woken or waited for.
    wake: Option<bool>,
}

/// Opens a stream into a session.
///
/// It is a WebSocket, and only for the session's owner. The client sends a `StreamRequest` as JSON
/// text, and waits for the `StreamMessage` `open`. After that, binary messages are the stream's
/// bytes, and each side sends `end` when it has no more.
#[utoipa::path(
    get,
    path = "/v1/sessions/{id}/stream",
    params(StreamQuery),
    responses((status = SWITCHING_PROTOCOLS, description = "The WebSocket is open.")),
)]
async fn open_stream(
    control: App,
    headers: HeaderMap,
    Path(id): Path<SessionId>,
    Query(query): Query<StreamQuery>,
    upgrade: Result<Upgrade>,
) -> Result<Response> {
    let login = control.authenticate_websocket(&headers).await?;
    if let Err(error) = control.session_for(&login.user, Action::Change, &id).await {
        control.begin_audit(&login.user, &login.token.token_id).await?;
        return Err(error);
    }
    let visitor = Visitor { may_wake: query.wake != Some(false), ..Visitor::from(login) };
    Ok(upgrade?.respond(move |mut socket| async move {
        match control.answer_request(&mut socket, visitor, &id).await {
            Some(Ok(guest)) => {
                socket.send(&StreamMessage::Open).await;
                tunnel::relay(socket.into_stream(), guest, || {}, std::future::pending()).await;
            }
            Some(Err(error)) => socket.refuse(error.into_logged()).await,
            None => {}
        }
    }))
}

impl Control {
    /// Opens the stream that the client asks for. `None` if the client leaves first.
    async fn answer_request(
        self: &Arc<Self>,
        socket: &mut WebSocket,
        visitor: Visitor,
        id: &SessionId,
    ) -> Option<Result<Stream>> {
        let json = tokio::time::timeout(REQUEST_TIMEOUT, socket.next()).await.ok()??;
        let request: StreamRequest = match parse_json(&json) {
            Ok(request) => request,
            Err(error) => return Some(Err(error)),
        };
        let (on_wait, mut waits) = mpsc::unbounded_channel();
        let visitor = Visitor { on_wait: Some(on_wait), ..visitor };
        let mut opening = std::pin::pin!(self.open_stream(visitor, id, &request));
        loop {
            tokio::select! {
                biased;
                Some(message) = waits.recv() => socket.send(&StreamMessage::Waiting { message }).await,
                opened = &mut opening => return Some(opened),
                early = socket.next() => {
                    let message = "the client sent a second message before the stream was open";
                    return early.map(|_| Err(ControlError::invalid(message)));
                }
            }
        }
    }
}

/// Takes the link that a runner dials when its inbox asks for one. It is a WebSocket that carries
/// HTTP/2, on which the server opens the session's streams.
#[utoipa::path(
    get,
    path = "/v1/runner/leases/{session}/{epoch}/link",
    responses((status = SWITCHING_PROTOCOLS, description = "The WebSocket is open.")),
)]
async fn accept_link(
    control: App,
    runner: Runner,
    Path((session_id, epoch)): Path<(SessionId, u64)>,
    upgrade: Result<Upgrade>,
) -> Result<Response> {
    let lease = Lease { session_id, epoch };
    control.store.lease_versions(&runner, &lease).await?;
    let upgrade = match upgrade {
        Ok(upgrade) => upgrade,
        // The user is waiting, and cannot see the runner's log.
        Err(error) => {
            let message = format!("the session's runner cannot connect: {error}");
            let failure = Failure::new(ErrorCode::TunnelUnavailable, message);
            control.store.record_link(&lease, &LinkOutcome::Failed(failure)).await?;
            return Err(error);
        }
    };
    Ok(upgrade.respond(move |socket| async move {
        let stream = socket.into_stream();
        let closed = stream.closed();
        control.tunnel.links.add(&lease, Opener::new(stream), closed);
        control.store.signals.wake(&Topic::Events(lease.session_id.clone()));
        if let Some(replica) = &control.tunnel.replica
            && let Err(error) =
                control.store.record_link(&lease, &LinkOutcome::Open(replica.address.clone())).await
        {
            tracing::warn!(%error, "cannot tell the other replicas about a link");
        }
    }))
}
