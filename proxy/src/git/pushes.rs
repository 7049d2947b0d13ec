//! A sandbox's pushes: holding each for a check of its commits, and remembering what it replaced. A
//! forced push may remove commits that the sandbox never fetched, and only the push itself names
//! them.

use std::collections::VecDeque;
use std::sync::Mutex;

use berth_protocol::Repository;
use berth_protocol::lease::Plan;
use tokio::sync::{mpsc, oneshot};

use super::push::Push;
use crate::rules::Destination;

const MAX_REMEMBERED: usize = 256;

#[derive(Default)]
pub(crate) struct Pushes {
    replaced: Mutex<VecDeque<Replaced>>,
    checker: Mutex<Option<mpsc::Sender<HeldPush>>>,
}

/// A push of which nothing has gone upstream yet.
pub struct HeldPush {
    /// The commits that it moves refs to.
    pub tips: Vec<String>,
    /// `None` lets it go on.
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
    pub(crate) fn hold(&self) -> mpsc::Receiver<HeldPush> {
        let (sender, receiver) = mpsc::channel(1);
        *self.checker.lock().expect("no panic holds this lock") = Some(sender);
        receiver
    }

    /// Why the checker refuses the push, if there is a checker and it does.
    pub(crate) async fn refusal(&self, push: &Push) -> Option<String> {
        let checker = self
            .checker
            .lock()
            .expect("no panic holds this lock")
            .clone()
            .filter(|_| !push.is_probe())?;
        let (refusal, answer) = oneshot::channel();
        checker.send(HeldPush { tips: push.tips(), refusal }).await.ok()?;
        let refusal = answer.await.unwrap_or(Some("the session is ending".into()));
        refusal.map(|why| why.replace(char::is_control, " "))
    }

    pub(crate) fn record(&self, to: &Destination, path: &str, push: &Push) {
        let repository = path
            .trim_start_matches('/')
            .trim_end_matches("/git-receive-pack")
            .trim_end_matches(".git");
        let mut all = self.replaced.lock().expect("no panic holds this lock");
        for (ref_name, commit) in push.replaced() {
            if all.len() == MAX_REMEMBERED {
                all.pop_front();
            }
            let (repository, ref_name, commit) =
                (repository.into(), ref_name.into(), commit.into());
            all.push_back(Replaced { to: to.clone(), repository, ref_name, commit });
        }
    }

    /// Those of the plan's own branch since the last call, the oldest first, each with its
    /// repository's position.
    pub(crate) fn take(&self, plan: &Plan) -> Vec<(usize, String)> {
        let own = |it: Replaced| {
            let is_it = |repository: &Repository| {
                *repository.host() == it.to.host
                    && repository.name().eq_ignore_ascii_case(&it.repository)
            };
            let position = plan.repositories.iter().position(is_it)?;
            (it.ref_name.strip_prefix("refs/heads/")? == plan.branch)
                .then_some((position, it.commit))
        };
        std::mem::take(&mut *self.replaced.lock().expect("no panic holds this lock"))
            .into_iter()
            .filter_map(own)
            .collect()
    }
}
