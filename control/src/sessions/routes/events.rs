//! Serves a session's events, as a stream or a page. Each viewer reads the database at its own
//! pace, so none can slow the session.

use std::sync::Arc;

use axum::http::HeaderMap;
use axum::response::sse::{KeepAlive, Sse};
use axum::response::{IntoResponse, sse};
use berth_protocol::event::StoredEvent;
use berth_protocol::{ErrorCode, ErrorKind, SessionId};
use futures_util::{Stream, TryStreamExt, stream};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::Control;
use crate::identity::Login;
use crate::identity::access::Action;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Path, Query};
use crate::infra::http::{App, Routes};
use crate::infra::signals::{Subscription, Topic};
use crate::sessions::SessionRecord;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(stream_events)).routes(routes!(list_history))
}

#[derive(Deserialize, IntoParams)]
struct StreamQuery {
    /// With `false`, the stream ends after the stored events. Otherwise it ends with the session,
    /// or with the right to read that.
    follow: Option<bool>,
}

/// Streams a session's events. Each one's SSE id is its `seq`.
#[utoipa::path(
    get,
    path = "/v1/sessions/{id}/events",
    params(
        StreamQuery,
        (
            "Last-Event-ID" = Option<u64>,
            Header,
            description = "The stream starts after this event."
        ),
    ),
    responses((status = OK, body = StoredEvent, content_type = "text/event-stream")),
)]
async fn stream_events(
    control: App,
    login: Login,
    Path(id): Path<SessionId>,
    Query(query): Query<StreamQuery>,
    headers: HeaderMap,
) -> Result<Sse<impl Stream<Item = Result<sse::Event>>>> {
    let access = control.store.signals.subscribe(Topic::Access);
    control.session_for(&login.user, Action::Use, &id).await?;
    let after =
        headers.get("last-event-id").map_or(Some(0), |value| value.to_str().ok()?.parse().ok());
    let after = after
        .ok_or_else(|| ControlError::invalid("Last-Event-ID must be the number of an event"))?;
    let subscription = control.store.signals.subscribe(Topic::Events(id.clone()));
    let follow = query.follow.unwrap_or(true);
    let viewer = Viewer {
        control: control.0,
        headers,
        access,
        id,
        after,
        follow,
        is_caught_up: false,
        subscription,
    };
    let pages = stream::try_unfold(viewer, async |mut viewer| {
        let page = viewer.next_page().await?.map(|page| {
            stream::iter(
                page.into_iter()
                    .map(|(seq, json)| Ok(sse::Event::default().id(seq.to_string()).data(json))),
            )
        });
        Result::<_>::Ok(page.map(|page| (page, viewer)))
    });
    Ok(Sse::new(pages.try_flatten()).keep_alive(KeepAlive::default()))
}

#[derive(Deserialize, IntoParams)]
struct HistoryQuery {
    /// The number of the event to stop short of. Without it, the list ends with the newest.
    before: Option<u64>,
    /// Whether to list only the output of start-up steps.
    #[serde(default)]
    steps: bool,
}

/// Lists the last 200 events before a given one, or fewer if they pass 1 MiB. They are in order.
#[utoipa::path(
    get,
    path = "/v1/sessions/{id}/history",
    params(HistoryQuery),
    responses((status = OK, body = Vec<StoredEvent>)),
)]
async fn list_history(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
    Query(query): Query<HistoryQuery>,
) -> Result<impl IntoResponse> {
    control.session_for(&user, Action::Use, &id).await?;
    let page = control
        .store
        .history(&id, query.before.unwrap_or(u64::MAX), query.steps.then_some("step_output"))
        .await?;
    Ok(([("content-type", "application/json")], format!("[{}]", page.join(","))))
}

/// One open event stream.
struct Viewer {
    control: Arc<Control>,
    id: SessionId,
    after: u64,
    follow: bool,
    /// Whether the viewer has every event so far, and more may come.
    is_caught_up: bool,
    subscription: Subscription,
    /// The request's headers, to authenticate it again for each page.
    headers: HeaderMap,
    access: Subscription,
}

impl Viewer {
    /// The session, unless it was deleted or the viewer may no longer read it.
    async fn readable_session(&self) -> Result<Option<SessionRecord>> {
        let session = async {
            let login = self.control.authenticate(&self.headers).await?;
            self.control.session_for(&login.user, Action::Use, &self.id).await
        };
        match session.await {
            Err(error)
                if error.code == ErrorCode::SessionNotFound
                    || error.kind() == ErrorKind::Authentication =>
            {
                Ok(None)
            }
            session => session.map(Some),
        }
    }

    /// Waits for the next events. Returns `None` when the stream should end.
    async fn next_page(&mut self) -> Result<Option<Vec<(u64, String)>>> {
        let Control { store, closing, .. } = &*self.control;
        loop {
            if self.is_caught_up {
                let signalled = async {
                    tokio::select! {
                        () = self.subscription.signalled() => {}
                        () = self.access.signalled() => {}
                    }
                };
                // Another replica's signal can be lost.
                closing
                    .run_until_cancelled(tokio::time::timeout(
                        self.control.poll_period(),
                        signalled,
                    ))
                    .await;
            }
            // Read before the events, so that those stored just before the server closes are still
            // sent.
            let is_last_read = !self.follow || closing.is_cancelled();
            let page = store.events(&self.id, self.after).await?;
            // Checked after the read, so that no event from after a revocation is sent.
            let Some(session) = self.readable_session().await? else { return Ok(None) };
            self.after = page.last().map_or(self.after, |(seq, _)| *seq);
            let has_all = session.last_event <= self.after;
            let is_over = is_last_read || (has_all && session.progress.state.has_ended());
            self.is_caught_up = has_all && !is_over;
            if !page.is_empty() {
                return Ok(Some(page));
            } else if is_over {
                return Ok(None);
            }
        }
    }
}
