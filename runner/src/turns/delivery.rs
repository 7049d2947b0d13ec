//! What git does around a turn: it merges others' commits before, and pushes the work after.

use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use berth_protocol::event::Event;
use berth_protocol::lease::{Plan, PullRequestSpec};
use berth_protocol::trigger::Source;
use berth_work::{Delivered, Operation, Pending, Problem, Report};

use super::description::Description;
use crate::error::Result;
use crate::git::{GitHelper, add_repository};
use crate::machine::AddedCheckout;
use crate::signal::Signal;

const SYNC_TIMEOUT: Duration = Duration::from_secs(120);

/// The agent gets only the latest notices.
const MAX_NOTICES: usize = 20;

/// Why a turn's work is pushed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// The session has `--pr`.
    PullRequest,
    /// The owner has just run `berth session pr`, so even work that was pushed before is proposed.
    Requested,
    /// Auto-fix started the turn. The pull request exists, and may be someone else's.
    Fix,
}

pub(super) struct Delivery<'a> {
    git: GitHelper<'a>,
    /// Set when git should stop.
    pub(super) interrupted: Signal,
    opens_pull_request: AtomicBool,
    /// What has happened in the checkouts that the agent does not know yet.
    notices: Mutex<Vec<String>>,
    has_had_work: AtomicBool,
}

/// The reports of one operation, except those that went to the session's log.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) problems: Vec<Problem>,
    pub(super) pending: Vec<Pending>,
    delivered: Option<Delivered>,
}

/// Whether a checkout has changes or commits that are not pushed.
pub(super) fn has_work(checkout: &Pending) -> bool {
    !checkout.uncommitted.is_empty() || !checkout.commits.is_empty()
}

impl<'a> Delivery<'a> {
    pub(super) fn new(git: GitHelper<'a>) -> Self {
        let plan = git.session.plan;
        let newest_first =
            plan.repositories.iter().rev().zip(git.machine.paths.directories.iter().rev());
        // No earlier runner need have told the agent.
        let added = newest_first.take(plan.added_repositories);
        let notices = added.map(|(added, directory)| add_repository::notice(added, directory));
        Self {
            git,
            interrupted: Signal::default(),
            opens_pull_request: git.session.plan.opens_pull_request.into(),
            notices: Mutex::new(notices.collect()),
            has_had_work: AtomicBool::default(),
        }
    }

    /// Why the work of a turn from this source is pushed, if it is. After `berth session pr`, every
    /// turn's work is.
    pub(super) fn start_turn(&self, source: Option<Source>) -> Option<Purpose> {
        if source == Some(Source::PullRequest) {
            self.opens_pull_request.store(true, Ordering::Relaxed);
            Some(Purpose::Requested)
        } else if self.opens_pull_request.load(Ordering::Relaxed) {
            Some(Purpose::PullRequest)
        } else {
            (source == Some(Source::AutoFix)).then_some(Purpose::Fix)
        }
    }

    /// Makes a new checkout one of the session's.
    pub(super) async fn attach(&self, checkout: AddedCheckout) {
        let AddedCheckout { repository, directory, .. } = checkout.clone();
        self.git.machine.added_checkouts().push(checkout);
        self.tell_agent(&add_repository::notice(&repository, &directory));
        self.git.session.reporter.send(Event::RepositoryAdded { repository, directory }).await;
    }

    /// Merges what others have pushed. A conflict stays in the files, and the turn goes ahead.
    pub(super) async fn sync(&self) {
        if self.has_remote() {
            for problem in self.run(Operation::Sync, SYNC_TIMEOUT).await.problems {
                self.notify(format!("The checkout is not up to date: {}", problem.message)).await;
            }
        }
    }

    /// Puts back other people's commits, if the agent force-pushed over them.
    pub(super) async fn restore_overwritten_commits(&self) {
        let plan = self.current_plan();
        let tips = self.git.machine.instance.take_replaced_tips(&self.git.session.with_plan(&plan));
        let replaced = match tips {
            Some(tips) if !tips.is_empty() => tips,
            // The helper then looks in git's reflog.
            None if self.has_remote() => Vec::new(),
            _ => return,
        };
        // An interrupt is no reason to leave their commits lost.
        let protect = Operation::Protect { replaced };
        for problem in self.run_until(protect, SYNC_TIMEOUT, pending()).await.problems {
            self.notify(format!("After a forced push: {}", problem.message)).await;
        }
    }

    /// Finds the checkouts that have work to push.
    pub(super) async fn inspect(&self, purpose: Purpose) -> Findings {
        let session = self.git.session;
        let inspect = Operation::Inspect { again: purpose == Purpose::Requested };
        let mut findings = self.run(inspect, session.script_timeout()).await;
        let count = self.current_plan().repositories.len();
        findings.pending.retain(|pending| pending.repository < count);
        findings
    }

