//! Partial updates: the body of a `PATCH`, and how it changes a record.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

type Fields = Map<String, Value>;

/// The one object whose keys users choose. There, `null` removes a key.
const VARIABLES: &str = "variables";

/// Any other key is a setting of the record, with its new value. A setting that is not named stays
/// as it is, inside an object too. A list is replaced whole. `null` removes an optional setting or
/// a variable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Patch {
    #[serde(flatten)]
    #[schema(value_type = std::collections::BTreeMap<String, Value>)]
    pub set: Fields,
    /// Items to add to lists, such as `{"allow": ["api.example.com"]}`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = Object)]
    pub add: Fields,
    /// Items to take out of lists, before any are added.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = Object)]
    pub remove: Fields,
    /// Settings as the caller read them. If one has changed since, and not to its new value, the
    /// answer is 409.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = Object)]
    pub expected: Fields,
}

/// Each names a setting by its path, and never quotes a variable's value.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PatchError {
    #[error(
        "the setting {0} was changed elsewhere after you read it, so nothing was saved. Check it, and try again"
    )]
    Stale(String),
    #[error("add and remove take a list of items for a setting that is a list, and {0} is not one")]
    NotAList(String),
    #[error("{item} is not on the list {list}")]
    NotListed { list: String, item: Value },
}

impl Patch {
    /// Changes only what differs between two forms of a record, provided that nobody else has
    /// changed the same.
    pub fn between<T: Serialize>(old: &T, new: &T) -> Self {
        let fields = |record: &T| json!(record).as_object().cloned().unwrap_or_default();
        let (expected, set) = difference(&fields(old), &fields(new), false);
        Self { set, expected, ..Self::default() }
    }

    /// The caller must still check that the result is a valid record.
    pub fn apply(&self, mut record: Value) -> Result<Value, PatchError> {
        check_expected(&self.expected, &record, Some(&self.set), "")?;
        merge(&mut record, &self.set, false);
        edit_lists(&mut record, &self.remove, "", &|list, item, path| {
            let missing = || PatchError::NotListed { list: path.into(), item: item.clone() };
            list.iter()
                .position(|listed| listed == item)
                .map(|at| drop(list.remove(at)))
                .ok_or_else(missing)
        })?;
        edit_lists(&mut record, &self.add, "", &|list, item, _| {
            list.extend((!list.contains(item)).then(|| item.clone()));
            Ok(())
        })?;
        Ok(record)
    }
}

/// The old and the new values of the fields that differ.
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
            (from, to) => (json!(from), json!(to)),
        };
        before.insert(key.clone(), from);
        after.insert(key.clone(), to);
    }
    (before, after)
}

/// JSON has one kind of number, and an empty list may be left out.
fn is_same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(one), Value::Number(other)) => one.as_f64() == other.as_f64(),
        (Value::Null, Value::Array(items)) | (Value::Array(items), Value::Null) => items.is_empty(),
        _ => one == other,
    }
}

fn check_expected(
    expected: &Fields,
    record: &Value,
    set: Option<&Fields>,
    parent: &str,
) -> Result<(), PatchError> {
    for (key, expected) in expected {
        let (path, stored, wanted) =
            (format!("{parent}{key}"), &record[key], set.and_then(|set| set.get(key)));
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
                drop(record.as_object_mut().and_then(|all| all.remove(key)))
            }
            Value::Object(inner) => merge(&mut record[key], inner, key == VARIABLES),
            _ => record[key] = value.clone(),
        }
    }
}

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
        (wanted["variables"], wanted["budget"]["cost"]) =
            (json!({"B": "2", "C": "3"}), Value::Null);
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
            assert!(error(json!({"add": bad})).contains("is not one"));
        }
    }

    #[test]
    fn two_edits_of_one_reading_both_stand_unless_they_disagree() {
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
