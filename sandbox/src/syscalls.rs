//! berth's only unsafe code: the system calls that rustix has no safe form of.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::thread::{self, CapabilitySet, CapabilitySets, Gid, Uid, UnshareFlags};

use crate::guest::User;

/// Moves the calling thread into new namespaces.
pub(crate) fn unshare(namespaces: UnshareFlags) -> rustix::io::Result<()> {
    assert!(!namespaces.contains(UnshareFlags::FILES));
    // SAFETY: only unsharing the descriptor table can invalidate what other threads own, and that
    // is excluded above.
    unsafe { rustix::thread::unshare_unsafe(namespaces) }
}

/// Makes a command lead a session of its own. With `has_terminal`, its stdin becomes that session's
/// controlling terminal.
pub(crate) fn start_in_new_session(command: &mut Command, has_terminal: bool) {
    let enter = move || {
        rustix::process::setsid()?;
        if has_terminal {
            // SAFETY: the child's stdin has been set up by now, and nothing closes it.
            rustix::process::ioctl_tiocsctty(unsafe { BorrowedFd::borrow_raw(0) })?;
        }
        Ok(())
    };
    // SAFETY: between fork and exec, this only makes system calls. It takes no lock and no memory.
    unsafe { command.pre_exec(enter) };
}

/// Makes a command run as `user`. It and its children have the capabilities in `kept`.
pub(crate) fn switch_user(command: &mut Command, user: &User, kept: CapabilitySet) {
    let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
    let groups: Vec<_> = user.groups.iter().copied().map(Gid::from_raw).collect();
    let switch = move || {
        thread::set_thread_groups(&groups)?;
        thread::set_thread_res_gid(gid, gid, gid)?;
        thread::set_keep_capabilities(true)?;
        thread::set_thread_res_uid(uid, uid, uid)?;
        if !uid.is_root() {
            let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: kept };
            thread::set_capabilities(None, sets)?;
            for capability in kept.iter() {
                thread::configure_capability_in_ambient_set(capability, true)?;
            }
        }
        Ok(())
    };
    // SAFETY: between fork and exec, this only makes system calls. It takes no lock and no memory.
    unsafe { command.pre_exec(switch) };
}

fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Makes a detached mount show its files' owners through the map of a user namespace.
pub(crate) fn idmap_mount(mount: BorrowedFd, namespace: BorrowedFd) -> io::Result<()> {
    // struct mount_attr: the attributes to set and to clear, the propagation, and the namespace.
    let attributes: [u64; 4] = [libc::MOUNT_ATTR_IDMAP, 0, 0, namespace.as_raw_fd() as u64];
    let path = c"".as_ptr();
    let size = size_of_val(&attributes);
    // SAFETY: the kernel only reads the path and `size` bytes of the attributes, and both outlive
    // the call.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            path,
            libc::AT_EMPTY_PATH,
            &raw const attributes,
            size,
        )
    })
    .map(drop)
}

/// The number of an unused loop device.
pub(crate) fn free_loop_device(control: &File) -> io::Result<libc::c_long> {
    const LOOP_CTL_GET_FREE: libc::Ioctl = 0x4C82;
    // SAFETY: this request takes no argument.
    checked(unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE) }.into())
}

/// Backs a loop device with a file, until the device's last user closes it. Its I/O skips the
/// host's page cache.
pub(crate) fn attach_loop_device(device: &File, file: &File, block_size: u32) -> io::Result<()> {
    const LOOP_CONFIGURE: libc::Ioctl = 0x4C0A;
    const LO_FLAGS_AUTOCLEAR: u32 = 4;
    const LO_FLAGS_DIRECT_IO: u32 = 16;
    // struct loop_config is 304 bytes. It has `fd` at byte 0, `block_size` at 4 and `info.lo_flags`
    // at 60.
    let mut config = [0_u32; 76];
    config[0] = file.as_raw_fd() as u32;
    config[1] = block_size;
    config[15] = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO;
    // SAFETY: the kernel only reads the configuration, which has the size that it expects.
    checked(unsafe { libc::ioctl(device.as_raw_fd(), LOOP_CONFIGURE, &raw const config) }.into())
        .map(drop)
}

/// Makes a filesystem discard its free blocks, as `fstrim` does.
pub(crate) fn trim(dir: &File) -> io::Result<()> {
    const FITRIM: libc::Ioctl = 0xC018_5879_u32 as libc::Ioctl;
    // struct fstrim_range: the start, the length, and the shortest run to discard.
    let mut range: [u64; 3] = [0, u64::MAX, 0];
    // SAFETY: the kernel reads and writes only the range, which has the size that the request
    // names.
    checked(unsafe { libc::ioctl(dir.as_raw_fd(), FITRIM, &raw mut range) }.into()).map(drop)
}

/// The size of a memory page, in bytes.
pub(crate) fn page_size() -> u64 {
    // SAFETY: it takes no pointer, and Linux always knows this setting.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}
