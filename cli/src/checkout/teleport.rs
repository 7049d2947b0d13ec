//! Bringing a session's branch and uncommitted work into a checkout. Nothing that comes from the
//! sandbox is ever run.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::process::Command;

use anyhow::{Context, Result};
use berth_protocol::Repository;
use berth_protocol::session::Session;

use super::origin::Remote;
use super::{Checkout, paths, run, run_text, summarize_paths};
use crate::output;

/// Files that a shell, an editor, git, berth or Claude Code may run automatically.
const AUTO_RUN_FILES: [&str; 9] = [
    "berth.yaml",
    ".claude/",
    ".mcp.json",
    ".envrc",
    ".husky/",
    ".githooks/",
    ".pre-commit-config.yaml",
    ".vscode/",
    ".gitattributes",
];

fn is_same_repository(one: &Repository, other: &Repository) -> bool {
    // An SSH remote does not say which port serves HTTPS.
    one.host() == other.host() && one.name().eq_ignore_ascii_case(other.name())
}

impl Checkout {
    /// The index of this repository among the session's checkouts.
    pub(crate) fn position_in(&self, session: &Session, remotes: &[Remote]) -> Option<usize> {
        let uploaded = session.upload.iter().map(|upload| self.has_commit(&upload.head));
        let hosted = session
            .repositories
            .iter()
            .map(|theirs| remotes.iter().any(|ours| is_same_repository(&ours.repository, theirs)));
        uploaded.chain(hosted).position(|is_ours| is_ours)
    }

    /// Fails if a tracked file has changes. Untracked files are fine: git refuses to overwrite one,
    /// and names it.
    pub(crate) fn require_clean(&self) -> Result<()> {
        let edited = self.edited_files()?;
        require!(
            edited.is_empty(),
            UncommittedChanges,
            "this checkout has uncommitted changes to {}. Commit them, or run: git stash",
            summarize_paths(&edited)
        );
        Ok(())
    }

    /// Makes `git push` and `git pull` use the branch of the same name in the session's repository.
    pub(crate) fn set_upstream(
        &self,
        branch: &str,
        repository: &Repository,
        remotes: &[Remote],
    ) -> Result<()> {
        let Some(Remote { name, .. }) =
            remotes.iter().find(|ours| is_same_repository(&ours.repository, repository))
        else {
            return Ok(());
        };
        run(self.git(["config", &format!("branch.{branch}.remote"), name]))?;
        run(self.git([
            "config",
            &format!("branch.{branch}.merge"),
            &format!("refs/heads/{branch}"),
        ]))?;
        // This may fail: the session may not have pushed the branch, or this machine may be
        // offline.
        let refspec = format!("+refs/heads/{branch}:refs/remotes/{name}/{branch}");
        let mut fetch =
            self.git_without_hooks(["fetch", "--quiet", "--no-recurse-submodules", name, &refspec]);
        fetch.env("GIT_TERMINAL_PROMPT", "0");
        let _ = run(fetch);
        Ok(())
    }

