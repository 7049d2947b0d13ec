//! `berth self-hosted-runner orchestrator`.

use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result};
use berth_orchestrator::{KILL_GRACE, Orchestrator, OrchestratorConfig, Spawner};
use berth_worker::Hook;
use clap::value_parser;

use super::common_flags::{CommonFlags, log_if_fatal, retry_transient};
use super::durations::seconds;
use super::variables::{PREFIX, variable};
use crate::Context;
use crate::host::commands::spawn::Providers;
use crate::host::process::stop_signal;
use crate::host::{health, log};

const DEFAULT_MAX_RUNNERS: u32 = 50;

const NO_PROXY_AUTHORIZATION: &str = "the orchestrator does not support proxy authorization. Set \
                                      it on each runner that the orchestrator starts";

fn reject_connector(_: &str) -> Result<String, &'static str> {
    Err("berth does not support the SCM connector. The server connects to git hosts itself: see \
         --allow-private in `berth server --help`")
}

fn reject_authorization(_: &str) -> Result<String, &'static str> {
    Err(NO_PROXY_AUTHORIZATION)
}

#[derive(clap::Args)]
#[group(id = "orchestrator")]
pub(super) struct Flags {
    #[command(flatten)]
    common: CommonFlags,
    #[command(subcommand)]
    provider: Option<Providers>,
    /// The maximum number of pods or instances in the pool, over all of its orchestrators
    /// [default: 50]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_runners: Option<u32>,
    /// How many hooks, or requests to a provider, may run at once
    #[arg(long, value_name = "N", default_value_t = 4)]
    #[arg(value_parser = value_parser!(u32).range(1..=1000))]
    hook_concurrency: u32,
    /// The timeout for a hook or a request to a provider. A hook is then killed, with every
    /// process that it started
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds::<3600>)]
    hook_timeout: Duration,
    /// How long to wait for a runner to register before starting another. Use the same value on
    /// every replica
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    #[arg(value_parser = value_parser!(u32).range(10..=3600))]
    expected_spawn_seconds: u32,
    /// Start standby runners, to keep this many slots free
    #[arg(long, value_name = "N", default_value_t = 0)]
    min_idle: u32,
    /// Save each work order and the stderr of each failed hook in this folder, for debugging
    #[arg(long, value_name = "DIR")]
    debug_dir: Option<PathBuf>,
    /// Not supported
    #[arg(long, hide = true, value_parser = reject_connector)]
    #[arg(aliases = ["scm-connector-id", "scm-connector-provider"])]
    #[arg(aliases = ["scm-connector-ca-file", "scm-connector-host-rewrite"])]
    scm_connector_host: Vec<String>,
    /// Not supported
    #[arg(long, hide = true, alias = "proxy-authorization-file")]
    #[arg(value_parser = reject_authorization)]
    proxy_authorization_command: Vec<String>,
}

impl Flags {
    pub(super) async fn execute(self, context: &Context) -> Result<ExitCode> {
        let has_authorization = ["COMMAND", "FILE"]
            .iter()
            .any(|end| variable(&format!("{PREFIX}PROXY_AUTHORIZATION_{end}")).is_some());
        require!(!has_authorization, InvalidArguments, "{NO_PROXY_AUTHORIZATION}");
        require!(
            !self.hook_timeout.is_zero()
                && self.hook_timeout + KILL_GRACE
                    < Duration::from_secs(self.expected_spawn_seconds.into()),
            InvalidArguments,
            "--hook-timeout must be above 0, and more than 5 seconds below \
             --expected-spawn-seconds. A hook gets those 5 seconds to exit"
        );
        if let Some(folder) = &self.debug_dir {
            std::fs::DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(folder)
                .context("cannot create --debug-dir")?;
        }
        let Self {
            common,
            hook_concurrency,
            hook_timeout,
            expected_spawn_seconds,
            min_idle,
            debug_dir,
            ..
        } = self;
        let (server, _) = common.client()?;
        let stop = stop_signal()?;
        log::start("orchestrator", common.log_level(), context.format, None)?;
        let spawner = match (self.provider, common.hooks_dir()?) {
            (Some(provider), None) => {
                let provider = provider.prepare().await?;
                let Some(admission) = stop
                    .run_until_cancelled(retry_transient("reach the server", || server.admission()))
                    .await
                else {
                    return Ok(ExitCode::SUCCESS);
                };
                let fleet = provider
                    .for_pool(&admission.context("poll auth failed")?.pool.pool_id, &server);
                Spawner::Fleet {
                    fleet,
                    max_machines: self.max_runners.unwrap_or(DEFAULT_MAX_RUNNERS),
                }
            }
            (None, Some(folder)) => {
                require!(
                    self.max_runners.is_none(),
                    InvalidArguments,
                    "--max-runners needs the subcommand kubernetes or ec2, because berth cannot \
                     count the runners that a hook starts"
                );
                let hook = Hook::find(&folder, "spawn-runner")?;
                Spawner::Hook(hook.with_context(|| {
                    failure!(
                        InvalidArguments,
                        "{} has no spawn-runner hook. Add an executable file with that name",
                        folder.display()
                    )
                })?)
            }
            _ => fail!(
                InvalidArguments,
                "choose one way to start runners: --hooks-dir with a spawn-runner hook, or the \
                 subcommand kubernetes or ec2"
            ),
        };
        let config = OrchestratorConfig {
            spawner,
            hook_concurrency,
            hook_timeout,
            expected_spawn_seconds,
            min_idle,
            debug_dir,
        };
        let orchestrator = Orchestrator::new(server, config);
        if let Some(listener) = common.health_listener().await? {
            let (for_health, for_metrics) = (orchestrator.clone(), orchestrator.clone());
            health::serve(listener, move || for_health.health(), move || for_metrics.metrics());
        }
        log_if_fatal(orchestrator.run(stop).await.context("poll auth failed"))
    }
}
