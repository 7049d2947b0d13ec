//! A runner's flags, and the configuration that they make.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use berth_protocol::Host;
use berth_protocol::pool::Isolation;
use berth_runner::backend::process::{BaseDir, Processes};
use berth_runner::{Confinement, HostConfig, Timing};
use berth_worker::Hook;

use super::common_flags::CommonFlags;
use super::durations::Durations;
use super::variables::{PREFIX, flag_or_variable, parse_bool, read_variable, variable};
use crate::host::company_proxy::{self, Authorization};
use crate::host::process::{ClaudeBin, UpstreamFlags};
use crate::host::sandboxes::Sandboxes;

pub(super) const VARIABLES_HELP: &str = "\
[$NAME] means that the variable SELF_HOSTED_RUNNER_NAME can be set instead. The flag wins over the \
                                         variable. Variables that end in _MS are in milliseconds. \
                                         docs/migrating.md lists the settings that have only a \
                                         variable.";

fn parse_confinement(text: &str) -> Result<Confinement, &'static str> {
    match text.to_lowercase().as_str() {
        "off" => Ok(Confinement::Off),
        "warn" => Ok(Confinement::Warn),
        "enforce" => Ok(Confinement::Enforce),
        _ => Err("write warn, enforce or off"),
    }
}

fn parse_host_rewrite(text: &str) -> Result<(Host, String), String> {
    let (from, to) =
        text.split_once('=').ok_or("write two host names, such as git.example.com=git.internal")?;
    let (host, port) = Host::parse_authority(to.trim()).map_err(|error| error.to_string())?;
    let to = port.map_or(host.to_string(), |port| format!("{host}:{port}"));
    Ok((from.trim().parse().map_err(|error| format!("{error}"))?, to))
}

