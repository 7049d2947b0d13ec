//! Decides what to do with each pod or instance, from the inventory (the API's "census") that an
//! orchestrator reports.

use berth_protocol::pool::MachineState;
use jiff::{SignedDuration, Timestamp};

/// How long a runner may go without a request before its machine is removed. It has stopped its
/// sessions long before that.
const RUNNER_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);

/// What the control plane knows of one order's machine.
#[derive(Clone, Copy, Default)]
pub(crate) struct MachineStatus {
    /// When an inventory first listed the machine.
    pub(crate) found_at: Option<Timestamp>,
    /// When its runner must have registered, while its order can still be used.
    pub(crate) due_at: Option<Timestamp>,
    /// Whether it is a standby, or its session still waits for this very order.
    pub(crate) is_awaited: bool,
    /// The time of its runner's last request, while that runner is registered.
    pub(crate) seen_at: Option<Timestamp>,
}

/// What to do with a machine.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Keep,
    /// Give the machine more time to start, because a replacement would have to wait too.
    Postpone,
    Remove,
    /// The machine is gone, and no longer counts against the limit.
    Release,
}

/// Decides for one machine. `state` is its state in an inventory that began at `listed_at`, or
/// `None` if it is not listed.
pub(crate) fn decide(
    status: MachineStatus,
    state: Option<MachineState>,
    listed_at: Timestamp,
) -> Verdict {
    let is_coming = status.due_at.is_some_and(|due_at| due_at > listed_at);
    match (state, status.seen_at) {
        // The inventory may be older than the machine.
        (None | Some(MachineState::Gone), _)
            if status.found_at.map_or(is_coming, |at| at >= listed_at) =>
        {
            Verdict::Keep
        }
        (None | Some(MachineState::Gone), _) => Verdict::Release,
        (Some(MachineState::Ended), _) => Verdict::Remove,
        (_, Some(seen_at)) if seen_at + RUNNER_TIMEOUT > listed_at => Verdict::Keep,
        (Some(MachineState::Waiting), None) if status.due_at.is_some() && status.is_awaited => {
            Verdict::Postpone
        }
        (Some(MachineState::Running), None) if is_coming => Verdict::Keep,
        _ => Verdict::Remove,
    }
}

#[cfg(test)]
mod tests {
    use MachineState::{Ended, Running, Waiting};

    use super::*;

    fn at(minutes: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minutes)
    }

    #[test]
    fn a_slot_is_freed_only_by_an_inventory_that_could_have_seen_the_machine() {
        let ordered =
            MachineStatus { due_at: Some(at(2)), is_awaited: true, ..MachineStatus::default() };
        assert_eq!(decide(ordered, None, at(1)), Verdict::Keep);
        assert_eq!(decide(ordered, None, at(3)), Verdict::Release);
        let found = MachineStatus { found_at: Some(at(1)), ..ordered };
        assert_eq!(decide(found, None, at(0)), Verdict::Keep);
        assert_eq!(decide(found, None, at(1) + SignedDuration::from_secs(1)), Verdict::Release);
    }

    #[test]
    fn a_machine_stays_while_its_runner_is_alive_or_can_still_register() {
        let ordered =
            MachineStatus { due_at: Some(at(2)), is_awaited: true, ..MachineStatus::default() };
        assert_eq!(decide(ordered, Some(Running), at(1)), Verdict::Keep);
        assert_eq!(decide(ordered, Some(Running), at(3)), Verdict::Remove);
        assert_eq!(decide(ordered, Some(Waiting), at(3)), Verdict::Postpone);
        assert_eq!(
            decide(MachineStatus { is_awaited: false, ..ordered }, Some(Waiting), at(1)),
            Verdict::Remove
        );
        let working = MachineStatus { seen_at: Some(at(60)), ..MachineStatus::default() };
        assert_eq!(decide(working, Some(Running), at(64)), Verdict::Keep);
        assert_eq!(decide(working, Some(Running), at(66)), Verdict::Remove);
        assert_eq!(decide(working, Some(Ended), at(60)), Verdict::Remove);
        assert_eq!(decide(MachineStatus::default(), Some(Running), at(0)), Verdict::Remove);
    }
}
