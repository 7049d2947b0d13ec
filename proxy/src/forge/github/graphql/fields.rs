//! The allowlist of GraphQL fields.

use std::collections::HashMap;
use std::sync::LazyLock;

/// A section of `fields.txt`.
pub(super) type Class = &'static str;

/// For each class and field, the class that the field leads to, or `None` for a scalar.
pub(super) static ALLOWLIST: LazyLock<HashMap<Class, HashMap<&str, Option<Class>>>> =
    LazyLock::new(|| {
        let sections = include_str!("fields.txt")
            .split("\n[")
            .skip(1)
            .filter_map(|section| section.split_once(']'));
        let entry = |word: &'static str| {
            word.split_once('>').map_or((word, None), |(name, next)| (name, Some(next)))
        };
        let entries = |text: &'static str| {
            text.lines()
                .filter(|line| !line.starts_with('#'))
                .flat_map(str::split_whitespace)
                .map(entry)
                .collect()
        };
        sections.map(|(class, text)| (class, entries(text))).collect()
    });

/// Looks up a field. `None` means that it is not allowed on this class, and `Some(None)` that it is
/// an allowed scalar.
pub(super) fn find(class: Class, name: &str) -> Option<Option<Class>> {
    match (class, name) {
        (_, "__typename") => Some(None),
        ("query" | "mutation", _) => ALLOWLIST[class].get(name).copied(),
        // A list's own fields lead to no other class.
        (_, "nodes" | "edges" | "node" | "pageInfo") => Some(Some(class)),
        (
            _,
            "totalCount" | "cursor" | "hasNextPage" | "hasPreviousPage" | "startCursor"
            | "endCursor",
        ) => Some(None),
        _ => ALLOWLIST[class].get(name).copied(),
    }
}

/// Whether a mutation may have an input with this name.
pub(super) fn is_input(name: &str) -> bool {
    ALLOWLIST["input"].contains_key(name)
}
