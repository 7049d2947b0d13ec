//! One session, from its claim to its end.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use berth_protocol::ErrorKind;
use berth_protocol::account::ModelLogin;
use berth_protocol::environment::AgentKind;
use berth_protocol::event::Event;
use berth_protocol::lease::{Assignment, Checkpoint, Plan};
use berth_protocol::session::StepStatus;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::agent::{self, Claude, Shell};
use crate::conversation::{self, Parting};
use crate::error::Result;
use crate::lease::Tenure;
use crate::machine::Machine;
use crate::reporter::{self, Reporter};
use crate::script::Script;
use crate::steps::Steps;
use crate::{Runner, checkout, export, image, snapshot};

#[derive(Clone, Copy)]
pub(crate) struct Session<'a> {
    pub(crate) runner: &'a Runner,
    pub(crate) plan: &'a Plan,
    pub(crate) title: &'a str,
    pub(crate) url: &'a str,
    pub(crate) tenure: &'a Tenure,
    pub(crate) reporter: &'a Reporter,
    /// Cancelled when the runner is stopping.
    pub(crate) parting: &'a CancellationToken,
}

/// Whichever ends first, the lease or the work, drops the rest, and with it the sandbox and its proxy.
pub(crate) async fn run(runner: Arc<Runner>, assignment: Assignment, asked: Instant, parting: CancellationToken) {
    let Assignment { lease, lease_period_ms, plan, title, url, checkpoint, inbox: waiting } = assignment;
    let tenure = Tenure::new(runner.client.clone(), lease, Duration::from_millis(lease_period_ms), asked);
    let (reporter, outbox) = reporter::channel();
    let (to_inbox, inbox) = mpsc::unbounded_channel();
    let has_messages = waiting.events.iter().any(|event| matches!(event, Event::Message { .. }));
    waiting.events.into_iter().for_each(|event| drop(to_inbox.send(event)));
    let session = Session {
        runner: &runner,
        plan: &plan,
        title: &title,
        url: &url,
        tenure: &tenure,
        reporter: &reporter,
        parting: &parting,
    };

    runner.sessions.fetch_add(1, Ordering::Relaxed);
    let mut eviction = None;
    let work = async {
        let mut steps = Steps::begin(&reporter).await;
        let last = match session.work(checkpoint, has_messages, &mut steps, inbox).await {
            Ok(Ending::Built) => Event::Archived,
            Ok(Ending::Parted(parting)) => {
                eviction = parting.eviction;
                Event::Suspended { reason: parting.reason }
            }
            // The control plane queues it again when the runner leaves.
            Ok(Ending::NotStarted) => return,
            Err(error) => {
                steps.end_all(StepStatus::Failed).await;
                Event::Failed { message: error.to_string() }
            }
        };
        reporter.store(last).await;
    };
    let error = tokio::select! {
        () = work => None,
        error = tenure.hold(waiting.cursor, to_inbox) => Some(error),
        error = outbox.deliver(&runner.client, &tenure.lease) => Some(error),
    };
    runner.sessions.fetch_sub(1, Ordering::Relaxed);
    if let Some(error) = error.filter(|error| error.kind() != Some(ErrorKind::StaleLease)) {
        tracing::error!(%error, session = %tenure.lease.session_id, "giving up a session");
    }
}

enum Ending {
    /// The session only built an image.
    Built,
    /// The runner stopped first.
    NotStarted,
    /// Its sandbox is gone.
    Parted(Parting),
}

impl<'a> Session<'a> {
    /// A session with no message has been woken only for its exports.
    async fn work(
        &self,
        checkpoint: Option<Checkpoint>,
        has_messages: bool,
        steps: &mut Steps<'_>,
        mut inbox: mpsc::UnboundedReceiver<Event>,
    ) -> Result<Ending> {
        let starting = self.parting.run_until_cancelled(self.start(checkpoint, has_messages, steps));
        let Some(started) = starting.await else { return Ok(Ending::NotStarted) };
        let Some((machine, model)) = started? else { return Ok(Ending::Built) };
        let parting = match self.plan.agent {
            _ if !has_messages => {
                steps.end(StepStatus::Skipped).await;
                while let Ok(event) = inbox.try_recv() {
                    if let Event::Export { id, export } = event {
                        export::answer(self, &machine, id, export).await;
                    }
                }
                Parting { reason: "it was woken only to be read".into(), eviction: None }
            }
            AgentKind::Shell => {
                steps.end(StepStatus::Done).await;
                conversation::hold(Shell::new(&machine), self, &machine, inbox).await
            }
            AgentKind::Claude => {
                let starting = self.parting.run_until_cancelled(Claude::start(self, &machine, model.as_ref()));
                let Some(claude) = starting.await.transpose()? else { return Ok(Ending::NotStarted) };
                steps.end(StepStatus::Done).await;
                conversation::hold(claude, self, &machine, inbox).await
            }
        };
        // If that fails the keeper has died, and every sandbox with it.
        let _ = machine.sandbox.stop().await;
        Ok(Ending::Parted(parting))
    }

    /// Does all but start the agent. Returns nothing for a session that only builds an image.
    async fn start(
        &self,
        checkpoint: Option<Checkpoint>,
        for_agent: bool,
        steps: &mut Steps<'_>,
    ) -> Result<Option<(Machine, Option<ModelLogin>)>> {
        let claude = (for_agent && self.plan.agent == AgentKind::Claude)
            .then(|| agent::find_claude(self.runner.config.claude_bin.as_deref()))
            .transpose()?;
        if let Some(warning) = self.runner.engine.unenforced_limits() {
            self.reporter.notice(warning).await;
        }
        let (image, status) = match &checkpoint {
            Some(Checkpoint { image, .. }) => (image.clone(), image::fetch(self, image).await?),
            None => image::obtain(self, steps).await?,
        };
        if self.plan.image_build.is_some() {
            steps.end_all(status).await;
            return Ok(None);
        }
        steps.end(status).await;

        // Only now, because building the image may have added to the trusted hosts.
        let policy = self.tenure.fetch_policy().await?;
        for notice in &policy.notices {
            self.reporter.notice(notice).await;
        }
        let is_resuming = checkpoint.is_some();
        let mut machine = match checkpoint {
            Some(checkpoint) => snapshot::resume(self, checkpoint, claude, steps).await?,
            None => snapshot::provision(self, &image, claude, steps).await?,
        };
        if for_agent {
            match self.make_ready(&mut machine, steps).await {
                // The session's own work may be what broke it, and only a turn can mend that.
                Err(error) if is_resuming => self.reporter.notice(format!("The session goes on, though {error}")).await,
                other => other?,
            }
        }
        Ok(Some((machine, policy.model.clone())))
    }

    async fn make_ready(&self, machine: &mut Machine, steps: &Steps<'_>) -> Result<()> {
        checkout::adopt(self, machine, steps).await?;
        machine.read_exports().await?;
        if let Some(script) = &self.plan.environment.start_script {
            self.user_script("the start script", "start", script).run(machine, steps).await?.success()?;
            machine.read_exports().await?;
        }
        Ok(())
    }

    pub(crate) fn script_timeout(&self) -> Duration {
        Duration::from_secs(self.plan.environment.setup_timeout_secs)
    }

    pub(crate) fn user_script(&self, title: &'a str, file: &'a str, text: &'a str) -> Script<'a> {
        Script { title, file, text, arguments: Vec::new(), timeout: self.script_timeout(), directives: false }
    }
}
