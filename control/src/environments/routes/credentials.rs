//! The routes for an environment's credentials.

use axum::extract::Request;
use axum::http::StatusCode;
use berth_protocol::credential::{Credential, CredentialWithSecret};
use berth_protocol::{ErrorCode, limits};
use utoipa_axum::routes;

use crate::environments::ceilings;
use crate::identity::access::Action;
use crate::identity::audit;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path, Query, parse_json, read_body};
use crate::infra::http::updates::Replace;
use crate::infra::http::{App, Routes};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_credentials, put_credential))
        .routes(routes!(remove_credential))
}

/// Lists an environment's credentials, without their secrets.
#[utoipa::path(
    get,
    path = "/v1/environments/{environment}/credentials",
    responses((status = OK, body = Vec<Credential>)),
)]
async fn list_credentials(
    control: App,
    Caller(user): Caller,
    Path(environment): Path<String>,
) -> Result<Json<Vec<Credential>>> {
    let record = control.environment_for(&user, Action::Use, &environment).await?;
    control.store.credentials(&record.id).await.map(Json)
}

/// Stores a credential with its secret.
#[utoipa::path(
    post,
    path = "/v1/environments/{environment}/credentials",
    params(Replace),
    request_body = CredentialWithSecret,
    responses((status = OK, body = Credential)),
)]
async fn put_credential(
    control: App,
    Caller(user): Caller,
    Path(environment): Path<String>,
    Query(Replace { replace }): Query<Replace>,
    request: Request,
) -> Result<Json<Credential>> {
    let body = read_body(request).await?;
    // serde cannot say where a mistake is inside a flattened struct, so that part is read first.
    parse_json::<Credential>(&body)?;
    let entry: CredentialWithSecret = parse_json(&body)?;
    let record = control.environment_for(&user, Action::Change, &environment).await?;
    control.check_pool(&record.spec, true).await.map_err(ControlError::without_field)?;
    if !ceilings::allows_custom_hosts(&control.ceilings_of(&record).await?) {
        return Err(ceilings::exceeded("credentials"));
    }
    audit::set_detail(&entry.credential);
    let logins = control.store.logins(&user.user_id).await?;
    berth_proxy::check_credential(&entry, control.base_policy(&logins, &record.spec, &[]).await?)?;
    control.store.put_credential(&record.id, &user.user_id, &entry, replace).await?;
    Ok(Json(entry.credential))
}

/// Removes a credential.
#[utoipa::path(
    delete,
    path = "/v1/environments/{environment}/credentials/{name}",
    responses((status = NO_CONTENT)),
)]
async fn remove_credential(
    control: App,
    Caller(user): Caller,
    Path((environment, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    let record = control.environment_for(&user, Action::Change, &environment).await?;
    limits::check_name("a credential", &name)?;
    if !control.store.remove_credential(&record.id, &name).await? {
        let message = format!(
            "the environment {environment} has no credential {name:?}. See its credentials with: \
             berth env show '{environment}'"
        );
        return Err(ControlError::new(ErrorCode::CredentialNotFound, message));
    }
    Ok(StatusCode::NO_CONTENT)
}
