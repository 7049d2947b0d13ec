//! The turn machine against a model of the server, the driver and the agent.
//!
//! One test tries every order of actions up to a depth, from each phase of a turn. Another takes
//! long seeded walks. Both then let the session finish, and check the guarantees in the machine's
//! documentation. A failure prints the actions that led to it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use berth_protocol::session::{Answer, Export};

use super::tests::{message, new_machine};
use super::*;
use crate::Timing;
use crate::agent::AgentStatus;
use crate::session::stop::ShutdownStage;
use crate::session::visits::Visits;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    // The user and the server.
    SendMessage,
    /// These two change the oldest message that is waiting, which the runner may be starting.
    EditMessage,
    WithdrawMessage,
    WithdrawLastMessage,
    Interrupt,
    InterruptForLimit,
    AnswerPrompt,
    Suspend,
    Yield,
    Stop,
    AskForExport,
    /// The runner receives the next event in its inbox.
    Receive,
    /// The server stores what the runner has reported so far.
    StoreReports,
    LoseLease,
    // A person in the sandbox.
    OpenShell,
    Type,
    /// A command in their shell writes a file, and prints nothing.
    WriteSilently,
    CloseShell,
    // The agent.
    Prompt,
    FinishTurn,
    ToggleJob,
    ExitAgent,
    // The driver and the runner.
    FinishTask,
    /// A checkpoint fails, or a push does and the agent is asked to fix it.
    FailTask,
    RefuseCheckpoint,
    FinishExport,
    FireTimer,
    Evict,
    Retire,
    Drain,
    KillMachine,
}

use Action::*;

/// What is tried in every order. The walks use the rest too.
const CORE_ACTIONS: [Action; 14] = [
    SendMessage,
    WithdrawMessage,
    Interrupt,
    Prompt,
    AnswerPrompt,
    FinishTurn,
    FinishTask,
    FailTask,
    FireTimer,
    Suspend,
    Retire,
    Stop,
    LoseLease,
    ExitAgent,
];

const OTHER_ACTIONS: [Action; 17] = [
    EditMessage,
    WithdrawLastMessage,
    OpenShell,
    Type,
    WriteSilently,
    CloseShell,
    InterruptForLimit,
    Yield,
    AskForExport,
    Receive,
    StoreReports,
    ToggleJob,
    RefuseCheckpoint,
    FinishExport,
    Evict,
    Drain,
    KillMachine,
];

/// What a runner has reported, and the server may not have stored yet.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every report is an event")]
enum Report {
    Started(u32),
    Checkpoint(Trigger),
    Event(Event),
}

/// How a turn ended, as the server has it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Finished,
    Lost,
    Withdrawn,
}

#[derive(Default)]
struct Server {
    sent: u32,
    started: u32,
    ended: Vec<Ending>,
    interrupted: Option<u32>,
    edits: BTreeMap<u32, String>,
    withdrawn: BTreeSet<u32>,
    /// The turns whose checkpoints are stored.
    stored: BTreeSet<u32>,
    /// Whether a failed checkpoint was reported in the running turn.
    saw_failure: bool,
}

impl Server {
    fn open_turn(&self) -> Option<u32> {
        Some(self.ended.len() as u32 + 1).filter(|turn| *turn <= self.sent)
    }

    fn queued(&self) -> impl DoubleEndedIterator<Item = u32> {
        (self.started + 1..=self.sent).filter(|turn| !self.withdrawn.contains(turn))
    }

    fn text(&self, turn: u32) -> String {
        self.edits.get(&turn).cloned().unwrap_or(format!("message {turn}"))
    }

    fn skip_withdrawn(&mut self) {
        while self.ended.len() as u32 == self.started
            && self.withdrawn.contains(&(self.started + 1))
        {
            self.started += 1;
            self.ended.push(Ending::Withdrawn);
        }
    }

    fn store(&mut self, report: Report) {
        match report {
            Report::Started(turn) if self.withdrawn.contains(&turn) => {}
            Report::Started(turn) => {
                assert_eq!(self.ended.len() as u32, self.started, "two turns ran at once");
                assert_eq!(turn, self.started + 1, "a message was skipped or started twice");
                self.started = turn;
                self.saw_failure = false;
            }
            Report::Checkpoint(Trigger::TurnEnd(turn)) => drop(self.stored.insert(turn)),
            Report::Event(Event::CheckpointFailed(_)) => self.saw_failure = true,
            Report::Event(Event::TurnFinished(outcome)) => {
                let is_reported_as_unstored = self.saw_failure && outcome.exit_code != 0;
                assert!(
                    self.stored.contains(&outcome.turn) || is_reported_as_unstored,
                    "a turn was reported before its files were stored"
                );
                assert_eq!(outcome.code.is_some(), outcome.exit_code != 0, "{outcome:?}");
                self.end(outcome.turn, Ending::Finished);
            }
            Report::Event(Event::TurnLost { turn, .. }) => self.end(turn, Ending::Lost),
            Report::Checkpoint(_) | Report::Event(_) => {}
        }
    }

