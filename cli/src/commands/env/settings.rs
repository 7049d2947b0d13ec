//! An environment's settings: each one's flag, its key in `berth.yaml`, and its line in `env show`.
//!
//! To add a setting, give it a field in [`Settings`], a line in [`Settings::apply_to`] and a line
//! in [`describe`]. No other file of this crate needs to change.

use std::path::{Path, PathBuf};

use anyhow::Result;
use berth_protocol::environment::{AgentKind, EnvironmentSpec, Inspect, NetworkLevel};
use berth_protocol::limits::DEFAULT_DISK;
use berth_protocol::{HostRule, variables};
use serde::Deserialize;

use crate::input::{self, Switch};
use crate::manifest::values;
use crate::output::{self, join, size};

// A field's name is its key in `berth.yaml`, and its flag unless `long` names another. Its doc
// comment is its help. A setting that is not given is `None`, or an empty list.
#[derive(Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    /// The image that sessions start from [default: default]
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
    /// Use the first repository's devcontainer.json, as it is at the session's ref. PATH is the
    /// file or its folder, within the repository. --devcontainer=false turns it off
    #[arg(long, switch(), value_name = "PATH")]
    devcontainer: Option<String>,
    /// The agent: claude, codex, gemini, opencode, shell, or one that was added [default: claude]
    #[arg(long)]
    agent: Option<AgentKind>,
    /// The network level: none, trusted, full or custom [default: trusted]
    #[arg(long, value_name = "LEVEL")]
    #[serde(deserialize_with = "network_level")]
    network: Option<NetworkLevel>,
    /// A host to allow, with --network trusted or custom. *.example.com matches its subdomains.
    /// Repeatable
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    #[serde(deserialize_with = "values::list")]
    pub(super) allow: Vec<HostRule>,
    /// At the level custom, also allow the trusted hosts
    #[arg(long, switch())]
    #[serde(deserialize_with = "values::optional")]
    pub(super) include_trusted: Option<bool>,
    /// Which TLS connections the proxy decrypts: `all`, or only those `needed` to add a credential
    /// or check a request [default: needed]
    #[arg(long, value_name = "WHICH")]
    inspect: Option<Inspect>,
    /// Allow the model's own web fetch tool, which bypasses the allowlist. --network full always
    /// allows it
    #[arg(long, switch())]
    #[serde(deserialize_with = "values::optional")]
    allow_model_fetch: Option<bool>,
    /// Let sessions push these branches as well as their own, such as fix/*. Repeatable
    #[arg(long = "push-branch", value_name = "PATTERN")]
    #[serde(deserialize_with = "values::list")]
    push_branches: Vec<String>,
    /// Give its sessions this connector. Each user's own connector of that name is used. Repeatable
    #[arg(long = "connector", value_name = "NAME", value_delimiter = ',')]
    #[serde(deserialize_with = "values::list")]
    connectors: Vec<String>,
    /// Replace all variables with those in this file, one KEY=value per line. Sessions can read
    /// them, so store secrets with `berth credential` instead
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,
    /// Set one variable, and keep the others. Repeatable
    #[arg(long = "env", value_name = "KEY=VALUE", value_parser = input::parse_variable)]
    #[serde(deserialize_with = "values::variables")]
    variables: Vec<(String, String)>,
    /// A bash script that installs tools and dependencies. Its result is cached as a snapshot
    #[arg(long = "setup-script", value_name = "FILE")]
    setup_script_file: Option<PathBuf>,
    /// The script's text, which only `berth.yaml` can give.
    #[arg(skip)]
    setup_script: Option<String>,
    /// Rebuild the snapshot when this path or glob in the repository changes. Repeatable
    #[arg(long = "cache-key-file", value_name = "PATH")]
    #[serde(deserialize_with = "values::list")]
    cache_key_files: Vec<String>,
    /// The timeout for each of the checkout, the setup script and the start script [default: 30m]
    #[arg(long, value_name = "DURATION", value_parser = input::parse_seconds)]
    #[serde(deserialize_with = "values::seconds")]
    setup_timeout: Option<u64>,
    /// A bash script that runs at every start, for example to start a database
    #[arg(long = "start-script", value_name = "FILE")]
    start_script_file: Option<PathBuf>,
    /// The script's text, which only `berth.yaml` can give.
    #[arg(skip)]
    start_script: Option<String>,
    /// The shell command that runs the tests. The agent is told of it. An empty value removes it
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// With no setup script, install nothing. Otherwise berth detects each repository's toolchains
    /// and dependencies, and installs those
    #[arg(long, switch())]
    #[serde(deserialize_with = "values::optional")]
    skip_detection: Option<bool>,
    /// Suspend a session after it has been idle for this long [default: 30m]
    #[arg(long, value_name = "DURATION", value_parser = input::parse_seconds)]
    #[serde(deserialize_with = "values::seconds")]
    idle_timeout: Option<u64>,
    /// Declare that the setup script writes only to /workspace and /root. Sidecar pods can then
    /// cache its result
    #[arg(long, switch())]
    #[serde(deserialize_with = "values::optional")]
    setup_in_volumes: Option<bool>,
    /// Add a link to the session at the end of each commit message [default: true]
    #[arg(long, switch())]
    #[serde(deserialize_with = "values::optional")]
    commit_trailer: Option<bool>,
    /// Clone only this many commits of each branch, for a very large repository. 0 clones the
    /// whole history [default: 0]
    #[arg(long, value_name = "N")]
    clone_depth: Option<u32>,
    /// The CPU limit of each sandbox [default: 4]
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "values::optional")]
    cpus: Option<f64>,
    /// The memory limit of each sandbox [default: 16GiB]
    #[arg(long, value_name = "SIZE", value_parser = input::parse_bytes)]
    #[serde(deserialize_with = "values::bytes")]
    memory: Option<u64>,
    /// How much each sandbox may write to disk. 0 restores the default [default: a third of the
    /// runner's disk, at most 100GiB]
    #[arg(long, value_name = "SIZE", value_parser = input::parse_bytes)]
    #[serde(deserialize_with = "values::bytes")]
    disk: Option<u64>,
    /// Let sessions run Docker, with buildx and Compose. In a container, that lets them use more of
    /// the host's kernel
    #[arg(long, switch())]
    #[serde(deserialize_with = "values::optional")]
    docker: Option<bool>,
    /// The pool of runners that runs its sessions [default: default]
    #[arg(long, value_name = "POOL")]
    pool: Option<String>,
    /// Let every user start sessions in this environment. Owners only
    #[arg(long, switch())]
    #[serde(deserialize_with = "values::optional")]
    pub(super) shared: Option<bool>,
}

