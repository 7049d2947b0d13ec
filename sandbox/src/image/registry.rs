//! Pulls an image from an OCI registry.

use std::io::Seek;
use std::path::PathBuf;
use std::time::Duration;

use berth_protocol::{Host, Secret};
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use tokio::io::AsyncWriteExt;

use super::{LocalImage, choose_platform, parse_variables};
use crate::error::{Result, Step};
use crate::layer::{self, PackedLayer};
use crate::thread::blocking;

/// How to connect to a registry.
#[derive(Default)]
pub struct RegistryAccess {
    /// A user name and password.
    pub login: Option<(String, Secret)>,
    /// Whether to use HTTP. For a registry on loopback, HTTP is tried anyway if HTTPS fails.
    pub plain_http: bool,
}

/// Downloads and verifies an image. `progress` is called with the number of finished layers and the
/// total.
pub async fn pull_image(
    reference: &str,
    access: RegistryAccess,
    scratch: PathBuf,
    progress: impl Fn(usize, usize),
) -> Result<LocalImage> {
    let step = format!("pull {reference}");
    let reference: Reference = reference.parse().step(&step)?;
    let auth = access.login.map_or(RegistryAuth::Anonymous, |(user, password)| {
        RegistryAuth::Basic(user, password.expose().into())
    });
    let connect = async |protocol| {
        let client = Client::try_from(ClientConfig {
            protocol,
            platform_resolver: Some(Box::new(choose_platform)),
            connect_timeout: Some(Duration::from_secs(30)),
            read_timeout: Some(Duration::from_secs(120)),
            ..Default::default()
        })?;
        client
            .pull_manifest_and_config(&reference, &auth)
            .await
            .map(|(manifest, _, config)| (client, manifest, config))
    };
    let on_loopback = Host::parse_authority(reference.resolve_registry()).is_ok_and(|(host, _)| {
        host.name() == Some("localhost")
            || host.address().is_some_and(|address| address.is_loopback())
    });
    let protocol = if access.plain_http { ClientProtocol::Http } else { ClientProtocol::Https };
    let connected = match connect(protocol).await {
        Err(OciDistributionError::RequestError(_)) if on_loopback => {
            connect(ClientProtocol::Http).await
        }
        connected => connected,
    };
    let (client, manifest, config) = connected.step(&step)?;

    let mut layers = Vec::new();
    for descriptor in &manifest.layers {
        progress(layers.len(), manifest.layers.len());
        let mut blob =
            tokio::fs::File::from(tempfile::tempfile_in(&scratch).step("create a scratch file")?);
        client.pull_blob(&reference, descriptor, &mut blob).await.step(&step)?;
        blob.flush().await.step(&step)?;
        let mut blob = blob.into_std().await;
        let scratch = scratch.clone();
        blob.rewind().step(&step)?;
        layers.push(
            blocking(move || {
                PackedLayer::write(&scratch, |out| layer::compress_archive(blob, out))
            })
            .await?,
        );
    }
    Ok(LocalImage { layers, variables: parse_variables(config.as_bytes())?, config: config.into() })
}
