//! What runs inside a virtual machine. Its init mounts the root, starts the guest in there, and
//! takes the checkpoints.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use berth_protocol::image::Layer;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::mount::{self, MountFlags};
use rustix::process::{Pid, Resource, Rlimit};
use rustix::thread::UnshareFlags;

use super::Boot;
use crate::checkpoint::{Order, Part};
use crate::error::{Result, SandboxError, Step};
use crate::guest::{self, Place, SCRATCH_DIR};
use crate::layer::{self, Manifest, Onto, Overlay, Ownership};
use crate::mounts::{mount_overlay, own_mounts};
use crate::pause::Paused;
use crate::syscalls::unshare;
use crate::tools::TOOLS_DIR;
use crate::{AGENT_PROGRAM, cancel, gateway};

/// `images/kernel.sh` has it too.
pub(crate) const INIT_ARGUMENT: &str = "__vm";
pub(crate) const GUEST_ARGUMENT: &str = "__vm_guest";

const ROOT: &str = "/sandbox";
const DISK: &str = "/disk";
const CGROUP: &str = "/sys/fs/cgroup/sandbox";

/// The partitions before it hold berth and the modules.
const FIRST_LAYER: usize = 3;

fn attach(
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

fn attach_partition(number: usize, target: &str) -> Result<()> {
    attach(&format!("/dev/vda{number}"), target, "erofs", MountFlags::RDONLY, c"")
}

fn set(file: &str, value: impl ToString) -> Result<()> {
    fs::write(file, value.to_string()).step(format_args!("write {file}"))
}

/// A port appears a moment after its driver, and reads as ended until QEMU has said that it is
/// connected.
fn port(number: u8) -> Result<File> {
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

/// When this returns the kernel panics, and QEMU exits.
pub(crate) fn supervise() -> Result<()> {
    if !rustix::process::getpid().is_init() {
        return Err(SandboxError::new("this runs only as a virtual machine's init"));
    }
    for (kind, target) in [("proc", "/proc"), ("sysfs", "/sys"), ("cgroup2", "/sys/fs/cgroup")] {
        attach(kind, target, kind, MountFlags::empty(), c"")?;
    }
    let host = port(2)?;
    // Nothing is read ahead, so that a line which cancels an order shows on the port.
    let mut lines = BufReader::with_capacity(1, &host).lines().map_while(|line| line.ok());
    let answer = |json: serde_json::Value| {
        (&host).write_all(format!("{json}\n").as_bytes()).step("answer the host")
    };
    let boot =
        serde_json::from_str(&lines.next().unwrap_or_default()).step("hear from the host")?;
    answer(serde_json::json!(Result::<()>::Ok(())))?;
    let started = mount_root(&boot).and_then(|overlay| Ok((overlay, start_guest(&boot)?)));
    answer(serde_json::json!(started.as_ref().map(drop)))?;
    let ((overlay, guest), mut manifest) = (started?, Manifest::default());
    for line in lines.filter(|line| !line.is_empty()) {
        let _watch = cancel::on_input(&host)?;
        let order: Order = serde_json::from_str(&line).step("hear from the host")?;
        let outbox =
            File::options().write(true).open("/dev/vdc").step("open the disk for layers")?;
        let pause = || Paused::container(guest, Some(CGROUP.into()));
        let layer = order.carry_out(&mut [Part::whole(&overlay, &mut manifest)], pause, &outbox);
        answer(serde_json::json!(
            layer.and_then(|layer| outbox.sync_all().step("write a layer").map(|()| layer))
        ))?;
    }
    Ok(())
}

fn mount_root(boot: &Boot) -> Result<Overlay> {
    // The kernel loads modules from here, whoever needs them.
    attach_partition(2, "/lib/modules")?;
    if boot.has_agent {
        attach_partition(FIRST_LAYER + boot.layers.len(), "/agent")?;
        mount::mount_bind("/agent/agent", AGENT_PROGRAM).step("mount the agent's program")?;
    }
    attach("/dev/vdb", DISK, "ext4", MountFlags::empty(), c"noinit_itable,discard")?;
    fs::create_dir(ROOT).step("make the root's folder")?;
    let layers =
        (FIRST_LAYER..).zip(&boot.layers).map(|(number, packed)| open_layer(number, *packed));
    mount_overlay(
        &layers.collect::<Result<Vec<_>>>()?,
        DISK.as_ref(),
        ROOT.as_ref(),
        Ownership::Machine,
    )
}

/// Returns the folder that has the layer's files.
fn open_layer(partition: usize, packed: Option<Layer>) -> Result<PathBuf> {
    let Some(packed) = packed else {
        let folder = format!("/layers/{partition}");
        return attach_partition(partition, &folder).map(|()| folder.into());
    };
    let folder = PathBuf::from(format!("{DISK}/layers/{partition}"));
    let disk =
        fs::create_dir_all(&folder).and_then(|()| File::open(format!("/dev/vda{partition}")));
    let content = disk.step("read a layer")?.take(packed.bytes);
    layer::unpack(content, packed.digest, &folder, Ownership::Machine, Onto::Nothing)
        .map(|_| folder)
}

fn start_guest(boot: &Boot) -> Result<Pid> {
    gateway::configure_sandbox(gateway::link_index("eth0")?)?;
    rustix::system::sethostname(b"berth").step("name the machine")?;
    let files = Rlimit { current: Some(1 << 20), maximum: Some(1 << 20) };
    rustix::process::setrlimit(Resource::Nofile, files).step("raise the limit on open files")?;
    set("/sys/fs/cgroup/cgroup.subtree_control", "+cpu +cpuset +io +memory +pids")?;
    fs::create_dir(CGROUP).step("make the sandbox's cgroup")?;
    set(&format!("{CGROUP}/pids.max"), boot.limits.processes)?;
    set(&format!("{CGROUP}/cpu.max"), format!("{:.0} 100000", boot.limits.cpus * 100_000.0))?;
    let stream = port(1)?;
    unshare(UnshareFlags::NEWPID).step("create the sandbox's pid namespace")?;
    let guest = Command::new("/bin/sh")
        .args([&format!("{TOOLS_DIR}/start"), GUEST_ARGUMENT])
        .stdin(stream)
        .spawn();
    Ok(Pid::from_child(&guest.step("start the guest")?))
}

/// The guest has every capability: the virtual machine is the boundary.
pub(crate) fn enter_and_serve() -> Result<u8> {
    const STEP: &str = "enter the sandbox's root";
    if !rustix::process::getpid().is_init() {
        return Err(SandboxError::new("the guest runs only as a sandbox's init"));
    }
    set(&format!("{CGROUP}/cgroup.procs"), 0)?;
    own_mounts().and_then(|()| unshare(UnshareFlags::NEWCGROUP).step(STEP))?;
    // A cgroup with processes of its own cannot hand controllers down, as Docker would have it do.
    fs::create_dir(format!("{CGROUP}/init")).step(STEP)?;
    set(&format!("{CGROUP}/init/cgroup.procs"), 0)?;
    set(&format!("{CGROUP}/cgroup.subtree_control"), "+cpu +cpuset +io +memory +pids")?;

    let bind = |source: &str, target: &str| {
        let target = format!("{ROOT}{target}");
        [source, &target].into_iter().try_for_each(fs::create_dir_all).step(STEP)?;
        mount::mount_bind_recursive(source, target).step(STEP)
    };
    let plain = |kind, target: &str, options| {
        attach(kind, &format!("{ROOT}{target}"), kind, MountFlags::NOSUID, options)
    };
    bind(TOOLS_DIR, TOOLS_DIR).and_then(|()| bind("/dev", "/dev"))?;
    plain("proc", "/proc", c"")?;
    plain("sysfs", "/sys", c"")?;
    plain("cgroup2", "/sys/fs/cgroup", c"")?;
    plain("devpts", "/dev/pts", c"ptmxmode=0666,mode=0620,gid=5")?;
    plain("tmpfs", "/dev/shm", c"mode=1777")?;
    plain("tmpfs", SCRATCH_DIR, c"mode=755,size=65536k")?;
    bind(&format!("{DISK}/spare"), &format!("{SCRATCH_DIR}/disk"))?;
    for (name, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        symlink(format!("/proc/self/fd{target}"), format!("/dev/{name}")).step(STEP)?;
    }
    // Moved, because a container runtime cannot pivot away from a root that is only a chroot.
    std::env::set_current_dir(ROOT).step(STEP)?;
    mount::mount_move(".", "/").and_then(|()| rustix::process::chroot(".")).step(STEP)?;
    guest::serve(Place::Sandbox)
}
