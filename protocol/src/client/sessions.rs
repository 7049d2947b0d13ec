//! Routes for sessions, their events and their exports.

use eventsource_stream::{EventStreamError, Eventsource};
use futures_util::{Stream, StreamExt, TryStreamExt};
use reqwest::Method;

use super::{Client, ClientError, Result, json, origin, send};
use crate::changes::Changes;
use crate::egress::EgressRecord;
use crate::event::{Event, StoredEvent};
use crate::session::{
    AgentSettings, Answer, Export, Fork, Interrupt, LEFT_OUT_HEADER, MessageEdit, NewMessage,
    NewSession, PullRequestOptions, Sent, Session,
};
use crate::session_list::{SessionFilter, SessionUpdate};
use crate::{Digest, SessionId};

impl Client {
    /// Creates a session and queues it.
    pub async fn create_session(&self, session: &NewSession) -> Result<Session> {
        self.call(Method::POST, "/v1/sessions", session).await
    }

    /// Lists the caller's sessions, newest first. `include_shared` adds those that other users have
    /// shared.
    pub async fn sessions(
        &self,
        include_archived: bool,
        include_shared: bool,
        limit: u32,
    ) -> Result<Vec<Session>> {
        let filter = SessionFilter {
            archived: include_archived,
            shared: include_shared,
            limit: Some(limit),
            ..SessionFilter::default()
        };
        self.find_sessions(&filter).await
    }

    /// Lists the sessions that match a filter.
    pub async fn find_sessions(&self, filter: &SessionFilter) -> Result<Vec<Session>> {
        json(self.request(Method::GET, "/v1/sessions").query(filter)).await
    }

    /// Records that the caller has seen how sessions' latest turns ended.
    pub async fn mark_seen(&self, seen: &crate::overview::Seen) -> Result<()> {
        self.send_json(Method::POST, "/v1/overview/seen", seen).await
    }

    /// Changes a session's title.
    pub async fn update_session(&self, id: &SessionId, update: &SessionUpdate) -> Result<Session> {
        self.call(Method::PATCH, &format!("/v1/sessions/{id}"), update).await
    }

    /// Lets every user read a session, or makes it private again.
    pub async fn share_session(&self, id: &SessionId, shared: bool) -> Result<Session> {
        let method = if shared { Method::PUT } else { Method::DELETE };
        json(self.request(method, &format!("/v1/sessions/{id}/shared"))).await
    }

    /// Queues a turn that pushes the session's branch and opens its pull request. Later turns push
    /// too.
    pub async fn request_pull_request(
        &self,
        id: &SessionId,
        options: &PullRequestOptions,
    ) -> Result<Sent> {
        self.call(Method::POST, &format!("/v1/sessions/{id}/pull-request"), options).await
    }

    /// Queues a turn that clones one more repository into the session.
    pub async fn add_repository(
        &self,
        id: &SessionId,
        request: &crate::session::NewRepository,
    ) -> Result<Sent> {
        self.call(Method::POST, &format!("/v1/sessions/{id}/repositories"), request).await
    }

    /// Queues a session that failed to start again, with the messages that never ran.
    pub async fn retry_session(&self, id: &SessionId) -> Result<Sent> {
        json(self.request(Method::POST, &format!("/v1/sessions/{id}/retry"))).await
    }

    /// Gets a session.
    pub async fn session(&self, id: &SessionId) -> Result<Session> {
        self.get(&format!("/v1/sessions/{id}")).await
    }

    /// Sends a message, which starts a turn or waits for the current one.
    pub async fn send_message(&self, id: &SessionId, message: &NewMessage) -> Result<Sent> {
        self.call(Method::POST, &format!("/v1/sessions/{id}/messages"), message).await
    }

    /// Replaces the text of a message whose turn has not started.
    pub async fn edit_message(&self, id: &SessionId, turn: u32, text: String) -> Result<Session> {
        let path = format!("/v1/sessions/{id}/messages/{turn}");
        self.call(Method::PATCH, &path, &MessageEdit { text }).await
    }

    /// Takes back a message whose turn has not started.
    pub async fn withdraw_message(&self, id: &SessionId, turn: u32) -> Result<Session> {
        json(self.request(Method::DELETE, &format!("/v1/sessions/{id}/messages/{turn}"))).await
    }

    /// Changes the model or the permission mode of the turns that have not started.
    pub async fn change_settings(&self, id: &SessionId, change: &AgentSettings) -> Result<Session> {
        self.call(Method::PATCH, &format!("/v1/sessions/{id}/settings"), change).await
    }

    /// Answers a permission prompt or a question from the agent.
    pub async fn answer(&self, id: &SessionId, answer: &Answer) -> Result<Session> {
        self.call(Method::POST, &format!("/v1/sessions/{id}/answers"), answer).await
    }

    /// Interrupts `turn`, or the current turn.
    pub async fn interrupt(&self, id: &SessionId, turn: Option<u32>) -> Result<Session> {
        self.call(Method::POST, &format!("/v1/sessions/{id}/interrupt"), &Interrupt { turn }).await
    }

