//! Finding and parsing a `devcontainer.json`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::files;

/// The keys that say how to make the container. [`crate::metadata::Metadata`] has the others.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Config {
    pub(crate) image: Option<String>,
    pub(crate) build: Build,
    /// An older place for `build.dockerfile`.
    pub(crate) docker_file: Option<String>,
    /// An older place for `build.context`.
    pub(crate) context: Option<String>,
    pub(crate) docker_compose_file: Option<Strings>,
    pub(crate) service: Option<String>,
    pub(crate) run_services: Option<Vec<String>>,
    pub(crate) features: BTreeMap<String, Value>,
    pub(crate) override_feature_install_order: Vec<String>,
    pub(crate) workspace_mount: Option<String>,
    pub(crate) app_port: Value,
    pub(crate) run_args: Vec<String>,
    pub(crate) initialize_command: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Build {
    #[serde(alias = "dockerFile")]
    pub(crate) dockerfile: Option<String>,
    pub(crate) context: Option<String>,
    pub(crate) target: Option<String>,
    pub(crate) args: BTreeMap<String, Value>,
    pub(crate) options: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
pub(crate) enum Strings {
    One(String),
    Many(Vec<String>),
}

/// Where the file may be, in order, if the setting names the folder `dir`.
pub(crate) fn usual_places(dir: &Path) -> [PathBuf; 3] {
    [".devcontainer/devcontainer.json", ".devcontainer.json", "devcontainer.json"]
        .map(|name| dir.join(name))
}

/// Returns the file's path in the repository. `setting` is a file or a folder.
pub(crate) fn find(root: &Path, setting: &str) -> Result<PathBuf> {
    let given = files::normalize(Path::new(setting));
    let is_file = |path: &PathBuf| root.join(path).is_file();
    if let Some(file) = [given.clone()].into_iter().chain(usual_places(&given)).find(is_file) {
        return Ok(file);
    }
    let parent = given.join(".devcontainer");
    let folders = fs::read_dir(root.join(&parent)).into_iter().flatten().flatten();
    let mut found: Vec<_> = folders
        .map(|folder| parent.join(folder.file_name()).join("devcontainer.json"))
        .filter(is_file)
        .collect();
    found.sort();
    let names: Vec<_> = found.iter().map(|path| path.display().to_string()).collect();
    let place = if setting == "." { String::new() } else { format!(" at {setting}") };
    match found.len() {
        1 => Ok(found.remove(0)),
        0 => bail!(
            "the repository has no devcontainer.json{place}. Commit one, or give its path with: \
             berth env update ENV --devcontainer=PATH"
        ),
        _ => bail!(
            "the repository has several dev containers: {}. Choose one with: berth env update ENV \
             --devcontainer=PATH",
            names.join(", ")
        ),
    }
}

/// Parses JSON with comments and trailing commas.
pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    jsonc_parser::parse_to_serde_value(text, &Default::default())
        .map_err(|error| anyhow!("{error}"))
}

/// Reads a `devcontainer.json`, without the keys that are null or only for editors.
pub(crate) fn read(root: &Path, file: &Path) -> Result<Value> {
    let mut value: Value = parse(&files::read_text(root, file)?)
        .with_context(|| format!("{} is not valid JSON", file.display()))?;
    ensure!(value.is_object(), "{} must have a JSON object", file.display());
    if let Some(keys) = value.as_object_mut() {
        keys.retain(|key, value| {
            !value.is_null() && !matches!(key.as_str(), "customizations" | "settings")
        });
    }
    Ok(value)
}

/// An error names the key.
pub(crate) fn typed<T: DeserializeOwned>(value: &Value) -> Result<T> {
    serde_path_to_error::deserialize(value)
        .map_err(|error| anyhow!("{}: {}", error.path(), error.inner()))
}

/// A value as a variable has it. People write numbers and booleans where strings are meant.
pub(crate) fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}
