//! `berth.yaml`: environments and routines, declared.

mod routine;
mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use berth_protocol::HostRule;
use berth_protocol::environment::{AgentKind, EnvironmentSpec, Inspect, NetworkLevel};
use berth_protocol::routine::Declarations;
use berth_protocol::variables::Variables;
use serde::Deserialize;

use self::values::{Bytes, Seconds};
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
    #[serde(deserialize_with = "values::list")]
    allow: Vec<HostRule>,
    #[serde(deserialize_with = "values::switch")]
    include_trusted: bool,
    inspect: Option<Inspect>,
    #[serde(deserialize_with = "values::switch")]
    allow_model_fetch: bool,
    #[serde(deserialize_with = "values::list")]
    push_branches: Vec<String>,
    env_file: Option<PathBuf>,
    #[serde(deserialize_with = "values::variables")]
    variables: Variables,
    setup_script: Option<String>,
    setup_script_file: Option<PathBuf>,
    #[serde(deserialize_with = "values::list")]
    cache_key_files: Vec<String>,
    #[serde(deserialize_with = "values::optional")]
    setup_timeout: Option<Seconds>,
    start_script: Option<String>,
    start_script_file: Option<PathBuf>,
    #[serde(deserialize_with = "values::optional")]
    idle_timeout: Option<Seconds>,
    #[serde(deserialize_with = "values::optional")]
    setup_in_volumes: Option<bool>,
    #[serde(deserialize_with = "values::optional")]
    commit_trailer: Option<bool>,
    clone_depth: Option<u32>,
    #[serde(deserialize_with = "values::optional")]
    cpus: Option<f64>,
    #[serde(deserialize_with = "values::optional")]
    memory: Option<Bytes>,
    #[serde(deserialize_with = "values::optional")]
    disk: Option<Bytes>,
    #[serde(deserialize_with = "values::switch")]
    shared: bool,
    pool: Option<String>,
}

/// A key that was left blank must not fall back to a wider network than was meant.
fn present<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<NetworkLevel>, D::Error> {
    Option::<String>::deserialize(deserializer)?
        .unwrap_or_default()
        .parse()
        .map(Some)
        .map_err(serde::de::Error::custom)
}

/// Reads the file, and those that it names relative to itself.
pub(crate) fn read(path: &Path) -> Result<Declarations> {
    let (text, folder) =
        (input::read_text(path, "the file", 4 << 20)?, path.parent().unwrap_or(Path::new("")));
    values::parse(&text)
        .and_then(|manifest| specs(manifest, folder))
        .with_context(|| path.display().to_string())
}

fn specs(manifest: Manifest, folder: &Path) -> Result<Declarations> {
    ensure!(
        manifest.environments.is_some() || manifest.routines.is_some(),
        "it declares no environments and no routines"
    );
    let spec = |(name, declared): (String, Option<Declared>)| {
        declared
            .unwrap_or_default()
            .into_spec(name.clone(), folder)
            .with_context(|| format!("environment {name}"))
    };
    let routine = |(name, declared): (String, routine::Declared)| {
        declared.into_spec(name.clone(), folder).with_context(|| format!("routine {name}"))
    };
    Ok(Declarations {
        environments: manifest
            .environments
            .into_iter()
            .flatten()
            .map(spec)
            .collect::<Result<_>>()?,
        routines: manifest.routines.into_iter().flatten().map(routine).collect::<Result<_>>()?,
    })
}

