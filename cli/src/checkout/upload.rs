//! Uploading a local checkout as a git bundle: its branches, its tags and the edits to tracked
//! files.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use berth_protocol::client::Client;
use berth_protocol::session::{BUNDLE_REF, Upload};
use berth_protocol::{Hasher, limits};
use berth_work::secrets::{is_named_like_a_credential, private_keys};

use super::{Checkout, paths, run, run_text, summarize_paths};
use crate::output;

fn contains_private_key(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = path
        .is_file()
        .then(|| File::open(path).and_then(|file| file.take(64 << 10).read_to_end(&mut start)));
    read.is_some() && !private_keys(&start).is_empty()
}

/// A temporary file with these bytes, to use as a command's stdin.
fn stdin_file(content: &[u8]) -> Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(content).and_then(|()| file.rewind())?;
    Ok(file)
}

impl Checkout {
    /// Uploads the checkout without changing it, and warns of everything that is left out.
    pub(crate) async fn upload(&self, client: &Client) -> Result<Upload> {
        let head =
            self.try_git(["rev-parse", "--verify", "--quiet", "HEAD"]).with_context(|| {
                failure!(
                    GitFailed,
                    "cannot upload this checkout, because it has no commits. Commit something \
                     first"
                )
            })?;
        let scratch = tempfile::tempdir()?;
        let git_path = |name: &str| {
            run_text(self.git(["rev-parse", "--path-format=absolute", "--git-path", name]))
        };
        let objects = git_path("objects")?;
        // A temporary index and object store leave the user's repository untouched.
        let scratch_git = |arguments: &[&str]| {
            let mut command =
                self.git(["-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"]);
            command
                .args(arguments)
                .env("GIT_INDEX_FILE", scratch.path().join("index"))
                .env("GIT_OBJECT_DIRECTORY", scratch.path());
            // Quoted, because a colon would end the path.
            command.env(
                "GIT_ALTERNATE_OBJECT_DIRECTORIES",
                format!("\"{}\"", objects.replace('\\', r"\\").replace('"', "\\\"")),
            );
            command
        };
        let work = self.commit_edits(&head, &scratch_git)?;

        let limit = client.upload_limit().await?;
        let refs = |which: &[&str]| {
            let listing =
                ["for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags"];
            run_text(self.git(listing.into_iter().chain(which.iter().copied())))
        };
        let mut bundle = self.bundle(&work, &refs(&[])?, limit, &scratch_git);
        let unmerged = refs(&["--no-merged=HEAD"])?;
        if bundle.is_err() && !unmerged.is_empty() {
            bundle = self.bundle(&work, &refs(&["--merged=HEAD"])?, limit, &scratch_git);
            let names: Vec<_> = unmerged
                .lines()
                .filter_map(|line| Some(line.splitn(3, '/').nth(2)?.to_owned()))
                .collect();
            output::warn(&format!(
                "these branches and tags are not uploaded, because the upload would be too large: \
                 {}",
                summarize_paths(&names)
            ));
        }
        let mut bundle = bundle?;

        let mut hasher = Hasher::default();
        bundle
            .rewind()
            .and_then(|()| std::io::copy(&mut bundle, &mut hasher))
            .and_then(|_| bundle.rewind())?;
        let digest = hasher.finish();
        client.upload_bundle(digest, bundle.into()).await?;
        let shallow = std::fs::read_to_string(git_path("shallow")?)
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect();
        Ok(Upload { digest, name: self.name(), head, shallow })
    }

