//! How long a session takes to start.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::bed::{Bed, Ran, eventually, succeed};
use crate::compare;

const ROUNDS: usize = 100;

/// The time from starting a command to its first line, and all that it then said on stderr.
pub(crate) fn first_output(command: &mut Command) -> (Duration, String) {
    // The kernel frees the last round's namespaces in the background.
    std::thread::sleep(Duration::from_millis(100));
    let (started, mut line) = (Instant::now(), String::new());
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    let (elapsed, ran) = (started.elapsed(), Ran::of(child));
    assert_eq!((line.trim_end(), ran.status), ("hi", 0), "{ran:?}");
    (elapsed, ran.stderr)
}

/// berth with no other program in front, whose start would count too.
pub(crate) fn bare(bed: &Bed) -> Command {
    let mut command = Command::new(bed.scratch.join("berth"));
    command.env("BERTH_DATA_DIR", bed.data_dir());
    command
}

fn cached_start(bed: &Bed, environment: &str) -> Duration {
    let (elapsed, said) = first_output(bare(bed).args(["run", "--agent", "shell", "-e", environment, "echo hi"]));
    assert!(said.contains("setup    cached"), "{said}");
    finish(bed, said.lines().next().unwrap());
    elapsed
}

fn finish(bed: &Bed, session: &str) {
    bed.berth(&format!("session delete {session}")).ok();
    eventually("the sandbox to end", || (bed.processes().len() == 3).then_some(()));
}

fn build_snapshot(bed: &Bed, environment: &str, setup: &str) {
    bed.write("setup.sh", setup);
    bed.berth(&format!("env create {environment} --setup-script setup.sh")).ok();
    let built = bed.shell(&format!("-e {environment}"), "true");
    built.ok();
    finish(bed, &built.session_id);
}

/// The peer is runc's own default configuration on the same files: no user namespace, seccomp, overlay or network.
pub(crate) fn against_runc(bed: &mut Bed) {
    bed.start(&[]);
    build_snapshot(bed, "e", "touch /ready");
    let bundle = bed.scratch.join("bundle");
    succeed(
        Command::new("sh")
            .args(["-ec", "mkdir -p bundle/rootfs; tar -xf rootfs.tar.zst -C bundle/rootfs; runc spec -b bundle; sync"])
            .current_dir(&bed.scratch),
    );
    let mut config: Value = serde_json::from_slice(&std::fs::read(bundle.join("config.json")).unwrap()).unwrap();
    (config["process"]["terminal"], config["process"]["args"]) = (json!(false), json!(["echo", "hi"]));
    bed.write("bundle/config.json", config.to_string());
    let id = format!("{}-peer", bed.scratch.file_name().unwrap().display());
    let runc = || first_output(Command::new("runc").args(["--root", "state", "run", &id]).current_dir(&bundle)).0;
    compare(
        "To the first output of echo",
        3.0,
        ROUNDS,
        [("berth run, from a snapshot", &|| cached_start(bed, "e")), ("runc run", &runc)],
    );
}

pub(crate) fn from_a_large_snapshot(bed: &mut Bed) {
    bed.start(&[]);
    build_snapshot(bed, "empty", "true");
    build_snapshot(
        bed,
        "large",
        "for n in $(seq 100); do mkdir $n; head -c 5000000 /dev/urandom | split -b 10000 - $n/; done",
    );
    let [large, empty] = ["large", "empty"].map(|environment| {
        let bed = &*bed;
        move || cached_start(bed, environment)
    });
    compare("Starting from a snapshot", 1.2, ROUNDS, [("50,000 files and 500 MB", &large), ("empty", &empty)]);
}
