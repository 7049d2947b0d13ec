//! The guest, which runs commands for the runner over one byte stream. It is a sandbox's pid 1, or
//! a plain process on the host.
//!
//! This file has the protocol, `client` has the runner's side, and `server` has the guest's side. A
//! sandbox can take over its guest, so the client limits and distrusts everything that it reads.

mod changed_files;
mod client;
mod prepare;
mod relay;
mod server;
mod stale_locks;
mod streams;
mod trust;
mod user;

pub use berth_protocol::pod::SCRATCH_DIR;
use berth_protocol::tunnel::StreamRequest;
use berth_protocol::variables::Variables;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio_util::codec::LengthDelimitedCodec;

pub use client::{Guest, Output, Process};
pub use prepare::Preparer;
pub(crate) use server::{GuestMode, kill_descendants, serve, serve_stream};
pub use user::User;

use crate::SandboxError;

/// The argument that runs this program as a container's guest.
pub(crate) const ARGUMENT: &str = "__guest";

/// Every certificate that the sandbox trusts, the proxy's included.
pub const TRUST_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";

/// Each tool that keeps a trust store of its own is pointed at the system's.
pub const TRUST_VARIABLES: [&str; 11] = [
    "SSL_CERT_FILE",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
];

/// The same certificates for the JVM, as they were when the sandbox started.
pub const JAVA_TRUST_STORE: &str = "/run/berth/trust.jks";

/// A JSON list of ports that the session lists even if nothing listens on them.
pub const DECLARED_PORTS: &str = "/run/berth/ports.json";

/// A file in memory that the system's git configuration includes.
pub(crate) const GIT_CONFIG: &str = "/run/berth/gitconfig";

/// A command for a guest to run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Command {
    /// The program, found in the `PATH` of `variables`, and its arguments.
    pub argv: Vec<String>,
    /// The command's environment.
    pub variables: Variables,
    /// The working directory, which is created if it is missing.
    pub directory: String,
    /// Files to write first, by path.
    pub files: Vec<(String, Bytes)>,
    /// Whether the command gets a stdin and a separate stderr. Otherwise stdin is empty, and
    /// stderr goes to stdout, in order.
    pub piped: bool,
    /// The command's primary group, if it is not the guest's.
    pub group: Option<u32>,
    /// The command's user, if it is not the guest's.
    pub user: Option<User>,
}

/// The certificates that a sandbox must trust. See [`crate::Sandbox::prepare`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Preparation {
    /// The proxy's certificate authority, in PEM.
    pub authority: String,
    /// The certificates that the host trusts, in DER.
    pub host_roots: Vec<Bytes>,
}

/// Where to look for the files that a stream's user has changed. See [`Guest::changed_files`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeQuery {
    /// The folders to search.
    pub roots: Vec<String>,
    /// Files of this group are a service's, and are left out.
    pub service_group: Option<u32>,
    /// Whether the agent has been at work since the last query. A file then counts only if it
    /// changed just as a stream was in use.
    pub is_shared: bool,
}

/// The first message of a stream: what it is for, and how the agent's commands run.
#[derive(Serialize, Deserialize)]
struct StreamHeader {
    request: StreamRequest,
    variables: Variables,
    directory: String,
    group: Option<u32>,
    user: Option<User>,
}

#[derive(Serialize, Deserialize)]
enum Request {
    Prepare(Preparation),
    /// Kills every process, and removes the certificates of `Prepare` from the filesystem.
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
    /// Signals the command's whole process group.
    Signal(i32),
    /// Signals the group of every running command, if a signal is given. The reply is empty if no
    /// command is running.
    SignalAll(Option<i32>),
    /// Lists the running services, one name on each line. With `true`, also sends them SIGTERM.
    Services(bool),
    /// Gets the command line of the process that the command with this call id is waiting for.
    Foreground(u64),
    /// Gets the number of processes that the OOM killer has killed, in decimal.
    MemoryKills,
    /// Gets the limit that the root filesystem has reached, if any, in JSON.
    FullDisk,
    /// Gets some of the paths that changed while streams were in use, in JSON.
    ChangedFiles(ChangeQuery),
    Exit(u8),
}

#[derive(Serialize, Deserialize)]
enum Reply {
    /// The result of a request. After `Exited`, it means that the process group is now empty.
    Done(Bytes),
    Failed(SandboxError),
    Stdout(Bytes),
    Stderr(Bytes),
    /// The exit status, and whether other processes remain in the command's group.
    Exited(i32, bool),
}

/// Each frame is a call's id and a `Request` or `Reply`, or [`LINK_TAG`] and a chunk of the link.
fn codec(max_bytes: usize) -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(max_bytes).new_codec()
}

const MAX_REQUEST_BYTES: usize = 32 << 20;
const MAX_REPLY_BYTES: usize = 2 << 20;

fn encode(id: u64, message: &impl Serialize) -> Bytes {
    postcard::to_stdvec(&(id, message)).expect("frames are plain data").into()
}

/// Starts a frame of the link that carries the tunnel's streams. Calls are numbered from 1, so no
/// other frame starts with this byte.
///
/// The link has flow control of its own, and each side always takes what arrives for it. So it
/// never holds up a command's output.
const LINK_TAG: u8 = 0;

fn encode_chunk(chunk: &[u8]) -> Bytes {
    [&[LINK_TAG][..], chunk].concat().into()
}

/// The chunk of the link that is in this frame, if it is not a call's.
fn decode_chunk(frame: &Bytes) -> Option<Bytes> {
    (frame.first() == Some(&LINK_TAG)).then(|| frame.slice(1..))
}
