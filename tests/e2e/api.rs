//! The HTTP API, called directly.

use reqwest::Method;
use serde_json::{Value, json};

use crate::bed::{Bed, Output, fixture, sealed, with_berth, with_pool};

pub(crate) fn call(bed: &Bed, line: &str, headers: &[(&str, &str)], body: &str) -> (u16, String) {
    let (method, path) = line.split_once(' ').unwrap();
    let request = reqwest::Client::builder()
        .tls_certs_only([])
        .build()
        .unwrap()
        .request(Method::from_bytes(method.as_bytes()).unwrap(), bed.api().0 + path)
        .body(body.to_owned());
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    })
}

pub(crate) fn parsed((status, body): (u16, String)) -> (u16, Value) {
    (status, serde_json::from_str(&body).unwrap_or_else(|_| panic!("{status} {body}")))
}

/// Each route's method and path, with the names of real records in it.
fn routes(document: &Value, names: &[(&str, &str)]) -> Vec<(String, String)> {
    let paths = document["paths"].as_object().unwrap();
    let lines = paths.iter().flat_map(|(path, item)| {
        item.as_object()
            .unwrap()
            .keys()
            .map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    let fill = |line: &String| {
        names
            .iter()
            .fold(line.clone(), |line, (name, value)| line.replace(&format!("{{{name}}}"), value))
    };
    lines.map(|line| (fill(&line).replace(['{', '}'], ""), line)).collect()
}

/// What answers with no token.
const PUBLIC: [&str; 5] = [
    "GET /healthz",
    "GET /readyz",
    "GET /openapi.json",
    "GET /v1/code/.well-known/",
    "GET /v1/sign-in",
];

/// What a member can do with an empty body, none of which touches another's records.
const MEMBERS_OWN: &str = "GET /v1/me, GET /v1/agents, GET /v1/connections, GET /v1/connectors, GET /v1/environments, GET /v1/github/apps, GET /v1/images, \
     GET /v1/sessions, GET /v1/routines, GET /v1/storage, GET /v1/team, GET /v1/tokens, GET \
     /v1/usage, GET /v1/webhooks, GET /v1/uploads/limit, PUT /v1/declarations, POST \
     /v1/declarations/preview, GET /v1/code/runners/self-hosted/pools, POST /v1/sign-in/links, \
     GET /v1/model-prices, GET /v1/repositories, GET /v1/overview, POST /v1/overview/seen, \
     POST /v1/sign-in/browser, POST /v1/connections/github/{host}/webhook";

#[test]
fn no_route_opens_to_nobody_another_member_a_session_or_a_runner() {
    with_pool("--lease-period 24s", |bed| {
        let runner = bed.runner("runner", "");
        let session = bed.shell("-e p", "echo $CLAUDE_CODE_SESSION_ACCESS_TOKEN");
        bed.berth("env create secretive --agent shell").ok();
        bed.shell_routine("secretive", "true");
        bed.berth_with_input("webhook add secretive", "https://a.test/").ok();
        let registration =
            json!({"key": "k", "label": "other", "capacity": 1, "isolation": "process", "locks": true}).to_string();
        let secret =
            format!("Bearer {}", std::fs::read_to_string(bed.scratch.join("p.secret")).unwrap());
        let registered = parsed(call(
            bed,
            "PUT /v1/runner/registration",
            &[("authorization", &secret)],
            &registration,
        ))
        .1;
        let id = |line: &str| bed.json(line)["id"].as_str().unwrap().to_owned();
        let (environment, routine, digest) = (
            id("env show secretive"),
            id("routine show secretive"),
            format!("sha256:{}", "0".repeat(64)),
        );
        let names = [
            ("id", &*session.session_id),
            ("session", &session.session_id),
            ("epoch", "1"),
            ("turn", "1"),
            ("port", "3000"),
            ("environment", &environment),
            ("routine", &routine),
            ("name", "secretive"),
            ("pool", "p"),
            ("secret", "secret_1"),
            ("user", "owner@localhost"),
            ("scope", "org"),
            ("digest", &digest),
        ];
        let routes = routes(&parsed(call(bed, "GET /openapi.json", &[], "")).1, &names);
        assert!(routes.len() > 100);
        // A body that parses, so that the refusal is for want of the right.
        let body = |line: &str| {
            let spec = json!({"name": "x", "prompt": "x"});
            let known = [
                ("/messages", json!({"text": "x"})),
                ("/repositories", json!({"url": "acme/app"})),
                ("/answers", json!({"request_id": "1", "allow": true})),
                ("PUT /v1/routines", spec),
                (
                    "/credentials",
                    json!({"name": "x", "hosts": ["a.test"], "kind": "basic", "username": "x", "secret": "x"}),
                ),
                ("/model/", json!({"key": "x"})),
                ("POST /v1/users", json!({"email": "x@a.test", "role": "owner"})),
                ("/apps/", json!({"code": "x"})),
                ("hosted/pools", json!({"name": "x"})),
                ("/reports", json!({"offset": 0, "reports": []})),
                ("/inbox", json!({"event": 0, "policy_version": 0})),
            ];
            known
                .into_iter()
                .find(|(part, _)| line.contains(part))
                .map_or(json!({}), |(_, body)| body)
                .to_string()
        };
        let member = bed.member("member@a.test");
        let before = [
            "session list",
            "env list",
            "routine list",
            "webhook list",
            "user list",
            "pool list",
            "team show",
        ]
        .map(|line| (line, bed.json(line)));
        let mut wrong = Vec::new();
        for (who, token, opened) in [
            ("nobody", "berth_wrong", ""),
            ("member", &member, MEMBERS_OWN),
            ("session", session.ok(), "POST /v1/session/token"),
            (
                "runner",
                registered["token"].as_str().unwrap(),
                "POST /v1/runner/claim, GET /v1/runner/demand, POST /v1/runner/drain, DELETE \
                 /v1/runner/registration, GET /v1/runner/leases/{session}/{epoch}/end",
            ),
        ] {
            for (line, route) in routes
                .iter()
                .filter(|(line, _)| !PUBLIC.iter().any(|start| line.starts_with(start)))
            {
                let (status, text) =
                    call(bed, line, &[("authorization", &format!("Bearer {token}"))], &body(line));
                let route_has = |start: &str| route.contains(start);
                let expected: &[u16] = match who {
                    _ if opened.split(", ").any(|open| open == route) => &[200, 204, 401],
                    "member"
                        if route_has("/v1/sessions/")
                            || route_has("/v1/environments/")
                            || route_has("/v1/routines/") =>
                    {
                        &[404]
                    }
                    "member"
                        if ["/v1/runner/", "/v1/orchestrator/", "/v1/session/", "/fire"]
                            .into_iter()
                            .any(route_has) =>
                    {
                        &[401]
                    }
                    "member" => &[400, 401, 403, 404],
                    "session" if route_has("/v1/session/") => &[400],
                    "runner" if route_has("/v1/runner/") => &[400, 401, 403, 409],
                    _ => &[401],
                };
                let is_expected = match status {
                    404 => who == "member",
                    _ => expected.contains(&status) && !text.contains("secretive"),
                };
                wrong.extend((!is_expected).then(|| format!("{who}: {line}: {status} {text}")));
            }
        }
        assert!(wrong.is_empty(), "{wrong:#?}");
        let settled = |mut value: Value| {
            value
                .as_array_mut()
                .into_iter()
                .flatten()
                .filter_map(Value::as_object_mut)
                .for_each(|record| drop(record.remove("usage")));
            value
        };
        before.into_iter().for_each(|(line, value)| {
            assert_eq!(settled(bed.json(line)), settled(value), "{line}")
        });
        runner.stop();
    });
}

/// On PostgreSQL, which refuses more than SQLite does. It leaves out what would revoke its token,
/// wait, or call another host.
#[test]
fn schemathesis_finds_no_server_error_and_no_answer_that_the_document_rules_out() {
    sealed(|bed| {
        bed.serve_on_postgres("");
        let session = bed.turn("run --agent shell --detach", "true").session_id;
        bed.shell_routine("r", "true");
        let names = json!({"id": session, "routine": "r", "environment": "default", "pool": "default", "user": "owner@localhost", "host": "github.com"});
        let names: String = names
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, value)| format!("\"path.{name}\" = {value}\n"))
            .collect();
        bed.write("schemathesis.toml", format!("[parameters]\n{names}"));
        let (url, token) = bed.api();
        let flags = "--checks not_a_server_error,status_code_conformance,content_type_conformance,\
                     response_schema_conformance --phases coverage,fuzzing --max-examples 10 \
                     --seed 1 --generation-database none --no-shrink --suppress-health-check all \
                     --warnings off --exclude-path-regex \
                     /events$|/fs/|/v1/(runner|orchestrator|session)/|/v1/webhooks$";
        let mut run = bed.program("/usr/bin/python3");
        run.args([
            "-m",
            "schemathesis.cli",
            "run",
            &format!("{url}/openapi.json"),
            "-H",
            &format!("Authorization: Bearer {token}"),
        ]);
        let report = Output::wait(
            run.args(flags.split_whitespace())
                .env("PYTHONPATH", fixture("schemathesis"))
                .spawn()
                .unwrap(),
        );
        assert!(
            report.status == 0 && report.stdout.contains("passed") && !bed.log().contains("ERROR"),
            "{}{}",
            report.stdout,
            report.stderr
        );
    });
}