impl Declared {
    fn into_spec(self, name: String, folder: &Path) -> Result<EnvironmentSpec> {
        let script = |key: &str, inline: Option<String>, file: Option<PathBuf>| match (inline, file)
        {
            (Some(_), Some(_)) => bail!("give {key} or {key}_file, and not both"),
            (None, Some(file)) => input::read_script(&folder.join(file), "the script").map(Some),
            (inline, None) => Ok(inline),
        };
        let mut variables = self
            .env_file
            .map(|file| input::read_variables(&folder.join(file)))
            .transpose()?
            .unwrap_or_default();
        variables.extend(self.variables);
        if self.network == Some(NetworkLevel::None)
            && (self.include_trusted || !self.allow.is_empty())
        {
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
            setup_timeout_secs: self
                .setup_timeout
                .map_or(default.setup_timeout_secs, |given| given.0),
            start_script: script("start_script", self.start_script, self.start_script_file)?,
            idle_timeout_secs: self.idle_timeout.map_or(default.idle_timeout_secs, |given| given.0),
            setup_in_volumes: self.setup_in_volumes.unwrap_or(default.setup_in_volumes),
            commit_trailer: self.commit_trailer.unwrap_or(default.commit_trailer),
            clone_depth: self.clone_depth.and_then(std::num::NonZero::new),
            cpus: self.cpus.unwrap_or(default.cpus),
            memory_bytes: self.memory.map_or(default.memory_bytes, |given| given.0),
            disk_bytes: self.disk.map(|given| given.0),
            shared: self.shared,
            pool: self.pool,
            version: None,
        };
        Ok(spec.normalised()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Vec<EnvironmentSpec>> {
        specs(values::parse(text)?, "".as_ref()).map(|declared| declared.environments)
    }

    const SAMPLE: &str = "environments:\n  web:\n    network: custom\n    allow: [a.test]\n    memory: 1GiB\n    variables:\n      \
        PORT: 080\n      VERSION: 1.10\n      DEBUG: no\n    setup_script: |\n      echo a\n      echo b\n  bare:\n";

    #[test]
    fn values_stay_as_written() {
        let [bare, web] = &parse(SAMPLE).unwrap()[..] else { panic!("two are declared") };
        assert_eq!(*bare, EnvironmentSpec { name: "bare".into(), ..Default::default() });
        assert_eq!(web.variables.values().collect::<Vec<_>>(), ["no", "080", "1.10"]);
        assert_eq!(
            (web.memory_bytes, web.setup_script.as_deref()),
            (1 << 30, Some("echo a\necho b\n"))
        );
    }

    #[test]
    fn quotes_and_brackets_are_optional() {
        let read = |environment: &str, routine: &str| {
            let text = format!(
                "environments:\n  e: {{{environment}}}\nroutines:\n  r: {{prompt: p, {routine}}}\n"
            );
            serde_json::json!(specs(values::parse(&text).unwrap(), "".as_ref()).unwrap())
        };
        assert_eq!(
            read(
                r#"cpus: "2", shared: "True", allow: a.test, push_branches: , variables: [A=1=2], setup_timeout: 90"#,
                r#"pr: "yes", max_budget_usd: "1.5", max_sessions: '2', repos: "https://a.test/b/c", github: {event: push}"#
            ),
            read(
                "cpus: 2, shared: true, allow: [a.test], variables: {A: 1=2}, setup_timeout: 90s",
                "pr: true, max_budget_usd: 1.5, max_sessions: 2, repos: [https://a.test/b/c], github: [{event: push}]"
            )
        );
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
            ("1GiB", "lots", ["not a size", "environments.web.memory"]),
            ("memory: 1GiB", "cpus: two", ["environments.web.cpus", "not a number"]),
            ("memory: 1GiB", "shared: maybe", ["environments.web.shared", "not true or false"]),
            ("memory: 1GiB", "image: [a, b]", ["environments.web.image", "one value"]),
            ("080", "", ["environments.web.variables", "PORT has no value"]),
            ("080", "{a: b}", ["environments.web.variables.PORT", "put quotes around"]),
            ("a.test", "~", ["environments.web.allow[0]", "needs a value"]),
            ("bare:", "bare: 1", ["environments.bare", "`key: value`"]),
            (
                "variables:",
                "variables: [A=1, A=2]\n    start_script:",
                ["environments.web.variables", "A is given twice"],
            ),
            ("bare:", "web:", ["duplicate", "line 13"]),
        ] {
            let error = format!("{:#}", parse(&SAMPLE.replace(from, to)).unwrap_err());
            assert!(expected.iter().all(|part| error.contains(part)), "{error}");
        }
    }
}
