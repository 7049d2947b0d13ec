//! Environments. Names match in any letter case, and a user's private environment hides a shared
//! one of the same name.

use berth_protocol::environment::{EnvironmentSpec, NetworkLevel, UsedBy};
use berth_protocol::routine::RoutineSpec;
use berth_protocol::{AtField, EnvironmentId, ErrorCode, UserId};
use jiff::Timestamp;
use sqlx::AnyConnection;

use super::prebuilds;
use crate::identity::access::Resource;
use crate::infra::db::{
    Count, Flag, FromRow, Json, Millis, Parsed, Store, now_ms, on_duplicate, sql_int, to_json,
    without_nul,
};
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::Topic;

const DEFAULT_NAME: &str = "Default";

/// A stored environment.
#[derive(Clone, Debug)]
pub(crate) struct EnvironmentRecord {
    pub(crate) id: EnvironmentId,
    pub(crate) owner: UserId,
    pub(crate) spec: EnvironmentSpec,
    /// The version that was read, or 0 for a record that is not saved yet.
    pub(crate) version: u64,
    /// Part of every snapshot key. A rebuild increments it.
    pub(crate) generation: u64,
    pub(crate) archived: bool,
    pub(crate) created_at: Timestamp,
}

impl EnvironmentRecord {
    pub(crate) fn new(owner: &UserId, spec: EnvironmentSpec) -> Self {
        Self {
            id: EnvironmentId::generate(),
            owner: owner.clone(),
            spec,
            version: 0,
            generation: 0,
            archived: false,
            created_at: Timestamp::now(),
        }
    }

    /// The environment as the access rules see it.
    pub(crate) fn resource(&self) -> Resource<'_> {
        Resource::Environment { owner: &self.owner, shared: self.spec.shared }
    }
}

#[derive(FromRow)]
struct EnvironmentRow {
    id: Parsed<EnvironmentId>,
    owner_id: Parsed<UserId>,
    spec: Json<EnvironmentSpec>,
    version: Count,
    generation: Count,
    archived: Flag,
    created_at: Millis,
}

impl From<EnvironmentRow> for EnvironmentRecord {
    fn from(row: EnvironmentRow) -> Self {
        Self {
            id: row.id.0,
            owner: row.owner_id.0,
            spec: row.spec.0,
            version: row.version.0,
            generation: row.generation.0,
            archived: row.archived.0,
            created_at: row.created_at.0,
        }
    }
}

impl Store {
    /// Loads an environment, even an archived or deleted one. It checks no access.
    pub(crate) async fn environment(&self, id: &EnvironmentId) -> Result<EnvironmentRecord> {
        let query = sqlx::query_as::<_, EnvironmentRow>("SELECT * FROM environments WHERE id = $1");
        Ok(query.bind(id.as_str()).fetch_one(&self.reader).await?.into())
    }

    /// Finds by id, by its pool's id if it is a pool's own, or by name. An archived environment is
    /// found by name only if no other has it.
    pub(crate) async fn find_environment(
        &self,
        user: &UserId,
        name: &str,
    ) -> Result<Option<EnvironmentRecord>> {
        let query = sqlx::query_as::<_, EnvironmentRow>(
            "SELECT * FROM environments WHERE (owner_id = $1 OR shared = 1) AND name_key <> ''
             AND (id = $2 OR name_key = $2 OR id = (SELECT environment_id FROM pools
             WHERE pools.id = $2))
             ORDER BY archived, shared, id DESC LIMIT 1",
        );
        let query = query.bind(user.as_str()).bind(without_nul(&name.to_lowercase()));
        Ok(query.fetch_optional(&self.reader).await?.map(Into::into))
    }

    /// Lists the environments that the user can start a session in.
    pub(crate) async fn environments(&self, user: &UserId) -> Result<Vec<EnvironmentRecord>> {
        let query = sqlx::query_as::<_, EnvironmentRow>(
            "SELECT * FROM environments WHERE archived = 0 AND (owner_id = $1 OR shared = 1)
             ORDER BY name_key, shared",
        );
        let rows = query.bind(user.as_str()).fetch_all(&self.reader).await?;
        Ok(rows.into_iter().map(Into::into).collect())
    }

