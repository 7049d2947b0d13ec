//! Recording each request that could change something, from the moment that its user is known.
//!
//! The entry is stored before the change is made, so no change can go unrecorded. Its outcome is
//! added afterwards.

use std::cell::RefCell;
use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::Response;
use berth_protocol::account::User;
use berth_protocol::team::AuditEntry;
use serde::Serialize;
use serde_json::Value;

use crate::Control;
use crate::infra::error::Result;

struct Pending {
    action: String,
    path: String,
    entry: Option<AuditEntry>,
}

tokio::task_local! {
    static PENDING: RefCell<Pending>;
}

pub(crate) async fn layer(
    State(control): State<Arc<Control>>,
    request: Request,
    next: Next,
) -> Response {
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
    let is_ending =
        ["/interrupt", "/suspend", "/archive"].iter().any(|action| route.ends_with(action));
    // Before the entry, which is the request's first write.
    if route.starts_with("/v1/sessions/") && (is_ending || request.method() == Method::DELETE) {
        control.store.disk.make_room_for_request();
    }
    let pending = Pending {
        action: format!("{} {route}", request.method()),
        path: format!("{:.500}", request.uri().path()),
        entry: None,
    };
    let (response, entry) = PENDING
        .scope(pending.into(), async {
            (next.run(request).await, PENDING.with(|own| own.borrow_mut().entry.take()))
        })
        .await;
    if let Some(entry) = entry
        && let Err(error) = control
            .store
            .put_audit(&AuditEntry { status: Some(response.status().as_u16()), ..entry })
            .await
    {
        tracing::error!(%error, "cannot add a request's outcome to the audit log");
    }
    response
}

/// Says what the request in hand has made or set.
pub(crate) fn note(detail: impl Serialize) {
    let _ = PENDING.try_with(|own| {
        own.borrow_mut().entry.as_mut().map(|entry| entry.detail = serde_json::json!(detail))
    });
}

impl Control {
    pub(crate) async fn begin_audit(&self, user: &User, via: &str) -> Result<()> {
        let (action, path) =
            PENDING.with(|own| (own.borrow().action.clone(), own.borrow().path.clone()));
        let entry = AuditEntry {
            id: uuid::Uuid::now_v7().simple().to_string(),
            time: jiff::Timestamp::now(),
            user_id: user.user_id.clone(),
            user: user.email.clone(),
            via: via.into(),
            action,
            path,
            status: None,
            detail: Value::Null,
        };
        self.store.put_audit(&entry).await?;
        PENDING.with(|own| own.borrow_mut().entry = Some(entry));
        Ok(())
    }
}
