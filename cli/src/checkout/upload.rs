//! Sending a checkout that no git host has: its branches and tags, and the edits to tracked files.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use berth_protocol::client::Client;
use berth_protocol::session::{BUNDLE_REF, Upload};
use berth_protocol::{Hasher, limits};
use berth_work::secrets::{is_named_like_a_credential, private_keys};

use super::{Checkout, bytes, paths, some_of, text};
use crate::output;

fn holds_a_private_key(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = path
        .is_file()
        .then(|| File::open(path).and_then(|file| file.take(64 << 10).read_to_end(&mut start)));
    read.is_some() && !private_keys(&start).is_empty()
}

/// A file that gives these bytes as a command's stdin.
fn input(content: &[u8]) -> Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(content).and_then(|()| file.rewind())?;
    Ok(file)
}

impl Checkout {
    /// Changes nothing in the checkout, and names what it leaves out.
    pub(crate) async fn upload(&self, client: &Client) -> Result<Upload> {
        let head = self
            .ask(["rev-parse", "--verify", "--quiet", "HEAD"])
            .context("the checkout has no commit yet. Make one")?;
        let scratch = tempfile::tempdir()?;
        let own = |name: &str| {
            text(self.git(["rev-parse", "--path-format=absolute", "--git-path", name]))
        };
        let objects = own("objects")?;
        let aside = |arguments: &[&str]| {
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
        let work = self.commit_edits(&head, &aside)?;

        let limit = client.upload_limit().await?;
        let refs = |which: &[&str]| {
            let listing =
                ["for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags"];
            text(self.git(listing.into_iter().chain(which.iter().copied())))
        };
        let (mut bundle, others) =
            (self.bundle(&work, &refs(&[])?, limit, &aside), refs(&["--no-merged=HEAD"])?);
        if bundle.is_err() && !others.is_empty() {
            bundle = self.bundle(&work, &refs(&["--merged=HEAD"])?, limit, &aside);
            let names: Vec<_> = others
                .lines()
                .filter_map(|line| Some(line.splitn(3, '/').nth(2)?.to_owned()))
                .collect();
            output::warn(&format!(
                "Left out, as they do not fit in an upload: the branches and tags {}",
                some_of(&names)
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
        let shallow = std::fs::read_to_string(own("shallow")?)
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect();
        Ok(Upload { digest, name: self.name(), head, shallow })
    }

    /// `refs` has an id and a name on each line.
    fn bundle(
        &self,
        work: &str,
        refs: &str,
        limit: u64,
        aside: &dyn Fn(&[&str]) -> Command,
    ) -> Result<File> {
        let (format, mut bundle) =
            (text(self.git(["rev-parse", "--show-object-format"]))?, tempfile::tempfile()?);
        let refs = format!("{work} {BUNDLE_REF}\n{refs}");
        write!(bundle, "# v3 git bundle\n@object-format={format}\n{}\n\n", refs.trim_end())?;
        let ids: String = refs
            .lines()
            .filter_map(|line| Some(format!("{}\n", line.split_once(' ')?.0)))
            .collect();
        let mut packing =
            aside(&["pack-objects", "--quiet", "--revs", "--stdout", "--delta-base-offset"]);
        let mut packer = packing.stdin(input(ids.as_bytes())?).stdout(Stdio::piped()).spawn()?;
        // Past the limit, git ends at the closed pipe.
        std::io::copy(
            &mut packer.stdout.take().context("git has no output")?.take(limit),
            &mut bundle,
        )?;
        let packed = packer.wait()?;
        limits::check_upload(bundle.stream_position()?, limit)?;
        ensure!(packed.success(), "git could not pack the repository");
        Ok(bundle)
    }

    /// Its folder's name, as far as a path in a sandbox can have it.
    fn name(&self) -> String {
        let folder = self.root.file_name().unwrap_or_default().to_string_lossy();
        let plain =
            folder.chars().map(|c| if c.is_alphanumeric() || "-_.".contains(c) { c } else { '-' });
        Some(plain.skip_while(|c| !c.is_alphanumeric()).take(64).collect::<String>())
            .filter(|name| !name.is_empty())
            .unwrap_or("repository".into())
    }

    /// Returns a commit on `head`, which only `aside`'s commands can see.
    fn commit_edits(&self, head: &str, aside: &dyn Fn(&[&str]) -> Command) -> Result<String> {
        let edits = bytes(self.git([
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
            } else if is_named_like_a_credential(path) || holds_a_private_key(&self.root.join(path))
            {
                withheld.push(path.to_string_lossy().into_owned());
            } else {
                written.extend([edit[1], b"\0"].concat());
            }
        }
        if !withheld.is_empty() {
            output::warn(&format!(
                "Left out, as they look like credentials: uncommitted changes to {}",
                some_of(&withheld)
            ));
        }
        let untracked = paths(&bytes(self.git([
            "ls-files",
            "--others",
            "--exclude-standard",
            "--directory",
            "--no-empty-directory",
            "-z",
        ]))?);
        if !untracked.is_empty() {
            output::warn(&format!("Left out, as git does not track them: {}", some_of(&untracked)));
        }

        bytes(aside(&["read-tree", head]))?;
        for (how, list) in [("--force-remove", removed), ("--add", written)] {
            let mut update = aside(&["update-index", how, "--replace", "-z", "--stdin"]);
            update.stdin(input(&list)?);
            bytes(update)?;
        }
        let tree = text(aside(&["write-tree"]))?;
        let identity = ["-c", "user.name=berth", "-c", "user.email=berth@localhost"];
        text(aside(
            &[
                &identity[..],
                &["commit-tree", "--no-gpg-sign", "-m", "Uncommitted work", "-p", head, &tree],
            ]
            .concat(),
        ))
    }
}
