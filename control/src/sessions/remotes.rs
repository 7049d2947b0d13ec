//! Reads from a session's git hosts. Requests go through a proxy with the session's policy, so they
//! reach no more than the session could.

use std::sync::Arc;

use berth_protocol::egress::{EgressRecord, Policy};
use berth_protocol::{ErrorCode, Repository, error_chain};
use berth_proxy::{Limits, Phase, Proxy};
use tokio::sync::{mpsc, watch};

use super::queries::sessions::SessionRecord;
use crate::Control;
use crate::infra::error::{ControlError, Result};

/// A client for one session's git hosts.
pub(crate) struct Remotes {
    proxy: Proxy,
    _policy: watch::Sender<Option<Arc<Policy>>>,
    _decisions: mpsc::Receiver<EgressRecord>,
}

/// A repository's default branch.
pub(crate) struct Head {
    pub(crate) branch: String,
    /// The last 40 digits of the commit's id.
    pub(crate) commit: String,
}

impl Control {
    pub(crate) async fn remotes(self: &Arc<Self>, session: &SessionRecord) -> Result<Remotes> {
        let policy = watch::Sender::new(Some(Arc::new(self.session_policy(session).await?)));
        let (audit, decisions) = mpsc::channel(256);
        let proxy = Proxy::new(
            self.config.upstream.clone(),
            Phase::Setup,
            Limits::default(),
            policy.subscribe(),
            audit,
        )
        .map_err(|error| ControlError::internal("start a proxy", &error))?;
        Ok(Remotes { proxy, _policy: policy, _decisions: decisions })
    }
}

impl Remotes {
    /// Reads a repository's default branch.
    pub(crate) async fn head(&self, repository: &Repository) -> Result<Head> {
        let refs = self
            .read(repository, &format!("{repository}/info/refs?service=git-upload-pack"))
            .await?;
        let refs = String::from_utf8_lossy(&refs);
        let branch = refs
            .split([' ', '\0', '\n'])
            .find_map(|word| word.strip_prefix("symref=HEAD:refs/heads/"));
        let branch = branch.ok_or_else(|| {
            ControlError::new(
                ErrorCode::RepositoryUnreadable,
                format!("{repository} does not say which branch is its default"),
            )
        })?;
        let commit = refs.find(" HEAD\0").and_then(|end| refs.get(end.checked_sub(40)?..end));
        Ok(Head { branch: branch.into(), commit: commit.unwrap_or_default().into() })
    }

    pub(crate) async fn heads(&self, repositories: &[Repository]) -> Result<Vec<Head>> {
        futures_util::future::try_join_all(
            repositories.iter().map(|repository| self.head(repository)),
        )
        .await
    }

    /// Fetches `url`. If that fails, the error's advice is about `repository`.
    pub(crate) async fn read(&self, repository: &Repository, url: &str) -> Result<Vec<u8>> {
        let cause = match self.proxy.call(url, None).await {
            Ok((200, body)) => return Ok(body),
            Ok((status @ 300..400, _)) => {
                format!("the host answered {status}. Write the URL as the host does, with any .git")
            }
            Ok((502, body)) => String::from_utf8_lossy(&body).chars().take(300).collect(),
            Ok((status, _)) => {
                format!(
                    "the host answered {status}. If the repository is private, store a token: \
                     berth git connect {}",
                    repository.host()
                )
            }
            Err(error) => error_chain(&error),
        };
        Err(ControlError::new(
            ErrorCode::RepositoryUnreadable,
            format!("cannot read {url}: {}", cause.trim()),
        ))
    }
}
