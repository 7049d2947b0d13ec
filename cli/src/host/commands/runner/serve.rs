//! Starting a runner: its host first, then its registration, then its sessions.

use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use berth_protocol::Secret;
use berth_protocol::client::Client;
use berth_protocol::lease::Registration;
use berth_protocol::pool::{Isolation, is_work_order};
use berth_runner::{Exit, Runner, RunnerConfig, SelfHosted};
use rustix::process::DumpableBehavior;

use super::flags::{Flags, Settings, host_name};
use super::shared::{conclude, until_answered};
use crate::host::process::{StopSignals, obtain_cgroup, raise_file_limit};
use crate::host::{company_proxy, health, log};
use crate::{Context, browser};

pub(super) async fn serve(flags: Flags, context: &Context) -> Result<ExitCode> {
    let mut settings = flags.settings()?;
    if flags.require_user_namespace {
        let ids = std::fs::read_to_string("/proc/self/uid_map")
            .context("cannot read /proc/self/uid_map")?;
        anyhow::ensure!(
            !ids.split_whitespace().take(2).eq(["0", "0"]),
            "this pod asked for a user namespace, and its cluster gave it none. {}",
            berth_protocol::pod::PRIVILEGED_POD_ADVICE
        );
    }
    if flags.isolation == Isolation::Container {
        obtain_cgroup()?;
    }
    let processes = match flags.isolation {
        Isolation::Process => Some(settings.check_git().and_then(|_| flags.processes(&settings))?),
        _ => None,
    };
    settings.authorization.take().map(company_proxy::interpose).transpose()?;
    let (server, secret) = flags.shared.client()?;
    log::start("runner", flags.shared.log_level(), context.format, settings.log_file.as_deref())?;
    conclude(run(flags, settings, processes, (server, secret), context).await)
}

fn private_folder(path: &Path) -> Result<()> {
    let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.with_context(|| format!("cannot create {}", path.display()))
}

async fn run(
    flags: Flags,
    settings: Settings,
    processes: Option<berth_runner::Processes>,
    (server, secret): (Client, Secret),
    context: &Context,
) -> Result<()> {
    let (mut signals, listener, host_config) =
        (StopSignals::new()?, flags.shared.health_listener().await?, flags.host_config()?);
    let claude_bin = crate::host::process::check_claude(
        flags.claude.claude_bin.as_deref(),
        processes.is_none(),
    )?;
    let (backend, home) = match processes {
        Some(processes) => {
            // A session has the runner's user, and must not read the secret out of this process.
            rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
            (
                processes.into(),
                crate::data_folder::DataFolder(settings.base_dir.canonicalize()?.join("_runner")),
            )
        }
        None => {
            let folder = context.folder()?;
            raise_file_limit().and_then(|()| folder.create())?;
            let opening = flags.sandboxes.open(
                flags.isolation,
                flags.share_data_dir,
                &folder,
                Arc::new(flags.reach.upstream()),
            );
            let sandboxes = tokio::select! { opened = opening => opened?, () = signals.next() => return Ok(()) };
            (sandboxes.into(), folder)
        }
    };
    let logs = home.0.join("logs");
    [Some(&logs), settings.debug_token_dir.as_ref()]
        .into_iter()
        .flatten()
        .try_for_each(|folder| private_folder(folder))?;

    // The lock on its folder shows that any earlier runner with this key has gone, so its sessions
    // need not wait for their leases to expire. Machines that were cloned with the folder
    // differ in their host names.
    let key = match is_work_order(&secret)
        || flags.isolation == Isolation::Process
        || flags.share_data_dir
    {
        true => browser::random_text(),
        false => format!("{} {}", host_name(), home.lasting_secret("runner-id")?.expose()),
    };
    let (label, capacity) = (settings.label, flags.capacity);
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
            Some(until_answered("register", || server.commit_key()).await?.public_key)
        } else {
            None
        };
        anyhow::Ok((
            until_answered("register", || server.register(&registration))
                .await
                .context("cannot register")?,
            commit_key,
        ))
    };
    // Until it has registered, it is alive and has no more to say.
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
            "its work order is for one session, so its other slots get no work. Use --capacity 1"
        );
    }

    let client = server.with_token(registered.token.clone());
    let own = SelfHosted {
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
        self_hosted: Some(own),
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
            // Returning would drop the sessions' tasks, and so kill the hooks that they are waiting for.
            Exit::Forced => std::process::exit(1),
        },
        never = forward => never,
    }
}
