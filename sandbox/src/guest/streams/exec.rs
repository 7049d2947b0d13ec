//! Runs one command for `berth exec`.

use std::io;

use berth_protocol::tunnel::Stream;
use berth_protocol::tunnel::exec::{
    Exec, Frame, FrameReader, FrameWriter, INPUT_WINDOW_BYTES, MAX_PAYLOAD_BYTES, frames,
};
use bytes::BytesMut;
use futures_util::{SinkExt, StreamExt};
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::{Mutex, watch};

use super::process::{Control, Event, Input, Launch, Output, Process};
use super::{Context, Incoming};

pub(super) async fn serve(request: Exec, incoming: Incoming, context: &Context) {
    let Exec { argv, directory, stdin, terminal } = request;
    // A terminal that gets no keys stays open, as one does that nobody types in.
    let is_input_closed = !stdin && terminal.is_none();
    let launch = Launch { argv, directory, terminal, ..Launch::default() };
    let Process { control, input, mut output } = match Process::start(launch, context) {
        Ok(process) => process,
        Err(failure) => return incoming.refuse(failure),
    };
    let closed = incoming.closed();
    let (mut reader, writer) = frames(incoming.accept());
    let writer = Mutex::new(writer);
    let (queue, queued) = tokio::io::duplex(INPUT_WINDOW_BYTES as usize);
    let queue = (!is_input_closed).then_some(queue);
    let (consumed, changes) = watch::channel(0);
    let feed = async {
        tokio::join!(feed_input(queued, input, consumed), acknowledge(changes, &writer));
        std::future::pending().await
    };
    let status = tokio::select! {
        status = send_output(&mut output, &writer) => status.ok(),
        () = obey(&mut reader, queue, &control) => None,
        () = closed => None,
        never = feed => never,
    };
    let Some(status) = status else { return control.end() };
    // The pipes are still read, so that a service which the command left does not die of SIGPIPE.
    tokio::spawn(async move { while output.next_from_background().await.is_some() {} });
    finish(writer.into_inner(), status).await;
}

/// Ends the stream with the exit status.
pub(super) async fn finish(mut writer: FrameWriter<Stream>, status: u8) {
    if writer.feed(Frame::Exit(status)).await.is_ok() {
        // The client may have gone.
        let _ = writer.close().await;
    }
}

async fn send_output(output: &mut Output, writer: &Mutex<FrameWriter<Stream>>) -> io::Result<u8> {
    loop {
        let frame = match output.next().await {
            Event::Stdout(bytes) => Frame::Output(bytes),
            Event::Stderr(bytes) => Frame::Error(bytes),
            Event::Exited(status) => return Ok(status),
        };
        writer.lock().await.send(frame).await?;
    }
}

/// Returns when the client has gone.
async fn obey(
    reader: &mut FrameReader<Stream>,
    mut queue: Option<DuplexStream>,
    control: &Control,
) {
    while let Some(Ok(frame)) = reader.next().await {
        match frame {
            Frame::Input(bytes) => {
                if let Some(queue) = &mut queue {
                    // The command may have closed its stdin.
                    let _ = queue.write_all(&bytes).await;
                }
            }
            Frame::EndOfInput => queue = None,
            Frame::Resize(size) => control.resize(size),
            Frame::Signal(number) => {
                if let Some(signal) = Signal::from_named_raw(number.into()) {
                    control.signal(signal);
                }
            }
            _ => return,
        }
    }
}

async fn feed_input(mut queued: DuplexStream, mut input: Input, consumed: watch::Sender<u64>) {
    loop {
        let mut bytes = BytesMut::with_capacity(MAX_PAYLOAD_BYTES);
        if queued.read_buf(&mut bytes).await.unwrap_or(0) == 0 {
            return input.end().await;
        }
        if input.write(&bytes).await.is_err() {
            return;
        }
        consumed.send_modify(|count| *count += bytes.len() as u64);
    }
}

async fn acknowledge(mut consumed: watch::Receiver<u64>, writer: &Mutex<FrameWriter<Stream>>) {
    let mut reported = 0;
    loop {
        let is_due = |count: &u64| count - reported >= INPUT_WINDOW_BYTES / 4;
        let Ok(count) = consumed.wait_for(is_due).await.map(|count| *count) else { return };
        reported = count;
        if writer.lock().await.send(Frame::Consumed(count)).await.is_err() {
            return;
        }
    }
}
