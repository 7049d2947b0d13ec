//! What servers that share a PostgreSQL database need: to hear each other's signals, and to take
//! turns.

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

/// For the writer and for the reader each. A transaction may read, so one pool could starve itself.
const CONNECTIONS: u32 = 8;

/// A connection that was tested more recently than this is trusted. The pool tests each one that it
/// takes back.
const FRESH: Duration = Duration::from_millis(100);

/// The least time between notifications, so that busy commits share them.
const NOTIFICATION_GAP: Duration = Duration::from_millis(5);

pub(crate) async fn pools(url: &str) -> Result<(AnyPool, AnyPool)> {
    if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
        return Err(ControlError::invalid("the database's URL must start with postgres://"));
    }
    // A pool would try until its time is up, and then report only that.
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
            .before_acquire(|connection, use_of| {
                Box::pin(
                    async move { Ok(use_of.idle_for < FRESH || connection.ping().await.is_ok()) },
                )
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
    let (signals, own) = (Signals::with_outbox(outbox), uuid::Uuid::new_v4().to_string());
    let local = signals.clone();
    let relay = tokio::spawn(async move {
        let tell = async {
            let mut batch = Vec::new();
            while sent.recv_many(&mut batch, TOPICS_PER_NOTIFICATION).await > 0 {
                let payload = to_json(&(&own, batch.drain(..).collect::<HashSet<Topic>>()));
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
        let hear = async {
            loop {
                match listener.try_recv().await {
                    Ok(Some(heard)) => {
                        match serde_json::from_str::<(String, Vec<Topic>)>(heard.payload()) {
                            Ok((sender, _)) if sender == own => {}
                            Ok((_, topics)) => topics.iter().for_each(|topic| local.wake(topic)),
                            // It is from a later version.
                            Err(_) => local.wake_all(),
                        }
                    }
                    // It has had to connect again, and may have missed some.
                    Ok(None) => local.wake_all(),
                    Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
                }
            }
        };
        tokio::join!(tell, hear);
    });
    Ok((signals, AbortOnDropHandle::new(relay)))
}

impl Store {
    /// No other replica is given a turn of this name until the value is dropped.
    pub(crate) async fn take_turn(&self, name: &str) -> Result<Option<Transaction>> {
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
