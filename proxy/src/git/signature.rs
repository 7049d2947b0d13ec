//! Marking what a session writes on GitHub. With a personal token, nothing else tells its words
//! from its owner's.

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::request::Parts;
use serde_json::Value;

use crate::body::{self, Body};
use crate::denial::Denial;
use crate::limits::Allowance;

/// A review with a hundred comments of the longest kind is shorter.
const LARGEST: usize = 8 << 20;

/// Ends each `body` in a JSON request with the line.
pub(crate) async fn add(
    allowance: &Allowance,
    line: &str,
    head: &mut Parts,
    body: &mut Body,
) -> Result<(), Denial> {
    let mut json =
        serde_json::from_slice(&body::hold(allowance, body, LARGEST).await?).unwrap_or_default();
    if mark(&mut json, line) {
        let text = json.to_string();
        head.headers.remove(TRANSFER_ENCODING);
        head.headers.insert(CONTENT_LENGTH, text.len().into());
        *body = body::full(text.into());
    }
    Ok(())
}

/// Returns whether it changed anything.
fn mark(json: &mut Value, line: &str) -> bool {
    let mut changed = false;
    if let Some(Value::String(text)) = json.get_mut("body")
        && !text.is_empty()
        && !text.contains(line)
    {
        (*text, changed) = (format!("{text}\n\n{line}"), true);
    }
    match json {
        Value::Array(items) => items.iter_mut().for_each(|item| changed |= mark(item, line)),
        Value::Object(fields) => fields.values_mut().for_each(|field| changed |= mark(field, line)),
        _ => {}
    }
    changed
}
