//! Stored model keys. A user and the team each have at most one for each provider.

use berth_protocol::UserId;
use berth_protocol::account::{ModelKey, ModelLogin, ModelScope};
use berth_protocol::egress::Policy;
use berth_protocol::environment::AgentKind;
use berth_protocol::lease::Plan;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::choice::{self, Wanted};
use crate::Control;
use crate::identity::Logins;
use crate::infra::error::Result;

/// What is sealed in a row of `connections`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredKey {
    pub(crate) login: ModelLogin,
    /// Of the keys that suit a session equally, the one that was preferred last serves it.
    pub(crate) preferred_at: Option<Timestamp>,
}

/// A key that a user's sessions can use.
pub(crate) struct ConnectedKey {
    pub(crate) scope: ModelScope,
    pub(crate) stored: StoredKey,
}

impl Logins {
    /// The keys of one scope, without their secrets.
    pub(crate) fn model_keys(&self, scope: ModelScope) -> Vec<ModelKey> {
        let keys = self.models.iter().filter(|key| key.scope == scope).map(|key| &key.stored);
        let latest = keys.clone().filter_map(|key| key.preferred_at).max();
        let describe = |StoredKey { login, preferred_at }: StoredKey| ModelKey {
            scope,
            provider: login.provider(),
            url: login.base_url(),
            base_url: login.base_url,
            bedrock: login.bedrock,
            vertex: login.vertex,
            has_key: login.key.is_some(),
            header: login.header,
            prefix: login.prefix,
            header_names: login
                .headers
                .into_keys()
                .chain(login.secret_headers.into_keys())
                .collect(),
            model: login.model,
            context_tokens: login.context_tokens,
            free: login.free == Some(true),
            preferred: latest.is_some() && preferred_at == latest,
        };
        keys.cloned().map(describe).collect()
    }

    /// The login that serves a session, if it is still connected.
    pub(crate) fn model_for(&self, plan: &Plan) -> Option<&ModelLogin> {
        match plan.provider {
            Some(provider) => choice::of_provider(&self.models, provider),
            None if plan.agent == AgentKind::Claude => self.model_for_claude(),
            None => None,
        }
    }

    /// The login that Claude Code gets when a session names no provider and no model.
    pub(crate) fn model_for_claude(&self) -> Option<&ModelLogin> {
        let wanted = Wanted { agent: AgentKind::Claude, provider: None, model: None };
        choice::of_provider(&self.models, choice::choose(&wanted, &self.models).ok()?.provider)
    }
}

impl Control {
    /// Fixes a new session's provider and model. Fails if no connected key can serve its agent.
    pub(crate) async fn choose_model(&self, user: &UserId, plan: &mut Plan) -> Result<()> {
        let own = plan.custom_agent.as_ref().and_then(|agent| agent.provider);
        let provider = plan.provider.or(own);
        // A custom agent without a provider brings its own model.
        let needs_none = !plan.agent.has_model() || matches!(plan.agent, AgentKind::Custom(_));
        if provider.is_none() && needs_none {
            return Ok(());
        }
        let wanted = Wanted { agent: plan.agent, provider, model: plan.model.as_deref() };
        let choice = choice::choose(&wanted, &self.store.logins(user).await?.models)?;
        (plan.provider, plan.model) = (Some(choice.provider), choice.model);
        Ok(())
    }

    /// Gives a session's policy its model, in the form that a proxy can send, and the prices.
    pub(crate) async fn add_model(
        &self,
        plan: &Plan,
        logins: &Logins,
        policy: &mut Policy,
    ) -> Result<()> {
        policy.model = None;
        let Some(login) = logins.model_for(plan) else {
            policy.notices.extend(plan.provider.map(|provider| {
                format!(
                    "the session has no model, because the key for {provider} was removed. Store \
                     one with: berth model connect --provider {provider}"
                )
            }));
            return Ok(());
        };
        let (login, renew_in) = match self.sendable_login(login).await {
            Ok(sendable) => sendable,
            Err(failure) => {
                policy.notices.push(format!("the model cannot be used: {failure}"));
                (ModelLogin { key: None, ..login.clone() }, Some(super::tokens::RETRY_SECS))
            }
        };
        policy.renew_in_secs = policy.renew_in_secs.into_iter().chain(renew_in).min();
        policy.model = Some(login);
        policy.model_prices = self.operator_prices().await?;
        Ok(())
    }
}
