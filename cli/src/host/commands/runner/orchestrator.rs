//! `berth self-hosted-runner orchestrator`.

use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use berth_orchestrator::{KILL_GRACE, Orchestrator, OrchestratorConfig, Spawner};
use berth_worker::Hook;
use clap::value_parser;

use super::durations::seconds;
use super::shared::{PREFIX, Shared, conclude, until_answered, variable};
use crate::Context;
use crate::host::commands::spawn::Providers;
use crate::host::process::stop_signal;
use crate::host::{health, log};

const USUAL_MAX_RUNNERS: u32 = 50;

const NO_PROXY_AUTHORIZATION: &str =
    "the orchestrator takes no proxy authorization. Give it to each runner that it starts";

fn no_connector(_: &str) -> Result<String, &'static str> {
    Err(
        "berth does not offer the SCM connector yet. Its server reaches a git host itself: see --allow-private of `berth server`",
    )
}

fn no_authorization(_: &str) -> Result<String, &'static str> {
    Err(NO_PROXY_AUTHORIZATION)
}

#[derive(clap::Args)]
#[group(id = "orchestrator")]
pub(super) struct Flags {
    #[command(flatten)]
    shared: Shared,
    #[command(subcommand)]
    provider: Option<Providers>,
    /// The most pods or instances that the pool may have, with all its orchestrators together
    /// [default: 50]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_runners: Option<u32>,
    /// How many hooks, or requests to a provider, may run at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(1..=1000))]
    hook_concurrency: u32,
    /// End a hook and all that it started, or give a provider up, after this long
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds::<3600>)]
    hook_timeout: Duration,
    /// How long a runner has to register before another is ordered. Give every replica the same
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = value_parser!(u32).range(10..=3600))]
    expected_spawn_seconds: u32,
    /// Keep this many slots free, with standby runners
    #[arg(long, value_name = "N", default_value_t = 0)]
    min_idle: u32,
    /// Save each work order, and what a hook that failed said, in this folder. For debugging
    #[arg(long, value_name = "DIR")]
    debug_dir: Option<PathBuf>,
    /// Refused
    #[arg(long, hide = true, value_parser = no_connector)]
    #[arg(aliases = ["scm-connector-id", "scm-connector-provider", "scm-connector-ca-file", "scm-connector-host-rewrite"])]
    scm_connector_host: Vec<String>,
    /// Refused
    #[arg(long, hide = true, alias = "proxy-authorization-file", value_parser = no_authorization)]
    proxy_authorization_command: Vec<String>,
}

impl Flags {
    pub(super) async fn execute(self, context: &Context) -> Result<ExitCode> {
        let has_authorization = ["COMMAND", "FILE"]
            .iter()
            .any(|end| variable(&format!("{PREFIX}PROXY_AUTHORIZATION_{end}")).is_some());
        ensure!(!has_authorization, NO_PROXY_AUTHORIZATION);
        ensure!(
            !self.hook_timeout.is_zero()
                && self.hook_timeout + KILL_GRACE
                    < Duration::from_secs(self.expected_spawn_seconds.into()),
            "--hook-timeout must be above 0, and with its 5 seconds of grace below --expected-spawn-seconds"
        );
        if let Some(folder) = &self.debug_dir {
            std::fs::DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(folder)
                .context("cannot create --debug-dir")?;
        }
        let Self {
            shared,
            hook_concurrency,
            hook_timeout,
            expected_spawn_seconds,
            min_idle,
            debug_dir,
            ..
        } = self;
        let (server, stop) = (shared.client()?.0, stop_signal()?);
        log::start("orchestrator", shared.log_level(), context.format, None)?;
        let spawner = match (self.provider, shared.hooks_dir()?) {
            (Some(provider), None) => {
                let provider = provider.prepare().await?;
                let Some(admission) = stop
                    .run_until_cancelled(until_answered("reach the server", || server.admission()))
                    .await
                else {
                    return Ok(ExitCode::SUCCESS);
                };
                let fleet = provider
                    .for_pool(&admission.context("poll auth failed")?.pool.pool_id, &server);
                Spawner::Fleet { fleet, most: self.max_runners.unwrap_or(USUAL_MAX_RUNNERS) }
            }
            (None, Some(folder)) => {
                ensure!(
                    self.max_runners.is_none(),
                    "--max-runners needs kubernetes or ec2: berth cannot count what a hook starts"
                );
                let hook = Hook::find(&folder, "spawn-runner")?;
                Spawner::Hook(
                    hook.with_context(|| format!("{} has no spawn-runner hook", folder.display()))?,
                )
            }
            _ => bail!(
                "give --hooks-dir, a folder with a spawn-runner hook, or else end with kubernetes or ec2"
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
        if let Some(listener) = shared.health_listener().await? {
            let (for_health, for_metrics) = (orchestrator.clone(), orchestrator.clone());
            health::serve(listener, move || for_health.health(), move || for_metrics.metrics());
        }
        conclude(orchestrator.run(stop).await.context("poll auth failed"))
    }
}
