//! Starts the supervisor. A process cannot enter a new pid namespace itself, so an *outer* process
//! creates the namespaces, starts the supervisor in them, and waits for it.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use rustix::process::{Gid, Uid};
use rustix::thread::UnshareFlags;

use super::{Config, SupervisorProcess, is_host_root, user_namespaces};
use crate::channel::Channel;
use crate::error::{Result, SandboxError, Step};
use crate::program::helper_command;
use crate::syscalls::unshare;

/// The argument that runs this program as the outer process.
pub(crate) const OUTER_ARGUMENT: &str = "__namespaces";

/// Starts a supervisor, and waits until it is ready. The outer process shares `lock` until the last
/// sandbox is gone, so that the next engine cannot clean up too early.
pub(crate) fn launch(config: &Config, lock: &File) -> Result<Arc<SupervisorProcess>> {
    let (channel, theirs) = Channel::pair()?;
    let lock = lock.try_clone().step("share the lock")?;
    let mut command = helper_command(OUTER_ARGUMENT);
    command.stdin(theirs).stdout(lock).stderr(Stdio::piped()).process_group(0);
    let outer = command.spawn().step("start the supervisor")?;
    // The command still has the other end of the channel, which would hide the supervisor's exit.
    drop(command);
    let pid = outer.id();
    let supervisor = SupervisorProcess::new(channel, Some(outer));
    if let Err(error) = handshake(&supervisor.channel, config, pid) {
        supervisor.stop();
        return Err(with_advice(error));
    }
    Ok(supervisor)
}

/// Waits for the outer process's namespaces, maps their ids, and configures the supervisor.
fn handshake(channel: &Channel, config: &Config, outer_pid: u32) -> Result<()> {
    channel.receive_result::<()>()?;
    config.cgroups.adopt(outer_pid);
    config.identity.write_id_maps(outer_pid)?;
    channel.send(&(), &[])?;
    channel.send(config, &[])?;
    channel.receive_result()
}

/// Adds how to allow user namespaces, if a setting of this host denies them to this user.
fn with_advice(error: SandboxError) -> SandboxError {
    let program = std::env::current_exe().ok().filter(|_| !rustix::process::geteuid().is_root());
    match program.and_then(|program| user_namespaces::advice(Path::new("/proc"), &program)) {
        Some(advice) => SandboxError::new(format!("{error}\n{advice}")),
        None => error,
    }
}

/// The outer process's `main`. Returns the supervisor's exit status, as a shell reports it.
pub(crate) fn enter_namespaces() -> Result<u8> {
    let engine =
        Channel::from(std::io::stdin().as_fd().try_clone_to_owned().step("reach the engine")?);
    let is_root = is_host_root();
    let user = if is_root { UnshareFlags::empty() } else { UnshareFlags::NEWUSER };
    let entered = unshare(user | UnshareFlags::NEWNS | UnshareFlags::NEWPID).step(if is_root {
        "create namespaces (in a container, berth needs CAP_SYS_ADMIN)"
    } else {
        "create a user namespace (check the sysctl user.max_user_namespaces)"
    });
    engine.send(&entered, &[])?;
    if entered.is_err() || engine.receive::<()>().is_err() {
        return Ok(0);
    }
    // This process has one thread, so the thread's ids are the process's.
    rustix::thread::set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT)
        .and_then(|()| rustix::thread::set_thread_groups(&[]))
        .and_then(|()| rustix::thread::set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT))
        .step("become root of the supervisor's namespace")?;
    let status = helper_command(super::ARGUMENT)
        .current_dir("/")
        .stdout(Stdio::null())
        .status()
        .step("run the supervisor")?;
    Ok(status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8)
}
