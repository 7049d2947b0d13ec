//! Users.

use berth_protocol::UserId;
use berth_protocol::account::{CreatedUser, GitIdentity, Role, TokenKind, User};
use sqlx::Row;
use sqlx::any::AnyRow;

use super::tokens;
use crate::infra::db::{Store, document, now_ms, or_conflict, parsed, time, to_json, without_nul};
use crate::infra::error::Result;
use crate::infra::signals::Topic;

impl Store {
    pub(crate) async fn add_user(&self, email: &str, role: Role) -> Result<CreatedUser> {
        let user_id = UserId::generate();
        let mut transaction = self.writer.begin().await?;
        sqlx::query("INSERT INTO users (id, email, email_key, role, created_at) VALUES ($1, $2, $3, $4, $5)")
            .bind(user_id.as_str())
            .bind(email)
            .bind(email.to_lowercase())
            .bind(role.as_str())
            .bind(now_ms())
            .execute(&mut *transaction)
            .await
            .map_err(or_conflict(format!("{email} is already a user")))?;
        let token = tokens::insert(
            &mut transaction,
            &user_id,
            ("first", TokenKind::Api),
            Default::default(),
            None,
        )
        .await?;
        crate::environments::insert_default(&mut transaction, &user_id).await?;
        transaction.commit().await?;
        Ok(CreatedUser { user_id, token: token.token.expect("it was made here") })
    }

    /// They get no token.
    pub(crate) async fn add_signed_in_user(&self, email: &str, role: Role) -> Result<User> {
        let id = self.add_user(email, role).await?.user_id;
        sqlx::query("DELETE FROM tokens WHERE owner_id = $1")
            .bind(id.as_str())
            .execute(&self.writer)
            .await?;
        self.user(&id).await
    }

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

    /// The oldest first.
    pub(crate) async fn users(&self) -> Result<Vec<User>> {
        sqlx::query("SELECT * FROM users ORDER BY created_at, id")
            .fetch_all(&self.reader)
            .await?
            .iter()
            .map(user)
            .collect()
    }

    pub(crate) async fn first_user(&self) -> Result<User> {
        user(
            &sqlx::query("SELECT * FROM users ORDER BY created_at, id LIMIT 1")
                .fetch_one(&self.reader)
                .await?,
        )
    }

    pub(crate) async fn user(&self, id: &UserId) -> Result<User> {
        user(
            &sqlx::query("SELECT * FROM users WHERE id = $1")
                .bind(id.as_str())
                .fetch_one(&self.reader)
                .await?,
        )
    }

    /// Stores the limits and the git identity that `change` returns. The row is locked meanwhile.
    pub(crate) async fn change_user_settings(
        &self,
        id: &UserId,
        change: impl FnOnce(User) -> Result<User>,
    ) -> Result<User> {
        let mut transaction = self.writer.begin().await?;
        let lock =
            sqlx::query("UPDATE users SET role = role WHERE id = $1 RETURNING *").bind(id.as_str());
        let old = user(&lock.fetch_one(&mut *transaction).await?)?;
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
        let query = sqlx::query("SELECT * FROM users WHERE id = $1 OR email_key = $1");
        let key = name.trim().to_lowercase().replace('\0', "?");
        query.bind(key).fetch_optional(&self.reader).await?.as_ref().map(user).transpose()
    }

    pub(crate) async fn user_by_subject(&self, subject: &str) -> Result<Option<User>> {
        let query =
            sqlx::query("SELECT * FROM users WHERE subject = $1").bind(without_nul(subject));
        query.fetch_optional(&self.reader).await?.as_ref().map(user).transpose()
    }

    /// Returns whether it could, which it cannot if the user has another account.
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

    /// Whatever could start a disabled user's session ends with the flag, and the sessions after
    /// it. That can be repeated.
    pub(crate) async fn change_user(
        &self,
        id: &UserId,
        role: Option<Role>,
        disabled: Option<bool>,
    ) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        super::revocation::lock(&mut transaction).await?;
        let query = sqlx::query(
            "UPDATE users SET role = COALESCE($2, role), disabled = COALESCE($3, disabled) WHERE id = $1",
        );
        query
            .bind(id.as_str())
            .bind(role.map(|role| role.to_string()))
            .bind(disabled.map(i64::from))
            .execute(&mut *transaction)
            .await?;
        let endings = [
            "DELETE FROM tokens WHERE owner_id = $1",
            "UPDATE routines SET paused = 'its owner was disabled', next_at = NULL, token_hash = NULL WHERE owner_id = $1",
            "DELETE FROM webhooks WHERE owner_id = $1",
        ];
        for sql in endings.into_iter().filter(|_| disabled == Some(true)) {
            sqlx::query(sql).bind(id.as_str()).execute(&mut *transaction).await?;
        }
        let woken = match disabled == Some(true) || role == Some(Role::Member) {
            true => crate::scheduling::revoke_secrets_of(&mut transaction, id).await?,
            false => Vec::new(),
        };
        self.commit_policy_change(transaction).await?;
        woken.iter().chain([&Topic::Access]).for_each(|topic| self.signals.send(topic));
        self.archive_sessions_of_the_disabled().await
    }

    pub(crate) async fn archive_sessions_of_the_disabled(&self) -> Result<()> {
        let query = sqlx::query(
            "SELECT sessions.id FROM users JOIN sessions ON owner_id = users.id WHERE disabled = 1 AND state <> 'archived'",
        );
        for row in query.fetch_all(&self.reader).await? {
            let mut log = self.lock_session(&parsed(&row, "id")?).await?;
            log.archive().await?;
            log.commit().await?;
        }
        Ok(())
    }
}

pub(crate) fn user(row: &AnyRow) -> Result<User> {
    Ok(User {
        user_id: parsed(row, "id")?,
        email: row.try_get("email")?,
        role: parsed(row, "role")?,
        disabled: row.try_get::<i64, _>("disabled")? == 1,
        limits: document(row, "limits")?,
        git_identity: row
            .try_get::<Option<String>, _>("git_identity")?
            .map(|_| document(row, "git_identity"))
            .transpose()?,
        created_at: time(row, "created_at")?,
    })
}
