//! Copies bytes between two sockets with splice(2), so that they never enter user space.

use std::io;
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::time::Duration;

use rustix::net::{Shutdown, shutdown};
use rustix::pipe::{PipeFlags, SpliceFlags, pipe_with};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use crate::client_stream::ClientStream;

/// A direction that is idle for this long closes its pipe, to save file descriptors.
const PIPE_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// Copies in both directions until both end or the idle timeout passes. `seen` holds what the
/// client has sent so far.
pub(crate) async fn run(
    client: ClientStream,
    mut server: TcpStream,
    seen: Vec<u8>,
) -> io::Result<()> {
    let last_activity = Mutex::new(Instant::now());
    let last_activity = || last_activity.lock().expect("no panic holds this lock");
    let on_activity = || *last_activity() = Instant::now();
    let transfer = async {
        server.write_all(&seen).await?;
        drop(seen);
        tokio::try_join!(
            copy(&client.stream, &server, &on_activity),
            copy(&server, &client.stream, &on_activity)
        )
        .map(drop)
    };
    let time_left = || {
        client.idle_timeout.checked_sub(last_activity().elapsed()).filter(|left| !left.is_zero())
    };
    let idle = async {
        while let Some(left) = time_left() {
            sleep(left).await;
        }
    };
    tokio::select! {
        result = transfer => result,
        () = idle => Err(io::ErrorKind::TimedOut.into()),
    }
}

async fn copy(from: &TcpStream, to: &TcpStream, on_activity: &impl Fn()) -> io::Result<()> {
    loop {
        from.readable().await?;
        let (pipe_reader, pipe_writer) = pipe_with(PipeFlags::CLOEXEC)?;
        let fill = || from.async_io(Interest::READABLE, || splice(from, &pipe_writer, 1 << 20));
        while let Ok(filled) = timeout(PIPE_IDLE_TIMEOUT, fill()).await {
            let mut in_pipe = filled?;
            if in_pipe == 0 {
                return Ok(shutdown(to, Shutdown::Write)?);
            }
            while in_pipe > 0 {
                in_pipe -=
                    to.async_io(Interest::WRITABLE, || splice(&pipe_reader, to, in_pipe)).await?;
                on_activity();
            }
        }
    }
}

fn splice(from: impl AsFd, to: impl AsFd, max_bytes: usize) -> io::Result<usize> {
    Ok(rustix::pipe::splice(from, None, to, None, max_bytes, SpliceFlags::NONBLOCK)?)
}
