//! The addresses of previews: `PORT-ID.localhost` on one machine, or `PORT-ID.DOMAIN` for a team.

use std::str::FromStr;

use berth_protocol::{Host, Invalid, SessionId};
use url::Url;

/// The domain whose subdomains are previews, with a port if that is not the public URL's.
#[derive(Clone, Debug, PartialEq)]
pub struct PreviewDomain {
    name: String,
    port: Option<u16>,
}

impl FromStr for PreviewDomain {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parsed = Host::parse_authority(text.trim().trim_start_matches("*.")).ok();
        let domain = parsed.and_then(|(host, port)| Some(Self { name: host.name()?.into(), port }));
        domain.ok_or_else(|| {
            Invalid::new(format!("{text:?} is not a domain. Give one such as previews.example.net"))
        })
    }
}

/// One port of one session.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Preview {
    pub(crate) session: SessionId,
    pub(crate) port: u16,
}

impl Preview {
    fn label(&self) -> String {
        format!("{}-{}", self.port, self.session.digits())
    }

    /// Only the canonical spelling is accepted, so that a preview has one origin.
    fn from_label(label: &str) -> Option<Self> {
        let (port, digits) = label.split_once('-')?;
        let session = format!("session_{digits}").parse().ok()?;
        let preview = Self { session, port: port.parse().ok()? };
        let is_id = digits.len() == uuid::fmt::Simple::LENGTH;
        (is_id && preview.port != 0 && preview.label() == label).then_some(preview)
    }
}

/// A preview, as one browser addresses it.
#[derive(Clone, Debug)]
pub(super) struct Site {
    pub(super) preview: Preview,
    /// Like `console_url`, it has no slash at its end.
    pub(super) origin: String,
    pub(super) console_url: String,
    /// The sources that may frame it, for a content security policy.
    pub(super) frame_ancestors: String,
}

impl Site {
    pub(super) fn is_https(&self) -> bool {
        self.origin.starts_with("https:")
    }

    /// The address of `path` here. No path can turn it into another site's.
    pub(super) fn url(&self, path: &str) -> Url {
        let url = format!("{}/{}", self.origin, path.strip_prefix('/').unwrap_or(path));
        Url::parse(&url).expect("any path may follow an origin")
    }
}

/// How this server names previews.
pub(crate) struct Addresses {
    console: Url,
    domain: Option<PreviewDomain>,
    /// The console's other host names.
    aliases: Vec<String>,
}

fn is_loopback(host: &Host) -> bool {
    host.name() == Some("localhost") || host.address().is_some_and(|address| address.is_loopback())
}

impl Addresses {
    pub(crate) fn new(console: Url, domain: Option<PreviewDomain>, hosts: &[Host]) -> Self {
        let aliases = hosts.iter().filter(|host| !is_loopback(host)).filter_map(Host::name);
        Self { aliases: aliases.map(Into::into).collect(), console, domain }
    }

    fn is_on_one_machine(&self) -> bool {
        self.console.host_str().and_then(|host| host.parse().ok()).is_some_and(|h| is_loopback(&h))
    }

    /// The source that lets the console frame previews, for its content security policy.
    pub(crate) fn frame_source(&self) -> String {
        let name = self.domain.as_ref().map_or("localhost", |domain| &domain.name);
        format!("{}://*.{name}:*", self.console.scheme())
    }

    /// The preview's address, for a user who reaches the API at `authority`. A server that others
    /// reach has none without a domain.
    pub(super) fn site_for(&self, preview: Preview, authority: &str) -> Option<Site> {
        match (&self.domain, Host::parse_authority(authority)) {
            (None, Ok((host, port))) if is_loopback(&host) => self.site(preview, port),
            (None, _) => None,
            (Some(_), _) => self.site(preview, None),
        }
    }

    /// The preview that a request's `Host` header names, if it names one.
    pub(super) fn parse(&self, authority: &str) -> Option<Site> {
        let (host, port) = Host::parse_authority(authority).ok()?;
        let (label, rest) = host.name()?.split_once('.')?;
        let name = self.domain.as_ref().map_or("localhost", |domain| &domain.name);
        self.site(Preview::from_label(label).filter(|_| rest == name)?, port)
    }

