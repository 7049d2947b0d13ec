//! The test bed: a real berth in namespaces of its own, with local servers standing in for the outside.

mod cluster;
mod daemon;
mod disk;
#[cfg(feature = "ec2")]
mod ec2;
mod fleet;
mod git;
mod github;
mod model;
mod routines;
mod seal;
mod stores;
mod streams;
mod web;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub(crate) use cluster::Cluster;
pub(crate) use daemon::Daemon;
pub(crate) use disk::Disk;
#[cfg(feature = "ec2")]
pub(crate) use ec2::{Ec2, Form};
pub(crate) use fleet::{Link, Runner};
pub(crate) use git::{Checkout, GIT_TOKEN, Remote};
pub(crate) use model::{MODEL_KEY, use_tool};
pub(crate) use routines::{Answer, Hook, example, for_both_databases, on_postgres};
use rustix::process::{Pid, Signal};
pub(crate) use seal::{Network, sealed_as};
use serde_json::Value;
pub(crate) use stores::{Balancer, Stores};
pub(crate) use web::{Seen, Web};

/// The user `nobody`, who has subordinate ids in the bed.
pub(crate) const ORDINARY_USER: u32 = 65534;

/// What `scripts/test` has prepared.
pub(crate) fn fixture(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("fixtures").join(name);
    assert!(path.exists(), "{} is missing: run the tests with scripts/test", path.display());
    path
}

/// A file of this repository.
pub(crate) fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(name)
}

/// Runs the calling test sealed, with berth up and the test image as its default.
pub(crate) fn with_berth(test: impl FnOnce(&mut Bed)) {
    sealed(|bed| {
        bed.start(&[]);
        test(bed);
    });
}

/// As [`with_berth`], with no warm pool, so that every sandbox is a session's.
pub(crate) fn with_cold_berth(test: impl FnOnce(&mut Bed)) {
    sealed(|bed| {
        bed.variables.push(("BERTH_WARM", "0".into()));
        bed.start(&[]);
        test(bed);
    });
}

/// Runs the calling test sealed, with `berth server` up and the `process` pool `p`.
pub(crate) fn with_pool(server_flags: &str, test: impl FnOnce(&mut Bed)) {
    sealed(|bed| {
        bed.serve(server_flags);
        bed.pool("p", "");
        test(bed);
    });
}

/// As [`with_berth`], run by an ordinary user.
pub(crate) fn as_ordinary_user(test: impl FnOnce(&mut Bed)) {
    sealed(|bed| {
        bed.become_ordinary_user(true);
        bed.start(&[]);
        test(bed);
    });
}

/// Makes two tests of each of these functions: one with berth run by root, and one by an ordinary user.
macro_rules! for_both_users {
    ($($test:ident),+ $(,)?) => {
        mod root {
            $(#[test]
            fn $test() {
                crate::bed::with_berth(super::$test);
            })+
        }
        mod ordinary_user {
            $(#[test]
            fn $test() {
                crate::bed::as_ordinary_user(super::$test);
            })+
        }
    };
}
pub(crate) use for_both_users;

/// Runs the calling test sealed, with no berth running yet.
pub(crate) fn sealed(test: impl FnOnce(&mut Bed)) {
    let name = std::thread::current().name().unwrap().to_owned();
    sealed_as(&["--exact", &name, "--nocapture"], Network::Loopback, test);
}

pub(crate) struct Bed {
    pub(crate) scratch: PathBuf,
    web: Option<Web>,
    /// Who runs berth.
    user: u32,
    /// The cgroups that `berth up` starts in.
    cgroups: Vec<PathBuf>,
    pub(crate) server: Option<Child>,
    /// Further variables for berth.
    pub(crate) variables: Vec<(&'static str, String)>,
}

/// A command that has ended.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ran {
    pub(crate) fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.status, 0, "{self:#?}");
        self.stdout
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:#?}"))
    }

    #[track_caller]
    pub(crate) fn fails_with(self, cause: &str) -> Self {
        assert!(self.status != 0 && self.stderr.contains(cause), "expected {cause:?}: {self:#?}");
        self
    }
}

/// The JSON of `run` or `send`.
#[derive(Debug, serde::Deserialize)]
pub(crate) struct Turn {
    pub(crate) session_id: String,
    pub(crate) state: String,
    pub(crate) exit_code: Option<i32>,
    pub(crate) output: String,
    pub(crate) error: Option<String>,
    steps: Vec<Value>,
}

impl Turn {
    #[track_caller]
    pub(crate) fn of(ran: Ran) -> Self {
        let turn: Self = serde_json::from_value(ran.json()).unwrap();
        assert_eq!(turn.exit_code.unwrap_or(0), ran.status);
        turn
    }

