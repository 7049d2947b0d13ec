//! Cancels long blocking work when nobody is waiting for it any more.
//!
//! Each piece of work has its own thread, and a socket to whoever requested it. The thread watches
//! that socket, and every loop whose length a sandbox controls calls [`check`].

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, ExitStatus};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::error::{Result, Step};

/// Only one in this many checks makes a system call.
const CHECKS_PER_POLL: u32 = 16;

thread_local! {
    static WATCHED: RefCell<Vec<(OwnedFd, PollFlags)>> = const { RefCell::new(Vec::new()) };
    static CHECKS: Cell<u32> = const { Cell::new(0) };
}

/// Stops watching the socket when it is dropped.
pub(crate) struct CancelGuard(());

impl Drop for CancelGuard {
    fn drop(&mut self) {
        WATCHED.with_borrow_mut(Vec::pop);
    }
}

/// Cancels this thread's work when the other end of the socket is closed or shut down.
pub(crate) fn on_hangup(socket: impl AsFd) -> Result<CancelGuard> {
    watch(socket, PollFlags::RDHUP)
}

/// Cancels this thread's work when there is something to read.
pub(crate) fn on_input(port: impl AsFd) -> Result<CancelGuard> {
    watch(port, PollFlags::IN)
}

fn watch(file: impl AsFd, events: PollFlags) -> Result<CancelGuard> {
    let file = file.as_fd().try_clone_to_owned().step("watch for cancellation")?;
    WATCHED.with_borrow_mut(|watched| watched.push((file, events)));
    CHECKS.set(0);
    Ok(CancelGuard(()))
}

/// Whether this thread's work is cancelled. Unlike [`check`], this always asks the kernel.
pub(crate) fn is_cancelled() -> bool {
    WATCHED.with_borrow(|watched| {
        let mut polled: Vec<_> =
            watched.iter().map(|(file, events)| PollFd::new(file, *events)).collect();
        !polled.is_empty()
            && rustix::event::poll(&mut polled, Some(&Timespec::default()))
                .is_ok_and(|ready| ready > 0)
    })
}

/// Fails soon after the work has been cancelled, and from then on.
pub(crate) fn check() -> io::Result<()> {
    if CHECKS.get() == 0 && is_cancelled() {
        return Err(io::Error::other("the work was cancelled"));
    }
    CHECKS.set((CHECKS.get() + 1) % CHECKS_PER_POLL);
    Ok(())
}

/// Waits for a program, and kills it if the work is cancelled.
pub(crate) fn wait(child: &mut Child) -> io::Result<ExitStatus> {
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if let Err(cancelled) = check() {
            return child.kill().and_then(|()| child.wait()).and(Err(cancelled));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Runs blocking work off the async threads. Dropping the future cancels it.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (_requester, watched) = UnixStream::pair().step("watch for cancellation")?;
    crate::thread::blocking(move || {
        let _guard = on_hangup(watched)?;
        work()
    })
    .await
}
