//! The side effects of a session's event on its run, its auto-fix and its owner's webhooks. They
//! are stored in the same transaction as the event.

use berth_protocol::ErrorCode;
use berth_protocol::event::{Event, TurnOutcome};
use berth_protocol::routine::Fault;
use berth_protocol::session::{Answer, Prompt, Step, StepName, StepStatus};
use berth_protocol::webhook::WebhookEvent;

use super::log::Log;
use crate::automation::MAX_NOTIFICATION_CHARS;
use crate::infra::error::Result;

const MAX_DENIED_TOOLS: usize = 100;

impl Log<'_> {
    /// Applies the effects of an event that was just appended.
    pub(super) async fn apply_effects(&mut self, event: &Event) -> Result<()> {
        self.update_repositories(event).await?;
        // Auto-fix's limit on cost applies only in its own turns.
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
            Event::Prompt(prompt) if progress.is_unattended() => self.deny_prompt(prompt).await,
            Event::Prompt(prompt) => {
                self.notify_owner(
                    WebhookEvent::NeedsInput,
                    None,
                    format!("The agent asks to use {}.", prompt.tool),
                )
                .await
            }
            Event::PullRequest { url, repository }
                if *repository == 0 || progress.pull_request.is_none() =>
            {
                self.update_run(|run| run.pull_request.replace(url.clone()).is_none())
                    .await
                    .map(drop)
            }
            Event::TurnFinished(TurnOutcome { turn, exit_code: 0, reply, .. }) => {
                let reply = reply.clone().unwrap_or("The turn has finished.".into());
                self.finish_run(None).await?;
                self.record_auto_fix_reply(*turn, &reply).await?;
                self.notify_owner(WebhookEvent::Finished, None, reply).await
            }
            Event::TurnFinished(TurnOutcome { turn, exit_code, error, code, .. }) => {
                let fault = if *exit_code == TurnOutcome::BERTH_FAILED && error.is_some() {
                    Fault::Berth
                } else {
                    Fault::Agent
                };
                self.record_failure(
                    *turn,
                    fault,
                    code.unwrap_or_default(),
                    &error.clone().unwrap_or(format!("the turn exited with status {exit_code}")),
                )
                .await
            }
            Event::TurnLost {
                turn,
                reason,
                code: code @ (ErrorCode::SessionArchived | ErrorCode::InterruptedBeforeStart),
            } => {
                self.cancel_run(*code, reason).await?;
                self.record_auto_fix_reply(*turn, "This attempt was cancelled.").await
            }
            Event::TurnLost { turn, reason, code } => {
                self.record_failure(*turn, fault_of_loss(&progress.steps, *code), *code, reason)
                    .await
            }
            _ => Ok(()),
        }
    }

    /// Records a failed turn in its run and its auto-fix, and notifies the owner.
    async fn record_failure(
        &mut self,
        turn: u32,
        fault: Fault,
        code: ErrorCode,
        reason: &str,
    ) -> Result<()> {
        let fault = if self.session.progress.limit.is_some() { Fault::Limit } else { fault };
        let pause = self.finish_run(Some((fault, code, reason))).await?;
        // A pull request may be public, so the reason stays in the session.
        self.record_auto_fix_reply(turn, "This attempt failed. The session says why.").await?;
        self.notify_owner(
            WebhookEvent::Failed,
            Some(code),
            format!("{:.*}{pause}", MAX_NOTIFICATION_CHARS - pause.len(), reason),
        )
        .await
    }

    /// Denies a prompt that nobody is there to answer.
    async fn deny_prompt(&mut self, Prompt { request_id, tool, .. }: &Prompt) -> Result<()> {
        let message = "Nobody attends this run, so what was not approved beforehand is denied. Go \
                       on without it, and say so.";
        let answer = Answer {
            request_id: request_id.clone(),
            allow: false,
            message: Some(message.into()),
            answers: Default::default(),
        };
        self.append_raw(Event::Answer(answer)).await?;
        let tool = format!("{tool:.200}");
        let flag = if self.session.plan.agent.takes_allowed_tools() {
            "--allowed-tools"
        } else {
            "--permission-mode bypassPermissions"
        };
        let message = format!(
            "{tool} is denied, because nobody attends this turn. To approve it beforehand, use \
             {flag}"
        );
        self.append_raw(Event::Notice { message }).await?;
        let recorded = self.update_run(|run| {
            let is_new =
                run.denied_tools.len() < MAX_DENIED_TOOLS && !run.denied_tools.contains(&tool);
            run.denied_tools.push(tool);
            is_new
        });
        recorded.await.map(drop)
    }
}

/// Whose fault a lost turn is: the environment's checkout and scripts, or else berth's.
fn fault_of_loss(steps: &[Step], code: ErrorCode) -> Fault {
    // A start goes on after a detected install has failed.
    let failed_step = steps.last().filter(|step| step.status == StepStatus::Failed);
    match (code, failed_step.map(|step| step.name)) {
        (
            ErrorCode::CheckoutFailed
            | ErrorCode::SetupScriptFailed
            | ErrorCode::StartScriptFailed
            | ErrorCode::DevcontainerCommandFailed,
            _,
        ) => Fault::Setup,
        // These steps can also fail with another code, such as `out_of_memory`.
        (_, Some(StepName::Checkout | StepName::Setup)) => Fault::Setup,
        _ => Fault::Berth,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_turns_code_decides_whose_fault_it_is() {
        assert_eq!(fault_of_loss(&[], ErrorCode::StartScriptFailed), Fault::Setup);
        assert_eq!(fault_of_loss(&[], ErrorCode::CheckoutFailed), Fault::Setup);
        assert_eq!(fault_of_loss(&[], ErrorCode::AgentStartFailed), Fault::Berth);
        assert_eq!(fault_of_loss(&[], ErrorCode::RunnerLost), Fault::Berth);
    }
}
