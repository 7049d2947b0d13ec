//! `berth git`.

use anyhow::Result;
use berth_protocol::account::{GitHost, GitIdentity, GitLogin};
use berth_protocol::forge::{Forge, Receiver};
use berth_protocol::{HostRule, Invalid};
use serde_json::json;

use crate::Context;
use crate::input::SecretSource;
use crate::output::{self, fields, table};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Store your token for a git host, read from stdin. Each session can use it only for its own
    /// repositories
    Connect {
        /// The git host, such as github.com or git.example.com:8443. Give the URL of a private
        /// repository instead, and the token is tried on it first
        host: GitHost,
        /// The kind of host: github, gitlab, gitea (also for Forgejo), or plain for git alone
        /// [default: the kind that you last named, or else detected]
        #[arg(long, value_name = "KIND", value_parser = parse_forge)]
        forge: Option<Forge>,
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
    /// Print the URL and a new secret for the webhooks of your repositories on a git host. berth
    /// then uses webhooks instead of polling
    Webhook {
        /// The git host, as `berth git list` shows it
        #[arg(value_parser = git_host)]
        host: HostRule,
        /// Remove the secret, and go back to polling
        #[arg(long)]
        remove: bool,
    },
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

fn parse_forge(text: &str) -> Result<Forge, Invalid> {
    if text.trim().eq_ignore_ascii_case("forgejo") { Ok(Forge::Gitea) } else { text.parse() }
}

pub(super) fn describe_receiver(receiver: &Receiver) -> String {
    output::note(
        "Enter these in each repository's settings, under Webhooks. The secret is not shown again.",
    );
    fields([
        ("Payload URL", receiver.url.clone()),
        ("Secret", receiver.secret.expose().into()),
        ("Events", receiver.events.join(", ")),
    ])
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        match self {
            Self::Connect { host: given, forge: named, username, secret } => {
                let host = &given.host;
                let login =
                    GitLogin { username, token: secret.read(&format!("Token for {host}"))? };
                let client = context.client().await?;
                client.connect_git(&given, named, &login).await?;
                let mut all = client.connections().await?;
                let username = all.git_usernames.remove(&host.to_string());
                let forge = all.git_forges.remove(&host.to_string()).unwrap_or(Forge::Plain);
                if forge == Forge::Plain && named.is_none() {
                    output::note(format!(
                        "berth uses only git on {host}, so sessions there get no pull requests. If \
                         it is GitHub, GitLab, Gitea or Forgejo, connect again with --forge."
                    ));
                }
                let with_name =
                    username.as_ref().map(|name| format!(", with the user name {name}"));
                context.format.print(
                    &json!({"host": host, "connected": true, "username": username, "forge": forge}),
                    |_| {
                        format!(
                            "{host} is connected as {}{}.",
                            forge.title(),
                            with_name.unwrap_or_default()
                        )
                    },
                )
            }
            Self::Webhook { host, remove: true } => {
                context.client().await?.remove_git_receiver(&host.to_string()).await?;
                context.format.print(&json!({"host": host, "removed": true}), |_| {
                    format!("berth polls your repositories on {host} again.")
                })
            }
            Self::Webhook { host, .. } => {
                let client = context.client().await?;
                let receiver = client.rotate_git_receiver(&host.to_string()).await?;
                context.format.print(&receiver, describe_receiver)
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
                    let forge = all.git_forges.get(host).map(Forge::to_string).unwrap_or_default();
                    [host.clone(), forge, all.git_usernames.get(host).cloned().unwrap_or_default()]
                };
                context.format.print(&all.git_hosts, |hosts| {
                    table(
                        ["HOST", "FORGE", "USER NAME"],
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
