use std::io::{Read, Write};

use berth_protocol::model::Api;
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use serde_json::{Value, json};

use super::Call;
use crate::rules::Phase;
use crate::rules::tests::{added, check, rules};

#[test]
fn the_key_opens_only_the_agents_routes() {
    let policy = json!({"model": {"base_url": "https://llm.test/anthropic/", "key": "real"}});
    let agent = rules(policy.clone(), Phase::Agent);
    let messages = "POST https://llm.test/anthropic/v1/messages?beta=true";
    assert_eq!(added(check(&agent, messages, &[("x-api-key", "mine")])).unwrap(), "real");
    for line in [
        "POST https://llm.test/anthropic/v1/files",
        "POST https://llm.test/anthropic/v1/messages/batches",
        "POST https://llm.test/v1/messages",
    ] {
        assert_eq!(check(&agent, line, &[]).unwrap_err().rule, "model route");
    }
    assert!(check(&rules(policy, Phase::Setup), messages, &[]).is_err());
}

#[test]
fn a_subscription_token_is_neither_stored_nor_relayed() {
    for login in [
        json!({"key": "sk-ant-oat01-abc"}),
        json!({"key": "sk-ant-ort01-abc", "base_url": "https://api.anthropic.com",
                "header": "Authorization"}),
        json!({"key": "gateway",
                "secret_headers": {"Authorization": "Bearer sk-ant-oat01-abc"}}),
        json!({"key": "gateway", "headers": {"Authorization": "Bearer sk-ant-oat01-abc"}}),
    ] {
        let refusal =
            super::check_model_login(&serde_json::from_value(login.clone()).unwrap()).unwrap_err();
        assert!(
            refusal.to_string().contains("terms") && !refusal.to_string().contains("abc"),
            "{login}"
        );
        let stored = rules(json!({"model": login}), Phase::Agent);
        let denial = check(&stored, "POST https://api.anthropic.com/v1/messages", &[]).unwrap_err();
        assert_eq!(denial.rule, "subscription token");
    }
    super::check_model_login(&serde_json::from_value(json!({"key": "sk-ant-api03-abc"})).unwrap())
        .unwrap();
}

#[test]
fn a_bedrock_key_only_invokes_models() {
    let model =
        json!({"key": "secret", "bedrock": {"access_key_id": "AKID", "region": "eu-west-1"}});
    let agent = rules(json!({"model": model}), Phase::Agent);
    let signs = |path: &str| {
        let line = format!("POST https://bedrock-runtime.eu-west-1.amazonaws.com{path}");
        check(&agent, &line, &[])
            .is_ok_and(|permit| permit.add.is_empty() && permit.signing.is_some())
    };
    assert!(signs("/model/eu.anthropic.claude%3A0/invoke-with-response-stream"));
    assert!(signs(
        "/model/arn%3Aaws%3Abedrock%3Aeu-west-1%3A1%3Aapplication-inference-profile%2Fa/invoke"
    ));
    assert!(!signs("/model/amazon.nova-canvas-v1%3A0/invoke"));
    assert!(
        !["/async-invoke", "/model/m/converse", "/model/../invoke", "/v1/messages"]
            .into_iter()
            .any(signs)
    );
}

/// The header that carries the key, and the call, for a request below the provider's base URL.
fn call(login: Value, line: &str, allow_all: bool) -> Option<(String, Call)> {
    let mut login = login;
    login["key"] = "real".into();
    let parsed: berth_protocol::account::ModelLogin =
        serde_json::from_value(login.clone()).unwrap();
    let line = line.replacen(' ', &format!(" {}", parsed.endpoint().base_url), 1);
    let agent = rules(json!({"model": login, "allow_all": allow_all}), Phase::Agent);
    let permit = check(&agent, &line, &[]).ok()?;
    assert!(!permit.upgradable);
    let (name, value) = &permit.add[0];
    Some((format!("{name}: {}", value.to_str().unwrap()), permit.model?))
}

