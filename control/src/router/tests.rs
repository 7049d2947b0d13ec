//! Tests of what every route shares. They call the router directly, with no socket.

use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, Request};
use berth_protocol::lease::LEASE_PERIOD;
use berth_protocol::storage::StorageLimits;
use berth_protocol::{ErrorCode, Secret, SessionId};
use serde_json::{Value, json};
use tower_service::Service;

use super::*;
use crate::{ControlConfig, Retention, Storage};

struct Server {
    control: Arc<Control>,
    router: axum::Router,
    token: Secret,
    _folder: tempfile::TempDir,
}

impl Server {
    async fn open() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let config = ControlConfig {
            storage: Storage::in_folder(folder.path().into()),
            public_url: "http://localhost".into(),
            replica_url: None,
            hosts: Vec::new(),
            preview_domain: None,
            oidc: None,
            operator_trusted: Vec::new(),
            upstream: Arc::new(berth_proxy::Upstream::new(Vec::new(), Default::default())),
            model_prices: Vec::new(),
            session_token_life: Duration::from_secs(60),
            lease_period: LEASE_PERIOD,
            retention: Retention { archived_sessions: None, audit: None, runs: None, usage: None },
            limits: StorageLimits::NONE,
            disk_reserve: 0,
            upload_limit: 0,
            snapshot_limit: 0,
            prebuild_period: None,
        };
        let control = Control::open(config).await.unwrap();
        let token = control.first_owner_token(None).await.unwrap();
        Self { router: control.router(), control, token, _folder: folder }
    }

    /// Sends `line`, such as `GET /path`, as the owner. Returns the status, headers and `error`.
    async fn send(&mut self, line: &str, id: &str, body: &str) -> (u16, HeaderMap, Value) {
        let (method, path) = line.split_once(' ').unwrap();
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header("host", "localhost")
            .header("x-request-id", id)
            .header("authorization", format!("Bearer {}", self.token.expose()))
            .body(Body::from(body.to_owned()));
        let (head, body) = self.router.call(request.unwrap()).await.unwrap().into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        let mut body: Value = serde_json::from_slice(&body).unwrap();
        (head.status.as_u16(), head.headers, body["error"].take())
    }
}

#[test]
fn every_route_documents_its_error_body_and_the_document_lists_every_code() {
    let document = json!(api().1);
    let schemas = &document["components"]["schemas"];
    assert_eq!(schemas["ErrorCode"]["enum"], json!(ErrorCode::ALL));
    assert!(schemas["ApiError"]["required"].as_array().unwrap().contains(&json!("code")));
    let paths = document["paths"].as_object().unwrap();
    assert!(paths.contains_key("/v1/sessions"));
    for (path, item) in paths {
        for (method, operation) in item.as_object().unwrap() {
            let body = &operation["responses"]["default"]["content"]["application/json"];
            assert_eq!(body["schema"]["$ref"], "#/components/schemas/ErrorBody", "{method} {path}");
        }
    }
}

#[tokio::test]
async fn a_bad_request_gets_a_code_with_its_status_and_type() {
    let mut server = Server::open().await;
    let unknown_session = format!("GET /v1/sessions/{}", SessionId::generate());
    let unknown_pool = "GET /v1/code/runners/self-hosted/pools/none";
    for (line, body, status, kind, code) in [
        ("GET /v1/nothing", "", 404, "not_found_error", "route_not_found"),
        ("PUT /v1/sessions", "", 405, "invalid_request_error", "method_not_allowed"),
        ("POST /v1/sessions", "{", 400, "invalid_request_error", "invalid_json"),
        ("POST /v1/sessions", r#"{"prompt": 1}"#, 400, "invalid_request_error", "invalid_request"),
        ("GET /v1/sessions/%FF", "", 400, "invalid_request_error", "invalid_request"),
        ("GET /v1/sessions?limit=x", "", 400, "invalid_request_error", "invalid_request"),
        (&unknown_session, "", 404, "not_found_error", "session_not_found"),
        (unknown_pool, "", 404, "not_found_error", "pool_not_found"),
    ] {
        let (found, headers, error) = server.send(line, "mine-1", body).await;
        assert_eq!((found, &error["type"], &error["code"]), (status, &json!(kind), &json!(code)));
        assert_eq!(headers["x-request-id"], "mine-1", "{line}");
    }
}

#[tokio::test]
async fn an_internal_error_names_its_request_id_and_hides_its_cause() {
    let mut server = Server::open().await;
    server.control.store.reader.close().await;
    let (status, headers, error) = server.send("GET /readyz", "not a valid id", "").await;
    let id = headers["x-request-id"].to_str().unwrap();
    let message = error["message"].as_str().unwrap();
    assert_eq!((status, &error["code"]), (500, &json!("internal_error")));
    assert_eq!(id.len(), 32, "the caller's id was replaced");
    assert!(message.contains(id) && !message.contains("database"), "{message}");
}

/// `scripts/generate` runs this test by its name, with `BERTH_UPDATE_DOCS` set.
#[tokio::test]
async fn the_committed_openapi_document_is_the_one_that_is_served() {
    let mut server = Server::open().await;
    let request = Request::get("/openapi.json").header("host", "localhost").body(Body::empty());
    let response = server.router.call(request.unwrap()).await.unwrap();
    assert_eq!(response.status(), 200);
    let body = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap();
    let mut served: Value = serde_json::from_slice(&body).unwrap();
    served.sort_all_objects();
    let served = format!("{served:#}\n");

    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../console/openapi.json");
    if std::env::var_os("BERTH_UPDATE_DOCS").is_some() {
        std::fs::write(path, &served).unwrap();
    }
    let committed = std::fs::read_to_string(path).unwrap();
    // `assert_eq!` would print both documents.
    let is_current = committed.lines().eq(served.lines());
    assert!(is_current, "console/openapi.json is out of date. Run: scripts/generate");
}