    /// git with hooks, filters and the file monitor turned off. The user's settings may point at
    /// files in the work tree, which the session can change.
    fn git_without_hooks<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Command {
        let fixed = [
            ("core.hooksPath", "/dev/null"),
            ("core.fsmonitor", "false"),
            ("submodule.recurse", "false"),
        ];
        let mut settings: Vec<_> = fixed.map(|(key, value)| (key.to_owned(), value)).into();
        let configured = self
            .try_git(["config", "--name-only", "--get-regexp", r"^(filter|hook)\..+\."])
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

    /// Checks out `branch` with the bundle's work. If the user would lose anything, it changes
    /// nothing.
    pub(crate) fn check_out_bundle(&self, bundle: File, branch: &str) -> Result<()> {
        let work = self.import_bundle(bundle)?;
        let head =
            run_text(self.git_without_hooks(["rev-parse", "--verify", &format!("{work}^")]))?;
        let name = format!("refs/heads/{branch}");
        run(self.git(["check-ref-format", &name]))
            .with_context(|| format!("{branch} is not a valid branch name"))?;
        if self.has_commit(&name)
            && self.try_git(["merge-base", "--is-ancestor", &name, &head]).is_none()
        {
            fail!(
                BranchConflict,
                "your local branch {branch} has commits that the session lacks. Rename it first: \
                 git branch -m {branch} NAME"
            );
        }
        let tree =
            self.try_git(["for-each-ref", "--format=%(worktreepath)", &name]).unwrap_or_default();
        require!(
            tree.is_empty() || tree == self.root.to_string_lossy(),
            BranchConflict,
            "the branch {branch} is checked out in {tree}. Run this command there"
        );
        let changed =
            run(self.git_without_hooks(["diff-tree", "-r", "--name-only", "-z", "HEAD", &work]))
                .unwrap_or_default();

        self.require_clean()?;
        // If the session has not changed berth.yaml, it may have changed a script that the file names.
        let is_manifest = |path: &String| path.eq_ignore_ascii_case("berth.yaml");
        if self.manifest().exists() || paths(&changed).iter().any(is_manifest) {
            self.record_teleport()?;
        }
        run(self.git_without_hooks([
            "checkout",
            "--quiet",
            "--no-overwrite-ignore",
            "--detach",
            &work,
        ]))?;
        run(self.git_without_hooks(["update-ref", "-m", "berth --teleport", &name, &head]))?;
        run(self.git_without_hooks(["symbolic-ref", "HEAD", &name]))?;
        run(self.git_without_hooks(["reset", "--quiet"]))?;

        let is_auto_run = |path: &String| {
            AUTO_RUN_FILES
                .iter()
                .any(|known| format!("/{path}").to_lowercase().contains(&format!("/{known}")))
        };
        let auto_run: Vec<_> = paths(&changed).into_iter().filter(is_auto_run).collect();
        if !auto_run.is_empty() {
            output::warn(&format!(
                "berth, git, Claude Code or an editor may run these files automatically. Read them \
                 first: {}",
                summarize_paths(&auto_run)
            ));
        }
        Ok(())
    }

    /// Adds the bundle's objects to the repository, and returns the commit of its only ref.
    fn import_bundle(&self, mut bundle: File) -> Result<String> {
        let mut length = 0;
        let mut work = None;
        let is_id = |text: &&str| {
            matches!(text.len(), 40 | 64) && text.bytes().all(|digit| digit.is_ascii_hexdigit())
        };
        for line in BufReader::new((&bundle).take(4096)).lines() {
            let line =
                line.with_context(|| failure!(ExportFailed, "the session's bundle is damaged"))?;
            length += line.len() as u64 + 1;
            match line.strip_prefix('-') {
                _ if line.is_empty() => break,
                Some(start) if is_id(&start) => self.fetch_commit(start)?,
                _ => work = line.split(' ').next().filter(is_id).map(str::to_owned).or(work),
            }
        }
        bundle.seek(std::io::SeekFrom::Start(length))?;
        // `git fetch` checks a bundle's objects only since git 2.46.
        let mut index_pack =
            self.git_without_hooks(["index-pack", "--strict", "--fix-thin", "--stdin"]);
        index_pack.stdin(bundle);
        run(index_pack).context("git refused the session's commits")?;
        work.with_context(|| failure!(ExportFailed, "the session's bundle has no commit"))
    }

    /// Fetches the commit that the session started from, unless this checkout has it.
    fn fetch_commit(&self, commit: &str) -> Result<()> {
        for remote in self.remotes() {
            for wanted in [None, Some(commit)] {
                if !self.has_commit(commit) {
                    self.try_git(
                        ["fetch", "--quiet", "--no-recurse-submodules", &remote.name]
                            .into_iter()
                            .chain(wanted),
                    );
                }
            }
        }
        require!(
            self.has_commit(commit),
            GitFailed,
            "the session started from the commit {commit}, and `git fetch` cannot find it. Check \
             that a remote of this checkout has that commit"
        );
        Ok(())
    }
}
