//! The guest's own end. It has one thread, so it works on when the process limit is reached.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use bytes::{Bytes, BytesMut};
use futures_util::{SinkExt, StreamExt};
use rustix::process::{DumpableBehavior, Pid, Signal, WaitOptions};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio_util::codec::{FramedRead, FramedWrite};

use super::{
    Command, LARGEST_REPLY, LARGEST_REQUEST, Reply, Request, codec, encode, prepare, trust,
};
use crate::error::{Result, SandboxError, Step};
use crate::processes;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    /// It is pid 1, and the kernel ends all else with it.
    Sandbox,
    /// It adopts the orphans among its descendants, and kills them all before it exits.
    Host,
    /// It is itself a command of a guest on the host. Its own commands inherit its variables, and
    /// it adopts their orphans.
    Launcher,
}

/// Serves the stream on stdin. When that ends, so does the session.
pub(crate) fn serve(place: Place) -> Result<u8> {
    if place == Place::Host {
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
        place,
    );
    if place == Place::Host {
        kill_descendants();
    }
    served
}

/// Returns the status to exit with. The stream is a socket, or a virtual machine's port.
pub(crate) fn serve_stream(stream: OwnedFd, place: Place) -> Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .step("start the guest")?;
    runtime.block_on(run(stream, place)).step("serve the runner")
}

/// One that has become another user's cannot be killed, and is given up.
pub(crate) fn kill_descendants() {
    let kill = |process: &Pid| rustix::process::kill_process(*process, Signal::KILL).is_ok();
    while processes::descendants(rustix::process::getpid()).into_iter().filter(kill).count() > 0 {
        std::thread::sleep(std::time::Duration::from_millis(2));
        while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
    }
}

async fn run(stream: OwnedFd, place: Place) -> io::Result<u8> {
    rustix::io::ioctl_fionbio(&stream, true)?;
    let reader = pipe::Receiver::from_owned_fd_unchecked(stream.try_clone()?)?;
    let writer = pipe::Sender::from_owned_fd_unchecked(stream)?;
    let (replies, mut outgoing) = mpsc::channel::<Bytes>(4);
    tokio::spawn(async move {
        let mut writer = FramedWrite::new(writer, codec(LARGEST_REPLY));
        while let Some(frame) = outgoing.recv().await
            && writer.send(frame).await.is_ok()
        {}
    });
    // A signal that berth was started ignoring would stay ignored in every command. A handled one
    // is reset for them.
    for kind in [SignalKind::interrupt(), SignalKind::hangup(), SignalKind::quit()] {
        drop(signal(kind)?);
    }
    if place == Place::Host {
        // A service manager signals every process of the runner's, and the session is to end in its
        // own time.
        drop(signal(SignalKind::terminate())?);
    }
    let mut child_ended = signal(SignalKind::child())?;
    let mut requests = FramedRead::new(reader, codec(LARGEST_REQUEST));
    let mut inherited = Vec::new();
    if place == Place::Launcher {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        inherited = processes::children(rustix::process::getpid());
    }
    let mut init = Init { place, replies, children: HashMap::new(), inherited };
    loop {
        tokio::select! {
            _ = child_ended.recv() => init.reap(WaitOptions::NOHANG),
            frame = requests.next() => {
                let Some(frame) = frame else { return Ok(1) };
                let (id, request) = postcard::from_bytes(&frame?).map_err(io::Error::other)?;
                if let Request::Exit(status) = request {
                    return Ok(status);
                } else if let Some(reply) = init.handle(id, request).transpose() {
                    let _ = init.replies.send(encode(id, &reply.map_or_else(Reply::Failed, Reply::Done))).await;
                }
            }
        }
    }
}

struct Init {
    place: Place,
    replies: mpsc::Sender<Bytes>,
    children: HashMap<u64, Child>,
    /// What a wrapper started before it became the launcher.
    inherited: Vec<Pid>,
}

struct Child {
    pid: Pid,
    stdin: mpsc::UnboundedSender<Bytes>,
    exited: oneshot::Sender<i32>,
}

impl Child {
    fn signal(&self, number: i32) {
        Signal::from_named_raw(number)
            .map(|signal| rustix::process::kill_process_group(self.pid, signal));
    }
}

