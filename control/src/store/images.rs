//! Images, which all users share.

mod origin;

use berth_protocol::UserId;
use berth_protocol::image::{DEFAULT_IMAGE, Image, ImageContent};
use berth_protocol::lease::Lease;
use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use self::origin::Origin;
use super::{Runner, Store, document, now_ms, time, to_json};
use crate::error::Result;

impl Store {
    pub(crate) const DEFAULT_RECIPE: &str = origin::DEFAULT_RECIPE;

    pub(crate) async fn images(&self) -> Result<Vec<Image>> {
        sqlx::query("SELECT * FROM images ORDER BY name").fetch_all(&self.reader).await?.iter().map(image).collect()
    }

    pub(crate) async fn image(&self, name: &str) -> Result<Option<Image>> {
        find(&mut *self.reader.acquire().await?, name).await
    }

    /// Whether the image is missing, or is a default image that an earlier release of berth built.
    pub(crate) async fn image_needs_build(&self, name: &str, now: Timestamp) -> Result<bool> {
        let recorded = Origin::read(&mut *self.reader.acquire().await?).await?;
        match recorded.filter(|_| name == DEFAULT_IMAGE) {
            Some(origin) => Ok(origin.needs_rebuild(now)),
            None => needs_build(&mut *self.writer.acquire().await?, name, now).await,
        }
    }

    pub(crate) async fn put_image(&self, owner: &UserId, name: &str, content: &ImageContent) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        save(&mut transaction, owner, name, content, Some(Origin::Owner)).await?;
        self.commit_policy_change(transaction).await
    }

    /// Stores the image that this lease was told to build, and ends its claim.
    pub(crate) async fn finish_image(&self, runner: &Runner, lease: &Lease, content: &ImageContent) -> Result<()> {
        let mut log = self.lock_leased(runner, lease).await?;
        let name = runner.image_for(&log.session.plan);
        if log.end_build(&build_key(&name)).await? {
            let (connection, owner) = (&mut *log.transaction, &log.session.owner);
            let is_unchanged = find(connection, &name).await?.is_some_and(|old| old.content.layers == content.layers);
            match &log.session.plan.image_build {
                Some(build) => save(connection, owner, &name, content, Origin::of_build(build)).await?,
                // An owner has stored one during the build.
                None if !needs_build(connection, &name, Timestamp::now()).await? => {}
                None if is_unchanged => Origin::RebuildFailed { at: Timestamp::now() }.write(connection).await?,
                None => save(connection, owner, &name, content, Some(Origin::current())).await?,
            }
        }
        self.commit_policy_change(log.transaction).await
    }

    /// Claims the build of an image. With `if_needed`, the claim is given up if another session has built it meanwhile.
    pub(crate) async fn claim_image(
        &self,
        runner: &Runner,
        lease: &Lease,
        name: &str,
        if_needed: bool,
    ) -> Result<bool> {
        let mut log = self.lock_leased(runner, lease).await?;
        let claimed = log.claim_build(&build_key(name)).await?;
        if !claimed || (if_needed && !needs_build(&mut log.transaction, name, Timestamp::now()).await?) {
            return Ok(false);
        }
        log.commit().await.map(|_| true)
    }
}

async fn find(connection: &mut AnyConnection, name: &str) -> Result<Option<Image>> {
    let row = sqlx::query("SELECT * FROM images WHERE name = $1").bind(name).fetch_optional(connection).await?;
    row.as_ref().map(image).transpose()
}

/// Records the default image's origin, if release 0.1.0 stored it without one.
async fn needs_build(connection: &mut AnyConnection, name: &str, now: Timestamp) -> Result<bool> {
    let Some(image) = find(connection, name).await? else { return Ok(true) };
    if name != DEFAULT_IMAGE {
        return Ok(false);
    }
    let origin = match Origin::read(connection).await? {
        Some(origin) => origin,
        None => Origin::infer(connection, &image).await?.write_if_absent(connection).await?,
    };
    Ok(origin.needs_rebuild(now))
}

fn build_key(name: &str) -> String {
    format!("image {name}")
}

async fn save(
    connection: &mut AnyConnection,
    owner: &UserId,
    name: &str,
    content: &ImageContent,
    origin: Option<Origin>,
) -> Result<()> {
    if let Some(origin) = origin.filter(|_| name == DEFAULT_IMAGE) {
        origin.write(connection).await?;
    }
    super::prebuilds::check_soon(connection, None).await?;
    let query = sqlx::query(
        "INSERT INTO images (name, owner_id, content, created_at) VALUES ($1, $2, $3, $4)
         ON CONFLICT (name) DO UPDATE SET owner_id = $2, content = $3, created_at = $4",
    );
    Ok(query
        .bind(name)
        .bind(owner.as_str())
        .bind(to_json(content))
        .bind(now_ms())
        .execute(connection)
        .await
        .map(drop)?)
}

fn image(row: &AnyRow) -> Result<Image> {
    Ok(Image { name: row.try_get("name")?, content: document(row, "content")?, created_at: time(row, "created_at")? })
}
