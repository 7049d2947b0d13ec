//! Builds a container's OCI runtime configuration (`config.json`).

use berth_protocol::agent::AGENT_DIR;
use serde_json::{Value, json};

use super::rootfs::{AGENT_MOUNT, DISK};
use super::{proc_view, seccomp};
use crate::cgroups::Cgroups;
use crate::docker;
use crate::guest::SCRATCH_DIR;
use crate::limits::Limits;
use crate::mounts::PUBLIC_PATH;
use crate::procfs::sandbox_oom_score;
use crate::syscalls::page_size;
use crate::tools::TOOLS_DIR;

/// Enough to install packages, switch users, bind low ports and ping. They apply only in the
/// sandbox's user namespace.
///
/// Debian's ping has NET_RAW as a file capability, and cannot start unless the sandbox has it too.
const CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL NET_BIND_SERVICE \
                            NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";

/// Docker needs the first three: to mount, to build networks, and to reach containers that run as
/// other users. The rest have no effect outside the sandbox, but programs in common images have them
/// as file capabilities.
const DOCKER_CAPABILITIES: &str =
    "SYS_ADMIN NET_ADMIN SYS_PTRACE IPC_LOCK MKNOD SYS_NICE SYS_RESOURCE";

const NAMESPACES: [&str; 7] = ["user", "mount", "pid", "network", "ipc", "uts", "cgroup"];

const MASKED_PATHS: &str = "/proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys \
                            /proc/latency_stats /proc/sched_debug /proc/scsi /proc/timer_list \
                            /sys/devices/virtual/powercap /sys/firmware";

const READ_ONLY_PATHS: [&str; 5] =
    ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

/// What differs between the configurations of containers.
pub(super) struct SpecInput<'a> {
    /// The command that starts the guest.
    pub(super) argv: Vec<String>,
    pub(super) limits: &'a Limits,
    pub(super) cgroups: &'a Cgroups,
    /// See [`crate::supervisor::id_ranges::IdRange::map`].
    pub(super) id_map: &'a [[u32; 3]],
    /// See [`seccomp::profile`].
    pub(super) max_allocation: Option<u64>,
    /// See [`proc_view::ProcView::files`].
    pub(super) view_files: Vec<(&'static str, &'static str)>,
    pub(super) has_agent_layer: bool,
    pub(super) has_docker: bool,
}

pub(super) fn build(input: &SpecInput) -> Value {
    let id_mappings: Value = input
        .id_map
        .iter()
        .map(|[inside, host, size]| json!({"containerID": inside, "hostID": host, "size": size}))
        .collect();
    // Docker sets its networks' sysctls. The kernel keeps all of the host's to the host's root.
    let read_only: Vec<_> = READ_ONLY_PATHS
        .into_iter()
        .filter(|path| !input.has_docker || *path != "/proc/sys")
        .collect();
    json!({
        "ociVersion": "1.0.2",
        "hostname": "berth",
        "root": {"path": "rootfs"},
        "process": process(input),
        "mounts": mounts(input),
        "linux": {
            "namespaces": NAMESPACES.map(|kind| json!({"type": kind})),
            "uidMappings": id_mappings,
            "gidMappings": id_mappings,
            "resources": input.cgroups.resources(input.limits),
            "sysctl": sysctls(input),
            "maskedPaths": MASKED_PATHS.split(' ').collect::<Vec<_>>(),
            "readonlyPaths": read_only,
            "seccomp": seccomp::profile(input.max_allocation, input.has_docker),
        },
    })
}

fn process(input: &SpecInput) -> Value {
    let for_docker = DOCKER_CAPABILITIES.split(' ').filter(|_| input.has_docker);
    let capabilities: Vec<_> =
        CAPABILITIES.split(' ').chain(for_docker).map(|name| format!("CAP_{name}")).collect();
    let mut rlimits = Vec::new();
    if !input.cgroups.has("pids") {
        // Since Linux 5.14, this counts only the processes in the sandbox's user namespace.
        let max = input.limits.processes;
        rlimits.push(json!({"type": "RLIMIT_NPROC", "hard": max, "soft": max}));
    }
    json!({
        "args": input.argv,
        "cwd": "/",
        "env": ["HOME=/root"],
        "user": {"uid": 0, "gid": 0},
        "capabilities": {
            "bounding": capabilities,
            "effective": capabilities,
            "permitted": capabilities,
        },
        // su and sudo need their setuid bit to work.
        "noNewPrivileges": false,
        "oomScoreAdj": sandbox_oom_score(),
        "rlimits": rlimits,
    })
}

