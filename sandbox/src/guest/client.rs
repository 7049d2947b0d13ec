//! The runner's side of the stream to a guest.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_protocol::Failure;
use berth_protocol::event::MAX_CHANGED_PATHS;
use berth_protocol::tunnel::{Opener, Stream, StreamRequest};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use rustix::process::Signal;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, FramedWrite};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    ChangeQuery, Command, MAX_REPLY_BYTES, MAX_REQUEST_BYTES, Preparation, Reply, Request,
    StreamHeader, codec, decode_chunk, encode, encode_chunk,
};
use crate::error::{Result, SandboxError, Step};

/// How long the guest may take to answer a request that runs no command.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Where each open call's replies go. `None` once the stream has ended.
type Calls = Arc<Mutex<Option<HashMap<u64, mpsc::Sender<Reply>>>>>;

/// A client that runs commands in a session. Dropping it makes the guest exit.
pub struct Guest {
    requests: mpsc::UnboundedSender<Bytes>,
    calls: Calls,
    next_id: AtomicU64,
    link: Opener,
    _pump: AbortOnDropHandle<()>,
}

impl Guest {
    pub(crate) fn new(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        let (requests, mut outgoing) = mpsc::unbounded_channel::<Bytes>();
        let calls = Calls::new(Mutex::new(Some(HashMap::new())));
        let closer = CloseOnDrop(calls.clone());
        let (to_link, link_input) = mpsc::channel(2);
        let (link_output, mut from_link) = mpsc::channel::<Bytes>(2);
        let link = Opener::new(Stream::over_channels(link_input, link_output));
        let pump = async move {
            let (reader, writer) = tokio::io::split(stream);
            let write = async {
                let mut writer = FramedWrite::new(writer, codec(MAX_REQUEST_BYTES));
                loop {
                    let frame = tokio::select! {
                        biased;
                        frame = outgoing.recv() => frame,
                        Some(chunk) = from_link.recv() => Some(encode_chunk(&chunk)),
                    };
                    let Some(frame) = frame else { break };
                    if writer.send(frame).await.is_err() {
                        break;
                    }
                }
            };
            let read = async {
                let mut reader = FramedRead::new(reader, codec(MAX_REPLY_BYTES));
                while let Some(Ok(frame)) = reader.next().await {
                    let frame = frame.freeze();
                    if let Some(chunk) = decode_chunk(&frame) {
                        // If the guest has broken the link, its commands still work.
                        let _ = to_link.send(chunk).await;
                        continue;
                    }
                    let Ok((id, reply)) = postcard::from_bytes::<(u64, Reply)>(&frame) else {
                        break;
                    };
                    let call = lock(&closer.0).as_ref().and_then(|calls| calls.get(&id).cloned());
                    if let Some(call) = call {
                        // The caller may have dropped the call.
                        let _ = call.send(reply).await;
                    }
                }
            };
            tokio::select! { () = write => {}, () = read => {} }
        };
        let pump = tokio::spawn(pump.in_current_span());
        Self {
            requests,
            calls,
            next_id: AtomicU64::new(1),
            link,
            _pump: AbortOnDropHandle::new(pump),
        }
    }

    pub(crate) fn over(stream: std::os::unix::net::UnixStream) -> Result<Self> {
        let stream =
            stream.set_nonblocking(true).and_then(|()| tokio::net::UnixStream::from_std(stream));
        stream.map(Self::new).step("reach the guest")
    }

    /// Resolves when the guest's stream has closed.
    pub async fn ended(&self) {
        self.requests.closed().await;
    }

    /// Starts a command. If it cannot start, the first [`Process::next`] returns the error.
    pub fn spawn(&self, command: Command) -> Process {
        self.start_call(&Request::Spawn(command))
    }

    /// Opens one of the tunnel's streams. Its commands run with the variables, directory, user
    /// and group of `like`.
    pub fn open_stream(
        &self,
        request: StreamRequest,
        like: Command,
    ) -> impl Future<Output = std::result::Result<Stream, Failure>> + Send + use<> {
        let Command { variables, directory, group, user, .. } = like;
        let (link, header) =
            (self.link.clone(), StreamHeader { request, variables, directory, group, user });
        async move {
            let opened = link.open(&header).await;
            opened.map_err(|failure| Failure::new(failure.code, printable(&failure.message)))
        }
    }

    /// Some of the paths that changed since the last call, while a stream that can change files was
    /// in use.
    pub async fn changed_files(&self, query: ChangeQuery) -> Result<Vec<String>> {
        let json = self.call(&Request::ChangedFiles(query)).await?;
        let paths: Vec<String> = serde_json::from_slice(&json).unwrap_or_default();
        let shorten = |path: &String| format!("{:.300}", printable(path));
        Ok(paths.iter().take(MAX_CHANGED_PATHS).map(shorten).collect())
    }

    pub(crate) async fn prepare(&self, preparation: Preparation) -> Result<()> {
        self.call(&Request::Prepare(preparation)).await.map(drop)
    }

    pub(crate) async fn unprepare(&self) -> Result<()> {
        self.call(&Request::Unprepare).await.map(drop)
    }

