//! Collects the changes that are not delivered, and reports them to the user.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::baseline::Stamp;
use crate::error::Result;
use crate::path::GitPath;
use crate::repo::Repo;
use crate::summary::short_list;

/// The file in the state folder that lists what earlier notices have reported.
const REPORTED_FILE: &str = "named.json";

/// Why a change is not delivered. The variants' names are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reason {
    Credential,
    ConflictMarkers,
    Setup,
    Service,
    Dependencies,
    Ignored,
    Hidden,
    Worktree,
    Submodule,
    Branch,
    Stash,
    TooLarge,
}

impl Reason {
    /// The notice for `names`, which all have this reason.
    pub(crate) fn explain(self, names: &str) -> String {
        let include = "To include one, have the session run: git config --add berth.include PATH";
        match self {
            Self::Credential => {
                format!("Left out, because they look like credentials: {names}. {include}")
            }
            Self::ConflictMarkers => {
                format!("Left out, because they have conflict markers: {names}. {include}")
            }
            Self::Setup => format!(
                "Left out, because they contain changes from the setup or start script: {names}. \
                 {include}"
            ),
            Self::Service => {
                format!("Left out, because the start script or its services wrote them: {names}")
            }
            Self::Dependencies => {
                format!("Left out, because they are installed dependencies: {names}. {include}")
            }
            Self::Ignored => format!("Left out, because git ignores them: {names}"),
            Self::Hidden => format!(
                "Left out, because git is set to assume them unchanged or to skip them: {names}"
            ),
            Self::Worktree => format!("Left out, because they are other git work trees: {names}"),
            Self::Submodule => format!(
                "Left out, because they are changes inside submodules: {names}. `berth session \
                 diff` shows them. To push them, start a session with another --repo for the \
                 submodule's repository"
            ),
            Self::Branch => format!("Left out: the unpushed commits of the other branches {names}"),
            Self::TooLarge => {
                format!("Left out, because they are larger than 5 GiB: {names}. {include}")
            }
            Self::Stash => format!("Left out: the stashed changes {names}"),
        }
    }
}

/// The paths that one operation has left out, each with its reason.
#[derive(Default)]
pub(crate) struct LeftOut(BTreeSet<(Reason, GitPath)>);

impl LeftOut {
    pub(crate) fn add(&mut self, reason: Reason, path: &GitPath) {
        self.0.insert((reason, path.clone()));
    }

    /// Sends one notice for each reason.
    pub(crate) fn report(&self, repo: &Repo) {
        let mut names = BTreeMap::<_, Vec<_>>::new();
        for (reason, path) in &self.0 {
            names.entry(*reason).or_default().push(format!("{}{path}", repo.prefix));
        }
        for (reason, names) in names {
            repo.notice(reason.explain(&short_list(names)));
        }
    }

    /// Reports only the paths that no earlier turn has reported, or that have changed since.
    pub(crate) fn report_new(mut self, repo: &Repo) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let reported: Vec<((Reason, GitPath), Stamp)> = repo.state_dir().read(REPORTED_FILE)?;
        let reported: BTreeMap<_, _> = reported.into_iter().collect();
        let mut now_reported = reported.clone();
        self.0.retain(|(reason, path)| {
            let keeps_changing =
                matches!(reason, Reason::Service | Reason::Ignored) || path.is_folder();
            let stamp =
                if keeps_changing { Stamp::default() } else { Stamp::of(&repo.git.file(path)) };
            // A service may give each file a new name.
            let key = if *reason == Reason::Service {
                path.folders().last().unwrap_or_default()
            } else {
                path.clone()
            };
            now_reported.insert((*reason, key.clone()), stamp);
            reported.get(&(*reason, key)) != Some(&stamp)
        });
        self.report(repo);
        repo.state_dir().write(REPORTED_FILE, &Vec::from_iter(now_reported))
    }
}
