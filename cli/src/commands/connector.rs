//! `berth connector`.

mod sign_in;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::Result;
use berth_protocol::Secret;
use berth_protocol::connector::{Connector, ConnectorUpdate, NewConnector, NewConnectorSignIn};
use serde_json::json;

use crate::output::{self, excerpt, table};
use crate::{Context, input};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add a remote MCP server. Its token is read from stdin, unless you sign in with --oauth
    Add(Add),
    /// List your connectors
    List,
    /// Choose which of a connector's tools sessions may call
    Update(Update),
    /// Sign in to a connector again, with OAuth
    Login(Login),
    /// Try a connector, and list its server's tools
    Test(ConnectorArg),
    /// Remove a connector. Running sessions lose it too
    Remove(ConnectorArg),
}

#[derive(clap::Args)]
pub(crate) struct ConnectorArg {
    /// The connector's name
    name: String,
}

#[derive(clap::Args)]
pub(crate) struct Add {
    /// A name for it, such as linear. Agents see it in the names of its tools
    name: String,
    /// The server's Streamable HTTP endpoint, such as https://mcp.example.com/mcp
    #[arg(long)]
    url: String,
    /// Let sessions call only this tool. Repeatable [default: all that the server offers]
    #[arg(long = "tool", value_name = "NAME", value_delimiter = ',')]
    tools: Vec<String>,
    /// Sign in with a browser, by MCP's OAuth flow
    #[arg(long)]
    oauth: bool,
    /// Use no token, and do not read stdin
    #[arg(long, conflicts_with_all = ["oauth", "header", "secret_file"])]
    no_token: bool,
    /// Read the token from this file instead of stdin
    #[arg(long, value_name = "FILE", conflicts_with = "oauth")]
    secret_file: Option<PathBuf>,
    /// Send the token as the whole value of this header, such as X-API-Key [default: as a bearer
    /// token]
    #[arg(long, value_name = "NAME", conflicts_with = "oauth")]
    header: Option<String>,
    /// Replace a connector of the same name
    #[arg(long)]
    replace: bool,
    #[command(flatten, next_help_heading = "OAuth")]
    client: ClientFlags,
}

#[derive(clap::Args)]
pub(crate) struct Update {
    /// The connector's name
    name: String,
    /// Let sessions call only this tool. Repeatable. It replaces the list
    #[arg(long = "tool", value_name = "NAME", value_delimiter = ',')]
    #[arg(required_unless_present = "all_tools")]
    tools: Vec<String>,
    /// Let sessions use all that the server offers, including its resources and prompts
    #[arg(long, conflicts_with = "tools")]
    all_tools: bool,
}

#[derive(clap::Args)]
pub(crate) struct Login {
    /// The connector's name
    name: String,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(Default, PartialEq, clap::Args)]
struct ClientFlags {
    /// A client that you have registered, with the redirect URI http://127.0.0.1:47615/callback
    /// [default: berth registers one]
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// The file with that client's secret, or - for stdin
    #[arg(long, value_name = "FILE", requires = "client_id")]
    client_secret_file: Option<PathBuf>,
    /// A scope to ask for. Repeatable [default: those that the server names]
    #[arg(long = "scope", value_name = "SCOPE")]
    scopes: Vec<String>,
}

impl ClientFlags {
    fn into_request(self, name: String) -> Result<NewConnectorSignIn> {
        Ok(NewConnectorSignIn {
            name,
            client_id: self.client_id,
            client_secret: self
                .client_secret_file
                .as_deref()
                .map(input::read_secret)
                .transpose()?,
            scopes: self.scopes,
            ..NewConnectorSignIn::default()
        })
    }
}

/// Reads the token from its file or from stdin. Empty input on stdin means that there is none.
fn read_token(file: Option<&Path>) -> Result<Option<Secret>> {
    let text = match file {
        Some(file) => return input::read_secret(file).map(Some),
        None if std::io::stdin().is_terminal() => dialoguer::Password::new()
            .with_prompt("Token (leave it empty if the server needs none)")
            .allow_empty_password(true)
            .interact()?,
        None => input::read_text("-".as_ref(), "the token", 16 << 10)?,
    };
    let is_empty = berth_protocol::clean_text(&text).trim().is_empty();
    Ok(if is_empty { None } else { Some(Secret::from_input(&text)?) })
}

impl Add {
    async fn execute(self, context: &Context) -> Result<Connector> {
        let Self { name, tools, header, replace, .. } = self;
        let url = Secret::new(self.url);
        if self.oauth {
            let request = self.client.into_request(name)?;
            let request = NewConnectorSignIn { url: Some(url), tools, replace, ..request };
            return sign_in::run(&context.client().await?, request).await;
        }
        require!(
            self.client == ClientFlags::default(),
            InvalidArguments,
            "--client-id and --scope describe a sign-in: add --oauth"
        );
        let token = if self.no_token { None } else { read_token(self.secret_file.as_deref())? };
        let new = NewConnector { name, url, tools, token, header };
        Ok(context.client().await?.add_connector(&new, replace).await?)
    }
}

fn allowed_tools(connector: &Connector) -> String {
    match &connector.tools[..] {
        [] => format!("all {}", connector.server_tools.len()),
        tools => tools.join(", "),
    }
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let format = context.format;
        let print = |connector: Connector, what: &str| {
            format.print(&connector, |connector| {
                let (name, tools) = (&connector.name, allowed_tools(connector));
                format!("{name} is {what}. Allowed tools: {tools}.")
            })
        };
        match self {
            Self::Add(add) => {
                let added = add.execute(context).await?;
                let advice = format!("Use it with: berth run --connector {} 'TASK'", added.name);
                print(added, "added").map(|()| output::note(advice))
            }
            Self::Login(Login { name, client }) => {
                let request = client.into_request(name)?;
                print(sign_in::run(&context.client().await?, request).await?, "signed in")
            }
            Self::Update(Update { name, tools, .. }) => {
                let (client, update) = (context.client().await?, ConnectorUpdate { tools });
                print(client.update_connector(&name, &update).await?, "updated")
            }
            Self::List => format.print(&context.client().await?.connectors().await?, |all| {
                all.iter().filter_map(|it| it.error.as_deref()).for_each(output::warn);
                let row = |it: &Connector| {
                    let state = if it.error.is_some() { " (signed out)" } else { "" };
                    let (auth, tools) = (format!("{}{state}", it.auth), allowed_tools(it));
                    [it.name.clone(), it.url.clone(), auth, excerpt(&tools, 60)]
                };
                let empty = "No connectors. Add one with: berth connector add NAME --url URL";
                table(["NAME", "URL", "AUTH", "TOOLS"], all.iter().map(row), empty)
            }),
            Self::Test(ConnectorArg { name }) => {
                format.print(&context.client().await?.test_connector(&name).await?, |tried| {
                    output::note(format_args!("{} works.", tried.name));
                    let row = |tool: &String| {
                        let is_allowed = tried.tools.is_empty() || tried.tools.contains(tool);
                        [tool.clone(), if is_allowed { "yes" } else { "no" }.into()]
                    };
                    let rows = tried.server_tools.iter().map(row);
                    table(["TOOL", "ALLOWED"], rows, "Its server has no tools.")
                })
            }
            Self::Remove(ConnectorArg { name }) => {
                context.client().await?.remove_connector(&name).await?;
                format.print(&json!({"name": name, "removed": true}), |_| {
                    format!("{name} is removed.")
                })
            }
        }
    }
}