fn mounts(input: &SpecInput) -> Vec<Value> {
    let mount = |destination: &str, kind: &str, source: &str, options: &str| {
        let options: Vec<_> = options.split(',').collect();
        json!({"destination": destination, "type": kind, "source": source, "options": options})
    };
    let filesystem = |destination, kind, options| mount(destination, kind, kind, options);
    let shm_bytes = input.limits.memory_bytes / 2;
    let shm_options = format!("nosuid,nodev,mode=1777,size={shm_bytes},nr_inodes=64k");
    // With Docker, only the files of the sandbox's own networks and cgroups are its to write.
    let sys_options =
        if input.has_docker { "nosuid,noexec,nodev" } else { "nosuid,noexec,nodev,ro" };
    let mut mounts = vec![
        filesystem("/proc", "proc", "nosuid,noexec,nodev"),
        filesystem("/dev", "tmpfs", "nosuid,strictatime,mode=755,size=65536k,nr_inodes=16k"),
        filesystem("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
        filesystem("/dev/shm", "tmpfs", &shm_options),
        filesystem("/dev/mqueue", "mqueue", "nosuid,noexec,nodev"),
        filesystem("/sys", "sysfs", sys_options),
        filesystem("/sys/fs/cgroup", "cgroup", sys_options),
        filesystem(SCRATCH_DIR, "tmpfs", "nosuid,nodev,mode=755,size=65536k,nr_inodes=16k"),
        mount(TOOLS_DIR, "bind", &format!("{PUBLIC_PATH}/tools"), "rbind"),
    ];
    if input.has_agent_layer {
        mounts.push(mount(AGENT_DIR, "bind", &format!("{PUBLIC_PATH}/{AGENT_MOUNT}"), "rbind"));
    }
    if input.has_docker {
        let source = format!("{PUBLIC_PATH}/{DISK}/{}", docker::LAYERS_IN_DISK);
        mounts.push(mount(docker::LAYERS, "bind", &source, "bind"));
    }
    for (name, path) in &input.view_files {
        let source = format!("{PUBLIC_PATH}/{}/{name}", proc_view::DIR);
        mounts.push(mount(path, "bind", &source, "bind,ro"));
    }
    mounts
}

fn sysctls(input: &SpecInput) -> Value {
    let last_id = input.id_map.iter().map(|[first, _, size]| first + size - 1).max().unwrap_or(0);
    let mut sysctls = json!({"net.ipv4.ping_group_range": format!("0 {last_id}")});
    if !input.cgroups.has("memory") {
        // No process shows a System V segment that it has detached, so the memory watcher cannot
        // count those.
        let pages = input.limits.memory_bytes / 2 / page_size();
        sysctls["kernel.shmall"] = pages.to_string().into();
    }
    sysctls
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(controllers: &[&str]) -> Value {
        build(&SpecInput {
            argv: vec!["guest".into()],
            limits: &Limits::EXAMPLE,
            cgroups: &Cgroups::with_controllers(controllers),
            id_map: &[[0, 40960, 2047], [65534, 43007, 1]],
            max_allocation: None,
            view_files: vec![("meminfo", "/proc/meminfo")],
            has_agent_layer: false,
            has_docker: false,
        })
    }

    #[test]
    fn a_container_has_a_user_namespace_and_no_administrative_capability() {
        let spec = spec(&[]);
        let linux = &spec["linux"];
        for kind in ["user", "network", "pid", "mount"] {
            assert!(linux["namespaces"].as_array().unwrap().contains(&json!({"type": kind})));
        }
        assert_eq!(
            linux["uidMappings"][1],
            json!({"containerID": 65534, "hostID": 43007, "size": 1})
        );
        assert_eq!(linux["gidMappings"], linux["uidMappings"]);
        assert_eq!(linux["sysctl"]["net.ipv4.ping_group_range"], "0 65534");
        let capabilities = spec["process"]["capabilities"].to_string();
        assert!(capabilities.contains(r#""CAP_CHOWN""#), "{capabilities}");
        for name in ["ADMIN", "MKNOD", "PTRACE", "MODULE", "DAC_READ_SEARCH"] {
            assert!(!capabilities.contains(name), "{name}");
        }
    }

    #[test]
    fn a_limit_without_a_cgroup_falls_back_to_an_rlimit_or_a_sysctl() {
        let without = spec(&[]);
        let rlimit = json!({"type": "RLIMIT_NPROC", "hard": 512, "soft": 512});
        assert_eq!(without["process"]["rlimits"], json!([rlimit]));
        assert_eq!(
            without["linux"]["sysctl"]["kernel.shmall"],
            ((512 << 20) / page_size()).to_string()
        );

        let with = spec(&["memory", "pids"]);
        assert_eq!(with["linux"]["resources"]["pids"]["limit"], 512);
        assert_eq!(with["process"]["rlimits"], json!([]));
        assert_eq!(with["linux"]["sysctl"].get("kernel.shmall"), None);
    }

    #[test]
    fn sysfs_cgroups_and_the_view_of_proc_are_read_only() {
        let spec = spec(&[]);
        let mounts = spec["mounts"].as_array().unwrap();
        for path in ["/sys", "/sys/fs/cgroup", "/proc/meminfo"] {
            let mount = mounts.iter().find(|mount| mount["destination"] == path).unwrap();
            assert!(mount["options"].as_array().unwrap().contains(&json!("ro")), "{path}");
        }
    }
}
