//! Reading an agent's JSON. It comes from the sandbox, so it may have any shape and size.

use serde_json::Value;

pub(super) const MAX_TOOL_RESULT_BYTES: usize = 64 << 10;

/// How many prompts may wait for the user at once.
pub(super) const MAX_PROMPTS: usize = 32;

/// The value if it is a string, and else an empty one.
pub(super) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// The items if the value is an array, and else none.
pub(super) fn items(value: &Value) -> std::slice::Iter<'_, Value> {
    value.as_array().map(Vec::as_slice).unwrap_or_default().iter()
}

pub(super) fn truncated(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_TOOL_RESULT_BYTES));
    text
}

/// The value, unless it nests so deeply that a JSON parser would refuse the event around it.
pub(super) fn limit_depth(value: &Value) -> Value {
    fn depth(value: &Value) -> usize {
        match value {
            Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    if depth(value) <= 64 { value.clone() } else { value.to_string().into() }
}
