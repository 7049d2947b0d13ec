//! Secrets at rest, and new bearer tokens.
//!
//! A sealed value is `v1:<key id>:<base64 of nonce, ciphertext and tag>`, made with AES-256-GCM. The name of its record
//! is authenticated with it, so it opens in no other record.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use berth_protocol::{Digest, ErrorKind, Secret};

use crate::error::{ControlError, Result};

pub(crate) struct SealingKey {
    key: RandomizedNonceKey,
    /// `v1:<key id>:`
    prefix: String,
}

impl SealingKey {
    /// Reads the key from its file. `sample` is any value that is already sealed; only without one is a missing key made.
    pub(crate) fn open(path: &Path, sample: Option<&str>) -> Result<Self> {
        let unusable =
            |why: &str| ControlError::new(ErrorKind::Internal, format!("the sealing key {} {why}", path.display()));
        if !path.exists() {
            if sample.is_some() {
                return Err(unusable(
                    "is missing, and the stored secrets cannot be opened without it. Restore it from a backup, or name it with --sealing-key-file",
                ));
            }
            create(path).map_err(|error| ControlError::internal(format_args!("write {}", path.display()), &error))?;
        }
        let text = std::fs::read_to_string(path)
            .map_err(|error| ControlError::internal(format_args!("read {}", path.display()), &error))?;
        let bytes = hex::decode(berth_protocol::clean_text(&text).trim()).unwrap_or_default();
        let key =
            RandomizedNonceKey::new(&AES_256_GCM, &bytes).map_err(|_| unusable("is not 64 hexadecimal digits"))?;
        let prefix = format!("v1:{:.8}:", Digest::of(&bytes).hex());
        if sample.is_some_and(|sealed| !sealed.starts_with(&prefix)) {
            return Err(unusable(
                "is not the one that sealed the stored secrets. Restore that one, or name it with --sealing-key-file",
            ));
        }
        Ok(Self { key, prefix })
    }

    pub(crate) fn prefix(&self) -> &str {
        &self.prefix
    }

    pub(crate) fn seal(&self, record: &str, plain: &[u8]) -> Result<String> {
        let mut sealed = plain.to_vec();
        let nonce = self.key.seal_in_place_append_tag(Aad::from(record), &mut sealed);
        let nonce = nonce.map_err(|error| ControlError::internal("seal a secret", &error))?;
        Ok(self.prefix.clone() + &BASE64_STANDARD.encode([&nonce.as_ref()[..], &sealed].concat()))
    }

    pub(crate) fn unseal(&self, record: &str, sealed: &str) -> Result<Vec<u8>> {
        let open = || {
            let mut bytes = BASE64_STANDARD.decode(sealed.strip_prefix(&self.prefix)?).ok()?;
            let (nonce, rest) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
            Some(self.key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(record), rest).ok()?.to_vec())
        };
        open().ok_or_else(|| ControlError::conflict(format!("the stored secret {record:?} is damaged. Store it again")))
    }
}

/// The key appears under its name only when it is whole and on disk.
fn create(path: &Path) -> io::Result<()> {
    let partial = path.with_extension("new");
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
    writeln!(file, "{}", random_hex())?;
    file.sync_all()?;
    std::fs::rename(partial, path)?;
    File::open(path.parent().unwrap_or(Path::new(".")))?.sync_all()
}

pub(crate) fn random_bytes() -> [u8; 32] {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

fn random_hex() -> String {
    hex::encode(random_bytes())
}

pub(crate) fn new_token() -> Secret {
    Secret::new(format!("berth_{}", random_hex()))
}

/// A token has 256 random bits, so a fast hash is enough.
pub(crate) fn token_hash(token: &Secret) -> String {
    Digest::of(token.expose()).hex()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_opens_only_with_its_key_and_in_its_record() {
        let folder = tempfile::tempdir().unwrap();
        let (path, other) = (folder.path().join("a.key"), folder.path().join("b.key"));
        let sealed = SealingKey::open(&path, None).unwrap().seal("one", b"hunter2").unwrap();

        let key = SealingKey::open(&path, Some(&sealed)).unwrap();
        assert_eq!(key.unseal("one", &sealed).unwrap(), b"hunter2");
        assert!(key.unseal("two", &sealed).is_err());

        assert!(SealingKey::open(&other, Some(&sealed)).is_err_and(|error| error.to_string().contains("is missing")));
        SealingKey::open(&other, None).unwrap();
        assert!(
            SealingKey::open(&other, Some(&sealed)).is_err_and(|error| error.to_string().contains("is not the one"))
        );
    }
}
