//! Finding the server, and starting one in the background if there is none.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail};
use berth_protocol::Secret;
use berth_protocol::client::Client;

use crate::Context;
use crate::data_folder::{ClientFile, DataFolder};

const START_TIMEOUT: Duration = Duration::from_secs(120);

impl Context {
    pub(crate) async fn client(&self) -> Result<Client> {
        match self.running_server()? {
            Some(client) => Ok(client),
            None if cfg!(not(feature = "host")) => {
                bail!(
                    "this build of berth is only a client. Sign in to a server with: berth login URL"
                )
            }
            None => {
                start_in_background(&self.folder()?).await?;
                self.running_server()?
                    .ok_or(anyhow!("the server stopped just after it had started"))
            }
        }
    }

    /// The server that was named, else the one of `berth login`, else this data folder's if it is
    /// running.
    pub(crate) fn running_server(&self) -> Result<Option<Client>> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        let token = variable("BERTH_TOKEN")
            .map(|token| Secret::from_input(&token))
            .transpose()
            .context("BERTH_TOKEN")?;
        if let Some(url) = variable("BERTH_URL") {
            let url = url.trim().trim_end_matches('/');
            // A stored token goes only to the server that issued it.
            let stored = |folder: DataFolder| {
                folder.login().into_iter().chain(folder.client_file()).find(|file| file.url == url)
            };
            let local = || stored(self.folder().ok()?).map(|file| file.token);
            let token = token.or_else(local).ok_or(anyhow!(
                "BERTH_URL is set and BERTH_TOKEN is not. Sign in with: berth login {url}"
            ))?;
            return Ok(Some(Client::new(url, token)?));
        }
        let folder = self.folder()?;
        // A stopped server's port may be another program's by now. A file with no data beside it
        // was copied from elsewhere.
        let is_usable = folder.ready_server().is_some() || !folder.control().exists();
        let file = folder.login().or_else(|| is_usable.then(|| folder.client_file()).flatten());
        file.map(|ClientFile { url, token: own }| Ok(Client::new(&url, token.unwrap_or(own))?))
            .transpose()
    }
}

/// Several commands may do this at once. One of their servers gets the folder, and the others exit
/// quietly.
async fn start_in_background(folder: &DataFolder) -> Result<()> {
    folder.create()?;
    let log = File::options().create(true).append(true).mode(0o600).open(folder.log())?;
    let logged_before = log.metadata()?.len() as usize;
    let deadline = Instant::now() + START_TIMEOUT;
    let mut server: Option<Child> = None;
    while folder.ready_server().is_none() {
        match server.as_mut().map(Child::try_wait).transpose()? {
            Some(Some(status)) if !status.success() => {
                let said = String::from_utf8_lossy(
                    std::fs::read(folder.log())?.get(logged_before..).unwrap_or_default(),
                )
                .into_owned();
                let cause = said.rsplit_once("error: ").map_or(&*said, |(_, cause)| cause).trim();
                bail!("cannot start berth's server: {cause}\nCheck this host with: berth doctor");
            }
            None | Some(Some(_)) if !folder.has_server() => {
                let mut command = Command::new(std::env::current_exe()?);
                command
                    .args(["up", "--background", "--exit-when-idle", "10m", "--data-dir"])
                    .arg(&folder.0)
                    .current_dir("/");
                server = Some(
                    command
                        .stdin(Stdio::null())
                        .stdout(Stdio::null())
                        .stderr(log.try_clone()?)
                        .spawn()?,
                );
            }
            _ if Instant::now() > deadline => {
                bail!("berth's server has not become ready. See {}", folder.log().display())
            }
            _ => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
    Ok(())
}
