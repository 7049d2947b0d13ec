//! Building a dev container's image: its base, then its features, then what berth needs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use berth_protocol::variables::Variables;
use berth_sandbox::Preparer;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::definition::{Definition, Source};
use crate::download::Downloader;
use crate::root::Root;
use crate::{STATE_DIR, dockerfile, features, metadata};

pub(crate) const DEFAULT_PATH: &str =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// An image's configuration. The built image has it as a file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) variables: Variables,
    pub(crate) user: String,
    pub(crate) directory: String,
    pub(crate) shell: Vec<String>,
    pub(crate) entrypoint: Vec<String>,
    pub(crate) command: Vec<String>,
    /// The entries of the label `devcontainer.metadata`, and then the features'. References in them
    /// are not replaced, so the image fits any checkout.
    pub(crate) metadata: Vec<Value>,
    /// Whether a feature that installs Docker was left out.
    pub(crate) wants_docker: bool,
    /// The `ONBUILD` instructions of the base image.
    pub(crate) triggers: Vec<String>,
}

impl Settings {
    pub(crate) fn of_oci(image: &Value) -> Self {
        let config = &image["config"];
        let list = |key: &str| Vec::<String>::deserialize(&config[key]).unwrap_or_default();
        let text = |key: &str| config[key].as_str().unwrap_or_default().to_owned();
        let mut variables = Variables::from([("PATH".into(), DEFAULT_PATH.into())]);
        for entry in list("Env") {
            variables
                .extend(entry.split_once('=').map(|(name, value)| (name.into(), value.into())));
        }
        let label = config["Labels"]["devcontainer.metadata"].as_str().unwrap_or_default();
        Self {
            variables,
            user: text("User"),
            directory: text("WorkingDir"),
            shell: list("Shell"),
            entrypoint: list("Entrypoint"),
            command: list("Cmd"),
            metadata: match serde_json::from_str(label) {
                Ok(Value::Array(entries)) => entries,
                Ok(entry @ Value::Object(_)) => vec![entry],
                _ => Vec::new(),
            },
            wants_docker: false,
            triggers: list("OnBuild"),
        }
    }

    fn file() -> PathBuf {
        Path::new(STATE_DIR).join("image.json")
    }

    pub(crate) fn load() -> Result<Self> {
        let json = fs::read(Self::file()).context("the image is not a dev container's")?;
        Ok(serde_json::from_slice(&json)?)
    }
}

/// Reports a step to the runner, which shows it beside a progress bar.
pub(crate) fn progress(percent: usize, label: &str) {
    let line = label.lines().next().unwrap_or_default();
    println!("::progress {percent} {line:.100}\n==> {line:.300}");
}

pub(crate) fn build(
    mut definition: Definition,
    base: &Variables,
    variables: &Variables,
    preparer: Preparer,
) -> Result<()> {
    let (root, downloader) = (Root::open(preparer, variables.clone())?, Downloader::new()?);
    let moved = root.new_path();
    fs::rename(&definition.root, &moved).context("cannot move the checkout")?;
    definition.root = moved;

    // All downloads come first, so that a wrong name fails the build before its slow part.
    let features = features::resolve(&definition, &root, &downloader)?;
    let mut settings = match &definition.source {
        Source::Environment => Settings { variables: base.clone(), ..Settings::default() },
        Source::Image(reference) => {
            progress(5, reference);
            let tree = root.new_path();
            let config = downloader.image(reference, &tree)?;
            root.clear()?;
            root.put(&tree)?;
            Settings::of_oci(&config)
        }
        Source::Dockerfile(file) => dockerfile::build(file, &definition.root, &root, &downloader)?,
    };
    if !Path::new("/tmp").exists() {
        fs::create_dir("/tmp")?;
        fs::set_permissions("/tmp", Permissions::from_mode(0o1777))?;
    }
    let entries = metadata::entries(&definition, &settings, &definition.substitution)?;
    let users = metadata::users(&entries, &definition, &settings);
    features.install(&root, &mut settings, &users)?;

    let script = ["/bin/sh", "-c", include_str!("prerequisites.sh")].map(String::from);
    let as_root = Settings { user: String::new(), ..settings.clone() };
    root.run(&script, &as_root).context(
        "the image needs bash and git, and berth could not install them. Add them to the image",
    )?;
    fs::create_dir_all(STATE_DIR)?;
    fs::write(Settings::file(), serde_json::to_vec(&settings)?)?;
    root.close()
}
