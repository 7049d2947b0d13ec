//! Splitting a Dockerfile into instructions.

use anyhow::{Result, bail, ensure};

use super::words;

const KEYWORDS: &str = "ADD ARG CMD COPY ENTRYPOINT ENV EXPOSE FROM HEALTHCHECK LABEL MAINTAINER \
                        ONBUILD RUN SHELL STOPSIGNAL USER VOLUME WORKDIR";

#[derive(Debug, Default, PartialEq)]
pub(super) struct Instruction {
    pub(super) line: usize,
    /// In capitals.
    pub(super) keyword: String,
    /// Each `--name=value`. Variables in the values are not replaced yet.
    pub(super) flags: Vec<(String, String)>,
    /// What follows the flags, with continued lines joined.
    pub(super) rest: String,
    pub(super) heredocs: Vec<Heredoc>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Heredoc {
    pub(super) name: String,
    pub(super) body: String,
    pub(super) is_quoted: bool,
}

impl Instruction {
    pub(super) fn summary(&self) -> String {
        format!("{} {}", self.keyword, self.rest.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    pub(super) fn flags<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.flags.iter().filter(move |flag| flag.0 == name).map(|flag| flag.1.as_str())
    }

    /// The arguments, if they are written as a JSON list.
    pub(super) fn json(&self) -> Option<Vec<String>> {
        serde_json::from_str(&self.rest).ok()
    }

    pub(super) fn words(&self, escape: char) -> Vec<String> {
        let split = || words::split(&self.rest, escape).into_iter().map(String::from).collect();
        self.json().unwrap_or_else(split)
    }

    /// Each path that it reads, with the stage or image that has it. Without one, that is the
    /// build's context.
    pub(super) fn sources(&self, escape: char) -> Vec<(Option<String>, String)> {
        if self.keyword == "RUN" {
            let binds = self.flags("mount").map(Mount).filter(|mount| mount.kind() == "bind");
            let source = |it: Mount| (it.get(&["from"]).map(String::from), it.source().to_owned());
            return binds.map(source).collect();
        } else if !matches!(self.keyword.as_str(), "COPY" | "ADD") {
            return Vec::new();
        }
        let mut paths = self.words(escape);
        paths.pop();
        paths.retain(|path| !path.starts_with("<<") && !path.contains("://"));
        paths.into_iter().map(|path| (self.flags("from").last().map(String::from), path)).collect()
    }
}

/// The value of `--mount`.
#[derive(Clone, Copy)]
pub(super) struct Mount<'a>(pub(super) &'a str);

impl<'a> Mount<'a> {
    pub(super) fn get(self, names: &[&str]) -> Option<&'a str> {
        let mut pairs =
            self.0.split(',').map(|pair| pair.split_once('=').unwrap_or((pair, "true")));
        pairs.find(|(name, _)| names.contains(name)).map(|(_, value)| value)
    }

    pub(super) fn kind(self) -> &'a str {
        self.get(&["type"]).unwrap_or("bind")
    }

    pub(super) fn source(self) -> &'a str {
        self.get(&["source", "src"]).unwrap_or(".")
    }
}

/// Returns the escape character and the instructions.
pub(super) fn parse(text: &str) -> Result<(char, Vec<Instruction>)> {
    let mut directives = text.lines().map_while(|line| line.strip_prefix('#')?.split_once('='));
    let escape = directives.find(|(name, _)| name.trim().eq_ignore_ascii_case("escape"));
    let escape = if escape.is_some_and(|(_, value)| value.trim() == "`") { '`' } else { '\\' };
    let lines: Vec<_> = text.lines().collect();
    let (mut next, mut instructions) = (0, Vec::new());
    while next < lines.len() {
        let (mut joined, mut first) = (String::new(), None);
        while let Some(line) = lines.get(next) {
            next += 1;
            if line.trim().is_empty() || line.trim_start().starts_with('#') {
                continue;
            }
            first.get_or_insert(next);
            let continued = line.trim_end().strip_suffix(escape);
            joined += continued.unwrap_or(*line);
            if continued.is_none() {
                break;
            }
        }
        let Some(line) = first else { break };
        let mut instruction = split(joined.trim(), line, escape)?;
        if matches!(instruction.keyword.as_str(), "RUN" | "COPY" | "ADD" | "ONBUILD") {
            next += read_heredocs(&mut instruction, &lines[next..], escape)?;
        }
        instructions.push(instruction);
    }
    Ok((escape, instructions))
}

