//! Running a bash script as part of a start-up step, with its output in the session's log.

mod user;

use std::time::Duration;

use berth_protocol::ErrorCode;
use berth_sandbox::{Command, Output, Process};
use encoding_rs::{Decoder, UTF_8};
pub(crate) use user::{Exports, UserScript};

use crate::error::{Result, RunnerError};
use crate::machine::Machine;
use crate::session::steps::Steps;

/// How much of a failed script's output its error repeats.
const TAIL_BYTES: usize = 4 << 10;

/// What one command may add to a session's log.
const MAX_OUTPUT_BYTES: usize = 256 << 20;

/// A command's output as text: whole characters only, and no more than the log takes.
pub(crate) struct OutputDecoder {
    decoder: Decoder,
    bytes: usize,
}

impl Default for OutputDecoder {
    fn default() -> Self {
        Self { decoder: UTF_8.new_decoder_without_bom_handling(), bytes: 0 }
    }
}

impl OutputDecoder {
    /// Whether output has been dropped.
    pub(crate) fn is_truncated(&self) -> bool {
        self.bytes > MAX_OUTPUT_BYTES
    }

    /// `last` gives up on a character that is still incomplete.
    pub(crate) fn text(&mut self, bytes: &[u8], last: bool) -> String {
        let before = self.bytes;
        self.bytes += bytes.len();
        if self.bytes > MAX_OUTPUT_BYTES {
            return if before <= MAX_OUTPUT_BYTES {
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

/// A bash script, which runs with `-eo pipefail`.
pub(crate) struct Script<'a> {
    /// What an error calls it, such as "the setup script".
    pub(crate) title: &'a str,
    /// Its file's name, which bash puts in its own errors.
    pub(crate) file: &'a str,
    pub(crate) text: &'a str,
    pub(crate) arguments: Vec<String>,
    pub(crate) timeout: Duration,
    /// Whether a line such as `::progress 40 Label`, `::notice Text` or `::result Text` is an
    /// instruction to berth.
    pub(crate) directives: bool,
}

/// How a script ended.
#[derive(Default)]
pub(crate) struct ScriptResult {
    title: String,
    pub(crate) status: i32,
    tail: String,
    /// The text of its last `::result` line.
    value: String,
    /// The line that failed, if that is known.
    location: String,
    /// Present if it failed after the sandbox hit a limit.
    exceeded_limits: Option<String>,
}

impl ScriptResult {
    /// The script's result if it succeeded, and otherwise its status and last output.
    pub(crate) fn success(self) -> Result<String> {
        match self.status {
            0 => Ok(self.value),
            status => Err(self.error(&format!("exited with status {status}"))),
        }
    }

    /// As [`Self::success`], for a command that reads a dev container and prints only its error.
    pub(crate) fn or_invalid(self) -> Result<String> {
        if self.status == 0 || self.exceeded_limits.is_some() {
            return self.success();
        }
        let message = format!("the dev container cannot be used: {}", self.tail.trim());
        Err(RunnerError::new(message).with_code(ErrorCode::DevcontainerInvalid))
    }

    fn error(&self, what: &str) -> RunnerError {
        let summary = match (self.location.as_str(), self.tail.trim_end()) {
            ("", "") => format!("{} {what}", self.title),
            ("", tail) => format!("{} {what}:\n{tail}", self.title),
            (location, tail) => format!("{} {what} at {location}\n{tail}", self.title),
        };
        RunnerError::new(
            format!(
                "{}\n{}",
                summary.trim_end(),
                self.exceeded_limits.as_deref().unwrap_or_default()
            )
            .trim_end(),
        )
    }

    fn append_to_tail(&mut self, text: &str) {
        self.tail += text;
        if self.tail.len() > TAIL_BYTES {
            let cut = self.tail.ceil_char_boundary(self.tail.len() - TAIL_BYTES);
            let line = self.tail[cut..].trim_end().find('\n').map_or(cut, |end| cut + end + 1);
            self.tail.drain(..line);
        }
    }
}

/// Kills a script that is given up, so that it writes nothing more.
struct Running {
    process: Process,
    has_ended: bool,
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.has_ended {
            self.process.kill();
        }
    }
}

impl Script<'_> {
    /// Returns when the script itself ends. A timeout is an error; a status of its own is not.
    pub(crate) async fn run(self, machine: &Machine, steps: &Steps<'_>) -> Result<ScriptResult> {
        let path = format!("{}/{}", machine.paths.scratch, self.file);
        let mut command = machine.command(["bash", "-eo", "pipefail", &path]);
        command.argv.extend_from_slice(&self.arguments);
        command.files.push((path, self.text.to_owned().into()));
        let mut running = Running { process: machine.spawn(command), has_ended: false };
        let result = self.wait(&mut running.process, machine, steps).await;
        running.has_ended = result.is_ok();
        result
    }

    /// As [`Self::run`], for a command in place of the script's text. If it is given up, it keeps
    /// running.
    pub(crate) async fn follow(
        self,
        command: Command,
        machine: &Machine,
        steps: &Steps<'_>,
    ) -> Result<ScriptResult> {
        self.wait(&mut machine.spawn(command), machine, steps).await
    }

    async fn wait(
        self,
        process: &mut Process,
        machine: &Machine,
        steps: &Steps<'_>,
    ) -> Result<ScriptResult> {
        let mut result = ScriptResult { title: self.title.to_owned(), ..ScriptResult::default() };
        let (mut decoder, mut lines) = (OutputDecoder::default(), DirectiveParser::default());
        let read_output = async {
            loop {
                let (text, status) = match process.next().await? {
                    Output::Stdout(bytes) | Output::Stderr(bytes) => {
                        (decoder.text(&bytes, false), None)
                    }
                    Output::Exited(status) => (decoder.text(&[], true), Some(status)),
                };
                let text = match self.directives {
                    true => lines.parse(&text, status.is_some(), steps, &mut result.value).await,
                    false => text,
                };
                result.append_to_tail(&text);
                steps.output(text).await;
                if let Some(status) = status {
                    return Result::<_>::Ok(status);
                }
            }
        };
        match tokio::time::timeout(self.timeout, read_output).await {
            Ok(Ok(0)) => Ok(result),
            Ok(Ok(status)) => Ok(ScriptResult {
                status,
                exceeded_limits: machine
                    .instance
                    .exceeded_limits()
                    .await
                    .map(|limit| limit.message),
                ..result
            }),
            Ok(Err(error)) => {
                Err(RunnerError::new(format!("{} could not run: {error}", self.title)))
            }
            Err(_) => Err(result.error(&format!(
                "timed out after {} seconds (see --setup-timeout)",
                self.timeout.as_secs()
            ))),
        }
    }
}

#[derive(Default)]
struct DirectiveParser {
    partial: String,
    percent: Option<u8>,
}

impl DirectiveParser {
    /// Acts on the directives among the lines that are now whole, and returns the other lines.
    async fn parse(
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
        let mut decoder = OutputDecoder::default();
        let text: String = "é€😀".bytes().map(|byte| decoder.text(&[byte], false)).collect();
        assert_eq!(text + &decoder.text(b"\xff\xe2", true), "é€😀\u{fffd}\u{fffd}");
    }
}
