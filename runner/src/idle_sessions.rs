//! The idle sessions, which would give up their slots to one that is waiting.

use std::collections::BTreeMap;

use berth_protocol::SessionId;
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

/// A request for a session's slot. The session drops it when it has left, or has decided to stay.
pub(crate) type Eviction = oneshot::Sender<()>;

/// Sessions are ordered by when they became idle.
type Key = (Instant, SessionId);

#[derive(Default)]
pub(crate) struct IdleSessions {
    sessions: watch::Sender<BTreeMap<Key, oneshot::Sender<Eviction>>>,
}

/// Removes a session from the list when it is dropped.
struct Registration<'a> {
    list: &'a IdleSessions,
    key: Key,
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.list.sessions.send_modify(|sessions| drop(sessions.remove(&self.key)));
    }
}

impl IdleSessions {
    /// The session counts as idle for as long as this is awaited.
    pub(crate) async fn wait_for_eviction(
        &self,
        id: &SessionId,
        since: Instant,
    ) -> Option<Eviction> {
        let (sender, eviction) = oneshot::channel();
        let registration = Registration { list: self, key: (since, id.clone()) };
        self.sessions.send_modify(|all| drop(all.insert(registration.key.clone(), sender)));
        eviction.await.ok()
    }

    pub(crate) fn count(&self) -> usize {
        self.sessions.borrow().len()
    }

    pub(crate) async fn wait_for_any(&self) {
        // This cannot fail, because `self` holds the sender.
        let _ = self.sessions.subscribe().wait_for(|sessions| !sessions.is_empty()).await;
    }

    /// Asks the session that has been idle longest to leave. Returns when it has left or declined.
    pub(crate) async fn evict_oldest(&self) {
        let (eviction, done) = oneshot::channel();
        self.sessions.send_modify(|sessions| {
            if let Some((_, session)) = sessions.pop_first() {
                let _ = session.send(eviction);
            }
        });
        let _ = done.await;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_longest_idle_is_evicted_and_the_runner_waits_for_it() {
        let (list, now) = (IdleSessions::default(), Instant::now());
        let ids = [SessionId::generate(), SessionId::generate()];
        let mut newer = Box::pin(list.wait_for_eviction(&ids[0], now + Duration::from_secs(1)));
        let mut older = Box::pin(list.wait_for_eviction(&ids[1], now));
        assert!((&mut newer).now_or_never().is_none() && (&mut older).now_or_never().is_none());

        let mut evicting = Box::pin(list.evict_oldest());
        assert!((&mut evicting).now_or_never().is_none());
        let eviction = older.now_or_never().flatten().unwrap();
        assert!((&mut evicting).now_or_never().is_none());
        drop(eviction);
        assert!(evicting.now_or_never().is_some());

        assert_eq!(list.count(), 1);
        drop(newer);
        assert_eq!(list.count(), 0);
    }
}
