//! The sizes that berth accepts.

use crate::Invalid;

pub const PROMPT_BYTES: usize = 1 << 20;
/// Of the input that comes with a prompt.
pub const STDIN_BYTES: usize = 8 << 20;
pub const SCRIPT_BYTES: usize = 256 << 10;
pub const VARIABLES_BYTES: usize = 256 << 10;
pub const HOST_RULES: usize = 10_000;
/// Of the text that a routine is fired with.
pub const TEXT_CHARACTERS: usize = 65_536;
pub(crate) const SECRET_BYTES: usize = 16 << 10;

/// How [`default_disk_bytes`] is worked out, for a reader.
pub const DEFAULT_DISK: &str = "a third of the runner's disk, at most 100 GiB";

/// The disk limit of an environment that sets none, on a runner whose disk has this size.
pub fn default_disk_bytes(host_bytes: u64) -> u64 {
    let third = (host_bytes / 3).clamp(16 << 20, 100 << 30);
    third - third % if third > 4 << 30 { 1 << 30 } else { 1 << 20 }
}

/// Refuses a size past its limit, and names both.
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

/// Refuses a repository's bundle that is past the operator's limit.
pub fn check_upload(bytes: u64, limit: u64) -> Result<(), Invalid> {
    (bytes <= limit).then_some(()).ok_or_else(|| {
        Invalid::new(format!(
            "the repository is larger than the limit of {} MB for an upload. Push it to a git host, or have the \
             operator raise --upload-limit",
            limit as f64 / 1e6
        ))
    })
}

/// Checks a name that users choose: of an environment, an image or a credential.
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
        "{name:?} cannot name {what}: use up to 64 letters, digits, spaces and - _ . and start with a letter or digit"
    )))
}
