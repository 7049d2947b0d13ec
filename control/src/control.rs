//! The control plane as one value: opening it, running its background work, and closing it.

use std::sync::Arc;
use std::time::Duration;

use berth_protocol::account::{Role, TokenKind, User};
use berth_protocol::pool::Isolation;
use berth_protocol::storage::StorageLimits;
use berth_protocol::usage::Price;
use berth_protocol::{ErrorCode, Host, HostRule, PoolId, Secret};
use berth_proxy::{GuardedClient, Upstream};
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::forge::ResponseCache;
use crate::forge::github::{AppClient, TokenCache};
use crate::identity::OidcConfig;
use crate::infra::blobs::Blobs;
use crate::infra::cleanup::Retention;
use crate::infra::db::Store;
use crate::infra::error::{ControlError, Result};
use crate::infra::jobs::job_span;
use crate::infra::storage::Storage;
use crate::previews::{Addresses, PreviewDomain};
use crate::scheduling::{ClaimLimiter, Relays};
use crate::tunnel::Tunnel;

/// The operator's settings for a control plane.
pub struct ControlConfig {
    /// Where the database, the blobs and the sealing key are.
    pub storage: Storage,
    /// The address that links to sessions start with.
    pub public_url: String,
    /// Where other replicas reach this one, if there may be any.
    pub replica_url: Option<String>,
    /// The names that users reach the server by, besides `localhost`.
    pub hosts: Vec<Host>,
    /// The domain of previews. On one machine they need none.
    pub preview_domain: Option<PreviewDomain>,
    /// Sign-in with OpenID Connect, if it is set up.
    pub oidc: Option<OidcConfig>,
    /// The operator's additions to the `trusted` level.
    pub operator_trusted: Vec<HostRule>,
    /// How git hosts are reached, to look up a branch or a pull request.
    pub upstream: Arc<Upstream>,
    /// Prices that override the built-in ones.
    pub model_prices: Vec<Price>,
    /// How long a session's token is valid: at most eight hours.
    pub session_token_life: Duration,
    /// How long a runner's lease lasts unless it is renewed.
    pub lease_period: Duration,
    /// How long old records are kept.
    pub retention: Retention,
    /// The limits on what one session can store.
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

/// One replica of the control plane. Each feature adds its own methods to this type.
pub struct Control {
    pub(crate) store: Store,
    pub(crate) blobs: Blobs,
    pub(crate) github: AppClient,
    pub(crate) installation_tokens: TokenCache,
    pub(crate) model_tokens: crate::models::ModelTokens,
    pub(crate) previews: Addresses,
    pub(crate) relays: Relays,
    pub(crate) tunnel: Tunnel,
    pub(crate) caller: GuardedClient,
    pub(crate) forge_cache: ResponseCache,
    pub(crate) claim_limiter: ClaimLimiter,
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
        let console = config.public_url.parse().map_err(|error| {
            ControlError::invalid(format!("the public URL is not valid: {error}"))
        })?;
        let disk = Arc::new(config.storage.open_disk(config.disk_reserve)?);
        let (mut store, blobs) = config.storage.open(config.lease_period).await?;
        store.disk = disk;
        store.limits = config.limits;
        if let Err(error) = store.enable_shrinking().await {
            tracing::warn!(%error,
            "cannot rewrite the database. It will reuse freed space, but not shrink"
            );
        }
        store.disk.maintain();
        store.migrate_model_keys().await?;
        // Runners could not renew while the control plane was down.
        store.extend_leases(Timestamp::now()).await?;
        Ok(Arc::new(Self {
            store,
            blobs,
            github: AppClient::default(),
            installation_tokens: TokenCache::default(),
            model_tokens: Default::default(),
            previews: Addresses::new(console, config.preview_domain.clone(), &config.hosts),
            relays: Relays::default(),
            tunnel: Tunnel::new(config.replica_url.clone())?,
            caller: GuardedClient::new(config.upstream.clone()),
            forge_cache: ResponseCache::default(),
            claim_limiter: ClaimLimiter::default(),
            started_at: Timestamp::now(),
            rotating: Default::default(),
            built_in_disk: Default::default(),
            config,
            closing: CancellationToken::new(),
        }))
    }

