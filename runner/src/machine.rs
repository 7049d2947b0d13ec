//! A sandbox behind its proxy, ready for commands.

use std::path::PathBuf;
use std::sync::Arc;

use berth_protocol::egress::{EgressRecord, PLACEHOLDER, Policy};
use berth_protocol::image::{ImageContent, Layer};
use berth_protocol::lease::Plan;
use berth_protocol::variables::{self, Variables};
use berth_protocol::{Repository, limits};
use berth_proxy::{Phase, Proxy};
use berth_sandbox::{Command, JAVA_TRUST_STORE, Limits, PackedLayer, Preparation, Sandbox, SandboxSpec, TRUST_BUNDLE};
use bytes::Bytes;
use futures_util::{StreamExt, future};
use tokio::io::AsyncWriteExt;
use tokio::sync::{mpsc, watch};

use crate::error::{Result, RunnerError};
use crate::lease::persist;
use crate::session::Session;

const MOST_PROCESSES: u32 = 4096;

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

pub(crate) struct Boot<'a> {
    pub(crate) image: &'a ImageContent,
    pub(crate) snapshot: Option<Layer>,
    pub(crate) phase: Phase,
    pub(crate) policy: watch::Receiver<Option<Arc<Policy>>>,
    pub(crate) audit: mpsc::Sender<EgressRecord>,
    pub(crate) agent_program: Option<PathBuf>,
}

pub(crate) struct Machine {
    pub(crate) sandbox: Sandbox,
    _proxy: Proxy,
    variables: Variables,
    /// Where commands start.
    directory: String,
}

impl Machine {
    pub(crate) async fn boot(session: &Session<'_>, boot: Boot<'_>) -> Result<Self> {
        let Session { runner, plan, .. } = session;
        let layers: Vec<_> = boot.image.layers.iter().chain(&boot.snapshot).copied().collect();
        session.fetch_layers(&layers).await?;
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
        variables.extend(boot.image.variables.clone());
        variables.extend(environment.variables.clone());
        // Ahead of any options of the image or the environment, so that theirs win.
        let java = variables.entry("JAVA_TOOL_OPTIONS".into()).or_default();
        *java = format!("-Djavax.net.ssl.trustStore={JAVA_TRUST_STORE} {java}").trim_end().into();
        variables.extend([
            ("BERTH_ENV".into(), EXPORTS_FILE.into()),
            ("CLAUDE_CODE_REMOTE".into(), "true".into()),
            ("CLAUDE_CODE_REMOTE_SESSION_ID".into(), session.tenure.lease.session_id.remote_form()),
        ]);
        let directory = plan.repositories.first().map_or("/workspace".into(), Repository::directory);
        Ok(Self { sandbox, _proxy: proxy, variables, directory })
    }

    /// A command in the workspace, with the session's variables.
    pub(crate) fn command(&self, argv: impl IntoIterator<Item = impl Into<String>>) -> Command {
        let argv = argv.into_iter().map(Into::into).collect();
        Command { argv, variables: self.variables.clone(), directory: self.directory.clone(), ..Command::default() }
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

impl Session<'_> {
    /// Makes the layers ready to mount. Returns whether any had to be fetched.
    pub(crate) async fn fetch_layers(&self, layers: &[Layer]) -> Result<bool> {
        let (client, engine, lease) = (&self.runner.client, &self.runner.engine, &self.tenure.lease);
        let missing: Vec<_> =
            layers.iter().map(|layer| layer.digest).filter(|digest| !engine.has_layer(*digest)).collect();
        for digest in missing.iter().copied() {
            let download = async |mut file: tokio::fs::File| {
                let unwritable = |error| RunnerError(format!("cannot save the layer {digest}: {error}"));
                let mut chunks = std::pin::pin!(persist(|| client.download_layer(lease, digest)).await?);
                while let Some(chunk) = chunks.next().await {
                    file.write_all(&chunk?).await.map_err(unwritable)?;
                }
                file.flush().await.map_err(unwritable).map(|()| file)
            };
            engine.ensure_layer(digest, download).await?;
        }
        Ok(!missing.is_empty())
    }

    /// Uploads a new layer, and unpacks it here. Its builder so sees just what every later session will.
    pub(crate) async fn keep_layer(&self, packed: PackedLayer) -> Result<Layer> {
        let Layer { digest, .. } = packed.layer;
        self.runner.client.upload_layer(&self.tenure.lease, digest, packed.open()?).await?;
        self.runner.engine.ensure_layer(digest, |_| future::ready(packed.open())).await?;
        Ok(packed.layer)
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
