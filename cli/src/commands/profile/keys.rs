//! Recognizing files that have a key in them. A reason never repeats the key.

use std::path::Path;

use berth_protocol::clean_text;
use serde_json::Value;

/// Where agents and other tools keep logins, settings and history.
const PRIVATE_NAMES: &str = ".claude.json .credentials.json auth.json google_accounts.json \
                             history.jsonl hosts.yml mcp-auth.json oauth_creds.json \
                             settings.local.json token.json";

/// How well-known keys and tokens begin. Nothing else does.
const PREFIXES: &str = "AIza gho_ ghp_ ghr_ ghs_ ghu_ github_pat_ glpat- lin_api_ rk_live_ sk-ant- \
                        sk-proj- sk_live_ xapp- xoxb- xoxp- ya29.";
/// How other keys begin, and some names too.
const COMMON_PREFIXES: [&str; 6] = ["berth_", "hf_", "npm_", "ntn_", "pypi-", "sk-"];

/// What the name of a variable, a header or a field ends with if its value is a secret.
const SECRET_NAMES: [&str; 9] =
    ["key", "token", "secret", "password", "passwd", "authorization", "bearer", "cookie", "_pat"];

/// Settings whose command prints a login.
const HELPERS: [&str; 6] = [
    "apiKeyHelper",
    "awsAuthRefresh",
    "awsCredentialExport",
    "gcpAuthRefresh",
    "headersHelper",
    "otelHeadersHelper",
];

pub(super) fn is_private_name(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default();
    berth_work::secrets::is_named_like_a_credential(file)
        || PRIVATE_NAMES.split(' ').any(|it| name == it)
}

/// Says why the file seems to have a key, if it does.
pub(super) fn find(file: &Path, content: &[u8]) -> Option<String> {
    if !berth_work::secrets::private_keys(content).is_empty() {
        return Some("it has a private key".into());
    }
    let text = String::from_utf8_lossy(content);
    if let Some(index) = text.lines().position(has_key) {
        return Some(format!("line {} has what looks like a key or a password", index + 1));
    }
    let is_json = file.extension().is_some_and(|ending| ending == "json");
    let settings: Value =
        is_json.then(|| serde_json::from_str(&clean_text(&text)).ok()).flatten()?;
    secret_setting(&settings, false).map(|name| format!("its {name} is, or prints, a secret"))
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_NAMES.iter().any(|ending| name.ends_with(ending))
}

/// How often a word changes between digits, capitals and small letters.
fn changes(word: &str) -> usize {
    let plain = word.bytes().filter(u8::is_ascii_alphanumeric);
    let kinds: Vec<_> =
        plain.map(|byte| (byte.is_ascii_digit(), byte.is_ascii_uppercase())).collect();
    kinds.windows(2).filter(|pair| pair[0] != pair[1]).count()
}

fn is_placeholder(text: &str) -> bool {
    let (lower, is_variable) =
        (text.to_ascii_lowercase(), text.trim_start_matches("Bearer ").starts_with('$'));
    let marks = ["example", "your", "xxxx", "...", "changeme", "<", "{", "***"];
    // A long key may spell one of those by chance.
    text.is_empty()
        || is_variable
        || (changes(text) < 16 && marks.iter().any(|it| lower.contains(it)))
}

/// Whether a word looks random, and not like a name, a path or a placeholder.
fn is_random(word: &str) -> bool {
    word.len() >= 16
        && word.contains(|c: char| c.is_ascii_digit())
        && changes(word) >= 4
        && word.matches('/').count() < 3
        && !is_placeholder(word)
}

fn is_known_key(word: &str) -> bool {
    let is_capital = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit();
    let is_aws = word.starts_with("AKIA") || word.starts_with("ASIA");
    // Much else that is in base64 starts as a JWT does.
    let is_jwt = word.starts_with("eyJ") && word.trim_end_matches('.').split('.').count() == 3;
    let rest = PREFIXES.split(' ').find_map(|prefix| word.strip_prefix(prefix));
    let common_rest = COMMON_PREFIXES.iter().find_map(|prefix| word.strip_prefix(prefix));
    !is_placeholder(word)
        && (rest.is_some_and(|rest| rest.len() >= 12)
            || common_rest.is_some_and(is_random)
            || (is_jwt && is_random(word))
            || (is_aws && word.bytes().take_while(|byte| is_capital(*byte)).count() == 20))
}

