//! `berth mcp`: berth as an MCP server on stdin and stdout.
//!
//! This file is the protocol: one JSON-RPC message on each line. It speaks the revisions that begin
//! with `initialize`, and the later one in which each request stands alone. `catalog` describes the
//! tools, `tools` runs them, and `reading` formats what comes from a session.

mod catalog;
mod reading;
mod tools;

use std::collections::HashMap;
use std::io::IsTerminal;

use anyhow::Result;
use berth_protocol::version::VERSION;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, Stream, StreamExt};
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader};

use crate::{Context, output};

/// The revisions that begin with `initialize`, newest first.
const HANDSHAKE_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const STATELESS_VERSION: &str = "2026-07-28";

/// Room for the largest prompt, with every character escaped.
const MAX_LINE_BYTES: u64 = 8 << 20;
const MAX_RUNNING_CALLS: usize = 100;

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const UNSUPPORTED_VERSION: i32 = -32022;

/// What to do about one line of input.
#[derive(Debug, PartialEq)]
enum Step {
    Ignore,
    Reply(Value),
    Call {
        request: Request,
        tool: String,
        arguments: Value,
    },
    /// Stop the call that has this id, and send no answer to it.
    Cancel(Value),
}

/// What an answer needs of its request.
#[derive(Debug, PartialEq)]
struct Request {
    id: Value,
    is_stateless: bool,
}

fn server_info() -> Value {
    json!({"name": "berth", "version": VERSION})
}

fn error(id: &Value, code: i32, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
}

impl Request {
    fn answer(&self, mut result: Value) -> Value {
        if self.is_stateless {
            result["resultType"] = "complete".into();
            result["_meta"] = json!({"io.modelcontextprotocol/serverInfo": server_info()});
        }
        json!({"jsonrpc": "2.0", "id": self.id, "result": result})
    }
}

fn decide(line: &[u8]) -> Step {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    let refuse = |id: &Value, code, message: &str| Step::Reply(error(id, code, message));
    let message: Value = match serde_json::from_slice(line) {
        _ if line.is_empty() => return Step::Ignore,
        Ok(message @ Value::Object(_)) => message,
        Ok(_) => return refuse(&Value::Null, INVALID_REQUEST, "send one message on each line"),
        Err(_) => {
            return refuse(&Value::Null, PARSE_ERROR, "the line is not JSON, or is over 8 MiB");
        }
    };
    let params = &message["params"];
    let (id, method) = match (message.get("id"), message["method"].as_str()) {
        (Some(id), Some(method)) => (id, method),
        (None, Some("notifications/cancelled")) => {
            return Step::Cancel(params["requestId"].clone());
        }
        (Some(id), None) if message.get("result").or(message.get("error")).is_none() => {
            return refuse(id, INVALID_REQUEST, "the request has no method");
        }
        _ => return Step::Ignore,
    };
    let version = params["_meta"].get("io.modelcontextprotocol/protocolVersion");
    if let Some(version) = version.filter(|version| **version != STATELESS_VERSION) {
        let mut refusal = error(id, UNSUPPORTED_VERSION, "Unsupported protocol version");
        refusal["error"]["data"] = json!({"supported": [STATELESS_VERSION], "requested": version});
        return Step::Reply(refusal);
    }
    let request = Request { id: id.clone(), is_stateless: version.is_some() };
    let (capabilities, instructions) = (json!({"tools": {}}), catalog::INSTRUCTIONS);
    Step::Reply(request.answer(match method {
        "initialize" => {
            let asked = HANDSHAKE_VERSIONS.into_iter().find(|it| params["protocolVersion"] == *it);
            json!({
                "protocolVersion": asked.unwrap_or(HANDSHAKE_VERSIONS[0]),
                "capabilities": capabilities,
                "serverInfo": server_info(),
                "instructions": instructions,
            })
        }
        "server/discover" => json!({
            "supportedVersions": [STATELESS_VERSION],
            "capabilities": capabilities,
            "instructions": instructions,
            "ttlMs": 0,
            "cacheScope": "private",
        }),
        "ping" => json!({}),
        "tools/list" => json!({"tools": catalog::tools(), "ttlMs": 0, "cacheScope": "private"}),
        "tools/call" => {
            let name = &params["name"];
            if !catalog::tools().iter().any(|tool| tool["name"] == *name) {
                return refuse(
                    id,
                    INVALID_PARAMS,
                    &format!("there is no tool {:.100}", name.to_string()),
                );
            }
            let tool = name.as_str().unwrap_or_default().to_owned();
            return Step::Call { request, tool, arguments: params["arguments"].clone() };
        }
        _ => return refuse(id, METHOD_NOT_FOUND, &format!("there is no method {method:.100}")),
    }))
}

