//! Finding and renaming sessions.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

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
    /// States, separated by commas.
    pub state: Option<String>,
    /// An environment's name or id.
    pub environment: Option<String>,
    /// A repository's URL, `owner/name` or `name`.
    pub repository: Option<String>,
    /// The start of the id, such as `session_019b`.
    pub id_prefix: Option<String>,
    /// Words to search for, ignoring case. Each must be in the title, id, repositories, branch or
    /// pull request.
    pub search: Option<String>,
    /// The maximum number of sessions to return. The default is 100.
    pub limit: Option<u32>,
}

/// A change to a session. Omitted fields are not changed.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SessionUpdate {
    /// One line of up to 200 characters.
    pub title: Option<String>,
}
