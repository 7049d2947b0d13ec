//! Tries a model key before it is stored.
//!
//! The check sends an empty request to the route that inference uses, through a proxy like a
//! session's. That costs nothing, and a server checks the key before it finds the request empty. A
//! list of models would prove less: llama.cpp serves it with any key.
//!
//! Only a plain refusal counts. A server that is down, or that only the runners can reach, must
//! still be connectable.

use std::sync::Arc;
use std::time::Duration;

use berth_protocol::account::ModelLogin;
use berth_protocol::egress::Policy;
use berth_protocol::model::Provider;
use berth_proxy::{Limits, Phase, Proxy};
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};

use super::tokens::TokenError;
use crate::Control;
use crate::infra::error::{ControlError, Result};

const TIMEOUT: Duration = Duration::from_secs(10);

/// What a check has shown. Each text says what is wrong, and what to do.
#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Works,
    Unsure(String),
    Refused(String),
}

/// The routes to try, in order, until one exists. They are below the base URL.
fn probes(login: &ModelLogin) -> Vec<String> {
    let model = login.model.as_deref();
    match login.provider() {
        Provider::Anthropic => vec!["/v1/messages".into()],
        Provider::OpenAi => vec!["/chat/completions".into(), "/responses".into()],
        Provider::Google => vec!["/v1beta/models".into()],
        Provider::Bedrock => {
            let model = model.filter(|it| it.contains("anthropic.") || it.starts_with("arn:"));
            let model = model.unwrap_or("global.anthropic.claude-sonnet-4-6");
            vec![format!("/model/{}/invoke", model.replace(':', "%3A").replace('/', "%2F"))]
        }
        Provider::Vertex => {
            vec!["/v1/publishers/google/models/gemini-2.5-flash:generateContent".into()]
        }
        Provider::Foundry => vec!["/anthropic/v1/messages".into(), "/openai/v1/responses".into()],
    }
}

/// The server's own words for an error, on one line.
fn complaint(body: &[u8]) -> String {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let places = ["/error/message", "/message", "/Message", "/error", "/detail"];
    let text = places.iter().find_map(|place| json.pointer(place)?.as_str());
    let text = text.or_else(|| std::str::from_utf8(body).ok()?.strip_prefix("berth: "));
    let words = Vec::from_iter(text.unwrap_or_default().split_whitespace()).join(" ");
    words.trim_end_matches('.').chars().filter(|c| !c.is_control()).take(300).collect()
}

fn judge(login: &ModelLogin, status: u16, body: &[u8]) -> Verdict {
    let (url, provider, said) = (login.base_url(), login.provider(), complaint(body));
    let answer =
        format!("{url} answered {status}{}{said}", if said.is_empty() { "" } else { ": " });
    let says = |words: &[&str]| words.iter().any(|word| said.to_lowercase().contains(word));
    let is_refusal = match (provider, status) {
        // The key is good, but may not be for the model that was tried.
        (Provider::Bedrock, 403) => {
            !says(&["perform: bedrock:invoke", "to the model", "model access"])
        }
        (Provider::Google, 400) => says(&["api key"]),
        (Provider::Google | Provider::Vertex, 403) => true,
        (_, status) => status == 401 || status == 403 && says(&["key", "token", "auth"]),
    };
    match status {
        _ if is_refusal && login.key.is_none() => {
            Verdict::Refused(format!("{answer}. The server needs a key"))
        }
        _ if is_refusal => Verdict::Refused(format!(
            "{answer}. Check that the key is complete, has not expired, and is for {provider}"
        )),
        // llama.cpp answers 500 to an empty request for the Messages API.
        500 if says(&["required"]) => Verdict::Works,
        200..300 if serde_json::from_slice::<Value>(body).is_ok() => Verdict::Works,
        400 | 422 => Verdict::Works,
        404 if says(&["model", "deployment"]) => Verdict::Works,
        200..400 | 404 | 405 => {
            Verdict::Unsure(format!("{answer}, which is not {provider}'s API. Check the base URL"))
        }
        // Until then llama.cpp checks no key, and lists no model.
        503 if says(&["loading"]) => {
            Verdict::Unsure(format!("{answer}. Connect it again once the model has loaded"))
        }
        502 if body.starts_with(b"berth: ") => Verdict::Unsure(said),
        _ => Verdict::Unsure(answer),
    }
}

