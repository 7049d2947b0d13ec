//! A runner's flags, and the configuration that they make.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail, ensure};
use berth_protocol::Host;
use berth_protocol::pool::Isolation;
use berth_runner::{BaseDir, Confinement, HostConfig, Processes, Timing};
use berth_worker::Hook;

use super::durations::Durations;
use super::shared::{PREFIX, Shared, or_variable, read_variable, switch, variable};
use crate::host::company_proxy::{self, Authorization};
use crate::host::process::{ClaudeBin, Reach};
use crate::host::sandboxes::Sandboxes;

pub(super) const VARIABLES_HELP: &str = "[$NAME] is the variable SELF_HOSTED_RUNNER_NAME, which a flag overrides. Those that \
    end in _MS are in milliseconds. docs/migrating.md lists the settings that have only a variable.";

fn confinement(text: &str) -> Result<Confinement, &'static str> {
    match text.to_lowercase().as_str() {
        "off" => Ok(Confinement::Off),
        "warn" => Ok(Confinement::Warn),
        "enforce" => Ok(Confinement::Enforce),
        _ => Err("write warn, enforce or off"),
    }
}

fn host_rewrite(text: &str) -> Result<(Host, String), String> {
    let (from, to) =
        text.split_once('=').ok_or("write two host names, such as git.example.com=git.internal")?;
    let (host, port) = Host::parse_authority(to.trim()).map_err(|error| error.to_string())?;
    let to = port.map_or(host.to_string(), |port| format!("{host}:{port}"));
    Ok((from.trim().parse().map_err(|error| format!("{error}"))?, to))
}

#[derive(clap::Args)]
pub(super) struct Flags {
    #[command(flatten)]
    pub(super) shared: Shared,
    /// process, container, microvm or sidecar. It must be the pool's
    #[arg(long, default_value_t = Isolation::Process)]
    pub(super) isolation: Isolation,
    /// How many sessions it runs at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) capacity: u32,
    /// What sessions and metrics call it [default: the host's name] [$CLIENT_LABEL]
    #[arg(long, value_name = "LABEL")]
    client_label: Option<String>,
    /// Take only the sessions of this address or user id [default: the first session's owner]
    /// [$LOCK_TO_ACCOUNT]
    #[arg(long, value_name = "ACCOUNT")]
    lock_to_account: Option<String>,
    /// Write the log to this file too [$LOG_FILE]
    #[arg(long, value_name = "FILE")]
    log_file: Option<PathBuf>,
    /// Commit as Claude, credit the session's owner, and have the server sign [$CONFIGURE_GIT]
    #[arg(long)]
    configure_git: bool,
    /// Push a session's branch when the runner releases it [$PUSH_OUTCOME_ON_RELEASE]
    #[arg(long)]
    push_outcome_on_release: bool,
    /// warn, enforce or off, for a repository whose settings reach beyond its workspace [default:
    /// warn] [$CONFINE_REPO_SETTINGS]
    #[arg(long, value_name = "MODE", value_parser = confinement)]
    confine_repo_settings: Option<Confinement>,
    /// Whether a repository's own permissions count [default: true] [$TRUST_WORKSPACE]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = switch)]
    trust_workspace: Option<bool>,
    /// A shell command that prints the Proxy-Authorization of each connection to HTTPS_PROXY
    /// [$PROXY_AUTHORIZATION_COMMAND]
    #[arg(long, value_name = "COMMAND")]
    proxy_authorization_command: Option<String>,
    /// A file that holds it, and is read for each connection [$PROXY_AUTHORIZATION_FILE]
    #[arg(long, value_name = "FILE")]
    proxy_authorization_file: Option<PathBuf>,
    /// Save each session's token in this folder, for debugging [$DEBUG_TOKEN_DIR]
    #[arg(long, value_name = "DIR")]
    debug_token_dir: Option<PathBuf>,
    #[command(flatten)]
    pub(super) claude: ClaudeBin,
    #[command(flatten)]
    durations: Durations,