fn split(text: &str, line: usize, escape: char) -> Result<Instruction> {
    let (keyword, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let keyword = keyword.to_uppercase();
    let is_known = KEYWORDS.split(' ').any(|known| known == keyword);
    ensure!(is_known, "line {line}: {keyword:.40} is not an instruction");
    let (mut rest, mut flags) = (rest.trim_start(), Vec::new());
    while let Some(word) = words::split(rest, escape).first().copied()
        && let Some(flag) = word.strip_prefix("--")
    {
        let (name, value) = flag.split_once('=').unwrap_or((flag, "true"));
        flags.push((name.to_owned(), value.replace(['"', '\''], "")));
        rest = rest[word.len()..].trim_start();
    }
    Ok(Instruction { line, keyword, flags, rest: rest.into(), heredocs: Vec::new() })
}

/// Returns how many of the following lines the instruction's here-documents take.
fn read_heredocs(instruction: &mut Instruction, lines: &[&str], escape: char) -> Result<usize> {
    let words = words::split(&instruction.rest, escape);
    let mut taken = 0;
    for (at, word) in words.iter().enumerate() {
        let marker = word.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix("<<");
        let Some(marker) = marker.filter(|marker| !marker.contains('<')) else { continue };
        let (strips_tabs, attached) = (marker.starts_with('-'), marker.trim_start_matches('-'));
        let written =
            if attached.is_empty() { words.get(at + 1).copied().unwrap_or("") } else { attached };
        let name = written.replace(['"', '\''], "");
        let following = lines[taken..].iter();
        let following: Vec<&str> = following
            .map(|it| if strips_tabs { it.trim_start_matches('\t') } else { *it })
            .collect();
        match following.iter().position(|line| *line == name && !name.is_empty()) {
            Some(end) => {
                let body = following[..end].iter().flat_map(|line| [*line, "\n"]).collect();
                instruction.heredocs.push(Heredoc { is_quoted: name != written, name, body });
                taken += end + 1;
            }
            // It is a shift, as in `$((1 << 2))`.
            None if attached.is_empty() => {}
            None => bail!("line {}: the here-document {name} has no end", instruction.line),
        }
    }
    Ok(taken)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Vec<Instruction> {
        parse(text).unwrap().1
    }

    #[test]
    fn continued_lines_are_joined_across_comments_and_blank_lines() {
        let all = parsed(
            "# a\n\nfrom x\n  RUN --mount=type=cache,target=\"/a b\" a \\ \n# b\n\n b # c\n",
        );
        assert_eq!((all[0].line, all[0].keyword.as_str()), (3, "FROM"));
        assert_eq!((all[1].line, all[1].rest.as_str()), (4, "a  b # c"));
        assert_eq!(all[1].flags("mount").collect::<Vec<_>>(), ["type=cache,target=/a b"]);
        assert_eq!(parsed("# escape=`\nRUN a `\nb\\\nRUN c")[0].rest, "a b\\");
        assert!(parse("FROM a\nRUNN b").unwrap_err().to_string().contains("line 2: RUNN"));
    }

    #[test]
    fn here_documents_keep_their_lines() {
        let all = parsed(
            "RUN cat <<-'A' && cat << B\n\t# one\n\tA\ntwo \\\nB\nRUN echo $((1 << 2)) '<<X'",
        );
        let bodies: Vec<_> = all[0].heredocs.iter().map(|it| (&*it.body, it.is_quoted)).collect();
        assert_eq!(bodies, [("# one\n", true), ("two \\\n", false)]);
        assert_eq!((all[1].line, all[1].heredocs.len()), (6, 0));
        assert!(parse("COPY <<EOF /a\ntext").is_err());
    }
}
