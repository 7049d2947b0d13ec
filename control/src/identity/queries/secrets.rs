//! Sealed records: environments' credentials, users' logins, and GitHub Apps.

use berth_protocol::account::{GitLogin, ModelLogin, ModelScope};
use berth_protocol::credential::{Credential, CredentialWithSecret};
use berth_protocol::{EnvironmentId, Host, Secret, UserId};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::automation::github::{AppRecord, Link, Site};
use crate::infra::db::{Store, decode_error, document, to_json};
use crate::infra::error::{ControlError, Result};

const ORG: &str = "org";
const MODEL: &str = "model";

/// What a login is for.
pub(crate) enum Service<'a> {
    Git(&'a Host, u16),
    Model(ModelScope),
    GitHubApp(&'a Site),
    GitHubLink(&'a Site),
    /// The secret of a user's own webhooks.
    GitHubReceiver(&'a Site),
}

impl Service<'_> {
    /// The `holder` and `service` columns.
    fn key(&self, user: &UserId) -> (String, String) {
        match self {
            Self::Git(host, port) => (user.to_string(), format!("git:{host}:{port}")),
            Self::Model(ModelScope::User) => (user.to_string(), MODEL.into()),
            Self::Model(ModelScope::Org) => (ORG.into(), MODEL.into()),
            Self::GitHubApp(site) => app_key(site),
            Self::GitHubLink(site) => (user.to_string(), format!("github:{}", site.name())),
            Self::GitHubReceiver(site) => {
                (user.to_string(), format!("github-receiver:{}", site.name()))
            }
        }
    }
}

fn app_key(site: &Site) -> (String, String) {
    (ORG.into(), format!("github-app:{}", site.name()))
}

#[derive(Default)]
pub(crate) struct Logins {
    pub(crate) git: Vec<(Host, u16, GitLogin)>,
    /// The user's own key, else the organisation's.
    pub(crate) model: Option<(ModelScope, ModelLogin)>,
    pub(crate) github_apps: Vec<(Site, AppRecord)>,
    github_links: Vec<(Site, Link)>,
}

impl Logins {
    /// The site's App, and the user's link to it. A link to an App that has been replaced is none.
    pub(crate) fn github(&self, site: &Site) -> Option<(&AppRecord, Option<&Link>)> {
        let (_, app) = self.github_apps.iter().find(|(of, _)| of == site)?;
        let link = self.github_links.iter().find(|(of, link)| of == site && link.app_id == app.id);
        Some((app, link.map(|(_, link)| link)))
    }
}

/// A login as it was read, for `replace_login`.
pub(crate) struct StoredLogin<T> {
    pub(crate) login: Option<T>,
    user: UserId,
    key: (String, String),
    sealed: Option<String>,
}

impl Store {
    pub(crate) async fn put_credential(
        &self,
        environment: &EnvironmentId,
        by: &UserId,
        entry: &CredentialWithSecret,
        replace: bool,
    ) -> Result<()> {
        // The settings are authenticated with the secret, so write access to the database cannot
        // redirect it.
        let settings = to_json(&entry.credential);
        let sealed = self.seal(&format!("{environment} {settings}"), &entry.secret).await?;
        let mut transaction = self.writer.begin().await?;
        let saved = sqlx::query(
            "INSERT INTO credentials (environment_id, name_key, owner_id, settings, sealed) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (environment_id, name_key) DO UPDATE SET owner_id = $3, settings = $4, sealed = $5 WHERE $6 = 1",
        )
        .bind(environment.as_str())
        .bind(entry.credential.name.to_lowercase())
        .bind(by.as_str())
        .bind(settings)
        .bind(sealed)
        .bind(i64::from(replace))
        .execute(&mut *transaction)
        .await?;
        if saved.rows_affected() == 0 {
            return Err(ControlError::conflict(format!(
                "a credential named {} exists already. Choose another name, or ask to replace it (--replace)",
                entry.credential.name
            )));
        }
        crate::environments::check_soon(&mut transaction, Some(environment)).await?;
        self.commit_policy_change(transaction).await
    }

    /// Returns whether there was one.
    pub(crate) async fn remove_credential(
        &self,
        environment: &EnvironmentId,
        name: &str,
    ) -> Result<bool> {
        self.remove(
            "DELETE FROM credentials WHERE environment_id = $1 AND name_key = $2",
            environment.as_str(),
            &name.to_lowercase(),
        )
        .await
    }

    pub(crate) async fn credentials(&self, environment: &EnvironmentId) -> Result<Vec<Credential>> {
        self.credential_rows(environment)
            .await?
            .iter()
            .map(|row| document(row, "settings"))
            .collect()
    }

    pub(crate) async fn credentials_with_secrets(
        &self,
        environment: &EnvironmentId,
    ) -> Result<Vec<CredentialWithSecret>> {
        let open = |row: &AnyRow| {
            let record = format!("{environment} {}", row.try_get::<String, _>("settings")?);
            Ok(CredentialWithSecret {
                credential: document(row, "settings")?,
                secret: self.unseal(&record, row)?,
            })
        };
        self.credential_rows(environment).await?.iter().map(open).collect()
    }

    async fn credential_rows(&self, environment: &EnvironmentId) -> Result<Vec<AnyRow>> {
        let query = sqlx::query(
            "SELECT settings, sealed FROM credentials WHERE environment_id = $1 ORDER BY name_key",
        );
        Ok(query.bind(environment.as_str()).fetch_all(&self.reader).await?)
    }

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
        let query =
            sqlx::query("SELECT sealed FROM connections WHERE holder = $1 AND service = $2");
        let row = query.bind(&holder).bind(&service).fetch_optional(&self.reader).await?;
        Ok(StoredLogin {
            login: row
                .as_ref()
                .map(|row| self.unseal(&format!("{holder} {service}"), row))
                .transpose()?,
            sealed: row.map(|row| row.try_get("sealed")).transpose()?,
            user: user.clone(),
            key: (holder, service),
        })
    }

    /// Returns false, and stores nothing, if the login has been added, changed or removed since it
    /// was read.
    pub(crate) async fn replace_login<T: Serialize>(
        &self,
        stored: StoredLogin<T>,
        login: &T,
    ) -> Result<bool> {
        let StoredLogin { user, key: (holder, service), sealed: old, .. } = stored;
        let sealed = self.seal(&format!("{holder} {service}"), login).await?;
        let query = match old {
            Some(old) => sqlx::query(
                "UPDATE connections SET owner_id = $4, sealed = $5 WHERE sealed = $1 AND holder = $2 AND service = $3",
            )
            .bind(old),
            None => sqlx::query(
                "INSERT INTO connections (holder, service, owner_id, sealed) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
            ),
        };
        let (query, mut transaction) = (
            query.bind(holder).bind(service).bind(user.as_str()).bind(sealed),
            self.writer.begin().await?,
        );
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

    /// Returns whether there was one.
    pub(crate) async fn remove_login(&self, user: &UserId, service: Service<'_>) -> Result<bool> {
        let (holder, service) = service.key(user);
        self.remove("DELETE FROM connections WHERE holder = $1 AND service = $2", &holder, &service)
            .await
    }

    pub(crate) async fn logins(&self, user: &UserId) -> Result<Logins> {
        let query = sqlx::query(
            "SELECT holder, service, sealed FROM connections WHERE holder IN ($1, $2) AND service NOT LIKE 'github-receiver:%' ORDER BY service",
        );
        let mut logins = Logins::default();
        for row in query.bind(user.as_str()).bind(ORG).fetch_all(&self.reader).await? {
            let (holder, service): (String, String) =
                (row.try_get("holder")?, row.try_get("service")?);
            let record = format!("{holder} {service}");
            if let Some(authority) = service.strip_prefix("git:") {
                let (host, port) = Host::parse_authority(authority)?;
                logins.git.push((host, port.unwrap_or(443), self.unseal(&record, &row)?));
            } else if let Some(authority) = service.strip_prefix("github-app:") {
                logins.github_apps.push((Site::parse(authority)?, self.unseal(&record, &row)?));
            } else if let Some(authority) = service.strip_prefix("github:") {
                logins.github_links.push((Site::parse(authority)?, self.unseal(&record, &row)?));
            } else if holder != ORG {
                logins.model = Some((ModelScope::User, self.unseal(&record, &row)?));
            } else if logins.model.is_none() {
                logins.model = Some((ModelScope::Org, self.unseal(&record, &row)?));
            }
        }
        Ok(logins)
    }

    /// What signs a site's deliveries to this user, or with none to its App.
    pub(crate) async fn receiver_secret(
        &self,
        site: &Site,
        user: Option<&UserId>,
    ) -> Result<Option<Secret>> {
        let (holder, service) = match user {
            Some(user) => Service::GitHubReceiver(site).key(user),
            None => app_key(site),
        };
        let query =
            sqlx::query("SELECT sealed FROM connections WHERE holder = $1 AND service = $2");
        let Some(row) = query.bind(&holder).bind(&service).fetch_optional(&self.reader).await?
        else {
            return Ok(None);
        };
        let record = format!("{holder} {service}");
        match user {
            Some(_) => self.unseal(&record, &row).map(Some),
            None => self.unseal(&record, &row).map(|app: AppRecord| app.webhook_secret),
        }
    }

    async fn remove(&self, sql: &'static str, first: &str, second: &str) -> Result<bool> {
        let mut transaction = self.writer.begin().await?;
        let removed = sqlx::query(sql)
            .bind(first)
            .bind(second)
            .execute(&mut *transaction)
            .await?
            .rows_affected();
        self.commit_policy_change(transaction).await.map(|()| removed > 0)
    }

    pub(crate) async fn seal(&self, record: &str, value: &impl Serialize) -> Result<String> {
        self.seal_bytes(record, to_json(value).as_bytes()).await
    }

    pub(crate) fn unseal<T: DeserializeOwned>(&self, record: &str, row: &AnyRow) -> Result<T> {
        let plain = self.keys.unseal(record, &row.try_get::<String, _>("sealed")?)?;
        // serde's own message could quote the secret.
        serde_json::from_slice(&plain)
            .map_err(|_| decode_error("secret", &std::io::Error::other("its format is unknown")))
    }
}
