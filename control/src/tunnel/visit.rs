//! Letting someone into a session: their right to it, the audit log, and the limit on streams.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use berth_protocol::team::AuditEntry;
use berth_protocol::tunnel::{self, Stream, StreamRequest};
use berth_protocol::{ErrorCode, ErrorKind, Failure, SessionId, UserId};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use super::links::Link;
use crate::Control;
use crate::identity::Login;
use crate::identity::access::Action;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::unauthenticated;
use crate::infra::signals::{Subscription, Topic};
use crate::sessions::SessionRecord;

/// How many streams one user may have open through one replica. A session's runner enforces the
/// session's own limit.
const MAX_USER_STREAMS: usize = 1024;

/// Who wants a stream. Make one from a [`Login`].
pub(crate) struct Visitor {
    pub(crate) login: Login,
    /// Whether a session with no sandbox is woken and waited for.
    pub(crate) may_wake: bool,
    /// Gets a sentence each time that the reason for waiting changes.
    pub(crate) on_wait: Option<mpsc::UnboundedSender<String>>,
    /// The port whose preview the visitor's browser has a cookie for. Sharing that preview lets
    /// them in, and their ticket is their entry in the audit log.
    pub(crate) preview: Option<u16>,
}

impl From<Login> for Visitor {
    fn from(login: Login) -> Self {
        Self { login, may_wake: true, on_wait: None, preview: None }
    }
}

impl Visitor {
    /// The session, if the visitor may be in it at this moment.
    async fn check(&self, control: &Control, id: &SessionId) -> Result<SessionRecord> {
        let login = control.store.login_by_hash(self.login.hash).await?.ok_or_else(|| {
            unauthenticated(
                "your token has expired or been revoked, or your user was disabled. Sign in again \
                 with: berth login URL",
            )
        })?;
        match self.preview {
            Some(port) => control.session_for_preview(&login.user, id, port).await,
            None => control.session_for(&login.user, Action::Change, id).await,
        }
    }
}

/// How many streams each user has open.
#[derive(Clone, Default)]
pub(super) struct StreamCounts(Arc<Mutex<HashMap<UserId, usize>>>);

/// Counts one stream until it is dropped.
struct Counted(StreamCounts, UserId);

impl StreamCounts {
    fn lock(&self) -> MutexGuard<'_, HashMap<UserId, usize>> {
        self.0.lock().expect("no panic holds this lock")
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lock().is_empty()
    }

    fn add(&self, user: &UserId) -> Result<Counted> {
        let mut counts = self.lock();
        let count = counts.entry(user.clone()).or_default();
        if *count >= MAX_USER_STREAMS {
            let message = format!(
                "you have {MAX_USER_STREAMS} streams open, which is the limit. Close a shell, a \
                 copy or a forwarded connection"
            );
            return Err(ControlError::new(ErrorCode::StreamLimitReached, message));
        }
        *count += 1;
        Ok(Counted(self.clone(), user.clone()))
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let mut counts = self.0.lock();
        match counts.get_mut(&self.1) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(counts.remove(&self.1)),
        }
    }
}

impl Control {
    /// Opens a stream to the session's sandbox. It is cut when the visitor loses the right to it.
    pub(crate) async fn open_stream(
        self: &Arc<Self>,
        visitor: impl Into<Visitor>,
        id: &SessionId,
        request: &StreamRequest,
    ) -> Result<Stream> {
        let mut visitor: Visitor = visitor.into();
        visitor.may_wake &= !request.is_polling();
        let mut access = self.store.signals.subscribe(Topic::Access);
        let key = (visitor.login.user.user_id.clone(), id.clone());
        let admission = self.tunnel.admissions.acquire(key).await;
        let session = visitor.check(self, id).await?;
        let counted = self.tunnel.streams.add(&visitor.login.user.user_id)?;
        if visitor.preview.is_none() {
            self.audit_stream(&visitor.login, id, request).await?;
        }
        drop(admission);
        let (guest, link) = tokio::select! {
            opened = self.reach_guest(&visitor, session, request) => opened?,
            error = self.wait_for_revocation(&visitor, id, &mut access) => return Err(error),
        };
        let (stream, client) = Stream::pair();
        let (control, id) = (self.clone(), id.clone());
        let relay = async move {
            let _held = (counted, link);
            let revoked = async {
                let error = control.wait_for_revocation(&visitor, &id, &mut access).await;
                let error = error.into_logged();
                Failure::new(error.code, error.message)
            };
            tunnel::relay(client, guest, || {}, revoked).await;
        };
        tokio::spawn(relay.in_current_span());
        Ok(stream)
    }

