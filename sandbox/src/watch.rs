//! The watcher: a thread for each sandbox that enforces the limits which the kernel does not, and
//! reports the limits that were reached.

use std::mem::discriminant;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use crate::channel::Channel;
use crate::error::{Result, Step};
use crate::limits::LimitHit;
use crate::thread::catch_panic;

/// How long the fastest writer needs to fill this much memory or disk, and so when to check again.
pub(crate) fn time_to_fill(bytes: u64) -> Duration {
    const BYTES_PER_MILLISECOND: u64 = 4 << 20;
    Duration::from_millis((bytes / BYTES_PER_MILLISECOND).clamp(10, 1000))
}

/// Calls `check` on another thread while `work` runs. `check` adds the limits that were reached,
/// and returns how long to wait before the next call. It is also called, with `true`, whenever the
/// engine queries `watch_channel`.
///
/// A sandbox must not run unwatched, so `kill` is called if a check fails. That error is then the
/// reply to every query.
pub(crate) fn run<T>(
    watch_channel: &Channel,
    mut check: impl FnMut(bool, &mut Vec<LimitHit>) -> Result<Duration> + Send,
    kill: impl Fn() + Send,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (ended, running) = std::io::pipe().step("open a pipe")?;
    let watch = move || {
        let mut hits = Vec::new();
        let mut is_queried = false;
        let mut next_wait = Ok(Duration::ZERO);
        loop {
            if next_wait.is_ok() {
                let mut new = Vec::new();
                next_wait = catch_panic(|| check(is_queried, &mut new)).inspect_err(|_| kill());
                // Each kind of limit is reported once per query.
                new.retain(|hit| !hits.iter().any(|old| discriminant(old) == discriminant(hit)));
                hits.extend(new);
            }
            if is_queried {
                // If the engine has gone, `work` ends too.
                let _ =
                    watch_channel.send(&next_wait.as_ref().map(|_| std::mem::take(&mut hits)), &[]);
            }
            let mut watched =
                [PollFd::new(watch_channel, PollFlags::IN), PollFd::new(&ended, PollFlags::IN)];
            let timeout = next_wait.as_ref().ok().and_then(|wait| (*wait).try_into().ok());
            // If the poll fails, no event is set, and the next check just comes early.
            let _ = rustix::event::poll(&mut watched, timeout.as_ref());
            is_queried = !watched[0].revents().is_empty();
            if !watched[1].revents().is_empty()
                || (is_queried && watch_channel.receive::<()>().is_err())
            {
                return;
            }
        }
    };
    std::thread::scope(|scope| {
        let _running = running;
        std::thread::Builder::new()
            .spawn_scoped(scope, watch)
            .step("watch the sandbox's limits")?;
        work()
    })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    #[test]
    fn a_hit_is_reported_once_and_a_panic_ends_only_the_sandbox_and_gives_its_cause() {
        let (engine, watch_channel) = Channel::pair().unwrap();
        let query =
            || engine.send(&(), &[]).and_then(|()| engine.receive_result::<Vec<LimitHit>>());
        let mut queries = 0;
        let was_killed = AtomicBool::new(false);
        let check = |is_queried: bool, hits: &mut Vec<LimitHit>| {
            queries += u8::from(is_queried);
            assert!(queries < 3, "a bug");
            hits.extend((queries == 0).then_some(LimitHit::Disk(7)));
            Ok(Duration::ZERO)
        };
        let kill = || was_killed.store(true, Ordering::SeqCst);
        let [first, second, third] =
            run(&watch_channel.into(), check, kill, || Ok([query(), query(), query()])).unwrap();
        assert_eq!((first.unwrap(), second.unwrap()), (vec![LimitHit::Disk(7)], vec![]));
        assert!(third.unwrap_err().to_string().ends_with("a bug") && was_killed.into_inner());
    }

    #[test]
    fn checks_come_sooner_near_a_limit_but_never_spin_or_stop() {
        let milliseconds = [0, 400 << 20, u64::MAX].map(|bytes| time_to_fill(bytes).as_millis());
        assert_eq!(milliseconds, [10, 100, 1000]);
    }
}
