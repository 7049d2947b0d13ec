//! The routes that list a user's repositories and their branches, for pickers and completion.

use std::cmp::Reverse;
use std::time::Duration;

use berth_protocol::Repository;
use berth_protocol::forge::{RemoteBranch, RemoteRepository};
use futures_util::future::join_all;
use serde::Deserialize;
use tokio::time::timeout;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::MAX_REPOSITORIES;
use crate::infra::error::Result;
use crate::infra::http::extract::{Caller, Json, Query};
use crate::infra::http::{App, Routes};

/// A host that is down must not keep the other hosts' repositories from someone who is typing.
const HOST_TIMEOUT: Duration = Duration::from_secs(4);

pub(crate) fn router() -> Routes {
    Routes::new().routes(routes!(list_repositories)).routes(routes!(list_branches))
}

#[derive(Deserialize, IntoParams)]
struct RepositoriesQuery {
    /// A part of the repository's path, in any case.
    search: Option<String>,
}

/// Lists up to 50 of the repositories that the caller's git tokens can reach, the most recently
/// active first.
///
/// A host that refuses, or does not answer in four seconds, is left out.
#[utoipa::path(
    get,
    path = "/v1/repositories",
    params(RepositoriesQuery),
    responses((status = OK, body = Vec<RemoteRepository>)),
)]
async fn list_repositories(
    control: App,
    Caller(user): Caller,
    Query(query): Query<RepositoriesQuery>,
) -> Result<Json<Vec<RemoteRepository>>> {
    let (user, search) = (&user.user_id, query.search.as_deref());
    let sites = control.forge_sites(user).await?;
    let lists = sites
        .iter()
        .map(|site| timeout(HOST_TIMEOUT, control.list_repositories(user, site, search)));
    let answered = join_all(lists).await.into_iter().filter_map(|list| list.ok()?.ok());
    let mut found = Vec::from_iter(answered.flatten());
    found.sort_by_key(|repository| Reverse(repository.active_at));
    found.truncate(MAX_REPOSITORIES);
    Ok(Json(found))
}

#[derive(Deserialize, IntoParams)]
struct BranchesQuery {
    repository: Repository,
    /// A part of the branch's name.
    search: Option<String>,
}

/// Lists up to 100 of a repository's branches, its default branch first.
#[utoipa::path(
    get,
    path = "/v1/repositories/branches",
    params(BranchesQuery),
    responses((status = OK, body = Vec<RemoteBranch>)),
)]
async fn list_branches(
    control: App,
    Caller(user): Caller,
    Query(BranchesQuery { repository, search }): Query<BranchesQuery>,
) -> Result<Json<Vec<RemoteBranch>>> {
    control.list_branches(&user.user_id, &repository, search.as_deref()).await.map(Json)
}
