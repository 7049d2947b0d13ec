//! What git does around a turn: taking in others' commits before it, and pushing its work after it.

mod description;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use berth_protocol::event::Event;
use berth_protocol::lease::PullRequestSpec;
use berth_work::{Delivered, Operation, Pending, Problem, ReplacedTip, Report};
pub(crate) use description::{Description, question};
use tokio::sync::watch;

use crate::error::{Result, RunnerError};
use crate::machine::Body;
use crate::work::Work;

const SYNC_TIMEOUT: Duration = Duration::from_secs(120);

/// Why a turn's work is delivered.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// The session has `--pr`.
    PullRequest,
    /// Its owner has just asked for a pull request, so even work that was pushed before is
    /// proposed.
    Asked,
    /// Auto-fix began the turn. The pull request exists, and may be someone else's.
    Fix,
}

pub(crate) struct Delivery<'a> {
    work: Work<'a>,
    interrupted: watch::Receiver<bool>,
    /// What has happened in the checkouts that the agent has not been told.
    news: Mutex<Vec<String>>,
    has_had_work: AtomicBool,
}

/// The reports of one operation, but for those that have gone to the log.
#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) problems: Vec<Problem>,
    pub(crate) pending: Vec<Pending>,
    delivered: Option<Delivered>,
}

impl<'a> Delivery<'a> {
    pub(crate) fn new(work: Work<'a>, interrupted: watch::Receiver<bool>) -> Self {
        Self { work, interrupted, news: Mutex::default(), has_had_work: AtomicBool::default() }
    }

    async fn run(&self, operation: Operation, limit: Duration) -> Findings {
        let mut interrupted = self.interrupted.clone();
        self.run_until(operation, limit, async move { drop(interrupted.wait_for(|is| *is).await) })
            .await
    }

    async fn run_until(
        &self,
        operation: Operation,
        limit: Duration,
        interrupted: impl Future<Output = ()>,
    ) -> Findings {
        let mut findings = Findings::default();
        let reports = self.work.run(operation, limit, &mut tokio::io::sink(), interrupted).await;
        let failure = |error| {
            vec![Report::Problem(Problem {
                message: format!("git did not finish: {error}"),
                fixable: false,
            })]
        };
        for report in reports.unwrap_or_else(failure) {
            match report {
                Report::Notice(message) => self.tell(message).await,
                Report::Problem(problem) => findings.problems.push(problem),
                Report::Pending(pending) => findings.pending.push(pending),
                Report::Delivered(delivered) => findings.delivered = Some(delivered),
                Report::Output(_) => {}
            }
        }
        findings
    }

    /// Tells the user now, and the agent with its next message.
    async fn tell(&self, message: String) {
        self.work.session.reporter.notice(&message).await;
        let mut news = self.news.lock().expect("no panic holds this lock");
        let excess = news.len().saturating_sub(19);
        news.drain(..excess);
        news.push(format!("{message:.4000}"));
    }

    pub(crate) fn news(&self) -> Vec<String> {
        self.news.lock().expect("no panic holds this lock").clone()
    }

    pub(crate) fn take_news(&self) -> Vec<String> {
        std::mem::take(&mut self.news.lock().expect("no panic holds this lock"))
    }

    fn has_remote(&self) -> bool {
        let plan = self.work.session.plan;
        !plan.repositories.is_empty() && plan.foreign.is_none()
    }

    /// Takes in what others have pushed. A conflict stays in the files, and the turn goes ahead.
    pub(crate) async fn sync(&self) {
        if self.has_remote() {
            for problem in self.run(Operation::Sync, SYNC_TIMEOUT).await.problems {
                self.tell(format!("The checkout is not up to date: {}", problem.message)).await;
            }
        }
    }

