//! The routes that users call.

use eventsource_stream::{EventStreamError, Eventsource};
use futures_util::{Stream, StreamExt, TryStreamExt};
use reqwest::Method;

use super::{Client, ClientError, Result, json, segment, send};
use crate::account::{
    Connections, CreatedUser, GitIdentity, GitLogin, ModelKeyOptions, ModelLogin, ModelScope,
    NewUser, User,
};
use crate::credential::{Credential, CredentialWithSecret};
use crate::egress::EgressRecord;
use crate::environment::{Applied, Environment, EnvironmentDetail, EnvironmentSpec, RefusedHost};
use crate::event::{Event, StoredEvent};
use crate::github::{App, Authorisation, ManifestCode};
use crate::image::{Image, ImageBuild, ImageContent};
use crate::patch::Patch;
use crate::session::{
    Answer, Export, Fork, LEFT_OUT_HEADER, NewMessage, NewSession, PullRequestOptions, Sent,
    Session,
};
use crate::session_list::{SessionFilter, SessionUpdate};
use crate::{Digest, SessionId};

impl Client {
    pub async fn me(&self) -> Result<User> {
        self.get("/v1/me").await
    }

    pub async fn users(&self) -> Result<Vec<User>> {
        self.get("/v1/users").await
    }

    pub async fn add_user(&self, user: &NewUser) -> Result<CreatedUser> {
        self.call(Method::POST, "/v1/users", user).await
    }

    pub async fn connections(&self) -> Result<Connections> {
        self.get("/v1/connections").await
    }

    pub async fn connect_git(&self, host: &str, login: &GitLogin) -> Result<()> {
        self.tell(Method::PUT, &format!("/v1/connections/git/{}", segment(host)), login).await
    }

    pub async fn disconnect_git(&self, host: &str) -> Result<()> {
        self.signal(Method::DELETE, &format!("/v1/connections/git/{}", segment(host))).await
    }

    pub async fn connect_model(
        &self,
        scope: ModelScope,
        login: &ModelLogin,
        options: &ModelKeyOptions,
    ) -> Result<()> {
        let request = self
            .request(Method::PUT, &format!("/v1/connections/model/{scope}"))
            .query(options)
            .json(login);
        send(request.timeout(super::REQUEST_TIMEOUT)).await.map(drop)
    }

    pub async fn disconnect_model(&self, scope: ModelScope) -> Result<()> {
        self.signal(Method::DELETE, &format!("/v1/connections/model/{scope}")).await
    }

    pub async fn github_apps(&self) -> Result<Vec<App>> {
        self.get("/v1/github/apps").await
    }

    pub async fn register_github_app(&self, host: &str, code: &ManifestCode) -> Result<App> {
        self.call(Method::PUT, &format!("/v1/github/apps/{}", segment(host)), code).await
    }

    pub async fn forget_github_app(&self, host: &str) -> Result<()> {
        self.signal(Method::DELETE, &format!("/v1/github/apps/{}", segment(host))).await
    }

    pub async fn link_github(&self, host: &str, authorisation: &Authorisation) -> Result<App> {
        self.call(Method::PUT, &format!("/v1/connections/github/{}", segment(host)), authorisation)
            .await
    }

    pub async fn unlink_github(&self, host: &str) -> Result<()> {
        self.signal(Method::DELETE, &format!("/v1/connections/github/{}", segment(host))).await
    }

    pub async fn environments(&self) -> Result<Vec<Environment>> {
        self.get("/v1/environments").await
    }

    pub async fn environment(&self, name: &str) -> Result<EnvironmentDetail> {
        self.get(&environment(name)).await
    }

    pub async fn create_environment(&self, spec: &EnvironmentSpec) -> Result<Environment> {
        self.call(Method::POST, "/v1/environments", spec).await
    }

    pub async fn update_environment(&self, name: &str, patch: &Patch) -> Result<Environment> {
        self.call(Method::PATCH, &environment(name), patch).await
    }

    /// Creates or updates all of them, or none.
    pub async fn apply_environments(&self, specs: &[EnvironmentSpec]) -> Result<Vec<Applied>> {
        self.call(Method::PUT, "/v1/environments", &specs).await
    }

    pub async fn use_environment(&self, name: &str) -> Result<Environment> {
        json(self.request(Method::POST, &format!("{}/use", environment(name)))).await
    }

