//! Giving an agent its messages, one turn at a time, until the session must stop.
//!
//! This is the driver: it waits for something to happen, passes that to the pure [`TurnMachine`],
//! and carries out the effects. It decides nothing. `tasks` has the slow effects.

mod deadlines;
mod delivery;
mod description;
mod machine;
mod tasks;

use std::future::pending;
use std::time::Duration;

use berth_protocol::event::Event;
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};
use tracing::{Instrument, Span};

use self::deadlines::{Activity, Deadlines};
use self::machine::{Context, Effect, Exit, Input, Task, TurnMachine};
use self::tasks::{TaskOutput, Tasks};
use crate::agent::{Agent, AgentStatus};
use crate::idle_sessions::Eviction;
use crate::machine::Machine;
use crate::session::stop::Stopped;
use crate::session::{Inbox, Session, attachments, export};

/// Returns when the session must stop, and its files have been stored.
pub(crate) async fn run<A: Agent>(
    agent: A,
    session: &Session<'_>,
    machine: &Machine,
    inbox: Inbox,
) -> Stopped {
    let tasks = Tasks::new(session, machine, A::HAS_MODEL);
    let mut driver = Driver::new(agent, session, machine, &tasks, inbox);
    let exit = driver.run().await;
    let is_stored = !exit.needs_checkpoint || tasks.store_before_exit(exit.is_quiet).await;
    if is_stored && exit.is_quiet && exit.reason.is_unhurried() {
        export::keep_changes(session, machine).await;
    }
    Stopped { reason: exit.reason, _eviction: driver.eviction.take() }
}

struct Driver<'a, A> {
    session: &'a Session<'a>,
    machine: &'a Machine,
    tasks: &'a Tasks<'a>,
    inbox: Inbox,
    state: TurnMachine,
    /// `None` after [`Effect::StopAgent`].
    agent: Option<A>,
    agent_status: AgentStatus,
    /// The agent's output is read while this runs. Otherwise it would block the machine's other
    /// commands.
    task: Option<BoxFuture<'a, TaskOutput>>,
    exports: FuturesUnordered<BoxFuture<'a, ()>>,
    limit_checks: FuturesUnordered<BoxFuture<'a, ()>>,
    eviction: Option<Eviction>,
    /// The images of the latest tool result, until that is reported.
    images: Vec<bytes::Bytes>,
    /// The span of the running turn, or else the session's.
    span: Span,
}

impl<'a, A: Agent> Driver<'a, A> {
    fn new(
        agent: A,
        session: &'a Session<'a>,
        machine: &'a Machine,
        tasks: &'a Tasks<'a>,
        inbox: Inbox,
    ) -> Self {
        let now = Instant::now();
        let deadlines = Deadlines {
            timing: session.runner.config.timing.clone(),
            started_at: now,
            idle_timeout: Duration::from_secs(session.plan.environment.idle_timeout_secs),
        };
        let agent_status = agent.status();
        let (stage, visits) = (*session.runner.stage.borrow(), session.visitors.current());
        let context = Context { now, stage, agent: agent_status, visits };
        Self {
            session,
            machine,
            tasks,
            inbox,
            state: TurnMachine::new(deadlines, session.self_hosted().is_some(), context),
            agent: Some(agent),
            agent_status,
            task: None,
            exports: FuturesUnordered::new(),
            limit_checks: FuturesUnordered::new(),
            eviction: None,
            images: Vec::new(),
            span: session.span.clone(),
        }
    }

    async fn run(&mut self) -> Exit {
        let mut stage = self.session.runner.stage.subscribe();
        let mut token_renewals = self.session.identity.renewals();
        let mut visits = self.session.visitors.watch();
        let mut input = Input::Refresh;
        loop {
            self.agent_status = self.current_agent_status();
            let now = Instant::now();
            let context = Context {
                now,
                stage: *stage.borrow_and_update(),
                agent: self.agent_status,
                visits: *visits.borrow_and_update(),
            };
            if context.agent.is_working {
                self.session.visitors.note_agent_at_work();
            }
            let effects = self.state.step(input, context);
            self.tasks.set_cancellations(self.state.cancellations());
            if !self.state.is_being_evicted() {
                self.eviction = None;
            }
            for effect in effects {
                if let Some(exit) = self.apply(effect).await {
                    return exit;
                }
            }
            // An effect may have changed the agent's status, as an answer to its prompt does.
            if self.current_agent_status() != self.agent_status {
                input = Input::Refresh;
                continue;
            }
            let span = self.span.clone();
            input = tokio::select! {
                biased;
                _ = stage.changed() => Input::Refresh,
                _ = token_renewals.changed() => {
                    let token = self.session.identity.token();
                    self.with_agent(|agent| agent.renew_token(&token));
                    Input::Refresh
                }
                input = self.next_input().instrument(span) => input,
                _ = visits.changed() => Input::Refresh,
            };
        }
    }

