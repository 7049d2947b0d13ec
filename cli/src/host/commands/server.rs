//! `berth server` and `berth migrate`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use berth_control::Storage;
use berth_protocol::Secret;
use berth_protocol::pool::Isolation;

use crate::Context;
use crate::host::process::{UpstreamFlags, prepare_to_serve, stop_signal};
use crate::host::service::{Service, Settings};

#[derive(clap::Args)]
pub(crate) struct Stores {
    /// Store records in this PostgreSQL database, which replicas can share. To give a password,
    /// use the variable or PGPASSWORD
    #[arg(
        long,
        value_name = "URL",
        env = "BERTH_DATABASE_URL",
        hide_env_values = true,
        requires = "blob_url"
    )]
    database_url: Option<String>,
    /// Store layers at s3://BUCKET[/PREFIX] or file:///FOLDER.
    /// S3 is configured by the AWS_ variables
    #[arg(long, value_name = "URL", env = "BERTH_BLOB_URL")]
    blob_url: Option<url::Url>,
    /// The file with the key that encrypts stored secrets. Every replica needs the same key
    /// [default: control/sealing.key in the data folder]
    #[arg(long, value_name = "FILE", env = "BERTH_SEALING_KEY_FILE")]
    sealing_key_file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Server {
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    stores: Stores,
    /// The isolation of the pool named default: container, microvm or sidecar [default: the same
    /// as last time, or container]
    #[arg(long)]
    isolation: Option<Isolation>,
    #[command(flatten)]
    upstream: UpstreamFlags,
}

impl Server {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        prepare_to_serve()?;
        let stop = stop_signal()?;
        let data_dir = context.data_dir()?;
        data_dir.create()?;
        let _lock = data_dir.lock_for_server()?.ok_or_else(|| {
            failure!(
                ServerRunning,
                "berth is already running for {}. Stop it with: berth down",
                data_dir.0.display()
            )
        })?;
        let Stores { database_url, blob_url, sealing_key_file: sealing_key } = self.stores;
        let database_url = database_url.map(Secret::new);
        let storage = Storage { folder: data_dir.control(), database_url, blob_url, sealing_key };
        let mut service =
            Service::open(self.settings, &data_dir, storage, Arc::new(self.upstream.build()))
                .await?;
        service.control.built_in_isolation(self.isolation).await?;
        let ready = service.serve(service.control.router(), &data_dir)?;
        service.print_ready(context.format, &data_dir)?;
        stop.run_until_cancelled(service.control.reconcile()).await;
        drop(ready);
        service.close().await;
        Ok(())
    }
}

impl Stores {
    pub(crate) async fn migrate(self, context: &Context) -> Result<()> {
        let (Some(database_url), Some(blob_url)) = (self.database_url, self.blob_url) else {
            fail!(
                InvalidArguments,
                "there is nowhere to copy the data to. Give --database-url and --blob-url"
            );
        };
        let data_dir = context.data_dir()?;
        let running = failure!(
            ServerRunning,
            "cannot migrate while berth is running for {}. Stop it with: berth down",
            data_dir.0.display()
        );
        let _lock = data_dir.lock_for_server()?.ok_or(running)?;
        let from = Storage {
            sealing_key: self.sealing_key_file,
            ..Storage::in_folder(data_dir.control())
        };
        let copied = berth_control::migrate(&from, Secret::new(database_url), blob_url).await?;
        context.format.print(&copied, |copied| {
            format!(
                "Copied {} records and {} layers. Start each `berth server` with the same two \
                 URLs, and with a copy of {} as its --sealing-key-file.",
                copied.records,
                copied.layers,
                copied.sealing_key.display()
            )
        })
    }
}
