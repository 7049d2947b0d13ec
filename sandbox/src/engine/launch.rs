//! Starting an engine's supervisor, and starting another when it has died.

use std::fs::File;
use std::sync::{Arc, Mutex};

use super::private_folder;
use crate::error::{Result, Step, lock};
use crate::supervisor::{self, Config, SupervisorProcess, trash};

pub(super) struct Launcher {
    pub(super) config: Config,
    /// On the engine's folder.
    lock: File,
    last: Mutex<Option<Arc<SupervisorProcess>>>,
}

impl Launcher {
    pub(super) fn new(config: Config, lock: File) -> Self {
        Self { config, lock, last: Mutex::default() }
    }

    /// The supervisor that is running, which is a new one if there was none. This blocks.
    pub(super) fn running(&self) -> Result<Arc<SupervisorProcess>> {
        let mut last = lock(&self.last);
        if let Some(supervisor) = last.as_ref().filter(|supervisor| !supervisor.has_ended()) {
            return Ok(supervisor.clone());
        } else if let Some(dead) = last.take() {
            tracing::error!(
                "{}. Starting another",
                dead.end().unwrap_or("the sandbox supervisor has ended")
            );
        }
        Ok(last.insert(self.launch()?).clone())
    }

    /// Ends the supervisor, and waits until nothing of its sandboxes is left.
    pub(super) fn close(&self) {
        if let Some(supervisor) = lock(&self.last).take() {
            supervisor.end();
        }
        self.config.cgroups.remove_all();
    }

    fn launch(&self) -> Result<Arc<SupervisorProcess>> {
        let (config, work) = (&self.config, self.config.work());
        config.cgroups.remove_containers();
        trash::set_aside(&work, &config.folder)
            .step(format_args!("move {} aside", work.display()))?;
        // Made here, so that they belong to the user and not to the supervisor's root.
        for folder in [work, config.copies(), config.ranges(), trash::folder(&config.folder)] {
            private_folder(&folder)?;
        }
        supervisor::launch(config, &self.lock)
    }
}
