//! The test bed: a real berth in namespaces of its own, with local servers in place of the
//! internet.
//!
//! # Writing an end-to-end test
//!
//! Add a function to the file in `tests/e2e` for its feature (a new file also needs a `mod` line in
//! `main.rs`), and run it with `scripts/test NAME`:
//!
//! ```ignore
//! use crate::bed::{GATE, Output, Turn, with_berth};
//!
//! #[test]
//! fn a_session_is_running_until_its_turn_ends() {
//!     with_berth(|bed| {
//!         bed.berth("env create e --network custom --allow a.test").ok();
//!         let first = bed.shell("-e e", "curl -s https://a.test");
//!         assert_eq!(first.ok(), "hello from a.test");
//!
//!         let id = &first.session_id;
//!         let second = bed.start_turn(&format!("send {id}"), &format!("{GATE}; echo done"));
//!         bed.await_gate(1);
//!         bed.await_state(id, "running");
//!         bed.open_gate();
//!         assert_eq!(Turn::parse(Output::wait(second)).ok(), "done");
//!     });
//! }
//! ```
//!
//! - **Start** with [`with_berth`] (`berth up` and an image), [`with_pool`] (`berth server` and a
//!   `process` pool) or [`sealed`] (nothing running). Each runs the test again in new network,
//!   mount and pid namespaces, so nothing real can be reached and nothing outlives the test.
//! - **The internet** is [`Web`]: `a.test`, `b.test`, git hosts, GitHub and the model. It records
//!   every request.
//! - **Never depend on timing.** Wait for a state with [`eventually`], [`await_value`] or an
//!   `await_` method. Hold a script in a state with [`GATE`]. Make a timeout that must not fire
//!   very long.
//! - **Declare what the test needs** of the host in one line, such as `require("tun")`. [`fixture`]
//!   and the helpers that need something do so for you. `scripts/needs.sh` has the list.
//! - **Prove a negative.** A check that a secret is absent must be able to find it, as
//!   [`Bed::has_stored`] and [`Bed::files_containing`] are.

mod agents;
mod cluster;
mod daemon;
mod disk;
#[cfg(feature = "ec2")]
mod ec2;
pub(crate) mod files;
mod fleet;
mod git;
mod github;
mod gitlab;
mod inspect;
mod mcp;
mod model;
mod needs;
mod nginx;
mod output;
mod routines;
mod seal;
mod server;
mod sessions;
mod stores;
mod streams;
mod terminal;
mod wait;
mod web;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

pub(crate) use cluster::Cluster;
pub(crate) use daemon::Daemon;
pub(crate) use disk::Disk;
#[cfg(feature = "ec2")]
pub(crate) use ec2::{Ec2, Form};
pub(crate) use fleet::{Link, Runner};
pub(crate) use git::{Checkout, GIT_TOKEN, Remote};
pub(crate) use gitlab::PROJECT as GITLAB_PROJECT;
pub(crate) use inspect::processes;
pub(crate) use mcp::MCP;
pub(crate) use model::{MODEL_KEY, use_tool};
pub(crate) use needs::{fixture, require};
pub(crate) use nginx::Nginx;
pub(crate) use output::{Output, run_ok};
pub(crate) use routines::{
    HttpResponse, Webhook, example_payloads, for_both_databases, on_postgres,
};
pub(crate) use seal::{Network, sealed_as};
use serde_json::Value;
pub(crate) use sessions::Turn;
pub(crate) use stores::Stores;
pub(crate) use wait::{GATE, await_value, eventually};
pub(crate) use web::{RecordedRequest, Web};

/// The user `nobody`, who has subordinate ids in the bed.
pub(crate) const ORDINARY_USER: u32 = 65534;

/// A file of this repository.
pub(crate) fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(name)
}

