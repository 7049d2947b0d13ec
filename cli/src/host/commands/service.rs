//! `berth service`.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use serde_json::json;

use super::down::stop_server;
use super::up::Up;
use crate::Context;
use crate::host::systemd::{self, Unit};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Service {
    /// Install this data folder's server as a systemd service. It starts at boot, and keeps running
    /// after you log out
    Install {
        /// Flags for `berth up`, after --. Use absolute paths for files
        #[arg(last = true, value_name = "FLAG")]
        flags: Vec<OsString>,
    },
    /// Stop the service and remove it. The data is kept
    Uninstall,
}

impl Service {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let data_dir = context.data_dir()?;
        let unit = Unit::of(&data_dir);
        let (name, path) = (unit.name.as_str(), unit.path()?);
        let text = match self {
            Self::Install { flags } => {
                let up = Up::augment_args(clap::Command::new("berth up").no_binary_name(true));
                up.try_get_matches_from(&flags).map_err(|error| {
                    failure!(
                        InvalidArguments,
                        "{}",
                        error.to_string().trim_start_matches("error: ")
                    )
                })?;
                // These steps can fail on some hosts, so they come before the running server is
                // stopped.
                unit.systemctl(&["daemon-reload"])
                    .context("cannot install a service without a running systemd")?;
                if unit.is_user && !systemd::is_lingering() {
                    systemd::run(Command::new("loginctl").arg("enable-linger")).context(
                        "cannot keep your services running after you log out. First run: sudo \
                         loginctl enable-linger $USER",
                    )?;
                }

                let mut arguments: Vec<&OsStr> =
                    vec!["up".as_ref(), "--data-dir".as_ref(), data_dir.0.as_ref()];
                arguments.extend(flags.iter().map(OsString::as_os_str));
                let units = path.parent().expect("a unit's path has a parent");
                std::fs::create_dir_all(units)?;
                // A temporary file has mode 0600, which matters because a proxy's URL may contain a
                // password.
                let mut file = tempfile::NamedTempFile::new_in(units)?;
                file.write_all(unit.text(&std::env::current_exe()?, &arguments).as_bytes())?;
                file.persist(&path)?;

                let log =
                    format!("journalctl {}-u {name}", if unit.is_user { "--user " } else { "" });
                unit.systemctl(&["enable", name])?;
                stop_server(&data_dir).await?;
                unit.systemctl(&["restart", name])
                    .with_context(|| format!("the service did not start. See: {log}"))?;
                format!("berth runs as {name}, and starts at boot. For its log, run: {log}")
            }
            Self::Uninstall => {
                ensure!(path.exists(), "no service is installed for {}", data_dir.0.display());
                unit.systemctl(&["disable", "--now", name])?;
                std::fs::remove_file(&path)?;
                unit.systemctl(&["daemon-reload"])?;
                format!("{name} is removed. The next command starts a server in the background.")
            }
        };
        context.format.print(&json!({"unit": name, "path": path}), |_| text.clone())
    }
}