    fn end(&mut self, turn: u32, ending: Ending) {
        assert_eq!((Some(turn), turn), (self.open_turn(), self.started), "the wrong turn ended");
        self.ended.push(ending);
        self.skip_withdrawn();
    }
}

/// One lease on the session.
struct Lease {
    machine: TurnMachine,
    stage: ShutdownStage,
    inbox: VecDeque<Event>,
    outbox: Vec<Report>,
    task: Option<Task>,
    exports: usize,
    agent: AgentStatus,
    visits: Visits,
    /// The turn that the agent is running, and whether it has been interrupted.
    agent_turn: Option<(u32, bool)>,
    is_agent_stopped: bool,
    fixes: u32,
    /// Whether anyone has changed files since a checkpoint began that then succeeded.
    is_dirty: bool,
    changed_during_checkpoint: bool,
}

struct World {
    now: Instant,
    stops_with_agent: bool,
    /// Whether an event reaches the runner at once. If not, it waits for [`Receive`].
    is_inbox_instant: bool,
    server: Server,
    lease: Lease,
    /// How many times each message has reached an agent.
    runs: BTreeMap<u32, u32>,
    /// Whether anything has happened that may keep a message from running to its end.
    is_disturbed: bool,
    history: Vec<Action>,
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("stops_with_agent: {}, after {:?}", self.stops_with_agent, self.history);
        }
    }
}

impl Lease {
    fn new(server: &Server, stops_with_agent: bool, now: Instant) -> Self {
        let interrupt = server.interrupted.filter(|turn| *turn > server.started);
        let interrupt = interrupt.map(|turn| Event::Interrupt { turn: Some(turn) });
        Self {
            machine: new_machine(Timing::default(), stops_with_agent, now),
            stage: ShutdownStage::Serving,
            inbox: interrupt.into_iter().chain(server.queued().map(message)).collect(),
            outbox: Vec::new(),
            task: None,
            exports: 0,
            agent: AgentStatus::default(),
            visits: Visits::default(),
            agent_turn: None,
            is_agent_stopped: false,
            fixes: 0,
            is_dirty: false,
            changed_during_checkpoint: false,
        }
    }

    fn change_files(&mut self) {
        self.is_dirty = true;
        self.changed_during_checkpoint = true;
    }
}

impl World {
    fn new(stops_with_agent: bool, is_inbox_instant: bool) -> Self {
        let (now, server) = (Instant::now(), Server::default());
        let mut world = Self {
            now,
            stops_with_agent,
            is_inbox_instant,
            lease: Lease::new(&server, stops_with_agent, now),
            server,
            runs: BTreeMap::new(),
            is_disturbed: false,
            history: Vec::new(),
        };
        world.step(Input::Refresh);
        world
    }

    fn is_possible(&self, action: Action) -> bool {
        let lease = &self.lease;
        let has_agent = !lease.is_agent_stopped;
        match action {
            SendMessage | InterruptForLimit | Suspend | Yield | Stop | AskForExport | LoseLease => {
                true
            }
            EditMessage | WithdrawMessage | WithdrawLastMessage => {
                self.server.queued().next().is_some()
            }
            Interrupt => self.server.open_turn().is_some(),
            AnswerPrompt => has_agent && lease.agent.is_asking,
            Receive => has_agent && !lease.inbox.is_empty(),
            StoreReports => !lease.outbox.is_empty(),
            Prompt => lease.agent_turn.is_some() && !lease.agent.is_asking,
            FinishTurn => lease.agent_turn.is_some() && !lease.agent.is_asking,
            ToggleJob => has_agent && (lease.agent.has_jobs || lease.agent_turn.is_some()),
            ExitAgent => has_agent && lease.agent.exit_status.is_none(),
            FinishTask => lease.task.is_some(),
            FailTask => match lease.task {
                Some(Task::Deliver(_)) => lease.fixes < 3,
                Some(Task::Checkpoint(_)) => true,
                _ => false,
            },
            RefuseCheckpoint => matches!(lease.task, Some(Task::Checkpoint(_))),
            FinishExport => lease.exports > 0,
            FireTimer => lease.machine.next_timer().is_some(),
            Evict => lease.machine.evictable_from().is_some(),
            Retire => lease.stage == ShutdownStage::Serving,
            Drain => !matches!(lease.stage, ShutdownStage::Draining(_)),
            KillMachine | OpenShell => has_agent,
            Type | WriteSilently | CloseShell => has_agent && lease.visits.writers > 0,
        }
    }

