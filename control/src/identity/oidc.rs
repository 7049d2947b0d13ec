//! OpenID Connect's authorisation code flow, with PKCE, and from its claims to a user.

mod admission;

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use berth_protocol::account::User;
use berth_protocol::{Digest, Secret, error_chain};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use crate::Control;
use crate::infra::error::ControlError;

pub struct OidcConfig {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Secret,
    /// With spaces between.
    pub scopes: String,
    pub groups_claim: String,
    pub owner_groups: Vec<String>,
    /// With `*`, everyone whom the provider signs in.
    pub member_groups: Vec<String>,
    /// Domains whose verified accounts are members.
    pub member_domains: Vec<String>,
    /// Members with these verified addresses are owners.
    pub owner_emails: Vec<String>,
    /// The operator vouches for the provider's addresses, whatever `email_verified` says.
    pub trusts_email: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The person is known, and may not come in.
    #[error("{0:?} {1}")]
    Denied(String, Denial),
    #[error("{0}")]
    Broken(String),
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum Denial {
    #[error("is in none of the groups or domains")]
    NotMember,
    #[error("is not an email address. Have the provider send the claim `email`")]
    NoEmail,
    #[error(
        "is not verified by the provider. If its users cannot choose their own addresses, add --oidc-trust-email"
    )]
    Unverified,
    #[error("belongs to another account")]
    Taken,
    #[error("is disabled")]
    Disabled,
}

fn broken(error: impl std::error::Error + 'static) -> Failure {
    Failure::Broken(error_chain(&error))
}

impl From<ControlError> for Failure {
    fn from(error: ControlError) -> Self {
        broken(error)
    }
}

/// A secret in the browser's cookie. It is the PKCE verifier, and the state and the nonce follow
/// from it, so that any replica can finish what another began.
pub(crate) struct Attempt(pub(crate) Secret);

impl Attempt {
    pub(crate) fn state(&self) -> String {
        Digest::of(format!("state {}", self.0.expose())).hex()
    }

    fn nonce(&self) -> String {
        Digest::of(format!("nonce {}", self.0.expose())).hex()
    }
}

#[derive(Deserialize)]
struct Provider {
    issuer: String,
    authorization_endpoint: Url,
    token_endpoint: Url,
    jwks_uri: Url,
    userinfo_endpoint: Option<Url>,
}

async fn ask<T: DeserializeOwned>(request: reqwest::RequestBuilder) -> Result<T, Failure> {
    let response =
        request.send().await.and_then(reqwest::Response::error_for_status).map_err(broken)?;
    response.json().await.map_err(broken)
}

impl OidcConfig {
    async fn discover(&self) -> Result<(reqwest::Client, Provider), Failure> {
        let http = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(Duration::from_secs(10));
        let (http, issuer) = (http.build().map_err(broken)?, self.issuer.trim_end_matches('/'));
        let provider: Provider =
            ask(http.get(format!("{issuer}/.well-known/openid-configuration"))).await?;
        match provider.issuer.trim_end_matches('/') == issuer {
            true => Ok((http, provider)),
            false => Err(Failure::Broken(format!("the provider calls itself {}", provider.issuer))),
        }
    }

    fn verify(
        &self,
        provider: &Provider,
        keys: &Value,
        token: &str,
        nonce: &str,
    ) -> Result<Value, Failure> {
        let header = jsonwebtoken::decode_header(token).map_err(broken)?;
        let is_named = |key: &&Value| {
            key["use"] != "enc" && header.kid.as_ref().is_none_or(|id| key["kid"] == **id)
        };
        let key = keys["keys"].as_array().into_iter().flatten().find(is_named);
        let key = key.filter(|_| {
            !matches!(header.alg, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512)
        });
        let key = Jwk::deserialize(
            key.ok_or(Failure::Broken("the provider has no public key for its token".into()))?,
        )
        .map_err(broken)?;
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&provider.issuer]);
        validation.set_audience(&[&self.client_id]);
        validation.set_required_spec_claims(&["iss", "sub", "aud", "exp"]);
        let claims = jsonwebtoken::decode::<Value>(
            token,
            &DecodingKey::from_jwk(&key).map_err(broken)?,
            &validation,
        )
        .map_err(broken)?
        .claims;
        let is_ours = claims["nonce"] == nonce
            && claims.get("azp").is_none_or(|party| *party == self.client_id);
        is_ours.then_some(claims).ok_or(Failure::Broken("the token is from another sign-in".into()))
    }
}

