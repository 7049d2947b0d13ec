//! Giving an agent its messages one turn at a time, and storing each turn's files before it counts as finished.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use berth_protocol::event::{Event, TurnOutcome};
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use crate::agent::{Agent, NOT_RUN};
use crate::checkpoint::{Occasion, Saver};
use crate::error::RunnerError;
use crate::idlers::Eviction;
use crate::machine::Machine;
use crate::session::Session;
use crate::{export, pull_request};

const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(30);

/// Why a sandbox is being given up. Its files have been stored, if that could be done.
pub(crate) struct Parting {
    pub(crate) reason: String,
    pub(crate) eviction: Option<Eviction>,
}

/// What follows the agent's part of a turn.
struct Closer<'a> {
    session: &'a Session<'a>,
    machine: &'a Machine,
    saver: Saver<'a>,
    has_pull_request: AtomicBool,
    /// Set when a turn's checkpoint is no longer to be waited for.
    abandoned: watch::Sender<bool>,
}

impl Closer<'_> {
    async fn finish(&self, mut outcome: TurnOutcome) {
        if self.session.plan.opens_pull_request && outcome.exit_code == 0 {
            let is_open = self.has_pull_request.load(Ordering::Relaxed);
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
    let (reporter, id) = (session.reporter, &session.tenure.lease.session_id);
    let idle_timeout = Duration::from_secs(session.plan.environment.idle_timeout_secs);
    let closer = &Closer {
        session,
        machine,
        saver: Saver::new(session, machine),
        has_pull_request: session.plan.pull_request.is_some().into(),
        abandoned: watch::Sender::new(false),
    };
    let (mut messages, mut exports) = (VecDeque::new(), FuturesUnordered::new());
    // The agent is heard while files are stored, or its output would hold up the sandbox's other commands.
    let mut storing: Option<BoxFuture<()>> = None;
    let (mut in_turn, mut has_unsaved_work, mut wanted) = (false, false, None::<Parting>);
    let mut idle_since = Instant::now();

    let cause = loop {
        let is_free = !in_turn && storing.is_none();
        if is_free && let Some((turn, text)) = messages.pop_front() {
            // Stored first: a turn that may have had effects must never look as if it had not begun.
            reporter.store(Event::TurnStarted { turn }).await;
            closer.abandoned.send_replace(false);
            agent.begin(turn, text);
            (in_turn, has_unsaved_work) = (true, false);
            continue;
        } else if is_free && std::mem::take(&mut has_unsaved_work) {
            storing = Some(closer.save(Occasion::Lull, "The next checkpoint will hold them").map(drop).boxed());
            continue;
        } else if is_free
            && exports.is_empty()
            && let Some(parting) = wanted.take()
        {
            if closer.save(Occasion::Parting, "It keeps its sandbox").await {
                return parting;
            }
            // Neither the clock nor a waiting session asks again at once.
            idle_since = Instant::now() + LONGEST_RETRY_PAUSE;
        }

        let (was_working, is_idle) = (agent.is_working(), is_free && exports.is_empty() && !agent.is_working());
        let evicted = async move {
            sleep_until(idle_since).await;
            session.runner.idlers.wait_for_eviction(id, idle_since).await
        };
        tokio::select! {
            biased;
            () = session.parting.cancelled() => break "berth was stopped",
            () = machine.sandbox.ended() => break "the sandbox ended by itself, perhaps for passing the environment's --memory",
            Some(()) = OptionFuture::from(storing.as_mut()) => storing = None,
            Some(()) = exports.next() => {}
            Some(event) = inbox.recv() => match event {
                Event::Message { turn, text } => messages.push_back((turn, text)),
                Event::Interrupt if storing.is_some() => closer.abandoned.send_modify(|is| *is = true),
                Event::Interrupt => agent.interrupt(),
                Event::Answer(answer) => agent.answer(answer),
                Event::Suspend => wanted = Some(Parting { reason: "its owner asked".into(), eviction: None }),
                Event::Export { id, export } => exports.push(export::answer(session, machine, id, export)),
                _ => {}
            },
            heard = agent.next() => {
                has_unsaved_work |= !in_turn && (heard == Some(Event::BackgroundFinished) || (was_working && !agent.is_working()));
                match heard {
                    Some(Event::TurnFinished(outcome)) => (in_turn, storing) = (false, Some(closer.finish(outcome).boxed())),
                    Some(event) => reporter.send(event).await,
                    None => {}
                }
            }
            () = sleep_until(idle_since + idle_timeout), if is_idle => {
                wanted = Some(Parting { reason: "it was idle".into(), eviction: None });
            }
            eviction = evicted, if is_idle => {
                wanted = Some(Parting { reason: "another session needed its sandbox".into(), eviction });
            }
        }
        if !is_idle {
            idle_since = idle_since.max(Instant::now());
        }
    };

    // Even a turn that is cut short keeps its files.
    drop((agent, exports));
    closer.abandoned.send_replace(true);
    OptionFuture::from(storing).await;
    closer.save(Occasion::Parting, "What changed since the last checkpoint is lost").await;
    Parting { reason: cause.into(), eviction: None }
}
