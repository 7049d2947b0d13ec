//! Keeps each session's place in its owner's overview and in the search index, and reads the
//! overview.

use berth_protocol::event::Event;
use berth_protocol::overview::{Attention, Overview, Seen, SessionGroup, SessionSummary};
use berth_protocol::{Digest, UserId};

use super::log::Log;
use super::sessions::SessionRecord;
use crate::infra::db::{Count, FromRow, Millis, Parsed, Store, now_ms, to_json};
use crate::infra::error::Result;
use crate::infra::signals::Topic;
use crate::sessions::attention::{News, attention};

const GROUPS: [Attention; 5] = [
    Attention::NeedsInput,
    Attention::Failed,
    Attention::Finished,
    Attention::Working,
    Attention::None,
];

/// What a transaction has changed that lists of sessions show or search.
pub(super) struct ListChanges {
    /// Absent for a new session.
    attention_before: Option<Attention>,
    was_archived: bool,
    news: Option<News>,
    pub(super) has_new_text: bool,
}

impl ListChanges {
    pub(super) fn new(session: &SessionRecord) -> Self {
        let is_new = session.last_event == 0;
        let attention_before = (!is_new).then(|| attention(&session.progress, None));
        let was_archived = session.progress.is_archived();
        Self { attention_before, was_archived, news: None, has_new_text: is_new }
    }

    pub(super) fn observe(&mut self, event: &Event) {
        self.news = News::of(event).or(self.news);
        self.has_new_text |= matches!(
            event,
            Event::Message { .. }
                | Event::MessageEdited { .. }
                | Event::MessageWithdrawn { .. }
                | Event::RepositoryAdded { .. }
                | Event::PullRequest { .. }
        );
    }
}

#[derive(FromRow)]
struct CountRow {
    attention: Parsed<Attention>,
    total: Count,
}

#[derive(FromRow)]
struct SummaryRow {
    unseen: Option<String>,
    changed_at: Millis,
    #[sqlx(flatten)]
    session: SessionRecord,
}

impl Log<'_> {
    /// Called at the commit. Most commits only add output, and cost nothing here.
    pub(super) async fn update_lists(&mut self) -> Result<()> {
        let ListChanges { attention_before, was_archived, news, has_new_text } = self.list_changes;
        let state = self.session.progress.state;
        let has_moved = news.is_some()
            || attention_before != Some(attention(&self.session.progress, None))
            || was_archived != self.session.progress.is_archived();
        if has_moved {
            self.update_overview(news).await?;
        }
        if has_new_text {
            self.queue_for_search().await?;
        }
        if has_moved || has_new_text || state != self.state_before {
            self.topics.push(Topic::Overview(self.session.owner.clone()));
        }
        Ok(())
    }

    async fn update_overview(&mut self, news: Option<News>) -> Result<()> {
        let SessionRecord { id, owner, plan, progress, .. } = &self.session;
        if progress.is_archived() || plan.only_builds() {
            let query = sqlx::query("DELETE FROM overview WHERE session_id = $1").bind(id.as_str());
            return Ok(query.execute(&mut *self.transaction).await.map(drop)?);
        }
        let unseen = match news {
            Some(News::Result(result)) => Some(result),
            Some(News::Cleared) => None,
            None => {
                let query = sqlx::query_scalar::<_, Parsed<Attention>>(
                    "SELECT unseen FROM overview WHERE session_id = $1 AND unseen IS NOT NULL",
                );
                let stored = query.bind(id.as_str()).fetch_optional(&mut *self.transaction).await?;
                stored.map(|unseen| unseen.0)
            }
        };
        sqlx::query(
            "INSERT INTO overview VALUES ($1, $2, $3, $4, NULLIF($5, ''), $6)
             ON CONFLICT (session_id) DO UPDATE
             SET attention = $3, attention_once_seen = $4, unseen = NULLIF($5, ''), changed_at = $6",
        )
        .bind(id.as_str())
        .bind(owner.as_str())
        .bind(attention(progress, unseen).as_str())
        .bind(attention(progress, None).as_str())
        .bind(unseen.map_or("", Attention::as_str))
        .bind(now_ms())
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }
}

impl Store {
    /// The user's overview, with up to `limit` sessions of each group.
    pub(in crate::sessions) async fn overview(
        &self,
        user: &UserId,
        limit: u32,
    ) -> Result<Overview> {
        // A session that moves between two of these queries must be in exactly one group.
        let mut snapshot = match self.is_postgres {
            true => self.reader.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ").await?,
            false => self.reader.begin().await?,
        };
        let query = sqlx::query_as::<_, CountRow>(
            "SELECT attention, COUNT(*) AS total FROM overview WHERE owner_id = $1
             GROUP BY attention",
        );
        let counts = query.bind(user.as_str()).fetch_all(&mut *snapshot).await?;
        let mut groups = Vec::new();
        for attention in GROUPS {
            let Some(count) = counts.iter().find(|row| row.attention.0 == attention) else {
                continue;
            };
            let query = sqlx::query_as::<_, SummaryRow>(
                "SELECT unseen, changed_at, sessions.* FROM
                 (SELECT * FROM overview WHERE owner_id = $1 AND attention = $2
                 ORDER BY changed_at DESC, session_id DESC LIMIT $3) AS latest
                 CROSS JOIN sessions WHERE id = session_id ORDER BY changed_at DESC, id DESC",
            );
            let query = query.bind(user.as_str()).bind(attention.as_str()).bind(i64::from(limit));
            let sessions =
                query.fetch_all(&mut *snapshot).await?.into_iter().map(summary).collect();
            groups.push(SessionGroup { attention, total: count.total.0, sessions });
        }
        snapshot.commit().await?;
        Ok(Overview { version: format!("{:.16}", Digest::of(to_json(&groups)).hex()), groups })
    }

    pub(in crate::sessions) async fn mark_seen(&self, user: &UserId, seen: &Seen) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let session = if seen.session_id.is_some() { "session_id = $3" } else { "$3 = ''" };
        sqlx::query(sqlx::AssertSqlSafe(format!(
            "UPDATE overview SET unseen = NULL, attention = attention_once_seen
             WHERE owner_id = $1 AND changed_at <= $2 AND {session} AND unseen IS NOT NULL"
        )))
        .bind(user.as_str())
        .bind(seen.through.map_or(i64::MAX, |time| time.as_millisecond()))
        .bind(seen.session_id.as_ref().map_or("", |id| id.as_str()))
        .execute(&mut *transaction)
        .await?;
        self.commit(transaction, vec![Topic::Overview(user.clone())]).await
    }
}

fn summary(SummaryRow { unseen, changed_at, session }: SummaryRow) -> SessionSummary {
    SessionSummary {
        pull_request: session.pull_requests().next().map(|(_, url)| url),
        session_id: session.id,
        title: session.title,
        state: session.progress.shown_state(),
        repositories: session.plan.repositories,
        environment: session.plan.environment.name,
        routine_id: session.plan.routine,
        unseen: unseen.is_some(),
        changed_at: changed_at.0,
    }
}
