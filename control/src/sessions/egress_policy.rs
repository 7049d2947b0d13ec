//! Builds a session's egress policy from the current state of its environment and its owner's
//! connections.

use std::sync::Arc;

use berth_protocol::account::ModelLogin;
use berth_protocol::egress::{GitHost, Policy};
use berth_protocol::environment::{EnvironmentSpec, NetworkLevel};
use berth_protocol::{Host, PoolId, Repository};

use super::queries::sessions::SessionRecord;
use crate::Control;
use crate::identity::Logins;
use crate::infra::error::Result;

impl Control {
    /// The session's policy, with the secrets that it needs and no others.
    pub(crate) async fn session_policy(
        self: &Arc<Self>,
        session: &SessionRecord,
    ) -> Result<Policy> {
        let session = &session.with_pending_repositories();
        let plan = &session.plan;
        if plan.image_build.is_some() || plan.agent_install.is_some() {
            return Ok(Policy::default());
        }
        let environment = self.store.environment(&session.environment_id).await?;
        let logins = self.store.logins(&session.owner).await?;
        // A pull request from a fork gets a token only if its code cannot be fetched without one.
        let has_logins = plan.foreign.is_none_or(|foreign| foreign.private);
        let ceilings = self.ceilings_of(&environment).await?;
        let mut policy = self
            .base_policy(
                &logins,
                &crate::environments::clamp_to_ceilings(environment.spec, &ceilings),
                &plan.repositories,
            )
            .await?;
        if has_logins {
            self.add_app_tokens(session, &logins, &mut policy).await;
        } else {
            policy.git_hosts.iter_mut().for_each(|host| host.login = None);
        }
        match plan.foreign {
            Some(_) => policy.read_only = true,
            None if !crate::environments::allows_custom_hosts(&ceilings) => {}
            None => {
                policy.credentials = self.store.credentials_with_secrets(&environment.id).await?
            }
        }
        policy.forges = self.store.forges(&session.owner).await?;
        policy.connectors = plan.usable_connectors();
        policy.deny = ceilings.denied_hosts;
        policy.branch = Some(plan.branch.clone());
        policy.signature = (plan.routine.is_some() || session.progress.auto_fix)
            .then(|| crate::forge::signature(session));
        self.add_model(plan, &logins, &mut policy).await?;
        if policy.model.is_some()
            && let Some((allowance, seconds)) =
                self.store.allowance(session, jiff::Timestamp::now()).await?
        {
            policy.model_allowance = Some(allowance);
            policy.renew_in_secs = Some(policy.renew_in_secs.unwrap_or(seconds).min(seconds));
        }
        Ok(policy)
    }

    /// The policy for a runner that gets no secrets. It says only which kind of model API is behind
    /// the relay.
    pub(crate) async fn policy_without_secrets(&self, session: &SessionRecord) -> Result<Policy> {
        let logins = self.store.logins(&session.owner).await?;
        // An operator's wrapper may run Claude Code whatever the session's agent is.
        let for_wrapper = (!session.plan.agent.has_model())
            .then(|| logins.model_for_claude().cloned().unwrap_or_default());
        let login = logins.model_for(&session.plan).cloned().or(for_wrapper);
        Ok(Policy { model: login.map(ModelLogin::without_secrets), ..Policy::default() })
    }

    /// A policy without the environment's credentials, the GitHub App's tokens and the session's
    /// branch.
    pub(crate) async fn base_policy(
        &self,
        logins: &Logins,
        spec: &EnvironmentSpec,
        repositories: &[Repository],
    ) -> Result<Policy> {
        let git_hosts = logins.git.iter().cloned().map(|(host, port, login)| {
            let attached = repositories
                .iter()
                .any(|repository| *repository.host() == host && repository.port() == port);
            GitHost { host, port, login: attached.then_some(login) }
        });
        Ok(Policy {
            environment: spec.name.clone(),
            allow_all: spec.network == NetworkLevel::Full,
            allow: if spec.network == NetworkLevel::None { Vec::new() } else { spec.allow.clone() },
            trusted: spec.uses_trusted_list(),
            registries: self.registries(&spec.pool_id()).await?,
            operator_trusted: self.config.operator_trusted.clone(),
            inspect_all: spec.inspect == berth_protocol::environment::Inspect::All,
            repositories: repositories.to_vec(),
            push_branches: spec.push_branches.clone(),
            git_hosts: git_hosts.collect(),
            model: logins.model_for_claude().cloned(),
            allow_model_fetch: spec.allow_model_fetch,
            ..Policy::default()
        })
    }

    /// The package registries that probes found in this pool's images, and in the images of every
    /// pool.
    pub(crate) async fn registries(&self, pool: &PoolId) -> Result<Vec<Host>> {
        let mut images = self.store.images().await?;
        images.retain(|image| image.pool_id.as_ref().is_none_or(|id| id == pool));
        let mut hosts: Vec<_> = images
            .into_iter()
            .flat_map(|image| image.content.registries)
            .flat_map(|registry| registry.hosts)
            .collect();
        hosts.sort();
        hosts.dedup();
        Ok(hosts)
    }
}
