//! Taking what looks like a credential out of a hook's output. It is best effort.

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

const MIN_LENGTH: usize = 20;
const MARK: &str = "[redacted]";

pub fn redact(text: &str) -> String {
    let ends_token = |c: char| !c.is_ascii_alphanumeric() && !"-_.+/".contains(c);
    let (mut redacted, mut follows_scheme) = (String::new(), false);
    for piece in without_logins(text).split_inclusive(ends_token) {
        let word = piece.trim_end_matches(ends_token);
        let is_token =
            word.len() >= MIN_LENGTH && PREFIXES.iter().any(|prefix| word.starts_with(prefix));
        redacted += if is_token || (follows_scheme && word.len() >= 12) { MARK } else { word };
        redacted += &piece[word.len()..];
        follows_scheme =
            ["bearer ", "basic "].iter().any(|scheme| piece.eq_ignore_ascii_case(scheme));
    }
    redacted
}

/// Hides what stands before the `@` of a URL.
fn without_logins(text: &str) -> String {
    let hide = |rest: &str| {
        let authority = rest.split(['/', ' ', '\n']).next().unwrap_or_default();
        authority.rfind('@').map_or(rest.to_owned(), |at| format!("{MARK}{}", &rest[at..]))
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
    fn credentials_go_and_the_rest_stays() {
        assert_eq!(
            redact(
                "TOKEN=sk-ant-cc-eyJhbGciOiJFUzI1NiJ9.e30.c2ln é\nclone https://x:pw@git.test/a@b Bearer opaque-token-1, berth_pool"
            ),
            "TOKEN=[redacted] é\nclone https://[redacted]@git.test/a@b Bearer [redacted], berth_pool"
        );
    }
}
