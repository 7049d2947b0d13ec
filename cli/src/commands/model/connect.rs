//! `berth model connect`.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::Result;
use berth_protocol::Secret;
use berth_protocol::account::{Bedrock, ModelKey, ModelKeyOptions, ModelLogin, ModelScope, Vertex};
use berth_protocol::client::Client;
use berth_protocol::model::Provider;
use serde_json::json;

use super::{ScopeFlag, header_names};
use crate::Context;
use crate::input::{self, SecretSource, Switch};
use crate::output::{self, join};

#[derive(clap::Args)]
pub(crate) struct Connect {
    /// anthropic, openai (also any server with its API, such as llama.cpp or vLLM), google,
    /// bedrock, vertex or foundry [default: anthropic]
    #[arg(long)]
    provider: Option<Provider>,
    /// The URL of a gateway, a local server or a Foundry resource [default: the stored URL, or
    /// else the provider's own]
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The model for sessions that name none. An empty name removes it
    #[arg(long)]
    model: Option<String>,
    /// How many tokens fit in that model's context, so that agents compact in time. 0 removes it
    /// [default: what the server reports]
    #[arg(long, value_name = "N")]
    context_tokens: Option<u32>,
    /// Use this provider for the sessions that could use several
    #[arg(long)]
    prefer: bool,
    /// Count the models at --base-url as costing nothing. Owners only
    #[arg(long, switch())]
    free: Option<bool>,
    /// Discard the provider's stored settings, and use only the flags that you give
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    scope: ScopeFlag,
    #[command(flatten)]
    secret: SecretSource,
    /// Read no key, because the server at --base-url needs none
    #[arg(long, conflicts_with_all = ["secret_file", "aws_access_key_id"])]
    no_key: bool,
    /// Read no key, and change only the stored key's settings
    #[arg(long, conflicts_with_all = ["secret_file", "no_key", "replace"])]
    keep_key: bool,
    /// Store the key without trying it
    #[arg(long)]
    no_verify: bool,
    /// Send the key in this header [default: the provider's]
    #[arg(long, value_name = "NAME")]
    header: Option<String>,
    /// Put this word before the key in the header [default: Bearer for Authorization, otherwise
    /// none]
    #[arg(long)]
    prefix: Option<String>,
    /// Send this extra header to the gateway. Do not use this for secrets. Repeatable
    #[arg(long, value_name = "NAME: VALUE", value_parser = input::parse_header)]
    set_header: Vec<(String, String)>,
    /// A file of extra headers that are secret, one "Name: value" per line
    #[arg(long, value_name = "FILE")]
    secret_headers: Option<PathBuf>,
    /// The AWS region for Bedrock. With only this, stdin has a Bedrock API key
    #[arg(long, value_name = "REGION")]
    aws_region: Option<String>,
    /// Sign requests to Bedrock with this access key. Give the secret key on stdin
    #[arg(long, value_name = "ID", requires = "aws_region")]
    aws_access_key_id: Option<String>,
    /// Use Bedrock with the AWS role of the server's host, and no key. Owners only
    #[arg(long, requires = "aws_region", conflicts_with_all = ["aws_access_key_id", "secret_file"])]
    aws_host_role: bool,
    /// The Google Cloud project for Vertex [default: the service account's]
    #[arg(long, value_name = "PROJECT", conflicts_with = "aws_region")]
    vertex_project: Option<String>,
    /// The region for Vertex [default: global]
    #[arg(long, value_name = "REGION", conflicts_with = "aws_region")]
    vertex_region: Option<String>,
}

async fn stored_keys(client: &Client, scope: ModelScope) -> Result<Vec<ModelKey>> {
    let mut keys = client.connections().await?.model_keys;
    keys.retain(|key| key.scope == scope);
    Ok(keys)
}

impl Connect {
    /// The login, without its key.
    fn settings(&self) -> Result<ModelLogin> {
        let secret_headers = self.secret_headers.as_deref().map(input::read_secret_headers);
        let (project, region) = (self.vertex_project.clone(), self.vertex_region.clone());
        Ok(ModelLogin {
            provider: self.provider,
            base_url: self.base_url.clone(),
            key: None,
            header: self.header.clone(),
            prefix: self.prefix.clone(),
            headers: self.set_header.iter().cloned().collect(),
            secret_headers: secret_headers.transpose()?.unwrap_or_default(),
            bedrock: self.aws_region.clone().map(|region| Bedrock {
                access_key_id: self.aws_access_key_id.clone(),
                region,
                host_role: self.aws_host_role,
            }),
            vertex: (project.is_some() || region.is_some()).then_some(Vertex { project, region }),
            model: self.model.clone(),
            context_tokens: self.context_tokens,
            free: self.free,
        })
    }