    fn act(&mut self, action: Action) {
        self.history.push(action);
        self.is_disturbed |= matches!(
            action,
            Interrupt | InterruptForLimit | Stop | LoseLease | Drain | KillMachine | ExitAgent
        );
        let lease = &mut self.lease;
        match action {
            SendMessage => {
                self.server.sent += 1;
                lease.inbox.push_back(message(self.server.sent));
            }
            EditMessage => {
                let turn = self.server.queued().next().unwrap();
                let text = format!("edit {}", self.history.len());
                self.server.edits.insert(turn, text.clone());
                lease.inbox.push_back(Event::MessageEdited { turn, text });
            }
            WithdrawMessage | WithdrawLastMessage => {
                let turn = match action {
                    WithdrawMessage => self.server.queued().next().unwrap(),
                    _ => self.server.queued().next_back().unwrap(),
                };
                self.server.withdrawn.insert(turn);
                self.server.skip_withdrawn();
                lease.inbox.push_back(Event::MessageWithdrawn { turn });
            }
            // These overtake messages, as they do in `LeaseHandle`.
            Interrupt => {
                self.server.interrupted = self.server.open_turn();
                lease.inbox.push_front(Event::Interrupt { turn: self.server.interrupted });
            }
            InterruptForLimit => lease.inbox.push_front(Event::Interrupt { turn: None }),
            Stop => lease.inbox.push_front(Event::Stopping {
                reason: "stopped".into(),
                becomes: State::Suspended,
                code: None,
            }),
            AnswerPrompt => lease.inbox.push_back(Event::Answer(Answer {
                request_id: "prompt".into(),
                allow: true,
                message: None,
                answers: Default::default(),
            })),
            Suspend => lease.inbox.push_back(Event::Suspend),
            Yield => lease.inbox.push_back(Event::Yield { reason: "fairness".into() }),
            AskForExport => lease.inbox.push_back(Event::Export { id: 1, export: Export::Diff }),
            WriteSilently => lease.change_files(),
            OpenShell | Type | CloseShell => {
                lease.visits.writers += usize::from(action == OpenShell);
                lease.visits.writers -= usize::from(action == CloseShell);
                lease.visits.open = lease.visits.writers;
                lease.visits.record_use(true, self.now);
                lease.change_files();
                self.step(Input::Refresh);
            }
            Receive => self.receive(),
            StoreReports => self.store_reports(),
            LoseLease => self.claim_again(),
            Prompt => {
                lease.agent.is_asking = true;
                self.step(Input::Refresh);
            }
            FinishTurn => self.finish_agents_turn(None),
            ToggleJob => {
                lease.agent.has_jobs ^= true;
                lease.agent.is_working = lease.agent.has_jobs;
                if !lease.agent.has_jobs {
                    lease.change_files();
                }
                self.step(Input::Refresh);
            }
            ExitAgent => {
                lease.agent = AgentStatus { exit_status: Some(1), ..AgentStatus::default() };
                self.finish_agents_turn(Some(ErrorCode::AgentFailed));
            }
            FinishTask | FailTask | RefuseCheckpoint => self.finish_task(action),
            FinishExport => {
                lease.exports -= 1;
                self.step(Input::ExportDone);
            }
            FireTimer => {
                // A retiring runner does not wait for a prompt's answer.
                self.is_disturbed |= lease.agent.is_asking;
                self.now = self.now.max(lease.machine.next_timer().unwrap());
                self.step(Input::Timer);
            }
            Evict => self.step(Input::Evicted),
            Retire | Drain => {
                lease.stage = match action {
                    Retire => ShutdownStage::Releasing(self.now),
                    _ => ShutdownStage::Draining(self.now),
                };
                self.step(Input::Refresh);
            }
            KillMachine => self.step(Input::MachineEnded(StopReason::MachineDied)),
        }
        while self.is_inbox_instant && self.is_possible(Receive) {
            self.receive();
        }
    }

