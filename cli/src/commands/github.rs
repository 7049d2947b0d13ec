//! `berth github`.

use anyhow::{Context as _, Result};
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use berth_protocol::account::Role;
use berth_protocol::client::Client;
use berth_protocol::github::{App, AppOptions, Authorisation, ManifestCode, callback_url};
use berth_protocol::{HostRule, Secret};
use serde_json::json;
use url::Url;

use super::git::{describe_receiver, git_host};
use crate::output::{self, table};
use crate::{Context, browser};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Create a GitHub App. Sessions then use its tokens instead of personal ones. Owners only
    Setup(Setup),
    /// Link your GitHub account. Your sessions then get the App's tokens for the repositories that
    /// you can access
    Login(HostFlag),
    /// Unlink your GitHub account
    Logout(HostFlag),
    /// Print the URL and a new secret for your repositories' webhooks. berth then uses webhooks
    /// instead of polling
    Webhook {
        #[command(flatten)]
        site: HostFlag,
        /// Remove the secret, and go back to polling
        #[arg(long)]
        remove: bool,
    },
    /// List the GitHub Apps, and your linked account for each
    Status,
    /// Remove a GitHub App and its key from berth. The App stays on GitHub until you delete it
    /// there. Owners only
    Remove(HostFlag),
}

#[derive(clap::Args)]
pub(crate) struct HostFlag {
    /// github.com, or a GitHub Enterprise host [default: the host that has an App, or github.com]
    #[arg(long, value_parser = git_host)]
    host: Option<HostRule>,
}

#[derive(clap::Args)]
pub(crate) struct Setup {
    /// github.com, or a GitHub Enterprise host
    #[arg(long, value_parser = git_host, default_value = "github.com")]
    host: HostRule,
    /// The organisation that will own the App [default: your own account]
    #[arg(long, value_name = "NAME")]
    org: Option<String>,
    /// The name to suggest for the App. GitHub requires a name that no other App has
    #[arg(long)]
    name: Option<String>,
    /// Let any GitHub account authorise and install the App, so that teammates can log in. This is
    /// the default
    #[arg(long)]
    public: bool,
    /// Let only the App's owner, or the members of --org, authorise the App. Required for
    /// Enterprise Managed Users
    #[arg(long, conflicts_with = "public")]
    private: bool,
    /// Have GitHub send the App's events to this server. Give a URL of the server that GitHub can
    /// reach
    #[arg(long, value_name = "URL")]
    webhook: Option<Url>,
    /// Replace this host's existing App. Every user must then run `berth github login` again
    #[arg(long)]
    replace: bool,
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let (client, format) = (&context.client().await?, context.format);
        let apps = client.github_apps().await?;
        match self {
            Self::Setup(setup) => {
                let app = setup.run(client, &apps).await?;
                format.print(&app, |App { name, url, .. }| {
                    format!(
                        "{name} is registered.\nInstall it on your repositories: \
                         {url}/installations/new\nThen each user runs: berth github login"
                    )
                })
            }
            Self::Login(site) => format.print(&login(client, site.app(&apps)?).await?, |app| {
                let account = app.linked.as_deref().unwrap_or_default();
                format!("You are linked to {account} on {}.", app.host)
            }),
            Self::Logout(site) => {
                let host = site.host(&apps);
                client.unlink_github(&host).await?;
                format.print(&json!({"host": host, "linked": null}), |_| {
                    format!("You are no longer linked on {host}.")
                })
            }
            Self::Webhook { site, remove: true } => {
                let host = site.host(&apps);
                client.remove_github_receiver(&host).await?;
                format.print(&json!({"host": host, "removed": true}), |_| {
                    format!("berth polls your repositories on {host} again.")
                })
            }
            Self::Webhook { site, .. } => {
                let receiver = client.rotate_github_receiver(&site.host(&apps)).await?;
                format.print(&receiver, describe_receiver)
            }
            Self::Status => format.print(&apps, |apps| {
                let row = |app: &App| {
                    [
                        app.host.to_string(),
                        app.url.clone(),
                        app.linked.clone().unwrap_or("no".into()),
                    ]
                };
                table(
                    ["HOST", "APP", "LINKED"],
                    apps.iter().map(row),
                    "No GitHub App. An owner can create one with: berth github setup",
                )
            }),
            Self::Remove(site) => {
                let App { host, url, .. } = site.app(&apps)?;
                client.remove_github_app(&host.to_string()).await?;
                format.print(&json!({"host": host, "removed": true}), |_| {
                    format!("{url} is removed from berth.")
                })
            }
        }
    }
}

impl HostFlag {
    fn host(&self, apps: &[App]) -> String {
        match (&self.host, apps) {
            (Some(host), _) | (None, [App { host, .. }]) => host.to_string(),
            (None, _) => "github.com".into(),
        }
    }

    fn app<'a>(&self, apps: &'a [App]) -> Result<&'a App> {
        let host = self.host(apps);
        let found = apps.iter().find(|app| app.host.to_string() == host);
        found.with_context(|| {
            failure!(
                GitHubAppNotFound,
                "{host} has no GitHub App. An owner can create one with: berth github setup \
                 --host {host}"
            )
        })
    }
}

impl Setup {
    /// Checks first what the server would refuse, so that no unused App is left on GitHub.
    async fn run(self, client: &Client, apps: &[App]) -> Result<App> {
        if client.me().await?.role != Role::Owner {
            fail!(
                OwnerRoleRequired,
                "only a user with the role owner can create a GitHub App. Ask an owner to run \
                 this command"
            );
        } else if let Some(app) = apps.iter().find(|app| app.host == self.host && !self.replace) {
            fail!(
                Conflict,
                "{} already has a GitHub App: {}. To replace it with a new one, add --replace",
                app.host,
                app.url
            );
        }
        let host = self.host.to_string();
        let options = AppOptions {
            org: self.org,
            name: self.name,
            private: self.private && !self.public,
            webhook: self.webhook.map(String::from),
            console: false,
        };
        let form = client.github_manifest(&host, &options).await?;
        let code =
            browser::fetch_code(form.url.parse()?, Some(("manifest", form.manifest))).await?;
        Ok(client.register_github_app(&host, &ManifestCode { code }).await?)
    }
}

async fn login(client: &Client, app: &App) -> Result<App> {
    output::note(
        "If GitHub shows a 404 page, the App is private. Its owner can make it public in the \
         App's settings, under Advanced.",
    );
    let verifier = browser::random_text();
    let query = [
        ("client_id", app.client_id.clone()),
        ("redirect_uri", callback_url()),
        ("code_challenge", BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()))),
        ("code_challenge_method", "S256".into()),
    ];
    let code = browser::fetch_code(
        Url::parse_with_params(&format!("https://{}/login/oauth/authorize", app.host), query)?,
        None,
    )
    .await?;
    Ok(client
        .link_github(
            &app.host.to_string(),
            &Authorisation { code, code_verifier: Secret::new(verifier), console: false },
        )
        .await?)
}
