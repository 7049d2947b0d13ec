//! The ports that listen in a sandbox, and their previews.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The most ports that a session lists.
pub const MAX_LISTED_PORTS: usize = 200;

/// A listening port, as the guest reports it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listener {
    pub port: u16,
    pub process: Option<String>,
}

/// A TCP port of a session.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Port {
    #[schema(minimum = 1, maximum = 65535)]
    pub port: u16,
    /// The preview's address. Null if the server needs `--preview-domain` and has none.
    #[schema(required)]
    pub url: Option<String>,
    /// The name of the program that listens, if it is known.
    pub process: Option<String>,
    /// Whether every user may open the preview.
    pub shared: bool,
}

/// A way into a preview for one browser.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PreviewTicket {
    /// It works once, within a minute.
    pub url: String,
}

/// A request for a [`PreviewTicket`].
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPreviewTicket {
    /// The path and query to open. The default is `/`.
    pub path: Option<String>,
}
