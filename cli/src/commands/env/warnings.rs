//! Warnings about the side effects of changing an environment.

use anyhow::Result;
use berth_protocol::HostRule;
use berth_protocol::client::Client;
use berth_protocol::environment::{EnvironmentSpec, NetworkLevel, UsedBy};

use crate::output::{join, quote_name, warn};

/// The level `none` saves the list of hosts. Leaving that level opens all of them, and not only the
/// `given_hosts` that the user has just named.
pub(super) fn warn_of_reopened_hosts(
    old: &EnvironmentSpec,
    new: &EnvironmentSpec,
    given_hosts: &[HostRule],
    sets_trusted: bool,
) {
    if old.network != NetworkLevel::None
        || matches!(new.network, NetworkLevel::None | NetworkLevel::Full)
    {
        return;
    }
    let name = quote_name(&new.name);
    let hosts = join(new.allow.iter().filter(|rule| !given_hosts.contains(rule)), ",");
    if !hosts.is_empty() {
        warn(&format!(
            "this also opens the hosts that were allowed before. To block them: berth env update \
             {name} --remove-allow '{hosts}'"
        ));
    }
    if new.network == NetworkLevel::Custom && new.include_trusted && !sets_trusted {
        warn(&format!(
            "this also opens the trusted hosts. To block them: berth env update {name} \
             --include-trusted=false"
        ));
    }
}

pub(super) async fn is_team_default(client: &Client, spec: &EnvironmentSpec) -> Result<bool> {
    Ok(spec.shared && client.team().await?.default_environment.as_ref() == Some(&spec.name))
}

/// Names what relied on an environment that is now archived, or no longer shared.
pub(super) fn warn_of_dependents(name: &str, used_by: Option<&UsedBy>, was_team_default: bool) {
    if let Some(used_by) = used_by
        && let Some(routines) = used_by.describe()
    {
        warn(&format!("{name} is used by {routines}. Their runs will fail. {}", used_by.advice()));
    }
    if was_team_default {
        warn(&format!(
            "{name} was the team's default. Users who have not chosen an environment now get \
             their own default. To set another: berth team set --default-environment ENV"
        ));
    }
}

pub(super) async fn warn_of_new_default(client: &Client) -> Result<()> {
    if let Some(new) = client.environments().await?.into_iter().find(|it| it.default) {
        warn(&format!(
            "your default environment is now {}, at the network level {}. To choose another: \
             berth env use NAME",
            new.spec.name, new.spec.network
        ));
    }
    Ok(())
}
