//! The routes for GitHub Apps, and for users' links to them. Each flow starts in a browser and ends
//! at the command line or in the console, which calls these routes.

use aws_lc_rs::digest::{SHA256, digest};
use axum::http::StatusCode;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use berth_protocol::ErrorCode;
use berth_protocol::account::User;
use berth_protocol::github::{
    App as GitHubApp, AppOptions, Authorisation, AuthorisationRequest, ManifestCode, ManifestForm,
};
use url::Url;
use utoipa_axum::routes;

use super::manifest::{callback, manifest_form};
use super::{AppRecord, GitHubError, Link};
use crate::Control;
use crate::forge::Site;
use crate::identity::Service;
use crate::identity::access::{Action, Resource, check};
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path, Query};
use crate::infra::http::{App, Routes};
use crate::infra::sealing::new_token;

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_apps))
        .routes(routes!(register_app, forget_app))
        .routes(routes!(show_manifest))
        .routes(routes!(begin_link))
        .routes(routes!(link, unlink))
}

impl From<GitHubError> for ControlError {
    fn from(error: GitHubError) -> Self {
        Self::new(ErrorCode::GitHubAppFailed, error.to_string())
    }
}

impl Control {
    async fn github_app(&self, user: &User, site: &Site) -> Result<AppRecord> {
        let logins = self.store.logins(&user.user_id).await?;
        logins.github(site).map(|(app, _)| app.clone()).ok_or_else(|| {
            ControlError::new(
                ErrorCode::GitHubAppNotFound,
                format!(
                    "{} has no GitHub App. An owner makes one with: berth github setup",
                    site.name()
                ),
            )
        })
    }
}

fn to_response(site: &Site, app: &AppRecord, link: Option<&Link>) -> GitHubApp {
    let AppRecord { name, client_id, html_url, .. } = app.clone();
    GitHubApp {
        host: site.name(),
        name,
        client_id,
        url: html_url,
        linked: link.map(|link| link.login.clone()),
    }
}

/// Lists the Apps, each with the account that the caller has linked to it.
#[utoipa::path(get, path = "/v1/github/apps", responses((status = OK, body = Vec<GitHubApp>)))]
async fn list_apps(control: App, Caller(user): Caller) -> Result<Json<Vec<GitHubApp>>> {
    check(&user, Action::Use, Resource::GitHubApps)?;
    let logins = control.store.logins(&user.user_id).await?;
    let sites = logins.github_apps.iter().map(|(site, _)| site);
    Ok(Json(
        sites
            .filter_map(|site| logins.github(site).map(|(app, link)| to_response(site, app, link)))
            .collect(),
    ))
}

/// Gives the form with which a browser starts GitHub's manifest flow. For owners.
#[utoipa::path(
    get,
    path = "/v1/github/apps/{host}/manifest",
    params(AppOptions),
    responses((status = OK, body = ManifestForm)),
)]
async fn show_manifest(
    control: App,
    Caller(user): Caller,
    Path(host): Path<String>,
    Query(options): Query<AppOptions>,
) -> Result<Json<ManifestForm>> {
    check(&user, Action::Change, Resource::GitHubApps)?;
    Ok(Json(manifest_form(&Site::parse(&host)?, &control.config.public_url, options)?))
}

/// Finishes the manifest flow, and stores the App in place of any for that host. For owners.
#[utoipa::path(put, path = "/v1/github/apps/{host}", responses((status = OK, body = GitHubApp)))]
async fn register_app(
    control: App,
    Caller(user): Caller,
    Path(host): Path<String>,
    Json(given): Json<ManifestCode>,
) -> Result<Json<GitHubApp>> {
    check(&user, Action::Change, Resource::GitHubApps)?;
    let site = Site::parse(&host)?;
    let app = control.github.register(&site, &given.code).await?;
    control.store.put_login(&user.user_id, Service::GitHubApp(&site), &app).await?;
    control.store.resume_polling(&site, None).await?;
    Ok(Json(to_response(&site, &app, None)))
}

/// Removes an App and its secrets from berth. The App stays on GitHub. For owners.
#[utoipa::path(delete, path = "/v1/github/apps/{host}", responses((status = NO_CONTENT)))]
async fn forget_app(
    control: App,
    Caller(user): Caller,
    Path(host): Path<String>,
) -> Result<StatusCode> {
    check(&user, Action::Change, Resource::GitHubApps)?;
    let site = Site::parse(&host)?;
    let removed = control.store.remove_login(&user.user_id, Service::GitHubApp(&site)).await?;
    control.store.resume_polling(&site, None).await?;
    removed.then_some(StatusCode::NO_CONTENT).ok_or_else(|| {
        ControlError::new(ErrorCode::GitHubAppNotFound, format!("{host} has no GitHub App"))
    })
}

/// Gives the address at which the caller authorises the App from the console, and a PKCE verifier.
#[utoipa::path(
    get,
    path = "/v1/connections/github/{host}/authorisation",
    responses((status = OK, body = AuthorisationRequest)),
)]
async fn begin_link(
    control: App,
    Caller(user): Caller,
    Path(host): Path<String>,
) -> Result<Json<AuthorisationRequest>> {
    let site = Site::parse(&host)?;
    let app = control.github_app(&user, &site).await?;
    // A console that is served over plain HTTP cannot compute the challenge itself.
    let code_verifier = new_token();
    let challenge = digest(&SHA256, code_verifier.expose().as_bytes());
    let callback_url = callback(&control.config.public_url, true);
    let query = [
        ("client_id", app.client_id),
        ("redirect_uri", callback_url.clone()),
        ("code_challenge", BASE64_URL_SAFE_NO_PAD.encode(challenge)),
        ("code_challenge_method", "S256".into()),
    ];
    let url =
        Url::parse_with_params(&format!("https://{}/login/oauth/authorize", site.name()), query)
            .map_err(|error| {
                ControlError::invalid(format!("{host} is not a GitHub host: {error}"))
            })?;
    Ok(Json(AuthorisationRequest { url: url.into(), code_verifier, callback_url }))
}

/// Links the caller to the GitHub account that has just authorised the App.
#[utoipa::path(
    put,
    path = "/v1/connections/github/{host}",
    responses((status = OK, body = GitHubApp)),
)]
async fn link(
    control: App,
    Caller(user): Caller,
    Path(host): Path<String>,
    Json(given): Json<Authorisation>,
) -> Result<Json<GitHubApp>> {
    let site = Site::parse(&host)?;
    let app = control.github_app(&user, &site).await?;
    let callback_url = callback(&control.config.public_url, given.console);
    let link = control.github.link(&site, &app, &given, &callback_url).await?;
    control.store.put_login(&user.user_id, Service::GitHubLink(&site), &link).await?;
    Ok(Json(to_response(&site, &app, Some(&link))))
}

/// Unlinks the caller's GitHub account. Their running sessions lose the App's tokens.
#[utoipa::path(delete, path = "/v1/connections/github/{host}", responses((status = NO_CONTENT)))]
async fn unlink(
    control: App,
    Caller(user): Caller,
    Path(host): Path<String>,
) -> Result<StatusCode> {
    let removed = control
        .store
        .remove_login(&user.user_id, Service::GitHubLink(&Site::parse(&host)?))
        .await?;
    removed.then_some(StatusCode::NO_CONTENT).ok_or_else(|| {
        ControlError::new(
            ErrorCode::ConnectionNotFound,
            format!("you have no linked account at {host}"),
        )
    })
}
