//! Finding and renaming sessions.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// Which sessions to list. A session must pass every filter.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
pub struct SessionFilter {
    /// Whether to include archived sessions.
    #[serde(default)]
    pub archived: bool,
    /// Whether to include the sessions that others have shared.
    #[serde(default)]
    pub shared: bool,
    /// Whether those that need input come before all others.
    #[serde(default)]
    pub needs_input_first: bool,
    /// Whether to leave out routines' runs, prebuilds and image builds.
    #[serde(default)]
    pub manual: bool,
    /// States, separated by commas.
    pub state: Option<String>,
    /// An environment's name or id.
    pub environment: Option<String>,
    /// A URL, `owner/name` or `name`.
    pub repository: Option<String>,
    /// The start of the id, such as `session_019b`.
    pub id_prefix: Option<String>,
    /// Words that are all in the title, id, repositories, branch or pull request, in any letter
    /// case.
    pub search: Option<String>,
    /// 100 by default.
    pub limit: Option<u32>,
}

/// A change to a session. What is absent stays as it is.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SessionUpdate {
    /// One line of up to 200 characters.
    pub title: Option<String>,
}
