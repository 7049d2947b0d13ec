//! The turn machine: every decision about a running session, with no I/O and no clock.
//!
//! [`TurnMachine::step`] takes one [`Input`] and returns the [`Effect`]s that follow. A turn passes
//! through these phases:
//!
//! ```text
//! Idle → StoringStart → Git (prepare) → Agent ⇄ Git (deliver) → Checkpoint → Idle
//! ```
//!
//! It guarantees, for any order of inputs:
//!
//! - A message reaches the agent only after the server has stored `turn_started`. So no runner runs
//!   it again, even after a crash.
//! - The agent gets the message as the server had it at that moment: with its latest text, or not
//!   at all if it was withdrawn.
//! - Messages run one at a time, in order. One that does not run here stays in the server's queue.
//! - `turn_finished` follows the turn's checkpoint. If the server refuses that checkpoint for good,
//!   the turn is reported as failed.
//! - The session does not leave with files that it has not tried to store. That includes what a
//!   person changes through the tunnel.
//!
//! A lost lease is not an input, because it drops the machine. `simulation` checks that too.

mod checkpoints;
mod interface;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod visits;

use std::collections::VecDeque;

use berth_protocol::ErrorCode;
use berth_protocol::event::{Event, TurnOutcome};
use berth_protocol::lease::TurnStart;
use berth_protocol::session::State;
use tokio::time::Instant;

use self::checkpoints::TurnCheckpoint;
pub(super) use self::interface::{
    Cancellations, CheckpointError, Context, Effect, Exit, Input, Stored, Task, UserMessage,
};
use super::deadlines::{Activity, Deadlines};
use crate::agent::Message;
use crate::session::checkpoint::Trigger;
use crate::session::stop::StopReason;

#[derive(Debug)]
enum Phase {
    Idle,
    /// Waiting for the server to store that this message's turn has started.
    StoringStart(UserMessage),
    /// berth is running git, before or after the agent's part of a turn.
    Git,
    Agent,
    /// The turn's files are being stored.
    Checkpoint(TurnCheckpoint),
    /// Between turns, the files that background work changed are being stored.
    InterimCheckpoint,
    /// The files are being stored so that the session can leave.
    ReleaseCheckpoint,
    Exited,
}

pub(super) struct TurnMachine {
    deadlines: Deadlines,
    /// A self-hosted runner treats the agent's process as the session, and has hooks for its end.
    stops_with_agent: bool,
    context: Context,
    phase: Phase,
    queue: VecDeque<UserMessage>,
    /// The latest turn to start on this runner, or 0.
    turn: u32,
    /// A later turn that an interrupt named before it started.
    interrupted_early: Option<u32>,
    /// Whether the user or a limit has interrupted the latest turn.
    is_interrupted: bool,
    cancel: Cancellations,
    running_exports: usize,
    /// Whether background work has ended since the latest checkpoint began.
    has_unsaved_work: bool,
    /// When a person first used a stream that can change files, after the latest checkpoint began.
    unsaved_since: Option<Instant>,
    /// Why the session should leave once it is idle. It stays if its files cannot be stored.
    release: Option<StopReason>,
    /// Set when it must leave whatever happens. Only the running task is then waited for.
    exit: Option<Exit>,
    activity: Activity,
    /// What `activity` would be with no export running.
    own_activity: Activity,
    /// When `own_activity` began. So reading a session's files does not put off its suspension.
    activity_since: Instant,
    /// Until when the agent counts as working because it is about to read a task's result.
    follow_up_deadline: Option<Instant>,
    has_reported_jobs: bool,
    effects: Vec<Effect>,
}

impl TurnMachine {
    pub(super) fn new(deadlines: Deadlines, stops_with_agent: bool, context: Context) -> Self {
        Self {
            deadlines,
            stops_with_agent,
            context,
            phase: Phase::Idle,
            queue: VecDeque::new(),
            turn: 0,
            interrupted_early: None,
            is_interrupted: false,
            cancel: Cancellations::default(),
            running_exports: 0,
            has_unsaved_work: false,
            unsaved_since: None,
            release: None,
            exit: None,
            activity: Activity::Busy,
            own_activity: Activity::Busy,
            activity_since: context.now,
            follow_up_deadline: None,
            has_reported_jobs: false,
            effects: Vec::new(),
        }
    }

