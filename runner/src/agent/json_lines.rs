//! An agent's process, which reads and writes one JSON value on each line.

use berth_sandbox::{Output, Process};
use bytes::BytesMut;
use serde_json::Value;
use tokio_util::codec::{AnyDelimiterCodec, Decoder};

/// A longer line is dropped. The control plane takes a batch of 32 MiB.
const MAX_LINE_BYTES: usize = 16 << 20;

const MAX_LOG_BYTES: usize = 4096;

pub(super) struct JsonLines {
    process: Process,
    stdout: BytesMut,
    lines: AnyDelimiterCodec,
    /// The end of its stderr, and of the lines on its stdout that are not JSON.
    log: Vec<u8>,
}

/// How a process ended.
pub(super) struct Ended {
    /// `None` if it could not start, or its machine has gone.
    pub(super) status: Option<i32>,
    pub(super) message: String,
}

impl JsonLines {
    pub(super) fn new(process: Process) -> Self {
        let lines =
            AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_LINE_BYTES);
        Self { process, stdout: BytesMut::new(), lines, log: Vec::new() }
    }

    pub(super) fn write(&self, record: &Value) {
        // A line with images can be longer than a request to the guest may be.
        for part in format!("{record}\n").as_bytes().chunks(1 << 20) {
            self.process.write(part.to_vec());
        }
    }

    /// Reads the next piece of output, and returns the records that it completes. `title` names the
    /// agent. Cancelling this loses nothing.
    pub(super) async fn read(&mut self, title: &str) -> Result<Vec<Value>, Ended> {
        match self.process.next().await {
            Ok(Output::Stdout(bytes)) => self.stdout.extend_from_slice(&bytes),
            Ok(Output::Stderr(bytes)) => self.keep(&bytes),
            Ok(Output::Exited(status)) => {
                let message = self.explain(&format!("{title} exited with status {status}"));
                return Err(Ended { status: Some(status), message });
            }
            Err(error) => return Err(Ended { status: None, message: error.to_string() }),
        }
        let mut records = Vec::new();
        while let Some(line) = self.lines.decode(&mut self.stdout).transpose() {
            let Ok(line) = line else { continue };
            match serde_json::from_slice(&line) {
                Ok(record) => records.push(record),
                Err(_) => {
                    self.keep(&line);
                    self.keep(b"\n");
                }
            }
        }
        Ok(records)
    }

    /// `problem`, followed by the last things that the process printed for a person to read.
    pub(super) fn explain(&self, problem: &str) -> String {
        match String::from_utf8_lossy(&self.log).trim() {
            "" => problem.to_owned(),
            log => format!("{problem}: {log}"),
        }
    }

    pub(super) fn kill(self) {
        self.process.kill();
    }

    fn keep(&mut self, bytes: &[u8]) {
        self.log.extend(&bytes[bytes.len().saturating_sub(MAX_LOG_BYTES)..]);
        self.log.drain(..self.log.len().saturating_sub(MAX_LOG_BYTES));
    }
}