    /// Puts back other people's commits, if the agent has pushed over them by force.
    pub(crate) async fn protect(&self) {
        let replaced = match &self.work.machine.body {
            Body::Sandboxed { proxy, .. } => Some(proxy.take_replaced_tips(self.work.session.plan))
                .filter(|tips| !tips.is_empty()),
            // With no proxy in between, only git's own log knows of a push.
            Body::Hosted(_) => Some(Vec::new()).filter(|_| self.has_remote()),
        };
        let Some(replaced) = replaced else { return };
        let replaced = replaced
            .into_iter()
            .map(|(repository, commit)| ReplacedTip { repository, commit })
            .collect();
        // An interrupt is no reason to leave their commits lost.
        let findings = self
            .run_until(Operation::Protect { replaced }, SYNC_TIMEOUT, std::future::pending())
            .await;
        for problem in findings.problems {
            self.tell(format!("After a forced push: {}", problem.message)).await;
        }
    }

    /// Finds the checkouts that have work to deliver.
    pub(crate) async fn inspect(&self, purpose: Purpose) -> Findings {
        let session = self.work.session;
        let mut findings = self
            .run(Operation::Inspect { again: purpose == Purpose::Asked }, session.script_timeout())
            .await;
        findings.pending.retain(|pending| pending.repository < session.plan.repositories.len());
        findings
    }

    /// Commits and pushes each checkout's work, and opens or updates its pull request. Returns what
    /// went wrong.
    pub(crate) async fn push(
        &self,
        purpose: Purpose,
        all: Vec<(Pending, Description)>,
    ) -> Vec<Problem> {
        let (session, mut problems) = (self.work.session, Vec::new());
        for (pending, description) in all {
            let has_work = !pending.uncommitted.is_empty() || !pending.commits.is_empty();
            self.has_had_work.fetch_or(has_work, Ordering::Relaxed);
            let first_title =
                session.pull_request_options().title.filter(|_| pending.commits.is_empty());
            let message =
                description.commit_message.clone().or(first_title).unwrap_or(pending.message);
            let deliver = Operation::Deliver { directory: pending.directory.clone(), message };
            let findings = self.run(deliver, session.script_timeout()).await;
            problems.extend(findings.problems);
            let Some(delivered) = findings.delivered else { continue };
            match self.propose(purpose, pending.repository, delivered, description).await {
                Ok(url) => {
                    let mark = Operation::MarkProposed { directory: pending.directory, url };
                    problems.extend(self.run(mark, SYNC_TIMEOUT).await.problems);
                }
                Err(RunnerError(message)) => problems.push(Problem { message, fixable: false }),
            }
        }
        problems
    }

    /// Whether there has been anything to push since this sandbox started.
    pub(crate) fn has_had_work(&self) -> bool {
        self.has_had_work.load(Ordering::Relaxed)
    }

    async fn propose(
        &self,
        purpose: Purpose,
        repository: usize,
        delivered: Delivered,
        description: Description,
    ) -> Result<Option<String>> {
        if purpose == Purpose::Fix {
            return Ok(None);
        }
        let (session, options) = (self.work.session, self.work.session.pull_request_options());
        // What the user has named is set when they name it. After that, a person's change to it
        // stands.
        let is_fresh = purpose == Purpose::Asked || delivered.url.is_none();
        let proposal = PullRequestSpec {
            repository,
            base: delivered.base,
            reply: Some(description.body.unwrap_or(delivered.body)),
            draft: options.draft,
            sets_title: is_fresh && options.title.is_some(),
            sets_base: is_fresh && options.base.is_some() && repository == 0,
            title: Some(options.title.or(description.title).unwrap_or(delivered.title)),
        };
        let url = match &self.work.machine.body {
            Body::Sandboxed { proxy, .. } => {
                proxy.propose(session.plan, session.title, session.url, &proposal).await?
            }
            Body::Hosted(_) => {
                session.runner.client.open_pull_request(&session.tenure.lease, &proposal).await?
            }
        };
        if delivered.url.as_ref() != Some(&url) || purpose == Purpose::Asked {
            session.reporter.send(Event::PullRequest { url: url.clone(), repository }).await;
        }
        Ok(Some(url))
    }
}
