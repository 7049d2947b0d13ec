//! Printing. Text from a sandbox can hold escape sequences, and none of them reaches a terminal.

use std::io::{IsTerminal, Write};

use anyhow::Result;
use console::{measure_text_width, style};
use jiff::Timestamp;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

impl Format {
    /// Prints the value as JSON, or else the lines that `text` makes of it.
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

#[derive(Debug)]
pub(crate) struct ClosedPipe;

impl std::fmt::Display for ClosedPipe {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("stdout is closed")
    }
}

/// Writes to stdout at once: unchanged into a pipe, and without control characters to a terminal.
pub(crate) fn write(text: impl AsRef<[u8]>) -> Result<()> {
    let (mut stdout, bytes) = (std::io::stdout().lock(), text.as_ref());
    let written = match stdout.is_terminal() {
        true => stdout.write_all(plain(&String::from_utf8_lossy(bytes)).as_bytes()),
        false => stdout.write_all(bytes),
    };
    match written.and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::msg(ClosedPipe))
        }
        other => Ok(other?),
    }
}

/// Writes a line to stderr. If that is closed, there is nobody to tell.
pub(crate) fn note(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

pub(crate) fn warn(message: &str) {
    note(style(plain(message)).for_stderr().yellow());
}

pub(crate) fn error(message: &str) {
    note(format_args!("{} {}", style("error:").for_stderr().red().bold(), plain(message)));
}

pub(crate) fn plain(text: &str) -> String {
    console::strip_ansi_codes(text)
        .chars()
        .filter(|c| !c.is_control() || "\n\r\t".contains(*c))
        .collect()
}

/// The text on one line, cut to this many characters.
pub(crate) fn excerpt(text: &str, most: usize) -> String {
    let line = plain(text).split_whitespace().collect::<Vec<_>>().join(" ");
    console::truncate_str(&line, most, "…").into_owned()
}

/// Columns under a header. With no rows, `empty` goes to stderr and the table is nothing.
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

/// Labelled values, one below the other. An empty value is left out.
pub(crate) fn fields(fields: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let indent = format!("\n{:16}", "");
    let shown = fields.into_iter().filter(|(_, value)| !value.is_empty());
    shown
        .map(|(label, value)| format!("{label:15} {}\n", value.trim_end().replace('\n', &indent)))
        .collect()
}

pub(crate) fn list(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

pub(crate) fn duration(ms: u64) -> String {
    match ms {
        0..1000 => format!("{ms} ms"),
        1000..60_000 => format!("{:.1} s", ms as f64 / 1000.0),
        _ => seconds(ms / 1000),
    }
}

pub(crate) fn seconds(total: u64) -> String {
    let parts = [(total / 3600, "h"), (total / 60 % 60, "min"), (total % 60, "s")].into_iter();
    let shown = parts.filter(|(count, unit)| *count > 0 || (total == 0 && *unit == "s"));
    list(shown.map(|(count, unit)| format!("{count} {unit}")), " ")
}

pub(crate) fn age(time: Timestamp) -> String {
    match Timestamp::now().duration_since(time).as_mins() {
        ..1 => "just now".into(),
        minutes @ 1..60 => format!("{minutes} min ago"),
        minutes @ 60..2880 => format!("{} h ago", minutes / 60),
        minutes => format!("{} days ago", minutes / 1440),
    }
}

pub(crate) fn cost(usd: f64) -> String {
    if usd > 0.0 && usd < 1.0 { format!("${usd:.4}") } else { format!("${usd:.2}") }
}

pub(crate) fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_escape_sequence_survives() {
        let cleaned = plain("\x1b[31mred\x1b[0m\x1b]52;c;Zm9v\x07\u{9b}2J\ttab\n");
        assert!(cleaned.starts_with("red") && cleaned.ends_with("\ttab\n"), "{cleaned:?}");
        assert!(!cleaned.contains(['\x1b', '\x07', '\u{9b}']), "{cleaned:?}");
    }
}
