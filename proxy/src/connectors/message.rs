//! Reads the JSON-RPC message that a sandbox sends to a connector, and decides whether it may pass.
//!
//! The message goes upstream byte for byte. So whatever two JSON parsers could read differently is
//! refused: a repeated key, a key in another case, a batch, and text that is not UTF-8.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use berth_protocol::connector::{ConnectorCall, MAX_TOOL_BYTES};
use berth_protocol::{ErrorCode, Failure};
use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Value, json};

const MAX_LOGGED_CHARACTERS: usize = 1000;

/// The methods that open a connection and keep it going. They are always allowed, and are not
/// calls.
const HOUSEKEEPING: [&str; 14] = [
    "initialize",
    "server/discover",
    "ping",
    "logging/setLevel",
    "tools/list",
    "subscriptions/listen",
    "notifications/initialized",
    "notifications/cancelled",
    "notifications/progress",
    "notifications/roots/list_changed",
    // These follow a long call, whose id the client has from that call.
    "tasks/get",
    "tasks/result",
    "tasks/update",
    "tasks/cancel",
];

/// The other lists, each with its result's field. A list of tools leaves them empty.
const LISTS: [(&str, &str); 4] = [
    ("resources/list", "resources"),
    ("resources/templates/list", "resourceTemplates"),
    ("prompts/list", "prompts"),
    ("tasks/list", "tasks"),
];

/// A JSON object whose keys every parser tells apart.
#[derive(Default)]
struct Object<'a>(BTreeMap<String, &'a RawValue>);

/// What a key is to the most lenient parsers, which ignore case, `_` and `-`.
fn fold(key: &str) -> String {
    key.chars().filter(|c| !"_-".contains(*c)).map(|c| c.to_ascii_lowercase()).collect()
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Keys;
        impl<'de> Visitor<'de> for Keys {
            type Value = Object<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let (mut object, mut folded) = (Object::default(), BTreeSet::new());
                while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
                    let is_plain = key.bytes().all(|byte| byte.is_ascii_graphic());
                    if !is_plain || !folded.insert(fold(&key)) || folded.len() > 100 {
                        return Err(A::Error::custom("ambiguous key"));
                    }
                    object.0.insert(key, value);
                }
                Ok(object)
            }
        }
        deserializer.deserialize_map(Keys)
    }
}

impl<'a> Object<'a> {
    fn parse(json: &'a str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    fn text(&self, key: &str) -> Option<String> {
        serde_json::from_str(self.0.get(key)?.get()).ok()
    }
}

/// What the rules need to know of a message. The default stands for a request with no body.
#[derive(Debug, Default)]
pub(super) struct Message {
    /// Absent in the answer to a request of the server's.
    pub(super) method: Option<String>,
    /// Absent in a notification.
    pub(super) id: Option<Value>,
    /// The tool, prompt or resource.
    pub(super) name: Option<String>,
    arguments: Option<String>,
    watches_resources: bool,
}

/// What to do with a message that is not refused.
#[derive(Debug, PartialEq)]
pub(super) enum Action {
    Forward,
    /// Answer with this result, without asking the server.
    Answer(Value),
}

fn unreadable(why: &str) -> Failure {
    Failure::new(ErrorCode::InvalidRequest, format!("berth cannot check the request: {why}"))
}

