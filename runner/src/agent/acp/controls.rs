//! How an agent's model and plan mode are changed. The protocol has two ways for each: a config
//! option, and a method of its own.

use serde_json::{Value, json};

use crate::agent::untrusted::{items, text};

const PLAN: &str = "plan";

/// A setting that the agent offers.
struct Control {
    /// The id of its config option, if it is one.
    option: Option<String>,
    current: String,
}

#[derive(Default)]
pub(super) struct Controls {
    model: Option<Control>,
    /// With the value that leaves plan mode.
    plan: Option<(Control, String)>,
}

/// A request that changes a setting. Its parameters lack the session's id.
pub(super) type Change = (&'static str, Value);

impl Controls {
    /// Reads the answer to `session/new` or its kin.
    pub(super) fn new(opened: &Value) -> Self {
        let as_option = |option: &Value| Control {
            option: Some(text(&option["id"])),
            current: text(&option["currentValue"]),
        };
        let as_method = |current: &Value| Control { option: None, current: text(current) };
        let options = || items(&opened["configOptions"]);
        let model = options().find(|option| option["category"] == "model").map(as_option);
        let (models, modes) = (&opened["models"], &opened["modes"]);
        let model = model.or(models.is_object().then(|| as_method(&models["currentModelId"])));

        let with_plan = |control: Control, values: Vec<String>| {
            let normal = [&control.current].into_iter().chain(&values).find(|it| *it != PLAN);
            let normal = normal?.clone();
            values.iter().any(|it| it == PLAN).then_some((control, normal))
        };
        let plan = options()
            .filter(|option| text(&option["category"]).ends_with("mode"))
            .find_map(|option| {
                let values = items(&option["options"]).map(|it| text(&it["value"])).collect();
                with_plan(as_option(option), values)
            })
            .or_else(|| {
                let values = items(&modes["availableModes"]).map(|it| text(&it["id"])).collect();
                with_plan(as_method(&modes["currentModeId"]), values)
            });
        Self { model, plan }
    }

    pub(super) fn has_model(&self, model: &str) -> bool {
        self.model.as_ref().is_some_and(|control| control.current == model)
    }

    pub(super) fn is_planning(&self) -> bool {
        self.plan.as_ref().is_some_and(|(control, _)| control.current == PLAN)
    }

    /// `None` if the agent offers no choice of model.
    pub(super) fn change_model(&self, model: &str) -> Option<Change> {
        Some(self.model.as_ref()?.change(model, "session/set_model", "modelId"))
    }

    /// `None` if the agent has no plan mode.
    pub(super) fn change_planning(&self, is_planning: bool) -> Option<Change> {
        let (control, normal) = self.plan.as_ref()?;
        Some(control.change(if is_planning { PLAN } else { normal }, "session/set_mode", "modeId"))
    }

    pub(super) fn note_model(&mut self, model: String) {
        if let Some(control) = &mut self.model {
            control.current = model;
        }
    }

    pub(super) fn note_planning(&mut self, is_planning: bool) {
        if let Some((control, normal)) = &mut self.plan {
            control.current = if is_planning { PLAN.into() } else { normal.clone() };
        }
    }

    /// Whether an update says that the agent is planning, if it says anything about that.
    pub(super) fn planning_in(&self, update: &Value) -> Option<bool> {
        let (control, _) = self.plan.as_ref()?;
        let value = match (update["sessionUpdate"].as_str()?, control.option.as_deref()) {
            ("current_mode_update", None | Some("mode")) => &update["currentModeId"],
            ("config_option_update", Some(id)) => {
                &items(&update["configOptions"]).find(|option| option["id"] == id)?["currentValue"]
            }
            _ => return None,
        };
        Some(value == PLAN)
    }
}

impl Control {
    fn change(&self, value: &str, method: &'static str, key: &str) -> Change {
        match &self.option {
            Some(id) => ("session/set_config_option", json!({"configId": id, "value": value})),
            None => (method, json!({key: value})),
        }
    }
}
