//! Finding the session that a user means by `last` or by the start of an id.

use anyhow::Result;
use berth_protocol::client::Client;
use berth_protocol::session::Session;
use berth_protocol::session_list::SessionFilter;
use berth_protocol::{SessionId, SessionRef};

use crate::output::{excerpt, join};

/// How many matching sessions the error for an ambiguous prefix lists.
const MAX_CANDIDATES: u32 = 10;

/// Finds the session's id. Archived sessions count too, so that archiving a session never makes the
/// same reference mean another one.
pub(crate) async fn resolve(client: &Client, session: &SessionRef) -> Result<SessionId> {
    let all = SessionFilter { archived: true, ..SessionFilter::default() };
    match session {
        SessionRef::Id(id) => Ok(id.clone()),
        SessionRef::Last => {
            match &client
                .find_sessions(&SessionFilter { manual: true, limit: Some(1), ..all })
                .await?[..]
            {
                [last, ..] => Ok(last.session_id.clone()),
                [] => {
                    fail!(
                        SessionNotFound,
                        "there is no last session, because you have started none. Start one with: \
                         berth run 'TASK'"
                    )
                }
            }
        }
        SessionRef::Prefix(prefix) => {
            let filter = SessionFilter {
                id_prefix: Some(prefix.to_string()),
                shared: true,
                limit: Some(MAX_CANDIDATES),
                ..all
            };
            let mut found = client.find_sessions(&filter).await?;
            // An older server ignores the filter, and its only session must not pass for a match.
            found.retain(|session| session.session_id.as_str().starts_with(prefix.as_str()));
            let line = |one: &Session| {
                format!("  {}  {:11}  {}", one.session_id, one.state, excerpt(&one.title, 40))
            };
            match &found[..] {
                [only] => Ok(only.session_id.clone()),
                [] => fail!(
                    SessionNotFound,
                    "there is no such session: no id starts with {}. List your sessions with: \
                     berth session list",
                    prefix.digits()
                ),
                several => fail!(
                    AmbiguousSession,
                    "more than one session's id starts with {}. Give more of the id:\n{}",
                    prefix.digits(),
                    join(several.iter().map(line), "\n")
                ),
            }
        }
    }
}

/// Resolves every reference before the caller changes anything, and removes duplicates.
pub(crate) async fn resolve_all(
    client: &Client,
    sessions: &[SessionRef],
) -> Result<Vec<SessionId>> {
    let mut ids = Vec::new();
    for session in sessions {
        let id = resolve(client, session).await?;
        if !ids.contains(&id) {
            ids.push(id);
        }
    }
    Ok(ids)
}

/// The first 12 digits of an id, which are its time in milliseconds. It is longer only if that is
/// needed to differ from all `others`.
pub(crate) fn short_id<'a, 'b>(
    id: &'a SessionId,
    others: impl IntoIterator<Item = &'b SessionId>,
) -> &'a str {
    let shared = |other: &SessionId| {
        id.digits().bytes().zip(other.digits().bytes()).take_while(|(a, b)| a == b).count()
    };
    let needed = others
        .into_iter()
        .filter(|other| *other != id)
        .map(|other| shared(other) + 1)
        .fold(12, usize::max);
    id.digits().get(..needed).unwrap_or(id.digits())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sessions_of_one_millisecond_get_longer_short_ids() {
        let ids = ["019b00000001700aff", "019b00000001700bff", "019b00000002700aff"]
            .map(|digits| format!("session_{digits}").parse::<SessionId>().unwrap());
        assert_eq!(
            ids.each_ref().map(|id| short_id(id, &ids)),
            ["019b00000001700a", "019b00000001700b", "019b00000002"]
        );
    }
}
