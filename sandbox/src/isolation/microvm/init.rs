//! The code that runs inside a VM. The VM's init mounts the root filesystem, starts the guest in
//! it, and takes the checkpoints.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use berth_protocol::agent::AGENT_DIR;
use berth_protocol::image::Layer;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::mount::{self, MountFlags};
use rustix::process::{Pid, Resource, Rlimit};
use rustix::thread::UnshareFlags;

use super::BootRequest;
use crate::checkpoint::{CheckpointRequest, Part};
use crate::docker::{self, LayerFolder};
use crate::error::{Result, SandboxError, Step};
use crate::guest::{self, GuestMode, SCRATCH_DIR};
use crate::layer::{self, Manifest, Overlay, Ownership, UnpackTarget};
use crate::mounts::{bind_file, mount_overlay, unshare_mounts};
use crate::pause::Paused;
use crate::syscalls::unshare;
use crate::tools::TOOLS_DIR;
use crate::{AGENT_PROGRAM, cancel, gateway};

/// The argument that runs this program as a VM's init. `images/kernel.sh` has it too.
pub(super) const INIT_ARGUMENT: &str = "__vm";
/// The argument that runs this program as a VM's guest.
pub(super) const GUEST_ARGUMENT: &str = "__vm_guest";

const ROOT: &str = "/sandbox";
const DISK: &str = "/disk";
const CGROUP: &str = "/sys/fs/cgroup/sandbox";

/// The partition of the topmost layer. Those before it have berth and the kernel's modules.
const FIRST_LAYER: usize = 3;

fn mount_at(
    source: &str,
    target: &str,
    kind: &str,
    flags: MountFlags,
    options: &std::ffi::CStr,
) -> Result<()> {
    let step = format!("mount {source} on {target}");
    fs::create_dir_all(target).step(&step)?;
    mount::mount(source, target, kind, flags, options).step(&step)
}

fn mount_partition(number: usize, target: &str) -> Result<()> {
    mount_at(&format!("/dev/vda{number}"), target, "erofs", MountFlags::RDONLY, c"")
}

fn write_setting(file: &str, value: impl ToString) -> Result<()> {
    fs::write(file, value.to_string()).step(format_args!("write {file}"))
}

