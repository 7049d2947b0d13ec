//! Adding a repository to a session that has started.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Repository;

/// A repository to add to a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRepository {
    pub url: Repository,
    /// The branch, tag or commit to start from. The default is the repository's default branch.
    #[serde(rename = "ref")]
    pub git_ref: Option<String>,
}
