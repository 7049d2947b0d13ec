//! `berth model`.

use std::path::PathBuf;

use anyhow::Result;
use berth_protocol::account::{Bedrock, ModelLogin, ModelScope};
use serde_json::json;

use crate::Context;
use crate::input::{self, SecretSource};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Store a key for the model API, from stdin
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
    /// A gateway that speaks the Messages API, or Bedrock's [default: Anthropic's, or the region's]
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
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
    fn login(self) -> Result<ModelLogin> {
        let bedrock = self.aws_access_key_id.zip(self.aws_region);
        Ok(ModelLogin {
            secret_headers: self
                .secret_headers
                .as_deref()
                .map(input::read_secret_headers)
                .transpose()?
                .unwrap_or_default(),
            key: self.secret.read(if bedrock.is_some() { "Secret access key" } else { "API key" })?,
            base_url: self.base_url,
            header: self.header,
            prefix: self.prefix,
            headers: self.set_header.into_iter().collect(),
            bedrock: bedrock.map(|(access_key_id, region)| Bedrock { access_key_id, region }),
        })
    }
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let (org, login) = match self {
            Self::Connect(connect) => (connect.scope.org, Some(connect.login()?)),
            Self::Disconnect(scope) => (scope.org, None),
        };
        let (scope, whose) = if org { (ModelScope::Org, "Everyone's fallback") } else { (ModelScope::User, "Your") };
        let client = context.client().await?;
        let what = match &login {
            Some(login) => client.connect_model(scope, login).await.map(|()| "stored")?,
            None => client.disconnect_model(scope).await.map(|()| "forgotten")?,
        };
        let result = json!({"scope": scope, "connected": login.is_some()});
        context.format.print(&result, |_| format!("{whose} model key is {what}."))
    }
}
