//! Environment variables, and the `KEY=value` files that hold them.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Invalid, clean_text, limits};

pub type Variables = BTreeMap<String, String>;

/// Linux refuses to start a program with a longer `KEY=value` string.
const MAX_VARIABLE_BYTES: usize = (128 << 10) - 2;

/// A longer value is not taken for a folder, which bounds what references can add.
const MAX_FOLDER_BYTES: usize = 512;

/// Refuses two values for one name.
pub fn unique(pairs: impl IntoIterator<Item = (String, String)>) -> Result<Variables, Invalid> {
    let mut variables = Variables::new();
    for (key, value) in pairs {
        if *variables.entry(key.clone()).or_insert_with(|| value.clone()) != value {
            return Err(Invalid::new(format!(
                "the variable {key} is given twice. Keep one of them"
            )));
        }
    }
    Ok(variables)
}

/// Reads a variables file that scripts append to, so a later line replaces an earlier one.
pub fn parse(text: &str) -> Result<Variables, Invalid> {
    parse_lines(text, true)
}

/// Reads a variables file that a person wrote. A later line may extend an earlier one, and may not
/// replace it.
pub fn parse_unique(text: &str) -> Result<Variables, Invalid> {
    parse_lines(text, false)
}

/// An error gives the line's number and never a value, which may be a secret.
fn parse_lines(text: &str, may_replace: bool) -> Result<Variables, Invalid> {
    let text = clean_text(text).replace('\r', "\n");
    let (mut variables, mut bytes) = (Variables::new(), 0);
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
                return Err(bad(
                    "a name is letters, digits and _, and does not start with a digit",
                ));
            }
        };
        let trimmed = value.trim_start();
        let value = match trimmed.chars().next() {
            Some(quote @ ('"' | '\'')) => quoted(
                &trimmed[1..],
                quote,
                lines.by_ref().map(|(line, _)| line),
            )
            .ok_or_else(|| {
                bad(&format!("the value opens with {quote} and no line ends with the closing one"))
            })?,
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
        // Each line could otherwise double a value.
        bytes += value.len();
        limits::check_size("the list of variables", bytes / 4, limits::VARIABLES_BYTES)?;
        variables.insert(key.to_owned(), value);
    }
    validate(&variables)?;
    Ok(variables)
}

/// A `#` starts a comment only after white space, and outside a pair of quotes.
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

/// Reads up to the quote that ends a line, comments aside. Quotes before it are part of the value.
fn quoted<'a>(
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

fn is_key(key: &str) -> bool {
    key.starts_with(|c: char| !c.is_ascii_digit())
        && key.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
}

/// Returns `variables` with their references resolved. `base` has the variables that they are laid
/// over.
///
/// Any other `$` is literal, so passwords need no escapes. A reference is:
/// - the variable's own name, anywhere in its value, which stands for its value in `base`. A search
///   path need not have one there;
/// - another variable that is set, as the first folder of a path: `$HOME/bin`. In a search path,
///   that holds for each entry, and `~` stands for `$HOME`.
pub fn expand(variables: &Variables, base: &Variables) -> Variables {
    let pass = |known: &Variables| -> Variables {
        let lookup = |name: &str| {
            known.get(name).or(base.get(name)).filter(|value| value.len() <= MAX_FOLDER_BYTES)
        };
        variables
            .iter()
            .map(|(name, value)| (name.clone(), resolve(name, value, base.get(name), lookup)))
            .collect()
    };
    // The second pass follows two references in a row, as from PATH to JAVA_HOME to HOME.
    pass(&pass(variables))
}

