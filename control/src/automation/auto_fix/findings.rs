//! Findings: a pull request's failed checks, and the comments that ask for a change.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value;

use super::AutoFixState;
use crate::automation::github::checks::{ACTIONS_APP, Checks};
use crate::automation::github::event::text;
use crate::automation::github::is_signed_by;
use crate::automation::github::repository::RepositoryClient;
use crate::infra::error::Result;
use crate::sessions::SessionRecord;

/// How much of the end of a job's log goes into a report.
const LOG_BYTES: usize = 16 << 10;

/// Findings that do not fit in a report of this size wait for the next turn.
const REPORT_BYTES: usize = 256 << 10;

/// One failed check or one comment.
pub(super) struct Finding {
    key: String,
    text: String,
    /// The job of GitHub Actions whose log goes with it.
    job: Option<u64>,
}

pub(super) fn comments_route(kind: &str, number: u64, since: Timestamp) -> String {
    format!("/{kind}/{number}/comments?since={}", since.strftime("%Y-%m-%dT%H:%M:%SZ"))
}

/// Collects the findings that auto-fix has not seen. A comment counts only if its author has write
/// access or is a named bot. Any other comment is marked as seen.
pub(super) async fn collect(
    github: &RepositoryClient,
    session: &SessionRecord,
    number: u64,
    checks: Checks,
    state: &mut AutoFixState,
) -> Result<Vec<Finding>> {
    let mut found: Vec<_> = checks.runs.iter().filter_map(failed_check).collect();
    found.extend(checks.statuses.iter().filter_map(failed_status));
    for (kind, route, time_field) in [
        ("review", format!("/pulls/{number}/reviews"), "submitted_at"),
        ("review comment", comments_route("pulls", number, state.since), "created_at"),
        ("comment", comments_route("issues", number, state.since), "created_at"),
    ] {
        for comment in github.list(&route, "").await? {
            let key = format!("{kind} {}", comment["id"]);
            let body = text(&comment["body"]);
            let login = text(&comment["user"]["login"]);
            let is_new = text(&comment[time_field])
                .parse::<Timestamp>()
                .is_ok_and(|time| time.as_second() >= state.since.as_second());
            let asks_nothing = body.trim().is_empty()
                || comment["state"] == "APPROVED"
                || comment["state"] == "DISMISSED";
            if !is_new
                || asks_nothing
                || state.seen.contains(&key)
                || is_signed_by(&body, session.id.as_str())
            {
                continue;
            }
            if state.settings.bots.contains(&login) || github.can_write(&login).await? {
                let text = format!("A {kind} by {login}{}:\n{body}", location(&comment));
                found.push(Finding { key, text, job: None });
            } else {
                state.seen.insert(key);
            }
        }
    }
    found.retain(|finding| !state.seen.contains(&finding.key));
    Ok(found)
}

fn failed_check(check: &Value) -> Option<Finding> {
    if !matches!(check["conclusion"].as_str(), Some("failure" | "timed_out" | "startup_failure")) {
        return None;
    }
    let output = ["title", "summary", "text"].map(|part| text(&check["output"][part])).join("\n");
    let url = text(&check["html_url"]);
    Some(Finding {
        key: format!("check {}", check["id"]),
        text: format!("The check {} failed: {url}\n{:.LOG_BYTES$}", check["name"], output.trim()),
        job: check["id"].as_u64().filter(|_| check["app"]["slug"] == ACTIONS_APP),
    })
}

fn failed_status(status: &Value) -> Option<Finding> {
    if !matches!(status["state"].as_str(), Some("failure" | "error")) {
        return None;
    }
    let url = text(&status["target_url"]);
    let description = text(&status["description"]);
    Some(Finding {
        key: format!("status {}", status["id"]),
        text: format!("The check {} failed: {url}\n{description}", status["context"]),
        job: None,
    })
}

/// Names the file and line that a review comment is on, if any.
fn location(comment: &Value) -> String {
    let line = comment["line"]
        .as_u64()
        .or(comment["original_line"].as_u64())
        .map(|line| format!(", line {line}"));
    comment["path"]
        .as_str()
        .map(|path| format!(" on {path}{}", line.unwrap_or_default()))
        .unwrap_or_default()
}

/// Writes the data for a turn, and adds each finding that it includes to `seen`.
pub(super) async fn report(
    github: &RepositoryClient,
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
            report += &match github.job_log(job).await {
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
