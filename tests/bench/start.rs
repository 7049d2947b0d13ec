//! How long a session takes to start.

use std::cell::Cell;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::bed::{Bed, MODEL_KEY, Output, Remote, eventually, run_ok};
use crate::compare;

const ROUNDS: usize = 100;

/// The time from starting a command to its first line, and all that it then said on stderr.
pub(crate) fn first_output(command: &mut Command) -> (Duration, String) {
    // The kernel frees the last round's namespaces in the background.
    std::thread::sleep(Duration::from_millis(100));
    let (started, mut line) = (Instant::now(), String::new());
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    let (elapsed, output) = (started.elapsed(), Output::wait(child));
    assert_eq!((line.trim_end(), output.status), ("hi", 0), "{output:?}");
    (elapsed, output.stderr)
}

/// berth with no other program in front, whose start would count too.
pub(crate) fn bare(bed: &Bed) -> Command {
    let mut command = Command::new(bed.scratch.join("berth"));
    command.env("BERTH_DATA_DIR", bed.data_dir()).current_dir(&bed.scratch);
    command
}

/// Starts a session on a snapshot that is there.
fn cached_start(bed: &Bed, flags: &str, spares: usize) -> Duration {
    let (elapsed, printed) = first_output(
        bare(bed).args(["run", "--agent", "shell"]).args(flags.split(' ')).arg("echo hi"),
    );
    assert!(printed.contains("setup    cached"), "{printed}");
    finish(bed, printed.lines().next().unwrap(), spares);
    elapsed
}

/// Returns when the session's sandbox has gone, and the warm pool is full again.
pub(crate) fn finish(bed: &Bed, session: &str, spares: usize) {
    bed.berth(&format!("session delete {session}")).ok();
    std::thread::sleep(Duration::from_millis(400) * spares.min(1) as u32);
    eventually("the sandbox to end", || (bed.processes().len() == 3 + spares).then_some(()));
}

fn build_snapshot(bed: &Bed, environment: &str, setup: &str, spares: usize) {
    bed.write("setup.sh", setup);
    bed.berth(&format!("env create {environment} --setup-script setup.sh")).ok();
    let built = bed.shell(&format!("-e {environment}"), "true");
    built.ok();
    finish(bed, &built.session_id, spares);
}

/// runc's own default configuration on the same files: no user namespace, seccomp, overlay or
/// network.
pub(crate) fn runc(bed: &Bed) -> impl Fn(usize) -> Command {
    let bundle = bed.scratch.join("bundle");
    bed.sh("mkdir -p bundle/rootfs; tar -xf rootfs.tar.zst -C bundle/rootfs; runc spec -b \
            bundle; sync")
        .ok();
    let mut config: Value =
        serde_json::from_slice(&std::fs::read(bundle.join("config.json")).unwrap()).unwrap();
    (config["process"]["terminal"], config["process"]["args"]) =
        (json!(false), json!(["echo", "hi"]));
    bed.write("bundle/config.json", config.to_string());
    move |number| {
        let (mut runc, id) = (
            Command::new("runc"),
            format!("{}-{number}", bed.scratch.file_name().unwrap().display()),
        );
        runc.args(["--root", "state", "run", &id]).current_dir(&bundle);
        runc
    }
}

fn against_runc(bed: &mut Bed, spares: usize, target: f64) {
    bed.start(&["--warm", &spares.to_string()]);
    build_snapshot(bed, "e", "touch /ready", spares);
    let (runc, title) = (runc(bed), format!("To the first output of echo, with --warm {spares}"));
    let (ours, theirs) = (|| cached_start(bed, "-e e", spares), || first_output(&mut runc(0)).0);
    compare(&title, target, ROUNDS, [("berth run", &ours), ("runc run", &theirs)]);
}

pub(crate) fn warm(bed: &mut Bed) {
    against_runc(bed, 1, 0.75);
}

pub(crate) fn cold(bed: &mut Bed) {
    against_runc(bed, 0, 2.0);
}

/// Until the last of them has given its output.
pub(crate) fn burst(bed: &mut Bed) {
    bed.start(&["--warm", "0", "--capacity", "20"]);
    build_snapshot(bed, "e", "touch /ready", 0);
    let runc = runc(bed);
    for count in [2, 20] {
        let at_once = |command: &dyn Fn(usize) -> Command| {
            std::thread::sleep(Duration::from_millis(30) * count as u32);
            let commands: Vec<_> = (0..count).map(command).collect();
            std::thread::scope(|scope| {
                let all: Vec<_> = commands
                    .into_iter()
                    .map(|mut one| scope.spawn(move || first_output(&mut one)))
                    .collect();
                all.into_iter().map(|one| one.join().unwrap()).unzip::<_, _, Vec<_>, Vec<_>>()
            })
        };
        let ours = || {
            let (times, printed) = at_once(&|_| {
                let mut run = bare(bed);
                run.args(["run", "--agent", "shell", "-e", "e", "echo hi"]);
                run
            });
            printed.iter().for_each(|printed| {
                drop(run_ok(bare(bed).args(["session", "delete", printed.lines().next().unwrap()])))
            });
            eventually("the sandboxes to end", || (bed.processes().len() == 3).then_some(()));
            times.into_iter().max().unwrap()
        };
        let theirs = || at_once(&runc).0.into_iter().max().unwrap();
        compare(
            &format!("{count} at once, with --warm 0"),
            2.0,
            15,
            [("berth run", &ours), ("runc run", &theirs)],
        );
    }
}