impl Init {
    /// Returns the answer, for a request that has one at once.
    fn handle(&mut self, id: u64, request: Request) -> Result<Option<Bytes>> {
        match (request, self.children.get(&id)) {
            (Request::Prepare(_) | Request::Unprepare, _) if self.place != Place::Sandbox => {
                return Err(SandboxError::new("only a sandbox can be prepared"));
            }
            (Request::Prepare(preparation), _) => {
                return prepare::prepare(&preparation).map(|()| Some(Bytes::new()));
            }
            (Request::Unprepare, _) => {
                // To init, "group 1" is every other process. There may be none.
                let _ = rustix::process::kill_process_group(Pid::INIT, Signal::KILL);
                self.reap(WaitOptions::empty());
                return trust::withdraw().map(|()| Some(Bytes::new()));
            }
            (Request::Read { path, limit }, _) => {
                return read(&path, limit).map(Some).step(format_args!("read {path}"));
            }
            (Request::Append { path, bytes }, _) => {
                let file = std::fs::File::options()
                    .create(true)
                    .append(true)
                    .custom_flags(libc::O_NONBLOCK)
                    .open(&path);
                return file
                    .and_then(|mut file| file.write_all(&bytes))
                    .map(|()| Some(Bytes::new()))
                    .step(format_args!("write {path}"));
            }
            (Request::Spawn(command), _) => self.spawn(id, &command)?,
            (Request::Stdin(bytes), Some(child)) => drop(child.stdin.send(bytes)),
            (Request::Signal(number), Some(child)) => child.signal(number),
            (Request::SignalAll(number), _) => {
                number.inspect(|number| {
                    self.children.values().for_each(|child| child.signal(*number))
                });
                return Ok(Some(vec![0; self.children.len()].into()));
            }
            (Request::Services(terminate), _) => {
                let services = self.services();
                let names: String =
                    services.iter().map(|service| processes::name(*service) + "\n").collect();
                // A stopped process handles a signal only once it runs again. Any of them may have
                // ended meanwhile.
                for signal in [Signal::TERM, Signal::CONT].into_iter().filter(|_| terminate) {
                    services.iter().for_each(|pid| {
                        rustix::process::kill_process(*pid, signal).unwrap_or_default()
                    });
                }
                return Ok(Some(names.into()));
            }
            (Request::Foreground(call), _) => {
                let newest =
                    |child: &Child| processes::children(child.pid).pop().unwrap_or(child.pid);
                return Ok(Some(
                    self.children
                        .get(&call)
                        .map(newest)
                        .map(processes::command_line)
                        .unwrap_or_default()
                        .into(),
                ));
            }
            (Request::FullDisk, _) => {
                return Ok(Some(serde_json::json!(crate::disk::full_root()).to_string().into()));
            }
            (Request::MemoryKills, _) => return Ok(Some(memory_kills().into())),
            (Request::Stdin(_) | Request::Signal(_), None) | (Request::Exit(_), _) => {}
        }
        Ok(None)
    }

    /// Parents come before their children, so a script has its signal before it sees a command of
    /// its own end.
    fn services(&self) -> Vec<Pid> {
        let own = rustix::process::getpid();
        if self.place == Place::Sandbox {
            return processes::descendants(own);
        }
        let is_orphan = |pid: &Pid| {
            !self.inherited.contains(pid) && self.children.values().all(|child| child.pid != *pid)
        };
        let orphans = processes::children(own).into_iter().filter(is_orphan);
        orphans.flat_map(|orphan| [vec![orphan], processes::descendants(orphan)].concat()).collect()
    }