/// Runs the calling test sealed, with berth up and the test image as its default.
pub(crate) fn with_berth(test: impl FnOnce(&mut Bed)) {
    sealed(|bed| {
        bed.start(&[]);
        test(bed);
    });
}

/// As [`with_berth`], with no warm pool, so that every sandbox is a session's.
pub(crate) fn with_cold_berth(test: impl FnOnce(&mut Bed)) {
    sealed(|bed| {
        // A variable, so that it also holds when the test starts berth again.
        bed.variables.push(("BERTH_WARM", "0".into()));
        bed.start(&[]);
        test(bed);
    });
}

/// Runs the calling test sealed, with `berth server` up and the `process` pool `p`.
pub(crate) fn with_pool(server_flags: &str, test: impl FnOnce(&mut Bed)) {
    sealed(|bed| {
        bed.serve(server_flags);
        bed.pool("p", "");
        test(bed);
    });
}

/// As [`with_berth`], run by an ordinary user.
pub(crate) fn as_ordinary_user(test: impl FnOnce(&mut Bed)) {
    sealed(|bed| {
        bed.become_ordinary_user(true);
        bed.start(&[]);
        test(bed);
    });
}

/// Makes two tests of each of these functions: one with berth run by root, and one by an ordinary
/// user.
macro_rules! for_both_users {
    ($($test:ident),+ $(,)?) => {
        mod root {
            $(#[test]
            fn $test() {
                crate::bed::with_berth(super::$test);
            })+
        }
        mod ordinary_user {
            $(#[test]
            fn $test() {
                crate::bed::as_ordinary_user(super::$test);
            })+
        }
    };
}
pub(crate) use for_both_users;

/// Runs the calling test sealed, with no berth running yet.
pub(crate) fn sealed(test: impl FnOnce(&mut Bed)) {
    let name = std::thread::current().name().unwrap().to_owned();
    sealed_as(&["--exact", &name, "--nocapture"], Network::Loopback, test);
}

/// One test's scratch folder, mock servers and berth.
pub(crate) struct Bed {
    pub(crate) scratch: PathBuf,
    web: Option<Web>,
    /// Who runs berth.
    user: u32,
    /// The cgroups that `berth up` starts in.
    cgroups: Vec<PathBuf>,
    pub(crate) server: Option<Child>,
    /// Further variables for berth.
    pub(crate) variables: Vec<(&'static str, String)>,
}

impl Bed {
    pub(crate) fn web(&self) -> &Web {
        self.web.as_ref().expect("the bed has the host's network, and no local servers")
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        self.scratch.join("home/.local/share/berth")
    }

    /// From now on berth is run by an ordinary user, whose home is closed to others.
    pub(crate) fn become_ordinary_user(&mut self, delegate_cgroups: bool) {
        self.user = ORDINARY_USER;
        let mut owned = vec![self.scratch.join("home")];
        owned.extend(self.cgroups.iter().filter(|_| delegate_cgroups).cloned());
        run_ok(Command::new("chown").arg("-R").arg(format!("{0}:{0}", self.user)).args(owned));
    }

    /// A program with a cleared environment, as berth's user.
    pub(crate) fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        self.program_as(self.user, program)
    }

