//! The errors of an operation on a checkout.

/// Why an operation on a checkout failed. The runner learns only whether it is [`Self::Fixable`].
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The agent or the user can fix it in the checkout, as with a conflict or a failed hook.
    #[error("{0}")]
    Fixable(String),
    /// The checkout in this directory has no git folder of berth's.
    #[error(
        "the session's checkout in {0} is gone: a turn has removed or replaced its .git folder. \
         To go back to before that turn, run: berth session fork SESSION --at-turn N"
    )]
    Gone(String),
    /// git or the git host failed, and no change in the checkout would help.
    #[error("{0}")]
    Git(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
