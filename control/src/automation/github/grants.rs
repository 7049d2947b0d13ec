//! A session's installation tokens. Each is for one repository, and only while the session's owner
//! can reach that.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use berth_protocol::account::GitLogin;
use berth_protocol::egress::{Policy, RepositoryLogin};
use berth_protocol::{Repository, Secret, UserId};
use jiff::{SignedDuration, Timestamp};

use super::{AppRecord, Failure, InstallationToken, Link, Site};
use crate::Control;
use crate::identity::{Logins, Service};
use crate::sessions::SessionRecord;

/// How long a policy waits for GitHub. It is less than a runner waits for the policy.
const PATIENCE: Duration = Duration::from_secs(15);

const RETRY_AFTER_OUTAGE: SignedDuration = SignedDuration::from_secs(20);
const RETRY_AFTER_REFUSAL: SignedDuration = SignedDuration::from_mins(2);

/// The session or user, the repository, the App and the GitHub account. A new session so asks
/// GitHub anew.
type Key = (String, Repository, u64, String);

#[derive(Default)]
pub(crate) struct Grants {
    given: Mutex<HashMap<Key, Grant>>,
    /// A refresh token works once, so one refresh runs at a time.
    refreshing: tokio::sync::Mutex<()>,
}

impl Grants {
    fn given(&self) -> MutexGuard<'_, HashMap<Key, Grant>> {
        self.given.lock().expect("no panic holds this lock")
    }
}

#[derive(Clone)]
struct Grant {
    token: Result<InstallationToken, String>,
    renew_at: Timestamp,
}

impl Grant {
    /// A token is renewed at half its life. It outlasts an outage of GitHub, and not a refusal.
    fn after(
        earlier: Option<Self>,
        asked: Result<InstallationToken, Failure>,
        now: Timestamp,
    ) -> Self {
        match asked {
            Ok(token) => {
                Self { renew_at: now + token.expires_at.duration_since(now) / 2, token: Ok(token) }
            }
            Err(Failure::Refused(why)) => {
                Self { token: Err(why), renew_at: now + RETRY_AFTER_REFUSAL }
            }
            Err(outage) => {
                let kept = earlier
                    .and_then(|grant| grant.token.ok())
                    .filter(|token| token.expires_at > now);
                Self { token: kept.ok_or(outage.to_string()), renew_at: now + RETRY_AFTER_OUTAGE }
            }
        }
    }
}

impl Control {
    /// Adds a token for each repository that an App can open, and a notice for each that it cannot.
    pub(crate) async fn add_app_tokens(
        self: &Arc<Self>,
        session: &SessionRecord,
        logins: &Logins,
        policy: &mut Policy,
    ) {
        let mut asked = Vec::new();
        for repository in session
            .plan
            .repositories
            .iter()
            .filter(|repository| repository.name().matches('/').count() == 1)
        {
            let site = Site::of(repository);
            match logins.github(&site) {
                Some((app, Some(link))) => asked.push(async move {
                    (
                        repository,
                        self.grant(session.id.as_str(), &session.owner, repository, app, link)
                            .await,
                    )
                }),
                Some((_, None))
                    if !logins
                        .git
                        .iter()
                        .any(|(host, port, _)| (host, *port) == (&site.host, site.port)) =>
                {
                    let advice = format!("berth github login --host {}", site.name());
                    policy.notices.push(format!(
                        "{repository} gets no token until you link your account: {advice}"
                    ));
                }
                _ => {}
            }
        }
        for (repository, grant) in futures_util::future::join_all(asked).await {
            let seconds =
                grant.renew_at.duration_since(Timestamp::now()).as_secs().max(0) as u64 + 1;
            policy.renew_in_secs =
                Some(policy.renew_in_secs.map_or(seconds, |other| other.min(seconds)));
            match grant.token {
                Ok(InstallationToken { token, .. }) => {
                    policy.repository_logins.push(RepositoryLogin {
                        repository: repository.clone(),
                        login: GitLogin { username: None, token },
                    })
                }
                Err(why) => policy
                    .notices
                    .push(format!("{repository} gets no token from the GitHub App: {why}")),
            }
        }
    }

