//! A machine's checkouts: those that it started with, and those that were added since.

use std::sync::MutexGuard;

use berth_protocol::Repository;
use berth_protocol::lease::Plan;

use super::Machine;
use crate::session::Session;

#[derive(Clone)]
pub(crate) struct AddedCheckout {
    pub(crate) repository: Repository,
    /// Where it was cloned from.
    pub(crate) url: String,
    pub(crate) directory: String,
}

impl Machine {
    /// Where the agent and other commands start. Adding a repository never changes it, because
    /// agents find their conversations by it.
    pub(crate) fn working_directory(&self) -> &str {
        let main = self.paths.directories.first().filter(|_| self.has_main_checkout);
        main.unwrap_or(&self.paths.workspace)
    }

    /// The checkouts that were added since the machine started.
    pub(crate) fn added_checkouts(&self) -> MutexGuard<'_, Vec<AddedCheckout>> {
        self.added_checkouts.lock().expect("the lock is not poisoned")
    }

    /// Every checkout, in the order of [`Self::current_plan`].
    pub(crate) fn directories(&self) -> Vec<String> {
        let mut directories = self.paths.directories.clone();
        directories.extend(self.added_checkouts().iter().map(|added| added.directory.clone()));
        directories
    }

    /// The session's plan, with the repositories that were added since the machine started.
    pub(crate) fn current_plan(&self, session: &Session<'_>) -> Plan {
        let mut plan = session.plan.clone();
        for added in self.added_checkouts().iter() {
            plan.repositories.push(added.repository.clone());
            plan.added_repositories += 1;
        }
        plan
    }
}
