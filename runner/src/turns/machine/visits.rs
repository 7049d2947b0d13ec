//! What the turn machine does about a person who works in the session through the tunnel.

use std::time::Duration;

use tokio::time::Instant;

use super::{Phase, TurnMachine};
use crate::session::stop::StopReason;
use crate::session::visits::Visits;

/// A checkpoint pauses the sandbox, so it waits until the person pauses too: for this long once
/// their streams have closed, and for longer while one is open.
const QUIET_TIME: Duration = Duration::from_secs(1);
const OPEN_QUIET_TIME: Duration = Duration::from_secs(5);

/// The most work that a crash can cost someone who never pauses.
const MAX_UNSAVED_TIME: Duration = Duration::from_secs(300);

impl TurnMachine {
    pub(super) fn on_visits(&mut self, before: Visits) {
        let visits = self.context.visits;
        if visits.writes != before.writes {
            self.unsaved_since.get_or_insert(self.context.now);
        }
        if visits.last_use != before.last_use {
            // The session is in use again. Only its owner or the server can still make it leave.
            self.release.take_if(|reason| matches!(reason, StopReason::Idle | StopReason::Evicted));
        }
    }

    /// When to store what the person may have changed. A turn's own checkpoint does that too.
    pub(super) fn save_time(&self) -> Option<Instant> {
        let is_free = matches!(self.phase, Phase::Idle);
        let since = self.unsaved_since.filter(|_| is_free)?;
        let Visits { open, writers, last_use, last_write, .. } = self.context.visits;
        let quiet = if writers > 0 { OPEN_QUIET_TIME } else { QUIET_TIME };
        let after_writes = last_write.unwrap_or(since) + quiet;
        // A stream that only reads, such as a copy out, would be paused too.
        let after_reads = last_use.filter(|_| open > 0).map_or(since, |used| used + QUIET_TIME);
        Some(after_writes.max(after_reads).min(since + MAX_UNSAVED_TIME))
    }

    /// Whether the person may have changed files since the latest checkpoint began.
    pub(super) fn has_unsaved_visit(&self) -> bool {
        self.unsaved_since.is_some() || self.context.visits.writers > 0
    }
}