    /// Waits for the next input. Cancelling this loses nothing.
    async fn next_input(&mut self) -> Input {
        let (session, is_running) = (self.session, self.agent.is_some());
        let evictable_from = self.state.evictable_from();
        let eviction = async move {
            let Some(since) = evictable_from else { return pending().await };
            sleep_until(since).await;
            session.runner.idle_sessions.wait_for_eviction(session.id(), since).await
        };
        tokio::select! {
            biased;
            reason = self.machine.instance.ended(), if is_running => Input::MachineEnded(reason),
            Some(output) = OptionFuture::from(self.task.as_mut()) => self.on_task_output(output),
            Some(()) = self.exports.next() => Input::ExportDone,
            Some(()) = self.limit_checks.next() => Input::Refresh,
            Some(event) = self.inbox.recv(), if is_running => Input::Inbox(event),
            Some(()) = OptionFuture::from(self.state.next_timer().map(sleep_until)) => Input::Timer,
            Some(event) = OptionFuture::from(self.agent.as_mut().map(A::next)) => {
                event.map_or(Input::Refresh, |event| self.on_agent_event(event))
            }
            eviction = eviction => {
                self.eviction = eviction;
                Input::Evicted
            }
        }
    }

    fn on_task_output(&mut self, output: TaskOutput) -> Input {
        self.task = None;
        match output {
            TaskOutput::Done(Input::Withdrawn) => {
                self.span = self.session.span.clone();
                Input::Withdrawn
            }
            TaskOutput::Done(input) => input,
            TaskOutput::NeedsDescriptions(questions, push) => {
                let ask = |question| {
                    let (sender, answer) = oneshot::channel();
                    self.with_agent(|agent| agent.ask_side_question(question, sender));
                    answer
                };
                let answers = questions.into_iter().map(ask).collect();
                self.task = Some(self.tasks.push(push, answers).boxed());
                Input::Refresh
            }
        }
    }

    fn on_agent_event(&mut self, event: Event) -> Input {
        match &event {
            Event::ToolResult { id, .. } => {
                self.images = self.agent.as_mut().map(|it| it.take_images(id)).unwrap_or_default();
                // The tool may have failed because the kernel killed it, and would not say so.
                self.limit_checks.push(self.tasks.report_limits().boxed());
            }
            Event::Agent { data }
                if data["hook_event"] == "SessionStart" && data["outcome"] == "error" =>
            {
                self.session.runner.status.start_hook_errors.inc()
            }
            _ => {}
        }
        Input::Agent(event)
    }

    async fn apply(&mut self, effect: Effect) -> Option<Exit> {
        match effect {
            Effect::Report(mut event) => {
                if let Event::ToolResult { images, text, .. } = &mut event {
                    let contents = std::mem::take(&mut self.images);
                    *images = attachments::upload_images(self.session, contents, text).await;
                }
                self.log(&event);
                self.session.reporter.send(event).await;
            }
            Effect::StartTask(task) => {
                if let Task::StoreStart(number) = task {
                    self.span = tracing::error_span!(parent: self.session.span, "turn", number);
                }
                self.task = Some(self.tasks.run(task).boxed());
            }
            Effect::StartAgent { turn, message } => {
                self.with_agent(|agent| agent.start_turn(turn, message))
            }
            Effect::ConfigureAgent(settings) => self.with_agent(|agent| agent.configure(settings)),
            Effect::InterruptAgent => self.with_agent(A::interrupt),
            Effect::AnswerAgent(answer) => self.with_agent(|agent| agent.answer(answer)),
            Effect::StartExport { id, export } => {
                let cancelled = self.tasks.exports_cancelled();
                let answer = export::answer(self.session, self.machine, id, export, cancelled);
                self.exports.push(answer.boxed());
            }
            Effect::SetActivity(activity) => {
                let is_waiting = matches!(activity, Activity::Idle | Activity::Asking);
                self.session.tracker.set_idle(is_waiting.then(Instant::now));
            }
            Effect::StopAgent => {
                self.session.visitors.close();
                self.agent = None;
                self.exports.clear();
                self.limit_checks.clear();
            }
            Effect::Exit(exit) => {
                // Only a turn that has not ended still has its span.
                if self.span != *self.session.span {
                    tracing::warn!(parent: &self.span, reason = %exit.reason, "turn lost");
                }
                return Some(exit);
            }
        }
        None
    }

    /// Logs how a turn ended, and closes its span. A turn's error may quote the session's output,
    /// so only its code is logged.
    fn log(&mut self, event: &Event) {
        let parent = &self.span;
        match event {
            Event::TurnFinished(outcome) => {
                let code = outcome.code.map(tracing::field::display);
                let exit_code = outcome.exit_code;
                tracing::info!(parent: parent, exit_code, code, "turn finished");
            }
            Event::TurnLost { code, .. } => tracing::warn!(parent: parent, %code, "turn lost"),
            Event::CheckpointFailed(failure) => return tracing::warn!(parent: parent, "{failure}"),
            _ => return,
        }
        self.span = self.session.span.clone();
    }

    fn with_agent(&mut self, action: impl FnOnce(&mut A)) {
        if let Some(agent) = &mut self.agent {
            action(agent);
        }
    }

    fn current_agent_status(&self) -> AgentStatus {
        self.agent.as_ref().map_or(self.agent_status, A::status)
    }
}
