//! Running git.

use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::path::GitPath;

/// How much of a hook's output an error repeats.
const TAIL_BYTES: usize = 8 << 10;

/// Paths are not patterns, the messages that berth reads are in English, and a mere look takes no
/// lock.
const PLUMBING_VARIABLES: [(&str, &str); 3] =
    [("GIT_LITERAL_PATHSPECS", "1"), ("LC_ALL", "C"), ("GIT_OPTIONAL_LOCKS", "0")];

/// Nobody is there to answer a prompt, or to notice a transfer that has stalled.
const UNATTENDED_VARIABLES: [(&str, &str); 4] = [
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_EDITOR", "true"),
    ("GIT_HTTP_LOW_SPEED_LIMIT", "1"),
    ("GIT_HTTP_LOW_SPEED_TIME", "120"),
];

const SETTINGS: [&str; 6] = [
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "core.logAllRefUpdates=true",
    "gc.auto=0",
    "maintenance.auto=false",
    "log.showSignature=false",
];

/// git holds several copies of a file that it reads whole, so it must stream one that is larger.
pub(crate) static MAX_FILE_IN_MEMORY: LazyLock<u64> = LazyLock::new(|| {
    const GITS_DEFAULT: u64 = 512 << 20;
    // A sandbox shows its own limit here.
    let memory = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let kibibytes = memory
        .strip_prefix("MemTotal:")
        .and_then(|rest| rest.split_whitespace().next()?.parse::<u64>().ok());
    kibibytes.map_or(GITS_DEFAULT, |kibibytes| GITS_DEFAULT.min(kibibytes * 1024 / 8))
});

#[derive(Clone)]
pub(crate) struct Git {
    pub(crate) root: PathBuf,
    settings: Vec<String>,
    variables: Vec<(&'static str, OsString)>,
}

/// One line of `git diff-tree`. A mode of 0 means that the side has no such file.
#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub(crate) path: GitPath,
    pub(crate) old: Entry,
    pub(crate) new: Entry,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub(crate) mode: u32,
    pub(crate) id: String,
}

impl Entry {
    pub(crate) fn exists(&self) -> bool {
        self.mode != 0
    }

    pub(crate) fn is_file(&self) -> bool {
        self.mode & 0o170000 == 0o100000
    }

    pub(crate) fn is_submodule(&self) -> bool {
        self.mode == 0o160000
    }
}

impl Git {
    pub(crate) fn new(root: impl Into<PathBuf>) -> Self {
        let git = Self {
            root: root.into(),
            settings: SETTINGS.map(String::from).into(),
            variables: Vec::new(),
        };
        git.with_setting(format!("core.bigFileThreshold={}", *MAX_FILE_IN_MEMORY))
    }

    pub(crate) fn with_setting(&self, setting: impl Into<String>) -> Self {
        let mut git = self.clone();
        git.settings.push(setting.into());
        git
    }

    pub(crate) fn with_variable(&self, name: &'static str, value: impl Into<OsString>) -> Self {
        let mut git = self.clone();
        git.variables.push((name, value.into()));
        git
    }

    fn base_command(&self) -> Command {
        let mut command = Command::new("git");
        command.current_dir(&self.root).stdin(Stdio::null()).envs(UNATTENDED_VARIABLES);
        command
            .envs(self.variables.iter().cloned())
            .args(self.settings.iter().flat_map(|setting| ["-c", setting]));
        command
    }

    /// git with the words of `line`. It runs no hook.
    pub(crate) fn call(&self, line: &str) -> Call {
        let mut command = self.base_command();
        command
            .envs(PLUMBING_VARIABLES)
            .args(["-c", "core.hooksPath=/dev/null"])
            .args(line.split_whitespace());
        Call { command, verb: line.split(' ').next().unwrap_or_default().into(), input: Vec::new() }
    }

    /// git as a person would run it, with the repository's hooks.
    pub(crate) fn call_with_hooks(&self, line: &str) -> Call {
        let mut command = self.base_command();
        command.args(line.split_whitespace());
        Call { command, verb: line.split(' ').next().unwrap_or_default().into(), input: Vec::new() }
    }

    pub(crate) fn commit_id(&self, name: &str) -> Option<String> {
        self.call("rev-parse --verify --quiet --end-of-options")
            .arg(format!("{name}^{{commit}}"))
            .text()
            .ok()
    }

    /// The tree of a commit, or the empty tree.
    pub(crate) fn tree_id(&self, commit: Option<&str>) -> Result<String> {
        match commit {
            Some(commit) => {
                self.call("rev-parse --verify").arg(format!("{commit}^{{tree}}")).text()
            }
            None => self.call("hash-object -t tree /dev/null").text(),
        }
    }