#[derive(clap::Args)]
pub(super) struct Flags {
    #[command(flatten)]
    pub(super) common: CommonFlags,
    /// How sessions are isolated: process, container, microvm or sidecar. This must match the pool
    #[arg(long, default_value_t = Isolation::Process)]
    pub(super) isolation: Isolation,
    /// How many sessions to run at once
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) capacity: u32,
    /// The runner's name in sessions and metrics [default: the host name] [$CLIENT_LABEL]
    #[arg(long, value_name = "LABEL")]
    client_label: Option<String>,
    /// Run only the sessions of this email address or user id [default: the owner of the first
    /// session] [$LOCK_TO_ACCOUNT]
    #[arg(long, value_name = "ACCOUNT")]
    lock_to_account: Option<String>,
    /// Also write the log to this file [$LOG_FILE]
    #[arg(long, value_name = "FILE")]
    log_file: Option<PathBuf>,
    /// Commit as Claude, with the session's owner as co-author, and have the server sign the
    /// commits [$CONFIGURE_GIT]
    #[arg(long)]
    configure_git: bool,
    /// Push a session's branch when the runner releases it [$PUSH_OUTCOME_ON_RELEASE]
    #[arg(long)]
    push_outcome_on_release: bool,
    /// What to do when a repository's settings reach outside its workspace: warn, enforce or off
    /// [default: warn] [$CONFINE_REPO_SETTINGS]
    #[arg(long, value_name = "MODE", value_parser = parse_confinement)]
    confine_repo_settings: Option<Confinement>,
    /// Whether to apply the permissions in a repository's own settings [default: true]
    /// [$TRUST_WORKSPACE]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[arg(value_parser = parse_bool)]
    trust_workspace: Option<bool>,
    /// A shell command that prints the Proxy-Authorization header for HTTPS_PROXY. It runs for
    /// each connection [$PROXY_AUTHORIZATION_COMMAND]
    #[arg(long, value_name = "COMMAND")]
    proxy_authorization_command: Option<String>,
    /// A file with the Proxy-Authorization header for HTTPS_PROXY. It is read for each connection
    /// [$PROXY_AUTHORIZATION_FILE]
    #[arg(long, value_name = "FILE")]
    proxy_authorization_file: Option<PathBuf>,
    /// Save each session's token in this folder, for debugging [$DEBUG_TOKEN_DIR]
    #[arg(long, value_name = "DIR")]
    debug_token_dir: Option<PathBuf>,
    #[command(flatten)]
    pub(super) claude: ClaudeBin,
    #[command(flatten)]
    durations: Durations,

    /// The folder for checkouts and sessions' files [default: /workspace] [$BASE_DIR]
    #[arg(long, value_name = "DIR", help_heading = "With --isolation process")]
    base_dir: Option<PathBuf>,
    /// A script that starts the agent. It must end with: exec "$CLAUDE_RUNNER_CLAUDE_BIN" "$@"
    /// [$EXEC_PATH]
    #[arg(long, value_name = "FILE", help_heading = "With --isolation process")]
    exec_path: Option<PathBuf>,
    /// Clone repositories of the host FROM from the host TO instead. Repeatable
    #[arg(long, value_name = "FROM=TO", value_parser = parse_host_rewrite)]
    #[arg(help_heading = "With --isolation process")]
    git_host_rewrite: Vec<(Host, String)>,
    /// Clone from this host over SSH. Give its name after any --git-host-rewrite. Repeatable
    #[arg(long, value_name = "HOST", help_heading = "With --isolation process")]
    git_ssh_rewrite: Vec<Host>,
    /// Send git traffic through the berth server, which adds the owner's token and applies the
    /// push rules [CLAUDE_RUNNER_USE_GIT_PROXY]
    #[arg(long, help_heading = "With --isolation process")]
    use_anthropic_git_proxy: bool,

    /// Run any user's sessions, suspend idle sessions to make room, and keep running when there is
    /// no work
    #[arg(long, help_heading = "With a sandbox")]
    pub(super) persistent: bool,
    /// Let several runners use the same --data-dir at once, so that they share its unpacked layers
    #[arg(long, help_heading = "With a sandbox")]
    pub(super) share_data_dir: bool,
    /// Exit unless the runner is in a user namespace. Some clusters ignore `hostUsers: false` in a
    /// pod
    #[arg(long, help_heading = "With a sandbox")]
    pub(super) require_user_namespace: bool,
    #[command(flatten, next_help_heading = "With a sandbox")]
    pub(super) sandboxes: Sandboxes,
    #[command(flatten)]
    pub(super) upstream: UpstreamFlags,
}

/// The settings from flags, variables and hooks. Reading them needs no server and changes nothing
/// on this host.
pub(super) struct Settings {
    pub(super) timing: Timing,
    pub(super) label: String,
    pub(super) account: Option<String>,
    pub(super) log_file: Option<PathBuf>,
    pub(super) configure_git: bool,
    pub(super) push_on_release: bool,
    pub(super) confinement: Confinement,
    pub(super) trust_workspace: bool,
    pub(super) fetch_depth: Option<u32>,
    pub(super) authorization: Option<Authorization>,
    pub(super) debug_token_dir: Option<PathBuf>,
    pub(super) base_dir: PathBuf,
    pub(super) git_relay: bool,
    pub(super) wrapper: Option<Hook>,
    pub(super) checkout: Option<Hook>,
    pub(super) post_session: Option<Hook>,
}

pub(super) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

