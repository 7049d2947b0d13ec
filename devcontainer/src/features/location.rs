//! What a feature's id refers to.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::definition::Definition;

const OFFICIAL: &str = "ghcr.io/devcontainers/features";

/// Names from before features were in registries, and the official features that they now mean.
const SHORT_NAMES: &str = "aws-cli azure-cli common=common-utils desktop-lite docker-from-docker \
                           docker-in-docker dotnet git git-lfs github-cli golang=go java \
                           kubectl-helm-minikube node powershell python ruby rust sshd terraform";

/// Short names that have become an option of another feature.
const OPTION_NAMES: [[&str; 3]; 3] = [
    ["gradle", "java", "installGradle"],
    ["maven", "java", "installMaven"],
    ["jupyterlab", "python", "installJupyterlab"],
];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Location {
    /// `version` is a tag or a digest.
    Registry {
        name: String,
        version: String,
    },
    Tarball(String),
    /// A folder of the repository.
    Local(PathBuf),
}

impl Location {
    pub(super) fn parse(id: &str, definition: &Definition) -> Result<Self> {
        if id.starts_with("https://") {
            return Ok(Self::Tarball(id.into()));
        } else if id.starts_with("./") || id.starts_with("../") {
            return definition.path(id).map(Self::Local);
        }
        let mut short = SHORT_NAMES.split(' ').map(|it| it.split_once('=').unwrap_or((it, it)));
        if let Some((_, name)) = short.find(|(old, _)| *old == id) {
            return Ok(Self::Registry { name: format!("{OFFICIAL}/{name}"), version: "1".into() });
        }
        // That publisher has moved, and someone else could take the old name.
        let lower = id.to_lowercase().replace("/devcontainers-contrib/", "/devcontainers-extra/");
        let (name, version) = split_version(&lower);
        match name.split_once('/') {
            Some((host, path)) if host.contains(['.', ':']) && !path.starts_with('/') => {
                Ok(Self::Registry { name: name.into(), version: version.into() })
            }
            _ => bail!(
                "the feature {id:?} must be a registry's reference such as {OFFICIAL}/node:1, an \
                 https URL, or a folder such as ./my-feature"
            ),
        }
    }
}

fn split_version(id: &str) -> (&str, &str) {
    let tagged = || id.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    id.rsplit_once('@').or_else(tagged).unwrap_or((id, "latest"))
}

/// Whether a feature is one of those that put Docker in a container. They need the host's socket or
/// a privileged container, so the environment's own Docker takes their place.
pub(crate) fn installs_docker(id: &str) -> bool {
    let name = split_version(id).0.rsplit('/').next().unwrap_or_default();
    matches!(name, "docker-in-docker" | "docker-outside-of-docker" | "docker-from-docker")
}

/// The file's features with their options.
pub(super) fn requested(definition: &Definition) -> BTreeMap<String, Value> {
    let mut features = definition.config.features.clone();
    features.retain(|_, options| *options != false);
    for [old, name, option] in OPTION_NAMES {
        if features.remove(old).is_none() {
            continue;
        }
        let official = format!("{OFFICIAL}/{name}");
        let known = features.keys().find(|id| *id == name || split_version(id).0 == official);
        let id = known.cloned().unwrap_or(format!("{official}:1"));
        let options = features.entry(id).or_default();
        if !options.is_object() {
            *options = options.as_str().map_or(json!({}), |version| json!({"version": version}));
        }
        options[option] = true.into();
    }
    features
}
