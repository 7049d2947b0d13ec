//! Environments: what a session starts from, and what it may reach.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use crate::agent_kind::AgentKind;
use crate::credential::Credential;
use crate::team::Ceilings;
use crate::variables::{self, Variables};
use crate::{AtField, EnvironmentId, Host, HostRule, Invalid, PoolId, UserId, clean_text, limits};

/// The longest idle timeout: seven days.
pub const MAX_IDLE_TIMEOUT_SECS: u64 = 7 * 86_400;

/// The longest command for `check`.
pub const MAX_CHECK_BYTES: usize = 16 << 10;

keywords!(
    /// Which hosts a session may reach.
    NetworkLevel, "a network level" {
    None = "none",
    Trusted = "trusted",
    Full = "full",
    Custom = "custom",
});

keywords!(
    /// Which TLS connections the proxy terminates and inspects.
    Inspect, "an inspection mode" {
    /// Only those that get a credential, or that git rules apply to.
    Needed = "needed",
    All = "all",
});

/// An environment's configuration. Only `name` is required.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EnvironmentSpec {
    pub name: String,
    /// The name of the image that sandboxes start from.
    pub image: String,
    /// Sessions use the first repository's dev container. This is the path of its
    /// `devcontainer.json`, or of a folder to look for one in. `.` is the repository's root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub devcontainer: Option<String>,
    /// The agent for sessions that do not choose one.
    pub agent: AgentKind,
    pub network: NetworkLevel,
    /// The allowed hosts. With the network level `trusted`, they are added to the trusted list.
    pub allow: Vec<HostRule>,
    /// Whether the network level `custom` also allows the trusted list.
    pub include_trusted: bool,
    pub inspect: Inspect,
    /// Whether the agent may ask the model's servers to fetch URLs for it, at network levels below
    /// `full`.
    pub allow_model_fetch: bool,
    /// Patterns for branches that a session may push besides its own. `*` matches any characters.
    pub push_branches: Vec<String>,
    /// The connectors that its sessions get, by name. Each user's own are used.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub connectors: Vec<String>,
    /// Environment variables for the sandbox.
    #[schema(value_type = BTreeMap<String, String>)]
    pub variables: Variables,
    /// A bash script that runs after checkout. Its result is cached as a snapshot.
    pub setup_script: Option<String>,
    /// Paths or globs in the repositories. The snapshot is rebuilt when their content changes.
    pub cache_key_files: Vec<String>,
    /// The timeout for checkout, for the setup script and for the start script, each counted
    /// separately.
    pub setup_timeout_secs: u64,
    /// Set this if the setup script writes only to `/workspace` and `/root`. A sidecar pod caches
    /// the script's result only if this is set.
    pub setup_in_volumes: bool,
    /// A bash script that runs each time a sandbox starts.
    pub start_script: Option<String>,
    /// The shell command that runs the first repository's tests. The agent is told of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// Set this to install nothing when there is no setup script. Otherwise berth detects each
    /// repository's toolchains and dependencies, and installs those.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skip_detection: bool,
    /// How long a session may be idle before it is suspended.
    pub idle_timeout_secs: u64,
    /// Whether commits get a trailer that links to their session.
    pub commit_trailer: bool,
    /// How many commits of each branch to clone. The default is the whole history.
    #[schema(value_type = Option<u32>, minimum = 1)]
    pub clone_depth: Option<std::num::NonZeroU32>,
    /// The sandbox's CPU limit, in cores.
    pub cpus: f64,
    /// The sandbox's memory limit.
    pub memory_bytes: u64,
    /// The sandbox's disk limit. The default is a third of the runner's disk, up to 100 GiB.
    pub disk_bytes: Option<u64>,
    /// Whether sessions can run Docker. In a container, that lets them use more of the host's
    /// kernel.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub docker: bool,
    /// Whether every user may start sessions in this environment.
    pub shared: bool,
    /// The id or name of the pool that runs its sessions. The default is the built-in pool.
    pub pool: Option<String>,
    /// Increases with each change. A write that carries an older version fails with 409.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
}

impl Default for EnvironmentSpec {
    fn default() -> Self {
        Self {
            name: String::new(),
            image: crate::image::DEFAULT_IMAGE.into(),
            devcontainer: None,
            agent: AgentKind::Claude,
            network: NetworkLevel::Trusted,
            allow: Vec::new(),
            include_trusted: false,
            inspect: Inspect::Needed,
            allow_model_fetch: false,
            push_branches: Vec::new(),
            connectors: Vec::new(),
            variables: Variables::new(),
            setup_script: None,
            cache_key_files: Vec::new(),
            setup_timeout_secs: 30 * 60,
            setup_in_volumes: false,
            start_script: None,
            check: None,
            skip_detection: false,
            idle_timeout_secs: 30 * 60,
            commit_trailer: true,
            clone_depth: None,
            cpus: 4.0,
            memory_bytes: 16 << 30,
            disk_bytes: None,
            docker: false,
            shared: false,
            pool: None,
            version: None,
        }
    }
}

