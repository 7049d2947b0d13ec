//! A sandbox behind its proxy, ready for commands.

use std::path::PathBuf;
use std::sync::Arc;

use berth_protocol::egress::{EgressRecord, PLACEHOLDER, Policy};
use berth_protocol::lease::{Checkpoint, Plan};
use berth_protocol::limits;
use berth_protocol::variables::{self, Variables};
use berth_proxy::{Phase, Proxy};
use berth_sandbox::{
    Command, HeldLayer, JAVA_TRUST_STORE, Limits, Output, Preparation, Sandbox, SandboxSpec, TRUST_BUNDLE,
};
use bytes::Bytes;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, watch};

use crate::error::{Result, RunnerError};
use crate::session::Session;

const MOST_PROCESSES: u32 = 4096;

const MOST_CAPTURED: usize = 1 << 30;
const CAPTURE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(600);

/// `$BERTH_ENV`. It is part of the snapshot.
const EXPORTS_FILE: &str = "/etc/berth.env";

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

pub(crate) struct Machine {
    pub(crate) sandbox: Sandbox,
    pub(crate) proxy: Proxy,
    /// What it started from.
    pub(crate) origin: Checkpoint,
    _layers: Vec<HeldLayer>,
    variables: Variables,
    /// Where commands start.
    directory: String,
}

impl Machine {
    pub(crate) async fn boot(session: &Session<'_>, boot: Boot) -> Result<Self> {
        let Session { runner, plan, .. } = session;
        let layers = boot.origin.stack();
        let held = session.fetch_layers(&layers).await?;
        let environment = &plan.environment;
        let limits = Limits {
            cpus: environment.cpus,
            memory_bytes: environment.memory_bytes,
            processes: MOST_PROCESSES,
            disk_bytes: environment.disk_bytes,
        };
        let spec = SandboxSpec {
            layers: layers.iter().map(|layer| layer.digest).collect(),
            limits,
            agent_program: boot.agent_program,
        };
        let (sandbox, gateway) = runner.engine.start(spec).await?;
        let proxy =
            Proxy::new(runner.upstream.clone(), boot.phase, berth_proxy::Limits::default(), boot.policy, boot.audit)?;
        proxy.serve_gateway(gateway.tcp, gateway.dns)?;
        let host_roots = runner.upstream.roots().map(Bytes::copy_from_slice).collect();
        sandbox
            .prepare(Preparation { authority: proxy.certificate(), host_roots, git_config: git_config(plan) })
            .await?;

        let mut variables = base_variables();
        variables.extend(enterprise_variables(plan));
        variables.extend(boot.origin.image.variables.clone());
        variables.extend(environment.variables.clone());
        // Ahead of any options of the image or the environment, so that theirs win.
        let java = variables.entry("JAVA_TOOL_OPTIONS".into()).or_default();
        *java = format!("-Djavax.net.ssl.trustStore={JAVA_TRUST_STORE} {java}").trim_end().into();
        variables.extend([
            ("BERTH_ENV".into(), EXPORTS_FILE.into()),
            ("CLAUDE_CODE_REMOTE".into(), "true".into()),
            ("CLAUDE_CODE_REMOTE_SESSION_ID".into(), session.tenure.lease.session_id.remote_form()),
        ]);
        let directory = plan.directories().into_iter().next().unwrap_or("/workspace".into());
        Ok(Self { sandbox, proxy, origin: boot.origin, _layers: held, variables, directory })
    }

    /// A command in the workspace, with the session's variables.
    pub(crate) fn command(&self, argv: impl IntoIterator<Item = impl Into<String>>) -> Command {
        let argv = argv.into_iter().map(Into::into).collect();
        Command { argv, variables: self.variables.clone(), directory: self.directory.clone(), ..Command::default() }
    }

    /// Runs one of berth's own scripts outside any step. Its stdout goes to `out`, and an error holds its stderr.
    pub(crate) async fn capture(
        &self,
        script: &str,
        arguments: Vec<String>,
        out: &mut (impl AsyncWrite + Unpin),
    ) -> Result<()> {
        let mut command = self.command(["bash", "-eo", "pipefail", "-c", script, "berth"]);
        command.argv.extend(arguments);
        let mut process = self.sandbox.spawn(Command { piped: true, ..command });
        let (mut said, mut bytes) = (Vec::new(), 0);
        let follow = async {
            loop {
                match process.next().await? {
                    Output::Stdout(more) => {
                        bytes += more.len();
                        limits::check_size("its output", bytes, MOST_CAPTURED)?;
                        out.write_all(&more).await?;
                    }
                    Output::Stderr(more) => said.extend(&more[..more.len().min(4096 - said.len())]),
                    Output::Exited(0) => return Ok(out.flush().await?),
                    Output::Exited(status) => {
                        return Err(RunnerError(format!("status {status}: {}", String::from_utf8_lossy(&said).trim())));
                    }
                }
            }
        };
        let outcome = tokio::time::timeout(CAPTURE_TIMEOUT, follow)
            .await
            .unwrap_or(Err(RunnerError("it took over ten minutes".into())));
        outcome.inspect_err(|_| process.kill())
    }

    /// Takes up the variables that scripts have appended to `$BERTH_ENV`.
    pub(crate) async fn read_exports(&mut self) -> Result<()> {
        let text = self.sandbox.read(EXPORTS_FILE, limits::VARIABLES_BYTES + 1).await?;
        let exports = limits::check_size("it", text.len(), limits::VARIABLES_BYTES)
            .and_then(|()| variables::parse(&String::from_utf8_lossy(&text)));
        self.variables
            .extend(exports.map_err(|error| RunnerError(format!("$BERTH_ENV is not a variables file: {error}")))?);
        Ok(())
    }
}

fn base_variables() -> Variables {
    let plain = [
        ("PATH", "/root/.local/bin:/root/.cargo/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
        ("HOME", "/root"),
        ("USER", "root"),
        ("SHELL", "/bin/bash"),
        ("LANG", "C.UTF-8"),
        ("TERM", "dumb"),
        ("DEBIAN_FRONTEND", "noninteractive"),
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
            vec![("GH_HOST".into(), first.host().to_string()), ("GH_ENTERPRISE_TOKEN".into(), PLACEHOLDER.into())]
        }
        None => Vec::new(),
    }
}

/// An address holds no quote, backslash or line break, and neither does a host.
fn git_config(plan: &Plan) -> String {
    let email = &plan.author_email;
    let name = email.split('@').next().unwrap_or_default();
    let mut config = format!("[user]\nname = \"{name}\"\nemail = \"{email}\"\n");
    // Unpacking a snapshot changes inodes and change times, which would make git read every file again.
    config += "[core]\ncheckStat = minimal\ntrustctime = false\n";
    config +=
        "[safe]\ndirectory = *\n[push]\ndefault = current\nautoSetupRemote = true\n[init]\ndefaultBranch = main\n";
    // A sandbox has no SSH key, so submodules and dependencies named that way go over HTTPS.
    for host in plan.repositories.iter().map(|repository| repository.host().to_string()).chain(["github.com".into()]) {
        config += &format!("[url \"https://{host}/\"]\ninsteadOf = git@{host}:\ninsteadOf = ssh://git@{host}/\n");
    }
    config
}
