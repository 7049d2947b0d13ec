//! Checking out repositories on the host: in an existing clone, or by the operator's hook.

use std::path::Path;

use berth_work::Operation;
use berth_worker::Hook;

use super::{Processes, workspace};
use crate::error::{Result, RunnerError};
use crate::git::GitHelper;
use crate::git::checkout::{self, Mode, Source};
use crate::machine::Machine;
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
        let Some(hook) = &config.checkout_hook else {
            checkout::run(session, machine, steps, Mode::Reuse, index).await?.success()?;
            continue;
        };
        match run_hook(session, config, hook, machine, steps, index).await {
            // Only the first repository is required: the session starts there, and pushes there.
            Err(error) if index > 0 => {
                let Source { url, directory, .. } = Source::new(session, machine, index);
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

async fn run_hook(
    session: &Session<'_>,
    config: &Processes,
    hook: &Hook,
    machine: &Machine,
    steps: &Steps<'_>,
    index: usize,
) -> Result<()> {
    let Source { url, directory, git_ref } = Source::new(session, machine, index);
    steps.progress(None, &url).await;
    let path = Path::new(&directory);
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    let short_ref = git_ref.strip_prefix("refs/heads/").unwrap_or(&git_ref);
    let mut variables = session.identity.hook_variables(session);
    variables.extend(
        [("REPO_URL", url.as_str()), ("REPO_REF", short_ref), ("CHECKOUT_PATH", &directory)]
            .map(|(name, value)| (format!("CLAUDE_RUNNER_{name}"), value.into())),
    );
    let outcome = hook.run(variables, session.script_timeout(), HOOK_KILL_GRACE).await;
    if let Some(failure) = outcome.failure {
        Err(RunnerError::new(failure))
    } else if path.join(".git").exists() {
        checkout::run(session, machine, steps, Mode::Hooked, index).await?.success().map(drop)
    } else if config.skip_git_verify && path.is_dir() {
        Ok(())
    } else {
        Err(RunnerError::new(format!(
            "the checkout hook left no checkout in {directory}. If the hook does not use git, set \
             CLAUDE_RUNNER_SKIP_GIT_VERIFY=1 on the runner"
        )))
    }
}
