//! Joining one hop of a stream to the next.

use super::stream::{Reader, Stream, Writer, connection_lost};
use crate::Failure;

enum Stop {
    SourceCut,
    TargetGone,
}

/// Passes chunks both ways until the stream is over, and calls `on_chunk` for each. If `stop`
/// resolves first, or one side is cut, both sides are cut with that cause.
///
/// A guest may finish before the client has, and all that it sent still arrives. A client that
/// leaves before the guest's end cuts the stream.
pub async fn relay(
    mut client: Stream,
    mut guest: Stream,
    on_chunk: impl Fn(),
    stop: impl Future<Output = Failure>,
) {
    let upload = async {
        tokio::select! {
            biased;
            sent = forward(&mut client.reader, &mut guest.writer, &on_chunk) => match sent {
                Err(Stop::TargetGone) => Ok(()),
                other => other,
            },
            () = guest.fate.dropped() => Ok(()),
        }
    };
    let download = async {
        tokio::select! {
            biased;
            sent = forward(&mut guest.reader, &mut client.writer, &on_chunk) => sent,
            () = client.fate.dropped() => Err(Stop::TargetGone),
        }
    };
    let both = futures_util::future::try_join(upload, download);
    let cause = tokio::select! {
        sent = both => match sent {
            Ok(_) => return,
            Err(_) => guest.fate.cause().unwrap_or_else(connection_lost),
        },
        () = client.fate.cut() => connection_lost(),
        cause = stop => cause,
    };
    client.cut(cause.clone());
    guest.cut(cause);
}

async fn forward(from: &mut Reader, to: &mut Writer, on_chunk: &impl Fn()) -> Result<(), Stop> {
    loop {
        let chunk = from.next().await.ok_or(Stop::SourceCut)?;
        let is_end = chunk.is_empty();
        on_chunk();
        if !to.send(chunk).await {
            return Err(Stop::TargetGone);
        } else if is_end {
            return Ok(());
        }
    }
}