impl Flags {
    pub(super) fn settings(&self) -> Result<Settings> {
        let is_on = |flag: bool, name: &str| {
            anyhow::Ok(flag || read_variable(name, parse_bool)? == Some(true))
        };
        let prefixed = |name: &str| format!("{PREFIX}{name}");
        let hooks = self.common.hooks_dir()?;
        let hook = |name| {
            anyhow::Ok(hooks.as_ref().map(|folder| Hook::find(folder, name)).transpose()?.flatten())
        };
        let wrapper = match flag_or_variable(self.exec_path.clone(), "EXEC_PATH")? {
            Some(path) => {
                Some(Hook::at("wrapper", std::path::absolute(path)?).context("--exec-path")?)
            }
            None => hook("command")?,
        };
        let command = flag_or_variable(
            self.proxy_authorization_command.clone(),
            "PROXY_AUTHORIZATION_COMMAND",
        )?;
        let authorization = match (
            command,
            flag_or_variable(self.proxy_authorization_file.clone(), "PROXY_AUTHORIZATION_FILE")?,
        ) {
            (Some(_), Some(_)) => fail!(
                InvalidArguments,
                "give only one of --proxy-authorization-command and --proxy-authorization-file. \
                 Their variables count too"
            ),
            (command, file) => {
                command.map(Authorization::Command).or(file.map(Authorization::File))
            }
        };
        if authorization.is_some() {
            company_proxy::proxies_from_env()?;
        }
        let depth = |text: &str| {
            if text.eq_ignore_ascii_case("full") {
                Ok(0)
            } else {
                text.parse::<u32>().map_err(|_| "write a number, or full")
            }
        };
        let base_dir = flag_or_variable(self.base_dir.clone(), "BASE_DIR")?;
        let settings = Settings {
            timing: self.durations.timing(self.persistent)?,
            label: flag_or_variable(self.client_label.clone(), "CLIENT_LABEL")?
                .unwrap_or_else(host_name),
            account: flag_or_variable(self.lock_to_account.clone(), "LOCK_TO_ACCOUNT")?,
            log_file: flag_or_variable(self.log_file.clone(), "LOG_FILE")?,
            configure_git: is_on(self.configure_git, &prefixed("CONFIGURE_GIT"))?,
            push_on_release: is_on(
                self.push_outcome_on_release,
                &prefixed("PUSH_OUTCOME_ON_RELEASE"),
            )?,
            confinement: match self.confine_repo_settings {
                Some(mode) => mode,
                None => read_variable(&prefixed("CONFINE_REPO_SETTINGS"), parse_confinement)?
                    .unwrap_or(Confinement::Warn),
            },
            trust_workspace: match self.trust_workspace {
                Some(trust) => trust,
                None => read_variable(&prefixed("TRUST_WORKSPACE"), parse_bool)?.unwrap_or(true),
            },
            fetch_depth: read_variable("CLAUDE_RUNNER_FETCH_DEPTH", depth)?
                .filter(|depth| *depth > 0),
            authorization,
            debug_token_dir: flag_or_variable(self.debug_token_dir.clone(), "DEBUG_TOKEN_DIR")?,
            base_dir: base_dir.clone().unwrap_or("/workspace".into()),
            git_relay: is_on(self.use_anthropic_git_proxy, "CLAUDE_RUNNER_USE_GIT_PROXY")?,
            wrapper,
            checkout: hook("checkout")?,
            post_session: hook("post-session")?,
        };
        let waits_for_more = self.isolation == Isolation::Sidecar
            && settings.timing.drain_grace.is_some_and(|grace| !grace.is_zero());
        require!(
            !waits_for_more,
            InvalidArguments,
            "--drain-grace-sec cannot be used with --isolation sidecar, because a sidecar pod \
             runs only one session"
        );
        self.check_isolation(&settings, base_dir.is_some())?;
        Ok(settings)
    }

