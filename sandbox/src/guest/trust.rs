//! Makes every tool in a sandbox trust the proxy, and every certificate that the host trusts. This
//! runs inside the sandbox.
//!
//! The certificates are in memory, and the filesystem has only links to them. The exception is the
//! system's bundle, from which they are removed before it becomes part of a layer.

use std::collections::HashSet;
use std::fs;

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::prepare::{ensure_symlink, read_text, replace_file};
use super::{JAVA_TRUST_STORE, Preparation, TRUST_BUNDLE};
use crate::error::Result;

/// The certificates that were added to the image's own, the proxy's first.
const ADDED: &str = "/run/berth/trust.crt";

/// `update-ca-certificates` reads this path, so the certificates survive a run of it.
const ANCHOR: &str = "/usr/local/share/ca-certificates/berth.crt";

/// Other distributions' bundles.
const OTHER_BUNDLES: [&str; 3] = [
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/var/lib/ca-certificates/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

/// Chromium ignores the system's store, and takes further authorities as a policy.
const BROWSER_POLICY: &str = "/run/berth/chromium.json";
const BROWSERS: [&str; 3] = ["/etc/chromium", "/etc/opt/chrome", "/etc/opt/chrome_for_testing"];

const BEGIN: &str = "-----BEGIN CERTIFICATE-----\n";
const END: &str = "-----END CERTIFICATE-----\n";

pub(super) fn install(preparation: &Preparation) -> Result<()> {
    let bundle = read_text(TRUST_BUNDLE);
    let known: HashSet<_> = bundle.split_inclusive(END).collect();
    let roots = preparation
        .host_roots
        .iter()
        .map(|der| pem(der))
        .filter(|root| !known.contains(root.as_str()));
    let added = preparation.authority.clone() + &roots.collect::<String>();
    replace_file(ADDED.as_ref(), added.as_bytes())?;
    for path in bundles() {
        replace_file(path.as_ref(), (added.clone() + &read_text(path)).as_bytes())?;
    }
    ensure_symlink(ANCHOR.as_ref(), ADDED)?;

    let bodies: Vec<_> = base64_bodies(&added).collect();
    let policy = serde_json::json!({"CACertificates": bodies});
    replace_file(
        JAVA_TRUST_STORE.as_ref(),
        &java_key_store(bodies.into_iter().chain(base64_bodies(&bundle))),
    )?;
    replace_file(BROWSER_POLICY.as_ref(), policy.to_string().as_bytes())?;
    BROWSERS.iter().try_for_each(|browser| {
        ensure_symlink(format!("{browser}/policies/managed/berth.json").as_ref(), BROWSER_POLICY)
    })
}

/// What [`install`] would need to make another root filesystem trust all that this one does.
pub(super) fn installed() -> Option<Preparation> {
    let authority = read_text(ADDED).split_inclusive(END).next()?.to_owned();
    let others = read_text(TRUST_BUNDLE).replace(&authority, "");
    let roots = base64_bodies(&others).filter_map(|body| BASE64_STANDARD.decode(body).ok());
    Some(Preparation { host_roots: roots.map(Into::into).collect(), authority })
}

/// Removes the added certificates from the system's bundles.
pub(super) fn uninstall() -> Result<()> {
    let added = read_text(ADDED);
    let added: HashSet<_> = added.split_inclusive(END).collect();
    for path in bundles() {
        let kept: String = read_text(path)
            .split_inclusive(END)
            .filter(|certificate| !added.contains(certificate))
            .collect();
        replace_file(path.as_ref(), kept.as_bytes())?;
    }
    Ok(())
}

fn bundles() -> impl Iterator<Item = &'static str> {
    let is_regular_file =
        |path: &&str| fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_file());
    [TRUST_BUNDLE].into_iter().chain(OTHER_BUNDLES.into_iter().filter(is_regular_file))
}

fn pem(der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("{BEGIN}{lines}{END}")
}

fn base64_bodies(bundle: &str) -> impl Iterator<Item = String> {
    bundle.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0.lines().collect()))
}

/// A JKS file of trusted certificates, which every JVM reads. Its password is the customary
/// `changeit`.
fn java_key_store(certificates: impl Iterator<Item = String>) -> Vec<u8> {
    const MAGIC_AND_VERSION: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
    const TRUSTED_CERTIFICATE: [u8; 4] = [0, 0, 0, 2];
    let string = |text: &str| [&(text.len() as u16).to_be_bytes()[..], text.as_bytes()].concat();
    let certificates: Vec<_> =
        certificates.filter_map(|body| BASE64_STANDARD.decode(body).ok()).collect();
    let mut store = [&MAGIC_AND_VERSION[..], &(certificates.len() as u32).to_be_bytes()].concat();
    for (number, der) in certificates.iter().enumerate() {
        let alias = string(&number.to_string());
        let date = [0; 8];
        let length = (der.len() as u32).to_be_bytes();
        store.extend(
            [&TRUSTED_CERTIFICATE[..], &alias, &date, &string("X.509"), &length, der].concat(),
        );
    }
    // The format defines its checksum with this fixed phrase.
    let mut checksum = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    "changeit".encode_utf16().for_each(|unit| checksum.update(&unit.to_be_bytes()));
    checksum.update(b"Mighty Aphrodite");
    checksum.update(&store);
    store.extend(checksum.finish().as_ref());
    store
}