fn resolve<'a>(
    name: &str,
    value: &str,
    earlier: Option<&String>,
    lookup: impl Fn(&str) -> Option<&'a String>,
) -> String {
    let is_search_path = name.ends_with("PATH") || name.ends_with("_DIRS");
    let with_folder = |path: &str| {
        let (first, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
        let other = match first.strip_prefix('$') {
            _ if is_search_path && first == "~" => Some("HOME"),
            Some(other) if is_search_path || !rest.is_empty() => {
                Some(other.trim_matches(['{', '}']))
            }
            _ => None,
        };
        other
            .filter(|other| *other != name)
            .and_then(&lookup)
            .map_or(path.to_owned(), |start| format!("{start}{rest}"))
    };
    if !is_search_path {
        let value = with_folder(value);
        return earlier.map(|earlier| replace_reference(&value, name, earlier)).unwrap_or(value);
    }
    let earlier = earlier.map_or("", String::as_str);
    let mut path = replace_reference(
        &value.split(':').map(with_folder).collect::<Vec<_>>().join(":"),
        name,
        earlier,
    );
    // berth's own scripts need bash and git.
    if name == "PATH" && !path.split(':').any(|entry| matches!(entry, "/usr/bin" | "/bin")) {
        path = format!("{path}:{earlier}");
    }
    if path == value { path } else { join_path(path.split(':')) }
}

/// Replaces `$name` and `${name}`, and the shell's idioms for extending a search path that may be
/// empty.
fn replace_reference(value: &str, name: &str, replacement: &str) -> String {
    let value = value
        .replace(&format!("${{{name}:+:${name}}}"), &format!(":${{{name}}}"))
        .replace(&format!("${{{name}:+${name}:}}"), &format!("${{{name}}}:"));
    let (mut pieces, braced) = (value.split('$'), [format!("{{{name}}}"), format!("{{{name}:-}}")]);
    let mut replaced = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let ends_name =
            |rest: &&str| !rest.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let rest = braced
            .iter()
            .find_map(|form| piece.strip_prefix(form))
            .or(piece.strip_prefix(name).filter(ends_name));
        match rest.filter(|_| replaced.len() <= MAX_VARIABLE_BYTES) {
            Some(rest) => replaced.extend([replacement, rest]),
            None => replaced.extend(["$", piece]),
        }
    }
    replaced
}

/// Leaves out repeated entries, and empty ones, which would stand for the current folder.
pub fn join_path<'a>(entries: impl IntoIterator<Item = &'a str>) -> String {
    let mut seen = BTreeSet::new();
    entries
        .into_iter()
        .filter(|entry| !entry.is_empty() && seen.insert(*entry))
        .collect::<Vec<_>>()
        .join(":")
}

pub fn validate(variables: &Variables) -> Result<(), Invalid> {
    let size = variables.iter().map(|(key, value)| key.len() + value.len() + 2).sum();
    limits::check_size("the list of variables", size, limits::VARIABLES_BYTES)?;
    for (key, value) in variables {
        if !is_key(key) {
            return Err(Invalid::new(format!(
                "{key:?} cannot name a variable: use letters, digits and _"
            )));
        } else if value.contains('\0') {
            return Err(Invalid::new(format!("the variable {key} holds a NUL character")));
        } else if key.len() + value.len() > MAX_VARIABLE_BYTES {
            return Err(Invalid::new(format!(
                "the variable {key} is larger than Linux's limit of 128 KiB for one"
            )));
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
    fn paths_are_extended_and_other_dollars_are_literal() {
        let base = parse("PATH=/usr/bin:/bin\nHOME=/root\nOPTIONS=-a").unwrap();
        for (text, name, value) in [
            ("PATH=/opt/x/bin:$PATH", "PATH", "/opt/x/bin:/usr/bin:/bin"),
            ("PATH=\"${PATH}:~/bin:$HOME/go/bin\"", "PATH", "/usr/bin:/bin:/root/bin:/root/go/bin"),
            ("JDK=$HOME/jdk\nPATH=$JDK/bin:$PATH", "PATH", "/root/jdk/bin:/usr/bin:/bin"),
            ("PATH=/opt/x/bin", "PATH", "/opt/x/bin:/usr/bin:/bin"),
            ("PATH=/bin", "PATH", "/bin"),
            ("PYTHONPATH=src:$PYTHONPATH", "PYTHONPATH", "src"),
            ("LD_LIBRARY_PATH=/x${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}", "LD_LIBRARY_PATH", "/x"),
            ("URL_PATH=http://a::b", "URL_PATH", "http://a::b"),
            ("OPTIONS=$OPTIONS -b", "OPTIONS", "-a -b"),
            ("PASSWORD=p@ss$word$HOME$PASSWORDS", "PASSWORD", "p@ss$word$HOME$PASSWORDS"),
            ("PASS=x$PASS", "PASS", "x$PASS"),
            ("HASH=$2b$10$x/y", "HASH", "$2b$10$x/y"),
        ] {
            assert_eq!(expand(&parse(text).unwrap(), &base)[name], value, "{text}");
        }
    }

    #[test]
    fn a_persons_file_may_repeat_or_extend_a_variable_and_not_replace_it() {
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