    #[track_caller]
    pub(crate) fn ok(&self) -> &str {
        assert_eq!(self.exit_code, Some(0), "{self:#?}");
        self.output.trim_end()
    }

    #[track_caller]
    pub(crate) fn fails_with(&self, exit_code: i32, cause: &str) {
        assert!(
            self.exit_code == Some(exit_code) && self.error.as_ref().is_some_and(|error| error.contains(cause)),
            "{self:#?}"
        );
    }

    pub(crate) fn step(&self, name: &str) -> &str {
        self.steps.iter().find(|step| step["name"] == name).map_or("absent", |step| step["status"].as_str().unwrap())
    }
}

impl Bed {
    pub(crate) fn web(&self) -> &Web {
        self.web.as_ref().expect("the bed has the host's network, and no local servers")
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        self.scratch.join("home/.local/share/berth")
    }

    /// From now on berth is run by an ordinary user, whose home is closed to others.
    pub(crate) fn become_ordinary_user(&mut self, delegate_cgroups: bool) {
        self.user = ORDINARY_USER;
        let mut owned = vec![self.scratch.join("home")];
        owned.extend(self.cgroups.iter().filter(|_| delegate_cgroups).cloned());
        succeed(Command::new("chown").arg("-R").arg(format!("{0}:{0}", self.user)).args(owned));
    }

