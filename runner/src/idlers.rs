//! The sessions that would give up their sandboxes to one that is waiting.

use std::collections::BTreeMap;

use berth_protocol::SessionId;
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

/// Dropping it says that the session has left, or has decided to stay.
pub(crate) type Eviction = oneshot::Sender<()>;

#[derive(Default)]
pub(crate) struct Idlers(watch::Sender<BTreeMap<(Instant, SessionId), oneshot::Sender<Eviction>>>);

struct Listed<'a>(&'a Idlers, (Instant, SessionId));

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|idlers| drop(idlers.remove(&self.1)));
    }
}

impl Idlers {
    /// The session counts as idle for as long as this is awaited.
    pub(crate) async fn wait_for_eviction(
        &self,
        id: &SessionId,
        since: Instant,
    ) -> Option<Eviction> {
        let ((sender, eviction), listed) = (oneshot::channel(), Listed(self, (since, id.clone())));
        self.0.send_modify(|idlers| drop(idlers.insert(listed.1.clone(), sender)));
        eviction.await.ok()
    }

    pub(crate) fn count(&self) -> usize {
        self.0.borrow().len()
    }

    pub(crate) async fn wait_for_one(&self) {
        // `self` holds the sender.
        let _ = self.0.subscribe().wait_for(|idlers| !idlers.is_empty()).await;
    }

    /// Asks the one that has been idle longest, and returns when it has left or declined.
    pub(crate) async fn evict_one(&self) {
        let (eviction, settled) = oneshot::channel();
        self.0.send_modify(|idlers| {
            drop(idlers.pop_first().map(|(_, session)| session.send(eviction)))
        });
        let _ = settled.await;
    }
}