    /// Refuses a setting that this isolation would ignore.
    fn check_isolation(&self, settings: &Settings, has_base_dir: bool) -> Result<()> {
        let has_rewrites = !self.git_host_rewrite.is_empty() || !self.git_ssh_rewrite.is_empty();
        let process = &[Isolation::Process][..];
        let local_sandboxes = &[Isolation::Container, Isolation::Microvm][..];
        let sandboxes = &[Isolation::Container, Isolation::Microvm, Isolation::Sidecar][..];
        let not_sidecar = &[Isolation::Process, Isolation::Container, Isolation::Microvm][..];
        // Whether it is given, the isolations that support it, its name, and advice.
        let rules = [
            (
                settings.wrapper.is_some(),
                process,
                "a wrapper or a command hook",
                "With a sandbox, use the environment's start script instead",
            ),
            (
                settings.checkout.is_some(),
                process,
                "a checkout hook",
                "With a sandbox, git runs only inside it",
            ),
            (has_base_dir, process, "--base-dir", "With a sandbox, use --data-dir instead"),
            (has_rewrites, process, "a git rewrite", "With a sandbox, use --add-host instead"),
            (
                settings.git_relay,
                process,
                "--use-anthropic-git-proxy",
                "A sandbox's proxy already does the same",
            ),
            (
                self.persistent,
                local_sandboxes,
                "--persistent",
                "Users can share a runner only if each session has its own sandbox",
            ),
            (
                self.share_data_dir,
                local_sandboxes,
                "--share-data-dir",
                "Other isolations do not unpack layers",
            ),
            (
                self.upstream.is_set(),
                sandboxes,
                "--allow-private or --add-host",
                "The isolation process has no proxy",
            ),
            (
                self.capacity > 1,
                not_sidecar,
                "a --capacity above 1",
                "A sidecar pod has only one container for an agent",
            ),
            (
                settings.authorization.is_some(),
                not_sidecar,
                "proxy authorization",
                "In a sidecar pod, the agent could use its listener to bypass the proxy",
            ),
        ];
        match rules
            .into_iter()
            .find(|(is_given, needs, ..)| *is_given && !needs.contains(&self.isolation))
        {
            Some((_, needs, what, advice)) => {
                fail!(
                    InvalidArguments,
                    "{what} needs --isolation {}. {advice}",
                    crate::output::join(needs, " or ")
                )
            }
            None => self.sandboxes.check(self.isolation),
        }
    }

    /// Reads the host's Claude Code configuration. It may contain secrets, so a sandbox gets it
    /// only if the operator names its folder.
    pub(super) fn host_config(&self) -> Result<HostConfig> {
        let named = variable(&format!("{PREFIX}HOST_CONFIG_DIR")).map(PathBuf::from);
        if let Some(folder) = &named {
            require!(
                folder.is_dir(),
                InvalidArguments,
                "{PREFIX}HOST_CONFIG_DIR is {}, which is not a folder",
                folder.display()
            );
        }
        let home = std::env::home_dir().filter(|_| self.isolation == Isolation::Process);
        Ok(match (named, home) {
            (Some(folder), _) => HostConfig::capture(&folder, &folder.join(".claude.json"))?,
            (None, Some(home)) => {
                HostConfig::capture(&home.join(".claude"), &home.join(".claude.json"))?
            }
            (None, None) => HostConfig::default(),
        })
    }

    pub(super) fn processes(&self, settings: &Settings) -> Result<Processes> {
        Ok(Processes {
            base: BaseDir::open(&settings.base_dir)?,
            launcher: std::env::current_exe()?.to_string_lossy().into_owned(),
            wrapper: settings.wrapper.clone(),
            checkout_hook: settings.checkout.clone(),
            skip_git_verify: read_variable("CLAUDE_RUNNER_SKIP_GIT_VERIFY", parse_bool)?
                == Some(true),
            host_rewrites: self.git_host_rewrite.clone(),
            ssh_hosts: self.git_ssh_rewrite.iter().map(Host::to_string).collect(),
            git_relay: settings.git_relay,
            pins_proxy: settings.authorization.is_some(),
        })
    }
}

impl Settings {
    /// Checks that the host's git is new enough for these settings, and returns its version.
    pub(super) fn check_git(&self) -> Result<String> {
        let (needed, what) = match self {
            Self { configure_git: true, .. } => (34, "--configure-git"),
            Self { git_relay: true, .. } => (32, "--use-anthropic-git-proxy"),
            _ => (29, "a runner"),
        };
        let version_text = std::process::Command::new("git")
            .arg("--version")
            .output()
            .map_err(|error| failure!(GitFailed, "cannot run git: {error}. Install git"))?;
        let version_text = String::from_utf8_lossy(&version_text.stdout).trim().to_owned();
        let version: Vec<u32> =
            version_text.split([' ', '.']).filter_map(|part| part.parse().ok()).take(2).collect();
        require!(
            version >= vec![2, needed],
            GitFailed,
            "{what} needs git 2.{needed} or later, but this host has {version_text}. Upgrade git"
        );
        Ok(version_text)
    }
}
