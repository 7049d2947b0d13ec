//! The database handle, its migrations, and helpers for queries. One set of queries serves SQLite
//! and PostgreSQL.

mod columns;
mod copy;
mod replicas;
mod resealing;
pub(crate) mod settings;
mod vacuum;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use berth_protocol::storage::StorageLimits;
use berth_protocol::{ErrorCode, SessionId};
use jiff::Timestamp;
use serde::Serialize;
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{Any, AnyPool, AssertSqlSafe, SqlSafeStr};

pub(crate) use sqlx::FromRow;
pub(crate) use sqlx_macros::FromRow;

pub(crate) use self::columns::{Count, Flag, Json, Millis, Parsed};
use self::settings::Setting;
pub(crate) use self::vacuum::VACUUM_STEP;
use super::disk::Disk;
use super::error::{ControlError, Result};
use super::sealing::KeyRing;
use super::signals::{Signals, Topic};

/// A released migration is never edited: its checksum is in every database.
///
/// A line that starts with `--sqlite:` or `--postgres:` runs only on that database.
pub(crate) const MIGRATIONS: [(&str, &str); 19] = [
    ("initial", include_str!("../../migrations/0001_initial.sql")),
    ("checkpoints", include_str!("../../migrations/0002_checkpoints.sql")),
    ("pools", include_str!("../../migrations/0003_pools.sql")),
    ("fleet", include_str!("../../migrations/0004_fleet.sql")),
    ("routines", include_str!("../../migrations/0005_routines.sql")),
    ("teams", include_str!("../../migrations/0006_teams.sql")),
    ("prebuilds", include_str!("../../migrations/0007_prebuilds.sql")),
    ("git identity", include_str!("../../migrations/0008_git_identity.sql")),
    ("access", include_str!("../../migrations/0009_access.sql")),
    ("versions and limits", include_str!("../../migrations/0010_versions_and_limits.sql")),
    ("storage", include_str!("../../migrations/0011_storage.sql")),
    ("fair queue", include_str!("../../migrations/0012_fair_queue.sql")),
    ("search and overview", include_str!("../../migrations/0013_search_and_overview.sql")),
    ("links", include_str!("../../migrations/0014_links.sql")),
    ("previews", include_str!("../../migrations/0015_previews.sql")),
    ("agents", include_str!("../../migrations/0016_agents.sql")),
    ("forges", include_str!("../../migrations/0017_forges.sql")),
    ("connectors", include_str!("../../migrations/0018_connectors.sql")),
    ("dev containers", include_str!("../../migrations/0019_devcontainers.sql")),
];

pub(crate) type Transaction = sqlx::Transaction<'static, Any>;

/// Which database to open: a SQLite file, or a PostgreSQL URL.
pub(crate) enum Database {
    Sqlite(PathBuf),
    Postgres(String),
}

/// The handle to the database. Each feature adds its own queries to this type.
pub(crate) struct Store {
    /// For SQLite this has one connection, so writers queue here and never meet a locked database.
    pub(crate) writer: AnyPool,
    /// For reads outside a transaction.
    pub(crate) reader: AnyPool,
    pub(crate) is_postgres: bool,
    pub(crate) keys: KeyRing,
    pub(crate) signals: Signals,
    pub(crate) lease_period: Duration,
    pub(crate) disk: Arc<Disk>,
    pub(crate) limits: StorageLimits,
    /// On PostgreSQL, the task that exchanges signals with the other replicas.
    _relay: Option<tokio_util::task::AbortOnDropHandle<()>>,
}

