//! The crate's error type, and [`Step`], which says what failed.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// Why an operation on a sandbox, layer or image failed.
///
/// An error crosses between processes only as its message, and arrives as [`Self::Other`]. So a
/// sandbox that has taken over its guest cannot forge any other variant.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
#[non_exhaustive]
pub enum SandboxError {
    /// The guest closed its stream, so the sandbox can run no more commands.
    #[error("the sandbox has ended")]
    SandboxExited,
    /// The supervisor closed a channel without answering. The engine can start another supervisor.
    #[error("the sandbox supervisor has ended")]
    SupervisorExited,
    /// The agent's container of a sidecar pod has exited. The engine can start no more sandboxes.
    #[error("the agent's container has ended")]
    AgentContainerExited,
    /// Any other failure. The message says which step failed, and why.
    #[error("{0}")]
    Other(String),
}

pub(crate) type Result<T, E = SandboxError> = std::result::Result<T, E>;

impl SandboxError {
    /// A [`Self::Other`] with this message.
    pub fn new(message: impl Into<String>) -> Self {
        Self::Other(message.into())
    }
}

impl From<String> for SandboxError {
    fn from(message: String) -> Self {
        Self::Other(message)
    }
}

impl From<SandboxError> for String {
    fn from(error: SandboxError) -> Self {
        error.to_string()
    }
}

/// Adds the failed step to an error, as `anyhow::Context` does.
pub(crate) trait Step<T> {
    /// The message becomes `cannot STEP: CAUSE`, so `step` starts with a verb.
    fn step(self, step: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error> Step<T> for Result<T, E> {
    fn step(self, step: impl Display) -> Result<T> {
        self.map_err(|error| {
            SandboxError::Other(format!("cannot {step}: {}", berth_protocol::error_chain(&error)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_from_another_process_has_its_message_and_no_variant() {
        let sent = postcard::to_stdvec(&SandboxError::AgentContainerExited).unwrap();
        let SandboxError::Other(message) = postcard::from_bytes(&sent).unwrap() else {
            panic!("the variant crossed")
        };
        assert_eq!(message, SandboxError::AgentContainerExited.to_string());
    }
}
