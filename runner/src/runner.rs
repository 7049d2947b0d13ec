//! Claiming sessions while there is room for them.

use std::path::PathBuf;
use std::sync::Arc;

use berth_protocol::client::Client;
use berth_proxy::Upstream;
use berth_sandbox::Engine;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::error::{Result, RunnerError};
use crate::lease::persist;
use crate::session;

pub struct RunnerConfig {
    /// How many sandboxes may exist at once.
    pub capacity: usize,
    /// Claude Code's program. When absent, `claude` is looked for in `PATH` as each session starts.
    pub claude_bin: Option<PathBuf>,
}

pub struct Runner {
    pub(crate) client: Client,
    pub(crate) engine: Engine,
    pub(crate) upstream: Arc<Upstream>,
    pub(crate) config: RunnerConfig,
}

impl Runner {
    pub fn new(client: Client, engine: Engine, upstream: Upstream, config: RunnerConfig) -> Self {
        Self { client, engine, upstream: Arc::new(upstream), config }
    }

    /// Runs sessions until `stop`, or until it can run no more. Its sandboxes end with it.
    pub async fn run(self, stop: CancellationToken) -> Result<()> {
        let runner = Arc::new(self);
        let mut sessions = JoinSet::new();
        let claiming = async {
            loop {
                while sessions.try_join_next().is_some() {}
                if sessions.len() >= runner.config.capacity {
                    sessions.join_next().await;
                } else if let Some(assignment) = persist(|| runner.client.claim()).await? {
                    sessions.spawn(session::run(runner.clone(), assignment));
                }
            }
        };
        let result = tokio::select! {
            result = claiming => result,
            () = runner.engine.failed() => Err(RunnerError("the keeper of the sandboxes has died".into())),
            () = stop.cancelled() => Ok(()),
        };
        sessions.shutdown().await;
        result
    }
}
