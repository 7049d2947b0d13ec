//! Revoking a token together with its dependents: the tokens and pool secrets that were made with
//! it.
//!
//! Each credential records all of its ancestors, because a token in the middle of the chain may
//! expire first.

use berth_protocol::account::{Dependent, DependentKind, Token, TokenKind};
use berth_protocol::{Digest, ErrorCode, UserId};
use sqlx::AnyConnection;

use super::tokens;
use super::tokens::{ID_DIGITS, Login, TokenTerms};
use crate::infra::db::settings::Setting;
use crate::infra::db::{FromRow, Parsed, Store, now_ms, settings, without_nul};
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::Topic;

const MAX_ANCESTORS: usize = 32;

/// Takes the revocation lock until the transaction ends. Without it, a revocation could miss a
/// credential that is being created.
pub(crate) async fn lock(connection: &mut AnyConnection) -> Result<()> {
    settings::get_or_insert(connection, Setting::RevocationLock, "").await.map(drop)
}

/// Returns the `made_with` column for a credential that this transaction creates with the token
/// `parent`. Fails if that token was revoked meanwhile.
pub(crate) async fn token_ancestry(
    connection: &mut AnyConnection,
    parent: Option<Digest>,
) -> Result<String> {
    let Some(parent) = parent.map(|parent| parent.hex()) else { return Ok(String::new()) };
    lock(connection).await?;
    let mut find = async |hash: &str| {
        let query = sqlx::query_scalar::<_, String>("SELECT made_with FROM tokens WHERE hash = $1");
        query.bind(hash).fetch_optional(&mut *connection).await
    };
    let revoked = || ControlError::new(ErrorCode::Unauthenticated, "the token has been revoked");
    let earlier = find(&parent).await?.ok_or_else(revoked)?;
    let mut ancestors = Vec::new();
    for hash in earlier.split_whitespace() {
        if find(hash).await?.is_some() {
            ancestors.push(hash);
        }
    }
    ancestors.push(&parent);
    if ancestors.len() > MAX_ANCESTORS {
        let message = format!(
            "this token comes after a chain of {MAX_ANCESTORS} tokens, each made with the one \
             before, which is the limit. Use an earlier token"
        );
        return Err(ControlError::new(ErrorCode::TokenChainTooLong, message));
    }
    Ok(ancestors.join(" "))
}

/// A credential that was made with a token, and its owner's address.
#[derive(FromRow)]
struct DependentRow {
    kind: Parsed<DependentKind>,
    id: String,
    name: String,
    email: String,
}

impl From<DependentRow> for Dependent {
    fn from(row: DependentRow) -> Self {
        Self { kind: row.kind.0, id: row.id, name: row.name }
    }
}

/// Lists the dependents of the token `hash`, except the token `spared` and its own dependents.
async fn find_dependents(
    connection: &mut AnyConnection,
    hash: &str,
    spared: &str,
) -> Result<Vec<DependentRow>> {
    let query = sqlx::query_as(
        "SELECT made.*, email FROM (
           SELECT kind, substr(hash, 1, 16) AS id, name, owner_id, made_with FROM tokens
           WHERE hash <> $2 AND (expires_at IS NULL OR expires_at > $3)
           UNION ALL SELECT 'routine_token', id, name_key, owner_id, token_made_with FROM routines
           WHERE token_hash IS NOT NULL
           UNION ALL SELECT 'pool_secret', pool_secrets.id, name, pool_secrets.owner_id, made_with
           FROM pool_secrets JOIN pools ON pools.id = pool_id WHERE expires_at > $3
         ) AS made JOIN users ON users.id = owner_id
         WHERE made_with LIKE '%' || $1 || '%' AND made_with NOT LIKE '%' || $2 || '%'
         ORDER BY kind, name, made.id",
    );
    Ok(query.bind(hash).bind(spared).bind(now_ms()).fetch_all(connection).await?)
}

/// Revokes the dependents of the token `hash`, except `spared` and its own. Returns them, and the
/// topics to signal after the commit.
pub(super) async fn revoke_dependents(
    connection: &mut AnyConnection,
    hash: &str,
    spared: &str,
) -> Result<(Vec<Dependent>, Vec<Topic>)> {
    let (mut revoked, mut topics) = (Vec::new(), Vec::new());
    for row in find_dependents(connection, hash, spared).await? {
        let dependent = Dependent::from(row);
        match dependent.kind {
            DependentKind::PoolSecret => {
                topics.extend(crate::scheduling::revoke_secret(connection, &dependent.id).await?)
            }
            DependentKind::RoutineToken => {
                let query = sqlx::query("UPDATE routines SET token_hash = NULL WHERE id = $1");
                query.bind(&dependent.id).execute(&mut *connection).await?;
            }
            _ => {
                let query = sqlx::query(
                    "DELETE FROM tokens WHERE substr(hash, 1, 16) = $1
                     AND made_with LIKE '%' || $2 || '%'",
                );
                query.bind(&dependent.id).bind(hash).execute(&mut *connection).await?;
            }
        }
        revoked.push(dependent);
    }
    Ok((revoked, topics))
}