    pub(crate) fn is_ancestor(&self, earlier: &str, later: &str) -> bool {
        earlier == later || self.call("merge-base --is-ancestor").args([earlier, later]).succeeds()
    }

    pub(crate) fn changes(&self, old: &str, new: &str) -> Result<Vec<Change>> {
        let listing = self
            .call("diff-tree -r -z --no-renames --ignore-submodules=none")
            .args([old, new])
            .run()?;
        let fields: Vec<_> = listing.split(|byte| *byte == 0).collect();
        let change = |pair: &[&[u8]]| {
            let words: Vec<_> =
                str::from_utf8(pair[0]).ok()?.strip_prefix(':')?.split(' ').collect();
            let entry = |at: usize| {
                Some(Entry {
                    mode: u32::from_str_radix(words.get(at)?, 8).ok()?,
                    id: words.get(at + 2)?.to_string(),
                })
            };
            Some(Change { path: GitPath(pair[1].into()), old: entry(0)?, new: entry(1)? })
        };
        Ok(fields.chunks_exact(2).filter_map(change).collect())
    }

    /// The index's entries, each with its stage: 0, or in a conflict 1 to 3.
    pub(crate) fn index_entries(&self, flags: &str) -> Result<Vec<(GitPath, Entry, u8)>> {
        let entry = |line: GitPath| {
            let (words, path) = line.0.split_at(memchr::memchr(b'\t', &line.0)?);
            let [mode, id, stage] = str::from_utf8(words).ok()?.split(' ').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let entry = Entry { mode: u32::from_str_radix(mode, 8).ok()?, id: id.into() };
            Some((GitPath(path[1..].into()), entry, stage.parse().ok()?))
        };
        Ok(self
            .call(&format!("ls-files -z --stage {flags}"))
            .paths()?
            .into_iter()
            .filter_map(entry)
            .collect())
    }

    /// Sets entries of the index, or with a mode of 0 removes them. git forgets what it knew of
    /// those files.
    pub(crate) fn set_entries<'a>(
        &self,
        entries: impl IntoIterator<Item = (&'a GitPath, &'a Entry)>,
    ) -> Result<()> {
        let line = |(path, entry): (&GitPath, &Entry)| {
            [format!("{:o} {}\t", entry.mode, entry.id).as_bytes(), &path.0, b"\0"].concat()
        };
        self.update_index("--index-info", entries.into_iter().flat_map(line).collect())
    }

    /// Runs `git update-index` on paths.
    pub(crate) fn update_paths<'a>(
        &self,
        flags: &str,
        paths: impl IntoIterator<Item = &'a GitPath>,
    ) -> Result<()> {
        self.update_index(&format!("{flags} --stdin"), GitPath::join(paths))
    }

    fn update_index(&self, flags: &str, input: Vec<u8>) -> Result<()> {
        match input.is_empty() {
            true => Ok(()),
            false => self.call(&format!("update-index -z {flags}")).input(input).run().map(drop),
        }
    }

    /// The value of the attribute `filter` for each path that has one.
    pub(crate) fn filters<'a>(
        &self,
        paths: impl IntoIterator<Item = &'a GitPath>,
    ) -> Result<Vec<(GitPath, String)>> {
        let fields =
            self.call("check-attr -z --stdin filter").input(GitPath::join(paths)).paths()?;
        let pairs = fields.chunks_exact(3).map(|fields| (fields[0].clone(), fields[2].to_string()));
        Ok(pairs.filter(|(_, value)| !matches!(value.as_str(), "unspecified" | "unset")).collect())
    }

    pub(crate) fn file(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path)
    }
}

pub(crate) struct Call {
    command: Command,
    verb: String,
    input: Vec<u8>,
}

impl Call {
    pub(crate) fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub(crate) fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub(crate) fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    fn spawn(&mut self) -> Result<Child> {
        let spawned = self.command.stdin(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| Error::Git(format!("cannot run git: {error}")))?;
        let (stdin, input) = (child.stdin.take(), std::mem::take(&mut self.input));
        if let Some(mut stdin) = stdin.filter(|_| !input.is_empty()) {
            // If git stops reading, its status says why.
            std::thread::spawn(move || stdin.write_all(&input));
        }
        Ok(child)
    }

