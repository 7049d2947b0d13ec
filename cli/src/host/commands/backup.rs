//! `berth backup` and `berth restore`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use serde_json::json;

use crate::Context;
use crate::output::size;

#[derive(clap::Args)]
pub(crate) struct Archive {
    /// The backup file, a tar archive. It contains the key that decrypts the stored secrets
    file: PathBuf,
}

impl Archive {
    /// The file gets its name only once it is complete.
    pub(crate) async fn back_up(self, context: &Context) -> Result<()> {
        let path = std::path::absolute(&self.file)?;
        let cannot_write = || format!("cannot write {}", self.file.display());
        require!(
            !path.exists(),
            FileExists,
            "{} exists already. Choose another name",
            self.file.display()
        );
        let partial = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new("/")))
            .with_context(cannot_write)?;
        berth_control::back_up(&context.data_dir()?.control(), partial.as_file()).await?;
        partial.as_file().sync_all().with_context(cannot_write)?;
        let bytes = partial.persist_noclobber(&path).with_context(cannot_write)?.metadata()?.len();
        context.format.print(&json!({"file": path, "bytes": bytes}), |_| {
            format!(
                "The backup is in {} ({}). It contains your secrets, so store it safely.",
                path.display(),
                size(bytes)
            )
        })
    }

    pub(crate) async fn restore(self, context: &Context) -> Result<()> {
        let backup = File::open(&self.file)
            .with_context(|| failure!(FileUnreadable, "cannot read {}", self.file.display()))?;
        let data_dir = context.data_dir()?;
        data_dir.create()?;
        let _lock = data_dir.lock_for_server()?.ok_or_else(|| {
            failure!(
                ServerRunning,
                "cannot restore while berth is running for {}. Stop it with: berth down",
                data_dir.0.display()
            )
        })?;
        berth_control::restore(&data_dir.control(), backup).await?;
        context.format.print(&json!({"data_dir": data_dir.0}), |_| {
            format!("The backup is restored in {}.", data_dir.0.display())
        })
    }
}
