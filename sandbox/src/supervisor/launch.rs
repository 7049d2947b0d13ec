//! Starting the supervisor. A process cannot enter a new pid namespace itself, so an outer one makes it
//! and waits.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use rustix::process::{Gid, Uid};
use rustix::thread::UnshareFlags;

use super::{Channel, Config, Kind, SupervisorProcess, is_host_root, user_namespaces};
use crate::error::{Result, SandboxError, Step};
use crate::syscalls::unshare;

pub(crate) const OUTER_ARGUMENT: &str = "__namespaces";

pub(crate) fn this_program(argument: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("berth").arg(argument);
    command
}

/// The outer process holds `lock` until the last sandbox is gone, so a successor cannot sweep too
/// early.
pub(crate) fn launch(config: &Config, lock: &File) -> Result<Arc<SupervisorProcess>> {
    let proc = Path::new("/proc");
    if matches!(config.kind, Kind::Container { .. }) {
        user_namespaces::check_limit(proc)?;
    }
    let (channel, theirs) = Channel::pair()?;
    let lock = lock.try_clone().step("share the lock")?;
    let mut command = this_program(OUTER_ARGUMENT);
    command.stdin(theirs).stdout(lock).stderr(Stdio::piped()).process_group(0);
    let outer = command.spawn().step("start the supervisor")?;
    // It holds the other end of the channel.
    drop(command);
    let (pid, supervisor) = (outer.id(), SupervisorProcess::new(channel, Some(outer)));
    let channel = &supervisor.channel;
    let ready = (|| {
        channel.outcome::<()>()?;
        config.cgroups.adopt(pid);
        config.identity.map(pid)?;
        channel.send(&(), &[])?;
        channel.send(config, &[])?;
        channel.outcome::<()>()
    })();
    if ready.is_err() {
        supervisor.end();
    }
    ready.map(|()| supervisor).map_err(|error| {
        let program =
            std::env::current_exe().ok().filter(|_| !rustix::process::geteuid().is_root());
        let advice = program.and_then(|program| user_namespaces::advice(proc, &program));
        SandboxError::new(advice.map_or(error.to_string(), |advice| format!("{error}\n{advice}")))
    })
}

/// Returns the supervisor's status, as a shell gives it.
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
    let status = this_program(super::ARGUMENT)
        .current_dir("/")
        .stdout(Stdio::null())
        .status()
        .step("run the supervisor")?;
    Ok(status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8)
}
