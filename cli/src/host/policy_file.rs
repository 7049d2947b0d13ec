//! Reading the policy file of `berth proxy`, and the secret files that it names.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use berth_protocol::account::{Bedrock, GitLogin, ModelLogin, Vertex};
use berth_protocol::credential::{Credential, CredentialWithSecret, default_prefix};
use berth_protocol::egress::{GitHost, Policy};
use berth_protocol::environment::{Inspect, NetworkLevel, check_branch_patterns};
use berth_protocol::forge::{Forge, Forges};
use berth_protocol::model::Provider;
use berth_protocol::{Host, HostRule, Repository, Secret, limits};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::input;

/// The files that a policy was read from, with their content at that time.
#[derive(Default)]
pub(crate) struct Sources(RefCell<Vec<(PathBuf, Option<Vec<u8>>)>>);

impl Sources {
    /// Compares content instead of times, to notice when Kubernetes swaps a symbolic link.
    pub(crate) fn have_changed(&self) -> bool {
        self.0.borrow().iter().any(|(path, content)| content_of(path) != *content)
    }

    /// Records a file's content. Call it before reading the file, so that an edit in between counts
    /// as a change.
    fn record<'a>(&self, path: &'a Path) -> &'a Path {
        self.0.borrow_mut().push((path.to_owned(), content_of(path)));
        path
    }
}

/// Reads only regular files, because reading a pipe or a device would consume it or never end.
fn content_of(path: &Path) -> Option<Vec<u8>> {
    path.is_file().then(|| std::fs::read(path).ok())?
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PolicyFile {
    network: NetworkLevel,
    #[serde(default)]
    allow: Vec<HostRule>,
    #[serde(default)]
    include_trusted: bool,
    inspect: Option<Inspect>,
    #[serde(default)]
    repositories: Vec<Repository>,
    #[serde(default)]
    push_branches: Vec<String>,
    #[serde(default)]
    git: Vec<Git>,
    #[serde(default)]
    credentials: Vec<Map<String, Value>>,
    model: Option<Model>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Git {
    host: String,
    forge: Option<Forge>,
    username: Option<String>,
    secret_file: PathBuf,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Model {
    provider: Option<Provider>,
    base_url: Option<String>,
    secret_file: Option<PathBuf>,
    header: Option<String>,
    prefix: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// For each header, the file with its value.
    #[serde(default)]
    secret_headers: BTreeMap<String, PathBuf>,
    bedrock: Option<Bedrock>,
    vertex: Option<Vertex>,
    #[serde(default)]
    allow_fetch: bool,
}

/// Reads the policy and its secrets, whose paths are relative to the policy file. The sources are
/// returned even on failure, so that a fix is noticed.
pub(crate) fn read(path: &Path) -> (Result<Policy>, Sources) {
    let sources = Sources::default();
    let dir = path.parent().unwrap_or(Path::new(""));
    let secret = |file: &Path| {
        input::read_secret(sources.record(&dir.join(file)))
            .with_context(|| file.display().to_string())
    };
    let policy = input::read_yaml::<PolicyFile>(sources.record(path)).and_then(|file| {
        file.into_policy(&secret).with_context(|| failure!(InvalidFile, "{}", path.display()))
    });
    (policy, sources)
}

impl PolicyFile {
    fn into_policy(self, secret: &dyn Fn(&Path) -> Result<Secret>) -> Result<Policy> {
        ensure!(
            self.allow.len() <= limits::MAX_HOST_RULES,
            "allow has more than the limit of 10,000 host rules"
        );
        ensure!(
            self.network != NetworkLevel::None || (self.allow.is_empty() && !self.include_trusted),
            "the network level none allows no hosts. To allow some, use the level custom"
        );
        check_branch_patterns(&self.push_branches)?;
        let mut forges = Forges::default();
        for git in &self.git {
            let (host, port) = Host::parse_authority(&git.host)?;
            let forge = git.forge.or(Forge::of_public_host(&host)).unwrap_or(Forge::GitHub);
            forges.insert(&host, port.unwrap_or(443), forge);
        }
        let git_host = |git: Git| {
            let (host, port) = Host::parse_authority(&git.host)?;
            Ok(GitHost {
                host,
                port: port.unwrap_or(443),
                login: Some(GitLogin { username: git.username, token: secret(&git.secret_file)? }),
            })
        };
        let mut policy = Policy {
            allow_all: self.network == NetworkLevel::Full,
            allow: self.allow,
            trusted: self.network == NetworkLevel::Trusted || self.include_trusted,
            inspect_all: self.inspect == Some(Inspect::All),
            repositories: self.repositories,
            push_branches: self.push_branches,
            forges,
            git_hosts: self.git.into_iter().map(git_host).collect::<Result<_>>()?,
            ..Policy::default()
        };
        if let Some(model) = self.model {
            let Model { provider, base_url, header, prefix, headers, bedrock, vertex, .. } = model;
            let secret_headers =
                model.secret_headers.into_iter().map(|(name, file)| Ok((name, secret(&file)?)));
            let key = model.secret_file.as_deref().map(secret).transpose()?;
            let secret_headers = secret_headers.collect::<Result<_>>()?;
            let login = ModelLogin {
                base_url,
                key,
                header,
                prefix,
                headers,
                secret_headers,
                bedrock,
                provider,
                vertex,
                ..ModelLogin::default()
            };
            ensure!(
                login.key.is_some() || login.is_gateway(),
                "the model needs a secret_file, unless base_url is a server that takes no key"
            );
            ensure!(!login.uses_host_role(), "only a berth server can use the host's AWS role");
            berth_proxy::check_model_login(&login)?;
            policy.model = Some(login);
            policy.allow_model_fetch = model.allow_fetch;
        }
        let checked = |(fields, number): (Map<String, Value>, usize)| {
            let entry = credential(fields, secret).and_then(|entry| {
                Ok(berth_proxy::check_credential(&entry, policy.clone()).map(|()| entry)?)
            });
            entry.with_context(|| format!("credential {number}"))
        };
        policy.credentials =
            self.credentials.into_iter().zip(1..).map(checked).collect::<Result<_>>()?;
        Ok(policy)
    }
}

/// Parses a credential, which has the same fields as in the API. It is a bearer token by default.
fn credential(
    mut fields: Map<String, Value>,
    secret: &dyn Fn(&Path) -> Result<Secret>,
) -> Result<CredentialWithSecret> {
    let Some(Value::String(file)) = fields.remove("secret_file") else {
        bail!("secret_file is missing")
    };
    let kind = fields.get("kind").and_then(Value::as_str).unwrap_or("header").to_lowercase();
    if kind == "header" {
        let prefix = default_prefix(
            fields.entry("header").or_insert(json!("Authorization")).as_str().unwrap_or_default(),
        );
        fields.entry("prefix").or_insert(json!(prefix));
    }
    fields.insert("kind".into(), json!(kind));
    let credential = Credential::deserialize(json!(fields))?;
    // The API ignores unknown fields. Here they are refused, because a misspelt `path_prefix` would
    // send the secret to more paths than intended.
    let known = json!(credential);
    if let Some(unknown) = fields.keys().find(|key| known.get(key).is_none() || *key == "setup") {
        bail!("{unknown} is not a field of a {kind} credential");
    }
    Ok(CredentialWithSecret { credential, secret: secret(file.as_ref())? })
}
