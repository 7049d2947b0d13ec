//! Sends typed messages and file descriptors between the engine and its supervisor.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::retry_on_intr;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, Shutdown, SocketFlags, SocketType,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Result, SandboxError, Step};

const MAX_MESSAGE_BYTES: usize = 64 << 10;
const DESCRIPTOR_SPACE: usize = rustix::cmsg_space!(ScmRights(4));

/// One end of a Unix socket that carries JSON messages, each with up to four descriptors.
pub(crate) struct Channel(OwnedFd);

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Channel {
    /// A channel, and the descriptor of its other end.
    pub(crate) fn pair() -> Result<(Self, OwnedFd)> {
        let pair = rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        );
        pair.map(|(ours, theirs)| (Self(ours), theirs)).step("open a channel to the supervisor")
    }

    pub(crate) fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> Result<()> {
        let bytes = serde_json::to_vec(message).step("encode a message for the supervisor")?;
        let mut space = [MaybeUninit::uninit(); DESCRIPTOR_SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(descriptors));
        retry_on_intr(|| {
            rustix::net::sendmsg(
                &self.0,
                &[IoSlice::new(&bytes)],
                &mut control,
                SendFlags::NOSIGNAL,
            )
        })
        .map(drop)
        .step("reach the sandbox supervisor")
    }

    /// Sends an empty success, for the other side's [`Self::receive_result`].
    pub(crate) fn send_ok(&self) -> Result<()> {
        self.send(&Result::<()>::Ok(()), &[])
    }

    /// Blocks until a message arrives, and returns it with its descriptors.
    pub(crate) fn receive<T: DeserializeOwned>(&self) -> Result<(T, Vec<OwnedFd>)> {
        let mut bytes = vec![0; MAX_MESSAGE_BYTES];
        let mut space = [MaybeUninit::uninit(); DESCRIPTOR_SPACE];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            rustix::net::recvmsg(
                &self.0,
                &mut [IoSliceMut::new(&mut bytes)],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            )
        });
        let length = received.step("receive a message from the sandbox supervisor")?.bytes;
        if length == 0 {
            return Err(SandboxError::SupervisorExited);
        }
        let descriptors = control.drain().flat_map(|message| match message {
            RecvAncillaryMessage::ScmRights(descriptors) => descriptors.collect(),
            _ => Vec::new(),
        });
        Ok((
            serde_json::from_slice(&bytes[..length])
                .step("decode a message from the sandbox supervisor")?,
            descriptors.collect(),
        ))
    }

    /// Receives the other side's `Result`.
    pub(crate) fn receive_result<T: DeserializeOwned>(&self) -> Result<T> {
        self.receive::<Result<T>>()?.0
    }

    /// As [`Self::receive_result`]. Dropping the future shuts the channel down, which cancels the
    /// other side's work.
    pub(crate) async fn await_result<T: DeserializeOwned + Send + 'static>(self) -> Result<T> {
        struct ShutdownOnDrop(Arc<Channel>);
        impl Drop for ShutdownOnDrop {
            fn drop(&mut self) {
                let _ = rustix::net::shutdown(&*self.0, Shutdown::Both);
            }
        }
        let channel = Arc::new(self);
        let _guard = ShutdownOnDrop(channel.clone());
        crate::thread::blocking(move || channel.receive_result()).await
    }

    /// Whether the other side has closed the channel. This does not block.
    pub(crate) fn is_closed(&self) -> bool {
        rustix::event::poll(
            &mut [PollFd::new(&self.0, PollFlags::RDHUP)],
            Some(&Timespec::default()),
        ) == Ok(1)
    }

    /// Tells the other side that no more will be sent.
    pub(crate) fn close_write(&self) {
        // This fails only if the other side has gone already.
        let _ = rustix::net::shutdown(&self.0, Shutdown::Write);
    }
}
