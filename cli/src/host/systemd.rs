//! Running a data folder's server with systemd: writing its unit, and detecting when it needs one.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, anyhow, ensure};
use berth_protocol::Digest;
use berth_protocol::client::Client;

use crate::Context;
use crate::data_dir::DataDir;

/// The variables to copy into the unit. A service inherits none from the shell, and the server
/// needs these to find programs and to reach the network.
const COPIED_VARIABLES: [&str; 8] = [
    "PATH",
    "BERTH_CLAUDE_BIN",
    "BERTH_RUNTIME",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
];

/// The systemd unit of one data folder. It is a system unit for root, and otherwise a user unit.
pub(super) struct Unit {
    pub(super) name: String,
    pub(super) is_user: bool,
}

impl Unit {
    pub(super) fn of(data_dir: &DataDir) -> Self {
        let name =
            format!("berth-{:.8}.service", Digest::of(data_dir.0.as_os_str().as_bytes()).hex());
        Self { name, is_user: !rustix::process::geteuid().is_root() }
    }

    pub(super) fn path(&self) -> Result<PathBuf> {
        if !self.is_user {
            return Ok(Path::new("/etc/systemd/system").join(&self.name));
        }
        let named = std::env::var_os("XDG_CONFIG_HOME")
            .map(PathBuf::from)
            .filter(|path| path.is_absolute());
        let config = named.or_else(|| Some(std::env::home_dir()?.join(".config")));
        Ok(config
            .ok_or(anyhow!("cannot find your systemd folder, because HOME is not set"))?
            .join("systemd/user")
            .join(&self.name))
    }

    pub(super) fn systemctl(&self, arguments: &[&str]) -> Result<()> {
        run(Command::new("systemctl").args(self.is_user.then_some("--user")).args(arguments))
            .map(drop)
    }

    /// The unit file: the Debian package's, with this command line and this process's variables.
    pub(super) fn text(&self, program: &Path, arguments: &[&OsStr]) -> String {
        let mut start = format!("ExecStart={}", quote(program.as_os_str()));
        start.extend(
            arguments.iter().map(|argument| format!(" {}", quote(argument).replace('$', "$$"))),
        );
        let is_copied = |name: &str| COPIED_VARIABLES.contains(&&*name.to_uppercase());
        for (mut variable, value) in
            std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_copied))
        {
            variable.extend([OsStr::new("="), &value]);
            start += &format!("\nEnvironment={}", quote(&variable));
        }
        let lines = include_str!("../../../debian/berth.service").lines().filter_map(|line| {
            match line.split_once('=').map_or(line, |(key, _)| key) {
                "ExecStart" => Some(start.as_str()),
                "EnvironmentFile" | "StateDirectory" | "StateDirectoryMode" => None,
                "Wants" | "After" if self.is_user => None,
                "WantedBy" if self.is_user => Some("WantedBy=default.target"),
                _ => Some(line),
            }
        });
        lines.flat_map(|line| [line, "\n"]).collect()
    }
}

/// Quotes one word for a unit file, so that systemd expands nothing in it.
fn quote(word: &OsStr) -> String {
    format!("\"{}\"", word.as_bytes().escape_ascii().to_string().replace('%', "%%"))
}

/// Runs a program, and returns its stdout.
pub(super) fn run(command: &mut Command) -> Result<String> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
    let output =
        command.stdin(Stdio::inherit()).output().with_context(|| format!("cannot run `{line}`"))?;
    ensure!(
        output.status.success(),
        "`{line}` failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// Whether systemd keeps this user's services running while they are logged out.
pub(super) fn is_lingering() -> bool {
    let user = rustix::process::geteuid().as_raw().to_string();
    run(Command::new("loginctl").args(["show-user", &user, "--property=Linger", "--value"]))
        .is_ok_and(|value| value == "yes")
}

/// Returns a warning if the local server would stop at logout. With no client, it checks a server
/// that this process would start.
pub(crate) fn logout_warning(context: &Context, client: Option<&Client>) -> Option<&'static str> {
    let data_dir = context.data_dir().ok()?;
    let process = match client {
        Some(client) if data_dir.client_file()?.url != client.url() => return None,
        Some(_) => data_dir.ready_server()?.to_string(),
        None => "self".into(),
    };
    let cgroups = std::fs::read_to_string(format!("/proc/{process}/cgroup")).ok()?;
    depends_on_login(&cgroups, is_lingering).then_some(
        "systemd may stop berth's server when you log out, and routines do not run without it. To \
         keep it running, and to start it at boot, run: berth service install",
    )
}

fn depends_on_login(cgroups: &str, is_lingering: impl FnOnce() -> bool) -> bool {
    let Some((_, units)) = cgroups.lines().find_map(|line| line.split_once("/user.slice/user-"))
    else {
        return false;
    };
    let is_berth_service =
        units.split('/').any(|unit| unit.starts_with("berth") && unit.ends_with(".service"));
    !(is_berth_service && is_lingering())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_system_service_or_a_lingering_users_service_is_free_of_the_login() {
        let user = "0::/user.slice/user-1000.slice";
        for (cgroups, is_lingering, expected) in [
            (format!("{user}/session-3.scope"), true, true),
            (format!("{user}/user@1000.service/app.slice/run-r1.scope/berth"), false, true),
            (
                format!("{user}/user@1000.service/app.slice/berth-1a2b3c4d.service/berth"),
                false,
                true,
            ),
            (
                format!("{user}/user@1000.service/app.slice/berth-1a2b3c4d.service/berth"),
                true,
                false,
            ),
            (
                "2:cpu:/\n1:name=systemd:/user.slice/user-1000.slice/session-3.scope".into(),
                false,
                true,
            ),
            ("0::/system.slice/berth.service/berth".into(), false, false),
            ("0::/".into(), false, false),
        ] {
            assert_eq!(depends_on_login(&cgroups, || is_lingering), expected, "{cgroups}");
        }
    }

    #[test]
    fn a_units_arguments_stay_literal() {
        let unit = Unit { name: String::new(), is_user: true };
        let text =
            unit.text("/my bin/berth".as_ref(), &["up".as_ref(), "100% \"$HOME\"\n\\é".as_ref()]);
        assert!(
            text.contains(r#"ExecStart="/my bin/berth" "up" "100%% \"$$HOME\"\n\\\xc3\xa9""#),
            "{text}"
        );
        assert!(
            text.ends_with("WantedBy=default.target\n") && !text.contains("/etc/default"),
            "{text}"
        );
    }
}
