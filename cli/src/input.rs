//! Reading what users give: files, secrets, durations and sizes.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use berth_protocol::variables::{self, Variables};
use berth_protocol::{Secret, limits};
use serde::de::DeserializeOwned;

/// Reads a file, or stdin for `-`. `what` names it in errors. A file that is far over the limit is
/// refused without being read to its end.
pub(crate) fn read_text(path: &Path, what: &str, limit: usize) -> Result<String> {
    let cannot_read = || failure!(FileUnreadable, "cannot read {what} {}", path.display());
    let source: Box<dyn Read> = match path == Path::new("-") {
        true => Box::new(std::io::stdin()),
        false => Box::new(std::fs::File::open(path).with_context(cannot_read)?),
    };
    // Comments and line endings do not count against a limit, so the exact check comes after they
    // are dropped.
    let (mut bytes, max_bytes) = (Vec::new(), 4 * limit);
    source.take(max_bytes as u64).read_to_end(&mut bytes).with_context(cannot_read)?;
    if bytes.len() == max_bytes {
        limits::check_size(what, max_bytes, limit)?;
    }
    String::from_utf8(bytes).map_err(|_| {
        failure!(InvalidFile, "{what} {} is not UTF-8 text. Save it as UTF-8", path.display())
            .into()
    })
}

/// Returns the prompt itself, or reads it from stdin if it is `-`.
pub(crate) fn read_prompt(prompt: &str) -> Result<String> {
    if prompt != "-" {
        return Ok(prompt.to_owned());
    } else if std::io::stdin().is_terminal() {
        crate::output::note("Type the prompt, and end it with Ctrl-D.");
    }
    Ok(berth_protocol::clean_text(&read_text(
        "-".as_ref(),
        "the prompt",
        limits::MAX_PROMPT_BYTES,
    )?))
}

pub(crate) fn read_script(path: &Path, what: &str) -> Result<String> {
    read_text(path, what, limits::MAX_SCRIPT_BYTES)
}

pub(crate) fn read_variables(path: &Path) -> Result<Variables> {
    let text = read_text(path, "the variables file", limits::MAX_VARIABLES_BYTES)?;
    variables::parse_unique(&text).with_context(|| failure!(InvalidFile, "{}", path.display()))
}

/// Parses the value of `--env`. The shell has removed any quotes, so everything after the first `=`
/// is the variable's value.
pub(crate) fn parse_variable(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or(
        "write a variable as KEY=VALUE. To choose an environment, use -e or --environment",
    )?;
    variables::validate(&Variables::from([(key.into(), value.into())]))
        .map_err(|error| error.to_string())?;
    Ok((key.into(), value.into()))
}

/// Adds `switch()` to the settings of clap's `#[arg(...)]`.
pub(crate) trait Switch {
    /// Makes a flag for an `Option<bool>`: `--flag` turns it on, and `--flag=false` turns it off.
    fn switch(self) -> Self;
}

impl Switch for clap::Arg {
    fn switch(self) -> Self {
        self.value_name("BOOL").num_args(0..=1).require_equals(true).default_missing_value("true")
    }
}

/// Asks a yes-or-no question on a terminal. Without a terminal, the answer is yes.
pub(crate) fn confirm(question: &str) -> Result<bool> {
    if !std::io::stdin().is_terminal() || !std::io::stderr().is_terminal() {
        return Ok(true);
    }
    let dialog = dialoguer::Confirm::new().with_prompt(question);
    Ok(dialog.default(false).wait_for_newline(true).interact()?)
}

#[derive(clap::Args)]
pub(crate) struct SecretSource {
    /// Read the secret from this file instead of stdin
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
}

impl SecretSource {
    pub(crate) fn has_file(&self) -> bool {
        self.secret_file.is_some()
    }

    /// Reads the file or stdin as it is, for a secret that is more than one line.
    pub(crate) fn read_text(&self, what: &str) -> Result<String> {
        read_text(self.secret_file.as_deref().unwrap_or("-".as_ref()), what, 16 << 10)
    }

    /// Reads the secret from its file or from stdin. On a terminal, it prompts with `label` and
    /// hides the input.
    pub(crate) fn read(&self, label: &str) -> Result<Secret> {
        match &self.secret_file {
            None if std::io::stdin().is_terminal() => {
                Ok(Secret::from_input(&dialoguer::Password::new().with_prompt(label).interact()?)?)
            }
            file => read_secret(file.as_deref().unwrap_or("-".as_ref())),
        }
    }
}