    /// `stored_url` is given if the key will go to the URL that is stored already, so that the
    /// prompt can name it.
    fn read_key(&self, provider: Provider, stored_url: Option<&str>) -> Result<Option<Secret>> {
        if self.no_key || self.keep_key || self.aws_host_role {
            return Ok(None);
        }
        let is_typed = !self.secret.has_file() && std::io::stdin().is_terminal();
        if provider == Provider::Vertex {
            require!(
                !is_typed,
                InvalidArguments,
                "vertex needs a service account's JSON key file. Name it with --secret-file"
            );
            return Ok(Some(Secret::new(self.secret.read_text("the key file")?)));
        }
        let is_local = self.base_url.as_deref().is_some_and(|url| url.starts_with("http://"));
        if is_typed && is_local {
            output::note("If the server needs no key, run this again with --no-key.");
        } else if is_local {
            // Most local servers have no key, and a script then has none to pipe in.
            let text = self.secret.read_text("the secret")?;
            let is_empty = berth_protocol::clean_text(&text).trim().is_empty();
            return Ok((!is_empty).then(|| Secret::from_input(&text)).transpose()?);
        }
        let label = match stored_url {
            Some(url) => format!("Key for {url}"),
            None if self.aws_access_key_id.is_some() => "Secret access key".into(),
            None => "API key".into(),
        };
        self.secret.read(&label).map(Some)
    }

    pub(super) async fn execute(self, context: &Context, client: &Client) -> Result<()> {
        let (scope, whose) = self.scope.resolve();
        let (mut login, keys) = (self.settings()?, stored_keys(client, scope).await?);
        let provider = login.provider_among(&keys, self.replace);
        let old = keys.into_iter().find(|key| key.provider == provider);
        let uses_stored_url = !self.replace && self.base_url.is_none() && self.aws_region.is_none();
        let stored_url = old.as_ref().map(|key| key.url.as_str()).filter(|_| uses_stored_url);
        let needed = match provider {
            Provider::Bedrock => self.aws_region.is_none().then_some("--aws-region REGION"),
            Provider::Foundry => self
                .base_url
                .is_none()
                .then_some("--base-url https://RESOURCE.services.ai.azure.com"),
            _ => None,
        };
        if let Some(flag) = needed {
            let is_stored = old.is_some() && !self.replace;
            require!(is_stored, InvalidArguments, "the provider {provider} needs {flag}");
        }
        login.key = self.read_key(provider, stored_url)?;
        let options = ModelKeyOptions {
            replace: self.replace,
            expected_url: uses_stored_url.then(|| stored_url.unwrap_or_default().into()),
            keep_key: self.keep_key,
            prefer: self.prefer,
            no_verify: self.no_verify,
        };
        let warning = client.connect_model(scope, &login, &options).await?;

        let new =
            stored_keys(client, scope).await?.into_iter().find(|key| key.provider == provider);
        let url = join(new.iter().map(|key| &key.url), "");
        let model = new.as_ref().and_then(|key| key.model.as_deref());
        let headers = Vec::from_iter(new.iter().flat_map(header_names));
        let is_dropped = |name: &&String| !headers.iter().any(|it| it.eq_ignore_ascii_case(name));
        let dropped = join(old.iter().flat_map(header_names).filter(is_dropped), ", ");
        if !dropped.is_empty() {
            output::warn(&format!("these headers of the old key are dropped: {dropped}"));
        }
        if let Some(warning) = &warning {
            output::warn(warning);
        }
        let result = json!({
            "scope": scope, "provider": provider, "connected": true, "url": url,
            "headers": headers, "model": model, "warning": warning,
        });
        context.format.print(&result, |_| {
            let mut text = match new.as_ref().is_some_and(|key| key.has_key) {
                true => {
                    format!("{whose} model key for {provider} is stored. It is sent only to {url}.")
                }
                false => format!("{whose} sessions can use {provider} at {url}."),
            };
            if !headers.is_empty() {
                text += &format!(" Its headers: {}.", join(&headers, ", "));
            }
            text + &model.map(|model| format!(" The default model is {model}.")).unwrap_or_default()
        })
    }
}
