//! The checkout and setup steps: starting from a snapshot that fits, or building one.

use std::path::PathBuf;

use berth_protocol::Digest;
use berth_protocol::image::ImageContent;
use berth_protocol::lease::{Checkpoint, Snapshot, SnapshotGrant, SnapshotQuery};
use berth_protocol::pod::IMAGE_VARIABLE;
use berth_protocol::session::StepStatus;
use berth_proxy::Phase;
use berth_sandbox::PackedLayer;
use berth_work::Operation;

use crate::checkout;
use crate::error::Result;
use crate::lease::persist;
use crate::machine::{Boot, Machine};
use crate::session::Session;
use crate::steps::Steps;
use crate::work::Work;

/// Returns the agent's machine, with the agent step begun.
///
/// A snapshot's builder starts again from it, as every later session does. So no process of the
/// setup script lives on to use the agent's credentials.
pub(crate) async fn provision(
    session: &Session<'_>,
    image: &ImageContent,
    agent_program: Option<PathBuf>,
    steps: &mut Steps<'_>,
) -> Result<Machine> {
    let (client, lease, plan) = (&session.runner.client, &session.tenure.lease, session.plan);
    let (has_repositories, has_script) =
        (!plan.directories().is_empty(), plan.environment.setup_script.is_some());
    let boot = |snapshot| {
        let origin = Checkpoint { image: image.clone(), snapshot, layers: Vec::new() };
        boot(session, origin, Phase::Agent, agent_program.clone())
    };
    if !has_repositories {
        steps.end(StepStatus::Skipped).await;
        if !has_script {
            steps.end(StepStatus::Skipped).await;
            return boot(None).await;
        }
    }
    if repeats_setup(session) {
        let (packed, _) = build(session, image, steps).await?;
        let layer = session.keep_layer(packed).await?;
        steps.end(StepStatus::Done).await;
        return boot(Some(layer)).await;
    }
    let mut query = SnapshotQuery { image: image.clone(), outdated: None, wait: false };
    // A pod's image has no layers here, so its name stands for it in the snapshot's key.
    let pod_image =
        session.runner.sandboxes()?.engine.pod_variables().and_then(|own| own.get(IMAGE_VARIABLE));
    query.image.variables.extend(pod_image.map(|name| (IMAGE_VARIABLE.into(), name.clone())));
    loop {
        match persist(|| client.request_snapshot(lease, &query)).await? {
            SnapshotGrant::Wait => {
                steps.progress(None, "Waiting for another session to build the snapshot").await;
                query.wait = true;
            }
            SnapshotGrant::Ready { snapshot } => {
                let machine = boot(Some(snapshot.layer)).await?;
                if checkout::update(session, &machine, steps).await? != Some(snapshot.key_files) {
                    machine.stop(std::time::Duration::ZERO, 0).await;
                    session.runner.warm.forget(snapshot.layer.digest);
                    query.outdated = Some(snapshot.layer.digest);
                    continue;
                }
                if has_repositories {
                    steps.end(StepStatus::Cached).await;
                }
                steps.end(if has_script { StepStatus::Cached } else { StepStatus::Skipped }).await;
                return Ok(machine);
            }
            SnapshotGrant::Build { key } => {
                let (packed, key_files) = build(session, image, steps).await?;
                let snapshot =
                    Snapshot { key, layer: session.keep_layer(packed).await?, key_files };
                persist(|| client.store_snapshot(lease, &snapshot)).await?;
                steps.end(StepStatus::Done).await;
                if !has_script {
                    steps.end(StepStatus::Skipped).await;
                }
                return boot(Some(snapshot.layer)).await;
            }
        }
    }
}

/// Returns the machine of a session that has run before, with the agent step begun.
pub(crate) async fn resume(
    session: &Session<'_>,
    checkpoint: Checkpoint,
    agent_program: Option<PathBuf>,
    steps: &mut Steps<'_>,
) -> Result<Machine> {
    if repeats_setup(session) {
        // On a fresh checkout, because what the agent has written must not run with setup's
        // credentials.
        build(session, &checkpoint.image, steps).await?;
        steps.end(StepStatus::Done).await;
        return boot(session, checkpoint, Phase::Agent, agent_program).await;
    }
    let machine = boot(session, checkpoint, Phase::Agent, agent_program).await?;
    for had_work in
        [!session.plan.directories().is_empty(), session.plan.environment.setup_script.is_some()]
    {
        steps.end(if had_work { StepStatus::Cached } else { StepStatus::Skipped }).await;
    }
    Ok(machine)
}

/// In a pod, what the setup script writes outside the volumes is in no layer.
fn repeats_setup(session: &Session<'_>) -> bool {
    let environment = &session.plan.environment;
    session.is_in_pod() && environment.setup_script.is_some() && !environment.setup_in_volumes
}

async fn boot(
    session: &Session<'_>,
    origin: Checkpoint,
    phase: Phase,
    agent_program: Option<PathBuf>,
) -> Result<Machine> {
    let (policy, audit) = (session.tenure.policy(), session.reporter.decisions());
    Machine::boot(session, Boot { origin, phase, policy, audit, agent_program }).await
}

/// Returns the snapshot and the digest of the cache key files.
///
/// Leaves the last step that has work to do unfinished, because saving the snapshot counts as part
/// of it.
async fn build(
    session: &Session<'_>,
    image: &ImageContent,
    steps: &mut Steps<'_>,
) -> Result<(PackedLayer, Digest)> {
    let origin = Checkpoint { image: image.clone(), snapshot: None, layers: Vec::new() };
    let machine = boot(session, origin, Phase::Setup, None).await?;
    let key_files = checkout::clone(session, &machine, steps).await?;
    if let Some(script) = &session.plan.environment.setup_script {
        if !session.plan.directories().is_empty() {
            steps.end(StepStatus::Done).await;
        }
        let work = Work { session, machine: &machine };
        work.record(Operation::BeforeScript).await?;
        machine.run_setup_script(script, session, steps).await?;
        work.record(Operation::AfterScript).await?;
    }
    steps.progress(None, "Saving the snapshot").await;
    Work { session, machine: &machine }.record(Operation::RefreshIndex).await?;
    Ok((machine.pack().await?, key_files))
}
