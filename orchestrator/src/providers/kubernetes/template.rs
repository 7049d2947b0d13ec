//! Validates the operator's pod template, and merges berth's fields into it.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::Value;

use crate::error::{ProviderError, Result};

/// The fields that identify an item of a list. The first one that the item has is used.
const MERGE_KEYS: [&str; 2] = ["mountPath", "name"];

fn template_error(problem: impl std::fmt::Display) -> ProviderError {
    ProviderError::Refused(format!("the pod template {problem}"))
}

/// Refuses a field that Kubernetes does not have, which would otherwise be dropped silently.
pub(super) fn check(template: &Value) -> Result<()> {
    let known = serde_json::json!(parse(template.clone())?);
    match unknown_field(template, &known) {
        Some(path) => Err(template_error(format_args!(
            "has the unknown field {}. A pod template has metadata and spec, as in a Job",
            &path[1..]
        ))),
        None => Ok(()),
    }
}

/// The path of the first field that is in `given` and not in `known`.
fn unknown_field(given: &Value, known: &Value) -> Option<String> {
    match given {
        Value::Object(fields) => {
            fields.iter().filter(|(_, value)| !value.is_null()).find_map(|(name, value)| {
                known
                    .get(name)
                    .map_or(Some(String::new()), |known| unknown_field(value, known))
                    .map(|rest| format!(".{name}{rest}"))
            })
        }
        Value::Array(items) => items.iter().enumerate().find_map(|(index, item)| {
            unknown_field(item, &known[index]).map(|rest| format!("[{index}]{rest}"))
        }),
        _ => None,
    }
}

/// Converts JSON to Kubernetes's type.
pub(super) fn parse(mut template: Value) -> Result<PodTemplateSpec> {
    quote_quantities(&mut template, false);
    serde_json::from_value(template)
        .map_err(|error| template_error(format_args!("is not valid: {error}")))
}

/// Turns numeric quantities into strings. YAML reads `cpu: 2` as a number, and a quantity must be a
/// string.
fn quote_quantities(value: &mut Value, is_quantity: bool) {
    match value {
        Value::Number(number) if is_quantity => *value = number.to_string().into(),
        Value::Array(items) => items.iter_mut().for_each(|item| quote_quantities(item, false)),
        Value::Object(fields) => {
            for (name, value) in fields {
                quote_quantities(
                    value,
                    is_quantity || ["limits", "requests", "sizeLimit"].contains(&name.as_str()),
                );
            }
        }
        _ => {}
    }
}

/// What to do when the template and berth give one field different values.
#[derive(Clone, Copy)]
pub(super) enum OnConflict {
    PreferTemplate,
    Refuse,
}

/// Adds berth's `additions` to the template. List items with the same key are merged too. `path`
/// names the current field in errors.
pub(super) fn merge(
    template: &mut Value,
    additions: Value,
    on_conflict: OnConflict,
    path: &str,
) -> Result<()> {
    let key =
        |item: &Value| MERGE_KEYS.iter().find_map(|key| item[key].as_str().map(str::to_owned));
    match (template, additions) {
        (template @ Value::Null, additions) => *template = additions,
        (Value::Object(fields), Value::Object(additions)) => {
            for (name, value) in additions {
                let path = format!("{path}.{name}");
                merge(fields.entry(name).or_insert(Value::Null), value, on_conflict, &path)?;
            }
        }
        (Value::Array(items), Value::Array(additions))
            if additions.iter().all(|item| key(item).is_some()) =>
        {
            for item in additions {
                let path = format!("{path}[{}]", key(&item).unwrap_or_default());
                match items.iter_mut().find(|other| key(other) == key(&item)) {
                    Some(same) => merge(same, item, on_conflict, &path)?,
                    None => items.push(item),
                }
            }
        }
        (template, additions)
            if *template != additions && matches!(on_conflict, OnConflict::Refuse) =>
        {
            return Err(template_error(format_args!(
                "cannot set {}, because berth needs the value {additions}. Remove that field from \
                 the template",
                &path[1..]
            )));
        }
        _ => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_misspelt_field_is_named_and_a_number_is_a_quantity() {
        let with = |field: &str| {
            let runner = json!({"name": "runner", field: {"limits": {"cpu": 2}}});
            json!({"spec": {"containers": [runner]}})
        };
        check(&with("resources")).unwrap();
        assert!(
            check(&with("resource"))
                .unwrap_err()
                .to_string()
                .contains("field spec.containers[0].resource.")
        );
    }
}
