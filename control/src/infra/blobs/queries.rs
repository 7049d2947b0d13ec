//! Who holds each blob. A holder may read it, and it is not removed while it has one.

use std::time::Duration;

use berth_protocol::{Digest, SessionId, UserId};
use jiff::{SignedDuration, Timestamp};
use sqlx::AnyConnection;

use crate::infra::db::{Store, Transaction, count, int, now_ms, parsed};
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::Topic;

/// How long a user's upload waits for the image or the session that will use it.
const UPLOAD_LIFE: SignedDuration = SignedDuration::from_hours(24);

/// How long something that has served its purpose is kept, for a request that is repeated.
const AFTERLIFE: SignedDuration = SignedDuration::from_mins(10);

/// How long the blob store has to remove a blob. Its row is marked for twice that, in case the
/// request lands late.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);

/// What a blob counts for at least, since each takes a file and some rows.
const MIN_BLOB_BYTES: u64 = 4096;

macro_rules! unused {
    () => {
        "NOT EXISTS (SELECT 1 FROM blob_uses WHERE blob_uses.digest = blobs.digest)
         AND NOT EXISTS (SELECT 1 FROM snapshots WHERE snapshots.digest = blobs.digest)
         AND NOT EXISTS (SELECT 1 FROM images WHERE content LIKE '%' || blobs.digest || '%')"
    };
}

#[derive(Clone, Copy)]
pub(crate) enum Holder<'a> {
    Session(&'a SessionId),
    User(&'a UserId),
}

impl Holder<'_> {
    fn id(&self) -> &str {
        match self {
            Self::Session(id) => id.as_str(),
            Self::User(id) => id.as_str(),
        }
    }
}

/// A use that is not `readable` only keeps the blob from being removed while it is written.
pub(crate) async fn hold(
    connection: &mut AnyConnection,
    holder: Holder<'_>,
    digest: Digest,
    readable: bool,
) -> Result<()> {
    // The row's lock keeps a removal from starting until this use is stored.
    let query = sqlx::query(
        "INSERT INTO blobs (digest) VALUES ($1)
         ON CONFLICT (digest) DO UPDATE SET removing_until = NULL WHERE COALESCE(blobs.removing_until, 0) < $2",
    );
    if query
        .bind(digest.to_string())
        .bind(now_ms())
        .execute(&mut *connection)
        .await?
        .rows_affected()
        == 0
    {
        let message = format!("an unused copy of the layer {digest} is being removed. Try again");
        return Err(ControlError::limited(message, Timestamp::now()));
    }
    let expiry = matches!(holder, Holder::User(_))
        .then(|| (Timestamp::now() + UPLOAD_LIFE).as_millisecond());
    let query = sqlx::query(
        "INSERT INTO blob_uses (holder, digest, readable, expires_at) VALUES ($1, $2, $3, $4)
         ON CONFLICT (holder, digest) DO UPDATE SET expires_at = $4, readable = CASE WHEN $3 = 1 THEN 1 ELSE blob_uses.readable END",
    );
    Ok(query
        .bind(holder.id())
        .bind(digest.to_string())
        .bind(i64::from(readable))
        .bind(expiry)
        .execute(connection)
        .await
        .map(drop)?)
}

pub(crate) async fn may_read(
    connection: &mut AnyConnection,
    holder: Holder<'_>,
    digest: Digest,
) -> Result<bool> {
    let query =
        sqlx::query("SELECT 1 FROM blob_uses WHERE holder = $1 AND digest = $2 AND readable = 1");
    Ok(query.bind(holder.id()).bind(digest.to_string()).fetch_optional(connection).await?.is_some())
}

pub(crate) async fn release_soon(
    connection: &mut AnyConnection,
    holder: Holder<'_>,
    digest: Digest,
) -> Result<()> {
    let query =
        sqlx::query("UPDATE blob_uses SET expires_at = $3 WHERE holder = $1 AND digest = $2");
    let query = query
        .bind(holder.id())
        .bind(digest.to_string())
        .bind((Timestamp::now() + AFTERLIFE).as_millisecond());
    Ok(query.execute(connection).await.map(drop)?)
}

