//! `berth env apply` and `berth routine apply`, which are the same command.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::Result;
use berth_protocol::client::Client;
use berth_protocol::environment::{Applied, Change, SettingChange};
use berth_protocol::routine::Declarations;
use serde_json::{Value, json};

use super::checkout_environment::{printable, settings_after};
use super::limits::describe_spending;
use crate::checkout::Checkout;
use crate::manifest::widening::widened;
use crate::output::{self, join};
use crate::{Context, input, manifest};

#[derive(clap::Args)]
pub(crate) struct Apply {
    /// The YAML file, or - for stdin
    #[arg(short, long, default_value = "berth.yaml")]
    file: PathBuf,
    /// Check the file and show what would change, without changing anything
    #[arg(long)]
    dry_run: bool,
    /// On a terminal, do not ask before an environment is allowed more
    #[arg(short, long)]
    yes: bool,
}

impl Apply {
    pub(super) async fn execute(self, context: &Context) -> Result<()> {
        let declared = manifest::read(&self.file)?;
        let client = context.client().await?;
        let applied = if self.dry_run {
            client.preview_declarations(&declared).await?
        } else {
            if !self.yes && std::io::stdin().is_terminal() && std::io::stderr().is_terminal() {
                confirm_widening(&client, &declared).await?;
            }
            let applied = client.apply_declarations(&declared).await?;
            self.record_in_checkout(&client, &declared, &applied).await?;
            applied
        };
        let describe = |entry: &Applied| {
            let is_routine = entry.id.starts_with("trig_");
            let kind = if is_routine { "The routine " } else { "" };
            let verb =
                if self.dry_run && entry.change != Change::Unchanged { "would be" } else { "is" };
            let settings: String = entry
                .settings
                .iter()
                .flat_map(describe_change)
                .map(|line| format!("\n  {line}"))
                .collect();
            let is_new = entry.change == Change::Created && is_routine;
            let new_routine =
                declared.routines.iter().find(|routine| is_new && routine.name == entry.name);
            let spending =
                join(new_routine.map(|routine| format!("\n  {}", describe_spending(routine))), "");
            format!("{kind}{} {verb} {}.{settings}{spending}", entry.name, entry.change)
        };
        context.format.print(&applied, |applied| join(applied.iter().map(describe), "\n"))
    }

    /// If the file is a checkout's own, `berth --cloud` need not ask about it again.
    async fn record_in_checkout(
        &self,
        client: &Client,
        declared: &Declarations,
        applied: &[Applied],
    ) -> Result<()> {
        let Ok(file) = self.file.canonicalize() else { return Ok(()) };
        let checkout = file.parent().and_then(|folder| Checkout::find(folder).ok());
        let Some(checkout) = checkout.filter(|it| it.manifest() == file) else { return Ok(()) };
        let stored = client.environments().await?;
        for (spec, applied) in declared.environments.iter().zip(applied) {
            if let Some(environment) = stored.iter().find(|it| it.id.as_str() == applied.id) {
                checkout.record_applied(environment, spec);
            }
        }
        Ok(())
    }
}

async fn confirm_widening(client: &Client, declared: &Declarations) -> Result<()> {
    let (previews, all) =
        (client.preview_declarations(declared).await?, client.environments().await?);
    let mut text = String::new();
    for preview in previews.iter().take(declared.environments.len()) {
        let stored = all.iter().find(|it| it.id.as_str() == preview.id);
        let before = json!(stored.map(|it| it.spec.clone()).unwrap_or_default());
        let wider = widened(&before, &settings_after(preview, stored));
        if !wider.is_empty() {
            let wider = join(wider.iter().flat_map(describe_change), "\n  ");
            text += &format!("This allows more in {}:\n  {wider}\n", preview.name);
        }
    }
    if !text.is_empty() {
        output::note(printable(text.trim_end()));
        require!(input::confirm("Go ahead?")?, Cancelled, "nothing was changed");
    }
    Ok(())
}

/// Describes a change under its key in `berth.yaml`. Variables' values are never shown.
pub(super) fn describe_change(SettingChange { name, from, to }: &SettingChange) -> Vec<String> {
    let key =
        name.trim_end_matches("_bytes").trim_end_matches("_secs").replace("repositories", "repos");
    let text = |value: &Value| match (value, value.as_u64()) {
        (_, Some(bytes)) if name.ends_with("_bytes") => output::size(bytes),
        (_, Some(seconds)) if name.ends_with("_secs") => output::seconds(seconds),
        (Value::Null, _) => "none".into(),
        (Value::String(text), _) => text.clone(),
        (other, _) => other.to_string(),
    };
    let items = |value: &Value| -> Vec<String> {
        match value {
            Value::Array(items) => items.iter().map(text).collect(),
            other => other.as_str().unwrap_or_default().lines().map(str::to_owned).collect(),
        }
    };
    let lines: Vec<_> = match (from, to) {
        (Value::Null, Value::Null) => return vec![format!("{key}: changed")],
        (Value::Object(old), Value::Object(new)) if name == "variables" => {
            let removed =
                old.keys().filter(|key| !new.contains_key(*key)).map(|key| format!("- {key}"));
            let set = new.iter().filter(|(key, value)| old.get(*key) != Some(value));
            removed
                .chain(set.map(|(key, _)| {
                    format!("{} {key}", if old.contains_key(key) { '~' } else { '+' })
                }))
                .collect()
        }
        (Value::Object(_), Value::Object(new)) => {
            let fields = new.iter().filter(|(field, value)| from[field] != **value);
            let inner = |(field, to): (&String, &Value)| SettingChange {
                name: field.clone(),
                from: from[field].clone(),
                to: to.clone(),
            };
            fields.map(inner).flat_map(|change| describe_change(&change)).collect()
        }
        _ if to.is_array() || name.ends_with("_script") || name == "prompt" => {
            let (mut old, mut added) = (items(from), Vec::new());
            for item in items(to) {
                match old.iter().position(|old_item| *old_item == item) {
                    Some(at) => {
                        old.remove(at);
                    }
                    None => added.push(format!("+ {item}")),
                }
            }
            old.iter().map(|item| format!("- {item}")).chain(added).collect()
        }
        _ => return vec![format!("{key}: {} -> {}", text(from), text(to))],
    };
    let heading = format!(
        "{key}:{}",
        if lines.is_empty() { " the same lines, in another order or spacing" } else { "" }
    );
    [heading].into_iter().chain(lines.iter().map(|line| format!("  {line}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_shown_in_the_files_terms() {
        for (name, from, to, shown) in [
            ("network", json!("trusted"), json!("custom"), "network: trusted -> custom"),
            ("disk_bytes", json!(null), json!(1 << 30), "disk: none -> 1.0 GiB"),
            ("idle_timeout_secs", json!(1800), json!(7200), "idle_timeout: 30 min -> 2 h"),
            (
                "allow",
                json!(["a.test", "b.test"]),
                json!(["b.test", "c.test"]),
                "allow:|  - a.test|  + c.test",
            ),
            ("setup_script", json!("a\nb\n"), json!("a\na\n"), "setup_script:|  - b|  + a"),
            (
                "variables",
                json!({"A": "1", "B": "1", "C": "1"}),
                json!({"B": "1", "C": "2", "D": "1"}),
                "variables:|  - A|  ~ C|  + D",
            ),
            (
                "budget",
                json!({"max_time_secs": null}),
                json!({"max_time_secs": 60}),
                "budget:|  max_time: none -> 1 min",
            ),
        ] {
            assert_eq!(
                describe_change(&SettingChange { name: name.into(), from, to }).join("|"),
                shown
            );
        }
    }
}
