//! The isolation `container`: each sandbox is an OCI container in a user namespace.
//!
//! Each container runs on a thread of the supervisor. The thread has its own mount namespace, so
//! one container's runtime never sees another container's mounts.

mod disk_watch;
mod loop_disk;
mod lower_dirs;
mod memory_watch;
mod proc_view;
mod quota;
mod rootfs;
mod seccomp;
mod spec;
mod tasks;

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions};

use self::loop_disk::LoopDisks;
use self::lower_dirs::IdMaps;
use self::memory_watch::MemoryWatch;
use self::proc_view::ProcView;
use self::rootfs::{DiskLimiter, Rootfs};
use self::spec::SpecInput;
use self::tasks::Tasks;
use super::{Driver, Runtime, local};
use crate::cgroups::Cgroups;
use crate::checkpoint::{self, CheckpointRequest, Part};
use crate::disk::Space;
use crate::docker::LayerFolder;
use crate::engine::{Engine, EngineConfig};
use crate::error::{Result, SandboxError, Step};
use crate::gateway::GatewayNamespace;
use crate::layer::Manifest;
use crate::limits::LimitHit;
use crate::mounts::{PUBLIC_PATH, bind_to_public_path, unshare_mounts};
use crate::pause::Paused;
use crate::program::find_program;
use crate::supervisor::{Config, Identity, Job, id_ranges, user_namespaces};
use crate::thread::lock;
use crate::tools::Tools;
use crate::{guest, watch};

/// The priority of a container that has no CPU cgroup.
const NICENESS: i32 = 10;

/// Opens an engine whose containers are run by this OCI runtime.
pub(super) fn open(config: &EngineConfig, runtime: &Path) -> Result<Engine> {
    let identity = Identity::of_this_user()?;
    let runtime = find_program(runtime, "the container runtime", "runc")?;
    user_namespaces::check_limit(Path::new("/proc"))?;
    let options = local::Options {
        driver: Driver::Container(runtime),
        ownership: identity.ownership(),
        identity,
        cache_subdir: None,
        has_guest_kernel: false,
        has_disk_quota: loop_disk::can_mount(),
    };
    local::open(config, options)
}

pub(super) fn create_runtime(config: &Config, program: &Path) -> Result<Box<dyn Runtime>> {
    let tools = Tools::of_this_process()?;
    rootfs::mount_tools(&tools, &config.tools_dir())?;
    let disks = if loop_disk::can_mount() {
        let default_size = quota::with_grace(Space::limit_in(&config.dir, None)?);
        LoopDisks::with_spare(default_size, config.work_dir())
    } else {
        LoopDisks::default()
    };
    let id_maps = IdMaps::default();
    Ok(Box::new(ContainerRuntime { program: program.into(), tools, disks, id_maps }))
}

pub(super) fn run_helper(argument: &str) -> Option<Result<u8>> {
    (argument == lower_dirs::ID_MAP_ARGUMENT).then(|| lower_dirs::run_id_map_helper().map(|()| 0))
}

/// What all of one supervisor's containers share.
struct ContainerRuntime {
    /// The OCI runtime, such as runc.
    program: PathBuf,
    tools: Tools,
    disks: LoopDisks,
    id_maps: IdMaps,
}

