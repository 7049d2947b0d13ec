//! The logins that berth uses at other services: git tokens, model keys, and GitHub Apps. Each is a
//! sealed row of `connections`.

use berth_protocol::account::{GitLogin, ModelLogin, ModelScope};
use berth_protocol::model::Provider;
use berth_protocol::{Host, Secret, UserId};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::forge::Site;
use crate::forge::github::{AppRecord, Link};
use crate::infra::db::{FromRow, Store, decode_error, to_json};
use crate::infra::error::Result;
use crate::models::{ConnectedKey, StoredKey};

/// The `holder` of a login that serves every user.
const ORG: &str = "org";

/// What a login is for.
pub(crate) enum Service<'a> {
    Git(&'a Host, u16),
    Model(ModelScope, Provider),
    GitHubApp(&'a Site),
    GitHubLink(&'a Site),
    /// The secret of a user's own webhooks, on any kind of git host.
    GitHubReceiver(&'a Site),
}

impl Service<'_> {
    /// The `holder` and `service` columns.
    fn key(&self, user: &UserId) -> (String, String) {
        match self {
            Self::Git(host, port) => (user.to_string(), format!("git:{host}:{port}")),
            Self::Model(ModelScope::User, provider) => (user.to_string(), model_service(*provider)),
            Self::Model(ModelScope::Org, provider) => (ORG.into(), model_service(*provider)),
            Self::GitHubApp(site) => app_key(site),
            Self::GitHubLink(site) => (user.to_string(), format!("github:{}", site.name())),
            Self::GitHubReceiver(site) => {
                (user.to_string(), format!("github-receiver:{}", site.name()))
            }
        }
    }
}

fn model_service(provider: Provider) -> String {
    format!("model:{provider}")
}

fn app_key(site: &Site) -> (String, String) {
    (ORG.into(), format!("github-app:{}", site.name()))
}

/// The unsealed logins that one user can use.
#[derive(Default)]
pub(crate) struct Logins {
    pub(crate) git: Vec<(Host, u16, GitLogin)>,
    /// The user's own model keys, and the organisation's.
    pub(crate) models: Vec<ConnectedKey>,
    pub(crate) github_apps: Vec<(Site, AppRecord)>,
    github_links: Vec<(Site, Link)>,
}

impl Logins {
    /// Returns the user's git token for a site.
    pub(crate) fn git_login(&self, site: &Site) -> Option<&GitLogin> {
        let entry =
            self.git.iter().find(|(host, port, _)| *host == site.host && *port == site.port);
        entry.map(|(_, _, login)| login)
    }

    /// Returns the site's App, and the user's link to it. A link to an App that was replaced does
    /// not count.
    pub(crate) fn github(&self, site: &Site) -> Option<(&AppRecord, Option<&Link>)> {
        let (_, app) = self.github_apps.iter().find(|(other, _)| other == site)?;
        let link =
            self.github_links.iter().find(|(other, link)| other == site && link.app_id == app.id);
        Some((app, link.map(|(_, link)| link)))
    }
}

/// A login with its stored form, so that `replace_login` can detect a concurrent change.
pub(crate) struct StoredLogin<T> {
    pub(crate) login: Option<T>,
    user: UserId,
    key: (String, String),
    sealed: Option<String>,
}

#[derive(FromRow)]
struct ConnectionRow {
    holder: String,
    service: String,
    sealed: String,
}

impl Store {
    /// Stores a login, replacing any for the same service.
    pub(crate) async fn put_login(
        &self,
        user: &UserId,
        service: Service<'_>,
        login: &impl Serialize,
    ) -> Result<()> {
        let (holder, service) = service.key(user);
        let sealed = self.seal(&format!("{holder} {service}"), login).await?;
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query(
            "INSERT INTO connections (holder, service, owner_id, sealed) VALUES ($1, $2, $3, $4)
             ON CONFLICT (holder, service) DO UPDATE SET owner_id = $3, sealed = $4",
        );
        query
            .bind(holder)
            .bind(service)
            .bind(user.as_str())
            .bind(sealed)
            .execute(&mut *transaction)
            .await?;
        self.commit_policy_change(transaction).await
    }

    pub(crate) async fn stored_login<T: DeserializeOwned>(
        &self,
        user: &UserId,
        service: Service<'_>,
    ) -> Result<StoredLogin<T>> {
        let (holder, service) = service.key(user);
        let query = sqlx::query_scalar::<_, String>(
            "SELECT sealed FROM connections WHERE holder = $1 AND service = $2",
        );
        let sealed = query.bind(&holder).bind(&service).fetch_optional(&self.reader).await?;
        let record = format!("{holder} {service}");
        let login = sealed.as_ref().map(|sealed| self.unseal(&record, sealed)).transpose()?;
        Ok(StoredLogin { login, sealed, user: user.clone(), key: (holder, service) })
    }

    /// Stores a login. Returns false, and stores nothing, if it was added, changed or removed after
    /// `stored` was read.
    pub(crate) async fn replace_login<T: Serialize>(
        &self,
        stored: StoredLogin<T>,
        login: &T,
    ) -> Result<bool> {
        let StoredLogin { user, key: (holder, service), sealed: old, .. } = stored;
        let sealed = self.seal(&format!("{holder} {service}"), login).await?;
        let query = match old {
            Some(old) => sqlx::query(
                "UPDATE connections SET owner_id = $4, sealed = $5
                 WHERE sealed = $1 AND holder = $2 AND service = $3",
            )
            .bind(old),
            None => sqlx::query(
                "INSERT INTO connections (holder, service, owner_id, sealed)
                 VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
            ),
        };
        let query = query.bind(holder).bind(service).bind(user.as_str()).bind(sealed);
        let mut transaction = self.writer.begin().await?;
        match query.execute(&mut *transaction).await?.rows_affected() {
            0 => Ok(false),
            _ => self.commit_policy_change(transaction).await.map(|()| true),
        }
    }

    /// Stores a login whose token alone has changed, unless it has been removed meanwhile.
    pub(crate) async fn refresh_login(
        &self,
        user: &UserId,
        service: Service<'_>,
        login: &impl Serialize,
    ) -> Result<()> {
        let (holder, service) = service.key(user);
        let sealed = self.seal(&format!("{holder} {service}"), login).await?;
        let query =
            sqlx::query("UPDATE connections SET sealed = $3 WHERE holder = $1 AND service = $2");
        Ok(query.bind(holder).bind(service).bind(sealed).execute(&self.writer).await.map(drop)?)
    }

    /// Removes a login. Returns whether it existed.
    pub(crate) async fn remove_login(&self, user: &UserId, service: Service<'_>) -> Result<bool> {
        let (holder, service) = service.key(user);
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query("DELETE FROM connections WHERE holder = $1 AND service = $2");
        let removed = query.bind(holder).bind(service).execute(&mut *transaction).await?;
        self.commit_policy_change(transaction).await?;
        Ok(removed.rows_affected() > 0)
    }

    /// Loads the user's logins, and those that serve everyone.
    pub(crate) async fn logins(&self, user: &UserId) -> Result<Logins> {
        let query = sqlx::query_as::<_, ConnectionRow>(
            "SELECT holder, service, sealed FROM connections
             WHERE holder IN ($1, $2) AND service NOT LIKE 'github-receiver:%' ORDER BY service",
        );
        let mut logins = Logins::default();
        for row in query.bind(user.as_str()).bind(ORG).fetch_all(&self.reader).await? {
            let ConnectionRow { holder, service, sealed } = row;
            let record = format!("{holder} {service}");
            if let Some(authority) = service.strip_prefix("git:") {
                let (host, port) = Host::parse_authority(authority)?;
                logins.git.push((host, port.unwrap_or(443), self.unseal(&record, &sealed)?));
            } else if let Some(authority) = service.strip_prefix("github-app:") {
                logins.github_apps.push((Site::parse(authority)?, self.unseal(&record, &sealed)?));
            } else if let Some(authority) = service.strip_prefix("github:") {
                logins.github_links.push((Site::parse(authority)?, self.unseal(&record, &sealed)?));
            } else if service.starts_with("model:") {
                let scope = if holder == ORG { ModelScope::Org } else { ModelScope::User };
                logins.models.push(ConnectedKey { scope, stored: self.unseal(&record, &sealed)? });
            }
        }
        Ok(logins)
    }

    /// Files the model keys of release 0.1.0 under their providers. SQL cannot do that, because a
    /// key's provider is sealed with it, under the row's name.
    pub(crate) async fn migrate_model_keys(&self) -> Result<()> {
        let query = sqlx::query_as::<_, ConnectionRow>(
            "SELECT holder, service, sealed FROM connections WHERE service = 'model'",
        );
        for ConnectionRow { holder, service, sealed } in query.fetch_all(&self.reader).await? {
            let Ok(login) = self.unseal::<ModelLogin>(&format!("{holder} {service}"), &sealed)
            else {
                tracing::warn!("cannot read the model key of {holder}, so it is left as it is");
                continue;
            };
            let service = model_service(login.provider());
            let key = StoredKey { login, preferred_at: Some(jiff::Timestamp::now()) };
            let sealed = self.seal(&format!("{holder} {service}"), &key).await?;
            let query = sqlx::query(
                "UPDATE connections SET service = $2, sealed = $3
                 WHERE holder = $1 AND service = 'model'
                 AND NOT EXISTS (SELECT 1 FROM connections WHERE holder = $1 AND service = $2)",
            );
            query.bind(holder).bind(service).bind(sealed).execute(&self.writer).await?;
        }
        Ok(())
    }

    /// Lists the git hosts for which the user has a webhook secret.
    pub(crate) async fn receiver_hosts(&self, user: &UserId) -> Result<Vec<String>> {
        let query = sqlx::query_scalar::<_, String>(
            "SELECT service FROM connections WHERE holder = $1 ORDER BY service",
        );
        let services = query.bind(user.as_str()).fetch_all(&self.reader).await?;
        let hosts = services.iter().filter_map(|service| service.strip_prefix("github-receiver:"));
        Ok(hosts.map(Into::into).collect())
    }

    /// Returns the secret that signs a site's webhook deliveries: to this user, or with no user, to
    /// the App.
    pub(crate) async fn receiver_secret(
        &self,
        site: &Site,
        user: Option<&UserId>,
    ) -> Result<Option<Secret>> {
        let (holder, service) = match user {
            Some(user) => Service::GitHubReceiver(site).key(user),
            None => app_key(site),
        };
        let query = sqlx::query_scalar::<_, String>(
            "SELECT sealed FROM connections WHERE holder = $1 AND service = $2",
        );
        let Some(sealed) = query.bind(&holder).bind(&service).fetch_optional(&self.reader).await?
        else {
            return Ok(None);
        };
        let record = format!("{holder} {service}");
        match user {
            Some(_) => self.unseal(&record, &sealed).map(Some),
            None => self.unseal(&record, &sealed).map(|app: AppRecord| app.webhook_secret),
        }
    }

    /// Seals the JSON of `value`. It can be unsealed only under the same `record` name.
    pub(crate) async fn seal(&self, record: &str, value: &impl Serialize) -> Result<String> {
        self.seal_bytes(record, to_json(value).as_bytes()).await
    }

    /// Reverses [`Self::seal`].
    pub(crate) fn unseal<T: DeserializeOwned>(&self, record: &str, sealed: &str) -> Result<T> {
        let plain = self.keys.unseal(record, sealed)?;
        // serde's own message could quote the secret.
        serde_json::from_slice(&plain)
            .map_err(|_| decode_error("secret", &std::io::Error::other("its format is unknown")))
    }
}
