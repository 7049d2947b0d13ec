//! Partial updates: the body of a `PATCH`, and how it changes a record.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

type Fields = Map<String, Value>;

/// The only object whose keys are chosen by users. In it, `null` removes a key.
const VARIABLES: &str = "variables";

/// A partial update. Each key other than `add`, `remove` and `expected` names a setting and gives
/// its new value.
///
/// Omitted settings are not changed, including those inside an object. A list is replaced whole.
/// `null` removes an optional setting or a variable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Patch {
    /// The settings to change, with their new values.
    #[serde(flatten)]
    #[schema(value_type = std::collections::BTreeMap<String, Value>)]
    pub set: Fields,
    /// Items to add to lists, such as `{"allow": ["api.example.com"]}`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = Object)]
    pub add: Fields,
    /// Items to remove from lists. This is done before `add`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = Object)]
    pub remove: Fields,
    /// The values that the caller last read. If a setting has since been changed to something
    /// other than its new value, the request fails with 409.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = Object)]
    pub expected: Fields,
}

/// Why a patch cannot be applied. Each error names a setting by its path, and never quotes a
/// variable's value.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PatchError {
    #[error(
        "the setting {0} was changed elsewhere after you read it, so nothing was saved. Check it, \
         and try again"
    )]
    /// The setting no longer has the value in [`Patch::expected`].
    Stale(String),
    /// `add` or `remove` was used without a list, or on a setting that is not one.
    #[error(
        "cannot add to or remove from {0}: both the setting and the value that you give must be \
         lists"
    )]
    NotAList(String),
    /// `remove` names an item that the list does not have.
    #[error("{item} is not on the list {list}")]
    NotListed { list: String, item: Value },
}

impl Patch {
    /// The patch that turns `old` into `new`. It applies only if nobody else has changed the same
    /// settings.
    pub fn between<T: Serialize>(old: &T, new: &T) -> Self {
        let fields = |record: &T| json!(record).as_object().cloned().unwrap_or_default();
        let (expected, set) = difference(&fields(old), &fields(new), false);
        Self { set, expected, ..Self::default() }
    }

    /// Applies the patch. The caller must still validate the resulting record.
    pub fn apply(&self, mut record: Value) -> Result<Value, PatchError> {
        check_expected(&self.expected, &record, Some(&self.set), "")?;
        merge(&mut record, &self.set, false);
        edit_lists(&mut record, &self.remove, "", &|list, item, path| {
            let Some(index) = list.iter().position(|listed| listed == item) else {
                return Err(PatchError::NotListed { list: path.into(), item: item.clone() });
            };
            list.remove(index);
            Ok(())
        })?;
        edit_lists(&mut record, &self.add, "", &|list, item, _| {
            if !list.contains(item) {
                list.push(item.clone());
            }
            Ok(())
        })?;
        Ok(record)
    }
}

/// Returns the old and the new values of the fields that differ.
fn difference(old: &Fields, new: &Fields, is_variables: bool) -> (Fields, Fields) {
    let (mut before, mut after) = (Fields::new(), Fields::new());
    for key in old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key)) {
        let (from, to) = match (old.get(key), new.get(key)) {
            (Some(Value::Object(from)), Some(Value::Object(to))) => {
                let (from, to) = difference(from, to, key == VARIABLES);
                (from.into(), to.into())
            }
            // Some lists are left out when they are empty.
            (Some(from @ Value::Array(_)), None) if !is_variables => (from.clone(), json!([])),
            // Some switches are left out when they are off.
            (Some(Value::Bool(true)), None) => (json!(true), json!(false)),
            (from, to) => (json!(from), json!(to)),
        };
        before.insert(key.clone(), from);
        after.insert(key.clone(), to);
    }
    (before, after)
}

/// Compares two values. `4` equals `4.0`, an omitted list is empty, and an omitted switch is off.
fn is_same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(one), Value::Number(other)) => one.as_f64() == other.as_f64(),
        (Value::Null, Value::Array(items)) | (Value::Array(items), Value::Null) => items.is_empty(),
        (Value::Null, Value::Bool(is_on)) | (Value::Bool(is_on), Value::Null) => !is_on,
        _ => one == other,
    }
}

/// Fails if a setting has neither its expected value nor the value that the patch would set.
fn check_expected(
    expected: &Fields,
    record: &Value,
    set: Option<&Fields>,
    parent: &str,
) -> Result<(), PatchError> {
    for (key, expected) in expected {
        let path = format!("{parent}{key}");
        let stored = &record[key];
        let wanted = set.and_then(|set| set.get(key));
        match expected {
            _ if wanted.is_some_and(|wanted| is_same(wanted, stored)) => {}
            Value::Object(inner) if stored.is_object() => check_expected(
                inner,
                stored,
                wanted.and_then(Value::as_object),
                &format!("{path}."),
            )?,
            _ if is_same(expected, stored) => {}
            _ => return Err(PatchError::Stale(path)),
        }
    }
    Ok(())
}

