//! Who holds each blob. A holder may read it, and it is not removed while it has one.

use berth_protocol::{Digest, SessionId, UserId};
use jiff::{SignedDuration, Timestamp};
use sqlx::AnyConnection;

use super::{Store, int, parsed};
use crate::error::Result;

/// How long a user's upload waits for the image or the session that will use it.
const UPLOAD_LIFE: SignedDuration = SignedDuration::from_hours(24);

/// How long something that has served its purpose is kept, for a request that is repeated.
const AFTERLIFE: SignedDuration = SignedDuration::from_mins(10);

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
pub(super) async fn hold(
    connection: &mut AnyConnection,
    holder: Holder<'_>,
    digest: Digest,
    readable: bool,
) -> Result<()> {
    // The update waits for the row's lock, which a removal holds until the blob is gone.
    let query = sqlx::query("INSERT INTO blobs (digest) VALUES ($1) ON CONFLICT (digest) DO UPDATE SET digest = $1");
    query.bind(digest.to_string()).execute(&mut *connection).await?;
    let expiry = matches!(holder, Holder::User(_)).then(|| (Timestamp::now() + UPLOAD_LIFE).as_millisecond());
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

pub(super) async fn may_read(connection: &mut AnyConnection, holder: Holder<'_>, digest: Digest) -> Result<bool> {
    let query = sqlx::query("SELECT 1 FROM blob_uses WHERE holder = $1 AND digest = $2 AND readable = 1");
    Ok(query.bind(holder.id()).bind(digest.to_string()).fetch_optional(connection).await?.is_some())
}

pub(super) async fn release_soon(connection: &mut AnyConnection, holder: Holder<'_>, digest: Digest) -> Result<()> {
    let query = sqlx::query("UPDATE blob_uses SET expires_at = $3 WHERE holder = $1 AND digest = $2");
    let query = query.bind(holder.id()).bind(digest.to_string()).bind((Timestamp::now() + AFTERLIFE).as_millisecond());
    Ok(query.execute(connection).await.map(drop)?)
}

pub(super) async fn release_all(connection: &mut AnyConnection, session: &SessionId) -> Result<()> {
    release_all_but(connection, session, None).await
}

pub(super) async fn release_all_but(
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
    pub(crate) async fn hold_blobs(&self, holder: Holder<'_>, digests: &[Digest], readable: bool) -> Result<()> {
        let mut transaction = match holder {
            Holder::Session(id) => self.lock(id).await?.transaction,
            Holder::User(_) => self.writer.begin().await?,
        };
        for digest in digests {
            hold(&mut transaction, holder, *digest, readable).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub(crate) async fn has_blobs(&self) -> Result<bool> {
        let query = sqlx::query("SELECT 1 FROM blobs UNION ALL SELECT 1 FROM images LIMIT 1");
        Ok(query.fetch_optional(&self.reader).await?.is_some())
    }

    pub(crate) async fn may_read(&self, holder: Holder<'_>, digest: Digest) -> Result<bool> {
        may_read(&mut *self.reader.acquire().await?, holder, digest).await
    }

    /// Forgets the uses and snapshots that have expired, and the least recently used snapshots past `snapshot_limit`.
    pub(crate) async fn expire(&self, now: Timestamp, snapshot_limit: u64) -> Result<()> {
        sqlx::query("DELETE FROM blob_uses WHERE expires_at < $1")
            .bind(now.as_millisecond())
            .execute(&self.writer)
            .await?;
        let query = sqlx::query("DELETE FROM snapshots WHERE created_at <= $1");
        query.bind(super::builds::expired_before(now)).execute(&self.writer).await?;
        let query = sqlx::query(
            "DELETE FROM snapshots WHERE digest IN (SELECT digest FROM
                (SELECT digest, SUM(MAX(bytes)) OVER (ORDER BY MAX(used_at) DESC, digest) AS total FROM snapshots GROUP BY digest) AS ranked
             WHERE total > $1)",
        );
        Ok(query.bind(int(snapshot_limit)).execute(&self.writer).await.map(drop)?)
    }

    /// Calls `remove` for each blob that nothing uses. Nothing can take one up while that runs.
    pub(crate) async fn collect<F: Future<Output = Result<()>>>(&self, remove: impl Fn(Digest) -> F) -> Result<()> {
        for row in sqlx::query(concat!("SELECT digest FROM blobs WHERE ", unused!())).fetch_all(&self.reader).await? {
            let (digest, mut transaction) = (parsed::<Digest>(&row, "digest")?, self.writer.begin().await?);
            let query = sqlx::query(concat!("DELETE FROM blobs WHERE digest = $1 AND ", unused!()));
            if query.bind(digest.to_string()).execute(&mut *transaction).await?.rows_affected() == 1 {
                remove(digest).await?;
                transaction.commit().await?;
            }
        }
        Ok(())
    }
}
