//! The seam between the runner and the place where a session's commands run.
//!
//! The runner is given one [`AnyBackend`], and never asks which it is. There is a trait for each
//! lifetime:
//!
//! | Trait | Lives as long as |
//! |---|---|
//! | `Backend` | The runner |
//! | `Allocation` | One session's lease, even if its machine never starts |
//! | `Instance` | One running machine |
//!
//! To add a back end, implement them in a new folder, list it below, and convert its settings into
//! an [`AnyBackend`].

pub mod process;
pub mod sandbox;

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;

use async_trait::async_trait;
use berth_protocol::client::Client;
use berth_protocol::event::Event;
use berth_protocol::image::Layer;
use berth_protocol::lease::{Checkpoint, PullRequestSpec};
use berth_protocol::{Failure, Repository};
use berth_sandbox::{Guest, PendingCheckpoint};
use berth_work::ReplacedTip;

use crate::error::{Result, RunnerError};
use crate::git::checkout::{self, Mode, Source};
use crate::machine::{Machine, Remote};
use crate::session::Session;
use crate::session::checkpoint::Trigger;
use crate::session::steps::Steps;
use crate::session::stop::StopReason;

/// A runner's back end. Make one with `.into()` from [`sandbox::Sandboxes`] or
/// [`process::Processes`].
pub struct AnyBackend(pub(crate) Arc<dyn Backend>);

/// What a back end keeps for all sessions.
#[async_trait]
pub(crate) trait Backend: Send + Sync {
    /// Called once for each session that the runner claims.
    async fn allocate(self: Arc<Self>) -> Box<dyn Allocation>;

    /// Does the back end's background work. Returns only if it can run no more sessions.
    async fn maintain(&self, _client: &Client) -> RunnerError {
        pending().await
    }
}

/// What to start a session's machine from.
pub(crate) struct StartRequest {
    /// Present if the session has run before.
    pub(crate) checkpoint: Option<Checkpoint>,
    /// Whether the agent will be started, so that the machine must have its program.
    pub(crate) needs_agent: bool,
    /// Whether the checkpoint is what a failed setup script left. The machine must then have no
    /// more rights than that script had.
    pub(crate) is_failed_setup: bool,
}

/// What a back end keeps for one session.
#[async_trait]
pub(crate) trait Allocation: Send + Sync {
    /// Runs the image, checkout and setup steps, and puts the machine in [`Session::machine`].
    /// Leaves that empty if the session only builds an image or a snapshot.
    async fn provision(
        &self,
        session: &Session<'_>,
        request: StartRequest,
        steps: &mut Steps<'_>,
    ) -> Result<()>;

    /// The session's last event, if a crash of the back end is the real reason that it stopped.
    async fn explain_crash(&self, _session: &Session<'_>, _reason: &StopReason) -> Option<Event> {
        None
    }

    /// The session's checkouts, if an operator's hook on the host can read them.
    fn host_checkouts(&self) -> &[String] {
        &[]
    }

    /// Removes what the session left on the host. Its machine has stopped.
    async fn clean_up(&self) -> Result<()> {
        Ok(())
    }
}

/// A machine's files, captured and not yet uploaded.
pub(crate) struct Capture {
    pub(crate) checkpoint: PendingCheckpoint,
    /// Whether it has every file, and so replaces all earlier layers.
    pub(crate) is_whole: bool,
}

/// The back end's side of a running [`Machine`].
#[async_trait]
pub(crate) trait Instance: Send + Sync {
    /// The process in the machine that runs commands and reads files for the runner.
    fn guest(&self) -> &Guest;

    /// Whether the agent and the start script run behind a launcher, which [`Self::launch`] starts.
    fn uses_launcher(&self) -> bool {
        false
    }

    /// Starts the launcher. Returns the agent's arguments, which an operator's wrapper may change.
    async fn launch(
        &self,
        _session: &Session<'_>,
        _machine: &Machine,
        arguments: Vec<String>,
    ) -> Result<Vec<String>> {
        Ok(arguments)
    }

    /// The launcher, once it has started. Commands then inherit its variables and directory.
    fn launcher(&self) -> Option<&Guest> {
        None
    }

    /// Does the instance's background work while the agent runs.
    async fn serve(&self, _session: &Session<'_>, _machine: &Machine) -> Infallible {
        pending().await
    }

    /// Captures what changed since the last stored checkpoint. If the chain of layers is full, this
    /// or [`Self::compact`] must shorten it.
    async fn checkpoint(&self, is_chain_full: bool) -> Result<Capture>;

    /// May replace uploaded layers with fewer that have the same files.
    async fn compact(
        &self,
        _session: &Session<'_>,
        _layers: &mut Vec<Layer>,
        _trigger: Trigger,
    ) -> Result<()> {
        Ok(())
    }

    /// The resource limits that were hit since the last call, if any. The caller must keep reading
    /// every command's output meanwhile.
    async fn exceeded_limits(&self) -> Option<Failure> {
        None
    }

    /// Why Claude Code's request for its organisation's policy failed, if the back end saw that.
    fn policy_check_failure(&self) -> Option<String> {
        None
    }

    /// The commits that the agent's force pushes replaced since the last call. `None` if the back
    /// end cannot see pushes.
    fn take_replaced_tips(&self, _session: &Session<'_>) -> Option<Vec<ReplacedTip>> {
        None
    }

    /// Sets up git for a repository that is being added. It is the last in the session's plan.
    async fn add_remote(
        &self,
        session: &Session<'_>,
        machine: &Machine,
        repository: &Repository,
    ) -> Result<Remote>;

    /// Checks out that repository, in a folder that is empty or absent.
    async fn check_out(
        &self,
        session: &Session<'_>,
        machine: &Machine,
        steps: &Steps<'_>,
        source: &Source,
    ) -> Result<()> {
        checkout::run(session, machine, steps, Mode::Clone, source).await?.success().map(drop)
    }

    /// Opens or updates a pull request, and returns its URL.
    async fn open_pull_request(
        &self,
        session: &Session<'_>,
        proposal: &PullRequestSpec,
    ) -> Result<String>;

    /// Resolves if the machine ends by itself.
    async fn ended(&self) -> StopReason;

    /// Why it ended, if berth's own side of it crashed.
    async fn crash_cause(&self) -> Option<String> {
        None
    }

    /// Asks the machine's commands to end, and waits for them.
    async fn terminate(&self, _agent_status: u8) {
        self.guest().terminate().await;
    }

    /// Ends everything in the machine at once.
    async fn kill(&self);
}