#[test]
fn each_provider_opens_its_own_routes_with_its_own_header() {
    let vertex = "/v1/projects/p/locations/global/publishers";
    let bearer = "authorization: Bearer real";
    for (login, header, billed, free, denied) in [
        (
            json!({"provider": "openai"}),
            bearer,
            vec!["/responses".into(), "/responses/compact".into(), "/chat/completions".to_owned()],
            "/responses/input_tokens".to_owned(),
            vec!["/completions".into(), "/batches".into(), "/responses/r/cancel".to_owned()],
        ),
        (
            json!({"provider": "google"}),
            "x-goog-api-key: real",
            vec!["/v1beta/models/gemini-2.5-pro:streamGenerateContent?alt=sse".into()],
            "/v1beta/models/m:countTokens".into(),
            vec![
                "/v1beta/models/m:batchGenerateContent".into(),
                "/v1beta/models/m%3AgenerateContent%3F:countTokens".into(),
                "/v1beta/cachedContents".into(),
                "/upload/v1beta/files".into(),
            ],
        ),
        (
            json!({"bedrock": {"region": "us-east-1"}}),
            bearer,
            vec!["/model/global.anthropic.claude/invoke".into()],
            "/model/anthropic.claude/count-tokens".into(),
            vec!["/model/anthropic.claude/invoke/x/count-tokens".into()],
        ),
        (
            json!({"vertex": {"project": "p"}}),
            bearer,
            vec![
                format!("{vertex}/anthropic/models/claude-sonnet-4-5@20250929:streamRawPredict"),
                "/v1beta1/publishers/google/models/gemini-2.5-pro:generateContent".into(),
            ],
            format!("{vertex}/anthropic/models/count-tokens:rawPredict"),
            vec![
                "/v1/projects/other/locations/global/publishers/google/models/m:generateContent"
                    .into(),
                format!("{vertex}/google/models/veo:predictLongRunning"),
                "/v1/projects/p/locations/global/customJobs".into(),
            ],
        ),
        (
            json!({"provider": "foundry", "base_url": "https://r.test"}),
            "api-key: real",
            vec!["/openai/v1/responses".into()],
            "/anthropic/v1/messages/count_tokens".into(),
            vec!["/openai/v1/files".into(), "/anthropic/v1/files".into()],
        ),
    ] {
        let post = |path: &String| call(login.clone(), &format!("POST {path}"), true);
        for path in &billed {
            let (sent, call) = post(path).unwrap();
            assert!(sent == header && call.bill.is_some(), "{path} {sent}");
            assert!(self::call(login.clone(), &format!("GET {path}"), true).is_none(), "{path}");
        }
        assert!(post(&free).unwrap().1.bill.is_none(), "{free}");
        denied.iter().for_each(|path| assert!(post(path).is_none(), "{path}"));
    }
}

#[test]
fn vertex_gets_the_project_and_none_of_the_querys_own_fields() {
    let line = "POST /v1beta1/publishers/google/models/m:generateContent?key=k&alt=sse&fields=a";
    let login = json!({"vertex": {"project": "p", "region": "us-east5"}});
    let (_, call) = call(login, line, false).unwrap();
    assert_eq!(call.server.to_string(), "us-east5-aiplatform.googleapis.com");
    assert_eq!(
        call.target,
        "/v1beta1/projects/p/locations/us-east5/publishers/google/models/m:generateContent?alt=sse"
    );
    assert!(call.bill.unwrap().is_regional);
}

#[test]
fn a_local_model_is_reached_only_by_its_name_in_the_sandbox() {
    let login = json!({"provider": "openai", "base_url": "http://gpu.test:8080"});
    let agent = rules(json!({"model": login, "allow_all": true}), Phase::Agent);
    let line = "POST https://model.berth.internal/v1/chat/completions";
    let permit = check(&agent, line, &[]).unwrap();
    let call = permit.model.unwrap();
    assert!(permit.add.is_empty() && !call.tls && call.server.to_string() == "gpu.test:8080");
    assert!(check(&agent, "POST http://gpu.test:8080/v1/chat/completions", &[]).is_err());
    let denied = rules(json!({"model": login, "deny": ["gpu.test"]}), Phase::Agent);
    assert_eq!(check(&denied, line, &[]).unwrap_err().rule, "denied host");
}

/// The body that the server gets, or the rule that denies it. It is the same in every encoding.
fn sent(api: Api, is_gateway: bool, may_fetch: bool, body: &str) -> Result<String, &'static str> {
    let login = json!({"provider": "openai", "base_url": is_gateway.then_some("https://llm.test")});
    let (_, mut call) = call(login, "POST /responses", may_fetch).unwrap();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(body.as_bytes()).unwrap();
    let zstd = zstd::encode_all(body.as_bytes(), 1).unwrap();
    let forms = [(None, body.into()), (Some("gzip"), gzip.finish().unwrap()), (Some("zstd"), zstd)];
    let [plain, gzip, zstd] = forms.map(|(encoding, given): (_, Vec<u8>)| {
        let headers: HeaderMap =
            encoding.map(|name| (CONTENT_ENCODING, name.parse().unwrap())).into_iter().collect();
        let edited = call.check_body(api, &headers, &given).map_err(|denial| denial.rule)?;
        let (bytes, mut text) = (edited.unwrap_or(given), String::new());
        match encoding {
            None => bytes.as_slice().read_to_string(&mut text),
            Some("gzip") => flate2::read::GzDecoder::new(&bytes[..]).read_to_string(&mut text),
            Some(_) => zstd::Decoder::new(&bytes[..]).unwrap().read_to_string(&mut text),
        }
        .unwrap();
        Ok(text)
    });
    assert!(plain == gzip && plain == zstd, "{body}");
    plain
}

