//! Secrets at rest, and new bearer tokens.
//!
//! A sealed value is `v1:<key id>:<base64 of nonce, ciphertext and tag>`, made with AES-256-GCM.
//! The name of its record is authenticated with it, so it opens in no other record.
//!
//! The key file has one key on each line. It is read again for a key that was not in it, so one can
//! be added at any time.

use std::io;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use berth_protocol::{Digest, ErrorCode, Secret};

use super::error::{ControlError, Result};

/// The keys in the sealing key file.
pub(crate) struct KeyRing {
    path: PathBuf,
    known: Mutex<Vec<Arc<Key>>>,
}

struct Key {
    key: RandomizedNonceKey,
    line: Secret,
    /// `v1:<key id>:`
    prefix: String,
}

impl KeyRing {
    /// Opens the key file, and checks that it has the key of `sample`: any stored sealed value, or
    /// its prefix. A missing file is created only if there is no sample.
    pub(crate) fn open(path: &Path, sample: Option<&str>) -> Result<Self> {
        let ring = Self { path: path.into(), known: Mutex::default() };
        if !path.exists() {
            if sample.is_some() {
                return Err(ring.unusable(
                    "is missing, and the stored secrets cannot be opened without it. Restore it \
                     from a backup, or name it with --sealing-key-file",
                ));
            }
            ring.write(&random_hex())?;
        }
        ring.key_of(sample).map(|_| ring)
    }

    fn unusable(&self, why: &str) -> ControlError {
        ControlError::new(
            ErrorCode::Internal,
            format!("the sealing key {} {why}", self.path.display()),
        )
    }

    /// Reads the file again. Returns at least one key.
    fn read(&self) -> Result<Vec<Arc<Key>>> {
        let text = std::fs::read_to_string(&self.path).map_err(|error| {
            ControlError::internal(format_args!("read {}", self.path.display()), &error)
        })?;
        let key = |line: &str| {
            let bytes = hex::decode(line).ok()?;
            let key = RandomizedNonceKey::new(&AES_256_GCM, &bytes).ok()?;
            let prefix = format!("v1:{:.8}:", Digest::of(&bytes).hex());
            Some(Arc::new(Key { key, line: Secret::new(line), prefix }))
        };
        let keys: Option<Vec<_>> =
            berth_protocol::clean_text(&text).split_whitespace().map(key).collect();
        let keys = keys
            .filter(|keys| !keys.is_empty())
            .ok_or_else(|| self.unusable("is not 64 hexadecimal digits on each line"))?;
        self.known.lock().expect("no panic holds this lock").clone_from(&keys);
        Ok(keys)
    }

    /// Replaces the file atomically, and flushes it to disk.
    fn write(&self, lines: &str) -> Result<()> {
        let folder =
            self.path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let write = || -> io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            writeln!(file, "{lines}")?;
            file.as_file().sync_all()?;
            file.persist(&self.path)?;
            std::fs::File::open(folder)?.sync_all()
        };
        write().map_err(|error| {
            ControlError::internal(format_args!("write {}", self.path.display()), &error)
        })
    }

    /// The key that a sealed value or a prefix names, or else the first.
    fn key_of(&self, sealed: Option<&str>) -> Result<Arc<Key>> {
        let find = |keys: &[Arc<Key>]| {
            keys.iter()
                .find(|key| sealed.is_none_or(|sealed| sealed.starts_with(&key.prefix)))
                .cloned()
        };
        let known = find(&self.known.lock().expect("no panic holds this lock"));
        match known {
            Some(key) => Ok(key),
            None if sealed
                .is_some_and(|sealed| sealed.starts_with('v') && !sealed.starts_with("v1:")) =>
            {
                Err(ControlError::conflict(
                    "a stored secret is from a newer berth. Upgrade the server",
                ))
            }
            None => find(&self.read()?).ok_or_else(|| {
                self.unusable(
                    "is not the one that sealed the stored secrets. Restore that one, or name it \
                     with --sealing-key-file",
                )
            }),
        }
    }

    /// The prefixes of the file's current keys, in order.
    pub(crate) fn prefixes(&self) -> Result<Vec<String>> {
        Ok(self.read()?.iter().map(|key| key.prefix.clone()).collect())
    }

    /// Rewrites the file with the key that has the prefix `kept`, followed by a new key.
    pub(crate) fn add_key(&self, kept: &str) -> Result<()> {
        self.write(&format!("{}\n{}", self.key_of(Some(kept))?.line.expose(), random_hex()))
    }

    /// Encrypts `plain` for `record`, with the key that has this prefix, or else the first key.
    pub(crate) fn seal(&self, prefix: Option<&str>, record: &str, plain: &[u8]) -> Result<String> {
        let (key, mut sealed) = (self.key_of(prefix)?, plain.to_vec());
        let nonce = key.key.seal_in_place_append_tag(Aad::from(record), &mut sealed);
        let nonce = nonce.map_err(|error| ControlError::internal("seal a secret", &error))?;
        Ok(key.prefix.clone() + &BASE64_STANDARD.encode([&nonce.as_ref()[..], &sealed].concat()))
    }

    /// Decrypts a value that was sealed for `record`.
    pub(crate) fn unseal(&self, record: &str, sealed: &str) -> Result<Vec<u8>> {
        let key = self.key_of(Some(sealed))?;
        let open = || {
            let mut bytes = BASE64_STANDARD.decode(sealed.strip_prefix(&key.prefix)?).ok()?;
            let (nonce, rest) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
            Some(
                key.key
                    .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(record), rest)
                    .ok()?
                    .to_vec(),
            )
        };
        open().ok_or_else(|| {
            ControlError::conflict(format!(
                "the stored secret {record:?} is damaged. Store it again"
            ))
        })
    }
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

/// The stored form of a token. A token has 256 random bits, so a fast hash is enough.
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
        let sealed = KeyRing::open(&path, None).unwrap().seal(None, "one", b"hunter2").unwrap();

        let key = KeyRing::open(&path, Some(&sealed)).unwrap();
        assert_eq!(key.unseal("one", &sealed).unwrap(), b"hunter2");
        assert!(key.unseal("two", &sealed).is_err());

        assert!(
            KeyRing::open(&other, Some(&sealed))
                .is_err_and(|error| error.to_string().contains("is missing"))
        );
        KeyRing::open(&other, None).unwrap();
        assert!(
            KeyRing::open(&other, Some(&sealed))
                .is_err_and(|error| error.to_string().contains("is not the one"))
        );
    }
}
