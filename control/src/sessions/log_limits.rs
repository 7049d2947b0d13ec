//! Deciding which of a session's events and egress decisions are stored, once its log is at a limit
//! or the disk is short.
//!
//! Each turn still gets a little output, so that its owner can look around and remove files. The
//! events that start and end turns and sessions are always stored.

use berth_protocol::ErrorCode;
use berth_protocol::event::{Event, TurnOutcome};
use berth_protocol::storage::StorageLimits;
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::infra::error::{ControlError, Result};

/// What each turn may still store during a shortage. The bytes are those of JSON.
const TURN_OUTPUT_BYTES: u64 = 64 << 10;
/// Output comes in pieces, and the one that passes that size is kept up to this total.
const MAX_TURN_OUTPUT_BYTES: u64 = 512 << 10;
const TURN_EGRESS_RECORDS: u64 = 200;
const TURN_OTHER_BYTES: u64 = 2 << 20;

/// A log that such turns have taken this far past its limit takes no more of them.
const MAX_OVERRUN_BYTES: u64 = 256 << 20;

/// The status of a turn that failed through no fault of the agent's.
const NOT_RUN: i32 = TurnOutcome::BERTH_FAILED;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Shortage {
    Disk,
    /// Each has its limit.
    Log(u64),
    Egress(u64),
}

