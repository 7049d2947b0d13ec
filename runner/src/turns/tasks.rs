//! The slow work that the turn machine asks for: git before and after the agent, and checkpoints.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use berth_protocol::ErrorCode;
use berth_protocol::event::{Event, TurnOutcome};
use berth_protocol::session::NewRepository;
use berth_protocol::trigger::Source;
use berth_work::{Operation, Pending, Problem};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::delivery::{Delivery, Purpose};
use super::description::{Description, question};
use super::machine::{Cancellations, CheckpointError, Input, Stored, Task, UserMessage};
use crate::agent::Message;
use crate::error::{Result, RunnerError};
use crate::git::{GitHelper, add_repository};
use crate::machine::Machine;
use crate::session::checkpoint::{Checkpointer, Trigger, failure_event};
use crate::session::{Session, attachments};
use crate::signal::Signal;

/// How many times in one turn the agent is asked to fix what prevents its work from being pushed.
const MAX_FIXES: u32 = 3;

const DESCRIPTION_TIMEOUT: Duration = Duration::from_secs(120);

/// How long a checkpoint may continue after an interrupt. Most finish in this time, and their turn
/// with them.
const CANCEL_GRACE: Duration = Duration::from_secs(3);

/// A checkpoint is announced only after this long, so that a quick one costs no extra report.
const SLOW_CHECKPOINT: Duration = Duration::from_secs(1);

/// How long after a failed checkpoint the end of its machine may become known.
const CRASH_DETECTION_DELAY: Duration = Duration::from_millis(100);

const FIX_PROMPT: &str = "Your work could not be committed and pushed. The reason is in the data \
                          that came with this message. Fix its cause. Do not turn off or bypass a \
                          hook, and do not discard anyone else's changes. When you finish, your \
                          work is committed and pushed again.";

pub(super) enum TaskOutput {
    Done(Input),
    /// Ask the agent these side questions, and pass its answers to [`Tasks::push`].
    NeedsDescriptions(Vec<String>, PendingPush),
}

/// A turn whose work is about to be pushed.
pub(super) struct PendingPush {
    purpose: Purpose,
    outcome: TurnOutcome,
    checkouts: Vec<Pending>,
    problems: Vec<Problem>,
}

/// What is remembered between the tasks of one turn.
#[derive(Default)]
struct TurnProgress {
    /// `None` if the turn's work is not pushed.
    purpose: Option<Purpose>,
    /// The agent's reply to the user's message, while it is fixing a push.
    first_reply: Option<String>,
    fixes: u32,
    last_push_error: Option<String>,
}

pub(super) struct Tasks<'a> {
    session: &'a Session<'a>,
    machine: &'a Machine,
    /// Whether the agent can be asked to describe and fix its work.
    has_model: bool,
    checkpointer: Checkpointer<'a>,
    delivery: Delivery<'a>,
    turn: Mutex<TurnProgress>,
    cancel_checkpoint: Signal,
    cancel_exports: Signal,
}

impl<'a> Tasks<'a> {
    pub(super) fn new(session: &'a Session<'a>, machine: &'a Machine, has_model: bool) -> Self {
        Self {
            session,
            machine,
            has_model,
            checkpointer: Checkpointer::new(session, machine),
            delivery: Delivery::new(GitHelper { session, machine }),
            turn: Mutex::default(),
            cancel_checkpoint: Signal::default(),
            cancel_exports: Signal::default(),
        }
    }

    pub(super) fn set_cancellations(&self, cancel: Cancellations) {
        self.delivery.interrupted.set(cancel.git);
        self.cancel_checkpoint.set(cancel.checkpoint);
        self.cancel_exports.set(cancel.exports);
    }

    pub(super) async fn exports_cancelled(&self) {
        self.cancel_exports.wait().await
    }

