//! The rows of profiles.

use std::collections::{BTreeMap, BTreeSet};

use berth_protocol::profile::{
    MANAGED_FILES, Profile, ProfileContent, ProfileEntry, ProfileKind, ProfileScope,
    SessionProfiles,
};
use berth_protocol::{Digest, UserId, clean_text};
use serde::{Deserialize, Serialize};

use crate::infra::blobs::{Referrer, release};
use crate::infra::db::{FromRow, Json, Millis, Parsed, Store, now_ms, to_json};
use crate::infra::error::Result;
use crate::infra::signals::Topic;
use crate::sessions::SessionRecord;

const TEAM: &str = "org";

/// What a runner needs before it has the files.
#[derive(Default, Serialize, Deserialize)]
struct Summary {
    plugins: BTreeSet<String>,
    /// The text of each file of managed settings, by its name.
    managed: BTreeMap<String, String>,
}

impl Summary {
    fn of(content: &ProfileContent) -> Self {
        let mut summary = Self::default();
        for file in &content.files {
            match ProfileKind::of(&file.path) {
                Some(ProfileKind::Plugin) => {
                    summary.plugins.extend(file.path.split('/').nth(1).map(String::from))
                }
                Some(ProfileKind::ManagedSettings) => {
                    let text = clean_text(&String::from_utf8_lossy(&file.content.0));
                    summary.managed.insert(file.path.clone(), text);
                }
                _ => {}
            }
        }
        summary
    }
}

#[derive(FromRow)]
struct ListingRow {
    files: Json<Vec<ProfileEntry>>,
    updated_at: Millis,
}

#[derive(FromRow)]
struct SummaryRow {
    holder: String,
    digest: Parsed<Digest>,
    summary: Json<Summary>,
}

fn holder(scope: ProfileScope, user: &UserId) -> &str {
    match scope {
        ProfileScope::User => user.as_str(),
        ProfileScope::Team => TEAM,
    }
}

/// A stranger's code must not read the owner's own instructions.
fn applies(scope: ProfileScope, session: &SessionRecord) -> bool {
    !session.plan.only_builds() && (scope == ProfileScope::Team || session.plan.foreign.is_none())
}

impl Store {
    pub(super) async fn profile(&self, scope: ProfileScope, user: &UserId) -> Result<Profile> {
        let query = sqlx::query_as::<_, ListingRow>(
            "SELECT files, updated_at FROM profiles WHERE holder = $1",
        );
        let row = query.bind(holder(scope, user)).fetch_optional(&self.reader).await?;
        let (files, updated_at) = row.map(|row| (row.files.0, row.updated_at.0)).unzip();
        Ok(Profile { scope, files: files.unwrap_or_default(), updated_at })
    }

    /// Replaces a profile with a blob that the user has just stored.
    pub(super) async fn put_profile(
        &self,
        (scope, user): (ProfileScope, &UserId),
        digest: Digest,
        content: &ProfileContent,
        entries: &[ProfileEntry],
    ) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query(
            "INSERT INTO profiles (holder, digest, summary, files, updated_at)
             VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (holder) DO UPDATE SET digest = $2, summary = $3, files = $4, updated_at = $5",
        );
        let query = query.bind(holder(scope, user)).bind(digest.to_string());
        let query = query.bind(to_json(&Summary::of(content))).bind(to_json(&entries));
        query.bind(now_ms()).execute(&mut *transaction).await?;
        // From here the row keeps the blob, so that clearing the profile removes it at once.
        release(&mut transaction, Referrer::User(user), digest).await?;
        self.commit(transaction, vec![Topic::Garbage]).await
    }

    pub(super) async fn clear_profile(&self, scope: ProfileScope, user: &UserId) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query("DELETE FROM profiles WHERE holder = $1").bind(holder(scope, user));
        query.execute(&mut *transaction).await?;
        self.commit(transaction, vec![Topic::Garbage]).await
    }

    /// The session's profiles, the user's first.
    async fn profile_rows(
        &self,
        session: &SessionRecord,
    ) -> Result<Vec<(ProfileScope, SummaryRow)>> {
        let query = sqlx::query_as::<_, SummaryRow>(
            "SELECT holder, digest, summary FROM profiles WHERE holder IN ($1, $2)",
        );
        let rows = query.bind(session.owner.as_str()).bind(TEAM).fetch_all(&self.reader).await?;
        let scope_of = |row: &SummaryRow| {
            if row.holder == TEAM { ProfileScope::Team } else { ProfileScope::User }
        };
        let mut rows: Vec<_> = rows.into_iter().map(|row| (scope_of(&row), row)).collect();
        rows.retain(|(scope, _)| applies(*scope, session));
        rows.sort_by_key(|(scope, _)| *scope == ProfileScope::Team);
        Ok(rows)
    }

    /// What the session's runner must know of its profiles. `None` if it has none.
    pub(crate) async fn session_profiles(
        &self,
        session: &SessionRecord,
    ) -> Result<Option<SessionProfiles>> {
        let rows = self.profile_rows(session).await?;
        let file = MANAGED_FILES.iter().find(|(agent, _)| *agent == session.plan.agent);
        let summaries = || rows.iter().map(|(_, row)| &row.summary.0);
        let digests: Vec<_> = rows.iter().map(|(scope, row)| (scope, row.digest.0)).collect();
        Ok((!rows.is_empty()).then(|| SessionProfiles {
            scopes: rows.iter().map(|(scope, _)| *scope).collect(),
            version: Digest::of(to_json(&digests)),
            plugins: summaries().flat_map(|summary| summary.plugins.clone()).collect(),
            managed_settings: summaries().find_map(|summary| summary.managed.get(file?.1).cloned()),
        }))
    }

    /// The blob with the files of one of the session's profiles.
    pub(super) async fn profile_blob(
        &self,
        scope: ProfileScope,
        session: &SessionRecord,
    ) -> Result<Option<Digest>> {
        let rows = self.profile_rows(session).await?;
        Ok(rows.into_iter().find(|(found, _)| *found == scope).map(|(_, row)| row.digest.0))
    }
}