    /// A program with a cleared environment, as berth's user.
    pub(crate) fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        self.program_as(self.user, program)
    }

    pub(crate) fn program_as(&self, user: u32, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("/usr/bin/setpriv");
        command.args([format!("--reuid={user}"), format!("--regid={user}"), "--clear-groups".into()]).arg(program);
        command.env_clear().env("HOME", self.scratch.join("home")).env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        // A prebuild would race with the tests that count builds. Its own tests give the flag.
        command.env("BERTH_PREBUILD_PERIOD", "0").envs(self.variables.iter().cloned());
        match self.web {
            Some(_) => command.env("SSL_CERT_FILE", self.scratch.join("ca.crt")),
            None => command.envs(std::env::var_os("SSL_CERT_FILE").map(|file| ("SSL_CERT_FILE", file))),
        };
        command.current_dir(&self.scratch).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// berth with the words of `line`, and then each of `rest` whole.
    pub(crate) fn command(&self, line: &str, rest: &[&str]) -> Command {
        let mut command = self.program(self.scratch.join("berth"));
        command.args(line.split_whitespace()).args(rest);
        command
    }

    pub(crate) fn berth(&self, line: &str) -> Ran {
        Ran::of(self.command(line, &[]).spawn().unwrap())
    }

    /// Adds a member, and returns their token.
    pub(crate) fn member(&self, email: &str) -> String {
        self.json(&format!("user add {email}"))["token"].as_str().unwrap().into()
    }

    /// A command with another's token.
    pub(crate) fn command_by(&self, token: &str, line: &str, rest: &[&str]) -> Command {
        let mut command = self.command(line, rest);
        command.env("BERTH_URL", self.api().0).env("BERTH_TOKEN", token);
        command
    }

    pub(crate) fn by(&self, token: &str, line: &str, rest: &[&str]) -> Ran {
        Ran::of(self.command_by(token, line, rest).spawn().unwrap())
    }

    pub(crate) fn berth_with_input(&self, line: &str, input: &str) -> Ran {
        let mut child = self.command(line, &[]).stdin(Stdio::piped()).spawn().unwrap();
        // berth may refuse the input before it has read it all.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        Ran::of(child)
    }

    #[track_caller]
    pub(crate) fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.berth(&format!("{line} --output-format json")).ok()).unwrap()
    }

    pub(crate) fn begin(&self, line: &str, prompt: &str) -> Child {
        self.command(line, &["--output-format", "json", "--", prompt]).spawn().unwrap()
    }

    #[track_caller]
    pub(crate) fn turn(&self, line: &str, prompt: &str) -> Turn {
        Turn::of(Ran::of(self.begin(line, prompt)))
    }

    /// A new shell session.
    #[track_caller]
    pub(crate) fn shell(&self, flags: &str, script: &str) -> Turn {
        self.turn(&format!("run --agent shell {flags}"), script)
    }

    #[track_caller]
    pub(crate) fn send(&self, earlier: &Turn, prompt: &str) -> Turn {
        self.turn(&format!("send {}", earlier.session_id), prompt)
    }

    pub(crate) fn events(&self, session: &str, kind: &str) -> Vec<Value> {
        self.json(&format!("session events {session}"))
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| event["type"] == kind)
            .cloned()
            .collect()
    }

    /// Returns when its sandbox is gone.
    #[track_caller]
    pub(crate) fn suspend(&self, session: &str) {
        assert_eq!(self.json(&format!("session suspend {session}"))["state"], "suspended");
    }

    /// Returns the new session's id.
    #[track_caller]
    pub(crate) fn fork(&self, session: &str, flags: &str) -> String {
        self.json(&format!("session fork {session} {flags}"))["session_id"].as_str().unwrap().to_owned()
    }

    /// Waits until a command with these words is running.
    #[track_caller]
    pub(crate) fn await_process(&self, line: &str) {
        let wanted = line.replace(' ', "\0") + "\0";
        eventually(line, || self.processes().contains(&wanted).then_some(()));
    }

    /// The stored blobs.
    pub(crate) fn blobs(&self) -> Vec<PathBuf> {
        fs::read_dir(self.data_dir().join("control/blobs/sha256")).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    #[track_caller]
    pub(crate) fn await_state(&self, session: &str, state: &str) -> Value {
        eventually(state, || {
            Some(self.json(&format!("session show {session}"))).filter(|shown| shown["state"] == state)
        })
    }

    /// Writes a file in the folder that commands run in.
    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.scratch.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Writes a bash script that can be run.
    pub(crate) fn script(&self, name: &str, text: &str) {
        self.write(name, format!("#!/bin/bash\n{}\n", text.replace("$BED", self.scratch.to_str().unwrap())));
        fs::set_permissions(self.scratch.join(name), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    }

    /// Waits until a file has whole lines, and returns them.
    #[track_caller]
    pub(crate) fn read(&self, name: &str) -> String {
        eventually(name, || Some(fs::read_to_string(self.scratch.join(name)).ok()?.strip_suffix('\n')?.to_owned()))
    }

    /// One of the scripts in `console/test`.
    pub(crate) fn console_script(&self, name: &str) -> Command {
        let mut node = self.program(fixture("node"));
        node.arg(source("console/test").join(name)).env("MODEL_KEY", MODEL_KEY).env("GIT_TOKEN", GIT_TOKEN);
        node.envs(std::env::var_os("BERTH_SCREENSHOTS").map(|folder| ("BERTH_SCREENSHOTS", folder)));
        node
    }

    /// Runs bash as berth's user, in the scratch folder.
    pub(crate) fn sh(&self, script: &str) -> Ran {
        Ran::of(self.program("bash").args(["-eo", "pipefail", "-c", script]).spawn().unwrap())
    }

    /// Puts one of conda-forge's programs on mirror.test, and returns the script that installs it in a sandbox.
    pub(crate) fn offer_program(&self, name: &str) -> String {
        self.write(&format!("mirror/{name}"), fs::read(fixture("conda/bin").join(name)).unwrap());
        format!("curl -sf -o /usr/local/bin/{name} https://mirror.test/{name} && chmod +x /usr/local/bin/{name}")
    }

    /// Creates the environment `e` with a setup script.
    pub(crate) fn environment(&self, flags: &str, setup: &str) {
        self.write("setup.sh", setup);
        self.berth(&format!("env create e --setup-script setup.sh {flags}")).ok();
    }

    /// The flags for emulated virtual machines, since KVM may stall where the tests run.
    pub(crate) fn microvm_flags(&self) -> String {
        format!("--isolation microvm --accel tcg --boot-timeout 5m --kernel-dir {}", fixture("kernel").display())
    }

    /// Starts berth so that it can reach the local servers, and gives it the test image.
    pub(crate) fn start(&mut self, flags: &[&str]) {
        self.up(&[&["--allow-private", "127.0.0.1/32"], flags].concat());
        self.import_image();
    }

    pub(crate) fn import_image(&self) {
        self.berth("image import default rootfs.tar.zst").ok();
    }

    pub(crate) fn up(&mut self, flags: &[&str]) {
        self.server = Some(self.launch(&self.command("up", flags)));
    }

    /// The same command, in the bed's cgroups.
    fn confined(&self, up: &Command) -> Command {
        let enter: String =
            self.cgroups.iter().map(|cgroup| format!("echo $$ > {}/cgroup.procs; ", cgroup.display())).collect();
        let mut command = Command::new("sh");
        command.args(["-ec", &format!("{enter} exec \"$@\""), "sh"]).arg(up.get_program()).args(up.get_args());
        command
            .env_clear()
            .envs(up.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .current_dir(&self.scratch);
        command
    }

    /// Starts a server, and returns when it is ready.
    fn launch(&self, up: &Command) -> Child {
        let mut command = self.confined(up);
        let log = fs::File::options().create(true).append(true).open(self.scratch.join("up.log")).unwrap();
        let mut server = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let mut line = String::new();
        std::io::BufRead::read_line(&mut std::io::BufReader::new(server.stdout.take().unwrap()), &mut line).unwrap();
        assert!(line.starts_with("berth is ready"), "berth did not start");
        server
    }

    /// What the server has written to stderr.
    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.scratch.join("up.log")).unwrap_or_default()
    }

    pub(crate) fn down(&mut self) {
        self.berth("down").ok();
        assert!(self.server.take().is_none_or(|mut server| server.wait().unwrap().success()));
    }

    /// The server's address and the first owner's token.
    pub(crate) fn api(&self) -> (String, String) {
        let file: Value = serde_json::from_slice(&fs::read(self.data_dir().join("client.json")).unwrap()).unwrap();
        (file["url"].as_str().unwrap().into(), file["token"].as_str().unwrap().into())
    }

    /// Whether the text is in the data folder: the database, the unpacked layers or a sandbox's writable one.
    pub(crate) fn has_stored(&self, text: &str) -> bool {
        Command::new("grep").args(["-rqF", "-D", "skip", "-e", text]).arg(self.data_dir()).status().unwrap().success()
    }

    /// The cgroups of this bed's sandboxes, in every hierarchy.
    pub(crate) fn sandbox_cgroups(&self) -> Vec<String> {
        sandbox_cgroups(&self.data_dir())
    }

    /// The command lines of the bed's live processes, but for the test itself.
    pub(crate) fn processes(&self) -> Vec<String> {
        processes().into_iter().map(|(_, line)| line).collect()
    }

    /// The init of each running container, by its pid.
    pub(crate) fn guests(&self) -> Vec<Pid> {
        processes().into_iter().filter(|(_, line)| line.contains("\0__guest")).map(|(pid, _)| pid).collect()
    }

    /// Runs statements on the database of this data folder, and returns the first value that the last one gives.
    pub(crate) fn sqlite(&self, statements: &str) -> String {
        let script = "import sqlite3, sys\ndb = sqlite3.connect(sys.argv[1], timeout=60, isolation_level=None)\n\
            for one in sys.argv[2].split(';'): rows = db.execute(one).fetchall()\nprint(rows[0][0] if rows else '', end='')";
        succeed(
            Command::new("python3").args(["-c", script]).arg(self.data_dir().join("control/berth.db")).arg(statements),
        )
    }

    /// Kills every sandbox of the bed, as the kernel does one that is out of memory.
    pub(crate) fn kill_sandboxes(&self) {
        kill_helpers("__guest", |_| true);
    }
}

