//! The audit log's middleware. It records each request that could change something, as soon as the
//! request's user is known.
//!
//! The entry is stored before the change is made, so no change can go unrecorded. The response's
//! status is added afterwards.

mod changes;
mod reading;
mod sentence;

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

/// The audit state of the current request. `entry` is set once the user is known.
struct Pending {
    action: String,
    path: String,
    entry: Option<AuditEntry>,
}

tokio::task_local! {
    static PENDING: RefCell<Pending>;
}

/// Runs a request, and adds its status to its audit entry, if it began one.
pub(crate) async fn layer(
    State(control): State<Arc<Control>>,
    request: Request,
    next: Next,
) -> Response {
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
    let is_ending =
        ["/interrupt", "/suspend", "/archive"].iter().any(|action| route.ends_with(action));
    // A session must be stoppable on a full disk, and the audit entry is the request's first write.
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
            (next.run(request).await, PENDING.with(|pending| pending.borrow_mut().entry.take()))
        })
        .await;
    if let Some(entry) = entry
        && let Err(error) = control.finish_audit(entry, response.status().as_u16()).await
    {
        tracing::error!(%error, "cannot add a request's outcome to the audit log");
    }
    response
}

/// Sets the `detail` of the current request's audit entry: what the request created or changed.
pub(crate) fn set_detail(detail: impl Serialize) {
    // Work that no request started, such as a scheduled run, has no entry.
    let _ = PENDING.try_with(|pending| {
        if let Some(entry) = &mut pending.borrow_mut().entry {
            entry.detail = serde_json::json!(detail);
        }
    });
}

/// Records which settings the current request changed. Both values follow the rule for `detail`.
pub(crate) fn set_changes(old: impl Serialize, new: impl Serialize) {
    let _ = PENDING.try_with(|pending| {
        if let Some(entry) = &mut pending.borrow_mut().entry {
            entry.changes = changes::between(&serde_json::json!(old), &serde_json::json!(new));
        }
    });
}

impl Control {
    async fn finish_audit(&self, mut entry: AuditEntry, status: u16) -> Result<()> {
        let environments = entry.changes.iter().filter(|change| change.setting == "environment");
        let ids = environments.flat_map(|change| [&change.from, &change.to]);
        let ids: Vec<_> = ids.filter_map(Value::as_str).map(str::to_owned).collect();
        entry.names.extend(self.store.names_of(&entry.user_id, ids).await?);
        self.store.put_audit(&AuditEntry { status: Some(status), ..entry }).await
    }

    /// Stores the current request's audit entry. `via` names the credential that the user
    /// presented.
    pub(crate) async fn begin_audit(&self, user: &User, via: &str) -> Result<()> {
        let (action, path) = PENDING
            .with(|pending| (pending.borrow().action.clone(), pending.borrow().path.clone()));
        // The names are read first, because the request may delete or rename what they name.
        let ids =
            sentence::parameters(&action, &path).into_iter().map(|(_, value)| value).collect();
        let entry = AuditEntry {
            names: self.store.names_of(&user.user_id, ids).await?,
            summary: String::new(),
            changes: Vec::new(),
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
        PENDING.with(|pending| pending.borrow_mut().entry = Some(entry));
        Ok(())
    }
}
