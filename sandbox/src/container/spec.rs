//! The OCI runtime configuration of a sandbox.

use serde_json::{Value, json};

use super::view::{self, View};
use super::{Limits, seccomp};
use crate::guest::SCRATCH_DIR;
use crate::keeper::Keeper;
use crate::layer::IDS;
use crate::mounts::OPEN_PATH;
use crate::tools::TOOLS_DIR;

/// Enough to install packages, switch users, bind low ports and ping. They hold only in the sandbox's user namespace.
///
/// Debian's ping has NET_RAW as a file capability, and cannot start unless the sandbox has it too.
const CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL NET_BIND_SERVICE NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";

const MASKED: &str = "/proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats /proc/sched_debug \
    /proc/scsi /proc/timer_list /sys/devices/virtual/powercap /sys/firmware";

pub(super) fn oci_spec(keeper: &Keeper, limits: &Limits, view: &View) -> Value {
    let capabilities: Vec<_> = CAPABILITIES.split(' ').map(|name| format!("CAP_{name}")).collect();
    let (uid, gid) = keeper.config.ownership.root();
    let mount = |destination: &str, kind: &str, options: &str| json!({"destination": destination, "type": kind, "source": kind, "options": options.split(',').collect::<Vec<_>>()});
    let mut spec = json!({
        "ociVersion": "1.0.2",
        "hostname": "berth",
        "root": {"path": "rootfs"},
        "process": {
            "args": keeper.tools.argv(crate::guest::ARGUMENT),
            "cwd": "/",
            "env": ["HOME=/root"],
            "user": {"uid": 0, "gid": 0},
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
            // su and sudo need to gain what their set-id bit gives.
            "noNewPrivileges": false,
        },
        "mounts": [
            mount("/proc", "proc", "nosuid,noexec,nodev"),
            mount("/dev", "tmpfs", "nosuid,strictatime,mode=755,size=65536k"),
            mount("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
            mount("/dev/shm", "tmpfs", "nosuid,nodev,mode=1777"),
            mount("/dev/mqueue", "mqueue", "nosuid,noexec,nodev"),
            mount("/sys", "sysfs", "nosuid,noexec,nodev,ro"),
            mount("/sys/fs/cgroup", "cgroup", "nosuid,noexec,nodev,ro"),
            mount(SCRATCH_DIR, "tmpfs", "nosuid,nodev,mode=755,size=65536k"),
            {"destination": TOOLS_DIR, "type": "bind", "source": format!("{OPEN_PATH}/tools"), "options": ["rbind"]},
        ],
        "linux": {
            "namespaces": (["user", "mount", "pid", "network", "ipc", "uts", "cgroup"].map(|kind| json!({"type": kind}))),
            "uidMappings": [{"containerID": 0, "hostID": uid, "size": IDS}],
            "gidMappings": [{"containerID": 0, "hostID": gid, "size": IDS}],
            "resources": keeper.config.cgroups.resources(limits),
            "sysctl": {"net.ipv4.ping_group_range": format!("0 {}", IDS - 1)},
            "maskedPaths": MASKED.split(' ').collect::<Vec<_>>(),
            "readonlyPaths": ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"],
            "seccomp": seccomp::profile(),
        },
    });
    let copies = view.copies().map(|(name, path)| {
        let source = format!("{OPEN_PATH}/{}/{name}", view::FOLDER);
        json!({"destination": path, "type": "bind", "source": source, "options": ["bind", "ro"]})
    });
    spec["mounts"].as_array_mut().expect("it is a list above").extend(copies);
    spec
}
