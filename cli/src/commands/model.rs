//! `berth model`.

use std::path::PathBuf;

use anyhow::Result;
use berth_protocol::account::{Bedrock, ModelKey, ModelKeyOptions, ModelLogin, ModelScope};
use berth_protocol::client::Client;
use serde_json::json;

use crate::Context;
use crate::input::{self, SecretSource};
use crate::output::{self, list, table};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Store a key for the model API, from stdin. A new key keeps the stored gateway and headers
    Connect(Box<Connect>),
    /// Show where the stored keys are sent, and the names of their headers
    Show,
    /// Forget a stored key
    Disconnect(Scope),
}

#[derive(clap::Args)]
pub(crate) struct Scope {
    /// The key for every user who has none of their own. For owners
    #[arg(long)]
    org: bool,
}

#[derive(clap::Args)]
pub(crate) struct Connect {
    /// A gateway that speaks the Messages API, or Bedrock's [default: the stored one, else
    /// Anthropic's or the region's]
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// Drop the stored gateway, headers and Bedrock settings, and use only the flags that are
    /// given
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    secret: SecretSource,
    /// The header that carries the key [default: x-api-key]
    #[arg(long, value_name = "NAME")]
    header: Option<String>,
    /// The word before the key [default: Bearer for Authorization, and otherwise nothing]
    #[arg(long)]
    prefix: Option<String>,
    /// A further header for the gateway, which is no secret. Repeatable
    #[arg(long, value_name = "NAME: VALUE", value_parser = input::header)]
    set_header: Vec<(String, String)>,
    /// Further headers that are secret, one "Name: value" a line
    #[arg(long, value_name = "FILE")]
    secret_headers: Option<PathBuf>,
    /// Use Amazon Bedrock with this key, whose secret access key is the secret
    #[arg(long, value_name = "ID", requires = "aws_region")]
    aws_access_key_id: Option<String>,
    /// Bedrock's region
    #[arg(long, value_name = "REGION", requires = "aws_access_key_id")]
    aws_region: Option<String>,
}

impl Connect {
    /// `kept_url` is where the key will go, if that is the stored address.
    fn login(self, kept_url: Option<&str>) -> Result<ModelLogin> {
        let bedrock = self.aws_access_key_id.zip(self.aws_region);
        let label = match kept_url {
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

impl Scope {
    /// With the word for whose key it is.
    fn resolve(&self) -> (ModelScope, &'static str) {
        if self.org { (ModelScope::Org, "Everyone's fallback") } else { (ModelScope::User, "Your") }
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
                let ((scope, whose), replace) = (connect.scope.resolve(), connect.replace);
                let old = stored_key(&client, scope).await?;
                let old_url = old.as_ref().map(|key| key.url.clone());
                let keeps_url =
                    !replace && connect.base_url.is_none() && connect.aws_region.is_none();
                let login = connect.login(old_url.as_deref().filter(|_| keeps_url))?;
                let options = ModelKeyOptions {
                    replace,
                    expected_url: keeps_url.then(|| old_url.unwrap_or_default()),
                };
                client.connect_model(scope, &login, &options).await?;
                let new = stored_key(&client, scope).await?;
                let (url, headers) = (
                    list(new.iter().map(|key| &key.url), ""),
                    Vec::from_iter(new.iter().flat_map(header_names)),
                );
                let is_dropped =
                    |name: &&String| !headers.iter().any(|kept| kept.eq_ignore_ascii_case(name));
                let dropped = list(old.iter().flat_map(header_names).filter(is_dropped), ", ");
                if !dropped.is_empty() {
                    output::warn(&format!("These headers of the old key are dropped: {dropped}"));
                }
                context.format.print(
                    &json!({"scope": scope, "connected": true, "url": url, "headers": headers}),
                    |_| {
                        let with = if headers.is_empty() {
                            String::new()
                        } else {
                            format!(" Its headers: {}.", list(&headers, ", "))
                        };
                        format!("{whose} model key is stored. It is sent only to {url}.{with}")
                    },
                )
            }
            Self::Show => {
                let all = client.connections().await?;
                let row = |key: &ModelKey| {
                    let whose = if key.scope == ModelScope::Org { "the team's" } else { "yours" };
                    [whose.into(), key.url.clone(), list(header_names(key), ", ")]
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
                context.format.print(&result, |_| format!("{whose} model key is forgotten."))
            }
        }
    }
}
