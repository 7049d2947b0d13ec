//! Decides which provider and model serve a new session. Nothing here does I/O.

use std::cmp::Reverse;

use berth_protocol::account::{ModelLogin, ModelScope};
use berth_protocol::environment::AgentKind;
use berth_protocol::model::Provider;
use berth_protocol::{AtField, ErrorCode, Invalid};

use super::ConnectedKey;
use crate::infra::error::{ControlError, Result};

/// What a request for a session says.
pub(super) struct Wanted<'a> {
    pub(super) agent: AgentKind,
    pub(super) provider: Option<Provider>,
    pub(super) model: Option<&'a str>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Choice {
    pub(super) provider: Provider,
    pub(super) model: Option<String>,
}

/// Who made a model, as far as its name shows.
#[derive(Clone, Copy, PartialEq)]
enum Maker {
    Anthropic,
    OpenAi,
    Google,
}

impl Maker {
    fn of(model: &str) -> Option<Self> {
        let name = model.to_lowercase();
        let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
        if has(&["claude", "sonnet", "opus", "haiku", "fable", "mythos"]) {
            Some(Self::Anthropic)
        } else if has(&["gemini"]) {
            Some(Self::Google)
        } else {
            let is_o_series = ["o1", "o3", "o4"].contains(&name.split('-').next()?);
            (is_o_series || has(&["gpt-", "codex"]) && !has(&["gpt-oss"])).then_some(Self::OpenAi)
        }
    }

    /// The makers whose models an agent can use at a provider.
    fn at(provider: Provider, agent: AgentKind) -> &'static [Self] {
        match (provider, agent) {
            (Provider::Anthropic | Provider::Bedrock, _) | (_, AgentKind::Claude) => {
                &[Self::Anthropic]
            }
            (Provider::OpenAi, _) | (_, AgentKind::Codex) => &[Self::OpenAi],
            (Provider::Google, _) | (_, AgentKind::Gemini) => &[Self::Google],
            (Provider::Vertex, _) => &[Self::Anthropic, Self::Google],
            (Provider::Foundry, _) => &[Self::Anthropic, Self::OpenAi],
        }
    }
}

/// The providers that an agent can use, the usual one first.
fn providers_of(agent: AgentKind) -> &'static [Provider] {
    use Provider::*;
    match agent {
        AgentKind::Claude => &[Anthropic, Bedrock, Vertex, Foundry],
        AgentKind::Codex => &[OpenAi, Foundry],
        AgentKind::Gemini => &[Google, Vertex],
        AgentKind::OpenCode => &[Anthropic, OpenAi, Google, Foundry],
        AgentKind::Custom(_) => &Provider::ALL,
        AgentKind::Shell => &[],
    }
}

/// How well a key suits a model. The best comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Likely,
    Possible,
    Impossible,
}

fn fit(agent: AgentKind, login: &ModelLogin, model: Option<&str>) -> Fit {
    let Some(model) = model.filter(|name| !matches!(*name, "default" | "auto")) else {
        return Fit::Likely;
    };
    let provider = login.provider();
    let is_for_bedrock = model.starts_with("arn:") || model.contains("anthropic.claude");
    let is_served = match Maker::of(model) {
        _ if is_for_bedrock => provider == Provider::Bedrock,
        Some(Maker::Anthropic) if model.contains('@') => provider == Provider::Vertex,
        Some(maker) => Maker::at(provider, agent).contains(&maker),
        // A gateway has models of its own, and a Foundry deployment can have any name.
        None if login.is_gateway() || login.model.as_deref() == Some(model) => true,
        None => return Fit::Possible,
    };
    match is_served {
        true => Fit::Likely,
        false if login.is_gateway() => Fit::Possible,
        false => Fit::Impossible,
    }
}

/// A provider's login: the user's own, or else the team's.
pub(super) fn of_provider(keys: &[ConnectedKey], provider: Provider) -> Option<&ModelLogin> {
    key_of(keys, provider).map(|key| &key.stored.login)
}

