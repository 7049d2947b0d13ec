//! Drawing a session's events and the progress of its start-up steps.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::Result;
use berth_protocol::Failure;
use berth_protocol::event::Event;
use berth_protocol::session::{Step, StepName, StepStatus};
use console::style;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;

use super::View;
use crate::output::{self, Format, excerpt, sanitize};
use crate::prompts;

impl View<'_> {
    /// Shows an event, if it is of a kind that users see.
    pub(crate) fn show(&mut self, event: &Event) -> Result<()> {
        let dim = |text: String| style(text).for_stderr().dim();
        match event {
            Event::Waiting { reason } => self.warn(&format!("Queued: {reason}")),
            Event::Requeued { reason } => self.warn(&format!("Queued again: {reason}")),
            Event::StepStarted { name } => self.begin_step(*name),
            Event::StepProgress { name, percent, label } => {
                self.show_progress(*name, *percent, label)
            }
            Event::StepOutput { text, .. } if self.verbose => {
                self.note(dim(sanitize(text.strip_suffix('\n').unwrap_or(text))))
            }
            Event::StepOutput { text, .. } => {
                let last = text.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
                if let Some(bar) = self.bar.as_ref().filter(|bar| bar.length().is_none()) {
                    bar.set_message(excerpt(last, 200));
                }
            }
            Event::StepFinished(step) => self.end_step(step),
            Event::Output { text, bytes } if self.format == Format::Text => {
                self.write(bytes.as_ref().map_or(text.as_bytes(), |bytes| &bytes.0))?
            }
            Event::ToolUse { tool, input, .. } => {
                self.note(dim(format!("● {} {}", sanitize(tool), tool_summary(input))))
            }
            Event::ToolResult { text, .. } if self.verbose => {
                self.note(dim(sanitize(text.trim_end())))
            }
            Event::ToolResult { text, is_error: true, .. } => {
                self.note(dim(format!("  failed: {}", excerpt(text, 120))))
            }
            Event::Prompt(prompt) => {
                self.note(style(prompts::describe(prompt)).for_stderr().cyan());
                if self.stdin.is_none() {
                    self.note(format!(
                        "Answer with: berth session answer {} --allow | --deny | --reply TEXT",
                        self.id
                    ));
                }
            }
            Event::ConnectorCall(call) => call.error.iter().for_each(|it| self.warn(&it.message)),
            Event::EgressDenied { message, .. } => self.warn(&format!("Refused: {message}")),
            Event::Notice { message } | Event::CheckpointFailed(Failure { message, .. }) => {
                self.warn(message)
            }
            Event::LimitReached(Failure { message, .. }) => {
                self.warn(&format!("Stopping: {message}"))
            }
            Event::AutoFix { message, .. } => self.note(sanitize(message)),
            Event::GitOutput { text } => {
                self.note(dim(sanitize(text.strip_suffix('\n').unwrap_or(text))))
            }
            Event::RepositoryAdded { repository, directory } => {
                self.note(format!("Cloned {repository} in {}", sanitize(directory)))
            }
            Event::PullRequest { url, .. } => self.note(format!("Pull request: {}", sanitize(url))),
            Event::MessageEdited { turn, text } => {
                self.note(format!("The message of turn {turn} was edited: {}", excerpt(text, 200)))
            }
            Event::MessageWithdrawn { turn } => {
                self.note(format!("The message of turn {turn} was withdrawn."))
            }
            Event::ModeChanged { permission_mode } => {
                self.note(dim(format!("Permission mode: {}", sanitize(permission_mode))))
            }
            Event::Retried => self.note("Trying again."),
            Event::TurnLost { turn, reason, .. } => {
                self.warn(&format!("Turn {turn} did not finish: {reason}"))
            }
            _ => {}
        }
        Ok(())
    }

    /// Writes to stdout.
    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.clear_status();
        let is_partial = !bytes.ends_with(b"\n");
        if std::io::stdout().is_terminal() {
            self.mid_line = is_partial;
        } else {
            self.pipe_mid_line = is_partial;
        }
        output::write(bytes)
    }

    /// Takes the activity line or the editor's prompt off the screen, so that something else can be
    /// printed.
    pub(super) fn clear_status(&mut self) {
        self.activity.hide();
        self.next_frame = Instant::now() + self.activity.frame_delay();
        if let Some(editor) = self.editor() {
            editor.hide();
        }
    }

    /// Writes a line to stderr in yellow.
    pub(crate) fn warn(&mut self, message: &str) {
        self.note(style(sanitize(message)).for_stderr().yellow());
    }

    /// Writes a line to stderr, above any progress bar.
    pub(crate) fn note(&mut self, line: impl std::fmt::Display) {
        self.clear_status();
        self.end_line();
        self.pipe_mid_line = false;
        match &self.bar {
            Some(bar) => bar.suspend(|| output::note(line)),
            None => output::note(line),
        }
    }

    pub(super) fn end_line(&mut self) {
        if std::mem::take(&mut self.mid_line) {
            output::note("");
        }
    }

    fn begin_step(&mut self, name: StepName) {
        self.clear_status();
        if std::io::stderr().is_terminal() {
            let bar =
                ProgressBar::no_length().with_style(bar_style(false)).with_prefix(name.to_string());
            bar.enable_steady_tick(Duration::from_millis(100));
            self.bar.replace(bar).inspect(ProgressBar::finish_and_clear);
        }
    }

    fn show_progress(&mut self, name: StepName, percent: Option<u8>, label: &str) {
        match (&self.bar, percent) {
            (Some(bar), _) => {
                match percent {
                    Some(_) => bar.set_length(100),
                    None => bar.unset_length(),
                }
                bar.set_position(percent.unwrap_or(0).into());
                bar.set_style(bar_style(percent.is_some()));
                bar.set_message(excerpt(label, 200));
            }
            // The image step can be slow and has no script output, so its progress is always shown.
            (None, None) if name == StepName::Image || self.verbose => {
                self.note(format!("{name}: {}", sanitize(label)))
            }
            (None, _) => {}
        }
    }

    fn end_step(&mut self, Step { name, status, ms }: &Step) {
        self.bar.take().inspect(ProgressBar::finish_and_clear);
        let mark = match status {
            _ if !std::io::stderr().is_terminal() => style(""),
            StepStatus::Skipped => style("- ").dim(),
            StepStatus::Failed => style("✗ ").red(),
            StepStatus::Done | StepStatus::Cached => style("✓ ").green(),
        };
        let time =
            if *status == StepStatus::Skipped { String::new() } else { output::duration(*ms) };
        self.note(format!(
            "{}{}",
            mark.for_stderr(),
            format!("{name:9}{status:8}{time}").trim_end()
        ));
    }
}

impl Drop for View<'_> {
    fn drop(&mut self) {
        self.clear_status();
        self.bar.take().inspect(ProgressBar::finish_and_clear);
        self.end_line();
    }
}

fn bar_style(has_percent: bool) -> ProgressStyle {
    let template = if has_percent {
        "{spinner:.cyan} {prefix:8} {elapsed:>3} {bar:24.cyan} {percent:>3}% {wide_msg:.dim}"
    } else {
        "{spinner:.cyan} {prefix:8} {elapsed:>3} {wide_msg:.dim}"
    };
    ProgressStyle::with_template(template).expect("the templates are valid")
}

/// The most telling part of a tool's input, such as its command or file path.
pub(crate) fn tool_summary(input: &Value) -> String {
    let main = ["command", "file_path", "pattern", "url", "query", "skill", "description"]
        .into_iter()
        .find_map(|key| input[key].as_str());
    excerpt(main.unwrap_or_default(), 100)
}
