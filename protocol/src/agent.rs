//! Where agents' programs come from: their makers' packages, owners' definitions, and the copies
//! that berth has installed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::environment::{AgentKind, clean_script};
use crate::image::{ImageContent, Layer};
use crate::model::Provider;
use crate::{AtField, Digest, Invalid, PoolId, limits};

/// Where a sandbox has its installed agent, read-only. An install script writes to the same path.
pub const AGENT_DIR: &str = "/.berth-agent";

const MAX_COMMAND_BYTES: usize = 16 << 10;

/// The npm package in which an agent's makers publish it.
#[derive(Clone, Copy, Debug)]
pub struct Package {
    pub name: &'static str,
    /// The version that berth's tests run. `scripts/fixtures.sh` has it too.
    pub tested_version: &'static str,
    /// The program in the package, and the arguments with which it speaks its protocol.
    pub command: &'static [&'static str],
}

impl Package {
    /// `None` for the shell and for a custom agent.
    pub fn of(agent: AgentKind) -> Option<Self> {
        let (name, tested_version, command): (_, _, &[_]) = match agent {
            AgentKind::Claude => ("@anthropic-ai/claude-code", "2.1.358", &["claude"]),
            AgentKind::Codex => ("@agentclientprotocol/codex-acp", "2.13.0", &["codex-acp"]),
            AgentKind::Gemini => ("@google/gemini-cli", "0.72.0", &["gemini", "--acp"]),
            AgentKind::OpenCode => ("opencode-ai", "1.19.5", &["opencode", "acp"]),
            AgentKind::Shell | AgentKind::Custom(_) => return None,
        };
        Some(Self { name, tested_version, command })
    }
}

/// Returns an exact version of a package. A range or a tag would mean different things on
/// different days, and npm reads other text as a path or a URL.
pub fn check_version(text: &str) -> Result<String, Invalid> {
    let version = text.trim().trim_start_matches('v');
    let (numbers, label) = version.split_once('-').unwrap_or((version, "0"));
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let is_exact = numbers.split('.').map(is_number).eq([true; 3])
        && (1..=64).contains(&label.len())
        && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
    if is_exact && numbers.len() <= 32 {
        return Ok(version.into());
    }
    Err(Invalid::new(format!(
        "{text:.80} is not an exact version, such as 1.2.3. To see the latest: npm view PACKAGE \
         version"
    )))
}

keywords!(
    /// A CPU architecture, as `uname -m` names it.
    Architecture, "an architecture" {
    X86 = "x86_64",
    Arm = "aarch64",
});

impl Architecture {
    /// That of this program.
    pub fn current() -> Result<Self, Invalid> {
        std::env::consts::ARCH.parse()
    }
}

/// An agent that an owner has added. It speaks the Agent Client Protocol on stdin and stdout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CustomAgent {
    /// The program and its arguments. The program is looked for in what the script installed, and
    /// then in the session's `PATH`.
    pub command: Vec<String>,
    /// A bash script that installs it in `$BERTH_AGENT_DIR`. Without one, the image must have it.
    pub install_script: Option<String>,
    /// The provider whose model it uses.
    pub provider: Option<Provider>,
}

impl CustomAgent {
    /// Validates the definition, and cleans its script.
    pub fn checked(self) -> Result<Self, Invalid> {
        let bytes = self.command.iter().map(|word| word.len() + 1).sum();
        limits::check_size("the command", bytes, MAX_COMMAND_BYTES).at("command")?;
        let program = self.program();
        if program.is_empty()
            || program.starts_with('-')
            || self.command.iter().any(|word| word.contains('\0'))
        {
            let message = "the command must start with a program, and have no NUL character";
            return Err(Invalid::new(message).at("command"));
        } else if program.contains(char::is_whitespace) && !program.starts_with('/') {
            return Err(Invalid::new(format!(
                "{program:?} is one word, so it would be the name of the program. Give the program \
                 and each argument as a word of its own"
            ))
            .at("command"));
        }
        let script = clean_script("the install script", self.install_script);
        Ok(Self { install_script: script.at("install_script")?, ..self })
    }

    pub fn program(&self) -> &str {
        self.command.first().map_or("", String::as_str)
    }

    /// Stands for all that decides what its install has. `None` if it has nothing to install.
    pub fn version(&self) -> Option<String> {
        let inputs = format!("{}\0{}", self.program(), self.install_script.as_ref()?);
        Some(format!("script-{:.16}", Digest::of(inputs).hex()))
    }
}

