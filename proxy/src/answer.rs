//! The responses that are the proxy's own.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};

use crate::body::{Body, full};
use crate::denial::Denial;
use crate::rules::Destination;

pub(crate) fn refusal(denial: &Denial, as_json: bool) -> Response<Body> {
    let mut response = match denial.git_report.clone() {
        Some(report) => answer(StatusCode::OK, "application/x-git-receive-pack-result", report),
        None if as_json => {
            let body = serde_json::json!({"message": format!("berth: {}", denial.message)});
            answer(StatusCode::FORBIDDEN, "application/json", body.to_string().into())
        }
        None => text(StatusCode::FORBIDDEN, &denial.message),
    };
    response.headers_mut().insert("x-deny-reason", HeaderValue::from_static(denial.reason));
    response
}

pub(crate) fn failure(to: &Destination, cause: &str) -> Response<Body> {
    text(StatusCode::BAD_GATEWAY, &format!("cannot reach {to}: {cause}"))
}

fn text(status: StatusCode, line: &str) -> Response<Body> {
    answer(status, "text/plain; charset=utf-8", format!("berth: {line}\n").into())
}

pub(crate) fn answer(
    status: StatusCode,
    content_type: &'static str,
    body: Bytes,
) -> Response<Body> {
    let mut response = Response::new(full(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