impl EnvironmentSpec {
    /// Whether sessions may reach the hosts on the trusted list.
    pub fn uses_trusted_list(&self) -> bool {
        self.network == NetworkLevel::Trusted
            || (self.network == NetworkLevel::Custom && self.include_trusted)
    }

    /// Whether the setup comes from what berth detects in a session's repositories.
    pub fn detects_setup(&self) -> bool {
        !self.skip_detection
            && self.setup_script.is_none()
            && self.devcontainer.is_none()
            && self.network != NetworkLevel::None
    }

    /// The pool that runs its sessions. The server must already have replaced a pool's name with
    /// its id.
    pub fn pool_id(&self) -> PoolId {
        self.pool.as_ref().and_then(|id| id.parse().ok()).unwrap_or_else(PoolId::built_in)
    }

    /// Validates every field, and returns a canonical form so that equal configurations compare
    /// equal.
    pub fn normalised(mut self) -> Result<Self, Invalid> {
        let require = |is_ok: bool, message: &str| {
            if is_ok { Ok(()) } else { Err(Invalid::new(message)) }
        };
        limits::check_name("an environment", &self.name).at("name")?;
        let is_like_id =
            ["env_", "ccpool_"].iter().any(|prefix| self.name.to_lowercase().starts_with(prefix));
        require(
            !is_like_id,
            "an environment's name cannot start with env_ or ccpool_, because ids start that way",
        )
        .at("name")?;
        limits::check_name("an image", &self.image).at("image")?;
        self.image = self.image.to_lowercase();
        self.devcontainer =
            self.devcontainer.as_deref().map(devcontainer_path).transpose().at("devcontainer")?;
        require(
            self.allow.len() <= limits::MAX_HOST_RULES,
            "too many host rules: the limit is 10,000",
        )
        .at("allow")?;
        self.allow.sort();
        self.allow.dedup();
        check_branch_patterns(&self.push_branches).at("push_branches")?;
        self.connectors = crate::connector::checked_names(&self.connectors).at("connectors")?;
        variables::validate(&self.variables).at("variables")?;
        self.setup_script =
            clean_script("the setup script", self.setup_script).at("setup_script")?;
        self.start_script =
            clean_script("the start script", self.start_script).at("start_script")?;
        self.check = clean_script("the check", self.check).at("check")?.map(|it| it.trim().into());
        let check_bytes = self.check.as_ref().map_or(0, String::len);
        limits::check_size("the check", check_bytes, MAX_CHECK_BYTES).at("check")?;
        require(self.cache_key_files.len() <= 100, "too many cache key files: the limit is 100")
            .at("cache_key_files")?;
        for (index, path) in self.cache_key_files.iter().enumerate() {
            let outside = path.starts_with('/') || path.split('/').any(|segment| segment == "..");
            if outside || !(1..=1024).contains(&path.len()) || path.contains(char::is_control) {
                return Err(Invalid::new(format!(
                    "the cache key file {path:?} must be a path inside the repository, such as \
                     package-lock.json"
                ))
                .at(format_args!("cache_key_files[{index}]")));
            }
        }
        require(
            (1..=7200).contains(&self.setup_timeout_secs),
            "the setup timeout must be from 1 second to 2 hours",
        )
        .at("setup_timeout_secs")?;
        require(
            (1..=MAX_IDLE_TIMEOUT_SECS).contains(&self.idle_timeout_secs),
            "the idle timeout must be from 1 second to 168 hours",
        )
        .at("idle_timeout_secs")?;
        require((0.01..=4096.0).contains(&self.cpus), "cpus must be from 0.01 to 4096")
            .at("cpus")?;
        require(
            (16 << 20..1 << 50).contains(&self.memory_bytes),
            "memory must be from 16MiB to 1PiB, such as 4GiB",
        )
        .at("memory_bytes")?;
        let is_disk_ok = self.disk_bytes.is_none_or(|bytes| (16 << 20..1 << 44).contains(&bytes));
        require(is_disk_ok, "disk must be from 16MiB to 16TiB, such as 30GiB").at("disk_bytes")?;
        Ok(self)
    }
}

/// Validates the setting `devcontainer`, and returns it without empty or `.` segments.
fn devcontainer_path(path: &str) -> Result<String, Invalid> {
    let segments: Vec<_> = path.split('/').filter(|it| !matches!(*it, "" | ".")).collect();
    let is_outside = path.starts_with('/') || segments.contains(&"..");
    if is_outside || path.len() > 1024 || path.contains(char::is_control) {
        return Err(Invalid::new(format!(
            "the dev container {path:?} must be a path inside the repository, such as \
             .devcontainer/devcontainer.json"
        )));
    }
    Ok(if segments.is_empty() { ".".into() } else { segments.join("/") })
}

