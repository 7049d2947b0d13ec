//! Checking out a session's repositories. git runs only inside the sandbox.

use berth_protocol::Digest;

use crate::error::Result;
use crate::machine::Machine;
use crate::script::{Finished, Script};
use crate::session::Session;
use crate::steps::Steps;

/// Clones them all, and returns the digest of the cache key files.
pub(crate) async fn clone(session: &Session<'_>, machine: &Machine, steps: &Steps<'_>) -> Result<Digest> {
    let mut key_files = String::new();
    for at in 0..session.plan.repositories.len() {
        key_files += &run(session, machine, steps, "clone", at).await?.success()?;
    }
    if key_files.is_empty() && !session.plan.environment.cache_key_files.is_empty() {
        steps.reporter.notice("No committed file matches the environment's cache key files.").await;
    }
    Ok(Digest::of(key_files))
}

/// Brings a snapshot's checkouts to their tips, and returns the digest of the cache key files.
///
/// `None` means that the snapshot cannot get there. If the remote is at fault, the clone that follows says why.
pub(crate) async fn update(session: &Session<'_>, machine: &Machine, steps: &Steps<'_>) -> Result<Option<Digest>> {
    let mut key_files = String::new();
    for at in 0..session.plan.repositories.len() {
        match run(session, machine, steps, "update", at).await?.success() {
            Ok(digest) => key_files += &digest,
            Err(_) => return Ok(None),
        }
    }
    Ok(Some(Digest::of(key_files)))
}

async fn run(session: &Session<'_>, machine: &Machine, steps: &Steps<'_>, mode: &str, at: usize) -> Result<Finished> {
    let plan = session.plan;
    let repository = &plan.repositories[at];
    let git_ref = plan.git_ref.clone().filter(|_| at == 0).unwrap_or_default();
    let mut arguments =
        vec![mode.to_owned(), repository.to_string(), repository.directory(), git_ref, plan.branch.clone()];
    arguments.extend(plan.environment.cache_key_files.iter().cloned());
    steps.progress(None, repository.to_string()).await;
    let title = &format!("the checkout of {repository}");
    let text = include_str!("checkout.sh");
    Script { title, file: "checkout", text, arguments, timeout: session.script_timeout(), directives: true }
        .run(machine, steps)
        .await
}
