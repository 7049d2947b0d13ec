//! Showing a session as it happens. The reply goes to stdout, and all else to stderr.

use berth_protocol::Failure;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use berth_protocol::SessionId;
use berth_protocol::client::Client;
use berth_protocol::event::{Event, StoredEvent};
use berth_protocol::session::{Step, StepName, StepStatus};
use console::style;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader, Lines, Stdin};

use crate::activity::Activity;
use crate::ask::{self, OpenPrompts};
use crate::editor::Editor;
use crate::follow::Follower;
use crate::output::{self, Format, excerpt, plain};

#[derive(Clone, Copy, Default, PartialEq, clap::Args)]
pub(crate) struct Verbosity {
    /// Show the output of the start steps and of tools
    #[arg(short, long)]
    verbose: bool,
}

pub(crate) struct View<'a> {
    client: &'a Client,
    id: &'a SessionId,
    follower: Follower<'a>,
    format: Format,
    verbose: bool,
    bar: Option<ProgressBar>,
    /// Whether the terminal's cursor is after text that has no line end yet.
    mid_line: bool,
    /// The same for a pipe, whose reader may be writing to the terminal.
    pipe_mid_line: bool,
    activity: Activity,
    /// When the activity line is next drawn.
    next_frame: Instant,
    prompts: OpenPrompts,
    /// The user's lines, if they can be asked.
    stdin: Option<Input>,
    cued: Option<String>,
}

enum Input {
    Plain(Lines<BufReader<Stdin>>),
    Edited(Box<Editor>),
}

impl Input {
    async fn line(&mut self) -> Result<Option<String>> {
        match self {
            Self::Plain(lines) => Ok(lines.next_line().await?),
            Self::Edited(editor) => editor.line().await,
        }
    }
}

pub(crate) enum Happening {
    Event(Box<StoredEvent>),
    /// A line that answers no prompt. `None` is the end of the input.
    Line(Option<String>),
}

impl<'a> View<'a> {
    pub(crate) fn new(
        client: &'a Client,
        id: &'a SessionId,
        after: u64,
        format: Format,
        verbosity: Verbosity,
    ) -> Self {
        let follower = Follower::new(client, id, after);
        let (verbose, prompts) = (verbosity.verbose, OpenPrompts::default());
        Self {
            client,
            id,
            follower,
            format,
            verbose,
            bar: None,
            mid_line: false,
            pipe_mid_line: false,
            activity: Activity::default(),
            next_frame: Instant::now(),
            prompts,
            stdin: None,
            cued: None,
        }
    }

    /// Takes answers, and any other lines that are asked for, from stdin.
    pub(crate) fn read_stdin(&mut self) {
        self.stdin = Some(Input::Plain(BufReader::new(tokio::io::stdin()).lines()));
    }

    /// The same on a terminal, with line editing and history.
    pub(crate) fn edit_lines(&mut self) -> Result<()> {
        self.stdin = Some(Input::Edited(Editor::new()?.into()));
        Ok(())
    }

    /// Adds a line to the history.
    pub(crate) fn remember(&mut self, line: &str) {
        if let Some(editor) = self.editor() {
            editor.remember(line);
        }
    }

    fn editor(&mut self) -> Option<&mut Editor> {
        match &mut self.stdin {
            Some(Input::Edited(editor)) => Some(editor),
            _ => None,
        }
    }

    /// The next event, not yet shown. Open prompts are put to the user meanwhile.
    pub(crate) async fn next_event(&mut self) -> Result<StoredEvent> {
        loop {
            if let Happening::Event(event) = self.next(None).await? {
                return Ok(*event);
            }
        }
    }

    /// The next event of the past, whose prompts may since have been answered.
    pub(crate) async fn replay(&mut self) -> Result<StoredEvent> {
        let stored = self.follower.next().await?;
        let age = jiff::Timestamp::now().duration_since(stored.time).try_into().unwrap_or_default();
        self.activity
            .observe(&stored.event, Instant::now().checked_sub(age).unwrap_or_else(Instant::now));
        self.prompts.observe(&stored.event);
        Ok(stored)
    }

    /// With a `cue`, also waits for a line of the user's own.
    pub(crate) async fn next(&mut self, cue: Option<&str>) -> Result<Happening> {
        loop {
            let cue =
                self.prompts.cue().or(cue.map(str::to_owned)).filter(|_| self.stdin.is_some());
            self.ask_for_line(cue)?;
            // An editor's read goes on when another client starts a turn.
            let is_reading =
                self.cued.is_some() || self.editor().is_some_and(|editor| editor.is_reading());
            let has_room =
                self.cued.is_none() && !self.mid_line && !self.pipe_mid_line && self.bar.is_none();
            let is_animated = has_room
                && self.activity.is_running()
                && self.prompts.cue().is_none()
                && std::io::stderr().is_terminal();
            let line = {
                // Kept across frames, or a slow reconnection would start again at each.
                let mut event = std::pin::pin!(self.follower.next());
                loop {
                    tokio::select! {
                        biased;
                        Some(line) = async { Some(self.stdin.as_mut()?.line().await) }, if is_reading => break line?,
                        () = tokio::time::sleep_until(self.next_frame.into()), if is_animated => {
                            self.activity.tick();
                            self.next_frame = Instant::now() + self.activity.frame_delay();
                        }
                        stored = &mut event => {
                            let stored = stored?;
                            if !self.activity.is_running() {
                                self.next_frame = Instant::now() + self.activity.frame_delay();
                            }
                            self.activity.observe(&stored.event, Instant::now());
                            self.prompts.observe(&stored.event);
                            return Ok(Happening::Event(Box::new(stored)));
                        }
                    }
                }
            };
            (self.cued, self.mid_line) = (None, self.mid_line && line.is_none());
            match line {
                Some(line) if self.prompts.cue().is_some() => {
                    if let Some(answer) = self.prompts.take_line(&line)
                        && let Err(error) = self.client.answer(self.id, &answer).await
                    {
                        self.warn(&error.to_string());
                    }
                }
                Some(line) => return Ok(Happening::Line(Some(line))),
                None => {
                    self.stdin = None;
                    return Ok(Happening::Line(None));
                }
            }
        }
    }

