//! Listing and searching a user's sessions.

use berth_protocol::session::State;
use berth_protocol::session_list::SessionFilter;
use berth_protocol::{Repository, UserId};
use futures_util::TryStreamExt;
use sqlx::AssertSqlSafe;

use super::sessions::SessionRecord;
use crate::infra::db::{Store, without_nul};
use crate::infra::error::Result;
use crate::sessions::search::Query;

const DEFAULT_LIMIT: u32 = 100;

/// The most candidates of a search that one statement checks.
const MAX_CANDIDATES: usize = 2048;

/// A list that is being filled.
struct Listing<'a> {
    user: &'a UserId,
    filter: &'a SessionFilter,
    found: Vec<SessionRecord>,
}

impl Store {
    /// The user's sessions that match the filter, newest first. The filter's environment must be an
    /// id.
    pub(crate) async fn sessions(
        &self,
        user: &UserId,
        filter: &SessionFilter,
    ) -> Result<Vec<SessionRecord>> {
        let query = Query::parse(filter.search.as_deref().unwrap_or_default())?;
        let conditions = conditions(filter)?;
        let passes: &[&str] = match filter.needs_input_first {
            true => &["AND state = 'needs_input'", "AND state <> 'needs_input'"],
            false => &[""],
        };
        let mut listing = Listing { user, filter, found: Vec::new() };
        for pass in passes {
            let conditions = format!("{conditions} {pass}");
            match &query {
                Some(query) => self.search(&mut listing, &conditions, query).await?,
                None => {
                    let older = if filter.before.is_some() { "id < $5" } else { "$5 = ''" };
                    let sql = format!(
                        "SELECT * FROM sessions WHERE {conditions} AND {older}
                         ORDER BY id DESC LIMIT $4"
                    );
                    let before = filter.before.as_ref().map(ToString::to_string);
                    self.extend(&mut listing, sql, &[before.unwrap_or_default()]).await?;
                }
            }
        }
        Ok(listing.found)
    }

    async fn search(
        &self,
        listing: &mut Listing<'_>,
        conditions: &str,
        query: &Query,
    ) -> Result<()> {
        let position = if self.is_postgres { "STRPOS" } else { "INSTR" };
        let has_words = String::from_iter(query.words.iter().zip(5..).map(|(word, at)| {
            let is_in = |column: &str| format!("{position}({column}, ${at}) > 0");
            match Query::may_be_address(word) {
                true => format!(" AND ({} OR {})", is_in("addresses"), is_in("words")),
                false => format!(" AND {}", is_in("words")),
            }
        }));
        let mut candidates = self.candidates(query, listing.filter.before.as_ref()).await?;
        let mut count = listing.room() as usize;
        while listing.room() > 0 {
            count = (count * 2).clamp(64, MAX_CANDIDATES);
            let slots = Vec::from_iter(candidates.take(count).await?.iter().map(i64::to_string));
            if slots.is_empty() {
                break;
            }
            // CROSS JOIN keeps SQLite from starting with all of the user's sessions.
            let sql = format!(
                "SELECT sessions.* FROM search_entries CROSS JOIN sessions
                 WHERE slot IN ({}) AND id = session_id AND {conditions} {has_words}
                 ORDER BY slot DESC LIMIT $4",
                slots.join(",")
            );
            self.extend(listing, sql, &query.words).await?;
        }
        Ok(())
    }

    /// Adds a statement's sessions to the listing. It has the parameters of [`conditions`], then the
    /// limit, and then `more`.
    async fn extend(&self, listing: &mut Listing<'_>, sql: String, more: &[String]) -> Result<()> {
        let filter = listing.filter;
        // These filters read the session's plan, so the database cannot tell how many rows are
        // needed.
        let reads_plan = filter.manual || filter.repository.is_some();
        let query = sqlx::query_as::<_, SessionRecord>(AssertSqlSafe(sql))
            .persistent(filter.search.is_none())
            .bind(listing.user.as_str())
            .bind(filter.environment.clone().unwrap_or_default())
            .bind(without_nul(filter.id_prefix.as_deref().unwrap_or_default()))
            .bind(i64::from(if reads_plan { u32::MAX } else { listing.room() }));
        let mut rows = more.iter().fold(query, |query, text| query.bind(text)).fetch(&self.reader);
        while listing.room() > 0
            && let Some(session) = rows.try_next().await?
        {
            if matches_filter(&session, filter) {
                listing.found.push(session);
            }
        }
        Ok(())
    }
}

impl Listing<'_> {
    fn room(&self) -> u32 {
        self.filter.limit.unwrap_or(DEFAULT_LIMIT) - self.found.len() as u32
    }
}

/// The filter in SQL. Its parameters are the user, the environment and the id's prefix.
fn conditions(filter: &SessionFilter) -> Result<String> {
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
    let runs = if filter.routine_runs { "AND routine_id IS NOT NULL" } else { "" };
    Ok(format!(
        "{owner} {state} {manual} {runs} AND ($2 = '' OR environment_id = $2)
         AND SUBSTR(id, 1, LENGTH($3)) = $3"
    ))
}

fn matches_filter(session: &SessionRecord, filter: &SessionFilter) -> bool {
    let plan = &session.plan;
    let has_repository = |wanted: &String| {
        plan.repositories.iter().any(|repository| is_named(repository, wanted))
            || plan.upload.as_ref().is_some_and(|upload| upload.name == *wanted)
    };
    !(filter.manual && plan.only_builds()) && filter.repository.as_ref().is_none_or(has_repository)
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