    pub(super) fn step(&mut self, input: Input, context: Context) -> Vec<Effect> {
        let before = std::mem::replace(&mut self.context, context);
        self.on_visits(before.visits);
        if before.agent.is_working && !context.agent.is_working {
            self.on_background_work_ended();
        }
        match input {
            Input::Refresh => {}
            Input::Timer => self.on_timer(),
            Input::Inbox(event) => self.on_inbox(event),
            Input::Agent(event) => self.on_agent_event(event),
            Input::StartStored(start) => self.on_start_stored(start),
            Input::Withdrawn => self.phase = Phase::Idle,
            Input::NeedsAgent(message) => self.on_needs_agent(message),
            Input::Delivered(outcome) => self.store_turn(outcome),
            Input::Checkpointed(result) => self.on_checkpoint(result),
            Input::ExportDone => self.running_exports -= 1,
            Input::Evicted => self.release = Some(StopReason::Evicted),
            Input::MachineEnded(reason) => self.stop(reason),
        }
        self.advance();
        std::mem::take(&mut self.effects)
    }

    pub(super) fn cancellations(&self) -> Cancellations {
        self.cancel
    }

    /// When to send [`Input::Timer`].
    pub(super) fn next_timer(&self) -> Option<Instant> {
        if self.exit.is_some() {
            return None;
        }
        let deadline = self.deadline().map(|(at, _)| at);
        [deadline, self.awaited_follow_up(), self.retry_time(), self.save_time()]
            .into_iter()
            .flatten()
            .min()
    }

    /// From when the runner may ask for the session's slot. An export does not prevent that.
    pub(super) fn evictable_from(&self) -> Option<Instant> {
        let is_idle = matches!(self.phase, Phase::Idle)
            && self.release.is_none()
            && !self.is_working_in_background()
            && !self.context.agent.is_asking;
        is_idle.then_some(self.context.visits.evictable_from(self.activity_since))
    }

    /// Whether the session is still trying to give up its slot after [`Input::Evicted`].
    pub(super) fn is_being_evicted(&self) -> bool {
        self.release == Some(StopReason::Evicted)
    }

    fn on_inbox(&mut self, event: Event) {
        match event {
            Event::Message { turn, text, origin, stdin, attachments, .. } => {
                self.queue.push_back(UserMessage { turn, text, origin, stdin, attachments })
            }
            Event::MessageWithdrawn { turn } => self.queue.retain(|queued| queued.turn != turn),
            Event::Interrupt { turn } => self.on_interrupt(turn),
            Event::Answer(answer) => self.effects.push(Effect::AnswerAgent(answer)),
            Event::Suspend => self.release = Some(StopReason::Requested),
            Event::Yield { reason } => self.release = Some(StopReason::Preempted(reason)),
            Event::Stopping { becomes: State::Archived, .. } => self.stop(StopReason::Archived),
            Event::Stopping { reason, .. } => self.stop(StopReason::Preempted(reason)),
            Event::Export { id, export } => {
                self.running_exports += 1;
                self.effects.push(Effect::StartExport { id, export });
            }
            _ => {}
        }
    }

    /// An interrupt overtakes messages, so it may name a turn that has not arrived.
    fn on_interrupt(&mut self, turn: Option<u32>) {
        let is_in_turn = self.is_in_turn();
        match (turn, &self.phase) {
            (Some(turn), _) if turn > self.turn => {
                self.interrupted_early = Some(turn);
                // The user is waiting for that turn to end, and it is waiting for this checkpoint.
                self.cancel.checkpoint |= !is_in_turn;
            }
            (Some(turn), _) if turn < self.turn || !is_in_turn => {}
            (_, Phase::Agent) => {
                self.is_interrupted = true;
                self.effects.push(Effect::InterruptAgent);
            }
            _ if is_in_turn => {
                self.is_interrupted = true;
                self.cancel.git = true;
                // An interrupt that names no turn comes from a limit, which waits for the files.
                self.cancel.checkpoint |= turn.is_some();
            }
            _ => {
                self.cancel.checkpoint = true;
                self.cancel.exports = true;
                self.effects.push(Effect::InterruptAgent);
            }
        }
    }

