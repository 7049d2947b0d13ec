//! What the runner asks of the helper, and what it hears back.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// The command that starts this helper, which git runs as a filter.
    pub program: Vec<String>,
    /// The session's id, which the trailer of its commits holds.
    pub session: String,
    /// The session's branch.
    pub branch: String,
    pub checkouts: Vec<Checkout>,
    pub operation: Operation,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checkout {
    pub directory: String,
    /// Which of the session's repositories it is. An upload is none.
    pub repository: Option<usize>,
    /// Where it was cloned from. Absent if an operator's hook chose that.
    pub url: Option<String>,
    /// The branch that its pull request is for, if the user has named one.
    pub base: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// Records what is uncommitted in a checkout that has just been made, or taken over from
    /// another session.
    AfterCheckout,
    /// Notes the state of the checkouts before a script that is no turn.
    BeforeScript,
    /// Records what has changed since as no part of the work. With no `BeforeScript`, that is all
    /// that is uncommitted.
    AfterScript,
    /// Spares git from reading unchanged files again in each session that starts from this
    /// snapshot.
    RefreshIndex,
    /// Drops those records from a clone that another session will use.
    Forget,
    /// Writes a patch of the work.
    Diff,
    /// Writes a git bundle whose one ref, `name`, is a commit of the uncommitted work.
    Bundle { directory: String, name: String },
    /// Takes in what others have pushed to the branch.
    Sync,
    /// Puts back other people's commits that a forced push of the agent's has removed.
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
    /// Notes that the pull request describes the branch as it is now.
    MarkProposed { directory: String, url: Option<String> },
}

/// What the session's branch pointed to before a push moved it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplacedTip {
    pub repository: usize,
    pub commit: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    /// For the user and the agent: what is left out, or how the files have changed.
    Notice(String),
    /// A piece of a git hook's output.
    Output(String),
    Problem(Problem),
    Pending(Pending),
    Delivered(Delivered),
}

/// Why a checkout could not be brought up to date, or its work not be delivered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Problem {
    pub message: String,
    /// Whether a change in the checkout can solve it, as with a conflict or a hook's refusal.
    pub fixable: bool,
}

/// A checkout that has work to deliver.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pending {
    pub directory: String,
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

/// A branch that is pushed, and has commits to propose.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Delivered {
    /// The branch to propose it for.
    pub base: String,
    /// A plain title and body, made from its commits and files.
    pub title: String,
    pub body: String,
    /// The pull request that was last opened for it.
    pub url: Option<String>,
}
