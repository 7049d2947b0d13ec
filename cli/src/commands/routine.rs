//! `berth routine`.

mod settings;
mod show;

use anyhow::Result;
use berth_protocol::limits;
use berth_protocol::patch::Patch;
use berth_protocol::routine::{Fire, RoutineSpec};
use serde_json::json;

use self::settings::{Settings, UnsetFlag};
use crate::output::{self, join};
use crate::{Context, input, times};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Create a routine, and show when it will run
    Create(Create),
    /// Change a routine. Settings that you do not give stay the same. A repeatable flag replaces
    /// its whole list
    Update {
        #[command(flatten)]
        routine: RoutineArg,
        #[command(flatten)]
        settings: Box<Settings>,
        #[command(flatten)]
        unset: UnsetFlag,
    },
    /// Create or replace the routines and environments in a YAML file. If one is invalid, nothing
    /// changes
    Apply(super::apply::Apply),
    /// List your routines
    List,
    /// Show a routine
    Show(RoutineArg),
    /// List the next times that a routine will run
    Next {
        #[command(flatten)]
        routine: RoutineArg,
        /// List the times after this one [default: now]
        #[arg(long, value_name = "TIME")]
        after: Option<String>,
        /// How many times to list
        #[arg(long, value_name = "N", default_value_t = 5)]
        count: u32,
    },
    /// Run a routine now, even if it is paused, and print the session's id
    Run {
        #[command(flatten)]
        routine: RoutineArg,
        /// Text to give the agent as data, or - to read it from stdin
        #[arg(long)]
        text: Option<String>,
    },
    /// List a routine's runs, newest first
    Runs {
        #[command(flatten)]
        routine: RoutineArg,
        /// The maximum number of runs to list
        #[arg(long, value_name = "N", default_value_t = 20)]
        limit: u32,
    },
    /// Create and print a token that starts a routine over HTTP. The previous token stops working
    Token {
        #[command(flatten)]
        routine: RoutineArg,
        /// Revoke the token, and do not create a new one
        #[arg(long)]
        revoke: bool,
    },
    /// Pause a routine, so that its triggers do not start it
    Pause(RoutineArg),
    /// Resume a paused routine. Runs that it missed are skipped
    Resume(RoutineArg),
    /// Delete a routine and its list of runs. The runs' sessions are kept
    Delete(RoutineArg),
}

#[derive(clap::Args)]
#[command(mut_arg("prompt", |prompt| prompt.required_unless_present("prompt_file")))]
pub(crate) struct Create {
    /// A name for the routine
    name: String,
    #[command(flatten)]
    settings: Box<Settings>,
}

#[derive(clap::Args)]
pub(crate) struct RoutineArg {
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
            output::warn(warning);
        }
        match self {
            Self::Create(Create { name, settings }) => {
                let spec = settings.apply_to(RoutineSpec {
                    name,
                    timezone: times::system_zone(),
                    ..Default::default()
                })?;
                format.print(&client.create_routine(&spec).await?, |routine| {
                    show::describe(routine) + &super::limits::describe_spending(&routine.spec)
                })
            }
            Self::Update { routine, settings, unset } => {
                let old = client.routine(&routine.name).await?;
                let mut new = settings.apply_to(
                    unset.apply_to(RoutineSpec { environment: None, ..old.spec.clone() }),
                )?;
                // Send the id, because a new environment may have the same name as the routine's
                // archived one.
                new.environment = match new.environment {
                    Some(name) => Some(client.environment(&name).await?.environment.id.to_string()),
                    None => old.spec.environment.clone(),
                };
                let updated = client
                    .update_routine(old.id.as_str(), &Patch::between(&old.spec, &new))
                    .await?;
                for dropped in old
                    .spec
                    .github
                    .iter()
                    .filter(|old| new.github.iter().all(|new| new.event != old.event))
                {
                    output::warn(&format!(
                        "this trigger and its filters are dropped: {}",
                        show::describe_trigger(dropped)
                    ));
                }
                format.print(&updated, show::describe)
            }
            Self::Apply(apply) => apply.execute(context).await,
            Self::List => {
                format.print(&client.routines().await?, |routines| show::routines_table(routines))
            }
            Self::Show(routine) => {
                format.print(&client.routine(&routine.name).await?, show::describe)
            }
            Self::Next { routine, after, count } => {
                let zone = times::parse_zone(&client.routine(&routine.name).await?.spec.timezone)?;
                let after = after.map(|text| times::parse(&text, &zone, 1)).transpose()?;
                format.print(
                    &client.routine_times(&routine.name, after, count).await?,
                    |upcoming| {
                        if upcoming.is_empty() {
                            output::note(format_args!("{} has no upcoming runs.", routine.name));
                        }
                        join(upcoming.iter().map(|time| times::format(*time, &zone)), "\n")
                    },
                )
            }
            Self::Run { routine, text } => {
                let text = match text.as_deref() {
                    Some("-") => {
                        Some(input::read_text("-".as_ref(), "the text", limits::MAX_PROMPT_BYTES)?)
                    }
                    _ => text,
                };
                format.print(&client.run_routine(&routine.name, &Fire { text }).await?, |run| {
                    join(&run.session_id, "")
                })
            }
            Self::Runs { routine, limit } => format
                .print(&client.runs(&routine.name, limit).await?, |runs| show::runs_table(runs)),
            Self::Token { routine: RoutineArg { name }, revoke: true } => {
                client.revoke_routine_token(&name).await?;
                format.print(&json!({"name": name, "revoked": true}), |_| {
                    format!("{name} has no token now.")
                })
            }
            Self::Token { routine, .. } => {
                format.print(&client.rotate_routine_token(&routine.name).await?, |created| {
                    output::note(format_args!(
                        "To start the routine, POST to {} with this bearer token. It is not shown \
                         again.",
                        created.fire_url
                    ));
                    created.token.expose().into()
                })
            }
            Self::Pause(routine) => format
                .print(&client.pause_routine(&routine.name, true).await?, |_| {
                    format!("{} is paused.", routine.name)
                }),
            Self::Resume(routine) => {
                format.print(&client.pause_routine(&routine.name, false).await?, show::describe)
            }
            Self::Delete(RoutineArg { name }) => {
                client.delete_routine(&name).await?;
                format.print(&json!({"name": name, "deleted": true}), |_| {
                    format!("{name} is deleted.")
                })
            }
        }
    }
}
