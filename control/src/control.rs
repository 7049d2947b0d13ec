//! The control plane as one value: opening it, serving it and closing it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use berth_protocol::account::Role;
use berth_protocol::{HostRule, Secret};
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use crate::blobs::Blobs;
use crate::error::Result;
use crate::github::{GitHub, Grants};
use crate::store::{Database, Store};

const RECONCILE_PERIOD: Duration = Duration::from_secs(5);

pub struct ControlConfig {
    /// Holds the database, the blobs and the sealing key. Only one process may use it at a time.
    pub folder: PathBuf,
    /// The address that links to sessions start with.
    pub public_url: String,
    /// The operator's additions to the `trusted` level.
    pub operator_trusted: Vec<HostRule>,
}

pub struct Control {
    pub(crate) store: Store,
    pub(crate) blobs: Blobs,
    pub(crate) github: GitHub,
    pub(crate) grants: Grants,
    pub(crate) public_url: String,
    pub(crate) operator_trusted: Vec<HostRule>,
    /// Ends long polls and streams.
    pub(crate) closing: CancellationToken,
}

impl Control {
    /// Opens and migrates the store.
    pub async fn open(config: ControlConfig) -> Result<Arc<Self>> {
        let store =
            Store::open(Database::Sqlite(config.folder.join("berth.db")), &config.folder.join("sealing.key")).await?;
        // Runners could not renew while the control plane was down.
        store.extend_leases(Timestamp::now()).await?;
        Ok(Arc::new(Self {
            store,
            blobs: Blobs::in_folder(&config.folder.join("blobs"))?,
            github: GitHub::default(),
            grants: Grants::default(),
            public_url: config.public_url.trim_end_matches('/').to_owned(),
            operator_trusted: config.operator_trusted,
            closing: CancellationToken::new(),
        }))
    }

    /// A token of the first owner, who is created if there is none. `known` is kept if it is one.
    pub async fn first_owner_token(&self, known: Option<Secret>) -> Result<Secret> {
        let Some(owner) = self.store.users().await?.into_iter().next() else {
            return Ok(self.store.add_user("owner@localhost", Role::Owner).await?.token);
        };
        match known {
            Some(token)
                if self.store.user_by_token(&token).await?.is_some_and(|user| user.user_id == owner.user_id) =>
            {
                Ok(token)
            }
            _ => self.store.add_token(&owner.user_id).await,
        }
    }

    /// Gives a runner its token. Any earlier runner of this name has gone, and its leases end.
    pub async fn enrol_runner(&self, name: &str, capacity: u32) -> Result<Secret> {
        let token = self.store.enrol_runner(name, capacity).await?;
        self.end_leases(name).await?;
        Ok(token)
    }

    /// Settles the sessions of a runner that has stopped.
    pub async fn end_leases(&self, runner: &str) -> Result<()> {
        self.store.end_leases_of(runner, "berth was stopped").await
    }

    pub fn router(self: &Arc<Self>) -> axum::Router {
        crate::api::router(self.clone())
    }

    /// Whether any session is queued or has a sandbox.
    pub async fn is_busy(&self) -> Result<bool> {
        Ok(self.store.load().await?.wanted > 0)
    }

    /// Enforces deadlines until [`Self::close`].
    pub async fn reconcile(&self) {
        let mut last_pass = Timestamp::now();
        while self.closing.run_until_cancelled(tokio::time::sleep(RECONCILE_PERIOD)).await.is_some() {
            let now = Timestamp::now();
            // After a gap (the database was away, or the machine asleep), no runner is to blame for not renewing.
            let pass = match now > last_pass + RECONCILE_PERIOD * 3 {
                true => self.store.extend_leases(now).await,
                false => self.store.enforce_deadlines(now).await,
            };
            match pass {
                Ok(()) => last_pass = now,
                Err(error) => tracing::error!(%error, "cannot enforce deadlines"),
            }
        }
    }

    /// Ends the long polls and streams, so that a graceful shutdown of the listener can finish.
    pub fn close(&self) {
        self.closing.cancel();
    }
}
