//! `berth git` and `berth user`.

use anyhow::Result;
use berth_protocol::account::{GitIdentity, GitLogin, NewUser, Role, User, UserChange};
use berth_protocol::patch::Patch;
use berth_protocol::{Host, HostRule, Invalid};
use serde_json::json;

use super::limits::{LimitFlags, describe_limits};
use crate::Context;
use crate::input::SecretSource;
use crate::output::{self, age, table};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Git {
    /// Store your token for a git host, from stdin. Sessions use it only for their own repositories
    Connect {
        /// Such as github.com, with :PORT if it has one
        #[arg(value_parser = git_host)]
        host: HostRule,
        /// The user name that goes with the token, if the host cares. '' removes it [default: the
        /// stored one, else x-access-token]
        #[arg(long)]
        username: Option<String>,
        #[command(flatten)]
        secret: SecretSource,
    },
    /// Show or change the name and address that your sessions' commits have, unless git has others
    /// where you start one
    Identity {
        /// As git's user.name
        #[arg(long, requires = "email")]
        name: Option<String>,
        /// As git's user.email
        #[arg(long, value_name = "ADDRESS", requires = "name")]
        email: Option<String>,
    },
    /// List the hosts that you have connected
    List,
    /// Forget your token for a git host
    Disconnect {
        /// The host, as it was connected
        #[arg(value_parser = git_host)]
        host: HostRule,
    },
}

pub(super) fn git_host(text: &str) -> Result<HostRule, Invalid> {
    let (host, port) =
        Host::parse_authority(text.trim().trim_start_matches("https://").trim_end_matches('/'))?;
    Ok(HostRule::for_destination(host, port.unwrap_or(443)))
}

impl Git {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        match self {
            Self::Connect { host, username, secret } => {
                let login =
                    GitLogin { username, token: secret.read(&format!("Token for {host}"))? };
                let client = context.client().await?;
                client.connect_git(&host.to_string(), &login).await?;
                let username = client.connections().await?.git_usernames.remove(&host.to_string());
                context.format.print(
                    &json!({"host": host, "connected": true, "username": username}),
                    |_| match &username {
                        Some(name) => format!("{host} is connected, with the user name {name}."),
                        None => format!("{host} is connected."),
                    },
                )
            }
            Self::Identity { name, email } => {
                let client = context.client().await?;
                let user = match name.zip(email) {
                    Some((name, email)) => {
                        client.set_git_identity(&GitIdentity { name, email }).await?
                    }
                    None => client.me().await?,
                };
                context.format.print(&user.git_identity, |identity| match identity {
                    Some(identity) => output::plain(&identity.to_string()),
                    None => {
                        format!("None is stored, so commits are by {}. Store one with --name and --email.", user.email)
                    }
                })
            }
            Self::List => {
                let all = context.client().await?.connections().await?;
                let row = |host: &String| {
                    [host.clone(), all.git_usernames.get(host).cloned().unwrap_or_default()]
                };
                context.format.print(&all.git_hosts, |hosts| {
                    table(
                        ["HOST", "USER NAME"],
                        hosts.iter().map(row),
                        "No git hosts. Add one with: berth git connect HOST",
                    )
                })
            }
            Self::Disconnect { host } => {
                context.client().await?.disconnect_git(&host.to_string()).await?;
                context.format.print(&json!({"host": host, "connected": false}), |_| {
                    format!("{host} is disconnected.")
                })
            }
        }
    }
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Users {
    /// Add a user, and print their token. For owners
    Add {
        /// Their email address
        email: String,
        /// member or owner
        #[arg(long, default_value = "member")]
        role: Role,
    },
    /// Change a user's role. For owners
    Role {
        /// Their address or id
        user: String,
        /// member or owner
        role: Role,
    },
    /// Revoke a user's tokens, archive their sessions, pause their routines and remove their
    /// webhooks. For owners
    Disable {
        /// Their address or id
        user: String,
    },
    /// Let a disabled user sign in again. For owners
    Enable {
        /// Their address or id
        user: String,
    },
    /// Change the limits of a user's sessions together. For owners
    Limit {
        /// Their address or id
        user: String,
        #[command(flatten)]
        limits: LimitFlags,
    },
    /// List users. For owners
    List,
}

fn standing(user: &User) -> String {
    if user.disabled { "disabled".into() } else { user.role.to_string() }
}

impl Users {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let client = context.client().await?;
        let change = async |user: String, role, disabled| {
            let user = client.change_user(&user, &UserChange { role, disabled }).await?;
            if disabled == Some(true) {
                output::note(
                    "Their tokens are revoked, their sessions archived, their routines paused and their webhooks removed.",
                );
            }
            if (disabled == Some(true) && user.role == Role::Owner) || role == Some(Role::Member) {
                output::note(
                    "This revokes any pool secret that they made. Make a new one with: berth pool rotate POOL",
                );
            }
            context.format.print(&user, |user| format!("{} is now: {}", user.email, standing(user)))
        };
        match self {
            Self::Role { user, role } => change(user, Some(role), None).await,
            Self::Disable { user } => change(user, None, Some(true)).await,
            Self::Enable { user } => change(user, None, Some(false)).await,
            Self::Add { email, role } => {
                context.format.print(&client.add_user(&NewUser { email, role }).await?, |user| {
                    output::note(format_args!(
                        "{} is added. Give them these; the token is not shown again.",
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
                let patch = Patch::between(&old, &limits.over(old));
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
                        standing(user),
                        age(user.created_at),
                        describe_limits(user.limits),
                    ]
                });
                table(["USER", "EMAIL", "ROLE", "ADDED", "LIMITS"], rows, "No users.")
            }),
        }
    }
}
