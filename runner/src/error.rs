//! Why a session, or the runner, cannot go on.

use berth_protocol::client::ClientError;
use berth_protocol::{Invalid, error_chain};

/// Words for the session's owner or the operator.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RunnerError(pub(crate) String);

pub(crate) type Result<T, E = RunnerError> = std::result::Result<T, E>;

macro_rules! from_causes {
    ($($cause:ty),+) => {
        $(impl From<$cause> for RunnerError {
            fn from(error: $cause) -> Self {
                Self(error_chain(&error))
            }
        })+
    };
}

from_causes!(
    std::io::Error,
    ClientError,
    Invalid,
    berth_sandbox::SandboxError,
    berth_proxy::ProxyError
);