pub(crate) fn read_secret(path: &Path) -> Result<Secret> {
    Ok(Secret::from_input(&read_text(path, "the secret", 16 << 10)?)?)
}

/// Parses `Name: value`, and puts the name in lower case.
pub(crate) fn parse_header(line: &str) -> Result<(String, String), &'static str> {
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
    };
    let parts = line
        .split_once(':')
        .map(|(name, value)| (name.trim().to_ascii_lowercase(), value.trim().to_owned()));
    parts.filter(|(name, _)| is_name(name)).ok_or("write a header as Name: value")
}

/// Reads one header from each line. An error gives only the line's number, because its text is
/// secret.
pub(crate) fn read_secret_headers(path: &Path) -> Result<BTreeMap<String, Secret>> {
    let text = berth_protocol::clean_text(&read_text(path, "the headers file", 64 << 10)?);
    let lines = text
        .lines()
        .map(str::trim)
        .zip(1..)
        .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    let entry = |(line, number): (&str, u32)| {
        let read = parse_header(line)
            .map_err(anyhow::Error::msg)
            .and_then(|(name, value)| Ok((name, Secret::from_input(&value)?)));
        read.with_context(|| failure!(InvalidFile, "{}: line {number}", path.display()))
    };
    lines.map(entry).collect()
}

pub(crate) fn read_yaml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse_yaml(&read_text(path, "the file", 4 << 20)?)
        .with_context(|| failure!(InvalidFile, "{}", path.display()))
}

pub(crate) fn parse_yaml<T: DeserializeOwned>(text: &str) -> Result<T> {
    // The parser's snippet would quote the lines around an error, which may contain a secret.
    serde_saphyr::from_str(&berth_protocol::clean_text(text))
        .map_err(|error| anyhow!("{}", error.without_snippet()))
}

/// Parses a duration such as `90s`, `1h30m` or `7d` into whole seconds. A bare number is seconds.
pub(crate) fn parse_seconds(text: &str) -> Result<u64, String> {
    let span =
        || text.trim().to_lowercase().parse::<jiff::Span>().ok().filter(|span| !span.is_negative());
    let friendly = || span()?.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok();
    let seconds =
        text.trim().parse().ok().or_else(|| Some(friendly()?.as_secs_f64().ceil() as u64));
    seconds.ok_or_else(|| format!("{text:?} is not a duration such as 90s, 1h30m or 7d"))
}

pub(crate) fn parse_positive_duration(text: &str) -> Result<Duration, String> {
    match parse_seconds(text)? {
        0 => Err("the duration must be at least 1 second".into()),
        seconds => Ok(Duration::from_secs(seconds)),
    }
}

pub(crate) fn parse_bytes(text: &str) -> Result<u64, String> {
    text.trim()
        .parse::<bytesize::ByteSize>()
        .map(|size| size.0)
        .map_err(|_| format!("{text:?} is not a size such as 512MiB or 4GiB"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_on_the_command_line_keeps_its_whole_value() {
        assert_eq!(parse_variable("A= 'b=c' # d"), Ok(("A".into(), " 'b=c' # d".into())));
        assert_eq!(parse_variable("A="), Ok(("A".into(), String::new())));
        assert!(parse_variable("staging").unwrap_err().contains("--environment"));
        assert!(parse_variable("=x").is_err() && parse_variable("A B=x").is_err());
    }

    #[test]
    fn durations_and_sizes_read_as_people_write_them() {
        assert_eq!(
            ["90", "1m30s", "1 MIN 30 sec", "1.5m"].map(parse_seconds),
            [Ok(90), Ok(90), Ok(90), Ok(90)]
        );
        assert_eq!(
            ["2GiB", "2 gi", "2G"].map(parse_bytes),
            [Ok(2 << 30), Ok(2 << 30), Ok(2_000_000_000)]
        );
        assert_eq!(parse_seconds("2d"), Ok(172_800));
        assert!(
            parse_seconds("-1m").is_err()
                && parse_seconds("soon").is_err()
                && parse_bytes("lots").is_err()
        );
    }
}
