//! Keeping a session's branch and its pull request in step.

use std::time::Duration;

use berth_protocol::event::Event;
use berth_protocol::lease::Proposal;

use crate::error::{Result, RunnerError};
use crate::machine::{Body, Machine};
use crate::session::Session;

/// Merges what others have pushed, without which a fix could not be.
pub(crate) async fn catch_up(session: &Session<'_>, machine: &Machine) {
    let script = r#"git pull --quiet --no-edit --no-rebase origin "refs/heads/$1" >&2 || { git merge --abort 2>/dev/null; exit 1; }"#;
    let (branch, out) = (&session.plan.branch, &mut tokio::io::sink());
    let pulled =
        tokio::time::timeout(Duration::from_secs(60), machine.capture(script, vec![branch.clone()], out)).await;
    if let Err(error) = pulled.unwrap_or(Err(RunnerError("it took over a minute".into()))) {
        session.reporter.notice(format!("What others have pushed to {branch} could not be merged: {error}")).await;
    }
}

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
