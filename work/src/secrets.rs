//! Recognizes files that hold credentials, and so must not be committed or uploaded.

use std::collections::BTreeSet;
use std::path::Path;

const CREDENTIAL_NAMES: &str = ".env .envrc .git-credentials .netrc .npmrc .pgpass .pypirc \
                                credentials credentials.json id_dsa id_ecdsa id_ed25519 id_rsa \
                                kubeconfig";
const CREDENTIAL_ENDINGS: &str =
    ".env .jks .key .keystore .p12 .p8 .pem .pfx .ppk .tfstate .tfvars .tfvars.json";

/// Whether a file with this name usually holds a password, a token or a key.
pub fn is_named_like_a_credential(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_sample =
        [".example", ".sample", ".template"].iter().any(|ending| name.ends_with(ending));
    CREDENTIAL_NAMES.split_whitespace().any(|known| name == known)
        || CREDENTIAL_ENDINGS.split(' ').any(|ending| name.ends_with(ending))
        || (name.starts_with(".env.") && !is_sample)
}

/// Returns the start of each private key in a file, whether as PEM or inside a string. Code that
/// only mentions the PEM header has none.
pub fn private_keys(content: &[u8]) -> BTreeSet<String> {
    let key_at = |at: usize| {
        let text =
            String::from_utf8_lossy(&content[at..content.len().min(at + 512)]).replace("\\n", "\n");
        let (header, rest) = text.strip_prefix("-----BEGIN ")?.split_once("-----")?;
        let body = rest.split("-----").next().filter(|_| header.contains("PRIVATE KEY"))?;
        let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c);
        let has_key = body.split(|c| !is_base64(c)).any(|run| run.len() >= 40);
        // However short its body, a header on a line of its own begins a key.
        let is_alone = (at == 0 || content[at - 1] == b'\n') && body.starts_with(['\r', '\n']);
        (has_key || is_alone).then(|| body.chars().filter(|c| is_base64(*c)).take(256).collect())
    };
    memchr::memmem::find_iter(content, b"-----BEGIN ").filter_map(key_at).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_known_by_their_names_in_any_case() {
        let looks = |path: &str| is_named_like_a_credential(path.as_ref());
        assert!(
            [
                ".env",
                "api/.ENV.local",
                "prod.env",
                "a/prod.auto.tfvars",
                "tls/Server.KEY",
                ".ssh/id_ed25519"
            ]
            .into_iter()
            .all(looks)
        );
        assert!(
            ![".env.example", "src/env.rs", "keys.rs", "id_rsa.pub", "main.tf"]
                .into_iter()
                .any(looks)
        );
    }

    #[test]
    fn a_key_is_found_in_any_wrapping_and_its_mere_header_is_not() {
        let has_key = |text: &str| {
            !private_keys(text.replace("BODY", &"Ab1+".repeat(16)).as_bytes()).is_empty()
        };
        for text in [
            "-----BEGIN OPENSSH PRIVATE KEY-----\r\nBODY\r\n",
            r#"{"private_key": "-----BEGIN PRIVATE KEY-----\nBODY\n-----END PRIVATE KEY-----\n"}"#,
            "key: |\n  -----BEGIN RSA PRIVATE KEY-----\n  Proc-Type: 4,ENCRYPTED\n\n  BODY",
            "-----BEGIN PGP PRIVATE KEY BLOCK-----\n\nshort",
        ] {
            assert!(has_key(text), "{text}");
        }
        assert!(!has_key("-----BEGIN CERTIFICATE-----\nBODY"));
        assert!(!has_key(
            "if text.startswith('-----BEGIN PRIVATE KEY-----'):\n    return parse(text)"
        ));
    }
}
