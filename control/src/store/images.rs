//! Images, which all users share.

use berth_protocol::UserId;
use berth_protocol::image::{Image, ImageContent};
use berth_protocol::lease::Lease;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::{Runner, Store, document, now_ms, time, to_json};
use crate::error::Result;

impl Store {
    pub(crate) async fn images(&self) -> Result<Vec<Image>> {
        sqlx::query("SELECT * FROM images ORDER BY name").fetch_all(&self.reader).await?.iter().map(image).collect()
    }

    pub(crate) async fn image(&self, name: &str) -> Result<Option<Image>> {
        let row = sqlx::query("SELECT * FROM images WHERE name = $1").bind(name).fetch_optional(&self.reader).await?;
        row.as_ref().map(image).transpose()
    }

    pub(crate) async fn put_image(&self, owner: &UserId, name: &str, content: &ImageContent) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        save(&mut transaction, owner, name, content).await?;
        self.commit_policy_change(transaction).await
    }

    /// Stores the image that this lease was told to build, and ends its claim.
    pub(crate) async fn finish_image(&self, runner: &Runner, lease: &Lease, content: &ImageContent) -> Result<()> {
        let mut log = self.lock_leased(runner, lease).await?;
        let name = runner.image_for(&log.session.plan);
        if log.end_build(&build_key(&name)).await? {
            save(&mut log.transaction, &log.session.owner, &name, content).await?;
        }
        self.commit_policy_change(log.transaction).await
    }

    /// Claims the build of an image. With `if_missing`, the claim is given up if the image has appeared.
    pub(crate) async fn claim_image(
        &self,
        runner: &Runner,
        lease: &Lease,
        name: &str,
        if_missing: bool,
    ) -> Result<bool> {
        let mut log = self.lock_leased(runner, lease).await?;
        let claimed = log.claim_build(&build_key(name)).await?;
        let existing = sqlx::query("SELECT 1 FROM images WHERE name = $1")
            .bind(name)
            .fetch_optional(&mut *log.transaction)
            .await?;
        if !claimed || (if_missing && existing.is_some()) {
            return Ok(false);
        }
        log.commit().await.map(|_| true)
    }
}

fn build_key(name: &str) -> String {
    format!("image {name}")
}

async fn save(connection: &mut AnyConnection, owner: &UserId, name: &str, content: &ImageContent) -> Result<()> {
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
