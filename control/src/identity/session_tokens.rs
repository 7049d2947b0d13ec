//! Session tokens and work orders. Both are ES256 JWTs, signed with a key that is rotated every 30
//! days.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use berth_protocol::identity::{SessionToken, TOKEN_PREFIX};
use berth_protocol::lease::Lease;
use berth_protocol::pool::OrderedSession;
use berth_protocol::{PoolId, Secret, SessionId};
use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::queries::signing_keys::Purpose;
use crate::Control;
use crate::infra::error::{ControlError, Result};
use crate::scheduling::{IssuedOrder, Runner};
use crate::sessions::SessionRecord;

const ISSUER: &str = "ccr";
const SESSION_ROLE: &str = "session_worker";
const ORDER_ROLE: &str = "work_order";

const KEY_ROTATION_PERIOD: SignedDuration = SignedDuration::from_hours(30 * 24);

/// How long a replaced key can still verify tokens. It is longer than any token lasts.
const REPLACED_KEY_TTL: SignedDuration = SignedDuration::from_hours(9);

/// Whether an expired token is refused.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Expiry {
    Enforced,
    Ignored,
}

/// The claims that berth reads back from a session's token.
#[derive(Deserialize)]
struct SessionClaims {
    #[serde(rename = "ccr:session_id")]
    session_id: SessionId,
    #[serde(rename = "berth:epoch")]
    epoch: u64,
}

/// The claims that berth reads back from a work order.
#[derive(Deserialize)]
struct OrderClaims {
    jti: String,
}

fn key_error(error: impl std::error::Error + 'static) -> ControlError {
    ControlError::internal("use a signing key", &error)
}

/// Returns the public key's x and y, encoded for a JWK.
fn coordinates(pkcs8: &[u8]) -> Result<[String; 2]> {
    let pair =
        EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, pkcs8).map_err(key_error)?;
    let (x, y) = pair.public_key().as_ref()[1..].split_at(32);
    Ok([x, y].map(|half| BASE64_URL_SAFE_NO_PAD.encode(half)))
}

