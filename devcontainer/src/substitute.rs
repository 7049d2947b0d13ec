//! Replacing references such as `${containerWorkspaceFolder}`.

use std::collections::BTreeSet;
use std::path::Path;

use berth_protocol::Digest;
use berth_protocol::variables::Variables;
use serde_json::Value;

/// What references stand for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Substitution {
    pub(crate) checkout: String,
    /// The folder of the checkout that an editor would open.
    pub(crate) project: String,
    pub(crate) workspace_folder: String,
    /// Until these are known, references to them stay as they are.
    pub(crate) container_variables: Option<Variables>,
}

impl Substitution {
    pub(crate) fn apply(&self, value: &Value) -> Value {
        map_strings(value, &mut |text| self.text(text))
    }

    pub(crate) fn text(&self, text: &str) -> String {
        let base_name = |path: &str| {
            Path::new(path).file_name().unwrap_or_default().to_string_lossy().into_owned()
        };
        replace(text, |parts| {
            let default = parts.get(2).copied().unwrap_or_default().to_owned();
            Some(match parts {
                ["localWorkspaceFolder", ..] => self.project.clone(),
                ["localWorkspaceFolderBasename", ..] => base_name(&self.project),
                ["containerWorkspaceFolder", ..] => self.workspace_folder.clone(),
                ["containerWorkspaceFolderBasename", ..] => base_name(&self.workspace_folder),
                ["devcontainerId", ..] => Digest::of(&self.checkout).hex()[..52].to_owned(),
                // A session has no host to read from.
                ["localEnv" | "env", _, ..] => default,
                ["containerEnv", name, ..] => {
                    self.container_variables.as_ref()?.get(*name).cloned().unwrap_or(default)
                }
                _ => return None,
            })
        })
    }
}

/// The references to the host's variables.
pub(crate) fn host_references(value: &Value) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    map_strings(value, &mut |text| {
        replace(text, |parts| {
            if let [kind @ ("localEnv" | "env"), name, ..] = parts {
                found.insert(format!("${{{kind}:{name}}}"));
            }
            None
        })
    });
    found
}

fn map_strings(value: &Value, change: &mut dyn FnMut(&str) -> String) -> Value {
    match value {
        Value::String(text) => Value::String(change(text)),
        Value::Array(items) => items.iter().map(|item| map_strings(item, change)).collect(),
        Value::Object(keys) => Value::Object(
            keys.iter().map(|(key, item)| (key.clone(), map_strings(item, change))).collect(),
        ),
        other => other.clone(),
    }
}

/// `lookup` gets the parts between colons. If it returns `None`, the reference stays.
fn replace(mut text: &str, mut lookup: impl FnMut(&[&str]) -> Option<String>) -> String {
    let mut out = String::new();
    while let Some((before, after)) = text.split_once("${")
        && let Some((inside, rest)) = after.split_once('}')
    {
        let parts: Vec<_> = inside.splitn(3, ':').collect();
        out += before;
        out += &lookup(&parts).unwrap_or_else(|| format!("${{{inside}}}"));
        text = rest;
    }
    out + text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_references_are_replaced_once_and_others_stay() {
        let substitution = Substitution {
            checkout: "/workspace/acme/app".into(),
            project: "/workspace/acme/app".into(),
            workspace_folder: "/src".into(),
            container_variables: Some([("A".into(), "${containerEnv:B}".into())].into()),
        };
        for (text, expected) in [
            ("${localWorkspaceFolderBasename} ${containerWorkspaceFolder}/x", "app /src/x"),
            ("${containerEnv:A}|${containerEnv:B}|${containerEnv:B:b}", "${containerEnv:B}||b"),
            ("${localEnv:PATH}|${env:HOME:http://a:1}", "|http://a:1"),
            ("${HOME} $PATH ${x:-y} ${", "${HOME} $PATH ${x:-y} ${"),
        ] {
            assert_eq!(substitution.text(text), expected);
        }
    }
}