/// Validates the patterns of `push_branches`.
pub fn check_branch_patterns(patterns: &[String]) -> Result<(), Invalid> {
    let is_pattern = |text: &&String| {
        (1..=255).contains(&text.len())
            && !text.starts_with("refs/")
            && !text.contains(|c: char| c.is_control() || " ~^:?[\\%".contains(c))
    };
    match patterns.iter().find(|text| !is_pattern(text)) {
        Some(bad) => {
            Err(Invalid::new(format!("{bad:?} is not a branch pattern, such as release or fix/*")))
        }
        None if patterns.len() > 100 => {
            Err(Invalid::new("too many branch patterns: the limit is 100"))
        }
        None => Ok(()),
    }
}

/// Removes a byte-order mark and CRLF line ends, and checks the size. Returns `None` for a blank
/// script. `what` names the script in errors.
pub fn clean_script(what: &str, script: Option<String>) -> Result<Option<String>, Invalid> {
    let Some(script) = script.map(|text| clean_text(&text)).filter(|text| !text.trim().is_empty())
    else {
        return Ok(None);
    };
    limits::check_size(what, script.len(), limits::MAX_SCRIPT_BYTES)?;
    if script.contains('\0') {
        return Err(Invalid::new(format!("{what} contains NUL characters: save it as UTF-8 text")));
    }
    Ok(Some(script))
}

/// A stored environment.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Environment {
    pub id: EnvironmentId,
    pub owner_id: UserId,
    #[serde(flatten)]
    pub spec: EnvironmentSpec,
    /// Whether the caller's sessions use this environment when they name none.
    pub default: bool,
    pub archived: bool,
    /// The routines that use this environment. Omitted in lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used_by: Option<UsedBy>,
    /// What sessions really get. Present if the team's ceilings apply to this environment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effective: Option<Effective>,
    pub created_at: Timestamp,
}

/// The settings that the team's ceilings can lower, as they apply to one environment.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Effective {
    pub ceilings: Ceilings,
    pub network: NetworkLevel,
    /// The rules of `allow` that no ceiling overrides.
    pub allow: Vec<HostRule>,
    pub allow_model_fetch: bool,
    pub cpus: f64,
    pub memory_bytes: u64,
    pub disk_bytes: Option<u64>,
    #[serde(default)]
    pub docker: bool,
    /// Whether the environment may name its own hosts, in `allow` or in a credential. If it may
    /// not, its credentials are not used.
    pub allows_custom_hosts: bool,
    /// Why a setting does not apply as it was saved, by the setting's name.
    pub reasons: BTreeMap<String, String>,
}

/// The routines that run in an environment.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct UsedBy {
    /// The names of the caller's routines.
    pub routines: Vec<String>,
    /// The number of other users' routines. Their names are private.
    pub other_users_routines: u64,
}

impl UsedBy {
    /// Names the routines for a message. Returns `None` if there are none.
    pub fn describe(&self) -> Option<String> {
        let callers = (!self.routines.is_empty())
            .then(|| format!("your routine(s) {}", self.routines.join(", ")));
        let others = (self.other_users_routines > 0)
            .then(|| format!("{} routine(s) of other users", self.other_users_routines));
        callers.into_iter().chain(others).reduce(|first, second| format!("{first} and {second}"))
    }

    /// Says how to move the routines to another environment.
    pub fn advice(&self) -> &'static str {
        match self.other_users_routines {
            0 => "Move each routine with: berth routine update NAME -e OTHER",
            _ => "Each routine's owner must move it, with: berth routine update NAME -e OTHER",
        }
    }
}

/// An environment with its credentials, snapshots and trusted hosts.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct EnvironmentDetail {
    #[serde(flatten)]
    pub environment: Environment,
    pub credentials: Vec<Credential>,
    /// The caller's snapshots that have not expired, newest first.
    pub snapshots: Vec<SnapshotSummary>,
    /// Present if the environment's network level includes the trusted list.
    pub trusted: Option<TrustedHosts>,
    /// The disk limit that applies if `disk_bytes` is not set. Present only for the built-in
    /// runner, because the server does not know the size of other runners' disks.
    #[serde(default)]
    pub default_disk_bytes: Option<u64>,
}

/// The size and age of a snapshot: the cached result of checkout and setup.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SnapshotSummary {
    pub bytes: u64,
    pub created_at: Timestamp,
}

/// The three parts of the trusted list.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TrustedHosts {
    /// The hosts that berth ships with.
    pub built_in: Vec<HostRule>,
    /// The package registries that were found by probing the images' package managers.
    pub registries: Vec<Host>,
    /// The hosts that the operator added.
    pub operator: Vec<HostRule>,
}

