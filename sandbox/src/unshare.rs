//! berth's only unsafe code.

#![allow(unsafe_code)]

use rustix::thread::UnshareFlags;

/// Moves the calling thread into new namespaces.
pub(crate) fn unshare(namespaces: UnshareFlags) -> rustix::io::Result<()> {
    assert!(!namespaces.contains(UnshareFlags::FILES));
    // SAFETY: only unsharing the descriptor table can invalidate what other threads own, and that is excluded above.
    unsafe { rustix::thread::unshare_unsafe(namespaces) }
}
