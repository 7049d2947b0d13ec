//! References to blobs, and garbage collection. A blob is not removed while anything refers to it.

use std::time::Duration;

use berth_protocol::{Digest, SessionId, UserId};
use jiff::{SignedDuration, Timestamp};
use sqlx::AnyConnection;

use crate::infra::db::{Count, Parsed, Store, Transaction, now_ms, sql_int};
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::Topic;

/// How long a user's upload waits for the image or the session that will use it.
const UPLOAD_RETENTION: SignedDuration = SignedDuration::from_hours(24);

/// How long a blob is kept after its last use, in case a request is repeated.
const RELEASE_DELAY: SignedDuration = SignedDuration::from_mins(10);

/// How long the blob store has to remove a blob. Its row is marked for twice that, in case the
/// request lands late.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);

/// The least that a blob counts against a limit, since each takes a file and some rows.
const MIN_BLOB_BYTES: u64 = 4096;

macro_rules! unused {
    () => {
        "NOT EXISTS (SELECT 1 FROM blob_uses WHERE blob_uses.digest = blobs.digest)
         AND NOT EXISTS (SELECT 1 FROM snapshots WHERE snapshots.digest = blobs.digest)
         AND NOT EXISTS (SELECT 1 FROM snapshots WHERE snapshots.image_digest = blobs.digest)
         AND NOT EXISTS (SELECT 1 FROM agent_installs WHERE agent_installs.digest = blobs.digest)
         AND NOT EXISTS (SELECT 1 FROM profiles WHERE profiles.digest = blobs.digest)
         AND NOT EXISTS (SELECT 1 FROM images WHERE content LIKE '%' || blobs.digest || '%')"
    };
}

