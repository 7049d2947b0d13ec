//! Reads the logins that `docker login` and Docker's credential helpers store.

use std::io::ErrorKind;
use std::path::PathBuf;

use berth_protocol::{Secret, clean_text};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use oci_client::Reference;

use super::RegistryAccess;
use crate::error::{Result, Step};

/// The name under which Docker stores Docker Hub's login.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";

/// With this user name, Azure's registries take an identity token as the password.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

impl RegistryAccess {
    /// The user name and password that Docker has for this image's registry, if any. It may run a
    /// credential helper.
    pub fn docker_login(reference: &str) -> Result<Option<(String, Secret)>> {
        let configured =
            std::env::var_os("DOCKER_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
        let dir = configured.or_else(|| Some(std::env::home_dir()?.join(".docker")));
        // The pull reports a reference that is not valid.
        let (Some(dir), Ok(reference)) = (dir, reference.parse::<Reference>()) else {
            return Ok(None);
        };
        let path = dir.join("config.json");
        let step = format!("get the login for {} from {}", reference.registry(), path.display());
        let config = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => clean_text(&read.step(&step)?),
        };
        find_login(&config, &reference).step(step)
    }
}

fn find_login(
    config: &str,
    reference: &Reference,
) -> Result<Option<(String, Secret)>, CredentialRetrievalError> {
    let server = if reference.resolve_registry() == "index.docker.io" {
        DOCKER_HUB
    } else {
        reference.registry()
    };
    match docker_credential::get_credential_from_reader(config.as_bytes(), server) {
        Ok(DockerCredential::UsernamePassword(_, password)) if password.is_empty() => Ok(None),
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            Ok(Some((user, Secret::new(password))))
        }
        Ok(DockerCredential::IdentityToken(token)) => {
            Ok(Some((TOKEN_USER.into(), Secret::new(token))))
        }
        Err(CredentialRetrievalError::NoCredentialConfigured) => Ok(None),
        // Docker's helper protocol reports a missing login only with these words.
        Err(CredentialRetrievalError::HelperFailure { stdout, .. })
            if stdout.contains("credentials not found") =>
        {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_to_its_own_registry() {
        let config = r#"{"auths": {
            "https://index.docker.io/v1/": {"auth": "aHViOmE="},
            "a.test:5000": {"auth": "b3duOmI="}
        }}"#;
        let user = |reference: &str| {
            find_login(config, &reference.parse().unwrap()).unwrap().map(|(user, _)| user)
        };
        assert_eq!(
            [user("debian"), user("a.test:5000/dev:1")],
            [Some("hub".into()), Some("own".into())]
        );
        assert_eq!([user("a.test/dev"), user("b.test/a.test/dev")], [None, None]);
    }
}
