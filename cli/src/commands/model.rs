//! `berth model`.

use std::path::PathBuf;

use anyhow::Result;
use berth_protocol::account::{Bedrock, ModelKey, ModelKeyOptions, ModelLogin, ModelScope};
use berth_protocol::client::Client;
use serde_json::json;

use crate::Context;
use crate::input::{self, SecretSource};
use crate::output::{self, join, table};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Store an API key for the model, read from stdin. The stored gateway and headers stay the
    /// same
    Connect(Box<Connect>),
    /// Show where the stored keys are sent, and the names of their headers
    Show,
    /// Remove a stored key
    Disconnect(ScopeFlag),
}

#[derive(clap::Args)]
pub(crate) struct ScopeFlag {
    /// Use the team's key, which applies to every user who has no key of their own. Owners only
    #[arg(long)]
    org: bool,
}

#[derive(clap::Args)]
pub(crate) struct Connect {
    /// The URL of a gateway for the Messages API or the Bedrock API [default: the stored URL, or
    /// else Anthropic's or the AWS region's]
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// Discard the stored gateway, headers and Bedrock settings, and use only the flags that you
    /// give
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    scope: ScopeFlag,
    #[command(flatten)]
    secret: SecretSource,
    /// Send the key in this header [default: x-api-key]
    #[arg(long, value_name = "NAME")]
    header: Option<String>,
    /// Put this word before the key in the header [default: Bearer for Authorization, otherwise
    /// none]
    #[arg(long)]
    prefix: Option<String>,
    /// Send this extra header to the gateway. Do not use this for secrets. Repeatable
    #[arg(long, value_name = "NAME: VALUE", value_parser = input::parse_header)]
    set_header: Vec<(String, String)>,
    /// A file of extra headers that are secret, one "Name: value" per line
    #[arg(long, value_name = "FILE")]
    secret_headers: Option<PathBuf>,
    /// Use Amazon Bedrock. Give the AWS access key id here, and the secret key on stdin
    #[arg(long, value_name = "ID", requires = "aws_region")]
    aws_access_key_id: Option<String>,
    /// The AWS region for Bedrock
    #[arg(long, value_name = "REGION", requires = "aws_access_key_id")]
    aws_region: Option<String>,
}

impl Connect {
    /// Reads the secrets. `stored_url` is given if the key will go to the URL that is stored
    /// already, so that the prompt can name it.
    fn login(self, stored_url: Option<&str>) -> Result<ModelLogin> {
        let bedrock = self.aws_access_key_id.zip(self.aws_region);
        let label = match stored_url {
            Some(url) => format!("Key for {url}"),
            None => if bedrock.is_some() { "Secret access key" } else { "API key" }.into(),
        };
        Ok(ModelLogin {
            secret_headers: self
                .secret_headers
                .as_deref()
                .map(input::read_secret_headers)
                .transpose()?
                .unwrap_or_default(),
            key: self.secret.read(&label)?,
            base_url: self.base_url,
            header: self.header,
            prefix: self.prefix,
            headers: self.set_header.into_iter().collect(),
            bedrock: bedrock.map(|(access_key_id, region)| Bedrock { access_key_id, region }),
        })
    }
}

impl ScopeFlag {
    /// Returns the scope, and the words that name its owner in a message.
    fn resolve(&self) -> (ModelScope, &'static str) {
        if self.org { (ModelScope::Org, "The team's") } else { (ModelScope::User, "Your") }
    }
}

async fn stored_key(client: &Client, scope: ModelScope) -> Result<Option<ModelKey>> {
    Ok(client.connections().await?.model_keys.into_iter().find(|key| key.scope == scope))
}

fn header_names(key: &ModelKey) -> impl Iterator<Item = &String> {
    key.header.iter().chain(&key.header_names)
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let client = context.client().await?;
        match self {
            Self::Connect(connect) => {
                let (scope, whose) = connect.scope.resolve();
                let replace = connect.replace;
                let old = stored_key(&client, scope).await?;
                let old_url = old.as_ref().map(|key| key.url.clone());
                let uses_stored_url =
                    !replace && connect.base_url.is_none() && connect.aws_region.is_none();
                let login = connect.login(old_url.as_deref().filter(|_| uses_stored_url))?;
                let options = ModelKeyOptions {
                    replace,
                    expected_url: uses_stored_url.then(|| old_url.unwrap_or_default()),
                };
                client.connect_model(scope, &login, &options).await?;
                let new = stored_key(&client, scope).await?;
                let url = join(new.iter().map(|key| &key.url), "");
                let headers = Vec::from_iter(new.iter().flat_map(header_names));
                let is_dropped = |name: &&String| {
                    !headers.iter().any(|header| header.eq_ignore_ascii_case(name))
                };
                let dropped = join(old.iter().flat_map(header_names).filter(is_dropped), ", ");
                if !dropped.is_empty() {
                    output::warn(&format!("these headers of the old key are dropped: {dropped}"));
                }
                context.format.print(
                    &json!({"scope": scope, "connected": true, "url": url, "headers": headers}),
                    |_| {
                        let with = if headers.is_empty() {
                            String::new()
                        } else {
                            format!(" Its headers: {}.", join(&headers, ", "))
                        };
                        format!("{whose} model key is stored. It is sent only to {url}.{with}")
                    },
                )
            }
            Self::Show => {
                let all = client.connections().await?;
                let row = |key: &ModelKey| {
                    let whose = if key.scope == ModelScope::Org { "the team's" } else { "yours" };
                    [whose.into(), key.url.clone(), join(header_names(key), ", ")]
                };
                let empty = match all.model {
                    Some(_) => {
                        "Your sessions use the team's key. Store your own with: berth model connect"
                    }
                    None => "No model key. Store one with: berth model connect",
                };
                context.format.print(&all.model_keys, |keys| {
                    table(["KEY", "SENT TO", "HEADERS"], keys.iter().map(row), empty)
                })
            }
            Self::Disconnect(scope) => {
                let (scope, whose) = scope.resolve();
                client.disconnect_model(scope).await?;
                let result = json!({"scope": scope, "connected": false});
                context.format.print(&result, |_| format!("{whose} model key is removed."))
            }
        }
    }
}
