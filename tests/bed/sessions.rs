//! Running sessions as a user would.

use std::process::Child;

use serde_json::Value;

use super::{Bed, Output, await_value};

/// The JSON of `run` or `send`.
#[derive(Debug, serde::Deserialize)]
pub(crate) struct Turn {
    pub(crate) session_id: String,
    pub(crate) state: String,
    pub(crate) exit_code: Option<i32>,
    pub(crate) output: String,
    pub(crate) error: Option<String>,
    steps: Vec<Value>,
}

impl Turn {
    /// Parses the output of a command that had `--output-format json`.
    #[track_caller]
    pub(crate) fn parse(output: Output) -> Self {
        let turn: Self = serde_json::from_value(output.json()).unwrap();
        assert_eq!(turn.exit_code.unwrap_or(0), output.status);
        turn
    }

    /// Asserts that the turn succeeded, and returns its output.
    #[track_caller]
    pub(crate) fn ok(&self) -> &str {
        assert_eq!(self.exit_code, Some(0), "{self:#?}");
        self.output.trim_end()
    }

    #[track_caller]
    pub(crate) fn fails_with(&self, exit_code: i32, cause: &str) {
        assert!(
            self.exit_code == Some(exit_code)
                && self.error.as_ref().is_some_and(|error| error.contains(cause)),
            "{self:#?}"
        );
    }

    /// The status of a start-up step, such as `done` or `cached`.
    pub(crate) fn step(&self, name: &str) -> &str {
        self.steps
            .iter()
            .find(|step| step["name"] == name)
            .map_or("absent", |step| step["status"].as_str().unwrap())
    }
}

impl Bed {
    /// Starts `berth run` or `berth send` without waiting. Finish it with
    /// `Turn::parse(Output::wait(child))`.
    pub(crate) fn start_turn(&self, line: &str, prompt: &str) -> Child {
        self.command(line, &["--output-format", "json", "--", prompt]).spawn().unwrap()
    }

    /// Runs `berth run` or `berth send` to the end of its turn.
    #[track_caller]
    pub(crate) fn turn(&self, line: &str, prompt: &str) -> Turn {
        Turn::parse(Output::wait(self.start_turn(line, prompt)))
    }

    /// Runs a script as the first turn of a new shell session.
    #[track_caller]
    pub(crate) fn shell(&self, flags: &str, script: &str) -> Turn {
        self.turn(&format!("run --agent shell {flags}"), script)
    }

    /// Runs another turn in the session of `earlier`.
    #[track_caller]
    pub(crate) fn send(&self, earlier: &Turn, prompt: &str) -> Turn {
        self.turn(&format!("send {}", earlier.session_id), prompt)
    }

    /// The session's events of one type, so far.
    pub(crate) fn events(&self, session: &str, kind: &str) -> Vec<Value> {
        self.json(&format!("session events {session}"))
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| event["type"] == kind)
            .cloned()
            .collect()
    }

    /// Suspends the session, and returns when its sandbox is gone.
    #[track_caller]
    pub(crate) fn suspend(&self, session: &str) {
        assert_eq!(self.json(&format!("session suspend {session}"))["state"], "suspended");
    }

    /// Returns the new session's id.
    #[track_caller]
    pub(crate) fn fork(&self, session: &str, flags: &str) -> String {
        self.json(&format!("session fork {session} {flags}"))["session_id"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    #[track_caller]
    pub(crate) fn await_state(&self, session: &str, state: &str) -> Value {
        let show = || self.json(&format!("session show {session}"));
        await_value(state, show, |shown| shown["state"] == state)
    }
}
