//! The messages between the runner and the helper.

use serde::{Deserialize, Serialize};

/// One run of the helper.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// The command that starts this helper, which git runs as a filter.
    pub program: Vec<String>,
    /// The session's id, which the trailer of its commits holds.
    pub session: String,
    /// The session's branch.
    pub branch: String,
    /// The session's checkouts. The first is the main one.
    pub checkouts: Vec<Checkout>,
    /// What to do.
    pub operation: Operation,
}

/// One of a session's checkouts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checkout {
    /// The absolute path of its work tree.
    pub directory: String,
    /// The index of its repository in the session's plan. `None` for an upload.
    pub repository: Option<usize>,
    /// Where it was cloned from. Absent if an operator's hook chose that.
    pub url: Option<String>,
    /// The branch that its pull request is for, if the user has named one.
    pub base: Option<String>,
}

/// What the runner asks the helper to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// Records what is uncommitted in a checkout that was just created, or reused from another
    /// session.
    AfterCheckout,
    /// Saves the state of the checkouts before a setup or start script.
    BeforeScript,
    /// Records that what has changed since `BeforeScript` is not work. With no `BeforeScript`, that
    /// is everything uncommitted.
    AfterScript,
    /// Refreshes git's index, so that sessions that start from this snapshot do not read unchanged
    /// files again.
    RefreshIndex,
    /// Removes berth's records from a clone that another session will use.
    Forget,
    /// Writes a patch of the work.
    Diff,
    /// Writes the same work file by file, with each file's content and the notices.
    Changes,
    /// Writes a git bundle whose one ref, `name`, is a commit of the uncommitted work.
    Bundle { directory: String, name: String },
    /// Merges what others have pushed to the branch.
    Sync,
    /// Restores other people's commits that the agent removed with a force push.
    Protect { replaced: Vec<ReplacedTip> },
    /// Reports a problem if a push of these commits would publish a credential.
    CheckPush { tips: Vec<String> },
    /// Pushes what is committed, and runs no hook.
    PushCommits,
    /// Reports each checkout that has work to deliver. With `again`, work that was delivered before
    /// counts too.
    Inspect { again: bool },
    /// Commits what is uncommitted with this message, and pushes.
    Deliver { directory: String, message: String },
    /// Records that the pull request describes the branch as it is now.
    MarkProposed { directory: String, url: Option<String> },
}

/// What the session's branch pointed to before a push moved it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplacedTip {
    /// The index of the repository in the session's plan.
    pub repository: usize,
    /// The commit's id.
    pub commit: String,
}

/// What the helper sends back. It comes from inside the sandbox, so the runner treats it as
/// untrusted.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    /// For the user and the agent: what is left out, or how the files have changed.
    Notice(String),
    /// A piece of a git hook's output.
    Output(String),
    /// A failure in one checkout.
    Problem(Problem),
    /// The result of [`Operation::Inspect`] for one checkout.
    Pending(Pending),
    /// The result of [`Operation::Deliver`].
    Delivered(Delivered),
}

/// Why a checkout could not be updated, or its work could not be delivered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Problem {
    /// What failed, why, and what to do.
    pub message: String,
    /// Whether a change in the checkout can fix it, as with a conflict or a failed hook.
    pub fixable: bool,
}

/// A checkout that has work to deliver.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pending {
    /// The absolute path of its work tree.
    pub directory: String,
    /// The index of its repository in the session's plan.
    pub repository: usize,
    /// The uncommitted changes, a file on each line. Empty if all is committed.
    pub uncommitted: String,
    /// A plain commit message for them.
    pub message: String,
    /// The subjects of the branch's commits, the oldest first.
    pub commits: Vec<String>,
    /// Subjects of the base's latest commits, which show the repository's style.
    pub examples: Vec<String>,
    /// The repository's template for pull requests.
    pub template: Option<String>,
}

/// A branch that has been pushed, and has commits for a pull request.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Delivered {
    /// The branch that the pull request is for.
    pub base: String,
    /// A default title, made from the branch's commits and files.
    pub title: String,
    /// A default body, made in the same way.
    pub body: String,
    /// The pull request that was last opened for it.
    pub url: Option<String>,
}