    fn ask_for_line(&mut self, cue: Option<String>) -> Result<()> {
        let new = cue.clone().filter(|_| cue != self.cued && std::io::stdin().is_terminal());
        if let Some(text) = new {
            self.clear_status();
            self.end_line();
            if self.editor().is_none() {
                write!(std::io::stderr(), "{}", style(text).for_stderr().bold())?;
                self.mid_line = true;
            } else if self.prompts.cue().is_some() {
                self.note(style(text).for_stderr().bold());
            }
        }
        self.cued = cue;
        if self.cued.is_some() && self.editor().is_some() {
            self.end_line();
            self.editor().map(Editor::show).transpose()?;
        }
        Ok(())
    }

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
                self.note(dim(plain(text.strip_suffix('\n').unwrap_or(text))))
            }
            Event::StepOutput { text, .. } => {
                let last = text.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
                self.bar
                    .iter()
                    .filter(|bar| bar.length().is_none())
                    .for_each(|bar| bar.set_message(excerpt(last, 200)));
            }
            Event::StepFinished(step) => self.end_step(step),
            Event::Output { text, bytes } if self.format == Format::Text => {
                self.write(bytes.as_ref().map_or(text.as_bytes(), |bytes| &bytes.0))?
            }
            Event::ToolUse { tool, input, .. } => {
                self.note(dim(format!("● {} {}", plain(tool), tool_summary(input))))
            }
            Event::ToolResult { text, .. } if self.verbose => {
                self.note(dim(plain(text.trim_end())))
            }
            Event::ToolResult { text, is_error: true, .. } => {
                self.note(dim(format!("  failed: {}", excerpt(text, 120))))
            }
            Event::Prompt(prompt) => {
                self.note(style(ask::describe(prompt)).for_stderr().cyan());
                if self.stdin.is_none() {
                    self.note(format!(
                        "Answer with: berth session answer {} --allow | --deny | --reply TEXT",
                        self.id
                    ));
                }
            }
            Event::EgressDenied { message, .. } => self.warn(&format!("Refused: {message}")),
            Event::Notice { message } | Event::CheckpointFailed(Failure { message, .. }) => {
                self.warn(message)
            }
            Event::LimitReached(Failure { message, .. }) => {
                self.warn(&format!("Stopping: {message}"))
            }
            Event::AutoFix { message, .. } => self.note(plain(message)),
            Event::GitOutput { text } => {
                self.note(dim(plain(text.strip_suffix('\n').unwrap_or(text))))
            }
            Event::PullRequest { url, .. } => self.note(format!("Pull request: {}", plain(url))),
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
    fn clear_status(&mut self) {
        self.activity.hide();
        self.next_frame = Instant::now() + self.activity.frame_delay();
        if let Some(editor) = self.editor() {
            editor.hide();
        }
    }

    pub(crate) fn warn(&mut self, message: &str) {
        self.note(style(plain(message)).for_stderr().yellow());
    }

    pub(crate) fn note(&mut self, line: impl std::fmt::Display) {
        self.clear_status();
        self.end_line();
        self.pipe_mid_line = false;
        match &self.bar {
            Some(bar) => bar.suspend(|| output::note(line)),
            None => output::note(line),
        }
    }

    fn end_line(&mut self) {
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
                percent.map_or_else(|| bar.unset_length(), |_| bar.set_length(100));
                bar.set_position(percent.unwrap_or(0).into());
                bar.set_style(bar_style(percent.is_some()));
                bar.set_message(excerpt(label, 200));
            }
            // The image is the one step that is slow with no script of the user's to blame.
            (None, None) if name == StepName::Image || self.verbose => {
                self.note(format!("{name}: {}", plain(label)))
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

fn bar_style(measured: bool) -> ProgressStyle {
    let template = match measured {
        true => {
            "{spinner:.cyan} {prefix:8} {elapsed:>3} {bar:24.cyan} {percent:>3}% {wide_msg:.dim}"
        }
        false => "{spinner:.cyan} {prefix:8} {elapsed:>3} {wide_msg:.dim}",
    };
    ProgressStyle::with_template(template).expect("the templates are valid")
}

/// The part of a tool's input that says most about it.
pub(crate) fn tool_summary(input: &Value) -> String {
    let main = ["command", "file_path", "pattern", "url", "query", "skill", "description"]
        .into_iter()
        .find_map(|key| input[key].as_str());
    excerpt(main.unwrap_or_default(), 100)
}
