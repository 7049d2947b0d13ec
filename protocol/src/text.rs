//! Helpers for text that users write.

/// Removes a byte-order mark, and converts CRLF to LF.
pub fn clean_text(text: &str) -> String {
    text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n")
}

/// Whether `name` matches `pattern`, in which `*` matches any characters, including slashes.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(first).and_then(|after| after.strip_suffix(last));
    between
        .and_then(|text| {
            middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))
        })
        .is_some()
}

/// The name of an environment, routine or pool as one word of a shell command. Such a name has no
/// quotes in it.
pub fn quote_name(name: &str) -> String {
    if name.contains(' ') { format!("'{name}'") } else { name.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_text_is_cleaned() {
        assert_eq!(clean_text("\u{feff}a\r\nb\rc\r\n"), "a\nb\rc\n");
    }

    #[test]
    fn a_star_matches_any_characters_and_the_rest_must_match_exactly() {
        for (pattern, name, expected) in [
            ("main", "main", true),
            ("main", "main2", false),
            ("*", "", true),
            ("fix/*", "fix/a/b", true),
            ("fix/*", "hotfix/a", false),
            ("a*b*c", "a-b-c", true),
            ("a*b*c*d", "a-c-b-d", false),
            ("ab*bc", "abc", false),
        ] {
            assert_eq!(matches_pattern(pattern, name), expected, "{pattern} and {name}");
        }
    }
}
