//! Decides which events and egress decisions are stored once a session's log is at its limit, or
//! the disk is low.
//!
//! Each turn may still store a little output, so that its owner can look around and remove files.
//! The events that start and end turns and sessions are always stored.

use berth_protocol::event::{Event, TurnOutcome};
use berth_protocol::storage::StorageLimits;
use berth_protocol::{ErrorCode, Failure};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::infra::error::{ControlError, Result};

/// How much output, as JSON, each turn may still store at a limit.
const TURN_OUTPUT_BYTES: u64 = 64 << 10;
/// Output comes in pieces. The piece that passes that size is stored too, up to this total.
const MAX_TURN_OUTPUT_BYTES: u64 = 512 << 10;
const TURN_EGRESS_RECORDS: u64 = 200;
const TURN_OTHER_BYTES: u64 = 2 << 20;

/// A log that is this far over its limit accepts no more messages.
const MAX_OVERRUN_BYTES: u64 = 256 << 20;

/// A storage limit that a session has reached.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Limit {
    Disk,
    /// `--log-limit`, in bytes.
    Log(u64),
    /// `--egress-log-limit`, in records.
    Egress(u64),
}

impl Limit {
    fn code(self) -> ErrorCode {
        match self {
            Self::Disk => ErrorCode::ServerDiskFull,
            Self::Log(_) | Self::Egress(_) => ErrorCode::LogLimitReached,
        }
    }

    fn explain(self) -> String {
        match self {
            Self::Disk => "the berth server's disk is full or nearly so. Delete sessions that you \
                           no longer need (berth session delete), or have the operator free space"
                .into(),
            Self::Log(limit) => format!(
                "the session's log has reached its limit of {}. Go on in a fork, which has a new \
                 log (berth session fork), or have the operator raise --log-limit",
                ByteSize(limit)
            ),
            Self::Egress(limit) => format!(
                "the session has reached its limit of {limit} egress records. Go on in a fork \
                 (berth session fork), or have the operator raise --egress-log-limit"
            ),
        }
    }
}

/// What to do with an event or an egress decision.
#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Store,
    Drop,
    /// Store this notice in its place.
    Notify(String),
    /// Drop it, and stop the session for this reason.
    Stop(Failure),
}

/// The size of a session's log. It is stored as JSON, so its field names must not change.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LogSize {
    /// The stored size of all the events.
    pub(crate) bytes: u64,
    turn: TurnExcess,
}

/// What the latest turn has reported while at a limit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct TurnExcess {
    output_bytes: u64,
    is_dropping_output: bool,
    egress_records: u64,
    other_bytes: u64,
    /// Why binary output was dropped, if any was.
    corruption: Option<String>,
    /// The code of `corruption`.
    corruption_code: Option<ErrorCode>,
}

fn json_bytes(event: &Event) -> u64 {
    serde_json::to_vec(event).map_or(0, |json| json.len() as u64)
}

impl LogSize {
    /// The limit that applies to events now, if any.
    pub(crate) fn reached_limit(&self, limits: &StorageLimits, is_disk_low: bool) -> Option<Limit> {
        let at_limit = (self.bytes >= limits.log_bytes).then_some(Limit::Log(limits.log_bytes));
        at_limit.or(is_disk_low.then_some(Limit::Disk))
    }

    /// Decides whether to store an event. A user's request must not be dropped, so it is refused
    /// with an error instead.
    pub(crate) fn admit(&mut self, event: &mut Event, limit: Option<Limit>) -> Result<Verdict> {
        match (&mut *event, limit) {
            (Event::TurnStarted { .. } | Event::Claimed { .. }, _) => {
                self.turn = TurnExcess::default()
            }
            (Event::TurnFinished(outcome), _) => self.report_corruption(outcome),
            (_, None) => {
                self.turn.output_bytes = 0;
                self.turn.is_dropping_output = false;
                self.turn.other_bytes = 0;
            }
            (
                Event::Message { .. } | Event::MessageEdited { .. } | Event::Export { .. },
                Some(limit),
            ) => self.admit_request(event, limit)?,
            (
                Event::Output { .. }
                | Event::StepOutput { .. }
                | Event::StepProgress { .. }
                | Event::GitOutput { .. }
                | Event::Checkpointing
                | Event::Thinking { .. }
                | Event::ToolUse { .. }
                | Event::ToolResult { .. }
                | Event::Agent { .. },
                Some(limit),
            ) => return Ok(self.admit_output(event, limit)),
            // Code in a sandbox can cause any number of these, and the session cannot go on without
            // them.
            (
                Event::Prompt(_)
                | Event::PromptWithdrawn { .. }
                | Event::ModeChanged { .. }
                | Event::BackgroundStarted
                | Event::BackgroundFinished
                | Event::BackgroundJobs { .. }
                | Event::Checkpointed { .. }
                | Event::FilesChanged { .. }
                | Event::ConnectorCall(_)
                | Event::Notice { .. },
                Some(limit),
            ) => {
                // Their rows take more than their JSON.
                self.turn.other_bytes += json_bytes(event) + 256;
                if self.turn.other_bytes > TURN_OTHER_BYTES {
                    return Ok(Verdict::Stop(Failure::new(limit.code(), limit.explain())));
                }
            }
            _ => {}
        }
        Ok(Verdict::Store)
    }

