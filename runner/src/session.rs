//! One session, from its claim to its end.

use std::sync::Arc;
use std::time::Duration;

use berth_protocol::ErrorKind;
use berth_protocol::environment::AgentKind;
use berth_protocol::event::Event;
use berth_protocol::lease::{Assignment, Plan};
use berth_protocol::session::StepStatus;
use tokio::sync::mpsc;

use crate::agent::{self, Claude, Shell};
use crate::error::Result;
use crate::lease::Tenure;
use crate::reporter::{self, Reporter};
use crate::script::Script;
use crate::steps::Steps;
use crate::{Runner, image, snapshot};

#[derive(Clone, Copy)]
pub(crate) struct Session<'a> {
    pub(crate) runner: &'a Runner,
    pub(crate) plan: &'a Plan,
    pub(crate) tenure: &'a Tenure,
    pub(crate) reporter: &'a Reporter,
}

/// Whichever ends first, the lease or the work, drops the rest, and with it the sandbox and its proxy.
pub(crate) async fn run(runner: Arc<Runner>, Assignment { lease, plan }: Assignment) {
    let tenure = Tenure::new(runner.client.clone(), lease);
    let (reporter, outbox) = reporter::channel();
    let (to_inbox, inbox) = mpsc::unbounded_channel();
    let session = Session { runner: &runner, plan: &plan, tenure: &tenure, reporter: &reporter };
    let work = async {
        let mut steps = Steps::begin(&reporter).await;
        match session.work(&mut steps, inbox).await {
            Ok(()) => reporter.store(Event::Archived).await,
            Err(error) => {
                steps.end_all(StepStatus::Failed).await;
                reporter.store(Event::Failed { message: error.to_string() }).await;
            }
        }
    };
    let error = tokio::select! {
        () = work => return,
        error = tenure.hold(to_inbox) => error,
        error = outbox.deliver(&runner.client, &tenure.lease) => error,
    };
    if error.kind() != Some(ErrorKind::StaleLease) {
        tracing::error!(%error, session = %tenure.lease.session_id, "giving up a session");
    }
}

impl<'a> Session<'a> {
    /// Only an image build ends without an error. A conversation goes on until its lease is ended.
    async fn work(&self, steps: &mut Steps<'_>, inbox: mpsc::UnboundedReceiver<Event>) -> Result<()> {
        let claude = (self.plan.agent == AgentKind::Claude)
            .then(|| agent::find_claude(self.runner.config.claude_bin.as_deref()))
            .transpose()?;
        if let Some(warning) = self.runner.engine.unenforced_limits() {
            self.reporter.notice(warning).await;
        }
        let (image, status) = image::obtain(self, steps).await?;
        if self.plan.image_build.is_some() {
            steps.end_all(status).await;
            return Ok(());
        }
        steps.end(status).await;

        // Only now, because building the image may have added to the trusted hosts.
        let policy = self.tenure.fetch_policy().await?;
        for notice in &policy.notices {
            self.reporter.notice(notice).await;
        }
        let mut machine = snapshot::provision(self, &image, claude, steps).await?;
        machine.read_exports().await?;
        if let Some(script) = &self.plan.environment.start_script {
            self.user_script("the start script", "start", script).run(&machine, steps).await?.success()?;
            machine.read_exports().await?;
        }
        match self.plan.agent {
            AgentKind::Shell => {
                steps.end(StepStatus::Done).await;
                agent::converse(Shell::new(&machine), &machine, inbox, self.reporter).await
            }
            AgentKind::Claude => {
                let claude = Claude::start(self, &machine, policy.model.as_ref()).await?;
                steps.end(StepStatus::Done).await;
                agent::converse(claude, &machine, inbox, self.reporter).await
            }
        }
    }

    pub(crate) fn script_timeout(&self) -> Duration {
        Duration::from_secs(self.plan.environment.setup_timeout_secs)
    }

    pub(crate) fn user_script(&self, title: &'a str, file: &'a str, text: &'a str) -> Script<'a> {
        Script { title, file, text, arguments: Vec::new(), timeout: self.script_timeout(), directives: false }
    }
}