    /// Sends SIGTERM to the commands that are running, and returns when they have ended.
    pub async fn terminate(&self) {
        let mut signal = Some(Signal::TERM.as_raw());
        while self
            .call(&Request::SignalAll(signal.take()))
            .await
            .is_ok_and(|running| !running.is_empty())
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Sends SIGTERM to the services, and returns whether there were any.
    ///
    /// In a sandbox, every process is a service. For a launcher, services are the processes that
    /// finished commands have left running.
    pub async fn terminate_services(&self) -> Result<bool> {
        Ok(!self.call(&Request::Services(true)).await?.is_empty())
    }

    /// The names of the services that are running.
    pub async fn services(&self) -> Result<Vec<String>> {
        Ok(String::from_utf8_lossy(&self.call(&Request::Services(false)).await?)
            .lines()
            .map(String::from)
            .collect())
    }

    /// The command line of a running command's newest child, or of the command itself if it has no
    /// child.
    ///
    /// The future does not borrow the process, whose output must still be read.
    pub fn foreground<'a>(
        &'a self,
        process: &Process,
    ) -> impl Future<Output = Result<String>> + use<'a> {
        let request = Request::Foreground(process.id);
        async move { Ok(String::from_utf8_lossy(&self.call(&request).await?).into_owned()) }
    }

    /// How many of a sandbox's processes the kernel has killed for lack of memory.
    pub async fn memory_kills(&self) -> Result<u64> {
        Ok(String::from_utf8_lossy(&self.call(&Request::MemoryKills).await?).parse().unwrap_or(0))
    }

    pub(crate) async fn full_disk(&self) -> Result<Option<crate::LimitHit>> {
        Ok(serde_json::from_slice(&self.call(&Request::FullDisk).await?).unwrap_or_default())
    }

    /// Tells the guest to exit with this status.
    pub fn exit(&self, status: u8) {
        self.start_call(&Request::Exit(status));
    }

    /// Reads up to `limit` bytes of a file, and at most 1 MiB. A missing file is empty.
    pub async fn read(&self, path: &str, limit: usize) -> Result<Bytes> {
        self.call(&Request::Read { path: path.to_owned(), limit: limit.min(1 << 20) as u64 }).await
    }

    /// Appends up to 16 MiB to a file, which is created if it is missing.
    pub async fn append(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.call(&Request::Append { path: path.to_owned(), bytes }).await.map(drop)
    }

    async fn call(&self, request: &Request) -> Result<Bytes> {
        let mut call = self.start_call(request);
        match tokio::time::timeout(CALL_TIMEOUT, call.replies.recv()).await {
            Ok(Some(Reply::Done(bytes))) => Ok(bytes),
            Ok(Some(Reply::Failed(error))) => Err(error),
            Ok(_) => Err(SandboxError::SandboxExited),
            Err(_) => Err(SandboxError::new(format!(
                "the sandbox did not answer in {} seconds",
                CALL_TIMEOUT.as_secs()
            ))),
        }
    }

    fn start_call(&self, request: &Request) -> Process {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, replies) = mpsc::channel(8);
        if let Some(calls) = lock(&self.calls).as_mut() {
            calls.insert(id, sender);
        }
        let process = Process {
            id,
            replies,
            requests: self.requests.clone(),
            calls: self.calls.clone(),
            has_background: false,
        };
        process.send(request);
        process
    }
}

/// A guest's text reaches the user's terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

struct CloseOnDrop(Calls);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        lock(&self.0).take();
    }
}

fn lock(calls: &Calls) -> std::sync::MutexGuard<'_, Option<HashMap<u64, mpsc::Sender<Reply>>>> {
    calls.lock().expect("no panic holds this lock")
}

/// What a [`Process`] produced.
#[derive(Debug)]
pub enum Output {
    /// A chunk of stdout.
    Stdout(Bytes),
    /// A chunk of stderr.
    Stderr(Bytes),
    /// The exit status as a shell reports it. This arrives when the process itself exits, even if
    /// others still have its output open.
    Exited(i32),
}

/// A running command. Its output must be read, or the sandbox's other commands stall. Dropping this
/// does not kill the command.
pub struct Process {
    id: u64,
    replies: mpsc::Receiver<Reply>,
    requests: mpsc::UnboundedSender<Bytes>,
    calls: Calls,
    has_background: bool,
}

impl Process {
    /// The next output. This is cancel safe.
    pub async fn next(&mut self) -> Result<Output> {
        match self.replies.recv().await {
            Some(Reply::Stdout(bytes)) => Ok(Output::Stdout(bytes)),
            Some(Reply::Stderr(bytes)) => Ok(Output::Stderr(bytes)),
            Some(Reply::Exited(status, has_background)) => {
                self.has_background = has_background;
                Ok(Output::Exited(status))
            }
            Some(Reply::Failed(error)) => Err(error),
            Some(Reply::Done(_)) | None => Err(SandboxError::SandboxExited),
        }
    }

    /// Whether the command has exited and left processes running in its group.
    pub fn has_background_processes(&self) -> bool {
        self.has_background
    }

    /// Resolves when the processes that an exited command left in its group have exited too.
    pub async fn group_ended(&mut self) {
        self.replies.recv().await;
    }

    /// Queues bytes for the command's stdin.
    pub fn write(&self, bytes: impl Into<Bytes>) {
        self.send(&Request::Stdin(bytes.into()));
    }

    /// Sends SIGINT to the command's process group.
    pub fn interrupt(&self) {
        self.send(&Request::Signal(Signal::INT.as_raw()));
    }

    /// Sends SIGKILL to the command's process group.
    pub fn kill(&self) {
        self.send(&Request::Signal(Signal::KILL.as_raw()));
    }

    /// If the guest has exited, `next` reports that.
    fn send(&self, request: &Request) {
        let _ = self.requests.send(encode(self.id, request));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(calls) = lock(&self.calls).as_mut() {
            calls.remove(&self.id);
        }
    }
}
