//! Bringing a session's branch and uncommitted work into a checkout. All that comes from the
//! sandbox is only data.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use berth_protocol::Repository;
use berth_protocol::session::Session;

use super::origin::Remote;
use super::{Checkout, bytes, paths, some_of, text};
use crate::output;

/// Files that a shell, an editor, git or Claude Code may act on unasked.
const SELF_RUNNING: [&str; 8] = [
    ".claude/",
    ".mcp.json",
    ".envrc",
    ".husky/",
    ".githooks/",
    ".pre-commit-config.yaml",
    ".vscode/",
    ".gitattributes",
];

fn is_same(one: &Repository, other: &Repository) -> bool {
    // An SSH remote does not say which port serves HTTPS.
    one.host() == other.host() && one.name().eq_ignore_ascii_case(other.name())
}

impl Checkout {
    /// Which of the session's checkouts this is of.
    pub(crate) fn position_in(&self, session: &Session, remotes: &[Remote]) -> Option<usize> {
        let uploaded = session.upload.iter().map(|upload| self.has_commit(&upload.head));
        let hosted = session
            .repositories
            .iter()
            .map(|theirs| remotes.iter().any(|ours| is_same(&ours.repository, theirs)));
        uploaded.chain(hosted).position(|is_ours| is_ours)
    }

    /// Untracked files may stay. git refuses to overwrite one, and names it.
    pub(crate) fn require_clean(&self) -> Result<()> {
        let edited = self.edited_files()?;
        ensure!(
            edited.is_empty(),
            "this checkout has uncommitted changes to {}. Commit them, or run: git stash",
            some_of(&edited)
        );
        Ok(())
    }

    /// So that a plain `git push` and `git pull` use the branch of that name in the session's
    /// repository.
    pub(crate) fn set_upstream(
        &self,
        branch: &str,
        repository: &Repository,
        remotes: &[Remote],
    ) -> Result<()> {
        let Some(Remote { name, .. }) =
            remotes.iter().find(|ours| is_same(&ours.repository, repository))
        else {
            return Ok(());
        };
        bytes(self.git(["config", &format!("branch.{branch}.remote"), name]))?;
        bytes(self.git([
            "config",
            &format!("branch.{branch}.merge"),
            &format!("refs/heads/{branch}"),
        ]))?;
        // The session may not have pushed it, and this machine may be offline.
        let refspec = format!("+refs/heads/{branch}:refs/remotes/{name}/{branch}");
        let mut fetching =
            self.inert_git(["fetch", "--quiet", "--no-recurse-submodules", name, &refspec]);
        fetching.env("GIT_TERMINAL_PROMPT", "0");
        let _ = bytes(fetching);
        Ok(())
    }

    /// git with no hook, filter or monitor. The user's own may be files of the work tree, or be
    /// chosen by them.
    fn inert_git<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Command {
        let fixed = [
            ("core.hooksPath", "/dev/null"),
            ("core.fsmonitor", "false"),
            ("submodule.recurse", "false"),
        ];
        let mut settings: Vec<_> = fixed.map(|(key, value)| (key.to_owned(), value)).into();
        let configured = self
            .ask(["config", "--name-only", "--get-regexp", r"^(filter|hook)\..+\."])
            .unwrap_or_default();
        for (section, _) in configured.lines().filter_map(|key| key.rsplit_once('.')) {
            let off = [
                ("smudge", ""),
                ("clean", ""),
                ("process", ""),
                ("required", "false"),
                ("enabled", "false"),
            ];
            settings.extend(off.map(|(key, value)| (format!("{section}.{key}"), value)));
        }
        let mut command = self.git(arguments);
        command.env("GIT_CONFIG_COUNT", settings.len().to_string());
        for (at, (key, value)) in settings.into_iter().enumerate() {
            command
                .env(format!("GIT_CONFIG_KEY_{at}"), key)
                .env(format!("GIT_CONFIG_VALUE_{at}"), value);
        }
        command
    }

