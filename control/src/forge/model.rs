//! What the server knows of pull requests, checks and comments, whichever forge has them.

use berth_protocol::limits;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PullRequestState {
    Open,
    Closed,
    Merged,
}

impl PullRequestState {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Closed => "closed",
            Self::Merged => "merged",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct PullRequest {
    pub(crate) number: u64,
    pub(crate) url: String,
    pub(crate) state: PullRequestState,
    pub(crate) title: String,
    pub(crate) body: String,
    pub(crate) author: String,
    pub(crate) labels: Vec<String>,
    pub(crate) draft: bool,
    /// The branch to merge into.
    pub(crate) base: String,
    /// The branch with the changes.
    pub(crate) branch: String,
    pub(crate) commit: String,
    /// Whether the changes are not known to be on a branch of the repository itself.
    pub(crate) fork: bool,
    /// For a fork, whether reading the repository needs a token.
    pub(crate) private: bool,
    pub(crate) created_at: Option<Timestamp>,
}

/// A CI job or a commit status.
#[derive(Debug)]
pub(crate) struct Check {
    /// Tells this result from every other in the repository. Auto-fix stores it.
    pub(crate) key: String,
    pub(crate) name: String,
    /// GitHub's word, such as `success`, `failure` or `in_progress`.
    pub(crate) status: String,
    pub(crate) url: String,
    /// What the check says of its result.
    pub(crate) summary: String,
    /// The job whose log can be read.
    pub(crate) job: Option<u64>,
}

impl Check {
    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.status.as_str(), "failure" | "error" | "timed_out" | "startup_failure")
    }
}

#[derive(Default)]
pub(crate) struct Checks {
    pub(crate) found: Vec<Check>,
    /// The permissions that the token lacks, so that some checks are missing.
    pub(crate) missing_permissions: Vec<&'static str>,
}

/// A comment or a review on a pull request.
#[derive(Debug)]
pub(crate) struct Comment {
    /// `comment`, `review` or `review comment`.
    pub(crate) kind: &'static str,
    pub(crate) id: u64,
    pub(crate) author: String,
    pub(crate) body: String,
    pub(crate) time: Option<Timestamp>,
    /// The file and the line that it is on.
    pub(crate) path: Option<String>,
    pub(crate) line: Option<u64>,
    /// Whether it approves, or was dismissed or resolved.
    pub(crate) is_settled: bool,
}

pub(crate) struct FeedPage {
    pub(crate) entries: Vec<FeedEntry>,
    /// Whether another page may follow.
    pub(crate) is_full: bool,
    /// How long the host asks to wait before the next poll.
    pub(crate) period: SignedDuration,
}

/// Something that happened in a repository.
pub(crate) struct FeedEntry {
    pub(crate) id: String,
    pub(crate) time: Timestamp,
    pub(super) json: Value,
}

/// Returns a JSON string, cut to the limit on text. Any other value gives an empty string.
pub(super) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().chars().take(limits::MAX_TEXT_CHARACTERS).collect()
}

pub(super) fn non_empty(value: &Value) -> Option<String> {
    Some(text(value)).filter(|text| !text.is_empty())
}

pub(super) fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

/// A JSON array's items. Any other value has none.
pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// One field of each item of a JSON array.
pub(super) fn texts(list: &Value, field: &str) -> Vec<String> {
    items(list).iter().map(|item| text(&item[field])).collect()
}

/// Encodes a value for a query string.
pub(super) fn encode(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// A time for a query string, in whole seconds.
pub(super) fn query_time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

/// Whether a login is safe as a segment of a path.
pub(super) fn is_login(login: &str) -> bool {
    login.contains(|c: char| c.is_ascii_alphanumeric())
        && login.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}
