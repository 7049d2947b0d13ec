//! Signs sessions' commits in OpenSSH's format (PROTOCOL.sshsig). The one Ed25519 key never leaves
//! the control plane.

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;

use super::queries::signing_keys::Purpose;
use crate::Control;
use crate::infra::error::{ControlError, Result};

const ALGORITHM: &str = "ssh-ed25519";
const MAGIC: &[u8] = b"SSHSIG";

/// Encodes SSH strings: each is its length in four bytes, then its bytes.
fn ssh_strings(fields: &[&[u8]]) -> Vec<u8> {
    fields
        .iter()
        .flat_map(|field| [&(field.len() as u32).to_be_bytes()[..], field].concat())
        .collect()
}

/// The key that signs every session's commits and tags.
pub(crate) struct CommitKey(Ed25519KeyPair);

impl Control {
    /// Loads the commit key, and creates it on first use.
    pub(crate) async fn commit_key(&self) -> Result<CommitKey> {
        let failed = |error: &(dyn std::error::Error + 'static)| {
            ControlError::internal("use the key for commits", error)
        };
        loop {
            if let Some(key) = self.store.signing_keys(Purpose::Commit).await?.first() {
                return Ed25519KeyPair::from_pkcs8(&key.pkcs8)
                    .map(CommitKey)
                    .map_err(|error| failed(&error));
            }
            let pkcs8 = Ed25519KeyPair::generate()
                .and_then(|pair| pair.to_pkcs8())
                .map_err(|error| failed(&error))?;
            self.store
                .add_signing_key(Purpose::Commit, "commit", pkcs8.as_ref(), Timestamp::now())
                .await?;
        }
    }
}

impl CommitKey {
    fn public(&self) -> Vec<u8> {
        ssh_strings(&[ALGORITHM.as_bytes(), self.0.public_key().as_ref()])
    }

    /// The public key, as a line of `authorized_keys` has it.
    pub(crate) fn public_line(&self) -> String {
        format!("{ALGORITHM} {}", BASE64_STANDARD.encode(self.public()))
    }

    /// Signs a digest. The namespace is always `git`, so the signature is valid for nothing else.
    pub(crate) fn sign(&self, sha512: &[u8; 64]) -> String {
        let scope = ssh_strings(&[b"git", b"", b"sha512"]);
        let signature = self.0.sign(&[MAGIC, &scope, &ssh_strings(&[sha512])].concat());
        let signature = ssh_strings(&[ALGORITHM.as_bytes(), signature.as_ref()]);
        let blob = [
            MAGIC,
            &1u32.to_be_bytes(),
            &ssh_strings(&[&self.public()]),
            &scope,
            &ssh_strings(&[&signature]),
        ]
        .concat();
        let lines: String =
            blob.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
        format!("-----BEGIN SSH SIGNATURE-----\n{lines}-----END SSH SIGNATURE-----\n")
    }
}
