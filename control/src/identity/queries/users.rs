//! Users, with their roles, limits and git identities.

use berth_protocol::account::{CreatedUser, GitIdentity, Role, TokenKind, User};
use berth_protocol::usage::Limits;
use berth_protocol::{ErrorCode, SessionId, UserId};

use super::tokens;
use crate::infra::db::{
    Flag, FromRow, Json, Millis, Parsed, Store, now_ms, on_duplicate, to_json, without_nul,
};
use crate::infra::error::Result;
use crate::infra::signals::Topic;

#[derive(FromRow)]
pub(super) struct UserRow {
    id: Parsed<UserId>,
    email: String,
    role: Parsed<Role>,
    disabled: Flag,
    limits: Json<Limits>,
    git_identity: Option<Json<GitIdentity>>,
    created_at: Millis,
}

impl From<UserRow> for User {
    fn from(row: UserRow) -> Self {
        Self {
            user_id: row.id.0,
            email: row.email,
            role: row.role.0,
            disabled: row.disabled.0,
            limits: row.limits.0,
            git_identity: row.git_identity.map(|identity| identity.0),
            created_at: row.created_at.0,
        }
    }
}

impl Store {
    /// Creates a user with a first token and a default environment.
    pub(crate) async fn add_user(&self, email: &str, role: Role) -> Result<CreatedUser> {
        let user_id = UserId::generate();
        let mut transaction = self.writer.begin().await?;
        sqlx::query(
            "INSERT INTO users (id, email, email_key, role, created_at) VALUES ($1, $2, $3, $4, \
             $5)",
        )
        .bind(user_id.as_str())
        .bind(email)
        .bind(email.to_lowercase())
        .bind(role.as_str())
        .bind(now_ms())
        .execute(&mut *transaction)
        .await
        .map_err(on_duplicate(ErrorCode::NameTaken, format!("{email} is already a user")))?;
        let token = tokens::insert(
            &mut transaction,
            &user_id,
            ("first", TokenKind::Api),
            Default::default(),
            None,
        )
        .await?;
        crate::environments::insert_default_environment(&mut transaction, &user_id).await?;
        transaction.commit().await?;
        Ok(CreatedUser {
            user_id,
            token: token.token.expect("a token with no digest is generated"),
        })
    }

    /// Creates a user who signs in with OpenID Connect, and so gets no token.
    pub(crate) async fn add_signed_in_user(&self, email: &str, role: Role) -> Result<User> {
        let id = self.add_user(email, role).await?.user_id;
        sqlx::query("DELETE FROM tokens WHERE owner_id = $1")
            .bind(id.as_str())
            .execute(&self.writer)
            .await?;
        self.user(&id).await
    }