    pub async fn archive_environment(&self, name: &str) -> Result<Environment> {
        json(self.request(Method::POST, &format!("{}/archive", environment(name)))).await
    }

    pub async fn unarchive_environment(&self, name: &str) -> Result<Environment> {
        json(self.request(Method::POST, &format!("{}/unarchive", environment(name)))).await
    }

    pub async fn archived_environments(&self) -> Result<Vec<Environment>> {
        self.get("/v1/environments?archived=true").await
    }

    pub async fn delete_environment(&self, name: &str) -> Result<()> {
        self.signal(Method::DELETE, &environment(name)).await
    }

    pub async fn rebuild_environment(&self, name: &str) -> Result<Environment> {
        json(self.request(Method::POST, &format!("{}/rebuild", environment(name)))).await
    }

    /// What the caller's sessions in it were refused, the most frequent first.
    pub async fn refused_hosts(&self, name: &str) -> Result<Vec<RefusedHost>> {
        self.get(&format!("{}/refused", environment(name))).await
    }

    pub async fn credentials(&self, name: &str) -> Result<Vec<Credential>> {
        self.get(&format!("{}/credentials", environment(name))).await
    }

    pub async fn put_credential(
        &self,
        name: &str,
        credential: &CredentialWithSecret,
        replace: bool,
    ) -> Result<Credential> {
        self.call(
            Method::POST,
            &format!("{}/credentials?replace={replace}", environment(name)),
            credential,
        )
        .await
    }

    pub async fn remove_credential(&self, name: &str, credential: &str) -> Result<()> {
        self.signal(
            Method::DELETE,
            &format!("{}/credentials/{}", environment(name), segment(credential)),
        )
        .await
    }

    pub async fn images(&self) -> Result<Vec<Image>> {
        self.get("/v1/images").await
    }

    pub async fn upload_blob(&self, digest: Digest, file: tokio::fs::File) -> Result<()> {
        self.upload(&format!("/v1/blobs/{digest}"), file).await
    }

    pub async fn put_image(&self, name: &str, content: &ImageContent) -> Result<Image> {
        self.call(Method::PUT, &format!("/v1/images/{}", segment(name)), content).await
    }

    /// Queues a session that builds the image, and is archived when it has.
    pub async fn build_image(&self, name: &str, build: &ImageBuild, pool: &str) -> Result<Session> {
        self.call(
            Method::POST,
            &format!("/v1/images/{}/build?pool={}", segment(name), segment(pool)),
            build,
        )
        .await
    }

    pub async fn create_session(&self, session: &NewSession) -> Result<Session> {
        self.call(Method::POST, "/v1/sessions", session).await
    }

    /// The caller's sessions, newest first. With `include_shared`, also those that others have
    /// shared.
    pub async fn sessions(
        &self,
        include_archived: bool,
        include_shared: bool,
        limit: u32,
    ) -> Result<Vec<Session>> {
        let (archived, shared, limit) = (include_archived, include_shared, Some(limit));
        self.find_sessions(&SessionFilter { archived, shared, limit, ..SessionFilter::default() })
            .await
    }

    pub async fn find_sessions(&self, filter: &SessionFilter) -> Result<Vec<Session>> {
        json(self.request(Method::GET, "/v1/sessions").query(filter)).await
    }

    pub async fn update_session(&self, id: &SessionId, update: &SessionUpdate) -> Result<Session> {
        self.call(Method::PATCH, &format!("/v1/sessions/{id}"), update).await
    }

    pub async fn share_session(&self, id: &SessionId, shared: bool) -> Result<Session> {
        json(self.request(
            if shared { Method::PUT } else { Method::DELETE },
            &format!("/v1/sessions/{id}/shared"),
        ))
        .await
    }

    /// Queues a turn that pushes the branch and opens its pull request. Later turns push too.
    pub async fn propose(&self, id: &SessionId, options: &PullRequestOptions) -> Result<Sent> {
        self.call(Method::POST, &format!("/v1/sessions/{id}/pull-request"), options).await
    }

    pub async fn set_git_identity(&self, identity: &GitIdentity) -> Result<User> {
        self.call(Method::PUT, "/v1/me/git-identity", identity).await
    }