    /// Returns the first owner. If there is no user yet, it creates one and also returns their
    /// token.
    async fn first_owner(&self) -> Result<(User, Option<Secret>)> {
        let mut token = None;
        if self.store.users().await?.is_empty() {
            match self.store.add_user("owner@localhost", Role::Owner).await {
                Ok(created) => token = Some(created.token),
                // Another replica was first.
                Err(error) if error.code == ErrorCode::NameTaken => {}
                Err(error) => return Err(error),
            }
        }
        Ok((self.store.first_user().await?, token))
    }

    /// Makes `token` a token of the first owner. It replaces the last one that was set this way.
    pub async fn set_owner_token(&self, token: &Secret) -> Result<()> {
        self.store.set_owner_token(&self.first_owner().await?.0.user_id, token).await
    }

    /// Makes `secret` a secret of the built-in pool. It replaces the last one that was set this
    /// way.
    pub async fn set_pool_secret(&self, secret: &Secret) -> Result<()> {
        self.store.set_pool_secret(&self.first_owner().await?.0.user_id, secret).await
    }

    /// Returns the built-in pool's isolation, after changing it if one is given.
    pub async fn built_in_isolation(&self, chosen: Option<Isolation>) -> Result<Isolation> {
        match chosen {
            Some(Isolation::Process) => Err(ControlError::new(
                ErrorCode::UnsupportedIsolation,
                "the built-in pool needs a sandbox. For the isolation process, run: berth pool \
                 create",
            )),
            Some(isolation) => {
                self.store.set_built_in_isolation(isolation).await.map(|()| isolation)
            }
            None => Ok(self.store.pool(PoolId::built_in().as_str()).await?.isolation),
        }
    }

    /// Returns a token of the first owner: `known` if it is one, or else a new one.
    pub async fn first_owner_token(&self, known: Option<Secret>) -> Result<Secret> {
        let owner = match self.first_owner().await? {
            (_, Some(token)) => return Ok(token),
            (owner, None) => owner,
        };
        if let Some(token) = known
            && let Some(login) = self.store.login(&token).await?
            && login.user.user_id == owner.user_id
        {
            return Ok(token);
        }
        let made = self
            .store
            .add_token(&owner.user_id, ("client.json", TokenKind::Api), Default::default(), None)
            .await?;
        Ok(made.token.expect("it was made here"))
    }

    /// Registers the runner in this process with the built-in pool, and returns its token. The
    /// leases of any earlier local runner end.
    pub async fn enrol_local_runner(&self, capacity: u32) -> Result<Secret> {
        self.store.enrol_local_runner(capacity).await
    }

    /// Records the built-in runner's default disk limit. Only the first call has an effect.
    pub fn set_built_in_disk(&self, bytes: u64) {
        self.built_in_disk.get_or_init(|| bytes);
    }

    /// The HTTP API and the web console.
    pub fn router(self: &Arc<Self>) -> axum::Router {
        crate::router::router(self.clone())
    }

    /// Whether someone is in a session, a session of the built-in pool waits for a runner, or
    /// something may start one without a person.
    pub async fn has_work(&self) -> Result<bool> {
        Ok(self.tunnel.is_in_use()
            || self.store.has_queue(&PoolId::built_in()).await?
            || self.store.has_triggers().await?)
    }

    /// Enforces deadlines, frees storage, fires routines and runs jobs until [`Self::close`].
    pub async fn reconcile(self: &Arc<Self>) {
        let all = async {
            tokio::join!(
                self.enforce_deadlines().instrument(job_span("deadlines")),
                self.run_cleanup().instrument(job_span("cleanup")),
                self.run_scheduler().instrument(job_span("routines")),
                self.run_jobs()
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
            // After a gap (the database was down, or the machine was asleep), runners had no chance
            // to renew their leases.
            let pass = if now > last_pass + period * 3 {
                self.store.extend_leases(now).await
            } else {
                self.store.enforce_deadlines(now).await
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
