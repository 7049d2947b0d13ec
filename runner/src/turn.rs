//! berth's own parts of a turn: updating the checkouts before the agent's part, and after it
//! delivering the work and storing the files.

use berth_protocol::{ErrorCode, Failure};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use berth_protocol::event::{Event, TurnOutcome};
use berth_protocol::trigger::{Origin, Source};
use berth_work::{Operation, Pending, Problem};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use crate::agent::{Message, NOT_RUN};
use crate::checkpoint::{Occasion, Saver};
use crate::delivery::{Delivery, Description, Purpose, question};
use crate::error::RunnerError;
use crate::machine::{Body, Machine};
use crate::session::Session;
use crate::work::Work;

pub(crate) const MAX_RETRY_PAUSE: Duration = Duration::from_secs(30);

/// How often in one turn the agent is asked to fix what keeps its work from being pushed.
const MAX_FIXES: u32 = 3;

const DESCRIPTION_TIMEOUT: Duration = Duration::from_secs(120);

/// How long a checkpoint may go on after an interrupt. Most finish within it, and their turn with
/// them.
const CANCEL_GRACE: Duration = Duration::from_secs(3);

/// How long after a failed checkpoint the end of its sandbox may become known.
const DEATH_NOTICE: Duration = Duration::from_millis(100);

const FIX_PROMPT: &str = "Your work could not be committed and pushed. The reason is in the data that came with this \
    message. Fix its cause. Do not turn off or bypass a hook, and do not discard anyone else's changes. When you finish, \
    your work is committed and pushed again.";

/// A turn that has started.
#[derive(Default)]
pub(crate) struct Turn {
    pub(crate) number: u32,
    purpose: Option<Purpose>,
    /// Whether the agent can be asked to fix and to describe its work. The shell cannot.
    has_model: bool,
    /// The agent's answer to the message itself, while it is fixing something.
    first_reply: Option<String>,
    fixes: u32,
    last_refusal: Option<String>,
}

/// What the agent is needed for next.
pub(crate) enum Next {
    Nothing,
    /// Give it a message.
    Message(Turn, Message),
    /// Ask it these questions aside, and pass its answers to [`Turns::push`].
    Questions(Vec<String>, Box<Ending>),
    /// The files are stored, so the sandbox may go. If it had services, they may have written more
    /// since.
    Leave {
        had_services: bool,
    },
    /// They could not be.
    Stay,
}

/// A turn whose work is about to be pushed.
pub(crate) struct Ending {
    turn: Turn,
    outcome: TurnOutcome,
    pending: Vec<Pending>,
    problems: Vec<Problem>,
}

pub(crate) struct Turns<'a> {
    session: &'a Session<'a>,
    machine: &'a Machine,
    saver: Saver<'a>,
    delivery: Delivery<'a>,
    opens_pull_request: AtomicBool,
    /// Set when berth's own part of a turn is no longer to be waited for.
    pub(crate) interrupted: watch::Sender<bool>,
    /// Set when the user no longer wants to wait for a checkpoint either.
    pub(crate) cancelled: watch::Sender<bool>,
}

impl<'a> Turns<'a> {
    pub(crate) fn new(session: &'a Session<'a>, machine: &'a Machine) -> Self {
        let interrupted = watch::Sender::new(false);
        Self {
            session,
            machine,
            saver: Saver::new(session, machine),
            delivery: Delivery::new(Work { session, machine }, interrupted.subscribe()),
            opens_pull_request: session.plan.opens_pull_request.into(),
            interrupted,
            cancelled: watch::Sender::new(false),
        }
    }

    pub(crate) async fn start(
        &self,
        number: u32,
        message: Message,
        origin: Option<Origin>,
        has_model: bool,
    ) -> Next {
        let purpose = match origin.as_ref().map(|origin| origin.source) {
            Some(Source::PullRequest) => Some(Purpose::Asked),
            _ if self.opens_pull_request.load(Ordering::Relaxed) => Some(Purpose::PullRequest),
            Some(Source::AutoFix) => Some(Purpose::Fix),
            _ => None,
        };
        let (turn, outcome) = (
            Turn { number, purpose, has_model, ..Turn::default() },
            TurnOutcome { turn: number, ..Default::default() },
        );
        if purpose == Some(Purpose::Asked) {
            self.opens_pull_request.store(true, Ordering::Relaxed);
            self.session.set_pull_request_options(
                origin.and_then(|origin| origin.pull_request).unwrap_or_default(),
            );
            return self.end(turn, outcome).await;
        }
        // The first turn's checkouts have just been made.
        if number > 1 && !*self.interrupted.borrow() {
            self.delivery.sync().await;
        }
        if !*self.interrupted.borrow() {
            return Next::Message(
                turn,
                Message {
                    data: origin.and_then(|it| it.text),
                    news: self.delivery.take_news(),
                    ..message
                },
            );
        }
        self.finish(TurnOutcome {
            exit_code: 130,
            error: Some("the turn was interrupted".into()),
            ..outcome
        })
        .await
    }