    fn receive(&mut self) {
        let event = self.lease.inbox.pop_front().unwrap();
        self.step(Input::Inbox(event));
    }

    fn store_reports(&mut self) {
        for report in self.lease.outbox.drain(..) {
            self.server.store(report);
        }
    }

    /// The lease ends, what was not stored is lost, and another runner claims the session.
    fn claim_again(&mut self) {
        if let Some(turn) = self.server.open_turn().filter(|turn| *turn == self.server.started) {
            self.server.end(turn, Ending::Lost);
        }
        self.lease = Lease::new(&self.server, self.stops_with_agent, self.now);
        self.step(Input::Refresh);
    }

    fn finish_agents_turn(&mut self, failure: Option<ErrorCode>) {
        let Some((turn, is_interrupted)) = self.lease.agent_turn.take() else {
            return self.step(Input::Refresh);
        };
        self.lease.change_files();
        let code = failure.or(is_interrupted.then_some(ErrorCode::Interrupted));
        let outcome =
            TurnOutcome { turn, exit_code: code.is_some().into(), code, ..TurnOutcome::default() };
        self.step(Input::Agent(Event::TurnFinished(outcome)));
    }

    fn finish_task(&mut self, action: Action) {
        let lease = &mut self.lease;
        let input = match (lease.task.take().unwrap(), action) {
            (Task::StoreStart(turn), _) => {
                self.store_reports();
                if self.server.withdrawn.contains(&turn) {
                    Input::Withdrawn
                } else {
                    let text = self.server.edits.get(&turn).cloned();
                    Input::StartStored(TurnStart { text, ..TurnStart::default() })
                }
            }
            (Task::Prepare(message), _) => {
                Input::NeedsAgent(Message { text: message.text, ..Message::default() })
            }
            (Task::Deliver(outcome), FinishTask) => Input::Delivered(outcome),
            (Task::Deliver(_), _) => {
                lease.fixes += 1;
                Input::NeedsAgent(Message { text: "fix".into(), ..Message::default() })
            }
            (Task::Checkpoint(trigger), FinishTask) => {
                lease.is_dirty = lease.changed_during_checkpoint;
                lease.outbox.push(Report::Checkpoint(trigger));
                Input::Checkpointed(Ok(Stored { had_services: false }))
            }
            (Task::Checkpoint(_), _) => Input::Checkpointed(Err(CheckpointError {
                cause: "no space".into(),
                is_refused: action == RefuseCheckpoint,
            })),
        };
        self.step(input);
    }

    /// As the driver does, this steps again if an effect has changed the agent's status.
    fn step(&mut self, input: Input) {
        let Lease { stage, agent, visits, .. } = self.lease;
        let context = Context { now: self.now, stage, agent, visits };
        for effect in self.lease.machine.step(input, context) {
            if let Effect::Exit(exit) = effect {
                return self.exit(exit);
            }
            self.apply(effect);
        }
        if self.lease.agent != context.agent {
            self.step(Input::Refresh);
        }
        if self.lease.machine.evictable_from().is_some() {
            assert!(self.lease.task.is_none() && self.lease.agent_turn.is_none());
        }
    }

    fn apply(&mut self, effect: Effect) {
        let lease = &mut self.lease;
        match effect {
            Effect::Report(event) => lease.outbox.push(Report::Event(event)),
            Effect::StartTask(task) => {
                assert!(lease.task.is_none() && lease.agent_turn.is_none(), "{task:?} overlaps");
                match task {
                    Task::StoreStart(turn) => {
                        lease.outbox.push(Report::Started(turn));
                        lease.fixes = 0;
                    }
                    Task::Checkpoint(_) => lease.changed_during_checkpoint = false,
                    Task::Prepare(_) | Task::Deliver(_) => {}
                }
                lease.task = Some(task);
            }
            Effect::StartAgent { turn, message } => {
                assert!(!lease.is_agent_stopped && lease.agent_turn.is_none());
                assert_eq!(self.server.started, turn, "a message ran before its start was stored");
                if message.text != "fix" {
                    assert!(!self.server.withdrawn.contains(&turn), "a withdrawn message ran");
                    assert_eq!(message.text, self.server.text(turn), "an old text ran");
                    let runs = self.runs.entry(turn).or_default();
                    *runs += 1;
                    assert_eq!(*runs, 1, "a message ran twice");
                }
                lease.agent_turn = Some((turn, false));
                lease.agent.exit_status = None;
            }
            Effect::InterruptAgent => {
                lease.agent.is_asking = false;
                lease.agent_turn = lease.agent_turn.map(|(turn, _)| (turn, true));
            }
            Effect::AnswerAgent(_) => lease.agent.is_asking = false,
            Effect::StartExport { .. } => lease.exports += 1,
            Effect::StopAgent => {
                if lease.agent_turn.take().is_some() {
                    lease.change_files();
                }
                lease.is_agent_stopped = true;
                lease.exports = 0;
            }
            Effect::SetActivity(_) | Effect::ConfigureAgent(_) => {}
            Effect::Exit(_) => unreachable!("`step` handles it"),
        }
    }

