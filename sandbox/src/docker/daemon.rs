//! Starts containerd and dockerd, starts them again when one exits, and stops them in order.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::mount::{self, MountFlags, MountPropagationFlags};
use rustix::process::{self, Pid, Signal, WaitOptions};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{sleep, timeout};

use super::{DATA_ROOT, check, is_in_user_namespace, layers, runc};
use crate::error::{Result, SandboxError, Step};
use crate::guest::kill_descendants;
use crate::procfs;
use crate::program::find_program;
use crate::syscalls::start_in_new_session;

/// The argument that runs this program as [`serve`].
pub(super) const ARGUMENT: &str = "__dockerd";
/// The name of that process. The guest leaves it to stop its own descendants.
pub(crate) const NAME: &str = "berth-docker";

const RUN_DIR: &str = "/run/docker";
const LOG: &str = "/run/docker/log";
const SOCKET: &str = "/var/run/docker.sock";
/// dockerd uses a containerd that listens here. It would wait a second for one of its own.
const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";

/// Long enough for an emulated VM that restarts containers.
const START_TIMEOUT: Duration = Duration::from_secs(300);
const RETRY_DELAY: Duration = Duration::from_secs(3);
/// How long containers have to stop. This leaves dockerd time to finish within the ten seconds that
/// every service has.
const CONTAINER_GRACE: Duration = Duration::from_secs(7);

/// Starts [`serve`] in the background, and waits until Docker answers.
pub(super) fn start() -> Result<()> {
    const STEP: &str = "start Docker";
    let argv = crate::tools::own_argv(ARGUMENT);
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]).current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    start_in_new_session(&mut command, false);
    let stdout = command.spawn().map(|child| child.stdout).step(STEP)?;
    let mut line = String::new();
    if let Some(stdout) = stdout {
        BufReader::new(stdout).read_line(&mut line).step(STEP)?;
    }
    serde_json::from_str::<Result<()>>(&line).step(STEP)?
}

/// Keeps Docker running until SIGTERM. It first prints whether Docker started, as a line of JSON.
pub(super) fn serve() -> Result<()> {
    const STEP: &str = "watch Docker's processes";
    rustix::thread::set_name(&std::ffi::CString::new(NAME).step(STEP)?).step(STEP)?;
    process::set_child_subreaper(Some(process::getpid())).step(STEP)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().step(STEP)?;
    let served = runtime.block_on(async {
        let mut terminated = unix::signal(SignalKind::terminate()).step(STEP)?;
        let exits = unix::signal(SignalKind::child()).step(STEP)?;
        let mut daemons = Daemons { exits, running: Vec::new() };
        tokio::select! {
            error = daemons.keep_running() => return Err(error),
            _ = terminated.recv() => {}
        }
        daemons.stop().await;
        Ok(())
    });
    kill_descendants();
    served
}

struct Daemons {
    exits: unix::Signal,
    /// containerd, and then dockerd.
    running: Vec<Pid>,
}

impl Daemons {
    /// Returns only if the first start fails.
    async fn keep_running(&mut self) -> SandboxError {
        let started = match prepare() {
            Ok(()) => self.start().await,
            failed => failed,
        };
        // Nobody reads this if the session's start was cancelled.
        let _ = writeln!(io::stdout(), "{}", serde_json::json!(started));
        if let Err(error) = started {
            return error;
        }
        loop {
            self.wait_for_exit().await;
            while self.start().await.is_err() {
                sleep(RETRY_DELAY).await;
            }
        }
    }

    async fn start(&mut self) -> Result<()> {
        kill_descendants();
        self.running.clear();
        layers::mount()?;
        let log = File::create(LOG).step("create Docker's log")?;
        let config = format!("{RUN_DIR}/containerd.toml");
        self.spawn("containerd", &["--config", &config], &log)?;
        self.wait_until(async || UnixStream::connect(CONTAINERD_SOCKET).await.is_ok()).await?;
        // It gets no flag, because it refuses one that daemon.json sets too.
        self.spawn("dockerd", &[], &log)?;
        self.wait_until(async || ping().await.is_ok()).await?;
        // An image's own user, such as a dev container's, is in no group `docker`.
        fs::set_permissions(SOCKET, fs::Permissions::from_mode(0o666)).step("open Docker's socket")
    }