keywords!(
    /// What applying a declaration does to an environment or routine.
    Change, "a change" {
    Created = "created",
    Updated = "updated",
    Unchanged = "unchanged",
});

/// The result of applying one declared environment or routine.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Applied {
    /// The id of the environment or routine.
    pub id: String,
    pub name: String,
    pub change: Change,
    /// The settings that change. Only a preview includes the values of variables, scripts and
    /// prompts. For a new record, only a preview lists the settings, compared with the defaults.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<SettingChange>,
}

/// One setting's old and new value.
#[derive(Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SettingChange {
    /// The setting's field name in the API.
    pub name: String,
    pub from: serde_json::Value,
    pub to: serde_json::Value,
}

/// A host that was denied to an environment's sessions, and that an `allow` rule would permit.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RefusedHost {
    pub host: HostRule,
    /// How many times the host was denied.
    pub count: u64,
    /// Whether the caller may add the rule. That takes the right to change the environment, and
    /// ceilings that permit it.
    #[serde(default)]
    #[schema(required)]
    pub can_allow: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec() -> EnvironmentSpec {
        EnvironmentSpec { name: "web".into(), ..Default::default() }
    }

    #[test]
    fn a_windows_script_is_stored_as_a_clean_one() {
        let script = |text: &str| {
            EnvironmentSpec { setup_script: Some(text.into()), ..spec() }.normalised().unwrap()
        };
        assert_eq!(script("\u{feff}echo a\r\necho b\r\n"), script("echo a\necho b\n"));
        assert_eq!(script(" \r\n").setup_script, None);
    }

    #[test]
    fn a_value_at_a_limit_is_allowed_and_one_over_it_names_the_limit() {
        let rules =
            |count: usize| (0..count).map(|n| format!("h{n}.test").parse().unwrap()).collect();
        let script = |bytes: usize| Some("#".repeat(bytes));
        let variables =
            |count: usize| (0..count).map(|n| (format!("V{n:03}"), "x".repeat(1018))).collect();
        let at_limits = EnvironmentSpec {
            allow: rules(10_000),
            setup_script: script(256 << 10),
            variables: variables(256),
            ..spec()
        };
        assert!(at_limits.normalised().is_ok());
        for (spec, limit) in [
            (EnvironmentSpec { allow: rules(10_001), ..spec() }, "10,000"),
            (EnvironmentSpec { setup_script: script((256 << 10) + 1), ..spec() }, "256 KiB"),
            (EnvironmentSpec { variables: variables(257), ..spec() }, "256 KiB"),
            (EnvironmentSpec { check: script(MAX_CHECK_BYTES + 1), ..spec() }, "16 KiB"),
            (EnvironmentSpec { cpus: f64::NAN, ..spec() }, "0.01"),
            (
                EnvironmentSpec { cache_key_files: vec!["../x".into()], ..spec() },
                "inside the repository",
            ),
        ] {
            let error = spec.normalised().unwrap_err().to_string();
            assert!(error.contains(limit), "{error}");
        }
    }

    #[test]
    fn an_error_names_the_field_that_is_invalid() {
        for (json, field) in [
            (r#"{"name": "env_1"}"#, "name"),
            (r#"{"name": "a", "devcontainer": "a/../../b"}"#, "devcontainer"),
            (r#"{"name": "a", "memory_bytes": 1}"#, "memory_bytes"),
            (r#"{"name": "a", "variables": {"1A": ""}}"#, "variables.1A"),
            (r#"{"name": "a", "cache_key_files": ["a", "/b"]}"#, "cache_key_files[1]"),
        ] {
            let spec: EnvironmentSpec = serde_json::from_str(json).unwrap();
            assert_eq!(spec.normalised().unwrap_err().field(), Some(field));
        }
    }

    #[test]
    fn a_branch_pattern_is_a_branch_name_with_stars() {
        assert_eq!(check_branch_patterns(&["release".into(), "fix/*".into()]), Ok(()));
        for bad in ["", "refs/heads/main", "a b", "a:b", "a\nb"] {
            assert!(check_branch_patterns(&[bad.into()]).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn an_environment_reads_back_from_its_json() {
        let environment = Environment {
            id: EnvironmentId::generate(),
            owner_id: UserId::generate(),
            spec: spec(),
            default: true,
            archived: false,
            used_by: None,
            effective: None,
            created_at: Timestamp::UNIX_EPOCH,
        };
        let detail = EnvironmentDetail {
            environment,
            credentials: vec![],
            snapshots: vec![],
            trusted: None,
            default_disk_bytes: None,
        };
        let read: EnvironmentDetail =
            serde_json::from_str(&serde_json::to_string(&detail).unwrap()).unwrap();
        assert_eq!(read.environment.spec, spec());
    }
}
