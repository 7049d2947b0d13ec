//! The checkout and setup steps: starting from a snapshot that fits, or building one.

use std::sync::Arc;
use std::time::Duration;

use berth_devcontainer::Inputs;
use berth_protocol::event::Event;
use berth_protocol::image::{ImageContent, Layer};
use berth_protocol::lease::{Checkpoint, Snapshot, SnapshotGrant, SnapshotQuery};
use berth_protocol::pod::IMAGE_VARIABLE;
use berth_protocol::session::StepStatus;
use berth_protocol::{Digest, ErrorCode};
use berth_proxy::Phase;
use berth_sandbox::PackedLayer;
use berth_work::Operation;

use super::SandboxBackend;
use super::boot::{self, BootRequest, Booted};
use super::cache::store_layer;
use super::devcontainer;
use crate::agent_program::AgentProgram;
use crate::error::{Result, RunnerError};
use crate::git::{GitHelper, checkout};
use crate::machine::{Install, Machine};
use crate::retry::retry;
use crate::session::Session;
use crate::session::steps::Steps;

/// Returns a new session's machine. The agent step has then begun.
///
/// The session that builds a snapshot starts again from it, as every later session does. So no
/// process of the setup script survives to use the agent's credentials.
pub(super) async fn start(
    backend: &Arc<SandboxBackend>,
    session: &Session<'_>,
    image: &ImageContent,
    agent_program: Option<AgentProgram>,
    steps: &mut Steps<'_>,
) -> Result<Machine> {
    let (client, lease, plan) = (session.client(), session.lease(), session.plan);
    let has_repositories = !plan.directories().is_empty();
    let has_script = has_setup(session);
    let boot_from = |dev_layer, snapshot| {
        let image = devcontainer::stack(image, dev_layer);
        let origin = Checkpoint { image, snapshot, layers: Vec::new() };
        boot_for_agent(backend, session, origin, agent_program.clone())
    };
    if !has_repositories {
        steps.end(StepStatus::Skipped).await;
        if !has_script {
            steps.end(StepStatus::Skipped).await;
            return boot_from(None, None).await;
        }
    }
    let mut install = Install::default();
    if repeats_setup(backend, session) {
        let (layer, _) =
            build_and_store(backend, session, image, None, steps, &mut install).await?;
        steps.end(StepStatus::Done).await;
        return boot_from(None, Some(layer)).await;
    }
    let mut query =
        SnapshotQuery { image: image.clone(), devcontainer: None, outdated: None, wait: false };
    // A pod's image has no layers here, so its name goes into the snapshot's key instead.
    let pod_image = backend.engine().pod_variables().and_then(|all| all.get(IMAGE_VARIABLE));
    query.image.variables.extend(pod_image.map(|name| (IMAGE_VARIABLE.into(), name.clone())));
    loop {
        match retry(|| client.request_snapshot(lease, &query)).await? {
            SnapshotGrant::Wait => {
                steps.progress(None, "Waiting for another session to build the snapshot").await;
                query.wait = true;
            }
            SnapshotGrant::Ready { snapshot } => {
                let machine = boot_from(snapshot.image, Some(snapshot.layer)).await?;
                // A session that has waited for a build shares its failure too.
                if (!query.wait && install.retries(&machine))
                    || checkout::update(session, &machine, steps).await? != Some(snapshot.key_files)
                    || !machine.is_devcontainer_current(session, steps).await?
                {
                    machine.stop(Duration::ZERO, 0).await;
                    backend.warm.forget(snapshot.layer.digest);
                    query.outdated = Some(snapshot.layer.digest);
                    continue;
                }
                if has_repositories {
                    steps.end(StepStatus::Cached).await;
                }
                steps.end(cached_or_skipped(has_script || machine.detected.has_installed())).await;
                return Ok(machine);
            }
            SnapshotGrant::Build { key } => {
                let dev = devcontainer::fetch_or_build(backend, session, image, steps).await?;
                let (dev_layer, inputs) = dev.map(|dev| (dev.layer, dev.inputs)).unzip();
                let image = &devcontainer::stack(image, dev_layer);
                let (layer, key_files) =
                    build_and_store(backend, session, image, inputs.as_ref(), steps, &mut install)
                        .await?;
                let snapshot = Snapshot { key, layer, image: dev_layer, key_files };
                retry(|| client.store_snapshot(lease, &snapshot)).await?;
                steps.end(install.status()).await;
                if !has_script && !install.has_begun() {
                    steps.end(StepStatus::Skipped).await;
                }
                return boot_from(dev_layer, Some(layer)).await;
            }
        }
    }
}

