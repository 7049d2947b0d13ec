//! The exit status and output of a command, with assertions on them.

use std::process::{Child, Command, Stdio};

use serde_json::Value;

/// A command that has ended.
#[derive(Debug)]
pub(crate) struct Output {
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Output {
    /// Waits for the child to end. Its stdout and stderr must be piped.
    pub(crate) fn wait(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code().unwrap_or(-1),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// Asserts success, and returns stdout.
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.status, 0, "{self:#?}");
        self.stdout
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:#?}"))
    }

    /// Asserts failure, with `cause` in stderr.
    #[track_caller]
    pub(crate) fn fails_with(self, cause: &str) -> Self {
        assert!(self.status != 0 && self.stderr.contains(cause), "expected {cause:?}: {self:#?}");
        self
    }
}

/// Runs a command that must succeed, and returns its stdout.
#[track_caller]
pub(crate) fn run_ok(command: &mut Command) -> String {
    Output::wait(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()).ok()
}