/// When a lease ends, what was uploaded under it and is in no checkpoint will not be in one.
pub(crate) async fn release_unused_uploads(
    connection: &mut AnyConnection,
    session: &SessionId,
) -> Result<()> {
    let query = sqlx::query(
        "UPDATE blob_uses SET expires_at = $2 WHERE holder = $1 AND bytes > 0 AND checkpoint_seq IS NULL AND expires_at IS NULL",
    );
    let query = query.bind(session.as_str()).bind((Timestamp::now() + AFTERLIFE).as_millisecond());
    Ok(query.execute(connection).await.map(drop)?)
}

pub(crate) async fn release_all(connection: &mut AnyConnection, session: &SessionId) -> Result<()> {
    release_all_but(connection, session, None).await
}

pub(crate) async fn release_all_but(
    connection: &mut AnyConnection,
    session: &SessionId,
    kept: Option<Digest>,
) -> Result<()> {
    Ok(sqlx::query("DELETE FROM blob_uses WHERE holder = $1 AND digest <> $2")
        .bind(session.as_str())
        .bind(kept.map(|digest| digest.to_string()).unwrap_or_default())
        .execute(connection)
        .await
        .map(drop)?)
}

impl Store {
    /// A session that has been deleted meanwhile gets nothing.
    async fn begin_for(&self, holder: Holder<'_>) -> Result<Transaction> {
        Ok(match holder {
            Holder::Session(id) => self.lock(id).await?.transaction,
            Holder::User(_) => self.writer.begin().await?,
        })
    }

