//! Which repositories a search for issues is confined to.

/// Qualifiers that GitHub joins with OR, so that one more widens a search.
const WIDENING: [&str; 4] = ["repo:", "org:", "user:", "owner:"];

/// Refuses a search that could find anything outside the repositories that it names.
pub(crate) fn repositories(search: &str) -> Result<Vec<&str>, &'static str> {
    const UNCONFINED: &str =
        "a search needs repo:OWNER/NAME outside any brackets, and no OR beside it";
    const UNCLEAR: &str =
        "a search needs matched quotes and brackets, no bracket inside quotes, and no backslash";
    if search.contains(|c: char| c == '\\' || c.is_control() || (c.is_whitespace() && c != ' ')) {
        return Err(UNCLEAR);
    }
    let (mut names, mut depth, mut is_quoted, mut previous) = (Vec::new(), 0usize, false, "");
    for word in search.split(' ').filter(|word| !word.is_empty()) {
        let is_free =
            depth == 0 && !is_quoted && !previous.ends_with("NOT") && !previous.ends_with('-');
        let lower = word.to_lowercase();
        match word.strip_prefix("repo:") {
            Some(name) if is_free => names.push(name),
            _ if WIDENING.iter().any(|qualifier| lower.contains(qualifier)) => {
                return Err(UNCONFINED);
            }
            _ => {}
        }
        for piece in word.split_inclusive(['(', ')', '"']) {
            if depth == 0
                && !is_quoted
                && piece.trim_end_matches(['(', ')', '"']).eq_ignore_ascii_case("or")
            {
                return Err(UNCONFINED);
            }
            match piece.chars().last() {
                Some('"') => is_quoted = !is_quoted,
                Some('(' | ')') if is_quoted => return Err(UNCLEAR),
                Some('(') => depth += 1,
                Some(')') => depth = depth.checked_sub(1).ok_or(UNCLEAR)?,
                _ => {}
            }
        }
        previous = word;
    }
    match names.is_empty() {
        _ if depth > 0 || is_quoted => Err(UNCLEAR),
        true => Err(UNCONFINED),
        false => Ok(names),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_confined_search_gives_its_repositories() {
        assert_eq!(
            repositories(r#"( crash OR hang ) label:"this or that" repo:a/b is:open"#),
            Ok(vec!["a/b"])
        );
        assert_eq!(repositories("repo:a/b  repo:a/c author:@me"), Ok(vec!["a/b", "a/c"]));
    }

    #[test]
    fn a_search_that_could_reach_further_is_refused() {
        for search in [
            "crash",
            "repo:a/b OR crash",
            "repo:a/b (x)OR(y)",
            "repo:a/b org:other",
            "repo:a/b REPO:a/c",
            "repo:a/b (repo:a/c)",
            "( repo:a/b OR x )",
            "-repo:a/b",
            "NOT repo:a/b",
            "\" repo:a/b \"",
            "repo:a/b ( \"(\" ) OR x ( \")\" )",
            "repo:a/b ) OR ( x",
            "repo:a/b\u{a0}OR x",
            "\"\\\" repo:a/b \"\\\"",
        ] {
            assert!(repositories(search).is_err(), "{search}");
        }
    }
}
