//! Installation tokens of the GitHub App. Each is for one repository, and is renewed only while its
//! user can access that repository.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use berth_protocol::account::GitLogin;
use berth_protocol::egress::{Policy, RepositoryLogin};
use berth_protocol::{Repository, Secret, UserId};
use jiff::{SignedDuration, Timestamp};

use super::app::InstallationToken;
use super::{AppRecord, GitHubError, Link};
use crate::Control;
use crate::forge::Site;
use crate::identity::{Logins, Service};
use crate::infra::error::ControlError;
use crate::sessions::SessionRecord;

/// How long a policy waits for GitHub. It is shorter than a runner waits for the policy.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

const RETRY_AFTER_OUTAGE: SignedDuration = SignedDuration::from_secs(20);
const RETRY_AFTER_REFUSAL: SignedDuration = SignedDuration::from_mins(2);

/// The session or user, the repository, the App and the GitHub account. So each new session makes
/// GitHub check access again.
type Key = (String, Repository, u64, String);

/// The installation tokens that this replica has requested, and GitHub's refusals.
#[derive(Default)]
pub(crate) struct TokenCache {
    entries: Mutex<HashMap<Key, CachedToken>>,
    /// A refresh token works once, so one refresh runs at a time.
    refreshing: tokio::sync::Mutex<()>,
}

impl TokenCache {
    fn entries(&self) -> MutexGuard<'_, HashMap<Key, CachedToken>> {
        self.entries.lock().expect("no panic holds this lock")
    }
}

/// A token or the reason why there is none, and when to ask again.
#[derive(Clone)]
struct CachedToken {
    token: Result<InstallationToken, String>,
    renew_at: Timestamp,
}

impl CachedToken {
    /// The entry to cache after a request. A token is renewed at half its lifetime. An earlier
    /// token is kept during an outage of GitHub, but not after a refusal.
    fn after(
        earlier: Option<Self>,
        response: Result<InstallationToken, GitHubError>,
        now: Timestamp,
    ) -> Self {
        match response {
            Ok(token) => {
                Self { renew_at: now + token.expires_at.duration_since(now) / 2, token: Ok(token) }
            }
            Err(GitHubError::Refused(reason)) => {
                Self { token: Err(reason), renew_at: now + RETRY_AFTER_REFUSAL }
            }
            Err(outage) => {
                let kept = earlier
                    .and_then(|cached| cached.token.ok())
                    .filter(|token| token.expires_at > now);
                Self { token: kept.ok_or(outage.to_string()), renew_at: now + RETRY_AFTER_OUTAGE }
            }
        }
    }
}

impl Control {
    /// Adds to the policy a token for each repository that an App can access, and a notice for each
    /// that it cannot.
    pub(crate) async fn add_app_tokens(
        self: &Arc<Self>,
        session: &SessionRecord,
        logins: &Logins,
        policy: &mut Policy,
    ) {
        let mut requests = Vec::new();
        for repository in session
            .plan
            .repositories
            .iter()
            .filter(|repository| repository.name().matches('/').count() == 1)
        {
            let site = Site::of(repository);
            match logins.github(&site) {
                Some((app, Some(link))) => requests.push(async move {
                    let holder = session.id.as_str();
                    let cached =
                        self.cached_token(holder, &session.owner, repository, app, link).await;
                    (repository, cached)
                }),
                Some((_, None)) if logins.git_login(&site).is_none() => {
                    let advice = format!("berth github login --host {}", site.name());
                    policy.notices.push(format!(
                        "{repository} gets no token until you link your account: {advice}"
                    ));
                }
                _ => {}
            }
        }
        for (repository, cached) in futures_util::future::join_all(requests).await {
            let seconds =
                cached.renew_at.duration_since(Timestamp::now()).as_secs().max(0) as u64 + 1;
            policy.renew_in_secs =
                Some(policy.renew_in_secs.map_or(seconds, |other| other.min(seconds)));
            match cached.token {
                Ok(InstallationToken { token, .. }) => {
                    policy.repository_logins.push(RepositoryLogin {
                        repository: repository.clone(),
                        login: GitLogin { username: None, token },
                    })
                }
                Err(reason) => policy
                    .notices
                    .push(format!("{repository} gets no token from the GitHub App: {reason}")),
            }
        }
    }

    /// Returns the token with which berth acts for a user in a repository: the App's, or else the
    /// user's own.
    pub(in crate::forge) async fn token_for(
        self: &Arc<Self>,
        user: &UserId,
        logins: &Logins,
        repository: &Repository,
    ) -> Option<Secret> {
        let site = Site::of(repository);
        if let Some((app, Some(link))) = logins.github(&site)
            && let Ok(installation) =
                self.cached_token(user.as_str(), user, repository, app, link).await.token
        {
            return Some(installation.token);
        }
        logins.git_login(&site).map(|login| login.token.clone())
    }