    fn exit(&mut self, exit: Exit) {
        let lease = &self.lease;
        assert!(lease.is_agent_stopped && lease.task.is_none(), "{exit:?} left work running");
        assert!(exit.needs_checkpoint || !lease.is_dirty, "{exit:?} left files unstored");
        if exit.reason == StopReason::Idle {
            let is_in_use = |used: Instant| self.now < used + Duration::from_secs(60);
            assert!(!lease.visits.last_use.is_some_and(is_in_use), "it left while in use");
        }
        self.store_reports();
        self.claim_again();
    }

    /// Lets everything succeed from here on. Every message must then end, and end once.
    fn finish(mut self) {
        let order = [Receive, StoreReports, AnswerPrompt, FinishTurn, FinishTask, FinishExport];
        for _ in 0..100 + 40 * self.server.sent {
            if self.server.open_turn().is_none() {
                break;
            }
            let next = order.into_iter().chain([FireTimer]).find(|it| self.is_possible(*it));
            self.act(next.expect("a message is waiting, and nothing is happening"));
        }
        assert_eq!(self.server.ended.len() as u32, self.server.sent, "a message was dropped");
        if !self.is_disturbed {
            let settled = self.runs.len() + self.server.withdrawn.len();
            assert_eq!(settled as u32, self.server.sent, "a message never ran");
            assert!(!self.server.ended.contains(&Ending::Lost), "a turn was lost for no reason");
        }
    }
}

fn replay(stops_with_agent: bool, actions: &[Action]) -> World {
    let mut world = World::new(stops_with_agent, true);
    for action in actions {
        world.act(*action);
    }
    world
}

/// Returns how many orders it has tried.
fn try_every_order(stops_with_agent: bool, actions: &mut Vec<Action>, depth: u32) -> u64 {
    let world = replay(stops_with_agent, actions);
    let possible: Vec<_> = CORE_ACTIONS.into_iter().filter(|it| world.is_possible(*it)).collect();
    world.finish();
    let mut tried = 1;
    for action in possible.into_iter().filter(|_| depth > 0) {
        actions.push(action);
        tried += try_every_order(stops_with_agent, actions, depth - 1);
        actions.pop();
    }
    tried
}

#[test]
fn no_order_of_five_actions_from_any_phase_repeats_or_drops_a_message() {
    let turn = [SendMessage, FinishTask, FinishTask, FinishTurn, FinishTask, FinishTask];
    let mut tried = 0;
    for length in 1..=turn.len() {
        // This setting matters only to an idle session, which each start reaches.
        let stops_with_agent = length % 2 == 0;
        tried += try_every_order(stops_with_agent, &mut turn[..length].to_vec(), 5);
    }
    assert!(tried > 100_000, "only {tried} orders were possible");
}

#[test]
fn no_long_seeded_walk_repeats_or_drops_a_message() {
    let progress = [Receive, Receive, FinishTask, FinishTask, FinishTurn];
    let mut endings = [0, 0, 0];
    for seed in 0..3000 {
        let mut random = fastrand::Rng::with_seed(seed);
        // Each walk leaves out about half of the actions, so that some walks have no crash in them.
        let mut actions = [&CORE_ACTIONS[..], &OTHER_ACTIONS].concat();
        actions.retain(|_| random.bool());
        actions.extend([SendMessage].into_iter().chain(progress.repeat(2)));
        let mut world = World::new(random.bool(), random.bool());
        for _ in 0..150 {
            world.now += Duration::from_millis(random.u64(..50));
            let action = actions[random.usize(..actions.len())];
            if world.is_possible(action) {
                world.act(action);
            }
        }
        for ending in &world.server.ended {
            endings[*ending as usize] += 1;
        }
        world.finish();
    }
    assert!(endings.iter().all(|count| *count > 1000), "too few turns ended: {endings:?}");
}
