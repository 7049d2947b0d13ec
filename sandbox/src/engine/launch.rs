//! Starting an engine's keeper, and starting another when it has died.

use std::fs::File;
use std::sync::{Arc, Mutex};

use super::private_folder;
use crate::error::{Result, Step, lock};
use crate::keeper::{self, Config, KeeperProcess, trash};

pub(super) struct Launcher {
    pub(super) config: Config,
    /// On the engine's folder.
    lock: File,
    last: Mutex<Option<Arc<KeeperProcess>>>,
}

impl Launcher {
    pub(super) fn new(config: Config, lock: File) -> Self {
        Self { config, lock, last: Mutex::default() }
    }

    /// The keeper that is running, which is a new one if there was none. This blocks.
    pub(super) fn running(&self) -> Result<Arc<KeeperProcess>> {
        let mut last = lock(&self.last);
        if let Some(keeper) = last.as_ref().filter(|keeper| !keeper.has_ended()) {
            return Ok(keeper.clone());
        } else if let Some(dead) = last.take() {
            tracing::error!(
                "{}. Starting another",
                dead.end().unwrap_or("the sandbox supervisor has ended")
            );
        }
        Ok(last.insert(self.launch()?).clone())
    }

    /// Ends the keeper, and waits until nothing of its sandboxes is left.
    pub(super) fn close(&self) {
        if let Some(keeper) = lock(&self.last).take() {
            keeper.end();
        }
        self.config.cgroups.remove_all();
    }

    fn launch(&self) -> Result<Arc<KeeperProcess>> {
        let (config, work) = (&self.config, self.config.work());
        config.cgroups.remove_containers();
        trash::set_aside(&work, &config.folder)
            .step(format_args!("move {} aside", work.display()))?;
        // Made here, so that they belong to the user and not to the keeper's root.
        for folder in [work, config.copies(), config.ranges(), trash::folder(&config.folder)] {
            private_folder(&folder)?;
        }
        keeper::launch(config, &self.lock)
    }
}