    fn on_agent_event(&mut self, event: Event) {
        match event {
            Event::TurnFinished(outcome) if matches!(self.phase, Phase::Agent) => {
                self.start_task(Phase::Git, Task::Deliver(outcome))
            }
            Event::TurnFinished(_) => {}
            event => {
                if event == Event::BackgroundFinished {
                    self.on_background_work_ended();
                }
                self.effects.push(Effect::Report(event));
            }
        }
    }

    fn on_background_work_ended(&mut self) {
        // During the agent's part of a turn, the turn's own checkpoint is still to come.
        self.has_unsaved_work |= !matches!(self.phase, Phase::Agent);
    }

    fn on_start_stored(&mut self, TurnStart { text, settings }: TurnStart) {
        let Phase::StoringStart(mut message) = std::mem::replace(&mut self.phase, Phase::Git)
        else {
            unreachable!("only a starting turn stores its start");
        };
        message.text = text.unwrap_or(message.text);
        // The turn's own checkpoint will have it.
        self.has_unsaved_work = false;
        if !settings.is_empty() {
            self.effects.push(Effect::ConfigureAgent(settings));
        }
        if self.cancel.git {
            self.store_turn(self.interrupted_outcome());
        } else {
            self.effects.push(Effect::StartTask(Task::Prepare(message)));
        }
    }

    fn on_needs_agent(&mut self, message: Message) {
        if self.cancel.git {
            self.store_turn(self.interrupted_outcome());
        } else {
            self.phase = Phase::Agent;
            self.effects.push(Effect::StartAgent { turn: self.turn, message });
        }
    }

    fn interrupted_outcome(&self) -> TurnOutcome {
        TurnOutcome {
            turn: self.turn,
            exit_code: TurnOutcome::INTERRUPTED,
            error: Some("the turn was interrupted".into()),
            code: Some(ErrorCode::Interrupted),
            ..TurnOutcome::default()
        }
    }

    fn on_timer(&mut self) {
        self.retry_checkpoint_if_due();
        match self.deadline().filter(|(at, _)| *at <= self.context.now) {
            Some((_, StopReason::Idle)) if self.activity == Activity::Idle => {
                self.release = Some(StopReason::Idle)
            }
            Some((_, reason)) => self.stop(reason),
            None => {}
        }
    }

    /// Leaves as soon as the running task has ended. Even a turn that is cut short keeps its files.
    fn stop(&mut self, reason: StopReason) {
        if self.exit.is_some() {
            return;
        }
        let is_quiet = matches!(self.phase, Phase::Idle)
            && !self.context.agent.is_working
            && self.context.visits.writers == 0
            && reason != StopReason::MachineDied;
        self.exit = Some(Exit { reason, needs_checkpoint: true, is_quiet });
        self.cancel.git = true;
        self.effects.push(Effect::StopAgent);
    }

    /// Does whatever has become possible.
    fn advance(&mut self) {
        self.give_up_turn_if_interrupted();
        if matches!(self.phase, Phase::Idle) && self.exit.is_none() {
            self.start_next();
        }
        if self.exit.is_none() {
            self.update_status();
        } else if matches!(self.phase, Phase::Idle | Phase::Agent) {
            self.phase = Phase::Exited;
            self.effects.extend(self.exit.take().map(Effect::Exit));
        }
    }

