//! The guest's end of the tunnel. It gives each stream to the handler for its request.
//!
//! A handler accepts or refuses its stream, and must shut it down to end it cleanly. All of them
//! share the guest's one thread, so none may block for long.

mod connect;
mod exec;
mod files;
mod ports;
mod process;
mod pty;
mod shell;
mod ssh;
mod typing;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use berth_protocol::tunnel::{self, Incoming, Stream, StreamRequest};
use berth_protocol::variables::Variables;
use bytes::Bytes;
use rustix::process::{Pid, Signal};
use tokio::sync::{mpsc, oneshot};

use super::changed_files::Uses;
use super::{ChangeQuery, GuestMode, StreamHeader, User, user};

async fn dispatch(request: StreamRequest, incoming: Incoming, context: &Context) {
    match request {
        StreamRequest::Connect { port } => connect::serve(port, incoming, context).await,
        StreamRequest::Preview { port } => ports::preview(port, incoming, context).await,
        StreamRequest::Ports => ports::list(incoming, context).await,
        StreamRequest::CopyIn(request) => files::copy_in(request, incoming, context).await,
        StreamRequest::CopyOut(request) => files::copy_out(request, incoming, context).await,
        StreamRequest::ListFiles(request) => files::list(request, incoming, context).await,
        StreamRequest::ReadFile(request) => files::read(request, incoming, context).await,
        StreamRequest::Exec(request) => exec::serve(request, incoming, context).await,
        StreamRequest::Shell(request) => shell::serve(request, incoming, context).await,
        StreamRequest::Shells => shell::list(incoming, context).await,
        StreamRequest::EndShell { number } => shell::end(number, incoming, context).await,
        StreamRequest::Ssh => ssh::serve(incoming, context).await,
    }
}

/// What all of a guest's streams share.
struct Shared {
    mode: GuestMode,
    /// Who waits for each process that a handler has started.
    children: Mutex<HashMap<Pid, oneshot::Sender<i32>>>,
    uses: Uses,
    shells: shell::Shells,
    typing: typing::Typing,
}

impl Shared {
    fn children(&self) -> MutexGuard<'_, HashMap<Pid, oneshot::Sender<i32>>> {
        self.children.lock().expect("no panic holds this lock")
    }
}

/// How the agent's commands run, so that a person's run in the same way.
#[derive(Clone)]
struct Context {
    /// The whole environment.
    variables: Variables,
    /// An absolute path.
    directory: String,
    group: Option<u32>,
    user: Option<User>,
    shared: Arc<Shared>,
}

impl Context {
    /// A command with the agent's variables, directory, user and group.
    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.variables).current_dir(&self.directory);
        user::set_identity(&mut command, self.user.as_ref(), self.group);
        command
    }

    /// Starts a process. The future gives its status as a shell reports it. The guest reaps every
    /// process, so nothing else may wait for this one.
    fn spawn(&self, mut command: Command) -> io::Result<(Pid, impl Future<Output = i32> + use<>)> {
        // Held across the start, so that the process cannot be reaped before it is listed.
        let mut children = self.shared.children();
        let pid = command.spawn().map(|child| Pid::from_child(&child))?;
        self.shared.mode.expose_to_oom_killer(pid);
        let (exited, exit) = oneshot::channel();
        children.insert(pid, exited);
        Ok((pid, async { exit.await.unwrap_or(-1) }))
    }
}

/// The link from the runner, and the streams on it.
pub(super) struct Streams {
    shared: Arc<Shared>,
    input: mpsc::Sender<Bytes>,
    /// Present until the runner first uses the link.
    unused: Option<Stream>,
}

impl Streams {
    pub(super) fn new(mode: GuestMode, output: mpsc::Sender<Bytes>) -> Self {
        let (input, received) = mpsc::channel(2);
        let shared = Arc::new(Shared {
            mode,
            children: Mutex::default(),
            uses: Uses::default(),
            shells: Default::default(),
            typing: Default::default(),
        });
        Self { shared, input, unused: Some(Stream::over_channels(received, output)) }
    }

    /// Takes the next chunk of the link.
    pub(super) async fn receive(&mut self, chunk: Bytes) {
        if let Some(link) = self.unused.take() {
            let shared = self.shared.clone();
            let on_stream = move |stream| drop(tokio::spawn(serve(stream, shared.clone())));
            tokio::spawn(tunnel::accept_streams(link, on_stream));
        }
        // The link ends only if the runner has closed it.
        let _ = self.input.send(chunk).await;
    }

    /// Reports a process that the guest has reaped.
    pub(super) fn on_exit(&self, pid: Pid, status: i32) {
        if let Some(exited) = self.shared.children().remove(&pid) {
            let _ = exited.send(status);
        }
    }

    /// Sends SIGHUP to what handlers have started, because an interactive shell ignores SIGTERM.
    pub(super) fn hang_up(&self) {
        for pid in self.shared.children().keys() {
            // The process may not lead a group, or may have exited.
            let _ = rustix::process::kill_process_group(*pid, Signal::HUP)
                .or_else(|_| rustix::process::kill_process(*pid, Signal::HUP));
        }
    }

    pub(super) fn changed_files(
        &self,
        query: ChangeQuery,
    ) -> impl Future<Output = Vec<String>> + use<> {
        self.shared.uses.changed_files(query)
    }
}

async fn serve(stream: Stream, shared: Arc<Shared>) {
    let Some((header, incoming)) = Incoming::read(stream).await else { return };
    let StreamHeader { request, mut variables, directory, group, user } = header;
    if shared.mode == GuestMode::Launcher {
        // The agent inherits what an operator's wrapper has set.
        for (name, value) in std::env::vars_os() {
            if let (Ok(name), Ok(value)) = (name.into_string(), value.into_string()) {
                variables.entry(name).or_insert(value);
            }
        }
    }
    // As for the agent's commands. If this fails, so does whatever needs the folder.
    let _ = std::fs::create_dir_all(&directory);
    let directory = std::path::absolute(&directory)
        .map_or(directory, |path| path.to_string_lossy().into_owned());
    let in_use = request.can_change_files().then(|| shared.uses.begin());
    let context = Context { variables, directory, group, user, shared };
    let incoming = match in_use {
        Some(in_use) => incoming.observed(move || in_use.touch()),
        None => incoming,
    };
    dispatch(request, incoming, &context).await;
}