    pub(super) async fn run(&self, task: Task) -> TaskOutput {
        match task {
            Task::StoreStart(turn) => {
                // Before the turn starts, so that the server knows that the agent was told.
                self.search_for_changes().await;
                self.session.visitors.note_agent_at_work();
                let start = self.session.reporter.start_turn(turn).await;
                TaskOutput::Done(start.map_or(Input::Withdrawn, Input::StartStored))
            }
            Task::Prepare(message) => self.prepare(message).await,
            Task::Deliver(outcome) => self.deliver(outcome).await,
            Task::Checkpoint(trigger) => {
                self.search_for_changes().await;
                // Services keep running, in case the checkpoint fails and the session stays.
                let had_services = trigger == Trigger::Release && self.machine.has_services().await;
                TaskOutput::Done(Input::Checkpointed(match self.checkpoint(trigger).await {
                    Ok(()) => Ok(Stored { had_services }),
                    Err(error) => Err(CheckpointError {
                        cause: error.to_string(),
                        is_refused: self.checkpointer.is_refused().await,
                    }),
                }))
            }
        }
    }

    async fn search_for_changes(&self) {
        self.session.visitors.search_for_changes(self.session, self.machine).await;
    }

    async fn prepare(&self, message: UserMessage) -> TaskOutput {
        let UserMessage { turn, text, origin, stdin, attachments } = message;
        if let Some(request) = origin.as_ref().and_then(|origin| origin.repository.clone()) {
            return TaskOutput::Done(Input::Delivered(self.add_repository(turn, *request).await));
        }
        let source = origin.as_ref().map(|origin| origin.source);
        let purpose = self.delivery.start_turn(source);
        *self.turn() = TurnProgress { purpose, ..TurnProgress::default() };
        if source == Some(Source::PullRequest) {
            // `berth session pr` has no part for the agent.
            let options = origin.and_then(|origin| origin.pull_request).unwrap_or_default();
            self.session.set_pull_request_options(options);
            return self.deliver(TurnOutcome { turn, ..TurnOutcome::default() }).await;
        }
        // The first turn's checkouts have just been made.
        if turn > 1 {
            self.delivery.sync().await;
        }
        let attached = tokio::select! {
            attached = attachments::write(self.session, self.machine, attachments) => attached,
            () = self.delivery.interrupted.wait() => Ok(None),
        };
        let data = origin.and_then(|origin| origin.text);
        match attached {
            Ok(attached) => {
                self.ask_agent(Message { text, data, stdin, attached, notices: Vec::new() })
            }
            Err(error) => {
                let mut error = format!("cannot store the message's attachments: {error}");
                if let Some(limit) = self.machine.instance.exceeded_limits().await {
                    error = format!("{error}\n{}", limit.message);
                }
                TaskOutput::Done(Input::Delivered(TurnOutcome {
                    turn,
                    exit_code: TurnOutcome::BERTH_FAILED,
                    error: Some(error),
                    code: Some(ErrorCode::AttachmentFailed),
                    ..TurnOutcome::default()
                }))
            }
        }
    }

    async fn add_repository(&self, turn: u32, request: NewRepository) -> TurnOutcome {
        let interrupted = &self.delivery.interrupted;
        let outcome = TurnOutcome { turn, ..TurnOutcome::default() };
        match add_repository::clone(self.session, self.machine, request, interrupted.wait()).await {
            Ok(checkout) => {
                // A plan must not name a checkout that a crash would lose. If this fails, the
                // turn's own checkpoint reports why.
                let _ = self.checkpoint(Trigger::Interim).await;
                self.delivery.attach(checkout).await;
                outcome
            }
            Err(error) => {
                let (exit_code, code) = match interrupted.is_set() {
                    true => (TurnOutcome::INTERRUPTED, ErrorCode::Interrupted),
                    false => (1, ErrorCode::CheckoutFailed),
                };
                TurnOutcome {
                    exit_code,
                    code: Some(code),
                    error: Some(error.to_string()),
                    ..outcome
                }
            }
        }
    }

