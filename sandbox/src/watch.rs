//! A thread beside each sandbox that enforces the limits which the kernel does not, and reports
//! those that were met.

pub(crate) mod disk;
pub(crate) mod memory;
pub(crate) mod tasks;

use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use serde::{Deserialize, Serialize};

use crate::error::{Result, Step, catch_panic};
use crate::supervisor::Channel;

/// A limit that a sandbox has met, with its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LimitHit {
    Memory(u64),
    Processes(u64),
    Disk(u64),
    Files(u64),
    /// The host had no room for more than these bytes.
    HostDisk(u64),
}

/// How long the fastest writer needs for this much memory or disk, and so how soon to look again.
pub(crate) fn time_to_fill(bytes: u64) -> Duration {
    const BYTES_PER_MILLISECOND: u64 = 4 << 20;
    Duration::from_millis((bytes / BYTES_PER_MILLISECOND).clamp(10, 1000))
}

/// Calls `check` while `work` runs: when it said to, and with `true` whenever the engine asks for
/// the limits met.
///
/// A sandbox must not run unwatched, so `end` is called if a check fails. The error then answers
/// every question.
pub(crate) fn during<T>(
    questions: &Channel,
    mut check: impl FnMut(bool, &mut Vec<LimitHit>) -> Result<Duration> + Send,
    end: impl Fn() + Send,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (ended, running) = std::io::pipe().step("open a pipe")?;
    let watch = move || {
        let (mut hits, mut is_asked, mut next) = (Vec::new(), false, Ok(Duration::ZERO));
        loop {
            if next.is_ok() {
                let mut new = Vec::new();
                next = catch_panic(|| check(is_asked, &mut new)).inspect_err(|_| end());
                new.retain(|hit| {
                    !hits
                        .iter()
                        .any(|old| std::mem::discriminant(old) == std::mem::discriminant(hit))
                });
                hits.extend(new);
            }
            if is_asked {
                // If the engine has gone, `work` ends too.
                let _ = questions.send(&next.as_ref().map(|_| std::mem::take(&mut hits)), &[]);
            }
            let mut watched =
                [PollFd::new(questions, PollFlags::IN), PollFd::new(&ended, PollFlags::IN)];
            let timeout = next.as_ref().ok().and_then(|wait| (*wait).try_into().ok());
            // After an error no event is set, and the next round checks early.
            let _ = rustix::event::poll(&mut watched, timeout.as_ref());
            is_asked = !watched[0].revents().is_empty();
            if !watched[1].revents().is_empty() || (is_asked && questions.receive::<()>().is_err())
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
        let (engine, questions) = Channel::pair().unwrap();
        let ask = || engine.send(&(), &[]).and_then(|()| engine.outcome::<Vec<LimitHit>>());
        let (mut asked, has_ended) = (0, AtomicBool::new(false));
        let check = |is_asked: bool, hits: &mut Vec<LimitHit>| {
            asked += u8::from(is_asked);
            assert!(asked < 3, "a bug");
            hits.extend((asked == 0).then_some(LimitHit::Disk(7)));
            Ok(Duration::ZERO)
        };
        let end = || has_ended.store(true, Ordering::SeqCst);
        let [first, second, third] =
            during(&questions.into(), check, end, || Ok([ask(), ask(), ask()])).unwrap();
        assert_eq!((first.unwrap(), second.unwrap()), (vec![LimitHit::Disk(7)], vec![]));
        assert!(third.unwrap_err().to_string().ends_with("a bug") && has_ended.into_inner());
    }
}