pub(crate) fn processes() -> Vec<(Pid, String)> {
    let pid = |entry: fs::DirEntry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
    let others = fs::read_dir("/proc").unwrap().flatten().filter_map(pid).filter(|pid| !pid.is_init());
    others
        .filter_map(|pid| Some((pid, fs::read_to_string(format!("/proc/{}/cmdline", pid.as_raw_pid())).ok()?)))
        .filter(|(_, line)| !line.is_empty())
        .collect()
}

/// The bed has a pid namespace of its own, so it sees only what it has started.
fn kill_helpers(argument: &str, is_chosen: impl Fn(Pid) -> bool) {
    assert!(rustix::process::getpid().is_init());
    for (pid, line) in processes() {
        if line.split('\0').any(|word| word == argument) && is_chosen(pid) {
            // It may have ended meanwhile.
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
    }
}

fn sandbox_cgroups(data_dir: &Path) -> Vec<String> {
    let record: Value = serde_json::from_slice(&fs::read(data_dir.join("sandboxes/cgroups.json")).unwrap()).unwrap();
    let pattern = format!("{}-*", record["prefix"].as_str().unwrap());
    // Other tests' cgroups vanish during the search, so its status means nothing.
    let found = Command::new("find").args(["/sys/fs/cgroup", "-type", "d", "-name", &pattern]).output().unwrap();
    String::from_utf8(found.stdout).unwrap().lines().map(str::to_owned).collect()
}

impl Drop for Bed {
    fn drop(&mut self) {
        self.berth("down");
        eprint!("{}", self.log());
    }
}

#[track_caller]
pub(crate) fn succeed(command: &mut Command) -> String {
    Ran::of(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()).ok()
}

/// Waits for something that must happen. The limit only keeps a broken build from hanging.
#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        match look() {
            Some(found) => return found,
            None if Instant::now() > deadline => panic!("gave up waiting for: {what}"),
            None => std::thread::sleep(Duration::from_millis(50)),
        }
    }
}
