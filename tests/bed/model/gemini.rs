//! Google's Gemini API, and the tokens of its service accounts.

use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use http::Response;
use serde_json::{Value, json};

use super::{event_stream, json_response, script};
use crate::bed::RecordedRequest;

pub(super) const ACCESS_TOKEN: &str = "ya29.access-token-5be1";

pub(super) fn error(code: u16, status: &str, message: &str) -> Response<Bytes> {
    json_response(code, json!({"error": {"code": code, "message": message, "status": status}}))
}

/// Trades a JWT for an access token (RFC 7523), if the key in `service-account.pem` signed it.
pub(super) fn issue_token(scratch: &Path, request: &RecordedRequest) -> Response<Bytes> {
    let is_valid = || {
        let form = std::str::from_utf8(&request.body).ok()?;
        let field = |name: &str| form.split('&').find_map(|pair| pair.strip_prefix(name));
        let (signed, signature) = field("assertion=")?.rsplit_once('.')?;
        let claims = BASE64_URL_SAFE_NO_PAD.decode(signed.split_once('.')?.1).ok()?;
        let claims: Value = serde_json::from_slice(&claims).ok()?;
        let folder = tempfile::tempdir_in(scratch).ok()?;
        std::fs::write(folder.path().join("signed"), signed).ok()?;
        let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?;
        std::fs::write(folder.path().join("signature"), signature).ok()?;
        let verify = "dgst -sha256 -prverify ../service-account.pem -signature signature signed";
        let openssl =
            Command::new("openssl").args(verify.split(' ')).current_dir(folder.path()).output();
        Some(
            openssl.unwrap().status.success()
                && field("grant_type=")?.ends_with("jwt-bearer")
                && claims["aud"] == "https://oauth2.googleapis.com/token"
                && claims["scope"] == "https://www.googleapis.com/auth/cloud-platform"
                && (1..=3600).contains(&(claims["exp"].as_i64()? - claims["iat"].as_i64()?)),
        )
    };
    if is_valid() != Some(true) {
        let body = json!({"error": "invalid_grant", "error_description": "Invalid JWT Signature."});
        return json_response(400, body);
    }
    let token = json!({"access_token": ACCESS_TOKEN, "expires_in": 3599, "token_type": "Bearer"});
    json_response(200, token)
}

pub(super) fn serve(scratch: &Path, request: &RecordedRequest) -> Response<Bytes> {
    let body = request.json();
    let target = request.route().rsplit_once("/models/").and_then(|(_, rest)| rest.split_once(':'));
    let (model, is_stream) = match target {
        Some((_, "countTokens")) => return json_response(200, json!({"totalTokens": 1000})),
        Some((model, "generateContent")) => (model, false),
        Some((model, "streamGenerateContent")) => (model, true),
        None if request.route().ends_with("/models") => {
            return json_response(200, json!({"models": [{"name": "models/gemini-2.5-pro"}]}));
        }
        _ => return error(404, "NOT_FOUND", "no such route"),
    };
    let Some(contents) = body["contents"].as_array() else {
        return error(400, "INVALID_ARGUMENT", "contents is not specified");
    };
    let messages = contents.iter().map(|content| {
        let result = content["parts"].as_array().and_then(|parts| parts.last());
        let result = result.map(|part| &part["functionResponse"]["response"]);
        match result.filter(|result| !result.is_null()) {
            _ if content["role"] == "model" => json!({"role": "assistant"}),
            Some(result) => script::tool_result(result.get("output").unwrap_or(&result["error"])),
            None => json!({"role": "user", "content": content["parts"]}),
        }
    });
    let tools = &body["tools"][0]["functionDeclarations"];
    let conversation = json!({"messages": Vec::from_iter(messages), "tools": tools});
    let Some(mut reply) = script::reply(scratch, &conversation) else {
        return error(400, "INVALID_ARGUMENT", "the mock refuses");
    };
    let config = &body["generationConfig"];
    if config["responseMimeType"] == "application/json" {
        reply = json!({"text": example(&config["responseJsonSchema"]).to_string()});
    }
    let mut parts = Vec::new();
    parts.extend(reply["thinking"].as_str().map(|text| json!({"text": text, "thought": true})));
    parts.extend(script::text_parts(&reply).into_iter().map(|text| json!({"text": text})));
    let call = |name| json!({"functionCall": {"name": name, "args": reply["input"]}});
    parts.extend(reply["tool"].as_str().map(call));
    // Every chunk has the counts so far. Thoughts are counted apart from the answer.
    let chunk = |parts: &[Value], is_last: bool| {
        let mut candidate = json!({"content": {"role": "model", "parts": parts}, "index": 0});
        let written = if is_last { 60 } else { 1 };
        if is_last {
            candidate["finishReason"] = "STOP".into();
        }
        let usage = json!({
            "promptTokenCount": 1000, "candidatesTokenCount": written, "thoughtsTokenCount": 40,
            "totalTokenCount": 1040 + written,
        });
        json!({"candidates": [candidate], "usageMetadata": usage, "modelVersion": model})
    };
    if !is_stream {
        return json_response(200, chunk(&parts, true));
    }
    let chunks = parts.chunks(1).zip(1..).map(|(part, count)| chunk(part, count == parts.len()));
    match request.path.contains("alt=sse") {
        true => event_stream(&Vec::from_iter(chunks), &reply, 1),
        false => json_response(200, chunks.collect()),
    }
}

/// A value that fits a JSON schema. Gemini CLI asks for such answers, as when it picks a model.
fn example(schema: &Value) -> Value {
    match schema["type"].as_str().unwrap_or_default().to_lowercase().as_str() {
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        "string" => "text".into(),
        "integer" | "number" => 1.into(),
        "boolean" => false.into(),
        "array" => json!([]),
        _ => {
            let properties = schema["properties"].as_object().into_iter().flatten();
            Value::Object(properties.map(|(name, it)| (name.clone(), example(it))).collect())
        }
    }
}
