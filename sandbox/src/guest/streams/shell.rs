//! Shells that outlive their streams, for `berth shell` and the console.

mod screen;
mod state;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use berth_protocol::tunnel::Stream;
use berth_protocol::tunnel::exec::{
    Frame, FrameReader, FrameWriter, JoinShell, MAX_SHELLS, ShellChoice, ShellInfo, Size, Terminal,
    frames,
};
use berth_protocol::{ErrorCode, Failure};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::sync::{Notify, mpsc};
use tokio::time::timeout;

use self::state::{ClientId, State};
use super::process::{Control, Event, Launch, Output, Process};
use super::{Context, Incoming, exec};
use crate::procfs;

/// How long a client has to answer before it is taken to be gone. A link can drop unnoticed.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// How many frames of keys wait for a program that does not read them.
const QUEUED_INPUTS: usize = 64;

/// The running shells of a guest, by number.
#[derive(Clone, Default)]
pub(super) struct Shells {
    running: Arc<Mutex<BTreeMap<u32, Arc<Shell>>>>,
    /// Held until a client is in its shell, so that two who come at once do not get the same one.
    choosing: Arc<tokio::sync::Mutex<()>>,
}

struct Shell {
    number: u32,
    key: u32,
    control: Control,
    keys: mpsc::Sender<Bytes>,
    state: Mutex<State>,
    changed: Notify,
    last_used: Mutex<Instant>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

impl Shells {
    fn all(&self) -> Vec<Arc<Shell>> {
        lock(&self.running).values().cloned().collect()
    }

    fn find(&self, number: u32, key: Option<u32>) -> Result<Arc<Shell>, Failure> {
        let found = lock(&self.running).get(&number).cloned();
        found.filter(|shell| key.is_none_or(|key| key == shell.key)).ok_or_else(|| {
            let message = format!(
                "shell {number} is not running. A shell ends when it exits, and when its session \
                 is suspended. List the shells with: berth shell SESSION --list"
            );
            Failure::new(ErrorCode::ShellNotFound, message)
        })
    }

    /// The shell that was used last, among those that no client answers for.
    async fn unattended(&self) -> Option<Arc<Shell>> {
        let shells = self.all();
        let answers: Vec<_> = shells.iter().map(|shell| shell.probe()).collect();
        futures_util::future::join_all(answers).await;
        let free = self.all().into_iter().filter(|shell| lock(&shell.state).clients() == 0);
        free.max_by_key(|shell| *lock(&shell.last_used))
    }

    fn start(&self, size: Size, context: &Context) -> Result<Arc<Shell>, Failure> {
        let mut shells = lock(&self.running);
        let Some(number) = (1..=MAX_SHELLS as u32).find(|number| !shells.contains_key(number))
        else {
            let message = format!(
                "the session has {MAX_SHELLS} shells, which is the limit. Join one with --join, \
                 or end one with --end. List them with: berth shell SESSION --list"
            );
            return Err(Failure::new(ErrorCode::ShellLimitReached, message));
        };
        // Any terminal may join later, so the shell gets the default name.
        let terminal = Some(Terminal { name: String::new(), size });
        let Process { control, mut input, output } =
            Process::start(Launch { terminal, ..Launch::default() }, context)?;
        let (keys, mut typed) = mpsc::channel::<Bytes>(QUEUED_INPUTS);
        let shell = Arc::new(Shell {
            number,
            key: RandomState::new().hash_one(number) as u32,
            control,
            keys,
            state: Mutex::new(State::new(size)),
            changed: Notify::new(),
            last_used: Mutex::new(Instant::now()),
        });
        shells.insert(number, shell.clone());
        let (registry, running) = (self.clone(), shell.clone());
        tokio::spawn(async move {
            let type_keys = async {
                while let Some(bytes) = typed.recv().await {
                    // This fails only once the shell has exited.
                    let _ = input.write(&bytes).await;
                }
                std::future::pending().await
            };
            let status = tokio::select! {
                status = running.record(output) => status,
                never = type_keys => never,
            };
            lock(&registry.running).remove(&number);
            running.change(|state| state.status = Some(status));
        });
        Ok(shell)
    }
}

impl Shell {
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut lock(&self.state));
        self.changed.notify_waiters();
        result
    }

    /// Waits until `check` returns a value.
    async fn until<T>(&self, check: impl Fn(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            let found = check(&mut lock(&self.state));
            match found {
                Some(found) => return found,
                None => changed.await,
            }
        }
    }

    /// Finds out whether any client is still there.
    async fn probe(&self) {
        if lock(&self.state).clients() > 0 {
            self.change(State::probe);
            let answer = self.until(|state| (state.clients() > 0).then_some(()));
            let _ = timeout(ANSWER_TIMEOUT, answer).await;
        }
    }

    /// Takes in the shell's output, and returns its exit status.
    async fn record(&self, mut output: Output) -> u8 {
        loop {
            let room = self.until(|state| (!state.is_ahead()).then_some(()));
            if timeout(ANSWER_TIMEOUT, room).await.is_err() {
                self.change(State::probe);
            }
            match output.next().await {
                Event::Stdout(bytes) | Event::Stderr(bytes) => {
                    self.change(|state| state.write(&bytes));
                }
                Event::Exited(status) => return status,
            }
            // The guest has one thread, and a flood must not keep it from its other work.
            tokio::task::yield_now().await;
        }
    }

    /// The terminal has the size of the client that acted last.
    fn attend(&self, client: ClientId, size: Option<Size>) {
        *lock(&self.last_used) = Instant::now();
        if let Some(size) = lock(&self.state).fit(client, size) {
            self.control.resize(size);
        }
    }

    /// Returns the exit status, or `None` if the client has gone.
    async fn show(&self, client: ClientId, writer: &mut FrameWriter<Stream>) -> Option<u8> {
        loop {
            let take =
                |state: &mut State| Some(state.take_frames(client)).filter(|all| !all.is_empty());
            let frames = self.until(take).await;
            if matches!(frames[0], Frame::Screen(_)) && lock(&self.state).has_full_screen_program()
            {
                // The drawing lacks some settings, such as the scrolling region. The program sets
                // them again when it redraws.
                let _ =
                    rustix::process::kill_process_group(self.control.foreground(), Signal::WINCH);
            }
            for frame in frames {
                match frame {
                    Frame::Exit(status) => return Some(status),
                    frame => writer.feed(frame).await.ok()?,
                }
            }
            writer.flush().await.ok()?;
        }
    }

    /// Returns when the client has gone.
    async fn obey(&self, client: ClientId, reader: &mut FrameReader<Stream>) {
        while let Some(Ok(frame)) = reader.next().await {
            match frame {
                Frame::Input(bytes) => {
                    self.attend(client, None);
                    // This fails only once the shell has exited.
                    let _ = self.keys.send(bytes).await;
                }
                Frame::Resize(size) => self.attend(client, Some(size)),
                Frame::Consumed(at) => self.change(|state| state.acknowledge(client, at)),
                _ => return,
            }
        }
    }
}

