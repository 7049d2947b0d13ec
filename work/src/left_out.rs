//! Naming what is not delivered.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::baseline::Stamp;
use crate::error::Result;
use crate::path::{GitPath, some_of};
use crate::repo::Repo;

const NAMED: &str = "named.json";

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
    pub(crate) fn explain(self, names: &str) -> String {
        let include = "To include one, have the session run: git config --add berth.include PATH";
        match self {
            Self::Credential => {
                format!("Held back, as they look like credentials: {names}. {include}")
            }
            Self::ConflictMarkers => {
                format!("Held back, as they have conflict markers: {names}. {include}")
            }
            Self::Setup => format!(
                "Left out, as they hold what setup or the start script wrote: {names}. {include}"
            ),
            Self::Service => {
                format!("Left out, as the start script or its services wrote them: {names}")
            }
            Self::Dependencies => {
                format!("Left out, as they are installed dependencies: {names}. {include}")
            }
            Self::Ignored => format!("Left out, as git ignores them: {names}"),
            Self::Hidden => format!(
                "Left out, as git was told to assume them unchanged or to skip them: {names}"
            ),
            Self::Worktree => format!("Left out, as they are other git work trees: {names}"),
            Self::Submodule => format!(
                "Left out, as they are changes inside submodules: {names}. `berth session diff` has them, and a session \
                 that attaches a submodule's repository with another --repo can push them"
            ),
            Self::Branch => format!("Left out: the unpushed commits of the other branches {names}"),
            Self::TooLarge => {
                format!("Left out, as they are larger than 5 GiB: {names}. {include}")
            }
            Self::Stash => format!("Left out: the stashed changes {names}"),
        }
    }
}

#[derive(Default)]
pub(crate) struct LeftOut(BTreeSet<(Reason, GitPath)>);

impl LeftOut {
    pub(crate) fn add(&mut self, reason: Reason, path: &GitPath) {
        self.0.insert((reason, path.clone()));
    }

    /// One notice for each reason.
    pub(crate) fn name(&self, repo: &Repo) {
        let mut names = BTreeMap::<_, Vec<_>>::new();
        self.0.iter().for_each(|(reason, path)| {
            names.entry(*reason).or_default().push(format!("{}{path}", repo.prefix))
        });
        names.into_iter().for_each(|(reason, names)| repo.notice(reason.explain(&some_of(names))));
    }

    /// Names only those that no earlier turn's notice has named, or that have changed since.
    pub(crate) fn name_new(mut self, repo: &Repo) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let named: Vec<((Reason, GitPath), Stamp)> = repo.notes().read(NAMED)?;
        let named: BTreeMap<_, _> = named.into_iter().collect();
        let mut now_named = named.clone();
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
            now_named.insert((*reason, key.clone()), stamp);
            named.get(&(*reason, key)) != Some(&stamp)
        });
        self.name(repo);
        repo.notes().write(NAMED, &Vec::from_iter(now_named))
    }
}
