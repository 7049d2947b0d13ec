//! `berth model`.

mod connect;
mod price;

use anyhow::Result;
use berth_protocol::account::{ModelKey, ModelScope};
use berth_protocol::model::Provider;
use serde_json::json;

use crate::Context;
use crate::output::{join, table};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Try a provider's key, read from stdin, and store it. The provider's other settings stay the
    /// same
    Connect(Box<connect::Connect>),
    /// Show the connected providers, and where their keys are sent
    #[command(alias = "list")]
    Show,
    /// Remove a stored key
    Disconnect {
        /// The provider whose key to remove [default: the only one]
        #[arg(long)]
        provider: Option<Provider>,
        #[command(flatten)]
        scope: ScopeFlag,
    },
    /// Show and set what models cost
    #[command(subcommand)]
    Price(price::Command),
}

#[derive(clap::Args)]
pub(crate) struct ScopeFlag {
    /// Use the team's key, which applies to every user who has no key of their own. Owners only
    #[arg(long)]
    org: bool,
}

impl ScopeFlag {
    /// Returns the scope, and the words that name its owner in a message.
    fn resolve(&self) -> (ModelScope, &'static str) {
        if self.org { (ModelScope::Org, "The team's") } else { (ModelScope::User, "Your") }
    }
}

fn header_names(key: &ModelKey) -> impl Iterator<Item = &String> {
    key.header.iter().chain(&key.header_names)
}

fn row(key: &ModelKey) -> [String; 6] {
    let whose = if key.scope == ModelScope::Org { "the team's" } else { "yours" };
    let uses_role = key.bedrock.as_ref().is_some_and(|bedrock| bedrock.host_role);
    let notes = [
        (key.preferred, "preferred"),
        (key.free, "free"),
        (uses_role, "the host's role"),
        (!key.has_key && !uses_role, "no key"),
    ];
    [
        whose.into(),
        key.provider.to_string(),
        key.url.clone(),
        join(&key.model, ""),
        join(header_names(key), ", "),
        join(notes.iter().filter(|(applies, _)| *applies).map(|(_, note)| note), ", "),
    ]
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let client = context.client().await?;
        match self {
            Self::Connect(connect) => connect.execute(context, &client).await,
            Self::Price(command) => command.execute(context, &client).await,
            Self::Show => {
                let all = client.connections().await?;
                let is_listed =
                    |it: &&Provider| all.model_keys.iter().any(|key| key.provider == **it);
                let teams = join(all.model_providers.iter().filter(|it| !is_listed(it)), ", ");
                context.format.print(&all.model_keys, |keys| {
                    let head = ["KEY", "PROVIDER", "SENT TO", "MODEL", "HEADERS", "NOTES"];
                    let empty = "You have no model key. Store one with: berth model connect";
                    let own = table(head, keys.iter().map(row), empty);
                    match teams.as_str() {
                        "" => own,
                        _ => format!("{own}Your sessions can use the team's key for: {teams}"),
                    }
                })
            }
            Self::Disconnect { provider, scope } => {
                let (scope, whose) = scope.resolve();
                client.disconnect_model(scope, provider).await?;
                let result = json!({"scope": scope, "connected": false});
                context.format.print(&result, |_| format!("{whose} model key is removed."))
            }
        }
    }
}
