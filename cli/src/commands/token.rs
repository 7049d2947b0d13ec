//! `berth token`.

use std::io::IsTerminal;

use anyhow::{Result, ensure};
use berth_protocol::account::{Dependent, NewToken, Token};
use berth_protocol::client::Client;
use jiff::tz::TimeZone;
use serde_json::json;

use crate::output::{self, age, list, table};
use crate::{Context, input, times};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Make an API token, and print it
    Create {
        /// What it is for
        name: String,
        /// How long it works, such as 30d [default: for ever]
        #[arg(long, value_name = "DURATION", value_parser = input::seconds)]
        expires_in: Option<u64>,
        /// Make it for this user, who has none or has lost theirs. For owners
        #[arg(long, value_name = "EMAIL")]
        user: Option<String>,
        /// First revoke that user's tokens and browsers, and what was made with them. Their
        /// sessions, routines and webhooks stay
        #[arg(long, requires = "user")]
        replace: bool,
    },
    /// List your tokens and signed-in browsers
    List,
    /// Revoke one, and the tokens, browsers, routine tokens and pool secrets that were made with it
    Revoke {
        /// Its id
        id: String,
        #[command(flatten)]
        revocation: Revocation,
    },
}

#[derive(clap::Args)]
pub(crate) struct Revocation {
    /// Let what was made with the token go on working. Only for a token that has not leaked
    #[arg(long)]
    keep_dependents: bool,
    /// Do not ask for confirmation on a terminal
    #[arg(long, short)]
    yes: bool,
}

impl Revocation {
    /// Says what else the revocation takes. Returns that.
    pub(crate) async fn revoke(&self, client: &Client, id: &str) -> Result<Vec<Dependent>> {
        let dependents =
            if self.keep_dependents { Vec::new() } else { client.token_dependents(id).await? };
        if !dependents.is_empty() {
            output::note(format_args!(
                "These were made with the token, and are revoked with it:\n  {}",
                list(&dependents, "\n  ")
            ));
            if !self.yes && std::io::stdin().is_terminal() && std::io::stderr().is_terminal() {
                let question =
                    dialoguer::Confirm::new().with_prompt("Revoke them all?").default(false);
                ensure!(
                    question.wait_for_newline(true).interact()?,
                    "nothing was revoked. To keep them, add --keep-dependents"
                );
            }
        }
        Ok(client.revoke_token(id, self.keep_dependents).await.map(|()| dependents)?)
    }
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let (client, format) = (context.client().await?, context.format);
        let expiry = |token: &Token| {
            token.expires_at.map_or("never".into(), |time| times::show(time, &TimeZone::system()))
        };
        match self {
            Self::Create { name, expires_in, user, replace } => format.print(
                &client.create_token(&NewToken { name, expires_in_secs: expires_in, digest: None, user, replace }).await?,
                |made| {
                    if replace {
                        output::note("Their other tokens and browsers are revoked, with the routine tokens and pool secrets made with those.");
                    }
                    output::note(format_args!(
                        "The token is shown only now. Id: {}. Expires: {}.",
                        made.token_id,
                        expiry(made)
                    ));
                    list(made.token.iter().map(|token| token.expose()), "")
                },
            ),
            Self::List => format.print(&client.tokens().await?, |tokens| {
                let row =
                    |token: &Token| [token.token_id.clone(), token.name.clone(), age(token.created_at), expiry(token)];
                table(["TOKEN", "NAME", "MADE", "EXPIRES"], tokens.iter().map(row), "No tokens.")
            }),
            Self::Revoke { id, revocation } => {
                let dependents = revocation.revoke(&client, &id).await?;
                format.print(&json!({"token_id": id, "revoked": true, "dependents": dependents}), |_| {
                    format!("{id} is revoked.")
                })
            }
        }
    }
}