    fn spawn(&mut self, program: &str, arguments: &[&str], log: &File) -> Result<()> {
        let path = std::env::var("PATH").unwrap_or_default();
        let file = find_program(program.as_ref(), "the program", "docker.io")?;
        let spawn = || {
            Command::new(file)
                .args(arguments)
                .env("PATH", format!("{}:{path}:/usr/local/sbin:/usr/sbin:/sbin", runc::DIR))
                .env("DOCKER_DRIVER", "overlay2")
                // Docker then leaves AppArmor to the host.
                .env("container", "berth")
                .stdout(log.try_clone()?)
                .stderr(log.try_clone()?)
                .spawn()
        };
        let pid = spawn().map(|child| Pid::from_child(&child));
        self.running.push(pid.step(format_args!("start {program}"))?);
        Ok(())
    }

    async fn wait_until(&mut self, is_ready: impl AsyncFn() -> bool) -> Result<()> {
        let ready = async {
            while !is_ready().await {
                sleep(Duration::from_millis(5)).await;
            }
        };
        let what = tokio::select! {
            ready = timeout(START_TIMEOUT, ready) => match ready {
                Ok(()) => return Ok(()),
                Err(_) => "did not answer in five minutes",
            },
            () = self.wait_for_exit() => "exited",
        };
        let log = String::from_utf8_lossy(&fs::read(LOG).unwrap_or_default()).into_owned();
        let cause = check::check_kernel().err().map_or(String::new(), |cause| format!("\n{cause}"));
        Err(SandboxError::new(format!("Docker {what}:\n{}{cause}", last_problems(&log))))
    }

    /// Reaps processes until one of the daemons is among them.
    async fn wait_for_exit(&mut self) {
        loop {
            while let Ok(Some((pid, _))) = process::wait(WaitOptions::NOHANG) {
                if self.running.contains(&pid) {
                    self.running.clear();
                    return;
                }
            }
            self.exits.recv().await;
        }
    }

    /// dockerd stops each container with the container's own signal, and needs containerd for that.
    async fn stop(&mut self) {
        let [_, dockerd] = self.running[..] else { return };
        // Processes may exit before they are signalled.
        let _ = process::kill_process(dockerd, Signal::TERM);
        if timeout(CONTAINER_GRACE, self.wait_for_exit()).await.is_ok() {
            return;
        }
        for pid in procfs::descendants(process::getpid()) {
            if pid != dockerd && !procfs::name(pid).starts_with("containerd") {
                let _ = process::kill_process(pid, Signal::KILL);
            }
        }
        self.wait_for_exit().await;
    }
}

fn prepare() -> Result<()> {
    const STEP: &str = "prepare the sandbox for Docker";
    // dockerd would otherwise mount its folder over itself, which hides the layers.
    mount::mount_change("/", MountPropagationFlags::SHARED).step(STEP)?;
    // What is here describes running containers, so no checkpoint may have it.
    for dir in [RUN_DIR, "/run/containerd"] {
        fs::create_dir_all(dir).step(STEP)?;
        mount::mount("berth", dir, "tmpfs", MountFlags::empty(), c"mode=711,size=256m")
            .step(STEP)?;
    }
    let config = format!(
        "version = 2\nroot = '{DATA_ROOT}/containerd/daemon'\n\
         disabled_plugins = ['io.containerd.grpc.v1.cri', 'io.containerd.internal.v1.opt']\n"
    );
    fs::write(format!("{RUN_DIR}/containerd.toml"), config).step(STEP)?;
    if is_in_user_namespace() {
        // This fails on cgroup v1, and where the host gives the sandbox no cgroup. Only a container
        // that asks for a limit needs it, and runc then says so.
        let _ = enable_controllers();
    }
    runc::install().and_then(|()| layers::restore())
}

/// A cgroup can pass controllers on to containers only if it has no process itself.
fn enable_controllers() -> io::Result<()> {
    let controllers = fs::read_to_string("/sys/fs/cgroup/cgroup.controllers")?;
    fs::create_dir_all("/sys/fs/cgroup/init")?;
    // A process may fork meanwhile.
    for _ in 0..10 {
        for pid in fs::read_to_string("/sys/fs/cgroup/cgroup.procs")?.lines() {
            // It may also exit.
            let _ = fs::write("/sys/fs/cgroup/init/cgroup.procs", pid);
        }
    }
    let enable = |name| fs::write("/sys/fs/cgroup/cgroup.subtree_control", format!("+{name}"));
    controllers.split_whitespace().try_for_each(enable)
}

/// dockerd listens early, and answers once it has started.
async fn ping() -> io::Result<()> {
    let mut socket = UnixStream::connect(SOCKET).await?;
    socket.write_all(b"GET /_ping HTTP/1.0\r\n\r\n").await?;
    socket.read_u8().await.map(drop)
}

/// The last lines of the log that are more than progress.
fn last_problems(log: &str) -> String {
    let lines: Vec<_> = log.lines().filter(|line| !line.contains(" level=info ")).collect();
    lines[lines.len().saturating_sub(5)..].join("\n")
}
