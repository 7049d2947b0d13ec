//! What the routes that change settings share, so that no write undoes another.
//!
//! A record that is checked against others is read, changed and checked outside a transaction, and
//! saved only if its version is still the one that was read. If it is not, the handler starts again
//! from the new record.

use std::collections::HashSet;
use std::fmt;

use axum::extract::{FromRequest, Request};
use berth_protocol::patch::{Patch, PatchError};
use berth_protocol::{AtField, ErrorCode};
use serde::de::{DeserializeOwned, MapAccess, SeqAccess};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Value, json};
use utoipa::IntoParams;

use super::extract::{not_json, read_body};
use super::parse_errors;
use crate::infra::error::{ControlError, Result};

/// How often a handler retries its update. An attempt fails only because another write succeeded,
/// so this many concurrent writers all get through.
pub(crate) const MAX_ATTEMPTS: usize = 100;

/// Fields of responses that are not settings.
const READ_ONLY: [&str; 19] = [
    "id",
    "owner_id",
    "created_at",
    "default",
    "archived",
    "credentials",
    "snapshots",
    "trusted",
    "used_by",
    "effective",
    "default_disk_bytes",
    "environment_id",
    "paused",
    "paused_reason",
    "next",
    "has_token",
    "fire_url",
    "feeds",
    "warnings",
];

/// The error after [`MAX_ATTEMPTS`] attempts.
pub(crate) fn too_many_writers() -> ControlError {
    ControlError::new(
        ErrorCode::VersionConflict,
        "too many requests are changing this record at once, so nothing was saved. Try again",
    )
}

/// Refuses a write that was made from an older version than the stored one.
pub(crate) fn check_version(
    what: impl fmt::Display,
    given: Option<u64>,
    stored: u64,
) -> Result<()> {
    match given {
        Some(given) if given != stored => Err(ControlError::new(
            ErrorCode::VersionConflict,
            format!(
                "{what} changed after you read version {given}, so nothing was saved. Read \
                 version {stored}, and repeat your change"
            ),
        )),
        _ => Ok(()),
    }
}

/// Returns `record` with `patch` applied.
pub(crate) fn apply_patch<T: Serialize + DeserializeOwned>(record: &T, patch: &Patch) -> Result<T> {
    from_value(patch.apply(json!(record)).map_err(|error| match &error {
        PatchError::Stale(path) => {
            ControlError::new(ErrorCode::VersionConflict, error.to_string()).at(path)
        }
        PatchError::NotAList(list) | PatchError::NotListed { list, .. } => {
            ControlError::invalid(error.to_string()).at(list)
        }
    })?)
}

fn from_value<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|error| parse_errors::in_body(&error))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Replace {
    /// Whether to replace one that has this name. Otherwise that is refused with 409.
    #[serde(default)]
    pub(crate) replace: bool,
}

/// A JSON body of settings. A repeated key is refused, since one of its values would be lost. A
/// record that has its `version` may also have the read-only fields that were read with it.
pub(crate) struct Settings<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Settings<T> {
    type Rejection = ControlError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        parse_settings(&read_body(request).await?).map(Self)
    }
}

fn parse_settings<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let parsed =
        serde_json::from_slice::<UniqueKeys>(body).and_then(|_| serde_json::from_slice(body));
    let mut value = parsed.map_err(|error| {
        if !error.is_data() {
            return not_json(error);
        }
        ControlError::new(ErrorCode::InvalidJson, format!("in the request's JSON, {error}"))
    })?;
    drop_read_only(&mut value);
    from_value(value)
}

/// Removes the read-only fields from one record, a list of records, or declarations.
fn drop_read_only(value: &mut Value) {
    match value {
        Value::Object(record) if record.contains_key("version") => {
            record.retain(|key, _| !READ_ONLY.contains(&&**key))
        }
        Value::Object(lists) => {
            lists.values_mut().filter(|value| value.is_array()).for_each(drop_read_only)
        }
        Value::Array(records) => records.iter_mut().for_each(drop_read_only),
        _ => {}
    }
}

/// Any JSON in which no object has a key twice.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($method:ident($($type:ty)?)),+) => {
        $(fn $method<E>(self $(, _: $type)?) -> Result<Self, E> { Ok(self) })+
    };
}

impl<'de> de::Visitor<'de> for UniqueKeys {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    accept!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let mut seen = HashSet::new();
        while let Some((key, Self)) = map.next_entry::<String, Self>()? {
            if let Some(key) = seen.replace(key) {
                return Err(de::Error::custom(format!("{key:?} is given twice")));
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use berth_protocol::environment::EnvironmentSpec;

    use super::*;

    #[test]
    fn a_repeated_key_is_refused_and_read_only_fields_need_a_version() {
        let parse = |text: &str| {
            parse_settings::<EnvironmentSpec>(text.as_bytes()).map_err(|error| error.to_string())
        };
        assert!(
            parse(r#"{"variables": {"A": "1", "A": "2"}}"#)
                .unwrap_err()
                .contains(r#""A" is given twice"#)
        );
        assert!(parse(r#"{"archived": true}"#).unwrap_err().contains("there is no field"));
        let read =
            parse(r#"{"version": 2, "archived": false, "variables": {"id": "1", "version": "3"}}"#)
                .unwrap();
        assert_eq!((read.version, read.variables.len()), (Some(2), 2));
    }
}
