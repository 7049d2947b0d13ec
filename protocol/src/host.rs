//! Hosts in canonical form, and the rules that match them.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use crate::Invalid;

/// A DNS name or an IP address. All spellings of one host parse to the same value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Host(Kind);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Kind {
    /// Lower case, Punycode, with no final dot.
    Name(String),
    Address(IpAddr),
}

impl Host {
    /// The DNS name, or `None` for an IP address.
    pub fn name(&self) -> Option<&str> {
        match &self.0 {
            Kind::Name(name) => Some(name),
            Kind::Address(_) => None,
        }
    }

    /// The IP address, or `None` for a DNS name.
    pub fn address(&self) -> Option<IpAddr> {
        match self.0 {
            Kind::Name(_) => None,
            Kind::Address(address) => Some(address),
        }
    }

    /// Parses `host` or `host:port`.
    pub fn parse_authority(text: &str) -> Result<(Self, Option<u16>), Invalid> {
        match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => match port.parse() {
                Ok(number @ 1..) if !port.starts_with('+') => Ok((host.parse()?, Some(number))),
                _ => Err(Invalid::new(format!(
                    "the port in {text:?} is not a number from 1 to 65535"
                ))),
            },
            _ => Ok((text.parse()?, None)),
        }
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        Self(Kind::Address(address.to_canonical()))
    }
}

impl FromStr for Host {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = || Invalid::new(format!("{text:?} is not a host name or an IP address"));
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
        };
        if text.contains('%') {
            return Err(invalid());
        }
        match url::Host::parse(text).map_err(|_| invalid())? {
            url::Host::Ipv4(address) => Ok(IpAddr::from(address).into()),
            url::Host::Ipv6(address) => Ok(IpAddr::from(address).into()),
            url::Host::Domain(name) => {
                let name = name.strip_suffix('.').unwrap_or(&name);
                let valid = name.len() <= 253 && name.split('.').all(is_label);
                valid.then(|| Self(Kind::Name(name.to_owned()))).ok_or_else(invalid)
            }
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Name(name) => f.write_str(name),
            Kind::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Kind::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

impl_serde_as_string!(Host);

/// The hosts that a [`HostRule`] matches.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum HostPattern {
    /// This host only.
    Exact(Host),
    /// Subdomains of this name at any depth, but not the name itself.
    Subdomains(Host),
}

/// `host` or `*.host`, with an optional `:port`. A rule without a port matches ports 80 and 443.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HostRule {
    pattern: HostPattern,
    port: Option<u16>,
}

impl HostRule {
    /// A rule for one host, without its subdomains.
    pub fn exact(host: Host, port: Option<u16>) -> Self {
        Self { pattern: HostPattern::Exact(host), port }
    }

    /// The narrowest rule that allows this host and port.
    pub fn for_destination(host: Host, port: u16) -> Self {
        Self::exact(host, Some(port).filter(|port| !matches!(port, 80 | 443)))
    }

    /// The hosts that the rule matches.
    pub fn pattern(&self) -> &HostPattern {
        &self.pattern
    }

    /// The port, if the rule names one.
    pub fn port(&self) -> Option<u16> {
        self.port
    }
}

impl FromStr for HostRule {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let invalid = |why: &dyn fmt::Display| {
            Invalid::new(format!(
                "{text:?} is not a host rule: {why}. Write api.example.com, *.example.com or \
                 db.example.com:5432"
            ))
        };
        if text.contains('/') {
            return Err(invalid(&"a rule has no scheme and no path"));
        }
        let (wildcard, authority) =
            text.strip_prefix("*.").map_or((false, text), |rest| (true, rest));
        if authority.contains('*') {
            return Err(invalid(
                &"* can only be the whole first label (the network level full allows every host)",
            ));
        }
        let (host, port) = Host::parse_authority(authority).map_err(|error| invalid(&error))?;
        match (wildcard, host.address()) {
            (true, Some(_)) => Err(invalid(&"an IP address has no subdomains")),
            (true, None) => Ok(Self { pattern: HostPattern::Subdomains(host), port }),
            (false, _) => Ok(Self::exact(host, port)),
        }
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pattern {
            HostPattern::Exact(host) => write!(f, "{host}")?,
            HostPattern::Subdomains(host) => write!(f, "*.{host}")?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl_serde_as_string!(HostRule);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn every_spelling_of_a_host_is_one_value() {
        for (spelling, canonical) in [
            ("API.Example.Test.", "api.example.test"),
            ("bücher.test", "xn--bcher-kva.test"),
            ("0x7f.1", "127.0.0.1"),
            ("2130706433", "127.0.0.1"),
            ("[::ffff:10.0.0.1]", "10.0.0.1"),
            ("[2001:DB8:0::1]", "[2001:db8::1]"),
        ] {
            assert_eq!(spelling.parse::<Host>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn a_malformed_rule_is_refused_with_its_cause() {
        for (rule, cause) in [
            ("https://a.test", "no scheme"),
            ("a.test/v1", "no path"),
            ("*", "first label"),
            ("a.*.test", "first label"),
            ("*a.test", "first label"),
            ("*.10.0.0.1", "no subdomains"),
            ("a.test:0", "port"),
            ("a.test:99999", "port"),
            ("a..test", "not a host name"),
            ("a.test..", "not a host name"),
            ("a b.test", "not a host name"),
            ("a%2etest", "not a host name"),
            ("user@a.test", "not a host name"),
            ("", "not a host name"),
        ] {
            let error = rule.parse::<HostRule>().unwrap_err().to_string();
            assert!(error.contains(cause), "{rule}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            cases: 2000,
            ..Default::default()
        })]

        #[test]
        fn a_rule_reads_back_as_itself(text in r"(\*\.)?[a-cA-C0-2xé_.\[\]:-]{1,12}") {
            if let Ok(rule) = text.parse::<HostRule>() {
                prop_assert_eq!(rule.to_string().parse::<HostRule>(), Ok(rule));
            }
        }
    }
}
