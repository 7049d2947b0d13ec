//! The `shell` agent: each message is a bash script.

use std::time::Duration;

use berth_protocol::Binary;
use berth_protocol::event::{Event, TurnOutcome};
use berth_protocol::session::Answer;
use berth_protocol::trigger::TEXT_VARIABLE;
use berth_sandbox::{Output, Process};
use futures_util::future::select_all;
use tokio::time::{Instant, sleep_until};

use super::shell_output::ShellOutput;
use super::{Agent, Message, NOT_RUN};
use crate::machine::Machine;

/// How long a command has to end by itself after an interrupt.
const INTERRUPT_GRACE: Duration = Duration::from_secs(3);

pub(crate) struct Shell<'a> {
    machine: &'a Machine,
    running: Option<Running>,
    finished: Option<TurnOutcome>,
    /// Earlier turns that may have left jobs in the background.
    jobs: Vec<Process>,
}

struct Running {
    turn: u32,
    process: Process,
    transcript: ShellOutput,
    kill_at: Option<Instant>,
}

impl<'a> Shell<'a> {
    pub(crate) fn new(machine: &'a Machine) -> Self {
        Self { machine, running: None, finished: None, jobs: Vec::new() }
    }
}

impl Agent for Shell<'_> {
    const HAS_MODEL: bool = false;

    fn begin(&mut self, turn: u32, Message { text, data, stdin, .. }: Message) {
        // A file, because a message may be longer than an argument can be.
        let path = format!("{}/message", self.machine.places.scratch);
        let mut command = self.machine.command(["bash", &path]);
        command.files.push((path, berth_protocol::clean_text(&text).into()));
        if let Some(Binary(bytes)) = stdin {
            let input = format!("{}/stdin", self.machine.places.scratch);
            let redirect = ["bash", "-c", r#"exec "$@" < "$0""#, &input].map(String::from);
            command.argv = redirect.into_iter().chain(command.argv).collect();
            command.files.push((input, bytes));
        }
        if let Some(data) = data {
            let path = format!("{}/trigger", self.machine.places.scratch);
            command.variables.insert(TEXT_VARIABLE.into(), path.clone());
            command.files.push((path, data.into()));
        }
        self.running = Some(Running {
            turn,
            process: self.machine.spawn(command),
            transcript: ShellOutput::default(),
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

    fn is_working(&self) -> bool {
        self.has_jobs()
    }

    fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }

    async fn next(&mut self) -> Option<Event> {
        loop {
            if let Some(outcome) = self.finished.take() {
                return Some(Event::TurnFinished(outcome));
            }
            let Some(Running { turn, process, transcript, kill_at }) = &mut self.running else {
                if self.jobs.is_empty() {
                    return std::future::pending().await;
                }
                let (_, at, _) =
                    select_all(self.jobs.iter_mut().map(|job| Box::pin(job.group_ended()))).await;
                self.jobs.swap_remove(at);
                return None;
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
            let event = transcript.event(&bytes, ending.is_some());
            if let Some((exit_code, error)) = ending {
                let (exit_code, error) = match transcript.corruption() {
                    Some(cause) if exit_code == 0 => (NOT_RUN, Some(cause.into())),
                    _ => (exit_code, error),
                };
                self.finished =
                    Some(TurnOutcome { turn: *turn, exit_code, error, ..TurnOutcome::default() });
                let job = self.running.take().map(|running| running.process);
                self.jobs.extend(job.filter(|job| job.has_left_others()));
            }
            if event.is_some() {
                return event;
            }
        }
    }
}
