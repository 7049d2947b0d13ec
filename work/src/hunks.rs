//! Writes the hunks of a unified diff, as git does.

use std::ops::Range;

use imara_diff::{Algorithm, Diff, Hunk, InternedInput, Token};

/// How many unchanged lines are shown around a change.
const CONTEXT: u32 = 3;

#[derive(Default)]
pub(crate) struct Hunks {
    pub(crate) text: String,
    pub(crate) additions: u32,
    pub(crate) deletions: u32,
}

pub(crate) fn between(old: &[u8], new: &[u8]) -> Hunks {
    let input = InternedInput::new(old, new);
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_lines(&input);
    let edits: Vec<Hunk> = diff.hunks().collect();
    let write = |text: &mut String, sign: char, side: &[Token], lines: Range<u32>| {
        for token in &side[lines.start as usize..lines.end as usize] {
            let line = input.interner[*token];
            text.push(sign);
            text.push_str(&String::from_utf8_lossy(line));
            if !line.ends_with(b"\n") {
                text.push_str("\n\\ No newline at end of file\n");
            }
        }
    };
    let (mut text, mut heading, mut searched) = (String::new(), String::new(), 0);
    for group in edits.chunk_by(|one, next| next.before.start - one.before.end <= 2 * CONTEXT) {
        let (first, last) = (&group[0], &group[group.len() - 1]);
        let above = first.before.start.min(CONTEXT);
        let below = (input.before.len() as u32 - last.before.end).min(CONTEXT);
        let before = first.before.start - above..last.before.end + below;
        let after = first.after.start - above..last.after.end + below;
        let earlier = input.before[searched..before.start as usize].iter();
        if let Some(line) =
            earlier.map(|token| input.interner[*token]).rfind(|line| is_heading(line))
        {
            heading = format!(" {:.80}", String::from_utf8_lossy(line).trim_end());
        }
        searched = before.start as usize;
        text += &format!("@@ -{} +{} @@{heading}\n", place(&before), place(&after));
        let mut next = before.start;
        for edit in group {
            write(&mut text, ' ', &input.before, next..edit.before.start);
            write(&mut text, '-', &input.before, edit.before.clone());
            write(&mut text, '+', &input.after, edit.after.clone());
            next = edit.before.end;
        }
        write(&mut text, ' ', &input.before, next..before.end);
    }
    Hunks { text, additions: diff.count_additions(), deletions: diff.count_removals() }
}

/// git's guess at the line that begins a function.
fn is_heading(line: &[u8]) -> bool {
    line.first().is_some_and(|byte| byte.is_ascii_alphabetic() || b"_$".contains(byte))
}

/// An empty range is named by the line above it.
fn place(lines: &Range<u32>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => lines.end.to_string(),
        count => format!("{},{count}", lines.start + 1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_and_a_missing_newline_are_as_gits() {
        assert_eq!(between(b"", b"a\nb\n").text, "@@ -0,0 +1,2 @@\n+a\n+b\n");
        assert_eq!(between(b"a\r\n", b"").text, "@@ -1 +0,0 @@\n-a\r\n");
        assert_eq!(
            between(b"fn a\n 1\n 2\n 3\n 4", b"fn a\n 1\n 2\n 3\n 4\n").text,
            "@@ -2,4 +2,4 @@ fn a\n  1\n  2\n  3\n- 4\n\\ No newline at end of file\n+ 4\n"
        );
    }

    #[test]
    fn the_hunks_turn_the_old_file_into_the_new() {
        let mut random = fastrand::Rng::with_seed(17);
        let choices = ["a\n", "  b\n", "\n", "}\n", "\tc\r\n", "d\n"];
        for _ in 0..2000 {
            let old: Vec<_> = (0..random.usize(..60)).map(|_| choices[random.usize(..6)]).collect();
            let mut new = old.clone();
            for _ in 0..random.usize(..6) {
                let at = random.usize(..=new.len());
                let end = new.len().min(at + random.usize(..3));
                let added = vec![choices[random.usize(..6)]; random.usize(..3)];
                new.splice(at..end, added);
            }
            let hunks = between(old.concat().as_bytes(), new.concat().as_bytes());
            let (mut applied, mut next) = (Vec::new(), 0);
            for line in hunks.text.split_inclusive('\n') {
                match line.split_at(1) {
                    ("@", header) => {
                        let start: usize =
                            header[3..].split([',', ' ']).next().unwrap().parse().unwrap();
                        applied.extend_from_slice(&old[next..start.saturating_sub(1)]);
                        next = start.saturating_sub(1);
                    }
                    ("+", text) => applied.push(text),
                    (sign, text) => {
                        assert_eq!(old[next], text);
                        applied.extend((sign == " ").then_some(text));
                        next += 1;
                    }
                }
            }
            applied.extend_from_slice(&old[next..]);
            assert_eq!(applied, new);
            assert_eq!(old.len() + hunks.additions as usize, new.len() + hunks.deletions as usize);
        }
    }
}
