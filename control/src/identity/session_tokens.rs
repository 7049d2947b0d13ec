//! Session tokens and work orders: ES256 JWTs, under keys that are replaced from time to time.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use berth_protocol::identity::{SessionToken, TOKEN_PREFIX};
use berth_protocol::lease::Lease;
use berth_protocol::pool::OrderedSession;
use berth_protocol::{PoolId, Secret};
use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde_json::{Value, json};

use super::queries::signing_keys::Purpose;
use crate::Control;
use crate::infra::error::{ControlError, Result};
use crate::scheduling::{IssuedOrder, Runner};
use crate::sessions::SessionRecord;

const ISSUER: &str = "ccr";
const SESSION_ROLE: &str = "session_worker";
const ORDER_ROLE: &str = "work_order";

const KEY_LIFE: SignedDuration = SignedDuration::from_hours(30 * 24);

/// Longer than any token lasts.
const KEY_AFTERLIFE: SignedDuration = SignedDuration::from_hours(9);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Expiry {
    Enforced,
    Overlooked,
}

fn failed(error: impl std::error::Error + 'static) -> ControlError {
    ControlError::internal("use a signing key", &error)
}

/// The point's two coordinates, as a JWK has them.
fn coordinates(pkcs8: &[u8]) -> Result<[String; 2]> {
    let pair = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, pkcs8).map_err(failed)?;
    let (x, y) = pair.public_key().as_ref()[1..].split_at(32);
    Ok([x, y].map(|half| BASE64_URL_SAFE_NO_PAD.encode(half)))
}

impl Control {
    pub(crate) async fn rotate_token_key(&self) -> Result<()> {
        let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).map_err(failed)?;
        let (id, pkcs8) =
            (uuid::Uuid::now_v7().simple().to_string(), pair.to_pkcs8v1().map_err(failed)?);
        self.store.add_signing_key(Purpose::Token, &id, pkcs8.as_ref(), Timestamp::now()).await
    }

    pub(crate) async fn forget_old_token_keys(&self, now: Timestamp) -> Result<()> {
        self.store.remove_token_keys(now - KEY_AFTERLIFE).await
    }

    pub(crate) async fn key_set(&self) -> Result<Value> {
        let mut keys = Vec::new();
        for key in self.store.signing_keys(Purpose::Token).await? {
            let [x, y] = coordinates(&key.pkcs8)?;
            keys.push(
                json!({"kty": "EC", "crv": "P-256", "alg": "ES256", "use": "sig", "kid": key.id, "x": x, "y": y}),
            );
        }
        Ok(json!({"keys": keys}))
    }

    /// Adds the claims that every token has.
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
                Some(key) if key.created_at + KEY_LIFE > now => break key,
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
            .map_err(failed)
    }

    /// The claims of a token of ours that has this role.
    async fn verify(&self, role: &str, jwt: &str, expiry: Expiry) -> Result<Option<Value>> {
        let Some(id) = jsonwebtoken::decode_header(jwt).ok().and_then(|header| header.kid) else {
            return Ok(None);
        };
        let keys = self.store.signing_keys(Purpose::Token).await?;
        let Some(key) = keys.iter().find(|key| key.id == id) else { return Ok(None) };
        let [x, y] = coordinates(&key.pkcs8)?;
        let mut validation = Validation::new(Algorithm::ES256);
        (validation.leeway, validation.validate_aud, validation.validate_exp) =
            (0, false, expiry == Expiry::Enforced);
        let key = DecodingKey::from_ec_components(&x, &y).map_err(failed)?;
        let claims =
            jsonwebtoken::decode::<Value>(jwt, &key, &validation).ok().map(|token| token.claims);
        Ok(claims.filter(|claims| claims["ccr:role"] == role))
    }

    pub(crate) async fn session_token(
        &self,
        session: &SessionRecord,
        runner: &Runner,
        epoch: u64,
    ) -> Result<SessionToken> {
        if session.plan.foreign.is_some() {
            return Err(ControlError::conflict("a session on a fork's code gets no token"));
        }
        let (id, owner, email, pool) =
            (&session.id, &session.owner, &session.plan.author_email, &runner.pool);
        // The first user is the one record that a site always has, and never replaces.
        let site = self.store.first_user().await?.user_id.uuid();
        let sponsor = json!({"sub": format!("user:{}", runner.secret_owner)});
        let admitted = json!({"sub": format!("ccr:runner:{}", runner.id), "act": {"sub": format!("ccr:pool:{pool}"), "act": sponsor}});
        let claims = json!({
            "sub": format!("ccr:session:{id}"),
            "aud": ["anthropic-api", pool],
            "jti": uuid::Uuid::new_v4().to_string(),
            "ccr:session_id": id,
            "ccr:org_id": format!("org_{}", site.replace('-', "")),
            "ccr:account_id": owner,
            "berth:epoch": epoch,
            "account_email": email,
            "account_uuid": owner.uuid(),
            "organization_uuid": site,
            "act": {"sub": format!("user:{owner}"), "email": email, "act": admitted},
        });
        let life = self.config.session_token_life;
        let jwt = self.sign(SESSION_ROLE, pool, Timestamp::now() + life, claims).await?;
        Ok(SessionToken {
            token: Secret::new(format!("{TOKEN_PREFIX}{jwt}")),
            expires_in_secs: life.as_secs(),
        })
    }

    /// The lease that a session's token was made under. It may have ended since.
    pub(crate) async fn lease_of(&self, token: &Secret, expiry: Expiry) -> Result<Option<Lease>> {
        let Some(jwt) = token.expose().strip_prefix(TOKEN_PREFIX) else { return Ok(None) };
        Ok(self.verify(SESSION_ROLE, jwt, expiry).await?.and_then(|claims| {
            let session_id = claims["ccr:session_id"].as_str()?.parse().ok()?;
            Some(Lease { session_id, epoch: claims["berth:epoch"].as_u64()? })
        }))
    }

    pub(crate) async fn order_token(
        &self,
        pool: &PoolId,
        order: &IssuedOrder,
        session: Option<&OrderedSession>,
    ) -> Result<Secret> {
        let mut claims = json!({"sub": format!("ccr:pool:{pool}"), "aud": [pool], "jti": order.id});
        if let Some(session) = session {
            (claims["ccr:session_id"], claims["ccr:account_id"]) =
                (json!(session.session_id), json!(session.account_id));
        }
        self.sign(ORDER_ROLE, pool, order.expires_at, claims).await.map(Secret::new)
    }

    /// A work order's id.
    pub(crate) async fn order_of(&self, token: &Secret) -> Result<Option<String>> {
        Ok(self
            .verify(ORDER_ROLE, token.expose(), Expiry::Enforced)
            .await?
            .and_then(|claims| Some(claims["jti"].as_str()?.to_owned())))
    }
}