/// A client's place in a shell. Dropping it leaves the shell.
struct Seat {
    shell: Arc<Shell>,
    client: ClientId,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.shell.change(|state| state.leave(self.client));
    }
}

pub(super) async fn serve(request: JoinShell, incoming: Incoming, context: &Context) {
    let (JoinShell { shell: choice, size }, shells) = (request, &context.shared.shells);
    let choosing = shells.choosing.lock().await;
    let found = match choice {
        ShellChoice::Unattended => shells.unattended().await.map(Ok),
        ShellChoice::New => None,
        ShellChoice::Number(number) => Some(shells.find(number, None)),
        ShellChoice::Resume { number, key, .. } => Some(shells.find(number, Some(key))),
    };
    let is_new = found.is_none();
    let shell = match found.unwrap_or_else(|| shells.start(size, context)) {
        Ok(shell) => shell,
        Err(failure) => return incoming.refuse(failure),
    };
    let position = match choice {
        ShellChoice::Resume { position, .. } => position,
        _ => is_new.then_some(0),
    };
    let client = shell.change(|state| state.join(position, size));
    let seat = Seat { shell: shell.clone(), client };
    drop(choosing);
    shell.attend(client, None);
    let closed = incoming.closed();
    let (mut reader, mut writer) = frames(incoming.accept());
    let joined = Frame::Joined { number: shell.number, key: shell.key, is_new };
    if writer.feed(joined).await.is_err() {
        return;
    }
    let status = tokio::select! {
        status = shell.show(client, &mut writer) => status,
        () = shell.obey(client, &mut reader) => None,
        () = closed => None,
    };
    drop(seat);
    if let Some(status) = status {
        exec::finish(writer, status).await;
    }
}

pub(super) async fn list(incoming: Incoming, context: &Context) {
    let describe = |shell: Arc<Shell>| ShellInfo {
        number: shell.number,
        key: shell.key,
        command: procfs::command_line(shell.control.foreground()),
        clients: lock(&shell.state).clients(),
    };
    let shells: Vec<_> = context.shared.shells.all().into_iter().map(describe).collect();
    reply(incoming, serde_json::json!(shells).to_string()).await;
}

/// Replies when the shell has exited.
pub(super) async fn end(number: u32, incoming: Incoming, context: &Context) {
    match context.shared.shells.find(number, None) {
        Ok(shell) => {
            shell.control.end();
            shell.until(|state| state.status).await;
            reply(incoming, String::new()).await;
        }
        Err(failure) => incoming.refuse(failure),
    }
}

async fn reply(incoming: Incoming, text: String) {
    let mut stream = incoming.accept();
    if stream.write_all(text.as_bytes()).await.is_ok() {
        // The client may have gone.
        let _ = stream.shutdown().await;
    }
}
