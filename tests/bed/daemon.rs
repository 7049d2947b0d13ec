//! Runners and orchestrators, and the pools that they serve.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal};
use serde_json::Value;

use super::{Bed, await_value, eventually, fixture, run_ok};

pub(crate) struct Daemon {
    pub(crate) process: Child,
    /// Has its stdout and its stderr.
    log: PathBuf,
}

impl Bed {
    /// Creates a pool, saves its secret as `NAME.secret`, and returns its id. Its own environment
    /// runs the shell.
    pub(crate) fn pool(&self, name: &str, flags: &str) -> String {
        let created = self.json(&format!("pool create {name} {flags}"));
        self.write(&format!("{name}.secret"), created["pool_secret"].as_str().unwrap());
        self.berth(&format!("env update {name} --agent shell")).ok();
        created["pool"]["pool_id"].as_str().unwrap().to_owned()
    }

    /// Starts a runner of the pool `p`, whose base folder is `name`. It has a health port only if
    /// the flags give one.
    pub(crate) fn runner(&self, name: &str, flags: &str) -> Daemon {
        let line = format!(
            "self-hosted-runner --environment-secret-file p.secret --base-dir home/{name} {flags}"
        );
        self.daemon(name, self.command(&line, &[]).env("SELF_HOSTED_RUNNER_HEALTH_PORT", "0"))
    }

    /// The words that start an orchestrator of the built-in pool, which gets a new secret.
    pub(crate) fn orchestrator_line(&self, flags: &str) -> String {
        self.write("default.secret", self.berth("pool rotate default").ok());
        format!(
            "self-hosted-runner orchestrator --environment-secret-file default.secret \
             --health-port 0 --log-level debug {flags}"
        )
    }

    /// Waits until the session's reason for waiting has this text, and returns that.
    #[track_caller]
    pub(crate) fn await_waiting(&self, session: &str, text: &str) -> String {
        let reason = || {
            let shown = self.json(&format!("session show {session}"));
            shown["waiting"].as_str().unwrap_or_default().to_owned()
        };
        await_value(text, reason, |reason| reason.contains(text))
    }

    #[track_caller]
    pub(crate) fn await_notice(&self, session: &str, text: &str) {
        let notices = || Value::from(self.events(session, "notice")).to_string();
        await_value(text, notices, |notices| notices.contains(text));
    }

    /// Starts a long-running command, and returns when it is ready. Its log is `NAME.log`.
    pub(crate) fn daemon(&self, name: &str, command: &Command) -> Daemon {
        let path = self.scratch.join(format!("{name}.log"));
        let log = File::create(&path).unwrap();
        let process =
            self.in_cgroups(command).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let mut daemon = Daemon { process, log: path };
        eventually("berth to be ready", || {
            let has_ended = daemon.process.try_wait().unwrap().is_some();
            let is_ready = daemon.log().contains("berth is ready");
            assert!(is_ready || !has_ended, "{name} did not start: {}", daemon.log());
            is_ready.then_some(())
        });
        daemon
    }

    pub(crate) fn health(&self, port: u16) -> Value {
        self.sh(&format!("curl -sSf http://127.0.0.1:{port}/healthz")).json()
    }

    /// The value of each series on this port, after `promtool` has passed them. Names are without
    /// `prefix`.
    pub(crate) fn metrics(
        &self,
        port: u16,
        prefix: &str,
    ) -> std::collections::BTreeMap<String, f64> {
        let text = self
            .sh(&format!(r#"curl -sSf -H "Authorization: Bearer $BERTH_TOKEN" http://127.0.0.1:{port}/metrics"#))
            .ok();
        self.write("metrics", &text);
        let input = File::open(self.scratch.join("metrics")).unwrap();
        run_ok(Command::new(fixture("promtool")).args(["check", "metrics"]).stdin(input));
        let samples = text.lines().filter_map(|line| line.strip_prefix(prefix)?.rsplit_once(' '));
        samples.map(|(series, value)| (series.replace('"', ""), value.parse().unwrap())).collect()
    }
}

impl Daemon {
    pub(crate) fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    #[track_caller]
    pub(crate) fn await_log(&self, text: &str) {
        eventually(text, || self.log().find(text));
    }

    pub(crate) fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// Sends SIGTERM, and asserts a clean exit.
    #[track_caller]
    pub(crate) fn stop(mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.wait(), 0);
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.process.try_wait().unwrap().is_none()
    }

    /// Waits for the exit status, which is -1 if it was killed.
    #[track_caller]
    pub(crate) fn wait(&mut self) -> i32 {
        eventually("the daemon to exit", || self.process.try_wait().unwrap()).code().unwrap_or(-1)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}:\n{}", self.log.display(), self.log());
        }
    }
}
