//! Where a checkout is hosted, and which of its commits a session can start from.

use std::time::Duration;

use anyhow::Result;
use berth_protocol::Repository;

use super::Checkout;
use crate::output;

/// A git remote that a session can clone.
pub(crate) struct Remote {
    pub(super) name: String,
    pub(crate) repository: Repository,
}

/// Parses a remote's URL. Any user name and password in it are removed, so they stay on this
/// machine.
fn parse_remote_url(url: &str) -> Option<Repository> {
    match url::Url::parse(url) {
        Ok(mut url) if url.scheme().starts_with("http") => {
            url.set_username("").and(url.set_password(None)).ok()?;
            url.as_str().parse().ok()
        }
        _ => Repository::from_url(
            &url.replacen("git+ssh:", "ssh:", 1).replacen("git://", "https://", 1),
        )
        .ok(),
    }
}

impl Checkout {
    fn branch(&self) -> Option<String> {
        self.try_git(["symbolic-ref", "--quiet", "HEAD"])?
            .strip_prefix("refs/heads/")
            .map(str::to_owned)
    }

    /// The remotes that a session could clone: the current branch's first, and then `origin`.
    pub(crate) fn remotes(&self) -> Vec<Remote> {
        let tracked = self
            .branch()
            .and_then(|branch| self.try_git(["config", &format!("branch.{branch}.remote")]));
        let describe = |name: &str| {
            // Prefer the URL as written, because `insteadOf` may point to a mirror that only the
            // user can reach. But a short alias is usable only after that rewrite.
            let written = self
                .try_git(["config", &format!("remote.{name}.url")])
                .and_then(|url| parse_remote_url(&url));
            let rewritten = || parse_remote_url(&self.try_git(["remote", "get-url", name])?);
            let is_hosted = |repository: &Repository| {
                repository.host().name().is_none_or(|host| host.contains('.'))
            };
            Some(Remote {
                name: name.to_owned(),
                repository: written.filter(is_hosted).or_else(rewritten)?,
            })
        };
        let mut remotes: Vec<_> =
            self.try_git(["remote"]).unwrap_or_default().lines().filter_map(describe).collect();
        remotes.sort_by_key(|remote| {
            (Some(&remote.name) != tracked.as_ref(), remote.name != "origin")
        });
        remotes
    }

    /// The ref that a session should start from: the remote's name for the current branch, or a
    /// detached commit. `None` means the default branch.
    ///
    /// Warns of local work that the remote does not have, because the session will not have it
    /// either.
    pub(crate) async fn pushed_ref(&self, remote: &Remote) -> Result<Option<String>> {
        let name = &remote.name;
        let advice = "Push first, or upload this checkout with: --repo .";
        if !self.edited_files()?.is_empty() {
            output::warn(&format!("the session will not have your uncommitted changes. {advice}"));
        }
        // Returns whether `HEAD` has commits that `base` does not.
        let warn_if_ahead_of = |base: &str| {
            let count = self.try_git(["rev-list", "--count", "HEAD", "--not", base]);
            let Some(count) = count.filter(|count| count != "0") else { return false };
            output::warn(&format!(
                "the session will not have your {count} unpushed commit(s). {advice}"
            ));
            true
        };
        let Some(branch) = self.branch() else {
            let is_ahead = warn_if_ahead_of(&format!("--remotes={name}"));
            return Ok(if is_ahead { None } else { self.try_git(["rev-parse", "HEAD"]) });
        };
        let tracks = |branch: &String| {
            self.try_git([
                "rev-parse",
                "--verify",
                "--quiet",
                &format!("refs/remotes/{name}/{branch}"),
            ])
            .is_some()
        };
        let upstream = self.try_git(["config", &format!("branch.{branch}.merge")]);
        let upstream =
            upstream.and_then(|merged| merged.strip_prefix("refs/heads/").map(str::to_owned));
        if let Some(pushed) = [branch.clone()].into_iter().chain(upstream).find(tracks) {
            warn_if_ahead_of(&format!("refs/remotes/{name}/{pushed}"));
            // With no ref, the session shares the snapshot and the prebuilds of the default branch.
            return Ok((!self.is_default_branch(name, &pushed).await).then_some(pushed));
        }
        warn_if_ahead_of(&format!("--remotes={name}"));
        if self.remote_lacks(name, &branch).await {
            output::warn(&format!(
                "the branch {branch} is not pushed, so the session starts from the default branch."
            ));
            return Ok(None);
        }
        Ok(Some(branch))
    }

    /// `None` if the remote does not answer in time.
    async fn ls_remote(&self, arguments: [&str; 3]) -> Option<std::process::Output> {
        let mut command =
            tokio::process::Command::from(self.git(["ls-remote"].into_iter().chain(arguments)));
        let finished = command.env("GIT_TERMINAL_PROMPT", "0").kill_on_drop(true).output();
        tokio::time::timeout(Duration::from_secs(15), finished).await.ok()?.ok()
    }

    /// False if the remote cannot be reached. The session's own checkout then reports a missing
    /// branch.
    async fn remote_lacks(&self, remote: &str, branch: &str) -> bool {
        const NO_SUCH_REF: i32 = 2;
        let answer = self.ls_remote(["--exit-code", remote, &format!("refs/heads/{branch}")]).await;
        answer.is_some_and(|output| output.status.code() == Some(NO_SUCH_REF))
    }

    /// Asks the remote too, because the local `refs/remotes/NAME/HEAD` may be out of date.
    async fn is_default_branch(&self, remote: &str, branch: &str) -> bool {
        let cached =
            self.try_git(["symbolic-ref", "--quiet", &format!("refs/remotes/{remote}/HEAD")]);
        let line = format!("ref: refs/heads/{branch}\tHEAD\n");
        cached.is_none_or(|name| name == format!("refs/remotes/{remote}/{branch}"))
            && self
                .ls_remote(["--symref", remote, "HEAD"])
                .await
                .is_some_and(|it| it.stdout.starts_with(line.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_remote_names_one_repository() {
        for url in [
            "https://me:token@git.test/acme/app.git",
            "git@git.test:acme/app.git",
            "git.test:/acme/app.git",
            "ssh://git@git.test:2222/acme/app.git",
            "git+ssh://git@git.test/acme/app.git",
            "git://git.test/acme/app.git",
        ] {
            assert_eq!(
                parse_remote_url(url).map(|found| found.to_string()).as_deref(),
                Some("https://git.test/acme/app.git"),
                "{url}"
            );
        }
        assert!(
            ["/srv/app.git", "../app", "mirrors/app", "file:///srv/app"]
                .into_iter()
                .all(|url| parse_remote_url(url).is_none())
        );
    }
}
