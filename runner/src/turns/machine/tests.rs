//! Examples of the turn machine's behaviour. `simulation` tries its inputs in every order.

use std::time::Duration;

use berth_protocol::session::Export;

use super::*;
use crate::Timing;
use crate::agent::AgentStatus;
use crate::session::stop::ShutdownStage;

const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) fn new_machine(timing: Timing, stops_with_agent: bool, now: Instant) -> TurnMachine {
    let deadlines = Deadlines { timing, started_at: now, idle_timeout: IDLE_TIMEOUT };
    let (agent, visits) = (AgentStatus::default(), Default::default());
    let context = Context { now, stage: ShutdownStage::Serving, agent, visits };
    TurnMachine::new(deadlines, stops_with_agent, context)
}

pub(super) fn message(turn: u32) -> Event {
    Event::Message {
        turn,
        text: format!("message {turn}"),
        origin: None,
        stdin: None,
        attachments: Vec::new(),
        settings: None,
    }
}

fn success(turn: u32) -> TurnOutcome {
    TurnOutcome { turn, ..TurnOutcome::default() }
}

fn started() -> Input {
    Input::StartStored(TurnStart::default())
}

fn stored() -> Input {
    Input::Checkpointed(Ok(Stored { had_services: false }))
}

fn not_stored(is_refused: bool) -> Input {
    Input::Checkpointed(Err(CheckpointError { cause: "no space".into(), is_refused }))
}

fn checkpoint(trigger: Trigger) -> Effect {
    Effect::StartTask(Task::Checkpoint(trigger))
}

struct Fixture {
    machine: TurnMachine,
    context: Context,
}

impl Fixture {
    fn new() -> Self {
        let machine = new_machine(Timing::default(), false, Instant::now());
        Self { context: machine.context, machine }
    }

    /// Its first turn has run, and that turn's checkpoint has started.
    fn storing_first_turn() -> Self {
        let mut fixture = Self::new();
        fixture.run_agent(1);
        fixture.step(Input::Delivered(success(1)));
        fixture
    }

    fn idle_after_first_turn() -> Self {
        let mut fixture = Self::storing_first_turn();
        fixture.step(stored());
        fixture
    }

    fn run_agent(&mut self, turn: u32) {
        self.step(Input::Inbox(message(turn)));
        self.step(started());
        self.step(Input::NeedsAgent(Message::default()));
        self.step(Input::Agent(Event::TurnFinished(success(turn))));
    }

    /// Leaves out changes of activity.
    fn step(&mut self, input: Input) -> Vec<Effect> {
        let mut effects = self.machine.step(input, self.context);
        effects.retain(|effect| !matches!(effect, Effect::SetActivity(_)));
        effects
    }

    /// A person uses a stream after `delay`, and leaves `open` streams open.
    fn visit(&mut self, delay: Duration, is_writer: bool, open: usize) -> Vec<Effect> {
        self.context.now += delay;
        let visits = &mut self.context.visits;
        (visits.open, visits.writers) = (open, if is_writer { open } else { 0 });
        visits.record_use(is_writer, self.context.now);
        self.step(Input::Refresh)
    }

    fn fire_timer(&mut self) -> Vec<Effect> {
        self.context.now = self.context.now.max(self.machine.next_timer().unwrap());
        self.step(Input::Timer)
    }
}

fn exit(reason: StopReason, needs_checkpoint: bool) -> Vec<Effect> {
    vec![Effect::StopAgent, Effect::Exit(Exit { reason, needs_checkpoint, is_quiet: true })]
}

