//! Builds the seccomp profile, which lists the system calls that a container may make.

use serde_json::{Value, json};

const ALLOWED: &str = include_str!("syscalls.txt");

/// These fail with EPERM, as they do for an unprivileged user, so that programs report the right
/// cause.
const REFUSED: &str = "acct add_key bpf clock_adjtime clock_adjtime64 clock_settime \
                       clock_settime64 delete_module fanotify_init finit_module fsconfig fsmount \
                       fsopen fspick init_module io_uring_enter io_uring_register io_uring_setup \
                       ioperm iopl kcmp kexec_file_load kexec_load keyctl mbind migrate_pages \
                       mount mount_setattr move_mount move_pages open_by_handle_at open_tree \
                       perf_event_open pidfd_getfd pivot_root quotactl reboot request_key \
                       set_mempolicy setdomainname sethostname setns settimeofday swapoff swapon \
                       syslog umount umount2 unshare userfaultfd vhangup";

/// What Docker needs of those.
const DOCKER_ALLOWED: &str = "fsconfig fsmount fsopen mount mount_setattr move_mount open_tree \
                              pivot_root setdomainname sethostname setns umount2";

const NAMESPACE_FLAGS: [i32; 7] = [
    libc::CLONE_NEWNS,
    libc::CLONE_NEWCGROUP,
    libc::CLONE_NEWUTS,
    libc::CLONE_NEWIPC,
    libc::CLONE_NEWUSER,
    libc::CLONE_NEWPID,
    libc::CLONE_NEWNET,
];

/// The `seccomp` section of the OCI configuration. It is an allowlist. New namespaces are refused,
/// and with them mounts and netfilter.
///
/// A call that is not listed fails with ENOSYS, so that the C library falls back to an older one.
/// That includes clone3, whose flags a filter cannot read.
///
/// `fallocate` takes disk faster than a watcher can stop it, so it fails for more than
/// `max_allocation` bytes.
///
/// With Docker, mounts and all namespaces but user namespaces are allowed.
pub(super) fn profile(max_allocation: Option<u64>, has_docker: bool) -> Value {
    let mut allowed: Vec<_> = ALLOWED
        .lines()
        .filter(|line| !line.starts_with('#'))
        .flat_map(str::split_whitespace)
        .collect();
    let mut refused: Vec<_> = REFUSED.split_whitespace().collect();
    let mut namespaces = &NAMESPACE_FLAGS[..];
    if has_docker {
        allowed.extend(DOCKER_ALLOWED.split_whitespace());
        // runc goes on without a keyring only if keyctl does not exist.
        refused.retain(|name| !allowed.contains(name) && !["keyctl", "unshare"].contains(name));
        namespaces = &[libc::CLONE_NEWUSER];
    }
    let clone_flags = |mask: i32, value: i32| {
        json!([masked_argument(u8::from(cfg!(target_arch = "s390x")), mask, value)])
    };
    let family = |op: &str, value: i32| json!([{"index": 0, "value": value, "op": op}]);
    let sockets = ["socket", "socketpair"];

    let mut rules = vec![
        // A filter cannot read the address family of 32-bit x86's socketcall. libseccomp derives
        // rules for socketcall from those for socket, and they allow every family unless this rule
        // comes first.
        refuse(&["socketcall"], libc::EPERM, json!([])),
        allow(&allowed, json!([])),
        refuse(&refused, libc::EPERM, json!([])),
        allow(&["clone"], clone_flags(namespaces.iter().sum(), 0)),
        // Other address families are refused. For example, vsock would reach the hypervisor from
        // any network namespace.
        refuse(&sockets, libc::EAFNOSUPPORT, family("SCMP_CMP_GT", libc::AF_NETLINK)),
    ];
    rules.extend(
        namespaces.iter().map(|&flag| refuse(&["clone"], libc::EPERM, clone_flags(flag, flag))),
    );
    if has_docker {
        let user_flag = |value| json!([masked_argument(0, libc::CLONE_NEWUSER, value)]);
        rules.push(allow(&["unshare"], user_flag(0)));
        rules.push(refuse(&["unshare"], libc::EPERM, user_flag(libc::CLONE_NEWUSER)));
    }
    let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
    rules.extend(families.map(|allowed| allow(&sockets, family("SCMP_CMP_EQ", allowed))));

    rules.extend(fallocate_rules(max_allocation));

    let architectures: &[&str] = match std::env::consts::ARCH {
        "x86_64" => &["SCMP_ARCH_X86_64", "SCMP_ARCH_X86"],
        "aarch64" => &["SCMP_ARCH_AARCH64", "SCMP_ARCH_ARM"],
        _ => &[],
    };
    json!({
        "defaultAction": "SCMP_ACT_ERRNO",
        "defaultErrnoRet": libc::ENOSYS,
        "architectures": architectures,
        "syscalls": rules,
    })
}

