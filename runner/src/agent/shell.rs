//! The `shell` agent: each message is a bash script.

use std::time::Duration;

use berth_protocol::event::{Event, TurnOutcome};
use berth_protocol::session::Answer;
use berth_sandbox::{Output, Process, SCRATCH_DIR};
use tokio::time::{Instant, sleep_until};

use super::Agent;
use crate::machine::Machine;
use crate::script::Transcript;

/// How long a command has to end by itself after an interrupt.
const INTERRUPT_GRACE: Duration = Duration::from_secs(3);

/// The status of a turn that berth could not run.
const NOT_RUN: i32 = 125;

pub(crate) struct Shell<'a> {
    machine: &'a Machine,
    running: Option<Running>,
    finished: Option<TurnOutcome>,
}

struct Running {
    turn: u32,
    process: Process,
    transcript: Transcript,
    kill_at: Option<Instant>,
}

impl<'a> Shell<'a> {
    pub(crate) fn new(machine: &'a Machine) -> Self {
        Self { machine, running: None, finished: None }
    }
}

impl Agent for Shell<'_> {
    fn begin(&mut self, turn: u32, text: String) {
        // A file, because a message may be longer than an argument can be.
        let path = format!("{SCRATCH_DIR}/message");
        let mut command = self.machine.command(["bash", &path]);
        command.files.push((path, berth_protocol::clean_text(&text).into()));
        self.running = Some(Running {
            turn,
            process: self.machine.sandbox.spawn(command),
            transcript: Transcript::default(),
            kill_at: None,
        });
    }

    fn interrupt(&mut self) {
        if let Some(running) = &mut self.running {
            running.process.interrupt();
            running.kill_at.get_or_insert(Instant::now() + INTERRUPT_GRACE);
        }
    }

    /// The shell asks nothing, so the control plane accepts no answer for it.
    fn answer(&mut self, _: Answer) {}

    async fn next(&mut self) -> Event {
        loop {
            if let Some(outcome) = self.finished.take() {
                return Event::TurnFinished(outcome);
            }
            let Some(Running { turn, process, transcript, kill_at }) = &mut self.running else {
                return std::future::pending().await;
            };
            let output = tokio::select! {
                output = process.next() => output,
                () = sleep_until(kill_at.unwrap_or_else(Instant::now)), if kill_at.is_some() => {
                    process.kill();
                    *kill_at = None;
                    continue;
                }
            };
            let (bytes, ending) = match output {
                Ok(Output::Stdout(bytes) | Output::Stderr(bytes)) => (bytes, None),
                Ok(Output::Exited(status)) => (Default::default(), Some((status, None))),
                Err(error) => (Default::default(), Some((NOT_RUN, Some(error.to_string())))),
            };
            let text = transcript.text(&bytes, ending.is_some());
            if let Some((exit_code, error)) = ending {
                self.finished = Some(TurnOutcome { turn: *turn, exit_code, error, ..TurnOutcome::default() });
                self.running = None;
            }
            if !text.is_empty() {
                return Event::Output { text };
            }
        }
    }
}
