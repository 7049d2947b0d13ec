//! A session's work: the changes that its turns made in its checkouts, without those that setup
//! made.
//!
//! This code runs inside the session's machine, as `berth __work`, because git may touch a checkout
//! only there. The runner sends one [`Request`] and reads [`Report`]s. Start with [`Operation`] and
//! `serve`.
//!
//! `record` and `baseline` store what the setup and start scripts wrote, and `filter` hides those
//! edits from git. `changes` and `policy` decide what is work. `export` writes the work as a patch
//! or a bundle, and `review` file by file. `deliver` commits and pushes it, and `sync` merges what
//! others have pushed.

#![forbid(unsafe_code)]

mod baseline;
mod changes;
mod deliver;
mod error;
mod export;
mod filter;
mod force_push;
mod git;
mod history;
mod hunks;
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
mod review;
mod rewrite;
pub mod secrets;
mod services;
mod state_dir;
mod summary;
mod sync;

use std::io::Write;
use std::process::ExitCode;

pub use filter::filter_config;
pub use request::{Checkout, Delivered, Operation, Pending, Problem, ReplacedTip, Report, Request};
pub use services::{AGENT_UID_VARIABLE, SERVICE_GROUP};
pub use summary::short_list;

use crate::error::{Error, Result};
use crate::repo::Repo;

/// The first argument that makes the berth program run as this helper.
pub const ARGUMENT: &str = "__work";

/// Runs the helper if the process's first argument is [`ARGUMENT`], and returns its exit code. An
/// export goes to stdout. Each report goes to stderr as a line of JSON.
pub fn run_helper() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|first| first == ARGUMENT)?;
    let first = arguments.next().unwrap_or_default();
    let outcome = match first.to_str() {
        Some(filter::ARGUMENT) => filter::serve(),
        _ => serve_json(first.as_encoded_bytes()),
    };
    if let Err(error) = outcome {
        eprintln!("{error}");
        return Some(ExitCode::FAILURE);
    }
    Some(ExitCode::SUCCESS)
}

fn serve_json(request: &[u8]) -> Result<()> {
    let report = |report: Report| {
        // The write fails only if the runner has stopped reading.
        let _ = writeln!(std::io::stderr(), "{}", serde_json::json!(report));
    };
    serve(&serde_json::from_slice(request)?, &report)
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
            all().try_for_each(|repo| record::record_changes(&repo, record::Source::Checkout))
        }
        Operation::BeforeScript => all().try_for_each(|repo| record::save_state(&repo)),
        Operation::AfterScript => {
            all().try_for_each(|repo| record::record_changes(&repo, record::Source::Script))
        }
        Operation::RefreshIndex => all().try_for_each(|repo| record::refresh_index(&repo)),
        Operation::Forget => all().try_for_each(|repo| record::clear(&repo)),
        Operation::Diff => export::diff(request, report),
        Operation::Changes => review::print(request),
        Operation::Bundle { directory, name } => export::bundle(find(directory)?, name),
        Operation::Sync => for_each_remote(present(), sync::before_turn),
        Operation::Protect { replaced } => {
            for_each_remote(present(), |repo| force_push::restore_lost_commits(repo, replaced))
        }
        Operation::CheckPush { tips } => for_each_remote(present(), |repo| {
            tips.iter().try_for_each(|tip| push_check::check(repo, tip))
        }),
        Operation::PushCommits => for_each_remote(present(), deliver::push_commits),
        Operation::Inspect { again } => deliver::inspect_all(request, *again, report),
        Operation::Deliver { directory, message } => {
            let repo = find(directory)?;
            repo.report_error(deliver::deliver(&repo, message));
            Ok(())
        }
        Operation::MarkProposed { directory, url } => {
            deliver::mark_proposed(&find(directory)?, url)
        }
    }
}

/// Runs `action` in each checkout that has a remote. A failure in one is reported, and does not
/// stop the others.
fn for_each_remote<'a>(
    repos: impl Iterator<Item = Repo<'a>>,
    action: impl Fn(&Repo) -> Result<()>,
) -> Result<()> {
    for repo in repos.filter(|repo| repo.repository.is_some()) {
        repo.report_error(action(&repo));
    }
    Ok(())
}