    /// The token with which berth itself acts for a user in a repository: the App's, else their
    /// own.
    pub(super) async fn token_for(
        self: &Arc<Self>,
        user: &UserId,
        logins: &Logins,
        repository: &Repository,
    ) -> Option<Secret> {
        let site = Site::of(repository);
        if let Some((app, Some(link))) = logins.github(&site)
            && let Ok(given) = self.grant(user.as_str(), user, repository, app, link).await.token
        {
            return Some(given.token);
        }
        logins
            .git
            .iter()
            .find(|(host, port, _)| (host, *port) == (&site.host, site.port))
            .map(|(.., login)| login.token.clone())
    }

    async fn grant(
        self: &Arc<Self>,
        holder: &str,
        owner: &UserId,
        repository: &Repository,
        app: &AppRecord,
        link: &Link,
    ) -> Grant {
        let key = (holder.to_owned(), repository.clone(), app.id, link.login.clone());
        let earlier = self.grants.given().get(&key).cloned();
        if let Some(grant) = earlier.clone().filter(|grant| grant.renew_at > Timestamp::now()) {
            return grant;
        }
        let (control, owner, repository, app, link) =
            (self.clone(), owner.clone(), repository.clone(), app.clone(), link.clone());
        // A task, so that a refreshed link is stored even if nobody waits for it.
        let asking = tokio::spawn(async move {
            let link = control.current_link(&owner, &Site::of(&repository), &app, link).await?;
            control.github.installation_token(&app, &link, &repository).await
        });
        let asked = match tokio::time::timeout(PATIENCE, asking).await {
            Ok(Ok(asked)) => asked,
            _ => Err(Failure::Unavailable("it did not answer in time".into())),
        };
        let (now, mut given) = (Timestamp::now(), self.grants.given());
        let grant = Grant::after(earlier, asked, now);
        given.retain(|_, grant| grant.renew_at + SignedDuration::from_hours(1) > now);
        given.insert(key, grant.clone());
        grant
    }

    /// The link, with a token that has not expired.
    async fn current_link(
        &self,
        user: &UserId,
        site: &Site,
        app: &AppRecord,
        link: Link,
    ) -> Result<Link, Failure> {
        let due = |link: &Link| {
            link.token
                .renewal
                .clone()
                .filter(|(expiry, _)| *expiry < Timestamp::now() + SignedDuration::from_mins(1))
        };
        if due(&link).is_none() {
            return Ok(link);
        }
        let (_turn, again) = (
            self.grants.refreshing.lock().await,
            "link your account again with `berth github login`",
        );
        let unstored =
            |error: crate::infra::error::ControlError| Failure::Unavailable(error.to_string());
        let _replicas = self.store.advisory_lock(user.as_str()).await.map_err(unstored)?;
        let logins = self.store.logins(user).await.map_err(unstored)?;
        let link = logins
            .github(site)
            .and_then(|(_, link)| link)
            .cloned()
            .ok_or(Failure::Refused(again.into()))?;
        let Some((_, refresh)) = due(&link) else { return Ok(link) };
        let grant = [("grant_type", "refresh_token"), ("refresh_token", refresh.expose())];
        let token = self
            .github
            .user_token(site, app, &grant)
            .await
            .map_err(|failure| failure.meaning(again))?;
        let link = Link { token, ..link };
        self.store
            .refresh_login(user, Service::GitHubLink(site), &link)
            .await
            .map_err(unstored)
            .map(|()| link)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_outlasts_an_outage_until_it_expires_and_never_a_refusal() {
        let at = |minutes| Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minutes);
        let first = Grant::after(
            None,
            Ok(InstallationToken { token: Secret::new("one"), expires_at: at(60) }),
            at(0),
        );
        assert_eq!(first.renew_at, at(30));
        let keeps = |failure, minutes| {
            Grant::after(Some(first.clone()), Err(failure), at(minutes)).token.is_ok()
        };
        assert!(keeps(Failure::Unavailable("down".into()), 59));
        assert!(!keeps(Failure::Unavailable("down".into()), 61));
        assert!(!keeps(Failure::Refused("gone".into()), 30));
    }
}
