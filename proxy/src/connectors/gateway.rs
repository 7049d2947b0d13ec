//! Runs one request to a connector: checks it, logs it, adds the token and streams the answer.

use std::error::Error;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_protocol::connector::{ConnectorAccess, SANDBOX_HOST};
use berth_protocol::egress::{Decision, EgressRecord};
use berth_protocol::{ErrorCode, Failure, error_chain};
use bytes::Bytes;
use futures_util::StreamExt;
use http::header::{
    ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, USER_AGENT,
    WWW_AUTHENTICATE,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::Incoming;
use serde_json::{Value, json};

use super::message::{Action, Message};
use super::{Connector, answers, token_digest};
use crate::body::{self, Body, MAX_BUFFERED_BODY};
use crate::denial::Denial;
use crate::destination::Destination;
use crate::mask::{Mask, MaskedBody};
use crate::shared::Shared;
use crate::upstream::DialError;

const METHOD_HEADER: &str = "mcp-method";
const NAME_HEADER: &str = "mcp-name";

/// Answers a request to [`SANDBOX_HOST`].
pub(crate) async fn serve(
    shared: &Arc<Shared>,
    to: &Destination,
    head: Parts,
    body: &mut Body,
) -> Result<Response<Body>, Denial> {
    let name = head.uri.path().trim_start_matches('/');
    let connector = shared.rules().and_then(|rules| {
        let connector = rules.connectors.get(name).cloned();
        connector.ok_or_else(|| {
            let message = format!(
                "the session has no connector at {SANDBOX_HOST}/{name:.100}. Choose one with \
                 --connector when you start a session. Setup and code from a fork get none"
            );
            Denial::request("connector", message)
        })
    });
    let connector = match connector {
        Ok(connector) => connector,
        Err(denial) => return Err(shared.record_denial(to, denial).await),
    };
    let mut call = Call { shared, connector, to: to.clone(), head, message: Message::default() };
    match call.run(body).await {
        Ok(response) => Ok(response),
        Err(failure) => {
            if call.message.is_call() || call.connector.is_new_failure(&failure) {
                // The request fails whether or not that can be recorded.
                let _ = call.record(Some(failure.clone())).await;
            }
            Ok(call.refusal(&failure))
        }
    }
}

struct Call<'a> {
    shared: &'a Arc<Shared>,
    connector: Arc<Connector>,
    /// The connector's server, once that is known.
    to: Destination,
    head: Parts,
    message: Message,
}

