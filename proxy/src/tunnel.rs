//! Passing bytes between two sockets, through pipes, so that the kernel need not copy them.

use std::io;
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::time::Duration;

use rustix::net::{Shutdown, shutdown};
use rustix::pipe::{PipeFlags, SpliceFlags, pipe_with};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use crate::client::Client;

/// A direction that is silent for this long gives up its pipe.
const PIPE_LIFE: Duration = Duration::from_secs(1);

/// `seen` holds what the client has sent so far.
pub(crate) async fn run(client: Client, mut server: TcpStream, seen: Vec<u8>) -> io::Result<()> {
    let last_moved = Mutex::new(Instant::now());
    let last_moved = || last_moved.lock().expect("no panic holds this lock");
    let moved = || *last_moved() = Instant::now();
    let transfer = async {
        server.write_all(&seen).await?;
        drop(seen);
        tokio::try_join!(
            pump(&client.stream, &server, &moved),
            pump(&server, &client.stream, &moved)
        )
        .map(drop)
    };
    let time_left =
        || client.idle_limit.checked_sub(last_moved().elapsed()).filter(|left| !left.is_zero());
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

async fn pump(from: &TcpStream, to: &TcpStream, moved: &impl Fn()) -> io::Result<()> {
    loop {
        from.readable().await?;
        let (outlet, inlet) = pipe_with(PipeFlags::CLOEXEC)?;
        let fill = || from.async_io(Interest::READABLE, || splice(from, &inlet, 1 << 20));
        while let Ok(filled) = timeout(PIPE_LIFE, fill()).await {
            let mut held = filled?;
            if held == 0 {
                return Ok(shutdown(to, Shutdown::Write)?);
            }
            while held > 0 {
                held -= to.async_io(Interest::WRITABLE, || splice(&outlet, to, held)).await?;
                moved();
            }
        }
    }
}

fn splice(from: impl AsFd, to: impl AsFd, most: usize) -> io::Result<usize> {
    Ok(rustix::pipe::splice(from, None, to, None, most, SpliceFlags::NONBLOCK)?)
}
