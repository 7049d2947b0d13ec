//! Sealing: the test program starts itself again in new network, mount and pid namespaces.
//! No default can then reach anything real, and all that the test starts dies with it.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::needs::REPORT_VARIABLE;
use super::{Bed, Output, Web, fixture, run_ok, web};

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
        record_first_panic(scratch.join("panic"));
        test(&mut create_bed(scratch.clone(), network));
        return fs::write(scratch.join("passed"), "").unwrap();
    }
    assert!(
        rustix::process::geteuid().is_root(),
        "these tests need root: run them with scripts/test"
    );
    let scratch = berth_tree::TempTree::with_prefix_in("berth-bed-", "/var/tmp").unwrap();
    let cgroups = cgroups(scratch.path(), &CONTROLLERS);
    for cgroup in &cgroups {
        fs::create_dir(cgroup).unwrap();
        if is_cgroup_v2() {
            let controllers = fs::read_to_string(cgroup.join("cgroup.controllers")).unwrap();
            let enable: String =
                controllers.split_whitespace().map(|name| format!("+{name} ")).collect();
            fs::write(cgroup.join("cgroup.subtree_control"), enable).unwrap();
        }
    }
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
            || name == "BERTH_CONSOLE_DIST"
            || name == "BERTH_NEW_RELEASE"
            || name == REPORT_VARIABLE
    }));
    let piped = std::process::Stdio::piped;
    let output = Output::wait(
        command.stdin(std::process::Stdio::null()).stdout(piped()).stderr(piped()).spawn().unwrap(),
    );
    print!("{}{}", output.stdout, output.stderr);
    run_ok(Command::new("find").args(cgroups).args(["-depth", "-type", "d", "-delete"]));
    let name = std::thread::current().name().unwrap().to_owned();
    if let Ok(need) = fs::read_to_string(scratch.path().join("skipped")) {
        // libtest cannot skip a test that has started, and would capture `eprintln!`.
        let line = format!("NOT RUN, whatever the next line for it says: {name} needs {need}\n");
        std::io::stderr().write_all(line.as_bytes()).unwrap();
    } else if output.status != 0 || !scratch.path().join("passed").exists() {
        eprintln!("\nthread '{name}' {}", describe_failure(scratch.path(), output.status));
        // A second panic message would hide the test's own.
        std::panic::resume_unwind(Box::new(()));
    }
}

/// Ends the sealed process, and with it all that it has started, because the host lacks `need`.
pub(super) fn exit_skipped(need: &str) -> ! {
    let scratch = std::env::var_os(SCRATCH).expect("only a sealed test can require something");
    fs::write(Path::new(&scratch).join("skipped"), need).unwrap();
    std::process::exit(0)
}

/// The first panic is the cause, even if it is in a mock's thread.
fn record_first_panic(file: PathBuf) {
    let default_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if let Ok(mut file) = fs::File::create_new(&file) {
            // The disk may be full, and the default hook still prints the message.
            let _ = write!(file, "{panic}");
        }
        default_hook(panic);
    }));
}

/// The test's panic and the server's last warnings, for the summary of `scripts/test`.
fn describe_failure(scratch: &Path, status: i32) -> String {
    let panic = fs::read_to_string(scratch.join("panic")).unwrap_or_else(|_| {
        format!("panicked at no known place:\nthe test crashed or timed out (status {status})")
    });
    let log = fs::read_to_string(scratch.join("up.log")).unwrap_or_default();
    let warnings: Vec<_> =
        log.lines().filter(|line| line.contains("WARN") || line.contains("ERROR")).collect();
    let last = &warnings[warnings.len().saturating_sub(2)..];
    last.iter().fold(panic, |text, line| format!("{text}\nserver log: {line}"))
}

pub(super) fn is_cgroup_v2() -> bool {
    Path::new("/sys/fs/cgroup/cgroup.controllers").exists()
}

/// Cgroups for one bed, below this process's own.
fn cgroups(scratch: &Path, wanted: &[&str]) -> Vec<PathBuf> {
    let (name, root) = (scratch.file_name().unwrap(), Path::new("/sys/fs/cgroup"));
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap();
    let hierarchies =
        memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    if is_cgroup_v2() {
        // as-root.sh has put this process in a leaf of its delegated cgroup.
        let unified = hierarchies.filter(|(controllers, _)| controllers.is_empty());
        return unified.map(|(_, path)| root.join(path).with_file_name(name)).collect();
    }
    hierarchies
        .filter(|(controllers, _)| controllers.split(',').any(|one| wanted.contains(&one)))
        .map(|(controllers, path)| root.join(controllers).join(path).join(name))
        .collect()
}

fn create_bed(scratch: PathBuf, network: Network) -> Bed {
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
        run_ok(Command::new("ip").args(["link", "set", "lo", "up"]));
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
