//! Versions, and the ranges of npm, PEP 440, Poetry and RubyGems, which share most of their syntax.

use std::fmt;

type Point = [u32; 3];

/// The versions from the first up to the second, which is not included.
type Span = (Point, Point);

const END: Point = [u32::MAX; 3];

/// Up to three numbers. One with fewer stands for all releases that start with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version {
    numbers: Point,
    length: usize,
}

impl Version {
    pub(crate) fn new(given: &[u32]) -> Self {
        let length = given.len().clamp(1, 3);
        Self { numbers: std::array::from_fn(|at| given.get(at).copied().unwrap_or(0)), length }
    }

    /// The version at the start of `text`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let found = regex!(r"^\d{1,6}(\.\d{1,6}){0,2}").find(text)?.as_str();
        Some(Self::new(&found.split('.').flat_map(str::parse::<u32>).collect::<Vec<_>>()))
    }

    pub(crate) fn numbers(&self) -> &[u32] {
        &self.numbers[..self.length]
    }

    pub(crate) fn major(self) -> u32 {
        self.numbers[0]
    }

    /// Its first numbers.
    pub(crate) fn cut(self, length: usize) -> Self {
        Self::new(&self.numbers[..length.clamp(1, self.length)])
    }

    fn span(self) -> Span {
        let mut next = self.numbers;
        next[self.length - 1] += 1;
        (self.numbers, next)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.numbers().iter().map(u32::to_string).collect::<Vec<_>>().join("."))
    }
}

/// A set of versions.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Range(Vec<Span>);

impl Range {
    pub(crate) fn any() -> Self {
        Self(vec![([0; 3], END)])
    }

    pub(crate) fn at_least(version: Version) -> Self {
        Self(vec![(version.numbers, END)])
    }

    pub(crate) fn of(version: Version) -> Self {
        Self(vec![version.span()])
    }

    /// `None` if `text` is not a range, or one that no version is in.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = Some(text.trim()).filter(|text| text.len() <= 200)?;
        if matches!(text, "" | "*" | "x") {
            return Some(Self::any());
        }
        let text = regex!(r"(\S+)\s+-\s+(\S+)").replace_all(text, ">=$1 <=$2");
        let alternatives = text.split('|').filter_map(Self::parse_conditions);
        Some(Self(alternatives.flat_map(|range| range.0).collect())).filter(|it| !it.0.is_empty())
    }

    fn parse_conditions(text: &str) -> Option<Self> {
        let condition = regex!(r"(>=|<=|~>|~=|!=|[<>^~]|=*)\s*v?(\d[^\s,<>]*)");
        let ranges = condition.captures_iter(text).filter_map(|found| {
            let version = Version::parse(&found[2])?;
            let (start, next) = version.span();
            let until = |length: usize| version.cut(length).span().1;
            Some(Self(match &found[1] {
                ">=" => vec![(start, END)],
                ">" => vec![(next, END)],
                "<" => vec![([0; 3], start)],
                "<=" => vec![([0; 3], next)],
                "!=" => vec![([0; 3], start), (next, END)],
                "^" => vec![(start, until(if version.major() == 0 { 2 } else { 1 }))],
                "~" => vec![(start, until(2))],
                "~>" | "~=" => vec![(start, until(version.length - 1))],
                _ => vec![(start, next)],
            }))
        });
        ranges.reduce(|all, one| all.and(&one))
    }

    pub(crate) fn and(&self, other: &Self) -> Self {
        let overlaps = self
            .0
            .iter()
            .flat_map(|one| other.0.iter().map(|two| (one.0.max(two.0), one.1.min(two.1))));
        Self(overlaps.filter(|(start, end)| start < end).collect())
    }

    /// Whether it has any release that `version` stands for.
    pub(crate) fn allows(&self, version: Version) -> bool {
        !self.and(&Self::of(version)).0.is_empty()
    }

    /// Whether it has the last releases that `version` stands for, whichever those will be.
    pub(crate) fn allows_newest_of(&self, version: Version) -> bool {
        let next = version.span().1;
        self.0.iter().any(|(start, end)| *start < next && next <= *end)
    }

    /// Its highest part in conda's syntax, such as `>=1.2,<2`. Empty if it has no bounds.
    pub(crate) fn conda_bounds(&self) -> String {
        let (start, end) = self.0.iter().copied().max_by_key(|span| span.1).unwrap_or_default();
        let short = |point: Point| {
            Version::new(&point[..point.iter().rposition(|number| *number > 0).unwrap_or(0) + 1])
        };
        let lower = (start != [0; 3]).then(|| format!(">={}", short(start)));
        let upper = (end != END).then(|| format!("<{}", short(end)));
        lower.into_iter().chain(upper).collect::<Vec<_>>().join(",")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_syntax_allows_what_its_own_tool_does() {
        for (range, allowed, refused) in [
            (">= 18", "18.0.0 24.1.0", "17.9.9"),
            (">18", "19.0.0", "18.5.0"),
            ("^18.17.0 || >=20.5.0", "18.17.0 18.20.1 22.0.0", "18.16.9 19.0.0 20.4.0"),
            ("18.x", "18.3.1", "19.0.0"),
            ("v20.11.1", "20.11.1", "20.11.2"),
            ("~20.11", "20.11.9", "20.12.0"),
            ("16 - 20", "16.0.0 20.9.9", "21.0.0"),
            (">=16<21", "20.0.0", "21.0.0"),
            ("^0.5.2", "0.5.9", "0.6.0"),
            (">=3.9,<3.13", "3.9.0 3.12.9", "3.13.0"),
            ("~=3.10", "3.13.0", "3.9.0 4.0.0"),
            ("~=3.10.2", "3.10.9", "3.10.1 3.11.0"),
            ("==3.11.*", "3.11.4", "3.12.0"),
            (">=2.7, !=3.0.*, !=3.1.*", "2.7.1 3.2.0", "3.0.1 3.1.5"),
            (">=3.10.0rc1", "3.10.0", "3.9.0"),
            ("~> 3.2", "3.4.0", "4.0.0"),
            ("*", "1.0.0", ""),
        ] {
            let parsed = Range::parse(range).unwrap();
            for (versions, expected) in [(allowed, true), (refused, false)] {
                for version in versions.split_whitespace() {
                    let allows = parsed.allows(Version::parse(version).unwrap());
                    assert_eq!(allows, expected, "{version} in {range}");
                }
            }
        }
        assert_eq!(["soon", ">=3 <2"].map(Range::parse), [None, None]);
    }

    #[test]
    fn bounds_are_written_without_trailing_zeros() {
        let bounds = |text| Range::parse(text).unwrap().conda_bounds();
        assert_eq!(["^1.2", ">=1.85.0", "*"].map(bounds), [">=1.2,<2", ">=1.85", ""]);
    }
}
