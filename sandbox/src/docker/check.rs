//! Finds out what Docker needs and the kernel lacks, by asking for each thing inside a sandbox.

use std::ffi::CString;
use std::path::Path;
use std::{fs, io};

use rustix::mount::MountFlags;
use rustix::thread::UnshareFlags;

use super::{LAYERS, is_in_user_namespace};
use crate::error::{Result, SandboxError, Step};
use crate::gateway::netlink::{Attributes, Batch};
use crate::guest::{Command, Guest, Output};
use crate::syscalls::unshare;

/// The argument that runs this program as [`run`].
pub(super) const ARGUMENT: &str = "__docker_check";

/// The extensions of iptables that dockerd uses: the module, the kind, the name and a revision.
const EXTENSIONS: [(&str, &str, &str, u32); 4] = [
    ("xt_addrtype", "match", "addrtype", 1),
    ("xt_conntrack", "match", "conntrack", 3),
    ("xt_MASQUERADE", "target", "MASQUERADE", 0),
    ("xt_nat", "target", "DNAT", 1),
];

/// Says how well Docker would run in this sandbox, which needs no Docker in its image.
pub async fn check_docker(guest: &Guest) -> Result<String> {
    let argv = crate::tools::sandbox_argv(ARGUMENT)?;
    let mut process = guest.spawn(Command { argv, directory: "/".into(), ..Command::default() });
    let mut output = Vec::new();
    loop {
        match process.next().await? {
            Output::Stdout(bytes) | Output::Stderr(bytes) => output.extend(bytes),
            Output::Exited(status) => {
                let text = String::from_utf8_lossy(&output);
                let text = text.trim().trim_start_matches("berth: ").to_owned();
                return if status == 0 { Ok(text) } else { Err(SandboxError::new(text)) };
            }
        }
    }
}

pub(super) fn run() -> Result<()> {
    check_kernel()?;
    let can_limit = ["/sys/fs/cgroup", "/sys/fs/cgroup/memory"].iter().any(|cgroup| {
        let (file, child) = (Path::new(cgroup).join("memory.stat"), format!("{cgroup}/check"));
        file.exists() && fs::create_dir(&child).and_then(|()| fs::remove_dir(&child)).is_ok()
    });
    let except = ", but cannot limit a container's CPU or memory, because berth has no cgroup";
    println!("environments with --docker can run Docker{}", if can_limit { "" } else { except });
    Ok(())
}

/// It leaves nothing behind, because it works on a thread with namespaces of its own.
pub(super) fn check_kernel() -> Result<()> {
    const STEP: &str = "check the kernel for Docker";
    let scratch = tempfile::tempdir_in(LAYERS).step(STEP)?;
    let check = || {
        unshare(UnshareFlags::NEWNS | UnshareFlags::NEWNET).step("create Docker's namespaces")?;
        check_overlay(scratch.path()).step(
            "mount an overlay inside a sandbox (that needs Linux 5.19, and a data folder on ext4, \
             XFS or btrfs)",
        )?;
        check_cgroups().and_then(|()| check_network())
    };
    let checked = std::thread::scope(|scope| scope.spawn(check).join());
    checked.unwrap_or_else(|_| Err(SandboxError::new(format!("cannot {STEP}"))))
}

fn check_overlay(dir: &Path) -> io::Result<()> {
    ["upper", "work", "merged"].iter().try_for_each(|name| fs::create_dir(dir.join(name)))?;
    let (merged, dir) = (dir.join("merged"), dir.display());
    let xattrs = if is_in_user_namespace() { ",userxattr" } else { "" };
    let options = format!("lowerdir=/etc,upperdir={dir}/upper,workdir={dir}/work{xattrs}");
    fs::create_dir_all("/etc")?;
    let options = CString::new(options)?;
    rustix::mount::mount("check", &merged, "overlay", MountFlags::empty(), options.as_c_str())?;
    Ok(rustix::mount::unmount(&merged, rustix::mount::UnmountFlags::empty())?)
}

fn check_cgroups() -> Result<()> {
    let needed = ["/sys/fs/cgroup/cgroup.controllers", "/sys/fs/cgroup/devices/devices.list"];
    if needed.iter().any(|file| Path::new(file).exists()) {
        return Ok(());
    }
    Err(SandboxError::new(
        "Docker needs cgroup v2, or cgroup v1 with the controller devices. The host has mounted \
         neither",
    ))
}

fn check_network() -> Result<()> {
    let bridge = Attributes::after(&[0; 16])
        .nest(libc::IFLA_LINKINFO, Attributes::default().text(libc::IFLA_INFO_KIND, "bridge"));
    let mut missing = Vec::new();
    if is_unknown(Batch::default().request(libc::RTM_NEWLINK, bridge).apply(None)) {
        missing.push("bridge");
    }
    if is_unknown(add_nat_rule(None)) {
        missing.push("nft_chain_nat");
    } else {
        let lacked = EXTENSIONS.into_iter().filter(|(_, kind, name, revision)| {
            let data = Attributes::default().text(1, name).bytes(2, &revision.to_be_bytes());
            is_unknown(add_nat_rule(Some((kind, data.bytes(3, &[0; 8])))))
        });
        let lacked: Vec<_> = lacked.map(|(module, ..)| module).collect();
        missing.extend((lacked.len() == EXTENSIONS.len()).then_some("nft_compat"));
        missing.extend(lacked);
    }
    if missing.is_empty() {
        return Ok(());
    }
    Err(SandboxError::new(format!(
        "the host's kernel lacks modules that Docker's networks need. Load them with: sudo modprobe \
         -a {}",
        missing.join(" ")
    )))
}

/// A module that is there may still refuse the made-up settings, but with another error.
fn is_unknown<T>(result: io::Result<T>) -> bool {
    result.is_err_and(|error| matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EOPNOTSUPP)))
}

/// Adds a chain of the type `nat`, and a rule with this expression. The attribute numbers are from
/// `linux/netfilter/nf_tables.h`.
fn add_nat_rule(expression: Option<(&str, Attributes)>) -> io::Result<()> {
    let attributes = Attributes::default;
    let table = || Attributes::after(&[libc::NFPROTO_IPV4 as u8, 0, 0, 0]).text(1, "check");
    let subsystem = || Attributes::after(&[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8]);
    let new = |message: i32| (libc::NFNL_SUBSYS_NFTABLES << 8 | message) as u16;
    let hook =
        attributes().bytes(1, &libc::NF_INET_POST_ROUTING.to_be_bytes()).bytes(2, &[0, 0, 0, 100]);
    let expressions = expression.into_iter().fold(attributes(), |list, (kind, data)| {
        list.nest(1, attributes().text(1, kind).nest(2, data))
    });
    Batch::default()
        .marker(libc::NFNL_MSG_BATCH_BEGIN as u16, subsystem())
        .request(new(libc::NFT_MSG_NEWTABLE), table())
        .request(new(libc::NFT_MSG_NEWCHAIN), table().text(3, "nat").nest(4, hook).text(7, "nat"))
        .request(new(libc::NFT_MSG_NEWRULE), table().text(2, "nat").nest(4, expressions))
        .marker(libc::NFNL_MSG_BATCH_END as u16, subsystem())
        .apply(Some(rustix::net::netlink::NETFILTER))
        .map(drop)
}
