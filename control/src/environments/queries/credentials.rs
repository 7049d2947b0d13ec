//! Environments' credentials. Each has public settings and a sealed secret.

use berth_protocol::credential::{Credential, CredentialWithSecret};
use berth_protocol::{AtField, EnvironmentId, ErrorCode, UserId};

use super::prebuilds;
use crate::infra::db::{FromRow, Json, Store, to_json};
use crate::infra::error::{ControlError, Result};

#[derive(FromRow)]
struct CredentialRow {
    settings: Json<Credential>,
    /// The same column, exactly as it was stored and sealed.
    #[sqlx(rename = "settings")]
    settings_text: String,
    sealed: String,
}

/// The name that a credential's secret is sealed under. It includes the settings, so that someone
/// who can write to the database cannot send the secret to another host.
fn sealed_name(environment: &EnvironmentId, settings: &str) -> String {
    format!("{environment} {settings}")
}

impl Store {
    /// Stores a credential. One of the same name is an error unless `replace` is set.
    pub(crate) async fn put_credential(
        &self,
        environment: &EnvironmentId,
        creator: &UserId,
        entry: &CredentialWithSecret,
        replace: bool,
    ) -> Result<()> {
        let settings = to_json(&entry.credential);
        let sealed = self.seal(&sealed_name(environment, &settings), &entry.secret).await?;
        let mut transaction = self.writer.begin().await?;
        let saved = sqlx::query(
            "INSERT INTO credentials (environment_id, name_key, owner_id, settings, sealed)
             VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (environment_id, name_key) DO UPDATE
             SET owner_id = $3, settings = $4, sealed = $5 WHERE $6 = 1",
        )
        .bind(environment.as_str())
        .bind(entry.credential.name.to_lowercase())
        .bind(creator.as_str())
        .bind(settings)
        .bind(sealed)
        .bind(i64::from(replace))
        .execute(&mut *transaction)
        .await?;
        if saved.rows_affected() == 0 {
            return Err(ControlError::new(
                ErrorCode::NameTaken,
                format!(
                    "a credential named {} exists already. Choose another name, or ask to replace \
                     it (--replace)",
                    entry.credential.name
                ),
            )
            .at("name"));
        }
        prebuilds::schedule_checks(&mut transaction, Some(environment)).await?;
        self.commit_policy_change(transaction).await
    }

    /// Removes a credential. Returns whether it existed.
    pub(crate) async fn remove_credential(
        &self,
        environment: &EnvironmentId,
        name: &str,
    ) -> Result<bool> {
        let mut transaction = self.writer.begin().await?;
        let removed =
            sqlx::query("DELETE FROM credentials WHERE environment_id = $1 AND name_key = $2")
                .bind(environment.as_str())
                .bind(name.to_lowercase())
                .execute(&mut *transaction)
                .await?;
        self.commit_policy_change(transaction).await?;
        Ok(removed.rows_affected() > 0)
    }

    /// Lists an environment's credentials, without their secrets.
    pub(crate) async fn credentials(&self, environment: &EnvironmentId) -> Result<Vec<Credential>> {
        let rows = self.credential_rows(environment).await?;
        Ok(rows.into_iter().map(|row| row.settings.0).collect())
    }

    pub(crate) async fn credentials_with_secrets(
        &self,
        environment: &EnvironmentId,
    ) -> Result<Vec<CredentialWithSecret>> {
        let unseal = |row: CredentialRow| {
            let secret = self.unseal(&sealed_name(environment, &row.settings_text), &row.sealed)?;
            Ok(CredentialWithSecret { credential: row.settings.0, secret })
        };
        self.credential_rows(environment).await?.into_iter().map(unseal).collect()
    }

    async fn credential_rows(&self, environment: &EnvironmentId) -> Result<Vec<CredentialRow>> {
        let query = sqlx::query_as(
            "SELECT settings, sealed FROM credentials WHERE environment_id = $1 ORDER BY name_key",
        );
        Ok(query.bind(environment.as_str()).fetch_all(&self.reader).await?)
    }
}
