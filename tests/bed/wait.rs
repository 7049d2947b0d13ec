//! Waiting for a state, and holding a script in one, so that no test depends on timing.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use super::{Bed, processes};

/// Only keeps a broken build from hanging, so it is far longer than any real wait.
const TIMEOUT: Duration = Duration::from_secs(300);

/// A bash command that blocks until the test calls [`Bed::open_gate`]. It prints nothing, and works
/// on every back end but virtual machines, whose processes the test cannot see.
pub(crate) const GATE: &str = "{ sleep 8888 || true; } 2>/dev/null";

/// Calls `check` until it returns a value, and returns that. `what` names it in a failure.
#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        match check() {
            Some(found) => return found,
            None if Instant::now() > deadline => panic!("timed out waiting for: {what}"),
            None => std::thread::sleep(Duration::from_millis(50)),
        }
    }
}

/// Calls `fetch` until its value passes `is_wanted`. A failure shows the last value.
#[track_caller]
pub(crate) fn await_value<T: Debug>(
    what: &str,
    mut fetch: impl FnMut() -> T,
    is_wanted: impl Fn(&T) -> bool,
) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let value = fetch();
        if is_wanted(&value) {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting for: {what}\nlast value: {value:?}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn waiting_at_gate() -> Vec<Pid> {
    let waiting = processes().into_iter().filter(|(_, line)| line == "sleep\x008888\0");
    waiting.map(|(pid, _)| pid).collect()
}

impl Bed {
    /// Waits until exactly `count` scripts are blocked at a [`GATE`].
    #[track_caller]
    pub(crate) fn await_gate(&self, count: usize) {
        await_value(&format!("{count} at the gate"), waiting_at_gate, |pids| pids.len() == count);
    }

    /// Waits until a script is blocked at a [`GATE`], and lets that one script go on.
    #[track_caller]
    pub(crate) fn open_gate(&self) {
        let pid = eventually("a script at the gate", || waiting_at_gate().pop());
        rustix::process::kill_process(pid, Signal::KILL).unwrap();
        eventually("the gate to open", || (!waiting_at_gate().contains(&pid)).then_some(()));
    }
}
