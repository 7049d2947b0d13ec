//! Reading `berth.yaml`, which declares environments and routines.
//!
//! An environment's keys are in `commands/env/settings.rs`, together with its flags.

mod routine;
pub(crate) mod values;
pub(crate) mod widening;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use berth_protocol::environment::EnvironmentSpec;
use berth_protocol::routine::Declarations;
use serde::Deserialize;

use crate::commands::env::Settings;
use crate::input;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    environments: Option<BTreeMap<String, Option<Settings>>>,
    routines: Option<BTreeMap<String, routine::RoutineEntry>>,
}

/// Reads a manifest and the files that it names. Their paths are relative to the manifest.
pub(crate) fn read(path: &Path) -> Result<Declarations> {
    let text = input::read_text(path, "the file", 4 << 20)?;
    let dir = path.parent().unwrap_or(Path::new(""));
    values::parse(&text)
        .and_then(|manifest| into_declarations(manifest, dir))
        .with_context(|| failure!(InvalidFile, "{}", path.display()))
}

/// Reads a manifest's text, which may name no file.
pub(crate) fn check(text: &str) -> Result<Declarations> {
    into_declarations(values::parse(text)?, Path::new(""))
}

pub(crate) struct DeclaredEnvironment {
    pub(crate) spec: EnvironmentSpec,
    /// The files whose content is in its settings.
    pub(crate) files: Vec<PathBuf>,
}

/// Reads only the environments of a manifest.
pub(crate) fn read_environments(path: &Path) -> Result<Vec<DeclaredEnvironment>> {
    let text = input::read_text(path, "the file", 4 << 20)?;
    let dir = path.parent().unwrap_or(Path::new(""));
    let declare = |(name, settings): (String, Option<Settings>)| -> Result<DeclaredEnvironment> {
        let files = settings.iter().flat_map(Settings::files).map(|file| dir.join(file)).collect();
        Ok(DeclaredEnvironment { spec: into_spec(name, settings, dir)?, files })
    };
    let read = || -> Result<Vec<DeclaredEnvironment>> {
        let manifest: Manifest = values::parse(&text)?;
        manifest.environments.into_iter().flatten().map(declare).collect()
    };
    read().with_context(|| failure!(InvalidFile, "{}", path.display()))
}

fn into_spec(name: String, settings: Option<Settings>, dir: &Path) -> Result<EnvironmentSpec> {
    let defaults = EnvironmentSpec { name: name.clone(), ..Default::default() };
    let spec = settings.unwrap_or_default().apply_to(defaults, dir);
    spec.and_then(|spec| Ok(spec.normalised()?)).with_context(|| format!("environment {name}"))
}

fn into_declarations(manifest: Manifest, dir: &Path) -> Result<Declarations> {
    ensure!(
        manifest.environments.is_some() || manifest.routines.is_some(),
        "the file declares nothing. Add the key environments or routines"
    );
    let spec = |(name, settings)| into_spec(name, settings, dir);
    let routine = |(name, declared): (String, routine::RoutineEntry)| {
        declared.into_spec(name.clone(), dir).with_context(|| format!("routine {name}"))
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

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Vec<EnvironmentSpec>> {
        into_declarations(values::parse(text)?, "".as_ref()).map(|declared| declared.environments)
    }

    const SAMPLE: &str = "environments:
  web:
    network: custom
    allow: [a.test]
    memory: 1GiB
    variables:
      PORT: 080
      VERSION: 1.10
      DEBUG: no
    setup_script: |
      echo a
      echo b
  bare:
";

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
            serde_json::json!(
                into_declarations(values::parse(&text).unwrap(), "".as_ref()).unwrap()
            )
        };
        assert_eq!(
            read(
                r#"cpus: "2", shared: "True", allow: a.test, push_branches: ,
                    variables: [A=1=2], setup_timeout: 90"#,
                r#"pr: "yes", max_budget_usd: "1.5", max_sessions: '2',
                    repos: "https://a.test/b/c", github: {event: push}"#
            ),
            read(
                "cpus: 2, shared: true, allow: [a.test], variables: {A: 1=2}, setup_timeout: 90s",
                "pr: true, max_budget_usd: 1.5, max_sessions: 2, repos: [https://a.test/b/c], \
                 github: [{event: push}]"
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
