//! What to send in place of reports that were refused, as a proxy in front of the server refuses a
//! large request.

use berth_protocol::Binary;
use berth_protocol::client::ClientError;
use berth_protocol::event::{Event, TurnOutcome};
use berth_protocol::lease::Report;

/// Output that is refused at this size is not refused for its size.
const MIN_SPLIT_BYTES: usize = 256;

/// The batches that take the place of this one, in order. Nothing if the session cannot go on
/// without it.
pub(super) fn replace(mut reports: Vec<Report>, error: &ClientError) -> Option<Vec<Vec<Report>>> {
    if reports.len() > 1 {
        let second = reports.split_off(reports.len() / 2);
        return Some(vec![reports, second]);
    }
    let notice =
        |what: &str| Event::Notice { message: format!("{what} could not be stored: {error}.") };
    let events = match reports.pop()? {
        Report::Event(event) => match halves(&event).filter(|_| error.is_too_large()) {
            Some(halves) => halves.into(),
            None => match event {
                // A gap would corrupt the file that it is saved to.
                Event::Output { text, bytes } if bytes.is_some() || text.contains('\0') => {
                    return None;
                }
                Event::Output { .. } | Event::StepOutput { .. } | Event::GitOutput { .. } => {
                    vec![notice("Some output")]
                }
                Event::Thinking { .. } | Event::ToolUse { .. } | Event::Agent { .. } => {
                    vec![notice("One of the agent's steps")]
                }
                Event::ToolResult { id, text, is_error, images } if !text.is_empty() => {
                    vec![
                        notice("A tool's output"),
                        Event::ToolResult { id, text: String::new(), is_error, images },
                    ]
                }
                // The reply has been streamed as output too.
                Event::TurnFinished(outcome) if outcome.reply.is_some() => {
                    vec![
                        notice("The final reply"),
                        Event::TurnFinished(TurnOutcome { reply: None, ..outcome }),
                    ]
                }
                _ => return None,
            },
        },
        Report::Egress(_) => vec![notice("A network decision")],
        _ => return None,
    };
    Some(events.into_iter().map(|event| vec![Report::Event(event)]).collect())
}

fn halves(event: &Event) -> Option<[Event; 2]> {
    let split = |text: &str| {
        let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
        (text.len() >= MIN_SPLIT_BYTES).then(|| [first.to_owned(), second.to_owned()])
    };
    Some(match event {
        Event::Output { bytes: Some(Binary(bytes)), .. } if bytes.len() >= MIN_SPLIT_BYTES => {
            let half = bytes.len() / 2;
            let at =
                (half - 3..=half).rfind(|at| !(0x80..0xc0).contains(&bytes[*at])).unwrap_or(half);
            [bytes.slice(..at), bytes.slice(at..)].map(|part| Event::Output {
                text: String::from_utf8_lossy(&part).into(),
                bytes: Some(Binary(part)),
            })
        }
        Event::Output { text, bytes: None } => {
            split(text)?.map(|text| Event::Output { text, bytes: None })
        }
        Event::StepOutput { name, text } => {
            split(text)?.map(|text| Event::StepOutput { name: *name, text })
        }
        Event::GitOutput { text } => split(text)?.map(|text| Event::GitOutput { text }),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What arrives through a proxy that answers `status` to each batch that `refuses` picks.
    fn deliver(
        events: Vec<Event>,
        status: u16,
        refuses: impl Fn(&str) -> bool,
    ) -> Option<Vec<Event>> {
        let error = ClientError::Status {
            url: "https://berth.test".into(),
            status: status.try_into().unwrap(),
        };
        let (mut waiting, mut arrived) =
            (vec![events.into_iter().map(Report::Event).collect::<Vec<_>>()], Vec::new());
        while let Some(batch) = waiting.pop() {
            match refuses(&serde_json::to_string(&batch).unwrap()) {
                true => waiting.extend(replace(batch, &error)?.into_iter().rev()),
                false => arrived.extend(batch),
            }
        }
        let event =
            |report| if let Report::Event(event) = report { event } else { panic!("{report:?}") };
        Some(arrived.into_iter().map(event).collect())
    }

    #[test]
    fn output_that_is_too_large_arrives_whole_and_the_turn_ends() {
        let (text, binary) =
            ("é\0😀".repeat(3000), [b"\xff", "€".as_bytes()].concat().repeat(3000));
        let events = vec![
            Event::Output { text: text.clone(), bytes: None },
            Event::Output {
                text: String::from_utf8_lossy(&binary).into(),
                bytes: Some(Binary(binary.clone().into())),
            },
            Event::TurnFinished(TurnOutcome {
                turn: 1,
                exit_code: 7,
                reply: Some(text.clone()),
                ..Default::default()
            }),
        ];
        let arrived = deliver(events, 413, |json| json.len() > 4000).unwrap();
        let [output @ .., Event::Notice { message }, Event::TurnFinished(outcome)] = &arrived[..]
        else {
            panic!()
        };
        assert!(message.contains("413") && outcome.exit_code == 7);
        let (mut all_text, mut all_bytes) = (String::new(), Vec::new());
        for event in output {
            let Event::Output { text, bytes } = event else { panic!("{event:?}") };
            all_bytes.extend_from_slice(bytes.as_ref().map_or(text.as_bytes(), |bytes| &bytes.0));
            all_text += text;
        }
        assert_eq!(all_bytes, [text.as_bytes(), &binary].concat());
        assert_eq!(all_text, text + &String::from_utf8_lossy(&binary));
    }

    #[test]
    fn text_that_a_firewall_refuses_is_named_and_a_refusal_of_everything_is_final() {
        let events = || {
            ["one", "/etc/passwd", "two"]
                .map(|text| Event::Output { text: text.into(), bytes: None })
                .to_vec()
        };
        let arrived = deliver(events(), 403, |json| json.contains("passwd")).unwrap();
        assert!(
            matches!(&arrived[..], [_, Event::Notice { message }, _] if message.contains("403")),
            "{arrived:?}"
        );
        assert_eq!(deliver(events(), 403, |_| true), None);
    }
}
