//! The repositories that are added to a session after it was created.
//!
//! Each is cloned by a turn of its own. It is in the session's network policy while that turn is
//! open, and in the session's plan once its checkout is stored.

use std::collections::BTreeMap;

use berth_protocol::Repository;
use berth_protocol::event::Event;
use serde::{Deserialize, Serialize};

use super::Progress;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Additions {
    /// What the latest turns were asked to add. A turn that was lost stays, since a retry runs it.
    requested: BTreeMap<u32, Repository>,
    /// The turns that have added one, in order.
    done: Vec<u32>,
}

impl Progress {
    /// The repositories that open turns are about to add.
    pub(crate) fn pending_repositories(&self) -> impl Iterator<Item = &Repository> {
        let Additions { requested, done } = &self.additions;
        let is_pending =
            |turn| self.is_queued(turn) || self.is_running(turn) && !done.contains(&turn);
        requested.iter().filter(move |(turn, _)| is_pending(**turn)).map(|(_, requested)| requested)
    }

    /// Whether this turn is for adding a repository. The agent has no part in such a turn.
    pub(crate) fn adds_repository(&self, turn: u32) -> bool {
        self.additions.requested.contains_key(&turn)
    }

    /// How many of the session's repositories were added after this turn.
    pub(crate) fn repositories_added_after(&self, turn: u32) -> usize {
        self.additions.done.iter().filter(|added| **added > turn).count()
    }

    /// A runner may report only what the user asked for, and only once.
    pub(super) fn is_adding(&self, repository: &Repository) -> bool {
        self.is_running(self.turns_started)
            && self.additions.requested.get(&self.turns_started) == Some(repository)
            && !self.additions.done.contains(&self.turns_started)
    }

    /// Takes note of an event that was accepted.
    pub(super) fn track_repositories(&mut self, event: &Event) {
        let (additions, started) = (&mut self.additions, self.turns_started);
        match event {
            Event::Message { turn, origin, .. } => {
                additions.requested.retain(|earlier, _| *earlier >= started);
                let request = origin.as_ref().and_then(|origin| origin.repository.as_ref());
                additions.requested.extend(request.map(|request| (*turn, request.url.clone())));
            }
            Event::RepositoryAdded { .. } => additions.done.push(started),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_protocol::event::TurnOutcome;
    use berth_protocol::session::NewRepository;
    use berth_protocol::trigger::Origin;

    use super::*;

    fn request(turn: u32, name: &str) -> Event {
        let request = NewRepository { url: name.parse().unwrap(), git_ref: None };
        Event::Message {
            turn,
            text: "Add".into(),
            origin: Some(Origin::add_repository(request)),
            stdin: None,
            attachments: Vec::new(),
            settings: None,
        }
    }

    fn added(name: &str) -> Event {
        Event::RepositoryAdded { repository: name.parse().unwrap(), directory: "/lib".into() }
    }

    #[test]
    fn a_repository_is_reachable_only_while_its_turn_is_open_and_is_added_only_as_asked() {
        let mut progress = Progress::default();
        let mut pending_after = |event: Event| {
            progress.apply(&event).map_err(|error| error.code)?;
            let names = progress.pending_repositories().map(Repository::name);
            Ok::<_, berth_protocol::ErrorCode>(Vec::from_iter(names).join(" "))
        };
        let finished = |turn| Event::TurnFinished(TurnOutcome { turn, ..Default::default() });
        pending_after(request(1, "acme/a")).unwrap();
        assert_eq!(pending_after(request(2, "acme/b")).unwrap(), "acme/a acme/b");
        pending_after(Event::Claimed { runner: "runner".into(), epoch: 1 }).unwrap();
        assert!(pending_after(added("acme/a")).is_err(), "its turn has not started");
        pending_after(Event::TurnStarted { turn: 1 }).unwrap();
        assert_eq!(pending_after(finished(1)).unwrap(), "acme/b", "the clone failed");
        pending_after(Event::TurnStarted { turn: 2 }).unwrap();
        assert!(pending_after(added("acme/a")).is_err());
        assert!(pending_after(added("acme/secret")).is_err());
        assert_eq!(pending_after(added("acme/b")).unwrap(), "");
        assert!(pending_after(added("acme/b")).is_err());
        assert_eq!([1, 2].map(|turn| progress.repositories_added_after(turn)), [1, 0]);
    }
}
