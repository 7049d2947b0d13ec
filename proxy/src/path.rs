//! Checks request paths, so that the proxy and the server cannot disagree about what a path names.

use percent_encoding::percent_decode_str;

/// Whether a server could resolve this path to another one, because it has a dot segment in any
/// encoding, a double slash or a control character.
pub(crate) fn is_ambiguous(path: &str) -> bool {
    let once: Vec<u8> = percent_decode_str(path).collect();
    let twice: Vec<u8> = percent_encoding::percent_decode(&once).collect();
    let is_dots =
        |segment: &[u8]| matches!(segment.split(|b| *b == b';').next(), Some(b"." | b".."));
    !path.starts_with('/')
        || path.contains("//")
        || twice.iter().any(u8::is_ascii_control)
        || twice.split(|b| b"/\\".contains(b)).any(is_dots)
}

/// What follows `prefix`, if the path is the prefix or lies below it.
pub(crate) fn below<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    path.strip_prefix(prefix.trim_end_matches('/'))
        .filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dot_segments_are_found_however_they_are_written() {
        for path in [
            "/a/../b",
            "/a/.",
            "/a/%2e%2E/b",
            "/a/.%2e",
            "/a%2f..%2fb",
            "/a/%252e%252e/b",
            "/a/..;/b",
            r"/a\..\b",
            "//a",
            "*",
            "/a%00",
        ] {
            assert!(is_ambiguous(path), "{path}");
        }
        for path in ["/", "/a/b.git/", "/a/.github/x", "/compare/a...b", "/a/feature%2Fx"] {
            assert!(!is_ambiguous(path), "{path}");
        }
    }

    #[test]
    fn a_prefix_ends_at_a_segment() {
        assert_eq!(below("/v1/a", "/v1/"), Some("/a"));
        assert_eq!(below("/v1", "/v1"), Some(""));
        assert_eq!(below("/v10", "/v1"), None);
    }
}
