//! The routes of work that starts without a person, and of its limits.

use jiff::Timestamp;
use reqwest::Method;

use super::{Client, Result, json, segment};
use crate::SessionId;
use crate::account::User;
use crate::environment::Applied;
use crate::github::Receiver;
use crate::patch::Patch;
use crate::routine::{Declarations, Fire, Routine, RoutineSpec, RoutineToken, Run};
use crate::session::{AutoFix, AutoFixStatus, Session};
use crate::usage::UsageReport;
use crate::webhook::{NewWebhook, Webhook};

impl Client {
    /// Creates or updates all of them, or none.
    pub async fn declare(&self, declarations: &Declarations) -> Result<Vec<Applied>> {
        self.call(Method::PUT, "/v1/declarations", declarations).await
    }

    /// What `declare` would change.
    pub async fn preview_declarations(&self, declarations: &Declarations) -> Result<Vec<Applied>> {
        self.call(Method::POST, "/v1/declarations/preview", declarations).await
    }

    pub async fn routines(&self) -> Result<Vec<Routine>> {
        self.get("/v1/routines").await
    }

    pub async fn routine(&self, name: &str) -> Result<Routine> {
        self.get(&routine(name, "")).await
    }

    pub async fn create_routine(&self, spec: &RoutineSpec) -> Result<Routine> {
        self.call(Method::POST, "/v1/routines", spec).await
    }

    pub async fn update_routine(&self, name: &str, patch: &Patch) -> Result<Routine> {
        self.call(Method::PATCH, &routine(name, ""), patch).await
    }

    pub async fn delete_routine(&self, name: &str) -> Result<()> {
        self.signal(Method::DELETE, &routine(name, "")).await
    }

    pub async fn pause_routine(&self, name: &str, paused: bool) -> Result<Routine> {
        json(self.request(Method::POST, &routine(name, if paused { "/pause" } else { "/resume" })))
            .await
    }

    pub async fn routine_times(
        &self,
        name: &str,
        after: Option<Timestamp>,
        count: u32,
    ) -> Result<Vec<Timestamp>> {
        let request = self.request(Method::GET, &routine(name, "/next"));
        json(request.query(&[("after", after)]).query(&[("count", count)])).await
    }

    /// The last token stops working.
    pub async fn rotate_routine_token(&self, name: &str) -> Result<RoutineToken> {
        json(self.request(Method::POST, &routine(name, "/token"))).await
    }

    pub async fn revoke_routine_token(&self, name: &str) -> Result<()> {
        self.signal(Method::DELETE, &routine(name, "/token")).await
    }

    pub async fn run_routine(&self, name: &str, fire: &Fire) -> Result<Run> {
        self.call(Method::POST, &routine(name, "/runs"), fire).await
    }

    /// The newest first.
    pub async fn runs(&self, name: &str, limit: u32) -> Result<Vec<Run>> {
        self.get(&routine(name, &format!("/runs?limit={limit}"))).await
    }

    /// `None` switches it off.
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

    pub async fn auto_fix(&self, id: &SessionId) -> Result<AutoFixStatus> {
        self.get(&format!("/v1/sessions/{id}/auto-fix")).await
    }

    pub async fn update_auto_fix(&self, id: &SessionId, patch: &Patch) -> Result<Session> {
        self.call(Method::PATCH, &format!("/v1/sessions/{id}/auto-fix"), patch).await
    }

    pub async fn update_budget(&self, id: &SessionId, patch: &Patch) -> Result<Session> {
        self.call(Method::PATCH, &format!("/v1/sessions/{id}/budget"), patch).await
    }

    /// `user` is an id or an address.
    pub async fn update_limits(&self, user: &str, patch: &Patch) -> Result<User> {
        self.call(Method::PATCH, &format!("/v1/users/{}/limits", segment(user)), patch).await
    }

    pub async fn usage(&self, since: Option<Timestamp>) -> Result<UsageReport> {
        json(self.request(Method::GET, "/v1/usage").query(&[("since", since)])).await
    }

    pub async fn webhooks(&self) -> Result<Vec<Webhook>> {
        self.get("/v1/webhooks").await
    }

    pub async fn put_webhook(&self, webhook: &NewWebhook, replace: bool) -> Result<Webhook> {
        self.call(Method::POST, &format!("/v1/webhooks?replace={replace}"), webhook).await
    }

    pub async fn test_webhook(&self, name: &str) -> Result<()> {
        self.signal(Method::POST, &format!("/v1/webhooks/{}/test", segment(name))).await
    }

    pub async fn remove_webhook(&self, name: &str) -> Result<()> {
        self.signal(Method::DELETE, &format!("/v1/webhooks/{}", segment(name))).await
    }

    /// The last secret stops working.
    pub async fn rotate_github_receiver(&self, host: &str) -> Result<Receiver> {
        json(
            self.request(
                Method::POST,
                &format!("/v1/connections/github/{}/webhook", segment(host)),
            ),
        )
        .await
    }

    pub async fn remove_github_receiver(&self, host: &str) -> Result<()> {
        self.signal(Method::DELETE, &format!("/v1/connections/github/{}/webhook", segment(host)))
            .await
    }
}

fn routine(name: &str, rest: &str) -> String {
    format!("/v1/routines/{}{rest}", segment(name))
}
