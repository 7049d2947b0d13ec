//! `berth routine`.

mod settings;
mod show;

use anyhow::Result;
use berth_protocol::limits;
use berth_protocol::patch::Patch;
use berth_protocol::routine::{Fire, RoutineSpec};
use serde_json::json;

use self::settings::{Removals, Settings};
use crate::output::{self, list};
use crate::{Context, input, times};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Create a routine, and show its coming times
    Create(New),
    /// Change the settings that are given, and keep the others. A flag that can be repeated
    /// replaces its list
    Update {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        settings: Box<Settings>,
        #[command(flatten)]
        removals: Removals,
    },
    /// Create or replace the routines and environments that a file declares: all of them, or none
    Apply(super::apply::Apply),
    /// List your routines
    List,
    /// Show a routine
    Show(Named),
    /// List a routine's coming times
    Next {
        #[command(flatten)]
        named: Named,
        /// Those after this time [default: now]
        #[arg(long, value_name = "TIME")]
        after: Option<String>,
        /// How many
        #[arg(long, value_name = "N", default_value_t = 5)]
        count: u32,
    },
    /// Run a routine now, even if it is paused, and print its session
    Run {
        #[command(flatten)]
        named: Named,
        /// What the agent gets as data, or - to read it from stdin
        #[arg(long)]
        text: Option<String>,
    },
    /// List a routine's runs, newest first
    Runs {
        #[command(flatten)]
        named: Named,
        /// The most to list
        #[arg(long, value_name = "N", default_value_t = 20)]
        limit: u32,
    },
    /// Print a new token that fires a routine. The last one stops working
    Token {
        #[command(flatten)]
        named: Named,
        /// Only revoke the token
        #[arg(long)]
        revoke: bool,
    },
    /// Stop a routine's triggers
    Pause(Named),
    /// Start them again. Missed times are not made up for
    Resume(Named),
    /// Delete a routine and its list of runs. Their sessions stay
    Delete(Named),
}

#[derive(clap::Args)]
#[command(mut_arg("prompt", |prompt| prompt.required_unless_present("prompt_file")))]
pub(crate) struct New {
    /// A name for it
    name: String,
    #[command(flatten)]
    settings: Box<Settings>,
}

#[derive(clap::Args)]
pub(crate) struct Named {
    /// The routine's name or id
    name: String,
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let (client, format) = (&context.client().await?, context.format);
        #[cfg(feature = "host")]
        if matches!(self, Self::Create(_) | Self::Apply { .. } | Self::Resume(_))
            && let Some(warning) = crate::host::systemd::logout_warning(context, Some(client))
        {
            eprintln!("Warning: {warning}");
        }
        match self {
            Self::Create(New { name, settings }) => {
                let spec = settings.over(RoutineSpec {
                    name,
                    timezone: times::own_zone(),
                    ..Default::default()
                })?;
                format.print(&client.create_routine(&spec).await?, |routine| {
                    show::routine(routine) + &super::limits::describe_spending(&routine.spec)
                })
            }
            Self::Update { named, settings, removals } => {
                let old = client.routine(&named.name).await?;
                let mut new = settings
                    .over(removals.over(RoutineSpec { environment: None, ..old.spec.clone() }))?;
                // By its id, because a new environment may have the name of the routine's archived
                // one.
                new.environment = match new.environment {
                    Some(name) => Some(client.environment(&name).await?.environment.id.to_string()),
                    None => old.spec.environment.clone(),
                };
                let updated = client
                    .update_routine(old.id.as_str(), &Patch::between(&old.spec, &new))
                    .await?;
                for gone in old
                    .spec
                    .github
                    .iter()
                    .filter(|old| new.github.iter().all(|new| new.event != old.event))
                {
                    output::warn(&format!(
                        "This trigger is dropped, with its filters: {}",
                        show::trigger(gone)
                    ));
                }
                format.print(&updated, show::routine)
            }
            Self::Apply(apply) => apply.execute(context).await,
            Self::List => {
                format.print(&client.routines().await?, |routines| show::routines(routines))
            }
            Self::Show(named) => format.print(&client.routine(&named.name).await?, show::routine),
            Self::Next { named, after, count } => {
                let zone = times::zone(&client.routine(&named.name).await?.spec.timezone)?;
                let after = after.map(|text| times::read(&text, &zone, 1)).transpose()?;
                format.print(&client.routine_times(&named.name, after, count).await?, |coming| {
                    coming.is_empty().then(|| output::note("It has no coming time."));
                    list(coming.iter().map(|time| times::show(*time, &zone)), "\n")
                })
            }
            Self::Run { named, text } => {
                let text = match text.as_deref() {
                    Some("-") => {
                        Some(input::read_text("-".as_ref(), "the text", limits::MAX_PROMPT_BYTES)?)
                    }
                    _ => text,
                };
                format.print(&client.run_routine(&named.name, &Fire { text }).await?, |run| {
                    list(&run.session_id, "")
                })
            }
            Self::Runs { named, limit } => {
                format.print(&client.runs(&named.name, limit).await?, |runs| show::runs(runs))
            }
            Self::Token { named: Named { name }, revoke: true } => {
                client.revoke_routine_token(&name).await?;
                format.print(&json!({"name": name, "revoked": true}), |_| {
                    format!("{name} has no token now.")
                })
            }
            Self::Token { named, .. } => {
                format.print(&client.rotate_routine_token(&named.name).await?, |made| {
                    output::note(format_args!(
                        "POST to {} with this as the bearer token. It is not shown again.",
                        made.fire_url
                    ));
                    made.token.expose().into()
                })
            }
            Self::Pause(named) => format
                .print(&client.pause_routine(&named.name, true).await?, |_| {
                    format!("{} is paused.", named.name)
                }),
            Self::Resume(named) => {
                format.print(&client.pause_routine(&named.name, false).await?, show::routine)
            }
            Self::Delete(Named { name }) => {
                client.delete_routine(&name).await?;
                format.print(&json!({"name": name, "deleted": true}), |_| {
                    format!("{name} is deleted.")
                })
            }
        }
    }
}
