//! Limits on the size of input, and the checks that enforce them.

use crate::Invalid;

/// The maximum size of a prompt or message.
pub const MAX_PROMPT_BYTES: usize = 1 << 20;
/// The maximum size of the input that is piped in with a prompt.
pub const MAX_STDIN_BYTES: usize = 8 << 20;
/// The maximum size of a setup or start script.
pub const MAX_SCRIPT_BYTES: usize = 256 << 10;
/// The maximum size of all variables together.
pub const MAX_VARIABLES_BYTES: usize = 256 << 10;
/// The maximum number of host rules in an environment.
pub const MAX_HOST_RULES: usize = 10_000;
/// The maximum length of the text that a routine is fired with.
pub const MAX_TEXT_CHARACTERS: usize = 65_536;
/// The maximum size of a key or token.
pub(crate) const MAX_SECRET_BYTES: usize = 16 << 10;

/// [`default_disk_bytes`] in words, for help and messages.
pub const DEFAULT_DISK: &str = "a third of the runner's disk, at most 100 GiB";

/// The disk limit of an environment that sets none, on a runner whose disk has `host_bytes`.
pub fn default_disk_bytes(host_bytes: u64) -> u64 {
    let third = (host_bytes / 3).clamp(16 << 20, 100 << 30);
    // Round down, so that the limit is easy to read.
    let unit = if third > 4 << 30 { 1 << 30 } else { 1 << 20 };
    third - third % unit
}

/// Fails if `bytes` is over `limit`. `what` names the input in the error.
pub fn check_size(what: &str, bytes: usize, limit: usize) -> Result<(), Invalid> {
    if bytes <= limit {
        return Ok(());
    }
    let limit = if limit >= 1 << 20 {
        format!("{} MiB", limit >> 20)
    } else {
        format!("{} KiB", limit >> 10)
    };
    Err(Invalid::new(format!("{what} is larger than the limit of {limit}")))
}

/// Fails if a repository's bundle is over the operator's limit.
pub fn check_upload(bytes: u64, limit: u64) -> Result<(), Invalid> {
    if bytes <= limit {
        return Ok(());
    }
    Err(Invalid::new(format!(
        "the repository is larger than the limit of {} MB for an upload. Push it to a git host, \
         or have the operator raise --upload-limit",
        limit as f64 / 1e6
    )))
}

/// Validates a name that a user chose. `what` is the kind of thing named, such as "an image".
pub fn check_name(what: &str, name: &str) -> Result<(), Invalid> {
    let plain = name.chars().all(|c| c.is_alphanumeric() || "-_. ".contains(c));
    if plain
        && name.starts_with(char::is_alphanumeric)
        && !name.ends_with(' ')
        && name.chars().count() <= 64
    {
        return Ok(());
    }
    Err(Invalid::new(format!(
        "{name:?} cannot name {what}: use up to 64 letters, digits, spaces and - _ . and start \
         with a letter or digit"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_disk_is_a_rounded_third_of_the_host_up_to_100_gib() {
        assert_eq!(default_disk_bytes(0), 16 << 20);
        assert_eq!(default_disk_bytes(1 << 30), 341 << 20);
        assert_eq!(default_disk_bytes(100 << 30), 33 << 30);
        assert_eq!(default_disk_bytes(u64::MAX), 100 << 30);
    }

    #[test]
    fn a_size_over_its_limit_names_the_input_and_the_limit() {
        assert_eq!(check_size("stdin", 1 << 20, 1 << 20), Ok(()));
        let error = check_size("stdin", (1 << 20) + 1, 1 << 20).unwrap_err();
        assert_eq!(error.to_string(), "stdin is larger than the limit of 1 MiB");
    }

    #[test]
    fn a_name_is_letters_digits_and_a_few_separators() {
        for name in ["web", "Web 2.0_b-c", "日本", &"é".repeat(64)] {
            assert_eq!(check_name("an image", name), Ok(()));
        }
        for name in ["", ".hidden", "-flag", "a/b", "a ", "a\n", &"a".repeat(65)] {
            assert!(check_name("an image", name).is_err(), "{name:?}");
        }
    }
}
