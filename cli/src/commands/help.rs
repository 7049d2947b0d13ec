//! `berth completions` and `berth manual`.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use crate::{Cli, Context};

#[derive(clap::Args)]
pub(crate) struct Completions {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub(crate) fn execute(self, context: &Context) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "berth", &mut script);
        let script = String::from_utf8(script)?;
        context.format.print(&json!({"script": script}), |_| script.clone())
    }
}

#[derive(clap::Args)]
pub(crate) struct Manual {
    /// Such as ~/.local/share/man/man1
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Manual {
    pub(crate) fn execute(self, context: &Context) -> Result<()> {
        let folder = &self.folder;
        let written = std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Cli::command(), folder));
        written.with_context(|| format!("cannot write to {}", folder.display()))?;
        context.format.print(&json!({"folder": folder}), |_| format!("The pages are in {}.", folder.display()))
    }
}
