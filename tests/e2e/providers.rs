//! Model providers: their keys, their routes, and what their responses cost.

use serde_json::{Value, json};

use crate::bed::{Bed, MODEL_KEY, Turn, await_value, eventually, run_ok, sealed};
use crate::claude::bash;

const SONNET: &str = "--model claude-sonnet-4-6";
const FOUNDRY: &str = "--provider foundry --base-url https://acme.services.ai.azure.com/anthropic/";

fn await_cost(bed: &Bed, turn: &Turn, usd: f64) {
    let show = format!("session show {}", turn.session_id);
    await_value("the cost", || bed.json(&show)["usage"].clone(), |used| used["cost_usd"] == usd);
}

/// Writes a service account's key file, as an editor on Windows would save it.
fn write_service_account(bed: &Bed, name: &str) {
    bed.sh(&format!("openssl genpkey -algorithm RSA -out {name}.pem")).ok();
    let file = json!({
        "type": "service_account",
        "project_id": "acme-1",
        "client_email": "berth@acme-1.iam.gserviceaccount.com",
        "private_key": std::fs::read_to_string(bed.scratch.join(format!("{name}.pem"))).unwrap(),
        "token_uri": "https://oauth2.googleapis.com/token",
    });
    bed.write(&format!("{name}.json"), format!("\u{feff}{file:#}\n").replace('\n', "\r\n"));
}

#[test]
fn a_key_is_tried_before_it_is_stored_and_must_suit_the_agent() {
    sealed(|bed| {
        bed.variables.push(("AWS_EC2_METADATA_DISABLED", "true".into()));
        bed.serve("");
        let connect =
            |flags: &str, key: &str| bed.berth_with_input(&format!("model connect {flags}"), key);
        for (flags, complaint) in [
            ("", "answered 401: invalid x-api-key"),
            ("--provider openai", "Incorrect API key"),
            ("--provider google", "API key not valid"),
            (FOUNDRY, "answered 401"),
            ("--provider vertex", "JSON key file"),
            ("--provider bedrock", "--aws-region"),
            ("--provider openai --base-url http://llm.test:8081 --no-key", "needs a key"),
            ("--provider openai --base-url http://internal.test", "--allow-private 127.0.0.2/32"),
            ("--aws-region eu-west-1 --aws-host-role", "no AWS credentials"),
        ] {
            connect(flags, "wrong-key").fails_with(complaint);
        }
        write_service_account(bed, "service-account");
        write_service_account(bed, "revoked");
        bed.berth("model connect --provider vertex --secret-file revoked.json")
            .fails_with("Invalid JWT Signature");
        assert_eq!(bed.json("model show"), json!([]));

        let elsewhere = connect("--provider openai --base-url https://a.test", MODEL_KEY);
        assert!(elsewhere.stderr.contains("Check the base URL"), "{}", elsewhere.stderr);
        for flags in ["--provider openai --replace", "--provider google --org"] {
            assert_eq!(connect(flags, MODEL_KEY).stderr, "");
        }
        bed.berth("run hello").fails_with("anthropic, bedrock, vertex or foundry");
        bed.berth("run --provider openai hello").fails_with("cannot use the provider openai");
        bed.berth("run --agent codex --model claude-opus-5 hello").fails_with("through openai");
        for (flags, provider) in [("", "openai"), ("--model gemini-2.5-pro", "google")] {
            let id = bed.json(&format!("run --detach --agent opencode {flags} hello"));
            let shown = bed.json(&format!("session show {}", id["session_id"].as_str().unwrap()));
            assert_eq!(shown["provider"], provider);
        }

        let member = bed.member("member@a.test");
        assert!(bed.berth_as(&member, "model show", &[]).ok().contains("team's key for: google"));
        for line in [
            "model price set gpt=0,0",
            "model connect --aws-region eu-west-1 --aws-host-role",
            "model connect --provider openai --base-url https://llm.test --no-key --free",
        ] {
            bed.berth_as(&member, line, &[]).fails_with("role owner");
        }
        connect("", MODEL_KEY).ok();
        bed.berth("model disconnect").fails_with("anthropic, openai");
        bed.berth("model disconnect --provider openai").ok();
        assert_eq!(bed.json("model show").as_array().unwrap().len(), 2);
    });
}

