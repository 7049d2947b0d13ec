//! Why an operation on a checkout failed.

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The agent or the user can solve it in the checkout.
    #[error("{0}")]
    Fixable(String),
    #[error(
        "the session's checkout in {0} is gone: a turn has removed or replaced its .git folder. To go back to \
         before that turn, run: berth session fork SESSION --at-turn N"
    )]
    Gone(String),
    #[error("{0}")]
    Git(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