    fn finish(mut self, stdout: Stdio) -> Result<Vec<u8>> {
        self.command.stdout(stdout).stderr(Stdio::piped());
        let output = self.spawn()?.wait_with_output()?;
        if output.status.success() {
            return Ok(output.stdout);
        } else if output.status.code().is_none() {
            let advice = "If it ran out of memory, raise the environment's --memory";
            return Err(Error::Git(format!(
                "git {} was killed ({}). {advice}",
                self.verb, output.status
            )));
        }
        let said = String::from_utf8_lossy(if output.stderr.is_empty() {
            &output.stdout
        } else {
            &output.stderr
        });
        Err(Error::Git(format!("git {} failed: {:.2000}", self.verb, said.trim())))
    }

    pub(crate) fn run(self) -> Result<Vec<u8>> {
        self.finish(Stdio::piped())
    }

    /// Its output goes to this process's stdout.
    pub(crate) fn print(self) -> Result<()> {
        std::io::stdout().flush()?;
        self.finish(Stdio::inherit()).map(drop)
    }

    pub(crate) fn succeeds(self) -> bool {
        self.run().is_ok()
    }

    pub(crate) fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run()?).trim_end_matches('\n').to_owned())
    }

    pub(crate) fn lines(self) -> Result<Vec<String>> {
        Ok(self.text()?.lines().map(str::to_owned).collect())
    }

    pub(crate) fn paths(self) -> Result<Vec<GitPath>> {
        Ok(GitPath::list(&self.run()?).collect())
    }

    /// Passes on each line that it writes as it comes. If it fails, the inner error is the end of
    /// its output.
    pub(crate) fn stream(mut self, show: impl Fn(String)) -> Result<Result<(), String>> {
        let (reader, writer) = std::io::pipe()?;
        self.command.stdout(writer.try_clone()?).stderr(writer);
        let mut child = self.spawn()?;
        drop(self);
        let (sender, lines) = sync_channel(64);
        std::thread::spawn(move || {
            let (mut reader, mut line) = (BufReader::new(reader), Vec::new());
            while reader
                .by_ref()
                .take(4096)
                .read_until(b'\n', &mut line)
                .is_ok_and(|length| length > 0)
                && sender
                    .send(String::from_utf8_lossy(&std::mem::take(&mut line)).into_owned())
                    .is_ok()
            {}
        });
        let mut tail = String::new();
        loop {
            match lines.recv_timeout(Duration::from_millis(200)) {
                Ok(line) => {
                    tail += &line;
                    tail.drain(..tail.ceil_char_boundary(tail.len().saturating_sub(TAIL_BYTES)));
                    show(line);
                }
                // A hook may leave a daemon behind, which keeps the pipe open.
                Err(RecvTimeoutError::Timeout) if child.try_wait()?.is_none() => {}
                Err(_) => break,
            }
        }
        Ok(if child.wait()?.success() { Ok(()) } else { Err(tail.trim().to_owned()) })
    }
}

/// Reads many blobs through one process.
pub(crate) struct Blobs {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Blobs {
    /// `read` returns about this much of a blob at most.
    pub(crate) const MAX_BYTES: u64 = 16 << 20;

    pub(crate) fn new(git: &Git) -> Result<Self> {
        let mut child = git
            .call("cat-file --batch")
            .command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        Ok(Self { child, output })
    }

    pub(crate) fn read(&mut self, name: impl AsRef<[u8]>) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        self.scan(name, |piece| {
            content.extend(if (content.len() as u64) < Self::MAX_BYTES { piece } else { &[] })
        })?;
        Ok(content)
    }

    /// Passes on all of a blob, in pieces that end with a line.
    pub(crate) fn scan(
        &mut self,
        name: impl AsRef<[u8]>,
        mut take: impl FnMut(&[u8]),
    ) -> Result<()> {
        const PIECE_BYTES: u64 = 1 << 20;
        let mut piece = Vec::new();
        self.child
            .stdin
            .as_ref()
            .expect("it is piped")
            .write_all(&[name.as_ref(), b"\n"].concat())?;
        self.output.read_until(b'\n', &mut piece)?;
        let header = String::from_utf8_lossy(&piece);
        let size: Option<u64> =
            header.trim_end().rsplit(' ').next().and_then(|size| size.parse().ok());
        let size = size
            .ok_or_else(|| Error::Git(format!("git cannot read an object: {}", header.trim())))?;
        let mut rest = self.output.by_ref().take(size);
        loop {
            piece.clear();
            rest.by_ref().take(PIECE_BYTES).read_to_end(&mut piece)?;
            rest.by_ref().take(PIECE_BYTES).read_until(b'\n', &mut piece)?;
            if piece.is_empty() {
                return Ok(self.output.read_exact(&mut [0])?);
            }
            take(&piece);
        }
    }
}

impl Drop for Blobs {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
