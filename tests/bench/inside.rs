//! Working inside a session: a command beside runc, and a copy and a keystroke beside OpenSSH.

use std::cell::RefCell;
use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::bed::{Bed, eventually, fixture, processes, run_ok};
use crate::start::{bare, runc};
use crate::{compare, peak_mib};

const GIB: u64 = 1 << 30;

fn time(command: &mut Command) -> Duration {
    let started = Instant::now();
    run_ok(command.stdin(Stdio::null()));
    started.elapsed()
}

pub(crate) fn exec(bed: &mut Bed) {
    bed.start(&["--warm", "0"]);
    let id = &bed.shell("", "true").session_id;
    let (mut run, path) = (runc(bed)(0), bed.scratch.join("bundle/config.json"));
    let mut config: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    config["process"]["args"] = json!(["sh", "-c", "echo; exec cat"]);
    bed.write("bundle/config.json", config.to_string());
    let mut container = run.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    container.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();

    let ours = || time(bare(bed).args(["exec", id, "--", "true"]));
    let theirs = || {
        let mut exec = Command::new("runc");
        exec.args(["--root", "state", "exec"]).arg(run.get_args().last().unwrap()).arg("true");
        time(exec.current_dir(bed.scratch.join("bundle")))
    };
    compare("Running true", 1.0, 200, [("berth exec", &ours), ("runc exec", &theirs)]);
    drop(container.stdin.take());
    container.wait().unwrap();
}

/// A session and an sshd on loopback, which each have the same size of random bytes in `large`.
struct Peers<'a> {
    bed: &'a Bed,
    id: String,
    sshd: Child,
}

impl<'a> Peers<'a> {
    fn start(bed: &'a Bed) -> Self {
        let fill = format!("head -c {GIB} /dev/urandom > large");
        let id = bed.shell("", &fill).session_id;
        bed.sh(&format!(
            "{fill}; for key in host user; do ssh-keygen -qt ed25519 -N '' -f $key; done"
        ))
        .ok();
        let folder = bed.scratch.display();
        bed.write(
            "sshd.conf",
            format!(
                "ListenAddress 127.0.0.1:2222\nHostKey {folder}/host\nPidFile none\nStrictModes no\n\
                 AuthorizedKeysFile {folder}/user.pub\nSubsystem sftp internal-sftp\n"
            ),
        );
        bed.write(
            "ssh.conf",
            format!(
                "Hostname 127.0.0.1\nPort 2222\nIdentityFile {folder}/user\nLogLevel ERROR\n\
                 StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n"
            ),
        );
        // It needs a folder in /run, and a user to drop to. Both stay in its own mounts.
        let private = r#"mount -t tmpfs tmpfs /run; mkdir /run/sshd
            printf '%s\n' root:*:0:0::/run:/bin/sh sshd:*:65534:65534::/run/sshd:/bin/false > /run/passwd
            mount --bind /run/passwd /etc/passwd; mount --bind /dev/null /etc/shadow
            exec "$0" -D -f sshd.conf"#;
        let mut sshd = bed.program("unshare");
        sshd.args(["--mount", "sh", "-fec", private]).arg(fixture("sshd"));
        let sshd = sshd.stderr(Stdio::inherit()).spawn().unwrap();
        eventually("sshd", || std::net::TcpStream::connect("127.0.0.1:2222").ok());
        bed.sh("sync").ok();
        Self { bed, id, sshd }
    }

    fn openssh(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().args(["-F", "ssh.conf"]).current_dir(&self.bed.scratch);
        command
    }

    /// berth's copy, and scp's.
    fn copies(&self) -> [Command; 2] {
        let (mut ours, mut theirs) = (bare(self.bed), self.openssh("scp"));
        ours.args(["cp", &format!("{}:large", self.id), "copy"]);
        theirs.args([&format!("peer:{}/large", self.bed.scratch.display()), "copy"]);
        [ours, theirs]
    }

    fn time_copy(&self, side: usize) -> Duration {
        let (elapsed, copy) = (time(&mut self.copies()[side]), self.bed.scratch.join("copy"));
        assert_eq!(copy.metadata().unwrap().len(), GIB);
        std::fs::remove_file(copy).unwrap();
        elapsed
    }
}

impl Drop for Peers<'_> {
    fn drop(&mut self) {
        self.sshd.kill().and_then(|()| self.sshd.wait()).unwrap();
    }
}

/// The private memory of berth's processes, and of the clients among them.
fn private_mib() -> f64 {
    let berth = processes().into_iter().filter(|(_, line)| line.contains("berth\0"));
    let kib = berth.filter_map(|(pid, _)| {
        let status = std::fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid())).ok()?;
        status.split("RssAnon:").nth(1)?.split_whitespace().next()?.parse::<f64>().ok()
    });
    kib.sum::<f64>() / 1024.0
}

pub(crate) fn copy(bed: &mut Bed) {
    bed.start(&["--warm", "0"]);
    let peers = Peers::start(bed);
    let (ours, theirs) = (|| peers.time_copy(0), || peers.time_copy(1));
    compare("Copying 1 GiB out", 1.0, 5, [("berth cp", &ours), ("scp", &theirs)]);

    let [mut ours, _] = peers.copies();
    let (before, mut client) = (private_mib(), ours.stderr(Stdio::null()).spawn().unwrap());
    let mut peak = before;
    while client.try_wait().unwrap().is_none() {
        peak = peak.max(private_mib());
        std::thread::sleep(Duration::from_millis(20));
    }
    println!(
        "Private memory of the client, server, runner and guest: {before:.1} MiB before a copy, and \
         at most {peak:.1} during it. The server's own peak was {:.1} MiB\n",
        peak_mib(bed.server.as_ref().unwrap())
    );
}

/// `cat` on a terminal, which echoes each key itself.
struct Terminal(Child);

impl Terminal {
    fn open(command: &mut Command) -> RefCell<Self> {
        let mut terminal =
            Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        terminal.press_key();
        terminal.into()
    }

    fn press_key(&mut self) -> Duration {
        let (started, mut echo) = (Instant::now(), [0]);
        self.0.stdin.as_mut().unwrap().write_all(b"x").unwrap();
        self.0.stdout.as_mut().unwrap().read_exact(&mut echo).unwrap();
        assert_eq!(&echo, b"x");
        started.elapsed()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

pub(crate) fn keystroke(bed: &mut Bed) {
    bed.start(&["--warm", "0"]);
    let peers = Peers::start(bed);
    let terminals = [
        Terminal::open(bare(bed).args(["exec", "-it", &peers.id, "--", "cat"])),
        Terminal::open(peers.openssh("ssh").args(["-tt", "peer", "cat"])),
    ];
    // The median of the keys that are pressed while one copy's bytes are moving.
    let during_copy = |side: usize| {
        let (is_done, mut echoes) = (AtomicBool::new(false), Vec::new());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                peers.time_copy(side);
                is_done.store(true, Ordering::Relaxed);
            });
            std::thread::sleep(Duration::from_millis(400));
            while echoes.is_empty() || (!is_done.load(Ordering::Relaxed) && echoes.len() < 200) {
                echoes.push(terminals[side].borrow_mut().press_key());
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        echoes.sort();
        echoes[echoes.len() / 2]
    };
    let (ours, theirs) = (|| during_copy(0), || during_copy(1));
    compare("A keystroke's echo during that copy", 2.0, 7, [("berth", &ours), ("ssh", &theirs)]);
}
