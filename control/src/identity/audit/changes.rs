//! Finds the settings that a request changed, and says so in words.

use std::collections::{BTreeMap, BTreeSet};

use berth_protocol::team::AuditChange;
use bytesize::ByteSize;
use jiff::SignedDuration;
use serde_json::Value;

/// A sentence names this many items of a list, and counts the rest.
const MAX_ITEMS: usize = 5;

/// Compares two records. If there was no old one, nothing has changed.
pub(super) fn between(old: &Value, new: &Value) -> Vec<AuditChange> {
    let mut changes = Vec::new();
    if !old.is_null() {
        compare("", old, new, &mut changes);
    }
    changes
}

fn compare(path: &str, old: &Value, new: &Value, changes: &mut Vec<AuditChange>) {
    let keys = [old, new].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
    let keys: BTreeSet<_> = keys.collect();
    if keys.is_empty() && old != new && path != "version" {
        changes.push(AuditChange { setting: path.into(), from: old.clone(), to: new.clone() });
    }
    for key in keys {
        let inner = format!("{path}.{key}");
        compare(inner.trim_start_matches('.'), &old[key], &new[key], changes);
    }
}

fn label(setting: &str) -> String {
    let name =
        ["_bytes", "_secs", "_usd"].iter().fold(setting, |it, unit| it.trim_end_matches(unit));
    let name = match name.strip_prefix("ceilings.") {
        Some(ceiling @ ("denied_hosts" | "images" | "deny_docker")) => ceiling.into(),
        Some(ceiling) => format!("{ceiling} ceiling"),
        None if name == "allow" => "allowed hosts".into(),
        None => name.trim_start_matches("resources.").to_owned(),
    };
    name.replace(['.', '_'], " ").replace("cpus", "CPUs")
}

fn show(setting: &str, value: &Value, names: &BTreeMap<String, String>) -> String {
    match (value, value.as_u64()) {
        (Value::Null, _) => "none".into(),
        (Value::Bool(is_on), _) => if *is_on { "on" } else { "off" }.into(),
        (Value::String(text), _) => format!("{:.200}", names.get(text).unwrap_or(text)),
        // A size that was given as 1500MB would be rounded in GiB.
        (_, Some(bytes)) if setting.ends_with("_bytes") && bytes.is_multiple_of(1_000_000) => {
            format!("{} MB", bytes / 1_000_000)
        }
        (_, Some(bytes)) if setting.ends_with("_bytes") => ByteSize(bytes).to_string(),
        (_, Some(secs)) if setting.ends_with("_secs") => {
            format!("{:#}", SignedDuration::from_secs(secs.try_into().unwrap_or(i64::MAX)))
        }
        (Value::Number(number), _) => {
            let unit = if setting.ends_with("_usd") { "$" } else { "" };
            format!("{unit}{}", number.as_f64().unwrap_or_default())
        }
        _ => format!("{:.200}", value.to_string()),
    }
}

/// Such as "network from trusted to full", or "allowed hosts gained a.test".
pub(super) fn describe(change: &AuditChange, names: &BTreeMap<String, String>) -> String {
    let AuditChange { setting, from, to } = change;
    let (label, show) = (label(setting), |value: &Value| show(setting, value, names));
    // A script or a prompt is recorded as its digest.
    let is_digest = |value: &Value| value.as_str().is_some_and(|text| text.starts_with("sha256:"));
    if is_digest(from) || is_digest(to) {
        return format!("{label} {}", if to.is_null() { "removed" } else { "edited" });
    }
    if !from.is_array() && !to.is_array() {
        return format!("{label} from {} to {}", show(from), show(to));
    }
    let items = |list: &Value| list.as_array().into_iter().flatten().map(show).collect();
    let (old, new): (BTreeSet<_>, BTreeSet<_>) = (items(from), items(to));
    let mut parts = Vec::new();
    for (verb, items) in [("gained", &new - &old), ("lost", &old - &new)] {
        let mut named: Vec<_> = items.iter().take(MAX_ITEMS).cloned().collect();
        if items.len() > MAX_ITEMS {
            named.push(format!("{} more", items.len() - MAX_ITEMS));
        }
        if !named.is_empty() {
            parts.push(format!("{verb} {}", named.join(", ")));
        }
    }
    format!("{label} {}", if parts.is_empty() { "edited".into() } else { parts.join(" and ") })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_differs_is_described_and_in_its_own_unit() {
        let old = json!({
            "version": 1, "name": "web", "allow": ["a.test", "b.test"], "setup": null,
            "ceilings": {"cpus": null, "memory_bytes": 1 << 30}, "idle_timeout_secs": 600,
        });
        let new = json!({
            "version": 2, "name": "web", "allow": ["b.test", "c.test"], "setup": "sha256:00",
            "ceilings": {"cpus": 2.0, "memory_bytes": 1_500_000_000}, "idle_timeout_secs": 5400,
            "budget": {"max_cost_usd": 2.5},
        });
        let lines: Vec<_> =
            between(&old, &new).iter().map(|change| describe(change, &BTreeMap::new())).collect();
        assert_eq!(
            lines,
            [
                "allowed hosts gained c.test and lost a.test",
                "budget max cost from none to $2.5",
                "CPUs ceiling from none to 2",
                "memory ceiling from 1.0 GiB to 1500 MB",
                "idle timeout from 10m to 1h 30m",
                "setup edited",
            ]
        );
        assert_eq!(between(&Value::Null, &new), []);
    }
}