#[test]
fn the_document_is_whole_and_errors_have_one_form() {
    sealed(|bed| {
        bed.up(&[]);
        let (_, document) = parsed(call(bed, "GET /openapi.json", &[], ""));
        let owner = format!("Bearer {}", bed.api().1);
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
                &[
                    ("authorization", &owner),
                    ("idempotency-key", key),
                    ("anthropic-version", "2023-06-01"),
                ],
                &body.to_string(),
            ))
        };
        let [first, again] = [(); 2].map(|()| {
            post("/v1/sessions", "one", json!({"prompt": "echo a", "agent": "shell"})).1
                ["session_id"]
                .clone()
        });
        assert_eq!(first, again);
        assert_eq!(
            post("/v1/sessions", "one", json!({"prompt": "echo other", "agent": "shell"})).0,
            409
        );
        let id = first.as_str().unwrap();
        assert_eq!(
            [(); 2].map(|()| post(
                &format!("/v1/sessions/{id}/messages"),
                "two",
                json!({"text": "echo b"})
            )
            .1["turn"]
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
        let ids: Vec<u64> =
            whole.lines().filter_map(|line| line.strip_prefix("id: ")?.parse().ok()).collect();
        assert!(ids.len() > 10 && ids.iter().copied().eq(1..=ids.len() as u64));
        assert_eq!(stream("5"), whole[whole.find("id: 6\n").unwrap()..]);
        assert_eq!(whole.matches(r#""type":"output""#).count(), 2);
    });
}

#[test]
fn an_error_names_the_field_of_the_request_that_it_is_about() {
    with_berth(|bed| {
        let token = format!("Bearer {}", bed.api().1);
        let send = |line: &str, body: &Value| {
            parsed(call(bed, line, &[("authorization", &token)], &body.to_string())).1
        };
        send("POST /v1/environments", &json!({"name": "e"}));
        let credential = |hosts: &str, header: &str| json!({"name": "c", "hosts": [hosts], "kind": "header", "header": header, "secret": "s"});
        let routine = |key: &str, value: Value| json!({"name": "r", "prompt": "p", key: value});
        for (line, body, field) in [
            ("POST /v1/environments", json!({"name": "e"}), "name"),
            ("PATCH /v1/environments/e", json!({"allow": ["a.test", "b/"]}), "allow[1]"),
            ("PATCH /v1/environments/e", json!({"image": "missing"}), "image"),
            ("PATCH /v1/environments/e", json!({"pool": "missing"}), "pool"),
            ("POST /v1/environments/e/credentials", credential("a/", "X-Key"), "hosts[0]"),
            ("POST /v1/environments/e/credentials", credential("a.test", "Host"), "header"),
            ("POST /v1/variables/parse", json!({"text": "A=1\nB"}), "text"),
            ("POST /v1/routines", routine("cron", json!(["@daily", "x"])), "cron[1]"),
            ("POST /v1/routines", routine("environment", json!("missing")), "environment"),
            (
                "POST /v1/routines",
                routine("budget", json!({"max_cost_usd": 0})),
                "budget.max_cost_usd",
            ),
            ("POST /v1/schedules/preview", json!({"cron": [], "timezone": "x"}), "timezone"),
            ("POST /v1/sessions", json!({"prompt": " "}), "prompt"),
            ("PATCH /v1/team", json!({"ceilings": {"cpus": 0}}), "ceilings.cpus"),
            ("POST /v1/users", json!({"email": "x", "role": "member"}), "email"),
            ("POST /v1/tokens", json!({"name": "-"}), "name"),
            ("PUT /v1/connections/git/a.test", json!({"token": ""}), "token"),
            ("PUT /v1/connections/model/user", json!({"key": "k", "base_url": "x"}), "base_url"),
            ("POST /v1/webhooks", json!({"name": "w", "format": "json", "url": "x"}), "url"),
            ("POST /v1/code/runners/self-hosted/pools", json!({"name": "-"}), "name"),
        ] {
            let answer = send(line, &body);
            assert_eq!(answer["error"]["field"], field, "{line} {body}: {answer}");
        }
    });
}