impl Shortage {
    fn explain(self) -> String {
        match self {
            Self::Disk => "the berth server's disk is full or nearly so. Delete sessions that you no longer need \
                (berth session delete), or have the operator free space"
                .into(),
            Self::Log(limit) => format!(
                "the session's log has reached its limit of {}. Go on in a fork, which has a new log \
                 (berth session fork), or have the operator raise --log-limit",
                ByteSize(limit)
            ),
            Self::Egress(limit) => format!(
                "the session has reached its limit of {limit} egress records. Go on in a fork (berth session fork), or \
                 have the operator raise --egress-log-limit"
            ),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Store,
    Drop,
    /// Store this notice in its place.
    Notify(String),
    /// Drop it, and stop the session for this reason.
    Stop(String),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LogSize {
    /// Of all its events, as they are stored.
    pub(crate) bytes: u64,
    turn: TurnExcess,
}

/// What the latest turn has reported during a shortage.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct TurnExcess {
    output_bytes: u64,
    is_dropping_output: bool,
    egress_records: u64,
    other_bytes: u64,
    /// Why binary output was dropped, if any was.
    corruption: Option<String>,
}

fn json_bytes(event: &Event) -> u64 {
    serde_json::to_vec(event).map_or(0, |json| json.len() as u64)
}

impl LogSize {
    pub(crate) fn shortage(&self, limits: &StorageLimits, is_disk_low: bool) -> Option<Shortage> {
        let at_limit = (self.bytes >= limits.log_bytes).then_some(Shortage::Log(limits.log_bytes));
        at_limit.or(is_disk_low.then_some(Shortage::Disk))
    }

    /// A user's request that cannot be stored is refused, since it must not be dropped.
    pub(crate) fn admit(
        &mut self,
        event: &mut Event,
        shortage: Option<Shortage>,
    ) -> Result<Verdict> {
        match (&mut *event, shortage) {
            (Event::TurnStarted { .. } | Event::Claimed { .. }, _) => {
                self.turn = TurnExcess::default()
            }
            (Event::TurnFinished(outcome), _) => self.report_corruption(outcome),
            (_, None) => {
                (self.turn.output_bytes, self.turn.is_dropping_output, self.turn.other_bytes) =
                    (0, false, 0)
            }
            (Event::Message { .. } | Event::Export { .. }, Some(shortage)) => {
                self.admit_request(event, shortage)?
            }
            (
                Event::Output { .. }
                | Event::StepOutput { .. }
                | Event::StepProgress { .. }
                | Event::GitOutput { .. }
                | Event::ToolUse { .. }
                | Event::ToolResult { .. }
                | Event::Agent { .. },
                Some(shortage),
            ) => return Ok(self.admit_output(event, shortage)),
            // Code in a sandbox can cause any number of these, and the session cannot go on without
            // them.
            (
                Event::Prompt(_)
                | Event::PromptWithdrawn { .. }
                | Event::BackgroundStarted
                | Event::BackgroundFinished
                | Event::BackgroundJobs { .. }
                | Event::Checkpointed { .. }
                | Event::Notice { .. },
                Some(shortage),
            ) => {
                // Their rows take more than their JSON.
                self.turn.other_bytes += json_bytes(event) + 256;
                if self.turn.other_bytes > TURN_OTHER_BYTES {
                    return Ok(Verdict::Stop(shortage.explain()));
                }
            }
            _ => {}
        }
        Ok(Verdict::Store)
    }

    fn admit_request(&self, event: &Event, shortage: Shortage) -> Result<()> {
        let is_overrun =
            matches!(shortage, Shortage::Log(limit) if self.bytes - limit > MAX_OVERRUN_BYTES);
        let cause = match json_bytes(event) > TURN_OUTPUT_BYTES {
            true => {
                format!(
                    "a message over {} is refused, because {}",
                    ByteSize(TURN_OUTPUT_BYTES),
                    shortage.explain()
                )
            }
            false if is_overrun => shortage.explain(),
            false => return Ok(()),
        };
        Err(if shortage == Shortage::Disk {
            ControlError::disk_full(cause)
        } else {
            ControlError::conflict(cause)
        })
    }

    fn admit_output(&mut self, event: &Event, shortage: Shortage) -> Verdict {
        if self.turn.output_bytes < TURN_OUTPUT_BYTES {
            self.turn.output_bytes += json_bytes(event);
            if self.turn.output_bytes <= MAX_TURN_OUTPUT_BYTES {
                return Verdict::Store;
            }
        }
        if matches!(event, Event::Output { text, bytes } if bytes.is_some() || text.contains('\0'))
        {
            self.turn.corruption.get_or_insert_with(|| shortage.explain());
        }
        match std::mem::replace(&mut self.turn.is_dropping_output, true) {
            true => Verdict::Drop,
            false => Verdict::Notify(format!(
                "Output is left out from here, because {}.",
                shortage.explain()
            )),
        }
    }

    /// Whoever saves binary output to a file would not see a notice.
    fn report_corruption(&mut self, outcome: &mut TurnOutcome) {
        if let Some(cause) = self.turn.corruption.take() {
            outcome.exit_code = if outcome.exit_code == 0 { NOT_RUN } else { outcome.exit_code };
            outcome
                .error
                .get_or_insert(format!("the binary output is incomplete, because {cause}"));
            outcome.code.get_or_insert(ErrorCode::LogLimitReached);
        }
    }

    pub(crate) fn admit_egress(&mut self, shortage: Option<Shortage>) -> Verdict {
        self.turn.egress_records = shortage.map_or(0, |_| self.turn.egress_records + 1);
        match shortage {
            Some(shortage) if self.turn.egress_records == TURN_EGRESS_RECORDS + 1 => {
                Verdict::Notify(format!(
                    "Network rules still apply, but decisions are not recorded from here, because {}.",
                    shortage.explain()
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

    const FULL: Option<Shortage> = Some(Shortage::Disk);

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
            assert!(
                matches!(admit(output("a", 60_000)), Verdict::Notify(text) if text.contains("disk is full"))
            );
            assert_eq!(admit(output("a", 1)), Verdict::Drop);
            assert_eq!(finish(&mut size).exit_code, 0);
        }
    }

    #[test]
    fn output_is_stored_again_when_the_shortage_ends_and_a_gap_in_binary_output_fails_the_turn() {
        let mut size = LogSize::default();
        assert_ne!(size.admit(&mut output("\0", 100_000), FULL).unwrap(), Verdict::Store);
        assert_eq!(size.admit(&mut output("\0", 60_000), None).unwrap(), Verdict::Store);
        let outcome = finish(&mut size);
        assert!(outcome.exit_code == NOT_RUN && outcome.error.unwrap().contains("incomplete"));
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
            Verdict::Stop(_)
        ));
    }

    #[test]
    fn short_messages_are_taken_until_the_log_is_far_past_its_limit() {
        let send = |bytes, length| {
            let mut message =
                Event::Message { turn: 1, text: "a".repeat(length), origin: None, stdin: None };
            LogSize { bytes, ..Default::default() }
                .admit(&mut message, Some(Shortage::Log(1000)))
                .is_ok()
        };
        assert_eq!([send(1000, 10), send(1000, 100_000), send(1 << 30, 10)], [true, false, false]);
    }
}
