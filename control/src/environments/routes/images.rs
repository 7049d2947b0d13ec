//! The routes for images, and for uploading their layers.

use axum::body::Body;
use axum::http::StatusCode;
use berth_protocol::environment::clean_script;
use berth_protocol::image::{DEFAULT_IMAGE, Image, ImageBuild, ImageContent};
use berth_protocol::pool::{Isolation, Pool};
use berth_protocol::session::Session;
use berth_protocol::{AtField, Digest, ErrorCode, PoolId, SessionId, limits};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::Control;
use crate::identity::access::{Action, Resource, check};
use crate::infra::blobs::Referrer;
use crate::infra::db::Store;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path, Query};
use crate::infra::http::{App, Routes};
use crate::sessions::{SessionRecord, plan};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_images))
        .routes(routes!(put_image))
        .routes(routes!(build_image))
        .routes(routes!(put_blob))
}

impl Control {
    /// Finds the image that a pool uses under this name, or says why there is none.
    pub(crate) async fn require_image(&self, name: &str, pool: &PoolId) -> Result<Image> {
        let key = image_name(name)?;
        if let Some(image) = self.store.image(&key, pool).await? {
            return Ok(image);
        }
        let message = if self.store.images().await?.iter().any(|image| image.name == key) {
            format!(
                "the image {name:?} was built by another pool's runner, and serves only that \
                 pool. Build it for this one with: berth image build {name:?} RECIPE --pool {pool}"
            )
        } else {
            format!(
                "there is no image {name:?}. See them with `berth image list`, or add one with \
                 `berth image import`"
            )
        };
        Err(ControlError::new(ErrorCode::ImageNotFound, message))
    }
}

/// Validates an image name, and returns it in lower case.
fn image_name(name: &str) -> Result<String> {
    Ok(limits::check_name("an image", name).map(|()| name.to_lowercase())?)
}

/// Lists images.
#[utoipa::path(get, path = "/v1/images", responses((status = OK, body = Vec<Image>)))]
async fn list_images(control: App, Caller(user): Caller) -> Result<Json<Vec<Image>>> {
    check(&user, Action::Use, Resource::Images)?;
    control.store.images().await.map(Json)
}

/// Stores a layer: a tar compressed with zstd. For owners.
#[utoipa::path(
    put,
    path = "/v1/blobs/{digest}",
    request_body(content_type = "application/octet-stream"),
    responses((status = NO_CONTENT)),
)]
async fn put_blob(
    control: App,
    Caller(user): Caller,
    Path(digest): Path<Digest>,
    body: Body,
) -> Result<StatusCode> {
    check(&user, Action::Change, Resource::Images)?;
    control
        .store_blob(Referrer::User(&user.user_id), digest, body, |_| Ok(()))
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

/// Creates an image from uploaded layers, replacing any image of that name. For owners.
#[utoipa::path(put, path = "/v1/images/{name}", responses((status = OK, body = Image)))]
async fn put_image(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
    Json(content): Json<ImageContent>,
) -> Result<Json<Image>> {
    check(&user, Action::Change, Resource::Images)?;
    if content.layers.is_empty() {
        return Err(ControlError::invalid("an image needs at least one layer"));
    }
    control.blobs.require(&content.layers).await?;
    control.store.put_image(&user.user_id, &image_name(&name)?, &content).await?;
    control.require_image(&name, &PoolId::built_in()).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
struct BuildQuery {
    /// The name or id of the pool that builds the image. The default is the built-in pool.
    pool: Option<String>,
}

/// Queues a session that builds and probes an image, and is then archived. For owners.
///
/// With neither a base nor a recipe, the image `default` is built from berth's own recipe.
/// Unless the runner of `berth up` builds it, the image serves only the pool that built it.
#[utoipa::path(
    post,
    path = "/v1/images/{name}/build",
    params(BuildQuery),
    responses((status = OK, body = Session)),
)]
async fn build_image(
    control: App,
    Caller(user): Caller,
    Path(name): Path<String>,
    Query(query): Query<BuildQuery>,
    Json(build): Json<ImageBuild>,
) -> Result<Json<Session>> {
    check(&user, Action::Change, Resource::Images)?;
    let name = image_name(&name).at("name")?;
    let Pool { pool_id, isolation, .. } =
        control.store.pool(query.pool.as_deref().unwrap_or("default")).await.at("pool")?;
    if isolation == Isolation::Process {
        return Err(ControlError::invalid(
            "a pool with the isolation process has no images. Choose another with --pool",
        )
        .at("pool"));
    }
    let mut build =
        ImageBuild { recipe: clean_script("the recipe", build.recipe).at("recipe")?, ..build };
    match &build.from {
        Some(from) => {
            build.from = Some(control.require_image(from, &pool_id).await.at("from")?.name)
        }
        None if build.recipe.is_some() => {}
        None if name == DEFAULT_IMAGE => build.recipe = Some(Store::DEFAULT_RECIPE.into()),
        None => {
            return Err(ControlError::invalid(format!(
                "the image {name} needs a recipe: berth image build {name} RECIPE.sh"
            ))
            .at("recipe"));
        }
    }
    let environment = control.store.default_environment(&user.user_id).await?.id;
    let mut plan = plan::for_image(&user, &name, build);
    plan.environment.pool = (pool_id != PoolId::built_in()).then(|| pool_id.to_string());
    let session = SessionRecord::new(
        SessionId::generate(),
        user.user_id,
        environment,
        format!("Build the image {name}"),
        plan,
    );
    let created = control.store.create_session(session, None, None, None).await?;
    Ok(Json(control.present_session(created.session)))
}