    fn ask_agent(&self, message: Message) -> TaskOutput {
        // The agent will not get an interrupted message, so the notices wait for the next one.
        let is_interrupted = self.delivery.interrupted.is_set();
        let mut notices = Vec::new();
        if !is_interrupted {
            notices = self.delivery.take_notices();
            notices.extend(self.session.visitors.take_notice());
        }
        TaskOutput::Done(Input::NeedsAgent(Message { notices, ..message }))
    }

    /// The agent has finished its part.
    async fn deliver(&self, mut outcome: TurnOutcome) -> TaskOutput {
        self.explain_failure(&mut outcome).await;
        let (purpose, first_reply, last_error) = {
            let mut turn = self.turn();
            (turn.purpose, turn.first_reply.take(), turn.last_push_error.clone())
        };
        if let Some(first) = first_reply {
            let both = format!("{first}\n\n{}", outcome.reply.unwrap_or_default());
            outcome.reply = Some(both.trim_end().into());
        }
        self.delivery.restore_overwritten_commits().await;
        let Some(purpose) = purpose.filter(|_| outcome.exit_code == 0) else {
            return TaskOutput::Done(Input::Delivered(outcome));
        };
        let found = self.delivery.inspect(purpose).await;
        if !found.pending.is_empty() {
            // Git hooks can take minutes, and a crash during them must not lose the turn's files.
            // If this fails, the turn's own checkpoint reports why.
            let _ = self.checkpoint(Trigger::Interim).await;
        }
        let push =
            PendingPush { purpose, outcome, checkouts: found.pending, problems: found.problems };
        if !self.has_model || !push.checkouts.iter().any(super::delivery::has_work) {
            return self.push(push, Vec::new()).await;
        }
        let notices = self.delivery.notices();
        let ask = |checkout| question(checkout, &notices, last_error.as_deref());
        TaskOutput::NeedsDescriptions(push.checkouts.iter().map(ask).collect(), push)
    }

    /// `answers` has the agent's description of each checkout's work, if it was asked.
    pub(super) async fn push(
        &self,
        PendingPush { purpose, outcome, checkouts, mut problems }: PendingPush,
        answers: Vec<oneshot::Receiver<String>>,
    ) -> TaskOutput {
        let mut answers = answers.into_iter();
        let mut described = Vec::new();
        for checkout in checkouts {
            let mut description = Description::parse(&self.wait_for_answer(answers.next()).await);
            // For a first pull request with no template, the agent's reply is the next best body.
            if description.body.is_none()
                && checkout.commits.is_empty()
                && checkout.template.is_none()
            {
                description.body = outcome.reply.clone();
            }
            described.push((checkout, description));
        }
        problems.extend(self.delivery.push(purpose, described).await);
        if !problems.is_empty() {
            return self.handle_push_problems(outcome, &problems).await;
        }
        if purpose != Purpose::Fix && !self.delivery.has_had_work() {
            self.session.reporter.notice("There is no new work, so nothing was pushed.").await;
        }
        TaskOutput::Done(Input::Delivered(outcome))
    }

    /// Asks the agent to fix them if it can, and otherwise fails the turn.
    async fn handle_push_problems(&self, outcome: TurnOutcome, problems: &[Problem]) -> TaskOutput {
        let messages: Vec<_> =
            problems.iter().map(|problem| format!("{:.10000}", problem.message)).collect();
        let messages = messages.join("\n");
        let can_fix = self.has_model
            && problems.iter().any(|problem| problem.fixable)
            && self.turn().fixes < MAX_FIXES
            && !self.delivery.interrupted.is_set();
        if can_fix {
            let summary = messages.lines().next().unwrap_or_default().trim_end_matches(':');
            let notice = format!("Not pushed yet: {summary}. The agent is asked to fix that.");
            self.session.reporter.notice(notice).await;
            let mut turn = self.turn();
            turn.first_reply = outcome.reply;
            turn.fixes += 1;
            turn.last_push_error = Some(messages.clone());
            let (text, data) = (FIX_PROMPT.into(), Some(messages));
            return self.ask_agent(Message { text, data, ..Message::default() });
        }
        let is_agents_fault = problems.iter().all(|problem| problem.fixable);
        let advice = "The work is kept in the session. The next turn that succeeds pushes it, as \
                      does `berth session pr`.";
        let is_interrupted = self.delivery.interrupted.is_set();
        TaskOutput::Done(Input::Delivered(TurnOutcome {
            exit_code: if is_agents_fault { 1 } else { TurnOutcome::BERTH_FAILED },
            error: Some(format!("{messages}\n{advice}")),
            code: Some(if is_interrupted { ErrorCode::Interrupted } else { ErrorCode::PushFailed }),
            ..outcome
        }))
    }