    /// Where checkouts and sessions' folders are [default: /workspace] [$BASE_DIR]
    #[arg(long, value_name = "DIR", help_heading = "With --isolation process")]
    base_dir: Option<PathBuf>,
    /// A wrapper that ends with: exec "$CLAUDE_RUNNER_CLAUDE_BIN" "$@" [$EXEC_PATH]
    #[arg(long, value_name = "FILE", help_heading = "With --isolation process")]
    exec_path: Option<PathBuf>,
    /// Clone from another host name. Repeatable
    #[arg(long, value_name = "FROM=TO", value_parser = host_rewrite, help_heading = "With --isolation process")]
    git_host_rewrite: Vec<(Host, String)>,
    /// Clone from this host, as rewritten, over SSH. Repeatable
    #[arg(long, value_name = "HOST", help_heading = "With --isolation process")]
    git_ssh_rewrite: Vec<Host>,
    /// Send git through the berth server, with the owner's token and the push rules
    /// [CLAUDE_RUNNER_USE_GIT_PROXY]
    #[arg(long, help_heading = "With --isolation process")]
    use_anthropic_git_proxy: bool,

    /// Serve any owner, suspend idle sessions to make room, and never exit for want of work
    #[arg(long, help_heading = "With a sandbox")]
    pub(super) persistent: bool,
    /// Let several runners use --data-dir at once, and so share its unpacked layers
    #[arg(long, help_heading = "With a sandbox")]
    pub(super) share_data_dir: bool,
    /// Exit unless the runner is in a user namespace. Some clusters ignore a pod's hostUsers:
    /// false
    #[arg(long, help_heading = "With a sandbox")]
    pub(super) require_user_namespace: bool,
    #[command(flatten, next_help_heading = "With a sandbox")]
    pub(super) sandboxes: Sandboxes,
    #[command(flatten)]
    pub(super) reach: Reach,
}

