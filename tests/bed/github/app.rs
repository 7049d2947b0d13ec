//! GitHub's side of an App: the manifest flow, user authorisation and installation tokens.
//!
//! The App is installed on all of `acme`. The user `octo` can push to `private`, and read
//! `private-docs`. `octo` is an outside collaborator, and so can authorise only an App that is
//! public.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use http::Response;
use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::{Value, json};

use super::json_response;
use crate::bed::web::{RecordedRequest, respond};
use crate::bed::{GIT_TOKEN, run_ok};

#[derive(Default)]
pub(crate) struct App {
    pub(crate) manifest: Value,
    key: Option<DecodingKey>,
    challenge: String,
    redirect_uri: String,
    /// Numbers the user's tokens. Only the newest pair works.
    pub(crate) user_tokens: u32,
    pub(crate) user_has_left: bool,
    /// What each installation token was asked with, and when it expires.
    pub(crate) issued: Vec<(Value, Timestamp)>,
    /// An hour when absent.
    pub(crate) token_life: Option<SignedDuration>,
}

fn fields(text: &[u8]) -> HashMap<String, String> {
    url::form_urlencoded::parse(text).into_owned().collect()
}

impl App {
    pub(super) fn has_access(&self, token: &str, repository: &str, to_write: bool) -> bool {
        let issued = token
            .strip_prefix("ghs_marker_")
            .and_then(|number| self.issued.get(number.parse::<usize>().ok()?));
        issued.is_some_and(|(asked, expiry)| {
            *expiry > Timestamp::now()
                && json!([repository.strip_prefix("acme/")]) == asked["repositories"]
                && (!to_write || asked["permissions"]["contents"] == "write")
        })
    }

    /// The pages approve at once, as if their user had.
    pub(super) fn serve_site(
        &mut self,
        request: &RecordedRequest,
        path: &str,
    ) -> Option<Response<Bytes>> {
        let (query, form) = (
            fields(request.path.split_once('?').unwrap_or_default().1.as_bytes()),
            fields(&request.body),
        );
        let back = |to: &str, code: &str| {
            respond(302, &[("location", &format!("{to}?code={code}&state={}", query["state"]))], "")
        };
        Some(match path {
            "/organizations/acme/settings/apps/new" => {
                self.manifest = serde_json::from_str(&form["manifest"]).unwrap();
                back(self.manifest["redirect_url"].as_str().unwrap(), "manifestcode")
            }
            "/login/oauth/authorize" if self.manifest["public"] != true => respond(404, &[], ""),
            "/login/oauth/authorize"
                if self.manifest["callback_urls"]
                    .as_array()?
                    .contains(&json!(query["redirect_uri"])) =>
            {
                self.challenge = query["code_challenge"].clone();
                self.redirect_uri = query["redirect_uri"].clone();
                back(&query["redirect_uri"], "usercode")
            }
            "/login/oauth/access_token" => {
                let proof = form.get("code_verifier").map(|text| {
                    aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text.as_bytes())
                });
                let is_granted = proof
                    .is_some_and(|proof| BASE64_URL_SAFE_NO_PAD.encode(proof) == self.challenge)
                    && form.get("redirect_uri") == Some(&self.redirect_uri)
                    || form.get("refresh_token")
                        == Some(&format!("ghr_marker_{}", self.user_tokens));
                if !is_granted || form["client_secret"] != "client_marker_secret" {
                    return Some(json_response(200, json!({"error": "bad_verification_code"})));
                }
                self.user_tokens += 1;
                let [access, refresh] =
                    ["ghu", "ghr"].map(|kind| format!("{kind}_marker_{}", self.user_tokens));
                // The first has all but expired, so that berth must refresh it.
                let life = if self.user_tokens == 1 { 1 } else { 28_800 };
                json_response(
                    200,
                    json!({"access_token": access, "refresh_token": refresh, "expires_in": life}),
                )
            }
            _ => return None,
        })
    }

    pub(super) fn serve_api(
        &mut self,
        scratch: &Path,
        request: &RecordedRequest,
        token: &str,
        segments: &[&str],
    ) -> Option<Response<Bytes>> {
        let is_user = token == format!("ghu_marker_{}", self.user_tokens);
        let is_app = self.key.as_ref().is_some_and(|key| {
            let claims =
                jsonwebtoken::decode::<Value>(token, key, &Validation::new(Algorithm::RS256))
                    .map(|token| token.claims);
            claims.is_ok_and(|claims| {
                claims["iss"] == "12"
                    && claims["exp"].as_i64() <= Some(Timestamp::now().as_second() + 600)
            })
        });
        Some(match segments {
            ["app-manifests", "manifestcode", "conversions"] => {
                let openssl = |line: &str| {
                    run_ok(Command::new("openssl").args(line.split(' ')).current_dir(scratch))
                };
                openssl("genrsa -traditional -out app.key");
                self.key =
                    DecodingKey::from_rsa_pem(openssl("rsa -in app.key -pubout").as_bytes()).ok();
                json_response(
                    201,
                    json!({"id": 12, "name": self.manifest["name"], "html_url": "https://github.com/apps/berth",
                    "client_id": "Iv1.client", "client_secret": "client_marker_secret", "webhook_secret": self.manifest.get("hook_attributes").map(|_| "app_hook_secret"),
                    "pem": std::fs::read_to_string(scratch.join("app.key")).unwrap()}),
                )
            }
            ["user"] if is_user || token == GIT_TOKEN => {
                json_response(200, json!({"login": "octo"}))
            }
            ["user"] => json_response(401, json!({"message": "Bad credentials"})),
            ["repos", "acme", name @ ("private" | "private-docs")]
                if is_user && !self.user_has_left =>
            {
                json_response(
                    200,
                    json!({"full_name": format!("acme/{name}"), "html_url": format!("https://{}/acme/{name}", request.host.trim_start_matches("api.")), "permissions": {"pull": true, "push": *name == "private"}}),
                )
            }
            ["repos", "acme", _, "installation"] if is_app => json_response(
                200,
                json!({"id": 5, "permissions": self.manifest["default_permissions"]}),
            ),
            ["app", "installations", "5", "access_tokens"] if is_app => {
                let expiry =
                    Timestamp::now() + self.token_life.unwrap_or(SignedDuration::from_hours(1));
                self.issued.push((request.json(), expiry));
                json_response(
                    201,
                    json!({"token": format!("ghs_marker_{}", self.issued.len() - 1), "expires_at": expiry}),
                )
            }
            ["repos", "acme", name] if self.has_access(token, &format!("acme/{name}"), false) => {
                json_response(200, json!({}))
            }
            ["repos", _, _] | ["repos", _, _, "installation"] | ["app" | "app-manifests", ..] => {
                json_response(404, json!({"message": "Not Found"}))
            }
            _ => return None,
        })
    }
}
