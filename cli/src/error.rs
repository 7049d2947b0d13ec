//! How a command fails: the code and message of an error, and where they are printed.
//!
//! Commands return `anyhow` errors. The CLI's own failures hold a [`Failure`], made with
//! `failure!`, `fail!` or `require!`, either as the error itself or as its context. The server's
//! codes arrive in a [`ClientError`].

use anyhow::Result;
use berth_protocol::client::ClientError;
use berth_protocol::{ErrorCode, Failure, Invalid, error_chain};
use serde::{Deserialize, Serialize};

use crate::output::{self, ClosedPipe, Format};

/// Makes a [`Failure`] from the name of an [`ErrorCode`] and the arguments of `format!`.
macro_rules! failure {
    ($code:ident, $($message:tt)+) => {
        berth_protocol::Failure::new(berth_protocol::ErrorCode::$code, format!($($message)+))
    };
}

/// `anyhow::bail!` with a code.
macro_rules! fail {
    ($($failure:tt)+) => {
        return Err(anyhow::Error::new(failure!($($failure)+)))
    };
}

/// `anyhow::ensure!` with a code.
macro_rules! require {
    ($condition:expr, $($failure:tt)+) => {
        let is_met: bool = $condition;
        if !is_met {
            fail!($($failure)+);
        }
    };
}

/// The line that a failed command prints on stdout with `--output-format json`.
#[derive(Serialize, Deserialize)]
pub(crate) struct JsonFailure {
    pub(crate) error: String,
    pub(crate) code: ErrorCode,
}

/// Gives a code to errors from code that knows nothing of codes.
pub(crate) trait OrCode<T> {
    /// Uses `code` unless the error has a code already. The message stays the same.
    fn or_code(self, code: ErrorCode) -> Result<T>;
}

impl<T, E: Into<anyhow::Error>> OrCode<T> for Result<T, E> {
    fn or_code(self, code: ErrorCode) -> Result<T> {
        self.map_err(|error| {
            let error: anyhow::Error = error.into();
            if error.is::<ClosedPipe>() || find_code(&error).is_some() {
                return error;
            }
            Failure::new(code, error_chain(error.as_ref())).into()
        })
    }
}

/// The outermost code in the error's chain.
fn find_code(error: &anyhow::Error) -> Option<ErrorCode> {
    // Only anyhow's own downcast sees a value that was added as context.
    if let Some(failure) = error.downcast_ref::<Failure>() {
        return Some(failure.code);
    }
    error.chain().find_map(|cause| {
        if let Some(failure) = cause.downcast_ref::<Failure>() {
            Some(failure.code)
        } else if let Some(error) = cause.downcast_ref::<ClientError>() {
            Some(error.code())
        } else if let Some(error) = cause.downcast_ref::<std::io::Error>() {
            berth_protocol::tunnel::failure_of(error).map(|failure| failure.code)
        } else {
            cause.is::<Invalid>().then_some(ErrorCode::InvalidRequest)
        }
    })
}

/// The error's code, with its message and causes on one line.
pub(crate) fn to_failure(error: &anyhow::Error) -> Failure {
    let code = find_code(error).unwrap_or(ErrorCode::LocalError);
    Failure::new(code, error_chain(error.as_ref()))
}

/// Prints the failure of a command that has no result: on stderr, and as JSON on stdout if asked.
pub(crate) fn report(failure: &Failure, format: Format) {
    output::error(failure);
    print_json(failure, format);
}

/// Writes one line, so that it can also end a stream of JSON lines.
pub(crate) fn print_json(failure: &Failure, format: Format) {
    if format == Format::Json {
        let json = JsonFailure { error: failure.message.clone(), code: failure.code };
        // If stdout is closed, stderr and the exit status still report the failure.
        let _ = output::write(format!("{}\n", serde_json::json!(json)));
    }
}

#[cfg(test)]
mod tests {
    use anyhow::{Context, anyhow};
    use berth_protocol::ApiError;

    use super::*;

    fn api_error(code: ErrorCode) -> anyhow::Error {
        let error = ApiError { kind: code.kind(), code, message: "refused".into(), field: None };
        ClientError::from(error).into()
    }

    fn missing_file() -> std::io::Result<()> {
        Err(std::io::Error::other("no such file"))
    }

    #[test]
    fn a_code_is_found_below_any_context() {
        for (error, code) in [
            (api_error(ErrorCode::SessionArchived), ErrorCode::SessionArchived),
            (failure!(GitFailed, "refused").into(), ErrorCode::GitFailed),
            (Invalid::new("refused").into(), ErrorCode::InvalidRequest),
            (anyhow!("refused"), ErrorCode::LocalError),
        ] {
            let error = error.context("inner").context("outer");
            assert_eq!(to_failure(&error), Failure::new(code, "outer: inner: refused"));
        }
    }

    #[test]
    fn a_failure_given_as_context_sets_the_code_and_keeps_the_cause() {
        let error = missing_file().context(failure!(FileUnreadable, "cannot read x")).unwrap_err();
        assert_eq!(to_failure(&error), failure!(FileUnreadable, "cannot read x: no such file"));
        let error = error.context(failure!(InvalidFile, "berth.yaml"));
        assert_eq!(to_failure(&error).code, ErrorCode::InvalidFile);
    }

    #[test]
    fn a_default_code_replaces_no_other_and_leaves_a_closed_pipe_alone() {
        let with_default = |error| Err::<(), _>(error).or_code(ErrorCode::GitFailed).unwrap_err();
        let uncoded = with_default(missing_file().context("git").unwrap_err());
        assert_eq!(to_failure(&uncoded), failure!(GitFailed, "git: no such file"));
        let coded = with_default(api_error(ErrorCode::Forbidden));
        assert_eq!(to_failure(&coded).code, ErrorCode::Forbidden);
        assert!(with_default(anyhow::Error::msg(ClosedPipe)).is::<ClosedPipe>());
    }
}