    fn spawn(&mut self, id: u64, command: &Command) -> Result<()> {
        for (path, content) in &command.files {
            prepare::replace(path.as_ref(), content)?;
        }
        std::fs::create_dir_all(&command.directory)
            .step(format_args!("enter {}", command.directory))?;
        let (program, arguments) =
            command.argv.split_first().ok_or(SandboxError::new("the command is empty"))?;
        let start = || -> io::Result<_> {
            let (stdout, stdout_writer) = io::pipe()?;
            let (stderr, stderr_writer) = io::pipe()?;
            let mut process = std::process::Command::new(program);
            if self.place != Place::Launcher {
                process.env_clear();
            }
            process
                .args(arguments)
                .envs(&command.variables)
                .current_dir(&command.directory)
                .process_group(0);
            command.group.map(|group| process.gid(group));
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
        if self.place == Place::Sandbox {
            // When memory runs out, the kernel is to kill any command rather than the guest. It may
            // have ended already.
            let _ = std::fs::write(format!("/proc/{}/oom_score_adj", pid.as_raw_nonzero()), "1000");
        }
        let (input, mut queued) = mpsc::unbounded_channel::<Bytes>();
        if let Some(mut stdin) = stdin {
            tokio::spawn(async move {
                while let Some(bytes) = queued.recv().await
                    && stdin.write_all(&bytes).await.is_ok()
                {}
            });
        }
        let (exited, exit) = oneshot::channel();
        tokio::spawn(relay(id, pid, stdout, stderr, exit, self.replies.clone()));
        self.children.insert(id, Child { pid, stdin: input, exited });
        Ok(())
    }

    /// Collects every process that has ended, orphans included.
    fn reap(&mut self, options: WaitOptions) {
        while let Ok(Some((pid, status))) = rustix::process::wait(options) {
            for (_, child) in self.children.extract_if(|_, child| child.pid == pid) {
                let _ = child.exited.send(
                    status.exit_status().unwrap_or(128 + status.terminating_signal().unwrap_or(0)),
                );
            }
        }
    }
}

/// Sends a process's output until it exits, then what it left in its pipes, then its status.
/// Lastly it tells when the process group is empty.
async fn relay(
    id: u64,
    group: Pid,
    mut stdout: pipe::Receiver,
    mut stderr: pipe::Receiver,
    mut exit: oneshot::Receiver<i32>,
    replies: mpsc::Sender<Bytes>,
) {
    let send = async |reply: Reply| drop(replies.send(encode(id, &reply)).await);
    let status = loop {
        tokio::select! {
            status = &mut exit => break status.unwrap_or(-1),
            Some(bytes) = chunk(&mut stdout) => send(Reply::Stdout(bytes)).await,
            Some(bytes) = chunk(&mut stderr) => send(Reply::Stderr(bytes)).await,
        }
    };
    for (pipe, wrap) in [(&stdout, Reply::Stdout as fn(_) -> _), (&stderr, Reply::Stderr)] {
        let mut rest = vec![0; rustix::io::ioctl_fionread(pipe).unwrap_or(0).min(1 << 20) as usize];
        if let Ok(length @ 1..) = rustix::io::read(pipe, &mut rest) {
            rest.truncate(length);
            send(wrap(rest.into())).await;
        }
    }
    let has_others = || rustix::process::test_kill_process_group(group).is_ok();
    send(Reply::Exited(status, has_others())).await;
    // A service that it left behind must not die of a closed pipe.
    let discard = async |mut pipe| while chunk(&mut pipe).await.is_some() {};
    // A process can leave its group with no signal to say so.
    let watch_group = async {
        while has_others() {
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        }
        send(Reply::Done(Bytes::new())).await;
    };
    tokio::join!(discard(stdout), discard(stderr), watch_group);
}

async fn chunk(pipe: &mut pipe::Receiver) -> Option<Bytes> {
    let mut buffer = BytesMut::with_capacity(64 << 10);
    pipe.read_buf(&mut buffer).await.ok().filter(|length| *length > 0).map(|_| buffer.freeze())
}

/// From the sandbox's own cgroup, in v2 or v1. It is empty if there is none.
fn memory_kills() -> String {
    let counters = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"]
        .map(prepare::text)
        .concat();
    counters.lines().find_map(|line| line.strip_prefix("oom_kill ")).unwrap_or_default().to_owned()
}

/// A missing file reads as empty, and a FIFO cannot hang the guest.
fn read(path: &str, limit: u64) -> io::Result<Bytes> {
    let mut content = Vec::new();
    match std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        file => drop(file?.take(limit).read_to_end(&mut content)?),
    }
    Ok(content.into())
}
