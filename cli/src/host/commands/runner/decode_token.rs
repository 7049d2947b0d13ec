//! `berth self-hosted-runner decode-token`.

use std::io::IsTerminal;

use anyhow::{Context, Result, anyhow, ensure};
use berth_protocol::Secret;
use berth_protocol::client::Client;
use berth_protocol::identity::TOKEN_PREFIX;
use jsonwebtoken::jwk::JwkSet;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::Value;

use super::shared::variable;
use crate::input;
use crate::output::Format;

#[derive(clap::Args)]
pub(super) struct DecodeToken {
    /// The token [default: CLAUDE_CODE_SESSION_ACCESS_TOKEN, else stdin]
    token: Option<String>,
    /// The server whose key set verifies it [default: CLAUDE_RUNNER_API_BASE_URL, else BERTH_URL]
    #[arg(long, value_name = "URL")]
    api_url: Option<String>,
    /// Check neither its signature nor its expiry
    #[arg(long)]
    no_verify: bool,
}

impl DecodeToken {
    /// The issuer, the audience and the role are the caller's to check.
    pub(super) async fn execute(self) -> Result<()> {
        let token = match self.token.or_else(|| variable("CLAUDE_CODE_SESSION_ACCESS_TOKEN")) {
            Some(text) => Secret::from_input(&text)?,
            None => {
                ensure!(
                    !std::io::stdin().is_terminal(),
                    "give a token as an argument, in CLAUDE_CODE_SESSION_ACCESS_TOKEN or on stdin"
                );
                input::read_secret("-".as_ref())?
            }
        };
        let jwt = token.expose().strip_prefix(TOKEN_PREFIX).unwrap_or(token.expose());
        let unverified =
            jsonwebtoken::dangerous::insecure_decode::<Value>(jwt).context("that is not a JWT")?;
        if !self.no_verify {
            let url = self
                .api_url
                .or_else(|| variable("CLAUDE_RUNNER_API_BASE_URL"))
                .or_else(|| variable("BERTH_URL"));
            let url =
                url.context("name the server that has the keys with --api-url, or look without them with --no-verify")?;
            let keys: JwkSet = Client::new(&url, Secret::new("none"))?
                .key_set()
                .await
                .context("cannot fetch the key set")?;
            let key = unverified
                .header
                .kid
                .as_ref()
                .and_then(|id| keys.find(id))
                .ok_or(anyhow!("no key of {url} signed the token"))?;
            let mut validation = Validation::new(Algorithm::ES256);
            (validation.leeway, validation.validate_aud) = (0, false);
            jsonwebtoken::decode::<Value>(jwt, &DecodingKey::from_jwk(key)?, &validation)
                .context("the token is not valid")?;
        }
        Format::Json.print(&unverified.claims, |_| String::new())
    }
}
