//! Features: fetching them with those that they depend on, and running their install scripts.

mod location;
mod order;

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::location::Location;
pub(crate) use self::location::installs_docker;
use crate::config::{self, text};
use crate::definition::Definition;
use crate::dockerfile::expand_text;
use crate::download::Downloader;
use crate::files::{self, Attributes};
use crate::image::{Settings, progress};
use crate::metadata::Users;
use crate::root::Root;
use crate::users::Account;

const MAX_FEATURES: usize = 200;
const MANIFEST: &str = "devcontainer-feature.json";

/// Some features' scripts expect this path.
const INSTALL_DIR: &str = "/tmp/dev-container-features";
const INSTALL_SCRIPT: &str = "set -ea; . ./devcontainer-features.env; set +a; ./install.sh";

/// The keys of a feature that count after it is installed.
const METADATA_KEYS: &str = "onCreateCommand updateContentCommand postCreateCommand \
                             postStartCommand postAttachCommand entrypoint mounts privileged \
                             capAdd securityOpt";

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Manifest {
    id: String,
    legacy_ids: Vec<String>,
    options: BTreeMap<String, Value>,
    /// In the file's order, because a value may refer to an earlier one.
    container_env: IndexMap<String, Value>,
    depends_on: BTreeMap<String, Value>,
    installs_after: Vec<String>,
}

/// A feature with one choice of options.
#[derive(Debug)]
struct Feature {
    /// As it was written.
    id: String,
    location: Location,
    options: Value,
    /// Equal for features with the same files.
    identity: String,
    folder: PathBuf,
    manifest: Manifest,
    /// The positions of the features that it depends on.
    needs: Vec<usize>,
    follows: Vec<Location>,
}

/// The features to install, in order.
pub(crate) struct Features {
    ordered: Vec<Feature>,
    wants_docker: bool,
}

/// The folders of the features that are in the repository. It also checks every feature's name.
pub(crate) fn local_folders(definition: &Definition) -> Result<Vec<PathBuf>> {
    let mut left: Vec<_> = location::requested(definition).into_keys().collect();
    let mut folders = Vec::new();
    while let Some(id) = left.pop() {
        if let Location::Local(folder) = Location::parse(&id, definition)?
            && !folders.contains(&folder)
        {
            left.extend(read_manifest(&definition.root, &folder)?.depends_on.into_keys());
            folders.push(folder);
        }
    }
    Ok(folders)
}

fn read_manifest(root: &Path, folder: &Path) -> Result<Manifest> {
    let file = folder.join(MANIFEST);
    config::parse(&files::read_text(root, &file)?).with_context(|| file.display().to_string())
}

pub(crate) fn resolve(
    definition: &Definition,
    root: &Root,
    downloader: &Downloader,
) -> Result<Features> {
    let lock_file = definition.lock_file();
    let lock: Value = match definition.root.join(&lock_file).exists() {
        true => config::parse(&files::read_text(&definition.root, &lock_file)?)
            .with_context(|| lock_file.display().to_string())?,
        false => Value::Null,
    };
    plan(definition, |id, location| {
        let folder = root.new_path();
        let pinned = lock["features"][id]["integrity"].as_str();
        fetch(location, pinned, &definition.root, &folder, downloader).map(|it| (it, folder))
    })
}

/// `fetch` returns a feature's identity and folder.
fn plan(
    definition: &Definition,
    mut fetch: impl FnMut(&str, &Location) -> Result<(String, PathBuf)>,
) -> Result<Features> {
    let requested = location::requested(definition).into_iter();
    let mut left: VecDeque<_> =
        requested.map(|(id, options)| (id, options, None::<usize>)).collect();
    let (mut found, mut wants_docker) = (Vec::<Feature>::new(), false);
    while let Some((id, options, dependent)) = left.pop_front() {
        if installs_docker(&id) {
            wants_docker = true;
            continue;
        }
        let location = Location::parse(&id, definition)?;
        let (identity, folder) = match found.iter().find(|it| it.location == location) {
            Some(known) => (known.identity.clone(), known.folder.clone()),
            None => fetch(&id, &location)?,
        };
        let same = found.iter().position(|it| it.identity == identity && it.options == options);
        let position = same.unwrap_or(found.len());
        if let Some(dependent) = dependent {
            found[dependent].needs.push(position);
        }
        if same.is_some() {
            continue;
        }
        ensure!(position < MAX_FEATURES, "too many features: the limit is {MAX_FEATURES}");
        let manifest =
            read_manifest(&folder, Path::new("")).with_context(|| format!("the feature {id}"))?;
        let dependencies = manifest.depends_on.clone().into_iter();
        left.extend(dependencies.map(|(id, options)| (id, options, Some(position))));
        let follows = manifest.installs_after.iter();
        let follows = follows.filter_map(|id| Location::parse(id, definition).ok()).collect();
        let needs = Vec::new();
        found.push(Feature { id, location, options, identity, folder, manifest, needs, follows });
    }
    let first = definition.config.override_feature_install_order.iter();
    let first: Vec<_> = first.map(|id| Location::parse(id, definition)).collect::<Result<_>>()?;
    Ok(Features { ordered: order::sort(found, &first)?, wants_docker })
}

