//! Checking out a session's repositories. git runs only in the session's machine.

use std::path::Path;

use berth_protocol::environment::AgentKind;
use berth_protocol::session::Upload;
use berth_protocol::{Digest, Hasher, HostRule};
use berth_work::Operation;
use berth_worker::Hook;
use futures_util::TryStreamExt;
use tokio::io::AsyncSeekExt;
use tokio_util::io::ReaderStream;

use crate::error::{Result, RunnerError};
use crate::machine::Machine;
use crate::parting::HOOK_KILL_GRACE;
use crate::script::{Finished, Script};
use crate::session::Session;
use crate::steps::Steps;
use crate::work::Work;
use crate::{Processes, workspace};

/// Clones them all, and returns the digest of the cache key files.
pub(crate) async fn clone(
    session: &Session<'_>,
    machine: &Machine,
    steps: &Steps<'_>,
) -> Result<Digest> {
    if let Some(upload) = &session.plan.upload {
        unpack_upload(session, machine, steps, upload).await?;
    }
    let mut key_files = String::new();
    for at in 0..session.plan.repositories.len() {
        key_files += &run(session, machine, steps, "clone", at).await?.success()?;
    }
    Work { session, machine }.record(Operation::AfterCheckout).await?;
    if key_files.is_empty()
        && session.plan.upload.is_none()
        && !session.plan.environment.cache_key_files.is_empty()
    {
        steps.reporter.notice("No committed file matches the environment's cache key files.").await;
    }
    Ok(Digest::of(key_files))
}

/// Brings a snapshot's checkouts to their tips, and returns the digest of the cache key files.
///
/// `None` means that the snapshot cannot get there. If the remote is at fault, the clone that
/// follows says why.
pub(crate) async fn update(
    session: &Session<'_>,
    machine: &Machine,
    steps: &Steps<'_>,
) -> Result<Option<Digest>> {
    let mut key_files = String::new();
    for at in 0..session.plan.repositories.len() {
        match run(session, machine, steps, "update", at).await?.success() {
            Ok(digest) => key_files += &digest,
            Err(_) => return Ok(None),
        }
    }
    // A snapshot of version 0.1.0 has no record of what its setup wrote.
    if let Some(first) =
        machine.places.directories.first().filter(|_| session.plan.upload.is_none())
        && machine.guest().read(&format!("{first}/.git/berth/baseline.json"), 1).await?.is_empty()
    {
        Work { session, machine }.record(Operation::AfterScript).await?;
    }
    Ok(Some(Digest::of(key_files)))
}

/// Checks them all out on the host, in a clone that is there already or by the operator's hook.
pub(crate) async fn on_host(
    session: &Session<'_>,
    own: &Processes,
    machine: &Machine,
    steps: &Steps<'_>,
) -> Result<()> {
    if let Some(upload) = &session.plan.upload {
        unpack_upload(session, machine, steps, upload).await?;
    }
    let work = Work { session, machine };
    work.record(Operation::Forget).await?;
    for at in 0..session.plan.repositories.len() {
        let Some(hook) = &own.checkout_hook else {
            run(session, machine, steps, "reuse", at).await?.success()?;
            continue;
        };
        match by_hook(session, own, hook, machine, steps, at).await {
            // The session starts in the first, and its results go there.
            Err(error) if at > 0 => {
                let Source { url, directory, .. } = source(session, machine, at);
                tracing::warn!("skipping {url}: {error}");
                steps.reporter.notice(format!("Skipped {url}: {error}")).await;
                workspace::remove_tree(directory.clone())
                    .await
                    .and_then(|()| Ok(std::fs::create_dir(directory)?))?;
            }
            other => other?,
        }
    }
    work.record(Operation::AfterCheckout).await
}

async fn by_hook(
    session: &Session<'_>,
    own: &Processes,
    hook: &Hook,
    machine: &Machine,
    steps: &Steps<'_>,
    at: usize,
) -> Result<()> {
    let Source { url, directory, git_ref } = source(session, machine, at);
    steps.progress(None, &url).await;
    let path = Path::new(&directory);
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    let mut variables = session.identity.hook_variables(session);
    let named = git_ref.strip_prefix("refs/heads/").unwrap_or(&git_ref);
    let own_variables =
        [("REPO_URL", url.as_str()), ("REPO_REF", named), ("CHECKOUT_PATH", &directory)];
    variables
        .extend(own_variables.map(|(name, value)| (format!("CLAUDE_RUNNER_{name}"), value.into())));
    if let Some(failure) =
        hook.run(variables, session.script_timeout(), HOOK_KILL_GRACE).await.failure
    {
        return Err(RunnerError(failure));
    } else if path.join(".git").exists() {
        return run(session, machine, steps, "hooked", at).await?.success().map(drop);
    }
    let advice = "If its tree is not git's, set CLAUDE_RUNNER_SKIP_GIT_VERIFY=1 on the runner";
    (own.skip_git_verify && path.is_dir())
        .then_some(())
        .ok_or(RunnerError(format!("the checkout hook left no checkout in {directory}. {advice}")))
}

