//! Where a session's commands run: a sandbox behind its proxy, or the host.

mod exports;
mod hosted;
mod limits;
mod sandboxed;
mod services;

use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use berth_protocol::account::ModelLogin;
use berth_protocol::lease::Checkpoint;
use berth_protocol::variables::Variables;
use berth_proxy::Proxy;
use berth_sandbox::{
    Command, Guest, HeldLayer, HostSession, Output, PackedLayer, Process, Sandbox,
};
use limits::MemoryLimit;
pub(crate) use sandboxed::Boot;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::agent::Claude;
use crate::error::{Result, RunnerError};
use crate::release::Cause;
use crate::session::Session;
use crate::wrapper::Wrapper;

const MAX_CAPTURED: usize = 1 << 30;
const CAPTURE_TIMEOUT: Duration = Duration::from_secs(600);

/// The operator's choice of these holds in every session of a self-hosted runner.
const OPERATORS_VARIABLES: [&str; 8] = [
    "CLAUDE_CODE_BYOC_ENABLE_DATADOG",
    "CLAUDE_CODE_DISABLE_ARTIFACT",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "DISABLE_ERROR_REPORTING",
    "DISABLE_GROWTHBOOK",
    "DISABLE_TELEMETRY",
    "DO_NOT_TRACK",
    "FORCE_AUTOUPDATE_PLUGINS",
];

pub(crate) struct Machine {
    pub(crate) body: Body,
    /// What it started from.
    pub(crate) origin: Checkpoint,
    pub(crate) places: Places,
    /// What a wrapper starts with.
    variables: Variables,
    /// What has been set since. It is laid over what the wrapper made of the others.
    later: Mutex<Variables>,
    /// Once there is one, commands run behind it.
    pub(crate) wrapper: OnceLock<Wrapper>,
    memory: MemoryLimit,
}

pub(crate) enum Body {
    Sandboxed { sandbox: Sandbox, proxy: Proxy, _layers: Vec<HeldLayer> },
    Hosted(HostSession),
}

/// Paths, as the session sees them.
pub(crate) struct Places {
    /// It holds the session's files, if they are not in its checkouts.
    pub(crate) workspace: String,
    /// The checkouts, as the plan lists them.
    pub(crate) directories: Vec<String>,
    /// Claude Code's.
    pub(crate) config: String,
    /// No checkpoint holds it.
    pub(crate) scratch: String,
    /// `$BERTH_ENV`.
    exports: String,
    /// Where a large file can wait.
    pub(crate) spill: String,
    pub(crate) agent_program: String,
}

impl Machine {
    fn new(
        session: &Session<'_>,
        body: Body,
        origin: Checkpoint,
        places: Places,
        mut variables: Variables,
    ) -> Self {
        variables.extend([
            ("BERTH_ENV".into(), places.exports.clone()),
            ("CLAUDE_CODE_REMOTE".into(), "true".into()),
            ("CLAUDE_CODE_REMOTE_SESSION_ID".into(), session.tenure.lease.session_id.remote_form()),
        ]);
        let given = session
            .runner
            .sandboxes()
            .ok()
            .map(|own| own.engine.fit(sandboxed::limits(session.plan)).memory_bytes);
        let memory = MemoryLimit::new(session.plan.environment.memory_bytes, given);
        Self {
            body,
            origin,
            places,
            variables,
            later: Mutex::default(),
            wrapper: OnceLock::new(),
            memory,
        }
    }

    /// Adds what is for the agent, and must be in no snapshot.
    pub(crate) async fn add_identity(
        &mut self,
        session: &Session<'_>,
        model: Option<&ModelLogin>,
    ) -> Result<()> {
        if session.self_hosted().is_some() {
            self.variables.extend(session.identity.session_variables(session, self));
            let chosen = OPERATORS_VARIABLES
                .iter()
                .filter_map(|name| Some((name.to_string(), std::env::var(name).ok()?)));
            self.variables.extend(chosen);
            session.identity.write(self).await?;
        }
        Claude::add_variables(session, &self.places.config, model, &mut self.variables);
        Ok(())
    }

    pub(crate) fn is_sandboxed(&self) -> bool {
        matches!(self.body, Body::Sandboxed { .. })
    }

