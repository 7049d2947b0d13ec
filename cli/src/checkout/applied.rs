//! What a checkout remembers of applying its `berth.yaml`. That is in its git settings, which no
//! commit and no session can change.

use std::path::{Path, PathBuf};

use berth_protocol::Digest;
use berth_protocol::environment::{Environment, EnvironmentSpec};

use super::Checkout;

/// Set while the checkout may have files that a session wrote, and that nobody has confirmed.
const TELEPORTED: &str = "berth.teleported";

/// The last time that the checkout's file was applied to an environment.
#[derive(PartialEq)]
pub(crate) struct LastApplied {
    /// The environment's version after that.
    pub(crate) version: u64,
    /// Of the settings in the file.
    pub(crate) digest: String,
}

impl LastApplied {
    pub(crate) fn new(environment: &Environment, declared: &EnvironmentSpec) -> Self {
        let digest = Digest::of(serde_json::json!(declared).to_string()).hex();
        Self { version: environment.spec.version.unwrap_or_default(), digest }
    }
}

impl Checkout {
    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn manifest(&self) -> PathBuf {
        self.root.join("berth.yaml")
    }

    /// The name of its repository, or else of its folder.
    pub(crate) fn project_name(&self) -> String {
        let hosted = self.remotes().first().map(|remote| remote.repository.name().to_owned());
        let path = hosted.unwrap_or_else(|| self.root.to_string_lossy().into_owned());
        path.rsplit('/').next().unwrap_or_default().to_owned()
    }

    pub(crate) fn last_applied(&self, environment: &Environment) -> Option<LastApplied> {
        let value =
            self.try_git(["config", "--local", &format!("berth.{}.applied", environment.id)])?;
        let (version, digest) = value.split_once(' ')?;
        Some(LastApplied { version: version.parse().ok()?, digest: digest.into() })
    }

    /// A failure is ignored. Its only effect is that berth asks again.
    pub(crate) fn record_applied(&self, environment: &Environment, declared: &EnvironmentSpec) {
        let now = LastApplied::new(environment, declared);
        if self.last_applied(environment).as_ref() != Some(&now) {
            let key = format!("berth.{}.applied", environment.id);
            self.try_git(["config", &key, &format!("{} {}", now.version, now.digest)]);
        }
    }

    pub(super) fn record_teleport(&self) -> anyhow::Result<()> {
        super::run(self.git(["config", TELEPORTED, "true"])).map(drop)
    }

    pub(crate) fn forget_teleport(&self) {
        self.try_git(["config", "--unset", TELEPORTED]);
    }

    /// Whether there is a sign that a session wrote one of these files.
    pub(crate) fn may_be_from_session(&self, files: &[PathBuf]) -> bool {
        let has_trailer = |file: &PathBuf| {
            let mut log = self.git(["--literal-pathspecs", "log", "-1", "--format=%B", "--"]);
            log.arg(file.canonicalize().unwrap_or_else(|_| file.clone()));
            super::run_text(log).is_ok_and(|message| message.contains("Claude-Session:"))
        };
        let branch = self.try_git(["symbolic-ref", "--quiet", "HEAD"]).unwrap_or_default();
        self.try_git(["config", "--local", TELEPORTED]).is_some()
            || branch.starts_with("refs/heads/claude/")
            || files.iter().any(has_trailer)
    }

    /// Whether the file, or the one that it links to, is part of the repository.
    pub(crate) fn tracks(&self, file: &Path) -> bool {
        let Ok(file) = file.canonicalize() else { return false };
        let mut list = self.git(["--literal-pathspecs", "ls-files", "--error-unmatch", "--"]);
        list.arg(file);
        super::run(list).is_ok()
    }
}
