//! Starting a runner: it prepares the host, registers with the server, and then runs sessions.

use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use berth_protocol::Secret;
use berth_protocol::client::Client;
use berth_protocol::lease::Registration;
use berth_protocol::pool::{Isolation, is_work_order};
use berth_runner::backend::process::Processes;
use berth_runner::{Exit, Runner, RunnerConfig, SelfHosted};
use rustix::process::DumpableBehavior;

use super::common_flags::{log_if_fatal, retry_transient};
use super::flags::{Flags, Settings, host_name};
use crate::host::process::{StopSignals, raise_file_limit, reexec_in_cgroup};
use crate::host::{company_proxy, health, log};
use crate::{Context, browser};

pub(super) async fn serve(flags: Flags, context: &Context) -> Result<ExitCode> {
    let mut settings = flags.settings()?;
    if flags.require_user_namespace {
        let ids = std::fs::read_to_string("/proc/self/uid_map")
            .context("cannot read /proc/self/uid_map")?;
        anyhow::ensure!(
            !ids.split_whitespace().take(2).eq(["0", "0"]),
            "this pod asked for a user namespace, but the cluster did not give it one. {}",
            berth_protocol::pod::PRIVILEGED_POD_ADVICE
        );
    }
    if flags.isolation == Isolation::Container {
        reexec_in_cgroup()?;
    }
    let processes = match flags.isolation {
        Isolation::Process => Some(settings.check_git().and_then(|_| flags.processes(&settings))?),
        _ => None,
    };
    settings.authorization.take().map(company_proxy::start_relay).transpose()?;
    let (server, secret) = flags.common.client()?;
    log::start("runner", flags.common.log_level(), context.format, settings.log_file.as_deref())?;
    log_if_fatal(run(flags, settings, processes, (server, secret), context).await)
}

fn create_private_dir(path: &Path) -> Result<()> {
    let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.with_context(|| format!("cannot create {}", path.display()))
}

async fn run(
    flags: Flags,
    settings: Settings,
    processes: Option<Processes>,
    (server, secret): (Client, Secret),
    context: &Context,
) -> Result<()> {
    let mut signals = StopSignals::new()?;
    let listener = flags.common.health_listener().await?;
    let host_config = flags.host_config()?;
    let claude_bin = crate::host::process::check_claude(
        flags.claude.claude_bin.as_deref(),
        processes.is_none(),
    )?;
    let (backend, runner_dir) = match processes {
        Some(processes) => {
            // Sessions run as the runner's user, and must not read the secret from this process's
            // memory.
            rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
            (
                processes.into(),
                crate::data_dir::DataDir(settings.base_dir.canonicalize()?.join("_runner")),
            )
        }
        None => {
            let folder = context.data_dir()?;
            raise_file_limit().and_then(|()| folder.create())?;
            let opening = flags.sandboxes.open(
                flags.isolation,
                flags.share_data_dir,
                &folder,
                Arc::new(flags.upstream.build()),
            );
            let sandboxes = tokio::select! {
                opened = opening => opened?,
                () = signals.next() => return Ok(()),
            };
            (sandboxes.into(), folder)
        }
    };
    let logs = runner_dir.0.join("logs");
    [Some(&logs), settings.debug_token_dir.as_ref()]
        .into_iter()
        .flatten()
        .try_for_each(|folder| create_private_dir(folder))?;

    // A runner that has its data folder to itself keeps its key. The folder's lock proves that any
    // earlier runner with this key has exited, so that runner's sessions need not wait for their
    // leases to expire. The host name separates machines that were cloned with the folder.
    let is_one_off =
        is_work_order(&secret) || flags.isolation == Isolation::Process || flags.share_data_dir;
    let key = if is_one_off {
        browser::random_text()
    } else {
        format!("{} {}", host_name(), runner_dir.read_or_create_secret("runner-id")?.expose())
    };
    let label = settings.label;
    let capacity = flags.capacity;
    let registration = Registration {
        key: Secret::new(key),
        label: label.clone(),
        capacity,
        isolation: flags.isolation,
        locks: !flags.persistent,
        account: settings.account,
    };
    if settings.git_relay {
        tracing::info!("Sending git through the berth server (--use-anthropic-git-proxy)");
    }
    let admit = async {
        let commit_key = if settings.configure_git {
            Some(retry_transient("register", || server.commit_key()).await?.public_key)
        } else {
            None
        };
        anyhow::Ok((
            retry_transient("register", || server.register(&registration))
                .await
                .context("cannot register")?,
            commit_key,
        ))
    };
    // Until the runner has registered, its health check says only that it is alive.
    let runner = Arc::new(std::sync::OnceLock::<Arc<Runner>>::new());
    if let Some(listener) = listener {
        let (for_health, for_metrics) = (runner.clone(), runner.clone());
        let health = move || {
            for_health
                .get()
                .map_or_else(Runner::health_before_registering, |runner| runner.health())
        };
        health::serve(listener, health, move || {
            for_metrics.get().map(|runner| runner.metrics()).unwrap_or_default()
        });
    }
    let (registered, commit_key) = tokio::select! {
        admitted = admit => admitted?,
        () = signals.next() => return Ok(()),
    };
    tracing::info!(
        "berth is ready as the runner {} of {}, with a capacity of {capacity}",
        registered.runner_id,
        registered.pool_id
    );
    if registered.session_id.is_some() && capacity > 1 {
        tracing::warn!(
            "the runner's work order is for one session, so its other slots get no work. Use \
             --capacity 1"
        );
    }

    let client = server.with_token(registered.token.clone());
    let self_hosted = SelfHosted {
        registered,
        label,
        post_session: settings.post_session,
        host_config,
        trust_workspace: settings.trust_workspace,
        confinement: settings.confinement,
        commit_key,
        push_on_release: settings.push_on_release,
        fetch_depth: settings.fetch_depth,
        logs,
        debug_token_dir: settings.debug_token_dir,
    };
    let config = RunnerConfig {
        capacity: capacity as usize,
        claude_bin,
        backend,
        timing: settings.timing,
        self_hosted: Some(self_hosted),
    };
    let runner = runner.get_or_init(|| Runner::new(client, config));
    let forward = async {
        loop {
            signals.next().await;
            runner.stop();
        }
    };
    tokio::select! {
        exit = runner.run() => match exit? {
            Exit::Orderly => Ok(()),
            // Returning would drop the sessions' tasks, and so kill their running hooks.
            Exit::Forced => std::process::exit(1),
        },
        never = forward => never,
    }
}
