//! Asking GitHub what the ids in an operation stand for. An id is opaque, so nothing else can tell.

use berth_protocol::Secret;
use http::header::{
    AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING, USER_AGENT,
};
use http::request::Parts;
use serde_json::{Value, json};

use super::{LARGEST, Node, Operation, Scope, refusal};
use crate::body::{self, Body};
use crate::denial::Denial;
use crate::proxy::Shared;
use crate::rules::{Destination, Pass};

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

/// Judges a GraphQL request, and returns `pass` with the token that its repository needs.
pub(crate) async fn admit(
    shared: &Shared,
    to: &Destination,
    scope: &Scope,
    mut pass: Pass,
    head: &mut Parts,
    body: &mut Body,
) -> Result<Pass, Denial> {
    if head.headers.contains_key(CONTENT_ENCODING) {
        return Err(refusal("it is compressed"));
    }
    let mut operation = scope.judge(&body::hold(&shared.allowance, body, LARGEST).await?)?;
    let token = resolve(shared, to, scope, &operation, head).await?;
    head.headers.remove(TRANSFER_ENCODING);
    head.headers.insert(CONTENT_LENGTH, operation.body.len().into());
    pass.add.push((CONTENT_TYPE, http::HeaderValue::from_static("application/json")));
    *body = body::full(std::mem::take(&mut operation.body).into());
    match token {
        Some(token) => pass.with_secret(AUTHORIZATION, "Bearer", token.clone()),
        None => Ok(pass),
    }
}

/// The token under which every node is the session's. An App's token sees only its own repository,
/// so each is tried.
async fn resolve<'a>(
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
            (None, Some(own)) => request = request.header(AUTHORIZATION, own),
            (None, None) => {}
        }
        why = match shared.pools.ask(request, lookup.clone()).await {
            Ok(answer) => match stranger(scope, operation, &answer) {
                Some(node) => {
                    format!("the id {} is of nothing in this session's repositories", node.id)
                }
                None => return Ok(token),
            },
            Err(cause) => format!("its ids cannot be looked up: {cause}"),
        };
    }
    Err(refusal(why))
}

/// The first node that GitHub's answer does not show to be the session's.
pub(super) fn stranger<'a>(
    scope: &Scope,
    operation: &'a Operation,
    answer: &Value,
) -> Option<&'a Node> {
    let is_known = |node: &Node, found: &Value| match node.is_owned {
        true => {
            let name =
                found["repository"]["nameWithOwner"].as_str().or(found["nameWithOwner"].as_str());
            name.and_then(|name| scope.find(name)).is_some()
        }
        false => UNOWNED_TYPES.iter().any(|name| found["__typename"] == *name),
    };
    let mut nodes = operation.nodes.iter().enumerate();
    nodes.find(|(at, node)| !is_known(node, &answer["data"]["nodes"][at])).map(|(_, node)| node)
}
