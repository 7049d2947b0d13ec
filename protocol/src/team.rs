//! The settings that owners choose for everyone, and the audit log.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::environment::NetworkLevel;
use crate::{HostRule, UserId};

/// The settings that apply to all users.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Team {
    /// The name or id of a shared environment, for users who have not chosen a default.
    pub default_environment: Option<String>,
    pub ceilings: Ceilings,
    /// Increases with each change. A write that carries an older version fails with 409.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
}

/// Upper limits on the settings of members' own environments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Ceilings {
    /// The widest network level allowed, in the order `none`, `trusted`, `custom`, `full`. Below
    /// `custom`, members cannot add hosts or credentials.
    pub network: Option<NetworkLevel>,
    /// Hosts that no rule, credential or repository can allow. An entry without a port covers
    /// every port.
    pub denied_hosts: Vec<HostRule>,
    /// The allowed images. An empty list allows all.
    pub images: Vec<String>,
    pub cpus: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub disk_bytes: Option<u64>,
}

/// One request in the audit log.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    /// The entry's id. Ids sort by time.
    pub id: String,
    pub time: Timestamp,
    pub user_id: UserId,
    /// The user's email address.
    pub user: String,
    /// How the request was authenticated: the id of a token, the id of the routine that was fired,
    /// or `oidc`.
    pub via: String,
    /// The method and the route, as they appear in `/openapi.json`.
    pub action: String,
    /// The path that was requested.
    pub path: String,
    /// The response's HTTP status. Absent if the request was cut off, in which case it may or may
    /// not have taken effect.
    pub status: Option<u16>,
    /// What the request created or set. It never includes a secret, a prompt, a script or a
    /// variable's value.
    pub detail: serde_json::Value,
}

/// The result of replacing the key that encrypts stored secrets.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct KeyRotation {
    /// The first eight digits of the new key's SHA-256.
    pub key_id: String,
    /// How many secrets were encrypted again with the new key.
    pub resealed: u64,
}
