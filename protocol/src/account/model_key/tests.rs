use serde_json::{Value, json};

use super::*;

fn login(mut settings: Value, key: &str) -> ModelLogin {
    settings["key"] = key.into();
    serde_json::from_value(settings).unwrap()
}

#[test]
fn a_new_key_inherits_the_old_settings_only_for_the_same_host() {
    let gateway = json!({
        "base_url": "https://llm.test/a",
        "header": "X-Key",
        "prefix": "Key",
        "secret_headers": {"X-Pass": "1"},
    });
    let with = |key: &str, value: Value| {
        let mut changed = gateway.clone();
        changed[key] = value;
        changed
    };
    let aws = |id: &str, region: &str| json!({"access_key_id": id, "region": region});
    let endpoint =
        |id: &str| json!({"base_url": "https://vpc.test", "bedrock": aws(id, "eu-west-1")});
    let check = |old: &Value, given: Value, wanted: Option<Value>| {
        let wanted = login(wanted.unwrap_or(given.clone()), "new");
        assert_eq!(json!(login(given, "new").over(login(old.clone(), "old"))), json!(wanted));
    };
    check(&gateway, json!({}), Some(gateway.clone()));
    check(&gateway, json!({"base_url": null, "header": "X-Key"}), Some(gateway.clone()));
    check(
        &gateway,
        json!({"base_url": "https://LLM.test/b"}),
        Some(with("base_url", json!("https://LLM.test/b"))),
    );
    check(
        &gateway,
        json!({"secret_headers": {"x-pass": "2"}}),
        Some(with("secret_headers", json!({"x-pass": "2"}))),
    );
    check(&endpoint("A"), json!({}), Some(endpoint("A")));
    check(&endpoint("A"), json!({"bedrock": aws("B", "eu-west-1")}), Some(endpoint("B")));
    let bedrock = login(json!({"bedrock": aws("A", "eu-west-1")}), "old");
    assert_eq!(
        login(json!({"header": "X-Key"}), "new").over(bedrock.clone()).base_url(),
        bedrock.base_url()
    );
    for old in [&gateway, &endpoint("A")] {
        check(old, json!({"base_url": "https://other.test"}), None);
        check(old, json!({"base_url": "https://llm.test:8443/a"}), None);
        check(old, json!({"bedrock": aws("B", "us-east-1")}), None);
    }
}

#[test]
fn a_url_is_taken_as_people_copy_it_and_a_local_one_gets_a_name_for_the_sandbox() {
    let (local, azure) = ("https://model.berth.internal/v1", "https://a.services.ai.azure.com");
    for (provider, given, seen, is_gateway) in [
        ("openai", "http://localhost:8080".to_owned(), local, true),
        ("openai", "https://[::1]:8080/v1/".into(), local, true),
        ("openai", "http://gpu.test/v1/chat/completions".into(), local, true),
        ("openai", "https://api.openai.com".into(), "https://api.openai.com/v1", false),
        ("anthropic", "https://llm.test/a/".into(), "https://llm.test/a", true),
        ("google", "https://llm.test/v1beta".into(), "https://llm.test", true),
        ("foundry", format!("{azure}/anthropic/"), azure, false),
        ("foundry", format!("{azure}/api/projects/app"), azure, false),
    ] {
        let login = login(json!({"provider": provider, "base_url": given}), "secret");
        let endpoint = login.endpoint();
        assert_eq!((endpoint.base_url.as_str(), endpoint.is_gateway), (seen, is_gateway));
        assert_eq!(login.without_secrets().endpoint().is_gateway, is_gateway);
    }
}