/// Returns the machine of a session that has run before. The agent step has then begun.
pub(super) async fn resume(
    backend: &Arc<SandboxBackend>,
    session: &Session<'_>,
    checkpoint: Checkpoint,
    agent_program: Option<AgentProgram>,
    steps: &mut Steps<'_>,
) -> Result<Machine> {
    if repeats_setup(backend, session) {
        // On a fresh checkout, because what the agent wrote must not run with setup's credentials.
        build(backend, session, &checkpoint.image, None, steps, false, &mut Install::default())
            .await?;
        steps.end(StepStatus::Done).await;
        return boot_for_agent(backend, session, checkpoint, agent_program).await;
    }
    let machine = boot_for_agent(backend, session, checkpoint, agent_program).await?;
    steps.end(cached_or_skipped(!session.plan.directories().is_empty())).await;
    steps.end(cached_or_skipped(has_setup(session) || machine.detected.has_installed())).await;
    Ok(machine)
}

/// Returns a machine with the files that a failed setup script left, and that script's network.
pub(super) async fn resume_failed_setup(
    backend: &Arc<SandboxBackend>,
    session: &Session<'_>,
    left: Checkpoint,
    steps: &mut Steps<'_>,
) -> Result<Machine> {
    let booted = boot_in_phase(backend, session, left, Phase::Setup, None).await?;
    if let Err(error) = booted.machine.start_docker(session).await {
        session.reporter.notice(format!("Warning: {error}")).await;
    }
    steps.end(StepStatus::Skipped).await;
    steps.end(StepStatus::Skipped).await;
    Ok(booted.machine)
}

/// Whether the setup step has work to do.
fn has_setup(session: &Session<'_>) -> bool {
    session.plan.environment.setup_script.is_some()
        || session.plan.environment.docker
        || session.plan.uses_devcontainer()
}

fn cached_or_skipped(has_work: bool) -> StepStatus {
    if has_work { StepStatus::Cached } else { StepStatus::Skipped }
}

/// In a sidecar pod, no layer has what the setup script writes outside the volumes.
fn repeats_setup(backend: &SandboxBackend, session: &Session<'_>) -> bool {
    let environment = &session.plan.environment;
    backend.is_sidecar() && environment.setup_script.is_some() && !environment.setup_in_volumes
}

async fn boot_for_agent(
    backend: &Arc<SandboxBackend>,
    session: &Session<'_>,
    origin: Checkpoint,
    agent_program: Option<AgentProgram>,
) -> Result<Machine> {
    Ok(boot_in_phase(backend, session, origin, Phase::Agent, agent_program).await?.machine)
}

pub(super) async fn boot_in_phase(
    backend: &Arc<SandboxBackend>,
    session: &Session<'_>,
    origin: Checkpoint,
    phase: Phase,
    agent_program: Option<AgentProgram>,
) -> Result<Booted> {
    let (policy, audit) = (session.lease_handle.policy(), session.reporter.decisions());
    boot::boot(backend, session, BootRequest { origin, phase, policy, audit, agent_program }).await
}