    /// Queues a session that failed to start, with the messages that never ran.
    pub async fn retry_session(&self, id: &SessionId) -> Result<Sent> {
        json(self.request(Method::POST, &format!("/v1/sessions/{id}/retry"))).await
    }

    pub async fn session(&self, id: &SessionId) -> Result<Session> {
        self.get(&format!("/v1/sessions/{id}")).await
    }

    pub async fn send_message(&self, id: &SessionId, message: &NewMessage) -> Result<Sent> {
        self.call(Method::POST, &format!("/v1/sessions/{id}/messages"), message).await
    }

    pub async fn answer(&self, id: &SessionId, answer: &Answer) -> Result<Session> {
        self.call(Method::POST, &format!("/v1/sessions/{id}/answers"), answer).await
    }

    pub async fn interrupt(&self, id: &SessionId, turn: Option<u32>) -> Result<Session> {
        self.call(
            Method::POST,
            &format!("/v1/sessions/{id}/interrupt"),
            &crate::session::Interrupt { turn },
        )
        .await
    }

    pub async fn archive_session(&self, id: &SessionId) -> Result<Session> {
        json(self.request(Method::POST, &format!("/v1/sessions/{id}/archive"))).await
    }

    pub async fn unarchive_session(&self, id: &SessionId) -> Result<Session> {
        json(self.request(Method::POST, &format!("/v1/sessions/{id}/unarchive"))).await
    }

    /// Only asks. The session's events say when its sandbox is gone.
    pub async fn suspend_session(&self, id: &SessionId) -> Result<Session> {
        json(self.request(Method::POST, &format!("/v1/sessions/{id}/suspend"))).await
    }

    pub async fn fork_session(&self, id: &SessionId, fork: &Fork) -> Result<Session> {
        self.call(Method::POST, &format!("/v1/sessions/{id}/fork"), fork).await
    }

    /// Returns its bytes, and the notices that name what it leaves out. A suspended session needs a
    /// runner for this.
    pub async fn export(
        &self,
        id: &SessionId,
        export: Export,
    ) -> Result<(impl Stream<Item = Result<bytes::Bytes>> + use<>, Vec<String>)> {
        let route = match export {
            Export::Diff => "diff".into(),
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

    /// The most that an uploaded repository may take, in bytes.
    pub async fn upload_limit(&self) -> Result<u64> {
        self.get("/v1/uploads/limit").await
    }

    pub async fn upload_bundle(&self, digest: Digest, file: tokio::fs::File) -> Result<()> {
        self.upload(&format!("/v1/uploads/{digest}"), file).await
    }

    pub async fn delete_session(&self, id: &SessionId) -> Result<()> {
        self.signal(Method::DELETE, &format!("/v1/sessions/{id}")).await
    }

    /// One page of the proxy's decisions, oldest first. An empty page is the end.
    pub async fn egress(&self, id: &SessionId, offset: u64) -> Result<Vec<EgressRecord>> {
        self.get(&format!("/v1/sessions/{id}/egress?offset={offset}")).await
    }

    /// The events after number `after`. With `follow`, the stream stays open until the session or
    /// the server ends.
    pub async fn events(
        &self,
        id: &SessionId,
        after: u64,
        follow: bool,
    ) -> Result<impl Stream<Item = Result<StoredEvent>> + use<>> {
        let request =
            self.request(Method::GET, &format!("/v1/sessions/{id}/events?follow={follow}"));
        let response = send(request.header("last-event-id", after)).await?;
        // The parser reads an unfinished line from its start at every chunk, so it is given chunks
        // that end a line.
        let mut pending = Vec::new();
        let lines = response.bytes_stream().map_ok(move |chunk| {
            pending.extend_from_slice(&chunk);
            if chunk.contains(&b'\n') { std::mem::take(&mut pending) } else { Vec::new() }
        });
        Ok(lines.try_filter(|lines| std::future::ready(!lines.is_empty())).eventsource().map(
            |item| match item {
                Ok(event) => serde_json::from_str(&event.data)
                    .map_err(|error| ClientError::Unexpected(error.to_string())),
                Err(EventStreamError::Transport(error)) => Err(error.into()),
                Err(error) => Err(ClientError::Unexpected(error.to_string())),
            },
        ))
    }
}

fn environment(name: &str) -> String {
    format!("/v1/environments/{}", segment(name))
}
