//! `berth token`.

use anyhow::Result;
use berth_protocol::account::{Dependent, NewToken, Token};
use berth_protocol::client::Client;
use jiff::tz::TimeZone;
use serde_json::json;

use crate::output::{self, age, join, table};
use crate::{Context, input, times};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Create an API token, and print it
    Create {
        /// A name that says what the token is for
        name: String,
        /// How long the token is valid, such as 30d [default: it never expires]
        #[arg(long, value_name = "DURATION", value_parser = input::parse_seconds)]
        expires_in: Option<u64>,
        /// Create the token for this user, who has no token or has lost theirs. Owners only
        #[arg(long, value_name = "EMAIL")]
        user: Option<String>,
        /// First revoke that user's tokens and browser sign-ins, and everything created with them.
        /// Their sessions, routines and webhooks are kept
        #[arg(long, requires = "user")]
        replace: bool,
    },
    /// List your tokens and signed-in browsers
    List,
    /// Revoke a token or a browser sign-in. This also revokes the tokens, sign-ins, routine tokens
    /// and pool secrets created with it
    Revoke {
        /// The token's id, from `berth token list`
        id: String,
        #[command(flatten)]
        revocation: RevokeFlags,
    },
}

#[derive(clap::Args)]
pub(crate) struct RevokeFlags {
    /// Do not revoke what was created with the token. Use this only if the token has not leaked
    #[arg(long)]
    keep_dependents: bool,
    /// Do not ask for confirmation on a terminal
    #[arg(long, short)]
    yes: bool,
}

impl RevokeFlags {
    /// Revokes a token after listing, and asking about, what is revoked with it. Returns that list.
    pub(crate) async fn revoke(&self, client: &Client, id: &str) -> Result<Vec<Dependent>> {
        let dependents =
            if self.keep_dependents { Vec::new() } else { client.token_dependents(id).await? };
        if !dependents.is_empty() {
            output::note(format_args!(
                "These were created with the token, and will be revoked with it:\n  {}",
                join(&dependents, "\n  ")
            ));
            require!(
                self.yes || input::confirm("Revoke them all?")?,
                Cancelled,
                "nothing was revoked. To revoke only the token, add --keep-dependents"
            );
        }
        client.revoke_token(id, self.keep_dependents).await?;
        Ok(dependents)
    }
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let (client, format) = (context.client().await?, context.format);
        let expiry = |token: &Token| {
            token.expires_at.map_or("never".into(), |time| times::format(time, &TimeZone::system()))
        };
        match self {
            Self::Create { name, expires_in, user, replace } => {
                let request =
                    NewToken { name, expires_in_secs: expires_in, digest: None, user, replace };
                let created = client.create_token(&request).await?;
                format.print(&created, |created| {
                    if replace {
                        output::note(
                            "The user's other tokens and browser sign-ins are revoked, with the \
                             routine tokens and pool secrets created with them.",
                        );
                    }
                    output::note(format_args!(
                        "The token is not shown again. Id: {}. Expires: {}.",
                        created.token_id,
                        expiry(created)
                    ));
                    join(created.token.iter().map(|token| token.expose()), "")
                })
            }
            Self::List => format.print(&client.tokens().await?, |tokens| {
                let row = |token: &Token| {
                    [
                        token.token_id.clone(),
                        token.name.clone(),
                        age(token.created_at),
                        expiry(token),
                        format!(
                            "{}{}",
                            token.kind,
                            if token.current { ", in use here" } else { "" }
                        ),
                    ]
                };
                table(
                    ["TOKEN", "NAME", "MADE", "EXPIRES", "KIND"],
                    tokens.iter().map(row),
                    "No tokens.",
                )
            }),
            Self::Revoke { id, revocation } => {
                let is_named = |token: &Token| id == "current" || token.token_id == id;
                if client.tokens().await?.iter().any(|token| token.current && is_named(token)) {
                    output::warn("this terminal uses that token, and will be signed out");
                    require!(
                        revocation.yes || input::confirm("Revoke it?")?,
                        Cancelled,
                        "nothing was revoked. To create another token first, run: berth token \
                         create NAME"
                    );
                }
                let dependents = revocation.revoke(&client, &id).await?;
                format.print(
                    &json!({"token_id": id, "revoked": true, "dependents": dependents}),
                    |_| format!("{id} is revoked."),
                )
            }
        }
    }
}
