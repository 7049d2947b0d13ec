//! What a search matches. `queries::search` has the index that finds it quickly.
//!
//! A session matches if each word of the query is part of one of its words. Ids and URLs are full
//! of accidental short words, so they are kept apart as addresses, which only a word that looks
//! like an address is compared with.

mod excerpt;
mod folding;

use std::collections::{BTreeSet, HashSet};

use berth_protocol::Invalid;
use berth_protocol::session_list::{MatchSource, SearchMatch};

use self::folding::fold;
use super::SessionRecord;

/// How much of a session's distinct words can be found.
const MAX_WORDS_BYTES: usize = 1 << 20;
const MAX_QUERY_CHARS: usize = 1000;
const MIN_ADDRESS_CHARS: usize = 8;
const MAX_GRAM_CHARS: usize = 4;

/// Each n-gram of a query costs a lookup for each block, and more than this rule out little more.
const MAX_QUERY_GRAMS: usize = 10;

/// One of a session's searchable texts.
pub(super) struct Text {
    source: MatchSource,
    turn: Option<u32>,
    text: String,
    is_address: bool,
}

impl Text {
    fn words(source: MatchSource, text: impl Into<String>) -> Self {
        Self { source, turn: None, text: text.into(), is_address: false }
    }

    fn address(source: MatchSource, text: impl Into<String>) -> Self {
        Self { is_address: true, ..Self::words(source, text) }
    }
}

/// A session's texts. Those that explain a match best come first.
pub(super) fn texts(session: &SessionRecord, prompts: Vec<(u32, String)>) -> Vec<Text> {
    use MatchSource::{Branch, Id, Prompt, PullRequest, Repository, Title};
    let (plan, id) = (&session.plan, session.id.as_str());
    let mut texts = vec![Text::words(Title, &session.title)];
    texts.extend(plan.upload.iter().map(|upload| Text::words(Repository, &upload.name)));
    texts.extend(plan.repositories.iter().map(|one| Text::words(Repository, one.name())));
    let prompt = |(turn, text)| Text { turn: Some(turn), ..Text::words(Prompt, text) };
    texts.extend(prompts.into_iter().map(prompt));
    // Every branch that berth names has the same start, and ends with digits of the id.
    let generated = plan.branch.strip_prefix("claude/").zip(id.get(id.len() - 8..));
    let slug = generated.and_then(|(name, digits)| name.strip_suffix(digits));
    texts.push(Text::words(Branch, slug.map_or(&*plan.branch, |slug| slug.trim_end_matches('-'))));
    for (_, url) in session.pull_requests() {
        let number = url.rsplit('/').next().unwrap_or_default();
        texts.push(Text::words(PullRequest, format!("#{number}")));
        texts.push(Text::address(PullRequest, url));
    }
    texts.push(Text::address(Id, id));
    texts.push(Text::address(Branch, &plan.branch));
    for repository in &plan.repositories {
        let url = repository.to_string();
        texts.push(Text::address(Repository, format!("{}.git", url.trim_end_matches(".git"))));
    }
    texts
}

/// A session's distinct folded words and addresses, each followed by a space.
#[derive(Default, PartialEq)]
pub(super) struct Entry {
    pub(super) words: String,
    pub(super) addresses: String,
}

impl Entry {
    pub(super) fn new(mut texts: Vec<Text>) -> Self {
        // At the limit, it is the end of a pasted log that is left out, and not a later message.
        texts.sort_by_key(|text| text.text.len());
        let (mut entry, mut seen) = (Self::default(), HashSet::new());
        for Text { text, is_address, .. } in texts {
            let list = if is_address { &mut entry.addresses } else { &mut entry.words };
            for word in fold(&text).split_whitespace() {
                let room = MAX_WORDS_BYTES.saturating_sub(list.len());
                let word = &word[..word.floor_char_boundary(room)];
                if !word.is_empty() && seen.insert((is_address, word.to_owned())) {
                    list.extend([word, " "]);
                }
            }
        }
        entry
    }

