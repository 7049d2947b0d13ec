//! One session, from its claim to its end.

use berth_protocol::{ErrorCode, Failure};
use std::pin::pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use berth_protocol::client::ClientError;
use berth_protocol::environment::AgentKind;
use berth_protocol::event::Event;
use berth_protocol::lease::{Assignment, Checkpoint, LeaseEnd, Plan};
use berth_protocol::session::{PullRequestOptions, StepStatus};
use berth_protocol::{ErrorKind, error_chain};
use berth_work::Operation;
use futures_util::FutureExt;
use futures_util::future::{FusedFuture, OptionFuture};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use crate::agent::{self, Claude, Shell};
use crate::error::Result;
use crate::identity::Identity;
use crate::lease::Tenure;
use crate::machine::Machine;
use crate::parting::{self, Parting};
use crate::release::{Cause, Stage};
use crate::reporter::{self, Reporter};
use crate::script::Script;
use crate::signer::Signer;
use crate::status::Tracker;
use crate::steps::Steps;
use crate::work::Work;
use crate::workspace::{self, Workspace};
use crate::{
    Backend, Processes, Runner, SelfHosted, checkout, conversation, export, guard, image, snapshot,
    wrapper,
};

#[derive(Clone, Copy)]
pub(crate) struct Session<'a> {
    pub(crate) runner: &'a Runner,
    pub(crate) plan: &'a Plan,
    pub(crate) title: &'a str,
    pub(crate) url: &'a str,
    pub(crate) tenure: &'a Tenure,
    pub(crate) reporter: &'a Reporter,
    pub(crate) tracker: &'a Tracker<'a>,
    pub(crate) identity: &'a Identity,
    /// The plan's, until the owner chooses others with `berth session pr`.
    pub(crate) pull_request_options: &'a Mutex<PullRequestOptions>,
    /// These outlast the work, so that they can be wound up however that ends.
    pub(crate) machine: &'a OnceLock<Machine>,
    pub(crate) workspace: &'a OnceLock<Workspace>,
}

/// The lease is kept until the session has been wound up. If it ends first, the work is dropped and
/// the network closed.
pub(crate) async fn run(runner: Arc<Runner>, assignment: Assignment, asked: Instant) {
    let Assignment { lease, lease_period_ms, plan, title, url, checkpoint, inbox: waiting } =
        assignment;
    let tracker = runner.status.track(&lease, &plan);
    let tenure =
        Tenure::new(runner.client.clone(), lease, Duration::from_millis(lease_period_ms), asked);
    let (reporter, outbox) = reporter::channel();
    let (to_inbox, inbox) = mpsc::unbounded_channel();
    let has_messages = waiting.events.iter().any(|event| matches!(event, Event::Message { .. }));
    waiting.events.into_iter().for_each(|event| drop(to_inbox.send(event)));
    let (identity, machine, workspace) = Default::default();
    let session = Session {
        runner: &runner,
        plan: &plan,
        title: &title,
        url: &url,
        tenure: &tenure,
        reporter: &reporter,
        tracker: &tracker,
        identity: &identity,
        pull_request_options: &Mutex::new(plan.pull_request_options.clone()),
        machine: &machine,
        workspace: &workspace,
    };

    let lease = async {
        let error = tokio::select! {
            error = tenure.hold(&runner.status, waiting.cursor, to_inbox) => error,
            error = outbox.deliver(&runner.client, &tenure.lease) => error,
        };
        tenure.close_network();
        error
    };
    let supervisor = OptionFuture::from(runner.sandboxes().ok().map(|own| own.engine.supervisor()))
        .await
        .and_then(Result::ok);
    let mut lease = pin!(lease.fuse());
    let ended = tokio::select! {
        parting = session.work(checkpoint, has_messages, inbox) => Ok(parting),
        error = &mut lease => Err(error),
    };
    let parting = match ended {
        Ok(parting) => parting,
        Err(error) => Some(Cause::Lost(session.explain_loss(error).await).into()),
    };
    let mut last = match parting.as_ref().map(|parting| &parting.cause) {
        // The session only built an image or a snapshot.
        None => Event::Archived,
        Some(cause @ (Cause::Failed(_) | Cause::StartupTimeout)) => {
            Event::Failed(Failure::new(ErrorCode::RunnerFailed, cause.reason()))
        }
        Some(cause) => Event::Suspended { reason: cause.reason() },
    };
    if let Some(parting) = &parting {
        let wind_up = async {
            if let Some(event) = runner.crashes.explain(&session, supervisor, &parting.cause).await
            {
                last = event;
            }
            parting::wind_up(&session, &parting.cause).await
        };
        tokio::select! {
            () = wind_up => {}
            never = (&mut lease).then(|_| std::future::pending()) => never,
        }
    }
    if !lease.is_terminated() {
        tokio::select! { () = reporter.store(last) => {}, _ = lease => {} }
    }
}

