//! Removes what looks like a credential from a hook's output. This is best effort.

/// How JWTs, and the tokens of berth, Anthropic, GitHub, GitLab and AWS, begin.
const PREFIXES: [&str; 11] = [
    "eyJ",
    "berth_",
    "sk-ant-",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "AKIA",
    "ASIA",
];

const MIN_TOKEN_LENGTH: usize = 20;
const REDACTED: &str = "[redacted]";

/// Replaces known kinds of token, `Bearer` and `Basic` values, and logins in URLs with
/// `[redacted]`.
pub fn redact(text: &str) -> String {
    let ends_token = |c: char| !c.is_ascii_alphanumeric() && !"-_.+/".contains(c);
    let (mut redacted, mut follows_scheme) = (String::new(), false);
    for piece in redact_url_logins(text).split_inclusive(ends_token) {
        let word = piece.trim_end_matches(ends_token);
        let is_token = word.len() >= MIN_TOKEN_LENGTH
            && PREFIXES.iter().any(|prefix| word.starts_with(prefix));
        redacted += if is_token || (follows_scheme && word.len() >= 12) { REDACTED } else { word };
        redacted += &piece[word.len()..];
        follows_scheme =
            ["bearer ", "basic "].iter().any(|scheme| piece.eq_ignore_ascii_case(scheme));
    }
    redacted
}

/// Replaces the part before the `@` in each URL's authority.
fn redact_url_logins(text: &str) -> String {
    let hide = |rest: &str| {
        let authority = rest.split(['/', ' ', '\n']).next().unwrap_or_default();
        authority.rfind('@').map_or(rest.to_owned(), |at| format!("{REDACTED}{}", &rest[at..]))
    };
    let mut parts = text.split("://");
    parts
        .next()
        .map(str::to_owned)
        .into_iter()
        .chain(parts.map(hide))
        .collect::<Vec<_>>()
        .join("://")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_credentials_are_redacted() {
        assert_eq!(
            redact(
                "TOKEN=sk-ant-cc-eyJhbGciOiJFUzI1NiJ9.e30.c2ln é\nclone https://x:pw@git.test/a@b \
                 Bearer opaque-token-1, berth_pool"
            ),
            "TOKEN=[redacted] é\nclone https://[redacted]@git.test/a@b Bearer [redacted], \
             berth_pool"
        );
    }
}