impl Call<'_> {
    async fn run(&mut self, body: &mut Body) -> Result<Response<Body>, Failure> {
        let bytes = self.read(body).await?;
        let (mut refused, mut is_recorded) = (None, false);
        loop {
            let access = self.connector.access(self.shared.connector_access.get(), refused).await?;
            if let Action::Answer(result) =
                self.message.check(&self.connector.name, &access.tools)?
            {
                let answer = json!({"jsonrpc": "2.0", "id": self.message.id, "result": result});
                return Ok(json_response(StatusCode::OK, &answer));
            }
            let request = upstream_request(&self.head, &self.message, &access, bytes.clone());
            let request = request.map_err(|_| self.failed("cannot be sent this request"))?;
            let (to, tls) = Destination::from_url(request.uri())
                .map_err(|_| self.failed("has a URL that is not valid"))?;
            self.to = to;
            if !std::mem::replace(&mut is_recorded, true) {
                self.record(None).await?;
            }
            let sent = self.shared.pools.send_private(tls, request).await;
            let response = sent.map_err(|error| {
                let cause = error.source().unwrap_or(&error);
                self.failed(&match cause.downcast_ref() {
                    Some(DialError::Denied(denial)) => format!("cannot be used: {denial}"),
                    _ => format!("cannot be reached at {}: {}", self.to, error_chain(cause)),
                })
            })?;
            if response.status() != StatusCode::UNAUTHORIZED {
                return self.pass_on(response, access);
            } else if refused.is_some() || access.token.is_none() {
                let name = &self.connector.name;
                return Err(self.failed(&format!(
                    "refused berth's request (HTTP 401). Check it with: berth connector test {name}"
                )));
            }
            // The server did nothing, so the request can be repeated with a new token.
            refused = token_digest(&access);
        }
    }

    /// Reads and parses the request's message, if it has one.
    async fn read(&mut self, body: &mut Body) -> Result<Bytes, Failure> {
        let invalid = |why: &str| Failure::new(ErrorCode::InvalidRequest, why);
        if self.head.method == Method::GET || self.head.method == Method::DELETE {
            return Ok(Bytes::new());
        } else if self.head.method != Method::POST {
            return Err(invalid("a connector takes only POST, GET and DELETE"));
        } else if self.head.headers.contains_key(CONTENT_ENCODING) {
            return Err(invalid("a request to a connector may not have a Content-Encoding"));
        }
        let bytes = body::buffer(&self.shared.limiter, body, MAX_BUFFERED_BODY).await;
        let bytes = bytes.map_err(|denial| invalid(&denial.message))?;
        self.message = Message::parse(&bytes)?;
        Ok(bytes)
    }

    fn failed(&self, what: &str) -> Failure {
        let message = format!("the connector {} {what}", self.connector.name);
        Failure::new(ErrorCode::ConnectorFailed, message)
    }

    /// Writes the request to the audit log. A call or a failure also becomes a session's event.
    async fn record(&self, error: Option<Failure>) -> Result<(), Failure> {
        let name = &self.connector.name;
        let record = EgressRecord {
            time: jiff::Timestamp::now(),
            host: self.to.host.clone(),
            port: self.to.port,
            decision: if error.is_some() { Decision::Denied } else { Decision::Allowed },
            rule: format!("connector {name}"),
            message: error.as_ref().map(|error| error.message.clone()),
            connector: (self.message.is_call() || error.is_some())
                .then(|| Box::new(self.message.to_call(name, error))),
        };
        let sent = self.shared.audit.send(record).await;
        sent.map_err(|_| self.failed("cannot be called, because the session's log is closed"))
    }

    /// Makes the sandbox's response from the server's.
    fn pass_on(
        &self,
        response: Response<Incoming>,
        access: Arc<ConnectorAccess>,
    ) -> Result<Response<Body>, Failure> {
        let (mut head, body) = response.into_parts();
        let (status, name) = (head.status, self.connector.name.clone());
        let header = |name| head.headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or("");
        if status.is_redirection() || status.is_informational() {
            return Err(
                self.failed(&format!("answered with HTTP {status}, which berth does not follow"))
            );
        } else if !matches!(header(CONTENT_ENCODING), "" | "identity") {
            return Err(self.failed("sent a compressed answer, although berth asked for none"));
        } else if let Some((_, rest)) = header(WWW_AUTHENTICATE)
            .split_once("scope=\"")
            .filter(|_| status == StatusCode::FORBIDDEN)
        {
            let scopes = rest.split('"').next().unwrap_or_default();
            return Err(self.failed(&format!(
                "needs the scopes {scopes:.200} for this. Grant them with: berth connector login \
                 {name} --scope SCOPE"
            )));
        }
        let is_event_stream =
            header(CONTENT_TYPE).to_ascii_lowercase().starts_with("text/event-stream");
        head.headers = only(&head.headers, |name| {
            matches!(name, "content-type" | "retry-after") || name.starts_with("mcp-")
        });
        head.version = Default::default();
        head.extensions.clear();

        let mut body = body::boxed(body);
        // A stream that is resumed with GET may bring the answer to any earlier request.
        let may_list = self.head.method == Method::GET
            || matches!(
                self.message.method.as_deref(),
                Some("initialize" | "server/discover" | "tools/list")
            );
        if may_list && status.is_success() && !access.tools.is_empty() {
            body = answers::filtered(self.shared.clone(), access.clone(), is_event_stream, body);
        }
        if let Some(mask) = Mask::new(access.token.as_slice()) {
            mask.hide_in_headers(&mut head.headers);
            body = body::boxed(MaskedBody::new(body, mask));
        }
        if is_event_stream {
            let mut rules = self.shared.rules.subscribe();
            let withdrawn = async move {
                let is_gone = rules.wait_for(|rules| {
                    rules.as_ref().is_none_or(|rules| rules.connectors.get(&name).is_none())
                });
                let _ = is_gone.await;
            };
            body = StreamBody::new(BodyStream::new(body).take_until(withdrawn)).boxed_unsync();
        }
        Ok(Response::from_parts(head, body))
    }

    /// A request gets a JSON-RPC error, which agents show to the model. The status is never 401, to
    /// which a client would answer with a sign-in of its own.
    fn refusal(&self, failure: &Failure) -> Response<Body> {
        let (status, number) = match failure.code {
            ErrorCode::InvalidRequest => (StatusCode::BAD_REQUEST, -32600),
            ErrorCode::ConnectorToolDenied => (StatusCode::FORBIDDEN, -32602),
            _ => (StatusCode::BAD_GATEWAY, -32603),
        };
        let message = format!("berth: {}", failure.message);
        let error = json!({"code": number, "message": message, "data": {"code": failure.code}});
        let status = if self.message.id.is_some() { StatusCode::OK } else { status };
        json_response(status, &json!({"jsonrpc": "2.0", "id": self.message.id, "error": error}))
    }
}

