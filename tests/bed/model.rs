//! Mocks of the model APIs: Messages, Responses, Chat Completions and Gemini. All play the same
//! turns, and every response has 1,000 tokens in and 100 out.
//!
//! The model calls the tool that a prompt from [`use_tool`] names, and otherwise repeats the user's
//! text after `heard: `. `Bash` stands for each agent's own shell tool. The reply to a prompt that
//! starts with `slowly` stops after its first word, until the test writes the file `release`.
//!
//! A test can also script whole turns, in the file `replies.json` of the scratch folder. It maps a
//! prompt to the model's responses, in order. Each has `text`, or `tool` and `input`, or all three,
//! and may have `thinking`. With `"hold": true` it is slow.

mod gemini;
mod messages;
mod openai;
mod script;

use std::convert::Infallible;
use std::io::Read;
use std::path::Path;

use bytes::Bytes;
use futures_util::StreamExt;
use http::Response;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use serde_json::{Value, json};

use super::web::{RecordedRequest, respond};

pub(crate) const MODEL_KEY: &str = "model-key-90a7c3f2";

/// The hosts of the model APIs. `llm.test` is a gateway for all of them.
pub(super) const HOSTS: [&str; 7] = [
    "llm.test",
    "api.anthropic.com",
    "api.openai.com",
    "generativelanguage.googleapis.com",
    "aiplatform.googleapis.com",
    "oauth2.googleapis.com",
    "acme.services.ai.azure.com",
];

pub(crate) fn use_tool(name: &str, input: Value) -> String {
    json!({"tool": name, "input": input}).to_string()
}

impl RecordedRequest {
    fn route(&self) -> &str {
        self.path.split('?').next().unwrap()
    }

    /// Whether it is one of the requests with which `berth model connect` tries a key.
    pub(super) fn is_key_check(&self) -> bool {
        HOSTS.contains(&self.host.as_str())
            && self.header("user-agent") == Some("berth")
            && (self.body == "{}" || self.route().ends_with("/models"))
    }

    pub(crate) fn json(&self) -> Value {
        let mut body = Vec::new();
        match self.header("content-encoding") {
            Some("gzip") => flate2::read::GzDecoder::new(&self.body[..])
                .read_to_end(&mut body)
                .map(drop)
                .unwrap(),
            _ => body.extend(&self.body),
        }
        serde_json::from_slice(&body).unwrap_or_default()
    }
}

/// What the API serves for Claude Code besides the model.
pub(crate) struct Organisation {
    pub(crate) policy_status: u16,
    pub(crate) managed_settings: Option<Value>,
}

impl Default for Organisation {
    fn default() -> Self {
        Self { policy_status: 200, managed_settings: None }
    }
}

pub(super) fn serve(
    scratch: &Path,
    organisation: &Organisation,
    request: &RecordedRequest,
) -> Response<Bytes> {
    let route = request.route();
    let authorization = request.header("authorization").unwrap_or_default();
    let bearer = authorization.strip_prefix("Bearer ");
    let has = |header| request.header(header) == Some(MODEL_KEY);
    let is_openai = ["/responses", "/chat/completions", "/models"].map(|end| route.ends_with(end));
    if request.host == "oauth2.googleapis.com" {
        gemini::issue_token(scratch, request)
    } else if route.contains("/projects/") && bearer != Some(gemini::ACCESS_TOKEN) {
        gemini::error(401, "UNAUTHENTICATED", "Request had invalid authentication credentials.")
    } else if route.contains("/publishers/anthropic/") {
        messages::serve(scratch, organisation, request)
    } else if route.contains("/publishers/google/") && route.contains("/projects/") {
        gemini::serve(scratch, request)
    } else if route.contains("/v1beta/") || request.host.ends_with(".googleapis.com") {
        match has("x-goog-api-key") && !request.path.contains("key=") {
            true => gemini::serve(scratch, request),
            false => gemini::error(400, "INVALID_ARGUMENT", "API key not valid."),
        }
    } else if is_openai.contains(&true) || request.host == "api.openai.com" {
        match bearer == Some(MODEL_KEY) || request.host.ends_with(".azure.com") && has("api-key") {
            true => openai::serve(scratch, request),
            false => openai::error(401, "Incorrect API key provided."),
        }
    } else if has("x-api-key")
        || bearer == Some(MODEL_KEY)
        || route.starts_with("/model/")
            && ["AWS4-HMAC-SHA256", "Bearer bedrock-api-key-"]
                .iter()
                .any(|start| authorization.starts_with(start))
    {
        messages::serve(scratch, organisation, request)
    } else {
        messages::error(401, "authentication_error", "invalid x-api-key")
    }
}

fn new_id() -> String {
    format!("{:x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0))
}

fn json_response(status: u16, body: Value) -> Response<Bytes> {
    respond(status, &[("content-type", "application/json")], body.to_string())
}

/// How many bytes of a slow response come before it waits.
#[derive(Clone)]
struct Held(usize);

fn stream(content_type: &str, chunks: Vec<Vec<u8>>, held_after: Option<usize>) -> Response<Bytes> {
    let mut response = respond(200, &[("content-type", content_type)], chunks.concat());
    if let Some(count) = held_after {
        response.extensions_mut().insert(Held(chunks.iter().take(count).map(Vec::len).sum()));
    }
    response
}

/// Server-sent events, of which the first `start` come at once even if the reply is slow.
fn event_stream(events: &[Value], reply: &Value, start: usize) -> Response<Bytes> {
    let lines = events.iter().map(|event| match (event["type"].as_str(), event.as_str()) {
        (Some(name), _) => format!("event: {name}\ndata: {event}\n\n"),
        (_, Some(word)) => format!("data: {word}\n\n"),
        _ => format!("data: {event}\n\n"),
    });
    let chunks = lines.map(String::into_bytes).collect();
    stream("text/event-stream", chunks, (reply["hold"] == true).then_some(start))
}

/// Sends a response at once, or in two parts if it is a slow reply.
pub(super) fn pace(
    scratch: &Path,
    response: Response<Bytes>,
) -> Response<UnsyncBoxBody<Bytes, Infallible>> {
    let Some(&Held(start)) = response.extensions().get::<Held>() else {
        return response.map(|body| Full::new(body).boxed_unsync());
    };
    let release = scratch.join("release");
    response.map(|mut body| {
        let start = futures_util::stream::iter([body.split_to(start)]);
        let rest = futures_util::stream::once(async move {
            while !release.exists() {
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
            body
        });
        let frames = start.chain(rest).map(|part| Ok::<_, Infallible>(Frame::data(part)));
        StreamBody::new(frames).boxed_unsync()
    })
}
