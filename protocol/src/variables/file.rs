//! The parser for `KEY=value` files.

use super::references::replace_reference;
use super::{Variables, is_key, validate};
use crate::{Invalid, clean_text, limits};

/// Parses a variables file that scripts append to. A later line replaces an earlier one.
pub fn parse(text: &str) -> Result<Variables, Invalid> {
    parse_lines(text, true)
}

/// Parses a variables file that a person wrote. A later line may extend an earlier one, but not
/// replace it.
pub fn parse_unique(text: &str) -> Result<Variables, Invalid> {
    parse_lines(text, false)
}

/// Errors give the line number but never a value, which may be a secret.
fn parse_lines(text: &str, may_replace: bool) -> Result<Variables, Invalid> {
    let text = clean_text(text).replace('\r', "\n");
    let mut variables = Variables::new();
    let mut bytes = 0;
    let mut lines = text.lines().zip(1..);
    while let Some((line, number)) = lines.next() {
        let bad = |why: &str| Invalid::new(format!("line {number}: {why}"));
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (key, value) = line.split_once('=').ok_or_else(|| bad("expected KEY=value"))?;
        let key = match key.split_whitespace().collect::<Vec<_>>()[..] {
            [key] | ["export", key] if is_key(key) => key,
            _ => {
                return Err(bad("a variable's name can have only letters, digits and _, and \
                                cannot start with a digit"));
            }
        };
        let trimmed = value.trim_start();
        let value = match trimmed.chars().next() {
            Some(quote @ ('"' | '\'')) => {
                read_quoted(&trimmed[1..], quote, lines.by_ref().map(|(line, _)| line)).ok_or_else(
                    || {
                        bad(&format!(
                            "the value starts with {quote}, but no line ends with a closing \
                             {quote}"
                        ))
                    },
                )?
            }
            _ => without_comment(value).trim().to_owned(),
        };
        // A later line may extend an earlier one, as in PATH=/opt/bin:$PATH.
        let value = match variables.get(key) {
            Some(earlier)
                if !may_replace
                    && *earlier != value
                    && replace_reference(&value, key, "") == value =>
            {
                return Err(bad(&format!("the variable {key} is given twice. Keep one of them")));
            }
            Some(earlier) => replace_reference(&value, key, earlier),
            None => value,
        };
        // Check the size as it grows, because each line could double a value.
        bytes += value.len();
        limits::check_size("the list of variables", bytes / 4, limits::MAX_VARIABLES_BYTES)?;
        variables.insert(key.to_owned(), value);
    }
    validate(&variables)?;
    Ok(variables)
}

/// Removes a trailing comment. A `#` starts one only after white space, and outside quotes.
fn without_comment(value: &str) -> &str {
    let (mut quoted_until, mut previous) = (0, '=');
    for (at, character) in value.char_indices() {
        match character {
            _ if at < quoted_until => {}
            '#' if previous.is_whitespace() => return &value[..at],
            // An apostrophe inside a word opens nothing.
            '"' | '\'' if character == '"' || !previous.is_alphanumeric() => {
                quoted_until = value[at + 1..].find(character).map_or(0, |length| at + length + 2);
            }
            _ => {}
        }
        previous = character;
    }
    value
}

/// Reads a quoted value, which may span lines. The closing quote is the one that ends a line,
/// ignoring a comment. Earlier quotes are part of the value.
fn read_quoted<'a>(
    first: &'a str,
    quote: char,
    mut rest: impl Iterator<Item = &'a str>,
) -> Option<String> {
    let mut value = String::new();
    let mut line = first;
    loop {
        let closes = |at: &usize| {
            let after = line[at + 1..].trim_start();
            after.is_empty()
                || after.starts_with('#')
                    && (line[at + 1..].starts_with([' ', '\t']) || !after.contains(quote))
        };
        if let Some(end) = line.match_indices(quote).map(|(at, _)| at).find(closes) {
            return Some(value + &line[..end]);
        }
        value = value + line + "\n";
        line = rest.next()?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_read_as_written() {
        for (line, value) in [
            ("A=bar", "bar"),
            ("A=p@ss$word", "p@ss$word"),
            (r#"A='say "hi"'"#, r#"say "hi""#),
            (r#"A="{"a": "b"}""#, r#"{"a": "b"}"#),
            (r##"A="{"colour":"#fff"}""##, r##"{"colour":"#fff"}"##),
            ("  export\tA = b c  # note", "b c"),
            ("A=abc#def", "abc#def"),
            ("A=#fff", "#fff"),
            ("A= # nothing", ""),
            ("A=https://a.test/#top\t# note", "https://a.test/#top"),
            (r##"A={"a": "#1", "b": "x #2"} # note"##, r##"{"a": "#1", "b": "x #2"}"##),
            ("A=it's # that's a note", "it's"),
            ("A=/x:$A\nA=/y:${A}", "/y:/x:$A"),
            (r#"A="b # c" # a "note""#, "b # c"),
            ("A=\"one\n\n# two\n\"", "one\n\n# two\n"),
            (r"A=C:\new", r"C:\new"),
            ("A=x=y", "x=y"),
            ("A=it's", "it's"),
            ("A=", ""),
            ("A=''", ""),
            ("A=old\nA=new", "new"),
        ] {
            assert_eq!(
                parse(line).unwrap(),
                Variables::from([("A".into(), value.into())]),
                "{line}"
            );
        }
    }

    #[test]
    fn parse_unique_lets_a_line_repeat_or_extend_a_variable_but_not_replace_it() {
        assert_eq!(parse_unique("A=/x\nA=/x\nA=/y:$A").unwrap()["A"], "/y:/x");
        assert!(
            parse_unique("A=1\nB=1\nA=2")
                .unwrap_err()
                .to_string()
                .starts_with("line 3: the variable A is given twice")
        );
    }

    #[test]
    fn a_windows_file_reads_like_a_clean_one() {
        assert_eq!(parse("\u{feff}A=1\r\n\r\nB=\"x\r\ny\"\r\n"), parse("A=1\nB=\"x\ny\""));
    }

    #[test]
    fn a_lone_carriage_return_ends_a_line() {
        assert_eq!(parse("A=1\rB=2\r"), parse("A=1\nB=2"));
    }

    #[test]
    fn a_bad_line_is_reported_by_number_and_not_quoted() {
        for text in ["A='1\n'\nhunter2", "A=1\n\n9hunter2=x", "A=1\n#\nB='hunter2", "\n\n=hunter2"]
        {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.starts_with("line 3:") && !error.contains("hunter2"), "{error}");
        }
    }
}
