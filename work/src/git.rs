//! Runs git with fixed settings, and parses the output of its plumbing commands.

mod blobs;
mod command;
mod push_failure;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

pub(crate) use blobs::BlobReader;
pub(crate) use push_failure::PushFailure;

use self::command::GitCommand;
use crate::error::Result;
use crate::path::GitPath;

/// Paths are not patterns, messages are not translated, and read-only commands take no lock.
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

/// The largest file that git may read into memory. git holds several copies of such a file, so it
/// must stream a larger one.
pub(crate) static MAX_FILE_IN_MEMORY: LazyLock<u64> = LazyLock::new(|| {
    const GIT_DEFAULT: u64 = 512 << 20;
    // A sandbox shows its own limit here.
    let memory = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let kibibytes = memory
        .strip_prefix("MemTotal:")
        .and_then(|rest| rest.split_whitespace().next()?.parse::<u64>().ok());
    kibibytes.map_or(GIT_DEFAULT, |kibibytes| GIT_DEFAULT.min(kibibytes * 1024 / 8))
});

/// A work tree, with the settings and variables for each git command in it.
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

/// A file's mode and object id, in a tree or the index.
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

    /// A copy that also passes `-c setting`, given as `key=value`.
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

    /// A git command with the words of `line` as its arguments. It runs no hook.
    pub(crate) fn command(&self, line: &str) -> GitCommand {
        let mut command = self.base_command();
        command
            .envs(PLUMBING_VARIABLES)
            .args(["-c", "core.hooksPath=/dev/null"])
            .args(line.split_whitespace());
        GitCommand::new(command, line)
    }

    /// A git command as a person would run it, with the repository's hooks.
    pub(crate) fn command_with_hooks(&self, line: &str) -> GitCommand {
        let mut command = self.base_command();
        command.args(line.split_whitespace());
        GitCommand::new(command, line)
    }

    /// Resolves a revision to a commit, if it names one.
    pub(crate) fn commit_id(&self, name: &str) -> Option<String> {
        self.command("rev-parse --verify --quiet --end-of-options")
            .arg(format!("{name}^{{commit}}"))
            .text()
            .ok()
    }

    /// The tree of a commit, or the empty tree.
    pub(crate) fn tree_id(&self, commit: Option<&str>) -> Result<String> {
        match commit {
            Some(commit) => {
                self.command("rev-parse --verify").arg(format!("{commit}^{{tree}}")).text()
            }
            None => self.command("hash-object -t tree /dev/null").text(),
        }
    }

    pub(crate) fn is_ancestor(&self, earlier: &str, later: &str) -> bool {
        earlier == later
            || self.command("merge-base --is-ancestor").args([earlier, later]).succeeds()
    }

    /// The files that differ between two trees or commits. Renames are not detected.
    pub(crate) fn changes(&self, old: &str, new: &str) -> Result<Vec<Change>> {
        let changes = self.diff_tree("--no-renames --ignore-submodules=none", old, new)?;
        Ok(changes.into_iter().map(|(_, change)| change).collect())
    }

    /// The files that a patch would list, each with the path that it had in `old`.
    pub(crate) fn changes_with_renames(
        &self,
        old: &str,
        new: &str,
    ) -> Result<Vec<(GitPath, Change)>> {
        self.diff_tree("--find-renames", old, new)
    }

    fn diff_tree(&self, flags: &str, old: &str, new: &str) -> Result<Vec<(GitPath, Change)>> {
        let command = self.command(&format!("diff-tree -r -z {flags}")).args([old, new]);
        let mut fields = command.paths()?.into_iter();
        let next = || {
            let line = fields.next()?;
            let words: Vec<_> =
                str::from_utf8(&line.0).ok()?.strip_prefix(':')?.split(' ').collect();
            let entry = |at: usize| {
                Some(Entry {
                    mode: u32::from_str_radix(words.get(at)?, 8).ok()?,
                    id: words.get(at + 2)?.to_string(),
                })
            };
            let old_path = fields.next()?;
            let path =
                if words.get(4)?.starts_with('R') { fields.next()? } else { old_path.clone() };
            Some((old_path, Change { path, old: entry(0)?, new: entry(1)? }))
        };
        Ok(std::iter::from_fn(next).collect())
    }

    /// The old and new size of each file. A side that has no file has the size 0.
    pub(crate) fn sizes<'a>(
        &self,
        changes: impl IntoIterator<Item = &'a Change>,
    ) -> Result<Vec<[u64; 2]>> {
        let ids = |change: &Change| format!("{}\n{}\n", change.old.id, change.new.id);
        let ids: String = changes.into_iter().map(ids).collect();
        let lines = self.command("cat-file --batch-check=%(objectsize)").input(ids).lines()?;
        let size = |line: &String| line.parse().unwrap_or(0);
        Ok(lines.chunks_exact(2).map(|pair| [size(&pair[0]), size(&pair[1])]).collect())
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
            .command(&format!("ls-files -z --stage {flags}"))
            .paths()?
            .into_iter()
            .filter_map(entry)
            .collect())
    }

    /// Sets entries of the index. A mode of 0 removes an entry. git forgets its cached status of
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
        if !input.is_empty() {
            self.command(&format!("update-index -z {flags}")).input(input).run()?;
        }
        Ok(())
    }

    /// The value of the attribute `filter` for each path that has one.
    pub(crate) fn filters<'a>(
        &self,
        paths: impl IntoIterator<Item = &'a GitPath>,
    ) -> Result<Vec<(GitPath, String)>> {
        let fields =
            self.command("check-attr -z --stdin filter").input(GitPath::join(paths)).paths()?;
        let pairs = fields.chunks_exact(3).map(|fields| (fields[0].clone(), fields[2].to_string()));
        Ok(pairs.filter(|(_, value)| !matches!(value.as_str(), "unspecified" | "unset")).collect())
    }

    /// The absolute path of a file in the work tree.
    pub(crate) fn file(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path)
    }
}
