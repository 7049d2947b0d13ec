//! How an event is stored. JSON takes six bytes for a control character, and three for a byte of
//! binary output.
//!
//! | Event | `body` | `packed` |
//! |---|---|---|
//! | A small one, or one for the runner | Its JSON | Null |
//! | Output | Its JSON, with `text` and any `bytes` empty | The output's own bytes, in zstd |
//! | Any other | Empty | Its JSON, in zstd |

use berth_protocol::Binary;
use berth_protocol::event::{Event, StoredEvent};

use crate::infra::db::{FromRow, decode_error, to_json};
use crate::infra::error::Result;

/// Below these, packing saves next to nothing.
const MIN_OUTPUT_BYTES: usize = 64;
const MIN_JSON_BYTES: usize = 1024;

/// The types of event that 0.1.0 may have stored as failures without a `code`.
const EVENTS_WITH_CODES: [&str; 7] = [
    "failed",
    "turn_lost",
    "limit_reached",
    "checkpoint_failed",
    "egress_denied",
    "turn_finished",
    "exported",
];

/// An event in its stored form.
#[derive(FromRow)]
pub(super) struct Packed {
    pub(super) body: String,
    pub(super) packed: Option<Vec<u8>>,
}

fn compress(bytes: &[u8]) -> Option<Vec<u8>> {
    Some(zstd::bulk::compress(bytes, 1).expect("any bytes can be compressed"))
}

/// An output event's text, and its exact bytes if it has them.
fn output(event: &mut Event) -> Option<(&mut String, Option<&mut Binary>)> {
    match event {
        Event::Output { text, bytes } => Some((text, bytes.as_mut())),
        Event::StepOutput { text, .. } | Event::GitOutput { text } => Some((text, None)),
        _ => None,
    }
}

pub(super) fn pack(stored: &StoredEvent) -> Packed {
    let mut rest = stored.clone();
    let packed = match output(&mut rest.event) {
        Some((text, None)) if text.len() >= MIN_OUTPUT_BYTES => {
            compress(std::mem::take(text).as_bytes())
        }
        Some((text, Some(Binary(bytes)))) if *text == String::from_utf8_lossy(bytes) => {
            text.clear();
            compress(&std::mem::take(bytes))
        }
        _ => None,
    };
    let body = to_json(&rest);
    match packed {
        None if body.len() >= MIN_JSON_BYTES => {
            Packed { packed: compress(body.as_bytes()), body: String::new() }
        }
        packed => Packed { body, packed },
    }
}

impl Packed {
    /// Roughly the size of the event's row and index entry.
    pub(super) fn bytes(&self) -> u64 {
        (self.body.len() + self.packed.as_ref().map_or(0, Vec::len) + 100) as u64
    }

    /// The event's JSON, as the API serves it.
    pub(super) fn into_json(self) -> Result<String> {
        self.unpack().map(with_code)
    }

    fn unpack(self) -> Result<String> {
        let Some(packed) = self.packed else { return Ok(self.body) };
        let content =
            zstd::decode_all(&packed[..]).map_err(|error| decode_error("event", &error))?;
        if self.body.is_empty() {
            return String::from_utf8(content).map_err(|error| decode_error("event", &error));
        }
        let mut stored: StoredEvent =
            serde_json::from_str(&self.body).map_err(|error| decode_error("event", &error))?;
        if let Some((text, bytes)) = output(&mut stored.event) {
            *text = String::from_utf8_lossy(&content).into_owned();
            if let Some(Binary(bytes)) = bytes {
                *bytes = content.into();
            }
        }
        Ok(to_json(&stored))
    }
}

/// Adds the code `unknown` to a failure that 0.1.0 stored, since the API promises a code.
fn with_code(json: String) -> String {
    // The type follows `seq`, `time` and `state`, so this reads only the start of other events.
    let kind = json.split_once(r#","type":""#).and_then(|(_, rest)| rest.split('"').next());
    if !kind.is_some_and(|kind| EVENTS_WITH_CODES.contains(&kind)) {
        return json;
    }
    let Ok(mut stored) = serde_json::from_str::<StoredEvent>(&json) else { return json };
    let optional_code = match &mut stored.event {
        Event::TurnFinished(outcome) if outcome.exit_code != 0 => Some(&mut outcome.code),
        Event::Exported { error: Some(_), code, .. } => Some(code),
        _ => None,
    };
    if let Some(code) = optional_code {
        code.get_or_insert_default();
    }
    to_json(&stored)
}

#[cfg(test)]
mod tests {
    use berth_protocol::session::{State, StepName};
    use serde_json::Value;

    use super::*;

    #[test]
    fn a_failure_that_the_first_release_stored_is_served_with_a_code() {
        for fields in [
            r#""type":"failed","message":"why""#,
            r#""type":"exported","id":1,"digest":null,"error":"why""#,
            concat!(
                r#""type":"turn_finished","turn":1,"exit_code":4,"reply":null,"error":null,"#,
                r#""total_cost_usd":null"#
            ),
            r#""type":"limit_reached","message":"why""#,
            r#""type":"checkpoint_failed","message":"why""#,
            r#""type":"turn_lost","turn":1,"reason":"why""#,
            r#""type":"egress_denied","host":"a.test","port":443,"message":"why""#,
        ] {
            let body =
                format!(r#"{{"seq":1,"time":"2026-01-01T00:00:00Z","state":"idle",{fields}}}"#);
            let mut expected: Value = serde_json::from_str(&body).unwrap();
            expected["code"] = "unknown".into();
            let served = Packed { body, packed: None }.into_json().unwrap();
            assert_eq!(serde_json::from_str::<Value>(&served).unwrap(), expected);
        }
    }

    #[test]
    fn an_event_comes_back_exactly_and_costs_about_its_size_or_less() {
        let mut random = fastrand::Rng::with_seed(1);
        let noise: Vec<_> = (0..50_000).map(|_| random.u8(..)).collect();
        let controls: String = (0..50_000).map(|_| char::from(random.u8(..32))).collect();
        let binary = |text: &str, bytes: &[u8]| Event::Output {
            text: text.into(),
            bytes: Some(Binary(bytes.to_vec().into())),
        };
        for (event, limit) in [
            (Event::Output { text: "\0".repeat(50_000), bytes: None }, 400),
            (binary(&String::from_utf8_lossy(&noise), &noise), 50_400),
            (binary("not its bytes", b"\xff"), 400),
            (Event::StepOutput { name: StepName::Setup, text: controls.clone() }, 50_000),
            (
                Event::ToolResult {
                    id: "1".into(),
                    text: controls,
                    is_error: false,
                    images: Vec::new(),
                },
                65_000,
            ),
            (Event::GitOutput { text: "é".into() }, 400),
        ] {
            let stored =
                StoredEvent { seq: 1, time: jiff::Timestamp::now(), state: State::Running, event };
            let packed = pack(&stored);
            assert!(packed.bytes() < limit, "{} for {:.100}", packed.bytes(), to_json(&stored));
            assert_eq!(packed.into_json().unwrap(), to_json(&stored));
        }
    }
}