async fn unpack_upload(
    session: &Session<'_>,
    machine: &Machine,
    steps: &Steps<'_>,
    upload: &Upload,
) -> Result<()> {
    let bundle = &machine.places.spill;
    steps.progress(None, format!("The upload of {}", upload.name)).await;
    let mut file = session.download(vec![upload.digest], tempfile::tempfile()?.into()).await?;
    file.rewind().await?;
    let (mut chunks, mut hasher) = (ReaderStream::with_capacity(file, 1 << 20), Hasher::default());
    while let Some(chunk) = chunks.try_next().await? {
        hasher.update(&chunk);
        machine.guest().append(bundle, chunk).await?;
    }
    if hasher.finish() != upload.digest {
        return Err(RunnerError(format!("the upload {} is corrupt", upload.digest)));
    }
    let mut arguments = vec![bundle.clone(), session.plan.branch.clone(), upload.head.clone()];
    arguments.extend(upload.shallow.iter().cloned());
    let script = Script {
        arguments,
        ..session.user_script("unpacking the upload", "upload", include_str!("scripts/upload.sh"))
    };
    script.run(machine, steps).await?.success().map(drop)
}

/// Makes the checkouts this session's: a fork's move to its own branch, and commits link to it.
pub(crate) async fn adopt(
    session: &Session<'_>,
    machine: &Machine,
    steps: &Steps<'_>,
) -> Result<()> {
    let plan = session.plan;
    if plan.directories().is_empty() {
        return Ok(());
    }
    let link = plan.environment.commit_trailer.then(|| format!("Claude-Session: {}", session.url));
    let signs = session.self_hosted().is_some_and(|own| own.commit_key.is_some());
    let credit = signs.then(|| format!("Co-authored-by: {}", plan.author()));
    let own = [plan.branch.clone(), link.unwrap_or_default(), credit.unwrap_or_default()];
    let arguments = [&own[..], &machine.places.directories].concat();
    let script =
        session.user_script("preparing the checkouts", "adopt", include_str!("scripts/adopt.sh"));
    Script { arguments, directives: true, ..script }.run(machine, steps).await?.success().map(drop)
}

/// Whether a start script, a wrapper or a hook of Claude Code's may write in the checkouts while
/// the agent starts.
pub(crate) async fn has_start_scripts(session: &Session<'_>, machine: &Machine) -> bool {
    let Some(first) = machine.places.directories.first() else { return false };
    let mut files = Vec::new();
    if session.plan.agent == AgentKind::Claude {
        files.extend(
            ["settings.json", "settings.local.json"].map(|name| format!("{first}/.claude/{name}")),
        );
        files.push(format!("{}/settings.json", machine.places.config));
    }
    for file in files {
        let settings = machine.guest().read(&file, 1 << 20).await.unwrap_or_default();
        if String::from_utf8_lossy(&settings).contains("SessionStart") {
            return true;
        }
    }
    session.plan.environment.start_script.is_some()
        || session.processes().is_some_and(|own| own.wrapper.is_some())
}

struct Source {
    url: String,
    directory: String,
    /// Empty for the default branch.
    git_ref: String,
}

pub(crate) fn clone_url(session: &Session<'_>, at: usize) -> String {
    let repository = &session.plan.repositories[at];
    session.processes().map_or(repository.to_string(), |own| own.clone_url(repository))
}

fn source(session: &Session<'_>, machine: &Machine, at: usize) -> Source {
    let plan = session.plan;
    Source {
        url: clone_url(session, at),
        directory: machine.places.directories[at + plan.upload.iter().len()].clone(),
        git_ref: plan.git_ref.clone().filter(|_| at == 0).unwrap_or_default(),
    }
}

async fn run(
    session: &Session<'_>,
    machine: &Machine,
    steps: &Steps<'_>,
    mode: &str,
    at: usize,
) -> Result<Finished> {
    let (plan, Source { url, directory, git_ref }) = (session.plan, source(session, machine, at));
    steps.progress(None, &url).await;
    let title = &format!("the checkout of {url}");
    let depth = plan
        .environment
        .clone_depth
        .map(u32::from)
        .or(session.self_hosted().and_then(|own| own.fetch_depth));
    let depth = depth.map_or(String::new(), |depth| depth.to_string());
    let advice = match session.processes() {
        Some(own) if !own.git_relay => {
            "give the runner git credentials, or --use-anthropic-git-proxy".into()
        }
        _ => format!(
            "store a token: berth git connect {}",
            HostRule::for_destination(
                plan.repositories[at].host().clone(),
                plan.repositories[at].port()
            )
        ),
    };
    let mut arguments =
        vec![mode.to_owned(), url, directory, git_ref, plan.branch.clone(), depth, advice];
    arguments.extend(plan.environment.cache_key_files.iter().cloned());
    let text = include_str!("scripts/checkout.sh");
    Script {
        title,
        file: "checkout",
        text,
        arguments,
        timeout: session.script_timeout(),
        directives: true,
    }
    .run(machine, steps)
    .await
}