    fn admit_request(&self, event: &Event, limit: Limit) -> Result<()> {
        let is_overrun = matches!(limit, Limit::Log(max) if self.bytes - max > MAX_OVERRUN_BYTES);
        let cause = if json_bytes(event) > TURN_OUTPUT_BYTES {
            format!(
                "a message over {} is refused, because {}",
                ByteSize(TURN_OUTPUT_BYTES),
                limit.explain()
            )
        } else if is_overrun {
            limit.explain()
        } else {
            return Ok(());
        };
        Err(ControlError::new(limit.code(), cause))
    }

    fn admit_output(&mut self, event: &Event, limit: Limit) -> Verdict {
        if self.turn.output_bytes < TURN_OUTPUT_BYTES {
            self.turn.output_bytes += json_bytes(event);
            if self.turn.output_bytes <= MAX_TURN_OUTPUT_BYTES {
                return Verdict::Store;
            }
        }
        if matches!(event, Event::Output { text, bytes } if bytes.is_some() || text.contains('\0'))
        {
            self.turn.corruption.get_or_insert_with(|| limit.explain());
            self.turn.corruption_code.get_or_insert(limit.code());
        }
        if self.turn.is_dropping_output {
            return Verdict::Drop;
        }
        self.turn.is_dropping_output = true;
        Verdict::Notify(format!("Output is left out from here, because {}.", limit.explain()))
    }

    /// Fails a turn whose binary output was dropped. Someone who saves that output to a file would
    /// not see a notice.
    fn report_corruption(&mut self, outcome: &mut TurnOutcome) {
        if let Some(cause) = self.turn.corruption.take() {
            if outcome.exit_code == 0 {
                outcome.exit_code = TurnOutcome::BERTH_FAILED;
            }
            outcome
                .error
                .get_or_insert(format!("the binary output is incomplete, because {cause}"));
            outcome.code.get_or_insert(self.turn.corruption_code.take().unwrap_or_default());
        }
    }

    /// Decides whether to store an egress decision.
    pub(crate) fn admit_egress(&mut self, limit: Option<Limit>) -> Verdict {
        self.turn.egress_records = limit.map_or(0, |_| self.turn.egress_records + 1);
        match limit {
            Some(limit) if self.turn.egress_records == TURN_EGRESS_RECORDS + 1 => {
                Verdict::Notify(format!(
                    "Network rules still apply, but decisions are not recorded from here, because \
                     {}.",
                    limit.explain()
                ))
            }
            _ if self.turn.egress_records > TURN_EGRESS_RECORDS => Verdict::Drop,
            _ => Verdict::Store,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: Option<Limit> = Some(Limit::Disk);

    fn output(text: &str, count: usize) -> Event {
        Event::Output { text: text.repeat(count), bytes: None }
    }

    fn finish(size: &mut LogSize) -> TurnOutcome {
        let mut event = Event::TurnFinished(TurnOutcome {
            reply: Some("x".repeat(9 << 20)),
            ..Default::default()
        });
        assert_eq!(size.admit(&mut event, FULL).unwrap(), Verdict::Store);
        let Event::TurnFinished(outcome) = event else { unreachable!() };
        outcome
    }

    #[test]
    fn each_turn_keeps_the_start_of_its_output_and_its_result_and_says_once_what_is_left_out() {
        let mut size = LogSize::default();
        for turn in 1..=2 {
            let mut admit = |mut event| size.admit(&mut event, FULL).unwrap();
            assert_eq!(admit(Event::TurnStarted { turn }), Verdict::Store);
            assert_eq!(admit(output("a", 100_000)), Verdict::Store);
            let verdict = admit(output("a", 60_000));
            assert!(matches!(verdict, Verdict::Notify(text) if text.contains("disk is full")));
            assert_eq!(admit(output("a", 1)), Verdict::Drop);
            assert_eq!(finish(&mut size).exit_code, 0);
        }
    }

    #[test]
    fn output_is_stored_again_below_the_limit_and_a_gap_in_binary_output_fails_the_turn() {
        let mut size = LogSize::default();
        assert_ne!(size.admit(&mut output("\0", 100_000), FULL).unwrap(), Verdict::Store);
        assert_eq!(size.admit(&mut output("\0", 60_000), None).unwrap(), Verdict::Store);
        let outcome = finish(&mut size);
        assert_eq!(outcome.code, Some(ErrorCode::ServerDiskFull));
        assert!(
            outcome.exit_code == TurnOutcome::BERTH_FAILED
                && outcome.error.unwrap().contains("incomplete")
        );
    }

    #[test]
    fn a_flood_of_events_that_cannot_be_left_out_stops_the_session() {
        let mut size = LogSize::default();
        let stored = (0..100_000).take_while(|_| {
            size.admit(&mut Event::BackgroundStarted, FULL).unwrap() == Verdict::Store
        });
        assert!((1000..10_000).contains(&stored.count()));
        assert!(matches!(
            size.admit(&mut Event::BackgroundStarted, FULL).unwrap(),
            Verdict::Stop(Failure { code: ErrorCode::ServerDiskFull, .. })
        ));
    }

    #[test]
    fn short_messages_are_taken_until_the_log_is_far_past_its_limit() {
        let send = |bytes, length| {
            let mut message = Event::Message {
                turn: 1,
                text: "a".repeat(length),
                origin: None,
                stdin: None,
                attachments: Vec::new(),
                settings: None,
            };
            LogSize { bytes, ..Default::default() }
                .admit(&mut message, Some(Limit::Log(1000)))
                .is_ok()
        };
        assert_eq!([send(1000, 10), send(1000, 100_000), send(1 << 30, 10)], [true, false, false]);
    }
}
