//! Tracks a sandbox's pushes. Each push waits for a check of its commits, and the commits that it
//! replaces are recorded. A force push may remove commits that the sandbox never fetched, and only
//! the push itself names them.

use std::collections::VecDeque;
use std::sync::Mutex;

use berth_protocol::Repository;
use berth_protocol::lease::Plan;
use tokio::sync::{mpsc, oneshot};

use super::push::Push;
use crate::destination::Destination;

const MAX_REPLACED: usize = 256;

/// One sandbox's push checker, and the commits that its pushes replaced.
#[derive(Default)]
pub(crate) struct Pushes {
    replaced: Mutex<VecDeque<Replaced>>,
    checker: Mutex<Option<mpsc::Sender<PendingPush>>>,
}

/// A push that waits for a check. No part of it has gone upstream yet.
pub struct PendingPush {
    /// The commits that the push sets refs to.
    pub tips: Vec<String>,
    /// Send the reason to reject the push, or `None` to allow it.
    pub refusal: oneshot::Sender<Option<String>>,
}

struct Replaced {
    to: Destination,
    /// The repository's name, as the request's path has it.
    repository: String,
    ref_name: String,
    commit: String,
}

impl Pushes {
    /// Makes the returned receiver the checker of all later pushes.
    pub(crate) fn intercept(&self) -> mpsc::Receiver<PendingPush> {
        let (sender, receiver) = mpsc::channel(1);
        *self.checker.lock().expect("no panic holds this lock") = Some(sender);
        receiver
    }

    /// Waits for the checker, if there is one, and returns its reason to reject the push.
    pub(crate) async fn check(&self, push: &Push) -> Option<String> {
        let checker = self
            .checker
            .lock()
            .expect("no panic holds this lock")
            .clone()
            .filter(|_| !push.is_probe())?;
        let (refusal, response) = oneshot::channel();
        checker.send(PendingPush { tips: push.tips(), refusal }).await.ok()?;
        let refusal = response.await.unwrap_or(Some("the session is ending".into()));
        refusal.map(|why| why.replace(char::is_control, " "))
    }

    /// Records the commits that an allowed push replaces. `path` is the request's path.
    pub(crate) fn record(&self, to: &Destination, path: &str, push: &Push) {
        let repository = path
            .trim_start_matches('/')
            .trim_end_matches("/git-receive-pack")
            .trim_end_matches(".git");
        let mut all = self.replaced.lock().expect("no panic holds this lock");
        for (ref_name, commit) in push.replaced() {
            if all.len() == MAX_REPLACED {
                all.pop_front();
            }
            let (repository, ref_name, commit) =
                (repository.into(), ref_name.into(), commit.into());
            all.push_back(Replaced { to: to.clone(), repository, ref_name, commit });
        }
    }

    /// Returns the commits that were replaced on the plan's branch since the last call, oldest
    /// first, each with its repository's index.
    pub(crate) fn take(&self, plan: &Plan) -> Vec<(usize, String)> {
        let on_session_branch = |entry: Replaced| {
            let is_same = |repository: &Repository| {
                *repository.host() == entry.to.host
                    && repository.name().eq_ignore_ascii_case(&entry.repository)
            };
            let position = plan.repositories.iter().position(is_same)?;
            (entry.ref_name.strip_prefix("refs/heads/")? == plan.branch)
                .then_some((position, entry.commit))
        };
        std::mem::take(&mut *self.replaced.lock().expect("no panic holds this lock"))
            .into_iter()
            .filter_map(on_session_branch)
            .collect()
    }
}
