//! A session's work: what its turns changed in its checkouts, and nothing else.
//!
//! This runs inside the session's machine, as `berth __work`, because only there may git touch a
//! checkout. The runner sends one [`Request`] and reads [`Report`]s.
//!
//! `baseline` records what setup and the start script wrote, and `filter` hides their edits from
//! git. `changes` and `policy` decide what is work. `export` writes it out, `deliver` commits and
//! pushes it, and `sync` takes in what others have pushed.

#![forbid(unsafe_code)]

mod baseline;
mod changes;
mod deliver;
mod error;
mod export;
mod filter;
mod git;
mod history;
mod large_patch;
mod left_out;
mod line_merge;
mod moves;
mod path;
mod policy;
mod push_check;
mod record;
mod repo;
mod request;
pub mod secrets;
mod services;
mod summary;
mod sync;

use std::io::Write;
use std::process::ExitCode;

pub use filter::filter_config;
pub use request::{Checkout, Delivered, Operation, Pending, Problem, ReplacedTip, Report, Request};
pub use services::SERVICE_GROUP;

use crate::error::{Error, Result};
use crate::repo::Repo;

/// The first argument that makes berth's program this helper.
pub const ARGUMENT: &str = "__work";

/// Runs as the helper if the arguments say so. An export goes to stdout, and each report to stderr
/// as a line of JSON.
pub fn run_helper() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|first| first == ARGUMENT)?;
    let first = arguments.next().unwrap_or_default();
    let outcome = match first.to_str() {
        Some(filter::ARGUMENT) => filter::serve(),
        _ => serde_json::from_slice(first.as_encoded_bytes()).map_err(Error::from).and_then(
            |request| {
                let report = |report: Report| {
                    drop(writeln!(std::io::stderr(), "{}", serde_json::json!(report)))
                };
                serve(&request, &report)
            },
        ),
    };
    Some(
        outcome.map_or_else(
            |error| (eprintln!("{error}"), ExitCode::FAILURE).1,
            |()| ExitCode::SUCCESS,
        ),
    )
}

fn serve(request: &Request, report: &dyn Fn(Report)) -> Result<()> {
    let checkouts = request.checkouts.iter();
    // A turn may have removed a checkout. That is an error only where its work is asked for.
    let present =
        || checkouts.clone().filter_map(|checkout| Repo::open(request, checkout, report).ok());
    let all = || present().flat_map(Repo::with_submodules);
    let find = |directory: &str| {
        all()
            .find(|repo| repo.git.root.as_os_str() == directory)
            .ok_or_else(|| Error::Gone(directory.into()))
    };
    match &request.operation {
        Operation::AfterCheckout => {
            all().try_for_each(|repo| record::after(&repo, record::Source::Checkout))
        }
        Operation::BeforeScript => all().try_for_each(|repo| record::before(&repo)),
        Operation::AfterScript => {
            all().try_for_each(|repo| record::after(&repo, record::Source::Script))
        }
        Operation::RefreshIndex => all().try_for_each(|repo| record::refresh_index(&repo)),
        Operation::Forget => all().try_for_each(|repo| record::forget(&repo)),
        Operation::Diff => export::diff(request, report),
        Operation::Bundle { directory, name } => export::bundle(find(directory)?, name),
        Operation::Sync => present().for_each_reporting(sync::before_turn),
        Operation::Protect { replaced } => {
            present().for_each_reporting(|repo| sync::protect(repo, replaced))
        }
        Operation::CheckPush { tips } => present().for_each_reporting(|repo| {
            tips.iter().try_for_each(|tip| push_check::check(repo, tip))
        }),
        Operation::PushCommits => present().for_each_reporting(deliver::push_commits),
        Operation::Inspect { again } => deliver::inspect_all(request, *again, report),
        Operation::Deliver { directory, message } => {
            let repo = find(directory)?;
            repo.reporting(deliver::deliver(&repo, message));
            Ok(())
        }
        Operation::MarkProposed { directory, url } => {
            deliver::mark_proposed(&find(directory)?, url)
        }
    }
}

trait Repos<'a>: Iterator<Item = Repo<'a>> + Sized {
    /// A failure in one checkout is reported, and does not stop the others.
    fn for_each_reporting(self, action: impl Fn(&Repo) -> Result<()>) -> Result<()> {
        self.filter(|repo| repo.repository.is_some())
            .for_each(|repo| repo.reporting(action(&repo)));
        Ok(())
    }
}

impl<'a, T: Iterator<Item = Repo<'a>>> Repos<'a> for T {}
