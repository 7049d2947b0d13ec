//! Checking out a session's repositories.

use berth_protocol::agent_kind::Driver;
use berth_protocol::session::Upload;
use berth_protocol::{Digest, Hasher};
use berth_work::Operation;
use futures_util::TryStreamExt;
use tokio::io::AsyncSeekExt;
use tokio_util::io::ReaderStream;

use super::GitHelper;
use crate::error::{Result, RunnerError};
use crate::machine::{Machine, Remote};
use crate::script::{Script, ScriptResult};
use crate::session::Session;
use crate::session::steps::Steps;

/// What `checkout.sh` finds in the checkout's directory.
#[derive(Clone, Copy)]
pub(crate) enum Mode {
    /// Nothing.
    Clone,
    /// A snapshot's checkout.
    Update,
    /// Perhaps an earlier session's clone.
    Reuse,
    /// What an operator's checkout hook made.
    Hooked,
}

impl Mode {
    fn as_str(self) -> &'static str {
        match self {
            Self::Clone => "clone",
            Self::Update => "update",
            Self::Reuse => "reuse",
            Self::Hooked => "hooked",
        }
    }
}

/// One repository to check out.
pub(crate) struct Source {
    pub(crate) remote: Remote,
    pub(crate) directory: String,
    /// Empty for the default branch.
    pub(crate) git_ref: String,
}

impl Source {
    /// `index` is the repository's position in the plan.
    pub(crate) fn new(session: &Session<'_>, machine: &Machine, index: usize) -> Self {
        let plan = session.plan;
        Self {
            remote: machine.settings.remotes[index].clone(),
            directory: machine.paths.directories[index + plan.upload.iter().len()].clone(),
            git_ref: plan.git_ref.clone().filter(|_| index == 0).unwrap_or_default(),
        }
    }
}

/// Clones every repository, and returns the digest of the cache key files.
pub(crate) async fn clone(
    session: &Session<'_>,
    machine: &Machine,
    steps: &Steps<'_>,
) -> Result<Digest> {
    let plan = session.plan;
    if let Some(upload) = &plan.upload {
        unpack_upload(session, machine, steps, upload).await?;
    }
    let mut key_files = String::new();
    for index in 0..plan.repositories.len() {
        let source = Source::new(session, machine, index);
        key_files += &run(session, machine, steps, Mode::Clone, &source).await?.success()?;
    }
    GitHelper { session, machine }.record(Operation::AfterCheckout).await?;
    if key_files.is_empty() && plan.upload.is_none() && !plan.environment.cache_key_files.is_empty()
    {
        steps.reporter.notice("No committed file matches the environment's cache key files.").await;
    }
    Ok(Digest::of(key_files))
}

/// Updates a snapshot's checkouts, and returns the digest of the cache key files.
///
/// `None` means that the snapshot cannot be updated. If the remote is the cause, the fresh clone
/// that follows reports it.
pub(crate) async fn update(
    session: &Session<'_>,
    machine: &Machine,
    steps: &Steps<'_>,
) -> Result<Option<Digest>> {
    let mut key_files = String::new();
    for index in 0..session.plan.repositories.len() {
        let source = Source::new(session, machine, index);
        match run(session, machine, steps, Mode::Update, &source).await?.success() {
            Ok(digest) => key_files += &digest,
            Err(_) => return Ok(None),
        }
    }
    // A snapshot from version 0.1.0 has no record of what its setup script wrote.
    if let Some(first) = machine.paths.directories.first().filter(|_| session.plan.upload.is_none())
        && machine.guest().read(&format!("{first}/.git/berth/baseline.json"), 1).await?.is_empty()
    {
        GitHelper { session, machine }.record(Operation::AfterScript).await?;
    }
    Ok(Some(Digest::of(key_files)))
}

