//! Cuts a text down to the part that a search matched, and marks the words in it.

use berth_protocol::session_list::TextPart;

use super::folding::fold_with;

const CHARS_BEFORE: usize = 30;
const CHARS: usize = 160;

/// Splits `text` where the folded `words` start and end. With `is_cut`, only the surroundings of
/// the word `first` are kept.
pub(super) fn around(text: &str, first: &str, words: &[&str], is_cut: bool) -> Vec<TextPart> {
    let mut offsets = Vec::new();
    let folded = fold_with(text, |folded, original| offsets.push((folded, original)));
    let original = |at: usize| {
        let index = offsets.partition_point(|(folded, _)| *folded < at);
        offsets.get(index).map_or(text.len(), |(_, original)| *original)
    };
    let (mut start, mut end) = (0, text.len());
    if is_cut {
        let found = original(folded.find(first).unwrap_or_default());
        start = text[..found].char_indices().nth_back(CHARS_BEFORE).map_or(0, |(at, _)| at);
        if start > 0 {
            start += text[start..found].find([' ', '\n']).map_or(0, |space| space + 1);
        }
        end = text[start..].char_indices().nth(CHARS).map_or(end, |(at, _)| start + at);
    }
    let mut is_marked = vec![false; end - start];
    for (at, word) in words.iter().flat_map(|word| folded.match_indices(word)) {
        let from = original(at);
        // A match may be only a part of one character, as "s" is of "ß".
        let to = original(at + word.len()).max(from + 1);
        is_marked[from.clamp(start, end) - start..to.clamp(start, end) - start].fill(true);
    }
    let shown = text[start..end].char_indices().map(|(at, char)| (char, is_marked[at]));
    let ellipsis = |is_needed: bool| is_needed.then_some(('…', false));
    let mut parts: Vec<TextPart> = Vec::new();
    for (char, is_match) in
        ellipsis(start > 0).into_iter().chain(shown).chain(ellipsis(end < text.len()))
    {
        let char = if char.is_control() { ' ' } else { char };
        match parts.last_mut() {
            Some(part) if part.is_match == is_match => part.text.push(char),
            _ => parts.push(TextPart { text: char.into(), is_match }),
        }
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marked(text: &str, words: &[&str]) -> String {
        let show = |part: TextPart| match part.is_match {
            true => format!("[{}]", part.text),
            false => part.text,
        };
        around(text, words[0], words, true).into_iter().map(show).collect()
    }

    #[test]
    fn the_words_are_marked_as_they_were_written() {
        assert_eq!(
            marked("Die Straße\nzum CAFE\u{301}", &["strasse", "cafe"]),
            "Die [Straße] zum [CAFE\u{301}]"
        );
        assert_eq!(marked("Maß", &["as"]), "M[a]ß");
        assert_eq!(marked("登录页面的错误", &["页面"]), "登录[页面]的错误");
    }

    #[test]
    fn a_long_text_is_cut_around_the_word() {
        let shown = marked(&format!("{0}walrus {0}", "many wörds ".repeat(100)), &["walrus"]);
        assert!(shown.starts_with("…wörds many wörds many wörds [walrus] many"), "{shown}");
        assert!(shown.ends_with('…') && shown.chars().count() == CHARS + 4);
    }
}
