//! A script in `console/test` that measures the console in Chromium.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::Duration;

use crate::bed::Bed;

/// The script answers each line of its stdin with a time in milliseconds.
pub(crate) struct Browser {
    script: Child,
    answers: RefCell<Lines<BufReader<ChildStdout>>>,
}

impl Browser {
    pub(crate) fn start(bed: &Bed, name: &str) -> Self {
        let mut command = bed.console_script(name);
        let mut script = command.stdin(Stdio::piped()).stderr(Stdio::inherit()).spawn().unwrap();
        let answers = RefCell::new(BufReader::new(script.stdout.take().unwrap()).lines());
        Self { script, answers }
    }

    pub(crate) fn measure(&self, request: &str) -> Duration {
        writeln!(self.script.stdin.as_ref().unwrap(), "{request}").unwrap();
        let answer = self.answers.borrow_mut().next().unwrap().unwrap();
        Duration::from_secs_f64(answer.parse::<f64>().unwrap() / 1000.0)
    }

    /// Closes the script's stdin, and waits for it to exit.
    pub(crate) fn close(mut self) {
        self.script.wait().unwrap();
    }
}
