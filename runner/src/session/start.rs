//! Starting a session's machine and its agent.

use std::time::Duration;

use berth_protocol::ErrorCode;
use berth_protocol::agent_kind::Driver;
use berth_protocol::event::Event;
use berth_protocol::lease::Checkpoint;
use berth_protocol::session::{StepName, StepStatus};
use berth_work::Operation;
use tokio::time::timeout;

use super::steps::{CurrentStep, Steps};
use super::stop::{ShutdownStage, StopReason, Stopped};
use super::{Inbox, Session, export, failed_setup, tunnel};
use crate::agent::{Acp, Claude, Shell};
use crate::backend::{Allocation, StartRequest};
use crate::error::Result;
use crate::git::{GitHelper, checkout};
use crate::machine::Machine;
use crate::self_hosted::settings_guard;
use crate::self_hosted::signer::Signer;
use crate::turns;

/// Why a session was claimed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Messages,
    /// Its owner wants to get into its sandbox. It starts as it would for a message.
    Visit,
    /// Its owner wants to see what its failed setup script left.
    FailedSetup,
    /// It has only exports to make, or an image or a snapshot to build.
    Other,
}

impl Purpose {
    pub(super) fn of(waiting: &[Event]) -> Self {
        if waiting.contains(&Event::Woken { failed_setup: true }) {
            Self::FailedSetup
        } else if waiting.contains(&Event::Woken { failed_setup: false }) {
            Self::Visit
        } else if waiting.iter().any(|event| matches!(event, Event::Message { .. })) {
            Self::Messages
        } else {
            Self::Other
        }
    }

    fn needs_agent(self) -> bool {
        matches!(self, Self::Messages | Self::Visit)
    }
}

/// Starts the session, and runs it until it must stop. Returns `None` for a session that only
/// builds an image or a snapshot.
pub(super) async fn run(
    session: &Session<'_>,
    allocation: &dyn Allocation,
    checkpoint: Option<Checkpoint>,
    purpose: Purpose,
    inbox: Inbox,
) -> Option<Stopped> {
    let mut steps = Steps::begin(session.reporter, session.span).await;
    let start =
        Start { session, step: steps.current_step(), is_resuming: checkpoint.is_some(), purpose };
    match start.run(allocation, checkpoint, &mut steps, inbox).await {
        Ok(stopped) => stopped,
        Err(reason) => {
            if reason != StopReason::Drained {
                steps.end_all(StepStatus::Failed).await;
            }
            Some(reason.into())
        }
    }
}

enum Started<'a> {
    Claude(Box<Claude<'a>>),
    Acp(Box<Acp<'a>>),
    /// It has no process between turns.
    Shell,
}

struct Start<'a> {
    session: &'a Session<'a>,
    step: CurrentStep,
    is_resuming: bool,
    purpose: Purpose,
}

