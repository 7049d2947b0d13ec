//! Streams through every kind of hop at once: a WebSocket, a relay and a link.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use super::*;
use crate::{ErrorCode, Failure};

struct Path {
    opener: Opener,
    accepted: mpsc::UnboundedReceiver<Stream>,
    link: tokio::task::JoinHandle<()>,
}

async fn websocket() -> (Stream, Stream) {
    let (client, server) = tokio::io::duplex(32 << 10);
    (
        WebSocket::dialled(client).await.into_stream(),
        WebSocket::accepted(server).await.into_stream(),
    )
}

impl Path {
    async fn new() -> Self {
        let (runner, server) = websocket().await;
        let (accept, accepted) = mpsc::unbounded_channel();
        let link = tokio::spawn(accept_streams(runner, move |stream| drop(accept.send(stream))));
        Self { opener: Opener::new(server), accepted, link }
    }

    async fn incoming(accepted: &mut mpsc::UnboundedReceiver<Stream>) -> Incoming {
        Incoming::read::<u8>(accepted.recv().await.unwrap()).await.unwrap().1
    }

    /// The client's end and the guest's.
    async fn open(&mut self) -> (Stream, Stream) {
        let accept = async { Self::incoming(&mut self.accepted).await.accept() };
        let (opened, guest) = tokio::join!(self.opener.open(&1), accept);
        let (client, server) = websocket().await;
        tokio::spawn(relay(server, opened.unwrap(), || {}, std::future::pending()));
        (client, guest)
    }
}

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

async fn read_all(stream: &mut Stream) -> Result<Vec<u8>, ErrorCode> {
    let mut bytes = Vec::new();
    let read = stream.read_to_end(&mut bytes).await;
    read.map(|_| bytes).map_err(|error| failure_of(&error).unwrap().code)
}

/// Writes until the stream takes no more, and returns how much that was. The clock is paused, so
/// the timeout passes only when every task is waiting.
async fn fill(stream: &mut Stream, piece: &[u8]) -> usize {
    let mut written = 0;
    while let Ok(length) = tokio::time::timeout(Duration::from_secs(1), stream.write(piece)).await {
        written += length.unwrap();
    }
    written
}

#[tokio::test(start_paused = true)]
async fn each_side_reads_all_that_the_other_wrote_before_it_ended() {
    let mut path = Path::new().await;
    let (mut client, mut guest) = path.open().await;
    tokio::spawn(async move {
        let bytes = read_all(&mut guest).await.unwrap();
        guest.write_all(&bytes).await.unwrap();
        guest.shutdown().await.unwrap();
    });
    let sent = pattern(3 << 20);
    client.write_all(&sent).await.unwrap();
    client.shutdown().await.unwrap();
    assert!(read_all(&mut client).await == Ok(sent));
}

#[tokio::test(start_paused = true)]
async fn a_guest_may_finish_while_the_client_still_sends_and_has_not_read() {
    let mut path = Path::new().await;
    let (mut client, mut guest) = path.open().await;
    fill(&mut client, &[0; CHUNK_BYTES]).await;
    guest.write_all(&pattern(900 << 10)).await.unwrap();
    guest.shutdown().await.unwrap();
    drop(guest);
    tokio::time::sleep(Duration::from_secs(3600)).await;
    assert!(read_all(&mut client).await == Ok(pattern(900 << 10)));
}

#[tokio::test(start_paused = true)]
async fn stalled_readers_hold_a_bounded_amount_and_stall_no_other_stream() {
    let mut path = Path::new().await;
    let mut stalled = Vec::new();
    for piece in [CHUNK_BYTES, CHUNK_BYTES, 100] {
        let (client, mut guest) = path.open().await;
        let written = fill(&mut guest, &pattern(piece)).await;
        assert!(written < 3 << 20, "{written}");
        stalled.push((client, guest, written));
    }
    let (mut client, mut guest) = path.open().await;
    // Far longer than a connection may be silent.
    tokio::time::sleep(Duration::from_secs(3600)).await;
    guest.write_u8(7).await.unwrap();
    assert_eq!(client.read_u8().await.unwrap(), 7);
    for (mut client, mut guest, written) in stalled {
        let (read, _) = tokio::join!(read_all(&mut client), guest.shutdown());
        assert_eq!(read.unwrap().len(), written);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_is_never_a_clean_end_and_says_why() {
    let mut path = Path::new().await;
    let (mut client, guest) = path.open().await;
    drop(guest);
    assert_eq!(read_all(&mut client).await, Err(ErrorCode::StreamCut));

    let (mut client, guest) = path.open().await;
    guest.cut(sandbox_stopped());
    assert_eq!(read_all(&mut client).await, Err(ErrorCode::SandboxStopped));

    let (client, mut guest) = path.open().await;
    drop(client);
    assert_eq!(read_all(&mut guest).await, Err(ErrorCode::StreamCut));

    let (mut client, _guest) = path.open().await;
    path.link.abort();
    assert_eq!(read_all(&mut client).await, Err(ErrorCode::StreamCut));
    assert_eq!(path.opener.open(&1).await.err().unwrap().code, ErrorCode::StreamCut);
}

#[tokio::test(start_paused = true)]
async fn a_guest_that_is_not_reading_learns_that_its_client_has_gone() {
    let mut path = Path::new().await;
    let (mut client, guest) = path.open().await;
    client.shutdown().await.unwrap();
    drop(client);
    tokio::time::timeout(Duration::from_secs(60), guest.closed()).await.unwrap();

    let (mut client, guest) = path.open().await;
    fill(&mut client, &[0; CHUNK_BYTES]).await;
    drop(client);
    tokio::time::timeout(Duration::from_secs(60), guest.closed()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_answers_no_ping_is_given_up() {
    let (client, _silent) = tokio::io::duplex(32 << 10);
    let mut client = WebSocket::dialled(client).await.into_stream();
    assert_eq!(read_all(&mut client).await, Err(ErrorCode::StreamCut));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_reaches_the_opener_with_its_code() {
    let mut path = Path::new().await;
    let failure = Failure::new(ErrorCode::PortNotListening, "nothing is there");
    let refuse = async { Path::incoming(&mut path.accepted).await.refuse(failure.clone()) };
    assert_eq!(tokio::join!(path.opener.open(&1), refuse).0.err(), Some(failure));

    let read = async { Incoming::read::<u8>(path.accepted.recv().await.unwrap()).await.is_none() };
    let (opened, is_unknown) = tokio::join!(path.opener.open(&"a later kind"), read);
    assert!(is_unknown && opened.is_err_and(|failure| failure.code == ErrorCode::RunnerTooOld));
}
