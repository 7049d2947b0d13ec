//! `berth self-hosted-runner setup`.

use std::io::{IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use berth_protocol::pool::{Isolation, NewPool};
use serde_json::json;

use crate::Context;

#[derive(clap::Args)]
pub(super) struct Setup {
    /// A name for the new pool. On a terminal, berth asks for the name and the isolation if you
    /// leave them out
    #[arg(long)]
    name: Option<String>,
    /// How sessions are isolated: process, container or microvm [default: process]
    #[arg(long)]
    isolation: Option<Isolation>,
    /// The folder to write the secret and the cheat sheet to
    #[arg(long, value_name = "DIR", default_value = "runner-setup")]
    folder: PathBuf,
}

impl Setup {
    pub(super) async fn execute(self, context: &Context) -> Result<()> {
        let folder = std::path::absolute(&self.folder)?;
        let can_ask = std::io::stdin().is_terminal();
        let secret_file = folder.join("environment-secret");
        require!(
            !secret_file.exists(),
            FileExists,
            "{} exists already. Choose another --folder",
            secret_file.display()
        );
        std::fs::create_dir_all(&folder)
            .and_then(|()| tempfile::tempfile_in(&folder))
            .with_context(|| failure!(LocalError, "cannot write in {}", folder.display()))?;
        let name = match self.name {
            None if can_ask => {
                dialoguer::Input::new().with_prompt("The pool's name").interact_text()?
            }
            name => name
                .with_context(|| failure!(InvalidArguments, "give the pool's name with --name"))?,
        };
        let choices = [
            "process: plain processes on the runner's host",
            "container: sandboxes, with an allowlist and snapshots",
        ];
        let isolation = match self.isolation {
            None if can_ask => [Isolation::Process, Isolation::Container][dialoguer::Select::new()
                .with_prompt("Isolation")
                .items(choices)
                .default(0)
                .interact()?],
            isolation => isolation.unwrap_or(Isolation::Process),
        };

        require!(
            isolation != Isolation::Sidecar,
            InvalidArguments,
            "setup does not support --isolation sidecar, because only an orchestrator starts \
             sidecar pods. Create the pool with: berth pool create NAME --isolation sidecar"
        );
        let client = context.client().await?;
        let created = client.create_pool(&NewPool { name, isolation: Some(isolation) }).await?;
        let mut file =
            std::fs::File::options().write(true).create_new(true).mode(0o600).open(&secret_file)?;
        writeln!(file, "{}", created.pool_secret.expose())?;

        let quoted = |name: &str| {
            format!("'{}'", folder.join(name).to_string_lossy().replace('\'', r"'\''"))
        };
        let dir_flag = if isolation == Isolation::Process {
            "--base-dir".into()
        } else {
            format!("--isolation {isolation} --data-dir")
        };
        let flags = format!(
            "--api-url {} --environment-secret-file {} {dir_flag} {}",
            client.url(),
            quoted("environment-secret"),
            quoted("work")
        );
        let id = &created.pool.pool_id;
        let start = format!("berth self-hosted-runner {flags}");
        let sheet = [
            (
                "Start a runner. It exits when its session ends or is suspended, so run it under \
                 a supervisor that restarts it",
                start.clone(),
            ),
            ("Check it", format!("berth self-hosted-runner doctor {flags}")),
            ("Send it a session", format!("berth run --environment {id} --agent shell hostname")),
            ("See the pool's runners, queue and secrets", format!("berth pool show {id}")),
            (
                "Replace the secret",
                format!("berth pool rotate {id}\n    berth pool revoke {id} {}", created.secret_id),
            ),
        ];
        let sheet: String =
            sheet.map(|(purpose, command)| format!("\n{purpose}:\n\n    {command}\n")).concat();
        std::fs::write(
            folder.join("CHEAT-SHEET.md"),
            format!("# The pool {}\n{sheet}", created.pool.name),
        )?;
        context.format.print(
            &json!({"pool": created.pool, "secret_file": secret_file, "command": start}),
            |_| {
                format!(
                    "The pool {id} is created. Its secret and a cheat sheet are in {}.\n{sheet}",
                    folder.display()
                )
            },
        )
    }
}