    /// Lists the archived environments that the user can see, newest first, without deleted ones.
    pub(crate) async fn archived_environments(
        &self,
        user: &UserId,
    ) -> Result<Vec<EnvironmentRecord>> {
        let query = sqlx::query_as::<_, EnvironmentRow>(
            "SELECT * FROM environments
             WHERE archived = 1 AND name_key <> '' AND (owner_id = $1 OR shared = 1)
             ORDER BY id DESC",
        );
        let rows = query.bind(user.as_str()).fetch_all(&self.reader).await?;
        Ok(rows.into_iter().map(Into::into).collect())
    }

    /// Returns the user's chosen default if they can still use it, else the team's, else the one
    /// named `Default`, which is created again if it was archived.
    pub(crate) async fn default_environment(&self, user: &UserId) -> Result<EnvironmentRecord> {
        let query = sqlx::query_as::<_, EnvironmentRow>(
            "SELECT environments.* FROM environments JOIN users ON users.id = $1
             WHERE archived = 0 AND (owner_id = $1 OR shared = 1)
             AND (environments.id = default_environment_id OR name_key = $2
             OR (environments.id = $3 AND shared = 1))
             ORDER BY CASE WHEN environments.id = default_environment_id THEN 0
             WHEN environments.id = $3 THEN 1 ELSE 2 END, shared LIMIT 1",
        );
        let team_default = self.team().await?.default_environment.unwrap_or_default();
        match query
            .bind(user.as_str())
            .bind(DEFAULT_NAME.to_lowercase())
            .bind(team_default)
            .fetch_optional(&self.reader)
            .await?
        {
            Some(row) => Ok(row.into()),
            None => insert_default_environment(&mut *self.writer.acquire().await?, user).await,
        }
    }

    pub(crate) async fn set_default_environment(
        &self,
        user: &UserId,
        id: &EnvironmentId,
    ) -> Result<()> {
        let query = sqlx::query("UPDATE users SET default_environment_id = $2 WHERE id = $1");
        Ok(query.bind(user.as_str()).bind(id.as_str()).execute(&self.writer).await.map(drop)?)
    }

    /// Lists the routines that use an environment. Other users' routines are only counted.
    pub(crate) async fn routines_in(&self, id: &EnvironmentId, viewer: &UserId) -> Result<UsedBy> {
        routines_in(&mut *self.reader.acquire().await?, id, viewer).await
    }

    pub(crate) async fn archive_environment(&self, id: &EnvironmentId) -> Result<()> {
        let query = sqlx::query("UPDATE environments SET archived = 1 WHERE id = $1");
        Ok(query.bind(id.as_str()).execute(&self.writer).await.map(drop)?)
    }

