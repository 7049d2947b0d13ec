//! A limit on how many tasks do something at once for the same key.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(super) struct KeyedLimit<K, const PERMITS: usize>(Mutex<HashMap<K, Weak<Semaphore>>>);

impl<K, const PERMITS: usize> Default for KeyedLimit<K, PERMITS> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, const PERMITS: usize> KeyedLimit<K, PERMITS> {
    /// Tasks with the same key get their permits in the order in which they ask.
    pub(super) async fn acquire(&self, key: K) -> OwnedSemaphorePermit {
        self.semaphore(key).acquire_owned().await.expect("it is never closed")
    }

    fn semaphore(&self, key: K) -> Arc<Semaphore> {
        let mut all = self.0.lock().expect("no panic holds this lock");
        all.retain(|_, semaphore| semaphore.strong_count() > 0);
        let found = all.get(&key).and_then(Weak::upgrade);
        let semaphore = found.unwrap_or_else(|| Arc::new(Semaphore::new(PERMITS)));
        all.insert(key, Arc::downgrade(&semaphore));
        semaphore
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_busy_key_holds_up_no_other() {
        let limit = KeyedLimit::<&str, 2>::default();
        let mut held = vec![limit.acquire("busy").await, limit.acquire("busy").await];
        assert!(limit.acquire("busy").now_or_never().is_none());
        assert!(limit.acquire("other").now_or_never().is_some());
        held.pop();
        assert!(limit.acquire("busy").now_or_never().is_some());
    }
}
