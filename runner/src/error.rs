//! Why a session, or the runner, cannot continue.

use berth_protocol::client::ClientError;
use berth_protocol::{ErrorCode, Failure, Invalid, error_chain};
use berth_sandbox::SandboxError;

/// A failure, with a message for the session's owner or the operator.
///
/// Most errors have no code of their own, and take that of the step which they fail.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct RunnerError {
    code: Option<ErrorCode>,
    message: String,
}

pub(crate) type Result<T, E = RunnerError> = std::result::Result<T, E>;

impl RunnerError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { code: None, message: message.into() }
    }

    pub(crate) fn with_code(self, code: ErrorCode) -> Self {
        Self { code: Some(code), ..self }
    }

    /// The error's own code, or else `runner_failed`.
    pub fn code(&self) -> ErrorCode {
        self.code.unwrap_or(ErrorCode::RunnerFailed)
    }

    /// `default` is used if the error has no code of its own.
    pub(crate) fn into_failure(self, default: ErrorCode) -> Failure {
        Failure::new(self.code.unwrap_or(default), self.message)
    }
}

macro_rules! from_causes {
    ($($cause:ty),+) => {
        $(impl From<$cause> for RunnerError {
            fn from(error: $cause) -> Self {
                Self::new(error_chain(&error))
            }
        })+
    };
}

from_causes!(std::io::Error, ClientError, Invalid, berth_proxy::ProxyError);

impl From<SandboxError> for RunnerError {
    fn from(error: SandboxError) -> Self {
        // Whatever the step, it is not at fault if the sandbox or its supervisor has gone.
        let has_exited = !matches!(error, SandboxError::Other(_));
        Self { code: has_exited.then_some(ErrorCode::SandboxFailed), message: error_chain(&error) }
    }
}
