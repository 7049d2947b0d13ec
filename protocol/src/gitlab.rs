//! What the server and the proxy both need to know of GitLab.

use crate::{HostRule, Repository};

/// The prefix of the REST API's paths.
pub const API_ROOT: &str = "/api/v4";

/// A project's route, below [`API_ROOT`].
pub fn project_route(repository: &Repository) -> String {
    format!("/projects/{}", repository.name().replace('/', "%2F").replace('+', "%2B"))
}

/// The URL of a project in the API.
pub fn project_url(repository: &Repository) -> String {
    let host = HostRule::for_destination(repository.host().clone(), repository.port());
    format!("https://{host}{API_ROOT}{}", project_route(repository))
}

/// Makes a comment or a description plain text. GitLab runs a line such as `/merge` as a command of
/// the token's owner.
///
/// A command must start in the first column, so each line that could be one gets a space, which
/// Markdown does not show. At the start of the text, where a space could be trimmed, it gets a
/// backslash. The names of commands differ between versions, so only paths are left alone.
pub fn without_quick_actions(text: &str) -> String {
    // GitLab removes carriage returns before it looks for commands.
    let is_visible = |c: char| matches!(c, '\n' | '\t') || !(c.is_control() || c == '\u{feff}');
    let text: String = text.chars().filter(|c| is_visible(*c)).collect();
    let mut plain = String::with_capacity(text.len());
    let mut is_first = true;
    for line in text.split_inclusive('\n') {
        let indent = if is_first { line.len() - line.trim_start().len() } else { 0 };
        let (indent, rest) = line.split_at(indent);
        let word = rest.strip_prefix('/').and_then(|rest| rest.split(char::is_whitespace).next());
        plain.push_str(indent);
        if word.is_some_and(|word| !word.is_empty() && !word.contains(['/', '.', '*'])) {
            plain.push(if is_first { '\\' } else { ' ' });
        }
        plain.push_str(rest);
        is_first &= rest.is_empty();
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_line_is_left_that_gitlab_would_run() {
        for (text, plain) in [
            ("/merge", "\\/merge"),
            ("\n  /approve\n", "\n  \\/approve\n"),
            ("Done.\n/MERGE now\n/label ~a/b", "Done.\n /MERGE now\n /label ~a/b"),
            ("a\r\n\r/mer\rge\r\n", "a\n /merge\n"),
            ("\u{feff}\0/merge", "\\/merge"),
            ("a\n/\u{17f}ubmit_review", "a\n /\u{17f}ubmit_review"),
        ] {
            assert_eq!(without_quick_actions(text), plain);
            assert_eq!(without_quick_actions(plain), plain);
        }
        let paths = "/usr/bin/env fails\n```\n/* a */\n// b\n/a.txt\n/\n```\nUse /merge\n\tend";
        assert_eq!(without_quick_actions(paths), paths);
    }

    #[test]
    fn a_project_is_named_by_its_whole_path() {
        let url = project_url(&"git.test:8443/acme/team/app.git".parse().unwrap());
        assert_eq!(url, "https://git.test:8443/api/v4/projects/acme%2Fteam%2Fapp");
    }
}