impl Control {
    /// Creates the key that signs tokens from now on.
    pub(crate) async fn rotate_token_key(&self) -> Result<()> {
        let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).map_err(key_error)?;
        let id = uuid::Uuid::now_v7().simple().to_string();
        let pkcs8 = pair.to_pkcs8v1().map_err(key_error)?;
        self.store.add_signing_key(Purpose::Token, &id, pkcs8.as_ref(), Timestamp::now()).await
    }

    pub(crate) async fn remove_old_token_keys(&self, now: Timestamp) -> Result<()> {
        self.store.remove_token_keys(now - REPLACED_KEY_TTL).await
    }

    /// Returns the public keys as a JWK Set.
    pub(crate) async fn key_set(&self) -> Result<Value> {
        let mut keys = Vec::new();
        for key in self.store.signing_keys(Purpose::Token).await? {
            let [x, y] = coordinates(&key.pkcs8)?;
            keys.push(json!({
                "kty": "EC", "crv": "P-256", "alg": "ES256", "use": "sig",
                "kid": key.id, "x": x, "y": y,
            }));
        }
        Ok(json!({"keys": keys}))
    }

    /// Adds the claims that every token has, and signs them.
    async fn sign(
        &self,
        role: &str,
        pool: &PoolId,
        expires_at: Timestamp,
        mut claims: Value,
    ) -> Result<String> {
        let now = Timestamp::now();
        let key = loop {
            match self.store.signing_keys(Purpose::Token).await?.into_iter().next() {
                Some(key) if key.created_at + KEY_ROTATION_PERIOD > now => break key,
                _ => self.rotate_token_key().await?,
            }
        };
        for (name, value) in [
            ("iss", json!(ISSUER)),
            ("iat", json!(now.as_second())),
            ("exp", json!(expires_at.as_second())),
            ("ccr:role", json!(role)),
            ("ccr:pool_id", json!(pool)),
        ] {
            claims[name] = value;
        }
        let mut header = Header::new(Algorithm::ES256);
        header.kid = Some(key.id);
        jsonwebtoken::encode(&header, &claims, &EncodingKey::from_ec_der(&key.pkcs8))
            .map_err(key_error)
    }

    /// Returns the claims of a token that this server signed for `role`, or `None` for any other
    /// token.
    async fn verify<T: DeserializeOwned>(
        &self,
        role: &str,
        jwt: &str,
        expiry: Expiry,
    ) -> Result<Option<T>> {
        let Some(id) = jsonwebtoken::decode_header(jwt).ok().and_then(|header| header.kid) else {
            return Ok(None);
        };
        let keys = self.store.signing_keys(Purpose::Token).await?;
        let Some(key) = keys.iter().find(|key| key.id == id) else { return Ok(None) };
        let [x, y] = coordinates(&key.pkcs8)?;
        let mut validation = Validation::new(Algorithm::ES256);
        validation.leeway = 0;
        validation.validate_aud = false;
        validation.validate_exp = expiry == Expiry::Enforced;
        let key = DecodingKey::from_ec_components(&x, &y).map_err(key_error)?;
        let claims =
            jsonwebtoken::decode::<Value>(jwt, &key, &validation).ok().map(|token| token.claims);
        let claims = claims.filter(|claims| claims["ccr:role"] == role);
        Ok(claims.and_then(|claims| serde_json::from_value(claims).ok()))
    }

    /// Issues the token that identifies a session while its runner has the lease with this epoch.
    pub(crate) async fn session_token(
        &self,
        session: &SessionRecord,
        runner: &Runner,
        epoch: u64,
    ) -> Result<SessionToken> {
        if session.plan.foreign.is_some() {
            return Err(ControlError::conflict(
                "a session that runs a fork's code cannot have a token",
            ));
        }
        let SessionRecord { id, owner, plan, .. } = session;
        let email = &plan.author_email;
        let pool = &runner.pool;
        // The first user's id serves as the organisation's, because that record never changes.
        let organisation = self.store.first_user().await?.user_id.uuid();
        let sponsor = json!({"sub": format!("user:{}", runner.secret_owner)});
        let pool_actor = json!({"sub": format!("ccr:pool:{pool}"), "act": sponsor});
        let runner_actor = json!({"sub": format!("ccr:runner:{}", runner.id), "act": pool_actor});
        let claims = json!({
            "sub": format!("ccr:session:{id}"),
            "aud": ["anthropic-api", pool],
            "jti": uuid::Uuid::new_v4().to_string(),
            "ccr:session_id": id,
            "ccr:org_id": format!("org_{}", organisation.replace('-', "")),
            "ccr:account_id": owner,
            "berth:epoch": epoch,
            "account_email": email,
            "account_uuid": owner.uuid(),
            "organization_uuid": organisation,
            "act": {"sub": format!("user:{owner}"), "email": email, "act": runner_actor},
        });
        let ttl = self.config.session_token_life;
        let jwt = self.sign(SESSION_ROLE, pool, Timestamp::now() + ttl, claims).await?;
        Ok(SessionToken {
            token: Secret::new(format!("{TOKEN_PREFIX}{jwt}")),
            expires_in_secs: ttl.as_secs(),
        })
    }

    /// Verifies a session's token, and returns the lease that it was issued under. That lease may
    /// have ended since.
    pub(crate) async fn verify_session_token(
        &self,
        token: &Secret,
        expiry: Expiry,
    ) -> Result<Option<Lease>> {
        let Some(jwt) = token.expose().strip_prefix(TOKEN_PREFIX) else { return Ok(None) };
        let claims = self.verify::<SessionClaims>(SESSION_ROLE, jwt, expiry).await?;
        Ok(claims.map(|SessionClaims { session_id, epoch }| Lease { session_id, epoch }))
    }

    /// Issues the token of a work order.
    pub(crate) async fn order_token(
        &self,
        pool: &PoolId,
        order: &IssuedOrder,
        session: Option<&OrderedSession>,
    ) -> Result<Secret> {
        let mut claims = json!({"sub": format!("ccr:pool:{pool}"), "aud": [pool], "jti": order.id});
        if let Some(session) = session {
            claims["ccr:session_id"] = json!(session.session_id);
            claims["ccr:account_id"] = json!(session.account_id);
        }
        self.sign(ORDER_ROLE, pool, order.expires_at, claims).await.map(Secret::new)
    }

    /// Verifies a work order's token, and returns the order's id.
    pub(crate) async fn verify_work_order(&self, token: &Secret) -> Result<Option<String>> {
        let claims =
            self.verify::<OrderClaims>(ORDER_ROLE, token.expose(), Expiry::Enforced).await?;
        Ok(claims.map(|claims| claims.jti))
    }
}
