//! Finds and runs other programs, and this program's helper modes.

use std::fmt::Display;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::error::{Result, SandboxError, Step};

/// A command that runs this program as the helper that `argument` selects. See
/// [`crate::run_helper`].
pub(crate) fn helper_command(argument: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("berth").arg(argument);
    command
}

/// Runs a program and waits for it. If the program fails, the error has its stderr.
pub(crate) fn run_program(command: &mut Command, step: impl Display) -> Result<()> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output =
        command.stdin(Stdio::null()).output().step(format_args!("{step} with {program}"))?;
    if output.status.success() {
        return Ok(());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    Err(SandboxError::new(format!("cannot {step}: {}", stderr.trim())))
}

/// Resolves a path, or a name in `PATH`. `role` and Debian's `package` are for the error message.
pub(crate) fn find_program(name: &Path, role: &str, package: &str) -> Result<PathBuf> {
    let found = if name.components().count() > 1 {
        Some(name.to_owned())
    } else {
        // Debian puts runc in sbin, which a non-root user's PATH lacks.
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
            .chain(["/usr/sbin".into(), "/usr/local/sbin".into()])
            .map(|dir| dir.join(name))
            .find(|path| path.is_file())
    };
    found.and_then(|path| path.canonicalize().ok()).ok_or_else(|| {
        SandboxError::new(format!(
            "{role} {} is not installed. On Debian: sudo apt-get install {package}",
            name.display()
        ))
    })
}
