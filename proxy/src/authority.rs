//! One sandbox's certificate authority. Its key is generated in memory and is never stored.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use berth_protocol::Host;
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;

use crate::ProxyError;

const MAX_CACHED_HOSTS: usize = 256;

/// The HTTP version that a client gets if it offers both. A client that offers only one gets that
/// one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Preferred {
    Http1,
    Http2,
}

/// The certificate authority that signs a proxy's certificates.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    servers: Mutex<HashMap<(Host, Preferred), Arc<ServerConfig>>>,
}

impl Authority {
    /// Generates a new key and a self-signed certificate.
    pub fn generate() -> Result<Self, ProxyError> {
        // Trust stores find an issuer by name, so each authority needs a unique name.
        let mut params =
            params(&format!("berth sandbox {}", Timestamp::now().as_nanosecond()), 3650);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self {
            issuer: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?,
            servers: Mutex::default(),
        })
    }

    /// The authority's certificate, in PEM.
    pub fn certificate(&self) -> String {
        self.issuer.pem()
    }

    /// Returns a TLS configuration with a certificate for `host`.
    pub(crate) fn server_config(
        &self,
        host: &Host,
        preferred: Preferred,
    ) -> Result<Arc<ServerConfig>, ProxyError> {
        let mut servers = self.servers.lock().expect("no panic holds this lock");
        if let Some(server) = servers.get(&(host.clone(), preferred)) {
            return Ok(server.clone());
        }
        let mut params = params("berth proxy", 365);
        params.subject_alt_names = vec![match host.address() {
            Some(address) => rcgen::SanType::IpAddress(address),
            None => rcgen::SanType::DnsName(host.to_string().try_into()?),
        }];
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        // rcgen derives the serial number from the key, and NSS refuses a repeated serial number.
        let key = KeyPair::generate()?;
        let chain = vec![params.signed_by(&key, &self.issuer)?.into()];
        let mut server = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key.into())?;
        let protocols = match preferred {
            Preferred::Http1 => ["http/1.1", "h2", "http/1.0"],
            Preferred::Http2 => ["h2", "http/1.1", "http/1.0"],
        };
        server.alpn_protocols = protocols.map(Vec::from).into();
        if servers.len() == MAX_CACHED_HOSTS {
            servers.clear();
        }
        Ok(servers.entry((host.clone(), preferred)).or_insert(Arc::new(server)).clone())
    }
}

/// The cryptography for all TLS in this crate.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn params(name: &str, days: i64) -> CertificateParams {
    let day = |offset: i64| {
        let date = jiff::tz::TimeZone::UTC
            .to_datetime(Timestamp::now() + SignedDuration::from_hours(24 * offset));
        rcgen::date_time_ymd(
            date.year().into(),
            date.month().unsigned_abs(),
            date.day().unsigned_abs(),
        )
    };
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = day(-1);
    params.not_after = day(days);
    params
}