    /// The entry is stored before anything runs. It is never updated, because a second commit would
    /// be a good part of the time that a short command takes.
    async fn audit_stream(
        &self,
        login: &Login,
        id: &SessionId,
        request: &StreamRequest,
    ) -> Result<()> {
        let Some(summary) = request.audit_summary() else { return Ok(()) };
        let entry = AuditEntry {
            id: uuid::Uuid::now_v7().simple().to_string(),
            time: jiff::Timestamp::now(),
            user_id: login.user.user_id.clone(),
            user: login.user.email.clone(),
            via: login.token.token_id.clone(),
            action: "GET /v1/sessions/{id}/stream".into(),
            path: format!("/v1/sessions/{id}/stream"),
            status: Some(101),
            detail: json!({"kind": json!(request)["kind"], "summary": format!("{summary:.2000}")}),
            summary: String::new(),
            changes: Vec::new(),
            names: Default::default(),
        };
        self.store.put_audit(&entry).await
    }

    /// A request is sent again only if a runner has refused it, so nothing ever runs twice.
    async fn reach_guest(
        &self,
        visitor: &Visitor,
        mut session: SessionRecord,
        request: &StreamRequest,
    ) -> Result<(Stream, Arc<Link>)> {
        let mut ended_epoch = None;
        loop {
            let lease = self.wait_for_sandbox(visitor, session, ended_epoch).await?;
            match self.link(&lease).await {
                Ok(link) => match link.opener.open(request).await {
                    Ok(stream) => return Ok((stream, link)),
                    Err(failure) if failure.code == ErrorCode::SessionStopping => {}
                    Err(failure) if failure.code == ErrorCode::StreamLimitReached => {
                        return Err(ControlError::new(failure.code, failure.message));
                    }
                    Err(failure) => return Err(ControlError::session_failure(failure)),
                },
                Err(error) if error.code == ErrorCode::StaleLease => {}
                Err(error) => return Err(error),
            }
            ended_epoch = Some(lease.epoch);
            session = self.store.session(&lease.session_id).await?;
        }
    }

    /// Returns when the visitor may no longer be in the session, or the server is closing.
    async fn wait_for_revocation(
        &self,
        visitor: &Visitor,
        id: &SessionId,
        access: &mut Subscription,
    ) -> ControlError {
        let mut allowed_at = Instant::now();
        loop {
            // Another replica's signal can be lost, and a token expires with none.
            let signalled = timeout(self.poll_period(), access.signalled());
            if self.closing.run_until_cancelled(signalled).await.is_none() {
                let message = "the berth server is stopping. Try again when it is back";
                return ControlError::new(ErrorCode::StreamCut, message);
            }
            match visitor.check(self, id).await {
                Ok(_) => allowed_at = Instant::now(),
                // A stream outlasts the same outage of the database that a session does.
                Err(error)
                    if error.kind() == ErrorKind::Internal
                        && allowed_at.elapsed() < self.config.lease_period => {}
                Err(error) => return error,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_user_has_a_limit_that_closed_streams_do_not_count_towards() {
        let (counts, user) = (StreamCounts::default(), UserId::generate());
        let mut open: Vec<_> = (0..MAX_USER_STREAMS).map(|_| counts.add(&user).unwrap()).collect();
        assert_eq!(counts.add(&user).err().unwrap().code, ErrorCode::StreamLimitReached);
        assert!(counts.add(&UserId::generate()).is_ok());
        open.pop();
        assert!(counts.add(&user).is_ok());
        drop(open);
        assert!(counts.is_empty());
    }
}
