//! A session's pull requests, and the settings of auto-fix.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::github::Bots;

/// The user's options for a session's pull requests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PullRequestOptions {
    pub draft: bool,
    /// If omitted, the agent writes the title.
    pub title: Option<String>,
    /// The branch of the first repository to merge into. The default is the branch that the
    /// session started from.
    pub base: Option<String>,
}

impl PullRequestOptions {
    /// Fills in the options that are not set from `earlier`.
    pub fn over(self, earlier: Self) -> Self {
        Self {
            draft: self.draft || earlier.draft,
            title: self.title.or(earlier.title),
            base: self.base.or(earlier.base),
        }
    }
}

/// The current state of a session's pull request on its git host.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PullRequest {
    pub url: String,
    /// `open`, `closed` or `merged`.
    pub state: String,
    pub checks: Vec<Check>,
}

/// A CI check or commit status on a pull request.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Check {
    pub name: String,
    /// GitHub's name for the status, such as `success`, `failure` or `in_progress`, on
    /// every kind of git host.
    pub status: String,
    pub url: String,
}

/// Settings for auto-fix, which starts a turn for failed checks and comments on the session's pull
/// request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AutoFix {
    /// The maximum number of turns that auto-fix starts.
    pub max_attempts: u32,
    /// The limit on the model's cost in those turns together, in US dollars. `null` removes the
    /// limit.
    pub max_cost_usd: Option<f64>,
    /// The message for each of those turns, instead of berth's default. The shell agent requires
    /// one.
    pub prompt: Option<String>,
    /// The bots whose comments and reviews also start a turn.
    #[serde(skip_serializing_if = "Bots::is_empty")]
    pub bots: Bots,
}

impl Default for AutoFix {
    fn default() -> Self {
        Self {
            max_attempts: 5,
            max_cost_usd: Some(crate::usage::DEFAULT_AUTO_FIX_USD),
            prompt: None,
            bots: Bots::default(),
        }
    }
}

impl AutoFix {
    /// The limits in words, for a message.
    pub fn describe_limits(&self) -> String {
        let cost = self
            .max_cost_usd
            .map_or(", with no limit on their cost".into(), |usd| format!(" and ${usd} in all"));
        format!("up to {} attempts{cost}", self.max_attempts)
    }
}

/// A session's auto-fix settings, and how much of its limits it has used.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AutoFixStatus {
    pub settings: AutoFix,
    /// The turns started since auto-fix was last turned on.
    pub attempts: u32,
    /// The cost of those turns.
    pub cost_usd: f64,
}
