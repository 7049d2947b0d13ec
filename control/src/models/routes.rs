//! The routes that store and remove model keys. A new key keeps the settings of the one that it
//! replaces.

use axum::http::{HeaderMap, HeaderValue, StatusCode};
use berth_protocol::account::{
    KEY_WARNING_HEADER, ModelKeyOptions, ModelLogin, ModelScope, User, Vertex,
};
use berth_protocol::egress::PLACEHOLDER;
use berth_protocol::model::Provider;
use berth_protocol::{AtField, ErrorCode, Invalid, Secret};
use jiff::Timestamp;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::StoredKey;
use super::check::Verdict;
use super::tokens::ServiceAccount;
use crate::Control;
use crate::identity::access::{Action, Resource, check};
use crate::identity::{Service, audit};
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path, Query};
use crate::infra::http::updates::{MAX_ATTEMPTS, too_many_writers};
use crate::infra::http::{App, Routes};

/// Agents' instructions and tools alone take up to this many tokens.
const MIN_CONTEXT_TOKENS: u32 = 16_000;

/// How the keys of providers' own APIs start.
const KEY_PREFIXES: [(&str, Provider); 5] = [
    ("sk-ant-", Provider::Anthropic),
    ("sk-proj-", Provider::OpenAi),
    ("sk-svcacct-", Provider::OpenAi),
    ("AIza", Provider::Google),
    ("ABSK", Provider::Bedrock),
];

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(connect_model, disconnect_model))
}

/// Stores the caller's key for a provider, or as an owner the fallback for everyone. The provider's
/// stored settings stay unless others are given. None of them is carried over to another host.
///
/// A key that the provider refuses is not stored. If the check shows some other problem, the
/// response header `berth-warning` describes it.
#[utoipa::path(
    put,
    path = "/v1/connections/model/{scope}",
    params(ModelKeyOptions),
    responses((status = NO_CONTENT)),
)]
async fn connect_model(
    control: App,
    Caller(user): Caller,
    Path(scope): Path<ModelScope>,
    Query(options): Query<ModelKeyOptions>,
    Json(mut given): Json<ModelLogin>,
) -> Result<(StatusCode, HeaderMap)> {
    check_scope(&user, scope)?;
    let names_provider = given.provider.is_some();
    let keys = control.store.logins(&user.user_id).await?.model_keys(scope);
    let provider = given.provider_among(&keys, options.replace);
    given.provider = Some(provider);
    for _ in 0..MAX_ATTEMPTS {
        let service = Service::Model(scope, provider);
        let stored = control.store.stored_login::<StoredKey>(&user.user_id, service).await?;
        let old = stored.login.as_ref().map(|key| &key.login);
        let url = old.map(ModelLogin::base_url).unwrap_or_default();
        if options.expected_url.as_ref().is_some_and(|expected| *expected != url) {
            return Err(ControlError::new(
                ErrorCode::VersionConflict,
                "the stored key was removed or given another address after you read it, so \
                 nothing was saved. Check where the key would go, and try again",
            ));
        }
        let mut login = revised(given.clone(), old, &options)?;
        if login.uses_host_role() || login.free == Some(true) {
            check(&user, Action::Change, Resource::ModelCosts)?;
        }
        audit::set_detail(serde_json::json!({"url": login.base_url()}));
        let mut warnings = Vec::new();
        if !options.no_verify {
            match control.try_model_key(&mut login, given.context_tokens.is_none()).await? {
                Verdict::Works => {}
                Verdict::Unsure(why) => warnings.push(format!("the key may not work: {why}")),
                Verdict::Refused(why) => {
                    let message = format!("nothing was stored: {why}");
                    return Err(ControlError::new(ErrorCode::ModelKeyInvalid, message).at("key"));
                }
            }
        }
        if let Some(tokens) = login.context_tokens.filter(|tokens| *tokens < MIN_CONTEXT_TOKENS) {
            warnings.push(format!(
                "the model's context has {tokens} tokens, which an agent's own prompt may fill. \
                 Give it at least 32,000"
            ));
        }
        warnings.extend(control.price_warning(&login).await?);
        // A request that names no provider means "use this key".
        let is_preferred = options.prefer || !names_provider && (old.is_none() || options.replace);
        let earlier = stored.login.as_ref().and_then(|key| key.preferred_at);
        let key = StoredKey { login, preferred_at: is_preferred.then(Timestamp::now).or(earlier) };
        if control.store.replace_login(stored, &key).await? {
            return Ok((StatusCode::NO_CONTENT, warning_header(&warnings.join(". Also, "))));
        }
    }
    Err(too_many_writers())
}