#[test]
fn a_turn_is_stored_as_started_then_runs_and_finishes_after_its_checkpoint() {
    let mut fixture = Fixture::new();
    assert_eq!(fixture.step(Input::Inbox(message(1))), [Effect::StartTask(Task::StoreStart(1))]);
    assert!(matches!(fixture.step(started())[..], [Effect::StartTask(Task::Prepare(_))]));
    assert_eq!(
        fixture.step(Input::NeedsAgent(Message::default())),
        [Effect::StartAgent { turn: 1, message: Message::default() }]
    );
    assert_eq!(
        fixture.step(Input::Agent(Event::TurnFinished(success(1)))),
        [Effect::StartTask(Task::Deliver(success(1)))]
    );
    assert_eq!(fixture.step(Input::Delivered(success(1))), [checkpoint(Trigger::TurnEnd(1))]);
    assert_eq!(fixture.step(stored()), [Effect::Report(Event::TurnFinished(success(1)))]);
}

#[test]
fn an_interrupt_that_overtakes_its_message_keeps_it_from_the_agent() {
    let mut fixture = Fixture::new();
    fixture.step(Input::Inbox(Event::Interrupt { turn: Some(1) }));
    fixture.step(Input::Inbox(message(1)));
    assert_eq!(fixture.step(started()), [checkpoint(Trigger::TurnEnd(1))]);
    let [Effect::Report(Event::TurnFinished(outcome))] = &fixture.step(stored())[..] else {
        panic!("the turn did not finish");
    };
    assert_eq!((outcome.exit_code, outcome.code), (130, Some(ErrorCode::Interrupted)));
}

#[test]
fn a_push_that_a_stop_cancels_is_not_reported_as_interrupted() {
    for (is_interrupted, expected) in
        [(false, ErrorCode::SessionArchived), (true, ErrorCode::Interrupted)]
    {
        let mut fixture = Fixture::new();
        fixture.run_agent(1);
        if is_interrupted {
            fixture.step(Input::Inbox(Event::Interrupt { turn: Some(1) }));
        }
        let reason = "archived".into();
        fixture.step(Input::Inbox(Event::Stopping {
            reason,
            becomes: State::Archived,
            code: None,
        }));
        let code = Some(ErrorCode::Interrupted);
        fixture.step(Input::Delivered(TurnOutcome { exit_code: 125, code, ..success(1) }));
        let Effect::Report(Event::TurnFinished(outcome)) = &fixture.step(stored())[0] else {
            panic!("the turn did not finish");
        };
        assert_eq!(outcome.code, Some(expected));
    }
}

#[test]
fn a_late_interrupt_does_not_end_the_next_turn() {
    let mut fixture = Fixture::idle_after_first_turn();
    fixture.step(Input::Inbox(message(2)));
    assert_eq!(fixture.step(Input::Inbox(Event::Interrupt { turn: Some(1) })), []);
    assert_eq!(fixture.machine.cancellations(), Cancellations::default());
}

#[test]
fn a_failed_checkpoint_is_reported_once_and_retried_with_longer_delays() {
    let mut fixture = Fixture::storing_first_turn();
    let mut delays = Vec::new();
    for attempt in 0..9 {
        assert_eq!(fixture.step(not_stored(false)).len(), usize::from(attempt == 0));
        let failed_at = fixture.context.now;
        assert_eq!(fixture.fire_timer(), [checkpoint(Trigger::TurnEnd(1))]);
        delays.push((fixture.context.now - failed_at).as_millis());
    }
    assert_eq!(delays, [250, 500, 1000, 2000, 4000, 8000, 16000, 30000, 30000]);
    assert_eq!(fixture.step(stored()), [Effect::Report(Event::TurnFinished(success(1)))]);
}

#[test]
fn an_interrupt_gives_up_a_turn_whose_checkpoint_keeps_failing() {
    let mut fixture = Fixture::storing_first_turn();
    fixture.step(not_stored(false));
    assert!(matches!(
        fixture.step(Input::Inbox(Event::Interrupt { turn: Some(1) }))[..],
        [Effect::Report(Event::TurnLost { turn: 1, code: ErrorCode::CheckpointFailed, .. })]
    ));
}