    /// The one that outlasts any wrapper.
    pub(crate) fn guest(&self) -> &Guest {
        match &self.body {
            Body::Sandboxed { sandbox, .. } => sandbox.guest(),
            Body::Hosted(host) => host.guest(),
        }
    }

    pub(crate) fn launcher(&self) -> Option<&Guest> {
        self.wrapper.get().map(|wrapper| &wrapper.launcher)
    }

    /// A command in the workspace, with the session's variables.
    pub(crate) fn command(&self, argv: impl IntoIterator<Item = impl Into<String>>) -> Command {
        let (mut variables, directory) = match self.launcher() {
            Some(_) => (Variables::new(), ".".into()),
            None => (
                self.variables.clone(),
                self.places.directories.first().unwrap_or(&self.places.workspace).clone(),
            ),
        };
        variables.extend(self.later().clone());
        Command {
            argv: argv.into_iter().map(Into::into).collect(),
            variables,
            directory,
            ..Command::default()
        }
    }

    pub(crate) fn spawn(&self, command: Command) -> Process {
        self.launcher().unwrap_or(self.guest()).spawn(command)
    }

    /// Runs one of berth's own scripts outside any step. Its stdout goes to `out`, and an error
    /// holds its stderr.
    pub(crate) async fn capture(
        &self,
        script: &str,
        arguments: Vec<String>,
        out: &mut (impl AsyncWrite + Unpin),
    ) -> Result<()> {
        let mut command = self.command(["bash", "-eo", "pipefail", "-c", script, "berth"]);
        command.argv.extend(arguments);
        let mut process = self.spawn(Command { piped: true, ..command });
        let (mut said, mut bytes) = (Vec::new(), 0);
        let follow = async {
            loop {
                match process.next().await? {
                    Output::Stdout(more) => {
                        bytes += more.len();
                        berth_protocol::limits::check_size("its output", bytes, MAX_CAPTURED)?;
                        out.write_all(&more).await?;
                    }
                    Output::Stderr(more) => said.extend(&more[..more.len().min(4096 - said.len())]),
                    Output::Exited(0) => return Ok(out.flush().await?),
                    Output::Exited(status) => {
                        return Err(RunnerError(format!(
                            "status {status}: {}",
                            String::from_utf8_lossy(&said).trim()
                        )));
                    }
                }
            }
        };
        let outcome = tokio::time::timeout(CAPTURE_TIMEOUT, follow)
            .await
            .unwrap_or(Err(RunnerError("it took over ten minutes".into())));
        outcome.inspect_err(|_| process.kill())
    }

    pub(crate) fn set_variable(&self, name: &str, value: &str) {
        self.later().insert(name.into(), value.into());
    }

    fn later(&self) -> std::sync::MutexGuard<'_, Variables> {
        self.later.lock().expect("no panic holds this lock")
    }

    /// Resolves if it ends by itself.
    pub(crate) async fn ended(&self) -> Cause {
        match self.wrapper.get() {
            Some(wrapper) => Cause::Exited(wrapper.ended().await),
            None => (self.guest().ended().await, Cause::Died).1,
        }
    }

    /// Ends a sandbox, and returns all that changed in it.
    pub(crate) async fn pack(self) -> Result<PackedLayer> {
        match &self.body {
            Body::Sandboxed { sandbox, .. } => Ok(sandbox.pack().await?),
            Body::Hosted(_) => Err(RunnerError("only a sandbox can be packed".into())),
        }
    }

    /// Gives its commands and its wrapper `grace` to end by themselves, and then ends everything.
    pub(crate) async fn stop(&self, grace: Duration, agents_status: u8) {
        let gently = async {
            self.launcher().unwrap_or(self.guest()).terminate().await;
            if let Some(wrapper) = self.wrapper.get() {
                wrapper.launcher.exit(agents_status);
                wrapper.exited().await;
            }
        };
        if !grace.is_zero() {
            let _ = tokio::time::timeout(grace, gently).await;
        }
        // If that fails, whatever held its processes has died, and they with it.
        let _ = match &self.body {
            Body::Sandboxed { sandbox, .. } => sandbox.stop().await,
            Body::Hosted(host) => host.stop().await,
        };
    }
}
