//! What the server's own proxy for a session has seen.

use berth_protocol::ErrorKind;
use berth_protocol::egress::EgressRecord;
use berth_protocol::lease::Lease;
use berth_protocol::usage::ModelUsage;

use super::runners::Runner;
use crate::infra::db::Store;
use crate::infra::error::Result;
use crate::sessions::{Log, SessionRecord};

impl Store {
    pub(crate) async fn add_relayed(
        &self,
        runner: &Runner,
        lease: &Lease,
        records: &[EgressRecord],
    ) -> Result<()> {
        let mut log = self.lock_leased(runner, lease).await?;
        for record in records {
            log.append_decision(record).await?;
        }
        log.commit().await.map(drop)
    }

    /// The owner is charged even after the lease has ended, or the session has been deleted.
    pub(crate) async fn charge_relayed(
        &self,
        session: &SessionRecord,
        used: &[ModelUsage],
    ) -> Result<()> {
        let (mut log, is_deleted) = match self.lock(&session.id).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                (Log::new(self, self.writer.begin().await?, session.clone()), true)
            }
            locked => (locked?, false),
        };
        for usage in used {
            log.charge_for_model(*usage).await?;
        }
        if is_deleted {
            self.commit(log.transaction, log.topics).await
        } else {
            log.commit().await.map(drop)
        }
    }
}
