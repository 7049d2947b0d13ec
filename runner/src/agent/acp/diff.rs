//! Turns a file's old and new text into the edit that a transcript shows. Agents send whole files,
//! and only the changed lines are worth storing.

use imara_diff::{Algorithm, Diff, Hunk, InternedInput, Token};
use serde_json::{Value, json};

use super::calls::ToolUse;

/// How many unchanged lines are kept around a change.
const CONTEXT: u32 = 3;

pub(super) fn edit(path: &str, old: &str, new: &str) -> ToolUse {
    if old.is_empty() {
        return ToolUse::new("Write", json!({"file_path": path, "content": new}));
    }
    let input = InternedInput::new(old, new);
    let hunks: Vec<Hunk> = Diff::compute(Algorithm::Myers, &input).hunks().collect();
    let lines = |side: &[Token], start: u32, end: u32| -> String {
        side[start as usize..end as usize].iter().map(|token| input.interner[*token]).collect()
    };
    let mut edits: Vec<Value> = Vec::new();
    for group in hunks.chunk_by(|one, next| next.before.start - one.before.end <= 2 * CONTEXT) {
        let (first, last) = (&group[0], &group[group.len() - 1]);
        let above = first.before.start.min(CONTEXT);
        let below = (input.before.len() as u32 - last.before.end).min(CONTEXT);
        edits.push(json!({
            "old_string": lines(&input.before, first.before.start - above, last.before.end + below),
            "new_string": lines(&input.after, first.after.start - above, last.after.end + below),
        }));
    }
    if let [only] = &mut edits[..] {
        only["file_path"] = json!(path);
        return ToolUse::new("Edit", only.take());
    }
    ToolUse::new("MultiEdit", json!({"file_path": path, "edits": edits}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_changed_lines_and_their_context_are_kept() {
        let old: String = (0..10_000).map(|number| format!("{number}\n")).collect();
        let new = old.replacen("0\n", "first\n", 1).replace("\n5000\n", "\n");
        let edits = json!([
            {"old_string": "0\n1\n2\n3\n", "new_string": "first\n1\n2\n3\n"},
            {
                "old_string": "4997\n4998\n4999\n5000\n5001\n5002\n5003\n",
                "new_string": "4997\n4998\n4999\n5001\n5002\n5003\n",
            },
        ]);
        let expected = ToolUse::new("MultiEdit", json!({"file_path": "/a", "edits": edits}));
        assert_eq!(edit("/a", &old, &new), expected);
        assert_eq!(edit("/a", "x", "").input["old_string"], "x");
        assert_eq!(edit("/a", "", "x").tool, "Write");
    }
}
