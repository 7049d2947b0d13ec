//! Which agent a session runs, and what each agent can do.

use std::fmt;
use std::str::FromStr;

use crate::Invalid;

/// The program that answers a session's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AgentKind {
    Claude,
    Codex,
    Gemini,
    OpenCode,
    /// Runs each message as a bash script.
    Shell,
    /// One that was added with `berth agent add`. It speaks the Agent Client Protocol.
    Custom(AgentName),
}

/// How the runner talks to an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    /// Claude Code's own stream of JSON lines.
    Claude,
    /// The Agent Client Protocol.
    Acp,
    Shell,
}

/// The permission modes, as Claude Code spells them. `manual` is another name for `default`.
pub const PERMISSION_MODES: [&str; 7] =
    ["default", "manual", "acceptEdits", "plan", "auto", "dontAsk", "bypassPermissions"];

impl AgentKind {
    /// The agents that need no `berth agent add`.
    pub const BUILT_IN: [Self; 5] =
        [Self::Claude, Self::Codex, Self::Gemini, Self::OpenCode, Self::Shell];

    /// Its name in JSON and on the command line.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::OpenCode => "opencode",
            Self::Shell => "shell",
            Self::Custom(name) => name.as_str(),
        }
    }

    /// What its makers call it.
    pub fn title(&self) -> &str {
        match self {
            Self::Claude => "Claude Code",
            Self::Codex => "Codex",
            Self::Gemini => "Gemini CLI",
            Self::OpenCode => "OpenCode",
            Self::Shell => "The shell",
            Self::Custom(name) => name.as_str(),
        }
    }

    pub fn driver(self) -> Driver {
        match self {
            Self::Claude => Driver::Claude,
            Self::Codex | Self::Gemini | Self::OpenCode | Self::Custom(_) => Driver::Acp,
            Self::Shell => Driver::Shell,
        }
    }

    /// Whether a model answers. Such an agent needs a model key, spends money, and has a
    /// conversation.
    pub fn has_model(self) -> bool {
        match self.driver() {
            Driver::Claude | Driver::Acp => true,
            Driver::Shell => false,
        }
    }

    /// Whether it takes a list of tools that never ask.
    pub fn takes_allowed_tools(self) -> bool {
        match self.driver() {
            Driver::Claude => true,
            Driver::Acp | Driver::Shell => false,
        }
    }

    /// The permission modes that it has. Only a running custom agent can say whether it has `plan`.
    pub fn permission_modes(self) -> &'static [&'static str] {
        match self.driver() {
            Driver::Claude => &PERMISSION_MODES,
            Driver::Acp => {
                &["default", "manual", "acceptEdits", "plan", "dontAsk", "bypassPermissions"]
            }
            Driver::Shell => &[],
        }
    }
}

impl fmt::Display for AgentKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for AgentKind {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let word = text.trim().to_ascii_lowercase();
        let built_in = Self::BUILT_IN.into_iter().find(|kind| kind.as_str() == word);
        built_in.or_else(|| AgentName::new(&word).map(Self::Custom)).ok_or_else(|| {
            Invalid::new(format!(
                "{text:?} is not an agent: use claude, codex, gemini, opencode, shell, or the name \
                 of one that was added. A name has up to {MAX_NAME_BYTES} letters, digits, - and \
                 _, and starts with a letter"
            ))
        })
    }
}

impl_serde_as_string!(AgentKind);

const MAX_NAME_BYTES: usize = 32;

/// The name of a custom agent. It is safe in a path and in a URL, and is never the name of a
/// built-in agent. To get one, parse an [`AgentKind`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct AgentName {
    bytes: [u8; MAX_NAME_BYTES],
    length: u8,
}

impl AgentName {
    fn new(word: &str) -> Option<Self> {
        let is_plain = word.starts_with(|c: char| c.is_ascii_lowercase())
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let mut bytes = [0; MAX_NAME_BYTES];
        bytes.get_mut(..word.len())?.copy_from_slice(word.as_bytes());
        is_plain.then_some(Self { bytes, length: word.len() as u8 })
    }

    pub fn as_str(&self) -> &str {
        std::str::from_utf8(&self.bytes[..self.length.into()]).unwrap_or_default()
    }
}

impl fmt::Debug for AgentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

impl fmt::Display for AgentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_a_built_in_agent_or_else_a_custom_one() {
        for kind in AgentKind::BUILT_IN {
            assert_eq!(format!(" {} ", kind.as_str().to_uppercase()).parse(), Ok(kind));
        }
        let custom: AgentKind = serde_json::from_str(r#""My-Agent_2""#).unwrap();
        assert_eq!(custom.driver(), Driver::Acp);
        assert_eq!(serde_json::to_string(&custom).unwrap(), r#""my-agent_2""#);
        for bad in ["", "../x", "a/b", "2a", "-a", "a b", "é", &"a".repeat(33)] {
            assert!(bad.parse::<AgentKind>().is_err(), "{bad}");
        }
    }
}