    /// Returns a token that can list a user's repositories at a host: their own, or else that of
    /// their linked account.
    pub(in crate::forge) async fn account_token(
        self: &Arc<Self>,
        user: &UserId,
        logins: &Logins,
        site: &Site,
    ) -> Option<Secret> {
        if let Some(login) = logins.git_login(site) {
            return Some(login.token.clone());
        }
        let (app, link) = logins.github(site)?;
        let (control, user, site, app, link) =
            (self.clone(), user.clone(), site.clone(), app.clone(), link?.clone());
        // Spawned, so that a refreshed link is stored even if the caller has gone.
        let link =
            tokio::spawn(async move { control.current_link(&user, &site, &app, link).await });
        Some(link.await.ok()?.ok()?.token.access)
    }

    /// Returns the cached token, or requests a new one if that is due.
    async fn cached_token(
        self: &Arc<Self>,
        holder: &str,
        owner: &UserId,
        repository: &Repository,
        app: &AppRecord,
        link: &Link,
    ) -> CachedToken {
        let key = (holder.to_owned(), repository.clone(), app.id, link.login.clone());
        let earlier = self.installation_tokens.entries().get(&key).cloned();
        if let Some(cached) = earlier.clone().filter(|cached| cached.renew_at > Timestamp::now()) {
            return cached;
        }
        let (control, owner, repository, app, link) =
            (self.clone(), owner.clone(), repository.clone(), app.clone(), link.clone());
        // Spawned, so that a refreshed link is stored even after the timeout.
        let request = tokio::spawn(async move {
            let link = control.current_link(&owner, &Site::of(&repository), &app, link).await?;
            control.github.installation_token(&app, &link, &repository).await
        });
        let response = match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
            Ok(Ok(response)) => response,
            _ => Err(GitHubError::Unavailable("it did not answer in time".into())),
        };
        let now = Timestamp::now();
        let mut entries = self.installation_tokens.entries();
        let cached = CachedToken::after(earlier, response, now);
        entries.retain(|_, cached| cached.renew_at + SignedDuration::from_hours(1) > now);
        entries.insert(key, cached.clone());
        cached
    }

    /// Returns the link, after refreshing its token if that is about to expire.
    async fn current_link(
        &self,
        user: &UserId,
        site: &Site,
        app: &AppRecord,
        link: Link,
    ) -> Result<Link, GitHubError> {
        let due = |link: &Link| {
            link.token
                .renewal
                .clone()
                .filter(|(expiry, _)| *expiry < Timestamp::now() + SignedDuration::from_mins(1))
        };
        if due(&link).is_none() {
            return Ok(link);
        }
        let _guard = self.installation_tokens.refreshing.lock().await;
        let advice = "link your account again with `berth github login`";
        let store_error = |error: ControlError| GitHubError::Unavailable(error.to_string());
        let _replica_lock = self.store.advisory_lock(user.as_str()).await.map_err(store_error)?;
        let logins = self.store.logins(user).await.map_err(store_error)?;
        let link = logins
            .github(site)
            .and_then(|(_, link)| link)
            .cloned()
            .ok_or(GitHubError::Refused(advice.into()))?;
        let Some((_, refresh)) = due(&link) else { return Ok(link) };
        let grant = [("grant_type", "refresh_token"), ("refresh_token", refresh.expose())];
        let token = self
            .github
            .user_token(site, app, &grant)
            .await
            .map_err(|error| error.explain(advice))?;
        let link = Link { token, ..link };
        self.store
            .refresh_login(user, Service::GitHubLink(site), &link)
            .await
            .map_err(store_error)
            .map(|()| link)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_outlasts_an_outage_until_it_expires_and_never_a_refusal() {
        let at = |minutes| Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minutes);
        let first = CachedToken::after(
            None,
            Ok(InstallationToken { token: Secret::new("one"), expires_at: at(60) }),
            at(0),
        );
        assert_eq!(first.renew_at, at(30));
        let keeps = |error, minutes| {
            CachedToken::after(Some(first.clone()), Err(error), at(minutes)).token.is_ok()
        };
        assert!(keeps(GitHubError::Unavailable("down".into()), 59));
        assert!(!keeps(GitHubError::Unavailable("down".into()), 61));
        assert!(!keeps(GitHubError::Refused("gone".into()), 30));
    }
}
