//! The system calls that a container may make.

use serde_json::{Value, json};

const ALLOWED: &str = include_str!("syscalls.txt");

/// These fail as they do for a user without privileges, so that programs report the right cause.
const REFUSED: &str = "acct add_key bpf clock_adjtime clock_adjtime64 clock_settime clock_settime64 delete_module \
    fanotify_init finit_module fsconfig fsmount fsopen fspick init_module io_uring_enter io_uring_register \
    io_uring_setup ioperm iopl kcmp kexec_file_load kexec_load keyctl mbind migrate_pages mount mount_setattr \
    move_mount move_pages open_by_handle_at open_tree perf_event_open pidfd_getfd pivot_root quotactl reboot \
    request_key set_mempolicy setdomainname sethostname setns settimeofday swapoff swapon syslog umount umount2 unshare \
    userfaultfd vhangup";

const NAMESPACES: [i32; 7] = [
    libc::CLONE_NEWNS,
    libc::CLONE_NEWCGROUP,
    libc::CLONE_NEWUTS,
    libc::CLONE_NEWIPC,
    libc::CLONE_NEWUSER,
    libc::CLONE_NEWPID,
    libc::CLONE_NEWNET,
];

/// An allowlist. New namespaces are refused, and with them mounts and netfilter.
///
/// A call that is not listed fails with ENOSYS, so that the C library falls back to an older one.
/// That includes clone3, whose flags a filter cannot read.
///
/// `fallocate` takes disk faster than a watcher can stop it, so it fails for more than
/// `max_allocation` bytes.
pub(super) fn profile(max_allocation: Option<u64>) -> Value {
    let allowed: Vec<_> = ALLOWED
        .lines()
        .filter(|line| !line.starts_with('#'))
        .flat_map(str::split_whitespace)
        .collect();
    let allow = |names: &[&str], args: Value| json!({"names": names, "action": "SCMP_ACT_ALLOW", "args": args});
    let refuse = |names: &[&str], errno: i32, args: Value| json!({"names": names, "action": "SCMP_ACT_ERRNO", "errnoRet": errno, "args": args});
    let clone_flags = |mask: i32, value: i32| json!([{"index": u8::from(cfg!(target_arch = "s390x")), "value": mask, "valueTwo": value, "op": "SCMP_CMP_MASKED_EQ"}]);
    let family = |op: &str, value: i32| json!([{"index": 0, "value": value, "op": op}]);
    let sockets = ["socket", "socketpair"];

    let mut rules = vec![
        allow(&allowed, json!([])),
        refuse(&REFUSED.split_whitespace().collect::<Vec<_>>(), libc::EPERM, json!([])),
        allow(&["clone"], clone_flags(NAMESPACES.iter().sum(), 0)),
        // vsock, for one, would reach the hypervisor from any network namespace.
        refuse(&sockets, libc::EAFNOSUPPORT, family("SCMP_CMP_GT", libc::AF_NETLINK)),
    ];
    // A filter cannot read the address family of 32-bit x86's socketcall. libseccomp derives rules
    // for it from those for socket, and they allow every family unless this rule comes first.
    rules.insert(0, refuse(&["socketcall"], libc::EPERM, json!([])));
    rules.extend(NAMESPACES.map(|flag| refuse(&["clone"], libc::EPERM, clone_flags(flag, flag))));
    let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
    rules.extend(families.map(|allowed| allow(&sockets, family("SCMP_CMP_EQ", allowed))));

    let punch = |value: i32| json!({"index": 1, "value": libc::FALLOC_FL_PUNCH_HOLE, "valueTwo": value, "op": "SCMP_CMP_MASKED_EQ"});
    let taking = |op: &str, bytes: u64| json!([punch(0), {"index": 3, "value": bytes, "op": op}]);
    rules.extend(max_allocation.map_or(vec![allow(&["fallocate"], json!([]))], |bytes| {
        vec![
            allow(&["fallocate"], json!([punch(libc::FALLOC_FL_PUNCH_HOLE)])),
            allow(&["fallocate"], taking("SCMP_CMP_LE", bytes)),
            refuse(&["fallocate"], libc::ENOSPC, taking("SCMP_CMP_GT", bytes)),
        ]
    }));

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
