//! Stopping a machine's services as a shutdown would, so that they write their data before its
//! files are stored.

use std::time::Duration;

use berth_sandbox::Guest;
use tokio::time::{Instant, sleep};

use super::Machine;
use crate::session::Session;

/// How long services have after SIGTERM. `docker stop` gives the same.
const GRACE: Duration = Duration::from_secs(10);

const POLL_INTERVAL: Duration = Duration::from_millis(20);

impl Machine {
    /// If the machine uses a launcher, only commands behind it can leave a service.
    fn parent_of_services(&self) -> Option<&Guest> {
        if self.instance.uses_launcher() { self.instance.launcher() } else { Some(self.guest()) }
    }

    pub(crate) async fn has_services(&self) -> bool {
        let Some(guest) = self.parent_of_services() else { return false };
        guest.services().await.is_ok_and(|names| !names.is_empty())
    }

    /// The caller must keep reading, or drop, every command's output meanwhile.
    pub(crate) async fn stop_services(&self, session: &Session<'_>) {
        let Some(guest) = self.parent_of_services() else { return };
        // If the guest has gone, so have the services.
        if !guest.terminate_services().await.unwrap_or(false) {
            return;
        }
        let deadline = Instant::now() + GRACE;
        while let Ok(mut names) = guest.services().await
            && !names.is_empty()
        {
            if Instant::now() >= deadline {
                names.sort();
                names.dedup();
                let (names, seconds) = (names.join(", "), GRACE.as_secs());
                let notice = format!(
                    "Still running {seconds} seconds after SIGTERM, and about to be killed: \
                     {names:.300}"
                );
                session.reporter.notice(notice).await;
                break;
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}
