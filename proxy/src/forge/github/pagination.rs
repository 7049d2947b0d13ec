//! Rewrites GitHub's pagination links. They name a repository by its number, which the proxy would
//! not recognize.

use http::header::{Entry, LINK};
use http::{HeaderMap, HeaderValue};

/// Replaces the repository's number with `name`, as `owner/name`, in each `Link` header.
pub(crate) fn rewrite_links(headers: &mut HeaderMap, name: &str) {
    let Entry::Occupied(mut links) = headers.entry(LINK) else { return };
    for value in links.iter_mut() {
        let mut pieces = value.to_str().unwrap_or_default().split("/repositories/");
        let Some(start) = pieces.next().filter(|start| !start.is_empty()) else { continue };
        let named = pieces.fold(start.to_owned(), |text, piece| {
            match piece.trim_start_matches(|c: char| c.is_ascii_digit()) {
                rest if rest.len() < piece.len() => format!("{text}/repos/{name}{rest}"),
                _ => format!("{text}/repositories/{piece}"),
            }
        });
        if let Ok(named) = HeaderValue::try_from(named) {
            *value = named;
        }
    }
}
