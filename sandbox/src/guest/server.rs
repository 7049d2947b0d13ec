//! The guest's side of the stream. It has one thread, so it still works when the sandbox reaches
//! its process limit.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use rustix::process::{DumpableBehavior, Pid, Signal, WaitOptions};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio_util::codec::{FramedRead, FramedWrite};

use super::relay::relay_output;
use super::streams::Streams;
use super::{
    Command, MAX_REPLY_BYTES, MAX_REQUEST_BYTES, Reply, Request, codec, decode_chunk, encode,
    encode_chunk, prepare, trust,
};
use crate::error::{Result, SandboxError, Step};
use crate::procfs;

/// Where a guest runs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum GuestMode {
    /// As pid 1. When it exits, the kernel kills every other process.
    Sandbox,
    /// On the host. It adopts the orphans among its descendants, and kills them all before it
    /// exits.
    Host,
    /// As a command of a guest on the host. Its commands inherit its environment, and it adopts
    /// their orphans.
    Launcher,
}

impl GuestMode {
    /// When a sandbox's memory runs out, the kernel must kill a command and not the guest.
    pub(super) fn expose_to_oom_killer(self, command: Pid) {
        if self == Self::Sandbox {
            // The write fails if the command has exited already.
            let _ = std::fs::write(format!("/proc/{}/oom_score_adj", command.as_raw_pid()), "1000");
        }
    }
}

/// Serves the stream on stdin until it closes. Returns the status to exit with.
pub(crate) fn serve(mode: GuestMode) -> Result<u8> {
    if mode == GuestMode::Host {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
            .step("adopt the session's orphans")?;
    } else if rustix::process::getpid().is_init() {
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .step("protect the guest")?;
    } else {
        return Err(SandboxError::new("the guest runs only as a sandbox's init"));
    }
    let served = serve_stream(
        io::stdin().as_fd().try_clone_to_owned().step("take the runner's stream")?,
        mode,
    );
    if mode == GuestMode::Host {
        kill_descendants();
    }
    served
}

/// Serves a socket or a VM's port until it closes. Returns the status to exit with.
pub(crate) fn serve_stream(stream: OwnedFd, mode: GuestMode) -> Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .step("start the guest")?;
    runtime.block_on(run(stream, mode)).step("serve the runner")
}

/// Kills and reaps every descendant. One that now runs as another user cannot be killed, and is
/// left.
pub(crate) fn kill_descendants() {
    let kill = |process: &Pid| rustix::process::kill_process(*process, Signal::KILL).is_ok();
    while procfs::descendants(rustix::process::getpid()).into_iter().filter(kill).count() > 0 {
        std::thread::sleep(std::time::Duration::from_millis(2));
        while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
    }
}

async fn run(stream: OwnedFd, mode: GuestMode) -> io::Result<u8> {
    rustix::io::ioctl_fionbio(&stream, true)?;
    let reader = pipe::Receiver::from_owned_fd_unchecked(stream.try_clone()?)?;
    let writer = pipe::Sender::from_owned_fd_unchecked(stream)?;
    let (replies, mut outgoing) = mpsc::channel::<Bytes>(4);
    let (link_output, mut from_link) = mpsc::channel::<Bytes>(2);
    tokio::spawn(async move {
        let mut writer = FramedWrite::new(writer, codec(MAX_REPLY_BYTES));
        loop {
            let frame = tokio::select! {
                Some(frame) = outgoing.recv() => frame,
                Some(chunk) = from_link.recv() => encode_chunk(&chunk),
                else => break,
            };
            if writer.send(frame).await.is_err() {
                break;
            }
        }
    });
    // A signal that was ignored when berth started would stay ignored in every command. A signal
    // that has a handler is reset to its default for them.
    for kind in [SignalKind::interrupt(), SignalKind::hangup(), SignalKind::quit()] {
        drop(signal(kind)?);
    }
    if mode == GuestMode::Host {
        // A service manager sends SIGTERM to all of the runner's processes, but the session must be
        // left to drain.
        drop(signal(SignalKind::terminate())?);
    }
    let mut sigchld = signal(SignalKind::child())?;
    let mut requests = FramedRead::new(reader, codec(MAX_REQUEST_BYTES));
    let mut inherited = Vec::new();
    if mode == GuestMode::Launcher {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        inherited = procfs::children(rustix::process::getpid());
    }
    let streams = Streams::new(mode, link_output);
    let mut server = Server { mode, replies, children: HashMap::new(), inherited, streams };
    loop {
        tokio::select! {
            _ = sigchld.recv() => server.reap(WaitOptions::NOHANG),
            frame = requests.next() => {
                let Some(frame) = frame else { return Ok(1) };
                let frame = frame?.freeze();
                if let Some(chunk) = decode_chunk(&frame) {
                    server.streams.receive(chunk).await;
                    continue;
                }
                let (id, request) = postcard::from_bytes(&frame).map_err(io::Error::other)?;
                if let Request::Exit(status) = request {
                    return Ok(status);
                }
                server.respond(id, request).await;
            }
        }
    }
}

