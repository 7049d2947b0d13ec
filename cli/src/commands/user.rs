//! `berth user`.

use anyhow::Result;
use berth_protocol::account::{NewUser, Role, User, UserChange};
use berth_protocol::patch::Patch;

use super::limits::{LimitFlags, describe_limits};
use crate::Context;
use crate::output::{self, age, table};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Add a user, and print their API token. Owners only
    Add {
        /// The user's email address
        email: String,
        /// The role: member or owner
        #[arg(long, default_value = "member")]
        role: Role,
    },
    /// Change a user's role. Owners only
    Role {
        /// The user's email address or id
        user: String,
        /// The role: member or owner
        role: Role,
    },
    /// Disable a user. This revokes their tokens, archives their sessions, pauses their routines
    /// and removes their webhooks. Owners only
    Disable {
        /// The user's email address or id
        user: String,
    },
    /// Let a disabled user sign in again. Owners only
    Enable {
        /// The user's email address or id
        user: String,
    },
    /// Set the limits that all of a user's sessions share. Owners only
    Limit {
        /// The user's email address or id
        user: String,
        #[command(flatten)]
        limits: LimitFlags,
    },
    /// List users. Owners only
    List,
}

fn describe_role(user: &User) -> String {
    if user.disabled { "disabled".into() } else { user.role.to_string() }
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let client = context.client().await?;
        let change = async |user: String, role, disabled| {
            let user = client.change_user(&user, &UserChange { role, disabled }).await?;
            if disabled == Some(true) {
                output::note(
                    "Their tokens are revoked, their sessions archived, their routines paused and \
                     their webhooks removed.",
                );
            }
            if disabled == Some(false) {
                output::note(format_args!(
                    "Disabling revokes a user's tokens. To give them another: berth token create \
                     NAME --user {}",
                    user.email
                ));
            }
            if (disabled == Some(true) && user.role == Role::Owner) || role == Some(Role::Member) {
                output::note(
                    "Any pool secrets that this user created are revoked. To create a new one: \
                     berth pool rotate POOL",
                );
            }
            context
                .format
                .print(&user, |user| format!("{} is now: {}", user.email, describe_role(user)))
        };
        match self {
            Self::Role { user, role } => change(user, Some(role), None).await,
            Self::Disable { user } => change(user, None, Some(true)).await,
            Self::Enable { user } => change(user, None, Some(false)).await,
            Self::Add { email, role } => {
                context.format.print(&client.add_user(&NewUser { email, role }).await?, |user| {
                    output::note(format_args!(
                        "{} is added. Give the user these two variables. The token is not shown \
                         again.",
                        user.user_id
                    ));
                    format!("BERTH_URL={}\nBERTH_TOKEN={}", client.url(), user.token.expose())
                })
            }
            Self::Limit { user, limits } => {
                let is_named = |known: &User| {
                    known.user_id.as_str() == user
                        || known.email.to_lowercase() == user.trim().to_lowercase()
                };
                let old = client
                    .users()
                    .await?
                    .into_iter()
                    .find(is_named)
                    .map(|known| known.limits)
                    .unwrap_or_default();
                let patch = Patch::between(&old, &limits.apply_to(old));
                context.format.print(&client.update_limits(&user, &patch).await?, |user| {
                    match describe_limits(user.limits) {
                        none if none.is_empty() => format!("{} has no limits.", user.email),
                        limits => format!("{} is limited to {limits}.", user.email),
                    }
                })
            }
            Self::List => context.format.print(&client.users().await?, |users| {
                let rows = users.iter().map(|user| {
                    [
                        user.user_id.to_string(),
                        user.email.clone(),
                        describe_role(user),
                        age(user.created_at),
                        describe_limits(user.limits),
                    ]
                });
                table(["USER", "EMAIL", "ROLE", "ADDED", "LIMITS"], rows, "No users.")
            }),
        }
    }
}
