//! Tries an MCP server as an agent would, and reads the names of its tools.
//!
//! Up to its revision of 2025-11-25, MCP begins with `initialize`. Since 2026-07-28, each request
//! stands alone. A server may speak either.

use axum::body::Bytes;
use axum::http::request::Builder;
use axum::http::{Method, Request, Response, StatusCode, header};
use berth_protocol::ErrorCode;
use berth_protocol::connector::{MAX_TOOLS, is_tool_name};
use berth_protocol::version::VERSION;
use serde_json::{Value, json};

use super::queries::Endpoint;
use super::remote::{self, failed, header_of, quoted, shown};
use crate::Control;
use crate::infra::error::{ControlError, Result};

const HANDSHAKE_VERSION: &str = "2025-11-25";
const STATELESS_VERSION: &str = "2026-07-28";

const MAX_PAGES: usize = 200;

/// One conversation with a server.
struct Probe<'a> {
    control: &'a Control,
    endpoint: &'a Endpoint,
    /// Absent until the server has agreed to one.
    version: Option<String>,
    session: Option<String>,
    last_id: u64,
}

/// Finds the answer to a request, in JSON or in a stream of events.
fn find_answer(body: &[u8]) -> Option<Value> {
    let parse = |json: &str| {
        let message: Value = serde_json::from_str(json).ok()?;
        (message["result"].is_object() || message["error"].is_object()).then_some(message)
    };
    let text = berth_protocol::clean_text(&String::from_utf8_lossy(body));
    let data = |event: &str| {
        event.lines().filter_map(|line| line.strip_prefix("data:")).collect::<Vec<_>>().join("\n")
    };
    parse(&text).or_else(|| text.split("\n\n").find_map(|event| parse(&data(event))))
}

fn client_info() -> Value {
    json!({"name": "berth", "version": VERSION})
}

impl Probe<'_> {
    fn request(&self, method: Method) -> Builder {
        let Endpoint { url, token, header: token_header, .. } = self.endpoint;
        let token = token.as_ref().map(|token| match token_header {
            Some(name) => (name.as_str(), token.expose().to_owned()),
            None => ("authorization", format!("Bearer {}", token.expose())),
        });
        let version = self.version.clone().map(|version| ("mcp-protocol-version", version));
        let session = self.session.clone().map(|id| ("mcp-session-id", id));
        let request = Request::builder().method(method).uri(url.expose());
        let request = request.header(header::ACCEPT, "application/json, text/event-stream");
        let headers = [token, version, session].into_iter().flatten();
        headers.fold(request, |request, (name, value)| request.header(name, value))
    }

    async fn post(&mut self, method: &str, mut params: Value) -> Result<Response<Bytes>> {
        let mut request =
            self.request(Method::POST).header(header::CONTENT_TYPE, "application/json");
        if self.version.as_deref() == Some(STATELESS_VERSION) {
            request = request.header("mcp-method", method);
            params["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": STATELESS_VERSION,
                "io.modelcontextprotocol/clientInfo": client_info(),
                "io.modelcontextprotocol/clientCapabilities": {},
            });
        }
        let mut message = json!({"jsonrpc": "2.0", "method": method, "params": params});
        if !method.starts_with("notifications/") {
            self.last_id += 1;
            message["id"] = self.last_id.into();
        }
        // A server may keep a stream open after its answer.
        let is_complete = |body: &[u8]| body.ends_with(b"\n") && find_answer(body).is_some();
        self.control.fetch_until(request, message.to_string(), is_complete).await
    }

    async fn initialize(&mut self) -> Result<Response<Bytes>> {
        let params = json!({
            "protocolVersion": HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": client_info(),
        });
        self.post("initialize", params).await
    }

    /// Returns the server's capabilities.
    async fn open(&mut self) -> Result<Value> {
        let response = self.initialize().await?;
        match self.result_of(&response) {
            Ok(mut result) => {
                self.version = result["protocolVersion"].as_str().map(str::to_owned);
                self.session = header_of(&response, "mcp-session-id").map(str::to_owned);
                self.post("notifications/initialized", json!({})).await?;
                Ok(result["capabilities"].take())
            }
            Err(error) if error.code == ErrorCode::ConnectorTokenRefused => Err(error),
            Err(error) => {
                self.version = Some(STATELESS_VERSION.into());
                let response = self.post("server/discover", json!({})).await?;
                match self.result_of(&response) {
                    Ok(mut result) => Ok(result["capabilities"].take()),
                    Err(refusal) if refusal.code == ErrorCode::ConnectorTokenRefused => {
                        Err(refusal)
                    }
                    Err(_) => Err(error),
                }
            }
        }
    }

    async fn list_tools(&mut self) -> Result<Vec<String>> {
        let (mut names, mut params) = (Vec::new(), json!({}));
        for _ in 0..MAX_PAGES {
            let response = self.post("tools/list", params).await?;
            let page = self.result_of(&response)?;
            let listed = page["tools"].as_array().into_iter().flatten();
            let listed = listed.filter_map(|tool| tool["name"].as_str());
            names.extend(listed.filter(|name| is_tool_name(name)).map(str::to_owned));
            match page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()) {
                Some(cursor) if names.len() < MAX_TOOLS => params = json!({"cursor": cursor}),
                _ => break,
            }
        }
        names.truncate(MAX_TOOLS);
        names.sort();
        names.dedup();
        Ok(names)
    }

    fn result_of(&self, response: &Response<Bytes>) -> Result<Value> {
        result_of(self.endpoint, response)
    }
}

