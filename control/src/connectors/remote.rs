//! The server's own requests to MCP servers and their authorization servers.
//!
//! Users choose the first URL, and those servers choose the rest. So each request is held to the
//! rules on private addresses, follows no redirect, and has TLS unless the operator has opened its
//! address.

use std::time::Duration;

use axum::body::Bytes;
use axum::http::request::Builder;
use axum::http::{Response, header};
use berth_protocol::{ErrorCode, HostRule};
use serde_json::Value;
use url::Url;

use crate::Control;
use crate::infra::error::{ControlError, Result};

/// For all the requests that one call of the API makes. It is less than a client's timeout.
const TIMEOUT: Duration = Duration::from_secs(25);

const MAX_URL_BYTES: usize = 4096;

/// Parses a URL that berth may call. An error never quotes it, because it may hold a key.
pub(super) fn parse_url(text: &str) -> Result<Url> {
    let is_valid = |url: &Url| {
        matches!(url.scheme(), "https" | "http")
            && url.username().is_empty()
            && url.password().is_none()
            && url.as_str().len() <= MAX_URL_BYTES
    };
    let mut url = Url::parse(text.trim()).ok().filter(is_valid).ok_or_else(|| {
        ControlError::invalid(
            "the URL must look like https://mcp.example.com/mcp, with no user name or password",
        )
    })?;
    url.set_fragment(None);
    Ok(url)
}

pub(super) fn host_of(url: &Url) -> Result<HostRule> {
    let host = url.host_str().unwrap_or_default().parse()?;
    Ok(HostRule::for_destination(host, url.port_or_known_default().unwrap_or(443)))
}

/// A URL for a message, without its query.
pub(super) fn shown(url: &Url) -> String {
    format!("{}{:.200}", url.origin().ascii_serialization(), url.path())
}

/// Another server's words, made safe for a message.
pub(super) fn quoted(text: &str) -> String {
    format!("{:?}", format!("{text:.200}"))
}

pub(super) fn failed(message: impl Into<String>) -> ControlError {
    ControlError::new(ErrorCode::ConnectorFailed, message)
}

pub(super) fn json_of(response: &Response<Bytes>) -> Value {
    serde_json::from_slice(response.body()).unwrap_or_default()
}

pub(super) fn header_of<'a>(response: &'a Response<Bytes>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// Fails if `requests` take longer than a client waits.
pub(super) async fn in_time<T>(requests: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(TIMEOUT, requests).await.unwrap_or_else(|_| {
        Err(failed("the connector's server did not finish within 25 seconds. Try again"))
    })
}

impl Control {
    /// Sends a request, and reads its response until it ends or `is_complete`.
    pub(super) async fn fetch_until(
        &self,
        request: Builder,
        body: String,
        is_complete: impl Fn(&[u8]) -> bool,
    ) -> Result<Response<Bytes>> {
        let request = request.body(body.into()).map_err(|_| {
            failed("cannot make the request: its URL or one of its headers is not valid")
        })?;
        let response = self.caller.send_private(request, is_complete).await;
        response.map_err(|error| failed(error.to_string()))
    }

    /// Sends a request whose response is JSON.
    pub(super) async fn fetch(&self, request: Builder, body: String) -> Result<Response<Bytes>> {
        self.fetch_until(request.header(header::ACCEPT, "application/json"), body, |_| false).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_web_url_without_a_login_is_called_and_its_query_is_never_shown() {
        let url = parse_url(" HTTPS://A.test:443/mcp?key=hunter2#top\n").unwrap();
        assert_eq!(url.as_str(), "https://a.test/mcp?key=hunter2");
        assert_eq!(shown(&url), "https://a.test/mcp");
        for bad in ["a.test/mcp", "javascript:alert(1)", "file:///etc", "https://u:hunter2@a.test"]
        {
            assert!(!parse_url(bad).unwrap_err().to_string().contains("hunter2"));
        }
    }
}