impl Settings {
    /// The local files that [`Self::apply_to`] reads.
    pub(crate) fn files(&self) -> Vec<&PathBuf> {
        [&self.env_file, &self.setup_script_file, &self.start_script_file]
            .into_iter()
            .flatten()
            .collect()
    }

    /// Returns `old` with the settings that are given. Relative paths start in `dir`.
    pub(crate) fn apply_to(self, old: EnvironmentSpec, dir: &Path) -> Result<EnvironmentSpec> {
        let network = self.network.unwrap_or(old.network);
        if !self.allow.is_empty() || self.include_trusted == Some(true) {
            check_allows_hosts(network)?;
        }
        let mut variables = match self.env_file {
            Some(file) => input::read_variables(&dir.join(file))?,
            None => old.variables,
        };
        variables.extend(variables::unique(self.variables)?);
        let setup_script = read_script("setup", self.setup_script, self.setup_script_file, dir)?;
        let start_script = read_script("start", self.start_script, self.start_script_file, dir)?;
        Ok(EnvironmentSpec {
            name: old.name,
            image: self.image.unwrap_or(old.image),
            devcontainer: self.devcontainer.map_or(old.devcontainer, devcontainer_path),
            agent: self.agent.unwrap_or(old.agent),
            network,
            allow: if self.allow.is_empty() { old.allow } else { self.allow },
            include_trusted: self.include_trusted.unwrap_or(old.include_trusted),
            inspect: self.inspect.unwrap_or(old.inspect),
            allow_model_fetch: self.allow_model_fetch.unwrap_or(old.allow_model_fetch),
            push_branches: replace_list(old.push_branches, self.push_branches),
            connectors: replace_list(old.connectors, self.connectors),
            variables,
            setup_script: setup_script.or(old.setup_script),
            cache_key_files: replace_list(old.cache_key_files, self.cache_key_files),
            setup_timeout_secs: self.setup_timeout.unwrap_or(old.setup_timeout_secs),
            start_script: start_script.or(old.start_script),
            check: self.check.or(old.check).filter(|command| !command.trim().is_empty()),
            skip_detection: self.skip_detection.unwrap_or(old.skip_detection),
            idle_timeout_secs: self.idle_timeout.unwrap_or(old.idle_timeout_secs),
            setup_in_volumes: self.setup_in_volumes.unwrap_or(old.setup_in_volumes),
            commit_trailer: self.commit_trailer.unwrap_or(old.commit_trailer),
            clone_depth: self.clone_depth.map_or(old.clone_depth, std::num::NonZero::new),
            cpus: self.cpus.unwrap_or(old.cpus),
            memory_bytes: self.memory.unwrap_or(old.memory_bytes),
            disk_bytes: self.disk.or(old.disk_bytes).filter(|bytes| *bytes > 0),
            docker: self.docker.unwrap_or(old.docker),
            pool: self.pool.or(old.pool),
            shared: self.shared.unwrap_or(old.shared),
            version: old.version,
        })
    }
}

