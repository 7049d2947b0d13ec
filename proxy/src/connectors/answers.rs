//! Removes from a server's answers what a connector's list of tools does not allow: the other
//! tools, and the offer of resources and prompts. What cannot be read does not pass.

use std::io;
use std::sync::Arc;

use berth_protocol::connector::ConnectorAccess;
use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use serde_json::Value;
use tokio::sync::OwnedSemaphorePermit;

use crate::body::Body;
use crate::shared::Shared;

/// The largest list of tools, or event, that is filtered.
const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// A message that grows past this counts against the sandbox's limit on buffered bytes.
const SMALL_MESSAGE_BYTES: usize = 64 << 10;

/// Returns whether it changed the message.
fn restrict(message: &mut Value, tools: &[String]) -> bool {
    if let Some(batch) = message.as_array_mut() {
        return batch
            .iter_mut()
            .map(|message| usize::from(restrict(message, tools)))
            .sum::<usize>()
            > 0;
    }
    let Some(result) = message.get_mut("result") else { return false };
    let mut is_changed = false;
    if let Some(listed) = result.get_mut("tools").and_then(Value::as_array_mut) {
        listed.retain(|tool| tools.iter().any(|allowed| tool["name"] == *allowed));
        is_changed = true;
    }
    if let Some(offered) = result.get_mut("capabilities").and_then(Value::as_object_mut) {
        offered.retain(|name, _| !["resources", "prompts", "completions"].contains(&name.as_str()));
        is_changed = true;
    }
    is_changed
}

fn filter_json(json: &[u8], tools: &[String]) -> io::Result<Vec<u8>> {
    if json.trim_ascii().is_empty() {
        return Ok(Vec::new());
    }
    let mut message = serde_json::from_slice(json)?;
    Ok(if restrict(&mut message, tools) { serde_json::to_vec(&message)? } else { json.into() })
}

/// Filters one response as it arrives.
#[derive(Default)]
struct Filter {
    is_event_stream: bool,
    /// The whole body so far, or an event stream's unfinished line.
    pending: Vec<u8>,
    /// The data of the unfinished event. Its other fields pass at once.
    data: Option<Vec<u8>>,
    follows_cr: bool,
}

impl Filter {
    fn buffered(&self) -> usize {
        self.pending.len() + self.data.as_ref().map_or(0, Vec::len)
    }

    /// Returns what can be sent on.
    fn feed(&mut self, chunk: &[u8], tools: &[String]) -> io::Result<Vec<u8>> {
        let mut output = Vec::new();
        if !self.is_event_stream {
            self.pending.extend(chunk);
            return Ok(output);
        }
        for &byte in chunk {
            let ends_crlf = std::mem::replace(&mut self.follows_cr, byte == b'\r') && byte == b'\n';
            match byte {
                _ if ends_crlf => {}
                b'\r' | b'\n' => self.end_line(tools, &mut output)?,
                _ => self.pending.push(byte),
            }
        }
        Ok(output)
    }

    fn end_line(&mut self, tools: &[String], output: &mut Vec<u8>) -> io::Result<()> {
        let line = std::mem::take(&mut self.pending);
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        if let Some(data) = line.strip_prefix(b"data:") {
            // Between JSON's tokens, a line's end is only white space.
            let joined = self.data.get_or_insert_default();
            joined.extend(data);
            joined.push(b' ');
            return Ok(());
        }
        if let Some(data) = self.data.take_if(|_| line.is_empty()) {
            output.extend(b"data: ");
            output.extend(filter_json(data.trim_ascii(), tools)?);
            output.push(b'\n');
        }
        output.extend(line);
        output.push(b'\n');
        Ok(())
    }

    /// An event that was cut short is dropped, as a client would drop it.
    fn finish(&self, tools: &[String]) -> io::Result<Vec<u8>> {
        if self.is_event_stream { Ok(Vec::new()) } else { filter_json(&self.pending, tools) }
    }
}

/// A response on its way through a [`Filter`].
struct Filtered {
    shared: Arc<Shared>,
    access: Arc<ConnectorAccess>,
    body: Option<Body>,
    filter: Filter,
    memory: Option<OwnedSemaphorePermit>,
}

impl Filtered {
    async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        while let Some(body) = &mut self.body {
            let output = match body.frame().await.transpose()? {
                Some(frame) => {
                    self.filter.feed(&frame.into_data().unwrap_or_default(), &self.access.tools)?
                }
                None => {
                    self.body = None;
                    self.filter.finish(&self.access.tools)?
                }
            };
            let buffered = self.filter.buffered();
            if buffered > MAX_MESSAGE_BYTES {
                return Err(io::Error::other("a connector's message is too large to filter"));
            } else if buffered <= SMALL_MESSAGE_BYTES {
                self.memory = None;
            } else if self.memory.is_none() {
                self.memory = Some(self.shared.limiter.memory(MAX_MESSAGE_BYTES).await);
            }
            if !output.is_empty() {
                return Ok(Some(output));
            }
        }
        Ok(None)
    }
}

/// Filters a response's body, which is JSON or a stream of events.
pub(super) fn filtered(
    shared: Arc<Shared>,
    access: Arc<ConnectorAccess>,
    is_event_stream: bool,
    body: Body,
) -> Body {
    let filter = Filter { is_event_stream, ..Filter::default() };
    let start = Filtered { shared, access, body: Some(body), filter, memory: None };
    let frames = stream::try_unfold(start, |mut response| async move {
        let output = response.next().await?;
        Ok::<_, io::Error>(output.map(|output| (Frame::data(Bytes::from(output)), response)))
    });
    StreamBody::new(frames).boxed_unsync()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter(is_event_stream: bool, body: &str, size: usize) -> io::Result<String> {
        let (mut filter, tools) = (Filter { is_event_stream, ..Filter::default() }, ["a".into()]);
        let mut output = Vec::new();
        for chunk in body.as_bytes().chunks(size) {
            output.extend(filter.feed(chunk, &tools)?);
        }
        output.extend(filter.finish(&tools)?);
        Ok(String::from_utf8(output).unwrap())
    }

    #[test]
    fn other_tools_and_capabilities_are_removed_from_json() {
        let list = r#"[{"result": {"tools": [{"name": "a"}, {"name": "b"}, {}]}}]"#;
        assert_eq!(filter(false, list, 7).unwrap(), r#"[{"result":{"tools":[{"name":"a"}]}}]"#);
        let offer =
            r#"{"result": {"capabilities": {"tools": {}, "prompts": {}, "resources": {}}}}"#;
        assert_eq!(filter(false, offer, 7).unwrap(), r#"{"result":{"capabilities":{"tools":{}}}}"#);
        assert!(filter(false, r#"{"result": {"tools": [{"name": "b"}"#, 7).is_err());
    }

    #[test]
    fn events_are_filtered_wherever_their_chunks_and_lines_end() {
        let stream = "id: 1\ndata:\n\n: alive\ndata: {\"big\": 12345678901234567890123}\n\nevent: \
                      message\ndata:{\"result\": {\"tools\":\ndata: [{\"name\": \"b\"}]}}\n\ndata: {";
        let expected = "id: 1\ndata: \n\n: alive\ndata: {\"big\": 12345678901234567890123}\n\n\
                        event: message\ndata: {\"result\":{\"tools\":[]}}\n\n";
        for end in ["\n", "\r\n", "\r"] {
            for size in 1..20 {
                assert_eq!(filter(true, &stream.replace('\n', end), size).unwrap(), expected);
            }
        }
        assert!(filter(true, "data: {\"result\": {\"tools\": [b]}}\n\n", 9).is_err());
    }
}
