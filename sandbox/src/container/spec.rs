//! The OCI runtime configuration of a sandbox.

use serde_json::{Value, json};

use super::root::Disk;
use super::view::{self, View};
use super::{Limits, seccomp};
use crate::guest::SCRATCH_DIR;
use crate::mounts::OPEN_PATH;
use crate::supervisor::{IdRange, Supervisor};
use crate::tools::TOOLS_DIR;

/// Enough to install packages, switch users, bind low ports and ping. They hold only in the
/// sandbox's user namespace.
///
/// Debian's ping has NET_RAW as a file capability, and cannot start unless the sandbox has it too.
const CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL NET_BIND_SERVICE NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";

const MASKED: &str = "/proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats /proc/sched_debug \
    /proc/scsi /proc/timer_list /sys/devices/virtual/powercap /sys/firmware";

pub(super) fn oci_spec(
    supervisor: &Supervisor,
    limits: &Limits,
    view: &View,
    ids: &IdRange,
    disk: &Disk,
) -> Value {
    let capabilities: Vec<_> = CAPABILITIES.split(' ').map(|name| format!("CAP_{name}")).collect();
    let cgroups = &supervisor.config.cgroups;
    let map = |[inside, outside, size]: &[u32; 3]| json!({"containerID": inside, "hostID": outside, "size": size});
    let (map, last_id) = (
        Vec::from_iter(ids.map.iter().map(map)),
        ids.map.iter().map(|[id, _, size]| id + size - 1).max(),
    );
    // Since Linux 5.14 it counts only the processes in the sandbox's user namespace.
    let max_processes =
        json!({"type": "RLIMIT_NPROC", "hard": limits.processes, "soft": limits.processes});
    let max_allocation =
        if let Disk::Watched(watch) = disk { Some(watch.allowance()) } else { None };
    let mount = |destination: &str, kind: &str, options: &str| json!({"destination": destination, "type": kind, "source": kind, "options": options.split(',').collect::<Vec<_>>()});
    let mut spec = json!({
        "ociVersion": "1.0.2",
        "hostname": "berth",
        "root": {"path": "rootfs"},
        "process": {
            "args": supervisor.tools.argv(crate::guest::ARGUMENT),
            "cwd": "/",
            "env": ["HOME=/root"],
            "user": {"uid": 0, "gid": 0},
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
            // su and sudo need to gain what their set-id bit gives.
            "noNewPrivileges": false,
            "oomScoreAdj": super::oom_score(),
            "rlimits": Vec::from_iter((!cgroups.has("pids")).then_some(max_processes)),
        },
        "mounts": [
            mount("/proc", "proc", "nosuid,noexec,nodev"),
            mount("/dev", "tmpfs", "nosuid,strictatime,mode=755,size=65536k,nr_inodes=16k"),
            mount("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
            mount("/dev/shm", "tmpfs", &format!("nosuid,nodev,mode=1777,size={},nr_inodes=64k", limits.memory_bytes / 2)),
            mount("/dev/mqueue", "mqueue", "nosuid,noexec,nodev"),
            mount("/sys", "sysfs", "nosuid,noexec,nodev,ro"),
            mount("/sys/fs/cgroup", "cgroup", "nosuid,noexec,nodev,ro"),
            mount(SCRATCH_DIR, "tmpfs", "nosuid,nodev,mode=755,size=65536k,nr_inodes=16k"),
            {"destination": TOOLS_DIR, "type": "bind", "source": format!("{OPEN_PATH}/tools"), "options": ["rbind"]},
        ],
        "linux": {
            "namespaces": (["user", "mount", "pid", "network", "ipc", "uts", "cgroup"].map(|kind| json!({"type": kind}))),
            "uidMappings": map,
            "gidMappings": map,
            "resources": cgroups.resources(limits),
            "sysctl": {"net.ipv4.ping_group_range": format!("0 {}", last_id.unwrap_or(0))},
            "maskedPaths": MASKED.split(' ').collect::<Vec<_>>(),
            "readonlyPaths": ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"],
            "seccomp": seccomp::profile(max_allocation),
        },
    });
    if !cgroups.has("memory") {
        // No process shows a System V segment that it has detached, so the watcher cannot count
        // those.
        spec["linux"]["sysctl"]["kernel.shmall"] =
            (limits.memory_bytes / 2 / crate::syscalls::page_size()).to_string().into();
    }
    let copies = view.copies().map(|(name, path)| {
        let source = format!("{OPEN_PATH}/{}/{name}", view::FOLDER);
        json!({"destination": path, "type": "bind", "source": source, "options": ["bind", "ro"]})
    });
    spec["mounts"].as_array_mut().expect("it is a list above").extend(copies);
    spec
}
