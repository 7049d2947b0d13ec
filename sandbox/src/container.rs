//! One container's life, on a supervisor's thread.
//!
//! The thread has a mount namespace of its own, so no sandbox's mounts are ever in view of
//! another's runtime.

mod cgroups;
mod limits;
mod lower;
mod root;
mod seccomp;
mod spec;
mod view;

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions};

pub(crate) use cgroups::Cgroups;
pub use cgroups::delegating_command;
pub(crate) use limits::Capacity;
pub use limits::Limits;
pub(crate) use lower::{ID_MAP_ARGUMENT, IdMaps, hold_user_namespace, size_of_copies};
use root::Disk;
pub(crate) use root::mount_tools;
pub(crate) use view::number;

use crate::checkpoint::{self, Order, Part};
use crate::engine::SandboxSpec;
use crate::error::{Result, SandboxError, Step, lock};
use crate::gateway::Unplugged;
use crate::layer::Manifest;
use crate::mounts::{OPEN_PATH, bind_on_open_path, own_mounts};
use crate::pause::Paused;
use crate::supervisor::{Job, Supervisor, id_ranges};
use crate::watch::memory::MemoryWatch;
use crate::watch::tasks::Tasks;
use crate::watch::{self, LimitHit};

/// The priority of a container that has no cgroup for its processors.
const NICENESS: i32 = 10;

/// If the whole host runs out of memory, the kernel kills in a sandbox first. Only root may go
/// below its own score.
pub(crate) fn oom_score() -> i32 {
    let own = fs::read_to_string("/proc/self/oom_score_adj")
        .ok()
        .and_then(|text| text.trim().parse().ok());
    (own.unwrap_or(0) + 800).clamp(800, 1000)
}

/// Starts a container, sends its gateway on the job's channel, and removes it when that closes.
pub(crate) fn run(
    supervisor: &Supervisor,
    runtime: &Path,
    &Job { number: job, folder, channel, questions }: &Job,
    sandbox: &SandboxSpec,
    [guest, errors]: [OwnedFd; 2],
) -> Result<()> {
    let (config, limits) = (&supervisor.config, &sandbox.limits);
    let ids = id_ranges::claim(config, &sandbox.user)?;
    own_mounts()?;
    let (root, mut disk) = root::Root::mount(supervisor, folder, sandbox, ids.range.ownership)?;
    let view = view::View::create(folder, limits)?;
    let mut container =
        Container { cgroups: &config.cgroups, id: config.cgroups.container_id(job), init: None };
    let spec = spec::oci_spec(supervisor, limits, &view, &ids.range, &disk);
    fs::write(folder.join("config.json"), spec.to_string())
        .step("write the container's configuration")?;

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
    container.init = fs::read_to_string(folder.join("pid"))
        .ok()
        .and_then(|pid| Pid::from_raw(pid.trim().parse().ok()?));
    let init = container
        .init
        .filter(|_| status.success())
        .ok_or(SandboxError::new("cannot start the container"))?;
    view.pin(init)?;
    if !config.cgroups.has("cpu") {
        // It fails only if berth's own priority is lower still.
        let _ = rustix::process::setpriority_process(Some(init), NICENESS);
    }
    let tasks = Tasks::of(init)?;
    let network = File::open(format!("/proc/{}/ns/net", init.as_raw_pid()))
        .step("find the container's network")?;
    let (gateway, _netfilter) = gateway?.plug(&network)?;
    channel.send(&Result::<()>::Ok(()), &[gateway.tcp.as_fd(), gateway.dns.as_fd()])?;
    drop(gateway);

    let (freezer, pausing, was_saved) =
        (config.cgroups.freezer(&container.id), Mutex::new(()), AtomicBool::new(false));
    let mut memory =
        MemoryWatch::new(limits, !config.cgroups.has("memory"), !config.cgroups.has("pids"));
    let has_quota = matches!(disk, Disk::Quota(_));
    let check_writes = || if has_quota { root.check_writes() } else { Ok(()) };
    let check = |is_asked: bool, hits: &mut Vec<LimitHit>| {
        check_writes()?;
        // A checkpoint pauses the sandbox itself, and fills the room that was kept for it.
        let turn = pausing.try_lock();
        let was_saved = || was_saved.swap(false, Ordering::Relaxed);
        let (hit, wait) = match &mut disk {
            _ if turn.is_err() => (None, watch::time_to_fill(0)),
            Disk::Quota(quota) => quota.check(was_saved(), is_asked)?,
            Disk::Watched(watch) => watch.check(&tasks, &freezer, was_saved())?,
        };
        drop(turn);
        hits.extend(hit);
        Ok(wait.min(memory.as_mut().map_or(Duration::MAX, |memory| memory.check(&tasks, hits))))
    };
    let mut manifest = Manifest::default();
    let obey = |order: Order, out: &File| {
        let _pausing = lock(&pausing);
        let pause = || Paused::container(init, freezer.clone());
        let layer =
            order.carry_out(&mut [Part::whole(&root.overlay, &mut manifest)], pause, out)?;
        was_saved.fetch_or(!matches!(order, Order::Mark), Ordering::Relaxed);
        check_writes().map(|()| layer)
    };
    let end = || rustix::process::kill_process(init, Signal::KILL).unwrap_or_default();
    view.refresh_during(config.cgroups.memory_stat(&container.id), || {
        watch::during(questions, check, end, || checkpoint::take_orders(channel, obey))
    })
}

struct Container<'a> {
    cgroups: &'a Cgroups,
    id: String,
    /// The supervisor inherits it when the runtime exits, and reaps it only here, so the pid cannot be
    /// reused before.
    init: Option<Pid>,
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        if let Some(init) = self.init {
            let ended = rustix::process::kill_process(init, Signal::KILL).and_then(|()| {
                rustix::io::retry_on_intr(|| {
                    rustix::process::waitpid(Some(init), WaitOptions::empty())
                })
            });
            if let Err(error) = ended {
                eprintln!("berth: cannot end the container {}: {error}", self.id);
            }
        }
        self.cgroups.remove_container(&self.id);
    }
}
