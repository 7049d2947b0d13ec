//! Starting the keeper. A process cannot enter a new pid namespace itself, so an outer one makes it and waits.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Gid, Uid};
use rustix::thread::UnshareFlags;

use super::{Channel, Config, Identity, Kind, user_namespaces};
use crate::error::{Result, SandboxError, Step};
use crate::unshare::unshare;

pub(crate) const OUTER_ARGUMENT: &str = "__namespaces";

pub(crate) fn this_program(argument: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("berth").arg(argument);
    command
}

/// The outer process holds `lock` until the last sandbox is gone, so a successor cannot sweep too early.
pub(crate) fn launch(config: &Config, identity: Identity, lock: &File) -> Result<(Channel, Child)> {
    let proc = Path::new("/proc");
    if matches!(config.kind, Kind::Container { .. }) {
        user_namespaces::check_limit(proc)?;
    }
    let (channel, theirs) = Channel::pair()?;
    let lock = lock.try_clone().step("share the lock")?;
    let mut outer =
        this_program(OUTER_ARGUMENT).stdin(theirs).stdout(lock).process_group(0).spawn().step("start the keeper")?;
    let ready = (|| {
        channel.outcome::<()>()?;
        config.cgroups.adopt(outer.id());
        identity.map(outer.id())?;
        channel.send(&(), &[])?;
        channel.send(config, &[])?;
        channel.outcome::<()>()
    })();
    if ready.is_err() {
        channel.finish();
        outer.wait().step("wait for the keeper")?;
    }
    ready.map(|()| (channel, outer)).map_err(|error| {
        let program = std::env::current_exe().ok().filter(|_| !rustix::process::geteuid().is_root());
        let advice = program.and_then(|program| user_namespaces::advice(proc, &program));
        SandboxError::new(advice.map_or(error.to_string(), |advice| format!("{error}\n{advice}")))
    })
}

pub(crate) fn enter_namespaces() -> Result<()> {
    let engine = Channel::from(std::io::stdin().as_fd().try_clone_to_owned().step("reach the engine")?);
    let is_root = rustix::process::geteuid().is_root();
    let user = if is_root { UnshareFlags::empty() } else { UnshareFlags::NEWUSER };
    let entered = unshare(user | UnshareFlags::NEWNS | UnshareFlags::NEWPID).step(if is_root {
        "create namespaces (in a container, berth needs CAP_SYS_ADMIN)"
    } else {
        "create a user namespace (check the sysctl user.max_user_namespaces)"
    });
    engine.send(&entered, &[])?;
    if entered.is_err() || engine.receive::<()>().is_err() {
        return Ok(());
    }
    // This process has one thread, so the thread's ids are the process's.
    rustix::thread::set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT)
        .and_then(|()| rustix::thread::set_thread_groups(&[]))
        .and_then(|()| rustix::thread::set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT))
        .step("become root of the keeper's namespace")?;
    this_program(super::ARGUMENT).current_dir("/").stdout(Stdio::null()).status().map(drop).step("run the keeper")
}
