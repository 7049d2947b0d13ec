//! Environments: what a session starts from, and what it may reach.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::credential::Credential;
use crate::variables::{self, Variables};
use crate::{EnvironmentId, Host, HostRule, Invalid, PoolId, UserId, clean_text, limits};

pub const MAX_IDLE_TIMEOUT_SECS: u64 = 7 * 86_400;

keywords!(AgentKind, "an agent" {
    Claude = "claude",
    Shell = "shell",
});

keywords!(NetworkLevel, "a network level" {
    None = "none",
    Trusted = "trusted",
    Full = "full",
    Custom = "custom",
});

keywords!(
    /// Which TLS connections the proxy terminates.
    Inspect, "an inspection mode" {
    /// Those that get a credential or git rules.
    Needed = "needed",
    All = "all",
});

/// An environment's configuration. Only `name` is required.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EnvironmentSpec {
    pub name: String,
    pub image: String,
    pub agent: AgentKind,
    pub network: NetworkLevel,
    /// Hosts that `custom` allows, or that `trusted` allows beyond its list.
    pub allow: Vec<HostRule>,
    /// Whether `custom` also allows the trusted list.
    pub include_trusted: bool,
    pub inspect: Inspect,
    /// Whether, below `full`, the agent may ask the model's servers to fetch for it.
    pub allow_model_fetch: bool,
    /// Branches that a session may push besides its own. `*` stands for any characters.
    pub push_branches: Vec<String>,
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub variables: Variables,
    pub setup_script: Option<String>,
    /// Paths or globs in the repositories. The snapshot is rebuilt when their content changes.
    pub cache_key_files: Vec<String>,
    /// The time that each of checkout, the setup script and the start script may take.
    pub setup_timeout_secs: u64,
    /// Whether the setup script writes only to `/workspace` and `/root`. In a sidecar pod, only
    /// then is it cached.
    pub setup_in_volumes: bool,
    pub start_script: Option<String>,
    /// How long a session may be idle before it is suspended.
    pub idle_timeout_secs: u64,
    /// Whether commits get a trailer that links to their session.
    pub commit_trailer: bool,
    /// How many commits of each branch a checkout has. All of them when absent.
    #[schema(value_type = Option<u32>, minimum = 1)]
    pub clone_depth: Option<std::num::NonZeroU32>,
    pub cpus: f64,
    pub memory_bytes: u64,
    /// The most that a sandbox may write. When absent, a third of the runner's disk and at most
    /// 100 GiB.
    pub disk_bytes: Option<u64>,
    /// Whether every user may start sessions in it.
    pub shared: bool,
    /// The id of the pool whose runners take its sessions. A pool's name is accepted too. The
    /// built-in pool when absent.
    pub pool: Option<String>,
    /// It goes up with each change. A write that carries an older one is refused with 409.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
}

impl Default for EnvironmentSpec {
    fn default() -> Self {
        Self {
            name: String::new(),
            image: crate::image::DEFAULT_IMAGE.into(),
            agent: AgentKind::Claude,
            network: NetworkLevel::Trusted,
            allow: Vec::new(),
            include_trusted: false,
            inspect: Inspect::Needed,
            allow_model_fetch: false,
            push_branches: Vec::new(),
            variables: Variables::new(),
            setup_script: None,
            cache_key_files: Vec::new(),
            setup_timeout_secs: 30 * 60,
            setup_in_volumes: false,
            start_script: None,
            idle_timeout_secs: 30 * 60,
            commit_trailer: true,
            clone_depth: None,
            cpus: 4.0,
            memory_bytes: 16 << 30,
            disk_bytes: None,
            shared: false,
            pool: None,
            version: None,
        }
    }
}

impl EnvironmentSpec {
    pub fn uses_trusted_list(&self) -> bool {
        self.network == NetworkLevel::Trusted
            || (self.network == NetworkLevel::Custom && self.include_trusted)
    }

    pub fn pool_id(&self) -> PoolId {
        self.pool.as_ref().and_then(|id| id.parse().ok()).unwrap_or_else(PoolId::built_in)
    }

