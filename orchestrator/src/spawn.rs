//! Starting the runner of one order.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use berth_protocol::pool::{Isolation, Order, OrderedSession, SpawnFailure};
use berth_protocol::{PoolId, error_chain};
use berth_worker::{BackOff, HookEnd};
use jiff::Timestamp;
use serde_json::json;

use crate::{Orchestrator, ProviderError, Spawner};

/// How long a hook that has timed out has between SIGTERM and SIGKILL.
pub const KILL_GRACE: Duration = Duration::from_secs(5);

/// If a failure cannot be reported, the session is offered again when its order is due.
const REPORT_TRIES: usize = 4;

impl Orchestrator {
    pub(crate) async fn spawn(
        &self,
        order: Order,
        pool: PoolId,
        isolation: Isolation,
        server_time: Timestamp,
    ) {
        let (id, began) = (&order.order_id, Instant::now());
        let purpose = order
            .session
            .as_ref()
            .map_or("standby".into(), |session| session.session_id.to_string());
        tracing::info!("Spawning a runner for {purpose} ({id})");
        let started = self.start(&order, &pool, isolation, server_time).await;
        let failure = started.unwrap_or_else(|error| {
            Some(ProviderError::Busy(format!("the work order cannot be written: {error}")).into())
        });
        let result = match &failure {
            None => "ok",
            Some(failure) if failure.retryable => "retryable",
            Some(_) => "non_retryable",
        };
        self.status.note_hook(result, began.elapsed());
        let Some(failure) = failure else { return };
        tracing::warn!("No runner for {purpose} ({id}, {result}): {}", failure.message);
        if let Err(error) = self.keep_for_debugging(id, "stderr", &failure.message) {
            tracing::warn!("cannot write to --debug-dir: {error}");
        }
        let mut back_off = BackOff::new(Duration::from_secs(1), Duration::MAX);
        for _ in 0..REPORT_TRIES {
            let Err(error) = self.client.report_spawn_failure(id, &failure).await else { return };
            tracing::warn!("cannot report the failure of {id}: {}", error_chain(&error));
            if !error.is_transient() {
                return;
            }
            back_off.pause().await;
        }
    }

    async fn start(
        &self,
        order: &Order,
        pool: &PoolId,
        isolation: Isolation,
        server_time: Timestamp,
    ) -> io::Result<Option<SpawnFailure>> {
        self.keep_for_debugging(&order.order_id, "jwt", order.token.expose())?;
        let limit = self.config.hook_timeout;
        Ok(match &self.config.spawner {
            Spawner::Hook(hook) => {
                let mut file = tempfile::Builder::new().prefix("berth-order-").tempfile()?;
                file.write_all(order.token.expose().as_bytes())?;
                let outcome = hook
                    .run(variables(order, pool, server_time, file.path()), limit, KILL_GRACE)
                    .await;
                let retryable = !matches!(outcome.end, HookEnd::Exited(2..));
                outcome.failure.map(|message| SpawnFailure { retryable, message, may_exist: true })
            }
            Spawner::Fleet { fleet, .. } => {
                let launched = tokio::time::timeout(
                    limit,
                    fleet.launch(&order.order_id, &order.token, isolation),
                )
                .await;
                let late = |_| {
                    ProviderError::Unknown(format!(
                        "the provider did not answer in {} seconds",
                        limit.as_secs()
                    ))
                };
                launched.map_err(late).flatten().err().map(Into::into)
            }
        })
    }

    fn keep_for_debugging(&self, order: &str, extension: &str, text: &str) -> io::Result<()> {
        let Some(folder) = &self.config.debug_dir else { return Ok(()) };
        let path = folder.join(format!("{}.{extension}", order.replace('/', "")));
        std::fs::File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)?
            .write_all(text.as_bytes())
    }
}

fn variables(
    order: &Order,
    pool: &PoolId,
    server_time: Timestamp,
    file: &Path,
) -> Vec<(String, OsString)> {
    let session = order.session.as_ref();
    let of =
        |read: fn(&OrderedSession) -> Option<String>| session.and_then(read).unwrap_or_default();
    let sources = |session: &OrderedSession| {
        let revisions = session.revision.as_deref().into_iter().chain(std::iter::repeat(""));
        let sources = session
            .repositories
            .iter()
            .zip(revisions)
            .map(|(url, revision)| json!({"url": url, "revision": revision}));
        Some(sources.collect::<serde_json::Value>().to_string())
            .filter(|_| !session.repositories.is_empty())
    };
    let always = [
        ("ORDER_ID", order.order_id.clone()),
        ("ORDER_SERVER_TIME", server_time.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string()),
        ("POOL_ID", pool.to_string()),
        ("ATTEMPT", session.map_or(0, |session| session.attempt).to_string()),
        ("SESSION_ID", of(|session| Some(session.session_id.to_string()))),
        ("SESSION_UUID", of(|session| Some(session.session_id.uuid()))),
        ("ACCOUNT_ID", of(|session| Some(session.account_id.to_string()))),
        ("ACCOUNT_EMAIL", of(|session| Some(session.account_email.clone()))),
        ("PRIMARY_REPO_URL", of(|session| Some(session.repositories.first()?.to_string()))),
        ("PRIMARY_REPO_REVISION", of(|session| session.revision.clone())),
        ("REPO_SOURCES", of(sources)),
        ("CORRELATION_ID", of(|session| session.correlation_id.clone())),
    ];
    let platform =
        session.and_then(|session| Some(("CLIENT_PLATFORM", session.client_platform.clone()?)));
    let all = always
        .into_iter()
        .chain(platform)
        .map(|(name, value)| (name, value.into()))
        .chain([("WORK_ORDER_FILE", file.into())]);
    all.map(|(name, value)| (format!("CLAUDE_RUNNER_{name}"), value)).collect()
}