fn json_response(status: StatusCode, json: &Value) -> Response<Body> {
    let mut response = Response::new(body::full(json.to_string().into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// The first value of each header whose name passes.
fn only(headers: &HeaderMap, passes: impl Fn(&str) -> bool) -> HeaderMap {
    let names = headers.keys().filter(|name| passes(name.as_str()));
    names.map(|name| (name.clone(), headers[name].clone())).collect()
}

/// The request that the connector's server gets. A server may act on the headers that repeat the
/// message's method and tool, so they are written from the message that was checked.
fn upstream_request(
    head: &Parts,
    message: &Message,
    access: &ConnectorAccess,
    body: Bytes,
) -> Result<Request<Body>, http::Error> {
    let mut headers = only(&head.headers, |name| {
        matches!(name, "mcp-session-id" | "mcp-protocol-version" | "last-event-id")
            || name.starts_with("mcp-param-")
    });
    if let Some(method) = &message.method {
        if head.headers.contains_key(METHOD_HEADER) {
            headers.insert(METHOD_HEADER, HeaderValue::from_str(method)?);
        }
        if let Some(given) = head.headers.get(NAME_HEADER) {
            let name = message.name.as_deref().map(encode_name).map(HeaderValue::try_from);
            let task = method.starts_with("tasks/").then(|| given.clone());
            headers.extend(
                task.or(name.transpose()?).map(|it| (HeaderName::from_static(NAME_HEADER), it)),
            );
        }
    }
    let is_get = head.method == Method::GET;
    let accept = if is_get { "text/event-stream" } else { "application/json, text/event-stream" };
    headers.insert(ACCEPT, HeaderValue::from_static(accept));
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    headers.insert(USER_AGENT, HeaderValue::from_static("berth"));
    if head.method == Method::POST {
        // With another charset, the server would read other text than was checked.
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
    if let Some(token) = &access.token {
        let (name, value) = match &access.header {
            Some(name) => (HeaderName::try_from(name)?, token.expose().to_owned()),
            None => (AUTHORIZATION, format!("Bearer {}", token.expose())),
        };
        let mut value = HeaderValue::try_from(value)?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    let request = Request::builder().method(head.method.clone()).uri(access.url.expose());
    let mut request = request.body(body::full(body))?;
    *request.headers_mut() = headers;
    Ok(request)
}

/// A name as MCP writes it in a header.
fn encode_name(name: &str) -> String {
    if name.bytes().all(|byte| byte.is_ascii_graphic()) && !name.starts_with("=?") {
        name.into()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(name))
    }
}

#[cfg(test)]
mod tests {
    use berth_protocol::Secret;

    use super::*;

    #[test]
    fn a_sandbox_chooses_no_path_query_or_header_but_those_of_mcp() {
        let request = Request::post("/c?tool=write")
            .header("content-type", "application/json; charset=utf-7")
            .header("authorization", "Bearer mine")
            .header("x-http-method-override", "PUT")
            .header("cookie", "a=b")
            .header("mcp-session-id", "s")
            .header("mcp-method", "resources/read")
            .header("mcp-name", "write");
        let (head, ()) = request.body(()).unwrap().into_parts();
        let body = br#"{"id": 1, "method": "tools/call", "params": {"name": "read"}}"#;
        let access = ConnectorAccess {
            url: Secret::new("https://a.test/mcp?key=1"),
            token: Some(Secret::new("real")),
            header: Some("x-api-key".into()),
            tools: Vec::new(),
            renew_in_secs: 1,
        };
        let sent = upstream_request(&head, &Message::parse(body).unwrap(), &access, Bytes::new());
        let sent = sent.unwrap();
        assert_eq!(sent.uri(), "https://a.test/mcp?key=1");
        let line = |(name, value): (&HeaderName, &HeaderValue)| {
            format!("{name}: {}", value.to_str().unwrap())
        };
        let mut headers: Vec<_> = sent.headers().iter().map(line).collect();
        headers.sort();
        let expected = [
            "accept-encoding: identity",
            "accept: application/json, text/event-stream",
            "content-type: application/json",
            "mcp-method: tools/call",
            "mcp-name: read",
            "mcp-session-id: s",
            "user-agent: berth",
            "x-api-key: real",
        ];
        assert_eq!(headers, expected);
    }
}
