//! Starting a sandbox behind its proxy.

use std::sync::Arc;

use berth_protocol::ErrorCode;
use berth_protocol::egress::{EgressRecord, Policy};
use berth_protocol::image::Layer;
use berth_protocol::lease::Checkpoint;
use berth_protocol::variables::{self, Variables};
use berth_proxy::{Phase, Proxy};
use berth_sandbox::{
    JAVA_TRUST_STORE, PackedLayer, SCRATCH_DIR, SandboxSpec, TRUST_BUNDLE, TRUST_VARIABLES,
};
use tokio::sync::{mpsc, watch};

use super::instance::SandboxInstance;
use super::limits::{self, LimitWatcher};
use super::warm::FreshSandbox;
use super::{SandboxBackend, cache, git};
use crate::agent_program::{AgentProgram, argv_in_sandbox};
use crate::error::{Result, RunnerError};
use crate::machine::{CONFIG_DIR, Machine, ModelRoute, Paths, Settings, WORKSPACE_DIR};
use crate::session::Session;

pub(super) struct BootRequest {
    pub(super) origin: Checkpoint,
    pub(super) phase: Phase,
    pub(super) policy: watch::Receiver<Option<Arc<Policy>>>,
    /// Receives the proxy's decisions.
    pub(super) audit: mpsc::Sender<EgressRecord>,
    pub(super) agent_program: Option<AgentProgram>,
}

/// A machine that is known to be a sandbox, and so can be packed into a layer.
pub(super) struct Booted {
    pub(super) machine: Machine,
    instance: Arc<SandboxInstance>,
}

impl Booted {
    /// Ends the sandbox, and returns all that changed in it.
    pub(super) async fn pack(self) -> Result<PackedLayer> {
        Ok(self.instance.sandbox.pack().await?)
    }
}

pub(super) fn sandbox_failed(error: impl Into<RunnerError>) -> RunnerError {
    error.into().with_code(ErrorCode::SandboxFailed)
}

pub(super) async fn boot(
    backend: &Arc<SandboxBackend>,
    session: &Session<'_>,
    request: BootRequest,
) -> Result<Booted> {
    let plan = session.plan;
    let FreshSandbox { sandbox, gateway, authority, layers } =
        start_sandbox(backend, session, &request).await?;
    let BootRequest { origin, phase, policy, audit, agent_program } = request;
    // The proxy outlives the step that starts it.
    let proxy = session.span.in_scope(|| {
        let (upstream, limits) = (backend.config.upstream.clone(), berth_proxy::Limits::default());
        let proxy = Proxy::with_authority(authority, upstream, phase, limits, policy, audit)
            .metered(session.reporter.usage());
        let proxy = crate::connectors::attach(proxy, session);
        proxy.serve_gateway(gateway.tcp, gateway.dns, gateway.is_redirected).map(|_| proxy)
    })?;
    let settings = Settings {
        model_route: ModelRoute::Proxy,
        git_helper: berth_sandbox::sandbox_argv(berth_work::ARGUMENT)?,
        remotes: git::remotes(plan),
        has_checkout_hook: false,
        has_wrapper: false,
        // A pod's container may not change its group.
        service_group: (!backend.is_sidecar()).then_some(berth_work::SERVICE_GROUP),
    };
    let signer_dir = (phase == Phase::Agent).then_some(SCRATCH_DIR);
    sandbox.configure_git(git::system_config(session, &settings.git_helper, signer_dir)).await?;

    let mut variables = base_variables();
    variables.extend(crate::forge::variables(&plan.repositories, &plan.forges));
    variables.extend(backend.engine().pod_variables().unwrap_or(&origin.image.variables).clone());
    variables.extend(variables::expand(&plan.environment.variables, &variables));
    add_java_trust_store(&mut variables);
    let paths = Paths {
        workspace: format!("/{WORKSPACE_DIR}"),
        directories: plan.directories(),
        config: format!("/{CONFIG_DIR}"),
        scratch: SCRATCH_DIR.into(),
        // It must be in the snapshot, and a pod stores only its volumes.
        exports: if backend.is_sidecar() { "/root/.berth.env" } else { "/etc/berth.env" }.into(),
        spill: "/berth-spill".into(),
        agent_argv: argv_in_sandbox(plan, agent_program.as_ref()),
        debug_log: None,
    };
    let instance = Arc::new(SandboxInstance {
        sandbox,
        proxy,
        limits: LimitWatcher::new(backend.engine(), plan),
        _layers: layers,
        backend: backend.clone(),
    });
    let mut machine = Machine::new(session, instance.clone(), origin, paths, settings, variables);
    machine.load_devcontainer(session).await;
    if machine.origin.snapshot.is_some() {
        machine.load_detected(session).await;
        let from_setup = machine.load_setup_variables(session).await;
        machine.variables_mut().extend(from_setup);
        add_java_trust_store(machine.variables_mut());
    }
    Ok(Booted { machine, instance })
}

/// Takes a warm sandbox if there is one that fits.
async fn start_sandbox(
    backend: &SandboxBackend,
    session: &Session<'_>,
    request: &BootRequest,
) -> Result<FreshSandbox> {
    let plan = session.plan;
    let layers = request.origin.stack();
    let mut held = cache::fetch_layers(backend.engine(), session, &layers).await?;
    let (agent_program, agent_layer) = match &request.agent_program {
        Some(AgentProgram::Own(path)) => (Some(path.clone()), None),
        Some(AgentProgram::Installed(Layer { digest, .. })) => {
            let download = |file| session.download(vec![*digest], file);
            held.extend(backend.engine().ensure_agent_layer(*digest, download).await?);
            (None, Some(*digest))
        }
        None => (None, None),
    };
    let spec = SandboxSpec {
        layers: layers.iter().map(|layer| layer.digest).collect(),
        limits: limits::requested(plan),
        docker: plan.environment.docker,
        user: backend.engine().user_key(&plan.author_email),
        agent_program,
        agent_layer,
    };
    let is_likely_to_recur = request.phase == Phase::Agent
        && request.origin.layers.is_empty()
        && !plan.is_unvetted()
        && !plan.prebuild;
    if backend.config.warm > 0
        && is_likely_to_recur
        && let Some(warm) = backend.warm.take(&spec)
    {
        return Ok(warm);
    }
    FreshSandbox::start(&backend.config, spec, held).await.map_err(sandbox_failed)
}

/// The option goes first, so that one from the image, the environment or setup wins.
pub(super) fn add_java_trust_store(variables: &mut Variables) {
    let option = format!("-Djavax.net.ssl.trustStore={JAVA_TRUST_STORE}");
    let options = variables.entry("JAVA_TOOL_OPTIONS".into()).or_default();
    if !options.contains(&option) {
        *options = format!("{option} {options}").trim_end().into();
    }
}

pub(super) fn base_variables() -> Variables {
    let plain = [
        (
            "PATH",
            "/root/.local/bin:/root/.cargo/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/\
             sbin:/bin",
        ),
        ("HOME", "/root"),
        ("USER", "root"),
        ("SHELL", "/bin/bash"),
        ("LANG", "C.UTF-8"),
        ("TERM", "dumb"),
        ("DEBIAN_FRONTEND", "noninteractive"),
        ("COREPACK_ENABLE_DOWNLOAD_PROMPT", "0"),
        ("GIT_CONFIG_SYSTEM", "/etc/gitconfig"),
        ("GIT_TERMINAL_PROMPT", "0"),
    ];
    plain
        .into_iter()
        .chain(TRUST_VARIABLES.map(|name| (name, TRUST_BUNDLE)))
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}
