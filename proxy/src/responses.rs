//! Builds the responses that come from the proxy itself, and not from a server.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};

use crate::body::{Body, full};
use crate::denial::Denial;
use crate::destination::Destination;

/// The response to a denied request. `as_json` gives it the shape of an error of GitHub's API.
pub(crate) fn denied(denial: &Denial, as_json: bool) -> Response<Body> {
    let mut response = match denial.git_report.clone() {
        Some(report) => build(StatusCode::OK, "application/x-git-receive-pack-result", report),
        None if as_json => {
            let body = serde_json::json!({"message": format!("berth: {}", denial.message)});
            build(StatusCode::FORBIDDEN, "application/json", body.to_string().into())
        }
        None => text(StatusCode::FORBIDDEN, &denial.message),
    };
    response.headers_mut().insert("x-deny-reason", HeaderValue::from_static(denial.reason));
    response
}

/// The response when the server cannot be reached.
pub(crate) fn bad_gateway(to: &Destination, cause: &str) -> Response<Body> {
    text(StatusCode::BAD_GATEWAY, &format!("cannot reach {to}: {cause}"))
}

fn text(status: StatusCode, line: &str) -> Response<Body> {
    build(status, "text/plain; charset=utf-8", format!("berth: {line}\n").into())
}

fn build(status: StatusCode, content_type: &'static str, body: Bytes) -> Response<Body> {
    let mut response = Response::new(full(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
