//! A session's egress policy, from its environment and its owner's connections as they are now.

use std::sync::Arc;

use berth_protocol::account::{Bedrock, ModelLogin};
use berth_protocol::egress::{GitHost, PLACEHOLDER, Policy};
use berth_protocol::environment::{AgentKind, EnvironmentSpec, NetworkLevel};
use berth_protocol::pool::{Isolation, Pool};
use berth_protocol::{Host, PoolId, Repository, Secret};

use super::queries::sessions::SessionRecord;
use crate::Control;
use crate::identity::Logins;
use crate::infra::error::{ControlError, Result};

const LIMITS: &str = "limits on CPU, memory or disk";

impl Control {
    /// Holds the secrets that this session needs, and no others.
    pub(crate) async fn session_policy(
        self: &Arc<Self>,
        session: &SessionRecord,
    ) -> Result<Policy> {
        let plan = &session.plan;
        if plan.image_build.is_some() {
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
                &crate::environments::narrowed(environment.spec, &ceilings),
                &plan.repositories,
            )
            .await?;
        match has_logins {
            true => self.add_app_tokens(session, &logins, &mut policy).await,
            false => policy.git_hosts.iter_mut().for_each(|host| host.login = None),
        }
        match plan.foreign {
            Some(_) => policy.read_only = true,
            None if !crate::environments::allows_own_hosts(&ceilings) => {}
            None => {
                policy.credentials = self.store.credentials_with_secrets(&environment.id).await?
            }
        }
        policy.deny = ceilings.denied_hosts;
        policy.branch = Some(plan.branch.clone());
        policy.signature = (plan.routine.is_some() || session.progress.auto_fix)
            .then(|| crate::automation::github::signature(session));
        if plan.agent != AgentKind::Claude {
            policy.model = None;
        } else if let Some((allowance, seconds)) =
            self.store.allowance(session, jiff::Timestamp::now()).await?
        {
            policy.model_allowance = Some(allowance);
            policy.renew_in_secs = Some(policy.renew_in_secs.unwrap_or(seconds).min(seconds));
        }
        Ok(policy)
    }

    /// Says only what kind of model API stands behind the relay.
    pub(crate) async fn policy_without_secrets(&self, session: &SessionRecord) -> Result<Policy> {
        let bedrock =
            self.store.logins(&session.owner).await?.model.and_then(|(_, login)| login.bedrock);
        let bedrock =
            bedrock.map(|bedrock| Bedrock { access_key_id: PLACEHOLDER.into(), ..bedrock });
        Ok(Policy {
            model: Some(ModelLogin { bedrock, ..ModelLogin::new(Secret::new(PLACEHOLDER)) }),
            ..Policy::default()
        })
    }

    /// Refuses an environment that asks of its pool what that cannot do. Returns the pool.
    pub(crate) async fn check_pool(
        &self,
        spec: &EnvironmentSpec,
        has_credentials: bool,
    ) -> Result<Pool> {
        let pool =
            self.store.pool(spec.pool.as_deref().unwrap_or(PoolId::built_in().as_str())).await?;
        let usual = EnvironmentSpec::default();
        let (has_image, limits) =
            (spec.image != usual.image, (spec.cpus, spec.memory_bytes, spec.disk_bytes));
        let has_limits = limits != (usual.cpus, usual.memory_bytes, usual.disk_bytes);
        let needs = match pool.isolation {
            Isolation::Process => vec![
                (
                    has_credentials,
                    "credentials",
                    "no proxy stands between a session and the network",
                ),
                (
                    spec.network != NetworkLevel::Full,
                    "a network level below full",
                    "nothing could enforce it. Add --network full",
                ),
                (
                    spec.setup_script.is_some(),
                    "a setup script",
                    "there is no snapshot to keep its work in",
                ),
                (has_image, "an image", "a session runs on the runner's own filesystem"),
                (
                    has_limits,
                    LIMITS,
                    "a session has no cgroup. Set them on the runner, or in a wrapper",
                ),
            ],
            Isolation::Sidecar => vec![
                (
                    has_image,
                    "an image",
                    "a session has its pod's, which the orchestrator's --session-image names",
                ),
                (
                    has_limits,
                    LIMITS,
                    "a session has its pod's. Set them in the orchestrator's --pod-template",
                ),
            ],
            _ => Vec::new(),
        };
        match needs.into_iter().find(|(is_needed, ..)| *is_needed) {
            Some((_, what, why)) => Err(ControlError::invalid(format!(
                "the pool {} has the isolation {}, so its environments cannot have {what}: {why}",
                pool.name, pool.isolation
            ))),
            None => Ok(pool),
        }
    }

    /// All but the environment's credentials, the App's tokens and the session's branch.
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
            model: logins.model.clone().map(|(_, login)| login),
            model_prices: self.config.model_prices.clone(),
            allow_model_fetch: spec.allow_model_fetch,
            ..Policy::default()
        })
    }

    /// The hosts that the probes of this pool's images found, and of those that serve every pool.
    pub(crate) async fn registries(&self, pool: &PoolId) -> Result<Vec<Host>> {
        let mut images = self.store.images().await?;
        images.retain(|image| image.pool_id.as_ref().is_none_or(|own| own == pool));
        let mut hosts: Vec<_> = images
            .into_iter()
            .flat_map(|image| image.content.registries)
            .flat_map(|r| r.hosts)
            .collect();
        hosts.sort();
        hosts.dedup();
        Ok(hosts)
    }
}
