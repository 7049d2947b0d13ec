//! Handles redirects for a repository that was renamed or transferred. The new path would get no
//! token, so the client gets a denial with the new name.

use berth_protocol::Repository;
use berth_protocol::forge::moved_message;
use url::Url;

use crate::denial::Denial;

/// The rule in the audit log.
pub(crate) const MOVED: &str = "repository moved";

/// Denies a redirect of the ref list to another repository. A redirect that only adds `.git` is
/// allowed, and so is one to a login page.
pub(super) fn check_git_redirect(repository: &Repository, location: &str) -> Result<(), Denial> {
    let target = || {
        let mut url = Url::parse(&format!("{repository}/info/refs")).ok()?.join(location).ok()?;
        url.set_query(None);
        url.as_str().strip_suffix("/info/refs")?.parse::<Repository>().ok()
    };
    match target() {
        Some(new)
            if new.host() != repository.host()
                || !new.name().eq_ignore_ascii_case(repository.name()) =>
        {
            Err(Denial::request(MOVED, moved_message(repository, &new.to_string())))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_redirect_to_another_repository_is_a_move() {
        let moved = |location| {
            check_git_redirect(&"https://git.test/acme/app".parse().unwrap(), location).err()
        };
        for (location, new) in [
            (
                "https://git.test/corp/web.git/info/refs?service=git-upload-pack",
                "https://git.test/corp/web.git",
            ),
            ("/acme/app2/info/refs", "https://git.test/acme/app2"),
            ("https://new.test/acme/app/info/refs", "https://new.test/acme/app"),
        ] {
            assert!(
                moved(location).unwrap().message.contains(&format!("has moved to {new}.")),
                "{location}"
            );
        }
        for location in [
            "https://git.test/acme/app.git/info/refs?service=git-upload-pack",
            "/users/sign_in",
            "//",
        ] {
            assert_eq!(moved(location), None, "{location}");
        }
    }
}
