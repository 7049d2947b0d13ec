//! Sign-in with OpenID Connect: the authorisation code flow with PKCE, and finding or creating the
//! account's user.

mod admission;
mod claims;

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

use self::claims::{Claims, merge_userinfo};
use crate::Control;
use crate::infra::error::ControlError;

/// The identity provider, and who may sign in through it.
pub struct OidcConfig {
    /// The provider's URL.
    pub issuer: String,
    /// berth's client id at the provider.
    pub client_id: String,
    /// The secret of that client.
    pub client_secret: Secret,
    /// The scopes to request, separated by spaces.
    pub scopes: String,
    /// The name of the claim that lists an account's groups.
    pub groups_claim: String,
    /// Groups whose accounts are owners.
    pub owner_groups: Vec<String>,
    /// Groups whose accounts are members. `*` means everyone whom the provider signs in.
    pub member_groups: Vec<String>,
    /// Domains whose verified accounts are members.
    pub member_domains: Vec<String>,
    /// Members with these verified addresses are owners.
    pub owner_emails: Vec<String>,
    /// Whether to treat every address as verified, whatever `email_verified` says.
    pub trusts_email: bool,
}

/// Why a sign-in failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SignInError {
    /// The provider identified the account with this address, but it may not sign in.
    #[error("{0:?} {1}")]
    Denied(String, Denial),
    /// The exchange with the provider failed, or the server could not finish it.
    #[error("{0}")]
    Protocol(String),
}

/// Why an account may not sign in. Each message follows the account's address.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum Denial {
    #[error("is in none of the allowed groups or domains")]
    NotMember,
    #[error("is not an email address. Have the provider send the claim `email`")]
    NoEmail,
    #[error(
        "is not verified by the provider. If its users cannot choose their own addresses, add \
         --oidc-trust-email"
    )]
    Unverified,
    #[error("belongs to another account")]
    Taken,
    #[error("is disabled")]
    Disabled,
}

fn protocol_error(error: impl std::error::Error + 'static) -> SignInError {
    SignInError::Protocol(error_chain(&error))
}

impl From<ControlError> for SignInError {
    fn from(error: ControlError) -> Self {
        protocol_error(error)
    }
}

/// One sign-in attempt, as a secret in the browser's cookie.
///
/// The secret is the PKCE verifier. The state and the nonce are derived from it, so any replica can
/// finish a sign-in that another began.
pub(crate) struct Attempt(pub(crate) Secret);

impl Attempt {
    pub(crate) fn state(&self) -> String {
        Digest::of(format!("state {}", self.0.expose())).hex()
    }

    fn nonce(&self) -> String {
        Digest::of(format!("nonce {}", self.0.expose())).hex()
    }
}

/// The provider's discovery document.
#[derive(Deserialize)]
struct Provider {
    issuer: String,
    authorization_endpoint: Url,
    token_endpoint: Url,
    jwks_uri: Url,
    userinfo_endpoint: Option<Url>,
}

/// The response of the provider's token endpoint.
#[derive(Deserialize)]
struct TokenResponse {
    id_token: String,
    access_token: Option<String>,
}

async fn fetch_json<T: DeserializeOwned>(
    request: reqwest::RequestBuilder,
) -> Result<T, SignInError> {
    let response = request
        .send()
        .await
        .and_then(reqwest::Response::error_for_status)
        .map_err(protocol_error)?;
    response.json().await.map_err(protocol_error)
}

impl OidcConfig {
    async fn discover(&self) -> Result<(reqwest::Client, Provider), SignInError> {
        let http = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(Duration::from_secs(10));
        let http = http.build().map_err(protocol_error)?;
        let issuer = self.issuer.trim_end_matches('/');
        let provider: Provider =
            fetch_json(http.get(format!("{issuer}/.well-known/openid-configuration"))).await?;
        if provider.issuer.trim_end_matches('/') != issuer {
            return Err(SignInError::Protocol(format!(
                "the provider's issuer is {}, not {issuer}. Check --oidc-issuer",
                provider.issuer
            )));
        }
        Ok((http, provider))
    }

