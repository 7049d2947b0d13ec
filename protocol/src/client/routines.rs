//! Routes for work that starts without a person: routines, auto-fix and webhooks, and the limits on
//! what they spend.

use jiff::Timestamp;
use reqwest::Method;

use super::{Client, Result, json, segment};
use crate::SessionId;
use crate::account::User;
use crate::environment::Applied;
use crate::forge::Receiver;
use crate::patch::Patch;
use crate::routine::{Declarations, Fire, Routine, RoutineSpec, RoutineToken, Run};
use crate::session::{AutoFix, AutoFixStatus, Session};
use crate::usage::UsageReport;
use crate::webhook::{NewWebhook, Webhook};

impl Client {
    /// Creates or updates all of the environments and routines. If one fails, nothing changes.
    pub async fn apply_declarations(&self, declarations: &Declarations) -> Result<Vec<Applied>> {
        self.call(Method::PUT, "/v1/declarations", declarations).await
    }

    /// Returns what [`Self::apply_declarations`] would change, and changes nothing.
    pub async fn preview_declarations(&self, declarations: &Declarations) -> Result<Vec<Applied>> {
        self.call(Method::POST, "/v1/declarations/preview", declarations).await
    }

    /// Lists the caller's routines.
    pub async fn routines(&self) -> Result<Vec<Routine>> {
        self.get("/v1/routines").await
    }

    /// Gets a routine by name or id.
    pub async fn routine(&self, name: &str) -> Result<Routine> {
        self.get(&routine_path(name, "")).await
    }

    /// Creates a routine.
    pub async fn create_routine(&self, spec: &RoutineSpec) -> Result<Routine> {
        self.call(Method::POST, "/v1/routines", spec).await
    }

    /// Changes some of a routine's settings.
    pub async fn update_routine(&self, name: &str, patch: &Patch) -> Result<Routine> {
        self.call(Method::PATCH, &routine_path(name, ""), patch).await
    }

    /// Deletes a routine.
    pub async fn delete_routine(&self, name: &str) -> Result<()> {
        self.send_empty(Method::DELETE, &routine_path(name, "")).await
    }

    /// Pauses a routine, or resumes it if `paused` is false.
    pub async fn pause_routine(&self, name: &str, paused: bool) -> Result<Routine> {
        json(
            self.request(
                Method::POST,
                &routine_path(name, if paused { "/pause" } else { "/resume" }),
            ),
        )
        .await
    }

    /// Lists a routine's next `count` scheduled times, from `after` or from now.
    pub async fn routine_times(
        &self,
        name: &str,
        after: Option<Timestamp>,
        count: u32,
    ) -> Result<Vec<Timestamp>> {
        let request = self.request(Method::GET, &routine_path(name, "/next"));
        json(request.query(&[("after", after)]).query(&[("count", count)])).await
    }

    /// Creates the token that fires a routine. The previous token stops working.
    pub async fn rotate_routine_token(&self, name: &str) -> Result<RoutineToken> {
        json(self.request(Method::POST, &routine_path(name, "/token"))).await
    }

    /// Revokes the token that fires a routine.
    pub async fn revoke_routine_token(&self, name: &str) -> Result<()> {
        self.send_empty(Method::DELETE, &routine_path(name, "/token")).await
    }

    /// Starts a run now.
    pub async fn run_routine(&self, name: &str, fire: &Fire) -> Result<Run> {
        self.call(Method::POST, &routine_path(name, "/runs"), fire).await
    }

    /// Lists a routine's runs, newest first.
    pub async fn runs(&self, name: &str, limit: u32) -> Result<Vec<Run>> {
        self.get(&routine_path(name, &format!("/runs?limit={limit}"))).await
    }

    /// Turns auto-fix on with these settings, or off with `None`.
    pub async fn set_auto_fix(
        &self,
        id: &SessionId,
        settings: Option<&AutoFix>,
    ) -> Result<Session> {
        let path = &format!("/v1/sessions/{id}/auto-fix");
        match settings {
            Some(settings) => self.call(Method::PUT, path, settings).await,
            None => json(self.request(Method::DELETE, path)).await,
        }
    }

    /// Gets a session's auto-fix settings, and how much of its limits it has used.
    pub async fn auto_fix(&self, id: &SessionId) -> Result<AutoFixStatus> {
        self.get(&format!("/v1/sessions/{id}/auto-fix")).await
    }

    /// Changes some of a session's auto-fix settings.
    pub async fn update_auto_fix(&self, id: &SessionId, patch: &Patch) -> Result<Session> {
        self.call(Method::PATCH, &format!("/v1/sessions/{id}/auto-fix"), patch).await
    }

    /// Changes a session's limits on cost and time.
    pub async fn update_budget(&self, id: &SessionId, patch: &Patch) -> Result<Session> {
        self.call(Method::PATCH, &format!("/v1/sessions/{id}/budget"), patch).await
    }

    /// Changes a user's limits. `user` is an id or an email address.
    pub async fn update_limits(&self, user: &str, patch: &Patch) -> Result<User> {
        self.call(Method::PATCH, &format!("/v1/users/{}/limits", segment(user)), patch).await
    }

    /// Gets the usage report for the time from `since` until now.
    pub async fn usage(&self, since: Option<Timestamp>) -> Result<UsageReport> {
        json(self.request(Method::GET, "/v1/usage").query(&[("since", since)])).await
    }

    /// Lists the caller's outgoing webhooks.
    pub async fn webhooks(&self) -> Result<Vec<Webhook>> {
        self.get("/v1/webhooks").await
    }

    /// Adds an outgoing webhook. With `replace`, it may replace one of the same name.
    pub async fn put_webhook(&self, webhook: &NewWebhook, replace: bool) -> Result<Webhook> {
        self.call(Method::POST, &format!("/v1/webhooks?replace={replace}"), webhook).await
    }

    /// Sends a test notification to a webhook.
    pub async fn test_webhook(&self, name: &str) -> Result<()> {
        self.send_empty(Method::POST, &format!("/v1/webhooks/{}/test", segment(name))).await
    }

    /// Removes an outgoing webhook.
    pub async fn remove_webhook(&self, name: &str) -> Result<()> {
        self.send_empty(Method::DELETE, &format!("/v1/webhooks/{}", segment(name))).await
    }

    /// Creates the secret for the caller's incoming GitHub webhooks. The previous secret stops
    /// working.
    pub async fn rotate_github_receiver(&self, host: &str) -> Result<Receiver> {
        json(
            self.request(
                Method::POST,
                &format!("/v1/connections/github/{}/webhook", segment(host)),
            ),
        )
        .await
    }

    /// Stops accepting the caller's incoming GitHub webhooks from this host.
    pub async fn remove_github_receiver(&self, host: &str) -> Result<()> {
        self.send_empty(
            Method::DELETE,
            &format!("/v1/connections/github/{}/webhook", segment(host)),
        )
        .await
    }
}

fn routine_path(name: &str, rest: &str) -> String {
    format!("/v1/routines/{}{rest}", segment(name))
}
