//! Reading a session's files: which changes are kept, and reading a session that has ended.

use berth_protocol::event::Event;
use berth_protocol::session::{Export, State};
use berth_protocol::{Digest, ErrorCode};
use serde::{Deserialize, Serialize};

use super::{Author, Progress, author};

/// The latest export of a session's changes, which serves until its files change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct KeptChanges {
    /// Counts the events after which the files may differ.
    pub(crate) version: u64,
    /// The export that is being made: its id, and the version when it was asked for.
    pub(crate) pending: Option<(u64, u64)>,
    /// The latest export that succeeded. The session holds its blob.
    pub(crate) digest: Option<Digest>,
    /// The version that the latest attempt read.
    pub(crate) read: Option<u64>,
    /// Why that attempt failed.
    pub(crate) error: Option<String>,
}

impl KeptChanges {
    /// Keeps an export of the files as they are now.
    pub(crate) fn keep(&mut self, digest: Digest) {
        (self.digest, self.read, self.error) = (Some(digest), Some(self.version), None);
    }

    /// Whether the latest attempt saw the files of `version`, or later ones.
    pub(crate) fn has_read(&self, version: u64) -> bool {
        self.read >= Some(version)
    }
}

/// How a session had ended before an export woke it. It ends in the same way afterwards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Ending {
    state: State,
    error: Option<String>,
    error_code: Option<ErrorCode>,
    turns_never_started: u32,
}

impl Progress {
    /// Whether the session is archived, though it may have a sandbox for an export.
    pub(crate) fn is_archived(&self) -> bool {
        self.ending.as_ref().map_or(self.state, |ending| ending.state) == State::Archived
    }

    /// Whether the session has failed, though it may have a sandbox for an export.
    pub(crate) fn has_failed(&self) -> bool {
        self.ending.as_ref().map_or(self.shown_state(), |ending| ending.state) == State::Failed
    }

    /// Whether an export would be answered by a sandbox that the session has anyway.
    pub(crate) fn can_be_read_in_place(&self) -> bool {
        let is_leaving = (self.is_suspending || self.is_yielding) && !self.is_busy();
        self.has_unstored_work() && self.stopping.is_none() && !is_leaving
    }

    /// The kept changes, if they are those of the latest checkpoint.
    pub(crate) fn changes_at_checkpoint(&self) -> Option<Digest> {
        let changes = &self.changes;
        let is_current = changes.has_read(changes.version) && changes.error.is_none();
        changes.digest.filter(|_| is_current && !self.is_busy() && self.checkpoint_error.is_none())
    }

    /// An archived session takes no work while it is being read.
    pub(super) fn is_refused_while_read(&self, event: &Event) -> bool {
        self.is_archived()
            && author(event) == Author::User
            && !matches!(
                event,
                Event::Export { .. }
                    | Event::Interrupt { .. }
                    | Event::Suspend
                    | Event::Yield { .. }
                    | Event::Stopping { .. }
            )
    }

    pub(super) fn start_export(&mut self, id: u64, export: Export) {
        let ending = self.state.has_ended().then(|| Ending {
            state: self.state,
            error: self.error.clone(),
            error_code: self.error_code,
            turns_never_started: self.turns_never_started,
        });
        let ending = ending.or(self.ending.take());
        if self.state == State::Archived {
            self.state = State::Suspended;
        }
        self.wake();
        self.ending = ending;
        self.exports.push(id);
        if export == Export::Changes {
            self.changes.pending = Some((id, self.changes.version));
        }
    }

    /// A sandbox that leaves takes the request for its changes with it. Otherwise looking at a
    /// session while it is suspended would start it again.
    pub(super) fn drop_request_for_changes(&mut self) {
        if self.has_unstored_work()
            && let Some((id, _)) = self.changes.pending.take()
        {
            self.exports.retain(|waiting| *waiting != id);
        }
    }

    /// Applies an event that the session has accepted to what is in this file.
    pub(super) fn track_reading(&mut self, event: &Event) {
        let changes = &mut self.changes;
        match event {
            Event::TurnStarted { .. }
            | Event::Output { .. }
            | Event::ToolResult { .. }
            | Event::GitOutput { .. }
            | Event::FilesChanged { .. }
            | Event::RepositoryAdded { .. }
            | Event::Checkpointed { .. }
            | Event::CheckpointFailed(_) => changes.version += 1,
            Event::Exported { id, digest, error, .. } => {
                if let Some((_, version)) = changes.pending.take_if(|(pending, _)| *pending == *id)
                {
                    changes.read = Some(version);
                    changes.digest = digest.or(changes.digest);
                    changes.error = error.as_ref().map(|error| format!("{error:.2000}"));
                }
            }
            _ => {}
        }
        changes.pending.take_if(|(id, _)| !self.exports.contains(id));
        if !self.has_lease()
            && self.state != State::Queued
            && let Some(ending) = self.ending.take()
            && self.state != State::Archived
        {
            self.state = ending.state;
            self.error = ending.error;
            self.error_code = ending.error_code;
            self.turns_never_started = ending.turns_never_started;
        }
    }
}
