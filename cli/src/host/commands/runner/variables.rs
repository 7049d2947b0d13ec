//! Reading the environment variables that a runner accepts instead of flags.

use std::fmt::Display;
use std::str::FromStr;

use anyhow::Result;

/// The start of most runner variables' names.
pub(super) const PREFIX: &str = "SELF_HOSTED_RUNNER_";

/// Reads a variable. An empty one counts as not set, because templates leave unused values empty.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Reads and parses a variable. An error names the variable and its value.
pub(super) fn read_variable<T, E: Display>(
    name: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>> {
    variable(name)
        .map(|text| {
            parse(&text)
                .map_err(|error| failure!(InvalidArguments, "{name} is {text:?}: {error}").into())
        })
        .transpose()
}

/// Returns the flag's value, or else that of the variable `SELF_HOSTED_RUNNER_{name}`.
pub(super) fn flag_or_variable<T: FromStr<Err: Display>>(
    flag: Option<T>,
    name: &str,
) -> Result<Option<T>> {
    flag.map_or_else(
        || read_variable(&format!("{PREFIX}{name}"), str::parse),
        |given| Ok(Some(given)),
    )
}

pub(super) fn parse_bool(text: &str) -> Result<bool, &'static str> {
    match text.to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("write true or false, or 1 or 0"),
    }
}