    /// Commits and pushes each checkout's work, and opens or updates its pull request. Returns what
    /// went wrong.
    pub(super) async fn push(
        &self,
        purpose: Purpose,
        checkouts: Vec<(Pending, Description)>,
    ) -> Vec<Problem> {
        let session = self.git.session;
        let mut problems = Vec::new();
        for (checkout, description) in checkouts {
            let has_work = has_work(&checkout);
            self.has_had_work.fetch_or(has_work, Ordering::Relaxed);
            let first_title =
                session.pull_request_options().title.filter(|_| checkout.commits.is_empty());
            let message =
                description.commit_message.clone().or(first_title).unwrap_or(checkout.message);
            let deliver = Operation::Deliver { directory: checkout.directory.clone(), message };
            let findings = self.run(deliver, session.script_timeout()).await;
            problems.extend(findings.problems);
            let Some(delivered) = findings.delivered else { continue };
            let earlier_url =
                delivered.url.clone().filter(|_| has_work && purpose == Purpose::PullRequest);
            match self.open_pull_request(purpose, checkout.repository, delivered, description).await
            {
                Ok(url) => {
                    // A new pull request has an event of its own.
                    if let Some(url) = url.as_ref().filter(|_| url == earlier_url) {
                        session.reporter.notice(format!("Pushed to the pull request: {url}")).await;
                    }
                    let mark = Operation::MarkProposed { directory: checkout.directory, url };
                    problems.extend(self.run(mark, SYNC_TIMEOUT).await.problems);
                }
                Err(error) => problems.push(Problem { message: error.to_string(), fixable: false }),
            }
        }
        problems
    }

    /// Whether there has been anything to push since this machine started.
    pub(super) fn has_had_work(&self) -> bool {
        self.has_had_work.load(Ordering::Relaxed)
    }

    pub(super) fn notices(&self) -> Vec<String> {
        self.lock_notices().clone()
    }

    pub(super) fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut self.lock_notices())
    }

    /// Opens or updates one, and returns its URL. Auto-fix leaves its pull request as it is.
    async fn open_pull_request(
        &self,
        purpose: Purpose,
        repository: usize,
        delivered: Delivered,
        description: Description,
    ) -> Result<Option<String>> {
        if purpose == Purpose::Fix {
            return Ok(None);
        }
        let session = self.git.session;
        let options = session.pull_request_options();
        // The user's title and base are set once, so that a later edit on the git host is kept.
        let is_fresh = purpose == Purpose::Requested || delivered.url.is_none();
        let proposal = PullRequestSpec {
            repository,
            base: delivered.base,
            reply: Some(description.body.unwrap_or(delivered.body)),
            draft: options.draft,
            sets_title: is_fresh && options.title.is_some(),
            sets_base: is_fresh && options.base.is_some() && repository == 0,
            title: Some(options.title.or(description.title).unwrap_or(delivered.title)),
        };
        let (instance, plan) = (&self.git.machine.instance, self.current_plan());
        let url = instance.open_pull_request(&session.with_plan(&plan), &proposal).await?;
        if delivered.url.as_ref() != Some(&url) || purpose == Purpose::Requested {
            session.reporter.send(Event::PullRequest { url: url.clone(), repository }).await;
        }
        Ok(Some(url))
    }

    async fn run(&self, operation: Operation, limit: Duration) -> Findings {
        self.run_until(operation, limit, self.interrupted.wait()).await
    }

    async fn run_until(
        &self,
        operation: Operation,
        limit: Duration,
        interrupted: impl Future<Output = ()>,
    ) -> Findings {
        let reports = self.git.run(operation, limit, &mut tokio::io::sink(), interrupted).await;
        let reports = reports.unwrap_or_else(|error| {
            let message = format!("git did not finish: {error}");
            vec![Report::Problem(Problem { message, fixable: false })]
        });
        let mut findings = Findings::default();
        for report in reports {
            match report {
                Report::Notice(message) => self.notify(message).await,
                Report::Problem(problem) => findings.problems.push(problem),
                Report::Pending(pending) => findings.pending.push(pending),
                Report::Delivered(delivered) => findings.delivered = Some(delivered),
                Report::Output(_) => {}
            }
        }
        findings
    }

    /// Tells the user now, and the agent with its next message.
    async fn notify(&self, message: String) {
        self.git.session.reporter.notice(&message).await;
        self.tell_agent(&message);
    }

    fn tell_agent(&self, message: &str) {
        let mut notices = self.lock_notices();
        if notices.len() >= MAX_NOTICES {
            notices.remove(0);
        }
        notices.push(format!("{message:.4000}"));
    }

    fn has_remote(&self) -> bool {
        let plan = self.current_plan();
        !plan.repositories.is_empty() && plan.foreign.is_none()
    }

    fn current_plan(&self) -> Plan {
        self.git.machine.current_plan(self.git.session)
    }

    fn lock_notices(&self) -> MutexGuard<'_, Vec<String>> {
        self.notices.lock().expect("the lock is not poisoned")
    }
}
