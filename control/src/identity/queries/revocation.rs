//! Which token each credential was made with, so that revoking a token also revokes what it made.
//!
//! A credential records its whole ancestry, because a token in the middle may expire first.

use berth_protocol::account::{Dependent, DependentKind, Token, TokenKind};
use berth_protocol::{Digest, ErrorCode, UserId};
use sqlx::{AnyConnection, Row};

use super::tokens::{self, ID_DIGITS, Login, Term};
use crate::infra::db::settings::{self, Setting};
use crate::infra::db::{Store, now_ms, parsed, without_nul};
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::Topic;

const MAX_ANCESTORS: usize = 32;

/// Held until the transaction ends. Without it, a credential that is made during a revocation could
/// be missed.
pub(crate) async fn lock(connection: &mut AnyConnection) -> Result<()> {
    settings::get_or_insert(connection, Setting::RevocationLock, "").await.map(drop)
}

/// The value of `made_with` for a credential that this transaction makes with the token `maker`.
pub(crate) async fn ancestry(
    connection: &mut AnyConnection,
    maker: Option<Digest>,
) -> Result<String> {
    let Some(maker) = maker.map(|maker| maker.hex()) else { return Ok(String::new()) };
    lock(connection).await?;
    let mut find = async |hash: &str| {
        let query = sqlx::query_scalar::<_, String>("SELECT made_with FROM tokens WHERE hash = $1");
        query.bind(hash).fetch_optional(&mut *connection).await
    };
    let revoked = || ControlError::new(ErrorCode::Unauthenticated, "the token has been revoked");
    let (earlier, mut ancestors) = (find(&maker).await?.ok_or_else(revoked)?, Vec::new());
    for hash in earlier.split_whitespace() {
        if find(hash).await?.is_some() {
            ancestors.push(hash);
        }
    }
    ancestors.push(&maker);
    match ancestors.len() <= MAX_ANCESTORS {
        true => Ok(ancestors.join(" ")),
        false => Err(ControlError::conflict(format!(
            "this token is the last of {MAX_ANCESTORS} that were each made with the one before. Use an earlier one"
        ))),
    }
}

/// A credential that was made with a token.
struct Made {
    dependent: Dependent,
    owner: String,
}

/// What was made with the token `hash`, except the token `spared` and what was made with that.
async fn made_with(connection: &mut AnyConnection, hash: &str, spared: &str) -> Result<Vec<Made>> {
    let query = sqlx::query(
        "SELECT made.*, email FROM (
           SELECT kind, substr(hash, 1, 16) AS id, name, owner_id, made_with FROM tokens
           WHERE hash <> $2 AND (expires_at IS NULL OR expires_at > $3)
           UNION ALL SELECT 'routine_token', id, name_key, owner_id, token_made_with FROM routines WHERE token_hash IS NOT NULL
           UNION ALL SELECT 'pool_secret', pool_secrets.id, name, pool_secrets.owner_id, made_with
           FROM pool_secrets JOIN pools ON pools.id = pool_id WHERE expires_at > $3
         ) AS made JOIN users ON users.id = owner_id
         WHERE made_with LIKE '%' || $1 || '%' AND made_with NOT LIKE '%' || $2 || '%' ORDER BY kind, name, made.id",
    );
    let rows = query.bind(hash).bind(spared).bind(now_ms()).fetch_all(connection).await?;
    let made = |row| {
        let dependent = Dependent {
            kind: parsed(row, "kind")?,
            id: Row::try_get(row, "id")?,
            name: Row::try_get(row, "name")?,
        };
        Ok(Made { dependent, owner: Row::try_get(row, "email")? })
    };
    rows.iter().map(made).collect()
}

/// Returns what it revoked, and whom to wake.
pub(super) async fn revoke_made_with(
    connection: &mut AnyConnection,
    hash: &str,
    spared: &str,
) -> Result<(Vec<Dependent>, Vec<Topic>)> {
    let (mut revoked, mut topics) = (Vec::new(), Vec::new());
    for Made { dependent, .. } in made_with(connection, hash, spared).await? {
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
                    "DELETE FROM tokens WHERE substr(hash, 1, 16) = $1 AND made_with LIKE '%' || $2 || '%'",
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

/// The hash of the caller's token with this id, and of the token to spare.
///
/// A caller whose token was made with the revoked one keeps it. That is how a token is rotated.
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
        ControlError::not_found(
            "you have no such token. Give its id, which is the first column of: berth token list",
        )
    };
    let hash: String = query.fetch_optional(connection).await?.ok_or_else(missing)?;
    let spared = spared(caller, &hash);
    Ok((hash, spared))
}

fn spared(caller: &Login, revoked: &str) -> String {
    if caller.made_with.contains(revoked) { caller.hash.hex() } else { SPARE_NOTHING.into() }
}

impl Store {
    /// What revoking this token of the caller's would also revoke. Another user's are named by
    /// their address alone.
    pub(crate) async fn dependents(&self, caller: &Login, id: &str) -> Result<Vec<Dependent>> {
        let connection = &mut *self.reader.acquire().await?;
        let (hash, spared) = find(connection, caller, id).await?;
        let present = |Made { dependent, owner }| match owner == caller.user.email {
            true => dependent,
            false => Dependent { name: format!("of {owner}"), ..dependent },
        };
        Ok(made_with(connection, &hash, &spared).await?.into_iter().map(present).collect())
    }

    /// Revokes all of another user's tokens with their dependents, and makes them one. Returns it,
    /// and the revoked ids.
    pub(crate) async fn replace_tokens(
        &self,
        caller: &Login,
        user: &UserId,
        name: &str,
        term: Term,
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
            let (dependents, woken) =
                revoke_made_with(&mut transaction, &hash, &spared(caller, &hash)).await?;
            ids.push(hash[..ID_DIGITS].to_owned());
            ids.extend(dependents.into_iter().map(|dependent| dependent.id));
            topics.extend(woken);
        }
        let token =
            tokens::insert(&mut transaction, user, (name, TokenKind::Api), term, digest).await?;
        self.commit(transaction, topics).await.map(|()| (token, ids))
    }

    /// Returns what else it has revoked.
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
        let (revoked, mut topics) = match keep_dependents {
            true => Default::default(),
            false => revoke_made_with(&mut transaction, &hash, &spared).await?,
        };
        topics.push(Topic::Access);
        self.commit(transaction, topics).await.map(|()| revoked)
    }
}
