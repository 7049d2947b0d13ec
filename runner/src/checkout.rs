//! Checking out a session's repositories. git runs only inside the sandbox.

use berth_protocol::session::Upload;
use berth_protocol::{Digest, Hasher};
use berth_sandbox::SCRATCH_DIR;
use futures_util::TryStreamExt;
use tokio::io::AsyncSeekExt;
use tokio_util::io::ReaderStream;

use crate::error::{Result, RunnerError};
use crate::machine::Machine;
use crate::script::{Finished, Script};
use crate::session::Session;
use crate::steps::Steps;

/// Clones them all, and returns the digest of the cache key files.
pub(crate) async fn clone(session: &Session<'_>, machine: &Machine, steps: &Steps<'_>) -> Result<Digest> {
    if let Some(upload) = &session.plan.upload {
        unpack_upload(session, machine, steps, upload).await?;
    }
    let mut key_files = String::new();
    for at in 0..session.plan.repositories.len() {
        key_files += &run(session, machine, steps, "clone", at).await?.success()?;
    }
    if key_files.is_empty() && session.plan.upload.is_none() && !session.plan.environment.cache_key_files.is_empty() {
        steps.reporter.notice("No committed file matches the environment's cache key files.").await;
    }
    Ok(Digest::of(key_files))
}

/// Brings a snapshot's checkouts to their tips, and returns the digest of the cache key files.
///
/// `None` means that the snapshot cannot get there. If the remote is at fault, the clone that follows says why.
pub(crate) async fn update(session: &Session<'_>, machine: &Machine, steps: &Steps<'_>) -> Result<Option<Digest>> {
    let mut key_files = String::new();
    for at in 0..session.plan.repositories.len() {
        match run(session, machine, steps, "update", at).await?.success() {
            Ok(digest) => key_files += &digest,
            Err(_) => return Ok(None),
        }
    }
    Ok(Some(Digest::of(key_files)))
}

async fn unpack_upload(session: &Session<'_>, machine: &Machine, steps: &Steps<'_>, upload: &Upload) -> Result<()> {
    const BUNDLE: &str = "/berth-upload.bundle";
    steps.progress(None, format!("The upload of {}", upload.name)).await;
    let mut file = session.download(vec![upload.digest], tempfile::tempfile()?.into()).await?;
    file.rewind().await?;
    let (mut chunks, mut hasher) = (ReaderStream::with_capacity(file, 1 << 20), Hasher::default());
    while let Some(chunk) = chunks.try_next().await? {
        hasher.update(&chunk);
        machine.sandbox.append(BUNDLE, chunk).await?;
    }
    if hasher.finish() != upload.digest {
        return Err(RunnerError(format!("the upload {} is corrupt", upload.digest)));
    }
    let mut arguments = vec![BUNDLE.to_owned(), session.plan.branch.clone(), upload.head.clone()];
    arguments.extend(upload.shallow.iter().cloned());
    let script = Script {
        arguments,
        ..session.user_script("unpacking the upload", "upload", include_str!("scripts/upload.sh"))
    };
    script.run(machine, steps).await?.success().map(drop)
}

/// Makes the checkouts this session's: a fork's move to its own branch, and commits link to it.
pub(crate) async fn adopt(session: &Session<'_>, machine: &Machine, steps: &Steps<'_>) -> Result<()> {
    let plan = session.plan;
    if plan.directories().is_empty() {
        return Ok(());
    }
    let url = if plan.environment.commit_trailer { session.url } else { "" };
    let arguments =
        [vec![plan.branch.clone(), url.to_owned(), format!("{SCRATCH_DIR}/trailer")], plan.directories()].concat();
    let script = session.user_script("preparing the checkouts", "adopt", include_str!("scripts/adopt.sh"));
    Script { arguments, directives: true, ..script }.run(machine, steps).await?.success().map(drop)
}

async fn run(session: &Session<'_>, machine: &Machine, steps: &Steps<'_>, mode: &str, at: usize) -> Result<Finished> {
    let plan = session.plan;
    let repository = &plan.repositories[at];
    let git_ref = plan.git_ref.clone().filter(|_| at == 0).unwrap_or_default();
    let mut arguments =
        vec![mode.to_owned(), repository.to_string(), repository.directory(), git_ref, plan.branch.clone()];
    arguments.extend(plan.environment.cache_key_files.iter().cloned());
    steps.progress(None, repository.to_string()).await;
    let title = &format!("the checkout of {repository}");
    let text = include_str!("scripts/checkout.sh");
    Script { title, file: "checkout", text, arguments, timeout: session.script_timeout(), directives: true }
        .run(machine, steps)
        .await
}
