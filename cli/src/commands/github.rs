//! `berth github`.

use anyhow::{Result, anyhow, bail};
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use berth_protocol::account::Role;
use berth_protocol::client::Client;
use berth_protocol::github::{
    APP_PERMISSIONS, App, Authorisation, ManifestCode, WEBHOOK_EVENTS, callback_url, webhook_path,
};
use berth_protocol::{HostRule, Secret};
use serde_json::{Value, json};
use url::Url;

use super::account::git_host;
use crate::output::{self, fields, table};
use crate::{Context, browser};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Make a GitHub App, whose tokens sessions then get in place of personal ones. For owners
    Setup(Setup),
    /// Link your GitHub account, so that your sessions get the App's tokens for what you can reach
    Login(Site),
    /// End your link
    Logout(Site),
    /// Print the address and a new secret for your repositories' webhooks, which then take the
    /// place of polling
    Webhook {
        #[command(flatten)]
        site: Site,
        /// Forget the secret, and poll again
        #[arg(long)]
        remove: bool,
    },
    /// List the Apps, and your links to them
    Status,
    /// Forget an App and its key. It stays on GitHub until you delete it there. For owners
    Remove(Site),
}

#[derive(clap::Args)]
pub(crate) struct Site {
    /// github.com, or the host of a GitHub Enterprise [default: the one that has an App, else
    /// github.com]
    #[arg(long, value_parser = git_host)]
    host: Option<HostRule>,
}

#[derive(clap::Args)]
pub(crate) struct Setup {
    /// github.com, or the host of a GitHub Enterprise
    #[arg(long, value_parser = git_host, default_value = "github.com")]
    host: HostRule,
    /// The organisation that will own the App [default: your own account]
    #[arg(long, value_name = "NAME")]
    org: Option<String>,
    /// The name to propose. GitHub needs one that no other App has
    #[arg(long)]
    name: Option<String>,
    /// Let any GitHub account authorise and install it, so that teammates can log in. This is the
    /// default
    #[arg(long)]
    public: bool,
    /// Let only its owner, or the members of --org, authorise it. Enterprise Managed Users need
    /// this
    #[arg(long, conflicts_with = "public")]
    private: bool,
    /// Have GitHub deliver the App's events to this server, which it must be able to reach at this
    /// address
    #[arg(long, value_name = "URL")]
    webhook: Option<Url>,
    /// Take the place of this host's App. Every user must then log in again
    #[arg(long)]
    replace: bool,
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let (client, format) = (&context.client().await?, context.format);
        let apps = client.github_apps().await?;
        match self {
            Self::Setup(setup) => format.print(&setup.run(client, &apps).await?, |App { name, url, .. }| {
                format!("{name} is registered.\nInstall it on your repositories: {url}/installations/new\nThen each user runs: berth github login")
            }),
            Self::Login(site) => format.print(&login(client, site.app(&apps)?).await?, |app| {
                format!("You are linked to {} on {}.", app.linked.as_deref().unwrap_or_default(), app.host)
            }),
            Self::Logout(site) => {
                let host = site.host(&apps);
                client.unlink_github(&host).await?;
                format.print(&json!({"host": host, "linked": null}), |_| format!("You are no longer linked on {host}."))
            }
            Self::Webhook { site, remove: true } => {
                let host = site.host(&apps);
                client.remove_github_receiver(&host).await?;
                format.print(&json!({"host": host, "removed": true}), |_| format!("berth polls your repositories on {host} again."))
            }
            Self::Webhook { site, .. } => format.print(&client.rotate_github_receiver(&site.host(&apps)).await?, |receiver| {
                output::note("Enter these under Settings, Webhooks in each repository. The secret is not shown again.");
                fields([("Payload URL", receiver.url.clone()), ("Secret", receiver.secret.expose().into()), ("Events", WEBHOOK_EVENTS.join(", "))])
            }),
            Self::Status => format.print(&apps, |apps| {
                let row = |app: &App| [app.host.to_string(), app.url.clone(), app.linked.clone().unwrap_or("no".into())];
                table(["HOST", "APP", "LINKED"], apps.iter().map(row), "No App. An owner makes one with: berth github setup")
            }),
            Self::Remove(site) => {
                let App { host, url, .. } = site.app(&apps)?;
                client.remove_github_app(&host.to_string()).await?;
                format.print(&json!({"host": host, "removed": true}), |_| format!("berth has forgotten {url}."))
            }
        }
    }
}

impl Site {
    fn host(&self, apps: &[App]) -> String {
        match (&self.host, apps) {
            (Some(host), _) | (None, [App { host, .. }]) => host.to_string(),
            (None, _) => "github.com".into(),
        }
    }

    fn app<'a>(&self, apps: &'a [App]) -> Result<&'a App> {
        let host = self.host(apps);
        let found = apps.iter().find(|app| app.host.to_string() == host);
        found.ok_or(anyhow!(
            "{host} has no App. An owner makes one with: berth github setup --host {host}"
        ))
    }
}

impl Setup {
    /// Refuses now what would otherwise leave an unused App on GitHub.
    async fn run(self, client: &Client, apps: &[App]) -> Result<App> {
        if client.me().await?.role != Role::Owner {
            bail!("only a user with the role owner can make a GitHub App");
        } else if let Some(app) = apps.iter().find(|app| app.host == self.host && !self.replace) {
            bail!(
                "{} has an App already: {}. To make another in its place, add --replace",
                app.host,
                app.url
            );
        }
        let mut url = Url::parse(&format!("https://{}", self.host))?;
        let owner = self.org.iter().flat_map(|org| ["organizations", org]);
        url.path_segments_mut()
            .map_err(|()| anyhow!("the host has no paths"))?
            .extend(owner.chain(["settings", "apps", "new"]));
        let mut manifest = json!({
            "name": self.name.or(self.org.map(|org| format!("berth for {org}"))).unwrap_or("berth".into()),
            "url": client.url(),
            "public": self.public || !self.private,
            "redirect_url": callback_url(),
            "callback_urls": [callback_url()],
            "default_permissions": APP_PERMISSIONS.into_iter().collect::<Value>(),
        });
        if let Some(server) = &self.webhook {
            let url = format!(
                "{}{}",
                server.as_str().trim_end_matches('/'),
                webhook_path(&self.host, None)
            );
            (manifest["hook_attributes"], manifest["default_events"]) =
                (json!({"url": url}), json!(WEBHOOK_EVENTS));
        }
        let code = browser::fetch_code(url, Some(("manifest", manifest.to_string()))).await?;
        Ok(client.register_github_app(&self.host.to_string(), &ManifestCode { code }).await?)
    }
}

async fn login(client: &Client, app: &App) -> Result<App> {
    output::note(
        "If GitHub answers 404, the App is private. Its owner can make it public in its settings, under Advanced.",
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
            &Authorisation { code, code_verifier: Secret::new(verifier) },
        )
        .await?)
}
