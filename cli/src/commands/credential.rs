//! `berth credential`.

use anyhow::{Result, bail};
use berth_protocol::HostRule;
use berth_protocol::credential::{
    AwsKey, Credential, CredentialKind, CredentialWithSecret, OAuthClient, default_prefix,
};
use serde_json::json;

use crate::Context;
use crate::input::SecretSource;
use crate::output::{list, table};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Store a secret from stdin, which the proxy adds to HTTPS requests for some hosts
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
        /// The credential's name, as `add` takes it
        #[arg(long, group = "which")]
        name: Option<String>,
    },
}

#[derive(clap::Args)]
pub(crate) struct Add {
    /// The environment's name or id
    #[arg(value_name = "ENV")]
    environment: String,
    /// A name for it
    #[arg(long)]
    name: String,
    /// Replace the credential that has this name, with all its settings
    #[arg(long)]
    replace: bool,
    /// The hosts that get it, and that sessions may so reach. Repeatable
    #[arg(long, value_name = "HOST[:PORT]", required = true, num_args = 1.., value_delimiter = ',')]
    host: Vec<HostRule>,
    /// Add it only at or below this path
    #[arg(long, value_name = "PATH")]
    path_prefix: Option<String>,
    /// Add it to the setup script's GET and HEAD requests too
    #[arg(long)]
    setup: bool,
    #[command(flatten)]
    secret: SecretSource,
    #[command(flatten)]
    kind: Kind,
}

// The flags of one kind rule out those of every other. With none, the secret is a bearer token.
#[derive(clap::Args)]
#[command(next_help_heading = "How requests carry the secret")]
struct Kind {
    /// In this header [default: Authorization]
    #[arg(long, group = "how")]
    header: Option<String>,
    /// After this word [default: Bearer for Authorization, and otherwise nothing]
    #[arg(long, conflicts_with_all = ["basic_user", "query_parameter", "oauth_token_url", "aws_access_key_id"])]
    prefix: Option<String>,
    /// As this user's password, in HTTP Basic
    #[arg(long, value_name = "USER", group = "how")]
    basic_user: Option<String>,
    /// In this query parameter
    #[arg(long, value_name = "NAME", group = "how")]
    query_parameter: Option<String>,
    /// As an access token from this OAuth 2 endpoint, for which it is the client secret
    #[arg(long, value_name = "URL", group = "how")]
    oauth_token_url: Option<String>,
    /// The OAuth 2 client
    #[arg(long, value_name = "ID")]
    oauth_client_id: Option<String>,
    /// The OAuth 2 scopes, separated by spaces
    #[arg(long, value_name = "SCOPES")]
    oauth_scope: Option<String>,
    /// As an AWS signature by this key, whose secret access key it is
    #[arg(long, value_name = "ID", group = "how")]
    aws_access_key_id: Option<String>,
    /// The AWS region to sign for
    #[arg(long, value_name = "REGION")]
    aws_region: Option<String>,
    /// The one AWS service to sign for, such as s3
    #[arg(long, value_name = "SERVICE")]
    aws_service: Option<String>,
}

impl Kind {
    fn resolve(self) -> Result<CredentialKind> {
        let oauth = match (self.oauth_token_url, self.oauth_client_id, self.oauth_scope) {
            (Some(token_url), Some(client_id), scope) => {
                Some(CredentialKind::OAuth2(OAuthClient { token_url, client_id, scope }))
            }
            (None, None, None) => None,
            _ => bail!("OAuth 2 needs both --oauth-token-url and --oauth-client-id"),
        };
        let aws = match (self.aws_access_key_id, self.aws_region, self.aws_service) {
            (Some(access_key_id), Some(region), Some(service)) => {
                Some(CredentialKind::SigV4(AwsKey { access_key_id, region, service }))
            }
            (None, None, None) => None,
            _ => bail!(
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
                let (kind, secret) = (add.kind.resolve()?, add.secret.read("Secret")?);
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
                        "{} is added to requests for {}.",
                        stored.name,
                        list(&stored.hosts, ", ")
                    )
                })
            }
            Self::List { environment } => context.format.print(
                &context.client().await?.credentials(&environment).await?,
                |credentials| {
                    let row = |one: &Credential| {
                        let setup = if one.setup { "yes" } else { "no" };
                        [
                            one.name.clone(),
                            list(&one.hosts, ", "),
                            one.path_prefix.clone().unwrap_or("/".into()),
                            describe(&one.kind),
                            setup.into(),
                        ]
                    };
                    table(
                        ["NAME", "HOSTS", "PATH", "SENT AS", "SETUP"],
                        credentials.iter().map(row),
                        "No credentials. Add one with: berth credential add",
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
