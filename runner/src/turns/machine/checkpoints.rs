//! What the turn machine does when a checkpoint succeeds or fails.

use std::time::Duration;

use berth_protocol::ErrorCode;
use berth_protocol::event::{Event, TurnOutcome};
use tokio::time::Instant;

use super::{CheckpointError, Effect, Exit, Phase, Stored, Task, TurnMachine};
use crate::session::checkpoint::{Trigger, failure_event};
use crate::session::stop::StopReason;

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

/// A turn that has run, and finishes when its files are stored.
#[derive(Debug)]
pub(super) struct TurnCheckpoint {
    outcome: TurnOutcome,
    /// Present between a failed attempt and the next.
    retry_at: Option<Instant>,
    retry_delay: Duration,
    /// Why the latest attempt failed.
    last_cause: Option<String>,
}

impl TurnMachine {
    pub(super) fn store_turn(&mut self, mut outcome: TurnOutcome) {
        // Stopping the session cancels git just as an interrupt does, but nobody asked for that.
        if let Some(exit) = &self.exit
            && outcome.code == Some(ErrorCode::Interrupted)
            && !self.is_interrupted
        {
            outcome.code = Some(match exit.reason {
                StopReason::Archived => ErrorCode::SessionArchived,
                _ => ErrorCode::SandboxStopped,
            });
            let error = outcome.error.unwrap_or_default();
            outcome.error =
                Some(format!("the session stopped during the turn: {}\n{error}", exit.reason));
        }
        let checkpoint = TurnCheckpoint {
            outcome,
            retry_at: None,
            retry_delay: FIRST_RETRY_DELAY,
            last_cause: None,
        };
        self.start_task(
            Phase::Checkpoint(checkpoint),
            Task::Checkpoint(Trigger::TurnEnd(self.turn)),
        );
    }

    pub(super) fn on_checkpoint(&mut self, result: Result<Stored, CheckpointError>) {
        match (std::mem::replace(&mut self.phase, Phase::Idle), result) {
            (Phase::Checkpoint(turn), Ok(_)) => self.report(Event::TurnFinished(turn.outcome)),
            (Phase::Checkpoint(turn), Err(error)) if error.is_refused => {
                self.fail_turn(turn.outcome, &error.cause)
            }
            (Phase::Checkpoint(turn), Err(error)) => self.schedule_retry(turn, error.cause),
            // The final checkpoint follows, and has the last word.
            (Phase::InterimCheckpoint | Phase::ReleaseCheckpoint, _) if self.exit.is_some() => {}
            (Phase::InterimCheckpoint, Ok(_)) => {}
            (Phase::InterimCheckpoint, Err(error)) => {
                self.report(failure_event(&error.cause, "The next checkpoint will include them"))
            }
            (Phase::ReleaseCheckpoint, Ok(stored)) => self.leave_if_still_idle(stored),
            (Phase::ReleaseCheckpoint, Err(error)) => {
                self.report(failure_event(&error.cause, "The session keeps its sandbox"));
                self.release = None;
                // So that neither the idle timeout nor a waiting session asks again at once.
                self.activity_since = self.context.now + MAX_RETRY_DELAY;
            }
            (phase, _) => unreachable!("no checkpoint runs in {phase:?}"),
        }
    }

    pub(super) fn retry_time(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Checkpoint(turn) => turn.retry_at,
            _ => None,
        }
    }

    pub(super) fn retry_checkpoint_if_due(&mut self) {
        let now = self.context.now;
        if let Phase::Checkpoint(turn) = &mut self.phase
            && turn.retry_at.take_if(|at| *at <= now).is_some()
        {
            self.effects.push(Effect::StartTask(Task::Checkpoint(Trigger::TurnEnd(self.turn))));
        }
    }

    /// An interrupted turn gets one attempt at its checkpoint, and no retry.
    pub(super) fn give_up_turn_if_interrupted(&mut self) {
        if self.cancel.git
            && let Phase::Checkpoint(TurnCheckpoint {
                retry_at: Some(_),
                last_cause: Some(cause),
                ..
            }) = &self.phase
        {
            let reason = not_stored(cause);
            self.phase = Phase::Idle;
            let code = ErrorCode::CheckpointFailed;
            self.report(Event::TurnLost { turn: self.turn, reason, code });
        }
    }

    /// Retrying would not help, and the user needs another turn to remove the files.
    fn fail_turn(&mut self, mut outcome: TurnOutcome, cause: &str) {
        let advice = "They are still in the sandbox, and the next turn can remove some";
        self.report(failure_event(cause, advice));
        if outcome.exit_code == 0 {
            outcome.exit_code = TurnOutcome::BERTH_FAILED;
        }
        if outcome.error.is_none() {
            outcome.error = Some(not_stored(cause));
            outcome.code = Some(ErrorCode::CheckpointFailed);
        }
        self.report(Event::TurnFinished(outcome));
    }

    fn schedule_retry(&mut self, mut turn: TurnCheckpoint, cause: String) {
        if self.cancel.git {
            let advice = "They are still in the sandbox, and go into the next checkpoint";
            self.report(failure_event(&cause, advice));
        } else if turn.last_cause.as_ref() != Some(&cause) {
            let advice = "berth keeps trying, and the turn finishes when it succeeds. To give up \
                          the turn, interrupt it";
            self.report(failure_event(&cause, advice));
        }
        turn.last_cause = Some(cause);
        turn.retry_at = Some(self.context.now + turn.retry_delay);
        turn.retry_delay = (turn.retry_delay * 2).min(MAX_RETRY_DELAY);
        self.phase = Phase::Checkpoint(turn);
    }

    /// A message or an export that came during the checkpoint goes first.
    fn leave_if_still_idle(&mut self, stored: Stored) {
        if self.running_exports == 0
            && !self.can_start_turn()
            && let Some(reason) = self.release.clone()
        {
            let is_quiet = !self.context.agent.is_working && self.context.visits.writers == 0;
            let needs_checkpoint =
                stored.had_services || self.has_unsaved_work || self.has_unsaved_visit();
            self.exit = Some(Exit { reason, needs_checkpoint, is_quiet });
            self.effects.push(Effect::StopAgent);
        }
    }

    fn report(&mut self, event: Event) {
        self.effects.push(Effect::Report(event));
    }
}

fn not_stored(cause: &str) -> String {
    format!("the turn ran, and its files could not be stored: {cause}")
}
