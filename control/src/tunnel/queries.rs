//! What a lease's row says about its link, and waking a session.

use berth_protocol::event::Event;
use berth_protocol::lease::Lease;
use berth_protocol::session::State;
use berth_protocol::{ErrorCode, Failure, SessionId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::replicas::ReplicaAddress;
use crate::infra::blobs::{self, Referrer};
use crate::infra::db::{FromRow, Json, Store, sql_int, to_json};
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::Topic;
use crate::sessions::find_checkpoint;

/// What came of the latest request for a link. Replicas read each other's, as JSON.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum LinkOutcome {
    /// The runner dialled this replica. The link may have closed since.
    Open(ReplicaAddress),
    Failed(Failure),
}

#[derive(FromRow)]
struct LinkRow {
    link: Option<Json<LinkOutcome>>,
}

impl Store {
    /// `None` while the runner has not answered. Fails as stale if the lease has ended.
    pub(super) async fn link_outcome(&self, lease: &Lease) -> Result<Option<LinkOutcome>> {
        let query = sqlx::query_as::<_, LinkRow>(
            "SELECT link FROM leases WHERE session_id = $1 AND epoch = $2",
        );
        let query = query.bind(lease.session_id.as_str()).bind(sql_int(lease.epoch));
        let row = query.fetch_optional(&self.reader).await?;
        let row =
            row.ok_or_else(|| ControlError::new(ErrorCode::StaleLease, "the lease has ended"))?;
        Ok(row.link.map(|link| link.0))
    }

    /// Asks the runner, through its inbox, to dial a link.
    pub(super) async fn request_link(&self, lease: &Lease) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query(
            "UPDATE leases SET link_requests = link_requests + 1, link = NULL
             WHERE session_id = $1 AND epoch = $2",
        );
        let query = query.bind(lease.session_id.as_str()).bind(sql_int(lease.epoch));
        query.execute(&mut *transaction).await?;
        self.commit(transaction, vec![Topic::Inbox(lease.session_id.clone())]).await
    }

    /// Answers the request for a link, unless it has an answer.
    pub(super) async fn record_link(&self, lease: &Lease, outcome: &LinkOutcome) -> Result<()> {
        let query = sqlx::query(
            "UPDATE leases SET link = $3 WHERE session_id = $1 AND epoch = $2 AND link IS NULL",
        );
        let query = query.bind(lease.session_id.as_str()).bind(sql_int(lease.epoch));
        if query.bind(to_json(outcome)).execute(&self.writer).await?.rows_affected() > 0 {
            self.signals.send(&Topic::Events(lease.session_id.clone()));
        }
        Ok(())
    }

    /// Answers the request for a link on behalf of a runner that has no tunnel.
    pub(crate) async fn record_runner_without_tunnel(&self, lease: &Lease) -> Result<()> {
        let message = "the session's runner is too old to let you into a session. Its operator \
                       must upgrade it to the server's version";
        let failure = Failure::new(ErrorCode::RunnerTooOld, message);
        self.record_link(lease, &LinkOutcome::Failed(failure)).await
    }

    /// Queues a suspended or failed session with no message. Any other is left as it is.
    pub(super) async fn wake_session(&self, id: &SessionId) -> Result<()> {
        let mut log = self.lock_session(id).await?;
        let progress = &log.session.progress;
        if !matches!(progress.state, State::Suspended | State::Failed) {
            return Ok(());
        }
        let failed_setup = progress.state == State::Failed && !progress.has_begun;
        if failed_setup && progress.has_failed_setup {
            let kept = find_checkpoint(&mut log.transaction, id, None).await?;
            let is_stored = match kept.and_then(|checkpoint| checkpoint.layers.last().copied()) {
                Some(layer) => {
                    blobs::may_read(&mut log.transaction, Referrer::Session(id), layer.digest)
                        .await?
                }
                None => false,
            };
            if !is_stored {
                let message = format!(
                    "the session has failed, and what its setup script left is no longer stored. \
                     Run the script again with: berth session retry {id}"
                );
                return Err(ControlError::new(ErrorCode::SessionFailed, message));
            }
        }
        log.append(Event::Woken { failed_setup }).await?;
        // A session that has spent its budget may still be entered. Its proxy refuses the model.
        crate::usage::check_concurrency_limits(
            &mut log.transaction,
            &log.session,
            Timestamp::now(),
        )
        .await?;
        log.explain_wait().await?;
        log.commit().await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use berth_protocol::image::ImageContent;
    use berth_protocol::lease::Checkpoint;

    use super::*;
    use crate::testing::*;

    on_both_databases!(
        a_link_has_one_outcome_for_each_request_and_ends_with_its_lease,
        a_failed_setup_is_resumed_only_for_its_owners_shell,
    );

    async fn a_link_has_one_outcome_for_each_request_and_ends_with_its_lease(site: Site) {
        let (lease, store) = (site.lease().await, &site.store);
        store.record_runner_without_tunnel(&lease).await.unwrap();
        assert!(matches!(store.link_outcome(&lease).await, Ok(Some(LinkOutcome::Failed(_)))));
        store.request_link(&lease).await.unwrap();
        assert!(matches!(store.link_outcome(&lease).await, Ok(None)));
        site.report(&lease, 0, &[Event::Archived]).await.unwrap();
        assert_eq!(store.link_outcome(&lease).await.err().unwrap().code, ErrorCode::StaleLease);
    }

    async fn a_failed_setup_is_resumed_only_for_its_owners_shell(site: Site) {
        let (lease, store) = (site.lease().await, &site.store);
        let (id, layer) = (&lease.session_id, Layer { digest: Digest::of("left"), bytes: 4 });
        let holder = Referrer::Session(id);
        store.reference_upload(holder, layer.digest, 4, true).await.unwrap();
        let left =
            Checkpoint { image: ImageContent::default(), snapshot: None, layers: vec![layer] };
        let reports = vec![
            Report::Event(Event::FailedSetupKept),
            Report::Checkpoint { turn: None, checkpoint: left.clone().into() },
            Report::Event(Event::Failed(Failure::new(ErrorCode::SetupScriptFailed, "status 1"))),
        ];
        store.report(&site.runner, &lease, ReportBatch { offset: 0, reports }).await.unwrap();
        assert_eq!(site.collect().await, []);

        store.wake_session(id).await.unwrap();
        let claim = store.claim(&site.runner, Timestamp::now()).await.unwrap().unwrap();
        assert_eq!(claim.checkpoint, Some(left));
        assert_eq!(claim.inbox.events, [Event::Woken { failed_setup: true }]);

        let mut log = store.lock_session(id).await.unwrap();
        log.append(Event::Retried).await.unwrap();
        log.commit().await.unwrap();
        let stale = site.report(&claim.lease, 0, &[Event::Ready]).await.unwrap_err();
        assert_eq!(stale.code, ErrorCode::StaleLease);
        let claim = store.claim(&site.runner, Timestamp::now()).await.unwrap().unwrap();
        assert_eq!(claim.checkpoint, None);
        assert!(matches!(claim.inbox.events[..], [Event::Message { turn: 1, .. }]));
        assert_eq!(site.collect().await, [layer.digest]);
    }
}
