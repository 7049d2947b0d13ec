//! Shares a pool's sandboxes among its users.
//!
//! The user with the fewest busy sandboxes is served first. When all are busy, a user with more
//! than their share gives one up.

use std::cmp::Reverse;
use std::collections::HashMap;

use berth_protocol::pool::QueuedSession;
use berth_protocol::{SessionId, UserId};
use jiff::{SignedDuration, Timestamp};

/// How long a user with no sandbox waits before another user's turn is ended for them.
pub(crate) const MAX_WAIT: SignedDuration = SignedDuration::from_mins(5);

/// How many of a runner's sandboxes one user may keep busy, on a server that has other users.
pub(crate) fn max_share(capacity: u64) -> u64 {
    capacity - capacity / 8
}

/// Puts a queue that is in order of arrival into the order in which it is served.
pub(crate) fn sort_queue(queue: &mut Vec<QueuedSession>, mut busy: HashMap<UserId, u64>) {
    let rank = |session: QueuedSession| {
        let busy = busy.entry(session.owner_id.clone()).or_default();
        *busy += 1;
        (*busy, session)
    };
    let mut ranked: Vec<_> = queue.drain(..).map(rank).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    queue.extend(ranked.into_iter().map(|(_, session)| session));
}

/// What a busy sandbox is doing, from the cheapest to end to the most costly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Work {
    /// The session is storing its files, and will then leave.
    Stopping,
    /// Background jobs, with no turn.
    Background,
    /// No turn, but its owner is working in it.
    Visited,
    /// A turn that waits for its user's answer.
    NeedsInput,
    /// A turn with messages waiting behind it.
    TurnWithBacklog,
    Turn,
    Starting,
}

/// A busy sandbox.
#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub(crate) session: SessionId,
    pub(crate) owner: UserId,
    pub(crate) work: Work,
    pub(crate) since: Timestamp,
    pub(crate) is_yielding: bool,
}

/// A user with a queued session.
pub(crate) struct Waiter {
    pub(crate) owner: UserId,
    /// How many of the pool's sandboxes their sessions keep busy.
    pub(crate) busy: u64,
    pub(crate) since: Timestamp,
}

/// What a session is asked to do, to free its sandbox.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Request {
    /// Suspend as soon as no turn is running.
    Yield,
    /// Suspend now.
    Stop,
}

/// Decides which sessions must free their sandboxes in a pool where all are busy. It frees at most
/// one for each waiter.
pub(crate) fn make_room(
    mut slots: Vec<Slot>,
    waiters: &[Waiter],
    now: Timestamp,
) -> Vec<(SessionId, Request)> {
    let mut requests = Vec::new();
    for waiter in waiters {
        let mut busy = HashMap::<_, u64>::new();
        for slot in &slots {
            *busy.entry(slot.owner.clone()).or_default() += 1;
        }
        let is_starved = waiter.busy == 0 && now.duration_since(waiter.since) >= MAX_WAIT;
        let can_go = |slot: &Slot| {
            let is_over_share = busy[&slot.owner] >= waiter.busy + 2;
            match slot.work {
                Work::Stopping => true,
                Work::Background | Work::Visited | Work::TurnWithBacklog => {
                    is_over_share || is_starved
                }
                Work::NeedsInput => is_starved,
                Work::Turn => is_over_share && is_starved,
                Work::Starting => false,
            }
        };
        // The oldest job is the likeliest to be a forgotten server, and the newest turn has the
        // least to lose.
        let age = |slot: &Slot| {
            slot.since.as_millisecond() * if slot.work <= Work::NeedsInput { 1 } else { -1 }
        };
        let candidates = slots.iter().enumerate().filter(|(_, slot)| can_go(slot));
        let cheapest = candidates.min_by_key(|(_, slot)| {
            (slot.work, !slot.is_yielding, Reverse(busy[&slot.owner]), age(slot))
        });
        let Some((index, _)) = cheapest else { continue };
        let slot = slots.swap_remove(index);
        let request = match slot.work {
            Work::Stopping => None,
            // A user's only turn is never ended.
            Work::TurnWithBacklog if busy[&slot.owner] == 1 => {
                (!slot.is_yielding).then_some(Request::Yield)
            }
            Work::Background | Work::Visited | Work::TurnWithBacklog if !slot.is_yielding => {
                Some(Request::Yield)
            }
            _ => is_starved.then_some(Request::Stop),
        };
        requests.extend(request.map(|request| (slot.session, request)));
    }
    requests
}

#[cfg(test)]
mod tests {
    use berth_protocol::pool::SpawnState;