fn warning_header(text: &str) -> HeaderMap {
    let text = text.replace(|c: char| !(' '..='~').contains(&c), "?");
    let mut headers = HeaderMap::new();
    if let Some(value) = HeaderValue::from_str(&text).ok().filter(|value| !value.is_empty()) {
        headers.insert(KEY_WARNING_HEADER, value);
    }
    headers
}

/// Validates `given` as a first login or as a replacement for `old`, and returns the one to store.
fn revised(
    mut given: ModelLogin,
    old: Option<&ModelLogin>,
    options: &ModelKeyOptions,
) -> Result<ModelLogin, Invalid> {
    let invalid = |field: &str, message: &str| Err(Invalid::new(message).at(field));
    let provider = given.provider();
    if options.keep_key {
        match old.filter(|old| given.stays_at(old) && given.key.is_none() && !options.replace) {
            Some(old) => given.key = old.key.clone().filter(|_| !given.uses_host_role()),
            None => return invalid("key", "there is no stored key for this address. Give the key"),
        }
    }
    if provider == Provider::Vertex && given.key.is_some() {
        let account = ServiceAccount::parse(given.key.as_ref()).at("key")?;
        let vertex = given.vertex.get_or_insert_with(Vertex::default);
        // A new service account may be in another project, unless the project was chosen.
        let was_chosen = old.filter(|_| !options.replace).is_some_and(|old| {
            let own = ServiceAccount::parse(old.key.as_ref()).ok().and_then(|it| it.project_id);
            old.vertex.as_ref().is_some_and(|vertex| vertex.project != own)
        });
        vertex.project = vertex.project.take().or(account.project_id.filter(|_| !was_chosen));
    }
    let mut login = match old.filter(|_| !options.replace) {
        Some(old) => given.over(old.clone()),
        None => given,
    };
    login.model = login.model.map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
    login.context_tokens = login.context_tokens.filter(|tokens| *tokens > 0);
    // The proxy sends a token in place of a service account's key.
    let key = match provider {
        Provider::Vertex => Some(Secret::new(PLACEHOLDER)),
        _ => login.key.clone(),
    };
    berth_proxy::check_model_login(&ModelLogin { key, ..login.clone() })?;

    let text = login.key.as_ref().map_or("", Secret::expose);
    let maker = KEY_PREFIXES.into_iter().find(|(prefix, _)| text.starts_with(prefix));
    let has_access_key = login.bedrock.as_ref().is_some_and(|it| it.access_key_id.is_some());
    match maker.map(|(_, maker)| maker) {
        // Trying it would show one provider's key to another.
        Some(maker) if maker != provider && !login.is_gateway() => invalid(
            "key",
            &format!(
                "this looks like a key for {maker}, and not for {provider}. Choose that provider"
            ),
        ),
        _ if login.uses_host_role() && (login.key.is_some() || has_access_key) => {
            invalid("bedrock", "give either the host's role or a key, and not both")
        }
        _ if login.key.is_none()
            && (has_access_key || !login.is_gateway() && !login.uses_host_role()) =>
        {
            invalid("key", "only a gateway or a local server can be used without a key")
        }
        _ if login.free == Some(true) && !login.is_gateway() => {
            invalid("free", "only the models of a gateway or a local server can be free")
        }
        _ if login.context_tokens.is_some() && login.model.is_none() => {
            invalid("context_tokens", "the size of a context needs a default model. Name one")
        }
        _ if login.model.as_deref().is_some_and(|it| !crate::sessions::is_word(it)) => {
            invalid("model", "that is not the name of a model")
        }
        _ => Ok(login),
    }
}