    /// Chooses what an idle session does next.
    fn start_next(&mut self) {
        self.cancel.git = false;
        self.cancel.checkpoint = false;
        if let Some(status) = self.context.agent.exit_status.filter(|_| self.stops_with_agent) {
            self.stop(StopReason::AgentExited(status));
        } else if self.can_start_turn()
            && let Some(message) = self.queue.pop_front()
        {
            self.start_turn(message);
        } else if self.release.is_some() && self.running_exports == 0 {
            self.has_unsaved_work = false;
            self.start_task(Phase::ReleaseCheckpoint, Task::Checkpoint(Trigger::Release));
        } else if std::mem::take(&mut self.has_unsaved_work)
            || self.save_time().is_some_and(|at| at <= self.context.now)
        {
            self.start_task(Phase::InterimCheckpoint, Task::Checkpoint(Trigger::Interim));
        }
    }

    /// If not, any waiting messages go back to the server's queue when the session leaves.
    fn can_start_turn(&self) -> bool {
        let Context { now, stage, .. } = self.context;
        !self.queue.is_empty()
            && !matches!(self.release, Some(StopReason::Preempted(_)))
            && self.deadlines.may_start_turn(stage, self.turn == 0, now)
    }

    fn start_turn(&mut self, message: UserMessage) {
        self.turn = message.turn;
        self.is_interrupted = self.interrupted_early == Some(self.turn);
        self.cancel.git = self.is_interrupted;
        // The session is in use again, so only an explicit request to suspend it still stands.
        self.release.take_if(|reason| *reason != StopReason::Requested);
        self.start_task(Phase::StoringStart(message), Task::StoreStart(self.turn));
    }

    fn start_task(&mut self, phase: Phase, task: Task) {
        self.phase = phase;
        if matches!(task, Task::Checkpoint(_)) {
            self.unsaved_since = None;
        }
        self.effects.push(Effect::StartTask(task));
    }

    /// Updates what is derived from the phase and the agent's status.
    fn update_status(&mut self) {
        let Context { now, agent, .. } = self.context;
        let is_idle = matches!(self.phase, Phase::Idle);
        self.cancel.exports = self.running_exports > 0
            && (self.cancel.exports || (is_idle && self.release.is_some()));

        let grace = self.deadlines.timing.follow_up_grace;
        self.follow_up_deadline =
            agent.expects_follow_up.then(|| self.follow_up_deadline.unwrap_or(now + grace));
        self.report_jobs();

        let activity = if agent.is_asking {
            Activity::Asking
        } else if !is_idle {
            Activity::Busy
        } else if self.is_working_in_background() {
            Activity::InBackground
        } else {
            Activity::Idle
        };
        if activity != self.own_activity {
            self.own_activity = activity;
            self.activity_since = self.activity_since.max(now);
        }
        let is_exporting = self.running_exports > 0 && !agent.is_asking;
        let activity = if is_exporting { Activity::Busy } else { activity };
        if activity != self.activity {
            self.activity = activity;
            self.effects.push(Effect::SetActivity(activity));
        }
    }

    /// The server shows a session as running while it has jobs. So they are reported before their
    /// turn finishes, and their end only after their files are stored.
    fn report_jobs(&mut self) {
        let running = self.context.agent.has_jobs || self.awaited_follow_up().is_some();
        let may_report = match self.phase {
            Phase::Idle => true,
            Phase::Git | Phase::Checkpoint(_) => running || !self.has_unsaved_work,
            _ => false,
        };
        if may_report && running != self.has_reported_jobs {
            self.has_reported_jobs = running;
            self.effects.push(Effect::Report(Event::BackgroundJobs { running }));
        }
    }

    fn deadline(&self) -> Option<(Instant, StopReason)> {
        let since = match self.activity {
            Activity::Idle | Activity::Asking => {
                self.context.visits.idle_since(self.activity_since)
            }
            Activity::Busy | Activity::InBackground => self.activity_since,
        };
        self.deadlines.next(self.context.stage, self.activity, since)
    }

    fn awaited_follow_up(&self) -> Option<Instant> {
        self.follow_up_deadline.filter(|deadline| *deadline > self.context.now)
    }

    fn is_working_in_background(&self) -> bool {
        self.context.agent.is_working || self.awaited_follow_up().is_some()
    }

    fn is_in_turn(&self) -> bool {
        matches!(
            self.phase,
            Phase::StoringStart(_) | Phase::Git | Phase::Agent | Phase::Checkpoint(_)
        )
    }
}
