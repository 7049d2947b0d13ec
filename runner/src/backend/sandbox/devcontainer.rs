//! Getting a dev container's image: one layer above the environment's image, which it hides.
//!
//! The server caches that layer as it does a snapshot, under a key of its own. So a snapshot for
//! another branch, or with other commands, reuses it.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use berth_devcontainer::{INSPECTION_FILE, Inputs, Inspection, Operation};
use berth_protocol::ErrorCode;
use berth_protocol::image::{ImageContent, Layer};
use berth_protocol::lease::{Checkpoint, Snapshot, SnapshotGrant, SnapshotQuery};
use berth_protocol::session::StepStatus;
use berth_protocol::variables::Variables;
use berth_proxy::Phase;
use berth_sandbox::TRUST_BUNDLE;

use super::SandboxBackend;
use super::boot::{add_java_trust_store, base_variables};
use super::cache::store_layer;
use super::snapshot::boot_in_phase;
use crate::error::{Result, RunnerError};
use crate::git::{GitHelper, checkout};
use crate::machine::Machine;
use crate::retry::retry;
use crate::script::ScriptResult;
use crate::session::Session;
use crate::session::steps::Steps;

/// The image of a session's dev container.
pub(super) struct DevImage {
    pub(super) layer: Layer,
    /// The repository's files as they were when it was chosen.
    pub(super) inputs: Inputs,
}

/// The image to start from. A dev container's variables are in its layer.
pub(super) fn stack(base: &ImageContent, layer: Option<Layer>) -> ImageContent {
    let Some(layer) = layer else { return base.clone() };
    ImageContent { layers: [&base.layers[..], &[layer]].concat(), ..ImageContent::default() }
}

/// Reads the dev container in a sandbox of the environment's image. If its image is not cached, that
/// sandbox builds it. The setup step has begun when this returns an image.
pub(super) async fn fetch_or_build(
    backend: &Arc<SandboxBackend>,
    session: &Session<'_>,
    base: &ImageContent,
    steps: &mut Steps<'_>,
) -> Result<Option<DevImage>> {
    if !session.plan.uses_devcontainer() {
        return Ok(None);
    }
    let mut plan = session.plan.clone();
    plan.repositories.truncate(usize::from(plan.upload.is_none()));
    plan.added_repositories = 0;
    plan.environment.cache_key_files.clear();
    plan.environment.clone_depth = Some(NonZeroU32::MIN);
    // No container runs here, so the sandbox does not get Docker's wider rights.
    plan.environment.docker = false;
    let reader = session.with_plan(&plan);
    let origin = Checkpoint { image: base.clone(), snapshot: None, layers: Vec::new() };
    let booted = boot_in_phase(backend, &reader, origin, Phase::Setup, None).await?;
    let machine = &booted.machine;
    checkout::clone(&reader, machine, steps).await?;
    steps.end(StepStatus::Done).await;
    let Inspection { image: digest, inputs } = inspect(session, machine, steps).await?;

    let (client, lease) = (session.client(), session.lease());
    let mut query = SnapshotQuery {
        image: base.clone(),
        devcontainer: Some(digest),
        outdated: None,
        wait: false,
    };
    let key = loop {
        match retry(|| client.request_snapshot(lease, &query)).await? {
            SnapshotGrant::Wait => {
                steps
                    .progress(None, "Waiting for another session to build the dev container")
                    .await;
                query.wait = true;
            }
            SnapshotGrant::Ready { snapshot } => {
                machine.stop(Duration::ZERO, 0).await;
                return Ok(Some(DevImage { layer: snapshot.layer, inputs }));
            }
            SnapshotGrant::Build { key } => break key,
        }
    };
    steps.progress(None, "Building the dev container").await;
    let built = machine
        .run_devcontainer_helper("the dev container's build", build_operation(base), session, steps)
        .await;
    built
        .and_then(ScriptResult::success)
        .map_err(|error| error.with_code(ErrorCode::DevcontainerBuildFailed))?;
    steps.progress(None, "Saving the dev container's image").await;
    let layer = store_layer(backend.engine(), session, booted.pack().await?).await?;
    let snapshot = Snapshot { key, layer, image: None, key_files: digest };
    retry(|| client.store_snapshot(lease, &snapshot)).await?;
    Ok(Some(DevImage { layer, inputs }))
}

/// Runs the part of setup that a dev container defines.
pub(super) async fn set_up(
    machine: &mut Machine,
    inputs: Inputs,
    session: &Session<'_>,
    steps: &Steps<'_>,
) -> Result<()> {
    GitHelper { session, machine }.record(berth_work::Operation::BeforeScript).await?;
    machine.configure_devcontainer(inputs, session, steps).await?;
    add_java_trust_store(machine.variables_mut());
    machine.start_docker(session).await?;
    machine.create_devcontainer(session, steps).await?;
    // A setup script may use the services, and stops them when it ends.
    if session.plan.environment.setup_script.is_none() {
        machine.stop_services(session).await;
    }
    GitHelper { session, machine }.record(berth_work::Operation::AfterScript).await
}

async fn inspect(
    session: &Session<'_>,
    machine: &Machine,
    steps: &Steps<'_>,
) -> Result<Inspection> {
    let title = "reading the dev container";
    let run = |operation| machine.run_devcontainer_helper(title, operation, session, steps);
    if session.plan.environment.docker
        && !run(Operation::FindCompose).await?.or_invalid()?.is_empty()
    {
        machine.install_docker(session, steps).await?;
    }
    run(Operation::Inspect).await?.or_invalid()?;
    let json = machine.guest().read(INSPECTION_FILE, 1 << 20).await?;
    serde_json::from_slice(&json).map_err(|error| RunnerError::new(format!("{title}: {error}")))
}

/// The environment's variables are left out, so that they need not be in the image's key.
fn build_operation(image: &ImageContent) -> Operation {
    let mut variables = base_variables();
    let mut base = Variables::from_iter(variables.remove_entry("PATH"));
    base.extend(image.variables.clone());
    variables.retain(|name, value| value.as_str() == TRUST_BUNDLE || name == "DEBIAN_FRONTEND");
    add_java_trust_store(&mut variables);
    Operation::Build { base, variables }
}
