//! Users and their tokens.

use berth_protocol::account::{CreatedUser, Role, User};
use berth_protocol::usage::Limits;
use berth_protocol::{Secret, UserId};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use super::{Store, document, now_ms, or_conflict, parsed, time, to_json};
use crate::error::Result;
use crate::sealing::{new_token, token_hash};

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
        let token = insert_token(&mut transaction, &user_id).await?;
        super::environments::insert_default(&mut transaction, &user_id).await?;
        transaction.commit().await?;
        Ok(CreatedUser { user_id, token })
    }

    pub(crate) async fn add_token(&self, user: &UserId) -> Result<Secret> {
        insert_token(&mut *self.writer.acquire().await?, user).await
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
        user(&sqlx::query("SELECT * FROM users ORDER BY created_at, id LIMIT 1").fetch_one(&self.reader).await?)
    }

    pub(crate) async fn user(&self, id: &UserId) -> Result<User> {
        user(&sqlx::query("SELECT * FROM users WHERE id = $1").bind(id.as_str()).fetch_one(&self.reader).await?)
    }

    pub(crate) async fn set_limits(&self, id: &UserId, limits: &Limits) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query("UPDATE users SET limits = $2 WHERE id = $1");
        query.bind(id.as_str()).bind(to_json(limits)).execute(&mut *transaction).await?;
        self.commit_policy_change(transaction).await
    }

    /// Finds by id, or by address in any letter case.
    pub(crate) async fn find_user(&self, name: &str) -> Result<Option<User>> {
        let query = sqlx::query("SELECT * FROM users WHERE id = $1 OR email_key = $1");
        let key = name.trim().to_lowercase().replace('\0', "?");
        query.bind(key).fetch_optional(&self.reader).await?.as_ref().map(user).transpose()
    }

    pub(crate) async fn user_by_token(&self, token: &Secret) -> Result<Option<User>> {
        let query = sqlx::query("SELECT users.* FROM tokens JOIN users ON users.id = tokens.owner_id WHERE hash = $1");
        query.bind(token_hash(token)).fetch_optional(&self.reader).await?.as_ref().map(user).transpose()
    }
}

async fn insert_token(connection: &mut AnyConnection, user: &UserId) -> Result<Secret> {
    let token = new_token();
    let query = sqlx::query("INSERT INTO tokens (hash, owner_id, created_at) VALUES ($1, $2, $3)");
    query.bind(token_hash(&token)).bind(user.as_str()).bind(now_ms()).execute(connection).await?;
    Ok(token)
}

fn user(row: &AnyRow) -> Result<User> {
    Ok(User {
        user_id: parsed(row, "id")?,
        email: row.try_get("email")?,
        role: parsed(row, "role")?,
        limits: document(row, "limits")?,
        created_at: time(row, "created_at")?,
    })
}