    /// Verifies an ID token against the provider's keys, and returns its claims.
    fn verify(
        &self,
        provider: &Provider,
        keys: &Value,
        token: &str,
        nonce: &str,
    ) -> Result<Value, SignInError> {
        let header = jsonwebtoken::decode_header(token).map_err(protocol_error)?;
        let is_signing_key = |key: &&Value| {
            key["use"] != "enc" && header.kid.as_ref().is_none_or(|id| key["kid"] == **id)
        };
        let key = keys["keys"].as_array().into_iter().flatten().find(is_signing_key);
        // With HMAC, anyone could sign a token by using the public key as the secret.
        let key = key.filter(|_| {
            !matches!(header.alg, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512)
        });
        let key =
            Jwk::deserialize(key.ok_or(SignInError::Protocol(
                "the provider has no public key for its token".into(),
            ))?)
            .map_err(protocol_error)?;
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&provider.issuer]);
        validation.set_audience(&[&self.client_id]);
        validation.set_required_spec_claims(&["iss", "sub", "aud", "exp"]);
        let claims = jsonwebtoken::decode::<Value>(
            token,
            &DecodingKey::from_jwk(&key).map_err(protocol_error)?,
            &validation,
        )
        .map_err(protocol_error)?
        .claims;
        let is_ours = claims["nonce"] == nonce
            && claims.get("azp").is_none_or(|party| *party == self.client_id);
        is_ours
            .then_some(claims)
            .ok_or(SignInError::Protocol("the ID token belongs to another sign-in".into()))
    }
}

impl Control {
    /// Returns the provider's settings and berth's callback URL.
    fn oidc(&self) -> Result<(&OidcConfig, String), SignInError> {
        let config = self
            .config
            .oidc
            .as_ref()
            .ok_or(SignInError::Protocol("the server has no --oidc-issuer".into()))?;
        Ok((
            config,
            format!("{}/v1/sign-in/callback", self.config.public_url.trim_end_matches('/')),
        ))
    }

    /// Returns the URL at the provider where the browser signs in.
    pub(crate) async fn authorisation_url(&self, attempt: &Attempt) -> Result<Url, SignInError> {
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

    /// Exchanges the provider's code for the account's user. A new account gets a new user, and
    /// every sign-in sets the user's role from the account's groups.
    pub(crate) async fn complete_sign_in(
        &self,
        attempt: &Attempt,
        code: &str,
    ) -> Result<User, SignInError> {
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
        let tokens: TokenResponse = fetch_json(
            http.post(provider.token_endpoint.clone()).basic_auth(id, Some(secret)).form(&grant),
        )
        .await?;
        let keys = fetch_json(http.get(provider.jwks_uri.clone())).await?;
        let mut raw = config.verify(&provider, &keys, &tokens.id_token, &attempt.nonce())?;
        let is_incomplete = raw["email"].is_null() || raw[&config.groups_claim].is_null();
        if let Some(url) = provider.userinfo_endpoint.filter(|_| is_incomplete) {
            let request = http.get(url).bearer_auth(tokens.access_token.unwrap_or_default());
            merge_userinfo(&mut raw, fetch_json(request).await?);
        }
        let claims = Claims::parse(&raw, &config.groups_claim);
        let subject = format!("{} {}", provider.issuer, claims.subject);
        self.find_or_create_user(config, &subject, &claims).await
    }

    /// Finds the user by the account's subject. At its first sign-in, an account takes over an
    /// existing user with the same address only if that address is verified.
    async fn find_or_create_user(
        &self,
        config: &OidcConfig,
        subject: &str,
        claims: &Claims,
    ) -> Result<User, SignInError> {
        let email = claims.email.as_str();
        let denied = |denial| SignInError::Denied(email.into(), denial);
        let denial = if config.claims_member_domain(claims) {
            Denial::Unverified
        } else {
            Denial::NotMember
        };
        let role = config.role(claims).ok_or_else(|| denied(denial))?;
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
