//! `berth webhook`.

use anyhow::Result;
use berth_protocol::webhook::{NewWebhook, Webhook, WebhookEvent, WebhookFormat, WebhookSettings};
use serde_json::json;

use crate::Context;
use crate::input::SecretSource;
use crate::output::{self, list, table};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Add a webhook, and print the secret that signs its deliveries. Its URL is read from stdin
    Add {
        /// A name for it
        name: String,
        /// json, or slack for an incoming webhook of Slack's
        #[arg(long, default_value = "json")]
        format: WebhookFormat,
        /// finished, failed or needs_input. Repeatable [default: all]
        #[arg(long, value_name = "EVENT", value_delimiter = ',')]
        on: Vec<WebhookEvent>,
        /// Leave out the turns that a person started
        #[arg(long)]
        unattended_only: bool,
        /// Replace the webhook that has this name, and its signing secret
        #[arg(long)]
        replace: bool,
        #[command(flatten)]
        url: SecretSource,
    },
    /// List your webhooks, with the last error of each
    List,
    /// Send one a test, and say whether it took it
    Test(Named),
    /// Remove one
    Remove(Named),
}

#[derive(clap::Args)]
pub(crate) struct Named {
    /// The webhook's name
    name: String,
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let (client, format) = (context.client().await?, context.format);
        match self {
            Self::Add { name, format: style, on, unattended_only, replace, url } => {
                let settings = WebhookSettings { name, format: style, events: on, unattended_only };
                format.print(
                    &client.put_webhook(&NewWebhook { settings, url: url.read("URL")? }, replace).await?,
                    |added| {
                        output::note(format_args!(
                            "{} is added. This secret signs its deliveries, and is not shown again.",
                            added.settings.name
                        ));
                        list(added.secret.iter().map(|secret| secret.expose()), "")
                    },
                )
            }
            Self::List => format.print(&client.webhooks().await?, |webhooks| {
                let row = |Webhook { settings, host, error, .. }: &Webhook| {
                    let events = list(&settings.events, ",")
                        + if settings.unattended_only { " (unattended)" } else { "" };
                    [
                        settings.name.clone(),
                        host.to_string(),
                        settings.format.to_string(),
                        events,
                        error.clone().unwrap_or_default(),
                    ]
                };
                table(
                    ["NAME", "HOST", "FORMAT", "EVENTS", "ERROR"],
                    webhooks.iter().map(row),
                    "No webhooks. Add one with: berth webhook add NAME",
                )
            }),
            Self::Test(Named { name }) => {
                client.test_webhook(&name).await?;
                format.print(&json!({"name": name, "delivered": true}), |_| {
                    format!("{name} took the test.")
                })
            }
            Self::Remove(Named { name }) => {
                client.remove_webhook(&name).await?;
                format.print(&json!({"name": name, "removed": true}), |_| {
                    format!("{name} is removed.")
                })
            }
        }
    }
}
