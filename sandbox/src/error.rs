//! Errors that name the step that failed.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A failure in words. It may have crossed from the supervisor or the guest.
#[derive(Clone, Debug, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[error("{0}")]
pub struct SandboxError(String);

pub(crate) type Result<T, E = SandboxError> = std::result::Result<T, E>;

impl SandboxError {
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

pub(crate) trait Step<T> {
    /// Says "cannot <step>: <cause>".
    fn step(self, step: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error> Step<T> for Result<T, E> {
    fn step(self, step: impl Display) -> Result<T> {
        self.map_err(|error| {
            SandboxError(format!("cannot {step}: {}", berth_protocol::error_chain(&error)))
        })
    }
}

/// Runs a program to its end. A failure carries what the program said.
pub(crate) fn run(command: &mut std::process::Command, step: impl Display) -> Result<()> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command
        .stdin(std::process::Stdio::null())
        .output()
        .step(format_args!("{step} with {program}"))?;
    if output.status.success() {
        return Ok(());
    }
    Err(SandboxError(format!("cannot {step}: {}", String::from_utf8_lossy(&output.stderr).trim())))
}

/// Runs blocking work off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.step("finish a background task")?
}

/// Turns a panic into an error, so that it costs one sandbox and its session learns the cause.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        Err(SandboxError(format!(
            "a bug in berth ended the sandbox: {}",
            text.unwrap_or("it panicked")
        )))
    })
}

/// For a lock that sandboxes share, which a panic in one must not take from the others.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