/// All that can be worked out with no server, and with no change to this host.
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
        let is_on =
            |flag: bool, name: &str| anyhow::Ok(flag || read_variable(name, switch)? == Some(true));
        let own = |name: &str| format!("{PREFIX}{name}");
        let hooks = self.shared.hooks_dir()?;
        let hook = |name| {
            anyhow::Ok(hooks.as_ref().map(|folder| Hook::find(folder, name)).transpose()?.flatten())
        };
        let wrapper = match or_variable(self.exec_path.clone(), "EXEC_PATH")? {
            Some(path) => {
                Some(Hook::at("wrapper", std::path::absolute(path)?).context("--exec-path")?)
            }
            None => hook("command")?,
        };
        let command =
            or_variable(self.proxy_authorization_command.clone(), "PROXY_AUTHORIZATION_COMMAND")?;
        let authorization = match (
            command,
            or_variable(self.proxy_authorization_file.clone(), "PROXY_AUTHORIZATION_FILE")?,
        ) {
            (Some(_), Some(_)) => bail!(
                "give only one of --proxy-authorization-command and --proxy-authorization-file, as flag or variable"
            ),
            (command, file) => {
                command.map(Authorization::Command).or(file.map(Authorization::File))
            }
        };
        authorization.as_ref().map(|_| company_proxy::named()).transpose()?;
        let depth = |text: &str| {
            if text.eq_ignore_ascii_case("full") {
                Ok(0)
            } else {
                text.parse::<u32>().map_err(|_| "write a number, or full")
            }
        };
        let base_dir = or_variable(self.base_dir.clone(), "BASE_DIR")?;
        let settings = Settings {
            timing: self.durations.timing(self.persistent)?,
            label: or_variable(self.client_label.clone(), "CLIENT_LABEL")?
                .unwrap_or_else(host_name),
            account: or_variable(self.lock_to_account.clone(), "LOCK_TO_ACCOUNT")?,
            log_file: or_variable(self.log_file.clone(), "LOG_FILE")?,
            configure_git: is_on(self.configure_git, &own("CONFIGURE_GIT"))?,
            push_on_release: is_on(self.push_outcome_on_release, &own("PUSH_OUTCOME_ON_RELEASE"))?,
            confinement: match self.confine_repo_settings {
                Some(mode) => mode,
                None => read_variable(&own("CONFINE_REPO_SETTINGS"), confinement)?
                    .unwrap_or(Confinement::Warn),
            },
            trust_workspace: match self.trust_workspace {
                Some(trust) => trust,
                None => read_variable(&own("TRUST_WORKSPACE"), switch)?.unwrap_or(true),
            },
            fetch_depth: read_variable("CLAUDE_RUNNER_FETCH_DEPTH", depth)?
                .filter(|depth| *depth > 0),
            authorization,
            debug_token_dir: or_variable(self.debug_token_dir.clone(), "DEBUG_TOKEN_DIR")?,
            base_dir: base_dir.clone().unwrap_or("/workspace".into()),
            git_relay: is_on(self.use_anthropic_git_proxy, "CLAUDE_RUNNER_USE_GIT_PROXY")?,
            wrapper,
            checkout: hook("checkout")?,
            post_session: hook("post-session")?,
        };
        let takes_more = self.isolation == Isolation::Sidecar
            && settings.timing.drain_grace.is_some_and(|grace| !grace.is_zero());
        ensure!(!takes_more, "a sidecar pod serves one session, so it takes no --drain-grace-sec");
        self.check_isolation(&settings, base_dir.is_some()).map(|()| settings)
    }

    fn check_isolation(&self, settings: &Settings, has_base_dir: bool) -> Result<()> {
        let has_rewrites = !self.git_host_rewrite.is_empty() || !self.git_ssh_rewrite.is_empty();
        let (process, own_sandboxes) =
            (&[Isolation::Process][..], &[Isolation::Container, Isolation::Microvm][..]);
        let (sandboxes, beside) = (
            &[Isolation::Container, Isolation::Microvm, Isolation::Sidecar][..],
            &[Isolation::Process, Isolation::Container, Isolation::Microvm][..],
        );
        let misfits = [
            (
                settings.wrapper.is_some(),
                process,
                "a wrapper or a command hook",
                "A sandbox's environment has a start script",
            ),
            (
                settings.checkout.is_some(),
                process,
                "a checkout hook",
                "git runs only inside a sandbox",
            ),
            (has_base_dir, process, "--base-dir", "Sandboxes are kept in --data-dir"),
            (has_rewrites, process, "a git rewrite", "A sandbox's proxy takes --add-host"),
            (
                settings.git_relay,
                process,
                "--use-anthropic-git-proxy",
                "A sandbox's own proxy does the same",
            ),
            (
                self.persistent,
                own_sandboxes,
                "--persistent",
                "Without a sandbox each, owners must not share a runner",
            ),
            (self.share_data_dir, own_sandboxes, "--share-data-dir", "Only these unpack layers"),
            (
                self.reach.is_set(),
                sandboxes,
                "--allow-private or --add-host",
                "A process has no proxy",
            ),
            (
                self.capacity > 1,
                beside,
                "a --capacity above 1",
                "A pod has one container for an agent",
            ),
            (
                settings.authorization.is_some(),
                beside,
                "proxy authorization",
                "Its listener would be the agent's way round the proxy",
            ),
        ];
        match misfits
            .into_iter()
            .find(|(is_given, needs, ..)| *is_given && !needs.contains(&self.isolation))
        {
            Some((_, needs, what, why)) => {
                bail!("{what} needs --isolation {}. {why}", crate::output::list(needs, " or "))
            }
            None => self.sandboxes.check(self.isolation),
        }
    }

    /// A sandbox gets the operator's configuration only if its folder is named, because that may
    /// hold secrets.
    pub(super) fn host_config(&self) -> Result<HostConfig> {
        let named = variable(&format!("{PREFIX}HOST_CONFIG_DIR")).map(PathBuf::from);
        if let Some(folder) = &named {
            ensure!(
                folder.is_dir(),
                "{PREFIX}HOST_CONFIG_DIR names {}, which is no folder",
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
            skip_git_verify: read_variable("CLAUDE_RUNNER_SKIP_GIT_VERIFY", switch)? == Some(true),
            host_rewrites: self.git_host_rewrite.clone(),
            ssh_hosts: self.git_ssh_rewrite.iter().map(Host::to_string).collect(),
            git_relay: settings.git_relay,
            pins_proxy: settings.authorization.is_some(),
        })
    }
}

impl Settings {
    /// For sessions on the host. Returns what git says of itself.
    pub(super) fn check_git(&self) -> Result<String> {
        let (needed, what) = match self {
            Self { configure_git: true, .. } => (34, "--configure-git"),
            Self { git_relay: true, .. } => (32, "--use-anthropic-git-proxy"),
            _ => (29, "a runner"),
        };
        let said = std::process::Command::new("git")
            .arg("--version")
            .output()
            .context("cannot run git. Install it")?;
        let said = String::from_utf8_lossy(&said.stdout).trim().to_owned();
        let version: Vec<u32> =
            said.split([' ', '.']).filter_map(|part| part.parse().ok()).take(2).collect();
        ensure!(
            version >= vec![2, needed],
            "{what} needs git 2.{needed} or later, and this is {said}"
        );
        Ok(said)
    }
}