#[test]
fn a_refused_checkpoint_fails_its_turn_so_that_another_can_remove_files() {
    let effects = Fixture::storing_first_turn().step(not_stored(true));
    let [Effect::Report(Event::CheckpointFailed(_)), Effect::Report(Event::TurnFinished(outcome))] =
        &effects[..]
    else {
        panic!("{effects:?}");
    };
    assert_eq!((outcome.exit_code, outcome.code), (125, Some(ErrorCode::CheckpointFailed)));
}

#[test]
fn a_limits_interrupt_waits_for_the_files_and_a_users_does_not() {
    for (turn, checkpoint) in [(None, false), (Some(1), true)] {
        let mut fixture = Fixture::storing_first_turn();
        fixture.step(Input::Inbox(Event::Interrupt { turn }));
        assert_eq!(fixture.machine.cancellations().checkpoint, checkpoint);
    }
}

#[test]
fn an_idle_session_leaves_after_a_checkpoint() {
    let mut fixture = Fixture::idle_after_first_turn();
    assert_eq!(fixture.machine.next_timer(), Some(fixture.context.now + IDLE_TIMEOUT));
    assert_eq!(fixture.fire_timer(), [checkpoint(Trigger::Release)]);
    assert_eq!(fixture.step(stored()), exit(StopReason::Idle, false));
}

#[test]
fn a_session_whose_files_cannot_be_stored_keeps_its_sandbox() {
    let mut fixture = Fixture::idle_after_first_turn();
    fixture.step(Input::Evicted);
    assert!(matches!(
        fixture.step(not_stored(false))[..],
        [Effect::Report(Event::CheckpointFailed(_))]
    ));
    assert!(!fixture.machine.is_being_evicted());
    assert!(fixture.machine.evictable_from().unwrap() > fixture.context.now);
}

#[test]
fn a_message_during_the_release_checkpoint_keeps_an_idle_session() {
    let mut fixture = Fixture::idle_after_first_turn();
    fixture.fire_timer();
    fixture.step(Input::Inbox(message(2)));
    assert_eq!(fixture.step(stored()), [Effect::StartTask(Task::StoreStart(2))]);
}

#[test]
fn a_yielding_session_leaves_its_messages_to_the_queue() {
    let mut fixture = Fixture::storing_first_turn();
    fixture.step(Input::Inbox(message(2)));
    fixture.step(Input::Inbox(Event::Yield { reason: "fairness".into() }));
    assert_eq!(fixture.step(stored()).pop(), Some(checkpoint(Trigger::Release)));
    assert_eq!(fixture.step(stored()), exit(StopReason::Preempted("fairness".into()), false));
}

#[test]
fn a_suspension_on_a_retiring_runner_does_not_wait_for_a_message_that_cannot_start() {
    let mut fixture = Fixture::storing_first_turn();
    fixture.context.stage = ShutdownStage::Releasing(fixture.context.now);
    fixture.step(Input::Inbox(message(2)));
    fixture.step(Input::Inbox(Event::Suspend));
    fixture.step(stored());
    assert_eq!(fixture.step(stored()), exit(StopReason::Requested, false));
}

#[test]
fn an_export_does_not_put_off_the_idle_timeout() {
    let mut fixture = Fixture::idle_after_first_turn();
    let timeout = fixture.machine.next_timer();
    fixture.context.now += IDLE_TIMEOUT / 2;
    fixture.step(Input::Inbox(Event::Export { id: 9, export: Export::Changes }));
    assert_eq!(fixture.machine.next_timer(), None);
    fixture.step(Input::ExportDone);
    assert!(timeout.is_some() && fixture.machine.next_timer() == timeout);
}

#[test]
fn a_suspension_cancels_a_running_export_and_waits_for_it() {
    let mut fixture = Fixture::idle_after_first_turn();
    fixture.step(Input::Inbox(Event::Export { id: 9, export: Export::Diff }));
    assert_eq!(fixture.step(Input::Inbox(Event::Suspend)), []);
    assert!(fixture.machine.cancellations().exports);
    assert_eq!(fixture.step(Input::ExportDone), [checkpoint(Trigger::Release)]);
    assert!(!fixture.machine.cancellations().exports);
}