    /// Changes a user's role. A user who is no longer an owner loses their pool secrets.
    pub(crate) async fn set_role(&self, id: &UserId, role: Role) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        sqlx::query("UPDATE users SET role = $2 WHERE id = $1")
            .bind(id.as_str())
            .bind(role.as_str())
            .execute(&mut *transaction)
            .await?;
        if role != Role::Owner {
            crate::scheduling::revoke_secrets_of(&mut transaction, id).await?;
        }
        self.commit_policy_change(transaction).await
    }

    /// Lists all users, oldest first.
    pub(crate) async fn users(&self) -> Result<Vec<User>> {
        let query = sqlx::query_as::<_, UserRow>("SELECT * FROM users ORDER BY created_at, id");
        Ok(query.fetch_all(&self.reader).await?.into_iter().map(Into::into).collect())
    }

    /// Returns the first owner, which is the server's own account.
    pub(crate) async fn first_user(&self) -> Result<User> {
        let query =
            sqlx::query_as::<_, UserRow>("SELECT * FROM users ORDER BY created_at, id LIMIT 1");
        Ok(query.fetch_one(&self.reader).await?.into())
    }

    pub(crate) async fn user(&self, id: &UserId) -> Result<User> {
        let query = sqlx::query_as::<_, UserRow>("SELECT * FROM users WHERE id = $1");
        Ok(query.bind(id.as_str()).fetch_one(&self.reader).await?.into())
    }

    /// Stores the limits and the git identity that `change` returns. The row is locked meanwhile.
    pub(crate) async fn change_user_settings(
        &self,
        id: &UserId,
        change: impl FnOnce(User) -> Result<User>,
    ) -> Result<User> {
        let mut transaction = self.writer.begin().await?;
        let lock =
            sqlx::query_as::<_, UserRow>("UPDATE users SET role = role WHERE id = $1 RETURNING *")
                .bind(id.as_str());
        let old = User::from(lock.fetch_one(&mut *transaction).await?);
        let changed = change(old)?;
        let query = sqlx::query("UPDATE users SET limits = $2, git_identity = $3 WHERE id = $1")
            .bind(id.as_str());
        let query =
            query.bind(to_json(&changed.limits)).bind(changed.git_identity.as_ref().map(to_json));
        query.execute(&mut *transaction).await?;
        self.commit_policy_change(transaction).await.map(|()| changed)
    }

    pub(crate) async fn set_git_identity(&self, id: &UserId, identity: &GitIdentity) -> Result<()> {
        let query = sqlx::query("UPDATE users SET git_identity = $2 WHERE id = $1");
        Ok(query.bind(id.as_str()).bind(to_json(identity)).execute(&self.writer).await.map(drop)?)
    }

    /// Finds by id, or by address in any letter case.
    pub(crate) async fn find_user(&self, name: &str) -> Result<Option<User>> {
        let query =
            sqlx::query_as::<_, UserRow>("SELECT * FROM users WHERE id = $1 OR email_key = $1");
        let key = without_nul(&name.trim().to_lowercase());
        Ok(query.bind(key).fetch_optional(&self.reader).await?.map(Into::into))
    }

    /// Finds the user who is linked to an OpenID Connect account.
    pub(crate) async fn user_by_subject(&self, subject: &str) -> Result<Option<User>> {
        let query = sqlx::query_as::<_, UserRow>("SELECT * FROM users WHERE subject = $1")
            .bind(without_nul(subject));
        Ok(query.fetch_optional(&self.reader).await?.map(Into::into))
    }

    /// Links a user to an OpenID Connect account. Returns false if they already have one.
    pub(crate) async fn link_subject(&self, id: &UserId, subject: &str) -> Result<bool> {
        let query = sqlx::query("UPDATE users SET subject = $2 WHERE id = $1 AND subject IS NULL");
        Ok(query
            .bind(id.as_str())
            .bind(without_nul(subject))
            .execute(&self.writer)
            .await?
            .rows_affected()
            == 1)
    }

    /// Changes a user's role, or disables or enables them.
    ///
    /// Disabling ends their tokens, routines, webhooks and pool secrets in the same transaction.
    /// Their sessions are archived afterwards, in a step that is safe to repeat.
    pub(crate) async fn change_user(
        &self,
        id: &UserId,
        role: Option<Role>,
        disabled: Option<bool>,
    ) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        super::revocation::lock(&mut transaction).await?;
        let query = sqlx::query(
            "UPDATE users SET role = COALESCE($2, role), disabled = COALESCE($3, disabled)
             WHERE id = $1",
        );
        query
            .bind(id.as_str())
            .bind(role.map(|role| role.to_string()))
            .bind(disabled.map(i64::from))
            .execute(&mut *transaction)
            .await?;
        let when_disabled = [
            "DELETE FROM tokens WHERE owner_id = $1",
            "UPDATE routines SET paused = 'its owner was disabled', next_at = NULL,
             token_hash = NULL WHERE owner_id = $1",
            "DELETE FROM webhooks WHERE owner_id = $1",
        ];
        for sql in when_disabled.into_iter().filter(|_| disabled == Some(true)) {
            sqlx::query(sql).bind(id.as_str()).execute(&mut *transaction).await?;
        }
        let mut topics = Vec::new();
        if disabled == Some(true) || role == Some(Role::Member) {
            topics = crate::scheduling::revoke_secrets_of(&mut transaction, id).await?;
        }
        self.commit_policy_change(transaction).await?;
        topics.push(Topic::Access);
        for topic in &topics {
            self.signals.send(topic);
        }
        self.archive_sessions_of_disabled_users().await
    }

    pub(crate) async fn archive_sessions_of_disabled_users(&self) -> Result<()> {
        let query = sqlx::query_scalar::<_, Parsed<SessionId>>(
            "SELECT sessions.id FROM users JOIN sessions ON owner_id = users.id
             WHERE disabled = 1 AND state <> 'archived'",
        );
        for Parsed(id) in query.fetch_all(&self.reader).await? {
            let mut log = self.lock_session(&id).await?;
            log.archive().await?;
            log.commit().await?;
        }
        Ok(())
    }
}
