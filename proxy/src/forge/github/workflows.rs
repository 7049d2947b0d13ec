//! Detects a push that GitHub rejects because it changes `.github/workflows` and the token lacks
//! the permission. git shows that error only to the agent, so the proxy records which permission is
//! missing for the session's owner.

use std::sync::Arc;

use futures_util::StreamExt;
use http_body_util::{BodyExt, BodyStream, StreamBody};

use crate::body::Body;
use crate::denial::Denial;

use crate::destination::Destination;
use crate::shared::Shared;

/// How many bytes of earlier frames are scanned again, to find a message that spans two frames.
const OVERLAP: usize = 128;

const APP_ADVICE: &str = "the GitHub App lacks the permission \"Workflows: Read and write\". An \
                          owner can add it in the App's settings on GitHub and accept it for the \
                          installation. New sessions then get it";

const TOKEN_ADVICE: &str = "your token lacks the scope \"workflow\", or if it is fine-grained the \
                            permission \"Workflows: Read and write\". Add that on GitHub, or \
                            store another token with: berth git connect";

/// GitHub's error messages, each with its advice. git's report format has no error codes.
const GITHUB_ERRORS: [(&str, &str); 3] = [
    ("refusing to allow a GitHub App to create or update workflow", APP_ADVICE),
    ("refusing to allow a Personal Access Token to create or update workflow", TOKEN_ADVICE),
    ("refusing to allow an OAuth App to create or update workflow", TOKEN_ADVICE),
];

#[derive(Default)]
struct Scanner {
    tail: Vec<u8>,
    has_found: bool,
}

impl Scanner {
    /// Returns the advice the first time that an error is found.
    fn feed(&mut self, data: &[u8]) -> Option<&'static str> {
        self.tail.extend(data);
        let found = GITHUB_ERRORS
            .into_iter()
            .find(|(words, _)| memchr::memmem::find(&self.tail, words.as_bytes()).is_some());
        self.tail.drain(..self.tail.len().saturating_sub(OVERLAP));
        found.filter(|_| !std::mem::replace(&mut self.has_found, true)).map(|(_, advice)| advice)
    }
}

/// Scans the push's report as it streams to the client, unchanged.
pub(crate) fn scan_report(shared: &Arc<Shared>, to: &Destination, report: &mut Body) {
    let (shared, to, mut scanner) = (shared.clone(), to.clone(), Scanner::default());
    let frames = BodyStream::new(std::mem::take(report)).then(move |frame| {
        let advice = frame.as_ref().ok().and_then(|frame| scanner.feed(frame.data_ref()?));
        let (shared, to) = (shared.clone(), to.clone());
        async move {
            if let Some(advice) = advice {
                let message =
                    format!("{to} refused a push that changes .github/workflows: {advice}");
                shared.record_denial(&to, Denial::request("workflow permission", message)).await;
            }
            frame
        }
    });
    *report = StreamBody::new(frames).boxed_unsync();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_found_once_wherever_frames_end() {
        let report = |who: &str| {
            format!(
                "unpack ok\nng refs/heads/x refusing to allow {who} to create or update workflow \
                 `.github/workflows/ci.yml`\n"
            )
        };
        for (text, expected) in [
            (report("a GitHub App"), &[APP_ADVICE][..]),
            (report("a Personal Access Token"), &[TOKEN_ADVICE]),
            (report("an OAuth App").repeat(2), &[TOKEN_ADVICE]),
            ("unpack ok\nok refs/heads/workflow\n".into(), &[]),
        ] {
            for size in [1, 30, 1000] {
                let mut scanner = Scanner::default();
                let found: Vec<_> =
                    text.as_bytes().chunks(size).filter_map(|data| scanner.feed(data)).collect();
                assert_eq!(found, expected, "{text}");
            }
        }
    }
}
