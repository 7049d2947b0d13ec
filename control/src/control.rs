//! The control plane as one value: opening it, serving it and closing it.

use std::sync::Arc;
use std::time::Duration;

use berth_protocol::account::{Role, TokenKind, User};
use berth_protocol::pool::Isolation;
use berth_protocol::storage::StorageLimits;
use berth_protocol::usage::Price;
use berth_protocol::{ErrorKind, Host, HostRule, PoolId, Secret};
use berth_proxy::{Caller, Upstream};
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use crate::automation::github::reader::Memory;
use crate::automation::github::{GitHub, Grants};
use crate::identity::OidcConfig;
use crate::infra::blobs::Blobs;
use crate::infra::cleanup::Retention;
use crate::infra::db::Store;
use crate::infra::error::{ControlError, Result};
use crate::infra::storage::Storage;
use crate::scheduling::{Lines, Relays};

pub struct ControlConfig {
    pub storage: Storage,
    /// The address that links to sessions start with.
    pub public_url: String,
    /// The names that users reach it by, besides `localhost`.
    pub hosts: Vec<Host>,
    pub oidc: Option<OidcConfig>,
    /// The operator's additions to the `trusted` level.
    pub operator_trusted: Vec<HostRule>,
    /// How git hosts are reached, to look up a branch or a pull request.
    pub upstream: Arc<Upstream>,
    /// They come before the built-in prices.
    pub model_prices: Vec<Price>,
    /// At most eight hours.
    pub session_token_life: Duration,
    pub lease_period: Duration,
    pub retention: Retention,
    pub limits: StorageLimits,
    /// The bytes of disk that are set aside for when it is full.
    pub disk_reserve: u64,
    /// The most bytes that an uploaded repository may take.
    pub upload_limit: u64,
    /// The most bytes that snapshots may take together.
    pub snapshot_limit: u64,
    /// How often recently used snapshots are checked, to be built again in the background. Never
    /// when absent.
    pub prebuild_period: Option<Duration>,
}

pub struct Control {
    pub(crate) store: Store,
    pub(crate) blobs: Blobs,
    pub(crate) github: GitHub,
    pub(crate) grants: Grants,
    pub(crate) relays: Relays,
    pub(crate) caller: Caller,
    pub(crate) memory: Memory,
    pub(crate) lines: Lines,
    pub(crate) started_at: Timestamp,
    /// Held while the sealing key is rotated.
    pub(crate) rotating: tokio::sync::Mutex<()>,
    /// The default disk limit of the built-in runner, if there is one.
    pub(crate) built_in_disk: std::sync::OnceLock<u64>,
    pub(crate) config: ControlConfig,
    /// Ends long polls and streams.
    pub(crate) closing: CancellationToken,
}

impl Control {
    /// Opens and migrates the store.
    pub async fn open(config: ControlConfig) -> Result<Arc<Self>> {
        let disk = Arc::new(config.storage.open_disk(config.disk_reserve)?);
        let (mut store, blobs) = config.storage.open(config.lease_period).await?;
        (store.disk, store.limits) = (disk, config.limits);
        if let Err(error) = store.enable_shrinking().await {
            tracing::warn!(%error, "cannot rewrite the database, so it will reuse freed space and not shrink");
        }
        store.disk.maintain();
        // Runners could not renew while the control plane was down.
        store.extend_leases(Timestamp::now()).await?;
        Ok(Arc::new(Self {
            store,
            blobs,
            github: GitHub::default(),
            grants: Grants::default(),
            relays: Relays::default(),
            caller: Caller::new(config.upstream.clone()),
            memory: Memory::default(),
            lines: Lines::default(),
            started_at: Timestamp::now(),
            rotating: Default::default(),
            built_in_disk: Default::default(),
            config,
            closing: CancellationToken::new(),
        }))
    }

    /// Is created if there is none.
    async fn first_owner(&self) -> Result<(User, Option<Secret>)> {
        let created = match self.store.users().await?.is_empty() {
            true => self
                .store
                .add_user("owner@localhost", Role::Owner)
                .await
                .map(|created| Some(created.token)),
            false => Ok(None),
        };
        // Another replica may have been first.
        let token = created.or_else(|error| {
            if error.kind() == ErrorKind::Conflict { Ok(None) } else { Err(error) }
        })?;
        Ok((self.store.first_user().await?, token))
    }

    /// Makes this a token of the first owner, in place of the last that was set so.
    pub async fn set_owner_token(&self, token: &Secret) -> Result<()> {
        self.store.set_owner_token(&self.first_owner().await?.0.user_id, token).await
    }

    /// Makes this a secret of the built-in pool, in place of the last that was set so.
    pub async fn set_pool_secret(&self, secret: &Secret) -> Result<()> {
        self.store.set_pool_secret(&self.first_owner().await?.0.user_id, secret).await
    }

    /// Returns the built-in pool's isolation, after changing it if one is given.
    pub async fn built_in_isolation(&self, chosen: Option<Isolation>) -> Result<Isolation> {
        match chosen {
            Some(Isolation::Process) => Err(ControlError::invalid(
                "the built-in pool needs a sandbox. For the isolation process, run: berth pool create",
            )),
            Some(isolation) => {
                self.store.set_built_in_isolation(isolation).await.map(|()| isolation)
            }
            None => Ok(self.store.pool(PoolId::built_in().as_str()).await?.isolation),
        }
    }

    /// A token of the first owner. `known` is kept if it is one.
    pub async fn first_owner_token(&self, known: Option<Secret>) -> Result<Secret> {
        let owner = match self.first_owner().await? {
            (_, Some(token)) => return Ok(token),
            (owner, None) => owner,
        };
        match known {
            Some(token)
                if self
                    .store
                    .login(&token)
                    .await?
                    .is_some_and(|login| login.user.user_id == owner.user_id) =>
            {
                Ok(token)
            }
            _ => {
                let made = self
                    .store
                    .add_token(
                        &owner.user_id,
                        ("client.json", TokenKind::Api),
                        Default::default(),
                        None,
                    )
                    .await?;
                Ok(made.token.expect("it was made here"))
            }
        }
    }

    /// Gives the runner in this process its token, for the built-in pool. Any earlier one has gone,
    /// and its leases end.
    pub async fn enrol_local_runner(&self, capacity: u32) -> Result<Secret> {
        self.store.enrol_local_runner(capacity).await
    }

    /// Only the first call counts.
    pub fn set_built_in_disk(&self, bytes: u64) {
        self.built_in_disk.get_or_init(|| bytes);
    }

    pub fn router(self: &Arc<Self>) -> axum::Router {
        crate::router::router(self.clone())
    }

    /// Whether a session of the built-in pool waits for a runner, or something may start one
    /// without a person.
    pub async fn has_work(&self) -> Result<bool> {
        Ok(self.store.has_queue(&PoolId::built_in()).await? || self.store.has_triggers().await?)
    }

    /// Enforces deadlines, frees storage, fires routines and does chores until [`Self::close`].
    pub async fn reconcile(self: &Arc<Self>) {
        let all = async {
            tokio::join!(
                self.enforce_deadlines(),
                self.run_cleanup(),
                self.keep_time(),
                self.do_chores()
            )
        };
        self.closing.run_until_cancelled(all).await;
    }

    async fn enforce_deadlines(&self) {
        let period = self.config.lease_period / 12;
        let mut last_pass = Timestamp::now();
        loop {
            tokio::time::sleep(period).await;
            let now = Timestamp::now();
            // After a gap (the database was away, or the machine asleep), no runner is to blame for
            // not renewing.
            let pass = match now > last_pass + period * 3 {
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
