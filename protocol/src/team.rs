//! The settings that owners choose for everyone, and the audit log.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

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
    /// Whether Docker is forbidden.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deny_docker: bool,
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
    /// The entry as a sentence, for people. Its wording may change.
    #[serde(default)]
    #[schema(required)]
    pub summary: String,
    /// The settings that the request changed, with the same omissions as `detail`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<AuditChange>,
    /// The names that the ids in `path` and `changes` had at the time.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub names: BTreeMap<String, String>,
}

/// One setting that a request changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AuditChange {
    /// The setting's path, such as `ceilings.cpus`.
    pub setting: String,
    pub from: serde_json::Value,
    pub to: serde_json::Value,
}

/// Selects entries of the audit log.
#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
pub struct AuditFilter {
    pub since: Option<Timestamp>,
    /// The id of the last entry that the caller has.
    pub after: Option<String>,
    /// Only the entries before the one with this id. With `latest`, this gives the next page.
    pub before: Option<String>,
    /// Whether to return the latest 100 entries instead, newest first.
    #[serde(default)]
    pub latest: bool,
    /// Only the requests of the user with this id or address.
    pub user: Option<String>,
    /// Only the entries with all of these words, in any letter case, in `summary`, `action`,
    /// `path`, `via` or `detail`.
    pub search: Option<String>,
    /// Only the requests that were refused or failed.
    #[serde(default)]
    pub failed: bool,
}

/// The result of replacing the key that encrypts stored secrets.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct KeyRotation {
    /// The first eight digits of the new key's SHA-256.
    pub key_id: String,
    /// How many secrets were encrypted again with the new key.
    pub resealed: u64,
}