/// An agent that sessions can run.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Agent {
    pub name: AgentKind,
    /// Its makers' npm package, if berth knows it.
    pub package: Option<String>,
    /// The version that sessions use. For a custom agent, it stands for the install script.
    pub version: Option<String>,
    /// Whether an owner chose the version. Otherwise an upgrade of berth may change it.
    pub pinned: bool,
    /// The version that this release of berth was tested with.
    pub tested_version: Option<String>,
    /// Its definition, if an owner added it.
    pub custom: Option<CustomAgent>,
    /// The copies that berth has stored.
    pub installs: Vec<InstalledAgent>,
}

/// A stored copy of an agent.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct InstalledAgent {
    pub version: String,
    pub architecture: Architecture,
    /// The pool whose runner installed it. Only that pool uses it. Absent if every pool does.
    pub pool_id: Option<PoolId>,
    pub layer: Layer,
    pub created_at: Timestamp,
}

/// A request to install an agent ahead of its first use.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AgentInstall {
    /// The version to pin, once it is installed. The default is the one that sessions use.
    pub version: Option<String>,
    /// The name or id of the pool that installs it. The default is the built-in pool.
    pub pool: Option<String>,
    /// Whether to install it even if a copy is stored.
    #[serde(default)]
    pub force: bool,
}

/// A copy of an agent that was installed elsewhere, and uploaded.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AgentImport {
    /// The version that it is, which becomes pinned. The default is the one that sessions use.
    pub version: Option<String>,
    pub architecture: Architecture,
    /// Has the folder `bin`, with the agent's program.
    pub layer: Layer,
}

/// A runner's request for its session's agent.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct AgentQuery {
    pub architecture: Architecture,
    /// Whether the runner asks for the right to install it, if it is missing.
    pub claim: bool,
    /// Whether the server should delay its response while another session installs it.
    pub wait: bool,
}

/// The response to a runner that needs an agent.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AgentGrant {
    pub version: String,
    /// Whether an owner chose the version.
    pub pinned: bool,
    pub state: AgentState,
}

/// Whether a runner can have a stored copy of an agent.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "grant", rename_all = "snake_case")]
pub enum AgentState {
    /// It is stored.
    Ready { layer: Layer },
    /// It is not stored, and this runner did not ask to install it, or another is doing so.
    Missing,
    /// This runner must install it.
    Install {
        /// The image `default`, if there is one.
        image: Option<ImageContent>,
        /// A copy of an earlier version, for if the install fails.
        fallback: Option<InstalledAgent>,
    },
}

/// How an install that a runner was granted has ended.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AgentOutcome {
    pub version: String,
    pub architecture: Architecture,
    /// Absent if it failed.
    pub layer: Option<Layer>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_exact_and_never_a_range_a_tag_or_a_url() {
        assert_eq!(check_version(" v1.20.3 ").unwrap(), "1.20.3");
        assert_eq!(check_version("0.73.0-preview.1").unwrap(), "0.73.0-preview.1");
        for bad in
            ["", "latest", "1.2", "^1.2.3", "1.2.x", "1.2.3.4", "1.2.3-", "1.2.3-a/b", "../a"]
        {
            assert!(check_version(bad).is_err(), "{bad}");
        }
        for package in AgentKind::BUILT_IN.into_iter().filter_map(Package::of) {
            assert_eq!(check_version(package.tested_version).unwrap(), package.tested_version);
        }
    }

    #[test]
    fn the_tests_run_the_versions_that_are_called_tested() {
        let fixtures = include_str!("../../scripts/fixtures.sh");
        for agent in AgentKind::BUILT_IN {
            let Some(Package { name, tested_version, .. }) = Package::of(agent) else { continue };
            let expected = match agent {
                AgentKind::Claude => format!("CLAUDE_CODE_VERSION={tested_version}\n"),
                _ => format!("{name}@{tested_version}\""),
            };
            assert!(fixtures.contains(&expected), "{expected}");
        }
    }

    #[test]
    fn only_the_program_and_the_script_decide_a_custom_agents_version() {
        let agent = |command: &[&str], script: &str| {
            let command = command.iter().map(|word| word.to_string()).collect();
            CustomAgent { command, install_script: Some(script.into()), provider: None }.checked()
        };
        let version = |command, script| agent(command, script).unwrap().version();
        assert_eq!(version(&["a"], "x\n"), version(&["a", "--acp"], "\u{feff}x\r\n"));
        assert_ne!(version(&["a"], "x\n"), version(&["a"], "y\n"));
        assert_eq!(version(&["a"], " \n"), None);
        for bad in [&[][..], &[""], &["--acp"], &["a --acp"], &["a", "\0"]] {
            assert_eq!(agent(bad, "x").unwrap_err().field(), Some("command"), "{bad:?}");
        }
    }
}