    /// Checks every field, and gives equal configurations one form.
    pub fn normalised(mut self) -> Result<Self, Invalid> {
        let require =
            |holds: bool, message: &str| if holds { Ok(()) } else { Err(Invalid::new(message)) };
        limits::check_name("an environment", &self.name)?;
        let is_like_id =
            ["env_", "ccpool_"].iter().any(|prefix| self.name.to_lowercase().starts_with(prefix));
        require(!is_like_id, "an environment's name cannot start with env_ or ccpool_, as ids do")?;
        limits::check_name("an image", &self.image)?;
        self.image = self.image.to_lowercase();
        require(
            self.allow.len() <= limits::HOST_RULES,
            "there are more than the limit of 10,000 host rules",
        )?;
        self.allow.sort();
        self.allow.dedup();
        check_branch_patterns(&self.push_branches)?;
        variables::validate(&self.variables)?;
        self.setup_script = clean_script("the setup script", self.setup_script)?;
        self.start_script = clean_script("the start script", self.start_script)?;
        require(
            self.cache_key_files.len() <= 100,
            "there are more than the limit of 100 cache key files",
        )?;
        for path in &self.cache_key_files {
            let outside = path.starts_with('/') || path.split('/').any(|segment| segment == "..");
            if outside || !(1..=1024).contains(&path.len()) || path.contains(char::is_control) {
                return Err(Invalid::new(format!(
                    "the cache key file {path:?} must be a path inside the repository, such as package-lock.json"
                )));
            }
        }
        require(
            (1..=7200).contains(&self.setup_timeout_secs),
            "the setup timeout must be from 1 second to 2 hours",
        )?;
        require(
            (1..=MAX_IDLE_TIMEOUT_SECS).contains(&self.idle_timeout_secs),
            "the idle timeout must be from 1 second to 168 hours",
        )?;
        require((0.01..=4096.0).contains(&self.cpus), "cpus must be from 0.01 to 4096")?;
        require(
            (16 << 20..1 << 50).contains(&self.memory_bytes),
            "memory must be from 16MiB to 1PiB, such as 4GiB",
        )?;
        let disk = self.disk_bytes.is_none_or(|bytes| (16 << 20..1 << 44).contains(&bytes));
        require(disk, "disk must be from 16MiB to 16TiB, such as 30GiB")?;
        Ok(self)
    }
}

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
            Err(Invalid::new("there are more than the limit of 100 branch patterns"))
        }
        None => Ok(()),
    }
}

/// A script as bash needs it. A blank one is no script.
pub fn clean_script(what: &str, script: Option<String>) -> Result<Option<String>, Invalid> {
    let Some(script) = script.map(|text| clean_text(&text)).filter(|text| !text.trim().is_empty())
    else {
        return Ok(None);
    };
    limits::check_size(what, script.len(), limits::SCRIPT_BYTES)?;
    if script.contains('\0') {
        return Err(Invalid::new(format!("{what} holds NUL characters: save it as UTF-8 text")));
    }
    Ok(Some(script))
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Environment {
    pub id: EnvironmentId,
    pub owner_id: UserId,
    #[serde(flatten)]
    pub spec: EnvironmentSpec,
    /// Whether the caller's sessions use it when they name no environment.
    pub default: bool,
    pub archived: bool,
    /// Absent in a list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used_by: Option<UsedBy>,
    pub created_at: Timestamp,
}

/// The routines that run in an environment.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct UsedBy {
    /// The names of the caller's own.
    pub routines: Vec<String>,
    /// The others are private, so they are only counted.
    pub other_users_routines: u64,
}

impl UsedBy {
    /// Nothing if there are none.
    pub fn describe(&self) -> Option<String> {
        let own = (!self.routines.is_empty())
            .then(|| format!("your routine(s) {}", self.routines.join(", ")));
        let others = (self.other_users_routines > 0)
            .then(|| format!("{} routine(s) of other users", self.other_users_routines));
        own.into_iter().chain(others).reduce(|own, others| format!("{own} and {others}"))
    }

    /// Who can move them to another environment, and how.
    pub fn advice(&self) -> &'static str {
        match self.other_users_routines {
            0 => "Move each with: berth routine update NAME -e OTHER",
            _ => "Only its own user can move a routine, with: berth routine update NAME -e OTHER",
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct EnvironmentDetail {
    #[serde(flatten)]
    pub environment: Environment,
    pub credentials: Vec<Credential>,
    /// The caller's snapshots that have not expired, newest first.
    pub snapshots: Vec<SnapshotSummary>,
    /// Present when the environment's network includes the trusted list.
    pub trusted: Option<TrustedHosts>,
    /// The disk limit that applies without `disk_bytes`. Present for the built-in runner, whose
    /// disk the server knows.
    #[serde(default)]
    pub default_disk_bytes: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SnapshotSummary {
    pub bytes: u64,
    pub created_at: Timestamp,
}

/// The three lists that make up `trusted`.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TrustedHosts {
    pub built_in: Vec<HostRule>,
    /// Where the images' package managers went when they were probed.
    pub registries: Vec<Host>,
    pub operator: Vec<HostRule>,
}

keywords!(Change, "a change" {
    Created = "created",
    Updated = "updated",
    Unchanged = "unchanged",
});

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Applied {
    /// An environment's or a routine's.
    pub id: String,
    pub name: String,
    pub change: Change,
    /// The settings that change. Only a preview has those of something new, compared with the
    /// defaults, and the values of variables, scripts and prompts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<SettingChange>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SettingChange {
    /// The name of its field in the API.
    pub name: String,
    pub from: serde_json::Value,
    pub to: serde_json::Value,
}

/// A destination that an environment's sessions were refused, and that a rule would open.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RefusedHost {
    pub host: HostRule,
    pub count: u64,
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
    fn each_limit_is_named_when_passed_and_allowed_when_met() {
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
    fn an_environment_reads_back_from_its_json() {
        let environment = Environment {
            id: EnvironmentId::generate(),
            owner_id: UserId::generate(),
            spec: spec(),
            default: true,
            archived: false,
            used_by: None,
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
