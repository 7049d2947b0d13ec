//! A dev container as its repository defines it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::compose::Compose;
use crate::config::{self, Config};
use crate::dockerfile::Dockerfile;
use crate::metadata::Metadata;
use crate::substitute::Substitution;
use crate::{Request, features, files};

/// Paths are relative to `root`.
pub(crate) struct Definition {
    /// Where the checkout is. A build moves it.
    pub(crate) root: PathBuf,
    /// The environment's setting.
    pub(crate) setting: PathBuf,
    pub(crate) file: PathBuf,
    /// The file's content, with its references.
    pub(crate) raw: Value,
    pub(crate) config: Config,
    pub(crate) substitution: Substitution,
    pub(crate) source: Source,
    pub(crate) compose: Option<Compose>,
}

/// What the features are installed on.
pub(crate) enum Source {
    /// The file names no image, so it is the environment's.
    Environment,
    Image(String),
    Dockerfile(Box<Dockerfile>),
}

impl Definition {
    pub(crate) fn load(request: &Request) -> Result<Self> {
        let root = request.checkout()?;
        let file = config::find(root, &request.path)?;
        let raw = config::read(root, &file)?;
        let substitution = substitution(root, &file, &raw);
        let mut definition = Self {
            root: root.into(),
            setting: files::normalize(Path::new(&request.path)),
            file: file.clone(),
            raw,
            config: Config::default(),
            substitution,
            source: Source::Environment,
            compose: None,
        };
        definition.interpret(request.has_docker).with_context(|| file.display().to_string())?;
        Ok(definition)
    }

    fn interpret(&mut self, has_docker: bool) -> Result<()> {
        let substituted = self.substitution.apply(&self.raw);
        config::typed::<Metadata>(&substituted)?;
        self.config = config::typed(&substituted)?;
        features::local_folders(self)?;
        let Config { image, build, docker_file, context, .. } = &self.config;
        if self.config.docker_compose_file.is_some() {
            ensure!(
                has_docker,
                "dockerComposeFile needs Docker. Turn it on with: berth env update ENV --docker"
            );
            let compose = Compose::load(self)?;
            self.source = compose.source(self)?;
            self.compose = Some(compose);
        } else if let Some(name) = docker_file.as_ref().or(build.dockerfile.as_ref()) {
            let file = self.path(name)?;
            let context = match context.as_ref().or(build.context.as_ref()) {
                Some(context) => self.path(context)?,
                None => file.parent().unwrap_or(&file).to_owned(),
            };
            let text = files::read_text(&self.root, &file)?;
            let dockerfile = Dockerfile::new(file, &text, context, build)?;
            self.source = Source::Dockerfile(dockerfile.into());
        } else if let Some(image) = image {
            ensure!(!image.trim().is_empty(), "image is empty");
            self.source = Source::Image(image.trim().into());
        }
        Ok(())
    }

    /// Turns a path that the file gives into a path in the repository.
    pub(crate) fn path(&self, given: impl AsRef<Path>) -> Result<PathBuf> {
        let (checkout, given) = (Path::new(&self.substitution.checkout), given.as_ref());
        let absolute = files::normalize(&checkout.join(&self.file).with_file_name("").join(given));
        let inside = absolute.strip_prefix(checkout).ok().map(Path::to_owned);
        inside.with_context(|| format!("{} is outside the repository", given.display()))
    }

    /// The file that pins the features' versions.
    pub(crate) fn lock_file(&self) -> PathBuf {
        let is_hidden =
            self.file.file_name().is_some_and(|name| name.as_encoded_bytes()[0] == b'.');
        let dot = if is_hidden { "." } else { "" };
        self.file.with_file_name(format!("{dot}devcontainer-lock.json"))
    }

    /// The references to the host's variables, outside the keys that are refused as a whole.
    pub(crate) fn host_references(&self) -> BTreeSet<String> {
        let keys = self.raw.as_object().into_iter().flatten();
        keys.filter(|(key, _)| !matches!(key.as_str(), "mounts" | "runArgs" | "initializeCommand"))
            .flat_map(|(_, value)| crate::substitute::host_references(value))
            .collect()
    }
}

/// Where a checkout is mounted if the file does not say.
pub(crate) fn default_mount(checkout: &Path) -> PathBuf {
    Path::new("/workspaces").join(checkout.file_name().unwrap_or_default())
}

fn substitution(checkout: &Path, file: &Path, raw: &Value) -> Substitution {
    // In a monorepo, the project is the folder that has the `.devcontainer`.
    let is_outside = |name: &&std::ffi::OsStr| *name != ".devcontainer";
    let project: PathBuf = file.parent().into_iter().flatten().take_while(is_outside).collect();
    let is_project = file.to_string_lossy().contains(".devcontainer");
    let project = if is_project { project } else { PathBuf::new() };
    let text = |path: PathBuf| files::normalize(&path).to_string_lossy().into_owned();
    let mut substitution = Substitution {
        checkout: text(checkout.into()),
        project: text(checkout.join(&project)),
        ..Substitution::default()
    };
    let folder = match raw["workspaceFolder"].as_str().filter(|folder| !folder.is_empty()) {
        Some(folder) => Path::new("/").join(substitution.text(folder)),
        None if raw.get("dockerComposeFile").is_some() => checkout.join(project),
        None => default_mount(checkout).join(project),
    };
    // A folder above the checkout, such as /workspace, cannot be a link to it.
    let is_taken = checkout.starts_with(&folder);
    substitution.workspace_folder =
        if is_taken { substitution.project.clone() } else { text(folder) };
    substitution
}
