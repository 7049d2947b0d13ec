//! The HTTP API, called directly.

use reqwest::Method;
use serde_json::{Value, json};

use crate::bed::{Bed, sealed, with_berth};

fn call(bed: &Bed, line: &str, headers: &[(&str, &str)], body: &str) -> (u16, String) {
    let (method, path) = line.split_once(' ').unwrap();
    let request = reqwest::Client::new()
        .request(Method::from_bytes(method.as_bytes()).unwrap(), bed.api().0 + path)
        .body(body.to_owned());
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    })
}

fn parsed((status, body): (u16, String)) -> (u16, Value) {
    (status, serde_json::from_str(&body).unwrap_or_else(|_| panic!("{status} {body}")))
}

#[test]
fn every_described_route_needs_its_token() {
    sealed(|bed| {
        bed.up(&[]);
        let (_, document) = parsed(call(bed, "GET /openapi.json", &[], ""));
        let owner = format!("Bearer {}", bed.api().1);
        let mut routes = 0;
        for (path, item) in document["paths"].as_object().unwrap() {
            for method in item.as_object().unwrap().keys() {
                let line = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
                let (status, body) = parsed(call(bed, &line, &[("authorization", "Bearer berth_wrong")], ""));
                match path.as_str() {
                    "/healthz" | "/openapi.json" => assert_eq!(status, 200),
                    public if public.starts_with("/v1/code/.well-known/") => assert_eq!(status, 200),
                    _ => assert_eq!(
                        (status, &body["type"], &body["error"]["type"]),
                        (401, &json!("error"), &json!("authentication_error")),
                        "{line}"
                    ),
                }
                if ["/v1/runner/", "/v1/orchestrator/", "/v1/session/"].iter().any(|start| path.starts_with(start)) {
                    assert_eq!(
                        call(bed, &line, &[("authorization", &owner)], "").0,
                        401,
                        "a user is no runner and no session: {line}"
                    );
                }
                routes += 1;
            }
        }
        assert!(routes > 40, "{routes}");
        for reference in document.to_string().split("#/components/schemas/").skip(1) {
            let name = reference.split('"').next().unwrap();
            assert!(document["components"]["schemas"][name].is_object(), "{name} is not described");
        }
        for (line, body, expected) in [
            ("GET /nowhere", "", 404),
            ("PATCH /v1/sessions", "", 405),
            ("POST /v1/sessions", "{", 400),
            ("GET /v1/sessions/x", "", 400),
        ] {
            let (status, body) = parsed(call(bed, line, &[("authorization", &owner)], body));
            assert_eq!((status, body["error"]["message"].is_string()), (expected, true), "{line}");
        }
    });
}

#[test]
fn posts_are_idempotent_and_events_resume() {
    with_berth(|bed| {
        let owner = format!("Bearer {}", bed.api().1);
        let post = |path: &str, key, body: Value| {
            parsed(call(
                bed,
                &format!("POST {path}"),
                &[("authorization", &owner), ("idempotency-key", key), ("anthropic-version", "2023-06-01")],
                &body.to_string(),
            ))
        };
        let [first, again] = [(); 2].map(|()| {
            post("/v1/sessions", "one", json!({"prompt": "echo a", "agent": "shell"})).1["session_id"].clone()
        });
        assert_eq!(first, again);
        assert_eq!(post("/v1/sessions", "one", json!({"prompt": "echo other", "agent": "shell"})).0, 409);
        let id = first.as_str().unwrap();
        assert_eq!(
            [(); 2]
                .map(|()| post(&format!("/v1/sessions/{id}/messages"), "two", json!({"text": "echo b"})).1["turn"]
                    .clone()),
            [2, 2]
        );
        bed.await_state(id, "idle");
        bed.berth(&format!("session archive {id}")).ok();

        let stream = |after| {
            call(
                bed,
                &format!("GET /v1/sessions/{id}/events"),
                &[("authorization", &owner), ("last-event-id", after)],
                "",
            )
            .1
        };
        let whole = stream("0");
        let ids: Vec<u64> = whole.lines().filter_map(|line| line.strip_prefix("id: ")?.parse().ok()).collect();
        assert!(ids.len() > 10 && ids.iter().copied().eq(1..=ids.len() as u64));
        assert_eq!(stream("5"), whole[whole.find("id: 6\n").unwrap()..]);
        assert_eq!(whole.matches(r#""type":"output""#).count(), 2);
    });
}
