//! The outside world, on loopback: one server for every name, which records what it is asked, and a
//! resolver that does too.

mod github_hosts;

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use hickory_proto::op::{Message, ResponseCode};
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, UdpSocket};
use tokio_rustls::TlsAcceptor;

use super::github::GitHub;
use super::gitlab::GitLab;
use super::model::Organisation;

/// The names that resolve to the server. Its certificate is for all but the last.
pub(super) const HOSTS: [&str; 23] = [
    "a.test",
    "b.test",
    "deep.sub.a.test",
    "api.test",
    "git.test",
    "gitlab.test",
    "llm.test",
    "mirror.test",
    "github.com",
    "api.github.com",
    "codeload.github.com",
    "lfs.github.com",
    "raw.githubusercontent.com",
    "github-cloud.githubusercontent.com",
    "github-cloud.s3.amazonaws.com",
    "api.anthropic.com",
    "api.openai.com",
    "generativelanguage.googleapis.com",
    "aiplatform.googleapis.com",
    "oauth2.googleapis.com",
    "acme.services.ai.azure.com",
    "nodejs.org",
    "impostor.test",
];

/// A request that reached the server.
#[derive(Clone, Debug)]
pub(crate) struct RecordedRequest {
    pub(crate) host: String,
    pub(crate) method: String,
    /// With its query.
    pub(crate) path: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    #[allow(dead_code, reason = "a benchmark reads it")]
    pub(crate) at: std::time::Instant,
}

impl RecordedRequest {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}

pub(crate) struct Web {
    site: Arc<Site>,
    _runtime: tokio::runtime::Runtime,
}

struct Site {
    scratch: PathBuf,
    requests: Mutex<Vec<RecordedRequest>>,
    lookups: Mutex<Vec<String>>,
    github: Mutex<GitHub>,
    gitlab: Mutex<GitLab>,
    organisation: Mutex<Organisation>,
}

impl Web {
    /// HTTP is on 80 and 8081, HTTPS on 443 and 8443, and on 9999 a server that greets and then
    /// echoes. `ca.crt`, `server.crt` and `server.key` are written to the scratch folder.
    pub(super) fn start(scratch: &Path) -> Self {
        let site = Arc::new(Site {
            scratch: scratch.into(),
            requests: Mutex::default(),
            lookups: Mutex::default(),
            github: Mutex::default(),
            gitlab: Mutex::default(),
            organisation: Mutex::default(),
        });
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let tls = acceptor(scratch);
        runtime.block_on(async {
            for (port, tls) in
                [(80, None), (8081, None), (443, Some(tls.clone())), (8443, Some(tls))]
            {
                tokio::spawn(
                    site.clone().accept(TcpListener::bind(("0.0.0.0", port)).await.unwrap(), tls),
                );
            }
            tokio::spawn(greet_and_echo(TcpListener::bind("127.0.0.1:9999").await.unwrap()));
            tokio::spawn(site.clone().resolve(UdpSocket::bind("127.0.0.1:53").await.unwrap()));
        });
        Self { site, _runtime: runtime }
    }

    /// What a host has been asked, apart from the checks of model keys.
    pub(crate) fn requests(&self, host: &str) -> Vec<RecordedRequest> {
        self.site
            .requests
            .lock()
            .unwrap()
            .iter()
            .filter(|recorded| recorded.host == host && !recorded.is_key_check())
            .cloned()
            .collect()
    }

    pub(crate) fn github(&self) -> MutexGuard<'_, GitHub> {
        self.site.github.lock().unwrap()
    }

    pub(crate) fn gitlab(&self) -> MutexGuard<'_, GitLab> {
        self.site.gitlab.lock().unwrap()
    }

    pub(crate) fn organisation(&self) -> MutexGuard<'_, Organisation> {
        self.site.organisation.lock().unwrap()
    }

    /// The names that the host's resolver was asked for. Those in /etc/hosts never get that far.
    pub(crate) fn lookups(&self) -> Vec<String> {
        self.site.lookups.lock().unwrap().clone()
    }
}

fn acceptor(scratch: &Path) -> TlsAcceptor {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
    authority.distinguished_name.push(DnType::CommonName, "test bed");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let mut server = CertificateParams::new(
        HOSTS[..HOSTS.len() - 1].iter().map(|host| host.to_string()).collect::<Vec<_>>(),
    )
    .unwrap();
    server.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate().unwrap();
    let certificate = server.signed_by(&key, &authority).unwrap();
    for (name, pem) in [
        ("ca.crt", authority.pem()),
        ("server.crt", certificate.pem()),
        ("server.key", key.serialize_pem()),
    ] {
        std::fs::write(scratch.join(name), pem).unwrap();
    }
    let config = rustls::ServerConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ));
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let mut config = config.with_single_cert(vec![certificate.into()], key.into()).unwrap();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Arc::new(config).into()
}

impl Site {
    async fn accept(self: Arc<Self>, listener: TcpListener, tls: Option<TlsAcceptor>) {
        while let Ok((stream, _)) = listener.accept().await {
            let (site, tls) = (self.clone(), tls.clone());
            stream.set_nodelay(true).unwrap();
            tokio::spawn(async move {
                match tls {
                    Some(tls) => site.serve(tls.accept(stream).await.ok()?).await,
                    None => site.serve(stream).await,
                }
            });
        }
    }

