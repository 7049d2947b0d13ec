//! Sealing: the test program starts itself again in new network, mount and pid namespaces.
//! No default can then reach anything real, and all that the test starts dies with it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Bed, Ran, Web, fixture, succeed, web};

/// Names the scratch folder, and so says that this process is the sealed one.
const SCRATCH: &str = "BERTH_BED";

/// berth uses the first three, and a cluster all.
const CONTROLLERS: [&str; 8] =
    ["cpu", "memory", "pids", "cpuacct", "cpuset", "devices", "freezer", "blkio"];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Network {
    Loopback,
    /// For installing packages from this site's registries, and nothing else.
    Host,
}

/// `arguments` make this program come straight back to the same call.
pub(crate) fn sealed_as(arguments: &[&str], network: Network, test: impl FnOnce(&mut Bed)) {
    if let Some(scratch) = std::env::var_os(SCRATCH).map(PathBuf::from) {
        test(&mut furnish(scratch.clone(), network));
        return fs::write(scratch.join("passed"), "").unwrap();
    }
    assert!(
        rustix::process::geteuid().is_root(),
        "these tests need root: run them with scripts/test"
    );
    let scratch = berth_tree::TempTree::with_prefix_in("berth-bed-", "/var/tmp").unwrap();
    let cgroups = cgroups(scratch.path(), &CONTROLLERS);
    cgroups.iter().for_each(|cgroup| fs::create_dir(cgroup).unwrap());
    let mut command = Command::new("timeout");
    command.args([
        "--signal=KILL",
        "45m",
        "unshare",
        "--mount",
        "--pid",
        "--mount-proc",
        "--kill-child",
    ]);
    command
        .args((network == Network::Loopback).then_some("--net"))
        .arg(std::env::current_exe().unwrap())
        .args(arguments);
    command
        .env_clear()
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .env("HOME", scratch.path())
        .env(SCRATCH, scratch.path());
    command.envs(
        std::env::var_os("SSL_CERT_FILE")
            .filter(|_| network == Network::Host)
            .map(|file| ("SSL_CERT_FILE", file)),
    );
    command.envs(std::env::vars_os().filter(|(name, _)| {
        name.as_encoded_bytes().starts_with(b"BERTH_FAULT")
            || name == "BERTH_SCREENSHOTS"
            || name == "BERTH_NEW_RELEASE"
    }));
    let piped = std::process::Stdio::piped;
    let ran = Ran::of(
        command.stdin(std::process::Stdio::null()).stdout(piped()).stderr(piped()).spawn().unwrap(),
    );
    succeed(Command::new("find").args(cgroups).args(["-depth", "-type", "d", "-delete"]));
    print!("{}{}", ran.stdout, ran.stderr);
    assert!(ran.status == 0 && scratch.path().join("passed").exists(), "the sealed test failed");
}

/// Cgroups for one bed, below this process's own.
fn cgroups(scratch: &Path, wanted: &[&str]) -> Vec<PathBuf> {
    let (name, root) = (scratch.file_name().unwrap(), Path::new("/sys/fs/cgroup"));
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap();
    let own = memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    if root.join("cgroup.controllers").exists() {
        // as-root.sh has put this process in a leaf of its delegated cgroup.
        return own.map(|(_, path)| root.join(path).with_file_name(name)).collect();
    }
    own.filter(|(controllers, _)| controllers.split(',').any(|one| wanted.contains(&one)))
        .map(|(controllers, path)| root.join(controllers).join(path).join(name))
        .collect()
}

fn furnish(scratch: PathBuf, network: Network) -> Bed {
    let bind = |file: &Path, target: &Path| rustix::mount::mount_bind(file, target).unwrap();
    let replace = |target: &str, content: &str| {
        let file = scratch.join(target.replace('/', "-"));
        fs::write(&file, content).unwrap();
        bind(&file, target.as_ref());
    };
    fs::set_permissions(&scratch, fs::Permissions::from_mode(0o755)).unwrap();
    fs::create_dir(scratch.join("home")).unwrap();
    fs::set_permissions(scratch.join("home"), fs::Permissions::from_mode(0o700)).unwrap();
    // An ordinary user may not be able to reach the target folder.
    for (file, name) in [
        (env!("CARGO_BIN_EXE_berth").into(), "berth"),
        (fixture("rootfs.tar.zst"), "rootfs.tar.zst"),
        (fixture("claude"), "claude"),
    ] {
        fs::write(scratch.join(name), "").unwrap();
        bind(&file, &scratch.join(name));
    }
    replace("/etc/subuid", "nobody:300000:65536\n");
    replace("/etc/subgid", "nobody:300000:65536\n");
    // Neither the machine's systemd nor its own copy of Claude Code is the tests' to use.
    if Path::new("/run/systemd/system").exists() {
        replace_folder("/run/systemd");
    }
    ["/usr/bin/claude", "/usr/sbin/claude"]
        .into_iter()
        .filter(|path| Path::new(path).exists())
        .for_each(|path| replace(path, ""));

    let web = (network == Network::Loopback).then(|| {
        succeed(Command::new("ip").args(["link", "set", "lo", "up"]));
        replace(
            "/etc/hosts",
            &format!("127.0.0.1 localhost {}\n127.0.0.2 internal.test\n", web::HOSTS.join(" ")),
        );
        replace("/etc/resolv.conf", "nameserver 127.0.0.1\n");
        replace("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n");
        Web::start(&scratch)
    });
    Bed {
        cgroups: cgroups(&scratch, &CONTROLLERS[..3]),
        scratch,
        web,
        user: 0,
        server: None,
        variables: Vec::new(),
    }
}

/// Keeps the resolver's files, to which /etc/resolv.conf may link.
fn replace_folder(folder: &str) {
    let resolver =
        fs::canonicalize("/etc/resolv.conf").and_then(|path| Ok((fs::read(&path)?, path))).unwrap();
    rustix::mount::mount("bed", folder, "tmpfs", rustix::mount::MountFlags::empty(), None).unwrap();
    if resolver.1.starts_with(folder) {
        fs::create_dir_all(resolver.1.parent().unwrap())
            .and_then(|()| fs::write(&resolver.1, resolver.0))
            .unwrap();
    }
}