    /// The agent has finished its part.
    pub(crate) async fn end(&self, mut turn: Turn, mut outcome: TurnOutcome) -> Next {
        self.machine.report_limits(self.session.reporter, Some(&mut outcome)).await;
        if let Some(first) = turn.first_reply.take() {
            outcome.reply =
                Some(format!("{first}\n\n{}", outcome.reply.unwrap_or_default()).trim_end().into());
        }
        self.delivery.protect().await;
        let Some(purpose) = turn.purpose.filter(|_| outcome.exit_code == 0) else {
            return self.finish(outcome).await;
        };
        let findings = self.delivery.inspect(purpose).await;
        if !findings.pending.is_empty() {
            // Hooks can take minutes, and a crash in those must not cost the turn's files. `finish`
            // reports a failure.
            let _ = self.checkpoint(Occasion::Lull).await;
        }
        let ending =
            Ending { turn, outcome, pending: findings.pending, problems: findings.problems };
        let has_something =
            |pending: &Pending| !pending.uncommitted.is_empty() || !pending.commits.is_empty();
        if !ending.turn.has_model || !ending.pending.iter().any(has_something) {
            return self.push(ending, Vec::new()).await;
        }
        let ask =
            |pending| question(pending, &self.delivery.news(), ending.turn.last_refusal.as_deref());
        Next::Questions(ending.pending.iter().map(ask).collect(), Box::new(ending))
    }

    pub(crate) async fn push(
        &self,
        ending: Ending,
        answers: Vec<oneshot::Receiver<String>>,
    ) -> Next {
        let Ending { mut turn, mut outcome, pending, mut problems } = ending;
        let (mut answers, mut described) = (answers.into_iter(), Vec::new());
        for pending in pending {
            let mut description = Description::parse(&self.await_answer(answers.next()).await);
            // For a first pull request with no template, the agent's reply is the next best thing.
            let fits = pending.commits.is_empty() && pending.template.is_none();
            description.body = description.body.or(outcome.reply.clone().filter(|_| fits));
            described.push((pending, description));
        }
        let purpose = turn.purpose.unwrap_or(Purpose::PullRequest);
        problems.extend(self.delivery.push(purpose, described).await);
        if problems.is_empty() {
            if purpose != Purpose::Fix && !self.delivery.has_had_work() {
                self.session.reporter.notice("There is no new work, so nothing was pushed.").await;
            }
            return self.finish(outcome).await;
        }
        let messages = problems
            .iter()
            .map(|problem| format!("{:.10000}", problem.message))
            .collect::<Vec<_>>()
            .join("\n");
        let is_fixable = problems.iter().any(|problem| problem.fixable);
        if is_fixable && turn.has_model && turn.fixes < MAX_FIXES && !*self.interrupted.borrow() {
            let summary = messages.lines().next().unwrap_or_default().trim_end_matches(':');
            self.session
                .reporter
                .notice(format!("Not pushed yet: {summary}. The agent is asked to fix that."))
                .await;
            (turn.first_reply, turn.fixes, turn.last_refusal) =
                (outcome.reply, turn.fixes + 1, Some(messages.clone()));
            return Next::Message(
                turn,
                Message {
                    text: FIX_PROMPT.into(),
                    data: Some(messages),
                    stdin: None,
                    news: self.delivery.take_news(),
                },
            );
        }
        outcome.exit_code =
            if problems.iter().all(|problem| problem.fixable) { 1 } else { NOT_RUN };
        let advice = "The work is kept in the session. The next turn that succeeds pushes it, as does `berth session pr`.";
        self.finish(TurnOutcome { error: Some(format!("{messages}\n{advice}")), ..outcome }).await
    }

    /// Empty if the agent gives none.
    async fn await_answer(&self, answer: Option<oneshot::Receiver<String>>) -> String {
        let (Some(answer), mut interrupted) = (answer, self.interrupted.subscribe()) else {
            return String::new();
        };
        tokio::select! {
            answer = answer => answer.unwrap_or_default(),
            _ = timeout(DESCRIPTION_TIMEOUT, interrupted.wait_for(|is| *is)) => String::new(),
        }
    }