    /// Archives a session.
    pub async fn archive_session(&self, id: &SessionId) -> Result<Session> {
        json(self.request(Method::POST, &format!("/v1/sessions/{id}/archive"))).await
    }

    /// Restores an archived session.
    pub async fn unarchive_session(&self, id: &SessionId) -> Result<Session> {
        json(self.request(Method::POST, &format!("/v1/sessions/{id}/unarchive"))).await
    }

    /// Asks for a session to be suspended, and returns at once. A `suspended` event follows when
    /// its sandbox has stopped.
    pub async fn suspend_session(&self, id: &SessionId) -> Result<Session> {
        json(self.request(Method::POST, &format!("/v1/sessions/{id}/suspend"))).await
    }

    /// Creates a session that starts from a copy of another's files and conversation.
    pub async fn fork_session(&self, id: &SessionId, fork: &Fork) -> Result<Session> {
        self.call(Method::POST, &format!("/v1/sessions/{id}/fork"), fork).await
    }

    /// Downloads an export. Returns its bytes, and a notice for each thing that it omits.
    ///
    /// A suspended session needs a runner for this.
    pub async fn export(
        &self,
        id: &SessionId,
        export: Export,
    ) -> Result<(impl Stream<Item = Result<bytes::Bytes>> + use<>, Vec<String>)> {
        let route = match export {
            Export::Diff => "diff".into(),
            Export::Changes => "changes?wake=true&refresh=true".into(),
            Export::Bundle { checkout } => format!("bundle?checkout={checkout}"),
            Export::Conversation => "conversation".into(),
        };
        let response =
            send(self.request(Method::GET, &format!("/v1/sessions/{id}/{route}"))).await?;
        let number = response
            .headers()
            .get(LEFT_OUT_HEADER)
            .and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        let stored = match number {
            Some(number) => {
                std::pin::pin!(self.events(id, number.saturating_sub(1), false).await?)
                    .try_next()
                    .await?
            }
            None => None,
        };
        let left_out = match stored.map(|stored| stored.event) {
            Some(Event::Exported { left_out, .. }) => left_out,
            _ => Vec::new(),
        };
        Ok((response.bytes_stream().map_err(ClientError::from), left_out))
    }

    /// Gets the session's work as it is now, file by file.
    pub async fn changes(&self, id: &SessionId) -> Result<Changes> {
        // A sandbox may have to start first, so this has no timeout.
        let route = format!("/v1/sessions/{id}/changes?wake=true&refresh=true");
        let response = send(self.request(Method::GET, &route)).await?;
        let url = origin(&response);
        serde_json::from_slice(&response.bytes().await?)
            .map_err(|error| ClientError::unexpected(&url, error))
    }

    /// Gets the maximum size of an uploaded repository, in bytes.
    pub async fn upload_limit(&self) -> Result<u64> {
        self.get("/v1/uploads/limit").await
    }

    /// Uploads a git bundle for [`NewSession::upload`].
    pub async fn upload_bundle(&self, digest: Digest, file: tokio::fs::File) -> Result<()> {
        self.upload(&format!("/v1/uploads/{digest}"), file).await
    }

    /// Uploads a file for [`NewMessage::attachments`].
    pub async fn upload_attachment(&self, digest: Digest, file: tokio::fs::File) -> Result<()> {
        self.upload(&format!("/v1/attachments/{digest}"), file).await
    }

    /// Deletes a session.
    pub async fn delete_session(&self, id: &SessionId) -> Result<()> {
        self.send_empty(Method::DELETE, &format!("/v1/sessions/{id}")).await
    }

    /// Gets one page of the proxy's decisions, oldest first. An empty page marks the end.
    pub async fn egress(&self, id: &SessionId, offset: u64) -> Result<Vec<EgressRecord>> {
        self.get(&format!("/v1/sessions/{id}/egress?offset={offset}")).await
    }

    /// Streams the events whose number is above `after`. With `follow`, the stream stays open until
    /// the session ends or the server stops.
    pub async fn events(
        &self,
        id: &SessionId,
        after: u64,
        follow: bool,
    ) -> Result<impl Stream<Item = Result<StoredEvent>> + use<>> {
        let request =
            self.request(Method::GET, &format!("/v1/sessions/{id}/events?follow={follow}"));
        let response = send(request.header("last-event-id", after)).await?;
        let url = origin(&response);
        // The SSE parser rescans an unfinished line for every chunk, which is slow for long lines.
        // So chunks are buffered until one has a newline.
        let mut pending = Vec::new();
        let lines = response.bytes_stream().map_ok(move |chunk| {
            pending.extend_from_slice(&chunk);
            if chunk.contains(&b'\n') { std::mem::take(&mut pending) } else { Vec::new() }
        });
        Ok(lines.try_filter(|lines| std::future::ready(!lines.is_empty())).eventsource().map(
            move |item| match item {
                Ok(event) => serde_json::from_str(&event.data)
                    .map_err(|error| ClientError::unexpected(&url, error)),
                Err(EventStreamError::Transport(error)) => Err(error.into()),
                Err(error) => Err(ClientError::unexpected(&url, error)),
            },
        ))
    }
}