impl Message {
    pub(super) fn parse(body: &[u8]) -> Result<Self, Failure> {
        let ambiguous = || {
            unreadable(
                "it must be one JSON-RPC message in UTF-8, with no repeated key. Send the messages \
                 of a batch one by one",
            )
        };
        let message = str::from_utf8(body).ok().and_then(Object::parse).ok_or_else(ambiguous)?;
        let known = ["jsonrpc", "id", "method", "params", "result", "error"];
        if !message.0.keys().all(|key| known.contains(&key.as_str())) {
            return Err(unreadable("it has a field that JSON-RPC does not"));
        }
        let id = message.0.get("id").filter(|id| id.get().len() <= 1024);
        let id = id.and_then(|id| serde_json::from_str(id.get()).ok());
        if !message.0.contains_key("method") {
            return Ok(Self::default());
        }
        let is_method = |method: &String| {
            (1..=100).contains(&method.len()) && method.bytes().all(|byte| byte.is_ascii_graphic())
        };
        let method = message.text("method").filter(is_method);
        let method = method.ok_or_else(|| unreadable("its method is not valid"))?;
        let params = match message.0.get("params").map(|params| params.get()) {
            None | Some("null") => Object::default(),
            Some(params) => Object::parse(params).ok_or_else(ambiguous)?,
        };
        let name = params.text("name");
        if method == "tools/call" && name.is_none() {
            return Err(unreadable("it names no tool"));
        }
        let filter = params.0.iter().find(|(key, _)| fold(key) == "notifications");
        let watches_resources = filter.is_some_and(|(_, filter)| {
            let is_harmless = |(key, value): (&String, &&RawValue)| {
                key.ends_with("ListChanged") || value.get() == "[]"
            };
            !Object::parse(filter.get()).is_some_and(|filter| filter.0.iter().all(is_harmless))
        });
        let arguments = params.0.get("arguments");
        Ok(Self {
            method: Some(method),
            id,
            name: name.or_else(|| params.text("uri")),
            arguments: arguments.map(|json| format!("{:.MAX_LOGGED_CHARACTERS$}", json.get())),
            watches_resources,
        })
    }

    /// Whether it makes the server do or reveal something, and so belongs in the session's log.
    pub(super) fn is_call(&self) -> bool {
        self.method.as_deref().is_some_and(|method| {
            !HOUSEKEEPING.contains(&method) && LISTS.iter().all(|(list, _)| *list != method)
        })
    }

    /// Checks the message against the allowed tools. An empty list allows everything.
    pub(super) fn check(&self, connector: &str, tools: &[String]) -> Result<Action, Failure> {
        let Some(method) = self.method.as_deref().filter(|_| !tools.is_empty()) else {
            return Ok(Action::Forward);
        };
        let refuse = |why: String| {
            let advice =
                format!("Its owner can change that with: berth connector update {connector}");
            let message = format!("the connector {connector} {why}. {advice}");
            Err(Failure::new(ErrorCode::ConnectorToolDenied, message))
        };
        if let Some((_, field)) = LISTS.iter().find(|(list, _)| *list == method) {
            let empty =
                json!({*field: [], "resultType": "complete", "ttlMs": 0, "cacheScope": "private"});
            return Ok(Action::Answer(empty));
        }
        match (method, &self.name) {
            ("tools/call", Some(tool)) if tools.contains(tool) => Ok(Action::Forward),
            ("tools/call", Some(tool)) => {
                refuse(format!("does not allow the tool {:?}", format!("{tool:.100}")))
            }
            _ if HOUSEKEEPING.contains(&method) && !self.watches_resources => Ok(Action::Forward),
            _ => refuse(format!("allows only some tools, and so no request for {method}")),
        }
    }

