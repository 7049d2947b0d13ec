//! What becomes of each pod or instance that an orchestrator's census lists, or no longer lists.

use berth_protocol::pool::MachineState;
use jiff::{SignedDuration, Timestamp};

/// How long a runner may be silent before its machine is ended. It has stopped its sessions long
/// before.
const SILENCE_LIMIT: SignedDuration = SignedDuration::from_mins(5);

/// What the control plane knows of one order's machine.
#[derive(Clone, Copy, Default)]
pub(crate) struct Known {
    /// When a census first listed it.
    pub(crate) found_at: Option<Timestamp>,
    /// When its runner must have registered, while its order can still be used.
    pub(crate) due_at: Option<Timestamp>,
    /// Whether it is a standby, or its session still waits for this very order.
    pub(crate) is_awaited: bool,
    /// When its runner was last heard from, while that is registered.
    pub(crate) heard_at: Option<Timestamp>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Keep,
    /// It is given more time, because another would only wait beside it.
    Await,
    Remove,
    /// It no longer counts against the limit.
    Forget,
}

/// `state` is what a census that began at `asked_at` says, if it lists the machine.
pub(crate) fn judge(known: Known, state: Option<MachineState>, asked_at: Timestamp) -> Verdict {
    let is_coming = known.due_at.is_some_and(|due_at| due_at > asked_at);
    match (state, known.heard_at) {
        // The census may be older than the machine.
        (None | Some(MachineState::Gone), _)
            if known.found_at.map_or(is_coming, |at| at >= asked_at) =>
        {
            Verdict::Keep
        }
        (None | Some(MachineState::Gone), _) => Verdict::Forget,
        (Some(MachineState::Ended), _) => Verdict::Remove,
        (_, Some(heard_at)) if heard_at + SILENCE_LIMIT > asked_at => Verdict::Keep,
        (Some(MachineState::Waiting), None) if known.due_at.is_some() && known.is_awaited => {
            Verdict::Await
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
    fn a_slot_is_freed_only_by_a_census_that_could_have_seen_the_machine() {
        let ordered = Known { due_at: Some(at(2)), is_awaited: true, ..Known::default() };
        assert_eq!(judge(ordered, None, at(1)), Verdict::Keep);
        assert_eq!(judge(ordered, None, at(3)), Verdict::Forget);
        let found = Known { found_at: Some(at(1)), ..ordered };
        assert_eq!(judge(found, None, at(0)), Verdict::Keep);
        assert_eq!(judge(found, None, at(1) + SignedDuration::from_secs(1)), Verdict::Forget);
    }

    #[test]
    fn a_machine_stays_while_its_runner_is_heard_from_or_can_still_come() {
        let ordered = Known { due_at: Some(at(2)), is_awaited: true, ..Known::default() };
        assert_eq!(judge(ordered, Some(Running), at(1)), Verdict::Keep);
        assert_eq!(judge(ordered, Some(Running), at(3)), Verdict::Remove);
        assert_eq!(judge(ordered, Some(Waiting), at(3)), Verdict::Await);
        assert_eq!(
            judge(Known { is_awaited: false, ..ordered }, Some(Waiting), at(1)),
            Verdict::Remove
        );
        let working = Known { heard_at: Some(at(60)), ..Known::default() };
        assert_eq!(judge(working, Some(Running), at(64)), Verdict::Keep);
        assert_eq!(judge(working, Some(Running), at(66)), Verdict::Remove);
        assert_eq!(judge(working, Some(Ended), at(60)), Verdict::Remove);
        assert_eq!(judge(Known::default(), Some(Running), at(0)), Verdict::Remove);
    }
}
