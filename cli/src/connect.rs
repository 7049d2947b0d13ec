//! Finding the server, and starting one in the background if there is none.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use berth_protocol::client::Client;
use berth_protocol::{Failure, Secret};

use crate::Context;
use crate::data_dir::{ClientFile, DataDir};
use crate::error::JsonFailure;

const START_TIMEOUT: Duration = Duration::from_secs(120);

impl Context {
    /// A client of the server to use. If none is configured or running, this starts one.
    pub(crate) async fn client(&self) -> Result<Client> {
        match self.running_server()? {
            Some(client) => Ok(client),
            None if cfg!(not(feature = "host")) => {
                fail!(
                    NotSignedIn,
                    "no server is configured, and this build of berth cannot run one. Sign in to \
                     a server with: berth login URL"
                )
            }
            None => {
                start_in_background(&self.data_dir()?).await?;
                self.running_server()?.with_context(|| {
                    failure!(
                        ServerFailed,
                        "the server stopped just after it started. Check this host with: berth \
                         doctor"
                    )
                })
            }
        }
    }

    /// The first of: the server in `BERTH_URL`, the server of `berth login`, and this data folder's
    /// server if it is running.
    pub(crate) fn running_server(&self) -> Result<Option<Client>> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        let token = variable("BERTH_TOKEN")
            .map(|token| Secret::from_input(&token))
            .transpose()
            .context("BERTH_TOKEN is not valid")?;
        if let Some(url) = variable("BERTH_URL") {
            let url = url.trim().trim_end_matches('/');
            // A stored token goes only to the server that issued it.
            let stored = |data_dir: DataDir| {
                data_dir
                    .login()
                    .into_iter()
                    .chain(data_dir.client_file())
                    .find(|file| file.url == url)
            };
            let local = || stored(self.data_dir().ok()?).map(|file| file.token);
            let token = token.or_else(local).ok_or_else(|| {
                failure!(
                    NotSignedIn,
                    "BERTH_URL is set, but there is no token for that server. Set BERTH_TOKEN, or \
                     sign in with: berth login {url}"
                )
            })?;
            return Ok(Some(Client::new(url, token)?));
        }
        let data_dir = self.data_dir()?;
        // Another program may now have a stopped server's port. But a client file with no server
        // data beside it was copied from another machine, so it is used.
        let is_usable = data_dir.ready_server().is_some() || !data_dir.control().exists();
        let file = data_dir.login().or_else(|| is_usable.then(|| data_dir.client_file()).flatten());
        file.map(|ClientFile { url, token: stored_token }| {
            Ok(Client::new(&url, token.unwrap_or(stored_token))?)
        })
        .transpose()
    }
}

/// Starts `berth up`, and waits until it is ready. Several commands may do this at once: one server
/// locks the data folder, and the others exit quietly.
async fn start_in_background(data_dir: &DataDir) -> Result<()> {
    data_dir.create()?;
    let log = File::options().create(true).append(true).mode(0o600).open(data_dir.log())?;
    let logged_before = log.metadata()?.len() as usize;
    let deadline = Instant::now() + START_TIMEOUT;
    let mut server: Option<Child> = None;
    while data_dir.ready_server().is_none() {
        match server.as_mut().map(Child::try_wait).transpose()? {
            Some(Some(status)) if !status.success() => {
                let logged = std::fs::read(data_dir.log())?;
                let logged = logged.get(logged_before..).unwrap_or_default();
                return Err(start_failure(&String::from_utf8_lossy(logged)).into());
            }
            None | Some(Some(_)) if !data_dir.has_server() => {
                let mut command = Command::new(std::env::current_exe()?);
                command
                    .args(["up", "--background", "--exit-when-idle", "10m"])
                    .args(["--output-format", "json", "--data-dir"])
                    .arg(&data_dir.0)
                    .current_dir("/");
                server = Some(
                    command
                        .stdin(Stdio::null())
                        .stdout(log.try_clone()?)
                        .stderr(log.try_clone()?)
                        .spawn()?,
                );
            }
            _ if Instant::now() > deadline => {
                fail!(
                    ServerFailed,
                    "timed out waiting for berth's server to start. See its log: {}",
                    data_dir.log().display()
                )
            }
            _ => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
    Ok(())
}

/// Finds the JSON failure in what a server logged before it exited. After a crash there is none,
/// and the whole text is shown.
fn start_failure(logged: &str) -> Failure {
    let reported =
        logged.lines().rev().find_map(|line| serde_json::from_str::<JsonFailure>(line).ok());
    let cause = reported.map_or(logged.trim().to_owned(), |failure| failure.error);
    failure!(
        ServerFailed,
        "cannot start berth's server: {cause}\nCheck this host with: berth doctor"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_start_shows_the_servers_failure_or_else_its_log() {
        let logged =
            "WARN noise\n{\"error\": \"runc: error: gone\", \"code\": \"server_failed\"}\n";
        assert!(start_failure(logged).message.contains("server: runc: error: gone\nCheck"));
        assert!(start_failure("panicked\n").message.contains("server: panicked\nCheck"));
    }
}
