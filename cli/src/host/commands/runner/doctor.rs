//! `berth self-hosted-runner doctor`. It takes the same flags as the runner, and registers nothing.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use berth_protocol::pool::Isolation;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::flags::Flags;
use crate::Context;
use crate::host::commands::doctor::{Check, Status, report};
use crate::host::{company_proxy, log};

/// The largest clock difference that passes. Services that verify session tokens often allow less.
const MAX_SKEW: SignedDuration = SignedDuration::from_mins(5);

pub(super) async fn run_checks(flags: Flags, context: &Context) -> Result<ExitCode> {
    let mut settings = match flags.settings() {
        Ok(settings) => settings,
        Err(error) => return report(context, &[Check::new("flags", Status::Failed, Err(error))]),
    };
    let hooks =
        [&settings.wrapper, &settings.checkout, &settings.post_session].into_iter().flatten();
    let hooks = crate::output::join(hooks.map(|hook| hook.path().display()), ", ");
    let found = if hooks.is_empty() {
        "are valid, with no wrapper or hook".into()
    } else {
        format!("are valid, with {hooks}")
    };
    let mut checks = vec![Check::new("flags", Status::Failed, Ok(found))];
    let mut check = |name, on_error, outcome| checks.push(Check::new(name, on_error, outcome));

    if let Some(authorization) = settings.authorization.take() {
        let value = tokio::time::timeout(Duration::from_secs(30), authorization.value()).await;
        check(
            "proxy",
            Status::Failed,
            value
                .map_err(Into::into)
                .flatten()
                .map(|_| "the proxy authorization can be read".into()),
        );
        company_proxy::start_relay(authorization)?;
    }
    let is_process = flags.isolation == Isolation::Process;
    if is_process {
        check("git", Status::Failed, settings.check_git());
        check("base-dir", Status::Failed, check_writable(&settings.base_dir));
    }
    let named = flags.claude.claude_bin.as_deref();
    check("claude", Status::Warning, crate::host::process::describe_claude(named, !is_process));
    check(
        "config",
        Status::Failed,
        flags.host_config().map(|_| "the host's Claude Code configuration can be read".into()),
    );
    check("server", Status::Failed, check_server(&flags).await);
    if let Some(port) = flags.common.health_port()? {
        check("runner", Status::Warning, check_health(port).await);
    }
    if let Some(file) = &settings.log_file {
        check("log", Status::Warning, check_log(file));
    }
    report(context, &checks)
}

/// The runner creates a missing folder, so this checks the nearest one that exists.
fn check_writable(folder: &Path) -> Result<String> {
    let folder = std::path::absolute(folder)?;
    let nearest = folder.ancestors().find(|folder| folder.exists()).unwrap_or(&folder);
    tempfile::tempfile_in(nearest).with_context(|| {
        format!("cannot create or write to base directory {}", folder.display())
    })?;
    Ok(format!("{} can be written", folder.display()))
}

async fn check_server(flags: &Flags) -> Result<String> {
    let admission = flags.common.client()?.0.admission().await?;
    let pool = admission.pool;
    let skew = Timestamp::now().duration_since(admission.server_time).abs();
    ensure!(
        pool.isolation == flags.isolation,
        "the pool {} needs --isolation {}",
        pool.name,
        pool.isolation
    );
    ensure!(
        skew < MAX_SKEW,
        "this host's clock differs from the server's by {skew:#}. Set it with NTP"
    );
    Ok(format!("the secret is for the pool {} ({})", pool.name, pool.pool_id))
}

async fn check_health(port: u16) -> Result<String> {
    let request = async {
        let mut stream = tokio::net::TcpStream::connect(("127.0.0.1", port)).await?;
        let mut response = String::new();
        stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await?;
        stream.take(64 << 10).read_to_string(&mut response).await?;
        anyhow::Ok(serde_json::from_str::<Value>(
            response.split_once("\r\n\r\n").unwrap_or_default().1,
        )?)
    };
    let health =
        tokio::time::timeout(Duration::from_secs(5), request).await.map_err(Into::into).flatten();
    let health = health.with_context(|| format!("no runner answers on the port {port}"))?;
    let id = health["runner_id"].as_str().unwrap_or_default();
    match health["last_poll_age_ms"].as_u64() {
        Some(..60_000) => {
            Ok(format!("{id} is polling, with {} session(s)", health["active_sessions"]))
        }
        None if !id.is_empty() => Ok(format!("{id} is in its first poll")),
        _ => {
            Err(anyhow!("the runner is running, but has not reached the server in the last minute"))
        }
    }
}

fn check_log(file: &Path) -> Result<String> {
    let text = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;

    match String::from_utf8_lossy(&text).lines().rev().take(200).find(|line| log::is_problem(line))
    {
        Some(line) => Err(anyhow!("the last warning or error in the log: {line}")),
        None => Ok("the last 200 lines of the log have no warning or error".into()),
    }
}
