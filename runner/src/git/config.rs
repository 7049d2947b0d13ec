//! The sections of git configuration that every back end gives a session.

use crate::session::Session;

pub(crate) const CLAUDE_NAME: &str = "Claude";
pub(crate) const CLAUDE_EMAIL: &str = "noreply@anthropic.com";

/// Text as a value in a git configuration file.
pub(crate) fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

/// The filter that hides from git what the setup script changed in tracked files.
pub(crate) fn setup_filter(helper: &[String]) -> String {
    let settings = berth_work::filter_config(helper);
    let lines: String =
        settings.iter().map(|(key, value)| format!("{key} = {}\n", quote(value))).collect();
    format!("[filter \"berth\"]\n{lines}")
}

/// `section` is `user` or `author`.
pub(crate) fn identity(section: &str, name: &str, email: &str) -> String {
    format!("[{section}]\nname = {}\nemail = {}\n", quote(name), quote(email))
}

/// Makes commits Claude's, and signs them. Empty unless the runner has `--configure-git`.
pub(crate) fn signing(session: &Session<'_>, signer_dir: &str) -> String {
    let Some(key) = session.token_issuer().and_then(|runner| runner.commit_key.as_deref()) else {
        return String::new();
    };
    let (key, program) = (quote(key), quote(&format!("{signer_dir}/sign")));
    identity("user", CLAUDE_NAME, CLAUDE_EMAIL)
        + &format!("signingKey = {key}\n[gpg]\nformat = ssh\n[gpg \"ssh\"]\nprogram = {program}\n")
        + "[commit]\ngpgSign = true\n[tag]\ngpgSign = true\n[push]\nnegotiate = true\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_add_a_line_to_the_configuration() {
        assert_eq!(
            identity("user", "A \"B\"\n[core]", "a\\b@example.com"),
            "[user]\nname = \"A \\\"B\\\"\\n[core]\"\nemail = \"a\\\\b@example.com\"\n"
        );
    }
}