/// Opens a virtio-serial port. A port appears a moment after its driver loads, and reads as closed
/// until QEMU has connected it.
fn open_port(number: u8) -> Result<File> {
    let suffix = format!("p{number}");
    loop {
        let mut devices = fs::read_dir("/sys/class/virtio-ports").step("list the ports")?.flatten();
        let name = devices.find_map(|device| {
            device.file_name().into_string().ok().filter(|name| name.ends_with(&suffix))
        });
        if let Some(Ok(port)) =
            name.map(|name| File::options().read(true).write(true).open(format!("/dev/{name}")))
        {
            while rustix::event::poll(
                &mut [PollFd::new(&port, PollFlags::HUP)],
                Some(&Timespec::default()),
            ) != Ok(0)
            {
                std::thread::sleep(Duration::from_millis(1));
            }
            return Ok(port);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The `main` of a VM's init. When this returns, the kernel panics and QEMU exits.
pub(super) fn run_init() -> Result<()> {
    if !rustix::process::getpid().is_init() {
        return Err(SandboxError::new("this command runs only as a virtual machine's init"));
    }
    for (kind, target) in [("proc", "/proc"), ("sysfs", "/sys"), ("cgroup2", "/sys/fs/cgroup")] {
        mount_at(kind, target, kind, MountFlags::empty(), c"")?;
    }
    let host = open_port(2)?;
    // Nothing is read ahead, so that a line which cancels a request makes the port readable.
    let mut lines = BufReader::with_capacity(1, &host).lines().map_while(|line| line.ok());
    let reply = |json: serde_json::Value| {
        (&host).write_all(format!("{json}\n").as_bytes()).step("reply to the host")
    };
    let boot =
        serde_json::from_str(&lines.next().unwrap_or_default()).step("read the host's request")?;
    reply(serde_json::json!(Result::<()>::Ok(())))?;
    let for_docker = || LayerFolder::create(DISK.as_ref(), Ownership::Vm);
    let started = mount_root(&boot).and_then(|overlay| {
        Ok((overlay, boot.has_docker.then(for_docker).transpose()?, start_guest(&boot)?))
    });
    reply(serde_json::json!(started.as_ref().map(drop)))?;
    let (overlay, mut docker, guest) = started?;
    let mut manifest = Manifest::default();
    for line in lines.filter(|line| !line.is_empty()) {
        let _cancel = cancel::on_input(&host)?;
        let request: CheckpointRequest =
            serde_json::from_str(&line).step("read the host's request")?;
        let outbox =
            File::options().write(true).open("/dev/vdc").step("open the disk for layers")?;
        let pause = || Paused::container(guest, Some(CGROUP.into()));
        let mut parts = vec![Part::whole(&overlay, &mut manifest)];
        parts.extend(docker.as_mut().map(LayerFolder::part));
        let layer = request.execute(&mut parts, pause, &outbox);
        reply(serde_json::json!(
            layer.and_then(|layer| outbox.sync_all().step("write a layer").map(|()| layer))
        ))?;
    }
    Ok(())
}

fn mount_root(boot: &BootRequest) -> Result<Overlay> {
    // The kernel loads modules from the init's root, even for a process in the sandbox.
    mount_partition(2, "/lib/modules")?;
    if boot.has_agent {
        mount_partition(FIRST_LAYER + boot.layers.len(), "/agent")?;
        mount::mount_bind("/agent/agent", AGENT_PROGRAM).step("mount the agent's program")?;
    }
    mount_at("/dev/vdb", DISK, "ext4", MountFlags::empty(), c"noinit_itable,discard")?;
    fs::create_dir(ROOT).step("make the root's folder")?;
    let layers =
        (FIRST_LAYER..).zip(&boot.layers).map(|(number, packed)| open_layer(number, *packed));
    let mut layers = layers.collect::<Result<Vec<_>>>()?;
    if let Some(agent) = layers.pop_if(|_| boot.has_agent_layer) {
        fs::create_dir(AGENT_DIR)
            .and_then(|()| bind_file(&agent, AGENT_DIR.as_ref()))
            .step("mount the agent")?;
    }
    mount_overlay(&layers, DISK.as_ref(), ROOT.as_ref(), Ownership::Vm)
}

/// Mounts or unpacks the layer in a partition, and returns the folder with its files.
fn open_layer(partition: usize, packed: Option<Layer>) -> Result<PathBuf> {
    let Some(packed) = packed else {
        let dir = format!("/layers/{partition}");
        return mount_partition(partition, &dir).map(|()| dir.into());
    };
    let dir = PathBuf::from(format!("{DISK}/layers/{partition}"));
    let disk = fs::create_dir_all(&dir).and_then(|()| File::open(format!("/dev/vda{partition}")));
    let content = disk.step("read a layer")?.take(packed.bytes);
    layer::unpack(content, packed.digest, &dir, Ownership::Vm, UnpackTarget::Empty).map(|_| dir)
}

fn start_guest(boot: &BootRequest) -> Result<Pid> {
    gateway::configure_sandbox(gateway::link_index("eth0")?)?;
    rustix::system::sethostname(b"berth").step("name the machine")?;
    let files = Rlimit { current: Some(1 << 20), maximum: Some(1 << 20) };
    rustix::process::setrlimit(Resource::Nofile, files).step("raise the limit on open files")?;
    write_setting("/sys/fs/cgroup/cgroup.subtree_control", "+cpu +cpuset +io +memory +pids")?;
    fs::create_dir(CGROUP).step("make the sandbox's cgroup")?;
    write_setting(&format!("{CGROUP}/pids.max"), boot.limits.processes)?;
    write_setting(
        &format!("{CGROUP}/cpu.max"),
        format!("{:.0} 100000", boot.limits.cpus * 100_000.0),
    )?;
    let stream = open_port(1)?;
    unshare(UnshareFlags::NEWPID).step("create the sandbox's pid namespace")?;
    let guest = Command::new("/bin/sh")
        .args([&format!("{TOOLS_DIR}/start"), GUEST_ARGUMENT])
        .stdin(stream)
        .spawn();
    Ok(Pid::from_child(&guest.step("start the guest")?))
}

/// The `main` of a VM's guest: enters the sandbox's root, and serves the runner. The guest has
/// every capability, because the VM is the security boundary.
pub(super) fn run_guest() -> Result<u8> {
    const STEP: &str = "enter the sandbox's root";
    if !rustix::process::getpid().is_init() {
        return Err(SandboxError::new("the guest runs only as a sandbox's init"));
    }
    write_setting(&format!("{CGROUP}/cgroup.procs"), 0)?;
    unshare_mounts().and_then(|()| unshare(UnshareFlags::NEWCGROUP).step(STEP))?;
    // Docker enables controllers below the sandbox's cgroup, which is possible only if that cgroup
    // has no processes. So the guest moves into a leaf.
    fs::create_dir(format!("{CGROUP}/init")).step(STEP)?;
    write_setting(&format!("{CGROUP}/init/cgroup.procs"), 0)?;
    write_setting(&format!("{CGROUP}/cgroup.subtree_control"), "+cpu +cpuset +io +memory +pids")?;

    let bind = |source: &str, target: &str| {
        let target = format!("{ROOT}{target}");
        [source, &target].into_iter().try_for_each(fs::create_dir_all).step(STEP)?;
        mount::mount_bind_recursive(source, target).step(STEP)
    };
    let mount_fs = |kind, target: &str, options| {
        mount_at(kind, &format!("{ROOT}{target}"), kind, MountFlags::NOSUID, options)
    };
    bind(TOOLS_DIR, TOOLS_DIR).and_then(|()| bind("/dev", "/dev"))?;
    if fs::exists(AGENT_DIR).step(STEP)? {
        bind(AGENT_DIR, AGENT_DIR)?;
    }
    mount_fs("proc", "/proc", c"")?;
    mount_fs("sysfs", "/sys", c"")?;
    mount_fs("cgroup2", "/sys/fs/cgroup", c"")?;
    mount_fs("devpts", "/dev/pts", c"ptmxmode=0666,mode=0620,gid=5")?;
    mount_fs("tmpfs", "/dev/shm", c"mode=1777")?;
    mount_fs("tmpfs", SCRATCH_DIR, c"mode=755,size=65536k")?;
    bind(&format!("{DISK}/spare"), &format!("{SCRATCH_DIR}/disk"))?;
    let for_docker = format!("{DISK}/{}", docker::LAYERS_IN_DISK);
    if fs::exists(&for_docker).step(STEP)? {
        bind(&for_docker, docker::LAYERS)?;
    }
    for (name, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        symlink(format!("/proc/self/fd{target}"), format!("/dev/{name}")).step(STEP)?;
    }
    // The mount is moved to `/`, because a container runtime cannot pivot away from a root that is
    // only a chroot.
    std::env::set_current_dir(ROOT).step(STEP)?;
    mount::mount_move(".", "/").and_then(|()| rustix::process::chroot(".")).step(STEP)?;
    guest::serve(GuestMode::Sandbox)
}
