//! `berth env update`.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use berth_protocol::HostRule;
use berth_protocol::client::Client;
use berth_protocol::environment::{Environment, EnvironmentSpec, UsedBy};
use berth_protocol::patch::Patch;
use serde_json::json;

use super::settings::{Settings, check_allows_hosts};
use super::warnings;
use crate::output::{self, join, quote_name};

#[derive(clap::Args)]
pub(crate) struct Update {
    /// The environment's name or id
    name: String,
    #[command(flatten)]
    settings: Settings,
    /// Add a host to the allowed hosts. --allow replaces the whole list instead. Repeatable
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    add_allow: Vec<HostRule>,
    /// Remove a host from the allowed hosts. Repeatable
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    remove_allow: Vec<HostRule>,
    /// Remove a variable. Repeatable
    #[arg(long, value_name = "KEY")]
    remove_env: Vec<String>,
}

impl Update {
    /// Updates the environment, and warns of each side effect. Also returns whether it changed.
    pub(super) async fn execute(self, client: &Client) -> Result<(Environment, bool)> {
        let Environment { id, spec: old, .. } = client.environment(&self.name).await?.environment;
        let replaces_hosts = !self.settings.allow.is_empty();
        let given_hosts = [&self.settings.allow[..], &self.add_allow[..]].concat();
        let sets_trusted = self.settings.include_trusted.is_some();
        let is_unsharing = old.shared && self.settings.shared == Some(false);
        let was_team_default = is_unsharing && warnings::is_team_default(client, &old).await?;

        let updated = client.update_environment(id.as_str(), &self.into_patch(&old)?).await?;

        warnings::warn_of_reopened_hosts(&old, &updated.spec, &given_hosts, sets_trusted);
        if is_unsharing {
            // The user's own routines can still use the environment.
            let others = updated.used_by.clone().map(|it| UsedBy { routines: Vec::new(), ..it });
            warnings::warn_of_dependents(&old.name, others.as_ref(), was_team_default);
        }
        let is_removed = |rule: &&HostRule| updated.spec.allow.binary_search(rule).is_err();
        let removed = join(old.allow.iter().filter(is_removed), ", ");
        if replaces_hosts && !removed.is_empty() {
            output::note(format_args!(
                "--allow replaced the list, and removed: {removed}\nTo add a host and keep the \
                 others, use --add-allow."
            ));
        }
        let has_changed = updated.spec != old;
        Ok((updated, has_changed))
    }

    fn into_patch(self, old: &EnvironmentSpec) -> Result<Patch> {
        let mut spec = self.settings.apply_to(old.clone(), Path::new(""))?;
        if !self.add_allow.is_empty() {
            check_allows_hosts(spec.network)?;
        }
        let name = quote_name(&spec.name);
        if let Some(host) = self.remove_allow.iter().find(|rule| !spec.allow.contains(rule)) {
            fail!(
                InvalidArguments,
                "cannot remove {host}, because it is not among the allowed hosts of {name}. List \
                 them with: berth env show {name}"
            );
        }
        if let Some(key) = self.remove_env.iter().find(|key| !spec.variables.contains_key(*key)) {
            fail!(
                InvalidArguments,
                "{name} has no variable {key:?}. List its variables with: berth env show {name}"
            );
        }
        spec.variables.retain(|key, _| !self.remove_env.contains(key));
        // The server edits the list itself, so that other users' concurrent edits are not undone.
        let mut patch = Patch::between(old, &spec.normalised()?);
        patch.remove.insert("allow".into(), json!(BTreeSet::from_iter(self.remove_allow)));
        patch.add.insert("allow".into(), json!(self.add_allow));
        Ok(patch)
    }
}
