//! Where a session's commands run. The back end supplies the [`Instance`] behind it.

mod checkouts;
mod detection;
mod devcontainer;
mod docker;
mod services;
mod variables;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use berth_protocol::account::ModelLogin;
use berth_protocol::agent_kind::Driver;
use berth_protocol::identity::MODEL_RELAY_PATH;
use berth_protocol::lease::Checkpoint;
use berth_protocol::model::ModelEndpoint;
use berth_protocol::variables::Variables;
use berth_protocol::{HostRule, Repository};
use berth_sandbox::{Command, Guest, Output, Process, User};
use tokio::io::{AsyncWrite, AsyncWriteExt};

pub(crate) use self::checkouts::AddedCheckout;
use self::detection::Detected;
pub(crate) use self::detection::Install;
use crate::agent::Claude;
use crate::backend::Instance;
use crate::error::{Result, RunnerError};
use crate::session::Session;

/// Where the checkouts are in a layer, and so in a sandbox.
pub(crate) const WORKSPACE_DIR: &str = "workspace";
/// Where Claude Code's configuration is in a layer, and so in a sandbox.
pub(crate) const CONFIG_DIR: &str = "root/.claude";

const MAX_CAPTURED_BYTES: usize = 1 << 30;
const MAX_STDERR_BYTES: usize = 4096;
const CAPTURE_TIMEOUT: Duration = Duration::from_secs(600);

/// A self-hosted runner passes its own values of these to every session.
const OPERATOR_VARIABLES: [&str; 8] = [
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
    pub(crate) instance: Arc<dyn Instance>,
    /// The layers that it started from.
    pub(crate) origin: Checkpoint,
    pub(crate) paths: Paths,
    pub(crate) settings: Settings,
    /// Where the agent finds its model. [`Self::add_identity`] sets it.
    pub(crate) model: Option<ModelEndpoint>,
    /// The user of the agent's and people's commands, if that is not the guest's.
    user: Option<User>,
    devcontainer: Option<berth_devcontainer::Container>,
    /// What commands start with, until there is a launcher. That inherits them.
    variables: Variables,
    /// Set since the start. They win over the others, and over what a wrapper set.
    overrides: Mutex<Variables>,
    /// What was detected when its snapshot was built.
    pub(crate) detected: Detected,
    /// Whether the session had a checkout when it was created.
    has_main_checkout: bool,
    added_checkouts: Mutex<Vec<AddedCheckout>>,
}

/// Paths, as the session sees them.
pub(crate) struct Paths {
    /// The working directory of a session that has no checkout.
    pub(crate) workspace: String,
    /// The checkouts that the machine started with, in the plan's order.
    pub(crate) directories: Vec<String>,
    /// Claude Code's configuration directory.
    pub(crate) config: String,
    /// For temporary files. No checkpoint includes it.
    pub(crate) scratch: String,
    /// The file `$BERTH_ENV`.
    pub(crate) exports: String,
    /// For one large temporary file.
    pub(crate) spill: String,
    /// The command that starts the agent, with the arguments that make it speak its protocol.
    pub(crate) agent_argv: Vec<String>,
    /// Where the agent writes its debug log, if it can reach the runner's.
    pub(crate) debug_log: Option<PathBuf>,
}

impl Paths {
    /// The folder of all messages' attachments.
    pub(crate) fn attachments(&self) -> String {
        format!("{}/.attachments", self.workspace)
    }
}

/// The back end's choices, as data, so that other code need not know which back end made them.
pub(crate) struct Settings {
    pub(crate) model_route: ModelRoute,
    /// The command that starts the git helper.
    pub(crate) git_helper: Vec<String>,
    /// One for each of the plan's repositories.
    pub(crate) remotes: Vec<Remote>,
    /// Whether an operator's hook makes the checkouts. berth then does not choose their remotes.
    pub(crate) has_checkout_hook: bool,
    /// Whether an operator's wrapper runs before the agent. It may write in the checkouts.
    pub(crate) has_wrapper: bool,
    /// The start script's group, which tells its services' files from a turn's.
    pub(crate) service_group: Option<u32>,
}

/// Who adds the real key to the agent's requests to the model.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ModelRoute {
    /// The sandbox's proxy. The agent uses the provider's address and a placeholder.
    Proxy,
    /// The server. The agent uses the server's address and the session's token.
    Relay,
}

#[derive(Clone)]
pub(crate) struct Remote {
    pub(crate) url: String,
    /// What to do if the host refuses to clone it.
    pub(crate) credential_advice: String,
}

impl Remote {
    /// For a repository whose token the proxy or the server adds.
    pub(crate) fn with_stored_token(repository: &Repository) -> Self {
        let host = HostRule::for_destination(repository.host().clone(), repository.port());
        let credential_advice = format!("store a token: berth git connect {host}");
        Self { url: repository.to_string(), credential_advice }
    }
}

impl Machine {
    pub(crate) fn new(
        session: &Session<'_>,
        instance: Arc<dyn Instance>,
        origin: Checkpoint,
        paths: Paths,
        settings: Settings,
        mut variables: Variables,
    ) -> Self {
        variables.extend([
            ("BERTH_ENV".into(), paths.exports.clone()),
            ("CLAUDE_CODE_REMOTE".into(), "true".into()),
            ("CLAUDE_CODE_REMOTE_SESSION_ID".into(), session.id().remote_form()),
        ]);
        Self {
            has_main_checkout: paths.directories.len() > session.plan.added_repositories,
            added_checkouts: Mutex::default(),
            instance,
            origin,
            paths,
            settings,
            model: None,
            detected: Detected::default(),
            user: None,
            devcontainer: None,
            variables,
            overrides: Mutex::default(),
        }
    }