    pub(crate) async fn unarchive_environment(&self, record: &EnvironmentRecord) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let taken = format!(
            "another environment is named {} now. Archive or delete that one first",
            record.spec.name
        );
        let query =
            sqlx::query("UPDATE environments SET archived = 0 WHERE id = $1 AND name_key <> ''");
        query
            .bind(record.id.as_str())
            .execute(&mut *transaction)
            .await
            .map_err(on_duplicate(ErrorCode::NameTaken, taken))
            .at("name")?;
        prebuilds::schedule_checks(&mut transaction, Some(&record.id)).await?;
        Ok(transaction.commit().await?)
    }

    /// Deletes an environment that nothing uses.
    ///
    /// The row stays for the usage report and for ended sessions. It is archived, has an empty
    /// `name_key` so that no lookup finds it, and keeps only its name and a closed network.
    pub(crate) async fn delete_environment(
        &self,
        record: &EnvironmentRecord,
        caller: &UserId,
    ) -> Result<()> {
        let id = record.id.as_str();
        let name = &record.spec.name;
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query_scalar(
            "SELECT COUNT(*) AS sessions FROM sessions
             WHERE environment_id = $1 AND state NOT IN ('archived', 'failed')",
        );
        let Count(sessions) = query.bind(id).fetch_one(&mut *transaction).await?;
        let used_by = routines_in(&mut transaction, &record.id, caller).await?;
        if let Some(routines) = used_by.describe() {
            let message = format!(
                "{name} is used by {routines}, so it can only be archived until they are moved or \
                 deleted. {}",
                used_by.advice()
            );
            return Err(ControlError::new(ErrorCode::EnvironmentInUse, message));
        }
        if sessions > 0 {
            let message = format!(
                "{name} is used by {sessions} session(s). Archive or delete them first (see yours \
                 with: berth session list -e '{name}'). Or let them finish, and only stop new \
                 ones with: berth env archive '{name}'"
            );
            return Err(ControlError::new(ErrorCode::EnvironmentInUse, message));
        }
        let closed = EnvironmentSpec {
            name: name.clone(),
            network: NetworkLevel::None,
            ..Default::default()
        };
        let query = sqlx::query(
            "UPDATE environments SET archived = 1, name_key = '', spec = $2 WHERE id = $1",
        );
        query.bind(id).bind(to_json(&closed)).execute(&mut *transaction).await?;
        for sql in [
            "DELETE FROM credentials WHERE environment_id = $1",
            "DELETE FROM snapshots WHERE environment_id = $1",
            "DELETE FROM prebuilds WHERE environment_id = $1",
        ] {
            sqlx::query(sql).bind(id).execute(&mut *transaction).await?;
        }
        self.commit(transaction, vec![Topic::Garbage]).await
    }

    /// Deletes an environment's snapshots. One that is still being built has the old generation in
    /// its key, so no session will use it.
    pub(crate) async fn rebuild_environment(&self, id: &EnvironmentId) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        for sql in [
            "UPDATE environments SET generation = generation + 1 WHERE id = $1",
            "DELETE FROM snapshots WHERE environment_id = $1",
        ] {
            sqlx::query(sql).bind(id.as_str()).execute(&mut *transaction).await?;
        }
        prebuilds::schedule_checks(&mut transaction, Some(id)).await?;
        self.commit(transaction, vec![Topic::Garbage]).await
    }
}

/// Creates the user's environment named `Default`.
pub(crate) async fn insert_default_environment(
    connection: &mut AnyConnection,
    user: &UserId,
) -> Result<EnvironmentRecord> {
    let record = EnvironmentRecord::new(
        user,
        EnvironmentSpec { name: DEFAULT_NAME.into(), ..Default::default() },
    );
    save_environment(connection, &record).await.map(|_| EnvironmentRecord { version: 1, ..record })
}

async fn routines_in(
    connection: &mut AnyConnection,
    id: &EnvironmentId,
    viewer: &UserId,
) -> Result<UsedBy> {
    let query = sqlx::query_as::<_, (Parsed<UserId>, Json<RoutineSpec>)>(
        "SELECT owner_id, spec FROM routines WHERE environment_id = $1 ORDER BY name_key",
    );
    let mut used_by = UsedBy::default();
    for (Parsed(owner), Json(spec)) in query.bind(id.as_str()).fetch_all(connection).await? {
        if owner == *viewer {
            used_by.routines.push(spec.name);
        } else {
            used_by.other_users_routines += 1;
        }
    }
    Ok(used_by)
}

/// Creates or updates an environment. Returns false, and saves nothing, if it was changed or
/// archived after `record` was read.
pub(crate) async fn save_environment(
    connection: &mut AnyConnection,
    record: &EnvironmentRecord,
) -> Result<bool> {
    let name = &record.spec.name;
    let taken = format!(
        "an environment named {name} exists already. Change it with: berth env update {}",
        berth_protocol::quote_name(name)
    );
    let saved = sqlx::query(
        "INSERT INTO environments (id, owner_id, name_key, shared, archived, spec, generation,
         created_at)
         VALUES ($1, $2, $3, $4, 0, $5, 0, $6)
         ON CONFLICT (id) DO UPDATE
         SET name_key = $3, shared = $4, spec = $5, version = environments.version + 1
         WHERE environments.archived = 0 AND environments.version = $7",
    )
    .bind(record.id.as_str())
    .bind(record.owner.as_str())
    .bind(name.to_lowercase())
    .bind(i64::from(record.spec.shared))
    .bind(to_json(&record.spec))
    .bind(now_ms())
    .bind(sql_int(record.version))
    .execute(&mut *connection)
    .await
    .map_err(on_duplicate(ErrorCode::NameTaken, taken))
    .at("name")?;
    if saved.rows_affected() == 0 {
        return Ok(false);
    }
    prebuilds::schedule_checks(connection, Some(&record.id)).await?;
    Ok(true)
}