#[test]
fn jobs_are_reported_before_their_turn_finishes_and_their_end_after_their_files() {
    let jobs = |running| Effect::Report(Event::BackgroundJobs { running });
    let mut fixture = Fixture::new();
    fixture.run_agent(1);
    fixture.context.agent = AgentStatus { is_working: true, has_jobs: true, ..Default::default() };
    assert!(fixture.step(Input::Delivered(success(1))).contains(&jobs(true)));
    fixture.step(stored());
    assert_eq!((fixture.machine.next_timer(), fixture.machine.evictable_from()), (None, None));

    fixture.context.agent = AgentStatus::default();
    assert_eq!(fixture.step(Input::Refresh), [checkpoint(Trigger::Interim)]);
    assert_eq!(fixture.step(stored()), [jobs(false)]);
}

#[test]
fn only_a_self_hosted_session_stops_when_its_agent_exits() {
    for stops_with_agent in [false, true] {
        let mut fixture = Fixture::idle_after_first_turn();
        fixture.machine.stops_with_agent = stops_with_agent;
        fixture.context.agent.exit_status = Some(3);
        let expected =
            if stops_with_agent { exit(StopReason::AgentExited(3), true) } else { vec![] };
        assert_eq!(fixture.step(Input::Refresh), expected);
    }
}

#[test]
fn traffic_keeps_a_session_awake_and_a_silent_stream_does_not() {
    let mut fixture = Fixture::idle_after_first_turn();
    for _ in 0..3 {
        assert_eq!(fixture.visit(IDLE_TIMEOUT / 2, false, 1), []);
        assert_eq!(fixture.machine.next_timer(), Some(fixture.context.now + IDLE_TIMEOUT));
        assert!(fixture.machine.evictable_from() > Some(fixture.context.now));
    }
    assert_eq!(fixture.fire_timer(), [checkpoint(Trigger::Release)]);
    assert_eq!(fixture.step(stored()), exit(StopReason::Idle, false));
}

#[test]
fn a_persons_work_is_stored_when_they_pause_and_at_times_if_they_never_do() {
    let (mut fixture, second) = (Fixture::idle_after_first_turn(), Duration::from_secs(1));
    assert_eq!(fixture.visit(second, true, 0), []);
    assert_eq!(fixture.machine.next_timer(), Some(fixture.context.now + second));
    assert_eq!(fixture.fire_timer(), [checkpoint(Trigger::Interim)]);
    assert_eq!(fixture.step(stored()), []);
    assert_eq!(fixture.machine.next_timer(), Some(fixture.context.now + IDLE_TIMEOUT));

    let keystrokes = (0..1000).position(|_| !fixture.visit(second, true, 1).is_empty());
    assert_eq!(keystrokes, Some(300));
}

#[test]
fn a_checkpoint_of_a_persons_work_waits_for_a_stream_that_is_reading() {
    let (mut fixture, moment) = (Fixture::idle_after_first_turn(), Duration::from_millis(500));
    fixture.visit(moment, true, 0);
    for _ in 0..10 {
        assert_eq!(fixture.visit(moment, false, 1), []);
    }
    assert_eq!(fixture.fire_timer(), [checkpoint(Trigger::Interim)]);
}

#[test]
fn a_visit_stops_an_idle_session_from_leaving_but_not_one_that_was_asked_to() {
    let mut fixture = Fixture::idle_after_first_turn();
    assert_eq!(fixture.fire_timer(), [checkpoint(Trigger::Release)]);
    fixture.visit(Duration::ZERO, true, 0);
    assert_eq!(fixture.step(stored()), []);

    assert_eq!(fixture.step(Input::Inbox(Event::Suspend)), [checkpoint(Trigger::Release)]);
    fixture.visit(Duration::from_secs(1), true, 0);
    assert_eq!(fixture.step(stored()), exit(StopReason::Requested, true));
}
