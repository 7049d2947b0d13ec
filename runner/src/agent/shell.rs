//! The `shell` agent: each message is a bash script.

mod output;

use std::time::Duration;

use berth_protocol::attachment::FOLDER_VARIABLE;
use berth_protocol::event::{Event, TurnOutcome};
use berth_protocol::session::Answer;
use berth_protocol::trigger::TEXT_VARIABLE;
use berth_protocol::{Binary, ErrorCode};
use berth_sandbox::{Output, Process};
use futures_util::future::select_all;
use tokio::time::{Instant, sleep_until};

use self::output::ShellOutput;
use super::{Agent, AgentStatus, Message};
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
    decoder: ShellOutput,
    is_interrupted: bool,
    kill_at: Option<Instant>,
}

impl<'a> Shell<'a> {
    pub(crate) fn new(machine: &'a Machine) -> Self {
        Self { machine, running: None, finished: None, jobs: Vec::new() }
    }
}

impl Agent for Shell<'_> {
    const HAS_MODEL: bool = false;

    fn start_turn(&mut self, turn: u32, Message { text, data, stdin, attached, .. }: Message) {
        // A file, because a message may be longer than an argument can be.
        let path = format!("{}/message", self.machine.paths.scratch);
        let mut command = self.machine.user_command(["bash", &path]);
        command.files.push((path, berth_protocol::clean_text(&text).into()));
        if let Some(Binary(bytes)) = stdin {
            let input = format!("{}/stdin", self.machine.paths.scratch);
            let redirect = ["bash", "-c", r#"exec "$@" < "$0""#, &input].map(String::from);
            command.argv = redirect.into_iter().chain(command.argv).collect();
            command.files.push((input, bytes));
        }
        if let Some(data) = data {
            let path = format!("{}/trigger", self.machine.paths.scratch);
            command.variables.insert(TEXT_VARIABLE.into(), path.clone());
            command.files.push((path, data.into()));
        }
        command.variables.extend(attached.map(|it| (FOLDER_VARIABLE.into(), it.folder)));
        self.running = Some(Running {
            turn,
            process: self.machine.spawn(command),
            decoder: ShellOutput::default(),
            is_interrupted: false,
            kill_at: None,
        });
    }

    fn interrupt(&mut self) {
        if let Some(running) = &mut self.running {
            running.process.interrupt();
            running.is_interrupted = true;
            running.kill_at.get_or_insert(Instant::now() + INTERRUPT_GRACE);
        }
    }

    /// The shell asks nothing, so the control plane accepts no answer for it.
    fn answer(&mut self, _: Answer) {}

    fn status(&self) -> AgentStatus {
        let has_jobs = !self.jobs.is_empty();
        AgentStatus { is_working: has_jobs, has_jobs, ..AgentStatus::default() }
    }

    async fn next(&mut self) -> Option<Event> {
        loop {
            if let Some(outcome) = self.finished.take() {
                return Some(Event::TurnFinished(outcome));
            }
            let Some(Running { turn, process, decoder, is_interrupted, kill_at }) =
                &mut self.running
            else {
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
            let (bytes, status) = match output {
                Ok(Output::Stdout(bytes) | Output::Stderr(bytes)) => (bytes, None),
                Ok(Output::Exited(status)) => (Default::default(), Some(Ok(status))),
                Err(error) => (Default::default(), Some(Err(error.to_string()))),
            };
            let event = decoder.event(&bytes, status.is_some());
            if let Some(status) = status {
                self.finished = Some(outcome(*turn, status, decoder.corruption(), *is_interrupted));
                let job = self.running.take().map(|running| running.process);
                self.jobs.extend(job.filter(|job| job.has_background_processes()));
            }
            if event.is_some() {
                return event;
            }
        }
    }
}

/// `status` is an error if the machine lost the command. `corruption` says why its output is wrong.
fn outcome(
    turn: u32,
    status: Result<i32, String>,
    corruption: Option<&str>,
    is_interrupted: bool,
) -> TurnOutcome {
    let (exit_code, code, error) = match (status, corruption) {
        (Err(error), _) => (TurnOutcome::BERTH_FAILED, Some(ErrorCode::SandboxFailed), Some(error)),
        (Ok(0), Some(cause)) => {
            (TurnOutcome::BERTH_FAILED, Some(ErrorCode::LogLimitReached), Some(cause.into()))
        }
        (Ok(0), None) => (0, None, None),
        (Ok(status), _) if is_interrupted => (status, Some(ErrorCode::Interrupted), None),
        (Ok(status), _) => (status, Some(ErrorCode::CommandFailed), None),
    };
    TurnOutcome { turn, exit_code, code, error, ..TurnOutcome::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_command_keeps_its_status_and_gets_a_code() {
        let ended = |status, corruption, is_interrupted| {
            let outcome = outcome(1, status, corruption, is_interrupted);
            (outcome.exit_code, outcome.code)
        };
        assert_eq!(ended(Ok(0), None, true), (0, None));
        assert_eq!(ended(Ok(7), None, false), (7, Some(ErrorCode::CommandFailed)));
        assert_eq!(ended(Ok(130), None, true), (130, Some(ErrorCode::Interrupted)));
        assert_eq!(ended(Ok(0), Some("cut"), false), (125, Some(ErrorCode::LogLimitReached)));
        assert_eq!(ended(Err("gone".into()), None, false), (125, Some(ErrorCode::SandboxFailed)));
    }
}
