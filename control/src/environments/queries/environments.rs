//! Environments. Names are matched in any letter case, and a user's own hides a shared one.

use berth_protocol::environment::{EnvironmentSpec, NetworkLevel, UsedBy};
use berth_protocol::routine::RoutineSpec;
use berth_protocol::{EnvironmentId, UserId};
use jiff::Timestamp;
use sqlx::AnyConnection;
use sqlx::any::AnyRow;

use super::prebuilds;
use crate::identity::access::Resource;
use crate::infra::db::{
    Store, count, document, now_ms, or_conflict, parsed, sql_int, time, to_json,
};
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::Topic;

const DEFAULT_NAME: &str = "Default";

#[derive(Clone, Debug)]
pub(crate) struct EnvironmentRecord {
    pub(crate) id: EnvironmentId,
    pub(crate) owner: UserId,
    pub(crate) spec: EnvironmentSpec,
    /// As it was read, or 0 if it has never been saved.
    pub(crate) version: u64,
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

    pub(crate) fn resource(&self) -> Resource<'_> {
        Resource::Environment { owner: &self.owner, shared: self.spec.shared }
    }
}

impl Store {
    pub(crate) async fn environment(&self, id: &EnvironmentId) -> Result<EnvironmentRecord> {
        record(
            &sqlx::query("SELECT * FROM environments WHERE id = $1")
                .bind(id.as_str())
                .fetch_one(&self.reader)
                .await?,
        )
    }

    /// Finds by id, by its pool's id if it is a pool's own, or by name. An archived environment is
    /// found by name only if no other has it.
    pub(crate) async fn find_environment(
        &self,
        user: &UserId,
        name: &str,
    ) -> Result<Option<EnvironmentRecord>> {
        let query = sqlx::query(
            "SELECT * FROM environments WHERE (owner_id = $1 OR shared = 1) AND name_key <> ''
             AND (id = $2 OR name_key = $2 OR id = (SELECT environment_id FROM pools WHERE pools.id = $2))
             ORDER BY archived, shared, id DESC LIMIT 1",
        );
        let key = name.to_lowercase().replace('\0', "?");
        query
            .bind(user.as_str())
            .bind(key)
            .fetch_optional(&self.reader)
            .await?
            .as_ref()
            .map(record)
            .transpose()
    }

    /// Those that the user can start a session in.
    pub(crate) async fn environments(&self, user: &UserId) -> Result<Vec<EnvironmentRecord>> {
        let query = sqlx::query(
            "SELECT * FROM environments WHERE archived = 0 AND (owner_id = $1 OR shared = 1) ORDER BY name_key, shared",
        );
        query.bind(user.as_str()).fetch_all(&self.reader).await?.iter().map(record).collect()
    }

    /// The newest first, and none that was deleted.
    pub(crate) async fn archived_environments(
        &self,
        user: &UserId,
    ) -> Result<Vec<EnvironmentRecord>> {
        let query = sqlx::query(
            "SELECT * FROM environments WHERE archived = 1 AND name_key <> '' AND (owner_id = $1 OR shared = 1) ORDER BY id DESC",
        );
        query.bind(user.as_str()).fetch_all(&self.reader).await?.iter().map(record).collect()
    }

