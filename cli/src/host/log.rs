//! The log of a runner or an orchestrator. Debug lines go to stderr, and all others to stdout.
//!
//! A text line is `TIME [runner:warn] MESSAGE session{id=… epoch=1}:turn{number=2}`. The spans come
//! last, because operators' alerts match a tag and the words after it. A JSON line has `time`,
//! `tag` and `message`, and inside a span also `"spans": {"session": {"id": "…", "epoch": 1}}`.

use std::fmt::{Debug, Write as _};
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context as _, Result};
use serde_json::{Value, json};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::output::{Format, join, sanitize};

/// Targets that appear in a line's tag instead of its level.
const TOPICS: [&str; 3] = ["fatal", "health", "hook"];

/// Sends this process's log to stdout and stderr, and also to `file` if there is one.
pub(crate) fn start(
    process: &'static str,
    level: Level,
    format: Format,
    file: Option<&Path>,
) -> Result<()> {
    let open = |path: &Path| {
        let opened = File::options().create(true).append(true).mode(0o600).open(path);
        opened.with_context(|| failure!(LocalError, "cannot write the log {}", path.display()))
    };
    let file = file.map(open).transpose()?;
    // A log that cannot be written, as on a full disk, must not stop the service.
    let write = move |level: Level, line: &str| {
        let _ = match level {
            Level::DEBUG => std::io::stderr().write_all(line.as_bytes()),
            _ => std::io::stdout().write_all(line.as_bytes()),
        };
        if let Some(mut file) = file.as_ref() {
            let _ = file.write_all(line.as_bytes());
        }
    };
    let log = Log { process, level, format, write };
    Ok(tracing::subscriber::set_global_default(tracing_subscriber::registry().with(log))?)
}

/// Whether a line of this log, in either format, is a warning or an error.
pub(crate) fn is_problem(line: &str) -> bool {
    let json: Value = serde_json::from_str(line).unwrap_or_default();
    let text_tag = || line.split(' ').nth(1)?.strip_prefix('[')?.strip_suffix(']');
    let topic = json["tag"].as_str().or_else(text_tag).and_then(|tag| tag.split(':').nth(1));
    matches!(topic, Some("fatal" | "error" | "warn"))
}

struct Log<W> {
    process: &'static str,
    level: Level,
    format: Format,
    write: W,
}

/// A span's fields, in the order in which they were recorded.
#[derive(Clone, Default)]
struct SpanFields(Vec<(&'static str, Value)>);

impl SpanFields {
    fn set(&mut self, field: &Field, value: Value) {
        self.0.retain(|(name, _)| *name != field.name());
        self.0.push((field.name(), value));
    }
}

impl Visit for SpanFields {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.set(field, format!("{value:?}").into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field, value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field, value.into());
    }
}

impl<S, W> Layer<S> for Log<W>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    W: Fn(Level, &str) + 'static,
{
    /// Libraries' spans and debug lines are left out, because they may contain request headers.
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        if metadata.target().starts_with("berth") {
            *metadata.level() <= self.level
        } else {
            !metadata.is_span() && *metadata.level() <= Level::INFO
        }
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = SpanFields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(fields) = span.extensions_mut().get_mut::<SpanFields>()
        {
            values.record(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        let mut spans = Vec::new();
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            let fields = span.extensions().get::<SpanFields>().cloned().unwrap_or_default();
            spans.push((span.name(), fields));
        }
        let metadata = event.metadata();
        let tag = match *metadata.level() {
            _ if TOPICS.contains(&metadata.target()) => {
                format!("{}:{}", self.process, metadata.target())
            }
            Level::INFO => self.process.to_owned(),
            level => format!("{}:{}", self.process, level.as_str().to_lowercase()),
        };
        let line = Line { time: format!("{:.3}", jiff::Timestamp::now()), tag, message, spans };
        let text = match self.format {
            Format::Text => line.to_text(),
            Format::Json => line.to_json(),
        };
        (self.write)(*metadata.level(), &text);
    }
}

struct Line {
    time: String,
    tag: String,
    message: String,
    /// Outermost first.
    spans: Vec<(&'static str, SpanFields)>,
}

impl Line {
    fn to_text(&self) -> String {
        let field = |(name, value): &(&str, Value)| match value {
            Value::String(text) => format!("{name}={text}"),
            number => format!("{name}={number}"),
        };
        let span = |(name, fields): &(&str, SpanFields)| {
            format!("{name}{{{}}}", join(fields.0.iter().map(field), " "))
        };
        let mut text = sanitize(&self.message);
        if !self.spans.is_empty() {
            // The spans go on the first line, so that a search for a session finds the tag.
            let spans = sanitize(&join(self.spans.iter().map(span), ":"));
            text.insert_str(text.find(['\r', '\n']).unwrap_or(text.len()), &format!(" {spans}"));
        }
        // Further lines are indented, so that a session's text cannot forge a line of the log.
        format!("{} [{}] {}\n", self.time, self.tag, text.replace('\n', "\n    "))
    }

    fn to_json(&self) -> String {
        let mut json = json!({"time": self.time, "tag": self.tag, "message": self.message});
        for (name, fields) in &self.spans {
            json["spans"][*name] = fields.0.iter().cloned().collect();
        }
        format!("{json}\n")
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use tracing::info_span;

    use super::*;

    fn capture(format: Format, work: impl FnOnce()) -> Vec<String> {
        let (sender, lines) = mpsc::channel();
        let write = move |_: Level, line: &str| sender.send(line.to_owned()).unwrap();
        let log = Log { process: "runner", level: Level::INFO, format, write };
        tracing::subscriber::with_default(tracing_subscriber::registry().with(log), work);
        lines.try_iter().collect()
    }

    /// One test, because tracing caches for the whole process which call sites are enabled.
    #[test]
    fn lines_carry_berths_spans_in_both_formats_and_a_field_cannot_forge_a_line() {
        let work = || {
            tracing::info!("outside");
            let session = info_span!("session", id = %"session_1", epoch = tracing::field::Empty);
            let _session = session.enter();
            session.record("epoch", 2_u64);
            let _library = info_span!(target: "hyper", "request", token = "secret").entered();
            info_span!("turn", number = 3).in_scope(|| tracing::warn!("first\nsecond"));
            info_span!("step", name = "a\x1b[2J\nb").in_scope(|| tracing::info!("[runner:warn]"));
        };
        let (text, json) = (capture(Format::Text, work), capture(Format::Json, work));
        assert_eq!(
            Vec::from_iter(text.iter().map(|line| line.split_once(' ').unwrap().1)),
            [
                "[runner] outside\n",
                "[runner:warn] first session{id=session_1 epoch=2}:turn{number=3}\n    second\n",
                "[runner] [runner:warn] session{id=session_1 epoch=2}:step{name=a\n    b}\n",
            ]
        );

        let parse = |at: usize| serde_json::from_str::<Value>(&json[at]).unwrap();
        assert_eq!(parse(0).get("spans"), None);
        assert_eq!(parse(1)["message"], "first\nsecond");
        assert_eq!(
            parse(1)["spans"],
            json!({"session": {"id": "session_1", "epoch": 2}, "turn": {"number": 3}})
        );
        for lines in [&text, &json] {
            let problems = Vec::from_iter(lines.iter().map(|line| is_problem(line)));
            assert_eq!(problems, [false, true, false]);
        }
    }
}
