//! `berth server`.

use std::sync::Arc;

use anyhow::{Result, anyhow};

use crate::Context;
use crate::host::{Reach, prepare_to_serve, stop_signal};
use crate::service::{Service, Settings};

#[derive(clap::Args)]
pub(crate) struct Server {
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    reach: Reach,
}

impl Server {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        prepare_to_serve()?;
        let (stop, folder) = (stop_signal()?, context.folder()?);
        folder.create()?;
        let _lock = folder.lock_for_server()?.ok_or(anyhow!("berth is already running for {}", folder.0.display()))?;
        let mut service = Service::open(self.settings, &folder, Arc::new(self.reach.upstream())).await?;
        let ready = service.serve(service.control.router(), context, &folder)?;
        stop.run_until_cancelled(service.control.reconcile()).await;
        drop(ready);
        service.close().await;
        Ok(())
    }
}
