//! `berth model`.

use std::path::PathBuf;

use anyhow::Result;
use berth_protocol::account::{Bedrock, ModelKeyOptions, ModelLogin, ModelScope};
use berth_protocol::client::Client;
use serde_json::json;

use crate::Context;
use crate::input::{self, SecretSource};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Store a key for the model API, from stdin. A new key keeps the stored gateway and headers
    Connect(Box<Connect>),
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
    /// A gateway that speaks the Messages API, or Bedrock's [default: the stored one, else Anthropic's or the region's]
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// Drop the stored gateway, headers and Bedrock settings, and use only the flags that are given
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

/// Where the stored key is sent, if there is one.
async fn stored_url(client: &Client, scope: ModelScope) -> Result<Option<String>> {
    Ok(client.connections().await?.model_keys.into_iter().find(|key| key.scope == scope).map(|key| key.url))
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let client = context.client().await?;
        match self {
            Self::Connect(connect) => {
                let ((scope, whose), replace) = (connect.scope.resolve(), connect.replace);
                let old_url = stored_url(&client, scope).await?;
                let keeps_url = !replace && connect.base_url.is_none() && connect.aws_region.is_none();
                let login = connect.login(old_url.as_deref().filter(|_| keeps_url))?;
                let options = ModelKeyOptions { replace, expected_url: keeps_url.then(|| old_url.unwrap_or_default()) };
                client.connect_model(scope, &login, &options).await?;
                let url = stored_url(&client, scope).await?.unwrap_or_default();
                context.format.print(&json!({"scope": scope, "connected": true, "url": url}), |_| {
                    format!("{whose} model key is stored. It is sent only to {url}.")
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
