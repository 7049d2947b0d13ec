//! `berth server` and `berth migrate`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use berth_control::Storage;
use berth_protocol::Secret;
use berth_protocol::pool::Isolation;

use crate::Context;
use crate::host::process::{Reach, prepare_to_serve, stop_signal};
use crate::host::service::{Service, Settings};

#[derive(clap::Args)]
pub(crate) struct Stores {
    /// Keep records in PostgreSQL, which replicas can share. Give its password in the variable, or
    /// in PGPASSWORD
    #[arg(
        long,
        value_name = "URL",
        env = "BERTH_DATABASE_URL",
        hide_env_values = true,
        requires = "blob_url"
    )]
    database_url: Option<String>,
    /// Keep layers at s3://BUCKET[/PREFIX], reached as the AWS_ variables say, or at file:///FOLDER
    #[arg(long, value_name = "URL", env = "BERTH_BLOB_URL")]
    blob_url: Option<url::Url>,
    /// The key to the stored secrets, which every replica needs [default: control/sealing.key in
    /// the data folder]
    #[arg(long, value_name = "FILE", env = "BERTH_SEALING_KEY_FILE")]
    sealing_key_file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Server {
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    stores: Stores,
    /// The isolation of the pool named default: container, microvm or sidecar [default: as before,
    /// at first container]
    #[arg(long)]
    isolation: Option<Isolation>,
    #[command(flatten)]
    reach: Reach,
}

impl Server {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        prepare_to_serve()?;
        let (stop, folder) = (stop_signal()?, context.folder()?);
        folder.create()?;
        let _lock = folder
            .lock_for_server()?
            .ok_or(anyhow!("berth is already running for {}", folder.0.display()))?;
        let Stores { database_url, blob_url, sealing_key_file: sealing_key } = self.stores;
        let database_url = database_url.map(Secret::new);
        let storage = Storage { folder: folder.control(), database_url, blob_url, sealing_key };
        let mut service =
            Service::open(self.settings, &folder, storage, Arc::new(self.reach.upstream())).await?;
        service.control.built_in_isolation(self.isolation).await?;
        let ready = service.serve(service.control.router(), context, &folder)?;
        stop.run_until_cancelled(service.control.reconcile()).await;
        drop(ready);
        service.close().await;
        Ok(())
    }
}

impl Stores {
    pub(crate) async fn migrate(self, context: &Context) -> Result<()> {
        let (Some(database_url), Some(blob_url)) = (self.database_url, self.blob_url) else {
            bail!("say where the data is to go, with --database-url and --blob-url");
        };
        let folder = context.folder()?;
        let running =
            anyhow!("berth is running for {}. Stop it with: berth down", folder.0.display());
        let _lock = folder.lock_for_server()?.ok_or(running)?;
        let from =
            Storage { sealing_key: self.sealing_key_file, ..Storage::in_folder(folder.control()) };
        let moved = berth_control::migrate(&from, Secret::new(database_url), blob_url).await?;
        context.format.print(&moved, |moved| {
            format!(
                "{} records and {} layers are copied. Start each `berth server` with the same two URLs, and with a copy of \
                 {} as its --sealing-key-file.",
                moved.records,
                moved.layers,
                moved.sealing_key.display()
            )
        })
    }
}
