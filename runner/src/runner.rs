//! Claiming sessions while there is room for them.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use berth_protocol::client::Client;
use berth_proxy::Upstream;
use berth_sandbox::Engine;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::error::{Result, RunnerError};
use crate::idlers::Idlers;
use crate::lease::persist;
use crate::{cache, session};

/// How long sessions have to store their files when the runner stops.
const PARTING_TIME: Duration = Duration::from_secs(90);

pub struct RunnerConfig {
    /// How many sandboxes may exist at once.
    pub capacity: usize,
    /// Claude Code's program. When absent, `claude` is looked for in `PATH` as each session starts.
    pub claude_bin: Option<PathBuf>,
    /// The most bytes that unpacked layers may take, unless more are in use.
    pub cache_limit: u64,
}

pub struct Runner {
    pub(crate) client: Client,
    pub(crate) engine: Engine,
    pub(crate) upstream: Arc<Upstream>,
    pub(crate) config: RunnerConfig,
    pub(crate) idlers: Idlers,
    /// How many sessions it holds.
    pub(crate) sessions: AtomicUsize,
}

impl Runner {
    pub fn new(client: Client, engine: Engine, upstream: Arc<Upstream>, config: RunnerConfig) -> Arc<Self> {
        Arc::new(Self { client, engine, upstream, config, idlers: Idlers::default(), sessions: AtomicUsize::new(0) })
    }

    /// Whether any of its sessions is more than idle.
    pub fn is_busy(&self) -> bool {
        self.sessions.load(Ordering::Relaxed) > self.idlers.count()
    }

    /// Runs sessions until `stop`, or until it can run no more. It then suspends them.
    pub async fn run(self: &Arc<Self>, stop: CancellationToken) -> Result<()> {
        let (mut sessions, parting) = (JoinSet::new(), CancellationToken::new());
        let claiming = async {
            loop {
                while sessions.try_join_next().is_some() {}
                if sessions.len() >= self.config.capacity {
                    tokio::select! {
                        _ = sessions.join_next() => {}
                        made = self.make_room() => made?,
                    }
                    continue;
                }
                let claim = || async {
                    let asked = Instant::now();
                    Ok(self.client.claim().await?.map(|assignment| (assignment, asked)))
                };
                if let Some((assignment, asked)) = persist(claim).await? {
                    sessions.spawn(session::run(self.clone(), assignment, asked, parting.clone()));
                }
            }
        };
        let result = tokio::select! {
            result = claiming => result,
            never = cache::tend(self) => match never {},
            () = self.engine.failed() => Err(RunnerError("the keeper of the sandboxes has died".into())),
            () = stop.cancelled() => Ok(()),
        };
        parting.cancel();
        let _ = tokio::time::timeout(PARTING_TIME, async { while sessions.join_next().await.is_some() {} }).await;
        sessions.shutdown().await;
        result
    }

    async fn make_room(&self) -> Result<()> {
        self.idlers.wait_for_one().await;
        if persist(|| self.client.demand()).await? {
            self.idlers.evict_one().await;
        }
        Ok(())
    }
}
