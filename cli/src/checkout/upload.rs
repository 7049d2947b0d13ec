//! Sending a checkout that no git host has: the current branch's history, and the edits to tracked files.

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

use super::{Checkout, bytes, paths, some_of, text};
use crate::output;

const CREDENTIAL_NAMES: &str = ".env .envrc .git-credentials .netrc .npmrc .pgpass .pypirc credentials credentials.json \
    id_dsa id_ecdsa id_ed25519 id_rsa kubeconfig";
const CREDENTIAL_ENDINGS: &str = ".env .jks .key .keystore .p12 .p8 .pem .pfx .ppk .tfstate .tfvars .tfvars.json";

fn is_named_like_a_credential(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_sample = [".example", ".sample", ".template"].iter().any(|ending| name.ends_with(ending));
    CREDENTIAL_NAMES.split_whitespace().any(|known| name == known)
        || CREDENTIAL_ENDINGS.split(' ').any(|ending| name.ends_with(ending))
        || (name.starts_with(".env.") && !is_sample)
}

fn holds_a_private_key(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = path.is_file().then(|| File::open(path).and_then(|file| file.take(64 << 10).read_to_end(&mut start)));
    read.is_some()
        && String::from_utf8_lossy(&start)
            .lines()
            .any(|line| line.contains("-----BEGIN") && line.contains("PRIVATE KEY"))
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
        let own = |name: &str| text(self.git(["rev-parse", "--path-format=absolute", "--git-path", name]));
        let objects = own("objects")?;
        let aside = |arguments: &[&str]| {
            let mut command = self.git(["-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"]);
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

        let (limit, mut bundle) = (client.upload_limit().await?, tempfile::tempfile()?);
        let format = text(self.git(["rev-parse", "--show-object-format"]))?;
        write!(bundle, "# v3 git bundle\n@object-format={format}\n{work} {BUNDLE_REF}\n\n")?;
        let mut packing = aside(&["pack-objects", "--quiet", "--revs", "--stdout", "--delta-base-offset"]);
        let mut packer = packing.stdin(input(format!("{work}\n").as_bytes())?).stdout(Stdio::piped()).spawn()?;
        // Past the limit, git ends at the closed pipe.
        std::io::copy(&mut packer.stdout.take().context("git has no output")?.take(limit), &mut bundle)?;
        let packed = packer.wait()?;
        limits::check_upload(bundle.stream_position()?, limit)?;
        ensure!(packed.success(), "git could not pack the repository");

        let mut hasher = Hasher::default();
        bundle.rewind().and_then(|()| std::io::copy(&mut bundle, &mut hasher)).and_then(|_| bundle.rewind())?;
        let digest = hasher.finish();
        client.upload_bundle(digest, bundle.into()).await?;
        let shallow = std::fs::read_to_string(own("shallow")?).unwrap_or_default().lines().map(str::to_owned).collect();
        Ok(Upload { digest, name: self.name(), head, shallow })
    }

    /// Its folder's name, as far as a path in a sandbox can have it.
    fn name(&self) -> String {
        let folder = self.root.file_name().unwrap_or_default().to_string_lossy();
        let plain = folder.chars().map(|c| if c.is_alphanumeric() || "-_.".contains(c) { c } else { '-' });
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
            } else if is_named_like_a_credential(path) || holds_a_private_key(&self.root.join(path)) {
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
            &[&identity[..], &["commit-tree", "--no-gpg-sign", "-m", "Uncommitted work", "-p", head, &tree]].concat(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_known_by_their_names_in_any_case() {
        let looks = |path: &str| is_named_like_a_credential(path.as_ref());
        assert!(
            [".env", "api/.ENV.local", "prod.env", "a/prod.auto.tfvars", "tls/Server.KEY", ".ssh/id_ed25519"]
                .into_iter()
                .all(looks)
        );
        assert!(![".env.example", "src/env.rs", "keys.rs", "id_rsa.pub", "main.tf"].into_iter().any(looks));
    }
}
