//! Adding a repository to a session.

use berth_protocol::event::Event;
use berth_protocol::lease::Plan;
use berth_protocol::session::NewRepository;
use berth_protocol::trigger::Origin;
use berth_protocol::{AtField, ErrorCode, Repository, SessionId};
use jiff::Timestamp;

use super::log::Log;
use super::sessions::{SessionRecord, StoredMessage};
use crate::infra::db::Store;
use crate::infra::error::{ControlError, Result};
use crate::sessions::plan::MAX_REPOSITORIES;

impl SessionRecord {
    /// The session as it will be when its open turns have added their repositories.
    pub(crate) fn with_pending_repositories(&self) -> Self {
        let mut session = self.clone();
        session.plan.repositories.extend(self.progress.pending_repositories().cloned());
        session
    }
}

fn check_room(plan: &Plan, new: &Repository) -> Result<()> {
    let directory = new.directory();
    let is_same = |other: &&Repository| {
        (other.host(), other.port()) == (new.host(), new.port())
            && other.name().eq_ignore_ascii_case(new.name())
    };
    if let Some(same) = plan.repositories.iter().find(is_same) {
        let message = format!("the session already has {same}, in {}", same.directory());
        Err(ControlError::new(ErrorCode::RepositoryAttached, message))
    } else if plan.directories().contains(&directory) {
        Err(ControlError::invalid(format!(
            "another of the session's repositories is checked out in {directory}"
        )))
    } else if plan.repositories.len() >= MAX_REPOSITORIES {
        Err(ControlError::invalid(format!(
            "the session already has {MAX_REPOSITORIES} repositories, which is the limit"
        )))
    } else {
        Ok(())
    }
}

impl Store {
    /// Queues the turn that clones a repository.
    pub(in crate::sessions) async fn request_repository(
        &self,
        id: &SessionId,
        request: NewRepository,
    ) -> Result<StoredMessage> {
        let mut log = self.lock_session(id).await?;
        let (turn, seq) = (log.session.progress.turns_sent + 1, log.session.last_event + 1);
        check_room(&log.session.with_pending_repositories().plan, &request.url).at("url")?;
        crate::usage::check_limits(&mut log.transaction, &log.session, Timestamp::now()).await?;
        let text = match &request.git_ref {
            Some(name) => format!("Add the repository {} at {name}.", request.url),
            None => format!("Add the repository {}.", request.url),
        };
        log.add_message(text, Some(Origin::add_repository(request))).await?;
        log.explain_wait().await?;
        Ok(StoredMessage { session: log.commit().await?, turn, seq })
    }
}

impl Log<'_> {
    /// Keeps the plan and the network policy in step with an event that was just appended.
    pub(super) async fn update_repositories(&mut self, event: &Event) -> Result<()> {
        let turn = match event {
            Event::RepositoryAdded { repository, .. } => {
                self.session.plan.repositories.push(repository.clone());
                self.session.plan.added_repositories += 1;
                return self.save_plan().await;
            }
            Event::Message { turn, .. } | Event::TurnLost { turn, .. } => *turn,
            Event::TurnFinished(outcome) => outcome.turn,
            _ => return Ok(()),
        };
        if self.session.progress.adds_repository(turn) {
            self.renew_policy().await?;
        }
        Ok(())
    }
}
