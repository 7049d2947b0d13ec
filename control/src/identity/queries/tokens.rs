//! Users' tokens. Only their hashes are kept.

use berth_protocol::account::{Token, TokenKind, User};
use berth_protocol::{Digest, Secret, UserId};
use jiff::{SignedDuration, Timestamp};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::{revocation, users};
use crate::infra::db::{Store, decode_error, now_ms, optional_time, or_conflict, parsed, time};
use crate::infra::error::Result;
use crate::infra::sealing::{new_token, token_hash};

pub(super) const ID_DIGITS: usize = 16;

/// A user, and the token by which they are known.
#[derive(Clone)]
pub(crate) struct Login {
    pub(crate) user: User,
    pub(crate) token: Token,
    bound: Option<Timestamp>,
    pub(crate) hash: Digest,
    /// The hashes of the tokens that it was made with.
    pub(crate) made_with: String,
}

/// When a token ends, the latest that one made with it may, and which token it ends with. The
/// default never ends.
#[derive(Clone, Copy, Default)]
pub(crate) struct Term {
    expires_at: Option<Timestamp>,
    bound: Option<Timestamp>,
    maker: Option<Digest>,
}

impl Term {
    pub(crate) fn lasting(life: Option<SignedDuration>) -> Self {
        Self { expires_at: life.map(|life| Timestamp::now() + life), ..Self::default() }
    }
}

impl Login {
    /// So an API token cannot be used to outlive itself, even by way of a browser.
    pub(crate) fn term_of_new(&self, life: Option<SignedDuration>) -> Term {
        let bound =
            if self.token.kind == TokenKind::Api { self.token.expires_at } else { self.bound };
        // A link is used up, so the token that made it stands in its place.
        let maker = match self.token.kind {
            TokenKind::Link => {
                self.made_with.split_whitespace().last().and_then(|hash| parse_hash(hash).ok())
            }
            _ => Some(self.hash),
        };
        Term {
            expires_at: Term::lasting(life).expires_at.into_iter().chain(bound).min(),
            bound,
            maker,
        }
    }
}

fn parse_hash(hex: &str) -> Result<Digest> {
    format!("sha256:{hex}").parse().map_err(|error| decode_error("hash", &error))
}

fn token(row: &AnyRow) -> Result<Token> {
    Ok(Token {
        token_id: row.try_get::<String, _>("hash")?[..ID_DIGITS].into(),
        name: row.try_get("name")?,
        kind: parsed(row, "kind")?,
        created_at: time(row, "issued_at")?,
        expires_at: optional_time(row, "expires_at")?,
        token: None,
    })
}

/// With no digest, the token is made here.
pub(crate) async fn insert(
    connection: &mut AnyConnection,
    user: &UserId,
    (name, kind): (&str, TokenKind),
    term: Term,
    digest: Option<Digest>,
) -> Result<Token> {
    let (secret, made_with) = (new_token(), revocation::ancestry(connection, term.maker).await?);
    let query = sqlx::query(
        "INSERT INTO tokens (hash, owner_id, created_at, name, kind, expires_at, bound_at, made_with)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8) RETURNING *, created_at AS issued_at",
    );
    let query = query
        .bind(digest.map_or(token_hash(&secret), |digest| digest.hex()))
        .bind(user.as_str())
        .bind(now_ms());
    let query =
        query.bind(name).bind(kind.as_str()).bind(term.expires_at.map(Timestamp::as_millisecond));
    let query = query.bind(term.bound.map(Timestamp::as_millisecond)).bind(made_with);
    let rows =
        query.fetch_all(connection).await.map_err(or_conflict("that token is in use already"))?;
    Ok(Token { token: digest.is_none().then_some(secret), ..token(&rows[0])? })
}

impl Store {
    pub(crate) async fn add_token(
        &self,
        user: &UserId,
        what: (&str, TokenKind),
        term: Term,
        digest: Option<Digest>,
    ) -> Result<Token> {
        let mut transaction = self.writer.begin().await?;
        let token = insert(&mut transaction, user, what, term, digest).await?;
        Ok(transaction.commit().await.map(|()| token)?)
    }

    /// Of any kind, if it is in force.
    pub(crate) async fn login(&self, secret: &Secret) -> Result<Option<Login>> {
        let query = sqlx::query(
            "SELECT users.*, hash, name, kind, expires_at, bound_at, made_with, tokens.created_at AS issued_at
             FROM tokens JOIN users ON id = owner_id WHERE hash = $1 AND disabled = 0 AND (expires_at IS NULL OR expires_at > $2)",
        );
        let row =
            query.bind(token_hash(secret)).bind(now_ms()).fetch_optional(&self.reader).await?;
        row.map(|row| {
            Ok(Login {
                user: users::user(&row)?,
                token: token(&row)?,
                bound: optional_time(&row, "bound_at")?,
                hash: parse_hash(&row.try_get::<String, _>("hash")?)?,
                made_with: row.try_get("made_with")?,
            })
        })
        .transpose()
    }

    /// Those that are in force, the newest first.
    pub(crate) async fn tokens(&self, user: &UserId) -> Result<Vec<Token>> {
        let query = sqlx::query(
            "SELECT *, created_at AS issued_at FROM tokens WHERE owner_id = $1 AND (expires_at IS NULL OR expires_at > $2)
             ORDER BY created_at DESC",
        );
        query
            .bind(user.as_str())
            .bind(now_ms())
            .fetch_all(&self.reader)
            .await?
            .iter()
            .map(token)
            .collect()
    }

    /// Returns whether the link was still unused.
    pub(crate) async fn use_link(&self, link: &Login) -> Result<bool> {
        let query = sqlx::query("DELETE FROM tokens WHERE hash = $1").bind(link.hash.hex());
        Ok(query.execute(&self.writer).await?.rows_affected() > 0)
    }
}