#[test]
fn claude_code_works_through_each_cloud_and_sees_no_key() {
    sealed(|bed| {
        bed.variables.extend([
            ("AWS_ACCESS_KEY_ID", "ASIAROLE".into()),
            ("AWS_SECRET_ACCESS_KEY", "role-secret".into()),
            ("AWS_SESSION_TOKEN", "role-token".into()),
        ]);
        bed.start(&["--claude-bin", "claude"]);
        write_service_account(bed, "service-account");
        bed.berth("model connect --provider vertex --secret-file service-account.json").ok();
        bed.berth_with_input(&format!("model connect {FOUNDRY}"), MODEL_KEY).ok();
        bed.berth(
            "model connect --aws-region eu-west-1 --aws-host-role --base-url https://llm.test",
        )
        .ok();
        let search = bash("env | grep -cE 'ya29|ASIAROLE|bedrock-api|model-key'; true");
        for (flags, host, route, usd) in [
            (
                format!("--provider vertex {SONNET}"),
                "aiplatform.googleapis.com",
                "/v1/projects/acme-1/locations/global/publishers/anthropic/models/claude-sonnet-4-6:",
                0.009,
            ),
            (
                format!("--provider foundry {SONNET}"),
                "acme.services.ai.azure.com",
                "/anthropic/v1/messages",
                0.009,
            ),
            (
                "--model eu.anthropic.claude-sonnet-4-6".into(),
                "llm.test",
                "/model/eu.anthropic.claude-sonnet-4-6/",
                0.0099,
            ),
        ] {
            let turn = bed.turn(&format!("run {flags}"), &search);
            assert_eq!(turn.ok(), "heard: 0", "{flags}");
            assert!(
                bed.web().requests(host).iter().any(|it| it.path.starts_with(route)),
                "{flags}"
            );
            await_cost(bed, &turn, usd);
        }
        assert_eq!(bed.web().requests("oauth2.googleapis.com").len(), 1, "the token is cached");
        assert!(!bed.has_stored("ya29.access") && !bed.has_stored(MODEL_KEY));
    });
}

/// Requests that no agent would make, from inside a session.
const PROBE: &str = r#"post() { curl -sN "$OPENAI_BASE_URL/$1" -H "authorization: Bearer $OPENAI_API_KEY" -d "$2"; }
ask='"model": "house-model", "stream": true, "messages": [{"role": "user", "content"'
post chat/completions "{$ask: \"hi\"}]}" | grep -c '"content":"hi"'
post chat/completions "{$ask: [{\"image_url\": {\"url\": \"https://b.test\"}}]}]}" | grep -o allowlist
post responses '{"model": "house-model", "input": "hi", "background": true}' | grep -o 'cannot count'
post embeddings '{}' | grep -o 'only the routes'
"#;

#[test]
fn a_local_model_is_reached_over_plain_http_metered_and_held_to_the_network_level() {
    sealed(|bed| {
        bed.start(&[]);
        let connect = "model connect --provider openai --base-url http://llm.test:8081";
        let connected = bed.berth_with_input(connect, MODEL_KEY);
        assert!(connected.stderr.contains("house-model has no known price"));
        bed.berth("model price set House=2,10").ok();
        bed.import_agent("opencode");
        let turn = bed.turn("run --agent opencode", "hello");
        assert_eq!(turn.ok(), "heard: hello");
        let id = &turn.session_id;
        let exec = |script| run_ok(&mut bed.command(&format!("exec {id} -- bash -c"), &[script]));
        let cost =
            || bed.json(&format!("session show {id}"))["usage"]["cost_usd"].as_f64().unwrap();
        assert_eq!(exec(PROBE).trim(), "1\nallowlist\ncannot count\nonly the routes");
        // Each response costs $0.003.
        let uncounted =
            || bed.web().requests("llm.test").len() as i64 - (cost() / 0.003).round() as i64;
        await_value("every response to be counted", uncounted, |count| *count == 0);
        let requests = bed.web().requests("llm.test");
        let asks_for_usage = |body: Value| body["stream_options"]["include_usage"] == true;
        assert!(requests.len() >= 2 && requests.iter().all(|it| asks_for_usage(it.json())));

        assert_eq!(requests[0].json()["max_tokens"], 65_536 / 4, "OpenCode knows the context");

        // A reply that its client has abandoned is cut, and still costs an estimate.
        let before = cost();
        let abandon = r#"curl -sN "$OPENAI_BASE_URL/responses" -o /tmp/start \
            -d '{"model": "house-model", "stream": true, "input": "slowly now"}' &
            until grep -qs heard /tmp/start; do sleep 0.1; done; kill $!"#;
        exec(abandon);
        eventually("the estimate", || (cost() > before).then_some(()));
    });
}
