//! The flags of sign-in by OpenID Connect.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use berth_control::OidcConfig;
use berth_protocol::Host;
use url::Url;

#[derive(clap::Args)]
pub(crate) struct OidcFlags {
    /// Let users sign in with this OpenID Connect provider
    #[arg(long, value_name = "URL", requires_all = ["oidc_client_id", "oidc_client_secret_file", "public_url"])]
    oidc_issuer: Option<Url>,
    /// berth's id there. Its redirect address is the public URL with /v1/sign-in/callback
    #[arg(long, value_name = "ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// The file with that client's secret
    #[arg(long, value_name = "FILE", requires = "oidc_issuer")]
    oidc_client_secret_file: Option<PathBuf>,
    /// A group whose people are owners. Repeatable
    #[arg(long, value_name = "NAME", requires = "oidc_issuer")]
    oidc_owner_group: Vec<String>,
    /// A group whose people are members, or * for everyone whom the provider signs in. Repeatable
    #[arg(long, value_name = "NAME", requires = "oidc_issuer")]
    oidc_member_group: Vec<String>,
    /// A domain whose verified accounts are members. With Google, it is the Workspace domain.
    /// Repeatable
    #[arg(long, value_name = "DOMAIN", requires = "oidc_issuer", value_parser = domain)]
    oidc_member_domain: Vec<String>,
    /// Make the member with this verified address an owner, for a provider that sends no groups.
    /// Repeatable
    #[arg(long, value_name = "ADDRESS", requires = "oidc_issuer")]
    oidc_owner_email: Vec<String>,
    /// Treat the provider's email addresses as verified. Safe only if its users cannot choose
    /// their own
    #[arg(long, requires = "oidc_issuer")]
    oidc_trust_email: bool,
    /// The claim that lists a person's groups [default: groups]
    #[arg(long, value_name = "NAME", requires = "oidc_issuer")]
    oidc_groups_claim: Option<String>,
    /// A scope to ask for besides openid and email, such as groups. Repeatable
    #[arg(long, value_name = "NAME", requires = "oidc_issuer")]
    oidc_scope: Vec<String>,
}

fn domain(text: &str) -> Result<String, &'static str> {
    let host = text.trim().trim_start_matches('@').parse::<Host>().ok();
    host.and_then(|host| host.name().map(Into::into)).ok_or("write a domain, such as example.com")
}

impl OidcFlags {
    pub(crate) fn config(self) -> Result<Option<OidcConfig>> {
        let Some(((issuer, client_id), file)) =
            self.oidc_issuer.zip(self.oidc_client_id).zip(self.oidc_client_secret_file)
        else {
            return Ok(None);
        };
        let is_local = matches!(issuer.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        ensure!(issuer.scheme() == "https" || is_local, "--oidc-issuer must start with https://");
        let config = OidcConfig {
            issuer: issuer.into(),
            client_id,
            client_secret: crate::input::read_secret(&file)?,
            scopes: [vec!["openid".into(), "email".into()], self.oidc_scope].concat().join(" "),
            groups_claim: self.oidc_groups_claim.unwrap_or("groups".into()),
            owner_groups: self.oidc_owner_group,
            member_groups: self.oidc_member_group,
            member_domains: self.oidc_member_domain,
            owner_emails: self.oidc_owner_email,
            trusts_email: self.oidc_trust_email,
        };
        config.check().map_err(anyhow::Error::msg)?;
        Ok(Some(config))
    }
}
