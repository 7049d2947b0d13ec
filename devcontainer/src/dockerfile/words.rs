//! Quotes, escapes and variables in an instruction's arguments.

use std::iter::Peekable;
use std::str::Chars;

use anyhow::{Result, bail, ensure};
use berth_protocol::variables::Variables;
use glob::Pattern;

/// Splits at white space that is not quoted or escaped. The words keep their quotes.
pub(super) fn split(text: &str, escape: char) -> Vec<&str> {
    let (mut quote, mut is_escaped) = (None, false);
    let is_separator = |c: char| {
        if std::mem::take(&mut is_escaped) {
            return false;
        } else if c == escape && quote != Some('\'') {
            is_escaped = true;
        } else if quote == Some(c) {
            quote = None;
        } else if quote.is_none() && matches!(c, '"' | '\'') {
            quote = Some(c);
        }
        quote.is_none() && c.is_whitespace()
    };
    text.split(is_separator).filter(|word| !word.is_empty()).collect()
}

/// Replaces the variables in text whose quotes have no meaning.
pub(crate) fn expand_text(text: &str, variables: &Variables) -> Result<String> {
    Expander { variables, escape: '\\' }.until(&mut text.chars().peekable(), None, Mode::Text)
}

#[derive(Clone, Copy)]
pub(super) struct Expander<'a> {
    pub(super) variables: &'a Variables,
    pub(super) escape: char,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Word,
    Quoted,
    Text,
}

impl Expander<'_> {
    /// Replaces variables, and removes quotes and escapes.
    pub(super) fn word(self, word: &str) -> Result<String> {
        self.until(&mut word.chars().peekable(), None, Mode::Word)
    }

    /// The arguments of `ENV`: `NAME=value ...`, or one `NAME value`.
    pub(super) fn pairs(self, rest: &str) -> Result<Vec<(String, String)>> {
        let words = split(rest, self.escape);
        let pairs: Option<Vec<_>> = match words.first() {
            Some(first) if !first.contains('=') => {
                rest.split_once(char::is_whitespace).map(|(name, it)| vec![(name, it.trim())])
            }
            _ => words.iter().map(|word| word.split_once('=')).collect(),
        };
        let Some(pairs) = pairs else { bail!("expected NAME=value") };
        pairs.into_iter().map(|(name, value)| Ok((self.word(name)?, self.word(value)?))).collect()
    }

    fn until(self, chars: &mut Peekable<Chars>, end: Option<char>, mode: Mode) -> Result<String> {
        let mut out = String::new();
        while let Some(c) = chars.next() {
            match c {
                _ if Some(c) == end => return Ok(out),
                '$' => out += &self.variable(chars)?,
                '\'' if mode == Mode::Word => out.extend(chars.by_ref().take_while(|c| *c != '\'')),
                '"' if mode == Mode::Word => out += &self.until(chars, Some('"'), Mode::Quoted)?,
                _ if c == self.escape => {
                    let is_escapable = |next: &char| {
                        mode == Mode::Word || [Some('$'), Some(c), end].contains(&Some(*next))
                    };
                    out.push(chars.next_if(is_escapable).unwrap_or(c));
                }
                _ => out.push(c),
            }
        }
        match end {
            Some(end) => bail!("a closing {end} is missing"),
            None => Ok(out),
        }
    }

    /// Reads what follows a `$`.
    fn variable(self, chars: &mut Peekable<Chars>) -> Result<String> {
        let has_braces = chars.next_if_eq(&'{').is_some();
        let name: String =
            std::iter::from_fn(|| chars.next_if(|c| c.is_alphanumeric() || *c == '_')).collect();
        let value = self.variables.get(&name).map(String::as_str);
        let text = value.unwrap_or_default();
        if !has_braces || chars.next_if_eq(&'}').is_some() {
            return Ok(if name.is_empty() { "$" } else { text }.to_owned());
        }
        let has_colon = chars.next_if_eq(&':').is_some();
        let is_set = value.is_some_and(|value| !has_colon || !value.is_empty());
        let operator = chars.next().unwrap_or('}');
        let is_doubled = "#%/".contains(operator) && chars.next_if_eq(&operator).is_some();
        let operand = self.until(chars, Some('}'), Mode::Word)?;
        let matches = |part: &str| Pattern::new(&operand).is_ok_and(|it| it.matches(part));
        let mut cuts: Vec<_> = (0..=text.len()).filter(|at| text.is_char_boundary(*at)).collect();
        if is_doubled == (operator == '#') {
            cuts.reverse();
        }
        let mut cuts = cuts.into_iter().map(|at| text.split_at(at));
        Ok(match operator {
            '-' if is_set => text.into(),
            '+' if !is_set => String::new(),
            '-' | '+' => operand.clone(),
            '?' => {
                ensure!(is_set, "{name} is not set: {operand}");
                text.into()
            }
            '#' => cuts.find(|cut| matches(cut.0)).map_or(text, |cut| cut.1).into(),
            '%' => cuts.find(|cut| matches(cut.1)).map_or(text, |cut| cut.0).into(),
            '/' => {
                let (old, new) = operand.split_once('/').unwrap_or((operand.as_str(), ""));
                text.replacen(old, new, if is_doubled { usize::MAX } else { 1 })
            }
            _ => bail!("${{{name}{operator}…}} is not a form of variable that a Dockerfile has"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_expanded_as_docker_does() {
        let variables: Variables =
            [("A", "a.b.c"), ("E", "")].map(|(name, it)| (name.into(), it.into())).into();
        let expander = Expander { variables: &variables, escape: '\\' };
        for (word, expected) in [
            (r#"$A/${A}x$U-$"#, "a.b.c/a.b.cx-$"),
            (r#"'$A' "$A \" \n" \$A a\ b"#, r#"$A a.b.c " \n $A a b"#),
            ("${E:-x}|${E-x}|${U-${A}}|${A:+y}|${E:+y}|${E+y}", "x||a.b.c|y||y"),
            ("${A#*.} ${A##*.} ${A%.*} ${A%%.*} ${A/./-} ${A//./}", "b.c c a.b a a-b.c abc"),
        ] {
            assert_eq!(expander.word(word).unwrap(), expected);
        }
        for bad in ["${A", "\"a", "${U:?needed}", "${A^^}"] {
            assert!(expander.word(bad).is_err(), "{bad}");
        }
        let pairs = |rest: &str| format!("{:?}", expander.pairs(rest).unwrap());
        assert_eq!(pairs(r#"X="1 2" Y=3\ 4 Z="#), r#"[("X", "1 2"), ("Y", "3 4"), ("Z", "")]"#);
        assert_eq!(pairs("X  $A  b=c"), r#"[("X", "a.b.c  b=c")]"#);
        assert_eq!(expand_text(r#"it's "$A" \d"#, &variables).unwrap(), r#"it's "a.b.c" \d"#);
    }
}
