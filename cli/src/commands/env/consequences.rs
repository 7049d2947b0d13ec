//! Warnings of what a change to an environment does besides what was asked for.

use anyhow::Result;
use berth_protocol::HostRule;
use berth_protocol::client::Client;
use berth_protocol::environment::{EnvironmentSpec, NetworkLevel, UsedBy};

use crate::output::{list, warn};

/// The level `none` keeps the list of hosts, so leaving it opens more than those that are `given`.
pub(super) fn warn_of_reopened(
    old: &EnvironmentSpec,
    new: &EnvironmentSpec,
    given: &[HostRule],
    is_given_trusted: bool,
) {
    if old.network != NetworkLevel::None
        || matches!(new.network, NetworkLevel::None | NetworkLevel::Full)
    {
        return;
    }
    let hosts = list(new.allow.iter().filter(|rule| !given.contains(rule)), ",");
    if !hosts.is_empty() {
        warn(&format!(
            "This also opens the saved hosts. To close them: berth env update '{}' --remove-allow '{hosts}'",
            new.name
        ));
    }
    if new.network == NetworkLevel::Custom && new.include_trusted && !is_given_trusted {
        warn(&format!(
            "This also opens the trusted hosts. To close them: berth env update '{}' --include-trusted=false",
            new.name
        ));
    }
}

pub(super) async fn is_team_default(client: &Client, spec: &EnvironmentSpec) -> Result<bool> {
    Ok(spec.shared && client.team().await?.default_environment.as_ref() == Some(&spec.name))
}

/// For one that has been archived, or is no longer shared.
pub(super) fn warn_of_closing(used_by: Option<&UsedBy>, was_team_default: bool) {
    if let Some(used_by) = used_by
        && let Some(routines) = used_by.describe()
    {
        warn(&format!("It is used by {routines}, whose runs will fail. {}", used_by.advice()));
    }
    if was_team_default {
        warn(
            "It was the team's default, so users who chose none now get their own. Set another with: berth team set --default-environment ENV",
        );
    }
}

pub(super) async fn warn_of_new_default(client: &Client) -> Result<()> {
    if let Some(new) = client.environments().await?.into_iter().find(|one| one.default) {
        warn(&format!(
            "It was your default. That is now {}, at the network level {}. Choose another with: berth env use NAME",
            new.spec.name, new.spec.network
        ));
    }
    Ok(())
}