impl Start<'_> {
    async fn run(
        &self,
        allocation: &dyn Allocation,
        checkpoint: Option<Checkpoint>,
        steps: &mut Steps<'_>,
        inbox: Inbox,
    ) -> Result<Option<Stopped>, StopReason> {
        let session = self.session;
        self.run_part(None, self.provision(allocation, checkpoint, steps)).await?;
        let Some(machine) = session.machine.get() else { return Ok(None) };
        if !self.purpose.needs_agent() {
            steps.end(StepStatus::Skipped).await;
            if self.purpose == Purpose::FailedSetup {
                return Ok(Some(failed_setup::serve(session, machine, inbox).await));
            }
            return Ok(Some(export::answer_all(session, machine, inbox).await.into()));
        }
        let signer = self.run_part(None, Signer::start(session, machine)).await?;
        tokio::select! {
            stopped = self.run_agent(machine, steps, inbox) => stopped.map(Some),
            never = signer.serve(session) => match never {},
            never = machine.instance.serve(session, machine) => match never {},
            never = session.identity.renew_periodically(session, machine) => match never {},
        }
    }

    /// Runs one part of the start, unless the runner drains or `limit` passes first.
    async fn run_part<T>(
        &self,
        limit: Option<Duration>,
        part: impl Future<Output = Result<T>>,
    ) -> Result<T, StopReason> {
        let mut stage = self.session.runner.stage.subscribe();
        let part = timeout(limit.unwrap_or(Duration::MAX), self.step.instrument(part));
        let outcome = tokio::select! {
            outcome = part => outcome.map_err(|_| StopReason::StartupTimeout)?,
            _ = stage.wait_for(|stage| matches!(stage, ShutdownStage::Draining(_))) => {
                return Err(StopReason::Drained);
            }
        };
        outcome.map_err(|error| {
            StopReason::Failed(error.into_failure(default_code(self.step.name(), self.is_resuming)))
        })
    }

    /// Has the back end start the machine. The agent step has begun when this returns.
    async fn provision(
        &self,
        allocation: &dyn Allocation,
        checkpoint: Option<Checkpoint>,
        steps: &mut Steps<'_>,
    ) -> Result<()> {
        let session = self.session;
        session.identity.fetch_token(session).await?;
        let is_failed_setup = self.purpose == Purpose::FailedSetup;
        let request =
            StartRequest { checkpoint, needs_agent: self.purpose.needs_agent(), is_failed_setup };
        allocation.provision(session, request, steps).await
    }

    async fn run_agent(
        &self,
        machine: &Machine,
        steps: &mut Steps<'_>,
        inbox: Inbox,
    ) -> Result<Stopped, StopReason> {
        let session = self.session;
        let has_start_scripts = self.run_part(None, self.prepare_workspace(machine, steps)).await?;
        let startup_timeout = session.runner.config.timing.startup;
        let started = self.run_part(startup_timeout, self.spawn_agent(machine, steps)).await?;
        if has_start_scripts {
            let git = GitHelper { session, machine };
            let record =
                async { self.warn_if_resuming(git.record(Operation::AfterScript).await).await };
            self.run_part(None, record).await?;
        }
        session.tracker.record_ready();
        steps.end(StepStatus::Done).await;
        if self.purpose == Purpose::Visit {
            session.visitors.expect_arrival();
            session.reporter.send(Event::Ready).await;
        }
        let turns = async {
            match started {
                Started::Claude(claude) => turns::run(*claude, session, machine, inbox).await,
                Started::Acp(acp) => turns::run(*acp, session, machine, inbox).await,
                Started::Shell => turns::run(Shell::new(machine), session, machine, inbox).await,
            }
        };
        tokio::select! {
            stopped = turns => Ok(stopped),
            never = tunnel::serve(session, machine) => match never {},
        }
    }

    /// Returns whether a script may write in the checkouts while the agent starts.
    async fn prepare_workspace(&self, machine: &Machine, steps: &Steps<'_>) -> Result<bool> {
        let session = self.session;
        let adopt = checkout::adopt(session, machine, steps, &machine.paths.directories);
        let (adopted, docker) = tokio::join!(adopt, machine.start_docker(session));
        self.warn_if_resuming(docker).await?;
        self.warn_if_resuming(adopted).await?;
        if !self.is_resuming {
            machine.report_failed_install(session).await;
        }
        match session.plan.agent.driver() {
            Driver::Claude => {
                settings_guard::check(session, machine).await?;
                Claude::write_config(session, machine).await?;
            }
            Driver::Acp | Driver::Shell => {}
        }
        crate::profile::apply(session, machine).await?;
        let has_start_scripts = checkout::has_start_scripts(session, machine).await;
        if has_start_scripts {
            let git = GitHelper { session, machine };
            self.warn_if_resuming(git.record(Operation::BeforeScript).await).await?;
        }
        self.warn_if_resuming(machine.start_devcontainer(session, steps).await).await?;
        if !machine.instance.uses_launcher() {
            self.run_start_script(machine, steps).await?;
        }
        Ok(has_start_scripts)
    }

    async fn spawn_agent<'m>(
        &self,
        machine: &'m Machine,
        steps: &Steps<'_>,
    ) -> Result<Started<'m>> {
        let session = self.session;
        session.tracker.record_spawn();
        let driver = session.plan.agent.driver();
        let mut arguments = match driver {
            Driver::Claude => Claude::arguments(session, machine),
            Driver::Acp | Driver::Shell => Vec::new(),
        };
        if machine.instance.uses_launcher() {
            // An operator's wrapper may refuse the session, so the start script waits for it.
            arguments = machine.instance.launch(session, machine, arguments).await?;
            self.run_start_script(machine, steps).await?;
        }
        Ok(match driver {
            Driver::Claude => {
                Started::Claude(Box::new(Claude::start(session, machine, arguments).await?))
            }
            Driver::Acp => {
                let servers = crate::connectors::servers(session, machine);
                Started::Acp(Box::new(Acp::start(session, machine, servers).await?))
            }
            Driver::Shell => Started::Shell,
        })
    }

    async fn run_start_script(&self, machine: &Machine, steps: &Steps<'_>) -> Result<()> {
        let outcome = machine.run_start_script(self.session, steps).await;
        self.warn_if_resuming(
            outcome.map_err(|error| error.with_code(ErrorCode::StartScriptFailed)),
        )
        .await
    }

    /// The session's own work may be what breaks this part of a resume, and only a turn can fix
    /// that. So the resume continues.
    async fn warn_if_resuming(&self, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(error) if self.is_resuming => {
                let warning = format!("Warning: {error}\nThe session is still running.");
                self.session.reporter.notice(warning).await;
                Ok(())
            }
            other => other,
        }
    }
}

/// The code of an error that has none of its own.
fn default_code(step: Option<StepName>, is_resuming: bool) -> ErrorCode {
    match step {
        Some(StepName::Agent) | None => ErrorCode::AgentStartFailed,
        _ if is_resuming => ErrorCode::ResumeFailed,
        Some(StepName::Image) => ErrorCode::ImageFailed,
        Some(StepName::Checkout) => ErrorCode::CheckoutFailed,
        Some(StepName::Setup) => ErrorCode::SnapshotFailed,
    }
}
