//! A cancellation flag that can be cleared again.

use std::time::Duration;

use tokio::sync::watch;

#[derive(Default)]
pub(crate) struct Signal(watch::Sender<bool>);

impl Signal {
    pub(crate) fn set(&self, value: bool) {
        self.0.send_if_modified(|current| std::mem::replace(current, value) != value);
    }

    pub(crate) fn is_set(&self) -> bool {
        *self.0.borrow()
    }

    /// Resolves when the flag is set.
    pub(crate) async fn wait(&self) {
        // This cannot fail, because `self` holds the sender.
        let _ = self.0.subscribe().wait_for(|is_set| *is_set).await;
    }

    /// Resolves `grace` after the flag is set, so that work which is nearly done can finish.
    pub(crate) async fn wait_with_grace(&self, grace: Duration) {
        self.wait().await;
        tokio::time::sleep(grace).await;
    }
}
