//! The order in which waiting runners look at the queue.
//!
//! Runners that may take the same sessions stand in one line, and only its front looks. So a new
//! session costs a few queries, however many runners wait.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use berth_protocol::{PoolId, SessionId, UserId};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Enough for claims on PostgreSQL to share their flushes.
const FRONT: usize = 6;

/// Which sessions a runner may take.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Line {
    pub(crate) pool: PoolId,
    pub(crate) owner: Option<UserId>,
    pub(crate) session: Option<SessionId>,
    pub(crate) is_draining: bool,
}

#[derive(Default)]
pub(crate) struct Lines(Mutex<HashMap<Line, Weak<Semaphore>>>);

impl Lines {
    /// The runner is at the front until it drops the result.
    pub(crate) async fn reach_front(&self, line: &Line) -> OwnedSemaphorePermit {
        self.front_of(line).acquire_owned().await.expect("a line is never closed")
    }

    fn front_of(&self, line: &Line) -> Arc<Semaphore> {
        let mut lines = self.0.lock().expect("no panic holds this lock");
        lines.get(line).and_then(Weak::upgrade).unwrap_or_else(|| {
            let front = Arc::new(Semaphore::new(FRONT));
            lines.retain(|_, other| other.strong_count() > 0);
            lines.insert(line.clone(), Arc::downgrade(&front));
            front
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_full_front_holds_up_its_own_line_and_no_other() {
        let (lines, free) = (
            Lines::default(),
            Line { pool: PoolId::built_in(), owner: None, session: None, is_draining: false },
        );
        let mut front: Vec<_> =
            std::iter::from_fn(|| lines.reach_front(&free).now_or_never()).collect();
        assert_eq!(front.len(), FRONT);
        assert!(
            lines
                .reach_front(&Line { owner: Some(UserId::generate()), ..free.clone() })
                .now_or_never()
                .is_some()
        );
        front.pop();
        assert!(lines.reach_front(&free).now_or_never().is_some());
    }
}
