//! Converts images from files and registries to berth's layers. This runs on the user's machine,
//! or in a sandbox that builds a dev container.

mod archive;
mod docker_login;
mod folder;
mod registry;

use std::io::Seek;
use std::path::Path;

use berth_protocol::image::ImageContent;
use berth_protocol::variables::Variables;
use oci_client::manifest::ImageIndexEntry;

pub use archive::import_image;
pub use folder::import_folder;
pub use registry::{RegistryAccess, pull_image};

use crate::error::{Result, Step};
use crate::layer::{self, Ownership, PackedLayer, UnpackTarget};

/// An image that is ready to be uploaded.
pub struct LocalImage {
    /// The lowest comes first.
    pub layers: Vec<PackedLayer>,
    variables: Variables,
    /// The OCI image configuration, as JSON. It is empty for a plain root filesystem.
    pub config: Vec<u8>,
}

impl LocalImage {
    /// The description of the image that the server stores.
    pub fn content(&self) -> ImageContent {
        let layers = self.layers.iter().map(|packed| packed.layer).collect();
        ImageContent { layers, variables: self.variables.clone(), registries: Vec::new() }
    }

    /// Unpacks all the layers into one folder.
    pub fn unpack(self, into: &Path) -> Result<()> {
        self.layers.into_iter().try_for_each(|mut packed| {
            packed.file.rewind().step("open a layer")?;
            let (digest, target) = (packed.layer.digest, UnpackTarget::EarlierLayers);
            layer::unpack(&packed.file, digest, into, Ownership::Plain, target).map(drop)
        })
    }
}

/// The variables in an OCI image configuration. Its user and entry point do not apply to a sandbox.
fn parse_variables(config: &[u8]) -> Result<Variables> {
    let config: serde_json::Value =
        serde_json::from_slice(config).step("read the image's configuration")?;
    let entries = config["config"]["Env"].as_array().into_iter().flatten();
    Ok(entries
        .filter_map(|entry| entry.as_str()?.split_once('='))
        .map(|(key, value)| (key.into(), value.into()))
        .collect())
}

/// The manifest for Linux on this machine's architecture.
fn choose_platform(manifests: &[ImageIndexEntry]) -> Option<String> {
    let for_linux = manifests.iter().find(|entry| {
        entry.platform.as_ref().is_none_or(|platform| {
            platform.os.to_string() == "linux" && platform.architecture == Default::default()
        })
    });
    for_linux.map(|entry| entry.digest.clone())
}
