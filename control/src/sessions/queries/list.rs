//! Listing and searching a user's sessions.

use berth_protocol::session::State;
use berth_protocol::session_list::SessionFilter;
use berth_protocol::{Repository, UserId};
use futures_util::TryStreamExt;

use super::sessions::SessionRecord;
use crate::infra::db::{Store, without_nul};
use crate::infra::error::Result;

const DEFAULT_LIMIT: u32 = 100;

impl Store {
    /// The user's sessions that match the filter, newest first. The filter's environment must be an
    /// id.
    pub(crate) async fn sessions(
        &self,
        user: &UserId,
        filter: &SessionFilter,
    ) -> Result<Vec<SessionRecord>> {
        let states = filter.state.iter().flat_map(|states| states.split(','));
        let states = states
            .map(|state| Ok(format!("'{}'", state.parse::<State>()?)))
            .collect::<Result<Vec<_>>>()?;
        let state = if !states.is_empty() {
            format!("AND state IN ({})", states.join(", "))
        } else if filter.archived {
            String::new()
        } else {
            "AND state <> 'archived'".into()
        };
        let owner = if filter.shared { "(owner_id = $1 OR shared = 1)" } else { "owner_id = $1" };
        let manual = if filter.manual { "AND routine_id IS NULL" } else { "" };
        let order = if filter.needs_input_first { "state <> 'needs_input'," } else { "" };
        let limit = filter.limit.unwrap_or(DEFAULT_LIMIT);
        // These filters read the session's plan, so the database cannot tell how many rows are
        // needed.
        let reads_plan = filter.manual || filter.search.is_some() || filter.repository.is_some();
        let query = sqlx::query_as::<_, SessionRecord>(sqlx::AssertSqlSafe(format!(
            "SELECT * FROM sessions WHERE {owner} {state} {manual}
             AND ($2 = '' OR environment_id = $2)
             AND SUBSTR(id, 1, LENGTH($3)) = $3 ORDER BY {order} id DESC LIMIT $4"
        )));
        let mut rows = query
            .bind(user.as_str())
            .bind(filter.environment.clone().unwrap_or_default())
            .bind(without_nul(filter.id_prefix.as_deref().unwrap_or_default()))
            .bind(i64::from(if reads_plan { u32::MAX } else { limit }))
            .fetch(&self.reader);
        let mut found = Vec::new();
        while found.len() < limit as usize
            && let Some(session) = rows.try_next().await?
        {
            if matches_filter(&session, filter) {
                found.push(session);
            }
        }
        Ok(found)
    }
}

fn matches_filter(session: &SessionRecord, filter: &SessionFilter) -> bool {
    let plan = &session.plan;
    let has_repository = |wanted: &String| {
        plan.repositories.iter().any(|repository| is_named(repository, wanted))
            || plan.upload.as_ref().is_some_and(|upload| upload.name == *wanted)
    };
    !(filter.manual && (plan.prebuild || plan.image_build.is_some()))
        && filter.repository.as_ref().is_none_or(has_repository)
        && filter.search.as_ref().is_none_or(|words| has_words(session, words))
}

/// Whether `wanted` names the repository: by its URL in any spelling, or by the end of its path on
/// any host.
fn is_named(repository: &Repository, wanted: &str) -> bool {
    let is_same = |other: Repository| {
        other.host() == repository.host() && other.name().eq_ignore_ascii_case(repository.name())
    };
    let ending = format!("/{}", wanted.trim().trim_matches('/').trim_end_matches(".git"));
    format!("/{}", repository.name()).to_lowercase().ends_with(&ending.to_lowercase())
        || wanted.parse().is_ok_and(is_same)
}

fn has_words(SessionRecord { id, title, plan, progress, .. }: &SessionRecord, words: &str) -> bool {
    let mut texts = vec![title.as_str(), id.as_str(), &plan.branch];
    texts.extend(plan.repositories.iter().map(Repository::name));
    texts.extend(plan.upload.iter().map(|upload| upload.name.as_str()));
    texts.extend(
        progress
            .pull_request
            .iter()
            .chain(&plan.pull_request)
            .chain(progress.other_pull_requests.values())
            .map(String::as_str),
    );
    let text = texts.join(" ").to_lowercase();
    words.to_lowercase().split_whitespace().all(|word| text.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_is_named_by_its_url_or_the_end_of_its_path() {
        let repository = "https://git.test/acme/app.git".parse().unwrap();
        for name in [
            "app",
            "Acme/App",
            "git.test/acme/app",
            "git@git.test:acme/app.git",
            "https://git.test/acme/app/",
        ] {
            assert!(is_named(&repository, name), "{name}");
        }
        for name in ["", "pp", "acme", "other/app", "github.com/acme/app"] {
            assert!(!is_named(&repository, name), "{name}");
        }
    }
}
