//! Images, which all users share.
//!
//! Anyone with a pool's secret can upload anything as the result of a build. So an image that such
//! a runner built serves only its pool. An image that an owner uploaded, or that the server's own
//! runner built, serves every pool.

mod origin;

use berth_protocol::image::{DEFAULT_IMAGE, Image, ImageContent};
use berth_protocol::lease::Lease;
use berth_protocol::{PoolId, UserId};
use jiff::Timestamp;
use sqlx::AnyConnection;

use self::origin::Origin;
use crate::infra::db::{FromRow, Json, Millis, Store, now_ms, to_json};
use crate::infra::error::Result;
use crate::scheduling::Runner;

#[derive(FromRow)]
struct ImageRow {
    /// See [`row_name`].
    name: String,
    content: Json<ImageContent>,
    created_at: Millis,
}

impl ImageRow {
    fn into_image(self) -> Result<Image> {
        let (name, pool_id) = match self.name.split_once('@') {
            Some((name, pool)) => (name.to_owned(), Some(pool.parse()?)),
            None => (self.name.clone(), None),
        };
        Ok(Image { name, pool_id, content: self.content.0, created_at: self.created_at.0 })
    }
}

impl Store {
    /// The script that builds the image `default`.
    pub(crate) const DEFAULT_RECIPE: &str = origin::DEFAULT_RECIPE;

    /// Lists the images of every pool.
    pub(crate) async fn images(&self) -> Result<Vec<Image>> {
        let query = sqlx::query_as::<_, ImageRow>("SELECT * FROM images ORDER BY name");
        query.fetch_all(&self.reader).await?.into_iter().map(ImageRow::into_image).collect()
    }

    /// Finds the image that a pool uses under this name: its own, or else the one for every pool.
    pub(crate) async fn image(&self, name: &str, pool: &PoolId) -> Result<Option<Image>> {
        find(&mut *self.reader.acquire().await?, name, pool).await
    }

    /// Whether the image is missing, or is a default image that an earlier release of berth built.
    pub(crate) async fn image_needs_build(
        &self,
        name: &str,
        pool: &PoolId,
        now: Timestamp,
    ) -> Result<bool> {
        let recorded = recorded_origin(&mut *self.reader.acquire().await?, pool).await?;
        match recorded.filter(|_| name == DEFAULT_IMAGE) {
            Some(origin) => Ok(origin.needs_rebuild(now)),
            None => needs_build(&mut *self.writer.acquire().await?, name, pool, now).await,
        }
    }

    /// Stores an owner's image for every pool, replacing the pools' own images of that name.
    pub(crate) async fn put_image(
        &self,
        owner: &UserId,
        name: &str,
        content: &ImageContent,
    ) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        remove_from_pools(&mut transaction, name).await?;
        save(&mut transaction, owner, (name, None), content, Some(Origin::Owner)).await?;
        self.commit_policy_change(transaction).await
    }

    /// Stores the image that this session has built, and ends its claim.
    pub(crate) async fn finish_image(
        &self,
        runner: &Runner,
        lease: &Lease,
        content: &ImageContent,
    ) -> Result<()> {
        let mut log = self.lock_leased(runner, lease).await?;
        let name = &*runner.image_for(&log.session.plan);
        let pool = &runner.pool;
        let now = Timestamp::now();
        if log.end_build(&build_key(name, pool)).await? {
            let connection = &mut *log.transaction;
            let owner = &log.session.owner;
            let old = find(connection, name, pool).await?;
            let build = log.session.plan.image_build.as_ref();
            let is_unchanged = old.as_ref().is_some_and(|old| old.content.layers == content.layers);
            let base = match build {
                Some(build) => build.from.as_deref(),
                None => is_unchanged.then_some(name),
            };
            let serves_all_pools =
                runner.is_local && has_trusted_base(connection, base, pool, content).await?;
            let scoped_name = (name, (!serves_all_pools).then_some(pool));
            match build {
                Some(build) => {
                    // A probe leaves the files as they are, and so their origin too.
                    let origin = match Origin::of_build(build) {
                        None if name == DEFAULT_IMAGE => default_origin(connection, pool).await?,
                        origin => origin,
                    };
                    if serves_all_pools && build.recipe.is_some() {
                        remove_from_pools(connection, name).await?;
                    }
                    save(connection, owner, scoped_name, content, origin).await?
                }
                // An owner has stored one during the build.
                None if !needs_build(connection, name, pool, now).await? => {}
                // A runner whose rebuild failed hands back the old image.
                None if is_unchanged && serves_all_pools => {
                    Origin::RebuildFailed { at: now }.write(connection).await?
                }
                None if is_unchanged => {
                    save(
                        connection,
                        owner,
                        scoped_name,
                        content,
                        Some(Origin::RebuildFailed { at: now }),
                    )
                    .await?
                }
                None => {
                    let query = sqlx::query("DELETE FROM images WHERE name = $1");
                    query.bind(row_name(name, Some(pool))).execute(&mut *connection).await?;
                    save(connection, owner, scoped_name, content, Some(Origin::current())).await?
                }
            }
        }
        self.commit_policy_change(log.transaction).await
    }

    /// Claims the build of an image, and returns whether this session got the claim. With
    /// `if_needed`, it claims nothing if another session has built the image meanwhile.
    pub(crate) async fn claim_image(
        &self,
        runner: &Runner,
        lease: &Lease,
        name: &str,
        if_needed: bool,
    ) -> Result<bool> {
        let mut log = self.lock_leased(runner, lease).await?;
        let pool = &runner.pool;
        let claimed = log.claim_build(&build_key(name, pool)).await?;
        if !claimed
            || (if_needed
                && !needs_build(&mut log.transaction, name, pool, Timestamp::now()).await?)
        {
            return Ok(false);
        }
        log.commit().await.map(|_| true)
    }
}

