//! Keeping credentials out of the agent's own pushes.
//!
//! The proxy holds each push while the helper reads its commits. A git hook could not do this:
//! `--no-verify` skips it, and Git LFS and hook managers want that file for themselves.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use berth_work::{Operation, Report};

use crate::machine::{Body, Machine};
use crate::session::Session;
use crate::work::Work;

const TIMEOUT: Duration = Duration::from_secs(300);

pub(crate) async fn serve(session: &Session<'_>, machine: &Machine) -> Infallible {
    let Body::Sandboxed { proxy, .. } = &machine.body else { return pending().await };
    let (work, mut pushes) = (Work { session, machine }, proxy.hold_pushes());
    while let Some(push) = pushes.recv().await {
        let problem = |report| {
            if let Report::Problem(problem) = report { Some(problem.message) } else { None }
        };
        let refusal = match work
            .run(
                Operation::CheckPush { tips: push.tips },
                TIMEOUT,
                &mut tokio::io::sink(),
                pending(),
            )
            .await
        {
            Ok(reports) => reports.into_iter().find_map(problem),
            Err(error) => {
                Some(format!("the commits could not be checked for credentials: {error}"))
            }
        };
        // git may have given up meanwhile.
        let _ = push.refusal.send(refusal);
    }
    pending().await
}