/// Puts a feature's files in `folder`, and returns its identity.
fn fetch(
    location: &Location,
    pinned: Option<&str>,
    checkout: &Path,
    folder: &Path,
    downloader: &Downloader,
) -> Result<String> {
    match location {
        Location::Local(path) => {
            let from = checkout.join(files::resolve(checkout, path)?);
            files::copy_tree(&from, folder, Attributes::default())?;
            Ok(path.display().to_string())
        }
        Location::Tarball(url) => {
            println!("Fetching {url}");
            let file = folder.with_extension("tar");
            let digest = downloader.file(url, &file)?.to_string();
            ensure!(
                pinned.is_none_or(|pinned| pinned == digest),
                "{url} has the digest {digest}, and the lock file has another"
            );
            unpack(File::open(file)?, folder).with_context(|| format!("cannot unpack {url}"))?;
            Ok(url.clone())
        }
        Location::Registry { name, version } => {
            let version = pinned.unwrap_or(version);
            let reference =
                format!("{name}{}{version}", if version.contains(':') { '@' } else { ':' });
            println!("Fetching {reference}");
            let (digest, archive) = downloader.feature(&reference)?;
            unpack(&archive[..], folder).with_context(|| format!("cannot unpack {reference}"))?;
            Ok(digest)
        }
    }
}

/// Unpacks a tar, which may be compressed with gzip whatever its name.
fn unpack(archive: impl Read, into: &Path) -> std::io::Result<()> {
    let mut archive = BufReader::new(archive);
    if archive.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        tar::Archive::new(flate2::bufread::MultiGzDecoder::new(archive)).unpack(into)
    } else {
        tar::Archive::new(archive).unpack(into)
    }
}

impl Features {
    pub(crate) fn install(&self, root: &Root, image: &mut Settings, users: &Users) -> Result<()> {
        image.wants_docker = self.wants_docker;
        for (index, feature) in self.ordered.iter().enumerate() {
            let title = format!("the feature {}", feature.id);
            progress(60 + 35 * index / self.ordered.len(), &format!("Installing {title}"));
            feature
                .install(root, image, users)
                .with_context(|| format!("cannot install {title}"))?;
        }
        Ok(berth_tree::remove(INSTALL_DIR)?)
    }
}

impl Feature {
    fn install(&self, root: &Root, image: &mut Settings, users: &Users) -> Result<()> {
        for (name, value) in &self.manifest.container_env {
            let value = expand_text(&text(value), &image.variables)?;
            image.variables.insert(name.clone(), value);
        }
        let folder = Path::new(INSTALL_DIR).join(variable_name(&self.manifest.id).to_lowercase());
        files::copy_tree(&self.folder, &folder, Attributes { owner: None, mode: Some(0o755) })?;
        fs::write(folder.join("devcontainer-features.env"), self.options_file())?;

        let directory = folder.display().to_string();
        let mut settings = Settings { user: String::new(), directory, ..image.clone() };
        for (name, user) in [("_CONTAINER_USER", &users.container), ("_REMOTE_USER", &users.remote)]
        {
            // A feature may be what creates the user.
            let home = Account::find(user).map(|account| account.home).unwrap_or_default();
            settings
                .variables
                .extend([(name.into(), user.clone()), (format!("{name}_HOME"), home)]);
        }
        root.run(&["/bin/sh", "-c", INSTALL_SCRIPT].map(String::from), &settings)?;
        berth_tree::remove(&folder)?;

        let mut keys: Map<String, Value> =
            config::parse(&files::read_text(&self.folder, Path::new(MANIFEST))?)?;
        keys.retain(|key, value| !value.is_null() && METADATA_KEYS.split(' ').any(|it| it == key));
        keys.insert("id".into(), json!(self.id));
        image.metadata.push(Value::Object(keys));
        Ok(())
    }

    /// The values are in double quotes and not escaped, as in the reference implementation. Options
    /// such as `$HOME/bin` rely on that.
    fn options_file(&self) -> String {
        let declared = &self.manifest.options;
        let defaults =
            declared.iter().filter_map(|(name, it)| Some((name.as_str(), it.get("default")?)));
        let mut values: BTreeMap<_, _> = defaults.collect();
        match &self.options {
            Value::Object(given) => {
                values.extend(given.iter().map(|(name, it)| (name.as_str(), it)))
            }
            version @ Value::String(_) if declared.contains_key("version") => {
                values.insert("version", version);
            }
            _ => {}
        }
        let line = |(name, value): (&str, &Value)| {
            format!("{}=\"{}\"\n", variable_name(name), text(value))
        };
        values.into_iter().map(line).collect()
    }
}

fn variable_name(option: &str) -> String {
    let name = option.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_uppercase();
    let rest = name.trim_start_matches(|c: char| c.is_ascii_digit() || c == '_');
    if rest.len() < name.len() { format!("_{rest}") } else { name }
}

/// The ids and option files of a repository's own features, in order.
#[cfg(test)]
pub(crate) fn plan_local(definition: &Definition) -> Result<Vec<(String, String)>> {
    let features = plan(definition, |id, location| match location {
        Location::Local(path) => Ok((path.display().to_string(), definition.root.join(path))),
        _ => anyhow::bail!("{id} is not local"),
    })?;
    Ok(features.ordered.iter().map(|it| (it.id.clone(), it.options_file())).collect())
}