fn fallocate_rules(max_allocation: Option<u64>) -> Vec<Value> {
    let Some(max_bytes) = max_allocation else { return vec![allow(&["fallocate"], json!([]))] };
    let punch_flag = |value| masked_argument(1, libc::FALLOC_FL_PUNCH_HOLE, value);
    let allocation = |op: &str| json!([punch_flag(0), {"index": 3, "value": max_bytes, "op": op}]);
    vec![
        allow(&["fallocate"], json!([punch_flag(libc::FALLOC_FL_PUNCH_HOLE)])),
        allow(&["fallocate"], allocation("SCMP_CMP_LE")),
        refuse(&["fallocate"], libc::ENOSPC, allocation("SCMP_CMP_GT")),
    ]
}

fn allow(names: &[&str], args: Value) -> Value {
    json!({"names": names, "action": "SCMP_ACT_ALLOW", "args": args})
}

fn refuse(names: &[&str], errno: i32, args: Value) -> Value {
    json!({"names": names, "action": "SCMP_ACT_ERRNO", "errnoRet": errno, "args": args})
}

/// The condition `argument & mask == value`.
fn masked_argument(index: u8, mask: i32, value: i32) -> Value {
    json!({"index": index, "value": mask, "valueTwo": value, "op": "SCMP_CMP_MASKED_EQ"})
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Applies the profile to a call, and returns its errno, or 0 if the call is allowed. Fails if
    /// two rules match, because the result would then depend on libseccomp's order.
    fn errno(profile: &Value, name: &str, arguments: [i32; 4]) -> i32 {
        let is_met = |condition: &Value| {
            let argument = i64::from(arguments[condition["index"].as_u64().unwrap() as usize]);
            let value = condition["value"].as_i64().unwrap();
            match condition["op"].as_str().unwrap() {
                "SCMP_CMP_EQ" => argument == value,
                "SCMP_CMP_LE" => argument <= value,
                "SCMP_CMP_GT" => argument > value,
                "SCMP_CMP_MASKED_EQ" => condition["valueTwo"] == argument & value,
                other => panic!("unknown operator {other}"),
            }
        };
        let mut rules = profile["syscalls"].as_array().unwrap().iter().filter(|rule| {
            rule["names"].as_array().unwrap().contains(&json!(name))
                && rule["args"].as_array().unwrap().iter().all(is_met)
        });
        let errno = rules.next().map_or(&profile["defaultErrnoRet"], |rule| &rule["errnoRet"]);
        assert_eq!(rules.next(), None, "two rules match {name}");
        errno.as_i64().unwrap_or(0) as i32
    }

    #[test]
    fn privileged_calls_are_refused_and_unlisted_calls_do_not_exist() {
        let profile = profile(None, false);
        for name in REFUSED.split_whitespace().chain(["socketcall"]) {
            assert_eq!(errno(&profile, name, [0; 4]), libc::EPERM, "{name}");
        }
        assert_eq!(errno(&profile, "openat", [0; 4]), 0);
        assert_eq!(errno(&profile, "clone3", [0; 4]), libc::ENOSYS);
    }

    #[test]
    fn clone_creates_threads_and_no_namespaces() {
        let profile = profile(None, false);
        let clone = |flags| errno(&profile, "clone", [flags; 4]);
        assert_eq!(clone(libc::CLONE_VM | libc::CLONE_THREAD), 0);
        assert_eq!(NAMESPACE_FLAGS.map(|flag| clone(flag | libc::SIGCHLD)), [libc::EPERM; 7]);
    }

    #[test]
    fn docker_gets_mounts_and_namespaces_but_no_user_namespace() {
        let profile = profile(None, true);
        for name in ["clone", "unshare"] {
            assert_eq!(errno(&profile, name, [libc::CLONE_NEWNS | libc::CLONE_NEWNET; 4]), 0);
            assert_eq!(errno(&profile, name, [libc::CLONE_NEWUSER; 4]), libc::EPERM);
        }
        assert_eq!(errno(&profile, "mount", [0; 4]), 0);
        for name in ["bpf", "io_uring_setup", "open_by_handle_at", "perf_event_open"] {
            assert_eq!(errno(&profile, name, [0; 4]), libc::EPERM, "{name}");
        }
    }

    #[test]
    fn sockets_are_limited_to_unix_ip_and_netlink() {
        let profile = profile(None, false);
        let socket = |family| errno(&profile, "socket", [family, 0, 0, 0]);
        assert_eq!(
            [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK].map(socket),
            [0; 4]
        );
        assert_eq!([libc::AF_VSOCK, libc::AF_PACKET].map(socket), [libc::EAFNOSUPPORT; 2]);
    }

    #[test]
    fn fallocate_is_capped_only_for_a_watched_disk_and_can_always_punch_holes() {
        let fallocate =
            |max, mode, bytes| errno(&profile(max, false), "fallocate", [3, mode, 0, bytes]);
        assert_eq!(fallocate(None, 0, i32::MAX), 0);
        assert_eq!(fallocate(Some(100), 0, 100), 0);
        assert_eq!(fallocate(Some(100), 0, 101), libc::ENOSPC);
        assert_eq!(fallocate(Some(100), libc::FALLOC_FL_PUNCH_HOLE, 101), 0);
    }
}
