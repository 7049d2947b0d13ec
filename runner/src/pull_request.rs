//! `--pr`: pushing a session's branch after a turn, and opening a pull request for it.

use berth_protocol::event::Event;
use berth_protocol::lease::Proposal;

use crate::error::{Result, RunnerError};
use crate::machine::{Body, Machine};
use crate::session::Session;

/// Returns whether the branch has a pull request now.
pub(crate) async fn publish(
    session: &Session<'_>,
    machine: &Machine,
    is_open: bool,
    reply: Option<&str>,
) -> Result<bool> {
    let branch = &session.plan.branch;
    let mut base = Vec::new();
    let pushed = machine
        .capture(include_str!("scripts/publish.sh"), vec![branch.clone(), session.title.into()], &mut base)
        .await;
    pushed.map_err(|error| RunnerError(format!("cannot push {branch}: {error}")))?;
    if is_open {
        return Ok(true);
    } else if base.is_empty() {
        session.reporter.notice("Nothing has changed, so there is no pull request yet.").await;
        return Ok(false);
    }

    let proposal = Proposal { base: String::from_utf8_lossy(&base).trim().into(), reply: reply.map(str::to_owned) };
    let url = match &machine.body {
        Body::Sandboxed { proxy, .. } => proxy.propose(session.plan, session.title, session.url, &proposal).await?,
        Body::Hosted(_) => session.runner.client.open_pull_request(&session.tenure.lease, &proposal).await?,
    };
    session.reporter.send(Event::PullRequest { url }).await;
    Ok(true)
}
