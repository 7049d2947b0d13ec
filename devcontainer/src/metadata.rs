//! The settings that an image, each feature and the `devcontainer.json` can all have.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::config::{self, Strings};
use crate::definition::Definition;
use crate::image::Settings;
use crate::substitute::Substitution;
use crate::{Task, features};

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    /// What a message calls the entry.
    #[serde(skip)]
    pub(crate) origin: String,
    pub(crate) entrypoint: Option<String>,
    pub(crate) on_create_command: Option<Lifecycle>,
    pub(crate) update_content_command: Option<Lifecycle>,
    pub(crate) post_create_command: Option<Lifecycle>,
    pub(crate) post_start_command: Option<Lifecycle>,
    pub(crate) post_attach_command: Option<Lifecycle>,
    pub(crate) wait_for: Option<String>,
    pub(crate) container_env: BTreeMap<String, Value>,
    pub(crate) remote_env: BTreeMap<String, Value>,
    pub(crate) container_user: Option<String>,
    pub(crate) remote_user: Option<String>,
    pub(crate) user_env_probe: Option<String>,
    pub(crate) override_command: Option<bool>,
    pub(crate) forward_ports: Vec<Value>,
    pub(crate) mounts: Vec<Value>,
    pub(crate) privileged: bool,
    pub(crate) cap_add: Vec<String>,
    pub(crate) security_opt: Vec<String>,
    pub(crate) host_requirements: Value,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected a string, a list of strings, or an object of those")]
pub(crate) enum Lifecycle {
    One(Strings),
    Parallel(BTreeMap<String, Strings>),
}

/// The image's entries, the features', and lastly the file's. Later ones win.
pub(crate) fn entries(
    definition: &Definition,
    image: &Settings,
    substitution: &Substitution,
) -> Result<Vec<Metadata>> {
    let parse = |raw: &Value, origin: String| -> Result<Metadata> {
        let entry = config::typed(&substitution.apply(raw))
            .with_context(|| format!("cannot read the settings of {origin}"))?;
        Ok(Metadata { origin, ..entry })
    };
    let mut entries = Vec::new();
    for raw in &image.metadata {
        match raw["id"].as_str() {
            Some(id) if features::installs_docker(id) => {}
            Some(id) => entries.push(parse(raw, format!("the feature {id}"))?),
            None => entries.push(parse(raw, "the image".into())?),
        }
    }
    let own = parse(&definition.raw, "devcontainer.json".into())?;
    // Only a feature has an entry point.
    entries.push(Metadata { entrypoint: None, ..own });
    Ok(entries)
}

/// The last value that is set and not empty.
pub(crate) fn last(entries: &[Metadata], key: fn(&Metadata) -> &Option<String>) -> Option<&str> {
    entries.iter().rev().find_map(|entry| key(entry).as_deref().filter(|text| !text.is_empty()))
}

pub(crate) struct Users {
    pub(crate) container: String,
    pub(crate) remote: String,
}

pub(crate) fn users(entries: &[Metadata], definition: &Definition, image: &Settings) -> Users {
    let of_service = definition.compose.as_ref().and_then(|it| it.service["user"].as_str());
    let of_image = if image.user.is_empty() { "root" } else { image.user.as_str() };
    let container = last(entries, |it| &it.container_user).or(of_service).unwrap_or(of_image);
    let remote = last(entries, |it| &it.remote_user).unwrap_or(container);
    Users { container: container.into(), remote: remote.into() }
}

/// The steps of the lifecycle command `name`, one for each entry that has it.
pub(crate) fn steps(
    entries: &[Metadata],
    name: &str,
    key: fn(&Metadata) -> &Option<Lifecycle>,
) -> Vec<Vec<Task>> {
    let task = |title: String, command: &Strings| {
        let argv = match command {
            Strings::One(line) if line.trim().is_empty() => Vec::new(),
            Strings::One(line) => vec!["/bin/sh".into(), "-c".into(), line.clone()],
            Strings::Many(argv) => argv.clone(),
        };
        (!argv.is_empty()).then_some(Task { title, argv })
    };
    let step = |entry: &Metadata| -> Vec<Task> {
        let origin = &entry.origin;
        match key(entry) {
            None => Vec::new(),
            Some(Lifecycle::One(command)) => {
                Vec::from_iter(task(format!("the {name} of {origin}"), command))
            }
            Some(Lifecycle::Parallel(commands)) => (commands.iter())
                .filter_map(|(part, it)| task(format!("the {name} {part:?} of {origin}"), it))
                .collect(),
        }
    };
    entries.iter().map(step).filter(|tasks| !tasks.is_empty()).collect()
}
