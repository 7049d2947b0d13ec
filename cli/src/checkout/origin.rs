//! Where a checkout is hosted, and which of its commits a session can start from.

use std::time::Duration;

use anyhow::Result;
use berth_protocol::Repository;

use super::Checkout;
use crate::output;

pub(crate) struct Remote {
    pub(super) name: String,
    pub(crate) repository: Repository,
}

/// Any login in the URL is the user's own way in, and stays on their machine.
fn repository(url: &str) -> Option<Repository> {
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
        self.ask(["symbolic-ref", "--quiet", "HEAD"])?
            .strip_prefix("refs/heads/")
            .map(str::to_owned)
    }

    /// The remotes that a session could clone: the current branch's first, and then `origin`.
    pub(crate) fn remotes(&self) -> Vec<Remote> {
        let tracked = self
            .branch()
            .and_then(|branch| self.ask(["config", &format!("branch.{branch}.remote")]));
        let describe = |name: &str| {
            // The user's `insteadOf` may spell out a short name, or lead to a mirror that only they
            // can reach.
            let written = self
                .ask(["config", &format!("remote.{name}.url")])
                .and_then(|url| repository(&url));
            let rewritten = || repository(&self.ask(["remote", "get-url", name])?);
            let is_hosted = |repository: &Repository| {
                repository.host().name().is_none_or(|host| host.contains('.'))
            };
            Some(Remote {
                name: name.to_owned(),
                repository: written.filter(is_hosted).or_else(rewritten)?,
            })
        };
        let mut remotes: Vec<_> =
            self.ask(["remote"]).unwrap_or_default().lines().filter_map(describe).collect();
        remotes.sort_by_key(|remote| {
            (Some(&remote.name) != tracked.as_ref(), remote.name != "origin")
        });
        remotes
    }

    /// The current branch as the remote names it, or a detached commit. `None` is the default
    /// branch.
    ///
    /// Warns of all that the remote lacks, and so the session will.
    pub(crate) async fn pushed_ref(&self, remote: &Remote) -> Result<Option<String>> {
        let (name, advice) =
            (&remote.name, "Push first, or send this checkout as it is with --repo .");
        if !self.edited_files()?.is_empty() {
            output::warn(&format!("The session will not have your uncommitted changes. {advice}"));
        }
        let count = |base: &str| {
            self.ask(["rev-list", "--count", "HEAD", "--not", base]).filter(|count| count != "0")
        };
        let unpushed = |count: String| {
            output::warn(&format!(
                "The session will not have your {count} unpushed commit(s). {advice}"
            ))
        };
        let Some(branch) = self.branch() else {
            let missing = count(&format!("--remotes={name}"));
            return Ok(missing.map_or_else(
                || self.ask(["rev-parse", "HEAD"]),
                |count| (unpushed(count), None).1,
            ));
        };
        let tracks = |branch: &String| {
            self.ask(["rev-parse", "--verify", "--quiet", &format!("refs/remotes/{name}/{branch}")])
                .is_some()
        };
        let upstream = self.ask(["config", &format!("branch.{branch}.merge")]);
        let upstream =
            upstream.and_then(|merged| merged.strip_prefix("refs/heads/").map(str::to_owned));
        if let Some(pushed) = [branch.clone()].into_iter().chain(upstream).find(tracks) {
            count(&format!("refs/remotes/{name}/{pushed}")).map(unpushed);
            // With no ref, the session shares the snapshot and the prebuilds of the default branch.
            return Ok((!self.is_default_branch(name, &pushed).await).then_some(pushed));
        }
        count(&format!("--remotes={name}")).map(unpushed);
        if self.remote_lacks(name, &branch).await {
            output::warn(&format!(
                "The branch {branch} is not pushed, so the session starts from the default branch."
            ));
            return Ok(None);
        }
        Ok(Some(branch))
    }

    /// `None` if the remote does not answer in time.
    async fn ls_remote(&self, arguments: [&str; 3]) -> Option<std::process::Output> {
        let mut asking =
            tokio::process::Command::from(self.git(["ls-remote"].into_iter().chain(arguments)));
        let asked = asking.env("GIT_TERMINAL_PROMPT", "0").kill_on_drop(true).output();
        tokio::time::timeout(Duration::from_secs(15), asked).await.ok()?.ok()
    }

    /// If the remote cannot be asked, the session's own checkout will tell.
    async fn remote_lacks(&self, remote: &str, branch: &str) -> bool {
        const NO_SUCH_REF: i32 = 2;
        let answer = self.ls_remote(["--exit-code", remote, &format!("refs/heads/{branch}")]).await;
        answer.is_some_and(|output| output.status.code() == Some(NO_SUCH_REF))
    }

    /// What this checkout remembers may be out of date, so the remote must agree.
    async fn is_default_branch(&self, remote: &str, branch: &str) -> bool {
        let remembered =
            self.ask(["symbolic-ref", "--quiet", &format!("refs/remotes/{remote}/HEAD")]);
        let line = format!("ref: refs/heads/{branch}\tHEAD\n");
        remembered.is_none_or(|name| name == format!("refs/remotes/{remote}/{branch}"))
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
                repository(url).map(|found| found.to_string()).as_deref(),
                Some("https://git.test/acme/app.git"),
                "{url}"
            );
        }
        assert!(
            ["/srv/app.git", "../app", "mirrors/app", "file:///srv/app"]
                .into_iter()
                .all(|url| repository(url).is_none())
        );
    }
}
