//! Having the server sign a session's commits. The requests go through the runner, so this works in
//! a sandbox with no network too.

use std::convert::Infallible;

use berth_protocol::error_chain;
use berth_protocol::identity::Signable;
use berth_sandbox::{Output, Process};

use crate::error::{Result, RunnerError};
use crate::machine::Machine;
use crate::session::Session;

/// A digest and its line end.
const MAX_REQUEST_BYTES: usize = 129;

/// It holds no process if commits are not signed.
pub(crate) struct Signer(Option<Process>);

impl Signer {
    pub(crate) async fn start(session: &Session<'_>, machine: &Machine) -> Result<Self> {
        if session.token_issuer().is_none_or(|runner| runner.commit_key.is_none()) {
            return Ok(Self(None));
        }
        let folder = &machine.paths.scratch;
        let mut command = machine.command([
            "bash",
            "-ec",
            include_str!("../scripts/signer.sh"),
            "berth-signer",
            folder,
        ]);
        command.piped = true;
        command.files = vec![(format!("{folder}/sign"), include_str!("../scripts/sign.sh").into())];
        let mut process = machine.spawn(command);
        match process.next().await? {
            Output::Stdout(_) => Ok(Self(Some(process))),
            other => {
                Err(RunnerError::new(format!("cannot prepare the signing of commits: {other:?}")))
            }
        }
    }

    /// Requests come one at a time, each in one piece.
    pub(crate) async fn serve(mut self, session: &Session<'_>) -> Infallible {
        while let Some(process) = &mut self.0
            && let Ok(output) = process.next().await
        {
            let Output::Stdout(line) = output else { continue };
            let signable = Signable {
                sha512: String::from_utf8_lossy(&line[..line.len().min(MAX_REQUEST_BYTES)])
                    .trim()
                    .into(),
            };
            let signed =
                session.client().with_token(session.identity.token()).sign(&signable).await;
            let signed = signed.inspect_err(|error| {
                tracing::warn!("cannot sign a commit: {}", error_chain(error))
            });
            process.write(
                signed.map_or(String::new(), |signed| signed.signature.replace('\n', "\\n")) + "\n",
            );
        }
        std::future::pending().await
    }
}