    /// Writes a bundle of the commit `work` and of `refs`, which has an id and a name on each line.
    fn bundle(
        &self,
        work: &str,
        refs: &str,
        limit: u64,
        scratch_git: &dyn Fn(&[&str]) -> Command,
    ) -> Result<File> {
        let format = run_text(self.git(["rev-parse", "--show-object-format"]))?;
        let mut bundle = tempfile::tempfile()?;
        let refs = format!("{work} {BUNDLE_REF}\n{refs}");
        write!(bundle, "# v3 git bundle\n@object-format={format}\n{}\n\n", refs.trim_end())?;
        let ids: String = refs
            .lines()
            .filter_map(|line| Some(format!("{}\n", line.split_once(' ')?.0)))
            .collect();
        let mut pack_objects =
            scratch_git(&["pack-objects", "--quiet", "--revs", "--stdout", "--delta-base-offset"]);
        let mut packer =
            pack_objects.stdin(stdin_file(ids.as_bytes())?).stdout(Stdio::piped()).spawn()?;
        // Past the limit the pipe is closed, which stops git.
        std::io::copy(
            &mut packer.stdout.take().context("git has no output")?.take(limit),
            &mut bundle,
        )?;
        let packed = packer.wait()?;
        limits::check_upload(bundle.stream_position()?, limit)?;
        require!(
            packed.success(),
            GitFailed,
            "git could not pack the repository. See its error above"
        );
        Ok(bundle)
    }

    /// The name of the checkout's folder, made safe for a path in a sandbox.
    fn name(&self) -> String {
        let dir_name = self.root.file_name().unwrap_or_default().to_string_lossy();
        let safe = dir_name
            .chars()
            .map(|c| if c.is_alphanumeric() || "-_.".contains(c) { c } else { '-' });
        Some(safe.skip_while(|c| !c.is_alphanumeric()).take(64).collect::<String>())
            .filter(|name| !name.is_empty())
            .unwrap_or("repository".into())
    }

    /// Commits the uncommitted edits on top of `head`. Only `scratch_git` can see the new commit.
    fn commit_edits(&self, head: &str, scratch_git: &dyn Fn(&[&str]) -> Command) -> Result<String> {
        let edits = run(self.git([
            "diff",
            "--no-ext-diff",
            "--name-status",
            "--no-renames",
            "--ignore-submodules=dirty",
            "-z",
            "HEAD",
            "--",
        ]))?;
        let (mut written, mut removed, mut withheld) = (Vec::new(), Vec::new(), Vec::new());
        for edit in edits.split(|byte| *byte == 0).collect::<Vec<_>>().chunks_exact(2) {
            let (status, path) = (edit[0], Path::new(OsStr::from_bytes(edit[1])));
            if status == b"D" {
                removed.extend([edit[1], b"\0"].concat());
            } else if is_named_like_a_credential(path)
                || contains_private_key(&self.root.join(path))
            {
                withheld.push(path.to_string_lossy().into_owned());
            } else {
                written.extend([edit[1], b"\0"].concat());
            }
        }
        if !withheld.is_empty() {
            output::warn(&format!(
                "uncommitted changes to these files are not uploaded, because they look like \
                 credentials: {}",
                summarize_paths(&withheld)
            ));
        }
        let untracked = paths(&run(self.git([
            "ls-files",
            "--others",
            "--exclude-standard",
            "--directory",
            "--no-empty-directory",
            "-z",
        ]))?);
        if !untracked.is_empty() {
            output::warn(&format!(
                "these files are not uploaded, because git does not track them: {}",
                summarize_paths(&untracked)
            ));
        }

        run(scratch_git(&["read-tree", head]))?;
        for (how, entries) in [("--force-remove", removed), ("--add", written)] {
            let mut update = scratch_git(&["update-index", how, "--replace", "-z", "--stdin"]);
            update.stdin(stdin_file(&entries)?);
            run(update)?;
        }
        let tree = run_text(scratch_git(&["write-tree"]))?;
        let identity = ["-c", "user.name=berth", "-c", "user.email=berth@localhost"];
        run_text(scratch_git(
            &[
                &identity[..],
                &["commit-tree", "--no-gpg-sign", "-m", "Uncommitted work", "-p", head, &tree],
            ]
            .concat(),
        ))
    }
}
