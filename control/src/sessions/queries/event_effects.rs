//! What follows from a session's event, in the same transaction: for its run, its auto-fix and its
//! owner's webhooks.

use berth_protocol::ErrorCode;
use berth_protocol::event::{Event, TurnOutcome};
use berth_protocol::routine::Fault;
use berth_protocol::session::{Answer, Prompt, StepName, StepStatus};
use berth_protocol::webhook::{Notification, WebhookEvent};
use jiff::Timestamp;

use super::log::Log;
use crate::infra::error::Result;
use crate::infra::jobs::Chore;
use crate::infra::signals::Topic;
use crate::sessions::lifecycle::Progress;

/// The status of a turn that failed through no fault of the agent's.
const NOT_RUN: i32 = 125;

const MAX_MESSAGE: usize = 2000;
const MAX_DENIED_TOOLS: usize = 100;

impl Log<'_> {
    /// For a lost turn, `cause` is the event that cut it short.
    pub(super) async fn act_on(&mut self, event: &Event, cause: Option<&Event>) -> Result<()> {
        // Auto-fix's limit on cost holds only in its own turns.
        if self.session.progress.auto_fix
            && matches!(
                event,
                Event::Message { .. } | Event::TurnFinished(_) | Event::TurnLost { .. }
            )
        {
            self.renew_policy().await?;
        }
        let progress = &self.session.progress;
        match event {
            Event::Prompt(prompt) if progress.is_unattended() => self.deny(prompt).await,
            Event::Prompt(prompt) => {
                self.tell(WebhookEvent::NeedsInput, format!("It asks to use {}.", prompt.tool))
                    .await
            }
            Event::PullRequest { url, repository }
                if *repository == 0 || progress.pull_request.is_none() =>
            {
                self.amend_run(|run| run.pull_request.replace(url.clone()).is_none())
                    .await
                    .map(drop)
            }
            Event::TurnFinished(TurnOutcome { turn, exit_code: 0, reply, .. }) => {
                let reply = reply.clone().unwrap_or("The turn has finished.".into());
                self.settle_run(None).await?;
                self.answer_for(*turn, &reply).await?;
                self.tell(WebhookEvent::Finished, reply).await
            }
            Event::TurnFinished(TurnOutcome { turn, exit_code, error, .. }) => {
                let fault = if *exit_code == NOT_RUN && error.is_some() {
                    Fault::Berth
                } else {
                    Fault::Agent
                };
                self.fail(
                    *turn,
                    fault,
                    &error.clone().unwrap_or(format!("it exited with status {exit_code}")),
                )
                .await
            }
            Event::TurnLost { turn, reason, code }
                if cause == Some(&Event::Archived)
                    || *code == ErrorCode::InterruptedBeforeStart =>
            {
                self.cancel_run(reason).await?;
                self.answer_for(*turn, "This attempt was cancelled.").await
            }
            Event::TurnLost { turn, reason, .. } => {
                self.fail(*turn, fault_of_loss(progress, reason), reason).await
            }
            _ => Ok(()),
        }
    }

    async fn fail(&mut self, turn: u32, fault: Fault, reason: &str) -> Result<()> {
        let fault = if self.session.progress.limit.is_some() { Fault::Limit } else { fault };
        let pause = self.settle_run(Some((fault, reason))).await?;
        // A pull request may be public, so the reason stays in the session.
        self.answer_for(turn, "This attempt failed. The session says why.").await?;
        self.tell(WebhookEvent::Failed, format!("{:.*}{pause}", MAX_MESSAGE - pause.len(), reason))
            .await
    }

    async fn deny(&mut self, Prompt { request_id, tool, .. }: &Prompt) -> Result<()> {
        let message = "Nobody attends this run, so what was not approved beforehand is denied. Go on without it, and say so.";
        let answer = Answer {
            request_id: request_id.clone(),
            allow: false,
            message: Some(message.into()),
            answers: Default::default(),
        };
        self.append_one(Event::Answer(answer)).await?;
        let tool = format!("{tool:.200}");
        let message = format!(
            "{tool} is denied, because nobody attends this turn. To approve it beforehand: --allowed-tools"
        );
        self.append_one(Event::Notice { message }).await?;
        let noted = self.amend_run(|run| {
            let is_new =
                run.denied_tools.len() < MAX_DENIED_TOOLS && !run.denied_tools.contains(&tool);
            run.denied_tools.push(tool);
            is_new
        });
        noted.await.map(drop)
    }

    pub(crate) async fn tell(&mut self, event_type: WebhookEvent, message: String) -> Result<()> {
        let session = &self.session;
        let notification = Notification {
            event_type,
            time: Timestamp::now(),
            session_id: Some(session.id.clone()),
            url: None,
            routine_id: session.plan.routine.clone(),
            title: session.title.clone(),
            message: format!("{message:.MAX_MESSAGE$}"),
            pull_request: session.pull_requests().next().map(|(_, url)| url),
            cost_usd: session.usage.cost_usd,
        };
        if crate::automation::notify(
            &mut self.transaction,
            &session.owner,
            &notification,
            session.progress.is_unattended(),
        )
        .await?
        {
            self.topics.push(Topic::Chore(Chore::Notifications));
        }
        Ok(())
    }
}

fn fault_of_loss(progress: &Progress, reason: &str) -> Fault {
    match progress.steps.iter().find(|step| step.status == StepStatus::Failed).map(|step| step.name)
    {
        Some(StepName::Checkout | StepName::Setup) => Fault::Setup,
        Some(StepName::Agent) if reason.starts_with("the start script") => Fault::Setup,
        _ => Fault::Berth,
    }
}
