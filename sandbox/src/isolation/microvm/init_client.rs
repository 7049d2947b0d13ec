//! The host's side of the line protocol with a VM's init. See [`BootRequest`] for the protocol.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use berth_protocol::image::Layer;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::FallocateFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::BootRequest;
use crate::channel::Channel;
use crate::checkpoint::CheckpointRequest;
use crate::error::{Result, Step};
use crate::{cancel, layer};

const MAX_REPLY_BYTES: usize = 16 << 10;
const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct InitClient<'a> {
    /// The VM's virtio-serial port.
    port: UnixStream,
    /// The job's channel, which closes when the engine no longer wants the sandbox.
    channel: &'a Channel,
}

impl<'a> InitClient<'a> {
    pub(super) fn new(port: UnixStream, channel: &'a Channel) -> Self {
        Self { port, channel }
    }

    /// Waits until the guest runs. The outer error is a VM that did not reply, and the inner error
    /// is one that the init reported. `timeout` covers only the kernel's boot, because unpacking a
    /// large layer may take longer.
    pub(super) fn boot(&self, request: &BootRequest, timeout: Duration) -> io::Result<Result<()>> {
        let _booted = self.call::<()>(request, Some(Instant::now() + timeout))?;
        self.read_reply(None)
    }

    /// Has the VM write a layer to its `outbox` disk, and moves that layer to `out`.
    pub(super) fn checkpoint(
        &self,
        request: CheckpointRequest,
        outbox: &File,
        out: &File,
    ) -> Result<Option<Layer>> {
        let written: Result<Option<Layer>> =
            self.call(&request, None).step("get a checkpoint from the virtual machine")?;
        let copy =
            |layer| copy_layer(outbox, layer, out).step("copy a layer out of the virtual machine");
        let copied = written.and_then(|layer| layer.map(copy).transpose());
        discard_contents(outbox).step("empty the virtual machine's disk for layers")?;
        copied
    }

    fn call<T: DeserializeOwned>(
        &self,
        request: &impl Serialize,
        deadline: Option<Instant>,
    ) -> io::Result<Result<T>> {
        self.port.set_nonblocking(true)?;
        (&self.port).write_all((serde_json::to_string(request)? + "\n").as_bytes())?;
        self.read_reply(deadline)
    }

    /// Gives up at the deadline, or when the job's channel closes. If this thread's work is
    /// cancelled, it forwards that to the VM and goes on waiting for the reply.
    fn read_reply<T: DeserializeOwned>(&self, deadline: Option<Instant>) -> io::Result<Result<T>> {
        let mut reply = Vec::new();
        let mut has_sent_cancel = false;
        while reply.last() != Some(&b'\n') {
            let mut polled = [
                PollFd::new(&self.port, PollFlags::IN),
                PollFd::new(self.channel, PollFlags::RDHUP),
            ];
            let timeout = CANCEL_POLL_INTERVAL.try_into().ok();
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, timeout.as_ref()))?;
            let [is_readable, is_closed] = polled.map(|fd| !fd.revents().is_empty());
            if is_closed || reply.len() > MAX_REPLY_BYTES {
                return Err(io::ErrorKind::ConnectionAborted.into());
            } else if is_readable {
                // One byte at a time, because the next reply may follow at once.
                let mut byte = [0];
                (&self.port).read_exact(&mut byte)?;
                reply.extend(byte);
            } else if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return Err(io::ErrorKind::TimedOut.into());
            } else if !has_sent_cancel && cancel::is_cancelled() {
                (&self.port).write_all(b"\n")?;
                has_sent_cancel = true;
            }
        }
        Ok(serde_json::from_slice(&reply)?)
    }
}

/// Copies the layer at the start of `outbox`, and checks it against the digest that the VM claims.
fn copy_layer(outbox: &File, claimed: Layer, out: &File) -> io::Result<Layer> {
    let copied =
        layer::copy(layer::DrainingReader::new(outbox.try_clone()?).take(claimed.bytes), out)?;
    if copied.digest != claimed.digest {
        return Err(io::Error::other("the layer does not match its digest"));
    }
    Ok(copied)
}

fn discard_contents(outbox: &File) -> io::Result<()> {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    Ok(rustix::fs::fallocate(outbox, flags, 0, outbox.metadata()?.len())?)
}
