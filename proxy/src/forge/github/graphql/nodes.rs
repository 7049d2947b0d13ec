//! Asks GitHub which repository each node id in an operation belongs to. Ids are opaque, so only
//! GitHub can tell.

use berth_protocol::Secret;
use http::header::{
    AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING, USER_AGENT,
};
use http::request::Parts;
use serde_json::{Value, json};

use super::{MAX_BODY_BYTES, Node, Operation, Scope, denial};
use crate::body::{self, Body};
use crate::denial::Denial;
use crate::destination::Destination;
use crate::permit::Permit;
use crate::shared::Shared;

pub(super) const LOOKUP: &str = "query BerthNodes($ids: [ID!]!) { nodes(ids: $ids) { __typename \
    ... on Repository { nameWithOwner } \
    ... on Issue { repository { nameWithOwner } } \
    ... on IssueComment { repository { nameWithOwner } } \
    ... on Label { repository { nameWithOwner } } \
    ... on Milestone { repository { nameWithOwner } } \
    ... on PullRequest { repository { nameWithOwner } } \
    ... on PullRequestReview { repository { nameWithOwner } } \
    ... on PullRequestReviewThread { repository { nameWithOwner } } } }";

const UNOWNED_TYPES: [&str; 5] = ["User", "Bot", "Mannequin", "Team", "IssueType"];

/// Checks a GraphQL request, and returns `permit` with the token for its repository.
pub(crate) async fn check(
    shared: &Shared,
    to: &Destination,
    scope: &Scope,
    mut permit: Permit,
    head: &mut Parts,
    body: &mut Body,
) -> Result<Permit, Denial> {
    if head.headers.contains_key(CONTENT_ENCODING) {
        return Err(denial("the request is compressed"));
    }
    let mut operation = scope.check(&body::buffer(&shared.limiter, body, MAX_BODY_BYTES).await?)?;
    let token = find_token(shared, to, scope, &operation, head).await?;
    head.headers.remove(TRANSFER_ENCODING);
    head.headers.insert(CONTENT_LENGTH, operation.body.len().into());
    permit.add.push((CONTENT_TYPE, http::HeaderValue::from_static("application/json")));
    *body = body::full(std::mem::take(&mut operation.body).into());
    match token {
        Some(token) => permit.with_secret(AUTHORIZATION, "Bearer", token.clone()),
        None => Ok(permit),
    }
}

/// Finds the token under which every node belongs to the session. An App's token sees only its own
/// repository, so each token is tried.
async fn find_token<'a>(
    shared: &Shared,
    to: &Destination,
    scope: &'a Scope,
    operation: &Operation,
    head: &Parts,
) -> Result<Option<&'a Secret>, Denial> {
    let candidates =
        operation.repository.map_or(&scope.repositories[..], |at| &scope.repositories[at..=at]);
    let mut tokens: Vec<_> = candidates.iter().map(|(_, token)| token.as_ref()).collect();
    tokens.sort_by_key(Option::is_none);
    tokens.dedup();
    if operation.nodes.is_empty() {
        return Ok(tokens.into_iter().next().flatten());
    }
    let ids: Vec<_> = operation.nodes.iter().map(|node| &node.id).collect();
    let lookup =
        bytes::Bytes::from(json!({"query": LOOKUP, "variables": {"ids": ids}}).to_string());
    let mut why = String::new();
    for token in tokens {
        let mut request =
            http::Request::post(format!("https://{}:{}{}", to.host, to.port, head.uri.path()))
                .header(CONTENT_TYPE, "application/json")
                .header(USER_AGENT, "berth");
        match (token, head.headers.get(AUTHORIZATION)) {
            (Some(token), _) => {
                request = request.header(AUTHORIZATION, format!("Bearer {}", token.expose()))
            }
            (None, Some(client_token)) => request = request.header(AUTHORIZATION, client_token),
            (None, None) => {}
        }
        why = match shared.pools.fetch_json(request, lookup.clone()).await {
            Ok(response) => match find_foreign_node(scope, operation, &response) {
                Some(node) => {
                    format!("the id {} does not belong to a repository of this session", node.id)
                }
                None => return Ok(token),
            },
            Err(cause) => format!("cannot look up the query's ids: {cause}"),
        };
    }
    Err(denial(why))
}

/// The first node that GitHub's response does not show to belong to the session.
pub(super) fn find_foreign_node<'a>(
    scope: &Scope,
    operation: &'a Operation,
    response: &Value,
) -> Option<&'a Node> {
    let is_known = |node: &Node, found: &Value| {
        if !node.is_owned {
            return UNOWNED_TYPES.iter().any(|name| found["__typename"] == *name);
        }
        let name =
            found["repository"]["nameWithOwner"].as_str().or(found["nameWithOwner"].as_str());
        name.and_then(|name| scope.find(name)).is_some()
    };
    let mut nodes = operation.nodes.iter().enumerate();
    nodes.find(|(at, node)| !is_known(node, &response["data"]["nodes"][at])).map(|(_, node)| node)
}