impl Control {
    fn oidc(&self) -> Result<(&OidcConfig, String), Failure> {
        let config = self
            .config
            .oidc
            .as_ref()
            .ok_or(Failure::Broken("the server has no --oidc-issuer".into()))?;
        Ok((
            config,
            format!("{}/v1/sign-in/callback", self.config.public_url.trim_end_matches('/')),
        ))
    }

    pub(crate) async fn authorisation_url(&self, attempt: &Attempt) -> Result<Url, Failure> {
        let (config, callback) = self.oidc()?;
        let challenge =
            aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, attempt.0.expose().as_bytes());
        let mut url = config.discover().await?.1.authorization_endpoint;
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &config.client_id),
            ("redirect_uri", &callback),
            ("scope", &config.scopes),
            ("state", &attempt.state()),
            ("nonce", &attempt.nonce()),
            ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(challenge)),
            ("code_challenge_method", "S256"),
        ]);
        Ok(url)
    }

    /// Makes the user if they are new, and gives them the role of their groups.
    pub(crate) async fn user_of(&self, attempt: &Attempt, code: &str) -> Result<User, Failure> {
        let (config, callback) = self.oidc()?;
        let (http, provider) = config.discover().await?;
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &callback),
            ("code_verifier", attempt.0.expose()),
        ];
        let [id, secret] = [&config.client_id, config.client_secret.expose()]
            .map(|text| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>());
        let tokens: Value = ask(http
            .post(provider.token_endpoint.clone())
            .basic_auth(id, Some(secret))
            .form(&grant))
        .await?;
        let keys = ask(http.get(provider.jwks_uri.clone())).await?;
        let mut claims = config.verify(
            &provider,
            &keys,
            tokens["id_token"].as_str().unwrap_or_default(),
            &attempt.nonce(),
        )?;
        if let Some(url) = provider
            .userinfo_endpoint
            .filter(|_| claims["email"].is_null() || claims[&config.groups_claim].is_null())
        {
            let more: serde_json::Map<_, _> =
                ask(http.get(url).bearer_auth(tokens["access_token"].as_str().unwrap_or_default()))
                    .await?;
            if more.get("sub") == claims.get("sub") {
                // The token's `email_verified` is about the token's address.
                if more
                    .get("email")
                    .is_some_and(|email| !claims["email"].is_null() && *email != claims["email"])
                {
                    claims["email_verified"] = Value::Null;
                }
                more.into_iter().for_each(|(name, value)| claims[name] = value);
            }
        }
        self.admit(
            config,
            &format!("{} {}", provider.issuer, claims["sub"].as_str().unwrap_or_default()),
            &claims,
        )
        .await
    }

    /// An account is known by its subject. It takes over an invited user only with a verified
    /// address.
    async fn admit(
        &self,
        config: &OidcConfig,
        subject: &str,
        claims: &Value,
    ) -> Result<User, Failure> {
        let email = claims["email"].as_str().unwrap_or_default();
        let denied = |why| Failure::Denied(email.into(), why);
        let why_not = if config.claims_member_domain(claims) {
            Denial::Unverified
        } else {
            Denial::NotMember
        };
        let role = config.role(claims).ok_or_else(|| denied(why_not))?;
        let user = match self.store.user_by_subject(subject).await? {
            Some(user) => user,
            None => {
                super::routes::users::check_email(email).map_err(|_| denied(Denial::NoEmail))?;
                let user = match (self.store.find_user(email).await?, config.is_verified(claims)) {
                    (None, None | Some(true)) => self.store.add_signed_in_user(email, role).await?,
                    (Some(user), Some(true))
                        if user.user_id != self.store.first_user().await?.user_id =>
                    {
                        user
                    }
                    (Some(_), Some(true)) => return Err(denied(Denial::Taken)),
                    _ => return Err(denied(Denial::Unverified)),
                };
                self.store
                    .link_subject(&user.user_id, subject)
                    .await?
                    .then_some(user)
                    .ok_or_else(|| denied(Denial::Taken))?
            }
        };
        self.begin_audit(&user, "oidc").await?;
        if user.disabled {
            return Err(denied(Denial::Disabled));
        } else if user.role != role {
            self.store.set_role(&user.user_id, role).await?;
        }
        Ok(User { role, ..user })
    }
}
