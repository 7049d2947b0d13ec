//! Starting and stopping the bed's berth.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use super::seal::is_cgroup_v2;
use super::{Bed, fixture, require};

impl Bed {
    /// The flags for emulated virtual machines, since KVM may stall where the tests run.
    pub(crate) fn microvm_flags(&self) -> String {
        require("tun");
        require("loop-devices");
        format!(
            "--isolation microvm --accel tcg --boot-timeout 5m --kernel-dir {}",
            fixture("kernel").display()
        )
    }

    /// Starts berth so that it can reach the local servers, and gives it the test image.
    pub(crate) fn start(&mut self, flags: &[&str]) {
        self.up(&[&["--allow-private", "127.0.0.1/32"], flags].concat());
        self.import_image();
    }

    pub(crate) fn import_image(&self) {
        self.berth("image import default rootfs.tar.zst").ok();
    }

    pub(crate) fn up(&mut self, flags: &[&str]) {
        self.server = Some(self.launch(&self.command("up", flags)));
    }

    /// The same command, in the bed's cgroups.
    pub(super) fn in_cgroups(&self, up: &Command) -> Command {
        // On v2, berth can set limits only in a cgroup that it has to itself. So each process gets
        // a new one, with the same owner as the bed's.
        let enter = |cgroup: &PathBuf| {
            let cgroup = cgroup.display();
            if is_cgroup_v2() {
                format!(
                    "own={cgroup}/$$; mkdir $own; chown -R --reference={cgroup} $own; echo $$ > \
                     $own/cgroup.procs; "
                )
            } else {
                format!("echo $$ > {cgroup}/cgroup.procs; ")
            }
        };
        let enter: String = self.cgroups.iter().map(enter).collect();
        let mut command = Command::new("sh");
        command
            .args(["-ec", &format!("{enter} exec \"$@\""), "sh"])
            .arg(up.get_program())
            .args(up.get_args());
        command
            .env_clear()
            .envs(up.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .current_dir(&self.scratch);
        command
    }

    /// Starts a server, and returns when it is ready.
    pub(super) fn launch(&self, up: &Command) -> Child {
        let mut command = self.in_cgroups(up);
        let log = fs::File::options()
            .create(true)
            .append(true)
            .open(self.scratch.join("up.log"))
            .unwrap();
        let mut server = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let mut line = String::new();
        std::io::BufRead::read_line(
            &mut std::io::BufReader::new(server.stdout.take().unwrap()),
            &mut line,
        )
        .unwrap();
        assert!(line.starts_with("berth is ready"), "berth did not start");
        server
    }

    /// What the server has written to stderr.
    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.scratch.join("up.log")).unwrap_or_default()
    }

    pub(crate) fn down(&mut self) {
        self.berth("down").ok();
        assert!(self.server.take().is_none_or(|mut server| server.wait().unwrap().success()));
    }

    /// The server's address and the first owner's token.
    pub(crate) fn api(&self) -> (String, String) {
        let file: Value =
            serde_json::from_slice(&fs::read(self.data_dir().join("client.json")).unwrap())
                .unwrap();
        (file["url"].as_str().unwrap().into(), file["token"].as_str().unwrap().into())
    }
}

impl Drop for Bed {
    fn drop(&mut self) {
        self.berth("down");
        eprint!("{}", self.log());
    }
}
