//! `berth.yaml`: environments and routines, declared.

mod routine;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_protocol::HostRule;
use berth_protocol::environment::{AgentKind, EnvironmentSpec, Inspect, NetworkLevel};
use berth_protocol::routine::Declarations;
use berth_protocol::variables::Variables;
use serde::Deserialize;

use crate::input;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    environments: Option<BTreeMap<String, Option<Declared>>>,
    routines: Option<BTreeMap<String, routine::Declared>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Declared {
    image: Option<String>,
    agent: Option<AgentKind>,
    #[serde(deserialize_with = "present")]
    network: Option<NetworkLevel>,
    allow: Vec<HostRule>,
    include_trusted: bool,
    inspect: Option<Inspect>,
    allow_model_fetch: bool,
    push_branches: Vec<String>,
    env_file: Option<PathBuf>,
    variables: Variables,
    setup_script: Option<String>,
    setup_script_file: Option<PathBuf>,
    cache_key_files: Vec<String>,
    setup_timeout: Option<String>,
    start_script: Option<String>,
    start_script_file: Option<PathBuf>,
    idle_timeout: Option<String>,
    setup_in_volumes: Option<bool>,
    commit_trailer: Option<bool>,
    cpus: Option<f64>,
    memory: Option<String>,
    disk: Option<String>,
    shared: bool,
    pool: Option<String>,
}

/// A key that was left blank must not fall back to a wider network than was meant.
fn present<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<NetworkLevel>, D::Error> {
    Option::<String>::deserialize(deserializer)?.unwrap_or_default().parse().map(Some).map_err(serde::de::Error::custom)
}

/// Reads the file, and those that it names relative to itself.
pub(crate) fn read(path: &Path) -> Result<Declarations> {
    specs(input::read_yaml(path)?, path.parent().unwrap_or(Path::new(""))).with_context(|| path.display().to_string())
}

fn specs(manifest: Manifest, folder: &Path) -> Result<Declarations> {
    ensure!(
        manifest.environments.is_some() || manifest.routines.is_some(),
        "it declares no environments and no routines"
    );
    let spec = |(name, declared): (String, Option<Declared>)| {
        declared.unwrap_or_default().into_spec(name.clone(), folder).with_context(|| format!("environment {name}"))
    };
    let routine = |(name, declared): (String, routine::Declared)| {
        declared.into_spec(name.clone(), folder).with_context(|| format!("routine {name}"))
    };
    Ok(Declarations {
        environments: manifest.environments.into_iter().flatten().map(spec).collect::<Result<_>>()?,
        routines: manifest.routines.into_iter().flatten().map(routine).collect::<Result<_>>()?,
    })
}

impl Declared {
    fn into_spec(self, name: String, folder: &Path) -> Result<EnvironmentSpec> {
        let script = |key: &str, inline: Option<String>, file: Option<PathBuf>| match (inline, file) {
            (Some(_), Some(_)) => bail!("give {key} or {key}_file, and not both"),
            (None, Some(file)) => input::read_script(&folder.join(file), "the script").map(Some),
            (inline, None) => Ok(inline),
        };
        let number = |text: Option<String>, parse: fn(&str) -> Result<u64, String>| {
            text.map(|text| parse(&text).map_err(|e| anyhow!(e))).transpose()
        };
        let mut variables =
            self.env_file.map(|file| input::read_variables(&folder.join(file))).transpose()?.unwrap_or_default();
        variables.extend(self.variables);
        if self.network == Some(NetworkLevel::None) && (self.include_trusted || !self.allow.is_empty()) {
            bail!("the network level none allows no hosts. Use custom");
        }
        let default = EnvironmentSpec::default();
        let spec = EnvironmentSpec {
            name,
            image: self.image.unwrap_or(default.image),
            agent: self.agent.unwrap_or(default.agent),
            network: self.network.unwrap_or(default.network),
            allow: self.allow,
            include_trusted: self.include_trusted,
            inspect: self.inspect.unwrap_or(default.inspect),
            allow_model_fetch: self.allow_model_fetch,
            push_branches: self.push_branches,
            variables,
            setup_script: script("setup_script", self.setup_script, self.setup_script_file)?,
            cache_key_files: self.cache_key_files,
            setup_timeout_secs: number(self.setup_timeout, input::seconds)?.unwrap_or(default.setup_timeout_secs),
            start_script: script("start_script", self.start_script, self.start_script_file)?,
            idle_timeout_secs: number(self.idle_timeout, input::seconds)?.unwrap_or(default.idle_timeout_secs),
            setup_in_volumes: self.setup_in_volumes.unwrap_or(default.setup_in_volumes),
            commit_trailer: self.commit_trailer.unwrap_or(default.commit_trailer),
            cpus: self.cpus.unwrap_or(default.cpus),
            memory_bytes: number(self.memory, input::bytes)?.unwrap_or(default.memory_bytes),
            disk_bytes: number(self.disk, input::bytes)?,
            shared: self.shared,
            pool: self.pool,
        };
        Ok(spec.normalised()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Vec<EnvironmentSpec>> {
        specs(input::parse_yaml(text)?, "".as_ref()).map(|declared| declared.environments)
    }

    const SAMPLE: &str = "environments:\n  web:\n    network: custom\n    allow: [a.test]\n    memory: 1GiB\n    variables:\n      \
        PORT: 080\n      VERSION: 1.10\n      DEBUG: no\n    setup_script: |\n      echo a\n      echo b\n  bare:\n";

    #[test]
    fn values_stay_as_written() {
        let [bare, web] = &parse(SAMPLE).unwrap()[..] else { panic!("two are declared") };
        assert_eq!(*bare, EnvironmentSpec { name: "bare".into(), ..Default::default() });
        assert_eq!(web.variables.values().collect::<Vec<_>>(), ["no", "080", "1.10"]);
        assert_eq!((web.memory_bytes, web.setup_script.as_deref()), (1 << 30, Some("echo a\necho b\n")));
    }

    #[test]
    fn a_windows_file_reads_like_a_clean_one() {
        let saved = format!(
            "\u{feff}{}\r\n\r\n",
            SAMPLE.replace('\n', "\r\n").replace("custom", "Custom").replace("a.test", "A.Test")
        );
        assert_eq!(parse(&saved).unwrap(), parse(SAMPLE).unwrap());
    }

    #[test]
    fn a_mistake_is_named_with_its_place() {
        for (from, to, expected) in [
            ("network:", "netwrok:", ["netwrok", "line 3"]),
            ("custom", "open", ["not a network level", "line 3"]),
            ("custom", "", ["not a network level", "line 3"]),
            ("a.test", "'https://a.test'", ["not a host rule", "line 4"]),
            ("1GiB", "lots", ["not a size", "environment web"]),
            ("bare:", "web:", ["duplicate", "line 13"]),
        ] {
            let error = format!("{:#}", parse(&SAMPLE.replace(from, to)).unwrap_err());
            assert!(expected.iter().all(|part| error.contains(part)), "{error}");
        }
    }
}