/// [`build`] for a first start. No failure of a detected install keeps the session from starting.
async fn build_and_store(
    backend: &Arc<SandboxBackend>,
    session: &Session<'_>,
    image: &ImageContent,
    devcontainer: Option<&Inputs>,
    steps: &mut Steps<'_>,
    install: &mut Install,
) -> Result<(Layer, Digest)> {
    loop {
        let attempt = async {
            let (packed, key_files) =
                build(backend, session, image, devcontainer, steps, true, install).await?;
            Result::<_>::Ok((store_layer(backend.engine(), session, packed).await?, key_files))
        };
        match attempt.await {
            Err(error) if install.gives_up(&error) => {}
            outcome => return outcome,
        }
    }
}

/// Returns the snapshot and the digest of the cache key files.
///
/// The last step that has work is left unfinished, because saving the snapshot counts as part of
/// it.
async fn build(
    backend: &Arc<SandboxBackend>,
    session: &Session<'_>,
    image: &ImageContent,
    devcontainer: Option<&Inputs>,
    steps: &mut Steps<'_>,
    is_first_start: bool,
    install: &mut Install,
) -> Result<(PackedLayer, Digest)> {
    let origin = Checkpoint { image: image.clone(), snapshot: None, layers: Vec::new() };
    let mut booted = boot_in_phase(backend, session, origin, Phase::Setup, None).await?;
    let key_files = checkout::clone(session, &booted.machine, steps).await?;
    let has_setup_begun = install.has_begun() || devcontainer.is_some();
    if has_setup(session) && !session.plan.directories().is_empty() && !has_setup_begun {
        steps.end(StepStatus::Done).await;
    }
    booted.machine.install_docker(session, steps).await?;
    if let Some(inputs) = devcontainer
        && let Err(mut error) =
            devcontainer::set_up(&mut booted.machine, inputs.clone(), session, steps).await
    {
        let code = error.code();
        if code == ErrorCode::DevcontainerCommandFailed && !session.plan.prebuild {
            error = keep_failed_setup(session, booted, error).await.with_code(code);
        }
        return Err(error);
    }
    let machine = &booted.machine;
    let git = GitHelper { session, machine };
    install.run(session, machine, steps, !has_setup(session)).await?;
    if let Some(script) = &session.plan.environment.setup_script {
        if devcontainer.is_none() {
            machine.start_docker(session).await?;
        }
        git.record(Operation::BeforeScript).await?;
        if let Err(mut error) = machine.run_setup_script(script, session, steps).await {
            // Nobody waits for a prebuild, and a later start has a checkpoint of its own.
            if is_first_start && !session.plan.prebuild {
                steps.progress(None, "Keeping what the script left").await;
                error = keep_failed_setup(session, booted, error).await;
            }
            return Err(error.with_code(ErrorCode::SetupScriptFailed));
        }
        git.record(Operation::AfterScript).await?;
    }
    steps.progress(None, "Saving the snapshot").await;
    git.record(Operation::RefreshIndex).await?;
    Ok((booted.pack().await?, key_files))
}

/// Stores the sandbox as this session's checkpoint, and never as a snapshot. So the session can give
/// up its slot, and its owner can look later. Returns the script's error, with how to do that.
async fn keep_failed_setup(
    session: &Session<'_>,
    booted: Booted,
    error: RunnerError,
) -> RunnerError {
    let origin = booted.machine.origin.clone();
    let keep = async {
        let packed = booted.pack().await?;
        session.upload(&packed).await??;
        Ok::<_, RunnerError>(packed.layer)
    };
    match keep.await {
        Ok(layer) => {
            session.reporter.send(Event::FailedSetupKept).await;
            session.reporter.checkpoint(None, Checkpoint { layers: vec![layer], ..origin }).await;
            let id = session.id();
            RunnerError::new(format!(
                "{error}\nTo open a shell in the sandbox as the script left it: berth shell {id}"
            ))
        }
        Err(cause) => {
            let notice = format!("What the setup script left could not be kept: {cause}");
            session.reporter.notice(notice).await;
            error
        }
    }
}