    /// Returns an empty string if the agent gives no answer.
    async fn wait_for_answer(&self, answer: Option<oneshot::Receiver<String>>) -> String {
        let Some(answer) = answer else { return String::new() };
        tokio::select! {
            answer = answer => answer.unwrap_or_default(),
            _ = timeout(DESCRIPTION_TIMEOUT, self.delivery.interrupted.wait()) => String::new(),
        }
    }

    /// Adds a notice if the machine has hit a resource limit.
    pub(super) async fn report_limits(&self) {
        if let Some(limit) = self.machine.instance.exceeded_limits().await {
            self.session.reporter.notice(limit.message).await;
        }
    }

    /// If a turn failed with no error of its own, a limit that it hit becomes its error.
    async fn explain_failure(&self, outcome: &mut TurnOutcome) {
        if outcome.exit_code == 0 || outcome.error.is_some() {
            self.report_limits().await;
        } else if let Some(limit) = self.machine.instance.exceeded_limits().await {
            outcome.error = Some(limit.message);
            outcome.code = Some(limit.code);
        }
    }

    async fn checkpoint(&self, trigger: Trigger) -> Result<()> {
        let announce = async {
            tokio::time::sleep(SLOW_CHECKPOINT).await;
            self.session.reporter.send(Event::Checkpointing).await;
            std::future::pending::<std::convert::Infallible>().await
        };
        tokio::select! {
            saved = self.checkpointer.save(trigger) => self.with_crash_cause(saved).await,
            never = announce => match never {},
            () = self.cancel_checkpoint.wait_with_grace(CANCEL_GRACE) => {
                Err(RunnerError::new("the checkpoint was interrupted"))
            }
        }
    }

    /// After a crash, the crash is the cause to report, and not the broken socket that it left.
    async fn with_crash_cause(&self, saved: Result<()>) -> Result<()> {
        let instance = &self.machine.instance;
        if saved.is_err()
            && timeout(CRASH_DETECTION_DELAY, instance.ended()).await.is_ok()
            && let Some(cause) = instance.crash_cause().await
        {
            return Err(RunnerError::new(cause));
        }
        saved
    }

    /// Stops the services, so that they write their data, and takes the final checkpoint.
    ///
    /// With `is_quiet`, only services can be writing in the checkouts. What they write as they stop
    /// is then recorded as theirs, and not as the session's work.
    ///
    /// Returns whether the files are stored.
    pub(super) async fn store_before_exit(&self, is_quiet: bool) -> bool {
        let (session, machine) = (self.session, self.machine);
        let git = GitHelper { session, machine };
        self.search_for_changes().await;
        let is_recording = is_quiet
            && session.plan.environment.start_script.is_some()
            && machine.has_services().await
            && git.record(Operation::BeforeScript).await.is_ok();
        machine.stop_services(session).await;
        if is_recording && let Err(error) = git.record(Operation::AfterScript).await {
            session.reporter.notice(format!("While the services stopped, berth {error}")).await;
        }
        let saved = self.with_crash_cause(self.checkpointer.save_final().await).await;
        if let Err(error) = &saved {
            let consequence = "What changed since the last checkpoint is lost";
            session.reporter.send(failure_event(&error.to_string(), consequence)).await;
        }
        saved.is_ok()
    }

    fn turn(&self) -> MutexGuard<'_, TurnProgress> {
        self.turn.lock().expect("the lock is not poisoned")
    }
}
