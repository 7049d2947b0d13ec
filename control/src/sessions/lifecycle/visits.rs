//! The part of a session's state that follows from its owner getting into its sandbox.

use berth_protocol::event::{Event, MAX_CHANGED_PATHS};
use berth_protocol::session::State;

use super::Progress;
use crate::infra::error::Result;

impl Progress {
    /// The state that users see. A session stays failed while its failed setup is looked into.
    pub(crate) fn shown_state(&self) -> State {
        if self.is_debugging { State::Failed } else { self.state }
    }

    /// What the next runner must know about the owner's visits.
    pub(crate) fn waiting_visit(&self) -> impl Iterator<Item = Event> + use<> {
        let woken = self.is_woken.then_some(Event::Woken { failed_setup: self.is_debugging });
        let paths = Vec::from_iter(self.changed_files.iter().cloned());
        woken.into_iter().chain((!paths.is_empty()).then_some(Event::FilesChanged { paths }))
    }

    pub(super) fn wake_for_visit(&mut self, failed_setup: bool) -> Result<()> {
        let has_files = self.state == State::Suspended || self.has_begun;
        match (has_files, failed_setup) {
            (true, false) => self.wake(),
            (false, true) if self.has_failed_setup => {
                self.state = State::Queued;
                self.is_debugging = true;
            }
            (false, _) => return Err(self.failed_error()),
            (true, true) => return Err(self.not_allowed()),
        }
        self.is_woken = true;
        Ok(())
    }

    /// They are limited because they are in the session's row, which every event rewrites.
    pub(super) fn add_changed_files(&mut self, paths: &[String]) {
        let room = MAX_CHANGED_PATHS.saturating_sub(self.changed_files.len());
        self.changed_files.extend(paths.iter().take(room).map(|path| format!("{path:.300}")));
    }
}
