//! Giving an agent its messages one turn at a time, and storing each turn's files before it counts as finished.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use berth_protocol::event::{Event, TurnOutcome};
use berth_protocol::trigger::{Origin, Source};
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use crate::agent::{Agent, NOT_RUN};
use crate::checkpoint::{Occasion, Saver};
use crate::error::RunnerError;
use crate::machine::Machine;
use crate::parting::Parting;
use crate::release::{Activity, Cause, Clock};
use crate::session::Session;
use crate::{export, pull_request};

const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(30);

/// What follows the agent's part of a turn.
struct Closer<'a> {
    session: &'a Session<'a>,
    machine: &'a Machine,
    saver: Saver<'a>,
    publishes: AtomicBool,
    has_pull_request: AtomicBool,
    /// Set when a turn's checkpoint is no longer to be waited for.
    abandoned: watch::Sender<bool>,
}

impl Closer<'_> {
    async fn finish(&self, mut outcome: TurnOutcome, is_fix: bool) {
        self.machine.report_memory_kill(self.session.reporter, Some(&mut outcome)).await;
        if (self.publishes.load(Ordering::Relaxed) || is_fix) && outcome.exit_code == 0 {
            let is_open = is_fix || self.has_pull_request.load(Ordering::Relaxed);
            match pull_request::publish(self.session, self.machine, is_open, outcome.reply.as_deref()).await {
                Ok(is_open) => self.has_pull_request.store(is_open, Ordering::Relaxed),
                Err(error) => (outcome.exit_code, outcome.error) = (NOT_RUN, Some(error.to_string())),
            }
        }
        let (mut pause, mut abandoned, mut told) = (Duration::from_millis(250), self.abandoned.subscribe(), None);
        while let Err(RunnerError(cause)) = self.saver.save(Occasion::TurnEnd(outcome.turn)).await {
            if told.replace(cause.clone()).as_ref() != Some(&cause) {
                let advice =
                    "berth keeps trying, and the turn finishes when it succeeds. An interrupt gives the turn up";
                self.report_failure(&cause, advice).await;
            }
            if tokio::time::timeout(pause, abandoned.wait_for(|is| *is)).await.is_ok() {
                let reason = format!("the turn ran, and its files could not be stored: {cause}");
                return self.session.reporter.send(Event::TurnLost { turn: outcome.turn, reason }).await;
            }
            pause = (pause * 2).min(LONGEST_RETRY_PAUSE);
        }
        self.session.reporter.send(Event::TurnFinished(outcome)).await;
    }

    /// For a sandbox that cannot be kept.
    async fn save_last(&self) {
        if let Err(RunnerError(failure)) = self.saver.save_last().await {
            self.report_failure(&failure, "What changed since the last checkpoint is lost").await;
        }
    }

    /// Returns whether it could.
    async fn save(&self, occasion: Occasion, otherwise: &str) -> bool {
        let Err(RunnerError(cause)) = self.saver.save(occasion).await else { return true };
        self.report_failure(&cause, otherwise).await;
        false
    }

    async fn report_failure(&self, cause: &str, consequence: &str) {
        let message = format!("The session's files could not be stored: {cause}. {consequence}.");
        self.session.reporter.send(Event::CheckpointFailed { message }).await;
    }
}

