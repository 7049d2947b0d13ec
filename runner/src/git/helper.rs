//! Running `berth-work`, the git helper. It runs in the session's machine, so its reports are
//! untrusted.

use std::time::Duration;

use berth_protocol::event::Event;
use berth_protocol::limits;
use berth_sandbox::{Command, Output, Process};
use berth_work::{Checkout, Operation, Report, Request};
use bytes::BytesMut;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tokio_util::codec::{AnyDelimiterCodec, Decoder};

use crate::error::{Result, RunnerError};
use crate::machine::Machine;
use crate::script::OutputDecoder;
use crate::session::Session;

const MAX_EXPORT_BYTES: usize = 1 << 30;
const MAX_REPORT_BYTES: usize = 256 << 10;
const MAX_REPORTS: usize = 200;

/// How long git has to remove its locks after an interrupt.
const INTERRUPT_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(crate) struct GitHelper<'a> {
    pub(crate) session: &'a Session<'a>,
    pub(crate) machine: &'a Machine,
}

impl GitHelper<'_> {
    fn request(&self, operation: Operation) -> Request {
        let (session, plan) = (self.session, self.session.plan);
        let settings = &self.machine.settings;
        let checkout = |(index, directory): (usize, &String)| {
            let repository = index.checked_sub(plan.upload.iter().len());
            Checkout {
                directory: directory.clone(),
                repository,
                url: repository
                    .filter(|_| !settings.has_checkout_hook)
                    .map(|index| settings.remotes[index].url.clone()),
                base: session.pull_request_options().base.filter(|_| index == 0),
            }
        };
        let mut checkouts =
            Vec::from_iter(self.machine.paths.directories.iter().enumerate().map(checkout));
        for (index, added) in self.machine.added_checkouts().iter().enumerate() {
            checkouts.push(Checkout {
                directory: added.directory.clone(),
                repository: Some(settings.remotes.len() + index),
                url: (!settings.has_checkout_hook).then(|| added.url.clone()),
                base: session.pull_request_options().base.filter(|_| checkouts.is_empty()),
            });
        }
        let id = session.id().to_string();
        Request {
            program: settings.git_helper.clone(),
            session: id,
            branch: plan.branch.clone(),
            checkouts,
            operation,
        }
    }

    /// For an operation that reports nothing.
    pub(crate) async fn record(&self, operation: Operation) -> Result<()> {
        self.send_record(self.request(operation)).await
    }

    /// [`Operation::AfterCheckout`] for one checkout. In the others, what is uncommitted is work.
    pub(crate) async fn record_new_checkout(&self, directory: &str) -> Result<()> {
        let checkouts = vec![Checkout { directory: directory.into(), ..Checkout::default() }];
        self.send_record(Request { checkouts, ..self.request(Operation::AfterCheckout) }).await
    }

    async fn send_record(&self, request: Request) -> Result<()> {
        let (limit, never) = (self.session.script_timeout(), std::future::pending());
        let outcome = self.send(request, limit, &mut tokio::io::sink(), never).await;
        outcome.map(drop).map_err(|error| {
            RunnerError::new(format!("cannot record what is in the checkouts: {error}"))
        })
    }

    /// Returns the messages of the problems that the operation reports.
    pub(crate) async fn find_problems(
        &self,
        operation: Operation,
        limit: Duration,
    ) -> Result<Vec<String>> {
        let reports =
            self.run(operation, limit, &mut tokio::io::sink(), std::future::pending()).await?;
        let message = |report| match report {
            Report::Problem(problem) => Some(problem.message),
            _ => None,
        };
        Ok(reports.into_iter().filter_map(message).collect())
    }

    /// An export goes to `out`, and the output of git's hooks to the session's log. It returns the
    /// other reports.
    pub(crate) async fn run(
        &self,
        operation: Operation,
        limit: Duration,
        out: &mut (impl AsyncWrite + Unpin),
        interrupted: impl Future<Output = ()>,
    ) -> Result<Vec<Report>> {
        self.send(self.request(operation), limit, out, interrupted).await
    }

    async fn send(
        &self,
        request: Request,
        limit: Duration,
        out: &mut (impl AsyncWrite + Unpin),
        interrupted: impl Future<Output = ()>,
    ) -> Result<Vec<Report>> {
        if request.checkouts.is_empty() {
            return Ok(Vec::new());
        }
        let mut command = self.machine.command(&request.program);
        command.argv.push(serde_json::json!(request).to_string());
        let mut process = self.machine.spawn(Command { piped: true, ..command });
        let error = tokio::select! {
            outcome = timeout(limit, self.read_output(&mut process, out)) => match outcome {
                Ok(Ok(reports)) => return Ok(reports),
                Ok(Err(error)) => {
                    process.kill();
                    return Err(error);
                }
                Err(_) => format!("it timed out after {} seconds", limit.as_secs()),
            },
            () = interrupted => "it was interrupted".to_owned(),
        };
        process.interrupt();
        let ended = async {
            while let Ok(Output::Stdout(_) | Output::Stderr(_)) = process.next().await {}
            if process.has_background_processes() {
                process.group_ended().await;
            }
        };
        let _ = timeout(INTERRUPT_GRACE, ended).await;
        process.kill();
        Err(RunnerError::new(error))
    }

    async fn read_output(
        &self,
        process: &mut Process,
        out: &mut (impl AsyncWrite + Unpin),
    ) -> Result<Vec<Report>> {
        let mut lines =
            AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_REPORT_BYTES);
        let (mut stderr, mut stderr_text, mut bytes) = (BytesMut::new(), String::new(), 0);
        let (mut reports, mut decoder) = (Vec::new(), OutputDecoder::default());
        loop {
            match process.next().await? {
                Output::Stdout(more) => {
                    bytes += more.len();
                    limits::check_size("its output", bytes, MAX_EXPORT_BYTES)?;
                    out.write_all(&more).await?;
                }
                Output::Stderr(more) => stderr.extend_from_slice(&more),
                Output::Exited(0) => return Ok(out.flush().await.map(|()| reports)?),
                Output::Exited(status) if stderr_text.is_empty() => {
                    return Err(RunnerError::new(format!(
                        "berth's helper for git exited with status {status}"
                    )));
                }
                Output::Exited(_) => return Err(RunnerError::new(stderr_text.trim())),
            }
            let mut text = String::new();
            while let Some(line) = lines.decode(&mut stderr).transpose() {
                let line = line.unwrap_or_default();
                match serde_json::from_slice(&line) {
                    Ok(Report::Output(more)) => text += &decoder.text(more.as_bytes(), false),
                    Ok(report) if reports.len() < MAX_REPORTS => reports.push(report),
                    Err(_) if stderr_text.len() < 4096 => {
                        stderr_text += &format!("{:.4096}\n", String::from_utf8_lossy(&line))
                    }
                    _ => {}
                }
            }
            if !text.is_empty() {
                self.session.reporter.send(Event::GitOutput { text }).await;
            }
        }
    }
}