impl Runtime for ContainerRuntime {
    fn run(&self, config: &Config, job: Job) -> Result<()> {
        let Job { number, spec, dir, channel, watch_channel, guest_stream, stderr } = job;
        let cgroups = &config.cgroups;
        // Locals are dropped in reverse order: the container is killed before its mounts and ids
        // are released.
        let ids = id_ranges::claim(config, &spec.user)?;
        unshare_mounts()?;
        let (rootfs, mut disk) = Rootfs::mount(self, config, dir, spec, ids.range.ownership)?;
        let for_docker = || LayerFolder::create(&dir.join(rootfs::DISK), ids.range.ownership);
        let mut docker = spec.docker.then(for_docker).transpose()?;
        let view = ProcView::create(dir, &spec.limits)?;
        let mut container = Container { cgroups, id: cgroups.container_id(number), init: None };
        let oci_spec = spec::build(&SpecInput {
            argv: self.tools.argv(guest::ARGUMENT),
            limits: &spec.limits,
            cgroups,
            id_map: &ids.range.map,
            max_allocation: disk.max_allocation(),
            view_files: view.files().collect(),
            has_agent_layer: spec.agent_layer.is_some(),
            has_docker: spec.docker,
        });
        fs::write(dir.join("config.json"), oci_spec.to_string())
            .step("write the container's configuration")?;

        let bundle = bind_to_public_path(dir)?;
        let runtime = self.spawn(&container.id, guest_stream, stderr)?;
        // The gateway is built while the runtime works.
        let gateway = GatewayNamespace::enter();
        let init = container.wait_until_started(runtime, dir);
        drop(bundle);
        let init = init?;
        if spec.docker {
            cgroups.delegate(&container.id, ids.range.ownership.root())?;
        }
        view.pin(init)?;
        if !cgroups.has("cpu") {
            // This fails only if berth's own priority is lower still.
            let _ = rustix::process::setpriority_process(Some(init), NICENESS);
        }
        let tasks = Tasks::of(init)?;
        let network = File::open(format!("/proc/{}/ns/net", init.as_raw_pid()))
            .step("find the container's network")?;
        let (gateway, _netfilter) = gateway?.connect_veth(&network)?;
        gateway.send(channel)?;

        let freezer = cgroups.freezer(&container.id);
        let checkpoint_lock = Mutex::new(());
        let was_saved = AtomicBool::new(false);
        let has_quota = matches!(disk, DiskLimiter::Quota(_));
        let check_writes = || if has_quota { rootfs.check_writes() } else { Ok(()) };
        let mut memory = MemoryWatch::new(&spec.limits, cgroups);
        let check_limits = |is_queried: bool, hits: &mut Vec<LimitHit>| {
            check_writes()?;
            // The disk is not checked during a checkpoint, which pauses the sandbox itself and
            // fills the room that was reserved for it.
            let (hit, disk_wait) = match checkpoint_lock.try_lock() {
                Ok(_guard) => {
                    let was_saved = was_saved.swap(false, Ordering::Relaxed);
                    match &mut disk {
                        DiskLimiter::Quota(quota) => quota.check(was_saved, is_queried)?,
                        DiskLimiter::Watch(watch) => watch.check(&tasks, &freezer, was_saved)?,
                    }
                }
                Err(_) => (None, watch::time_to_fill(0)),
            };
            hits.extend(hit);
            let memory_wait = memory.as_mut().map(|memory| memory.check(&tasks, hits));
            Ok(disk_wait.min(memory_wait.unwrap_or(Duration::MAX)))
        };
        let mut manifest = Manifest::default();
        let take_checkpoint = |request: CheckpointRequest, out: &File| {
            let _guard = lock(&checkpoint_lock);
            let pause = || Paused::container(init, freezer.clone());
            let mut parts = vec![Part::whole(&rootfs.overlay, &mut manifest)];
            parts.extend(docker.as_mut().map(LayerFolder::part));
            let layer = request.execute(&mut parts, pause, out)?;
            was_saved.fetch_or(!matches!(request, CheckpointRequest::Mark), Ordering::Relaxed);
            check_writes().map(|()| layer)
        };
        let kill = || rustix::process::kill_process(init, Signal::KILL).unwrap_or_default();
        let serve = || checkpoint::serve_requests(channel, take_checkpoint);
        view.refresh_during(cgroups.memory_stat(&container.id), || {
            watch::run(watch_channel, check_limits, kill, serve)
        })
    }
}

impl ContainerRuntime {
    /// Starts the OCI runtime on the bundle at [`PUBLIC_PATH`]. The runtime exits once the
    /// container runs.
    fn spawn(&self, id: &str, guest_stream: OwnedFd, stderr: OwnedFd) -> Result<Child> {
        Command::new(&self.program)
            .current_dir(PUBLIC_PATH)
            .args(["--root", &format!("{PUBLIC_PATH}/state")])
            .args(["run", "--detach", "--no-new-keyring", "--pid-file", "pid", id])
            .env_clear()
            .stdin(guest_stream)
            .stdout(stderr.try_clone().step("share a pipe")?)
            .stderr(stderr)
            .spawn()
            .step(format_args!("start {}", self.program.display()))
    }
}

/// Kills the container and removes its cgroups on drop.
struct Container<'a> {
    cgroups: &'a Cgroups,
    id: String,
    /// The supervisor adopts this process when the runtime exits, and reaps it only on drop. So
    /// the pid cannot be reused before then.
    init: Option<Pid>,
}

impl Container<'_> {
    /// Waits for the runtime to exit, and returns the pid of the container's init.
    fn wait_until_started(&mut self, mut runtime: Child, bundle: &Path) -> Result<Pid> {
        let status = runtime.wait().step("wait for the container runtime")?;
        let pid = fs::read_to_string(bundle.join("pid")).unwrap_or_default();
        self.init = crate::procfs::parse_pid(pid.trim());
        self.init
            .filter(|_| status.success())
            .ok_or(SandboxError::new("cannot start the container"))
    }
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        if let Some(init) = self.init {
            let reap = || rustix::process::waitpid(Some(init), WaitOptions::empty());
            let killed = rustix::process::kill_process(init, Signal::KILL)
                .and_then(|()| rustix::io::retry_on_intr(reap));
            if let Err(error) = killed {
                eprintln!("berth: cannot stop the container {}: {error}", self.id);
            }
        }
        self.cgroups.remove_container(&self.id);
    }
}
