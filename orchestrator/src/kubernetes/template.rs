//! The operator's pod template, and merging it with berth's own.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::Value;

use crate::fleet::{ProviderError, Result};

/// What tells the items of a list apart, the first that they have.
const KEYS: [&str; 2] = ["mountPath", "name"];

fn refused(why: impl std::fmt::Display) -> ProviderError {
    ProviderError::Refused(format!("the pod template {why}"))
}

/// Refuses a field that Kubernetes does not have, which would otherwise be dropped in silence.
pub(super) fn check(template: &Value) -> Result<()> {
    let known = serde_json::json!(typed(template.clone())?);
    match unknown_field(template, &known) {
        Some(path) => Err(refused(format_args!(
            "has the unknown field {}. It takes metadata and spec, as a Job's template does",
            &path[1..]
        ))),
        None => Ok(()),
    }
}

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
        Value::Array(items) => items.iter().enumerate().find_map(|(at, item)| {
            unknown_field(item, &known[at]).map(|rest| format!("[{at}]{rest}"))
        }),
        _ => None,
    }
}

pub(super) fn typed(mut template: Value) -> Result<PodTemplateSpec> {
    quote_quantities(&mut template, false);
    serde_json::from_value(template).map_err(|error| refused(format_args!("is not valid: {error}")))
}

/// YAML reads `cpu: 2` as a number.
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

/// What is done where both have a value, and the two differ.
#[derive(Clone, Copy)]
pub(super) enum Clash {
    KeepTemplate,
    Refuse,
}

/// Adds berth's `own` fields to the template's. Items of a list that have the same name are merged
/// too.
pub(super) fn merge(template: &mut Value, own: Value, clash: Clash, path: &str) -> Result<()> {
    let key = |item: &Value| KEYS.iter().find_map(|key| item[key].as_str().map(str::to_owned));
    match (template, own) {
        (template @ Value::Null, own) => *template = own,
        (Value::Object(fields), Value::Object(own)) => {
            for (name, value) in own {
                let path = format!("{path}.{name}");
                merge(fields.entry(name).or_insert(Value::Null), value, clash, &path)?;
            }
        }
        (Value::Array(items), Value::Array(own)) if own.iter().all(|item| key(item).is_some()) => {
            for item in own {
                let path = format!("{path}[{}]", key(&item).unwrap_or_default());
                match items.iter_mut().find(|other| key(other) == key(&item)) {
                    Some(same) => merge(same, item, clash, &path)?,
                    None => items.push(item),
                }
            }
        }
        (template, own) if *template != own && matches!(clash, Clash::Refuse) => {
            return Err(refused(format_args!(
                "cannot set {}, which berth needs to be {own}",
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
        let with = |field: &str| json!({"spec": {"containers": [{"name": "runner", field: {"limits": {"cpu": 2}}}]}});
        check(&with("resources")).unwrap();
        assert!(
            check(&with("resource"))
                .unwrap_err()
                .to_string()
                .contains("field spec.containers[0].resource.")
        );
    }
}