fn key_of(keys: &[ConnectedKey], provider: Provider) -> Option<&ConnectedKey> {
    let keys = keys.iter().filter(|key| key.stored.login.provider() == provider);
    keys.min_by_key(|key| key.scope == ModelScope::Org)
}

fn names(providers: &[Provider]) -> String {
    let names = Vec::from_iter(providers.iter().map(|provider| provider.as_str()));
    match names.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} or {last}", rest.join(", ")),
        _ => names.concat(),
    }
}

/// Fails if the agent cannot use the provider, whichever keys are connected.
pub(crate) fn check_pair(agent: AgentKind, provider: Provider) -> Result<(), Invalid> {
    let advice = match providers_of(agent) {
        usable if usable.contains(&provider) => return Ok(()),
        [] => "It has no model".into(),
        usable => format!("It can use {}", names(usable)),
    };
    let message = format!("the {agent} agent cannot use the provider {provider}. {advice}");
    Err(Invalid::new(message).at("provider"))
}

fn unsupported(message: String) -> ControlError {
    ControlError::new(ErrorCode::ModelUnsupported, message)
}

/// Of the keys that can serve the session, takes the one that suits its model best. Then a user's
/// own comes before the team's, and then the preferred one before the agent's usual one.
pub(super) fn choose(wanted: &Wanted, keys: &[ConnectedKey]) -> Result<Choice> {
    let Wanted { agent, provider, mut model } = *wanted;
    let mut providers = match provider {
        Some(provider) => {
            check_pair(agent, provider)
                .map_err(|why| unsupported(why.to_string()).at("provider"))?;
            vec![provider]
        }
        None => providers_of(agent).to_vec(),
    };
    // OpenCode writes PROVIDER/MODEL. So do some gateways, for which the prefix must stay.
    if let Some((prefix, name)) = model.and_then(|model| model.split_once('/'))
        && let Ok(named) = prefix.parse::<Provider>()
        && agent == AgentKind::OpenCode
        && providers.contains(&named)
        && of_provider(keys, named).is_some_and(|login| !login.is_gateway())
    {
        (providers, model) = (vec![named], Some(name));
    }
    let rank = |key: &&ConnectedKey| {
        let fit = fit(agent, &key.stored.login, model);
        (fit, key.scope == ModelScope::Org, Reverse(key.stored.preferred_at))
    };
    let connected = providers.iter().filter_map(|provider| key_of(keys, *provider));
    let Some(key) = connected.min_by_key(rank) else {
        let flag = match providers.first() {
            None | Some(Provider::Anthropic) => String::new(),
            Some(provider) => format!(" --provider {provider}"),
        };
        return Err(ControlError::new(
            ErrorCode::ModelKeyMissing,
            format!(
                "the {agent} agent needs a model key for {}. Store one with `berth model \
                 connect{flag}`, or run commands with `--agent shell`",
                names(&providers)
            ),
        ));
    };
    let (login, provider) = (&key.stored.login, key.stored.login.provider());
    if let Some(model) = model.filter(|_| fit(agent, login, model) == Fit::Impossible) {
        return Err(unsupported(format!(
            "the {agent} agent cannot use the model {model} through {provider}. Choose another \
             model or agent, or connect a provider that has it with `berth model connect`"
        ))
        .at("model"));
    }
    let default =
        login.model.as_deref().filter(|it| fit(agent, login, Some(*it)) != Fit::Impossible);
    let model = model.or(default).map(str::to_owned);
    let needs_a_name = match agent {
        AgentKind::OpenCode => {
            provider == Provider::Foundry || provider == Provider::OpenAi && login.is_gateway()
        }
        // For its default models, Codex sends items that llama.cpp refuses.
        AgentKind::Codex => login.endpoint().base_url != login.base_url(),
        _ => false,
    };
    if model.is_none() && needs_a_name {
        return Err(unsupported(format!(
            "the {agent} agent does not know which models {} has. Name one with --model",
            login.base_url()
        ))
        .at("model"));
    }
    Ok(Choice { provider, model })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The provider and the model, or the error's code. `line` is `AGENT [PROVIDER] [=MODEL]`.
    fn chosen(logins: &Value, line: &str) -> String {
        let key = |login: &Value| {
            let mut login = login.clone();
            let mut take = |name: &str| login.as_object_mut().unwrap().remove(name);
            let scope = take("org").map_or(ModelScope::User, |_| ModelScope::Org);
            let stored = json!({"preferred_at": take("preferred_at"), "login": login});
            ConnectedKey { scope, stored: serde_json::from_value(stored).unwrap() }
        };
        let keys = Vec::from_iter(logins.as_array().unwrap().iter().map(key));
        let (words, model) = line.split_once(" =").map_or((line, None), |(a, b)| (a, Some(b)));
        let mut words = words.split(' ');
        let agent = words.next().unwrap().parse().unwrap();
        let provider = words.next().map(|word| word.parse().unwrap());
        match choose(&Wanted { agent, provider, model }, &keys) {
            Ok(it) => format!("{} {}", it.provider, it.model.unwrap_or_default()).trim().into(),
            Err(error) => error.code.as_str().into(),
        }
    }

    #[test]
    fn the_agent_and_the_model_choose_the_provider() {
        let keys = json!([
            {"provider": "anthropic"},
            {"provider": "openai", "base_url": "http://localhost:8080", "model": "qwen3"},
            {"bedrock": {"region": "us-east-1"}},
            {"vertex": {"project": "p"}, "model": "claude-sonnet-4-6"},
        ]);
        for (line, expected) in [
            ("claude", "anthropic"),
            ("claude =default", "anthropic default"),
            ("claude =us.anthropic.claude-opus", "bedrock us.anthropic.claude-opus"),
            ("claude =claude-opus@20250514", "vertex claude-opus@20250514"),
            ("claude vertex", "vertex claude-sonnet-4-6"),
            ("claude =gpt-5", "model_unsupported"),
            ("claude openai", "model_unsupported"),
            ("claude foundry", "model_key_missing"),
            ("codex", "openai qwen3"),
            ("gemini", "vertex"),
            ("gemini =claude-opus", "model_unsupported"),
            ("opencode", "anthropic"),
            ("opencode =llama3", "openai llama3"),
            ("opencode =anthropic/claude-opus", "anthropic claude-opus"),
            ("opencode =openai/gpt-5", "openai openai/gpt-5"),
            ("shell openai", "model_unsupported"),
            ("mine bedrock", "bedrock"),
        ] {
            assert_eq!(chosen(&keys, line), expected, "{line}");
        }
        let unnamed = json!([{"provider": "openai", "base_url": "https://llm.test"}]);
        assert_eq!(chosen(&unnamed, "opencode"), "model_unsupported");
        assert_eq!(chosen(&unnamed, "codex"), "openai");
        let local = json!([{"provider": "openai", "base_url": "http://localhost:8080"}]);
        assert_eq!(chosen(&local, "codex"), "model_unsupported");
        assert_eq!(chosen(&unnamed, "claude"), "model_key_missing");
    }

    #[test]
    fn a_users_own_key_comes_first_and_then_the_preferred_one() {
        let bedrock = json!({"bedrock": {"region": "a"}, "preferred_at": "2026-01-01T00:00:00Z"});
        let later = json!({"preferred_at": "2026-02-01T00:00:00Z"});
        let teams = json!({"org": true, "preferred_at": "2026-02-01T00:00:00Z"});
        assert_eq!(chosen(&json!([{}, bedrock]), "claude"), "bedrock");
        assert_eq!(chosen(&json!([later, bedrock]), "claude"), "anthropic");
        assert_eq!(chosen(&json!([teams, bedrock]), "claude"), "bedrock");
    }
}
