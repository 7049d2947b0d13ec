//! What in a pull request calls for a fix.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value;

use super::Watch;
use crate::automation::github::checks::{ACTIONS_APP, Checks};
use crate::automation::github::event::text;
use crate::automation::github::is_signed_by;
use crate::automation::github::reader::Reader;
use crate::infra::error::Result;
use crate::sessions::SessionRecord;

/// Of one log, the end.
const LOG_BYTES: usize = 16 << 10;

/// Findings past this wait for the next turn.
const REPORT_BYTES: usize = 256 << 10;

pub(super) struct Finding {
    key: String,
    text: String,
    /// The job of GitHub Actions whose log goes with it.
    job: Option<u64>,
}

pub(super) fn comments_route(kind: &str, number: u64, since: Timestamp) -> String {
    format!("/{kind}/{number}/comments?since={}", since.strftime("%Y-%m-%dT%H:%M:%SZ"))
}

/// Those that the watch has not seen. A comment by anyone but a named bot or a person with write
/// access is set aside as seen.
pub(super) async fn new(
    reader: &Reader,
    session: &SessionRecord,
    number: u64,
    checks: Checks,
    watch: &mut Watch,
) -> Result<Vec<Finding>> {
    let mut found = Vec::new();
    for check in checks.runs {
        if matches!(check["conclusion"].as_str(), Some("failure" | "timed_out" | "startup_failure"))
        {
            let said =
                ["title", "summary", "text"].map(|part| text(&check["output"][part])).join("\n");
            let text = format!(
                "The check {} failed: {}\n{:.LOG_BYTES$}",
                check["name"],
                text(&check["html_url"]),
                said.trim()
            );
            let job = check["id"].as_u64().filter(|_| check["app"]["slug"] == ACTIONS_APP);
            found.push(Finding { key: format!("check {}", check["id"]), text, job });
        }
    }
    for status in checks.statuses {
        if status["state"] == "failure" || status["state"] == "error" {
            let text = format!(
                "The check {} failed: {}\n{}",
                status["context"],
                text(&status["target_url"]),
                text(&status["description"])
            );
            found.push(Finding { key: format!("status {}", status["id"]), text, job: None });
        }
    }
    for (kind, route, time) in [
        ("review", format!("/pulls/{number}/reviews"), "submitted_at"),
        ("review comment", comments_route("pulls", number, watch.since), "created_at"),
        ("comment", comments_route("issues", number, watch.since), "created_at"),
    ] {
        for comment in reader.list(&route, "").await? {
            let (key, body, login) = (
                format!("{kind} {}", comment["id"]),
                text(&comment["body"]),
                text(&comment["user"]["login"]),
            );
            let is_new = text(&comment[time])
                .parse::<Timestamp>()
                .is_ok_and(|time| time.as_second() >= watch.since.as_second());
            let asks_nothing = body.trim().is_empty()
                || comment["state"] == "APPROVED"
                || comment["state"] == "DISMISSED";
            if !is_new
                || asks_nothing
                || watch.seen.contains(&key)
                || is_signed_by(&body, session.id.as_str())
            {
                continue;
            } else if watch.settings.bots.contains(&login) || reader.can_write(&login).await? {
                found.push(Finding {
                    key,
                    text: format!("A {kind} by {login}{}:\n{body}", place(&comment)),
                    job: None,
                });
            } else {
                watch.seen.insert(key);
            }
        }
    }
    found.retain(|finding| !watch.seen.contains(&finding.key));
    Ok(found)
}

fn place(comment: &Value) -> String {
    let line = comment["line"]
        .as_u64()
        .or(comment["original_line"].as_u64())
        .map(|line| format!(", line {line}"));
    comment["path"]
        .as_str()
        .map(|path| format!(" on {path}{}", line.unwrap_or_default()))
        .unwrap_or_default()
}

/// The data of a turn. What it holds is added to `seen`.
pub(super) async fn report(
    reader: &Reader,
    found: Vec<Finding>,
    seen: &mut BTreeSet<String>,
) -> String {
    let mut report = String::new();
    for Finding { key, text, job } in found {
        if report.len() > REPORT_BYTES {
            break;
        }
        report += &format!("## {}\n\n", text.trim_end());
        if let Some(job) = job {
            report += &match reader.job_log(job).await {
                Ok(log) => format!(
                    "The end of its log:\n{}\n\n",
                    String::from_utf8_lossy(&log[log.len().saturating_sub(LOG_BYTES)..])
                ),
                Err(error) => format!("Its log cannot be read: {error}\n\n"),
            };
        }
        seen.insert(key);
    }
    report
}
