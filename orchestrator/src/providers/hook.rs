//! Starts a runner through the operator's `spawn-runner` hook.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use berth_protocol::Secret;
use berth_protocol::pool::{OrderedSession, SpawnFailure};
use berth_worker::{Hook, HookExit};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::order::{WorkOrder, token_file_failure};

/// How long a hook that has timed out gets between SIGTERM and SIGKILL.
pub const KILL_GRACE: Duration = Duration::from_secs(5);

/// Runs the hook for one order. The order's token is in a file that is removed afterwards.
pub(crate) async fn run(
    hook: &Hook,
    work: &WorkOrder,
    timeout: Duration,
) -> Result<(), SpawnFailure> {
    let token_file = write_token(&work.order.token).map_err(token_file_failure)?;
    let outcome = hook.run(environment(work, token_file.path()), timeout, KILL_GRACE).await;
    let Some(message) = outcome.failure else { return Ok(()) };
    Err(SpawnFailure { retryable: is_retryable(outcome.exit), message, may_exist: true })
}

/// A hook exits with 2 or more to say that a retry cannot succeed.
fn is_retryable(exit: HookExit) -> bool {
    !matches!(exit, HookExit::Exited(2..))
}

fn write_token(token: &Secret) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix("berth-order-").tempfile()?;
    file.write_all(token.expose().as_bytes())?;
    Ok(file)
}

/// The `CLAUDE_RUNNER_*` variables. For a standby runner, those about the session are empty.
fn environment(work: &WorkOrder, token_file: &Path) -> Vec<(String, OsString)> {
    let session = work.order.session.as_ref();
    let field =
        |read: fn(&OrderedSession) -> Option<String>| session.and_then(read).unwrap_or_default();
    let server_time = work.server_time.strftime("%a, %d %b %Y %H:%M:%S GMT");
    let mut variables = vec![
        ("ORDER_ID", work.order.order_id.clone()),
        ("ORDER_SERVER_TIME", server_time.to_string()),
        ("POOL_ID", work.pool_id.to_string()),
        ("ATTEMPT", session.map_or(0, |session| session.attempt).to_string()),
        ("SESSION_ID", field(|session| Some(session.session_id.to_string()))),
        ("SESSION_UUID", field(|session| Some(session.session_id.uuid()))),
        ("ACCOUNT_ID", field(|session| Some(session.account_id.to_string()))),
        ("ACCOUNT_EMAIL", field(|session| Some(session.account_email.clone()))),
        ("PRIMARY_REPO_URL", field(|session| Some(session.repositories.first()?.to_string()))),
        ("PRIMARY_REPO_REVISION", field(|session| session.revision.clone())),
        ("REPO_SOURCES", field(repo_sources)),
        ("CORRELATION_ID", field(|session| session.correlation_id.clone())),
    ];
    if let Some(platform) = session.and_then(|session| session.client_platform.clone()) {
        variables.push(("CLIENT_PLATFORM", platform));
    }
    variables
        .into_iter()
        .map(|(name, value)| (name, OsString::from(value)))
        .chain([("WORK_ORDER_FILE", token_file.into())])
        .map(|(name, value)| (format!("CLAUDE_RUNNER_{name}"), value))
        .collect()
}

/// The session's repositories as JSON, if it has any. Only the first can have a revision.
fn repo_sources(session: &OrderedSession) -> Option<String> {
    if session.repositories.is_empty() {
        return None;
    }
    let revisions = session.revision.as_deref().into_iter().chain(std::iter::repeat(""));
    let sources = session.repositories.iter().zip(revisions);
    let sources = sources.map(|(url, revision)| json!({"url": url, "revision": revision}));
    Some(sources.collect::<Value>().to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_exit_status_of_two_or_more_is_final() {
        for exit in [HookExit::Exited(1), HookExit::Signalled, HookExit::TimedOut] {
            assert!(is_retryable(exit), "{exit:?}");
        }
        assert!(!is_retryable(HookExit::Exited(2)) && !is_retryable(HookExit::Exited(127)));
    }
}
