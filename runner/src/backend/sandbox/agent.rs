//! Getting a session's agent: the operator's own copy, a stored one, or one that is installed here.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use berth_protocol::ErrorCode;
use berth_protocol::agent::{
    AGENT_DIR, AgentGrant, AgentOutcome, AgentQuery, AgentState, Architecture, Package,
};
use berth_protocol::environment::{AgentKind, EnvironmentSpec};
use berth_protocol::image::{ImageContent, Layer};
use berth_protocol::lease::Plan;
use berth_sandbox::PackedLayer;

use super::image::{self, Builder};
use super::{SandboxBackend, cache};
use crate::agent::find_claude;
use crate::agent_program::{self, AgentProgram};
use crate::error::{Result, RunnerError};
use crate::retry::retry;
use crate::script::Script;
use crate::session::Session;
use crate::session::steps::Steps;

const INSTALL_SCRIPT: &str = include_str!("../../../../images/agent.sh");
const INSTALL_TIMEOUT: Duration = Duration::from_secs(30 * 60);

const PACK_SCRIPT: &str = r#"tar -C "$1" --owner=0 --group=0 --numeric-owner -cf - ."#;

/// What is known of a session's agent before anything is installed.
pub(super) enum Lookup {
    /// `None` if the session needs no program from berth.
    Found(Option<AgentProgram>),
    /// No copy of this version is stored.
    Missing(String),
}

async fn request(session: &Session<'_>, claim: bool, wait: bool) -> Result<AgentGrant> {
    let query = AgentQuery { architecture: Architecture::current()?, claim, wait };
    Ok(retry(|| session.client().request_agent(session.lease(), &query)).await?)
}

/// Claude Code is the first of: `--claude-bin`, the pinned version, a usable `claude` in the
/// runner's `PATH`, and the tested version.
pub(super) async fn look_up(session: &Session<'_>) -> Result<Lookup> {
    let (plan, named) = (session.plan, session.runner.config.claude_bin.as_deref());
    let is_claude = plan.agent == AgentKind::Claude;
    let has_script = plan.custom_agent.as_ref().is_some_and(|it| it.install_script.is_some());
    if is_claude && named.is_some() {
        return Ok(Lookup::Found(Some(AgentProgram::Own(find_claude(named, true)?))));
    } else if Package::of(plan.agent).is_none() && !has_script {
        return Ok(Lookup::Found(None));
    }
    let AgentGrant { version, pinned, state } = request(session, false, false).await?;
    let own = (is_claude && !pinned).then(|| find_claude(None, true).ok()).flatten();
    Ok(match (own, state) {
        (Some(path), _) => Lookup::Found(Some(AgentProgram::Own(path))),
        (None, AgentState::Ready { layer }) => Lookup::Found(Some(AgentProgram::Installed(layer))),
        (None, _) => Lookup::Missing(version),
    })
}

/// Installs the version that [`look_up`] found missing.
pub(super) async fn install_missing(
    backend: &Arc<SandboxBackend>,
    session: &Session<'_>,
    version: &str,
    steps: &Steps<'_>,
) -> Result<Layer> {
    if !is_tainted(backend) {
        return install_once(backend, session, steps).await;
    }
    let packed = install(backend, session, version, None, steps).await?;
    keep_here(backend, packed).await
}

/// A pod resets only its volumes, so a session may have changed the programs that an install runs.
/// What is installed there must serve no one else.
fn is_tainted(backend: &SandboxBackend) -> bool {
    backend.is_sidecar() && backend.has_run_a_session.load(Ordering::SeqCst)
}

