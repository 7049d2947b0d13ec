//! Keeping credentials out of the agent's own pushes.
//!
//! The proxy holds each push while the git helper reads its commits. A git hook could not do this:
//! `--no-verify` skips it, and Git LFS and hook managers use that file themselves.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use berth_proxy::Proxy;
use berth_work::Operation;

use crate::git::GitHelper;

const TIMEOUT: Duration = Duration::from_secs(300);

pub(super) async fn serve(proxy: &Proxy, git: GitHelper<'_>) -> Infallible {
    let mut pushes = proxy.intercept_pushes();
    while let Some(push) = pushes.recv().await {
        let refusal =
            match git.find_problems(Operation::CheckPush { tips: push.tips }, TIMEOUT).await {
                Ok(problems) => problems.into_iter().next(),
                Err(error) => {
                    Some(format!("the commits could not be checked for credentials: {error}"))
                }
            };
        // git may have given up meanwhile.
        let _ = push.refusal.send(refusal);
    }
    pending().await
}
