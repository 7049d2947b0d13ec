//! Downloads. They leave the sandbox through its proxy, which decides them and adds any credential.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use berth_protocol::{Digest, Hasher};
use berth_sandbox::RegistryAccess;
use oci_client::client::ClientConfig;
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

const TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct Downloader(Runtime);

fn failure(what: &str) -> String {
    format!(
        "cannot download {what}. Check the name, that the environment allows its host (--allow), \
         and that a private one has a credential for setup. The cause"
    )
}

impl Downloader {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(Builder::new_current_thread().enable_all().build()?))
    }

    /// Unpacks an image into a new folder, and returns its OCI configuration.
    pub(crate) fn image(&self, reference: &str, into: &Path) -> Result<Value> {
        println!("Pulling {reference}");
        fs::create_dir_all(into)?;
        let scratch = into.parent().unwrap_or(into).to_owned();
        let progress = |done: usize, total: usize| println!("  layer {} of {total}", done + 1);
        let pull =
            berth_sandbox::pull_image(reference, RegistryAccess::default(), scratch, progress);
        let image = self.0.block_on(pull).with_context(|| failure(reference))?;
        let config = serde_json::from_slice(&image.config)?;
        image.unpack(into)?;
        Ok(config)
    }

    /// Returns the digest of a feature's manifest, and its archive.
    pub(crate) fn feature(&self, reference: &str) -> Result<(String, Vec<u8>)> {
        let pull = async {
            let reference: Reference = reference.parse()?;
            let client = Client::try_from(ClientConfig {
                connect_timeout: Some(TIMEOUT),
                read_timeout: Some(TIMEOUT),
                ..Default::default()
            })?;
            let (manifest, digest) =
                client.pull_image_manifest(&reference, &RegistryAuth::Anonymous).await?;
            let is_feature = manifest.config.media_type == "application/vnd.devcontainers";
            let layer = manifest.layers.first().filter(|_| is_feature);
            let mut archive = Vec::new();
            client
                .pull_blob(&reference, layer.context("it is not a feature")?, &mut archive)
                .await?;
            anyhow::Ok((digest, archive))
        };
        self.0.block_on(pull).with_context(|| failure(reference))
    }

    /// Saves a URL's content, and returns its digest.
    pub(crate) fn file(&self, url: &str, to: &Path) -> Result<Digest> {
        let save = async {
            let client = reqwest::Client::builder().user_agent("berth").read_timeout(TIMEOUT);
            let mut response = client.build()?.get(url).send().await?.error_for_status()?;
            let (mut file, mut hasher) = (File::create(to)?, Hasher::default());
            while let Some(chunk) = response.chunk().await? {
                hasher.update(&chunk);
                file.write_all(&chunk)?;
            }
            anyhow::Ok(hasher.finish())
        };
        self.0.block_on(save).with_context(|| failure(url))
    }
}
