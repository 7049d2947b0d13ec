//! `berth webhook`.

use anyhow::Result;
use berth_protocol::webhook::{NewWebhook, Webhook, WebhookEvent, WebhookFormat, WebhookSettings};
use serde_json::json;

use crate::Context;
use crate::input::SecretSource;
use crate::output::{self, join, table};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Add a webhook, and print the secret that signs its deliveries. Give its URL on stdin
    Add {
        /// A name for the webhook
        name: String,
        /// The payload's format: json, or slack for a Slack incoming webhook
        #[arg(long, default_value = "json")]
        format: WebhookFormat,
        /// The events to send: finished, failed or needs_input. Repeatable [default: all]
        #[arg(long, value_name = "EVENT", value_delimiter = ',')]
        on: Vec<WebhookEvent>,
        /// Do not send events for turns that a person started
        #[arg(long)]
        unattended_only: bool,
        /// If a webhook has this name already, replace it and its signing secret
        #[arg(long)]
        replace: bool,
        #[command(flatten)]
        url: SecretSource,
    },
    /// List your webhooks, with the last error of each
    List,
    /// Send a test event to a webhook, and report whether it was accepted
    Test(WebhookArg),
    /// Remove a webhook
    Remove(WebhookArg),
}

#[derive(clap::Args)]
pub(crate) struct WebhookArg {
    /// The webhook's name
    name: String,
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let (client, format) = (context.client().await?, context.format);
        match self {
            Self::Add { name, format: style, on, unattended_only, replace, url } => {
                let settings = WebhookSettings { name, format: style, events: on, unattended_only };
                let webhook = NewWebhook { settings, url: url.read("URL")? };
                format.print(&client.put_webhook(&webhook, replace).await?, |added| {
                    output::note(format_args!(
                        "{} is added. This secret signs its deliveries, and is not shown again.",
                        added.settings.name
                    ));
                    join(added.secret.iter().map(|secret| secret.expose()), "")
                })
            }
            Self::List => format.print(&client.webhooks().await?, |webhooks| {
                let row = |Webhook { settings, host, error, .. }: &Webhook| {
                    let events = join(&settings.events, ",")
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
            Self::Test(WebhookArg { name }) => {
                client.test_webhook(&name).await?;
                format.print(&json!({"name": name, "delivered": true}), |_| {
                    format!("{name} accepted the test event.")
                })
            }
            Self::Remove(WebhookArg { name }) => {
                client.remove_webhook(&name).await?;
                format.print(&json!({"name": name, "removed": true}), |_| {
                    format!("{name} is removed.")
                })
            }
        }
    }
}
