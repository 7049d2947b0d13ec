//! The guest: a sandbox's init or a plain process, which runs commands for the runner over one byte
//! stream.
//!
//! The sandbox can take the guest over, so the runner's side bounds and distrusts all that it
//! reads.

mod client;
mod init;
mod prepare;
mod stale;
mod trust;

pub use berth_protocol::pod::SCRATCH_DIR;
use berth_protocol::variables::Variables;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio_util::codec::LengthDelimitedCodec;

pub use client::{Guest, Output, Process};
pub(crate) use init::{Place, kill_descendants, serve, serve_stream};

use crate::SandboxError;

pub(crate) const ARGUMENT: &str = "__guest";

/// Every certificate that the sandbox trusts, the proxy's included.
pub const TRUST_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";

/// The same certificates for the JVM, as they were when the sandbox started.
pub const JAVA_TRUST_STORE: &str = "/run/berth/trust.jks";

/// The system's git configuration includes it.
pub(crate) const GIT_CONFIG: &str = "/run/berth/gitconfig";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Command {
    /// The program, found in the `PATH` of `variables`, and its arguments.
    pub argv: Vec<String>,
    pub variables: Variables,
    /// Created if it is missing.
    pub directory: String,
    /// Files to write first, by path.
    pub files: Vec<(String, Bytes)>,
    /// Whether it has a stdin and a stderr of its own. Otherwise it reads nothing, and writes all
    /// to stdout, in order.
    pub piped: bool,
    /// Its primary group, in place of the guest's own.
    pub group: Option<u32>,
}

/// What makes an image usable as a session's machine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Preparation {
    /// The proxy's certificate authority, in PEM.
    pub authority: String,
    /// The certificates that the host trusts, in DER.
    pub host_roots: Vec<Bytes>,
}

#[derive(Serialize, Deserialize)]
enum Request {
    Prepare(Preparation),
    /// Ends every process, and takes the certificates of `Prepare` out of the filesystem.
    Unprepare,
    Read {
        path: String,
        limit: u64,
    },
    Append {
        path: String,
        bytes: Bytes,
    },
    Spawn(Command),
    Stdin(Bytes),
    /// To the process's whole group.
    Signal(i32),
    /// Signals the group of every command that is running, if a signal is given. The answer is
    /// empty if none is.
    SignalAll(Option<i32>),
    /// Sends SIGTERM to the services, if it is true. The answer is the name of each that is
    /// running, one a line.
    Services(bool),
    /// Asks for the command line of what the command of this call is waiting for.
    Foreground(u64),
    /// Asks how many processes the kernel has killed for lack of memory. The answer is in decimal.
    MemoryKills,
    /// Asks which limit the root filesystem is at, if any. The answer is in JSON.
    FullDisk,
    Exit(u8),
}

#[derive(Serialize, Deserialize)]
enum Reply {
    /// After `Exited`, it says that the others have ended too.
    Done(Bytes),
    Failed(SandboxError),
    Stdout(Bytes),
    Stderr(Bytes),
    /// With whether others are left in its process group.
    Exited(i32, bool),
}

/// Each frame is a call's id and a `Request` or `Reply`.
fn codec(largest: usize) -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(largest).new_codec()
}

const LARGEST_REQUEST: usize = 32 << 20;
const LARGEST_REPLY: usize = 2 << 20;

fn encode(id: u64, message: &impl Serialize) -> Bytes {
    postcard::to_stdvec(&(id, message)).expect("frames are plain data").into()
}
