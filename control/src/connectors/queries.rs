//! Stored connectors. The URL is sealed with the tokens, so that someone who can write to the
//! database cannot send them to another host.

use berth_protocol::connector::{Connector, ConnectorAuth};
use berth_protocol::{AtField, ErrorCode, Secret, UserId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::oauth::Grant;
use crate::infra::db::{FromRow, Json, Store, to_json, without_nul};
use crate::infra::error::{ControlError, Result};

const MAX_CONNECTORS: i64 = 100;

/// The sealed part of a connector.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Endpoint {
    pub(super) url: Secret,
    /// The fixed token, or OAuth's access token.
    pub(super) token: Option<Secret>,
    pub(super) header: Option<String>,
    pub(super) grant: Option<Grant>,
}

pub(super) struct ConnectorRecord {
    pub(super) owner: UserId,
    pub(super) name: String,
    pub(super) tools: Vec<String>,
    pub(super) server_tools: Vec<String>,
    pub(super) endpoint: Endpoint,
    /// Changes whenever `endpoint` does.
    pub(super) revision: String,
    /// Why its owner must sign in again.
    pub(super) error: Option<String>,
}

#[derive(FromRow)]
struct ConnectorRow {
    name: String,
    tools: Json<Vec<String>>,
    server_tools: Json<Vec<String>>,
    sealed: String,
    revision: String,
    error: Option<String>,
}

impl ConnectorRecord {
    pub(super) fn new(owner: UserId, name: String, tools: Vec<String>, endpoint: Endpoint) -> Self {
        let (server_tools, revision) = (Vec::new(), new_revision());
        Self { owner, name, tools, server_tools, endpoint, revision, error: None }
    }

    /// As the API shows it.
    pub(super) fn present(self) -> Connector {
        let Endpoint { url, token, grant, .. } = self.endpoint;
        Connector {
            name: self.name,
            url: url.expose().split('?').next().unwrap_or_default().into(),
            auth: match (grant, token) {
                (Some(_), _) => ConnectorAuth::OAuth,
                (None, Some(_)) => ConnectorAuth::Token,
                (None, None) => ConnectorAuth::None,
            },
            tools: self.tools,
            server_tools: self.server_tools,
            error: self.error,
        }
    }
}

fn new_revision() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// `resealing.rs` builds the same name in SQL.
fn sealed_name(owner: &UserId, name: &str) -> String {
    format!("{owner} connector:{name}")
}

fn not_found(name: &str) -> ControlError {
    let message = format!(
        "you have no connector named {name:.100}. Add it with: berth connector add {name:.100} \
         --url URL"
    );
    ControlError::new(ErrorCode::ConnectorNotFound, message)
}

pub(super) fn name_taken(name: &str) -> ControlError {
    let message = format!(
        "a connector named {name} exists already. Choose another name, or ask to replace it \
         (--replace)"
    );
    ControlError::new(ErrorCode::NameTaken, message).at("name")
}

impl Store {
    fn open_connector(&self, owner: &UserId, row: ConnectorRow) -> Result<ConnectorRecord> {
        Ok(ConnectorRecord {
            endpoint: self.unseal(&sealed_name(owner, &row.name), &row.sealed)?,
            owner: owner.clone(),
            name: row.name,
            tools: row.tools.0,
            server_tools: row.server_tools.0,
            revision: row.revision,
            error: row.error,
        })
    }

    pub(super) async fn connectors(&self, owner: &UserId) -> Result<Vec<ConnectorRecord>> {
        let query = sqlx::query_as("SELECT * FROM connectors WHERE owner_id = $1 ORDER BY name");
        let rows: Vec<ConnectorRow> = query.bind(owner.as_str()).fetch_all(&self.reader).await?;
        rows.into_iter().map(|row| self.open_connector(owner, row)).collect()
    }

    pub(super) async fn find_connector(
        &self,
        owner: &UserId,
        name: &str,
    ) -> Result<Option<ConnectorRecord>> {
        let query = sqlx::query_as("SELECT * FROM connectors WHERE owner_id = $1 AND name = $2");
        let query = query.bind(owner.as_str()).bind(without_nul(name).to_ascii_lowercase());
        let row: Option<ConnectorRow> = query.fetch_optional(&self.reader).await?;
        row.map(|row| self.open_connector(owner, row)).transpose()
    }

    pub(super) async fn connector(&self, owner: &UserId, name: &str) -> Result<ConnectorRecord> {
        self.find_connector(owner, name).await?.ok_or_else(|| not_found(name))
    }

