//! Running a bash script as part of a start step, with its output in the session's log.

mod user;

use std::time::Duration;

use berth_sandbox::{Output, Process};
use encoding_rs::{Decoder, UTF_8};
pub(crate) use user::{Exports, UserScript};

use crate::error::{Result, RunnerError};
use crate::machine::Machine;
use crate::steps::Steps;

/// How much of a failed script's output its error repeats.
const TAIL_BYTES: usize = 4 << 10;

/// What one command may add to a session's log.
const MAX_OUTPUT: usize = 256 << 20;

/// A command's output as text: whole characters only, and no more than the log takes.
pub(crate) struct Transcript {
    decoder: Decoder,
    bytes: usize,
}

impl Default for Transcript {
    fn default() -> Self {
        Self { decoder: UTF_8.new_decoder_without_bom_handling(), bytes: 0 }
    }
}

impl Transcript {
    /// Whether output has been dropped.
    pub(crate) fn is_truncated(&self) -> bool {
        self.bytes > MAX_OUTPUT
    }

    /// `last` gives up on a character that is still incomplete.
    pub(crate) fn text(&mut self, bytes: &[u8], last: bool) -> String {
        let before = self.bytes;
        self.bytes += bytes.len();
        if self.bytes > MAX_OUTPUT {
            return if before <= MAX_OUTPUT {
                "\n[berth keeps 256 MiB of a command's output, and drops the rest]\n".into()
            } else {
                String::new()
            };
        }
        let mut text = String::with_capacity(3 * bytes.len() + 8);
        let _ = self.decoder.decode_to_string(bytes, &mut text, last);
        text
    }
}

pub(crate) struct Script<'a> {
    /// What an error calls it, such as "the setup script".
    pub(crate) title: &'a str,
    /// Its file's name, which bash puts in its own errors.
    pub(crate) file: &'a str,
    pub(crate) text: &'a str,
    pub(crate) arguments: Vec<String>,
    pub(crate) timeout: Duration,
    /// Whether a line such as `::progress 40 Label`, `::notice Text` or `::result Text` speaks to
    /// berth.
    pub(crate) directives: bool,
}

#[derive(Default)]
pub(crate) struct Finished {
    title: String,
    pub(crate) status: i32,
    tail: String,
    /// What its `::result` lines said.
    result: String,
    /// The line that failed, if that is known.
    location: String,
    /// Present if it failed after the sandbox met a limit.
    limits_met: Option<String>,
}

impl Finished {
    /// The script's result if it succeeded, and otherwise its status and last output.
    pub(crate) fn success(self) -> Result<String> {
        match self.status {
            0 => Ok(self.result),
            status => Err(self.error(&format!("exited with status {status}"))),
        }
    }

    fn error(&self, what: &str) -> RunnerError {
        let summary = match (self.location.as_str(), self.tail.trim_end()) {
            ("", "") => format!("{} {what}", self.title),
            ("", tail) => format!("{} {what}:\n{tail}", self.title),
            (location, tail) => format!("{} {what} at {location}\n{tail}", self.title),
        };
        RunnerError(
            format!("{}\n{}", summary.trim_end(), self.limits_met.as_deref().unwrap_or_default())
                .trim_end()
                .into(),
        )
    }

    fn remember(&mut self, text: &str) {
        self.tail += text;
        if self.tail.len() > TAIL_BYTES {
            let cut = self.tail.ceil_char_boundary(self.tail.len() - TAIL_BYTES);
            let line = self.tail[cut..].trim_end().find('\n').map_or(cut, |end| cut + end + 1);
            self.tail.drain(..line);
        }
    }
}

impl Script<'_> {
    /// Returns when the script itself ends. A timeout is an error; a status of its own is not.
    pub(crate) async fn run(self, machine: &Machine, steps: &Steps<'_>) -> Result<Finished> {
        let path = format!("{}/{}", machine.places.scratch, self.file);
        let mut command = machine.command(["bash", "-eo", "pipefail", &path]);
        command.argv.extend_from_slice(&self.arguments);
        command.files.push((path, self.text.to_owned().into()));
        self.follow(machine.spawn(command), machine, steps).await
    }

    async fn follow(
        self,
        mut process: Process,
        machine: &Machine,
        steps: &Steps<'_>,
    ) -> Result<Finished> {
        let mut finished = Finished { title: self.title.to_owned(), ..Finished::default() };
        let (mut transcript, mut lines) = (Transcript::default(), Lines::default());
        let follow = async {
            loop {
                let (text, status) = match process.next().await? {
                    Output::Stdout(bytes) | Output::Stderr(bytes) => {
                        (transcript.text(&bytes, false), None)
                    }
                    Output::Exited(status) => (transcript.text(&[], true), Some(status)),
                };
                let text = match self.directives {
                    true => {
                        lines.interpret(&text, status.is_some(), steps, &mut finished.result).await
                    }
                    false => text,
                };
                finished.remember(&text);
                steps.output(text).await;
                if let Some(status) = status {
                    return Result::<_>::Ok(status);
                }
            }
        };
        match tokio::time::timeout(self.timeout, follow).await {
            Ok(Ok(0)) => Ok(finished),
            Ok(Ok(status)) => {
                Ok(Finished { status, limits_met: machine.limits_met().await, ..finished })
            }
            Ok(Err(error)) => Err(RunnerError(format!("{} could not run: {error}", self.title))),
            Err(_) => Err(finished.error(&format!(
                "timed out after {} seconds (see --setup-timeout)",
                self.timeout.as_secs()
            ))),
        }
    }
}

#[derive(Default)]
struct Lines {
    partial: String,
    percent: Option<u8>,
}

impl Lines {
    /// Acts on the directives among the lines that are now whole, and returns the other lines.
    async fn interpret(
        &mut self,
        text: &str,
        last: bool,
        steps: &Steps<'_>,
        result: &mut String,
    ) -> String {
        self.partial += text;
        let whole = if last || self.partial.len() > TAIL_BYTES && !self.partial.contains('\n') {
            self.partial.len()
        } else {
            self.partial.rfind('\n').map_or(0, |end| end + 1)
        };
        let mut plain = String::new();
        for line in self.partial.drain(..whole).collect::<String>().split_inclusive('\n') {
            match line.trim_end().split_once(' ') {
                Some(("::result", text)) => *result = text.to_owned(),
                Some(("::notice", text)) => steps.reporter.notice(text).await,
                Some(("::progress", rest)) => {
                    let (percent, label) = rest.split_once(' ').unwrap_or((rest, ""));
                    let percent = percent.parse().ok().filter(|percent| *percent <= 100);
                    if std::mem::replace(&mut self.percent, percent) != percent {
                        steps.progress(percent, label).await;
                    }
                }
                _ => plain += line,
            }
        }
        plain
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_split_between_chunks_stays_whole() {
        let mut transcript = Transcript::default();
        let text: String = "é€😀".bytes().map(|byte| transcript.text(&[byte], false)).collect();
        assert_eq!(text + &transcript.text(b"\xff\xe2", true), "é€😀\u{fffd}\u{fffd}");
    }
}
