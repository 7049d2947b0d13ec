//! The model and the permission mode that Claude Code runs with, and how to change them.

use berth_protocol::session::AgentSettings;
use serde_json::{Value, json};

/// Claude Code allows this mode only in a process that was started with it.
const BYPASS: &str = "bypassPermissions";

#[derive(Debug, Default)]
pub(super) struct Settings {
    model: Option<String>,
    mode: Option<String>,
}

/// What it takes to give a running Claude Code other settings.
#[derive(Debug, PartialEq)]
pub(super) enum Switch {
    /// These control requests, if any. Its background jobs go on.
    Requests(Vec<Value>),
    Restart,
}

/// `manual` is another name for `default`.
fn canonical(mode: &str) -> &str {
    if mode == "manual" { "default" } else { mode }
}

impl Settings {
    pub(super) fn new(model: Option<String>, mode: Option<String>) -> Self {
        Self { model, mode }
    }

    fn mode(&self) -> &str {
        self.mode.as_deref().unwrap_or("default")
    }

    pub(super) fn arguments(&self) -> Vec<String> {
        let model = self.model.iter().map(|model| format!("--model={model}"));
        [format!("--permission-mode={}", self.mode())].into_iter().chain(model).collect()
    }

    pub(super) fn switch_to(&mut self, wanted: AgentSettings) -> Switch {
        let (mut requests, mut needs_restart) = (Vec::new(), false);
        if let Some(model) = wanted.model.filter(|model| Some(model) != self.model.as_ref()) {
            requests.push(json!({"subtype": "set_model", "model": model}));
            self.model = Some(model);
        }
        if let Some(mode) = wanted.permission_mode {
            let earlier = self.mode().to_owned();
            if self.set_mode(&mode) {
                // Leaving it restarts too, so that approving a plan cannot return to it.
                needs_restart = earlier == BYPASS || mode == BYPASS;
                requests.push(json!({"subtype": "set_permission_mode", "mode": canonical(&mode)}));
            }
        }
        if needs_restart { Switch::Restart } else { Switch::Requests(requests) }
    }

    /// Returns whether that is another mode. What cannot be the name of one is ignored.
    pub(super) fn set_mode(&mut self, mode: &str) -> bool {
        let is_name =
            (1..=40).contains(&mode.len()) && mode.bytes().all(|byte| byte.is_ascii_alphabetic());
        let is_new = is_name && canonical(mode) != canonical(self.mode());
        if is_new {
            self.mode = Some(mode.to_owned());
        }
        is_new
    }
}

/// Claude Code's arguments, apart from the settings.
pub(super) struct Arguments {
    others: Vec<String>,
    /// Where the settings go, unless an operator's wrapper has removed them.
    position: Option<usize>,
}

impl Arguments {
    pub(super) fn new(mut all: Vec<String>, settings: &Settings) -> Self {
        let ours = settings.arguments();
        let position = all.windows(ours.len()).position(|window| window == ours);
        if let Some(at) = position {
            all.drain(at..at + ours.len());
        }
        Self { others: all, position }
    }

    /// Whether a wrapper has a say in the settings. A control request would overrule it.
    pub(super) fn are_overridden(&self) -> bool {
        let flags = ["--permission-mode", "--model", "--dangerously-skip-permissions"];
        let is_setting = |argument: &String| flags.iter().any(|flag| argument.starts_with(flag));
        self.position.is_none() || self.others.iter().any(is_setting)
    }

    pub(super) fn with(&self, settings: &Settings) -> Vec<String> {
        let Some(at) = self.position else { return self.others.clone() };
        [&self.others[..at], &settings.arguments(), &self.others[at..]].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mode(mode: &str) -> AgentSettings {
        AgentSettings { model: None, permission_mode: Some(mode.into()) }
    }

    #[test]
    fn only_a_change_is_sent_and_bypassing_takes_a_restart() {
        let mut settings = Settings::default();
        assert_eq!(settings.switch_to(mode("manual")), Switch::Requests(Vec::new()));
        let request = json!({"subtype": "set_permission_mode", "mode": "plan"});
        assert_eq!(settings.switch_to(mode("plan")), Switch::Requests(vec![request]));
        assert_eq!(settings.switch_to(mode(BYPASS)), Switch::Restart);
        assert_eq!(settings.switch_to(mode("plan")), Switch::Restart);
    }

    #[test]
    fn a_wrappers_flag_stays_last() {
        let mut settings = Settings::default();
        let given = ["-p", "--permission-mode=default", "--model=theirs"].map(String::from);
        assert!(!Arguments::new(given[..2].into(), &settings).are_overridden());
        let arguments = Arguments::new(given.into(), &settings);
        settings.switch_to(AgentSettings { model: Some("mine".into()), ..mode("plan") });
        assert!(arguments.are_overridden());
        assert_eq!(
            arguments.with(&settings),
            ["-p", "--permission-mode=plan", "--model=mine", "--model=theirs"]
        );
    }
}