    pub(crate) fn variables_mut(&mut self) -> &mut Variables {
        &mut self.variables
    }

    /// Adds the variables that are only for the agent, and must not be in a snapshot.
    pub(crate) async fn add_identity(
        &mut self,
        session: &Session<'_>,
        model: Option<&ModelLogin>,
    ) -> Result<()> {
        if session.self_hosted().is_some() {
            self.variables.extend(session.identity.session_variables(session, self));
            let from_operator = OPERATOR_VARIABLES
                .iter()
                .filter_map(|name| Some((name.to_string(), std::env::var(name).ok()?)));
            self.variables.extend(from_operator);
            session.identity.write_token_file(self).await?;
        }
        let route = self.settings.model_route;
        self.variables.extend(crate::connectors::variable(session, route));
        self.model = model.map(ModelLogin::endpoint).map(|endpoint| match route {
            ModelRoute::Proxy => endpoint,
            ModelRoute::Relay => ModelEndpoint {
                base_url: format!("{}{MODEL_RELAY_PATH}", session.client().url()),
                key: session.identity.token(),
                ..endpoint
            },
        });
        let model = self.model.as_ref();
        if session.plan.agent.driver() == Driver::Acp {
            let usual = model.into_iter().flat_map(ModelEndpoint::variables);
            self.variables.extend(usual.map(|(name, value)| (name.to_owned(), value)));
            return Ok(());
        }
        Claude::add_variables(session, &self.paths.config, route, model, &mut self.variables);
        Ok(())
    }

    /// Reads and writes the machine's files.
    pub(crate) fn guest(&self) -> &Guest {
        self.instance.guest()
    }

    /// The parent of new commands: the launcher if there is one, and else the guest.
    pub(crate) fn parent(&self) -> &Guest {
        self.instance.launcher().unwrap_or(self.guest())
    }

    /// A command in the workspace, with the session's variables.
    pub(crate) fn command(&self, argv: impl IntoIterator<Item = impl Into<String>>) -> Command {
        let (mut variables, directory) = match self.instance.launcher() {
            Some(_) => (Variables::new(), ".".into()),
            None => (self.variables.clone(), self.working_directory().to_owned()),
        };
        variables.extend(self.overrides().clone());
        Command {
            argv: argv.into_iter().map(Into::into).collect(),
            variables,
            directory,
            ..Command::default()
        }
    }

    /// As [`Self::command`], for the agent or a person. A dev container chooses their user.
    pub(crate) fn user_command(
        &self,
        argv: impl IntoIterator<Item = impl Into<String>>,
    ) -> Command {
        Command { user: self.user.clone(), ..self.command(argv) }
    }

    pub(crate) fn spawn(&self, command: Command) -> Process {
        self.parent().spawn(command)
    }

    /// Runs one of berth's own scripts outside any step. Its stdout goes to `out`, and an error has
    /// its stderr.
    pub(crate) async fn capture(
        &self,
        script: &str,
        arguments: Vec<String>,
        out: &mut (impl AsyncWrite + Unpin),
    ) -> Result<()> {
        self.capture_until(script, arguments, out, std::future::pending()).await
    }

    /// [`Self::capture`], but the script is killed when `cancelled` resolves.
    pub(crate) async fn capture_until(
        &self,
        script: &str,
        arguments: Vec<String>,
        out: &mut (impl AsyncWrite + Unpin),
        cancelled: impl Future<Output = ()>,
    ) -> Result<()> {
        let mut command = self.command(["bash", "-eo", "pipefail", "-c", script, "berth"]);
        command.argv.extend(arguments);
        let mut process = self.spawn(Command { piped: true, ..command });
        let outcome = tokio::select! {
            outcome = copy_stdout(&mut process, out) => outcome,
            () = tokio::time::sleep(CAPTURE_TIMEOUT) => {
                Err(RunnerError::new("the command timed out after ten minutes"))
            }
            () = cancelled => Err(RunnerError::new("the command was interrupted")),
        };
        outcome.inspect_err(|_| process.kill())
    }

    /// Sets a variable for all later commands.
    pub(crate) fn set_variable(&self, name: &str, value: &str) {
        self.overrides().insert(name.into(), value.into());
    }

    fn overrides(&self) -> MutexGuard<'_, Variables> {
        self.overrides.lock().expect("the lock is not poisoned")
    }

    /// Gives the machine's commands `grace` to end by themselves, and then kills everything.
    pub(crate) async fn stop(&self, grace: Duration, agent_status: u8) {
        if !grace.is_zero() {
            let _ = tokio::time::timeout(grace, self.instance.terminate(agent_status)).await;
        }
        self.instance.kill().await;
    }
}

/// Returns when the process exits. A status other than 0 is an error.
async fn copy_stdout(process: &mut Process, out: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
    let mut stderr = Vec::new();
    let mut total = 0;
    loop {
        match process.next().await? {
            Output::Stdout(bytes) => {
                total += bytes.len();
                berth_protocol::limits::check_size("the output", total, MAX_CAPTURED_BYTES)?;
                out.write_all(&bytes).await?;
            }
            Output::Stderr(bytes) => {
                stderr.extend(&bytes[..bytes.len().min(MAX_STDERR_BYTES - stderr.len())])
            }
            Output::Exited(0) => return Ok(out.flush().await?),
            Output::Exited(status) => {
                let stderr = String::from_utf8_lossy(&stderr);
                return Err(RunnerError::new(format!("status {status}: {}", stderr.trim())));
            }
        }
    }
}
