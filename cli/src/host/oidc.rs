//! The server's flags for signing in with OpenID Connect.

use std::path::PathBuf;

use anyhow::Result;
use berth_control::OidcConfig;
use berth_protocol::Host;
use url::Url;

#[derive(clap::Args)]
pub(crate) struct OidcFlags {
    /// Let users sign in with this OpenID Connect provider
    #[arg(long, value_name = "URL")]
    #[arg(requires_all = ["oidc_client_id", "oidc_client_secret_file", "public_url"])]
    oidc_issuer: Option<Url>,
    /// berth's client id at the provider. Its redirect URL is the public URL followed by
    /// /v1/sign-in/callback
    #[arg(long, value_name = "ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// The file with the client secret
    #[arg(long, value_name = "FILE", requires = "oidc_issuer")]
    oidc_client_secret_file: Option<PathBuf>,
    /// Make the people in this group owners. Repeatable
    #[arg(long, value_name = "NAME", requires = "oidc_issuer")]
    oidc_owner_group: Vec<String>,
    /// Make the people in this group members. * means everyone who can sign in at the provider.
    /// Repeatable
    #[arg(long, value_name = "NAME", requires = "oidc_issuer")]
    oidc_member_group: Vec<String>,
    /// Make the verified accounts of this domain members. With Google, give the Workspace domain.
    /// Repeatable
    #[arg(long, value_name = "DOMAIN", requires = "oidc_issuer", value_parser = parse_domain)]
    oidc_member_domain: Vec<String>,
    /// Make the member with this verified email address an owner. Use this if the provider sends
    /// no groups. Repeatable
    #[arg(long, value_name = "ADDRESS", requires = "oidc_issuer")]
    oidc_owner_email: Vec<String>,
    /// Treat the provider's email addresses as verified. Safe only if its users cannot choose
    /// their own
    #[arg(long, requires = "oidc_issuer")]
    oidc_trust_email: bool,
    /// The claim that lists a person's groups [default: groups]
    #[arg(long, value_name = "NAME", requires = "oidc_issuer")]
    oidc_groups_claim: Option<String>,
    /// An extra scope to request, such as groups. openid and email are always requested.
    /// Repeatable
    #[arg(long, value_name = "NAME", requires = "oidc_issuer")]
    oidc_scope: Vec<String>,
}

fn parse_domain(text: &str) -> Result<String, &'static str> {
    let host = text.trim().trim_start_matches('@').parse::<Host>().ok();
    host.and_then(|host| host.name().map(Into::into)).ok_or("write a domain, such as example.com")
}

impl OidcFlags {
    /// `None` if no provider is configured.
    pub(crate) fn config(self) -> Result<Option<OidcConfig>> {
        let Some(((issuer, client_id), file)) =
            self.oidc_issuer.zip(self.oidc_client_id).zip(self.oidc_client_secret_file)
        else {
            return Ok(None);
        };
        let is_local = matches!(issuer.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
        require!(
            issuer.scheme() == "https" || is_local,
            InvalidArguments,
            "--oidc-issuer must start with https://"
        );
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
        config.check().map_err(|error| failure!(InvalidArguments, "{error}"))?;
        Ok(Some(config))
    }
}