/// The server has one session install an agent, while the others wait for it.
pub(super) async fn install_once(
    backend: &Arc<SandboxBackend>,
    session: &Session<'_>,
    steps: &Steps<'_>,
) -> Result<Layer> {
    let title = session.plan.agent.title();
    if is_tainted(backend) {
        let message = "this pod has run a session, so it cannot install an agent for others. Try \
                       again when the pod has exited";
        return Err(RunnerError::new(message).with_code(ErrorCode::AgentInstallFailed));
    }
    let mut has_waited = false;
    let (version, image, fallback) = loop {
        let AgentGrant { version, state, .. } = request(session, true, has_waited).await?;
        match state {
            AgentState::Ready { layer } => return Ok(layer),
            AgentState::Install { image, fallback } => break (version, image, fallback),
            AgentState::Missing => {
                let label = format!("Waiting for another session to install {title}");
                steps.progress(None, label).await;
                has_waited = true;
            }
        }
    };
    let stored = async {
        let packed = install(backend, session, &version, image, steps).await?;
        cache::upload_layer(session, &packed).await?;
        keep_here(backend, packed).await
    };
    let stored = stored.await;
    let layer = stored.as_ref().ok().copied();
    let outcome = AgentOutcome { version, architecture: Architecture::current()?, layer };
    retry(|| session.client().store_agent(session.lease(), &outcome)).await?;
    match (stored, fallback) {
        (Err(error), Some(old)) => {
            let warning = format!("Warning: the session uses {title} {}, because", old.version);
            steps.reporter.notice(format!("{warning} {error}")).await;
            Ok(old.layer)
        }
        (stored, _) => stored,
    }
}

/// Unpacks it on this host, which shows that the layer is sound.
async fn keep_here(backend: &SandboxBackend, packed: PackedLayer) -> Result<Layer> {
    backend.engine().ensure_agent_layer(packed.layer.digest, |_| ready(packed.open())).await?;
    Ok(packed.layer)
}

/// Installs the agent in a sandbox of its own. An error says what to do.
async fn install(
    backend: &Arc<SandboxBackend>,
    session: &Session<'_>,
    version: &str,
    image: Option<ImageContent>,
    steps: &Steps<'_>,
) -> Result<PackedLayer> {
    let agent = session.plan.agent;
    let (title, advice) = match Package::of(agent) {
        Some(_) => (
            format!("{} {version}", agent.title()),
            "The image `default` must be able to download that version from its npm registry. \
             With no registry, use: berth agent import",
        ),
        None => (agent.to_string(), "An owner can replace the script with: berth agent add"),
    };
    steps.progress(None, format!("Installing {title}, once")).await;
    // All users share the result, so nothing from this session's environment may reach the install.
    let plan = Plan {
        environment: EnvironmentSpec::default(),
        repositories: Vec::new(),
        added_repositories: 0,
        upload: None,
        ..session.plan.clone()
    };
    let packed = run_installer(backend, &session.with_plan(&plan), version, image, steps).await;
    packed.map_err(|error| {
        RunnerError::new(format!("{title} could not be installed: {error}\n{advice}"))
            .with_code(ErrorCode::AgentInstallFailed)
    })
}

async fn run_installer(
    backend: &Arc<SandboxBackend>,
    session: &Session<'_>,
    version: &str,
    image: Option<ImageContent>,
    steps: &Steps<'_>,
) -> Result<PackedLayer> {
    let image = match image {
        Some(image) => image,
        None if backend.is_sidecar() => ImageContent::default(),
        None => image::bootstrap(backend, session, steps).await?,
    };
    let mut builder = Builder::boot(backend, session, &image).await?;
    let (plan, machine) = (session.plan, &builder.booted.machine);
    machine.set_variable("BERTH_AGENT_DIR", AGENT_DIR);
    let mut arguments: Vec<_> = agent_program::command(plan).into_iter().take(1).collect();
    match Package::of(plan.agent) {
        Some(package) => {
            arguments.extend(["package".into(), format!("{}@{version}", package.name)])
        }
        None => {
            let path = format!("{}/install-script", machine.paths.scratch);
            let text = plan.custom_agent.clone().and_then(|custom| custom.install_script);
            machine.guest().append(&path, text.unwrap_or_default().into()).await?;
            arguments.extend(["script".into(), path]);
        }
    }
    let script = session.script("the install", "agent.sh", INSTALL_SCRIPT);
    let script = Script { arguments, timeout: INSTALL_TIMEOUT, directives: true, ..script };
    builder.run(script, steps).await?.0.success()?;

    steps.progress(None, "Saving the agent").await;
    let machine = &builder.booted.machine;
    let write = |mut file: tokio::fs::File| async move {
        machine.capture(PACK_SCRIPT, vec![AGENT_DIR.into()], &mut file).await.map(|()| file)
    };
    let packed = backend.engine().pack_archive(write).await;
    machine.stop(Duration::ZERO, 0).await;
    packed
}
