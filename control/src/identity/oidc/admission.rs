//! Who may sign in, and with which role, from the claims of their account.

use berth_protocol::account::Role;
use url::Url;

use super::OidcConfig;
use super::claims::Claims;

const GOOGLE: &str = "accounts.google.com";

/// Issuers at which anyone can create an account, as a host and the start of a path.
const PUBLIC_ISSUERS: [&str; 20] = [
    GOOGLE,
    "api.login.yahoo.com",
    "appleid.apple.com",
    "codeberg.org",
    "discord.com",
    "gitea.com",
    "github.com",
    "gitlab.com",
    "huggingface.co",
    "id.twitch.tv",
    "login.live.com",
    // The tenant of personal Microsoft accounts.
    "login.microsoftonline.com/9188040d-6c67-4c5b-b112-36a304b66dad",
    "login.microsoftonline.com/common",
    "login.microsoftonline.com/consumers",
    "login.microsoftonline.com/organizations",
    "login.salesforce.com",
    "orcid.org",
    "slack.com",
    "www.facebook.com",
    "www.linkedin.com",
];

impl OidcConfig {
    fn issuer_is(&self, known: &str) -> bool {
        let Ok(url) = Url::parse(&self.issuer) else { return false };
        let issuer = format!("{}{}/", url.host_str().unwrap_or_default(), url.path());
        issuer.to_lowercase().starts_with(&format!("{known}/"))
    }

    /// Whether the member group `*` applies. A list of member domains overrides it.
    fn admits_everyone(&self) -> bool {
        self.member_domains.is_empty() && self.member_groups.iter().any(|name| name == "*")
    }

    /// Refuses settings that would let in nobody, or strangers.
    pub fn check(&self) -> Result<(), String> {
        let is_public = PUBLIC_ISSUERS.iter().any(|known| self.issuer_is(known));
        let anyone = format!("anyone can create an account at {}", self.issuer);
        if [&self.owner_groups, &self.member_groups, &self.member_domains]
            .iter()
            .all(|list| list.is_empty())
        {
            let flags = "--oidc-owner-group, --oidc-member-group or --oidc-member-domain";
            Err(format!("nobody could sign in. Add {flags}"))
        } else if is_public && self.admits_everyone() {
            Err(format!(
                "{anyone}, so --oidc-member-group '*' would let everyone in. Use \
                 --oidc-member-domain example.com, or name a group"
            ))
        } else if is_public && self.trusts_email {
            Err(format!(
                "{anyone}, so --oidc-trust-email would let them use any address. Remove that flag"
            ))
        } else {
            Ok(())
        }
    }

    /// Whether the account is known to own its address. `None` if the provider does not say.
    pub(super) fn is_verified(&self, claims: &Claims) -> Option<bool> {
        if self.trusts_email { Some(true) } else { claims.email_verified }
    }

    /// Whether the account claims to be in a member domain. That counts only if its address is also
    /// verified.
    pub(super) fn claims_member_domain(&self, claims: &Claims) -> bool {
        // A personal Google account can have a verified address in any domain. Only `hd` says who
        // manages the account.
        let domain = if self.issuer_is(GOOGLE) {
            claims.hosted_domain.as_deref()
        } else {
            claims.email.split_once('@').map(|(_, domain)| domain)
        };
        domain.is_some_and(|domain| {
            self.member_domains.iter().any(|wanted| wanted.eq_ignore_ascii_case(domain))
        })
    }

    /// Returns the account's role, or `None` if it may not sign in.
    pub(super) fn role(&self, claims: &Claims) -> Option<Role> {
        let is_in = |wanted: &[String]| {
            wanted.iter().any(|name| name != "*" && claims.groups.contains(name))
        };
        let is_verified = self.is_verified(claims) == Some(true);
        let is_member = self.admits_everyone()
            || is_in(&self.member_groups)
            || (is_verified && self.claims_member_domain(claims));
        let email = &claims.email;
        let is_named_owner =
            is_verified && self.owner_emails.iter().any(|owner| owner.eq_ignore_ascii_case(email));
        if is_in(&self.owner_groups) || (is_member && is_named_owner) {
            Some(Role::Owner)
        } else {
            is_member.then_some(Role::Member)
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_protocol::Secret;
    use serde_json::json;

    use super::*;

    fn config(issuer: &str, groups: &[&str], domains: &[&str]) -> OidcConfig {
        let owned = |list: &[&str]| list.iter().map(ToString::to_string).collect();
        OidcConfig {
            issuer: format!("https://{issuer}"),
            client_id: String::new(),
            client_secret: Secret::new(""),
            scopes: String::new(),
            groups_claim: "groups".into(),
            owner_groups: Vec::new(),
            owner_emails: owned(&["lead@a.test"]),
            member_groups: owned(groups),
            member_domains: owned(domains),
            trusts_email: false,
        }
    }

    #[test]
    fn only_true_or_the_operators_word_verifies_an_address() {
        let mut config = config("id.test", &["*"], &[]);
        let value =
            [json!(true), json!("true"), json!(false), json!("false"), json!(0), json!(null)];
        let claims = value.map(|value| Claims::parse(&json!({"email_verified": value}), "groups"));
        let verified = claims.each_ref().map(|claims| config.is_verified(claims));
        assert_eq!(verified, [Some(true), Some(true), Some(false), Some(false), Some(false), None]);
        config.trusts_email = true;
        assert!(claims.iter().all(|claims| config.is_verified(claims) == Some(true)));
    }

    #[test]
    fn a_domain_admits_googles_managed_accounts_and_other_providers_verified_addresses() {
        let (google, other) =
            (config(GOOGLE, &["*"], &["a.test"]), config("id.test", &[], &["a.test"]));
        let (member, owner) = (Some(Role::Member), Some(Role::Owner));
        for (email, verified, hd, expected) in [
            ("dev@A.test", true, Some("a.test"), [member, member]),
            ("lead@a.test", true, Some("a.test"), [owner, owner]),
            ("lead@a.test", true, None, [None, owner]),
            ("lead@a.test", false, Some("a.test"), [None, None]),
            ("dev@not-a.test", true, Some("not-a.test"), [None, None]),
            ("dev@b.test@a.test", true, None, [None, None]),
        ] {
            let claims = json!({"email": email, "email_verified": verified, "hd": hd});
            let claims = Claims::parse(&claims, "groups");
            assert_eq!([google.role(&claims), other.role(&claims)], expected, "{claims:?}");
        }
    }

    #[test]
    fn a_provider_that_anyone_can_join_needs_a_domain_or_a_group() {
        for issuer in
            ["Accounts.Google.com/", "gitlab.com", "login.microsoftonline.com/common/v2.0"]
        {
            assert!(
                config(issuer, &["staff", "*"], &[])
                    .check()
                    .unwrap_err()
                    .contains("--oidc-member-domain")
            );
            config(issuer, &["*"], &["a.test"]).check().unwrap();
            let trusting = OidcConfig { trusts_email: true, ..config(issuer, &["staff"], &[]) };
            assert!(trusting.check().unwrap_err().contains("--oidc-trust-email"));
        }
        for issuer in ["gitlab.company.test", "login.microsoftonline.com/0000/v2.0"] {
            config(issuer, &["*"], &[]).check().unwrap();
        }
    }
}
