//! What replicas that share a PostgreSQL database need: connection pools, signals to each other,
//! and advisory locks.

use std::collections::HashSet;
use std::time::Duration;

use sqlx::any::AnyPoolOptions;
use sqlx::postgres::PgListener;
use sqlx::{AnyConnection, AnyPool, Connection};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{Store, Transaction, to_json};
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::{Signals, Topic};

const CHANNEL: &str = "berth";

/// A notification holds up to 8,000 bytes, and a topic takes under 100.
const TOPICS_PER_NOTIFICATION: usize = 64;

/// The size of the writer pool and of the reader pool. They are separate because a transaction may
/// also read, so a single pool could deadlock.
const CONNECTIONS: u32 = 8;

/// A connection that has been idle for less than this is used without a ping. The pool already
/// tests each connection that is returned to it.
const MAX_IDLE_WITHOUT_PING: Duration = Duration::from_millis(100);

/// The least time between notifications, so that busy commits share them.
const NOTIFICATION_GAP: Duration = Duration::from_millis(5);

/// Returns the writer pool and the reader pool.
pub(crate) async fn pools(url: &str) -> Result<(AnyPool, AnyPool)> {
    if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
        return Err(ControlError::invalid("the database's URL must start with postgres://"));
    }
    // Connect once first, because a pool reports only a timeout and not its cause.
    AnyConnection::connect(url)
        .await
        .map_err(|error| ControlError::internal("reach PostgreSQL", &error))?
        .close()
        .await?;
    let pool = || {
        AnyPoolOptions::new()
            .max_connections(CONNECTIONS)
            .acquire_timeout(Duration::from_secs(10))
            .test_before_acquire(false)
            .before_acquire(|connection, metadata| {
                Box::pin(async move {
                    Ok(metadata.idle_for < MAX_IDLE_WITHOUT_PING || connection.ping().await.is_ok())
                })
            })
            .connect_lazy(url)
    };
    Ok((pool()?, pool()?))
}

/// Signals that reach every replica, for as long as the handle lives.
///
/// They are sent after their commits and in batches, because a transaction that notifies commits
/// under a lock that the whole database shares. One that is lost delays its readers until their
/// polls end.
pub(crate) async fn signals(url: &str, pool: AnyPool) -> Result<(Signals, AbortOnDropHandle<()>)> {
    let mut listener = PgListener::connect(url).await?;
    listener.listen(CHANNEL).await?;
    let (outbox, mut sent) = mpsc::unbounded_channel();
    let (signals, replica_id) = (Signals::with_outbox(outbox), uuid::Uuid::new_v4().to_string());
    let local = signals.clone();
    let relay = tokio::spawn(async move {
        let publish = async {
            let mut batch = Vec::new();
            while sent.recv_many(&mut batch, TOPICS_PER_NOTIFICATION).await > 0 {
                let payload = to_json(&(&replica_id, batch.drain(..).collect::<HashSet<Topic>>()));
                let query =
                    sqlx::query("SELECT 1 FROM pg_notify($1, $2)").bind(CHANNEL).bind(payload);
                if let Err(error) = query.execute(&pool).await {
                    tracing::warn!(%error, "cannot signal the other replicas");
                }
                if sent.len() < TOPICS_PER_NOTIFICATION {
                    tokio::time::sleep(NOTIFICATION_GAP).await;
                }
            }
        };
        let listen = async {
            loop {
                match listener.try_recv().await {
                    Ok(Some(notification)) => {
                        match serde_json::from_str::<(String, Vec<Topic>)>(notification.payload()) {
                            Ok((sender, _)) if sender == replica_id => {}
                            Ok((_, topics)) => topics.iter().for_each(|topic| local.wake(topic)),
                            // The payload is from a later version.
                            Err(_) => local.wake_all(),
                        }
                    }
                    // The listener reconnected, and may have missed signals.
                    Ok(None) => local.wake_all(),
                    Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
                }
            }
        };
        tokio::join!(publish, listen);
    });
    Ok((signals, AbortOnDropHandle::new(relay)))
}

impl Store {
    /// Takes a lock that all replicas share, until the result is dropped. SQLite has one replica,
    /// and needs none.
    pub(crate) async fn advisory_lock(&self, name: &str) -> Result<Option<Transaction>> {
        if !self.is_postgres {
            return Ok(None);
        }
        let mut transaction = self.writer.begin().await?;
        sqlx::query("SELECT 1 FROM pg_advisory_xact_lock(hashtext($1))")
            .bind(name)
            .execute(&mut *transaction)
            .await?;
        Ok(Some(transaction))
    }
}
