//! An SSH server on one stream.
//!
//! berth's server has checked who opened the stream, and which session it leads to. So SSH's own
//! authentication and host key prove nothing more: any login is accepted, and the key is new each
//! time. The client's agent, its X11 display and `ssh -R` are refused, so the sandbox gets no way
//! into the client's machine.

mod forward;
mod session;

use std::collections::HashMap;
use std::sync::Arc;

use berth_protocol::tunnel::exec::{Size, Terminal};
use berth_protocol::{ErrorCode, Failure};
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::server::{Auth, ChannelOpenHandle, Config, Handler, Msg, Session};
use russh::{Channel, ChannelId, Pty, Sig};
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::session::{Pending, Program};
use super::process::Control;
use super::{Context, Incoming};

/// How much a client may send on one channel before the command or the port takes it.
const WINDOW_BYTES: u32 = 1 << 20;

/// The maximum number of commands and forwarded connections on one SSH connection.
const MAX_CHANNELS: usize = 256;

pub(super) async fn serve(incoming: Incoming, context: &Context) {
    let mut seed = [0; 32];
    if aws_lc_rs::rand::fill(&mut seed).is_err() {
        let message = "the sandbox has no random numbers for a host key. Try again";
        return incoming.refuse(Failure::new(ErrorCode::SandboxFailed, message));
    }
    let mut config = Config::default();
    config.keys = vec![Ed25519Keypair::from_seed(&seed).into()];
    config.window_size = WINDOW_BYTES;
    config.max_channels = MAX_CHANNELS;
    config.channel_buffer_size = session::QUEUED_REQUESTS;
    // The tunnel notices a dead link, and a quiet connection is no reason to end a command.
    config.inactivity_timeout = None;
    let connection = Connection {
        context: context.clone(),
        pending: HashMap::new(),
        running: HashMap::new(),
        tasks: JoinSet::new(),
    };
    let stream = incoming.accept();
    if let Ok((_, served)) = russh::server::start_stream(Arc::new(config), stream, connection).await
    {
        // However it ends, only the client is left to tell, and it has seen that.
        let _ = served.await;
    }
}

struct Connection {
    context: Context,
    /// Channels that have not yet said what to run.
    pending: HashMap<ChannelId, Pending>,
    running: HashMap<ChannelId, Running>,
    /// One for each channel. They end with the connection.
    tasks: JoinSet<ChannelId>,
}

struct Running {
    /// Tells the channel's task that the client has closed it. A write to a closed channel would
    /// wait for ever.
    _open: DropGuard,
    /// `None` for a forwarded connection.
    control: Option<Control>,
}

type Result<T = ()> = std::result::Result<T, russh::Error>;

fn size(columns: u32, rows: u32) -> Size {
    let narrow = |count| u16::try_from(count).unwrap_or(u16::MAX);
    Size { columns: narrow(columns), rows: narrow(rows) }
}

fn answer(session: &mut Session, id: ChannelId, is_granted: bool) -> Result {
    if is_granted { session.channel_success(id) } else { session.channel_failure(id) }
}

impl Connection {
    fn spawn(
        &mut self,
        id: ChannelId,
        control: Option<Control>,
        closed: CancellationToken,
        work: impl Future<Output = ()> + Send + 'static,
    ) {
        while let Some(ended) = self.tasks.try_join_next() {
            if let Ok(ended) = ended {
                self.running.remove(&ended);
            }
        }
        self.tasks.spawn(async move {
            work.await;
            id
        });
        self.running.insert(id, Running { _open: closed.drop_guard(), control });
    }

    fn start(&mut self, id: ChannelId, program: Program, session: &mut Session) -> Result {
        let Some(pending) = self.pending.remove(&id) else { return session.channel_failure(id) };
        let closed = CancellationToken::new();
        let (control, work) = pending.start(program, &self.context, closed.clone());
        self.spawn(id, control, closed, work);
        session.channel_success(id)
    }

    fn control(&self, id: ChannelId) -> Option<&Control> {
        self.running.get(&id)?.control.as_ref()
    }
}

impl Handler for Connection {
    type Error = russh::Error;

    async fn auth_none(&mut self, _user: &str) -> Result<Auth> {
        Ok(Auth::Accept)
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result {
        self.pending.insert(channel.id(), Pending::new(channel));
        reply.accept().await;
        Ok(())
    }

    async fn channel_open_direct_tcpip(
        &mut self,
        channel: Channel<Msg>,
        host: &str,
        port: u32,
        _origin: &str,
        _origin_port: u32,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result {
        let connect = forward::connect(host.to_owned(), port);
        let closed = CancellationToken::new();
        self.spawn(
            channel.id(),
            None,
            closed.clone(),
            forward::carry(channel, reply, connect, closed),
        );
        Ok(())
    }

    async fn channel_open_direct_streamlocal(
        &mut self,
        channel: Channel<Msg>,
        path: &str,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result {
        let connect = tokio::net::UnixStream::connect(path.to_owned());
        let closed = CancellationToken::new();
        self.spawn(
            channel.id(),
            None,
            closed.clone(),
            forward::carry(channel, reply, connect, closed),
        );
        Ok(())
    }

    async fn channel_close(&mut self, id: ChannelId, _: &mut Session) -> Result {
        self.pending.remove(&id);
        self.running.remove(&id);
        Ok(())
    }

    async fn pty_request(
        &mut self,
        id: ChannelId,
        name: &str,
        columns: u32,
        rows: u32,
        _width: u32,
        _height: u32,
        _modes: &[(Pty, u32)],
        session: &mut Session,
    ) -> Result {
        let terminal = Terminal { name: name.into(), size: size(columns, rows) };
        let granted = self.pending.get_mut(&id).map(|pending| pending.terminal = Some(terminal));
        answer(session, id, granted.is_some())
    }

    async fn env_request(
        &mut self,
        id: ChannelId,
        name: &str,
        value: &str,
        session: &mut Session,
    ) -> Result {
        let is_granted = self.pending.get_mut(&id).is_some_and(|pending| pending.set(name, value));
        answer(session, id, is_granted)
    }

    async fn x11_request(
        &mut self,
        id: ChannelId,
        _is_single: bool,
        _protocol: &str,
        _cookie: &str,
        _screen: u32,
        session: &mut Session,
    ) -> Result {
        session.channel_failure(id)
    }

    async fn shell_request(&mut self, id: ChannelId, session: &mut Session) -> Result {
        self.start(id, Program::Shell, session)
    }

    async fn exec_request(&mut self, id: ChannelId, line: &[u8], session: &mut Session) -> Result {
        match String::from_utf8(line.to_vec()) {
            Ok(line) => self.start(id, Program::Command(line), session),
            Err(_) => session.channel_failure(id),
        }
    }

    async fn subsystem_request(
        &mut self,
        id: ChannelId,
        name: &str,
        session: &mut Session,
    ) -> Result {
        match name {
            "sftp" => self.start(id, Program::Sftp, session),
            _ => session.channel_failure(id),
        }
    }

    async fn window_change_request(
        &mut self,
        id: ChannelId,
        columns: u32,
        rows: u32,
        _width: u32,
        _height: u32,
        session: &mut Session,
    ) -> Result {
        let resized = self.control(id).map(|control| control.resize(size(columns, rows)));
        answer(session, id, resized.is_some())
    }

    async fn signal(&mut self, id: ChannelId, name: Sig, session: &mut Session) -> Result {
        let sent = self.control(id).zip(session::signal(&name));
        answer(session, id, sent.map(|(control, signal)| control.signal(signal)).is_some())
    }
}
