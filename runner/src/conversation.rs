//! Giving an agent its messages one turn at a time, until its sandbox is to go.

use std::collections::VecDeque;
use std::time::Duration;

use berth_protocol::event::Event;
use berth_protocol::session::State;
use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};

use crate::agent::{Agent, Message};
use crate::export;
use crate::machine::Machine;
use crate::parting::Parting;
use crate::release::{Activity, Cause, Clock};
use crate::session::Session;
use crate::turn::{MAX_RETRY_PAUSE, Next, Turn, Turns};

/// Returns when the sandbox is to go.
pub(crate) async fn hold<A: Agent>(
    mut agent: A,
    session: &Session<'_>,
    machine: &Machine,
    mut inbox: mpsc::UnboundedReceiver<Event>,
) -> Parting {
    let (runner, reporter, id) =
        (session.runner, session.reporter, &session.tenure.lease.session_id);
    let idle_timeout = Duration::from_secs(session.plan.environment.idle_timeout_secs);
    let clock = Clock { timing: &runner.config.timing, began: Instant::now(), idle_timeout };
    let (mut stages, mut tokens) = (runner.stage.subscribe(), session.identity.renewals());
    let turns = &Turns::new(session, machine);
    let (mut messages, mut exports) = (VecDeque::new(), FuturesUnordered::new());
    // berth's own part of a turn. The agent is heard meanwhile, or its output would hold up the
    // sandbox's other commands.
    let mut own_part: Option<BoxFuture<Next>> = None;
    let mut memory_checks = FuturesUnordered::new();
    let (mut agents_turn, mut has_unsaved_work, mut wanted) =
        (None::<Turn>, false, None::<Parting>);
    let (mut activity, mut since, mut follow_up_by) = (Activity::InTurn, Instant::now(), None);
    // The latest turn to start here, whether it is still going, and a later one that an interrupt
    // has named.
    let (mut latest_turn, mut is_in_turn, mut interrupted_early) = (0, false, None);
    let (mut has_reported_jobs, exports_cancelled) = (false, watch::Sender::new(false));

    let cause = loop {
        let (is_free, stage) =
            (agents_turn.is_none() && own_part.is_none(), *stages.borrow_and_update());
        if is_free {
            is_in_turn = false;
            turns.cancelled.send_replace(false);
        }
        if exports.is_empty() || (is_free && wanted.is_some()) {
            exports_cancelled.send_replace(!exports.is_empty());
        }
        // A self-hosted runner counts an agent's process as the session, and has hooks for its end.
        if let Some(status) =
            agent.exit_status().filter(|_| is_free && session.self_hosted().is_some())
        {
            break Cause::Exited(status);
        } else if is_free
            && !wanted.as_ref().is_some_and(goes_before_messages)
            && clock.may_begin_turn(stage, latest_turn == 0)
            && let Some((turn, text, origin, stdin)) = messages.pop_front()
        {
            // Stored first: a turn that may have had effects must never look as if it had not
            // begun.
            reporter.store(Event::TurnStarted { turn }).await;
            turns.interrupted.send_replace(interrupted_early == Some(turn));
            let message = Message { text, stdin, ..Message::default() };
            own_part = Some(turns.start(turn, message, origin, A::HAS_MODEL).boxed());
            (has_unsaved_work, latest_turn, is_in_turn) = (false, turn, true);
            // It is in use again, so only a request to leave still stands.
            wanted = wanted.filter(|parting| parting.cause == Cause::Asked);
            continue;
        } else if is_free && exports.is_empty() && wanted.is_some() {
            (own_part, has_unsaved_work) = (Some(turns.save_before_leaving().boxed()), false);
            continue;
        } else if is_free && std::mem::take(&mut has_unsaved_work) {
            own_part = Some(turns.save_between_turns().boxed());
            continue;
        }

        let (now, was_working) = (Instant::now(), agent.is_working());
        follow_up_by = agent
            .expects_follow_up()
            .then(|| follow_up_by.unwrap_or(now + clock.timing.follow_up_grace));
        let settles_at = follow_up_by.filter(|by| *by > now);
        // Said before the turn finishes, and taken back only once the jobs' files are stored.
        let has_jobs = agent.has_jobs() || settles_at.is_some();
        if has_jobs != has_reported_jobs && agents_turn.is_none() && (is_free || is_in_turn) {
            has_reported_jobs = has_jobs;
            reporter.send(Event::BackgroundJobs { running: has_jobs }).await;
        }
        let latest = match (is_free && exports.is_empty(), was_working || settles_at.is_some()) {
            _ if agent.is_asking() => Activity::Asking,
            (false, _) => Activity::InTurn,
            (true, true) => Activity::InBackground,
            (true, false) => Activity::Idle,
        };
        if latest != activity {
            (activity, since) = (latest, since.max(now));
            session
                .tracker
                .set_idle(matches!(activity, Activity::Idle | Activity::Asking).then_some(now));
        }
        let due = clock
            .deadline(stage, activity, since)
            .map(|(at, cause)| sleep_until(at).map(|()| cause));
        // An export does not keep the sandbox from a session that needs it.
        let can_be_evicted = is_free
            && wanted.is_none()
            && !was_working
            && settles_at.is_none()
            && !agent.is_asking();
        let evicted = async move {
            sleep_until(since).await;
            runner.idlers.wait_for_eviction(id, since).await
        };
        tokio::select! {
            biased;
            cause = machine.ended() => break cause,
            _ = stages.changed() => {}
            _ = tokens.changed() => agent.renew_token(&session.identity.token()),
            Some(next) = OptionFuture::from(own_part.as_mut()) => own_part = match next {
                Next::Nothing => None,
                Next::Message(turn, message) => {
                    agent.begin(turn.number, message);
                    agents_turn = Some(turn);
                    None
                }
                Next::Questions(questions, ending) => Some(turns.push(*ending, ask_aside(&mut agent, questions)).boxed()),
                Next::Leave { had_services } => {
                    if let Some(parting) = wanted.take_if(|it| exports.is_empty() && (messages.is_empty() || goes_before_messages(it))) {
                        let is_quiet = !agent.is_working();
                        drop((agent, memory_checks));
                        if had_services || has_unsaved_work {
                            turns.stop_services(is_quiet).await;
                            turns.save_last().await;
                        }
                        return parting;
                    }
                    None
                }
                Next::Stay => {
                    // Neither the clock nor a waiting session asks again at once.
                    (wanted, since) = (None, Instant::now() + MAX_RETRY_PAUSE);
                    None
                }
            },
            Some(()) = exports.next() => {}
            Some(()) = memory_checks.next() => {}
            Some(event) = inbox.recv() => match event {
                Event::Message { turn, text, origin, stdin } => messages.push_back((turn, text, origin, stdin)),
                Event::Interrupt { turn: Some(turn) } if turn > latest_turn => {
                    interrupted_early = Some(turn);
                    turns.cancelled.send_replace(!is_in_turn);
                }
                Event::Interrupt { turn: Some(turn) } if turn < latest_turn || !is_in_turn => {}
                Event::Interrupt { turn } if own_part.is_some() && is_in_turn => {
                    turns.interrupted.send_replace(true);
                    // One that names no turn comes from a limit, which waits for the files.
                    turns.cancelled.send_modify(|is| *is |= turn.is_some());
                }
                Event::Interrupt { .. } => {
                    turns.cancelled.send_replace(own_part.is_some());
                    exports_cancelled.send_replace(!is_in_turn);
                    agent.interrupt()
                }
                Event::Answer(answer) => agent.answer(answer),
                Event::Suspend => wanted = Some(Cause::Asked.into()),
                Event::Yield { reason } => wanted = Some(Cause::Dismissed(reason).into()),
                Event::Stopping { becomes: State::Archived, .. } => break Cause::Archived,
                Event::Stopping { reason, .. } => break Cause::Dismissed(reason),
                Event::Export { id, export } => exports.push(export::answer(session, machine, id, export, exports_cancelled.subscribe())),
                _ => {}
            },
            Some(cause) = OptionFuture::from(due) => match cause {
                Cause::Idle if activity == Activity::Idle => wanted = Some(cause.into()),
                cause => break cause,
            },
            heard = agent.next() => {
                has_unsaved_work |= agents_turn.is_none() && (heard == Some(Event::BackgroundFinished) || (was_working && !agent.is_working()));
                match heard {
                    Some(Event::TurnFinished(outcome)) => own_part = agents_turn.take().map(|turn| turns.end(turn, outcome).boxed()),
                    Some(event) => {
                        if matches!(event, Event::ToolResult { .. }) {
                            memory_checks.push(machine.report_limits(reporter, None));
                        }
                        runner.status.start_hook_errors.inc_by(is_start_hook_error(&event).into());
                        reporter.send(event).await
                    }
                    None => {}
                }
            }
            Some(()) = OptionFuture::from(settles_at.map(sleep_until)) => {}
            eviction = evicted, if can_be_evicted => wanted = Some(Parting { cause: Cause::Evicted, _eviction: eviction }),
        }
    };

    // Even a turn that is cut short keeps its files.
    let is_quiet =
        agents_turn.is_none() && own_part.is_none() && !agent.is_working() && cause != Cause::Died;
    drop((agent, exports, memory_checks));
    turns.interrupted.send_replace(true);
    if let Some(Next::Questions(_, ending)) = OptionFuture::from(own_part).await {
        turns.push(*ending, Vec::new()).await;
    }
    turns.stop_services(is_quiet && machine.has_services().await).await;
    turns.save_last().await;
    cause.into()
}

/// Whether waiting messages go back to the queue with the session.
fn goes_before_messages(parting: &Parting) -> bool {
    matches!(parting.cause, Cause::Dismissed(_))
}

fn ask_aside(agent: &mut impl Agent, questions: Vec<String>) -> Vec<oneshot::Receiver<String>> {
    let ask = |question| {
        let (sender, answer) = oneshot::channel();
        agent.ask_aside(question, sender);
        answer
    };
    questions.into_iter().map(ask).collect()
}

fn is_start_hook_error(event: &Event) -> bool {
    matches!(event, Event::Agent { data } if data["hook_event"] == "SessionStart" && data["outcome"] == "error")
}