    /// The turn counts as finished once its files are stored.
    async fn finish(&self, mut outcome: TurnOutcome) -> Next {
        let (mut pause, mut interrupted, mut told) =
            (Duration::from_millis(250), self.interrupted.subscribe(), None);
        while let Err(RunnerError(cause)) = self.checkpoint(Occasion::TurnEnd(outcome.turn)).await {
            if self.saver.is_refused().await {
                self.report_failure(
                    &cause,
                    "They are still in the sandbox, and the next turn can remove some",
                )
                .await;
                outcome.exit_code =
                    if outcome.exit_code == 0 { NOT_RUN } else { outcome.exit_code };
                outcome.error.get_or_insert(format!(
                    "the turn ran, and its files could not be stored: {cause}"
                ));
                break;
            } else if *self.cancelled.borrow() {
                self.report_failure(
                    &cause,
                    "They are still in the sandbox, and go into the next checkpoint",
                )
                .await;
            } else if told.replace(cause.clone()).as_ref() != Some(&cause) {
                let advice = "berth keeps trying, and the turn finishes when it succeeds. An interrupt gives the turn up";
                self.report_failure(&cause, advice).await;
            }
            if timeout(pause, interrupted.wait_for(|is| *is)).await.is_ok() {
                let reason = format!("the turn ran, and its files could not be stored: {cause}");
                self.session
                    .reporter
                    .send(Event::TurnLost {
                        turn: outcome.turn,
                        reason,
                        code: ErrorCode::CheckpointFailed,
                    })
                    .await;
                return Next::Nothing;
            }
            pause = (pause * 2).min(MAX_RETRY_PAUSE);
        }
        self.session.reporter.send(Event::TurnFinished(outcome)).await;
        Next::Nothing
    }

    async fn checkpoint(&self, occasion: Occasion) -> Result<(), RunnerError> {
        let mut cancelled = self.cancelled.subscribe();
        let given_up = async {
            drop(cancelled.wait_for(|is| *is).await);
            tokio::time::sleep(CANCEL_GRACE).await;
        };
        tokio::select! {
            saved = self.saver.save(occasion) => self.with_true_cause(saved).await,
            () = given_up => Err(RunnerError("the checkpoint was interrupted".into())),
        }
    }

    /// If the sandbox's supervisor has died, that is the cause, and not the socket that it left
    /// broken.
    async fn with_true_cause(&self, saved: Result<(), RunnerError>) -> Result<(), RunnerError> {
        match (&saved, &self.machine.body) {
            (Err(_), Body::Sandboxed { sandbox, .. })
                if timeout(DEATH_NOTICE, self.machine.ended()).await.is_ok() =>
            {
                sandbox.cause_of_death().await.map_or(saved, |cause| Err(RunnerError(cause)))
            }
            _ => saved,
        }
    }

    /// Work in the background has ended.
    pub(crate) async fn save_between_turns(&self) -> Next {
        if let Err(RunnerError(cause)) = self.checkpoint(Occasion::Lull).await {
            self.report_failure(&cause, "The next checkpoint will hold them").await;
        }
        Next::Nothing
    }

    /// The services run on meanwhile, so that a sandbox that has to stay keeps them.
    pub(crate) async fn save_before_leaving(&self) -> Next {
        let had_services = self.machine.has_services().await;
        let Err(RunnerError(cause)) = self.checkpoint(Occasion::Parting).await else {
            return Next::Leave { had_services };
        };
        self.report_failure(&cause, "It keeps its sandbox").await;
        Next::Stay
    }

    /// With `is_quiet`, no turn has left a job running, so all that is written in the
    /// checkouts meanwhile is the services' and no work.
    pub(crate) async fn stop_services(&self, is_quiet: bool) {
        let (session, machine) = (self.session, self.machine);
        let (work, has_services) =
            (Work { session, machine }, session.plan.environment.start_script.is_some());
        let is_recording =
            is_quiet && has_services && work.record(Operation::BeforeScript).await.is_ok();
        machine.stop_services(session).await;
        if is_recording && let Err(error) = work.record(Operation::AfterScript).await {
            session.reporter.notice(format!("While the services stopped, berth {error}")).await;
        }
    }

    /// For a sandbox that cannot be kept.
    pub(crate) async fn save_last(&self) {
        if let Err(RunnerError(failure)) = self.with_true_cause(self.saver.save_last().await).await
        {
            self.report_failure(&failure, "What changed since the last checkpoint is lost").await;
        }
    }

    async fn report_failure(&self, cause: &str, consequence: &str) {
        let message = format!("The session's files could not be stored: {cause}. {consequence}.");
        self.session
            .reporter
            .send(Event::CheckpointFailed(Failure::new(ErrorCode::CheckpointFailed, message)))
            .await;
    }
}