    /// On one machine, `seen_port` replaces the server's own, which a tunnel may have changed.
    fn site(&self, preview: Preview, seen_port: Option<u16>) -> Option<Site> {
        let mut console = self.console.clone();
        let (name, port) = match &self.domain {
            Some(domain) => (&*domain.name, domain.port.or(console.port())),
            None if self.is_on_one_machine() => {
                console.set_port(seen_port).ok()?;
                ("localhost", seen_port)
            }
            None => return None,
        };
        let scheme = console.scheme();
        let suffix = |port: Option<u16>| port.map(|port| format!(":{port}")).unwrap_or_default();
        let origin = Url::parse(&format!("{scheme}://{}.{name}{}", preview.label(), suffix(port)));
        let mut ancestors = vec!["'self'".into(), console.origin().ascii_serialization()];
        if self.is_on_one_machine() {
            let port = suffix(console.port());
            ancestors
                .extend(["localhost", "127.0.0.1"].map(|host| format!("{scheme}://{host}{port}")));
        }
        ancestors.extend(self.aliases.iter().map(|name| format!("{scheme}://{name}:*")));
        Some(Site {
            preview,
            origin: origin.ok()?.origin().ascii_serialization(),
            console_url: console.as_str().trim_end_matches('/').into(),
            frame_ancestors: ancestors.join(" "),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "019b6a1c2d3e7000800000000000abcd";

    fn addresses(console: &str, domain: &str) -> Addresses {
        Addresses::new(console.parse().unwrap(), domain.parse().ok(), &[])
    }

    #[test]
    fn an_address_suits_the_way_that_its_user_reaches_the_server() {
        for (console, domain, authority, expected) in [
            ("http://127.0.0.1:7000", "", "127.0.0.1:7000", Some("http://*.localhost:7000")),
            ("http://127.0.0.1:7000", "", "localhost:9000", Some("http://*.localhost:9000")),
            ("http://127.0.0.1:7000", "", "192.0.2.1:7000", None),
            ("https://berth.test", "", "127.0.0.1:7000", None),
            ("https://berth.test", "*.P.test", "127.0.0.1:7000", Some("https://*.p.test")),
            ("https://berth.test:8443", "p.test", "berth.test", Some("https://*.p.test:8443")),
            ("https://berth.test:8443", "p.test:443", "berth.test", Some("https://*.p.test")),
        ] {
            let preview = Preview { session: format!("session_{ID}").parse().unwrap(), port: 80 };
            let addresses = addresses(console, domain);
            let origin = addresses.site_for(preview.clone(), authority).map(|site| site.origin);
            assert_eq!(origin, expected.map(|origin| origin.replace('*', &format!("80-{ID}"))));
            if let Some(origin) = origin {
                let parsed = addresses.parse(origin.split_once("//").unwrap().1).unwrap();
                assert_eq!((parsed.preview, parsed.origin), (preview, origin));
            }
        }
    }

    #[test]
    fn no_other_name_is_a_preview() {
        let addresses = addresses("https://berth.p.test", "p.test");
        for host in ["berth", "80-abc", "080-ID", "0-ID", "65536-ID", "a.80-ID", "80-ID.a"] {
            assert!(
                addresses.parse(&format!("{}.p.test", host.replace("ID", ID))).is_none(),
                "{host}"
            );
        }
        assert!(addresses.parse(&format!("80-{ID}.localhost")).is_none());
        for domain in ["", "192.0.2.1", "https://p.test", "p.test/a", "p.test; script-src"] {
            assert!(domain.parse::<PreviewDomain>().is_err(), "{domain}");
        }
    }

    #[test]
    fn no_path_leads_to_another_site() {
        let site =
            addresses("https://berth.test", "p.test").parse(&format!("80-{ID}.p.test")).unwrap();
        for path in ["//a.test", "/\\a.test", "@a.test", ".a.test", "https://a.test", "\r\nA: b"] {
            assert_eq!(site.url(path).origin().ascii_serialization(), site.origin, "{path}");
        }
    }
}