    /// Checks `branch` out at the bundle's work. If that would lose anything of the user's, nothing
    /// changes.
    pub(crate) fn receive(&self, bundle: File, branch: &str) -> Result<()> {
        let work = self.take_objects(bundle)?;
        let head = text(self.inert_git(["rev-parse", "--verify", &format!("{work}^")]))?;
        let name = format!("refs/heads/{branch}");
        bytes(self.git(["check-ref-format", &name]))
            .with_context(|| format!("{branch} cannot name a branch"))?;
        if self.has_commit(&name)
            && self.ask(["merge-base", "--is-ancestor", &name, &head]).is_none()
        {
            bail!(
                "your branch {branch} has commits that the session lacks. Rename it first: git branch -m {branch} NAME"
            );
        }
        let tree =
            self.ask(["for-each-ref", "--format=%(worktreepath)", &name]).unwrap_or_default();
        ensure!(
            tree.is_empty() || tree == self.root.to_string_lossy(),
            "{branch} is checked out in {tree}. Run this there"
        );
        let changed =
            bytes(self.inert_git(["diff-tree", "-r", "--name-only", "-z", "HEAD", &work]))
                .unwrap_or_default();

        self.require_clean()?;
        bytes(self.inert_git(["checkout", "--quiet", "--no-overwrite-ignore", "--detach", &work]))?;
        bytes(self.inert_git(["update-ref", "-m", "berth --teleport", &name, &head]))?;
        bytes(self.inert_git(["symbolic-ref", "HEAD", &name]))?;
        bytes(self.inert_git(["reset", "--quiet"]))?;

        let runs_itself = |path: &String| {
            SELF_RUNNING
                .iter()
                .any(|known| format!("/{path}").to_lowercase().contains(&format!("/{known}")))
        };
        let notable: Vec<_> = paths(&changed).into_iter().filter(runs_itself).collect();
        if !notable.is_empty() {
            output::warn(&format!(
                "Read these before you run git, Claude Code or an editor here, as they may act on them: {}",
                some_of(&notable)
            ));
        }
        Ok(())
    }

    /// Returns the id of the bundle's one ref.
    fn take_objects(&self, mut bundle: File) -> Result<String> {
        let (mut length, mut work) = (0, None);
        let is_id = |text: &&str| {
            matches!(text.len(), 40 | 64) && text.bytes().all(|digit| digit.is_ascii_hexdigit())
        };
        for line in BufReader::new((&bundle).take(4096)).lines() {
            let line = line.context("the session's bundle is damaged")?;
            length += line.len() as u64 + 1;
            match line.strip_prefix('-') {
                _ if line.is_empty() => break,
                Some(start) if is_id(&start) => self.obtain(start)?,
                _ => work = line.split(' ').next().filter(is_id).map(str::to_owned).or(work),
            }
        }
        bundle.seek(std::io::SeekFrom::Start(length))?;
        // `git fetch` checks a bundle's objects only since git 2.46.
        let mut indexing = self.inert_git(["index-pack", "--strict", "--fix-thin", "--stdin"]);
        indexing.stdin(bundle);
        bytes(indexing).context("the session's commits are refused")?;
        work.context("the session's bundle has no commit")
    }

    /// Fetches the commit that the session began at, if it is newer than this checkout knows.
    fn obtain(&self, commit: &str) -> Result<()> {
        for remote in self.remotes() {
            for wanted in [None, Some(commit)] {
                if !self.has_commit(commit) {
                    self.ask(
                        ["fetch", "--quiet", "--no-recurse-submodules", &remote.name]
                            .into_iter()
                            .chain(wanted),
                    );
                }
            }
        }
        ensure!(
            self.has_commit(commit),
            "the session began at the commit {commit}, which `git fetch` does not bring here"
        );
        Ok(())
    }
}
