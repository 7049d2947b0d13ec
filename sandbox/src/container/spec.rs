//! The OCI runtime configuration of a sandbox.

use serde_json::{Value, json};

use super::Limits;
use crate::guest::SCRATCH_DIR;
use crate::keeper::Keeper;
use crate::layer::IDS;
use crate::mounts::OPEN_PATH;
use crate::tools::TOOLS_DIR;

/// Enough to install packages, switch users and bind low ports. They hold only in the sandbox's user namespace.
const CAPABILITIES: &str =
    "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";

const MASKED: &str = "/proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats /proc/sched_debug \
    /proc/scsi /proc/timer_list /sys/devices/virtual/powercap /sys/firmware";

const SYSCALLS: &str = include_str!("syscalls.txt");

pub(super) fn oci_spec(keeper: &Keeper, limits: &Limits) -> Value {
    let capabilities: Vec<_> = CAPABILITIES.split(' ').map(|name| format!("CAP_{name}")).collect();
    let (uid, gid) = keeper.config.ownership.root();
    let mount = |destination: &str, kind: &str, options: &str| json!({"destination": destination, "type": kind, "source": kind, "options": options.split(',').collect::<Vec<_>>()});
    json!({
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
            "maskedPaths": MASKED.split(' ').collect::<Vec<_>>(),
            "readonlyPaths": ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"],
            "seccomp": seccomp(),
        },
    })
}

/// An allowlist for the native architecture. New namespaces are refused, and with them mounts and netfilter.
fn seccomp() -> Value {
    let allowed: Vec<_> =
        SYSCALLS.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace).collect();
    let namespaces = libc::CLONE_NEWNS
        | libc::CLONE_NEWCGROUP
        | libc::CLONE_NEWUTS
        | libc::CLONE_NEWIPC
        | libc::CLONE_NEWUSER
        | libc::CLONE_NEWPID
        | libc::CLONE_NEWNET;
    let flags_argument = u8::from(cfg!(target_arch = "s390x"));
    let no_namespaces =
        json!({"index": flags_argument, "value": namespaces, "valueTwo": 0, "op": "SCMP_CMP_MASKED_EQ"});
    let mut rules = vec![
        json!({"names": allowed, "action": "SCMP_ACT_ALLOW"}),
        json!({"names": ["clone"], "action": "SCMP_ACT_ALLOW", "args": [no_namespaces]}),
        // A filter cannot read clone3's flags. ENOSYS makes the C library use clone.
        json!({"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": libc::ENOSYS}),
    ];
    // vsock, for one, would reach the hypervisor from any network namespace.
    for family in [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK] {
        let is_family = json!({"index": 0, "value": family, "op": "SCMP_CMP_EQ"});
        rules.push(json!({"names": ["socket", "socketpair"], "action": "SCMP_ACT_ALLOW", "args": [is_family]}));
    }
    json!({"defaultAction": "SCMP_ACT_ERRNO", "syscalls": rules})
}
