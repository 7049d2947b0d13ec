//! Cloning one more repository into a running machine.

use berth_protocol::Repository;
use berth_protocol::session::NewRepository;

use super::GitHelper;
use super::checkout::{self, Source};
use crate::error::{Result, RunnerError};
use crate::machine::{AddedCheckout, Machine, WORKSPACE_DIR};
use crate::session::Session;
use crate::session::steps::Steps;

/// Says what is in the folder `$1`. A runner may have died just after it cloned `$2` there.
const INSPECT_SCRIPT: &str = r#"
if [[ -f $1/.git/berth-start && $(git -C "$1" config remote.origin.url) == "$2" ]]; then
    printf cloned
elif [[ ! -e $1 && ! -L $1 ]] || [[ -d $1 && -z $(ls -A "$1") ]]; then
    printf empty
fi"#;

/// What the agent is told about a repository that it did not start with.
pub(crate) fn notice(repository: &Repository, directory: &str) -> String {
    format!("The user has added the repository {repository}. It is checked out in {directory}.")
}

/// Returns the checkout, on the session's branch. After a failure, nothing of it is left.
pub(crate) async fn clone(
    session: &Session<'_>,
    machine: &Machine,
    NewRepository { url: repository, git_ref }: NewRepository,
    interrupted: impl Future<Output = ()>,
) -> Result<AddedCheckout> {
    let mut plan = machine.current_plan(session);
    plan.repositories.push(repository.clone());
    let session = &session.with_plan(&plan);
    let remote = machine.instance.add_remote(session, machine, &repository).await?;
    let directory =
        repository.directory().replacen(&format!("/{WORKSPACE_DIR}"), &machine.paths.workspace, 1);
    let checkout = AddedCheckout { repository, url: remote.url.clone(), directory };
    let source = Source {
        remote,
        directory: checkout.directory.clone(),
        git_ref: git_ref.unwrap_or_default(),
    };

    let (steps, mut found) = (&Steps::after_start(session), Vec::new());
    let arguments = vec![checkout.directory.clone(), checkout.url.clone()];
    machine.capture(INSPECT_SCRIPT, arguments, &mut found).await?;
    if found == b"empty" {
        let clone = async {
            machine.instance.check_out(session, machine, steps, &source).await?;
            GitHelper { session, machine }.record_new_checkout(&checkout.directory).await
        };
        let cloned = tokio::select! {
            cloned = clone => cloned,
            () = interrupted => Err(RunnerError::new("the clone was interrupted")),
        };
        if let Err(error) = cloned {
            let remove = r#"rm -rf -- "$1"; rmdir -- "${1%/*}" 2>/dev/null || true"#;
            machine.capture(remove, vec![checkout.directory], &mut tokio::io::sink()).await?;
            return Err(error);
        }
    } else if found != b"cloned" {
        return Err(RunnerError::new(format!(
            "{} already has files. Move them away, and add the repository again",
            checkout.directory
        )));
    }
    checkout::adopt(session, machine, steps, std::slice::from_ref(&checkout.directory)).await?;
    Ok(checkout)
}
