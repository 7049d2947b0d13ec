//! Inspecting what no command shows: berth's processes, cgroups and stored data.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal};
use serde_json::Value;

use super::{Bed, Output, await_value, eventually, run_ok};

impl Bed {
    /// Waits until a command with these words is running.
    #[track_caller]
    pub(crate) fn await_process(&self, line: &str) {
        let wanted = line.replace(' ', "\0") + "\0";
        eventually(line, || self.processes().contains(&wanted).then_some(()));
    }

    /// The stored blobs.
    pub(crate) fn blobs(&self) -> Vec<PathBuf> {
        fs::read_dir(self.data_dir().join("control/blobs/sha256"))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .collect()
    }

    /// Whether the text is in the data folder: the database, the unpacked layers or a sandbox's
    /// writable one.
    #[track_caller]
    pub(crate) fn has_stored(&self, text: &str) -> bool {
        // A writable layer with a filesystem of its own is mounted only for its thread of the
        // supervisor.
        let layers = r#"/proc/[0-9]*/task/*/root"$2"/sandboxes/work/*/disk/upper"#;
        let has_database = self.data_dir().join("control/berth.db").exists();
        !files_containing(text, &self.data_dir(), layers).is_empty()
            || has_database && self.compressed_events().contains(text)
    }

    /// The files that contain `text`, below a folder in the scratch folder.
    #[track_caller]
    pub(crate) fn files_containing(&self, text: &str, folder: &str) -> Vec<String> {
        files_containing(text, &self.scratch.join(folder), "")
    }

    /// What grep cannot see in the database.
    fn compressed_events(&self) -> String {
        let hex = self.sqlite("SELECT COALESCE(group_concat(hex(packed), ''), '') FROM events");
        let frames: Vec<_> = (0..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
            .collect();
        if frames.is_empty() {
            String::new()
        } else {
            String::from_utf8_lossy(&zstd::decode_all(&frames[..]).unwrap()).into()
        }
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
    pub(crate) fn sandbox_inits(&self) -> Vec<Pid> {
        processes()
            .into_iter()
            .filter(|(_, line)| line.contains("\0__guest"))
            .map(|(pid, _)| pid)
            .collect()
    }

    /// Runs statements on the database of this data folder, and returns the first value that the
    /// last one gives.
    pub(crate) fn sqlite(&self, statements: &str) -> String {
        let script = "import sqlite3, sys\ndb = sqlite3.connect(sys.argv[1], timeout=60, \
                      isolation_level=None)\nfor one in sys.argv[2].split(';'): rows = \
                      db.execute(one).fetchall()\nprint(rows[0][0] if rows else '', end='')";
        run_ok(
            Command::new("python3")
                .args(["-c", script])
                .arg(self.data_dir().join("control/berth.db"))
                .arg(statements),
        )
    }

    /// Kills every sandbox of the bed, as the kernel does one that is out of memory.
    pub(crate) fn kill_sandboxes(&self) {
        kill_helpers("__guest", |_| true);
    }
}

/// Searches `folder`, and the paths that the bash pattern `also` matches.
///
/// A search that fails must not pass for one that found nothing. So grep must read every file
/// without an error, and must find a decoy that is planted in `folder`.
#[track_caller]
fn files_containing(text: &str, folder: &Path, also: &str) -> Vec<String> {
    let decoy = folder.join("decoy");
    fs::write(&decoy, text).unwrap();
    let script = format!(r#"shopt -s nullglob; grep -rlF -D skip -e "$1" "$2" {also}"#);
    let search = || {
        let mut bash = Command::new("bash");
        bash.args(["-c", &script, "bash", text]).arg(folder);
        Output::wait(bash.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    };
    // grep exits with 2 if berth removes a file during the search.
    let found = await_value("a search with no error", search, |output| output.status != 2).ok();
    fs::remove_file(&decoy).unwrap();
    let (decoys, others): (Vec<_>, Vec<_>) =
        found.lines().map(str::to_owned).partition(|file| Path::new(file) == decoy);
    assert_eq!(decoys.len(), 1, "grep did not find the decoy");
    others
}

/// The pid and the command line of each live process in the bed, but for the test itself.
pub(crate) fn processes() -> Vec<(Pid, String)> {
    let pid = |entry: fs::DirEntry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
    let others =
        fs::read_dir("/proc").unwrap().flatten().filter_map(pid).filter(|pid| !pid.is_init());
    others
        .filter_map(|pid| {
            Some((pid, fs::read_to_string(format!("/proc/{}/cmdline", pid.as_raw_pid())).ok()?))
        })
        .filter(|(_, line)| !line.is_empty())
        .collect()
}

/// The bed has a pid namespace of its own, so it sees only what it has started.
pub(super) fn kill_helpers(argument: &str, is_chosen: impl Fn(Pid) -> bool) {
    assert!(rustix::process::getpid().is_init());
    for (pid, line) in processes() {
        if line.split('\0').any(|word| word == argument) && is_chosen(pid) {
            // It may have ended meanwhile.
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
    }
}

pub(super) fn sandbox_cgroups(data_dir: &Path) -> Vec<String> {
    let record: Value =
        serde_json::from_slice(&fs::read(data_dir.join("sandboxes/cgroups.json")).unwrap())
            .unwrap();
    let pattern = format!("{}-*", record["prefix"].as_str().unwrap());
    // Other tests' cgroups vanish during the search, so its status means nothing.
    let found = Command::new("find")
        .args(["/sys/fs/cgroup", "-type", "d", "-name", &pattern])
        .output()
        .unwrap();
    String::from_utf8(found.stdout).unwrap().lines().map(str::to_owned).collect()
}
