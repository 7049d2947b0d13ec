//! `berth server`, and runners that reach it over links which can be cut or stalled.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rustix::process::{Pid, Signal};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::{Bed, Daemon};

const SERVER: &str = "127.0.0.1:7000";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Link {
    Open,
    /// Connections are closed.
    Cut,
    /// Bytes wait, and arrive late.
    Stalled,
}

pub(crate) struct Runner {
    pub(crate) data_dir: PathBuf,
    process: Option<Daemon>,
    flags: String,
    relay: Arc<Relay>,
    _runtime: tokio::runtime::Runtime,
}

struct Relay {
    link: watch::Sender<Link>,
    last_lease_request: Mutex<Option<Instant>>,
}

impl Bed {
    /// Starts `berth server`. Commands name it from then on, so that none starts a server in its
    /// place.
    pub(crate) fn serve(&mut self, flags: &str) {
        let line = format!("server --listen 0.0.0.0:7000 --allow-private 127.0.0.1/32 {flags}");
        self.server = Some(self.launch(&self.command(&line, &[])));
        let (url, token) = self.api();
        self.variables.extend([("BERTH_URL", url), ("BERTH_TOKEN", token)]);
    }

    /// Starts a runner for the built-in pool, with containers and Claude Code.
    pub(crate) fn sandbox_runner(&self) -> Daemon {
        self.write("runner.secret", self.berth("pool rotate default").ok());
        let flags = "--isolation container --persistent --capacity 8 --health-port 0 \
                     --allow-private 127.0.0.1 --claude-bin claude";
        self.daemon(
            "runner",
            &self.command(
                &format!("self-hosted-runner --environment-secret-file runner.secret {flags}"),
                &[],
            ),
        )
    }

    pub(crate) fn kill_server(&mut self) {
        let mut server = self.server.take().unwrap();
        server.kill().and_then(|()| server.wait()).unwrap();
    }
}

impl Runner {
    /// Starts one for the built-in pool, whose data folder is `name` in the scratch folder.
    pub(crate) fn new(bed: &Bed, name: &str) -> Self {
        bed.write(&format!("{name}.secret"), bed.berth("pool rotate default").ok());
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let flags = format!(
            "--data-dir {name} --environment-secret-file {name}.secret --api-url http://{}",
            listener.local_addr().unwrap()
        );
        let relay = Arc::new(Relay {
            link: watch::Sender::new(Link::Open),
            last_lease_request: Mutex::default(),
        });
        runtime.spawn(relay.clone().accept(listener));
        let mut runner = Self {
            data_dir: bed.scratch.join(name),
            process: None,
            flags,
            relay,
            _runtime: runtime,
        };
        runner.start(bed);
        runner
    }

    pub(crate) fn start(&mut self, bed: &Bed) {
        let line = "self-hosted-runner --isolation container --persistent --health-port 0 \
                    --allow-private 127.0.0.1/32";
        let name = self.data_dir.file_name().unwrap().to_str().unwrap();
        self.process = Some(bed.daemon(
            name,
            &bed.command(&format!("{line} --client-label {name} {}", self.flags), &[]),
        ));
    }

    /// Returns whether it exited with success.
    pub(crate) fn stop(&mut self, signal: Signal) -> bool {
        let mut daemon = self.process.take().unwrap();
        daemon.signal(signal);
        daemon.wait() == 0
    }

    /// Kills the supervisor of its sandboxes. The runner starts another.
    pub(crate) fn kill_supervisor(&self) {
        let daemon = self.process.as_ref().unwrap();
        let parent = |pid: Pid| {
            let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid())).ok()?;
            Pid::from_raw(
                status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())?,
            )
        };
        super::inspect::kill_helpers("__supervisor", |pid| {
            parent(pid).and_then(parent) == Some(Pid::from_child(&daemon.process))
        });
    }

    pub(crate) fn set_link(&self, link: Link) {
        self.relay.link.send_replace(link);
    }

    /// When the runner last made a request about one of its sessions.
    pub(crate) fn last_lease_request(&self) -> Option<Instant> {
        *self.relay.last_lease_request.lock().unwrap()
    }

    /// The cgroups and folders of its sandboxes.
    pub(crate) fn leftovers(&self) -> Vec<String> {
        let work = fs::read_dir(self.data_dir.join("sandboxes/work")).unwrap();
        let folders = work.map(|entry| entry.unwrap().path().display().to_string());
        folders
            .filter(|path| !path.ends_with("/tools"))
            .chain(super::inspect::sandbox_cgroups(&self.data_dir))
            .collect()
    }
}

impl Relay {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        while let Ok((mut runner, _)) = listener.accept().await {
            let (relay, mut link) = (self.clone(), self.link.subscribe());
            tokio::spawn(async move {
                let mut server = TcpStream::connect(SERVER).await?;
                runner.set_nodelay(true).and(server.set_nodelay(true))?;
                let ((from_runner, to_runner), (from_server, to_server)) =
                    (runner.split(), server.split());
                tokio::select! {
                    biased;
                    _ = link.wait_for(|link| *link == Link::Cut) => Ok(()),
                    ended = relay.copy(from_runner, to_server) => ended,
                    ended = relay.copy(from_server, to_runner) => ended,
                }
            });
        }
    }

    async fn copy(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> std::io::Result<()> {
        let (mut buffer, mut link) = (vec![0; 64 << 10], self.link.subscribe());
        loop {
            let length = from.read(&mut buffer).await?;
            if String::from_utf8_lossy(&buffer[..length.min(40)]).contains(" /v1/runner/leases/") {
                *self.last_lease_request.lock().unwrap() = Some(Instant::now());
            }
            link.wait_for(|link| *link == Link::Open).await.unwrap();
            if length == 0 {
                return Ok(());
            }
            to.write_all(&buffer[..length]).await?;
        }
    }
}
