//! Rewords serde's errors, which speak of Rust's types, and finds the field that each is about.
//!
//! serde gives only text, so this reads its fixed phrases. A message of berth's own, such as the
//! one for a bad host rule, stays as it is.

use berth_protocol::AtField;

use crate::infra::error::ControlError;

/// The error for a body that is JSON, but not what the route takes.
pub(super) fn in_body(error: &serde_path_to_error::Error<serde_json::Error>) -> ControlError {
    let inner = error.inner();
    // The path says where the mistake is, and a form's user has never seen the lines.
    let position = format!(" at line {} column {}", inner.line(), inner.column());
    let path = error.path().iter().next().map(|_| error.path().to_string());
    describe(path, inner.to_string().trim_end_matches(&position))
}

/// The error for axum's rejection of a query string.
pub(super) fn in_query(rejection: &str) -> ControlError {
    let text = rejection.trim_start_matches("Failed to deserialize query string: ");
    match text.split_once(": ").filter(|(name, _)| !name.contains(' ')) {
        Some((name, message)) => describe(Some(name.into()), message),
        None => describe(None, text),
    }
}

/// The error for axum's rejection of a part of the path.
pub(super) fn in_path(rejection: &str) -> ControlError {
    let text = rejection.trim_start_matches("Invalid URL: ");
    ControlError::invalid(match text.strip_prefix("Cannot parse ") {
        Some(rest) => match rest.split_once("`: ") {
            Some((_, message)) => reword(message),
            None => format!("a part of the path {}", requirement(rest)),
        },
        None => reword(text),
    })
}

fn describe(path: Option<String>, message: &str) -> ControlError {
    let named = ["missing field `", "duplicate field `"]
        .into_iter()
        .find_map(|start| message.strip_prefix(start)?.strip_suffix('`'));
    let path = match (path, named) {
        (Some(parent), Some(name)) => Some(format!("{parent}.{name}")),
        (path, name) => path.or(name.map(Into::into)),
    };
    match path {
        Some(path) => ControlError::invalid(format!("{path}: {}", reword(message))).at(path),
        None => ControlError::invalid(format!("the request is not valid: {}", reword(message))),
    }
}

fn reword(message: &str) -> String {
    let starts = |phrases: &[&str]| phrases.iter().any(|phrase| message.starts_with(phrase));
    let expected = message.rsplit_once(", expected ").map_or("", |(_, expected)| expected);
    let choices = expected.trim_start_matches("one of ").replace('`', "");
    if starts(&["missing field"]) {
        "this is required".into()
    } else if starts(&["duplicate field"]) {
        "this is given twice".into()
    } else if starts(&["unknown field"]) {
        let name = message.split('`').nth(1).unwrap_or_default();
        let advice =
            if choices.is_empty() { "Leave it out".into() } else { format!("Use {choices}") };
        format!("there is no field {name:?} here. {advice}")
    } else if starts(&["unknown variant"]) {
        format!("this must be one of: {choices}")
    } else if starts(&["invalid type", "invalid value", "invalid length"]) {
        // The value is left out, because it may be a secret.
        format!("this {}", requirement(expected))
    } else if starts(&["invalid digit", "cannot parse integer", "number too", "number would"]) {
        "this must be a whole number within range".into()
    } else if starts(&["provided string was not"]) {
        "this must be true or false".into()
    } else if starts(&["failed to ", "parsed value", "parameter '"]) {
        "this must be a time with its zone, such as 2030-01-31T09:00:00Z".into()
    } else if starts(&["data did not match"]) {
        "this is not in a form that the API takes".into()
    } else {
        message.into()
    }
}

/// Puts what serde expected into words.
fn requirement(expected: &str) -> &'static str {
    match expected.rsplit(' ').next().unwrap_or_default().trim_matches('`') {
        _ if expected.contains("nonzero") => "must be a whole number above 0",
        "u8" => "must be a whole number from 0 to 255",
        "u16" => "must be a whole number from 0 to 65,535",
        "u32" => "must be a whole number from 0 to 4,294,967,295",
        "u64" | "usize" => "must be a whole number, 0 or more",
        "i32" | "i64" => "must be a whole number",
        "f32" | "f64" => "must be a number",
        "boolean" => "must be true or false",
        "string" => "must be text",
        "sequence" => "must be a list",
        _ if expected.contains("struct") || expected.contains("map") => "must be an object",
        _ => "is not in a form that the API takes",
    }
}

#[cfg(test)]
mod tests {
    use berth_protocol::account::NewUser;
    use berth_protocol::routine::Declarations;
    use serde::de::DeserializeOwned;

    use crate::infra::http::extract::{Query, parse_json};

    fn refusal<T: DeserializeOwned>(body: &str) -> (Option<String>, String) {
        let error = parse_json::<T>(body.as_bytes()).err().unwrap();
        (error.field.clone(), error.to_string())
    }

    #[test]
    fn a_mistake_in_a_body_is_named_by_its_path_and_put_into_plain_words() {
        for (list, record, field, words) in [
            ("environments", r#"{"cpus": "many"}"#, "cpus", "this must be a number"),
            ("environments", r#"{"memory_bytes": -1}"#, "memory_bytes", "this must be a whole"),
            ("environments", r#"{"clone_depth": 0}"#, "clone_depth", "this must be a whole"),
            ("environments", r#"{"allow": "a.test"}"#, "allow", "this must be a list"),
            ("environments", r#"{"allow": ["a.test", "b/"]}"#, "allow[1]", r#""b/" is not a host"#),
            ("environments", r#"{"variables": {"A": 1}}"#, "variables.A", "this must be text"),
            ("environments", r#"{"cpu": 1}"#, "cpu", r#"there is no field "cpu" here. Use name"#),
            ("routines", r#"{"github": [{}]}"#, "github[0].event", "this is required"),
            ("routines", r#"{"at": ["tomorrow"]}"#, "at[0]", "this must be a time"),
            ("routines", r#"{"at": ["2030-01-01T09:00"]}"#, "at[0]", "this must be a time"),
            ("routines", r#"{"budget": {"max_time_secs": "1h"}}"#, "budget", "this must be a"),
        ] {
            let path = format!("{list}[0].{field}");
            let (field, message) = refusal::<Declarations>(&format!(r#"{{"{list}": [{record}]}}"#));
            assert!(message.starts_with(&format!("{path}: {words}")), "{message}");
            assert_eq!(field, Some(path));
        }
        assert_eq!(refusal::<NewUser>("{}").0.as_deref(), Some("email"));
        let whole = "the request is not valid: this must be an object";
        assert_eq!(refusal::<NewUser>("1"), (None, whole.into()));
    }

    #[tokio::test]
    async fn a_mistake_in_a_query_is_named_too() {
        use axum::extract::FromRequestParts;
        type Numbers = std::collections::BTreeMap<String, u32>;
        let (mut parts, ()) = axum::http::Request::get("/?limit=x").body(()).unwrap().into_parts();
        let error = Query::<Numbers>::from_request_parts(&mut parts, &()).await.err().unwrap();
        assert_eq!(error.to_string(), "limit: this must be a whole number within range");
        assert_eq!(error.field.as_deref(), Some("limit"));
    }
}
