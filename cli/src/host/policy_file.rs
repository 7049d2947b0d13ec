//! The policy of `berth proxy`. Its secrets are in files of their own.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use berth_protocol::account::{Bedrock, GitLogin, ModelLogin};
use berth_protocol::credential::{Credential, CredentialWithSecret, default_prefix};
use berth_protocol::egress::{GitHost, Policy};
use berth_protocol::environment::{Inspect, NetworkLevel, check_branch_patterns};
use berth_protocol::{Host, HostRule, Repository, Secret, limits};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::input;

/// The files that a policy was read from, as they were then.
#[derive(Default)]
pub(crate) struct Sources(RefCell<Vec<(PathBuf, Option<Vec<u8>>)>>);

impl Sources {
    /// Compares content and not times, so that a swapped link, as Kubernetes makes, counts.
    pub(crate) fn have_changed(&self) -> bool {
        self.0.borrow().iter().any(|(path, content)| content_of(path) != *content)
    }

    /// Called before the file is used, so that an edit in between shows as a change.
    fn note<'a>(&self, path: &'a Path) -> &'a Path {
        self.0.borrow_mut().push((path.to_owned(), content_of(path)));
        path
    }
}

/// Reading a pipe or a device would use it up, or never end.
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
    username: Option<String>,
    secret_file: PathBuf,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Model {
    base_url: Option<String>,
    secret_file: PathBuf,
    header: Option<String>,
    prefix: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// The file that holds each one's value.
    #[serde(default)]
    secret_headers: BTreeMap<String, PathBuf>,
    bedrock: Option<Bedrock>,
    #[serde(default)]
    allow_fetch: bool,
}

/// Reads the file, and the secrets that it names relative to itself.
pub(crate) fn read(path: &Path) -> (Result<Policy>, Sources) {
    let (sources, folder) = (Sources::default(), path.parent().unwrap_or(Path::new("")));
    let secret = |file: &Path| {
        input::read_secret(sources.note(&folder.join(file)))
            .with_context(|| file.display().to_string())
    };
    let policy = input::read_yaml::<PolicyFile>(sources.note(path))
        .and_then(|file| file.into_policy(&secret).with_context(|| path.display().to_string()));
    (policy, sources)
}

impl PolicyFile {
    fn into_policy(self, secret: &dyn Fn(&Path) -> Result<Secret>) -> Result<Policy> {
        ensure!(
            self.allow.len() <= limits::MAX_HOST_RULES,
            "there are more than the limit of 10,000 host rules"
        );
        ensure!(
            self.network != NetworkLevel::None || (self.allow.is_empty() && !self.include_trusted),
            "the network level none allows no hosts. Use custom"
        );
        check_branch_patterns(&self.push_branches)?;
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
            git_hosts: self.git.into_iter().map(git_host).collect::<Result<_>>()?,
            ..Policy::default()
        };
        if let Some(model) = self.model {
            let Model { base_url, header, prefix, headers, bedrock, .. } = model;
            let secret_headers =
                model.secret_headers.into_iter().map(|(name, file)| Ok((name, secret(&file)?)));
            let (key, secret_headers) =
                (secret(&model.secret_file)?, secret_headers.collect::<Result<_>>()?);
            let login =
                ModelLogin { base_url, key, header, prefix, headers, secret_headers, bedrock };
            berth_proxy::check_model_login(&login)?;
            (policy.model, policy.allow_model_fetch) = (Some(login), model.allow_fetch);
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

/// The fields are those of the API's credential, which is a bearer token unless they say otherwise.
fn credential(
    mut fields: Map<String, Value>,
    secret: &dyn Fn(&Path) -> Result<Secret>,
) -> Result<CredentialWithSecret> {
    let Some(Value::String(file)) = fields.remove("secret_file") else {
        bail!("it needs a secret_file")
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
    // The API passes over a field that it does not know. Here a misspelt `path_prefix` would widen
    // the credential.
    let known = json!(credential);
    if let Some(unknown) = fields.keys().find(|key| known.get(key).is_none() || *key == "setup") {
        bail!("{unknown} is not a field of a {kind} credential");
    }
    Ok(CredentialWithSecret { credential, secret: secret(file.as_ref())? })
}