/// The label and value of each setting for `env show`, which leaves out empty values.
pub(super) fn describe(
    spec: &EnvironmentSpec,
    default_disk_bytes: Option<u64>,
) -> Vec<(&'static str, String)> {
    let when =
        |condition: bool, text: &str| if condition { text.to_owned() } else { String::new() };
    let disk = match (spec.disk_bytes, default_disk_bytes) {
        (Some(bytes), _) => format!("{} of disk", size(bytes)),
        (None, Some(bytes)) => format!("{} of disk (the default on this host)", size(bytes)),
        (None, None) => format!("the default disk ({DEFAULT_DISK})"),
    };
    let variables = spec.variables.iter().map(|(key, value)| format!("{key}={value}"));
    let inspect = when(spec.inspect == Inspect::All, ", inspecting all TLS");
    let is_offline = spec.network == NetworkLevel::None;
    let allowed = join(&spec.allow, "\n");
    let saved = format!("{allowed}\n{}", when(spec.include_trusted, "the trusted hosts"));
    let saved = saved.trim();
    vec![
        ("Shared", when(spec.shared, "yes")),
        ("Pool", spec.pool.clone().unwrap_or_default()),
        ("Image", spec.image.clone()),
        (
            "Dev container",
            join(spec.devcontainer.as_deref().map(|it| if it == "." { "yes" } else { it }), ""),
        ),
        ("Agent", spec.agent.to_string()),
        ("Limits", format!("{} CPUs, {} of memory, {disk}", spec.cpus, size(spec.memory_bytes))),
        ("Docker", when(spec.docker, "yes")),
        ("Variables", join(variables, "\n")),
        ("Setup script", spec.setup_script.clone().unwrap_or_default()),
        ("Detection", when(spec.detects_setup(), "installs what each repository needs")),
        ("Setup timeout", output::duration(spec.setup_timeout_secs * 1000)),
        ("Cache key files", join(&spec.cache_key_files, "\n")),
        ("Setup in volumes", when(spec.setup_in_volumes, "yes")),
        ("Start script", spec.start_script.clone().unwrap_or_default()),
        ("Check", spec.check.clone().unwrap_or_default()),
        ("Idle timeout", output::duration(spec.idle_timeout_secs * 1000)),
        ("Clone depth", join(spec.clone_depth, "")),
        ("Commit trailer", when(!spec.commit_trailer, "off")),
        ("Connectors", spec.connectors.join(", ")),
        ("Push branches", join(&spec.push_branches, "\n")),
        ("Network", format!("{}{inspect}", spec.network)),
        ("Model fetch", when(spec.allow_model_fetch, "allowed")),
        ("Allowed", when(!is_offline, &allowed)),
        (
            "Saved hosts",
            when(
                is_offline && !saved.is_empty(),
                &format!("blocked now, and allowed again at the level custom:\n{saved}"),
            ),
        ),
    ]
}

