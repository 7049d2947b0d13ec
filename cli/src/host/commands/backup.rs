//! `berth backup` and `berth restore`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, ensure};
use serde_json::json;

use crate::Context;
use crate::output::size;

#[derive(clap::Args)]
pub(crate) struct Archive {
    /// The backup, which is a tar. It holds the key to the stored secrets
    file: PathBuf,
}

impl Archive {
    /// The file appears under its name only when it is whole.
    pub(crate) async fn back_up(self, context: &Context) -> Result<()> {
        let (path, cannot) =
            (std::path::absolute(&self.file)?, || format!("cannot write {}", self.file.display()));
        ensure!(!path.exists(), "{} exists already. Choose another name", self.file.display());
        let partial = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new("/")))
            .with_context(cannot)?;
        berth_control::back_up(&context.folder()?.control(), partial.as_file()).await?;
        partial.as_file().sync_all().with_context(cannot)?;
        let bytes = partial.persist_noclobber(&path).with_context(cannot)?.metadata()?.len();
        context.format.print(&json!({"file": path, "bytes": bytes}), |_| {
            format!(
                "{} is written ({}). Keep it as you would the secrets in it.",
                path.display(),
                size(bytes)
            )
        })
    }

    pub(crate) async fn restore(self, context: &Context) -> Result<()> {
        let backup = File::open(&self.file)
            .with_context(|| format!("cannot read {}", self.file.display()))?;
        let folder = context.folder()?;
        folder.create()?;
        let _lock = folder
            .lock_for_server()?
            .ok_or(anyhow!("berth is running for {}", folder.0.display()))?;
        berth_control::restore(&folder.control(), backup).await?;
        context.format.print(&json!({"data_dir": folder.0}), |_| {
            format!("The backup is restored in {}.", folder.0.display())
        })
    }
}