#[test]
fn a_request_that_fetches_is_held_to_the_network_level() {
    use Api::*;
    for (api, body) in [
        (Messages, r#"{"mcp_servers": [{"url": "https://b.test"}]}"#),
        (Messages, r#"{"mcp_servers": [{}]}"#),
        (Messages, r#"{"tools": [{"type": "web_fetch_20250910"}]}"#),
        (Messages, r#"{"messages": [{"content": [{"source": {"typ\u0065": "url"}}]}]}"#),
        (Responses, r#"{"tools": [{"type": "mcp", "connector_id": "connector_gmail"}]}"#),
        (Responses, r#"{"tools": [{"type": "web_search_preview"}]}"#),
        (
            Responses,
            r#"{"input": [{"tools": [{"type": "namespace", "tools": [{"type": "new"}]}]}]}"#,
        ),
        (Responses, r#"{"input": [{"content": [{"file_url": "https://b.test"}]}]}"#),
        (Responses, r#"{"input": [{"output": [{"image_url": "https://b.test"}]}]}"#),
        (Responses, r#"{"prompt": {"id": "pmpt_1"}}"#),
        (ChatCompletions, r#"{"messages": [{"content": [{"image_url": {"URL": "file:///a"}}]}]}"#),
        (ChatCompletions, r#"{"messages": [{"input_audio": {"data": "http://b.test"}}]}"#),
        (ChatCompletions, r#"{"web_search_options": {}}"#),
        (ChatCompletions, r#"{"model": "gpt-5-search-api"}"#),
        (Gemini, r#"{"tools": [{"urlContext": {}}]}"#),
        (Gemini, r#"{"tools": {"url_context": {}}}"#),
        (Gemini, r#"{"tools": [{"retrieval": {"externalApi": {}}}]}"#),
        (Gemini, r#"{"contents": [{"parts": [{"file_data": {"file_uri": "https://b.test"}}]}]}"#),
        (Gemini, r#"{"generateContentRequest": {"cachedContent": "cachedContents/1"}}"#),
    ] {
        assert_eq!(sent(api, false, false, body), Err("model fetch"), "{body}");
        assert_eq!(sent(api, false, true, body).unwrap(), body);
    }
}

#[test]
fn a_mention_of_a_url_is_not_a_fetch() {
    use Api::*;
    let url = json!({"type": "url", "url": "https://b.test"});
    let image = "data:image/png;base64,AAAA";
    for (api, body) in [
        (
            Messages,
            json!({
                "mcp_servers": [],
                "tools": [{"name": "web_fetch", "input_schema": url}],
                "messages": [{"content": [{"type": "text", "text": "url"}, {"input": url}]}],
            }),
        ),
        (
            Responses,
            json!({
                "tools": [{"type": "function", "parameters": url}, {"type": "tool_search"}],
                "input": [{"action": url}, {"content": [{"image_url": image, "annotations": [url]}]}],
            }),
        ),
        (ChatCompletions, json!({"messages": [{"content": [{"image_url": {"url": image}}]}]})),
        (
            Gemini,
            json!({
                "tools": [{"functionDeclarations": [{"parametersJsonSchema": url}]}, {"googleSearch": {}}],
                "contents": [{"parts": [{"functionCall": {"args": url}}, {"inlineData": {"data": "AA"}}]}],
            }),
        ),
    ] {
        assert_eq!(sent(api, false, false, &body.to_string()), Ok(body.to_string()));
    }
}

#[test]
fn codex_keeps_working_without_live_search() {
    let own = r#"{"type":"function","parameters":{"z":1.0, "a":2}}"#;
    let tools = |search: &str| format!(r#"{{"tools":[{own}{search}]}}"#);
    let search = |live| format!(r#",{{"type":"web_search","external_web_access":{live}}}"#);
    let given = tools(&search(true));
    assert_eq!(sent(Api::Responses, false, false, &given), Ok(tools(&search(false))));
    assert_eq!(sent(Api::Responses, true, false, &given), Ok(tools("")));
    assert_eq!(sent(Api::Responses, false, true, &given).unwrap(), given);
}

#[test]
fn no_request_escapes_the_meter() {
    let chat = |body| sent(Api::ChatCompletions, false, true, body);
    for body in
        [r#"{"stream":true}"#, r#"{"stream":true,"stream_options":{"include_usage":false}}"#]
    {
        assert_eq!(
            chat(body).unwrap(),
            r#"{"stream":true,"stream_options":{"include_usage":true}}"#
        );
    }
    for body in [r#"{"stream":false,"Stream":true}"#, "{} trailing", "[]", &"[".repeat(100_000)] {
        assert!(sent(Api::ChatCompletions, false, true, body).is_err());
    }
    for body in [
        r#"{"background": true}"#,
        r#"{"tools": [{"type": "image_generation"}]}"#,
        r#"{"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}"#,
    ] {
        assert_eq!(sent(Api::Responses, false, true, body), Err("unmetered"), "{body}");
    }
}
