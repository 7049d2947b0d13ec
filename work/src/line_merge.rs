//! A three-way merge of lines. Unlike git's, it treats changes to neighbouring lines as separate.

use std::collections::HashSet;
use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput};

/// The result of [`merge`].
pub(crate) struct Merged {
    pub(crate) content: Vec<u8>,
    /// Our text from each place that both sides changed. `content` has our text there.
    pub(crate) conflicting: Vec<u8>,
}

/// Lines of the base, and the lines of one side that take their place.
struct Hunk {
    base: Range<usize>,
    side: Range<usize>,
    is_ours: bool,
}

fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').collect()
}

fn hunks(base: &[u8], side: &[u8], is_ours: bool) -> Vec<Hunk> {
    let input = InternedInput::new(base, side);
    let widen = |range: Range<u32>| range.start as usize..range.end as usize;
    // The histogram algorithm takes quadratic time on a lockfile in which every other line has
    // changed.
    let diff = Diff::compute(Algorithm::Myers, &input);
    let split = |hunk: imara_diff::Hunk| {
        let (base, side) = (widen(hunk.before), widen(hunk.after));
        // Lines that are replaced one for one are separate changes.
        let pairs = base.clone().zip(side.clone()).map(|(old, new)| (old..old + 1, new..new + 1));
        let parts = if base.len() == side.len() { pairs.collect() } else { vec![(base, side)] };
        parts.into_iter().map(|(base, side)| Hunk { base, side, is_ours })
    };
    diff.hunks().flat_map(split).collect()
}

fn append(text: &mut Vec<u8>, lines: &[&[u8]]) {
    for line in lines {
        if text.last().is_some_and(|last| *last != b'\n') {
            text.push(b'\n');
        }
        text.extend(*line);
    }
}

/// Applies to `base` both what `ours` and what `theirs` changed. Where they changed the same lines,
/// ours wins.
pub(crate) fn merge(base: &[u8], ours: &[u8], theirs: &[u8]) -> Merged {
    let mut all = hunks(base, theirs, false);
    all.extend(hunks(base, ours, true));
    all.sort_by_key(|hunk| (hunk.base.start, hunk.base.end));
    let (base, ours, theirs) = (lines(base), lines(ours), lines(theirs));
    let mut merged = Merged { content: Vec::new(), conflicting: Vec::new() };
    // How many lines of the base are already merged.
    let mut done = 0;
    let mut rest = &all[..];
    while let [first, ..] = rest {
        let mut end = first.base.end;
        let overlaps = |hunk: &&Hunk| {
            let is_inside = hunk.base.start < end || hunk.base == first.base;
            if is_inside {
                end = end.max(hunk.base.end);
            }
            is_inside
        };
        let group;
        (group, rest) = rest.split_at(1 + rest[1..].iter().take_while(overlaps).count());
        let version = |is_ours: bool| {
            let (mut text, mut at) = (Vec::<&[u8]>::new(), first.base.start);
            for hunk in group.iter().filter(|hunk| hunk.is_ours == is_ours) {
                text.extend(&base[at..hunk.base.start]);
                text.extend(&if is_ours { &ours } else { &theirs }[hunk.side.clone()]);
                at = hunk.base.end;
            }
            [&text, &base[at..end]].concat()
        };
        append(&mut merged.content, &base[done..first.base.start]);
        let (our_text, their_text) = (version(true), version(false));
        if group.iter().all(|hunk| !hunk.is_ours) || our_text == their_text {
            append(&mut merged.content, &their_text);
        } else if first.base.start == end {
            // Both sides inserted lines at the same place.
            let is_repeated = their_text.is_empty()
                || our_text.windows(their_text.len()).any(|lines| lines == their_text);
            append(
                &mut merged.content,
                &[if is_repeated { Vec::new() } else { their_text }, our_text].concat(),
            );
        } else {
            append(&mut merged.content, &our_text);
            if group.iter().any(|hunk| !hunk.is_ours) {
                append(&mut merged.conflicting, &our_text);
            }
        }
        done = end;
    }
    append(&mut merged.content, &base[done..]);
    merged
}

/// Whether `text` has a word that is in `edited` and not in `original`.
pub(crate) fn repeats_an_addition(text: &[u8], original: &[u8], edited: &[u8]) -> bool {
    fn words(text: &[u8]) -> HashSet<&[u8]> {
        text.split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect()
    }
    let (original, edited) = (words(original), words(edited));
    words(text).iter().any(|word| edited.contains(word) && !original.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(base: &str, ours: &str, theirs: &str) -> (String, String) {
        let text = |words: &str| words.replace(' ', "\n").into_bytes();
        let Merged { content, conflicting } = merge(&text(base), &text(ours), &text(theirs));
        let words = |text| String::from_utf8(text).unwrap().replace('\n', " ");
        (words(content), words(conflicting))
    }

    #[test]
    fn changes_to_neighbouring_lines_are_both_kept() {
        assert_eq!(merged("a b c ", "a B c ", "A b c "), ("A B c ".into(), "".into()));
        assert_eq!(merged("a setup ", "a setup turn ", "a "), ("a turn ".into(), "".into()));
        assert_eq!(merged("a setup ", "a turn setup ", "a "), ("a turn ".into(), "".into()));
        assert_eq!(merged("a ", "a turn ", "a removed "), ("a removed turn ".into(), "".into()));
        assert_eq!(merged("a setup ", "a setup turn ", "a").0, "a turn ", "lines are never joined");
    }

    #[test]
    fn ours_wins_where_both_changed_a_line() {
        assert_eq!(merged("a b c ", "a X c ", "a Y c "), ("a X c ".into(), "X ".into()));
        assert_eq!(merged("a b c ", "a X c ", "a X c "), ("a X c ".into(), "".into()));
    }

    #[test]
    fn a_side_that_changed_nothing_leaves_the_other_as_it_is() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut text = || {
                (0..random.usize(..24)).map(|_| b"ab\n\n"[random.usize(..4)]).collect::<Vec<_>>()
            };
            let (base, side) = (text(), text());
            for [ours, theirs] in [[&base, &side], [&side, &base], [&side, &side]] {
                assert_eq!(merge(&base, ours, theirs).content, side, "{base:?}");
            }
        }
    }

    #[test]
    fn a_large_file_with_many_changes_is_merged() {
        let file = |edited: &str, last: &str| {
            (0..50_000)
                .map(|n| format!("p{n}{} ", if n % 2 == 0 { edited } else { "" }))
                .collect::<String>()
                + last
        };
        assert!(
            merged(&file("-setup", ""), &file("-setup", "turn "), &file("", "")).0
                == file("", "turn ")
        );
    }

    #[test]
    fn a_word_that_setup_added_is_found() {
        let repeats = |text: &str| {
            repeats_an_addition(text.as_bytes(), b"url=db://PASS@a", b"url=db://hunter2@a")
        };
        assert!(repeats("url=db://hunter2@b") && !repeats("url=db://other@b"));
    }
}