impl Control {
    async fn price_warning(&self, login: &ModelLogin) -> Result<Option<String>> {
        let prices = self.operator_prices().await?;
        let is_free = login.free == Some(true);
        let model = login.model.as_deref().filter(|_| !is_free && login.is_gateway());
        Ok(model.filter(|model| !berth_proxy::has_known_price(model, &prices)).map(|model| {
            format!(
                "{model} has no known price, so budgets count it at $15 and $75 for a million \
                 tokens in and out. An owner can set its price, or connect the server as free"
            )
        }))
    }
}

#[derive(Deserialize, IntoParams)]
struct ProviderQuery {
    /// It may be left out if the scope has only one key.
    provider: Option<Provider>,
}

/// Removes a model key.
#[utoipa::path(
    delete,
    path = "/v1/connections/model/{scope}",
    params(ProviderQuery),
    responses((status = NO_CONTENT)),
)]
async fn disconnect_model(
    control: App,
    Caller(user): Caller,
    Path(scope): Path<ModelScope>,
    Query(ProviderQuery { provider }): Query<ProviderQuery>,
) -> Result<StatusCode> {
    check_scope(&user, scope)?;
    let keys = control.store.logins(&user.user_id).await?.model_keys(scope);
    let provider = match (provider, &keys[..]) {
        (Some(provider), _) => provider,
        (None, []) => Provider::Anthropic,
        (None, [only]) => only.provider,
        (None, _) => {
            let names = Vec::from_iter(keys.iter().map(|key| key.provider.as_str())).join(", ");
            let message = format!("there are keys for {names}. Name one with --provider");
            return Err(ControlError::invalid(message).at("provider"));
        }
    };
    if !control.store.remove_login(&user.user_id, Service::Model(scope, provider)).await? {
        let message = "no such model key is stored, so there is nothing to remove";
        return Err(ControlError::new(ErrorCode::ConnectionNotFound, message));
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Only an owner may touch the organisation's keys.
fn check_scope(user: &User, scope: ModelScope) -> Result<()> {
    match scope {
        ModelScope::Org => check(user, Action::Change, Resource::OrgModelKey),
        ModelScope::User => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_stored_key_goes_to_no_other_host_and_a_wrong_one_goes_nowhere() {
        let login = |value: Value| serde_json::from_value::<ModelLogin>(value).unwrap();
        let old = login(json!({"provider": "openai", "base_url": "https://llm.test", "key": "k"}));
        let revise = |mut given: Value, old: Option<&ModelLogin>, keep_key| {
            given["provider"] = "openai".into();
            let options = ModelKeyOptions { keep_key, ..Default::default() };
            let revised = revised(login(given), old, &options);
            revised.map(|it| it.key).map_err(|error| error.field().unwrap().to_owned())
        };
        let kept = Ok(Some(Secret::new("k")));
        assert_eq!(revise(json!({"model": "m"}), Some(&old), true), kept);
        assert_eq!(
            revise(json!({"base_url": "http://llm.test"}), Some(&old), true),
            Err("key".into())
        );
        assert_eq!(revise(json!({"base_url": "http://localhost:8080"}), None, false), Ok(None));
        for (given, field) in [
            (json!({}), "key"),
            (json!({"key": "sk-ant-api03-abc"}), "key"),
            (json!({"key": "k", "free": true}), "free"),
            (json!({"key": "k", "model": "-x"}), "model"),
            (json!({"key": "k", "bedrock": {"region": "us-east-1"}}), "bedrock"),
        ] {
            assert_eq!(revise(given, None, false), Err(field.into()));
        }
    }
}
