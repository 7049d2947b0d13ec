//! Changing what a session's next turns run with: their messages, model and permission mode.
//!
//! A change and a turn's start both hold the session's lock, so one of them comes first. The runner
//! learns the result from the answer to its start, and never from its inbox, which may be behind.

use std::collections::HashMap;

use berth_protocol::SessionId;
use berth_protocol::event::{Event, StoredEvent};
use berth_protocol::lease::TurnStart;
use berth_protocol::session::{AgentSettings, State};
use futures_util::TryStreamExt;
use sqlx::AnyConnection;

use super::log::Log;
use crate::infra::db::{Json, Store};
use crate::infra::error::Result;
use crate::sessions::agent_settings;

/// The latest text of each changed message, or `None` if it was withdrawn.
#[derive(Default)]
pub(super) struct Revisions(HashMap<u32, Option<String>>);

impl Revisions {
    /// Takes a log's events, newest first, and gives each message its latest text. Returns false
    /// for a withdrawn message, and for the changes themselves.
    pub(super) fn apply(&mut self, event: &mut Event) -> bool {
        match event {
            Event::MessageEdited { turn, text } => {
                self.0.entry(*turn).or_insert(Some(std::mem::take(text)));
                false
            }
            Event::MessageWithdrawn { turn } => {
                self.0.insert(*turn, None);
                false
            }
            Event::Message { turn, text, .. } => match self.0.remove(turn) {
                Some(latest) => latest.map(|latest| *text = latest).is_some(),
                None => true,
            },
            _ => true,
        }
    }
}

/// The messages of the turns from `first` to `last`, with their latest text and without stdin.
async fn messages(
    connection: &mut AnyConnection,
    id: &SessionId,
    first: u32,
    last: u32,
) -> Result<Vec<StoredEvent>> {
    let query = sqlx::query_scalar::<_, Json<StoredEvent>>(
        "SELECT body FROM events WHERE session_id = $1 AND for_runner = 1 ORDER BY seq DESC",
    );
    let mut rows = query.bind(id.as_str()).fetch(connection);
    let (mut found, mut revisions) = (Vec::new(), Revisions::default());
    while let Some(Json(mut stored)) = rows.try_next().await? {
        let is_kept = revisions.apply(&mut stored.event);
        let Event::Message { turn, ref mut stdin, .. } = stored.event else { continue };
        *stdin = None;
        if is_kept && (first..=last).contains(&turn) {
            found.push(stored);
        }
        if turn <= first {
            break;
        }
    }
    found.reverse();
    Ok(found)
}

impl Store {
    pub(in crate::sessions) async fn messages(
        &self,
        id: &SessionId,
        first: u32,
        last: u32,
    ) -> Result<Vec<StoredEvent>> {
        messages(&mut *self.reader.acquire().await?, id, first, last).await
    }
}

impl Log<'_> {
    /// Withdraws a queued message. A session that was starting only for that message stops.
    pub(in crate::sessions) async fn withdraw(&mut self, turn: u32) -> Result<()> {
        self.append(Event::MessageWithdrawn { turn }).await?;
        let progress = &self.session.progress;
        if matches!(progress.state, State::Queued | State::Starting)
            && progress.pending_requests() == 0
        {
            self.append(Event::Suspended { reason: "its message was withdrawn".into() }).await?;
        }
        Ok(())
    }

    /// Changes those of the settings that differ from the session's.
    pub(in crate::sessions) async fn change_settings(
        &mut self,
        wanted: AgentSettings,
    ) -> Result<()> {
        let plan = &mut self.session.plan;
        let mode = plan.permission_mode.as_deref().unwrap_or("default");
        let settings = AgentSettings {
            model: wanted.model.filter(|model| Some(model) != plan.model.as_ref()),
            permission_mode: wanted.permission_mode.filter(|wanted| wanted != mode),
        };
        if settings.is_empty() {
            return Ok(());
        }
        plan.model = settings.model.clone().or(plan.model.take());
        plan.permission_mode = settings.permission_mode.clone().or(plan.permission_mode.take());
        self.append(Event::SettingsChanged { settings }).await?;
        self.save_plan().await
    }

    /// Follows the agent into another mode, unless the user has chosen the next turn's.
    pub(crate) async fn follow_mode(&mut self, mode: &str) -> Result<()> {
        let known = agent_settings::known_mode(self.session.plan.agent, mode);
        let Ok(permission_mode) = known else { return Ok(()) };
        if self.session.progress.queue.has_new_mode {
            return Ok(());
        }
        self.session.plan.permission_mode = Some(permission_mode.clone());
        self.append(Event::ModeChanged { permission_mode }).await?;
        self.save_plan().await
    }

    /// Makes the settings that came with this turn's message the session's.
    pub(crate) async fn adopt_settings(&mut self, turn: u32) -> Result<()> {
        let settings = self.session.progress.queue.settings.get(&turn).cloned();
        self.change_settings(settings.unwrap_or_default()).await
    }

    /// Starts a turn, unless its message was withdrawn.
    pub(crate) async fn start_turn(&mut self, turn: u32) -> Result<()> {
        if self.session.progress.queue.is_withdrawn(turn) {
            return Ok(());
        }
        self.adopt_settings(turn).await?;
        self.append(Event::TurnStarted { turn }).await
    }

    /// What this turn runs with, if it is running.
    pub(crate) async fn turn_start(&mut self, turn: u32) -> Result<Option<TurnStart>> {
        let (progress, plan) = (&self.session.progress, &self.session.plan);
        if !progress.is_running(turn) {
            return Ok(None);
        }
        let mut text = None;
        if progress.queue.edited.contains(&turn)
            && let Some(StoredEvent { event: Event::Message { text: latest, .. }, .. }) =
                messages(&mut self.transaction, &self.session.id, turn, turn).await?.pop()
        {
            text = Some(latest);
        }
        let (model, permission_mode) = (plan.model.clone(), plan.permission_mode.clone());
        Ok(Some(TurnStart { text, settings: AgentSettings { model, permission_mode } }))
    }
}
