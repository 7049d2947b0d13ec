//! Images: stacks of layers that sandboxes start from.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::variables::Variables;
use crate::{Digest, Host, PoolId};

/// The image that berth builds on first use, unless an owner has stored one with this name.
pub const DEFAULT_IMAGE: &str = "default";

/// An OCI layer (tar, zstd) in the blob store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Layer {
    pub digest: Digest,
    pub bytes: u64,
}

/// An image's layers and settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ImageContent {
    /// The layers, lowest first.
    pub layers: Vec<Layer>,
    /// The environment variables that the image sets.
    #[serde(default)]
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub variables: Variables,
    /// The package registries that the last probe found.
    #[serde(default)]
    pub registries: Vec<Registry>,
}

/// The hosts that one package manager contacted to download a package.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Registry {
    /// The package manager's name.
    pub tool: String,
    pub hosts: Vec<Host>,
}

/// A stored image.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Image {
    pub name: String,
    /// The pool that built the image. Only that pool uses it. Absent if every pool uses it.
    pub pool_id: Option<PoolId>,
    #[serde(flatten)]
    pub content: ImageContent,
    pub created_at: Timestamp,
}

/// A request to build an image, probe its package managers and store it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ImageBuild {
    /// The image to start from. The default is a minimal system from the runner's apt sources.
    pub from: Option<String>,
    /// A bash script to run. Without one, the image is only probed.
    pub recipe: Option<String>,
}
