//! Finding the operator's copy of Claude Code.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use berth_protocol::ErrorCode;

use crate::error::{Result, RunnerError};

/// berth installs agents only in sandboxes.
const HOST_ADVICE: &str =
    "Install it (npm install -g @anthropic-ai/claude-code), or name it with --claude-bin PATH";
const SANDBOX_ADVICE: &str =
    "Correct --claude-bin, or leave it out so that berth installs Claude Code";

/// Returns the real path of `named`, or else of `claude` in `PATH`.
///
/// To be mounted into a sandbox, it must be the native program, and any user must be able to run
/// it.
pub fn find_claude(named: Option<&Path>, for_sandbox: bool) -> Result<PathBuf> {
    find(named, for_sandbox)
        .map_err(|message| RunnerError::new(message).with_code(ErrorCode::AgentNotFound))
}

fn find(named: Option<&Path>, for_sandbox: bool) -> Result<PathBuf, String> {
    let advice = if for_sandbox { SANDBOX_ADVICE } else { HOST_ADVICE };
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = std::env::split_paths(&search_path).map(|dir| dir.join("claude"));
    let path = named.map(Path::to_owned).or_else(|| candidates.find(|path| path.is_file()));
    let path = path.ok_or(format!("Claude Code is not installed on the runner. {advice}"))?;
    let mut magic = [0; 4];
    let program = File::open(&path)
        .and_then(|mut file| file.read_exact(&mut magic))
        .and_then(|()| path.canonicalize())
        .map_err(|error| {
            format!("cannot read Claude Code at {}: {error}. {advice}", path.display())
        })?;
    if for_sandbox && program.metadata().is_ok_and(|file| file.mode() & 0o005 != 0o005) {
        Err(format!(
            "a sandbox's users may not run Claude Code. Allow that with: chmod o+rx {}",
            program.display()
        ))
    } else if for_sandbox && magic != *b"\x7fELF" {
        Err(format!(
            "{} is a script, and a sandbox needs Claude Code's native program. {advice}",
            path.display()
        ))
    } else {
        Ok(program)
    }
}
