//! `berth credential`.

use anyhow::Result;
use berth_protocol::HostRule;
use berth_protocol::environment::{Credential, CredentialWithSecret};
use serde_json::json;

use crate::Context;
use crate::input::SecretSource;
use crate::output::{list, table};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Store a secret from stdin, which the proxy adds to HTTPS requests for some hosts
    Add(Add),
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
    /// A label. A credential of the same name is replaced
    #[arg(long)]
    name: String,
    /// The hosts that get it, and that sessions may so reach. Repeatable
    #[arg(long, value_name = "HOST[:PORT]", required = true, num_args = 1.., value_delimiter = ',')]
    host: Vec<HostRule>,
    /// The header that carries it
    #[arg(long, default_value = "Authorization")]
    header: String,
    /// What goes before the secret [default: Bearer for Authorization, and otherwise nothing]
    #[arg(long)]
    prefix: Option<String>,
    /// Add it only at or below this path
    #[arg(long, value_name = "PATH")]
    path_prefix: Option<String>,
    /// Add it to the setup script's GET and HEAD requests too
    #[arg(long)]
    setup: bool,
    #[command(flatten)]
    secret: SecretSource,
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        match self {
            Self::Add(add) => {
                let secret = add.secret.read("Secret")?;
                let usual = if add.header.eq_ignore_ascii_case("authorization") { "Bearer" } else { "" };
                let prefix = add.prefix.as_deref().unwrap_or(usual).trim().to_owned();
                let credential = Credential {
                    name: add.name,
                    hosts: add.host,
                    header: add.header,
                    prefix,
                    path_prefix: add.path_prefix,
                    setup: add.setup,
                };
                let stored = context
                    .client()
                    .await?
                    .put_credential(&add.environment, &CredentialWithSecret { credential, secret })
                    .await?;
                context.format.print(&stored, |stored| {
                    format!("{} is added to requests for {}.", stored.name, list(&stored.hosts, ", "))
                })
            }
            Self::List { environment } => {
                context.format.print(&context.client().await?.credentials(&environment).await?, |credentials| {
                    let row = |one: &Credential| {
                        let header = format!("{}: {}", one.header, format!("{} …", one.prefix).trim_start());
                        let setup = if one.setup { "yes" } else { "no" };
                        [
                            one.name.clone(),
                            list(&one.hosts, ", "),
                            one.path_prefix.clone().unwrap_or("/".into()),
                            header,
                            setup.into(),
                        ]
                    };
                    table(
                        ["NAME", "HOSTS", "PATH", "HEADER", "SETUP"],
                        credentials.iter().map(row),
                        "No credentials. Add one with: berth credential add",
                    )
                })
            }
            Self::Remove { environment, credential, name } => {
                let name = credential.or(name).unwrap_or_default();
                context.client().await?.remove_credential(&environment, &name).await?;
                context.format.print(&json!({"name": name, "removed": true}), |_| format!("{name} is removed."))
            }
        }
    }
}