    /// Its entry in the session's log.
    pub(super) fn to_call(&self, connector: &str, error: Option<Failure>) -> ConnectorCall {
        ConnectorCall {
            connector: connector.into(),
            method: self.method.clone().unwrap_or_default(),
            name: self.name.as_ref().map(|name| format!("{name:.MAX_TOOL_BYTES$}")),
            arguments: self.arguments.clone(),
            error,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(body: impl AsRef<[u8]>) -> Result<Action, ErrorCode> {
        let message = Message::parse(body.as_ref());
        message.and_then(|it| it.check("c", &["read".into()])).map_err(|failure| failure.code)
    }

    fn request(method: &str, params: &str) -> String {
        format!(r#"{{"jsonrpc": "2.0", "id": 1, "method": "{method}", "params": {params}}}"#)
    }

    #[test]
    fn only_a_listed_tool_is_called() {
        for allowed in [r#"{"name": "read"}"#, r#"{"n\u0061me": "re\u0061d", "_meta": {}}"#] {
            assert_eq!(check(request("tools/call", allowed)), Ok(Action::Forward));
        }
        for name in ["write", "Read", "read ", r"read\u0000x", r"\u0077rite"] {
            let call = request(r"tools\/call", &format!(r#"{{"name": "{name}"}}"#));
            assert_eq!(check(call), Err(ErrorCode::ConnectorToolDenied), "{name}");
        }
        let without_id = r#"{"method": "tools/call", "params": {"name": "write"}}"#;
        assert_eq!(check(without_id), Err(ErrorCode::ConnectorToolDenied));
    }

    #[test]
    fn what_another_parser_could_read_as_another_call_is_refused() {
        let write = request("tools/call", r#"{"name": "write"}"#);
        let utf16: Vec<_> = write.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(check(utf16), Err(ErrorCode::InvalidRequest));
        for body in [
            format!("[{write}]"),
            format!("{}\n{write}", request("ping", "{}")),
            format!("\u{feff}{write}"),
            request("tools/call", r#"{"name": "write", "name": "read"}"#),
            request("tools/call", r#"{"name": "read", "n\u0061me": "write"}"#),
            request("tools/call", r#"{"name": "read", "Name": "write"}"#),
            request("tools/call", r#"{"name": "read", "na_me": "write"}"#),
            request("tools/call", r#"{"name\u0000": "write", "name": "read"}"#),
            request("tools/call", r#"{"name": ["write"]}"#),
            request("tools/call", r#"["write"]"#),
            r#"{"method": "tools/call", "method": "ping", "params": {"name": "write"}}"#.into(),
            r#"{"Method": "tools/call", "params": {"name": "write"}}"#.into(),
            r#"{"method": ["tools/call"], "params": {"name": "write"}}"#.into(),
        ] {
            assert_eq!(check(&body), Err(ErrorCode::InvalidRequest), "{body}");
        }
    }

    #[test]
    fn a_list_of_tools_closes_resources_prompts_and_unknown_methods() {
        let watch = r#"{"notifications": {"resourceSubscriptions": ["file:///a"]}}"#;
        for (method, params) in [
            ("resources/read", r#"{"uri": "file:///a"}"#),
            ("prompts/get", r#"{"name": "read"}"#),
            ("completion/complete", "{}"),
            ("Tools/Call", r#"{"name": "write"}"#),
            ("subscriptions/listen", watch),
        ] {
            let body = request(method, params);
            assert_eq!(check(&body), Err(ErrorCode::ConnectorToolDenied), "{method}");
            let unrestricted = Message::parse(body.as_bytes()).unwrap().check("c", &[]);
            assert_eq!(unrestricted, Ok(Action::Forward));
        }
        let Ok(Action::Answer(list)) = check(request("prompts/list", "null")) else { panic!() };
        assert_eq!(list["prompts"], json!([]));
        for body in [
            request("subscriptions/listen", r#"{"notifications": {"toolsListChanged": true}}"#),
            r#"{"jsonrpc": "2.0", "id": 0, "result": {}}"#.into(),
        ] {
            assert_eq!(check(body), Ok(Action::Forward));
        }
    }

    #[test]
    fn a_call_is_logged_with_the_start_of_its_arguments() {
        let params = json!({"name": "read", "arguments": {"text": "é".repeat(5000)}});
        let call = Message::parse(request("tools/call", &params.to_string()).as_bytes()).unwrap();
        let logged = call.to_call("c", None);
        assert!(call.is_call() && logged.title() == "c: read");
        assert_eq!(logged.arguments.unwrap().chars().count(), 1000);
        assert!(!Message::parse(request("tools/list", "{}").as_bytes()).unwrap().is_call());
    }
}