impl Store {
    /// Connects, runs the migrations, and checks that the key file matches the stored secrets.
    pub(crate) async fn open(
        database: Database,
        key_file: &Path,
        lease_period: Duration,
    ) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let (writer, reader) = match &database {
            Database::Postgres(url) => replicas::pools(url).await?,
            Database::Sqlite(path) => (sqlite(path, 1).await?, sqlite(path, 4).await?),
        };
        let dialect_prefix =
            if matches!(database, Database::Postgres(_)) { "--postgres:" } else { "--sqlite:" };
        let migrations = MIGRATIONS.into_iter().zip(1..).map(|((name, sql), version)| {
            Migration::new(
                version,
                name.into(),
                MigrationType::Simple,
                AssertSqlSafe(sql.replace(dialect_prefix, "")).into_sql_str(),
                false,
            )
        });
        Migrator::with_migrations(migrations.collect()).run(&writer).await.map_err(|error| {
            match error {
                MigrateError::VersionMissing(_) => ControlError::new(
                    ErrorCode::Internal,
                    "the database is from a newer berth. Upgrade berth on this machine",
                ),
                other => ControlError::internal("migrate the database", &other),
            }
        })?;
        let selects = resealing::SEALED.map(|(table, _)| format!("SELECT sealed FROM {table}"));
        let any_sealed = sqlx::AssertSqlSafe(format!("{} LIMIT 1", selects.join(" UNION ALL ")));
        let sample: Option<String> = sqlx::query_scalar(any_sealed).fetch_optional(&reader).await?;
        let sample =
            sample.or(settings::read(&mut *reader.acquire().await?, Setting::SealingKey).await?);
        let keys = KeyRing::open(key_file, sample.as_deref())?;
        let (signals, relay) = match &database {
            Database::Postgres(url) => replicas::signals(url, reader.clone())
                .await
                .map(|(signals, relay)| (signals, Some(relay)))?,
            Database::Sqlite(_) => (Signals::default(), None),
        };
        let store = Self {
            writer,
            reader,
            is_postgres: relay.is_some(),
            keys,
            signals,
            lease_period,
            disk: Arc::default(),
            limits: StorageLimits::NONE,
            _relay: relay,
        };
        // A replica with another key must be refused even before anything has been sealed.
        if store.is_postgres {
            KeyRing::open(
                key_file,
                Some(&store.init_setting(Setting::SealingKey, &store.keys.prefixes()?[0]).await?),
            )?;
        }
        Ok(store)
    }

    pub(crate) async fn close(self) {
        self.reader.close().await;
        self.writer.close().await;
    }

    pub(super) async fn check_health(&self) -> Result<()> {
        Ok(sqlx::query("SELECT 1").execute(&self.reader).await.map(drop)?)
    }

    /// Erases old copies of deleted data. SQLite overwrites what is deleted, but its write-ahead
    /// log has earlier copies of the pages until this is called.
    pub(super) async fn erase_deleted(&self) -> Result<()> {
        if !self.is_postgres {
            sqlx::raw_sql("PRAGMA wal_checkpoint(TRUNCATE)").execute(&self.writer).await?;
        }
        Ok(())
    }

    /// Commits and then signals `topics`. Both finish even if the calling request is dropped.
    pub(crate) async fn commit(&self, transaction: Transaction, topics: Vec<Topic>) -> Result<()> {
        let signals = self.signals.clone();
        let committing = tokio::spawn(async move {
            transaction.commit().await.map(|()| topics.iter().for_each(|topic| signals.send(topic)))
        });
        Ok(committing.await.map_err(|error| ControlError::internal("commit", &error))??)
    }

    /// Commits a change that may alter running sessions' egress policies, and has their runners
    /// fetch those again.
    pub(crate) async fn commit_policy_change(&self, mut transaction: Transaction) -> Result<()> {
        let sessions: Vec<Parsed<SessionId>> = sqlx::query_scalar(
            "UPDATE leases SET policy_version = policy_version + 1 RETURNING session_id",
        )
        .fetch_all(&mut *transaction)
        .await?;
        let inboxes = sessions.into_iter().map(|Parsed(id)| Topic::Inbox(id));
        self.commit(transaction, inboxes.chain([Topic::Builds]).collect()).await
    }
}

/// Writes a consistent copy of a SQLite database that may be in use.
pub(crate) async fn copy_sqlite(from: &Path, to: &Path) -> Result<()> {
    sqlx::any::install_default_drivers();
    let pool = sqlite(from, 1).await?;
    let copied =
        sqlx::query("VACUUM INTO $1").bind(to.to_string_lossy().into_owned()).execute(&pool).await;
    pool.close().await;
    Ok(copied.map(drop)?)
}

/// Opens a pool of connections to a SQLite file, which is created if it is missing.
pub(crate) async fn sqlite(path: &Path, connections: u32) -> Result<AnyPool> {
    let url = url::Url::from_file_path(path)
        .map_err(|()| ControlError::invalid("the data folder's path must be absolute"))?;
    let options = AnyPoolOptions::new()
        .max_connections(connections)
        .test_before_acquire(false)
        .after_connect(|connection, _| {
            Box::pin(async move {
                let pragmas = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA \
                               foreign_keys =
                     ON; PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 16777216";
                sqlx::raw_sql(pragmas).execute(connection).await.map(drop)
            })
        });
    Ok(options.connect(&format!("sqlite://{}?mode=rwc", url.path())).await?)
}

pub(crate) fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

pub(crate) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("records are plain data")
}

/// The error for a stored value that cannot be decoded.
pub(crate) fn decode_error(
    column: &str,
    error: &(dyn std::error::Error + 'static),
) -> ControlError {
    ControlError::internal(format_args!("read the stored {column}"), error)
}

/// Replaces NUL characters, which PostgreSQL does not accept in text.
pub(crate) fn without_nul(text: &str) -> String {
    text.replace('\0', "?")
}

/// Converts a count to the database's signed integer, saturating.
pub(crate) fn sql_int(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

/// Turns the violation of a unique index into an error with this code and message.
pub(crate) fn on_duplicate(
    code: ErrorCode,
    message: impl Into<String>,
) -> impl FnOnce(sqlx::Error) -> ControlError {
    move |error| {
        if error.as_database_error().is_some_and(|error| error.is_unique_violation()) {
            ControlError::new(code, message)
        } else {
            error.into()
        }
    }
}
