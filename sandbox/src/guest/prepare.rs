//! The files that make an image trust its proxy and find its gateway. This runs inside the sandbox.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Preparation, TRUST_BUNDLE};
use crate::error::{Result, Step};
use crate::gateway::GATEWAY_ADDRESS;

/// The certificates that were added to the image's own, the proxy's first.
const ADDED: &str = "/run/berth/trust.crt";

/// Where `update-ca-certificates` finds them, so that they outlast it. It is a link, so a layer holds none of them.
const ANCHOR: &str = "/usr/local/share/ca-certificates/berth.crt";

/// Other distributions' bundles.
const OTHER_BUNDLES: [&str; 3] = [
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/var/lib/ca-certificates/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

const GIT_CONFIG: &str = "/run/berth/gitconfig";
const END: &str = "-----END CERTIFICATE-----\n";

pub(super) fn prepare(preparation: &Preparation) -> Result<()> {
    replace("/etc/resolv.conf".as_ref(), format!("nameserver {GATEWAY_ADDRESS}\n").as_bytes())?;
    add_once("/etc/hosts", "127.0.0.1\tlocalhost berth\n::1\tlocalhost ip6-localhost\n")?;
    replace(GIT_CONFIG.as_ref(), preparation.git_config.as_bytes())?;
    add_once("/etc/gitconfig", &format!("[include]\n\tpath = {GIT_CONFIG}\n"))?;

    let bundle = text(TRUST_BUNDLE);
    let known: HashSet<_> = bundle.split_inclusive(END).collect();
    let roots = preparation.host_roots.iter().map(|der| pem(der)).filter(|root| !known.contains(root.as_str()));
    let added = preparation.authority.clone() + &roots.collect::<String>();
    replace(ADDED.as_ref(), added.as_bytes())?;
    for path in bundles() {
        replace(path.as_ref(), (added.clone() + &text(path)).as_bytes())?;
    }
    clear(ANCHOR.as_ref())?;
    std::os::unix::fs::symlink(ADDED, ANCHOR).step(format_args!("create {ANCHOR}"))
}

pub(super) fn unprepare() -> Result<()> {
    let added = text(ADDED);
    let added: HashSet<_> = added.split_inclusive(END).collect();
    for path in bundles() {
        let kept: String = text(path).split_inclusive(END).filter(|certificate| !added.contains(certificate)).collect();
        replace(path.as_ref(), kept.as_bytes())?;
    }
    Ok(())
}

fn bundles() -> impl Iterator<Item = &'static str> {
    let is_own_file = |path: &&str| fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_file());
    [TRUST_BUNDLE].into_iter().chain(OTHER_BUNDLES.into_iter().filter(is_own_file))
}

fn pem(der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}{END}")
}

/// A missing file reads as empty.
fn text(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// Puts the lines first, so that what the image or its setup wrote there overrides them.
fn add_once(path: &str, lines: &str) -> Result<()> {
    let content = text(path);
    if content.contains(lines) { Ok(()) } else { replace(path.as_ref(), (lines.to_owned() + &content).as_bytes()) }
}

/// Writes a file, in place of a link if one is there.
pub(super) fn replace(path: &Path, content: &[u8]) -> Result<()> {
    clear(path)?;
    fs::write(path, content).step(format_args!("write {}", path.display()))
}

fn clear(path: &Path) -> Result<()> {
    // If something is left in the way, creating the new file says so.
    let _ = fs::remove_file(path);
    path.parent().map_or(Ok(()), fs::create_dir_all).step(format_args!("create the folder of {}", path.display()))
}
