//! Folds text, so that the spellings which people take for the same word are equal.

use caseless::Caseless;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::compose;

/// Removes the differences of case, accents, width and composition.
pub(super) fn fold(text: &str) -> String {
    fold_with(text, |_, _| {})
}

/// Like [`fold`]. Before each character is added, `on_char` gets its offsets in the folded text and
/// in `text`.
pub(super) fn fold_with(text: &str, mut on_char: impl FnMut(usize, usize)) -> String {
    let mut folded = String::with_capacity(text.len());
    for (at, original) in text.char_indices() {
        if original.is_ascii() {
            on_char(folded.len(), at);
            folded.push(if original.is_control() { ' ' } else { original.to_ascii_lowercase() });
            continue;
        }
        for part in std::iter::once(original).nfkd().default_case_fold().nfkd() {
            let last = folded.chars().next_back();
            let part = match part {
                // Й is a letter of its own.
                '\u{306}' if last == Some('и') => part,
                // Capitals often lose their accents, as in Greek. The others are invisible.
                '\u{300}'..='\u{36f}' | '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{fe0f}' => continue,
                // Turkish pairs I with ı, and İ with i.
                'ı' => 'i',
                '‘' | '’' => '\'',
                '“' | '”' => '"',
                _ => part,
            };
            if let Some(composed) = last.and_then(|last| compose(last, part)) {
                folded.pop();
                folded.push(composed);
            } else {
                on_char(folded.len(), at);
                folded.push(part);
            }
        }
    }
    folded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_word_are_equal() {
        for (one, other) in [
            ("ОШИБКА Ёж Йод", "ошибка еж и\u{306}од"),
            ("ΟΔΟΣ", "οδός"),
            ("STRASSE", "Straße"),
            ("İSTANBUL IŞIK", "istanbul ışık"),
            ("Café", "CAFE\u{301}"),
            ("ｶﾞｲﾄﾞ ＡＰＩ", "カ\u{3099}イド api"),
            ("한글", "\u{1112}\u{1161}\u{11ab}\u{1100}\u{1173}\u{11af}"),
            ("don’t\0ﬁx", "don't fix"),
        ] {
            assert_eq!(fold(one), fold(other));
        }
    }

    #[test]
    fn marks_that_make_another_letter_stay() {
        for (text, word) in [("мой", "мои"), ("が", "か"), ("한", "하")] {
            assert!(!fold(text).contains(&fold(word)), "{text}");
        }
    }
}
