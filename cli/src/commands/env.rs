//! `berth env`.

mod settings;
mod show;
mod update;
mod warnings;

use std::path::Path;

use anyhow::Result;
use berth_protocol::client::Client;
use berth_protocol::environment::{Environment, EnvironmentSpec, NetworkLevel, RefusedHost};
use serde_json::json;

pub(crate) use self::settings::Settings;
use crate::output::{self, Format, join, quote_name, table};
use crate::{Context, input};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Create an environment
    Create {
        /// A name for the environment
        name: String,
        #[command(flatten)]
        settings: Box<Settings>,
    },
    /// Change an environment. Settings that you do not give stay the same
    Update(Box<update::Update>),
    /// Create or replace the environments and routines in a YAML file. If one is invalid, nothing
    /// changes
    Apply(super::apply::Apply),
    /// List your environments and the shared ones
    #[command(alias = "ls")]
    List {
        /// List the archived environments instead, with their ids
        #[arg(long)]
        archived: bool,
    },
    /// Show an environment, with its credentials, snapshots and allowed hosts
    #[command(alias = "view")]
    Show {
        #[command(flatten)]
        environment: EnvironmentArg,
        /// List every trusted host, and show long scripts and lists in full
        #[arg(short, long)]
        all: bool,
    },
    /// Make an environment the default for your sessions
    Use(EnvironmentArg),
    /// Stop new sessions from starting in an environment
    Archive(EnvironmentArg),
    /// Restore an archived environment, with its settings and credentials
    Unarchive(EnvironmentArg),
    /// Delete an environment with its credentials and snapshots. This fails while a routine or an
    /// open session uses it
    #[command(alias = "rm")]
    Delete {
        #[command(flatten)]
        environment: EnvironmentArg,
        /// Do not ask for confirmation on a terminal
        #[arg(short, long)]
        yes: bool,
    },
    /// Discard an environment's snapshots, so that the next session runs the setup script again
    Rebuild(EnvironmentArg),
    /// List the hosts that your sessions could not reach, and print the command that allows them
    Suggest(EnvironmentArg),
}

#[derive(clap::Args)]
pub(crate) struct EnvironmentArg {
    /// The environment's name or id
    name: String,
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let format = context.format;
        // Each arm connects for itself, so that a mistake in a file starts no server.
        let client = || context.client();
        let confirm = |environment: Environment, change: &str| {
            format.print(&environment, |it| format!("{} {change}.", it.spec.name))
        };
        match self {
            Self::Create { name, settings } => {
                let defaults = EnvironmentSpec { name, ..Default::default() };
                let spec = settings.apply_to(defaults, Path::new(""))?.normalised()?;
                let created = client().await?.create_environment(&spec).await?;
                let change = format!("is created, at the network level {}", created.spec.network);
                confirm(created, &change)
            }
            Self::Update(update) => {
                let (environment, has_changed) = update.execute(&client().await?).await?;
                confirm(environment, if has_changed { "is updated" } else { "is unchanged" })
            }
            Self::Apply(apply) => apply.execute(context).await,
            Self::List { archived: true } => {
                let environments = client().await?.archived_environments().await?;
                format.print(&environments, |all| show::archived_table(all))
            }
            Self::List { archived: false } => {
                let environments = client().await?.environments().await?;
                format.print(&environments, |all| show::active_table(all))
            }
            Self::Show { environment, all } => {
                let detail = client().await?.environment(&environment.name).await?;
                format.print(&detail, |detail| show::describe(detail, all))
            }
            Self::Use(EnvironmentArg { name }) => {
                confirm(client().await?.use_environment(&name).await?, "is now your default")
            }
            Self::Archive(EnvironmentArg { name }) => {
                confirm(archive(&client().await?, &name).await?, "is archived")
            }
            Self::Unarchive(EnvironmentArg { name }) => {
                confirm(client().await?.unarchive_environment(&name).await?, "is unarchived")
            }
            Self::Delete { environment, yes } => {
                delete(&client().await?, &environment.name, yes, format).await
            }
            Self::Rebuild(EnvironmentArg { name }) => {
                let environment = client().await?.rebuild_environment(&name).await?;
                confirm(environment, "will run its setup script again at the next start")
            }
            Self::Suggest(EnvironmentArg { name }) => {
                suggest(&client().await?, &name, format).await
            }
        }
    }
}

async fn archive(client: &Client, name: &str) -> Result<Environment> {
    let old = client.environment(name).await?.environment;
    let was_team_default = warnings::is_team_default(client, &old.spec).await?;
    let archived = client.archive_environment(old.id.as_str()).await?;
    warnings::warn_of_dependents(&old.spec.name, archived.used_by.as_ref(), was_team_default);
    if old.default {
        warnings::warn_of_new_default(client).await?;
    }
    output::note(format_args!("To undo this: berth env unarchive {}", archived.id));
    Ok(archived)
}

async fn delete(client: &Client, name: &str, yes: bool, format: Format) -> Result<()> {
    let Environment { id, spec, .. } = client.environment(name).await?.environment;
    let name = spec.name;
    let question = format!("Delete {name} with its scripts, credentials and snapshots?");
    require!(yes || input::confirm(&question)?, Cancelled, "{name} was not deleted");
    client.delete_environment(id.as_str()).await?;
    format
        .print(&json!({"id": id, "name": name, "deleted": true}), |_| format!("{name} is deleted."))
}

async fn suggest(client: &Client, name: &str, format: Format) -> Result<()> {
    let spec = client.environment(name).await?.environment.spec;
    let refused = client.refused_hosts(name).await?;
    let allowable: Vec<_> = refused.iter().filter(|it| it.can_allow).collect();
    let command = (!allowable.is_empty()).then(|| allow_command(&spec, &allowable));
    format.print(&json!({"hosts": refused, "command": command}), |_| {
        let rows = refused.iter().map(|it| [it.host.to_string(), it.count.to_string()]);
        let empty = "No hosts to suggest: none was refused, or all of them are allowed now.";
        let hosts = table(["HOST", "REFUSALS"], rows, empty);
        match &command {
            Some(command) => format!("{hosts}\nAllow only the hosts that you expect:\n{command}"),
            None if refused.is_empty() => hosts,
            None => format!("{hosts}\nYou may not allow these in this environment. Ask an owner."),
        }
    })
}

/// A host rule has no character that needs quoting in a shell.
fn allow_command(spec: &EnvironmentSpec, refused: &[&RefusedHost]) -> String {
    let level = if spec.network == NetworkLevel::None { " --network custom" } else { "" };
    let hosts = join(refused.iter().map(|it| &it.host), ",");
    format!("berth env update {}{level} --add-allow {hosts}", quote_name(&spec.name))
}
