//! A session's own token on a self-hosted runner, and the variables that say who the session is.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use berth_protocol::Secret;
use berth_protocol::variables::Variables;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::error::Result;
use crate::git::config::{CLAUDE_EMAIL, CLAUDE_NAME};
use crate::machine::Machine;
use crate::retry::retry;
use crate::session::Session;

pub(crate) const TOKEN_VARIABLE: &str = "CLAUDE_CODE_SESSION_ACCESS_TOKEN";
pub(crate) const TOKEN_FILE_VARIABLE: &str = "CLAUDE_SESSION_INGRESS_TOKEN_FILE";

/// The token, and when to renew it. A session on the runner of `berth up` has none.
#[derive(Default)]
pub(crate) struct Identity(watch::Sender<Option<(Secret, Instant)>>);

impl Identity {
    pub(crate) async fn fetch_token(&self, session: &Session<'_>) -> Result<()> {
        if let Some(runner) = session.token_issuer() {
            let issued = retry(|| session.client().session_token(session.lease())).await?;
            if let Some(folder) = &runner.debug_token_dir {
                let path = folder.join(format!("{}.jwt", session.id()));
                let file = std::fs::File::options()
                    .write(true)
                    .create(true)
                    .truncate(true)
                    .mode(0o600)
                    .open(&path);
                if let Err(error) =
                    file.and_then(|mut file| file.write_all(issued.token.expose().as_bytes()))
                {
                    tracing::warn!("cannot write {}: {error}", path.display());
                }
            }
            self.0.send_replace(Some((
                issued.token,
                Instant::now() + Duration::from_secs(issued.expires_in_secs) / 2,
            )));
        }
        Ok(())
    }

    pub(crate) fn token(&self) -> Secret {
        self.0.borrow().as_ref().map_or(Secret::new(""), |(token, _)| token.clone())
    }

    /// Changes each time that the token is renewed.
    pub(crate) fn renewals(&self) -> watch::Receiver<Option<(Secret, Instant)>> {
        self.0.subscribe()
    }

    pub(crate) async fn renew_periodically(
        &self,
        session: &Session<'_>,
        machine: &Machine,
    ) -> Infallible {
        let due = || self.0.borrow().as_ref().map(|(_, due)| *due);
        while let Some(due) = due() {
            sleep_until(due).await;
            // If it is refused, the lease has ended.
            let Ok(()) = self.fetch_token(session).await else { break };
            machine.set_variable(TOKEN_VARIABLE, self.token().expose());
            if let Err(error) = self.write_token_file(machine).await {
                tracing::warn!("cannot give {} its new token: {error}", session.id());
            }
        }
        std::future::pending().await
    }

    /// A reader never finds the file partly written.
    pub(crate) async fn write_token_file(&self, machine: &Machine) -> Result<()> {
        let (path, partial) = (token_file(machine), format!("{}.new", token_file(machine)));
        machine.guest().append(&partial, self.token().expose().to_owned().into()).await?;
        machine.capture(r#"mv -f "$1" "$2""#, vec![partial, path], &mut tokio::io::sink()).await
    }

    /// For the wrapper and the agent.
    pub(crate) fn session_variables(&self, session: &Session<'_>, machine: &Machine) -> Variables {
        let variables = [
            (TOKEN_VARIABLE, self.token().expose().to_owned()),
            (TOKEN_FILE_VARIABLE, token_file(machine)),
            ("CCR_SESSION_ACCOUNT_EMAIL", session.plan.author_email.clone()),
            ("CLAUDE_CODE_REMOTE_SESSION_UUID", session.id().uuid()),
        ];
        variables
            .into_iter()
            .chain(client_variables(session))
            .map(|(name, value)| (name.into(), value))
            .collect()
    }

    /// What every hook of a session gets.
    pub(crate) fn hook_variables(&self, session: &Session<'_>) -> Vec<(String, OsString)> {
        let id = session.id();
        let mut all = vec![
            (TOKEN_VARIABLE, self.token().expose().to_owned()),
            ("CLAUDE_RUNNER_SESSION_ID", id.to_string()),
            ("CLAUDE_RUNNER_SESSION_UUID", id.uuid()),
        ];
        if session.self_hosted().is_some_and(|runner| runner.commit_key.is_some()) {
            all.extend(
                ["GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"].map(|name| (name, CLAUDE_NAME.into())),
            );
            all.extend(
                ["GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"].map(|name| (name, CLAUDE_EMAIL.into())),
            );
        }
        all.into_iter()
            .chain(client_variables(session))
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }
}

fn token_file(machine: &Machine) -> String {
    format!("{}/token", machine.paths.scratch)
}

fn client_variables(session: &Session<'_>) -> impl Iterator<Item = (&'static str, String)> {
    let platform =
        session.plan.client_platform.clone().map(|name| ("CLAUDE_RUNNER_CLIENT_PLATFORM", name));
    platform.into_iter().chain([("CLAUDE_RUNNER_API_BASE_URL", session.client().url().to_owned())])
}
