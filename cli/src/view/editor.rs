//! Reading lines from a terminal with editing and history, while a session's events arrive.

use std::io::Write;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use rustyline::error::ReadlineError;
use rustyline::history::MemHistory;
use rustyline::{Behavior, Config};
use tokio::task::JoinHandle;

const PROMPT: &str = "> ";
const ERASE_LINE: &str = "\r\x1b[K";
const END_BRACKETED_PASTE: &str = "\x1b[?2004l";

type Readline = rustyline::Editor<Draft, MemHistory>;

/// A line editor. A read blocks a thread and cannot be cancelled, so the input line is erased while
/// other output is printed, and then redrawn.
pub(super) struct Editor {
    /// Absent during a read.
    readline: Option<Readline>,
    reading: Option<JoinHandle<(Readline, rustyline::Result<String>)>>,
    /// Lines to add to the history before the next read.
    history: Vec<String>,
    draft: Draft,
    is_hidden: bool,
    modes: Termios,
}

impl Editor {
    pub(super) fn new() -> Result<Self> {
        let config = Config::builder().behavior(Behavior::PreferTerm).build();
        let mut readline = Readline::with_history(config, MemHistory::new())?;
        let draft = Draft::default();
        readline.set_helper(Some(draft.clone()));
        let modes = tcgetattr(std::io::stdin())?;
        Ok(Self {
            readline: Some(readline),
            reading: None,
            history: Vec::new(),
            draft,
            is_hidden: false,
            modes,
        })
    }

    pub(super) fn add_to_history(&mut self, line: &str) {
        self.history.push(crate::output::sanitize(line));
    }

    pub(super) fn is_reading(&self) -> bool {
        self.reading.is_some()
    }

    /// Shows the prompt, and begins a read if there is none.
    pub(super) fn show(&mut self) -> Result<()> {
        if let Some(mut readline) = self.readline.take() {
            for line in self.history.drain(..) {
                readline.add_history_entry(line)?;
            }
            self.draft.set("");
            self.reading = Some(tokio::task::spawn_blocking(move || {
                let line = readline.readline(PROMPT);
                (readline, line)
            }));
        } else if self.is_hidden {
            write!(std::io::stderr(), "{ERASE_LINE}{PROMPT}{}", self.draft.get())?;
        }
        self.is_hidden = false;
        Ok(())
    }

    /// Clears the prompt's line for other output.
    pub(super) fn hide(&mut self) {
        if self.is_reading() && !std::mem::replace(&mut self.is_hidden, true) {
            let _ = write!(std::io::stderr(), "{ERASE_LINE}");
        }
    }

    /// Waits for a line. `None` means Ctrl-D. It is cancel safe.
    pub(super) async fn line(&mut self) -> Result<Option<String>> {
        let Some(reading) = &mut self.reading else { return std::future::pending().await };
        let (readline, line) = reading.await?;
        self.readline = Some(readline);
        self.reading = None;
        match line {
            Ok(line) => Ok(Some(line)),
            // As in a shell, Ctrl-C discards what was typed.
            Err(ReadlineError::Interrupted) if !self.draft.get().is_empty() => {
                Ok(Some(String::new()))
            }
            Err(ReadlineError::Interrupted | ReadlineError::Eof) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        if self.is_reading() {
            self.hide();
            let _ = write!(std::io::stderr(), "{END_BRACKETED_PASTE}");
            let _ = tcsetattr(std::io::stdin(), OptionalActions::Now, &self.modes);
        }
    }
}

/// The line as typed so far. rustyline passes it to its hinter after each change.
#[derive(Clone, Default)]
struct Draft(Arc<Mutex<String>>);

impl Draft {
    fn get(&self) -> String {
        self.0.lock().expect("nothing panics while this is locked").clone()
    }

    fn set(&self, line: &str) {
        line.clone_into(&mut self.0.lock().expect("nothing panics while this is locked"));
    }
}

impl rustyline::hint::Hinter for Draft {
    type Hint = String;

    fn hint(&self, line: &str, _: usize, _: &rustyline::Context<'_>) -> Option<String> {
        self.set(line);
        None
    }
}

impl rustyline::completion::Completer for Draft {
    type Candidate = String;
}

impl rustyline::highlight::Highlighter for Draft {}
impl rustyline::validate::Validator for Draft {}
impl rustyline::Helper for Draft {}
