//! Reading what users give: files, secrets, durations and sizes.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use berth_protocol::variables::{self, Variables};
use berth_protocol::{Secret, limits};
use serde::de::DeserializeOwned;

/// Reads a file, or stdin for `-`. One far past the limit is refused without being read to its end.
pub(crate) fn read_text(path: &Path, what: &str, limit: usize) -> Result<String> {
    let cannot = || format!("cannot read {what} {}", path.display());
    let source: Box<dyn Read> = match path == Path::new("-") {
        true => Box::new(std::io::stdin()),
        false => Box::new(std::fs::File::open(path).with_context(cannot)?),
    };
    // Comments and line endings do not count against a limit, so the exact check comes after they
    // are dropped.
    let (mut bytes, most) = (Vec::new(), 4 * limit);
    source.take(most as u64).read_to_end(&mut bytes).with_context(cannot)?;
    if bytes.len() == most {
        limits::check_size(what, most, limit)?;
    }
    String::from_utf8(bytes)
        .map_err(|_| anyhow!("{what} {} is not UTF-8 text. Save it as UTF-8", path.display()))
}

/// The text itself, or stdin for `-`.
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
    variables::parse_unique(&text).with_context(|| path.display().to_string())
}

/// The value of `--env`. The shell has done any unquoting, so all after the first `=` is the
/// variable's value.
pub(crate) fn variable(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or(
        "write a variable as KEY=VALUE. To choose an environment, use -e or --environment",
    )?;
    variables::validate(&Variables::from([(key.into(), value.into())]))
        .map_err(|error| error.to_string())?;
    Ok((key.into(), value.into()))
}

#[derive(clap::Args)]
pub(crate) struct SecretSource {
    /// Read the secret from this file, and not from stdin
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
}

impl SecretSource {
    pub(crate) fn names_file(&self) -> bool {
        self.secret_file.is_some()
    }

    /// On a terminal, asks for it without showing it.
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

pub(crate) fn header(line: &str) -> Result<(String, String), &'static str> {
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
    };
    let parts = line
        .split_once(':')
        .map(|(name, value)| (name.trim().to_ascii_lowercase(), value.trim().to_owned()));
    parts.filter(|(name, _)| is_name(name)).ok_or("write a header as Name: value")
}

/// An error gives the line's number and never its text.
pub(crate) fn read_secret_headers(path: &Path) -> Result<BTreeMap<String, Secret>> {
    let text = berth_protocol::clean_text(&read_text(path, "the headers file", 64 << 10)?);
    let lines = text
        .lines()
        .map(str::trim)
        .zip(1..)
        .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    let entry = |(line, number): (&str, u32)| {
        let read = header(line)
            .map_err(anyhow::Error::msg)
            .and_then(|(name, value)| Ok((name, Secret::from_input(&value)?)));
        read.with_context(|| format!("{}: line {number}", path.display()))
    };
    lines.map(entry).collect()
}

pub(crate) fn read_yaml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse_yaml(&read_text(path, "the file", 4 << 20)?).with_context(|| path.display().to_string())
}

pub(crate) fn parse_yaml<T: DeserializeOwned>(text: &str) -> Result<T> {
    // The parser's own rendering would quote the lines around an error, and those may hold a
    // secret.
    serde_saphyr::from_str(&berth_protocol::clean_text(text))
        .map_err(|error| anyhow!("{}", error.without_snippet()))
}

/// Whole seconds, from a form such as `90s`, `1h30m` or `7d`. A bare number is seconds.
pub(crate) fn seconds(text: &str) -> Result<u64, String> {
    let span =
        || text.trim().to_lowercase().parse::<jiff::Span>().ok().filter(|span| !span.is_negative());
    let friendly = || span()?.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok();
    let seconds =
        text.trim().parse().ok().or_else(|| Some(friendly()?.as_secs_f64().ceil() as u64));
    seconds.ok_or_else(|| format!("{text:?} is not a duration such as 90s, 1h30m or 7d"))
}

pub(crate) fn positive_duration(text: &str) -> Result<Duration, String> {
    match seconds(text)? {
        0 => Err("it must be at least a second".into()),
        seconds => Ok(Duration::from_secs(seconds)),
    }
}

pub(crate) fn bytes(text: &str) -> Result<u64, String> {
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
        assert_eq!(variable("A= 'b=c' # d"), Ok(("A".into(), " 'b=c' # d".into())));
        assert_eq!(variable("A="), Ok(("A".into(), String::new())));
        assert!(variable("staging").unwrap_err().contains("--environment"));
        assert!(variable("=x").is_err() && variable("A B=x").is_err());
    }

    #[test]
    fn durations_and_sizes_read_as_people_write_them() {
        assert_eq!(
            ["90", "1m30s", "1 MIN 30 sec", "1.5m"].map(seconds),
            [Ok(90), Ok(90), Ok(90), Ok(90)]
        );
        assert_eq!(
            ["2GiB", "2 gi", "2G"].map(bytes),
            [Ok(2 << 30), Ok(2 << 30), Ok(2_000_000_000)]
        );
        assert_eq!(seconds("2d"), Ok(172_800));
        assert!(seconds("-1m").is_err() && seconds("soon").is_err() && bytes("lots").is_err());
    }
}
