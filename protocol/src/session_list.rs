//! Finding and renaming sessions.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::SessionId;

/// Which sessions to list. A session must match every filter.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
pub struct SessionFilter {
    /// Whether to include archived sessions.
    #[serde(default)]
    pub archived: bool,
    /// Whether to include the sessions that others have shared.
    #[serde(default)]
    pub shared: bool,
    /// Whether to list the sessions that need input first.
    #[serde(default)]
    pub needs_input_first: bool,
    /// Whether to omit routine runs, prebuilds and image builds.
    #[serde(default)]
    pub manual: bool,
    /// Whether to list only routine runs.
    #[serde(default)]
    pub routine_runs: bool,
    /// States, separated by commas.
    pub state: Option<String>,
    /// An environment's name or id.
    pub environment: Option<String>,
    /// A repository's URL, `owner/name` or `name`.
    pub repository: Option<String>,
    /// The start of the id, such as `session_019b`.
    pub id_prefix: Option<String>,
    /// Words or parts of words, ignoring case and accents. Each must be in the title, a prompt, a
    /// repository, the branch or a pull request, or be 8 or more characters of the id.
    pub search: Option<String>,
    /// Lists only sessions that are older than this one. For the next page, give the last session
    /// of this page.
    pub before: Option<SessionId>,
    /// The maximum number of sessions to return. The default is 100.
    pub limit: Option<u32>,
}

keywords!(
    /// Which of a session's texts a search matched.
    MatchSource, "a text of a session" {
    Title = "title",
    Prompt = "prompt",
    Repository = "repository",
    Branch = "branch",
    PullRequest = "pull_request",
    Id = "id",
});

/// A text in which a search found some of its words.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SearchMatch {
    pub source: MatchSource,
    /// The turn of a prompt.
    pub turn: Option<u32>,
    /// The text, or an excerpt of a prompt, split where the words start and end.
    pub parts: Vec<TextPart>,
}

/// A part of a text that a search matched.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TextPart {
    pub text: String,
    /// Whether this part is one of the words.
    pub is_match: bool,
}

/// A change to a session. Omitted fields are not changed.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SessionUpdate {
    /// One line of up to 200 characters.
    pub title: Option<String>,
}
