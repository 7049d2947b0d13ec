//! Finds the repositories that a search for issues is limited to.

/// Qualifiers that GitHub joins with OR, so that one more widens a search.
const WIDENING_QUALIFIERS: [&str; 4] = ["repo:", "org:", "user:", "owner:"];

/// Why a search is not allowed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum SearchError {
    #[error("a search needs repo:OWNER/NAME outside any brackets, and no OR beside it")]
    Unscoped,
    #[error(
        "a search needs matched quotes and brackets, no bracket inside quotes, and no backslash"
    )]
    Ambiguous,
}

/// Returns the repositories that a search names. Fails if the search could match anything outside
/// them.
pub(crate) fn repositories(search: &str) -> Result<Vec<&str>, SearchError> {
    if search.contains(|c: char| c == '\\' || c.is_control() || (c.is_whitespace() && c != ' ')) {
        return Err(SearchError::Ambiguous);
    }
    let mut names = Vec::new();
    let mut depth = 0usize;
    let mut is_quoted = false;
    let mut previous = "";
    for word in search.split(' ').filter(|word| !word.is_empty()) {
        let is_top_level =
            depth == 0 && !is_quoted && !previous.ends_with("NOT") && !previous.ends_with('-');
        let lower = word.to_lowercase();
        match word.strip_prefix("repo:") {
            Some(name) if is_top_level => names.push(name),
            _ if WIDENING_QUALIFIERS.iter().any(|qualifier| lower.contains(qualifier)) => {
                return Err(SearchError::Unscoped);
            }
            _ => {}
        }
        for piece in word.split_inclusive(['(', ')', '"']) {
            if depth == 0
                && !is_quoted
                && piece.trim_end_matches(['(', ')', '"']).eq_ignore_ascii_case("or")
            {
                return Err(SearchError::Unscoped);
            }
            match piece.chars().last() {
                Some('"') => is_quoted = !is_quoted,
                Some('(' | ')') if is_quoted => return Err(SearchError::Ambiguous),
                Some('(') => depth += 1,
                Some(')') => depth = depth.checked_sub(1).ok_or(SearchError::Ambiguous)?,
                _ => {}
            }
        }
        previous = word;
    }
    if depth > 0 || is_quoted {
        Err(SearchError::Ambiguous)
    } else if names.is_empty() {
        Err(SearchError::Unscoped)
    } else {
        Ok(names)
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
