//! Git hosts, served by the real `git http-backend`. A repository named `private…` needs the token,
//! and so does a push.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::Response;
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::github::GitHub;
use super::web::{RecordedRequest, respond};
use super::{Bed, Output, run_ok};

pub(crate) const GIT_TOKEN: &str = "git-token-4c1d9e7b";

/// A repository on a git host. It has a work tree, from which tests commit.
pub(crate) struct Remote {
    pub(crate) url: String,
    folder: PathBuf,
}

impl Remote {
    /// `name` is such as `git.test/acme/app`.
    pub(crate) fn new(bed: &Bed, name: &str, default_branch: &str) -> Self {
        let remote =
            Self { url: format!("https://{name}.git"), folder: bed.scratch.join("git").join(name) };
        std::fs::create_dir_all(&remote.folder).unwrap();
        remote.git(&format!("init --initial-branch {default_branch}"));
        remote
    }

    /// `acme/app` on this host, with one commit of `file`. berth is given the token.
    pub(crate) fn connected(bed: &Bed, host: &str) -> Self {
        let remote = Self::new(bed, &format!("{host}/acme/app"), "main");
        remote.commit(&[("file", "first\n")]);
        bed.berth_with_input(&format!("git connect {host}"), GIT_TOKEN).ok();
        remote
    }

    #[track_caller]
    pub(crate) fn git(&self, line: &str) -> String {
        let identity = ["-c", "user.name=test", "-c", "user.email=test@git.test"];
        run_ok(
            Command::new("git")
                .args(identity)
                .args(line.split_whitespace())
                .current_dir(&self.folder),
        )
        .trim()
        .to_owned()
    }

    /// Returns the commit's id.
    pub(crate) fn commit(&self, files: &[(&str, &str)]) -> String {
        for (name, content) in files {
            let path = self.folder.join(name);
            std::fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| std::fs::write(path, content))
                .unwrap();
            self.git(&format!("add {name}"));
        }
        self.git("commit --allow-empty --message change");
        self.git("rev-parse HEAD")
    }
}

impl Bed {
    /// Gives git on the host an identity, and has it trust the local servers.
    pub(crate) fn configure_git(&self) {
        let config = "[user]\nname = test\nemail = test@git.test\n[init]\ndefaultBranch = \
                      main\n[http]\nsslCAInfo = ";
        self.write("home/.gitconfig", format!("{config}{}/ca.crt\n", self.scratch.display()));
    }

    /// Also gives git the token of every git host.
    pub(crate) fn configure_git_login(&self) {
        self.configure_git();
        self.sh(&format!(
            "git config --global credential.helper '!echo username=x; echo password={GIT_TOKEN} #'"
        ))
        .ok();
    }
}

/// A checkout of the user's own, in the scratch folder.
pub(crate) struct Checkout<'a> {
    bed: &'a Bed,
    pub(crate) folder: PathBuf,
}

impl<'a> Checkout<'a> {
    /// `script` makes the checkout, in an empty folder.
    pub(crate) fn new(bed: &'a Bed, name: &str, script: &str) -> Self {
        bed.configure_git();
        let checkout = Self { bed, folder: bed.scratch.join(name) };
        std::fs::create_dir(&checkout.folder).unwrap();
        checkout.sh(script);
        checkout
    }

    pub(crate) fn clone_of(bed: &'a Bed, name: &str, remote: &Remote) -> Self {
        Self::new(bed, name, &format!("git clone -q {} .", remote.url))
    }

    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        run_ok(self.bed.program("bash").args(["-ec", script]).current_dir(&self.folder))
            .trim_end()
            .to_owned()
    }

    pub(crate) fn berth(&self, line: &str, rest: &[&str]) -> Output {
        Output::wait(self.bed.command(line, rest).current_dir(&self.folder).spawn().unwrap())
    }
}

pub(super) async fn serve(
    scratch: &Path,
    github: &Mutex<GitHub>,
    request: &RecordedRequest,
) -> Response<Bytes> {
    let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
    let login = request
        .header("authorization")
        .and_then(|value| BASE64_STANDARD.decode(value.strip_prefix("Basic ")?).ok());
    let login = String::from_utf8(login.unwrap_or_default()).unwrap();
    let (token, pushes) =
        (login.split_once(':').unwrap_or_default().1, request.path.contains("git-receive-pack"));
    let repository = path.split('/').skip(1).take(2).collect::<Vec<_>>().join("/");
    let is_known =
        github.lock().unwrap().has_access(token, repository.trim_end_matches(".git"), pushes);
    if !is_known && (path.contains("/private") || pushes) {
        return respond(401, &[("www-authenticate", "Basic realm=\"git\"")], "");
    }
    if let Some((repository, route)) = path.split_once("/info/lfs/") {
        return large_files(request, repository, route);
    }
    let mut backend = tokio::process::Command::new("git")
        .arg("http-backend")
        .env("GIT_PROJECT_ROOT", scratch.join("git").join(&request.host))
        .envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REMOTE_USER", "test"),
            ("REQUEST_METHOD", &request.method),
            ("QUERY_STRING", query),
        ])
        .env("PATH_INFO", path.replacen(".git/", "/", 1))
        .env("CONTENT_TYPE", request.header("content-type").unwrap_or_default())
        .env("HTTP_CONTENT_ENCODING", request.header("content-encoding").unwrap_or_default())
        .env("GIT_PROTOCOL", request.header("git-protocol").unwrap_or_default())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut stdin, body) = (backend.stdin.take().unwrap(), request.body.clone());
    tokio::spawn(async move { stdin.write_all(&body).await });
    let output = Bytes::from(backend.wait_with_output().await.unwrap().stdout);
    let end = output.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
    let headers: Vec<_> = str::from_utf8(&output[..end])
        .unwrap()
        .lines()
        .filter_map(|line| line.split_once(": "))
        .collect();
    let status = headers
        .iter()
        .find(|(name, _)| *name == "Status")
        .map_or(200, |(_, status)| status[..3].parse().unwrap());
    respond(status, &headers, output.slice(end + 4..))
}

/// A mock of Git LFS. Objects are on b.test, and the client is told to repeat its login when it
/// verifies an upload.
fn large_files(request: &RecordedRequest, repository: &str, route: &str) -> Response<Bytes> {
    let mut batch = request.json();
    let operation = batch["operation"].as_str().unwrap_or_default().to_owned();
    for object in batch["objects"].as_array_mut().into_iter().flatten() {
        let verify = format!("https://{}{repository}/info/lfs/verify", request.host);
        object["actions"] = json!({"verify": {"href": verify, "header": {"Authorization": request.header("authorization")}}});
        object["actions"][&operation] =
            json!({"href": format!("https://b.test/objects/{}", object["oid"].as_str().unwrap())});
    }
    let status = if route.starts_with("locks") { 404 } else { 200 };
    respond(
        status,
        &[("content-type", "application/vnd.git-lfs+json")],
        json!({"objects": batch["objects"]}).to_string(),
    )
}

pub(super) fn store_object(scratch: &Path, request: &RecordedRequest) -> Response<Bytes> {
    let file = scratch.join(request.path.replace('/', "-"));
    if request.method == "PUT" {
        return std::fs::write(file, &request.body).map(|()| respond(200, &[], "")).unwrap();
    }
    respond(200, &[], std::fs::read(file).unwrap())
}
