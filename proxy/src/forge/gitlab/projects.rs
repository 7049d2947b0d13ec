//! Learns the numbers of a session's projects, and removes the secret from their descriptions.

use berth_protocol::gitlab::project_url;
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, ETAG, TRANSFER_ENCODING, USER_AGENT};
use http::{HeaderValue, Request, Response};
use serde_json::{Map, Value};

use super::split_project;
use crate::body::{self, Body};
use crate::denial::Denial;
use crate::forge::ApiRequest;
use crate::limits::Limiter;
use crate::pools::Pools;

const MAX_PROJECT_BYTES: usize = 1 << 20;

/// Looks up the number of each project, if the request may name one by its number. After a failed
/// lookup, that number counts as another project's.
pub(crate) async fn learn_numbers(pools: &Pools, request: &ApiRequest<'_>) {
    let needs_numbers = split_project(request.head.uri.path()).is_some_and(|(project, route)| {
        project.parse::<u64>().is_ok()
            || (route == "/merge_requests" && request.head.method == "POST")
    });
    for attached in &request.repositories {
        if !needs_numbers || attached.id.get().is_some() {
            continue;
        }
        let mut lookup =
            Request::get(project_url(&attached.repository)).header(USER_AGENT, "berth");
        if let Some(login) = &attached.login
            && let Ok(mut value) = HeaderValue::try_from(format!("Bearer {}", login.token.expose()))
        {
            value.set_sensitive(true);
            lookup = lookup.header(AUTHORIZATION, value);
        }
        if let Ok(project) = pools.fetch_json(lookup, Bytes::new()).await
            && let Some(id) = project["id"].as_u64()
        {
            attached.id.get_or_init(|| id);
        }
    }
}

/// GitLab shows a maintainer the token with which anyone can register a runner for the project.
pub(crate) async fn hide_runners_token(
    limiter: &Limiter,
    response: &mut Response<Body>,
) -> Result<(), Denial> {
    let unreadable = || Denial::request("gitlab api", "GitLab's answer is incomplete or not JSON");
    let json = body::buffer(limiter, response.body_mut(), MAX_PROJECT_BYTES).await;
    let json = json.map_err(|_| unreadable())?;
    if json.is_empty() {
        return Ok(());
    }
    let mut project: Map<String, Value> =
        serde_json::from_slice(&json).map_err(|_| unreadable())?;
    project.remove("runners_token");
    let json = Value::Object(project).to_string();
    let headers = response.headers_mut();
    headers.remove(TRANSFER_ENCODING);
    headers.remove(ETAG);
    headers.insert(CONTENT_LENGTH, json.len().into());
    *response.body_mut() = body::full(json.into());
    Ok(())
}
