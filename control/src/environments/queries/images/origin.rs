//! Where the image `default` came from. After an upgrade, berth rebuilds an image that it built
//! itself, and never replaces an owner's.

use berth_protocol::Digest;
use berth_protocol::image::{DEFAULT_IMAGE, Image, ImageBuild};
use berth_protocol::team::AuditEntry;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use crate::infra::db::settings::Setting;
use crate::infra::db::{Json, decode_error, settings, to_json};
use crate::infra::error::Result;
use crate::sessions::SessionRecord;

pub(super) const DEFAULT_RECIPE: &str = include_str!("../../../../../images/default.sh");

/// The digest of release 0.1.0's recipe.
const FIRST_RECIPE: &str =
    "sha256:12263da11c6b839f896615addabefda749f55c3260cb429d24e2cb66ae08e4b9";

/// How long sessions use the outdated image after a rebuild has failed.
const RETRY_DELAY: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "origin", rename_all = "snake_case")]
pub(super) enum Origin {
    /// Imported, pulled, or built from an owner's recipe.
    Owner,
    /// Built from berth's own recipe, which had this digest.
    BuiltIn { recipe: Digest },
    /// Built from an earlier recipe of berth's, and the last rebuild failed.
    RebuildFailed { at: Timestamp },
}

impl Origin {
    pub(super) fn current() -> Self {
        Self::BuiltIn { recipe: Digest::of(DEFAULT_RECIPE) }
    }

    /// The origin of a build's result. `None` for a probe, which leaves the image's files as they
    /// are.
    pub(super) fn of_build(build: &ImageBuild) -> Option<Self> {
        let recipe = Digest::of(build.recipe.as_ref()?);
        let is_built_in =
            recipe == Digest::of(DEFAULT_RECIPE) || recipe.to_string() == FIRST_RECIPE;
        Some(if is_built_in && build.from.is_none() {
            Self::BuiltIn { recipe }
        } else {
            Self::Owner
        })
    }

    pub(super) fn needs_rebuild(self, now: Timestamp) -> bool {
        match self {
            Self::Owner => false,
            Self::BuiltIn { .. } => self != Self::current(),
            Self::RebuildFailed { at } => now >= at + RETRY_DELAY,
        }
    }

    /// Reads the origin of the image that serves every pool. `None` if release 0.1.0 stored it.
    pub(super) async fn read(connection: &mut AnyConnection) -> Result<Option<Self>> {
        let json = settings::read(connection, Setting::DefaultImage).await?;
        json.as_deref().map(Self::parse).transpose()
    }

    fn parse(json: &str) -> Result<Self> {
        serde_json::from_str(json).map_err(|error| decode_error("default_image", &error))
    }

    /// Returns the origin that is stored, which may be that of a concurrent import.
    pub(super) async fn write_if_absent(self, connection: &mut AnyConnection) -> Result<Self> {
        Self::parse(
            &settings::get_or_insert(connection, Setting::DefaultImage, &to_json(&self)).await?,
        )
    }

    pub(super) async fn write(self, connection: &mut AnyConnection) -> Result<()> {
        settings::write(connection, Setting::DefaultImage, &to_json(&self)).await
    }

    /// Infers the origin of an image from release 0.1.0, which recorded none.
    ///
    /// The audit log has every change that an owner made to the image, and a build's session has
    /// its recipe. In doubt, the image counts as the owner's.
    pub(super) async fn infer(connection: &mut AnyConnection, image: &Image) -> Result<Self> {
        // The built-in image has a base system and the recipe's layer.
        if image.content.layers.len() != 2 || !image.content.variables.is_empty() {
            return Ok(Self::Owner);
        }
        let query = sqlx::query_scalar::<_, Json<AuditEntry>>(
            r#"SELECT body FROM audit WHERE LOWER(body) LIKE '%"path":"/v1/images/default%'"#,
        );
        let rows = query.fetch_all(&mut *connection).await?;
        let entries: Vec<_> = rows.into_iter().map(|Json(entry)| entry).collect();
        let times_of = |path: &'static str| {
            let took_effect = |entry: &&AuditEntry| entry.status.is_none_or(|status| status == 200);
            let entries = entries
                .iter()
                .filter(took_effect)
                .filter(move |entry| entry.path.eq_ignore_ascii_case(path));
            entries.map(|entry| entry.time.as_millisecond())
        };
        let imported_at = times_of("/v1/images/default").max();
        let since = imported_at.unwrap_or_default();

        let query = sqlx::query_as::<_, SessionRecord>(
            r#"SELECT * FROM sessions WHERE plan LIKE '%"image_build":{%'
               AND created_at >= $1 ORDER BY created_at DESC"#,
        );
        let mut builds = query.bind(since).fetch_all(connection).await?;
        builds.retain(|session| session.plan.environment.image == DEFAULT_IMAGE);
        if builds.len() < times_of("/v1/images/default/build").filter(|time| *time >= since).count()
        {
            return Ok(Self::Owner);
        }
        // A build that began after the image was stored has failed.
        let earlier = builds.iter().filter(|session| session.created_at <= image.created_at);
        let built = earlier
            .filter_map(|session| session.plan.image_build.as_ref())
            .find_map(Self::of_build);
        let first_use = Self::BuiltIn { recipe: FIRST_RECIPE.parse().expect("it is a digest") };
        Ok(built.unwrap_or(if imported_at.is_some() { Self::Owner } else { first_use }))
    }
}