impl Control {
    /// Tries the login, and completes it from the server's list of models. With `learn_context`,
    /// the size of the context that the server reports replaces the stored one.
    pub(super) async fn try_model_key(
        &self,
        login: &mut ModelLogin,
        learn_context: bool,
    ) -> Result<Verdict> {
        let sendable = match self.sendable_login(login).await {
            Ok((sendable, _)) => sendable,
            Err(TokenError::Refused(why)) => return Ok(Verdict::Refused(why)),
            Err(TokenError::Unavailable(why)) => return Ok(Verdict::Unsure(why)),
        };
        let policy = Policy { model: Some(sendable.clone()), ..Policy::default() };
        let policy = watch::Sender::new(Some(Arc::new(policy)));
        let (audit, _decisions) = mpsc::channel(16);
        let upstream = self.config.upstream.clone();
        let proxy =
            Proxy::new(upstream, Phase::Agent, Limits::default(), policy.subscribe(), audit)
                .map_err(|error| ControlError::internal("start a proxy", &error))?;
        let (base, url) = (login.endpoint().base_url, login.base_url());
        let check = async {
            let mut verdict = Verdict::Works;
            for route in probes(&sendable) {
                let empty = (!route.ends_with("/models")).then(|| json!({}));
                let (status, body) =
                    match proxy.call(&format!("{base}{route}"), empty.as_ref()).await {
                        Ok(response) => response,
                        Err(denial) if url.starts_with("http:") => {
                            return Verdict::Refused(denial.to_string());
                        }
                        Err(denial) => return Verdict::Unsure(denial.to_string()),
                    };
                verdict = judge(&sendable, status, &body);
                if status != 404 {
                    break;
                }
            }
            if login.provider() == Provider::OpenAi
                && login.is_gateway()
                && let Ok((200, list)) = proxy.call(&format!("{base}/models"), None).await
            {
                learn_from_list(login, &list, learn_context);
            }
            verdict
        };
        let timed_out = |_| Verdict::Unsure(format!("{url} did not answer in time"));
        Ok(tokio::time::timeout(TIMEOUT, check).await.unwrap_or_else(timed_out))
    }
}

/// A server's only model becomes the default.
fn learn_from_list(login: &mut ModelLogin, list: &[u8], learn_context: bool) {
    let list: Value = serde_json::from_slice(list).unwrap_or_default();
    let models = list["data"].as_array().map_or(&[][..], Vec::as_slice);
    if let (None, [only]) = (&login.model, models) {
        login.model = only["id"].as_str().filter(|id| crate::sessions::is_word(id)).map(Into::into);
    }
    let name = login.model.as_deref();
    let listed = models.iter().find(|model| name.is_some() && model["id"].as_str() == name);
    // llama.cpp's field, vLLM's, and that of most gateways.
    let places = ["/meta/n_ctx", "/max_model_len", "/context_length"];
    let tokens = places.iter().find_map(|place| listed?.pointer(place)?.as_u64());
    let tokens = tokens.and_then(|tokens| u32::try_from(tokens).ok());
    if learn_context {
        login.context_tokens = tokens.filter(|tokens| *tokens > 0).or(login.context_tokens);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_local_servers_only_model_and_its_context_are_learnt() {
        let list =
            br#"{"data": [{"id": "smol.gguf", "meta": {"n_ctx": 2048, "n_ctx_train": 8192}}]}"#;
        for (model, learn_context, expected) in [
            (None, true, ("smol.gguf", 2048)),
            (None, false, ("smol.gguf", 5)),
            (Some("other".to_owned()), true, ("other", 5)),
        ] {
            let mut login = ModelLogin { model, context_tokens: Some(5), ..Default::default() };
            learn_from_list(&mut login, list, learn_context);
            assert_eq!((login.model.as_deref().unwrap(), login.context_tokens.unwrap()), expected);
        }
    }

    #[test]
    fn only_a_plain_refusal_keeps_a_key_from_being_stored() {
        for (provider, status, message, expected) in [
            ("openai", 401, "Invalid API Key", "refused"),
            ("openai", 400, "'messages' is required", "works"),
            ("openai", 404, "File Not Found", "unsure"),
            ("openai", 403, "Country, region, or territory not supported", "unsure"),
            ("openai", 429, "You exceeded your current quota", "unsure"),
            ("anthropic", 500, "'messages' is required", "works"),
            ("anthropic", 503, "Overloaded", "unsure"),
            ("google", 400, "API key not valid. Please pass a valid API key.", "refused"),
            ("vertex", 403, "Vertex AI API has not been used in project p", "refused"),
            ("bedrock", 403, "The security token included in the request is invalid.", "refused"),
            ("bedrock", 403, "User: a is not authorized to perform: bedrock:InvokeModel", "unsure"),
            ("foundry", 404, "The API deployment for this resource does not exist.", "works"),
        ] {
            let login = serde_json::from_value(json!({"provider": provider, "key": "k"})).unwrap();
            let body = json!({"error": {"message": message}}).to_string();
            let (kind, text) = match judge(&login, status, body.as_bytes()) {
                Verdict::Works => ("works", message.into()),
                Verdict::Unsure(text) => ("unsure", text),
                Verdict::Refused(text) => ("refused", text),
            };
            assert!(kind == expected && text.contains(&message[..10]), "{kind}: {text}");
        }
    }
}
