//! Findings: a pull request's failed checks, and the comments that ask for a change.

use std::collections::BTreeSet;

use super::AutoFixState;
use crate::forge::{Check, Comment, RepositoryApi, is_signed_by};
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
    /// The CI job whose log goes with it.
    job: Option<u64>,
}

/// Collects the findings that auto-fix has not seen. A comment counts only if its author has write
/// access or is a named bot. Any other comment is marked as seen.
pub(super) async fn collect(
    api: &dyn RepositoryApi,
    session: &SessionRecord,
    number: u64,
    checks: Vec<Check>,
    state: &mut AutoFixState,
) -> Result<Vec<Finding>> {
    let mut found: Vec<_> = checks.into_iter().filter(Check::has_failed).map(failure).collect();
    for comment in api.comments(number, state.since).await? {
        let Comment { kind, author, body, .. } = &comment;
        let key = format!("{kind} {}", comment.id);
        let is_new = comment.time.is_some_and(|time| time.as_second() >= state.since.as_second());
        if !is_new
            || body.trim().is_empty()
            || comment.is_settled
            || state.seen.contains(&key)
            || is_signed_by(body, session.id.as_str())
        {
            continue;
        }
        if api.is_among(&state.settings.bots, author) || api.can_write(author).await? {
            let text = format!("A {kind} by {author}{}:\n{body}", location(&comment));
            found.push(Finding { key, text, job: None });
        } else {
            state.seen.insert(key);
        }
    }
    found.retain(|finding| !state.seen.contains(&finding.key));
    Ok(found)
}

fn failure(Check { key, name, url, summary, job, .. }: Check) -> Finding {
    Finding { key, text: format!("The check {name:?} failed: {url}\n{summary:.LOG_BYTES$}"), job }
}

/// Names the file and line that a review comment is on, if any.
fn location(comment: &Comment) -> String {
    let line = comment.line.map(|line| format!(", line {line}")).unwrap_or_default();
    comment.path.as_ref().map(|path| format!(" on {path}{line}")).unwrap_or_default()
}

/// Writes the data for a turn, and adds each finding that it includes to `seen`.
pub(super) async fn report(
    api: &dyn RepositoryApi,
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
            report += &match api.job_log(job).await {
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
