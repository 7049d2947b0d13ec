//! Checking out repositories on the host: in an existing clone, or by the operator's hook.

use std::path::Path;

use berth_work::Operation;
use berth_worker::Hook;

use super::{Processes, workspace};
use crate::error::{Result, RunnerError};
use crate::git::GitHelper;
use crate::git::checkout::{self, Mode, Source};
use crate::machine::{Machine, Remote};
use crate::self_hosted::HOOK_KILL_GRACE;
use crate::session::Session;
use crate::session::steps::Steps;

pub(super) async fn check_out(
    session: &Session<'_>,
    config: &Processes,
    machine: &Machine,
    steps: &Steps<'_>,
) -> Result<()> {
    if let Some(upload) = &session.plan.upload {
        checkout::unpack_upload(session, machine, steps, upload).await?;
    }
    let git = GitHelper { session, machine };
    git.record(Operation::Forget).await?;
    for index in 0..session.plan.repositories.len() {
        let source = Source::new(session, machine, index);
        match check_out_one(session, config, machine, steps, &source).await {
            // Only the first repository is required: the session starts there, and pushes there.
            Err(error) if index > 0 && config.checkout_hook.is_some() => {
                let (url, directory) = (source.remote.url, source.directory);
                tracing::warn!("skipping {url}: {error}");
                steps.reporter.notice(format!("Skipped {url}: {error}")).await;
                workspace::remove_tree(directory.clone()).await?;
                std::fs::create_dir(directory)?;
            }
            other => other?,
        }
    }
    git.record(Operation::AfterCheckout).await
}

pub(super) async fn check_out_one(
    session: &Session<'_>,
    config: &Processes,
    machine: &Machine,
    steps: &Steps<'_>,
    source: &Source,
) -> Result<()> {
    match &config.checkout_hook {
        Some(hook) => run_hook(session, config, hook, machine, steps, source).await,
        None => {
            checkout::run(session, machine, steps, Mode::Reuse, source).await?.success().map(drop)
        }
    }
}

async fn run_hook(
    session: &Session<'_>,
    config: &Processes,
    hook: &Hook,
    machine: &Machine,
    steps: &Steps<'_>,
    source: &Source,
) -> Result<()> {
    let Source { remote: Remote { url, .. }, directory, git_ref } = source;
    steps.progress(None, url).await;
    let path = Path::new(directory);
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    let short_ref = git_ref.strip_prefix("refs/heads/").unwrap_or(git_ref);
    let mut variables = session.identity.hook_variables(session);
    variables.extend(
        [
            ("REPO_URL", url.as_str()),
            ("REPO_REF", short_ref),
            ("CHECKOUT_PATH", directory.as_str()),
        ]
        .map(|(name, value)| (format!("CLAUDE_RUNNER_{name}"), value.into())),
    );
    let outcome = hook.run(variables, session.script_timeout(), HOOK_KILL_GRACE).await;
    if let Some(failure) = outcome.failure {
        Err(RunnerError::new(failure))
    } else if path.join(".git").exists() {
        checkout::run(session, machine, steps, Mode::Hooked, source).await?.success().map(drop)
    } else if config.skip_git_verify && path.is_dir() {
        Ok(())
    } else {
        Err(RunnerError::new(format!(
            "the checkout hook left no checkout in {directory}. If the hook does not use git, set \
             CLAUDE_RUNNER_SKIP_GIT_VERIFY=1 on the runner"
        )))
    }
}
