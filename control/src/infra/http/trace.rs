//! A tracing span and a request id for each HTTP request.
//!
//! The span has the route's pattern, and never the path or the query, which may contain a token.

use axum::extract::{MatchedPath, Request};
use axum::http::{HeaderName, HeaderValue};
use axum::middleware::Next;
use axum::response::Response;
use berth_protocol::SessionId;
use tracing::Instrument;

const HEADER: HeaderName = HeaderName::from_static("x-request-id");
const MAX_ID_BYTES: usize = 128;

tokio::task_local! {
    static REQUEST_ID: String;
}

/// The id of the request that the current task is handling, if it is handling one.
pub(crate) fn request_id() -> Option<String> {
    REQUEST_ID.try_with(String::clone).ok()
}

/// Handles the request inside its span, and returns its id in `X-Request-Id`.
pub(crate) async fn layer(request: Request, next: Next) -> Response {
    let given = request.headers().get(HEADER).and_then(|id| id.to_str().ok());
    let id = match given {
        Some(id) if is_valid_id(id) => id.to_owned(),
        _ => uuid::Uuid::now_v7().simple().to_string(),
    };
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
    let session = session_in(route, request.uri().path());
    // At the highest level, so that a log of only errors has these fields too.
    let span = tracing::error_span!(
        "request",
        request_id = %id,
        method = %request.method(),
        route = %route,
        session = session.as_ref().map(tracing::field::display),
    );
    let header = HeaderValue::from_str(&id).expect("a request id is ASCII");
    let mut response = REQUEST_ID.scope(id, next.run(request)).instrument(span).await;
    // A relayed response keeps the id that the upstream server gave it.
    response.headers_mut().entry(HEADER).or_insert(header);
    response
}

/// Whether a caller's id is safe to write to the log.
fn is_valid_id(id: &str) -> bool {
    (1..=MAX_ID_BYTES).contains(&id.len())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// The session that `path` names, given the pattern of the route that it matched.
fn session_in(route: &str, path: &str) -> Option<SessionId> {
    let parameter = if route.starts_with("/v1/sessions/") { "{id}" } else { "{session}" };
    let position = route.split('/').position(|segment| segment == parameter)?;
    path.split('/').nth(position)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_callers_id_is_used_only_if_it_is_one_short_word() {
        assert!(is_valid_id("0b1e-77_a.2"));
        for id in ["", "a b", "a=b", "a\"b", "é", &"a".repeat(129)] {
            assert!(!is_valid_id(id), "{id}");
        }
    }

    #[test]
    fn the_span_names_a_session_only_if_the_route_has_one() {
        let id = SessionId::generate();
        for route in ["/v1/sessions/{id}/events", "/v1/runner/leases/{session}/{epoch}/inbox"] {
            let path = route.replace("{id}", id.as_str()).replace("{session}", id.as_str());
            assert_eq!(session_in(route, &path), Some(id.clone()));
        }
        assert_eq!(session_in("/v1/tokens/{id}", &format!("/v1/tokens/{id}")), None);
        assert_eq!(session_in("/v1/sessions/{id}", "/v1/sessions/berth_secret"), None);
    }
}
