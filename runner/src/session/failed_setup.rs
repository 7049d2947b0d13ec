//! A failed session that was woken so that its owner can see what the setup script left.
//!
//! No agent runs, and nothing is stored: the machine is only ever thrown away.

use std::time::Duration;

use berth_protocol::event::Event;
use berth_protocol::session::State;
use tokio::time::{Instant, sleep_until};

use super::stop::{ShutdownStage, StopReason, Stopped};
use super::{Inbox, Session, tunnel};
use crate::machine::Machine;

/// How long the sandbox stays after its last stream has closed, for the next command or for a shell
/// that joins again.
const LINGER: Duration = Duration::from_secs(120);

/// Returns when the sandbox is no longer wanted.
pub(super) async fn serve(session: &Session<'_>, machine: &Machine, inbox: Inbox) -> Stopped {
    if let Some(script) = &session.plan.environment.setup_script {
        // It was in the scratch folder, which no layer has.
        let mut command = machine.command(["true"]);
        command.files.push((format!("{}/setup", machine.paths.scratch), script.clone().into()));
        drop(machine.spawn(command));
    }
    session.visitors.expect_arrival();
    session.reporter.send(Event::Ready).await;
    let mut stage = session.runner.stage.subscribe();
    let shutdown = async { drop(stage.wait_for(|stage| *stage != ShutdownStage::Serving).await) };
    tokio::select! {
        never = tunnel::serve(session, machine) => match never {},
        stopped = wait_until_unused(session) => stopped,
        reason = wait_for_request(inbox) => reason.into(),
        reason = machine.instance.ended() => reason.into(),
        () = shutdown => StopReason::Drained.into(),
    }
}

async fn wait_until_unused(session: &Session<'_>) -> Stopped {
    let (started_at, timing) = (Instant::now(), &session.runner.config.timing);
    let idle_timeout = Duration::from_secs(session.plan.environment.idle_timeout_secs)
        .min(timing.idle_release.unwrap_or(Duration::MAX));
    let mut changes = session.visitors.watch();
    loop {
        let visits = *changes.borrow_and_update();
        let limit = if visits.open > 0 { idle_timeout } else { idle_timeout.min(LINGER) };
        let idle_at = visits.idle_since(started_at) + limit;
        if timing.lifetime.is_some_and(|lifetime| started_at.elapsed() >= lifetime) {
            return StopReason::LifetimeReached.into();
        } else if Instant::now() >= idle_at {
            return StopReason::Idle.into();
        }
        let eviction = async {
            let since = visits.evictable_from(started_at);
            sleep_until(since).await;
            session.runner.idle_sessions.wait_for_eviction(session.id(), since).await
        };
        tokio::select! {
            _ = changes.changed() => {}
            () = sleep_until(idle_at) => {}
            eviction = eviction => return Stopped { reason: StopReason::Evicted, _eviction: eviction },
        }
    }
}

async fn wait_for_request(mut inbox: Inbox) -> StopReason {
    while let Some(event) = inbox.recv().await {
        match event {
            Event::Suspend => return StopReason::Requested,
            Event::Stopping { becomes: State::Archived, .. } => return StopReason::Archived,
            Event::Stopping { reason, .. } | Event::Yield { reason } => {
                return StopReason::Preempted(reason);
            }
            _ => {}
        }
    }
    std::future::pending().await
}
