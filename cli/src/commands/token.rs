//! `berth token`.

use anyhow::Result;
use berth_protocol::account::{NewToken, Token};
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
        /// Make it for this user, who has none. For owners
        #[arg(long, value_name = "EMAIL")]
        user: Option<String>,
    },
    /// List your tokens and signed-in browsers
    List,
    /// Revoke one, and end its streams
    Revoke {
        /// Its id
        id: String,
    },
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let (client, format) = (context.client().await?, context.format);
        let expiry =
            |token: &Token| token.expires_at.map_or("never".into(), |time| times::show(time, &TimeZone::system()));
        match self {
            Self::Create { name, expires_in, user } => format.print(
                &client.create_token(&NewToken { name, expires_in_secs: expires_in, digest: None, user }).await?,
                |made| {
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
            Self::Revoke { id } => {
                client.revoke_token(&id).await?;
                format.print(&json!({"token_id": id, "revoked": true}), |_| format!("{id} is revoked."))
            }
        }
    }
}
