//! Reporting a command line that does not parse.

use std::ffi::OsString;
use std::process::ExitCode;

use berth_protocol::Failure;
use clap::CommandFactory;
use clap::error::{ContextKind, ErrorKind};

use crate::output::Format;
use crate::{BERTH_FAILED, Cli, error};

/// Prints clap's error, or the help or version that was asked for, and returns the exit status.
pub(crate) fn report(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    if !error.use_stderr() {
        return ExitCode::SUCCESS;
    }
    error::print_json(&to_failure(error), requested_format(std::env::args_os()));
    // Some commands exit with a status from the session, so their usage errors must not look like a
    // shell's status 2.
    let matches = Cli::command().ignore_errors(true).try_get_matches();
    let name = matches.as_ref().ok().and_then(|matches| matches.subcommand_name());
    let is_turn = matches!(name, Some("run" | "send"));
    let has_foreign_status = is_turn || matches!(name, Some("exec" | "shell"));
    if is_turn && is_extra_word(error) {
        crate::output::note("If the prompt has spaces, put it in quotes.");
    }
    ExitCode::from(if has_foreign_status { BERTH_FAILED } else { error.exit_code() as u8 })
}

/// Whether the mistake is an unexpected argument that is not a flag.
fn is_extra_word(error: &clap::Error) -> bool {
    let argument = error.get(ContextKind::InvalidArg).map(ToString::to_string);
    error.kind() == ErrorKind::UnknownArgument && argument.is_some_and(|it| !it.starts_with('-'))
}

/// Takes the first paragraph of clap's text, which says what is wrong. Tips and the usage follow
/// it.
fn to_failure(error: &clap::Error) -> Failure {
    if error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        return failure!(InvalidArguments, "a command is missing. Add --help to list the commands");
    }
    let text = error.to_string();
    let problem = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    let lines: Vec<_> = problem.lines().map(str::trim).collect();
    failure!(InvalidArguments, "{}", lines.join(" "))
}

/// Finds `--output-format` without clap, which stops at the first mistake.
fn requested_format(arguments: impl IntoIterator<Item = OsString>) -> Format {
    let mut flags = arguments.into_iter().take_while(|argument| argument != "--");
    while let Some(flag) = flags.next() {
        let value = match flag.to_str().and_then(|flag| flag.strip_prefix("--output-format")) {
            Some("") => flags.next(),
            Some(rest) => rest.strip_prefix('=').map(OsString::from),
            None => None,
        };
        if value.is_some_and(|value| value.eq_ignore_ascii_case("json")) {
            return Format::Json;
        }
    }
    Format::Text
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn the_format_is_found_after_a_mistake_but_not_after_the_flags_end() {
        for (line, is_json) in [
            ("berth run --wrong --output-format json", true),
            ("berth --output-format=JSON nonsense", true),
            ("berth run --output-format text json", false),
            ("berth run -- --output-format json", false),
            ("berth run --output-format", false),
        ] {
            let format = requested_format(line.split(' ').map(OsString::from));
            assert_eq!(format == Format::Json, is_json, "{line}");
        }
    }

    #[test]
    fn an_unquoted_prompt_is_told_from_a_wrong_flag() {
        let is_word =
            |line: &str| is_extra_word(&Cli::try_parse_from(line.split(' ')).err().unwrap());
        assert!(is_word("berth run Fix the bug") && !is_word("berth run --wrong x"));
    }

    #[test]
    fn the_message_is_one_line_that_names_the_mistake() {
        for (line, expected) in [
            ("berth run --wrong x", "unexpected argument '--wrong' found"),
            ("berth env show", "the following required arguments were not provided: <NAME>"),
            ("berth session", "a command is missing. Add --help to list the commands"),
        ] {
            let error = Cli::try_parse_from(line.split(' ')).err().unwrap();
            assert_eq!(to_failure(&error), failure!(InvalidArguments, "{expected}"));
        }
    }
}