/// The lines of the input. Of a line that is too long, only the start is kept.
fn lines(input: impl AsyncBufRead + Unpin) -> impl Stream<Item = Vec<u8>> {
    stream::unfold(input, |mut input| async move {
        let mut first = None;
        loop {
            let mut part = Vec::new();
            let count =
                (&mut input).take(MAX_LINE_BYTES).read_until(b'\n', &mut part).await.ok()?;
            let is_last = count == 0 || part.ends_with(b"\n");
            if count > 0 {
                first.get_or_insert(part);
            }
            if is_last {
                return Some((first?, input));
            }
        }
    })
}

/// Serves until stdin has ended, and the calls that are running have been answered.
pub(crate) async fn serve(context: &Context) -> Result<()> {
    if std::io::stdin().is_terminal() {
        output::note("This is an MCP server, for an agent to start. See: berth mcp --help");
    }
    let send = |message: Value| output::write(format!("{message}\n"));
    let mut input = std::pin::pin!(lines(BufReader::new(tokio::io::stdin())).fuse());
    let mut calls = FuturesUnordered::new();
    let mut running: HashMap<String, AbortHandle> = HashMap::new();
    loop {
        tokio::select! {
            Some(line) = input.next() => match decide(&line) {
                Step::Ignore => {}
                Step::Reply(message) => send(message)?,
                Step::Cancel(id) => running.remove(&id.to_string()).iter().for_each(AbortHandle::abort),
                Step::Call { request, .. } if calls.len() >= MAX_RUNNING_CALLS => {
                    send(error(&request.id, INVALID_REQUEST, "too many calls are running"))?
                }
                Step::Call { request, tool, arguments } => {
                    let (call, handle) = abortable(tools::call(context, tool, arguments));
                    running.insert(request.id.to_string(), handle);
                    calls.push(call.map(|result| (request, result)));
                }
            },
            Some((request, result)) = calls.next() => {
                running.remove(&request.id.to_string());
                result.map_or(Ok(()), |result| send(request.answer(result)))?;
            }
            else => return Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reply(line: &str) -> Value {
        let Step::Reply(reply) = decide(line.as_bytes()) else { panic!("{line}") };
        reply
    }

    #[test]
    fn a_client_gets_its_own_revision_or_one_that_berth_knows() {
        let agreed = |version: &str| {
            let line =
                json!({"id": 1, "method": "initialize", "params": {"protocolVersion": version}});
            reply(&line.to_string())["result"]["protocolVersion"].take()
        };
        assert_eq!(["2025-03-26", "1999"].map(agreed), ["2025-03-26", "2025-11-25"]);
        let stateless = |version: &str| {
            let meta = json!({"io.modelcontextprotocol/protocolVersion": version});
            reply(&json!({"id": 1, "method": "tools/list", "params": {"_meta": meta}}).to_string())
        };
        assert_eq!(stateless("2026-07-28")["result"]["resultType"], "complete");
        assert_eq!(stateless("2999")["error"]["data"]["supported"], json!(["2026-07-28"]));
        assert_eq!(reply("\u{feff}{\"id\": 1, \"method\": \"ping\"}\r\n")["result"], json!({}));
    }

    #[test]
    fn a_bad_request_gets_an_error_and_a_notification_gets_nothing() {
        for (line, code) in [
            ("{", PARSE_ERROR),
            ("[]", INVALID_REQUEST),
            (r#"{"id": 1}"#, INVALID_REQUEST),
            (r#"{"id": 1, "method": "prompts/list"}"#, METHOD_NOT_FOUND),
            (r#"{"id": 1, "method": "tools/call", "params": 7}"#, INVALID_PARAMS),
        ] {
            assert_eq!(reply(line)["error"]["code"], code, "{line}");
        }
        for line in [" \n", r#"{"method": "anything"}"#, r#"{"id": 1, "result": {}}"#] {
            assert_eq!(decide(line.as_bytes()), Step::Ignore, "{line}");
        }
    }

    #[tokio::test]
    async fn a_line_that_is_too_long_is_cut_and_the_next_is_read() {
        let input = format!("{}\na\nb", "x".repeat(20 << 20));
        let sizes: Vec<_> = lines(input.as_bytes()).map(|line| line.len()).collect().await;
        assert_eq!(sizes, [8 << 20, 2, 1]);
    }
}