/// Matches no hash.
const SPARE_NOTHING: &str = "nothing";

/// Finds the caller's token with this id. Returns its hash, and the hash of the token to spare.
async fn find(
    connection: &mut AnyConnection,
    caller: &Login,
    id: &str,
) -> Result<(String, String)> {
    let query = sqlx::query_scalar(
        "SELECT hash FROM tokens WHERE owner_id = $1 AND substr(hash, 1, 16) = $2",
    );
    let query = query.bind(caller.user.user_id.as_str()).bind(without_nul(id));
    let missing = || {
        ControlError::new(
            ErrorCode::TokenNotFound,
            "you have no such token. Give its id, which is the first column of: berth token list",
        )
    };
    let hash: String = query.fetch_optional(connection).await?.ok_or_else(missing)?;
    let spared = spared(caller, &hash);
    Ok((hash, spared))
}

/// Returns the hash of the token that survives a revocation. A caller whose token was made with the
/// revoked one keeps it, which is how a token is rotated.
fn spared(caller: &Login, revoked: &str) -> String {
    if caller.made_with.contains(revoked) { caller.hash.hex() } else { SPARE_NOTHING.into() }
}

impl Store {
    /// Lists what revoking one of the caller's tokens would also revoke. Another user's credential
    /// is named only by that user's address.
    pub(crate) async fn dependents(&self, caller: &Login, id: &str) -> Result<Vec<Dependent>> {
        let connection = &mut *self.reader.acquire().await?;
        let (hash, spared) = find(connection, caller, id).await?;
        let present = |mut row: DependentRow| {
            if row.email != caller.user.email {
                row.name = format!("of {}", row.email);
            }
            Dependent::from(row)
        };
        Ok(find_dependents(connection, &hash, &spared).await?.into_iter().map(present).collect())
    }

    /// Revokes all of another user's tokens with their dependents, and gives that user a new one.
    /// Returns the new token and the revoked ids.
    pub(crate) async fn replace_tokens(
        &self,
        caller: &Login,
        user: &UserId,
        name: &str,
        terms: TokenTerms,
        digest: Option<Digest>,
    ) -> Result<(Token, Vec<String>)> {
        let mut transaction = self.writer.begin().await?;
        lock(&mut transaction).await?;
        let query = sqlx::query_scalar::<_, String>(
            "DELETE FROM tokens WHERE owner_id = $1 RETURNING hash",
        );
        let hashes = query.bind(user.as_str()).fetch_all(&mut *transaction).await?;
        let (mut ids, mut topics) = (Vec::new(), vec![Topic::Access]);
        for hash in hashes {
            let (dependents, pool_topics) =
                revoke_dependents(&mut transaction, &hash, &spared(caller, &hash)).await?;
            ids.push(hash[..ID_DIGITS].to_owned());
            ids.extend(dependents.into_iter().map(|dependent| dependent.id));
            topics.extend(pool_topics);
        }
        let token =
            tokens::insert(&mut transaction, user, (name, TokenKind::Api), terms, digest).await?;
        self.commit(transaction, topics).await.map(|()| (token, ids))
    }

    /// Revokes one of the caller's tokens. Returns the dependents that were revoked with it.
    pub(crate) async fn revoke_token(
        &self,
        caller: &Login,
        id: &str,
        keep_dependents: bool,
    ) -> Result<Vec<Dependent>> {
        let mut transaction = self.writer.begin().await?;
        lock(&mut transaction).await?;
        let (hash, spared) = find(&mut transaction, caller, id).await?;
        sqlx::query("DELETE FROM tokens WHERE hash = $1")
            .bind(&hash)
            .execute(&mut *transaction)
            .await?;
        let (revoked, mut topics) = if keep_dependents {
            Default::default()
        } else {
            revoke_dependents(&mut transaction, &hash, &spared).await?
        };
        topics.push(Topic::Access);
        self.commit(transaction, topics).await.map(|()| revoked)
    }
}