    /// The hashes of all n-grams of its words. There are at most 65,536, however long it is.
    pub(super) fn grams(&self) -> BTreeSet<u16> {
        let words = self.words.split_whitespace().chain(self.addresses.split_whitespace());
        let mut is_present = vec![false; 1 << u16::BITS];
        let mut found = BTreeSet::new();
        for word in words {
            for gram in (1..=MAX_GRAM_CHARS).flat_map(|length| grams(word, length)) {
                if !std::mem::replace(&mut is_present[usize::from(gram)], true) {
                    found.insert(gram);
                }
            }
        }
        found
    }
}

/// Hashes each run of `length` characters, with FNV-1a. The hashes are stored, so a change to them
/// or to folding needs a migration that empties the index and queues every session.
fn grams(word: &str, length: usize) -> impl Iterator<Item = u16> {
    let starts = || word.char_indices().map(|(at, _)| at).chain([word.len()]);
    starts().zip(starts().skip(length)).map(move |(start, end)| {
        let step = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let hash = word[start..end].bytes().fold(0x811c_9dc5, step);
        ((hash >> 16) ^ hash) as u16
    })
}

/// The folded words of a search.
pub(super) struct Query {
    pub(super) words: Vec<String>,
}

impl Query {
    /// Returns `None` if the text has no words.
    pub(super) fn parse(text: &str) -> Result<Option<Self>, Invalid> {
        let folded = fold(text);
        if folded.chars().count() > MAX_QUERY_CHARS {
            return Err(Invalid::new(format!(
                "the search is longer than the limit of {MAX_QUERY_CHARS} characters. Use fewer \
                 words"
            )));
        }
        // A session's URL stands for its id.
        let id = |word: &str| Some(word.split_once("/sessions/")?.1.split('/').next()?.to_owned());
        let word =
            |word: &str| id(word).filter(|id| id.starts_with("session_")).unwrap_or(word.into());
        let words = Vec::from_iter(folded.split_whitespace().map(word).collect::<BTreeSet<_>>());
        Ok((!words.is_empty()).then_some(Self { words }))
    }

    pub(super) fn may_be_address(word: &str) -> bool {
        word.contains('/') || (word.chars().count() >= MIN_ADDRESS_CHARS && word != "session_")
    }

    /// Hashes that every matching session has.
    pub(super) fn grams(&self) -> Vec<u16> {
        let all: BTreeSet<u16> = self
            .words
            .iter()
            .flat_map(|word| grams(word, word.chars().count().min(MAX_GRAM_CHARS)))
            .collect();
        all.into_iter().take(MAX_QUERY_GRAMS).collect()
    }

    /// Shows where the words are: each text that has a word which no earlier text has.
    pub(super) fn explain(&self, texts: &[Text]) -> Vec<SearchMatch> {
        let mut missing: Vec<&str> = self.words.iter().map(String::as_str).collect();
        let mut matches = Vec::new();
        for Text { source, turn, text, is_address } in texts {
            if missing.is_empty() {
                break;
            }
            let folded = fold(text);
            let is_here =
                |word: &&str| (!is_address || Self::may_be_address(word)) && folded.contains(word);
            if let Some(first) = missing.iter().copied().find(is_here) {
                let words: Vec<_> = self.words.iter().map(String::as_str).filter(is_here).collect();
                let parts = excerpt::around(text, first, &words, *source == MatchSource::Prompt);
                matches.push(SearchMatch { source: *source, turn: *turn, parts });
                missing.retain(|word| !is_here(word));
            }
        }
        matches
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_hashes_do_not_change() {
        assert_eq!(Vec::from_iter(grams("a", 1)), [0xe40c ^ 0x292c]);
        assert_eq!(grams("日本語", 2).count(), 2);
    }

    #[test]
    fn an_entry_is_bounded_and_keeps_short_messages_before_a_pasted_log() {
        let log = |seed: u32| (0..90_000).map(|n| format!("{seed}-{n:08} ")).collect::<String>();
        let texts = [log(1), log(2), "and then, the walrus".into()];
        let entry = Entry::new(texts.map(|text| Text::words(MatchSource::Prompt, text)).into());
        assert!(entry.words.len() <= MAX_WORDS_BYTES + 1);
        assert!(entry.words.contains("walrus") && entry.words.contains("1-00089999"));
    }
}
