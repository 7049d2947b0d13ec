//! Encodes and sends netlink requests. Running `ip` and `nft` instead would cost a third of a
//! sandbox's start.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER_BYTES: usize = 16;

/// A list of attributes, which may nest.
#[derive(Default)]
pub(crate) struct Attributes(Vec<u8>);

impl Attributes {
    /// A list that follows a fixed header.
    pub(crate) fn after(header: &[u8]) -> Self {
        Self(header.to_vec())
    }

    pub(crate) fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend((4 + value.len() as u16).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub(crate) fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), &[0]].concat())
    }

    pub(crate) fn nest(self, kind: u16, inner: Self) -> Self {
        self.bytes(kind | libc::NLA_F_NESTED as u16, &inner.0)
    }
}

/// Messages that are sent together.
#[derive(Default)]
pub(crate) struct Batch {
    bytes: Vec<u8>,
    acks: usize,
}

impl Batch {
    /// A request that creates something, or changes it if it is there.
    pub(crate) fn request(mut self, kind: u16, body: Attributes) -> Self {
        self.acks += 1;
        self.push(kind, libc::NLM_F_CREATE | libc::NLM_F_ACK, body)
    }

    /// A message that gets no acknowledgement.
    pub(crate) fn marker(self, kind: u16, body: Attributes) -> Self {
        self.push(kind, 0, body)
    }

    fn push(mut self, kind: u16, flags: i32, body: Attributes) -> Self {
        self.bytes.extend(((HEADER_BYTES + body.0.len()) as u32).to_ne_bytes());
        self.bytes.extend(kind.to_ne_bytes());
        self.bytes.extend(((flags | libc::NLM_F_REQUEST) as u16).to_ne_bytes());
        self.bytes.extend([0; 8]);
        self.bytes.extend(body.0);
        self
    }

    /// Applies the batch to the calling thread's network namespace, and returns the socket that it
    /// used.
    pub(crate) fn apply(self, protocol: Option<Protocol>) -> io::Result<OwnedFd> {
        let socket = rustix::net::socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            protocol,
        )?;
        rustix::net::send(&socket, &self.bytes, SendFlags::empty())?;
        // The kernel has queued every acknowledgement by the time `send` returns.
        for _ in 0..self.acks {
            let mut ack = [0; HEADER_BYTES + 4];
            rustix::net::recv(&socket, &mut ack, RecvFlags::DONTWAIT)?;
            let [.., a, b, c, d] = ack;
            match i32::from_ne_bytes([a, b, c, d]) {
                0 => {}
                code => return Err(io::Error::from_raw_os_error(-code)),
            }
        }
        Ok(socket)
    }
}