impl<'a> Session<'a> {
    pub(crate) fn self_hosted(&self) -> Option<&'a SelfHosted> {
        self.runner.config.self_hosted.as_ref()
    }

    /// Present if the session gets a token and has its commits signed. A fork's code must not pass
    /// for its owner's.
    pub(crate) fn identified(&self) -> Option<&'a SelfHosted> {
        self.self_hosted().filter(|_| self.plan.foreign.is_none())
    }

    pub(crate) fn pull_request_options(&self) -> PullRequestOptions {
        self.pull_request_options.lock().expect("no panic holds this lock").clone()
    }

    pub(crate) fn set_pull_request_options(&self, chosen: PullRequestOptions) {
        let options = chosen.over(self.pull_request_options());
        *self.pull_request_options.lock().expect("no panic holds this lock") = options;
    }

    pub(crate) fn processes(&self) -> Option<&'a Processes> {
        match &self.runner.config.backend {
            Backend::Processes(own) => Some(own),
            Backend::Sandboxes(_) => None,
        }
    }

    /// Whether its sandbox is a container of the runner's own pod.
    pub(crate) fn is_in_pod(&self) -> bool {
        self.runner.sandboxes().is_ok_and(|own| own.engine.pod_variables().is_some())
    }

    async fn explain_loss(&self, error: ClientError) -> LeaseEnd {
        if error.kind() != Some(ErrorKind::StaleLease) {
            tracing::error!("giving up {}: {}", self.tenure.lease.session_id, error_chain(&error));
        } else if self.self_hosted().is_some()
            && let Ok(Ok(end)) =
                timeout(Duration::from_secs(5), self.runner.client.lease_end(&self.tenure.lease))
                    .await
        {
            return end;
        }
        LeaseEnd::Withdrawn
    }

    /// Returns nothing for a session that only builds an image or a snapshot.
    async fn work(
        &self,
        checkpoint: Option<Checkpoint>,
        has_messages: bool,
        inbox: mpsc::UnboundedReceiver<Event>,
    ) -> Option<Parting> {
        let mut steps = Steps::begin(self.reporter).await;
        let is_resuming = checkpoint.is_some();
        let working = async {
            let Some(machine) =
                self.starting(None, self.provide(checkpoint, has_messages, &mut steps)).await?
            else {
                return Ok(None);
            };
            if !has_messages {
                steps.end(StepStatus::Skipped).await;
                return Ok(Some(export::answer_all(self, machine, inbox).await));
            }
            let signer = self.starting(None, Signer::start(self, machine)).await?;
            tokio::select! {
                parting = self.converse(machine, is_resuming, &mut steps, inbox) => parting.map(Some),
                never = signer.serve(self) => match never {},
                never = crate::push_check::serve(self, machine) => match never {},
                never = self.identity.keep_fresh(self, machine) => match never {},
            }
        };
        match working.await {
            Ok(parting) => parting,
            Err(cause) => {
                if cause != Cause::Drained {
                    steps.end_all(StepStatus::Failed).await;
                }
                Some(Cause::into(cause))
            }
        }
    }

    /// Runs a part of the start, unless a drain or the limit comes first.
    async fn starting<T>(
        &self,
        limit: Option<Duration>,
        part: impl Future<Output = Result<T>>,
    ) -> Result<T, Cause> {
        let mut stage = self.runner.stage.subscribe();
        tokio::select! {
            done = timeout(limit.unwrap_or(Duration::MAX), part) => {
                done.map_err(|_| Cause::StartupTimeout)?.map_err(|error| Cause::Failed(error.to_string()))
            }
            _ = stage.wait_for(|stage| matches!(stage, Stage::Draining(_))) => Err(Cause::Drained),
        }
    }

    /// Gives the session its files, and begins the agent step.
    async fn provide(
        &self,
        checkpoint: Option<Checkpoint>,
        for_agent: bool,
        steps: &mut Steps<'_>,
    ) -> Result<Option<&'a Machine>> {
        let claude = (for_agent && self.plan.agent == AgentKind::Claude)
            .then(|| {
                agent::find_claude(
                    self.runner.config.claude_bin.as_deref(),
                    self.runner.sandboxes().is_ok(),
                )
            })
            .transpose()?;
        self.identity.obtain(self).await?;
        match &self.runner.config.backend {
            Backend::Processes(own) => {
                return workspace::provision(self, own, checkpoint, claude, steps).await.map(Some);
            }
            Backend::Sandboxes(own) => drop(own.engine.supervisor().await?),
        }
        let (image, status) = match &checkpoint {
            Some(Checkpoint { image, .. }) => (image.clone(), image::fetch(self, image).await?),
            None => image::obtain(self, steps).await?,
        };
        if self.is_in_pod() != image.layers.is_empty() {
            return Err(crate::error::RunnerError(match self.is_in_pod() {
                true => {
                    "it needs an image of berth's, and a runner with the isolation sidecar has only its pod's".into()
                }
                false => "it began in a sidecar pod, and needs a runner with the isolation sidecar".into(),
            }));
        } else if self.plan.image_build.is_some() {
            steps.end_all(status).await;
            return Ok(None);
        }
        steps.end(status).await;

        // Only now, because building the image may have added to the trusted hosts.
        let policy = self.tenure.fetch_policy().await?;
        for notice in &policy.notices {
            self.reporter.notice(notice).await;
        }
        let mut machine = match checkpoint {
            Some(checkpoint) => snapshot::resume(self, checkpoint, claude, steps).await?,
            None => snapshot::provision(self, &image, claude, steps).await?,
        };
        if self.plan.prebuild {
            machine.stop(Duration::ZERO, 0).await;
            steps.end_all(StepStatus::Skipped).await;
            return Ok(None);
        }
        machine.add_identity(self, policy.model.as_ref()).await?;
        Ok(Some(self.machine.get_or_init(|| machine)))
    }

    async fn converse(
        &self,
        machine: &Machine,
        is_resuming: bool,
        steps: &mut Steps<'_>,
        inbox: mpsc::UnboundedReceiver<Event>,
    ) -> Result<Parting, Cause> {
        // The session's own work may be what breaks a part of a resume, and only a turn can mend
        // that.
        let excuse = async |outcome: Result<()>| match outcome {
            Err(error) if is_resuming => {
                self.reporter.notice(format!("The session goes on, though {error}")).await;
                Ok(())
            }
            other => other,
        };
        let is_claude = self.plan.agent == AgentKind::Claude;
        let work = Work { session: self, machine };
        let furnish = async {
            excuse(checkout::adopt(self, machine, steps).await).await?;
            if is_claude {
                guard::check(self, machine).await?;
                Claude::furnish(self, machine).await?;
            }
            let has_scripts = checkout::has_start_scripts(self, machine).await;
            if has_scripts {
                excuse(work.record(Operation::BeforeScript).await).await?;
            }
            // A wrapper may refuse the session, so on the host the start script runs behind it.
            if machine.is_sandboxed() {
                excuse(machine.run_start_script(self, steps).await).await?;
            }
            Ok(has_scripts)
        };
        let has_scripts = self.starting(None, furnish).await?;
        let spawn = async {
            self.tracker.spawned();
            let mut arguments =
                if is_claude { Claude::arguments(self, machine) } else { Vec::new() };
            if let Some(own) = self.processes() {
                arguments = wrapper::launch(self, own, machine, arguments).await?;
                excuse(machine.run_start_script(self, steps).await).await?;
            }
            Ok(if is_claude { Some(Claude::start(self, machine, arguments).await?) } else { None })
        };
        let claude = self.starting(self.runner.config.timing.startup, spawn).await?;
        if has_scripts {
            self.starting(None, async { excuse(work.record(Operation::AfterScript).await).await })
                .await?;
        }
        self.tracker.ready();
        steps.end(StepStatus::Done).await;
        Ok(match claude {
            Some(claude) => conversation::hold(claude, self, machine, inbox).await,
            None => conversation::hold(Shell::new(machine), self, machine, inbox).await,
        })
    }

    pub(crate) fn script_timeout(&self) -> Duration {
        Duration::from_secs(self.plan.environment.setup_timeout_secs)
    }

    pub(crate) fn user_script(&self, title: &'a str, file: &'a str, text: &'a str) -> Script<'a> {
        Script {
            title,
            file,
            text,
            arguments: Vec::new(),
            timeout: self.script_timeout(),
            directives: false,
        }
    }
}
