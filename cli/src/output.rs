//! Printing results, warnings and errors, and formatting values as text.
//!
//! Text from a sandbox can contain escape sequences. None of them may reach a terminal.

use std::io::{IsTerminal, Write};

use anyhow::Result;
use berth_protocol::Failure;
pub(crate) use berth_protocol::quote_name;
use console::{measure_text_width, style};
use jiff::Timestamp;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

impl Format {
    /// Prints the value as JSON, or as the text that `text` returns.
    pub(crate) fn print<T: Serialize>(
        self,
        value: &T,
        text: impl FnOnce(&T) -> String,
    ) -> Result<()> {
        let text = match self {
            Self::Json => serde_json::to_string_pretty(value)?,
            Self::Text => text(value),
        };
        if text.is_empty() { Ok(()) } else { write(format!("{}\n", text.trim_end())) }
    }
}

/// The error of writing to a pipe whose reader has exited.
#[derive(Debug)]
pub(crate) struct ClosedPipe;

impl std::fmt::Display for ClosedPipe {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("stdout is closed")
    }
}

/// Writes to stdout and flushes. A pipe gets the exact bytes, and a terminal gets sanitized text.
pub(crate) fn write(text: impl AsRef<[u8]>) -> Result<()> {
    let (mut stdout, bytes) = (std::io::stdout().lock(), text.as_ref());
    let written = match stdout.is_terminal() {
        true => stdout.write_all(sanitize(&String::from_utf8_lossy(bytes)).as_bytes()),
        false => stdout.write_all(bytes),
    };
    match written.and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::msg(ClosedPipe))
        }
        other => Ok(other?),
    }
}

/// Writes a line to stderr. A failure is ignored, because there is nowhere to report it.
pub(crate) fn note(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// Writes `Warning: MESSAGE` to stderr.
pub(crate) fn warn(message: &str) {
    note(style(format!("Warning: {}", sanitize(message))).for_stderr().yellow());
}

/// Writes `error: [CODE] MESSAGE` to stderr. The code comes first, because a message often ends
/// with a command to copy.
pub(crate) fn error(failure: &Failure) {
    let label = style("error:").for_stderr().red().bold();
    let code = style(format!("[{}]", failure.code)).for_stderr().dim();
    note(format_args!("{label} {code} {}", sanitize(&failure.message)));
}

/// Removes escape sequences and control characters, except line ends and tabs.
pub(crate) fn sanitize(text: &str) -> String {
    console::strip_ansi_codes(text)
        .chars()
        .filter(|c| !c.is_control() || "\n\r\t".contains(*c))
        .collect()
}

/// The sanitized text on one line, cut to `max_width` columns.
pub(crate) fn excerpt(text: &str, max_width: usize) -> String {
    let line = sanitize(text).split_whitespace().collect::<Vec<_>>().join(" ");
    console::truncate_str(&line, max_width, "…").into_owned()
}

/// Formats rows under a header. With no rows, it prints `empty` on stderr and returns no text.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    empty: &str,
) -> String {
    let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
    if rows.len() == 1 {
        note(empty);
        return String::new();
    }
    let widths: [usize; N] = std::array::from_fn(|at| {
        rows.iter().map(|row| measure_text_width(&row[at])).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| console::pad_str(cell, width + 2, console::Alignment::Left, None));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// Formats one labelled value on each line. An empty value is left out.
pub(crate) fn fields(fields: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let indent = format!("\n{:16}", "");
    let shown = fields.into_iter().filter(|(_, value)| !value.is_empty());
    shown
        .map(|(label, value)| format!("{label:15} {}\n", value.trim_end().replace('\n', &indent)))
        .collect()
}

/// Joins any values that can be displayed.
pub(crate) fn join(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Formats milliseconds, such as `250 ms` or `1 min 15 s`.
pub(crate) fn duration(ms: u64) -> String {
    match ms {
        0..1000 => format!("{ms} ms"),
        1000..60_000 => format!("{:.1} s", ms as f64 / 1000.0),
        _ => seconds(ms / 1000),
    }
}

/// Formats whole seconds, such as `2 h 30 min`.
pub(crate) fn seconds(total: u64) -> String {
    let parts = [(total / 3600, "h"), (total / 60 % 60, "min"), (total % 60, "s")].into_iter();
    let shown = parts.filter(|(count, unit)| *count > 0 || (total == 0 && *unit == "s"));
    join(shown.map(|(count, unit)| format!("{count} {unit}")), " ")
}

/// Formats how long ago a time was, such as `5 min ago`.
pub(crate) fn age(time: Timestamp) -> String {
    match Timestamp::now().duration_since(time).as_mins() {
        ..1 => "just now".into(),
        minutes @ 1..60 => format!("{minutes} min ago"),
        minutes @ 60..2880 => format!("{} h ago", minutes / 60),
        minutes => format!("{} days ago", minutes / 1440),
    }
}

/// Formats US dollars, with more decimals below one dollar.
pub(crate) fn cost(usd: f64) -> String {
    if usd > 0.0 && usd < 1.0 { format!("${usd:.4}") } else { format!("${usd:.2}") }
}

/// Formats bytes, such as `1.5 GiB`.
pub(crate) fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_escape_sequence_survives() {
        let cleaned = sanitize("\x1b[31mred\x1b[0m\x1b]52;c;Zm9v\x07\u{9b}2J\ttab\n");
        assert!(cleaned.starts_with("red") && cleaned.ends_with("\ttab\n"), "{cleaned:?}");
        assert!(!cleaned.contains(['\x1b', '\x07', '\u{9b}']), "{cleaned:?}");
    }
}
