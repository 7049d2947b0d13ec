//! Starting a sandbox behind its proxy.

use std::path::PathBuf;
use std::sync::Arc;

use berth_protocol::egress::{EgressRecord, PLACEHOLDER, Policy};
use berth_protocol::lease::{Checkpoint, Plan};
use berth_protocol::variables::{self, Variables};
use berth_proxy::{Phase, Proxy};
use berth_sandbox::{
    AGENT_PROGRAM, JAVA_TRUST_STORE, Limits, SCRATCH_DIR, SandboxSpec, TRUST_BUNDLE,
};
use tokio::sync::{mpsc, watch};

use super::{Body, Machine, Places};
use crate::error::Result;
use crate::session::Session;
use crate::warm::Spare;
use crate::workspace::{CONFIG, WORKSPACE};
use crate::{Sandboxes, git_config};

const MAX_PROCESSES: u32 = 4096;

/// Each tool that keeps a trust store of its own is pointed at the system's.
const TRUST_VARIABLES: [&str; 11] = [
    "SSL_CERT_FILE",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
];

pub(crate) struct Boot {
    pub(crate) origin: Checkpoint,
    pub(crate) phase: Phase,
    pub(crate) policy: watch::Receiver<Option<Arc<Policy>>>,
    pub(crate) audit: mpsc::Sender<EgressRecord>,
    pub(crate) agent_program: Option<PathBuf>,
}

impl Machine {
    pub(crate) async fn boot(session: &Session<'_>, boot: Boot) -> Result<Self> {
        let (own @ Sandboxes { engine, upstream, .. }, plan) =
            (session.runner.sandboxes()?, session.plan);
        let layers = boot.origin.stack();
        let held = session.fetch_layers(&layers).await?;
        let environment = &plan.environment;
        let spec = SandboxSpec {
            layers: layers.iter().map(|layer| layer.digest).collect(),
            limits: limits(plan),
            user: engine.user_key(&plan.author_email),
            agent_program: boot.agent_program,
        };
        let may_recur =
            boot.phase == Phase::Agent && boot.origin.layers.is_empty() && !plan.is_unvetted();
        let is_kept_warm = own.warm > 0 && may_recur && !plan.prebuild;
        let Spare { sandbox, gateway, authority, layers: held } =
            match is_kept_warm.then(|| session.runner.warm.take(&spec)).flatten() {
                Some(spare) => spare,
                None => Spare::start(own, spec, held).await?,
            };
        let limits = berth_proxy::Limits::default();
        let proxy = Proxy::with_authority(
            authority,
            upstream.clone(),
            boot.phase,
            limits,
            boot.policy,
            boot.audit,
        )
        .metered(session.reporter.usage());
        proxy.serve_gateway(gateway.tcp, gateway.dns, gateway.is_redirected)?;
        let git_config =
            git_config::for_sandbox(session, (boot.phase == Phase::Agent).then_some(SCRATCH_DIR))?;
        sandbox.configure_git(git_config).await?;

        let mut variables = base_variables();
        variables.extend(enterprise_variables(plan));
        variables.extend(engine.pod_variables().unwrap_or(&boot.origin.image.variables).clone());
        variables.extend(variables::expand(&environment.variables, &variables));
        trust_in_java(&mut variables);
        let places = Places {
            workspace: format!("/{WORKSPACE}"),
            directories: plan.directories(),
            config: format!("/{CONFIG}"),
            scratch: SCRATCH_DIR.into(),
            // It is part of the snapshot.
            exports: if session.is_in_pod() { "/root/.berth.env" } else { "/etc/berth.env" }.into(),
            spill: "/berth-spill".into(),
            agent_program: AGENT_PROGRAM.into(),
        };
        let mut machine = Self::new(
            session,
            Body::Sandboxed { sandbox, proxy, _layers: held },
            boot.origin,
            places,
            variables,
        );
        if machine.origin.snapshot.is_some() {
            let from_setup = machine.load_setup_variables(session).await;
            machine.variables.extend(from_setup);
            trust_in_java(&mut machine.variables);
        }
        Ok(machine)
    }
}

pub(super) fn limits(Plan { environment, .. }: &Plan) -> Limits {
    Limits {
        cpus: environment.cpus,
        memory_bytes: environment.memory_bytes,
        processes: MAX_PROCESSES,
        disk_bytes: environment.disk_bytes,
    }
}

/// Goes ahead of any options of the image, the environment or setup, so that theirs win.
fn trust_in_java(variables: &mut Variables) {
    let option = format!("-Djavax.net.ssl.trustStore={JAVA_TRUST_STORE}");
    let options = variables.entry("JAVA_TOOL_OPTIONS".into()).or_default();
    if !options.contains(&option) {
        *options = format!("{option} {options}").trim_end().into();
    }
}

fn base_variables() -> Variables {
    let plain = [
        (
            "PATH",
            "/root/.local/bin:/root/.cargo/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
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
        ("GH_TOKEN", PLACEHOLDER),
        ("GITHUB_TOKEN", PLACEHOLDER),
    ];
    plain
        .into_iter()
        .chain(TRUST_VARIABLES.map(|name| (name, TRUST_BUNDLE)))
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

/// gh takes a host for GitHub Enterprise only if it is told to.
fn enterprise_variables(plan: &Plan) -> Vec<(String, String)> {
    let is_public = |name: &str| matches!(name, "github.com" | "gitlab.com" | "bitbucket.org");
    match plan.repositories.first().filter(|first| !first.host().name().is_some_and(is_public)) {
        Some(first) => {
            vec![
                ("GH_HOST".into(), first.host().to_string()),
                ("GH_ENTERPRISE_TOKEN".into(), PLACEHOLDER.into()),
            ]
        }
        None => Vec::new(),
    }
}