/// A session or a user that refers to a blob.
#[derive(Clone, Copy)]
pub(crate) enum Referrer<'a> {
    Session(&'a SessionId),
    User(&'a UserId),
    /// A session's attachments. They are apart from its layers and exports, which it gives up as it
    /// goes, and which may have the same content.
    Attachments(&'a SessionId),
}

impl Referrer<'_> {
    fn id(&self) -> String {
        match self {
            Self::Session(id) => id.to_string(),
            Self::User(id) => id.to_string(),
            Self::Attachments(id) => format!("{id}/attachments"),
        }
    }
}

/// Adds a reference. One that is not `readable` only protects the blob from removal while it is
/// written.
pub(crate) async fn add_reference(
    connection: &mut AnyConnection,
    referrer: Referrer<'_>,
    digest: Digest,
    readable: bool,
) -> Result<()> {
    // The row's lock keeps a removal from starting until this use is stored.
    let query = sqlx::query(
        "INSERT INTO blobs (digest) VALUES ($1)
         ON CONFLICT (digest) DO UPDATE SET removing_until = NULL
         WHERE COALESCE(blobs.removing_until, 0) < $2",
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
    let expiry = matches!(referrer, Referrer::User(_))
        .then(|| (Timestamp::now() + UPLOAD_RETENTION).as_millisecond());
    let query = sqlx::query(
        "INSERT INTO blob_uses (holder, digest, readable, expires_at) VALUES ($1, $2, $3, $4)
         ON CONFLICT (holder, digest) DO UPDATE SET expires_at = $4, readable = CASE WHEN $3 = 1
         THEN 1 ELSE blob_uses.readable END",
    );
    Ok(query
        .bind(referrer.id())
        .bind(digest.to_string())
        .bind(i64::from(readable))
        .bind(expiry)
        .execute(connection)
        .await
        .map(drop)?)
}

/// Whether the referrer has a readable reference to the blob.
pub(crate) async fn may_read(
    connection: &mut AnyConnection,
    referrer: Referrer<'_>,
    digest: Digest,
) -> Result<bool> {
    let query =
        sqlx::query("SELECT 1 FROM blob_uses WHERE holder = $1 AND digest = $2 AND readable = 1");
    Ok(query
        .bind(referrer.id())
        .bind(digest.to_string())
        .fetch_optional(connection)
        .await?
        .is_some())
}

/// Whether the referrer has uploaded or kept the blob, and it has this size.
pub(crate) async fn holds(
    connection: &mut AnyConnection,
    referrer: Referrer<'_>,
    digest: Digest,
    bytes: u64,
) -> Result<bool> {
    let query = sqlx::query(
        "SELECT 1 FROM blob_uses WHERE holder = $1 AND digest = $2 AND readable = 1 AND bytes = $3",
    );
    let query = query.bind(referrer.id()).bind(digest.to_string());
    Ok(query.bind(sql_int(bytes.max(MIN_BLOB_BYTES))).fetch_optional(connection).await?.is_some())
}

/// Adds a reference that counts against `limit`. Returns false if it would pass that.
pub(crate) async fn keep(
    connection: &mut AnyConnection,
    referrer: Referrer<'_>,
    digest: Digest,
    bytes: u64,
    limit: u64,
) -> Result<bool> {
    let bytes = bytes.max(MIN_BLOB_BYTES);
    if held_bytes(connection, referrer, digest).await?.saturating_add(bytes) > limit {
        return Ok(false);
    }
    add_reference(connection, referrer, digest, true).await?;
    let query = sqlx::query("UPDATE blob_uses SET bytes = $3 WHERE holder = $1 AND digest = $2");
    let query = query.bind(referrer.id()).bind(digest.to_string()).bind(sql_int(bytes));
    Ok(query.execute(connection).await.map(|_| true)?)
}

async fn held_bytes(
    connection: &mut AnyConnection,
    referrer: Referrer<'_>,
    except: Digest,
) -> Result<u64> {
    let query = sqlx::query_scalar(
        "SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) AS bytes FROM blob_uses
         WHERE holder = $1 AND digest <> $2",
    );
    let Count(bytes) =
        query.bind(referrer.id()).bind(except.to_string()).fetch_one(connection).await?;
    Ok(bytes)
}

/// Removes a reference.
pub(crate) async fn release(
    connection: &mut AnyConnection,
    referrer: Referrer<'_>,
    digest: Digest,
) -> Result<()> {
    let query = sqlx::query("DELETE FROM blob_uses WHERE holder = $1 AND digest = $2");
    Ok(query.bind(referrer.id()).bind(digest.to_string()).execute(connection).await.map(drop)?)
}

/// Makes a reference expire after [`RELEASE_DELAY`].
pub(crate) async fn release_soon(
    connection: &mut AnyConnection,
    referrer: Referrer<'_>,
    digest: Digest,
) -> Result<()> {
    let query =
        sqlx::query("UPDATE blob_uses SET expires_at = $3 WHERE holder = $1 AND digest = $2");
    let query = query
        .bind(referrer.id())
        .bind(digest.to_string())
        .bind((Timestamp::now() + RELEASE_DELAY).as_millisecond());
    Ok(query.execute(connection).await.map(drop)?)
}

/// Makes a session's uploads expire if they are in no checkpoint, except for `kept`. Call this when
/// its lease ends.
pub(crate) async fn release_unused_uploads(
    connection: &mut AnyConnection,
    session: &SessionId,
    kept: Option<Digest>,
) -> Result<()> {
    let query = sqlx::query(
        "UPDATE blob_uses SET expires_at = $2 WHERE holder = $1 AND bytes > 0
         AND checkpoint_seq IS NULL AND expires_at IS NULL AND digest <> $3",
    );
    let query = query
        .bind(session.as_str())
        .bind((Timestamp::now() + RELEASE_DELAY).as_millisecond())
        .bind(kept.map(|digest| digest.to_string()).unwrap_or_default());
    Ok(query.execute(connection).await.map(drop)?)
}

pub(crate) async fn release_all(connection: &mut AnyConnection, session: &SessionId) -> Result<()> {
    let query = sqlx::query("DELETE FROM blob_uses WHERE holder = $1");
    query.bind(Referrer::Attachments(session).id()).execute(&mut *connection).await?;
    release_all_but(connection, session, None).await
}

/// Removes all of a session's references, except its attachments and the one to `kept`.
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

/// As [`release_all_but`], at a later time.
pub(crate) async fn expire_all_but(
    connection: &mut AnyConnection,
    session: &SessionId,
    kept: Option<Digest>,
    time: Timestamp,
) -> Result<()> {
    Ok(sqlx::query("UPDATE blob_uses SET expires_at = $3 WHERE holder = $1 AND digest <> $2")
        .bind(session.as_str())
        .bind(kept.map(|digest| digest.to_string()).unwrap_or_default())
        .bind(time.as_millisecond())
        .execute(connection)
        .await
        .map(drop)?)
}

impl Store {
    /// Begins a transaction. For a session it also takes the lock, and so fails if that was
    /// deleted.
    async fn begin_for(&self, referrer: Referrer<'_>) -> Result<Transaction> {
        Ok(match referrer {
            Referrer::Session(id) | Referrer::Attachments(id) => {
                self.lock_session(id).await?.transaction
            }
            Referrer::User(_) => self.writer.begin().await?,
        })
    }

    pub(crate) async fn reference_blobs(
        &self,
        referrer: Referrer<'_>,
        digests: &[Digest],
        readable: bool,
    ) -> Result<()> {
        let mut transaction = self.begin_for(referrer).await?;
        for digest in digests {
            add_reference(&mut transaction, referrer, *digest, readable).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Adds a reference to a blob that is about to be written, or has been. It first waits for any
    /// removal of an earlier copy.
    pub(crate) async fn reference_upload(
        &self,
        referrer: Referrer<'_>,
        digest: Digest,
        bytes: u64,
        is_done: bool,
    ) -> Result<()> {
        let mut transaction = loop {
            let mut transaction = self.begin_for(referrer).await?;
            match add_reference(&mut transaction, referrer, digest, false).await {
                Err(error) if error.retry_at.is_some() => transaction.rollback().await?,
                added => break added.map(|()| transaction)?,
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        };
        // A blob that was already referred to is not counted again. If it was history, it is about
        // to be current.
        let query = sqlx::query(
            "UPDATE blob_uses SET bytes = CASE WHEN readable = 1 THEN bytes ELSE $3 END,
             readable = CASE WHEN $4 = 1 THEN 1 ELSE readable END, checkpoint_seq = CASE WHEN
             checkpoint_seq >= 0 THEN $5 END
             WHERE holder = $1 AND digest = $2",
        );
        let query = query
            .bind(referrer.id())
            .bind(digest.to_string())
            .bind(sql_int(bytes.max(MIN_BLOB_BYTES)));
        query.bind(i64::from(is_done)).bind(i64::MAX).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// Cleans up after a failed upload. The blob may have been written after its referrer was
    /// deleted, so it gets a row by which garbage collection finds it.
    pub(crate) async fn abandon_upload(
        &self,
        referrer: Referrer<'_>,
        digest: Digest,
    ) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query("INSERT INTO blobs (digest) VALUES ($1) ON CONFLICT DO NOTHING");
        query.bind(digest.to_string()).execute(&mut *transaction).await?;
        // Not at once, because the same holder may be uploading it again already.
        let query = sqlx::query(
            "UPDATE blob_uses SET bytes = 0, expires_at = $3 WHERE holder = $1 AND digest = $2
             AND readable = 0",
        );
        let query = query
            .bind(referrer.id())
            .bind(digest.to_string())
            .bind((Timestamp::now() + UPLOAD_RETENTION).as_millisecond());
        query.execute(&mut *transaction).await?;
        self.commit(transaction, vec![Topic::Garbage]).await
    }

    /// The total size of the uploads that the referrer still refers to, except for one blob.
    pub(crate) async fn uploaded_bytes(
        &self,
        referrer: Referrer<'_>,
        except: Digest,
    ) -> Result<u64> {
        held_bytes(&mut *self.reader.acquire().await?, referrer, except).await
    }

    pub(in crate::infra) async fn has_blobs(&self) -> Result<bool> {
        let query = sqlx::query("SELECT 1 FROM blobs UNION ALL SELECT 1 FROM images LIMIT 1");
        Ok(query.fetch_optional(&self.reader).await?.is_some())
    }

    pub(crate) async fn may_read(&self, referrer: Referrer<'_>, digest: Digest) -> Result<bool> {
        may_read(&mut *self.reader.acquire().await?, referrer, digest).await
    }

    /// Deletes expired references and snapshots, and the least recently used snapshots over
    /// `snapshot_limit`.
    pub(crate) async fn expire_blobs(&self, now: Timestamp, snapshot_limit: u64) -> Result<()> {
        sqlx::query("DELETE FROM blob_uses WHERE expires_at < $1")
            .bind(now.as_millisecond())
            .execute(&self.writer)
            .await?;
        let query = sqlx::query(
            "DELETE FROM agent_installs WHERE pool_id <> '' AND pool_id NOT IN (SELECT id FROM pools)",
        );
        query.execute(&self.writer).await?;
        let query = sqlx::query("DELETE FROM snapshots WHERE created_at <= $1");
        query.bind(crate::environments::snapshot_expiry_cutoff(now)).execute(&self.writer).await?;
        let query = sqlx::query(
            "DELETE FROM snapshots WHERE digest IN (SELECT digest FROM
             (SELECT digest, SUM(MAX(bytes)) OVER (ORDER BY MAX(used_at) DESC, digest) AS total
             FROM snapshots GROUP BY digest) AS ranked
             WHERE total > $1)",
        );
        Ok(query.bind(sql_int(snapshot_limit)).execute(&self.writer).await.map(drop)?)
    }

    /// Calls `remove` for each unused blob, outside any transaction. No reference to the blob can
    /// be added meanwhile. A blob that cannot be removed is left for the next pass, and the last
    /// such error is returned.
    pub(crate) async fn collect<F: Future<Output = Result<()>>>(
        &self,
        remove: impl Fn(Digest) -> F,
    ) -> Result<()> {
        let mut outcome = Ok(());
        let unused: Vec<Parsed<Digest>> =
            sqlx::query_scalar(concat!("SELECT digest FROM blobs WHERE ", unused!()))
                .fetch_all(&self.reader)
                .await?;
        for Parsed(digest) in unused {
            let Some(mark) = self.mark_for_removal(digest).await? else { continue };
            let sql = match tokio::time::timeout(REMOVAL_TIMEOUT, remove(digest)).await {
                Ok(Ok(())) => "DELETE FROM blobs WHERE digest = $1 AND removing_until = $2",
                Ok(Err(error)) => {
                    outcome = Err(error.about(digest));
                    "UPDATE blobs SET removing_until = NULL WHERE digest = $1
                     AND removing_until = $2"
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

    /// Marks the blob as being removed, and returns the mark. Returns `None` if the blob is in use
    /// after all, or another replica is removing it.
    async fn mark_for_removal(&self, digest: Digest) -> Result<Option<i64>> {
        let mut transaction = self.writer.begin().await?;
        let mark = (Timestamp::now() + REMOVAL_TIMEOUT * 2).as_millisecond();
        let query = sqlx::query(
            "UPDATE blobs SET removing_until = $2 WHERE digest = $1
             AND COALESCE(removing_until, 0) < $3",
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
