//! Users' tokens. Only their hashes are stored.

use berth_protocol::account::{Token, TokenKind, User};
use berth_protocol::{Digest, ErrorCode, Secret, UserId};
use jiff::{SignedDuration, Timestamp};
use sqlx::AnyConnection;

use super::revocation;
use super::users::UserRow;
use crate::infra::db::{FromRow, Millis, Parsed, Store, decode_error, now_ms, on_duplicate};
use crate::infra::error::Result;
use crate::infra::sealing::{new_token, token_hash};

/// A token's id is this many digits from the start of its hash.
pub(super) const ID_DIGITS: usize = 16;

/// An authenticated user, and the token that they presented.
#[derive(Clone)]
pub(crate) struct Login {
    pub(crate) user: User,
    pub(crate) token: Token,
    /// When the API token that this one descends from expires.
    max_expiry: Option<Timestamp>,
    pub(crate) hash: Digest,
    /// The hashes of the token's ancestors, oldest first, separated by spaces.
    pub(crate) made_with: String,
}

/// The expiry and the parent of a new token. The default has neither.
#[derive(Clone, Copy, Default)]
pub(crate) struct TokenTerms {
    expires_at: Option<Timestamp>,
    max_expiry: Option<Timestamp>,
    parent: Option<Digest>,
}

impl TokenTerms {
    /// Terms for a token with no parent, which expires after `ttl`.
    pub(crate) fn with_ttl(ttl: Option<SignedDuration>) -> Self {
        Self { expires_at: ttl.map(|ttl| Timestamp::now() + ttl), ..Self::default() }
    }
}

impl Login {
    /// Terms for a token that is created with this one. It cannot outlive the API token that it
    /// descends from, even by way of a browser.
    pub(crate) fn terms_for_child(&self, ttl: Option<SignedDuration>) -> TokenTerms {
        let max_expiry =
            if self.token.kind == TokenKind::Api { self.token.expires_at } else { self.max_expiry };
        // A link is deleted when it is used, so the link's parent becomes the parent.
        let parent = match self.token.kind {
            TokenKind::Link => {
                self.made_with.split_whitespace().last().and_then(|hash| parse_hash(hash).ok())
            }
            _ => Some(self.hash),
        };
        TokenTerms {
            expires_at: TokenTerms::with_ttl(ttl).expires_at.into_iter().chain(max_expiry).min(),
            max_expiry,
            parent,
        }
    }
}

fn parse_hash(hex: &str) -> Result<Digest> {
    format!("sha256:{hex}").parse().map_err(|error| decode_error("hash", &error))
}

#[derive(FromRow)]
struct TokenRow {
    hash: String,
    name: String,
    kind: Parsed<TokenKind>,
    /// `tokens.created_at`, renamed because `users` has that column too.
    issued_at: Millis,
    expires_at: Option<Millis>,
}

impl From<TokenRow> for Token {
    fn from(row: TokenRow) -> Self {
        Self {
            token_id: row.hash[..ID_DIGITS].into(),
            name: row.name,
            kind: row.kind.0,
            created_at: row.issued_at.0,
            expires_at: row.expires_at.map(|time| time.0),
            current: false,
            made_current: false,
            token: None,
        }
    }
}

#[derive(FromRow)]
struct LoginRow {
    #[sqlx(flatten)]
    user: UserRow,
    #[sqlx(flatten)]
    token: TokenRow,
    bound_at: Option<Millis>,
    made_with: String,
}

/// Stores a token. Given the `digest` of a secret that the caller has, it stores that. Otherwise it
/// generates the secret and returns it.
pub(crate) async fn insert(
    connection: &mut AnyConnection,
    user: &UserId,
    (name, kind): (&str, TokenKind),
    terms: TokenTerms,
    digest: Option<Digest>,
) -> Result<Token> {
    let secret = new_token();
    let made_with = revocation::token_ancestry(connection, terms.parent).await?;
    let query = sqlx::query_as::<_, TokenRow>(
        "INSERT INTO tokens (hash, owner_id, created_at, name, kind, expires_at, bound_at, \
         made_with)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8) RETURNING *, created_at AS issued_at",
    );
    let query = query
        .bind(digest.map_or(token_hash(&secret), |digest| digest.hex()))
        .bind(user.as_str())
        .bind(now_ms());
    let query =
        query.bind(name).bind(kind.as_str()).bind(terms.expires_at.map(Timestamp::as_millisecond));
    let query = query.bind(terms.max_expiry.map(Timestamp::as_millisecond)).bind(made_with);
    let in_use =
        on_duplicate(ErrorCode::Conflict, "that token is in use already. Generate another");
    // `fetch_all` runs the statement to its end, which `fetch_one` need not do.
    let row = query.fetch_all(connection).await.map_err(in_use)?.remove(0);
    Ok(Token { token: digest.is_none().then_some(secret), ..Token::from(row) })
}

impl Store {
    /// Stores a token in a transaction of its own. See [`insert`].
    pub(crate) async fn add_token(
        &self,
        user: &UserId,
        name_and_kind: (&str, TokenKind),
        terms: TokenTerms,
        digest: Option<Digest>,
    ) -> Result<Token> {
        let mut transaction = self.writer.begin().await?;
        let token = insert(&mut transaction, user, name_and_kind, terms, digest).await?;
        Ok(transaction.commit().await.map(|()| token)?)
    }

    /// Authenticates a token of any kind. `None` if it is unknown or expired, or its user disabled.
    pub(crate) async fn login(&self, secret: &Secret) -> Result<Option<Login>> {
        self.login_by_hash(Digest::of(secret.expose())).await
    }

    /// As [`Self::login`], to check that a token which was presented earlier still holds.
    pub(crate) async fn login_by_hash(&self, hash: Digest) -> Result<Option<Login>> {
        let query = sqlx::query_as::<_, LoginRow>(
            "SELECT users.*, hash, name, kind, expires_at, bound_at, made_with, tokens.created_at \
             AS issued_at
             FROM tokens JOIN users ON id = owner_id
             WHERE hash = $1 AND disabled = 0 AND (expires_at IS NULL OR expires_at > $2)",
        );
        let row = query.bind(hash.hex()).bind(now_ms()).fetch_optional(&self.reader).await?;
        let Some(row) = row else { return Ok(None) };
        Ok(Some(Login {
            hash: parse_hash(&row.token.hash)?,
            user: row.user.into(),
            token: row.token.into(),
            max_expiry: row.bound_at.map(|time| time.0),
            made_with: row.made_with,
        }))
    }

    /// Lists a user's unexpired tokens, newest first.
    pub(crate) async fn tokens(&self, user: &UserId) -> Result<Vec<Token>> {
        let query = sqlx::query_as::<_, TokenRow>(
            "SELECT *, created_at AS issued_at FROM tokens
 WHERE owner_id = $1 AND (expires_at IS NULL OR expires_at > $2)
             ORDER BY created_at DESC",
        );
        let rows = query.bind(user.as_str()).bind(now_ms()).fetch_all(&self.reader).await?;
        Ok(rows.into_iter().map(Into::into).collect())
    }

    /// Uses up a sign-in link. Returns false if it was already used.
    pub(crate) async fn use_link(&self, link: &Login) -> Result<bool> {
        let query = sqlx::query("DELETE FROM tokens WHERE hash = $1").bind(link.hash.hex());
        Ok(query.execute(&self.writer).await?.rows_affected() > 0)
    }
}
