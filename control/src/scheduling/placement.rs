//! Predicts which queued sessions a pool's runners have room for.

use berth_protocol::pool::{PoolRunner, QueuedSession, SpawnState};

/// Marks each session that a runner has room for as placed. Returns how many free slots remain for
/// any user.
pub(crate) fn place(runners: &[PoolRunner], queue: &mut [QueuedSession]) -> u32 {
    let mut free: Vec<_> =
        runners.iter().filter(|runner| runner.capacity > runner.active_sessions).cloned().collect();
    for session in queue {
        let fits = |runner: &&mut PoolRunner| {
            runner.capacity > runner.active_sessions
                && runner.locked_account.as_ref().is_none_or(|owner| *owner == session.owner_id)
                && runner.session_id.as_ref().is_none_or(|id| *id == session.session_id)
        };
        let most_restricted = |runner: &&mut PoolRunner| {
            (runner.session_id.is_some(), runner.locked_account.is_some())
        };
        if let Some(runner) = free.iter_mut().filter(fits).max_by_key(most_restricted) {
            runner.active_sessions += 1;
            runner.locked_account = runner.locks.then(|| session.owner_id.clone());
            session.spawn = SpawnState::Placed;
        }
    }
    let open =
        free.iter().filter(|runner| runner.locked_account.is_none() && runner.session_id.is_none());
    open.map(|runner| runner.capacity - runner.active_sessions).fold(0, u32::saturating_add)
}

#[cfg(test)]
mod tests {
    use berth_protocol::{SessionId, UserId};

    use super::*;

    #[test]
    fn a_locked_or_bound_runner_has_room_only_for_its_own() {
        let [first, second] = [(); 2].map(|()| UserId::generate());
        let mut queue = [&first, &second, &first, &second].map(|owner| QueuedSession {
            session_id: SessionId::generate(),
            owner_id: owner.clone(),
            queued_at: jiff::Timestamp::UNIX_EPOCH,
            spawn: SpawnState::Pending,
            attempts: 0,
            error: None,
        });
        let open = PoolRunner {
            runner_id: String::new(),
            label: String::new(),
            capacity: 3,
            active_sessions: 0,
            locks: true,
            locked_account: None,
            session_id: None,
        };
        assert_eq!(place(std::slice::from_ref(&open), &mut []), 3);
        let bound = PoolRunner { session_id: Some(queue[3].session_id.clone()), ..open.clone() };
        let draining = PoolRunner { capacity: 0, active_sessions: 1, ..open.clone() };
        assert_eq!(place(&[open, bound, draining], &mut queue), 0);
        assert_eq!(
            queue.map(|session| session.spawn == SpawnState::Placed),
            [true, false, true, true]
        );
    }
}
