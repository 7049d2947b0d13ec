//! Expands references between variables, such as `PATH=$HOME/bin:$PATH`.

use std::collections::BTreeSet;

use super::{MAX_VARIABLE_BYTES, Variables};

/// A longer value is not substituted as a directory. This limits how much references can add.
const MAX_DIR_BYTES: usize = 512;

/// Returns `variables` with their references expanded. `base` has the variables that they override.
///
/// Only two forms are references. Any other `$` is literal, so passwords need no escapes.
/// - The variable's own name, anywhere in its value. It expands to the value in `base`. For a
///   search path that is not in `base`, it expands to nothing.
/// - Another variable that is set, as the first directory of a path: `$HOME/bin`. In a search path,
///   this applies to each entry, and `~` means `$HOME`.
pub fn expand(variables: &Variables, base: &Variables) -> Variables {
    let pass = |known: &Variables| -> Variables {
        let lookup = |name: &str| {
            known.get(name).or(base.get(name)).filter(|value| value.len() <= MAX_DIR_BYTES)
        };
        variables
            .iter()
            .map(|(name, value)| (name.clone(), resolve(name, value, base.get(name), lookup)))
            .collect()
    };
    // The second pass follows two references in a row, as from PATH to JAVA_HOME to HOME.
    pass(&pass(variables))
}

/// Expands one value. `earlier` is the value that it overrides.
fn resolve<'a>(
    name: &str,
    value: &str,
    earlier: Option<&String>,
    lookup: impl Fn(&str) -> Option<&'a String>,
) -> String {
    let is_search_path = name.ends_with("PATH") || name.ends_with("_DIRS");
    let expand_first_dir = |path: &str| {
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
        let value = expand_first_dir(value);
        return earlier.map(|earlier| replace_reference(&value, name, earlier)).unwrap_or(value);
    }
    let earlier = earlier.map_or("", String::as_str);
    let mut path = replace_reference(
        &value.split(':').map(expand_first_dir).collect::<Vec<_>>().join(":"),
        name,
        earlier,
    );
    // Keep the system's directories in PATH, because berth's scripts need bash and git.
    if name == "PATH" && !path.split(':').any(|entry| matches!(entry, "/usr/bin" | "/bin")) {
        path = format!("{path}:{earlier}");
    }
    if path == value { path } else { join_path(path.split(':')) }
}

/// Replaces `$name` and `${name}`, and the shell's idioms for extending a search path that may be
/// empty.
pub(super) fn replace_reference(value: &str, name: &str, replacement: &str) -> String {
    let value = value
        .replace(&format!("${{{name}:+:${name}}}"), &format!(":${{{name}}}"))
        .replace(&format!("${{{name}:+${name}:}}"), &format!("${{{name}}}:"));
    let braced = [format!("{{{name}}}"), format!("{{{name}:-}}")];
    let mut pieces = value.split('$');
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

/// Joins the entries of a search path. Drops duplicates, and empty entries, which would mean the
/// current directory.
pub fn join_path<'a>(entries: impl IntoIterator<Item = &'a str>) -> String {
    let mut seen = BTreeSet::new();
    entries
        .into_iter()
        .filter(|entry| !entry.is_empty() && seen.insert(*entry))
        .collect::<Vec<_>>()
        .join(":")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::variables::parse;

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
}
