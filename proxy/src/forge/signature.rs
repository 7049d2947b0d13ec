//! Adds a signature line to what a session writes on a forge. With a personal token, nothing else
//! distinguishes the session's text from its owner's.

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::request::Parts;
use serde_json::{Map, Value};

use crate::body::{self, Body};
use crate::denial::Denial;
use crate::limits::Limiter;

/// More than a review with a hundred comments of the maximum length.
const MAX_BODY_BYTES: usize = 8 << 20;

/// Appends `line` to each `body` field in a JSON request.
pub(crate) async fn add(
    limiter: &Limiter,
    line: &str,
    head: &mut Parts,
    body: &mut Body,
) -> Result<(), Denial> {
    let mut json = serde_json::from_slice(&body::buffer(limiter, body, MAX_BODY_BYTES).await?)
        .unwrap_or_default();
    if append_line(&mut json, line) {
        let text = json.to_string();
        head.headers.remove(TRANSFER_ENCODING);
        head.headers.insert(CONTENT_LENGTH, text.len().into());
        *body = body::full(text.into());
    }
    Ok(())
}

/// Returns whether it changed the text.
pub(super) fn append(text: &mut String, line: &str) -> bool {
    let is_missing = !text.is_empty() && !text.contains(line);
    if is_missing {
        *text = format!("{text}\n\n{line}");
    }
    is_missing
}

/// Appends `line` to each `body` field at any depth. Returns whether it changed anything.
pub(super) fn append_to_bodies(fields: &mut Map<String, Value>, line: &str) -> bool {
    let mut changed = false;
    for (name, value) in fields {
        changed |= match value {
            Value::String(text) if name == "body" => append(text, line),
            value => append_line(value, line),
        };
    }
    changed
}

fn append_line(json: &mut Value, line: &str) -> bool {
    let mut changed = false;
    match json {
        Value::Array(items) => items.iter_mut().for_each(|item| changed |= append_line(item, line)),
        Value::Object(fields) => changed = append_to_bodies(fields, line),
        _ => {}
    }
    changed
}