/// The `name` column: `NAME@POOL` for a pool's own image. No image name contains `@`.
fn row_name(name: &str, pool: Option<&PoolId>) -> String {
    pool.map_or(name.into(), |pool| format!("{name}@{pool}"))
}

fn build_key(name: &str, pool: &PoolId) -> String {
    format!("image {}", row_name(name, Some(pool)))
}

async fn find(connection: &mut AnyConnection, name: &str, pool: &PoolId) -> Result<Option<Image>> {
    let query = sqlx::query_as::<_, ImageRow>(
        "SELECT * FROM images WHERE name IN ($1, $2) ORDER BY length(name) DESC LIMIT 1",
    );
    let row = query.bind(name).bind(row_name(name, Some(pool))).fetch_optional(connection).await?;
    row.map(ImageRow::into_image).transpose()
}

/// Whether `content` was built on nothing, or on an image that serves every pool.
async fn has_trusted_base(
    connection: &mut AnyConnection,
    base: Option<&str>,
    pool: &PoolId,
    content: &ImageContent,
) -> Result<bool> {
    let Some(base) = base else { return Ok(true) };
    let base = find(connection, base, pool).await?;
    Ok(base.is_some_and(|base| {
        base.pool_id.is_none() && content.layers.starts_with(&base.content.layers)
    }))
}

async fn remove_from_pools(connection: &mut AnyConnection, name: &str) -> Result<()> {
    let query = sqlx::query("DELETE FROM images WHERE substr(name, 1, length($1)) = $1");
    Ok(query.bind(format!("{name}@")).execute(connection).await.map(drop)?)
}

/// Returns the origin of the default image that this pool uses. `None` if there is no such image,
/// or if release 0.1.0 stored it.
async fn recorded_origin(connection: &mut AnyConnection, pool: &PoolId) -> Result<Option<Origin>> {
    let query = sqlx::query_scalar::<_, Json<Origin>>(
        "SELECT origin FROM images WHERE name = $1 AND origin IS NOT NULL",
    );
    match query.bind(row_name(DEFAULT_IMAGE, Some(pool))).fetch_optional(&mut *connection).await? {
        Some(Json(origin)) => Ok(Some(origin)),
        None => Origin::read(connection).await,
    }
}

/// Like [`recorded_origin`], but infers and records the origin of an image from release 0.1.0.
async fn default_origin(connection: &mut AnyConnection, pool: &PoolId) -> Result<Option<Origin>> {
    let Some(image) = find(connection, DEFAULT_IMAGE, pool).await? else { return Ok(None) };
    match recorded_origin(connection, pool).await? {
        None => {
            Origin::infer(connection, &image).await?.write_if_absent(connection).await.map(Some)
        }
        origin => Ok(origin),
    }
}

async fn needs_build(
    connection: &mut AnyConnection,
    name: &str,
    pool: &PoolId,
    now: Timestamp,
) -> Result<bool> {
    if name != DEFAULT_IMAGE {
        return Ok(find(connection, name, pool).await?.is_none());
    }
    Ok(default_origin(connection, pool).await?.is_none_or(|origin| origin.needs_rebuild(now)))
}

/// Creates or replaces an image. With no pool, the image serves every pool.
async fn save(
    connection: &mut AnyConnection,
    owner: &UserId,
    (name, pool): (&str, Option<&PoolId>),
    content: &ImageContent,
    origin: Option<Origin>,
) -> Result<()> {
    let origin = origin.filter(|_| name == DEFAULT_IMAGE);
    if let Some(origin) = origin.filter(|_| pool.is_none()) {
        origin.write(connection).await?;
    }
    super::prebuilds::schedule_checks(connection, None).await?;
    let query = sqlx::query(
        "INSERT INTO images (name, owner_id, content, created_at, origin)
         VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT (name) DO UPDATE
         SET owner_id = $2, content = $3, created_at = $4, origin = $5",
    );
    let query =
        query.bind(row_name(name, pool)).bind(owner.as_str()).bind(to_json(content)).bind(now_ms());
    Ok(query
        .bind(pool.and(origin).map(|origin| to_json(&origin)))
        .execute(connection)
        .await
        .map(drop)?)
}
