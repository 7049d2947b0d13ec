//! One container's life, on a keeper's thread.
//!
//! The thread has a mount namespace of its own, so no sandbox's mounts are ever in view of another's runtime.

mod cgroups;
mod root;
mod seccomp;
mod spec;
mod view;

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};

pub(crate) use cgroups::Cgroups;
pub use cgroups::delegating_command;
pub(crate) use root::mount_tools;

use crate::checkpoint::{self, Part};
use crate::engine::SandboxSpec;
use crate::error::{Result, SandboxError, Step};
use crate::gateway::Unplugged;
use crate::keeper::{Channel, Keeper};
use crate::layer::Manifest;
use crate::mounts::{OPEN_PATH, bind_on_open_path, own_mounts};
use crate::pause::Paused;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub cpus: f64,
    pub memory_bytes: u64,
    pub processes: u32,
    pub disk_bytes: Option<u64>,
}

/// Starts a container, sends its gateway on `channel`, and removes it when that closes.
pub(crate) fn run(
    keeper: &Keeper,
    runtime: &Path,
    job: u64,
    folder: &Path,
    sandbox: &SandboxSpec,
    [guest, errors]: [OwnedFd; 2],
    channel: &Channel,
) -> Result<()> {
    let config = &keeper.config;
    own_mounts()?;
    let root = root::Root::mount(keeper, folder, sandbox)?;
    let view = view::View::create(folder, &sandbox.limits, config.cgroups.has("memory"))?;
    let mut container = Container { cgroups: &config.cgroups, id: config.cgroups.container_id(job), init: None };
    let spec = spec::oci_spec(keeper, &sandbox.limits, &view);
    fs::write(folder.join("config.json"), spec.to_string()).step("write the container's configuration")?;

    let opened = bind_on_open_path(folder)?;
    let mut starting = Command::new(runtime)
        .current_dir(OPEN_PATH)
        .args([
            "--root",
            &format!("{OPEN_PATH}/state"),
            "run",
            "--detach",
            "--no-new-keyring",
            "--pid-file",
            "pid",
            &container.id,
        ])
        .env_clear()
        .stdin(guest)
        .stdout(errors.try_clone().step("share a pipe")?)
        .stderr(errors)
        .spawn()
        .step(format_args!("start {}", runtime.display()))?;
    // The gateway is built while the runtime works.
    let gateway = Unplugged::enter();
    let status = starting.wait().step("wait for the container runtime")?;
    drop(opened);
    container.init =
        fs::read_to_string(folder.join("pid")).ok().and_then(|pid| Pid::from_raw(pid.trim().parse().ok()?));
    let init = container.init.filter(|_| status.success()).ok_or(SandboxError::new("cannot start the container"))?;
    view.pin(init)?;
    let network = File::open(format!("/proc/{}/ns/net", init.as_raw_pid())).step("find the container's network")?;
    let (gateway, _netfilter) = gateway?.plug(&network)?;
    channel.send(&Result::<()>::Ok(()), &[gateway.tcp.as_fd(), gateway.dns.as_fd()])?;
    drop(gateway);

    let mut manifest = Manifest::default();
    view.refresh_during(config.cgroups.memory_stat(&container.id), || {
        checkpoint::take_orders(channel, |order, out| {
            let pause = || Paused::container(init, config.cgroups.freezer(&container.id));
            order.carry_out(&mut [Part::whole(&root.overlay, &mut manifest)], pause, out)
        })
    })
}

struct Container<'a> {
    cgroups: &'a Cgroups,
    id: String,
    /// The keeper inherits it when the runtime exits, and reaps it only here, so the pid cannot be reused before.
    init: Option<Pid>,
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        if let Some(init) = self.init {
            let ended = rustix::process::kill_process(init, Signal::KILL).and_then(|()| {
                rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(init), WaitOptions::empty()))
            });
            if let Err(error) = ended {
                eprintln!("berth: cannot end the container {}: {error}", self.id);
            }
        }
        self.cgroups.remove_container(&self.id);
    }
}