    pub(crate) fn program_as(&self, user: u32, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("/usr/bin/setpriv");
        command
            .args([format!("--reuid={user}"), format!("--regid={user}"), "--clear-groups".into()])
            .arg(program);
        command
            .env_clear()
            .env("HOME", self.scratch.join("home"))
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        // A prebuild would race with the tests that count builds. Its own tests give the flag.
        command.env("BERTH_PREBUILD_PERIOD", "0").envs(self.variables.iter().cloned());
        match self.web {
            Some(_) => command.env("SSL_CERT_FILE", self.scratch.join("ca.crt")),
            None => {
                command.envs(std::env::var_os("SSL_CERT_FILE").map(|file| ("SSL_CERT_FILE", file)))
            }
        };
        command
            .current_dir(&self.scratch)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// berth with the words of `line`, and then each of `rest` whole.
    pub(crate) fn command(&self, line: &str, rest: &[&str]) -> Command {
        let mut command = self.program(self.scratch.join("berth"));
        command.args(line.split_whitespace()).args(rest);
        command
    }

    /// Runs berth with the words of `line`, and waits for it.
    pub(crate) fn berth(&self, line: &str) -> Output {
        Output::wait(self.command(line, &[]).spawn().unwrap())
    }

    /// Adds a member, and returns their token.
    pub(crate) fn member(&self, email: &str) -> String {
        self.json(&format!("user add {email}"))["token"].as_str().unwrap().into()
    }

    /// A command with another's token.
    pub(crate) fn command_as(&self, token: &str, line: &str, rest: &[&str]) -> Command {
        let mut command = self.command(line, rest);
        command.env("BERTH_URL", self.api().0).env("BERTH_TOKEN", token);
        command
    }

    /// Runs berth with another user's token.
    pub(crate) fn berth_as(&self, token: &str, line: &str, rest: &[&str]) -> Output {
        Output::wait(self.command_as(token, line, rest).spawn().unwrap())
    }

    pub(crate) fn berth_with_input(&self, line: &str, input: &str) -> Output {
        let mut child = self.command(line, &[]).stdin(Stdio::piped()).spawn().unwrap();
        // berth may refuse the input before it has read it all.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        Output::wait(child)
    }

    /// Runs berth, which must succeed, and returns its JSON.
    #[track_caller]
    pub(crate) fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.berth(&format!("{line} --output-format json")).ok()).unwrap()
    }

    /// Writes a file in the folder that commands run in.
    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.scratch.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Writes a bash script that can be run.
    pub(crate) fn script(&self, name: &str, text: &str) {
        self.write(
            name,
            format!("#!/bin/bash\n{}\n", text.replace("$BED", self.scratch.to_str().unwrap())),
        );
        fs::set_permissions(
            self.scratch.join(name),
            std::os::unix::fs::PermissionsExt::from_mode(0o755),
        )
        .unwrap();
    }

    /// Waits until a file has whole lines, and returns them.
    #[track_caller]
    pub(crate) fn await_file(&self, name: &str) -> String {
        eventually(name, || {
            Some(fs::read_to_string(self.scratch.join(name)).ok()?.strip_suffix('\n')?.to_owned())
        })
    }

    /// One of the scripts in `console/test`.
    pub(crate) fn console_script(&self, name: &str) -> Command {
        require("console");
        let mut node = self.program(fixture("node"));
        node.arg(source("console/test").join(name))
            .env("MODEL_KEY", MODEL_KEY)
            .env("GIT_TOKEN", GIT_TOKEN);
        for name in ["BERTH_SCREENSHOTS", "BERTH_CONSOLE_DIST"] {
            node.envs(std::env::var_os(name).map(|folder| (name, folder)));
        }
        node
    }

    /// Runs bash as berth's user, in the scratch folder.
    pub(crate) fn sh(&self, script: &str) -> Output {
        Output::wait(self.program("bash").args(["-eo", "pipefail", "-c", script]).spawn().unwrap())
    }

    /// Puts one of conda-forge's programs on mirror.test, and returns the script that installs it
    /// in a sandbox.
    pub(crate) fn offer_program(&self, name: &str) -> String {
        self.write(&format!("mirror/{name}"), fs::read(fixture("conda/bin").join(name)).unwrap());
        format!(
            "curl -sf -o /usr/local/bin/{name} https://mirror.test/{name} && chmod +x \
             /usr/local/bin/{name}"
        )
    }

    /// Creates the environment `e` with a setup script.
    pub(crate) fn environment(&self, flags: &str, setup: &str) {
        self.write("setup.sh", setup);
        self.berth(&format!("env create e --setup-script setup.sh {flags}")).ok();
    }
}