struct Server {
    mode: GuestMode,
    replies: mpsc::Sender<Bytes>,
    children: HashMap<u64, Child>,
    /// The processes that a wrapper started before it became the launcher.
    inherited: Vec<Pid>,
    streams: Streams,
}

struct Child {
    pid: Pid,
    stdin: mpsc::UnboundedSender<Bytes>,
    exited: oneshot::Sender<i32>,
}

impl Child {
    fn signal(&self, number: i32) {
        if let Some(signal) = Signal::from_named_raw(number) {
            // The group may have exited already.
            let _ = rustix::process::kill_process_group(self.pid, signal);
        }
    }
}

impl Server {
    async fn respond(&mut self, id: u64, request: Request) {
        let reply = match self.handle(id, request) {
            Ok(None) => return,
            Ok(Some(bytes)) => Reply::Done(bytes),
            Err(error) => Reply::Failed(error),
        };
        // If the stream has closed, the request loop ends too.
        let _ = self.replies.send(encode(id, &reply)).await;
    }

    /// Returns `None` for a request that has no immediate reply.
    fn handle(&mut self, id: u64, request: Request) -> Result<Option<Bytes>> {
        let reply = match request {
            Request::Prepare(_) | Request::Unprepare if self.mode != GuestMode::Sandbox => {
                return Err(SandboxError::new("only a sandbox can be prepared"));
            }
            Request::Prepare(preparation) => {
                prepare::prepare(&preparation)?;
                Some(Bytes::new())
            }
            Request::Unprepare => {
                // This is `kill(-1)`, which kills every other process. There may be none.
                let _ = rustix::process::kill_process_group(Pid::INIT, Signal::KILL);
                self.reap(WaitOptions::empty());
                trust::uninstall()?;
                Some(Bytes::new())
            }
            Request::Read { path, limit } => {
                Some(read(&path, limit).step(format_args!("read {path}"))?)
            }
            Request::Append { path, bytes } => {
                append(&path, &bytes).step(format_args!("write {path}"))?;
                Some(Bytes::new())
            }
            Request::Spawn(command) => {
                self.spawn(id, &command)?;
                None
            }
            Request::Stdin(bytes) => {
                if let Some(child) = self.children.get(&id) {
                    // The command may have closed its stdin.
                    let _ = child.stdin.send(bytes);
                }
                None
            }
            Request::Signal(number) => {
                if let Some(child) = self.children.get(&id) {
                    child.signal(number);
                }
                None
            }
            Request::SignalAll(number) => {
                if let Some(number) = number {
                    self.children.values().for_each(|child| child.signal(number));
                }
                Some(vec![0; self.children.len()].into())
            }
            Request::Services(should_terminate) => {
                let services = self.services();
                let names: String =
                    services.iter().map(|service| procfs::name(*service) + "\n").collect();
                if should_terminate {
                    self.streams.hang_up();
                    terminate(&services);
                }
                Some(names.into())
            }
            Request::Foreground(call) => Some(self.foreground(call).unwrap_or_default().into()),
            Request::FullDisk => {
                Some(serde_json::json!(crate::disk::root_limit_hit()).to_string().into())
            }
            Request::MemoryKills => Some(memory_kills().into()),
            Request::ChangedFiles(query) => {
                let (search, replies) = (self.streams.changed_files(query), self.replies.clone());
                tokio::spawn(async move {
                    let json = serde_json::json!(search.await).to_string();
                    replies.send(encode(id, &Reply::Done(json.into()))).await
                });
                None
            }
            Request::Exit(_) => None,
        };
        Ok(reply)
    }

    fn foreground(&self, call: u64) -> Option<String> {
        let pid = self.children.get(&call)?.pid;
        Some(procfs::command_line(procfs::children(pid).pop().unwrap_or(pid)))
    }

    /// Parents come before their children, so that a script gets its signal before it sees one of
    /// its commands exit.
    fn services(&self) -> Vec<Pid> {
        let guest = rustix::process::getpid();
        if self.mode == GuestMode::Sandbox {
            return procfs::descendants(guest);
        }
        let is_orphan = |pid: &Pid| {
            !self.inherited.contains(pid) && self.children.values().all(|child| child.pid != *pid)
        };
        let orphans = procfs::children(guest).into_iter().filter(is_orphan);
        orphans.flat_map(|orphan| [vec![orphan], procfs::descendants(orphan)].concat()).collect()
    }