pub(crate) fn from_a_large_snapshot(bed: &mut Bed) {
    bed.start(&["--warm", "0"]);
    build_snapshot(bed, "empty", "true", 0);
    for folders in [10, 100] {
        let setup = format!(
            "for n in $(seq {folders}); do mkdir $n; head -c 5000000 /dev/urandom | split -b \
             10000 - $n/; done"
        );
        build_snapshot(bed, &format!("e{folders}"), &setup, 0);
        let (large, empty) = (
            || cached_start(bed, &format!("-e e{folders}"), 0),
            || cached_start(bed, "-e empty", 0),
        );
        let title = format!("{} files and {} MB", folders * 500, folders * 5);
        compare(
            "Starting from a snapshot, with --warm 0",
            1.2,
            ROUNDS / 2,
            [(&title, &large), ("empty", &empty)],
        );
    }
}

/// The peer clones from the same server to the same disk, with no proxy.
pub(crate) fn one_commit_behind(bed: &mut Bed) {
    bed.start(&[]);
    bed.configure_git();
    bed.environment("", "true");
    for (spares, folders) in [(1, 50), (2, 500)] {
        let remote = Remote::new(bed, &format!("git.test/acme/r{folders}"), "main");
        let fill = format!(
            "for n in $(seq {folders}); do mkdir $n; head -c 75000 /dev/urandom | base64 | split \
             -b 1014 - $n/; done"
        );
        bed.sh(&format!("cd git/git.test/acme/r{folders}; {fill}")).ok();
        ["add .", "-c gc.auto=0 commit -qm first", "gc -q"]
            .into_iter()
            .for_each(|line| drop(remote.git(line)));
        let flags = format!("-e e --repo {}", remote.url);
        finish(bed, &bed.shell(&flags, "true").session_id, spares);
        remote.commit(&[("1/aa", "changed")]);
        let clones = Cell::new(0);
        let clone = || {
            let (mut git, folder) = (
                bed.program("git"),
                format!("clone-{folders}-{}", clones.replace(clones.get() + 1)),
            );
            let started = Instant::now();
            run_ok(git.args(["clone", "--quiet", "--depth", "1", &remote.url, &folder]));
            (started.elapsed(), bed.sh("sync").ok()).0
        };
        let title = format!("A repository of {} files of 1 kB", folders * 100);
        compare(
            &title,
            0.25,
            11,
            [
                ("berth run, one commit behind", &|| cached_start(bed, &flags, spares)),
                ("git clone --depth 1", &clone),
            ],
        );
    }
}

/// The peer has the variables that berth sets, and keeps its configuration folder between rounds.
pub(crate) fn claude(bed: &mut Bed) {
    bed.start(&["--claude-bin", "claude"]);
    bed.berth_with_input("model connect", MODEL_KEY).ok();
    let first_request = |command: &mut Command| {
        std::thread::sleep(Duration::from_millis(100));
        let started = Instant::now();
        let output = Output::wait(
            command
                .stdin(Stdio::null())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        );
        assert_eq!(output.stdout, "heard: hello\n", "{output:?}");
        let requests = bed.web().requests("api.anthropic.com");
        (
            requests
                .iter()
                .find(|recorded| recorded.at > started && recorded.path.starts_with("/v1/messages"))
                .unwrap()
                .at
                - started,
            output.stderr,
        )
    };
    let ours = || {
        let (elapsed, printed) = first_request(bare(bed).args(["run", "hello"]));
        finish(bed, printed.lines().next().unwrap(), 1);
        elapsed
    };
    let theirs = || {
        let mut claude = Command::new(bed.scratch.join("claude"));
        claude
            .env_clear()
            .env("PATH", "/usr/bin")
            .env("HOME", bed.scratch.join("home"))
            .env("ANTHROPIC_API_KEY", MODEL_KEY);
        claude.env("NODE_EXTRA_CA_CERTS", bed.scratch.join("ca.crt"));
        claude.envs([
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
            ("DISABLE_AUTOUPDATER", "1"),
        ]);
        first_request(claude.args(["-p", "hello"]).current_dir(bed.scratch.join("empty"))).0
    };
    bed.sh("mkdir empty").ok();
    compare(
        "To Claude Code's first request to the model",
        1.2,
        21,
        [("berth run", &ours), ("claude -p", &theirs)],
    );
}
