//! Checks a model, a permission mode and allowed tools against what the session's agent can do.

use berth_protocol::agent_kind::{AgentKind, Driver, PERMISSION_MODES};
use berth_protocol::session::{AgentSettings, NewSession};
use berth_protocol::{AtField, ErrorCode, Invalid};

/// The model that the agent chooses by itself.
const DEFAULT_MODEL: &str = "default";

fn unsupported(message: String) -> Invalid {
    Invalid::new(message).with_code(ErrorCode::AgentUnsupported)
}

/// Returns the request's settings, as a plan stores them.
pub(crate) fn for_new_session(
    agent: AgentKind,
    request: &NewSession,
) -> Result<AgentSettings, Invalid> {
    let NewSession { model, permission_mode, allowed_tools, .. } = request;
    let settings = AgentSettings { model: model.clone(), permission_mode: permission_mode.clone() };
    let asks_nothing = settings.is_empty() && allowed_tools.is_empty();
    if !agent.has_model() && !asks_nothing {
        let message = "the shell agent takes no model, permission mode or allowed tools";
        return Err(Invalid::new(message).at("agent"));
    } else if !allowed_tools.is_empty() && !agent.takes_allowed_tools() {
        return Err(unsupported(format!(
            "{} takes no list of allowed tools. Leave it out, or allow every tool with \
             --permission-mode bypassPermissions",
            agent.title()
        ))
        .at("allowed_tools"));
    } else if let Some(bad) = allowed_tools.iter().find(|tool| !is_word(tool)) {
        return Err(Invalid::new(format!("{bad:?} is not the name of a tool")).at("allowed_tools"));
    }
    let model = settings.model.filter(|model| model != DEFAULT_MODEL || knows_default(agent));
    for_next_turns(agent, AgentSettings { model, ..settings })
}

/// Checks a change of settings, and returns it as a plan stores it.
pub(crate) fn for_next_turns(
    agent: AgentKind,
    settings: AgentSettings,
) -> Result<AgentSettings, Invalid> {
    if !agent.has_model() && !settings.is_empty() {
        return Err(Invalid::new("the shell agent takes no model or permission mode"));
    } else if let Some(bad) = settings.model.as_ref().filter(|model| !is_word(model)) {
        return Err(Invalid::new(format!("{bad:?} is not the name of a model")).at("model"));
    } else if settings.model.as_deref() == Some(DEFAULT_MODEL) && !knows_default(agent) {
        let title = agent.title();
        let message = format!("{title} cannot go back to its default model. Name the model to use");
        return Err(unsupported(message).at("model"));
    }
    let mode = settings.permission_mode.as_deref().map(|mode| known_mode(agent, mode));
    Ok(AgentSettings { permission_mode: mode.transpose()?, ..settings })
}

/// Whether the agent takes [`DEFAULT_MODEL`] as the name of a model.
fn knows_default(agent: AgentKind) -> bool {
    match agent.driver() {
        Driver::Claude => true,
        Driver::Acp | Driver::Shell => false,
    }
}

/// Whether `text` is safe as the value of a flag.
pub(crate) fn is_word(text: &str) -> bool {
    (1..=1024).contains(&text.len()) && !text.starts_with('-') && !text.contains(char::is_control)
}

pub(crate) fn known_mode(agent: AgentKind, mode: &str) -> Result<String, Invalid> {
    let modes = agent.permission_modes();
    let advice = format!("use {}", modes.join(", "));
    match PERMISSION_MODES.into_iter().find(|known| known.eq_ignore_ascii_case(mode)) {
        Some(known) if modes.contains(&known) => Ok(known.to_owned()),
        Some(known) => {
            Err(unsupported(format!("{} has no permission mode {known}: {advice}", agent.title())))
        }
        None => Err(Invalid::new(format!("{mode:?} is not a permission mode: {advice}"))),
    }
    .at("permission_mode")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_agent_lacks_is_refused_by_its_field() {
        let auto = NewSession { permission_mode: Some("AUTO".into()), ..Default::default() };
        let tools = NewSession { allowed_tools: vec!["WebFetch".into()], ..Default::default() };
        for (request, field) in [(auto, "permission_mode"), (tools, "allowed_tools")] {
            assert!(for_new_session(AgentKind::Claude, &request).is_ok());
            let error = for_new_session(AgentKind::Codex, &request).unwrap_err();
            assert_eq!((error.code(), error.field()), (ErrorCode::AgentUnsupported, Some(field)));
        }
        let request = NewSession { model: Some("default".into()), ..Default::default() };
        assert_eq!(for_new_session(AgentKind::Gemini, &request).unwrap().model, None);
        let change = AgentSettings { model: request.model, permission_mode: None };
        assert!(for_next_turns(AgentKind::Gemini, change).is_err());
    }
}
