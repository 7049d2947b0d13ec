//! Environment variables, and the `KEY=value` files that hold them.

use std::collections::BTreeMap;

use crate::{Invalid, clean_text, limits};

pub type Variables = BTreeMap<String, String>;

/// Linux refuses to start a program with a longer `KEY=value` string.
const LONGEST_VARIABLE: usize = (128 << 10) - 2;

/// Reads a variables file. An error gives the line's number and never its text, which may be a secret.
pub fn parse(text: &str) -> Result<Variables, Invalid> {
    let text = clean_text(text).replace('\r', "\n");
    let mut variables = Variables::new();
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
            _ => return Err(bad("a name is letters, digits and _, and does not start with a digit")),
        };
        let value = value.trim_start();
        let value = match value.chars().next() {
            Some(quote @ ('"' | '\'')) => quoted(&value[1..], quote, lines.by_ref().map(|(line, _)| line))
                .ok_or_else(|| bad(&format!("the value opens with {quote} and no line ends with the closing one")))?,
            _ => value.split('#').next().unwrap_or_default().trim_end().to_owned(),
        };
        variables.insert(key.to_owned(), value);
    }
    validate(&variables)?;
    Ok(variables)
}

/// Reads up to the quote that ends a line, comments aside. Quotes before it are part of the value.
fn quoted<'a>(first: &'a str, quote: char, mut rest: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut value = String::new();
    let mut line = first;
    loop {
        let closes = |at: &usize| {
            let after = line[at + 1..].trim_start();
            after.is_empty()
                || after.starts_with('#') && (line[at + 1..].starts_with([' ', '\t']) || !after.contains(quote))
        };
        if let Some(end) = line.match_indices(quote).map(|(at, _)| at).find(closes) {
            return Some(value + &line[..end]);
        }
        value = value + line + "\n";
        line = rest.next()?;
    }
}

fn is_key(key: &str) -> bool {
    key.starts_with(|c: char| !c.is_ascii_digit()) && key.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
}

pub(crate) fn validate(variables: &Variables) -> Result<(), Invalid> {
    let size = variables.iter().map(|(key, value)| key.len() + value.len() + 2).sum();
    limits::check_size("the list of variables", size, limits::VARIABLES_BYTES)?;
    for (key, value) in variables {
        if !is_key(key) {
            return Err(Invalid::new(format!("{key:?} cannot name a variable: use letters, digits and _")));
        } else if value.contains('\0') {
            return Err(Invalid::new(format!("the variable {key} holds a NUL character")));
        } else if key.len() + value.len() > LONGEST_VARIABLE {
            return Err(Invalid::new(format!("the variable {key} is larger than Linux's limit of 128 KiB for one")));
        }
    }
    Ok(())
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
            ("A=b#c", "b"),
            (r#"A="b # c" # a "note""#, "b # c"),
            ("A=\"one\n\n# two\n\"", "one\n\n# two\n"),
            (r"A=C:\new", r"C:\new"),
            ("A=x=y", "x=y"),
            ("A=it's", "it's"),
            ("A=", ""),
            ("A=''", ""),
            ("A=old\nA=new", "new"),
        ] {
            assert_eq!(parse(line).unwrap(), Variables::from([("A".into(), value.into())]), "{line}");
        }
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
        for text in ["A='1\n'\nhunter2", "A=1\n\n9hunter2=x", "A=1\n#\nB='hunter2", "\n\n=hunter2"] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.starts_with("line 3:") && !error.contains("hunter2"), "{error}");
        }
    }
}