    use super::Request::{Stop, Yield};
    use super::Work::{Background, NeedsInput, Starting, Stopping, Turn, TurnWithBacklog, Visited};
    use super::*;

    /// One user holds these, the oldest first. Returns the positions of those that are asked to go.
    fn asked(works: &[Work], is_yielding: bool, waiters: &[(u64, i64)]) -> Vec<(usize, Request)> {
        let (owner, now) = (UserId::generate(), Timestamp::now());
        let slot = |(index, work): (usize, &Work)| Slot {
            session: SessionId::generate(),
            owner: owner.clone(),
            work: *work,
            since: now + SignedDuration::from_secs(index as i64),
            is_yielding: is_yielding && index == 0,
        };
        let slots: Vec<_> = works.iter().enumerate().map(slot).collect();
        let waiter = |&(busy, minutes)| Waiter {
            owner: UserId::generate(),
            busy,
            since: now - SignedDuration::from_mins(minutes),
        };
        let requests =
            make_room(slots.clone(), &waiters.iter().map(waiter).collect::<Vec<_>>(), now);
        let position = |id| slots.iter().position(|slot| slot.session == id).unwrap();
        requests.into_iter().map(|(id, request)| (position(id), request)).collect()
    }

    #[test]
    fn a_user_with_more_than_their_share_gives_up_background_work_first() {
        assert_eq!(asked(&[Turn, Background, Background], false, &[(0, 0)]), [(1, Yield)]);
        assert_eq!(asked(&[Turn, TurnWithBacklog], false, &[(0, 0)]), [(1, Yield)]);
        assert_eq!(
            asked(&[Background; 3], false, &[(0, 0), (0, 0), (0, 0)]),
            [(0, Yield), (1, Yield)]
        );
        assert_eq!(
            asked(&[Background; 3], false, &[(2, 60)]),
            [],
            "three and two is as fair as two and three"
        );
    }

    #[test]
    fn a_session_that_is_leaving_already_is_enough() {
        assert_eq!(asked(&[Background; 4], true, &[(0, 0)]), []);
        assert_eq!(asked(&[Background, Background, Stopping], false, &[(0, 60)]), []);
        assert_eq!(
            asked(&[Background; 4], true, &[(0, 5)]),
            [(0, Stop)],
            "unless it does not leave"
        );
    }

    #[test]
    fn a_turn_is_ended_only_for_a_user_who_has_long_had_no_sandbox() {
        assert_eq!(asked(&[Turn, Turn, NeedsInput], false, &[(0, 4), (1, 60)]), []);
        assert_eq!(asked(&[Turn, Turn, Starting], false, &[(0, 5)]), [(1, Stop)]);
        assert_eq!(asked(&[Turn, NeedsInput], false, &[(0, 5)]), [(1, Stop)]);
    }

    #[test]
    fn a_users_only_sandbox_goes_only_when_no_turn_is_at_work_in_it() {
        assert_eq!(asked(&[Turn], false, &[(0, 60)]), []);
        assert_eq!(asked(&[TurnWithBacklog], true, &[(0, 60)]), []);
        assert_eq!(asked(&[Background], false, &[(0, 4)]), []);
        assert_eq!(asked(&[Background], false, &[(0, 5)]), [(0, Yield)]);
    }

    #[test]
    fn a_shell_cannot_keep_a_sandbox_from_other_users() {
        assert_eq!(asked(&[Visited, Background, Turn], false, &[(0, 0)]), [(1, Yield)]);
        assert_eq!(asked(&[Visited, Visited], false, &[(0, 0)]), [(0, Yield)]);
        assert_eq!(asked(&[Visited], false, &[(0, 4)]), []);
        assert_eq!(asked(&[Visited], false, &[(0, 5)]), [(0, Yield)]);
    }

    #[test]
    fn users_take_turns_in_the_queue() {
        let users = [(); 3].map(|()| UserId::generate());
        let queued = |user: usize| QueuedSession {
            session_id: SessionId::generate(),
            owner_id: users[user].clone(),
            queued_at: Timestamp::UNIX_EPOCH,
            spawn: SpawnState::Pending,
            attempts: 0,
            error: None,
        };
        let mut queue = [0, 0, 0, 1, 1, 2].map(queued).to_vec();
        sort_queue(&mut queue, [(users[0].clone(), 1)].into());
        let order = queue
            .iter()
            .map(|session| users.iter().position(|user| *user == session.owner_id).unwrap());
        assert_eq!(order.collect::<Vec<_>>(), [1, 2, 0, 1, 0, 0]);
    }
}
