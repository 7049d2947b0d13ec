//! Typed messages, with descriptors, between the engine and its supervisor.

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

const LARGEST_MESSAGE: usize = 64 << 10;
const DESCRIPTOR_SPACE: usize = rustix::cmsg_space!(ScmRights(4));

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

    pub(crate) fn receive<T: DeserializeOwned>(&self) -> Result<(T, Vec<OwnedFd>)> {
        let mut bytes = vec![0; LARGEST_MESSAGE];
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
        let length = received.step("hear from the sandbox supervisor")?.bytes;
        if length == 0 {
            return Err(SandboxError::new("the sandbox supervisor has ended"));
        }
        let descriptors = control.drain().flat_map(|message| match message {
            RecvAncillaryMessage::ScmRights(descriptors) => descriptors.collect(),
            _ => Vec::new(),
        });
        Ok((
            serde_json::from_slice(&bytes[..length]).step("decode a message of the supervisor")?,
            descriptors.collect(),
        ))
    }

    /// Receives the other side's `Result`.
    pub(crate) fn outcome<T: DeserializeOwned>(&self) -> Result<T> {
        self.receive::<Result<T>>()?.0
    }

    /// As [`Self::outcome`]. Dropping the future shuts the channel down, which cancels the other
    /// side's work.
    pub(crate) async fn await_outcome<T: DeserializeOwned + Send + 'static>(self) -> Result<T> {
        struct Hangup(Arc<Channel>);
        impl Drop for Hangup {
            fn drop(&mut self) {
                let _ = rustix::net::shutdown(&*self.0, Shutdown::Both);
            }
        }
        let channel = Arc::new(self);
        let _hangup = Hangup(channel.clone());
        crate::error::blocking(move || channel.outcome()).await
    }

    pub(crate) fn is_closed(&self) -> bool {
        rustix::event::poll(
            &mut [PollFd::new(&self.0, PollFlags::RDHUP)],
            Some(&Timespec::default()),
        ) == Ok(1)
    }

    /// Tells the other side that no more will be sent.
    pub(crate) fn finish(&self) {
        // It fails only if the other side has gone already.
        let _ = rustix::net::shutdown(&self.0, Shutdown::Write);
    }
}
