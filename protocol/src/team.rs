//! What owners decide for everyone, and the record of what anyone has changed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::environment::NetworkLevel;
use crate::{HostRule, UserId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Team {
    /// A shared environment, for users who have chosen none. A name or an id.
    pub default_environment: Option<String>,
    pub ceilings: Ceilings,
    /// It goes up with each change. A write that carries an older one is refused with 409.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
}

/// What a member's own environment cannot pass.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Ceilings {
    /// From the narrowest: `none`, `trusted`, `custom`, `full`. Below `custom` it can add no hosts
    /// and no credentials.
    pub network: Option<NetworkLevel>,
    /// No rule, credential or repository opens these. One with no port covers every port.
    pub denied_hosts: Vec<HostRule>,
    /// Any image when empty.
    pub images: Vec<String>,
    pub cpus: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub disk_bytes: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    /// They sort by time.
    pub id: String,
    pub time: Timestamp,
    pub user_id: UserId,
    pub user: String,
    /// The id of the token, or of the routine that was fired, or `oidc`.
    pub via: String,
    /// The method and the route, as `/openapi.json` has them.
    pub action: String,
    pub path: String,
    /// The answer's. Absent if the request was cut off, and so may or may not have taken effect.
    pub status: Option<u16>,
    /// What it made or set. It holds no secret, prompt, script or variable's value.
    pub detail: serde_json::Value,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct KeyRotation {
    /// The first eight digits of the key's SHA-256.
    pub key_id: String,
    pub resealed: u64,
}