    pub(crate) async fn hold_blobs(
        &self,
        holder: Holder<'_>,
        digests: &[Digest],
        readable: bool,
    ) -> Result<()> {
        let mut transaction = self.begin_for(holder).await?;
        for digest in digests {
            hold(&mut transaction, holder, *digest, readable).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Holds a blob that is about to be written, or that has been. It first waits for any removal
    /// of an earlier copy.
    pub(crate) async fn hold_upload(
        &self,
        holder: Holder<'_>,
        digest: Digest,
        bytes: u64,
        is_done: bool,
    ) -> Result<()> {
        let mut transaction = loop {
            let mut transaction = self.begin_for(holder).await?;
            match hold(&mut transaction, holder, digest, false).await {
                Err(error) if error.retry_at.is_some() => transaction.rollback().await?,
                held => break held.map(|()| transaction)?,
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        };
        // A blob that the holder had already is not counted again. If it was history, it is about
        // to be current.
        let query = sqlx::query(
            "UPDATE blob_uses SET bytes = CASE WHEN readable = 1 THEN bytes ELSE $3 END,
             readable = CASE WHEN $4 = 1 THEN 1 ELSE readable END, checkpoint_seq = CASE WHEN checkpoint_seq >= 0 THEN $5 END
             WHERE holder = $1 AND digest = $2",
        );
        let query =
            query.bind(holder.id()).bind(digest.to_string()).bind(int(bytes.max(MIN_BLOB_BYTES)));
        query.bind(i64::from(is_done)).bind(i64::MAX).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// The blob may have been written after its holder was deleted, so it gets a row to be
    /// collected by.
    pub(crate) async fn abandon_upload(&self, holder: Holder<'_>, digest: Digest) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query("INSERT INTO blobs (digest) VALUES ($1) ON CONFLICT DO NOTHING");
        query.bind(digest.to_string()).execute(&mut *transaction).await?;
        // Not at once, because the same holder may be uploading it again already.
        let query = sqlx::query(
            "UPDATE blob_uses SET bytes = 0, expires_at = $3 WHERE holder = $1 AND digest = $2 AND readable = 0",
        );
        let query = query
            .bind(holder.id())
            .bind(digest.to_string())
            .bind((Timestamp::now() + UPLOAD_LIFE).as_millisecond());
        query.execute(&mut *transaction).await?;
        self.commit(transaction, vec![Topic::Garbage]).await
    }

    /// The size of what the holder has uploaded and still holds, but for one blob.
    pub(crate) async fn uploaded_bytes(&self, holder: Holder<'_>, except: Digest) -> Result<u64> {
        let query = sqlx::query(
            "SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) AS bytes FROM blob_uses WHERE holder = $1 AND digest <> $2",
        );
        count(
            &query.bind(holder.id()).bind(except.to_string()).fetch_one(&self.reader).await?,
            "bytes",
        )
    }

    pub(crate) async fn has_blobs(&self) -> Result<bool> {
        let query = sqlx::query("SELECT 1 FROM blobs UNION ALL SELECT 1 FROM images LIMIT 1");
        Ok(query.fetch_optional(&self.reader).await?.is_some())
    }

    pub(crate) async fn may_read(&self, holder: Holder<'_>, digest: Digest) -> Result<bool> {
        may_read(&mut *self.reader.acquire().await?, holder, digest).await
    }

    /// Forgets the uses and snapshots that have expired, and the least recently used snapshots past
    /// `snapshot_limit`.
    pub(crate) async fn expire(&self, now: Timestamp, snapshot_limit: u64) -> Result<()> {
        sqlx::query("DELETE FROM blob_uses WHERE expires_at < $1")
            .bind(now.as_millisecond())
            .execute(&self.writer)
            .await?;
        let query = sqlx::query("DELETE FROM snapshots WHERE created_at <= $1");
        query.bind(crate::environments::expired_before(now)).execute(&self.writer).await?;
        let query = sqlx::query(
            "DELETE FROM snapshots WHERE digest IN (SELECT digest FROM
                (SELECT digest, SUM(MAX(bytes)) OVER (ORDER BY MAX(used_at) DESC, digest) AS total FROM snapshots GROUP BY digest) AS ranked
             WHERE total > $1)",
        );
        Ok(query.bind(int(snapshot_limit)).execute(&self.writer).await.map(drop)?)
    }

    /// Calls `remove` for each blob that nothing uses. Nothing can take one up while that runs, and
    /// no transaction is open. One that cannot be removed is left for the next pass, and the
    /// last such failure is returned.
    pub(crate) async fn collect<F: Future<Output = Result<()>>>(
        &self,
        remove: impl Fn(Digest) -> F,
    ) -> Result<()> {
        let mut outcome = Ok(());
        for row in sqlx::query(concat!("SELECT digest FROM blobs WHERE ", unused!()))
            .fetch_all(&self.reader)
            .await?
        {
            let digest = parsed::<Digest>(&row, "digest")?;
            let Some(mark) = self.mark_for_removal(digest).await? else { continue };
            let sql = match tokio::time::timeout(REMOVAL_TIMEOUT, remove(digest)).await {
                Ok(Ok(())) => "DELETE FROM blobs WHERE digest = $1 AND removing_until = $2",
                Ok(Err(error)) => {
                    outcome = Err(error.about(digest));
                    "UPDATE blobs SET removing_until = NULL WHERE digest = $1 AND removing_until = $2"
                }
                Err(error) => {
                    outcome = Err(ControlError::internal(format_args!("remove {digest}"), &error));
                    continue;
                }
            };
            sqlx::query(sql).bind(digest.to_string()).bind(mark).execute(&self.writer).await?;
        }
        outcome
    }

    /// Returns nothing if the blob is in use after all, or another server is removing it.
    async fn mark_for_removal(&self, digest: Digest) -> Result<Option<i64>> {
        let (mut transaction, mark) =
            (self.writer.begin().await?, (Timestamp::now() + REMOVAL_TIMEOUT * 2).as_millisecond());
        let query = sqlx::query(
            "UPDATE blobs SET removing_until = $2 WHERE digest = $1 AND COALESCE(removing_until, 0) < $3",
        );
        query.bind(digest.to_string()).bind(mark).bind(now_ms()).execute(&mut *transaction).await?;
        // A second statement, because on PostgreSQL the first does not see a use whose lock it
        // waited for.
        let query = sqlx::query(concat!(
            "SELECT 1 FROM blobs WHERE digest = $1 AND removing_until = $2 AND ",
            unused!()
        ));
        if query
            .bind(digest.to_string())
            .bind(mark)
            .fetch_optional(&mut *transaction)
            .await?
            .is_none()
        {
            return Ok(None);
        }
        Ok(transaction.commit().await.map(|()| Some(mark))?)
    }
}