fn has_key(line: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphanumeric() || "-_.+/".contains(c);
    let mut follows_name = false;
    for word in line.split(|c| !is_word(c)).filter(|word| !word.is_empty()) {
        // A key may be a segment of a URL's path. A very long word is encoded data.
        let is_known = word.len() <= 4096 && word.split('/').any(is_known_key);
        if is_known || (follows_name && is_random(word)) {
            return true;
        }
        follows_name = is_secret_name(word) || (follows_name && word == "Basic");
    }
    line.split("://").skip(1).any(has_password)
}

/// Whether the rest of a URL starts with a user and a password.
fn has_password(rest: &str) -> bool {
    let authority = rest.split(['/', ' ', '"', '\'', '`']).next().unwrap_or_default();
    let Some((login, host)) = authority.rsplit_once('@') else { return false };
    let (user, password) = login.split_once(':').unwrap_or_default();
    let is_sample = ["pass", "password", "pwd", "secret", "token", user]
        .iter()
        .any(|word| password.eq_ignore_ascii_case(word));
    !is_sample && !is_placeholder(password) && !host.starts_with("localhost")
}

/// The name of a helper, or of a variable or header whose secret is written out.
fn secret_setting(value: &Value, is_in_list_of_variables: bool) -> Option<&str> {
    match value {
        Value::Array(items) => items.iter().find_map(|item| secret_setting(item, false)),
        Value::Object(fields) => fields.iter().find_map(|(name, value)| match value {
            Value::String(text) => {
                let is_secret = is_in_list_of_variables && is_secret_name(name);
                (HELPERS.contains(&name.as_str()) || (is_secret && !is_placeholder(text)))
                    .then_some(name.as_str())
            }
            _ => secret_setting(value, ["env", "environment", "headers"].contains(&name.as_str())),
        }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In parts, so that no scanner takes this file for a leak.
    const RANDOM: &str = concat!("a1B2c3D4", "e5F6g7H8", "i9J0kLmN");

    fn is_found(name: &str, text: &str) -> bool {
        let reason = find(name.as_ref(), text.replace("RANDOM", RANDOM).as_bytes());
        assert!(reason.as_ref().is_none_or(|reason| !reason.contains(RANDOM)));
        reason.is_some()
    }

    #[test]
    fn keys_are_found_by_their_start_or_their_name() {
        for text in [
            "Use sk-ant-api03-RANDOM.",
            "\"ghp_RANDOM\"",
            "export ACME_API_KEY=RANDOM",
            "curl -H 'Authorization: Bearer RANDOM'",
            "https://a.test/mcp?token=RANDOM",
            "eyJhbGciOiJub25lIn0.RANDOM.RANDOM",
            "postgres://app:hunter2@db.test/app",
        ] {
            assert!(is_found("SKILL.md", text), "{text}");
        }
    }

    #[test]
    fn examples_and_code_are_not_keys() {
        for text in [
            "sk-ant-REDACTED and ghp_your_token_goes_here_123",
            "token = read_token_from_keychain_v2()",
            "const key = computeCacheKeyForRequest;",
            "npm_config_registry_for_this_project and task-list-of-the-current-sprint",
            "postgres://user:password@db/app, https://x:${TOKEN}@a.test, ssh://git@a.test:22/x",
            "commit 3f786850e387550fdab836ed7e6dc881de23001b",
        ] {
            assert!(!is_found("SKILL.md", text), "{text}");
        }
    }

    #[test]
    fn an_mcp_server_may_name_a_secret_and_never_have_one() {
        let server = |inner: &str| format!("\u{feff}{{\"mcpServers\": {{\"a\": {{{inner}}}}}}}");
        assert!(is_found(".mcp.json", &server(r#""env": {"DB_PASSWORD": "short"}"#)));
        assert!(is_found(".mcp.json", &server(r#""headers": {"X-Api-Key": "short"}"#)));
        assert!(is_found("settings.json", r#"{"apiKeyHelper": "~/key.sh"}"#));
        let named = r#""headers": {"Authorization": "Bearer ${TOKEN}"}, "env": {"MODE": "fast"}"#;
        assert!(!is_found(".mcp.json", &server(named)));
    }
}