/// Makes a checkout from the bundle that the user uploaded.
pub(crate) async fn unpack_upload(
    session: &Session<'_>,
    machine: &Machine,
    steps: &Steps<'_>,
    upload: &Upload,
) -> Result<()> {
    let bundle = &machine.paths.spill;
    steps.progress(None, format!("The upload of {}", upload.name)).await;
    let mut file = session.download(vec![upload.digest], tempfile::tempfile()?.into()).await?;
    file.rewind().await?;
    let mut chunks = ReaderStream::with_capacity(file, 1 << 20);
    let mut hasher = Hasher::default();
    while let Some(chunk) = chunks.try_next().await? {
        hasher.update(&chunk);
        machine.guest().append(bundle, chunk).await?;
    }
    if hasher.finish() != upload.digest {
        return Err(RunnerError::new(format!(
            "the upload {} is corrupt. Start the session again from your checkout",
            upload.digest
        )));
    }
    let mut arguments = vec![bundle.clone(), session.plan.branch.clone(), upload.head.clone()];
    arguments.extend(upload.shallow.iter().cloned());
    let script =
        session.script("unpacking the upload", "upload", include_str!("../scripts/upload.sh"));
    Script { arguments, ..script }.run(machine, steps).await?.success().map(drop)
}

/// Puts these checkouts on this session's branch, and makes new commits link to the session.
pub(crate) async fn adopt(
    session: &Session<'_>,
    machine: &Machine,
    steps: &Steps<'_>,
    directories: &[String],
) -> Result<()> {
    let plan = session.plan;
    if directories.is_empty() {
        return Ok(());
    }
    let link = plan.environment.commit_trailer.then(|| format!("Claude-Session: {}", session.url));
    let signs = session.self_hosted().is_some_and(|runner| runner.commit_key.is_some());
    let credit = signs.then(|| format!("Co-authored-by: {}", plan.author()));
    let mut arguments =
        vec![plan.branch.clone(), link.unwrap_or_default(), credit.unwrap_or_default()];
    arguments.extend_from_slice(directories);
    let script =
        session.script("preparing the checkouts", "adopt", include_str!("../scripts/adopt.sh"));
    Script { arguments, directives: true, ..script }.run(machine, steps).await?.success().map(drop)
}

/// Whether a start script, a wrapper or a Claude Code hook may write in the checkouts while the
/// agent starts.
pub(crate) async fn has_start_scripts(session: &Session<'_>, machine: &Machine) -> bool {
    let Some(first) = machine.paths.directories.first() else { return false };
    let files = match session.plan.agent.driver() {
        Driver::Claude => vec![
            format!("{first}/.claude/settings.json"),
            format!("{first}/.claude/settings.local.json"),
            format!("{}/settings.json", machine.paths.config),
        ],
        Driver::Acp | Driver::Shell => Vec::new(),
    };
    for file in files {
        let settings = machine.guest().read(&file, 1 << 20).await.unwrap_or_default();
        if String::from_utf8_lossy(&settings).contains("SessionStart") {
            return true;
        }
    }
    session.plan.environment.start_script.is_some()
        || machine.settings.has_wrapper
        || machine.has_devcontainer_commands()
}

/// Runs `checkout.sh` for one repository.
pub(crate) async fn run(
    session: &Session<'_>,
    machine: &Machine,
    steps: &Steps<'_>,
    mode: Mode,
    Source { remote, directory, git_ref }: &Source,
) -> Result<ScriptResult> {
    let plan = session.plan;
    steps.progress(None, &remote.url).await;
    let title = format!("the checkout of {}", remote.url);
    let default_depth = session.self_hosted().and_then(|runner| runner.fetch_depth);
    let depth = plan.environment.clone_depth.map(u32::from).or(default_depth);
    let mut arguments = vec![
        mode.as_str().to_owned(),
        remote.url.clone(),
        directory.clone(),
        git_ref.clone(),
        plan.branch.clone(),
        depth.map_or(String::new(), |depth| depth.to_string()),
        remote.credential_advice.clone(),
    ];
    let detects = plan.environment.detects_setup();
    arguments.push(if detects { berth_detect::DECIDING_FILES } else { "" }.into());
    arguments.extend(plan.environment.cache_key_files.iter().cloned());
    let script = session.script(&title, "checkout", include_str!("../scripts/checkout.sh"));
    Script { arguments, directives: true, ..script }.run(machine, steps).await
}
