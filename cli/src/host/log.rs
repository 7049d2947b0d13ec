//! The log of a runner or an orchestrator: plain lines on stdout, and those for debugging on
//! stderr.

use std::fmt::Write as _;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context as _, Result};
use serde_json::json;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, SubscriberExt};

use crate::output::{Format, plain};

/// Targets that stand in a line's tag in place of its level.
const TOPICS: [&str; 3] = ["fatal", "health", "hook"];

struct Log {
    process: &'static str,
    level: Level,
    format: Format,
    file: Option<File>,
}

/// A line reads `TIME [runner:warn] TEXT`. With JSON, it is an object.
pub(crate) fn start(
    process: &'static str,
    level: Level,
    format: Format,
    file: Option<&Path>,
) -> Result<()> {
    let open = |path: &Path| {
        let opened = File::options().create(true).append(true).mode(0o600).open(path);
        opened.with_context(|| format!("cannot write the log {}", path.display()))
    };
    let log = Log { process, level, format, file: file.map(open).transpose()? };
    Ok(tracing::subscriber::set_global_default(tracing_subscriber::registry().with(log))?)
}

impl<S: Subscriber> Layer<S> for Log {
    /// The libraries' own lines for debugging may hold headers.
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        *metadata.level()
            <= if metadata.target().starts_with("berth") { self.level } else { Level::INFO }
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut message, metadata) = (String::new(), event.metadata());
        event.record(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            let _ = if field.name() == "message" {
                write!(message, "{value:?}")
            } else {
                write!(message, " {field}={value:?}")
            };
        });
        let topic = match *metadata.level() {
            _ if TOPICS.contains(&metadata.target()) => format!(":{}", metadata.target()),
            Level::INFO => String::new(),
            level => format!(":{}", level.as_str().to_lowercase()),
        };
        let (time, tag) =
            (format!("{:.3}", jiff::Timestamp::now()), format!("{}{topic}", self.process));
        let line = match self.format {
            // Indented, so that no text from a session can pass for a line of the runner's.
            Format::Text => format!("{time} [{tag}] {}\n", plain(&message).replace('\n', "\n    ")),
            Format::Json => format!("{}\n", json!({"time": time, "tag": tag, "message": message})),
        };
        // A log that cannot be written, as on a full disk, must not stop the service.
        let _ = match *metadata.level() {
            Level::DEBUG => std::io::stderr().write_all(line.as_bytes()),
            _ => std::io::stdout().write_all(line.as_bytes()),
        };
        self.file.as_ref().map(|mut file| file.write_all(line.as_bytes()));
    }
}
