//! A session's log as server-sent events. Each viewer reads the store at its own pace, so none can
//! slow the session.

use std::sync::Arc;

use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{self, KeepAlive, Sse};
use berth_protocol::event::StoredEvent;
use berth_protocol::{ErrorKind, SessionId};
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

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(stream_events)).routes(routes!(list_history))
}

#[derive(Deserialize, IntoParams)]
struct Following {
    /// With `false`, the stream ends after the stored events. Otherwise it ends with the session,
    /// or with the right to read that.
    follow: Option<bool>,
}

/// Streams a session's events. Each one's SSE id is its `seq`.
#[utoipa::path(
    get,
    path = "/v1/sessions/{id}/events",
    params(Following, ("Last-Event-ID" = Option<u64>, Header, description = "The stream starts after this event.")),
    responses((status = OK, body = StoredEvent, content_type = "text/event-stream")),
)]
async fn stream_events(
    control: App,
    login: Login,
    Path(id): Path<SessionId>,
    Query(following): Query<Following>,
    headers: HeaderMap,
) -> Result<Sse<impl Stream<Item = Result<sse::Event>>>> {
    let access = control.store.signals.subscribe(Topic::Access);
    control.session_for(&login.user, Action::Use, &id).await?;
    let after =
        headers.get("last-event-id").map_or(Some(0), |value| value.to_str().ok()?.parse().ok());
    let after = after
        .ok_or_else(|| ControlError::invalid("Last-Event-ID must be the number of an event"))?;
    let news = control.store.signals.subscribe(Topic::Events(id.clone()));
    let follow = following.follow.unwrap_or(true);
    let viewer =
        Viewer { control: control.0, headers, access, id, after, follow, awaits_more: false, news };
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
struct Window {
    /// The number of the event to stop short of. Without it, the list ends with the newest.
    before: Option<u64>,
    /// Whether to list only the output of start steps.
    #[serde(default)]
    steps: bool,
}

/// Lists the last 200 events before a given one, or fewer if they pass 1 MiB. They are in order.
#[utoipa::path(get, path = "/v1/sessions/{id}/history", params(Window), responses((status = OK, body = Vec<StoredEvent>)))]
async fn list_history(
    control: App,
    Caller(user): Caller,
    Path(id): Path<SessionId>,
    Query(window): Query<Window>,
) -> Result<impl IntoResponse> {
    control.session_for(&user, Action::Use, &id).await?;
    let page = control
        .store
        .history(&id, window.before.unwrap_or(u64::MAX), window.steps.then_some("step_output"))
        .await?;
    Ok(([("content-type", "application/json")], format!("[{}]", page.join(","))))
}

struct Viewer {
    control: Arc<Control>,
    id: SessionId,
    after: u64,
    follow: bool,
    /// Whether it has had every event, and more may come.
    awaits_more: bool,
    news: Subscription,
    /// They hold its token.
    headers: HeaderMap,
    access: Subscription,
}

impl Viewer {
    async fn next_page(&mut self) -> Result<Option<Vec<(u64, String)>>> {
        let Control { store, closing, .. } = &*self.control;
        loop {
            if self.awaits_more {
                let signalled = async {
                    tokio::select! { () = self.news.signalled() => {}, () = self.access.signalled() => {} }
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
            let is_last_look = !self.follow || closing.is_cancelled();
            let page = store.events(&self.id, self.after).await?;
            // Asked after the read, so that nothing stored after the right was lost is sent.
            let looking = async {
                self.control
                    .session_for(
                        &self.control.authenticate(&self.headers).await?.user,
                        Action::Use,
                        &self.id,
                    )
                    .await
            };
            let session = match looking.await {
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Authentication) =>
                {
                    return Ok(None);
                }
                session => session?,
            };
            self.after = page.last().map_or(self.after, |(seq, _)| *seq);
            let has_all = session.last_event <= self.after;
            let is_over = is_last_look || (has_all && session.progress.state.has_ended());
            self.awaits_more = has_all && !is_over;
            if !page.is_empty() {
                return Ok(Some(page));
            } else if is_over {
                return Ok(None);
            }
        }
    }
}