    /// The user's choice while they can use it, else the team's, else `Default`, which is made anew
    /// if it was archived.
    pub(crate) async fn default_environment(&self, user: &UserId) -> Result<EnvironmentRecord> {
        let query = sqlx::query(
            "SELECT environments.* FROM environments JOIN users ON users.id = $1
             WHERE archived = 0 AND (owner_id = $1 OR shared = 1) AND (environments.id = default_environment_id OR name_key = $2
             OR (environments.id = $3 AND shared = 1))
             ORDER BY CASE WHEN environments.id = default_environment_id THEN 0 WHEN environments.id = $3 THEN 1 ELSE 2 END, shared LIMIT 1",
        );
        let teams = self.team().await?.default_environment.unwrap_or_default();
        match query
            .bind(user.as_str())
            .bind(DEFAULT_NAME.to_lowercase())
            .bind(teams)
            .fetch_optional(&self.reader)
            .await?
        {
            Some(row) => record(&row),
            None => insert_default(&mut *self.writer.acquire().await?, user).await,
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

    /// The routines that run in it, as `viewer` may know them.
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
            .map_err(or_conflict(taken))?;
        prebuilds::check_soon(&mut transaction, Some(&record.id)).await?;
        Ok(transaction.commit().await?)
    }

    /// Its row stays, for the usage report and for ended sessions: archived, with no `name_key` to
    /// be found by, and with no settings but its name and a closed network.
    pub(crate) async fn delete_environment(
        &self,
        record: &EnvironmentRecord,
        by: &UserId,
    ) -> Result<()> {
        let (id, name) = (record.id.as_str(), &record.spec.name);
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query(
            "SELECT COUNT(*) AS sessions FROM sessions WHERE environment_id = $1 AND state NOT IN ('archived', 'failed')",
        );
        let users = query.bind(id).fetch_one(&mut *transaction).await?;
        let used_by = routines_in(&mut transaction, &record.id, by).await?;
        if let Some(routines) = used_by.describe() {
            return Err(ControlError::conflict(format!(
                "{name} is used by {routines}, so it can only be archived until they are moved or deleted. {}",
                used_by.advice()
            )));
        } else if let sessions @ 1.. = count(&users, "sessions")? {
            return Err(ControlError::conflict(format!(
                "{name} is used by {sessions} session(s). Archive or delete them first (see yours with: berth session list \
                 -e '{name}'), or let them finish and only stop new ones with: berth env archive '{name}'"
            )));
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

    /// Forgets its snapshots. One that is being built has the old generation in its key, and will
    /// match no start.
    pub(crate) async fn rebuild_environment(&self, id: &EnvironmentId) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        for sql in [
            "UPDATE environments SET generation = generation + 1 WHERE id = $1",
            "DELETE FROM snapshots WHERE environment_id = $1",
        ] {
            sqlx::query(sql).bind(id.as_str()).execute(&mut *transaction).await?;
        }
        prebuilds::check_soon(&mut transaction, Some(id)).await?;
        self.commit(transaction, vec![Topic::Garbage]).await
    }
}

pub(crate) async fn insert_default(
    connection: &mut AnyConnection,
    user: &UserId,
) -> Result<EnvironmentRecord> {
    let record = EnvironmentRecord::new(
        user,
        EnvironmentSpec { name: DEFAULT_NAME.into(), ..Default::default() },
    );
    save(connection, &record).await.map(|_| EnvironmentRecord { version: 1, ..record })
}

async fn routines_in(
    connection: &mut AnyConnection,
    id: &EnvironmentId,
    viewer: &UserId,
) -> Result<UsedBy> {
    let query = sqlx::query(
        "SELECT owner_id, spec FROM routines WHERE environment_id = $1 ORDER BY name_key",
    );
    let mut used_by = UsedBy::default();
    for row in query.bind(id.as_str()).fetch_all(connection).await? {
        match parsed::<UserId>(&row, "owner_id")? == *viewer {
            true => used_by.routines.push(document::<RoutineSpec>(&row, "spec")?.name),
            false => used_by.other_users_routines += 1,
        }
    }
    Ok(used_by)
}

/// Returns false, and saves nothing, if it has been changed or archived since it was read.
pub(crate) async fn save(
    connection: &mut AnyConnection,
    record: &EnvironmentRecord,
) -> Result<bool> {
    let name = &record.spec.name;
    let saved = sqlx::query(
        "INSERT INTO environments (id, owner_id, name_key, shared, archived, spec, generation, created_at)
         VALUES ($1, $2, $3, $4, 0, $5, 0, $6)
         ON CONFLICT (id) DO UPDATE SET name_key = $3, shared = $4, spec = $5, version = environments.version + 1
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
    .map_err(or_conflict(format!("an environment named {name} exists already. Change it with: berth env update")))?;
    match saved.rows_affected() {
        0 => Ok(false),
        _ => prebuilds::check_soon(connection, Some(&record.id)).await.map(|()| true),
    }
}

fn record(row: &AnyRow) -> Result<EnvironmentRecord> {
    Ok(EnvironmentRecord {
        id: parsed(row, "id")?,
        owner: parsed(row, "owner_id")?,
        spec: document(row, "spec")?,
        version: count(row, "version")?,
        generation: count(row, "generation")?,
        archived: count(row, "archived")? == 1,
        created_at: time(row, "created_at")?,
    })
}