    fn spawn(&mut self, id: u64, command: &Command) -> Result<()> {
        for (path, content) in &command.files {
            prepare::replace_file(path.as_ref(), content)?;
        }
        std::fs::create_dir_all(&command.directory)
            .step(format_args!("enter {}", command.directory))?;
        let (program, arguments) =
            command.argv.split_first().ok_or(SandboxError::new("the command is empty"))?;
        let start = || -> io::Result<_> {
            let (stdout, stdout_writer) = io::pipe()?;
            let (stderr, stderr_writer) = io::pipe()?;
            let mut process = std::process::Command::new(program);
            if self.mode != GuestMode::Launcher {
                process.env_clear();
            }
            process
                .args(arguments)
                .envs(&command.variables)
                .current_dir(&command.directory)
                .process_group(0);
            super::user::set_identity(&mut process, command.user.as_ref(), command.group);
            if command.piped {
                process.stdin(Stdio::piped()).stderr(stderr_writer);
            } else {
                process.stdin(Stdio::null()).stderr(stdout_writer.try_clone()?);
            }
            // `/dev/stdout` must open for the users that a script switches to.
            rustix::fs::fchmod(&stdout_writer, rustix::fs::Mode::from(0o666))?;
            let mut child = process.stdout(stdout_writer).spawn()?;
            let stdin = child
                .stdin
                .take()
                .map(|stdin| pipe::Sender::from_owned_fd(stdin.into()))
                .transpose()?;
            let receiver = |fd: OwnedFd| pipe::Receiver::from_owned_fd(fd);
            Ok((Pid::from_child(&child), stdin, receiver(stdout.into())?, receiver(stderr.into())?))
        };
        let (pid, stdin, stdout, stderr) =
            start().step(format_args!("start {program} (it must be installed, and in PATH)"))?;
        self.mode.expose_to_oom_killer(pid);
        let (input, mut queued) = mpsc::unbounded_channel::<Bytes>();
        if let Some(mut stdin) = stdin {
            tokio::spawn(async move {
                while let Some(bytes) = queued.recv().await
                    && stdin.write_all(&bytes).await.is_ok()
                {}
            });
        }
        let (exited, exit) = oneshot::channel();
        tokio::spawn(relay_output(id, pid, stdout, stderr, exit, self.replies.clone()));
        self.children.insert(id, Child { pid, stdin: input, exited });
        Ok(())
    }

    /// Reaps every process that has exited, including orphans.
    fn reap(&mut self, options: WaitOptions) {
        while let Ok(Some((pid, status))) = rustix::process::wait(options) {
            let status =
                status.exit_status().unwrap_or(128 + status.terminating_signal().unwrap_or(0));
            for (_, child) in self.children.extract_if(|_, child| child.pid == pid) {
                let _ = child.exited.send(status);
            }
            self.streams.on_exit(pid, status);
        }
    }
}

fn terminate(pids: &[Pid]) {
    // Docker stops its own containers, and needs its other processes for that.
    let docker = pids.iter().filter(|pid| procfs::name(**pid) == crate::docker::DAEMON_NAME);
    let spared: Vec<_> = docker.flat_map(|pid| procfs::descendants(*pid)).collect();
    // A stopped process handles SIGTERM only once it is continued.
    for signal in [Signal::TERM, Signal::CONT] {
        for pid in pids.iter().filter(|pid| !spared.contains(pid)) {
            // The process may have exited since it was listed.
            let _ = rustix::process::kill_process(*pid, signal);
        }
    }
}

/// A FIFO cannot hang the guest here.
fn append(path: &str, bytes: &[u8]) -> io::Result<()> {
    let mut options = std::fs::File::options();
    options.create(true).append(true).custom_flags(libc::O_NONBLOCK).open(path)?.write_all(bytes)
}

/// The OOM kill counter of the sandbox's cgroup, in v2 or v1. Empty if there is no such cgroup.
fn memory_kills() -> String {
    let counters = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"]
        .map(prepare::read_text)
        .concat();
    counters.lines().find_map(|line| line.strip_prefix("oom_kill ")).unwrap_or_default().to_owned()
}

/// A missing file reads as empty, and a FIFO cannot hang the guest.
pub(super) fn read(path: &str, limit: u64) -> io::Result<Bytes> {
    let mut content = Vec::new();
    match std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        file => drop(file?.take(limit).read_to_end(&mut content)?),
    }
    Ok(content.into())
}
