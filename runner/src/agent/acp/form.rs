//! An agent's form (`elicitation/create`), as the questions that users know from Claude Code.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::calls::ToolUse;
use crate::agent::untrusted::{items, text, truncated};

const MAX_QUESTIONS: usize = 20;
const MAX_CHOICES: usize = 100;

pub(super) struct Form {
    message: String,
    fields: Vec<Field>,
}

struct Field {
    key: String,
    question: String,
    kind: String,
    choices: Vec<Choice>,
    /// The field in which Codex takes an answer that is none of the choices.
    note_key: Option<String>,
}

struct Choice {
    label: String,
    description: String,
    value: Value,
}

fn short(value: &Value) -> String {
    format!("{:.2000}", value.as_str().unwrap_or_default())
}

fn choices(property: &Value) -> Vec<Choice> {
    let plain = |label: &str, value| Choice { label: label.into(), description: "".into(), value };
    if property["type"] == "boolean" {
        return vec![plain("Yes", json!(true)), plain("No", json!(false))];
    }
    let schema = if property["type"] == "array" { &property["items"] } else { property };
    let titled = items(&schema["oneOf"]).chain(items(&schema["anyOf"])).map(|choice| Choice {
        label: short(choice.get("title").unwrap_or(&choice["const"])),
        description: short(&choice["description"]),
        value: json!(short(&choice["const"])),
    });
    let bare = items(&schema["enum"]).map(|value| plain(&short(value), json!(short(value))));
    titled.chain(bare).take(MAX_CHOICES).collect()
}

impl Form {
    pub(super) fn new(params: &Value) -> Self {
        let message = truncated(text(&params["message"]));
        let none = Map::new();
        let properties = params["requestedSchema"]["properties"].as_object().unwrap_or(&none);
        let note_of = |property: &Value| short(&property["_meta"]["codex"]["questionId"]);
        let asked = properties.iter().filter(|(_, property)| note_of(property).is_empty());
        let field = |(key, property): (&String, &Value)| Field {
            key: format!("{key:.200}"),
            question: [short(&property["title"]), short(&property["description"]), message.clone()]
                .into_iter()
                .find(|it| !it.is_empty())
                .unwrap_or_else(|| format!("{key:.200}")),
            kind: short(&property["type"]),
            choices: choices(property),
            note_key: properties
                .iter()
                .find(|(_, other)| note_of(other) == *key)
                .map(|(key, _)| format!("{key:.200}")),
        };
        let fields = asked.take(MAX_QUESTIONS).map(field).collect();
        Self { message, fields }
    }

    pub(super) fn prompt(&self) -> ToolUse {
        if self.fields.is_empty() {
            return ToolUse::new("Confirmation", json!({"description": self.message}));
        }
        let question = |field: &Field| {
            // A user can always type an answer, which is what Codex's last choice stands for.
            let listed = field.choices.len().saturating_sub(field.note_key.iter().len());
            let option = |it: &Choice| json!({"label": it.label, "description": it.description});
            let options: Vec<_> = field.choices[..listed].iter().map(option).collect();
            let is_multiple = field.kind == "array";
            json!({"question": field.question, "multiSelect": is_multiple, "options": options})
        };
        let questions: Vec<_> = self.fields.iter().map(question).collect();
        ToolUse::new("AskUserQuestion", json!({"questions": questions}))
    }

    /// The filled form. `answers` is by question.
    pub(super) fn fill(&self, answers: &BTreeMap<String, String>) -> Value {
        let mut content = json!({});
        for field in &self.fields {
            let Some(answer) = answers.get(&field.question) else { continue };
            let chosen = |label: &str| {
                field.choices.iter().find(|it| it.label == label).map(|it| it.value.clone())
            };
            content[&field.key] = match (field.kind.as_str(), chosen(answer), &field.note_key) {
                ("array", Some(value), _) => json!([value]),
                ("array", ..) => {
                    answer.split(", ").map(|it| chosen(it).unwrap_or(json!(it))).collect()
                }
                (_, Some(value), _) => value,
                (_, None, Some(note_key)) => {
                    content[note_key] = json!(answer);
                    field.choices.last().map_or(json!(answer), |other| other.value.clone())
                }
                ("number" | "integer", ..) => {
                    answer.trim().parse().map_or(json!(answer), Value::Number)
                }
                _ => json!(answer),
            };
        }
        content
    }
}