/// The result in a response, or what is wrong with the server or the connector.
fn result_of(endpoint: &Endpoint, response: &Response<Bytes>) -> Result<Value> {
    let url = remote::parse_url(endpoint.url.expose())?;
    let (at, status) = (format!("the server at {}", shown(&url)), response.status());
    let mut answer = find_answer(response.body()).unwrap_or_default();
    if status.is_success() && answer["result"].is_object() {
        return Ok(answer["result"].take());
    }
    let said = answer["error"]["message"].as_str().map(|text| format!(": {}", quoted(text)));
    let said = said.unwrap_or_default();
    let moved_to = header_of(response, "location").and_then(|to| url.join(to).ok());
    Err(match (status, moved_to) {
        (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
            let advice = match (&endpoint.grant, &endpoint.token) {
                (Some(_), _) => {
                    "refused the token of the sign-in. Check the account and its scopes"
                }
                (None, Some(_)) => "refused the token. Check it, or sign in with OAuth (--oauth)",
                (None, None) => "needs a login. Give a token, or sign in with OAuth (--oauth)",
            };
            let message = format!("{at} (HTTP {}{said}) {advice}", status.as_u16());
            ControlError::new(ErrorCode::ConnectorTokenRefused, message)
        }
        (_, Some(to)) if status.is_redirection() => {
            failed(format!("{at} redirects to {}. Use that URL, if you trust it", shown(&to)))
        }
        _ if url.path().trim_end_matches('/').ends_with("/sse") => failed(format!(
            "{at} did not answer over Streamable HTTP (HTTP {status}). berth does not speak MCP's \
             deprecated HTTP+SSE transport. Use the server's other URL, which often ends in /mcp"
        )),
        _ if !said.is_empty() => failed(format!("{at} answered with an error{said}")),
        _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
            failed(format!("{at} failed (HTTP {status}). Try again later"))
        }
        _ => failed(format!(
            "{at} did not answer like an MCP server (HTTP {status}). Check the URL, which often \
             ends in /mcp"
        )),
    })
}

/// Fails if the server does not offer one of the allowed tools, which is usually a typing mistake.
pub(super) fn require_tools(allowed: &[String], offered: &[String]) -> Result<()> {
    let is_partial = offered.len() >= MAX_TOOLS;
    let Some(missing) = allowed.iter().find(|tool| !is_partial && !offered.contains(tool)) else {
        return Ok(());
    };
    let some = offered.iter().take(50).map(String::as_str).collect::<Vec<_>>().join(", ");
    let rest = match offered.len() {
        0 => "none".into(),
        1..=50 => String::new(),
        count => format!(" and {} more", count - 50),
    };
    Err(ControlError::invalid(format!("the server has no tool {missing:?}. It has: {some}{rest}")))
}

impl Control {
    fn probe<'a>(&'a self, endpoint: &'a Endpoint) -> Probe<'a> {
        Probe { control: self, endpoint, version: None, session: None, last_id: 0 }
    }

    /// Connects to the server, and returns the names of its tools.
    pub(super) async fn server_tools(&self, endpoint: &Endpoint) -> Result<Vec<String>> {
        let mut probe = self.probe(endpoint);
        let has_tools = probe.open().await?.get("tools").is_some();
        let tools = if has_tools { probe.list_tools().await } else { Ok(Vec::new()) };
        if probe.session.is_some() {
            // The server also ends a session by itself, in time.
            let _ = self.fetch_until(probe.request(Method::DELETE), String::new(), |_| true).await;
        }
        tools
    }

    /// The `WWW-Authenticate` headers with which the server answers this endpoint's first request.
    pub(super) async fn challenge(&self, endpoint: &Endpoint) -> Result<String> {
        let response = self.probe(endpoint).initialize().await?;
        let values = response.headers().get_all(header::WWW_AUTHENTICATE).iter();
        Ok(values.filter_map(|value| value.to_str().ok()).collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use berth_protocol::Secret;

    use super::*;

    #[test]
    fn an_answer_is_found_in_json_and_among_events() {
        let events = "id: 1\r\ndata:\r\n\r\ndata: {\"method\": \"ping\"}\r\n\r\ndata: \
                      {\"result\":\r\ndata: {\"a\": 1}}\r\n\r\n";
        for body in [events, r#"{"result": {"a": 1}}"#] {
            assert_eq!(find_answer(body.as_bytes()).unwrap()["result"]["a"], 1);
        }
        assert_eq!(find_answer(&events.as_bytes()[..60]), None);
    }

    #[test]
    fn a_failure_says_what_to_change_and_never_shows_the_query() {
        for (path, status, body, expected) in [
            ("/mcp", 401, "", "needs a login"),
            ("/mcp", 307, "", "redirects to https://a.test/mcp/. Use"),
            ("/sse", 404, "", "deprecated HTTP+SSE"),
            ("/", 200, "<html>", "did not answer like an MCP server (HTTP 200 OK)"),
            ("/mcp", 200, r#"{"error": {"message": "no\nway"}}"#, r#"error: "no\nway""#),
            ("/mcp", 503, "", "Try again later"),
        ] {
            let url = Secret::new(format!("https://a.test{path}?key=hunter2"));
            let endpoint = Endpoint { url, token: None, header: None, grant: None };
            let response =
                Response::builder().status(status).header("location", "/mcp/?key=hunter2");
            let error = result_of(&endpoint, &response.body(body.into()).unwrap()).unwrap_err();
            let message = error.to_string();
            assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
        }
    }
}
