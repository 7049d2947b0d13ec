//! `berth credential`.

use anyhow::Result;
use berth_protocol::HostRule;
use berth_protocol::credential::{
    AwsKey, Credential, CredentialKind, CredentialWithSecret, OAuthClient, default_prefix,
};
use serde_json::json;

use crate::Context;
use crate::input::SecretSource;
use crate::output::{join, quote_name, table};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Store a secret, read from stdin. The proxy adds it to HTTPS requests to the hosts that you
    /// name
    Add(Box<Add>),
    /// List an environment's credentials. Secrets are never shown
    List {
        /// The environment's name or id
        #[arg(value_name = "ENV")]
        environment: String,
    },
    /// Remove a credential
    #[command(group = clap::ArgGroup::new("which").required(true))]
    Remove {
        /// The environment's name or id
        #[arg(value_name = "ENV")]
        environment: String,
        /// The credential's name
        #[arg(value_name = "NAME", group = "which")]
        credential: Option<String>,
        /// The credential's name, given as a flag
        #[arg(long, group = "which")]
        name: Option<String>,
    },
}

#[derive(clap::Args)]
pub(crate) struct Add {
    /// The environment's name or id
    #[arg(value_name = "ENV")]
    environment: String,
    /// A name for the credential
    #[arg(long)]
    name: String,
    /// If a credential has this name already, replace it and all of its settings
    #[arg(long)]
    replace: bool,
    /// The hosts to send the secret to. This also lets sessions reach them. Repeatable
    #[arg(long, value_name = "HOST[:PORT]", required = true, num_args = 1.., value_delimiter = ',')]
    host: Vec<HostRule>,
    /// Send the secret only for this path and the paths below it
    #[arg(long, value_name = "PATH")]
    path_prefix: Option<String>,
    /// Also send the secret with the setup script's GET and HEAD requests
    #[arg(long)]
    setup: bool,
    #[command(flatten)]
    secret: SecretSource,
    #[command(flatten)]
    kind: KindFlags,
}

// Flags of different kinds cannot be combined. With none of them, the secret is a bearer token.
#[derive(clap::Args)]
#[command(next_help_heading = "How the secret is sent")]
struct KindFlags {
    /// Send the secret in this header [default: Authorization]
    #[arg(long, group = "how")]
    header: Option<String>,
    /// Put this word before the secret in the header [default: Bearer for Authorization, otherwise
    /// none]
    #[arg(long)]
    #[arg(conflicts_with_all = ["basic_user", "query_parameter"])]
    #[arg(conflicts_with_all = ["oauth_token_url", "aws_access_key_id"])]
    prefix: Option<String>,
    /// Use HTTP Basic authentication. Give the user name here, and the password on stdin
    #[arg(long, value_name = "USER", group = "how")]
    basic_user: Option<String>,
    /// Send the secret in this query parameter
    #[arg(long, value_name = "NAME", group = "how")]
    query_parameter: Option<String>,
    /// Send an OAuth 2 access token from this token endpoint. Give the client secret on stdin
    #[arg(long, value_name = "URL", group = "how")]
    oauth_token_url: Option<String>,
    /// The OAuth 2 client id
    #[arg(long, value_name = "ID")]
    oauth_client_id: Option<String>,
    /// The OAuth 2 scopes, separated by spaces
    #[arg(long, value_name = "SCOPES")]
    oauth_scope: Option<String>,
    /// Sign requests with AWS SigV4. Give the access key id here, and the secret key on stdin
    #[arg(long, value_name = "ID", group = "how")]
    aws_access_key_id: Option<String>,
    /// The AWS region to sign for
    #[arg(long, value_name = "REGION")]
    aws_region: Option<String>,
    /// The AWS service to sign for, such as s3. Give only one
    #[arg(long, value_name = "SERVICE")]
    aws_service: Option<String>,
}

impl KindFlags {
    fn resolve(self) -> Result<CredentialKind> {
        let oauth = match (self.oauth_token_url, self.oauth_client_id, self.oauth_scope) {
            (Some(token_url), Some(client_id), scope) => {
                Some(CredentialKind::OAuth2(OAuthClient { token_url, client_id, scope }))
            }
            (None, None, None) => None,
            _ => fail!(
                InvalidArguments,
                "OAuth 2 needs both --oauth-token-url and --oauth-client-id"
            ),
        };
        let aws = match (self.aws_access_key_id, self.aws_region, self.aws_service) {
            (Some(access_key_id), Some(region), Some(service)) => {
                Some(CredentialKind::SigV4(AwsKey { access_key_id, region, service }))
            }
            (None, None, None) => None,
            _ => fail!(
                InvalidArguments,
                "an AWS signature needs all of --aws-access-key-id, --aws-region and --aws-service"
            ),
        };
        let basic = self.basic_user.map(|username| CredentialKind::Basic { username });
        let query = self.query_parameter.map(|parameter| CredentialKind::Query { parameter });
        Ok(oauth.or(aws).or(basic).or(query).unwrap_or_else(|| {
            let header = self.header.unwrap_or("Authorization".into());
            let prefix =
                self.prefix.as_deref().unwrap_or(default_prefix(&header)).trim().to_owned();
            CredentialKind::Header { header, prefix }
        }))
    }
}

fn describe(kind: &CredentialKind) -> String {
    match kind {
        CredentialKind::Header { header, prefix } => {
            format!("{header}: {}", format!("{prefix} …").trim_start())
        }
        CredentialKind::Basic { username } => format!("Basic, as {username}"),
        CredentialKind::Query { parameter } => format!("?{parameter}=…"),
        CredentialKind::OAuth2(client) => format!("OAuth 2, as {}", client.client_id),
        CredentialKind::SigV4(key) => format!("AWS {} in {}", key.service, key.region),
    }
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        match self {
            Self::Add(add) => {
                let kind = add.kind.resolve()?;
                let secret = add.secret.read("Secret")?;
                let credential = Credential {
                    name: add.name,
                    hosts: add.host,
                    kind,
                    path_prefix: add.path_prefix,
                    setup: add.setup,
                };
                let stored = context
                    .client()
                    .await?
                    .put_credential(
                        &add.environment,
                        &CredentialWithSecret { credential, secret },
                        add.replace,
                    )
                    .await?;
                context.format.print(&stored, |stored| {
                    format!(
                        "{} is stored. The proxy adds it to requests to {}.",
                        stored.name,
                        join(&stored.hosts, ", ")
                    )
                })
            }
            Self::List { environment } => context.format.print(
                &context.client().await?.credentials(&environment).await?,
                |credentials| {
                    let row = |credential: &Credential| {
                        let setup = if credential.setup { "yes" } else { "no" };
                        [
                            credential.name.clone(),
                            join(&credential.hosts, ", "),
                            credential.path_prefix.clone().unwrap_or("/".into()),
                            describe(&credential.kind),
                            setup.into(),
                        ]
                    };
                    table(
                        ["NAME", "HOSTS", "PATH", "SENT AS", "SETUP"],
                        credentials.iter().map(row),
                        &format!(
                            "No credentials. Add one with: berth credential add {} --name NAME \
                             --host HOST",
                            quote_name(&environment)
                        ),
                    )
                },
            ),
            Self::Remove { environment, credential, name } => {
                let name = credential.or(name).unwrap_or_default();
                context.client().await?.remove_credential(&environment, &name).await?;
                context.format.print(&json!({"name": name, "removed": true}), |_| {
                    format!("{name} is removed.")
                })
            }
        }
    }
}
