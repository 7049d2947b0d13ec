//! Images: stacks of layers that sandboxes start from.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::variables::Variables;
use crate::{Digest, Host, PoolId};

/// The image that berth builds on first use, unless an owner has stored one under this name.
pub const DEFAULT_IMAGE: &str = "default";

/// An OCI layer (tar, zstd) in the blob store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Layer {
    pub digest: Digest,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ImageContent {
    /// The lowest first.
    pub layers: Vec<Layer>,
    #[serde(default)]
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub variables: Variables,
    /// The result of the last probe.
    #[serde(default)]
    pub registries: Vec<Registry>,
}

/// Where one package manager went to download a package.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Registry {
    pub tool: String,
    pub hosts: Vec<Host>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Image {
    pub name: String,
    /// The pool whose runner built it, which alone uses it. Absent if it serves every pool.
    pub pool_id: Option<PoolId>,
    #[serde(flatten)]
    pub content: ImageContent,
    pub created_at: Timestamp,
}

/// Work that ends with a probe and a stored image.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ImageBuild {
    /// The image to start from. When absent, a minimal system from the runner's own apt sources.
    pub from: Option<String>,
    /// A bash script. When absent, the image is only probed.
    pub recipe: Option<String>,
}
