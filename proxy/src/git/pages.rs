//! GitHub links to the next page of a list by the repository's number, under which the proxy would
//! not know it.

use http::header::{Entry, LINK};
use http::{HeaderMap, HeaderValue};

/// Puts the repository's name, as `owner/name`, in place of its number.
pub(crate) fn name_repository(headers: &mut HeaderMap, name: &str) {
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