    /// Stores a connector. One of the same name is an error unless `replace` is set.
    pub(super) async fn put_connector(&self, new: &ConnectorRecord, replace: bool) -> Result<()> {
        let sealed = self.seal(&sealed_name(&new.owner, &new.name), &new.endpoint).await?;
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query(
            "INSERT INTO connectors (owner_id, name, tools, server_tools, sealed, revision,
             locked_until) VALUES ($1, $2, $3, $4, $5, $6, 0)
             ON CONFLICT (owner_id, name) DO UPDATE SET tools = $3, server_tools = $4, sealed = $5,
             revision = $6, locked_until = 0, error = NULL WHERE $7 = 1",
        );
        let query = query.bind(new.owner.as_str()).bind(&new.name).bind(to_json(&new.tools));
        let query = query.bind(to_json(&new.server_tools)).bind(sealed).bind(&new.revision);
        if query.bind(i64::from(replace)).execute(&mut *transaction).await?.rows_affected() == 0 {
            return Err(name_taken(&new.name));
        }
        let query = sqlx::query_scalar("SELECT COUNT(*) FROM connectors WHERE owner_id = $1");
        let count: i64 = query.bind(new.owner.as_str()).fetch_one(&mut *transaction).await?;
        if count > MAX_CONNECTORS {
            return Err(ControlError::conflict(format!(
                "you have {MAX_CONNECTORS} connectors, which is the limit. Remove one with: berth \
                 connector remove NAME"
            )));
        }
        self.commit_policy_change(transaction).await
    }

    /// Stores the tools that sessions may call.
    pub(super) async fn set_allowed_tools(&self, connector: &ConnectorRecord) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let query =
            sqlx::query("UPDATE connectors SET tools = $3 WHERE owner_id = $1 AND name = $2");
        let query = query.bind(connector.owner.as_str()).bind(&connector.name);
        query.bind(to_json(&connector.tools)).execute(&mut *transaction).await?;
        self.commit_policy_change(transaction).await
    }

    /// Stores the tools that the server offers.
    pub(super) async fn set_server_tools(&self, connector: &ConnectorRecord) -> Result<()> {
        let query = sqlx::query(
            "UPDATE connectors SET server_tools = $3 WHERE owner_id = $1 AND name = $2",
        );
        let query = query.bind(connector.owner.as_str()).bind(&connector.name);
        Ok(query.bind(to_json(&connector.server_tools)).execute(&self.writer).await.map(drop)?)
    }

    pub(super) async fn remove_connector(&self, connector: &ConnectorRecord) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query("DELETE FROM connectors WHERE owner_id = $1 AND name = $2");
        let query = query.bind(connector.owner.as_str()).bind(&connector.name);
        query.execute(&mut *transaction).await?;
        self.commit_policy_change(transaction).await
    }

    /// Takes the right to refresh this revision's tokens. Returns false if they have changed, or if
    /// someone else has that right.
    pub(super) async fn lock_connector(
        &self,
        connector: &ConnectorRecord,
        now: Timestamp,
        until: Timestamp,
    ) -> Result<bool> {
        let query = sqlx::query(
            "UPDATE connectors SET locked_until = $5 WHERE owner_id = $1 AND name = $2
             AND revision = $3 AND locked_until < $4 AND error IS NULL",
        );
        let query = query.bind(connector.owner.as_str()).bind(&connector.name);
        let query = query.bind(&connector.revision).bind(now.as_millisecond());
        Ok(query.bind(until.as_millisecond()).execute(&self.writer).await?.rows_affected() > 0)
    }

    /// Stores a connector's tokens and error as a refresh left them, and unlocks it. If it was
    /// replaced or removed meanwhile, nothing changes.
    pub(super) async fn unlock_connector(&self, connector: &ConnectorRecord) -> Result<()> {
        let ConnectorRecord { owner, name, endpoint, revision, error, .. } = connector;
        let sealed = self.seal(&sealed_name(owner, name), endpoint).await?;
        let query = sqlx::query(
            "UPDATE connectors SET sealed = $4, revision = $5, error = $6, locked_until = 0
             WHERE owner_id = $1 AND name = $2 AND revision = $3",
        );
        let query = query.bind(owner.as_str()).bind(name).bind(revision).bind(sealed);
        Ok(query.bind(new_revision()).bind(error.clone()).execute(&self.writer).await.map(drop)?)
    }
}
