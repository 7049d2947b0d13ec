//! This replica's links to sessions. A runner dials one when it is asked to, and the server closes
//! it when it has been unused for a while. So an idle session costs nothing here.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use berth_protocol::lease::Lease;
use berth_protocol::tunnel::Opener;
use berth_protocol::{ErrorCode, SessionId};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::time::{Instant, timeout, timeout_at};

use super::keyed_limit::KeyedLimit;
use super::queries::LinkOutcome;
use crate::Control;
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::Topic;

/// An unused link is closed after one to two of these.
const IDLE_PERIOD: Duration = Duration::from_secs(60);

/// A runner tries once for each request.
const REQUEST_PERIOD: Duration = Duration::from_secs(5);

const LINK_TIMEOUT: Duration = Duration::from_secs(45);

/// Each stream holds its link.
pub(super) struct Link {
    pub(super) opener: Opener,
    pub(super) closed: Shared<BoxFuture<'static, ()>>,
    epoch: u64,
    was_used: AtomicBool,
}

#[derive(Default)]
pub(super) struct Links {
    open: Arc<Mutex<HashMap<SessionId, Arc<Link>>>>,
    /// Streams that are opened together wait for one link.
    connecting: KeyedLimit<SessionId, 1>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no panic holds this lock")
}

impl Links {
    pub(super) fn get(&self, lease: &Lease) -> Option<Arc<Link>> {
        let link = lock(&self.open).get(&lease.session_id).cloned()?;
        link.was_used.store(true, Ordering::Relaxed);
        (link.epoch == lease.epoch && link.closed.clone().now_or_never().is_none()).then_some(link)
    }

    /// New streams take this link. An earlier one closes when its streams have ended.
    pub(super) fn add(
        &self,
        lease: &Lease,
        opener: Opener,
        closed: impl Future<Output = ()> + Send + 'static,
    ) -> Arc<Link> {
        let (id, closed) = (lease.session_id.clone(), closed.boxed().shared());
        let (epoch, was_used) = (lease.epoch, true.into());
        let link = Arc::new(Link { opener, closed: closed.clone(), epoch, was_used });
        lock(&self.open).insert(id.clone(), link.clone());
        let (open, this) = (self.open.clone(), Arc::downgrade(&link));
        tokio::spawn(async move {
            loop {
                let has_closed = timeout(IDLE_PERIOD, closed.clone()).await.is_ok();
                let mut open = lock(&open);
                let Some(link) = open.get(&id).filter(|link| Arc::as_ptr(link) == this.as_ptr())
                else {
                    return;
                };
                let is_used =
                    link.was_used.swap(false, Ordering::Relaxed) || Arc::strong_count(link) > 1;
                if has_closed || !is_used {
                    open.remove(&id);
                    return;
                }
            }
        });
        link
    }
}

impl Control {
    /// A link to the lease's runner. Fails as stale if the lease ends first.
    pub(super) async fn link(&self, lease: &Lease) -> Result<Arc<Link>> {
        if let Some(link) = self.tunnel.links.get(lease) {
            return Ok(link);
        }
        let connect = async {
            let _turn = self.tunnel.links.connecting.acquire(lease.session_id.clone()).await;
            self.connect(lease).await
        };
        timeout(LINK_TIMEOUT, connect).await.unwrap_or_else(|_| {
            let message = format!(
                "the session's runner did not connect in {} seconds. Its log has the cause. Any \
                 proxy between it and the server must pass WebSockets",
                LINK_TIMEOUT.as_secs()
            );
            Err(ControlError::new(ErrorCode::TunnelUnavailable, message))
        })
    }

    async fn connect(&self, lease: &Lease) -> Result<Arc<Link>> {
        let mut changes = self.store.signals.subscribe(Topic::Events(lease.session_id.clone()));
        // An outcome from before this call's own request may be out of date.
        let mut ask_again_at = None;
        loop {
            let outcome = self.store.link_outcome(lease).await?;
            if let Some(link) = self.tunnel.links.get(lease) {
                return Ok(link);
            }
            match (outcome, &self.tunnel.replica) {
                (Some(LinkOutcome::Open(address)), Some(replica)) if address != replica.address => {
                    match self.link_through(replica, &address, lease).await {
                        Err(_) if ask_again_at.is_none() => {}
                        linked => return linked,
                    }
                }
                (Some(LinkOutcome::Failed(failure)), _) if ask_again_at.is_some() => {
                    return Err(ControlError::session_failure(failure));
                }
                _ => {}
            }
            let next = match ask_again_at {
                Some(at) if Instant::now() < at => at,
                _ => {
                    self.store.request_link(lease).await?;
                    *ask_again_at.insert(Instant::now() + REQUEST_PERIOD)
                }
            };
            let _ = timeout_at(next, changes.signalled()).await;
        }
    }
}
