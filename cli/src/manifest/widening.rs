//! Which changes to an environment give its sessions more than they had.
//!
//! A setting that this file does not know always counts, so a new one fails closed.

use berth_protocol::environment::SettingChange;
use serde_json::Value;

/// These choose what runs in a sandbox, and so what can use the environment's credentials.
pub(crate) const CODE_SETTINGS: [&str; 6] =
    ["image", "devcontainer", "setup_script", "start_script", "variables", "skip_detection"];

/// These do not change what a sandbox may reach.
const OTHER_INNER_SETTINGS: [&str; 13] = [
    "name",
    "version",
    "agent",
    "check",
    "cache_key_files",
    "setup_timeout_secs",
    "setup_in_volumes",
    "idle_timeout_secs",
    "commit_trailer",
    "clone_depth",
    "cpus",
    "memory_bytes",
    "disk_bytes",
];

/// The settings in which `new` allows more than `old`. Both are an environment's settings in JSON.
pub(crate) fn widened(old: &Value, new: &Value) -> Vec<SettingChange> {
    let fields = [old, new].into_iter().filter_map(Value::as_object);
    let names: std::collections::BTreeSet<_> = fields.flat_map(|fields| fields.keys()).collect();
    let change = |name: &String| SettingChange {
        name: name.clone(),
        from: old[name].clone(),
        to: new[name].clone(),
    };
    let changes = names.into_iter().map(change).filter(|change| change.from != change.to);
    changes.filter(|change| !is_harmless(change, old, new)).collect()
}

fn is_harmless(SettingChange { name, from, to }: &SettingChange, old: &Value, new: &Value) -> bool {
    let uses_trusted = |it: &Value| {
        it["network"] == "trusted" || (it["network"] == "custom" && it["include_trusted"] == true)
    };
    let is_subset = || {
        let earlier = from.as_array().map_or(&[][..], Vec::as_slice);
        to.as_array().into_iter().flatten().all(|item| earlier.contains(item))
    };
    let reaches_no_more = old["network"] == "full" || new["network"] == "none";
    let keeps_trusted = !uses_trusted(new) || uses_trusted(old);
    match name.as_str() {
        "network" => reaches_no_more || (*from != "none" && *to != "full" && keeps_trusted),
        "include_trusted" => reaches_no_more || keeps_trusted,
        "allow" => reaches_no_more || is_subset(),
        "push_branches" | "connectors" => is_subset(),
        "allow_model_fetch" | "docker" | "shared" => *to != true,
        "inspect" => *to == "all",
        name => CODE_SETTINGS.contains(&name) || OTHER_INNER_SETTINGS.contains(&name),
    }
}

#[cfg(test)]
mod tests {
    use berth_protocol::environment::EnvironmentSpec;
    use serde_json::json;

    use super::*;

    fn names(old: Value, new: Value) -> String {
        let [old, new] = [old, new].map(|settings| {
            let mut all = json!(EnvironmentSpec::default());
            all.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
            all
        });
        crate::output::join(widened(&old, &new).iter().map(|change| &change.name), " ")
    }

    #[test]
    fn only_what_reaches_further_counts() {
        let custom = |hosts: &[&str]| json!({"network": "custom", "allow": hosts});
        let with_trusted = json!({"network": "custom", "include_trusted": true});
        for (old, new, expected) in [
            (json!({}), json!({"setup_script": "x", "check": "y", "cpus": 8}), ""),
            (json!({}), json!({"network": "none"}), ""),
            (json!({}), custom(&[]), ""),
            (json!({}), with_trusted.clone(), ""),
            (json!({"network": "full"}), custom(&["a.test"]), ""),
            (custom(&["a.test", "b.test"]), custom(&["b.test"]), ""),
            (json!({"docker": true, "push_branches": ["*"]}), json!({"inspect": "all"}), ""),
            (json!({}), json!({"network": "full"}), "network"),
            (json!({}), json!({"allow": ["a.test"]}), "allow"),
            (json!({"network": "none"}), json!({}), "network"),
            (json!({"network": "none", "allow": ["a.test"]}), custom(&["a.test"]), "network"),
            (custom(&[]), json!({}), "network"),
            (custom(&[]), with_trusted, "include_trusted"),
            (json!({}), json!({"docker": true, "shared": true}), "docker shared"),
            (json!({}), json!({"allow_model_fetch": true}), "allow_model_fetch"),
            (json!({}), json!({"push_branches": ["main"]}), "push_branches"),
            (json!({"inspect": "all", "pool": "vms"}), json!({}), "inspect pool"),
            (json!({"from_a_later_release": 1}), json!({}), "from_a_later_release"),
        ] {
            assert_eq!(names(old.clone(), new.clone()), expected, "{old} to {new}");
        }
    }
}
