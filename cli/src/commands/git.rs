//! `berth git`.

use anyhow::Result;
use berth_protocol::account::{GitHost, GitIdentity, GitLogin};
use berth_protocol::{HostRule, Invalid};
use serde_json::json;

use crate::Context;
use crate::input::SecretSource;
use crate::output::{self, table};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Store your token for a git host, read from stdin. Each session can use it only for its own
    /// repositories
    Connect {
        /// The git host, such as github.com or git.example.com:8443. Give the URL of a private
        /// repository instead, and the token is tried on it first
        host: GitHost,
        /// The user name for the token, if the host needs one. '' removes it [default: the stored
        /// name, or x-access-token]
        #[arg(long)]
        username: Option<String>,
        #[command(flatten)]
        secret: SecretSource,
    },
    /// Show or set the author of your sessions' commits. If git has an author configured where you
    /// start a session, that one is used instead
    Identity {
        /// The author's name, like git's user.name
        #[arg(long, requires = "email")]
        name: Option<String>,
        /// The author's email address, like git's user.email
        #[arg(long, value_name = "ADDRESS", requires = "name")]
        email: Option<String>,
    },
    /// List the git hosts that you have connected
    List,
    /// Remove your token for a git host
    Disconnect {
        /// The git host, as `berth git list` shows it
        #[arg(value_parser = git_host)]
        host: HostRule,
    },
}

pub(super) fn git_host(text: &str) -> Result<HostRule, Invalid> {
    text.parse().map(|given: GitHost| given.host)
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        match self {
            Self::Connect { host: given, username, secret } => {
                let host = &given.host;
                let login =
                    GitLogin { username, token: secret.read(&format!("Token for {host}"))? };
                let client = context.client().await?;
                client.connect_git(&given, &login).await?;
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
                    Some(identity) => output::sanitize(&identity.to_string()),
                    None => {
                        format!(
                            "No identity is stored, so commits use {}. Store one with: berth git \
                             identity --name NAME --email ADDRESS",
                            user.email
                        )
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