fn merge(record: &mut Value, set: &Fields, is_variables: bool) {
    if !record.is_object() {
        *record = json!({});
    }
    for (key, value) in set {
        match value {
            Value::Null if is_variables => {
                if let Some(variables) = record.as_object_mut() {
                    variables.remove(key);
                }
            }
            Value::Object(inner) => merge(&mut record[key], inner, key == VARIABLES),
            _ => record[key] = value.clone(),
        }
    }
}

/// Calls `edit` with each item in `edits`, the list that it names in `record`, and that list's
/// path.
fn edit_lists(
    record: &mut Value,
    edits: &Fields,
    parent: &str,
    edit: &impl Fn(&mut Vec<Value>, &Value, &str) -> Result<(), PatchError>,
) -> Result<(), PatchError> {
    for (key, given) in edits {
        let path = format!("{parent}{key}");
        match (given, record.as_object_mut().map(|fields| fields.entry(key).or_insert(json!([])))) {
            (Value::Object(inner), Some(stored)) => {
                edit_lists(stored, inner, &format!("{path}."), edit)?
            }
            (Value::Array(items), Some(Value::Array(list))) => {
                items.iter().try_for_each(|item| edit(list, item, &path))?
            }
            _ => return Err(PatchError::NotAList(path)),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record() -> Value {
        json!({
            "cpus": 4.0,
            "allow": ["a.test"],
            "variables": {"A": "1", "B": "2"},
            "budget": {"cost": 25.0, "time": null},
            "fix": {"attempts": 5, "bots": ["x"]},
        })
    }

    fn patched(record: Value, patch: Value) -> Result<Value, PatchError> {
        serde_json::from_value::<Patch>(patch).unwrap().apply(record)
    }

    fn with(patch: Value) -> Value {
        patched(record(), patch).unwrap()
    }

    #[test]
    fn only_what_is_named_changes() {
        let mut wanted = record();
        wanted["variables"] = json!({"B": "2", "C": "3"});
        wanted["budget"]["cost"] = Value::Null;
        assert_eq!(
            with(json!({"variables": {"A": null, "C": "3"}, "budget": {"cost": null}})),
            wanted
        );
        assert_eq!(with(json!({})), record());
    }

    #[test]
    fn items_are_added_once_and_removed_only_if_listed() {
        assert_eq!(
            with(json!({"add": {"allow": ["b.test", "a.test"]}}))["allow"],
            json!(["a.test", "b.test"])
        );
        assert_eq!(with(json!({"remove": {"fix": {"bots": ["x"]}}}))["fix"]["bots"], json!([]));
        let error = |patch| patched(record(), patch).unwrap_err().to_string();
        assert_eq!(
            error(json!({"remove": {"allow": ["b.test"]}})),
            r#""b.test" is not on the list allow"#
        );
        for bad in [json!({"cpus": [1]}), json!({"allow": "b.test"}), json!({"cpus": {"x": [1]}})] {
            assert!(error(json!({"add": bad})).contains("must be lists"));
        }
    }

    #[test]
    fn concurrent_edits_both_apply_unless_they_conflict() {
        let edit = |change| Patch::between(&record(), &with(change));
        let after = |first, second| edit(second).apply(edit(first).apply(record()).unwrap());
        let (first, second) = (
            json!({"variables": {"A": null}, "cpus": 2}),
            json!({"variables": {"C": "3"}, "cpus": 2}),
        );
        assert_eq!(
            after(first, second),
            Ok(with(json!({"variables": {"A": null, "C": "3"}, "cpus": 2})))
        );
        for (first, second, path) in [
            (json!({"allow": []}), json!({"allow": ["b.test"]}), "allow"),
            (json!({"variables": {"C": "1"}}), json!({"variables": {"C": "2"}}), "variables.C"),
            (json!({"budget": {"cost": 1}}), json!({"budget": {"cost": null}}), "budget.cost"),
            (json!({"fix": null}), json!({"fix": {"attempts": 1}}), "fix"),
        ] {
            assert_eq!(after(first, second), Err(PatchError::Stale(path.into())));
        }
    }

    #[test]
    fn a_number_or_an_empty_list_is_the_same_in_either_spelling() {
        assert_eq!(with(json!({"cpus": 1, "expected": {"cpus": 4, "absent": []}}))["cpus"], 1);
        let emptied = Patch::between(&json!({"bots": ["x"]}), &json!({}));
        assert_eq!(emptied.apply(json!({"bots": ["x"]})), Ok(json!({"bots": []})));
    }
}
