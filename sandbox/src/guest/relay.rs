//! Sends a command's output and exit status to the runner. This runs in the guest.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use rustix::process::Pid;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, oneshot};

use super::{Reply, encode};

/// A process can leave its group without any signal, so the group is polled.
const GROUP_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Sends the command's output until it exits, then what is left in its pipes, then its status.
/// Finally it sends [`Reply::Done`] when the command's process group is empty.
pub(super) async fn relay_output(
    id: u64,
    group: Pid,
    mut stdout: pipe::Receiver,
    mut stderr: pipe::Receiver,
    mut exit: oneshot::Receiver<i32>,
    replies: mpsc::Sender<Bytes>,
) {
    let send = async |reply: Reply| {
        // If the stream has closed, the guest is about to exit.
        let _ = replies.send(encode(id, &reply)).await;
    };
    let status = loop {
        tokio::select! {
            status = &mut exit => break status.unwrap_or(-1),
            Some(bytes) = read_chunk(&mut stdout) => send(Reply::Stdout(bytes)).await,
            Some(bytes) = read_chunk(&mut stderr) => send(Reply::Stderr(bytes)).await,
        }
    };
    if let Some(bytes) = read_buffered(&stdout) {
        send(Reply::Stdout(bytes)).await;
    }
    if let Some(bytes) = read_buffered(&stderr) {
        send(Reply::Stderr(bytes)).await;
    }
    let has_background = || rustix::process::test_kill_process_group(group).is_ok();
    send(Reply::Exited(status, has_background())).await;

    // The pipes are still read, so that a service which the command left does not die of SIGPIPE.
    let discard = async |mut pipe| while read_chunk(&mut pipe).await.is_some() {};
    let watch_group = async {
        while has_background() {
            tokio::time::sleep(GROUP_POLL_INTERVAL).await;
        }
        send(Reply::Done(Bytes::new())).await;
    };
    tokio::join!(discard(stdout), discard(stderr), watch_group);
}

/// `None` at the end of the stream.
async fn read_chunk(pipe: &mut pipe::Receiver) -> Option<Bytes> {
    let mut buffer = BytesMut::with_capacity(64 << 10);
    pipe.read_buf(&mut buffer).await.ok().filter(|length| *length > 0).map(|_| buffer.freeze())
}

/// Reads what is in the pipe now, without waiting for more.
fn read_buffered(pipe: &pipe::Receiver) -> Option<Bytes> {
    let mut bytes = vec![0; rustix::io::ioctl_fionread(pipe).unwrap_or(0).min(1 << 20) as usize];
    let length = rustix::io::read(pipe, &mut bytes).ok().filter(|length| *length > 0)?;
    bytes.truncate(length);
    Some(bytes.into())
}
