//! Finding the Claude Code plugins that a configuration folder has enabled.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use berth_protocol::clean_text;
use serde_json::Value;

use super::collect::cannot_read;

/// Each plugin's folder by its name, or `None` if its files are gone. A folder that is directly in
/// `plugins` and has a manifest counts too, so that a team's profile can simply contain one.
pub(super) fn enabled(folder: &Path) -> Result<BTreeMap<String, Option<PathBuf>>> {
    let home = folder.join("plugins");
    let mut plugins = BTreeMap::new();
    for entry in std::fs::read_dir(&home).into_iter().flatten().flatten() {
        if entry.path().join(".claude-plugin/plugin.json").is_file() {
            plugins.insert(entry.file_name().to_string_lossy().into_owned(), Some(entry.path()));
        }
    }
    let installed = read_json(&home.join("installed_plugins.json"))?;
    let Some(installed) = installed["plugins"].as_object().filter(|all| !all.is_empty()) else {
        return Ok(plugins);
    };
    let settings = read_json(&folder.join("settings.json"))?;
    for (id, installs) in installed.iter().filter(|(id, _)| settings["enabledPlugins"][id] == true)
    {
        // The first version of the file has one install for each plugin, with no scope.
        let installs = installs.as_array().map_or(std::slice::from_ref(installs), Vec::as_slice);
        let own = installs.iter().find(|install| install["scope"] == "user").or(installs.first());
        let recorded = own.and_then(|install| install["installPath"].as_str()).unwrap_or_default();
        // The path is absolute, and the folder may have been moved or copied since.
        let moved =
            recorded.rsplit_once("/plugins/cache/").map(|(_, it)| home.join("cache").join(it));
        let found = moved.into_iter().chain([recorded.into()]).find(|path| path.is_dir());
        let name = id.split('@').next().unwrap_or(id).replace('/', "-");
        plugins.entry(name).or_insert(found);
    }
    Ok(plugins)
}

/// A missing file is `null`.
fn read_json(path: &Path) -> Result<Value> {
    if !path.exists() {
        return Ok(Value::Null);
    }
    let text = std::fs::read_to_string(path).with_context(|| cannot_read(path))?;
    serde_json::from_str(&clean_text(&text)).with_context(|| cannot_read(path))
}