    async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Option<()> {
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            let (site, mut request) = (self.clone(), request.map(BodyExt::boxed_unsync));
            async move {
                Ok::<_, Infallible>(match super::streams::serve(&mut request) {
                    Some(stream) => stream,
                    None => super::model::pace(&site.scratch, site.handle(request).await),
                })
            }
        });
        let server = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
        server.serve_connection_with_upgrades(TokioIo::new(stream), service).await.ok()
    }

    async fn handle(&self, request: Request<impl hyper::body::Body>) -> Response<Bytes> {
        let (head, body) = request.into_parts();
        let host = head
            .uri
            .host()
            .or(head.headers.get("host").and_then(|host| host.to_str().ok()))
            .unwrap_or_default();
        let recorded = RecordedRequest {
            host: host.split(':').next().unwrap().trim_end_matches('.').to_lowercase(),
            method: head.method.to_string(),
            path: head.uri.path_and_query().unwrap().to_string(),
            body: body.collect().await.map(|body| body.to_bytes()).unwrap_or_default(),
            headers: head.headers,
            at: std::time::Instant::now(),
        };
        self.requests.lock().unwrap().push(recorded.clone());
        // Such a request gets its response only when the test has written the file `release`.
        while recorded.headers.contains_key("x-hold") && !self.scratch.join("release").exists() {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        if let Some(response) =
            github_hosts::serve(&self.scratch, &self.github.lock().unwrap(), &recorded)
        {
            return response;
        }
        if let Some(response) = self.github.lock().unwrap().serve(&self.scratch, &recorded) {
            return response;
        }
        if let Some(response) = self.gitlab.lock().unwrap().serve(&recorded) {
            return response;
        }
        let authorization = recorded.header("authorization").unwrap_or("none").to_owned();
        match (recorded.host.as_str(), head.uri.path()) {
            ("git.test" | "github.com" | "gitlab.test", _) => {
                super::git::serve(&self.scratch, &self.github, &recorded).await
            }
            (host, _) if super::model::HOSTS.contains(&host) => {
                super::model::serve(&self.scratch, &self.organisation.lock().unwrap(), &recorded)
            }
            ("mirror.test", path) if path.ends_with('/') => {
                match std::fs::read(self.scratch.join(format!("mirror{path}index.html"))) {
                    Ok(page) => respond(200, &[("content-type", "text/html")], page),
                    Err(_) => respond(404, &[], ""),
                }
            }
            ("mirror.test", path) => {
                match std::fs::read(self.scratch.join("mirror").join(&path[1..])) {
                    Ok(content) => respond(200, &[], content),
                    Err(_) => respond(404, &[], ""),
                }
            }
            (_, "/redirect") => respond(302, &[("location", head.uri.query().unwrap())], ""),
            (_, path) if path.starts_with("/reflect") => respond(
                200,
                &[("x-reflected", &authorization)],
                format!("you sent {authorization} to {}\n", recorded.path),
            ),
            (_, "/flaky")
                if self
                    .requests
                    .lock()
                    .unwrap()
                    .iter()
                    .filter(|recorded| recorded.path == "/flaky")
                    .count()
                    < 3 =>
            {
                respond(503, &[], "")
            }
            (_, "/unauthorized") => respond(401, &[], ""),
            (_, "/token") => {
                let issued = self
                    .requests
                    .lock()
                    .unwrap()
                    .iter()
                    .filter(|recorded| recorded.path == "/token")
                    .count();
                respond(
                    200,
                    &[],
                    format!(r#"{{"access_token": "access-token-{issued}", "expires_in": 3600}}"#),
                )
            }
            (_, path) if path.starts_with("/objects/") => {
                super::git::store_object(&self.scratch, &recorded)
            }
            (_, "/echo") => respond(200, &[], recorded.body),
            (host, _) => respond(200, &[], format!("hello from {host}\n")),
        }
    }

    async fn resolve(self: Arc<Self>, socket: UdpSocket) {
        let mut packet = [0; 1500];
        while let Ok((length, client)) = socket.recv_from(&mut packet).await {
            let mut message = Message::from_vec(&packet[..length]).unwrap().into_response();
            self.lookups.lock().unwrap().push(message.queries[0].name.to_string());
            message.metadata.response_code = ResponseCode::NXDomain;
            socket.send_to(&message.to_vec().unwrap(), client).await.unwrap();
        }
    }
}

async fn greet_and_echo(listener: TcpListener) {
    while let Ok((stream, _)) = listener.accept().await {
        tokio::spawn(async move {
            let (mut reader, mut writer) = stream.into_split();
            writer.write_all(b"ready\n").await?;
            tokio::io::copy(&mut reader, &mut writer).await
        });
    }
}

pub(super) fn respond(
    status: u16,
    headers: &[(&str, &str)],
    body: impl Into<Bytes>,
) -> Response<Bytes> {
    let response = headers
        .iter()
        .fold(Response::builder(), |response, (name, value)| response.header(*name, *value));
    response.status(status).body(body.into()).unwrap()
}
