//! Showing a live session, and reading the user's answers and messages meanwhile.
//!
//! The agent's reply goes to stdout, and everything else to stderr. This file waits for events and
//! input, and `render` draws the events.

mod activity;
mod editor;
mod render;

use std::io::{IsTerminal, Write};
use std::time::Instant;

use anyhow::Result;
use berth_protocol::SessionId;
use berth_protocol::client::Client;
use berth_protocol::event::StoredEvent;
use console::style;
use indicatif::ProgressBar;
use tokio::io::{AsyncBufReadExt, BufReader, Lines, Stdin};

use self::activity::Activity;
use self::editor::Editor;
pub(crate) use self::render::tool_summary;
use crate::follow::Follower;
use crate::output::Format;
use crate::prompts::OpenPrompts;

#[derive(Clone, Copy, Default, PartialEq, clap::Args)]
pub(crate) struct Verbosity {
    /// Show the full output of the start-up steps and of the agent's tools
    #[arg(short, long)]
    verbose: bool,
}

/// A live view of one session.
pub(crate) struct View<'a> {
    client: &'a Client,
    id: &'a SessionId,
    follower: Follower<'a>,
    format: Format,
    verbose: bool,
    bar: Option<ProgressBar>,
    /// Whether the last text on the terminal has no line end yet.
    mid_line: bool,
    /// The same for a pipe, whose reader may be writing to the terminal.
    pipe_mid_line: bool,
    activity: Activity,
    /// When the activity line is next drawn.
    next_frame: Instant,
    prompts: OpenPrompts,
    /// Where the user's lines come from. `None` if stdin is not read.
    stdin: Option<Input>,
    /// The input prompt that is on the screen.
    shown_prompt: Option<String>,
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

/// What [`View::next`] waited for.
pub(crate) enum Update {
    Event(Box<StoredEvent>),
    /// A line that is not an answer to the agent's prompt. `None` is the end of the input.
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

        Self {
            client,
            id,
            follower,
            format,
            verbose: verbosity.verbose,
            bar: None,
            mid_line: false,
            pipe_mid_line: false,
            activity: Activity::default(),
            next_frame: Instant::now(),
            prompts: OpenPrompts::default(),
            stdin: None,
            shown_prompt: None,
        }
    }

    /// Reads answers and messages from stdin.
    pub(crate) fn read_stdin(&mut self) {
        self.stdin = Some(Input::Plain(BufReader::new(tokio::io::stdin()).lines()));
    }

    /// Reads answers and messages from a terminal, with line editing and history.
    pub(crate) fn edit_lines(&mut self) -> Result<()> {
        self.stdin = Some(Input::Edited(Editor::new()?.into()));
        Ok(())
    }

    /// Adds a line to the history.
    pub(crate) fn add_to_history(&mut self, line: &str) {
        if let Some(editor) = self.editor() {
            editor.add_to_history(line);
        }
    }

    fn editor(&mut self) -> Option<&mut Editor> {
        match &mut self.stdin {
            Some(Input::Edited(editor)) => Some(editor),
            _ => None,
        }
    }

    /// Waits for the next event, without showing it. Meanwhile the user can answer open prompts.
    pub(crate) async fn next_event(&mut self) -> Result<StoredEvent> {
        loop {
            if let Update::Event(event) = self.next(None).await? {
                return Ok(*event);
            }
        }
    }

    /// Reads the next past event. It asks the user nothing, because a later event may answer a
    /// prompt.
    pub(crate) async fn replay(&mut self) -> Result<StoredEvent> {
        let stored = self.follower.next().await?;
        let age = jiff::Timestamp::now().duration_since(stored.time).try_into().unwrap_or_default();
        self.activity
            .observe(&stored.event, Instant::now().checked_sub(age).unwrap_or_else(Instant::now));
        self.prompts.observe(&stored.event);
        Ok(stored)
    }

    /// Waits for the next event. With an `input_prompt`, it also waits for a line from the user.
    pub(crate) async fn next(&mut self, input_prompt: Option<&str>) -> Result<Update> {
        loop {
            let input_prompt = self
                .prompts
                .input_prompt()
                .or(input_prompt.map(str::to_owned))
                .filter(|_| self.stdin.is_some());
            self.ask_for_line(input_prompt)?;
            // The editor keeps reading even when another client starts a turn.
            let is_reading = self.shown_prompt.is_some()
                || self.editor().is_some_and(|editor| editor.is_reading());
            let has_room = self.shown_prompt.is_none()
                && !self.mid_line
                && !self.pipe_mid_line
                && self.bar.is_none();
            let is_animated = has_room
                && self.activity.is_running()
                && self.prompts.input_prompt().is_none()
                && std::io::stderr().is_terminal();
            let line = {
                // Created outside the loop, or each frame would restart a slow reconnection.
                let mut event = std::pin::pin!(self.follower.next());
                loop {
                    let next_line = async { Some(self.stdin.as_mut()?.line().await) };
                    tokio::select! {
                        biased;
                        Some(line) = next_line, if is_reading => break line?,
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
                            return Ok(Update::Event(Box::new(stored)));
                        }
                    }
                }
            };
            self.shown_prompt = None;
            self.mid_line &= line.is_none();
            match line {
                Some(line) if self.prompts.input_prompt().is_some() => {
                    if let Some(answer) = self.prompts.take_line(&line)
                        && let Err(error) = self.client.answer(self.id, &answer).await
                    {
                        self.warn(&error.to_string());
                    }
                }
                Some(line) => return Ok(Update::Line(Some(line))),
                None => {
                    self.stdin = None;
                    return Ok(Update::Line(None));
                }
            }
        }
    }

    fn ask_for_line(&mut self, input_prompt: Option<String>) -> Result<()> {
        let new = input_prompt
            .clone()
            .filter(|_| input_prompt != self.shown_prompt && std::io::stdin().is_terminal());
        if let Some(text) = new {
            self.clear_status();
            self.end_line();
            if self.editor().is_none() {
                write!(std::io::stderr(), "{}", style(text).for_stderr().bold())?;
                self.mid_line = true;
            } else if self.prompts.input_prompt().is_some() {
                self.note(style(text).for_stderr().bold());
            }
        }
        self.shown_prompt = input_prompt;
        if self.shown_prompt.is_some() && self.editor().is_some() {
            self.end_line();
            self.editor().map(Editor::show).transpose()?;
        }
        Ok(())
    }
}
