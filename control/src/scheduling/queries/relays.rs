//! Stores the egress decisions and model usage that a session's relay reports.

use berth_protocol::egress::EgressRecord;
use berth_protocol::lease::Lease;
use berth_protocol::usage::ModelUsage;

use super::runners::Runner;
use crate::infra::db::Store;
use crate::infra::error::Result;
use crate::sessions::{Log, SessionRecord};

impl Store {
    /// Appends a relay's egress decisions, if the lease is current.
    pub(in crate::scheduling) async fn add_relayed(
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

    /// Charges the owner for model requests, even after the lease has ended or the session was
    /// deleted.
    pub(crate) async fn charge_relayed(
        &self,
        session: &SessionRecord,
        used: &[ModelUsage],
    ) -> Result<()> {
        let locked = self.lock_if_present(&session.id).await?;
        let is_deleted = locked.is_none();
        let mut log = match locked {
            Some(log) => log,
            None => Log::new(self, self.writer.begin().await?, session.clone()),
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
