//! `berth self-hosted-runner decode-token`.

use std::io::IsTerminal;

use anyhow::{Context, Result};
use berth_protocol::Secret;
use berth_protocol::client::Client;
use berth_protocol::identity::TOKEN_PREFIX;
use jsonwebtoken::jwk::JwkSet;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::Value;

use super::variables::variable;
use crate::input;
use crate::output::Format;

#[derive(clap::Args)]
pub(super) struct DecodeToken {
    /// The token [default: CLAUDE_CODE_SESSION_ACCESS_TOKEN, or else stdin]
    token: Option<String>,
    /// The server whose public keys verify the token [default: CLAUDE_RUNNER_API_BASE_URL, or else
    /// BERTH_URL]
    #[arg(long, value_name = "URL")]
    api_url: Option<String>,
    /// Do not check the token's signature or expiry
    #[arg(long)]
    no_verify: bool,
}

impl DecodeToken {
    /// Checks only the signature and the expiry. The caller must check the issuer, the audience and
    /// the role.
    pub(super) async fn execute(self) -> Result<()> {
        let token = match self.token.or_else(|| variable("CLAUDE_CODE_SESSION_ACCESS_TOKEN")) {
            Some(text) => Secret::from_input(&text)?,
            None => {
                require!(
                    !std::io::stdin().is_terminal(),
                    InvalidArguments,
                    "there is no token to decode. Give one as an argument, in \
                     CLAUDE_CODE_SESSION_ACCESS_TOKEN or on stdin"
                );
                input::read_secret("-".as_ref())?
            }
        };
        let jwt = token.expose().strip_prefix(TOKEN_PREFIX).unwrap_or(token.expose());
        let unverified = jsonwebtoken::dangerous::insecure_decode::<Value>(jwt)
            .with_context(|| failure!(Unauthenticated, "the token is not a JWT"))?;
        if !self.no_verify {
            let url = self
                .api_url
                .or_else(|| variable("CLAUDE_RUNNER_API_BASE_URL"))
                .or_else(|| variable("BERTH_URL"));
            let url = url.with_context(|| {
                failure!(
                    InvalidArguments,
                    "cannot verify the token without the server's keys. Give the server with \
                     --api-url, or skip the check with --no-verify"
                )
            })?;
            let keys: JwkSet = Client::new(&url, Secret::new("none"))?
                .key_set()
                .await
                .context("cannot fetch the server's public keys")?;
            let key =
                unverified.header.kid.as_ref().and_then(|id| keys.find(id)).ok_or_else(|| {
                    failure!(Unauthenticated, "the token was not signed by any key of {url}")
                })?;
            let mut validation = Validation::new(Algorithm::ES256);
            validation.leeway = 0;
            validation.validate_aud = false;
            jsonwebtoken::decode::<Value>(jwt, &DecodingKey::from_jwk(key)?, &validation)
                .with_context(|| failure!(Unauthenticated, "the token is not valid"))?;
        }
        Format::Json.print(&unverified.claims, |_| String::new())
    }
}