/// Returns when the sandbox is to go.
pub(crate) async fn hold(
    mut agent: impl Agent,
    session: &Session<'_>,
    machine: &Machine,
    mut inbox: mpsc::UnboundedReceiver<Event>,
) -> Parting {
    let (runner, reporter, id) = (session.runner, session.reporter, &session.tenure.lease.session_id);
    let idle_timeout = Duration::from_secs(session.plan.environment.idle_timeout_secs);
    let clock = Clock { timing: &runner.config.timing, began: Instant::now(), idle_timeout };
    let (mut stages, mut tokens) = (runner.stage.subscribe(), session.identity.renewals());
    let closer = &Closer {
        session,
        machine,
        saver: Saver::new(session, machine),
        publishes: session.plan.opens_pull_request.into(),
        has_pull_request: session.plan.pull_request.is_some().into(),
        abandoned: watch::Sender::new(false),
    };
    let (mut messages, mut exports) = (VecDeque::<(_, _, Option<Origin>, _)>::new(), FuturesUnordered::new());
    // The agent is heard while files are stored, or its output would hold up the sandbox's other commands.
    let mut storing: Option<BoxFuture<()>> = None;
    let mut memory_checks = FuturesUnordered::new();
    let (mut in_turn, mut is_fixing, mut has_unsaved_work, mut wanted) = (false, false, false, None::<Parting>);
    let (mut activity, mut since, mut follow_up_by, mut has_begun) = (Activity::InTurn, Instant::now(), None, false);

    let cause = loop {
        let (is_free, stage) = (!in_turn && storing.is_none(), *stages.borrow_and_update());
        // A self-hosted runner counts an agent's process as the session, and has hooks for its end.
        if let Some(status) = agent.exit_status().filter(|_| is_free && session.self_hosted().is_some()) {
            break Cause::Exited(status);
        } else if is_free
            && clock.may_begin_turn(stage, !has_begun)
            && let Some((turn, text, origin, stdin)) = messages.pop_front()
        {
            // Stored first: a turn that may have had effects must never look as if it had not begun.
            reporter.store(Event::TurnStarted { turn }).await;
            closer.abandoned.send_replace(false);
            let source = origin.as_ref().map(|origin| origin.source);
            if source == Some(Source::PullRequest) {
                closer.publishes.store(true, Ordering::Relaxed);
                (storing, has_begun) =
                    (Some(closer.finish(TurnOutcome { turn, ..Default::default() }, false).boxed()), true);
                continue;
            }
            is_fixing = source == Some(Source::AutoFix);
            if is_fixing {
                pull_request::catch_up(session, machine).await;
            }
            agent.begin(turn, text, origin.and_then(|origin| origin.text), stdin);
            (in_turn, has_unsaved_work, has_begun) = (true, false, true);
            continue;
        } else if is_free && std::mem::take(&mut has_unsaved_work) {
            storing = Some(closer.save(Occasion::Lull, "The next checkpoint will hold them").map(drop).boxed());
            continue;
        } else if is_free
            && exports.is_empty()
            && let Some(parting) = wanted.take()
        {
            if closer.save(Occasion::Parting, "It keeps its sandbox").await {
                // Only now, so that a sandbox that has to stay keeps its services.
                drop(agent);
                if machine.stop_services(session).await {
                    closer.save_last().await;
                }
                return parting;
            }
            // Neither the clock nor a waiting session asks again at once.
            since = Instant::now() + LONGEST_RETRY_PAUSE;
        }

        let (now, was_working) = (Instant::now(), agent.is_working());
        follow_up_by = agent.expects_follow_up().then(|| follow_up_by.unwrap_or(now + clock.timing.follow_up_grace));
        let settles_at = follow_up_by.filter(|by| *by > now);
        let latest = match (is_free && exports.is_empty(), was_working || settles_at.is_some()) {
            _ if agent.is_asking() => Activity::Asking,
            (false, _) => Activity::InTurn,
            (true, true) => Activity::InBackground,
            (true, false) => Activity::Idle,
        };
        if latest != activity {
            (activity, since) = (latest, since.max(now));
            session.tracker.set_idle(matches!(activity, Activity::Idle | Activity::Asking).then_some(now));
        }
        let due = clock.deadline(stage, activity, since).map(|(at, cause)| sleep_until(at).map(|()| cause));
        let evicted = async move {
            sleep_until(since).await;
            runner.idlers.wait_for_eviction(id, since).await
        };
        tokio::select! {
            biased;
            cause = machine.ended() => break cause,
            _ = stages.changed() => {}
            _ = tokens.changed() => agent.renew_token(&session.identity.token()),
            Some(()) = OptionFuture::from(storing.as_mut()) => storing = None,
            Some(()) = exports.next() => {}
            Some(()) = memory_checks.next() => {}
            Some(event) = inbox.recv() => match event {
                Event::Message { turn, text, origin, stdin } => messages.push_back((turn, text, origin, stdin)),
                Event::Interrupt if storing.is_some() => closer.abandoned.send_modify(|is| *is = true),
                Event::Interrupt => agent.interrupt(),
                Event::Answer(answer) => agent.answer(answer),
                Event::Suspend => wanted = Some(Cause::Asked.into()),
                Event::Export { id, export } => exports.push(export::answer(session, machine, id, export)),
                _ => {}
            },
            Some(cause) = OptionFuture::from(due) => match cause {
                Cause::Idle if activity == Activity::Idle => wanted = Some(cause.into()),
                cause => break cause,
            },
            heard = agent.next() => {
                has_unsaved_work |= !in_turn && (heard == Some(Event::BackgroundFinished) || (was_working && !agent.is_working()));
                match heard {
                    Some(Event::TurnFinished(outcome)) => (in_turn, storing) = (false, Some(closer.finish(outcome, is_fixing).boxed())),
                    Some(event) => {
                        if matches!(event, Event::ToolResult { .. }) {
                            memory_checks.push(machine.report_memory_kill(reporter, None));
                        }
                        runner.status.start_hook_errors.inc_by(is_start_hook_error(&event).into());
                        reporter.send(event).await
                    }
                    None => {}
                }
            }
            Some(()) = OptionFuture::from(settles_at.map(sleep_until)) => {}
            eviction = evicted, if activity == Activity::Idle => wanted = Some(Parting { cause: Cause::Evicted, _eviction: eviction }),
        }
    };

    // Even a turn that is cut short keeps its files.
    drop((agent, exports, memory_checks));
    closer.abandoned.send_replace(true);
    OptionFuture::from(storing).await;
    machine.stop_services(session).await;
    closer.save_last().await;
    cause.into()
}

fn is_start_hook_error(event: &Event) -> bool {
    matches!(event, Event::Agent { data } if data["hook_event"] == "SessionStart" && data["outcome"] == "error")
}