/// Refuses to add hosts at a level that would ignore them.
pub(super) fn check_allows_hosts(network: NetworkLevel) -> Result<()> {
    require!(
        network != NetworkLevel::None,
        InvalidArguments,
        "the network level none allows no hosts. To allow some, use the level custom (--network \
         custom)"
    );
    Ok(())
}

/// `true` means the repository's root, and `false` or nothing turns the setting off.
fn devcontainer_path(given: String) -> Option<String> {
    match <bool as values::Scalar>::parse_text(&given) {
        Ok(is_on) => is_on.then(|| ".".into()),
        Err(_) => Some(given).filter(|path| !path.is_empty()),
    }
}

fn read_script(
    kind: &str,
    text: Option<String>,
    file: Option<PathBuf>,
    dir: &Path,
) -> Result<Option<String>> {
    let Some(file) = file else { return Ok(text) };
    require!(text.is_none(), InvalidFile, "give {kind}_script or {kind}_script_file, but not both");
    input::read_script(&dir.join(file), &format!("the {kind} script")).map(Some)
}

/// A repeatable flag replaces its whole list, and an empty value clears it.
fn replace_list(old: Vec<String>, given: Vec<String>) -> Vec<String> {
    if given.is_empty() {
        old
    } else {
        given.into_iter().filter(|value| !value.is_empty()).collect()
    }
}

/// A blank `network:` is an error, because the default may be a wider network than was meant.
fn network_level<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<NetworkLevel>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?.unwrap_or_default();
    text.parse().map(Some).map_err(serde::de::Error::custom)
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    fn apply_flags(line: &str, old: EnvironmentSpec) -> EnvironmentSpec {
        let command = Settings::augment_args(clap::Command::new("env").no_binary_name(true));
        let matches = command.try_get_matches_from(line.split_whitespace()).unwrap();
        Settings::from_arg_matches(&matches).unwrap().apply_to(old, Path::new("")).unwrap()
    }

    #[test]
    fn flags_and_yaml_keys_give_the_same_environment() {
        let flags = "--network custom --allow a.test --include-trusted --push-branch fix/* --env \
                     A=1 --idle-timeout 2h --commit-trailer=false --memory 1GiB";
        let yaml = "{network: custom, allow: a.test, include_trusted: yes, push_branches: \
                    [fix/*], variables: {A: 1}, idle_timeout: 2h, commit_trailer: no, memory: \
                    1GiB}";
        let settings: Settings = values::parse(yaml).unwrap();
        let spec = settings.apply_to(EnvironmentSpec::default(), Path::new("")).unwrap();
        assert_eq!(spec, apply_flags(flags, EnvironmentSpec::default()));
        assert_eq!((spec.idle_timeout_secs, spec.commit_trailer), (7200, false));
    }

    #[test]
    fn a_dev_container_is_a_switch_or_a_path() {
        let old = apply_flags("--devcontainer=old", EnvironmentSpec::default());
        for (flag, value, path) in [
            ("", "true", Some(".")),
            ("=a/devcontainer.json", "a/devcontainer.json", Some("a/devcontainer.json")),
            ("=false", "no", None),
        ] {
            let spec = apply_flags(&format!("--devcontainer{flag}"), old.clone());
            assert_eq!(spec.devcontainer.as_deref(), path);
            let settings: Settings = values::parse(&format!("devcontainer: {value}")).unwrap();
            assert_eq!(settings.apply_to(old.clone(), Path::new("")).unwrap(), spec);
        }
    }

    #[test]
    fn a_setting_stays_unless_it_is_given_and_an_empty_value_clears_it() {
        let old = apply_flags("--push-branch a --disk 1GiB --shared", EnvironmentSpec::default());
        assert_eq!(apply_flags("", old.clone()), old);
        let cleared = apply_flags("--push-branch= --disk 0 --shared=false", old);
        assert_eq!(cleared, EnvironmentSpec::default());
    }
}
