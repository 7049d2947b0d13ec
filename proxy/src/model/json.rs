//! Edits JSON one level at a time. Values stay as the text that they came in, so an edit changes
//! nothing else, and a hostile body cannot grow into a tree many times its size.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

const MAX_FIELDS: usize = 200;
const MAX_ITEMS: usize = 100_000;

/// A key in the form in which it is compared. Google's servers take `fileUri` and `file_uri` alike,
/// and servers in Go ignore case, by Unicode's rules.
pub(super) fn folded(key: &str) -> String {
    key.replace('_', "").to_uppercase().to_lowercase()
}

/// An object that has each key once. Servers disagree about which copy of a key counts.
pub(super) struct Object<'a>(Vec<Field<'a>>);

struct Field<'a> {
    key: String,
    folded: String,
    json: Cow<'a, str>,
}

impl Object<'_> {
    /// A field's JSON. `null` counts as absent.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        let key = folded(key);
        let field = self.0.iter().find(|field| field.folded == key);
        field.map(|field| &*field.json).filter(|json| *json != "null")
    }

    /// Whether a server could take the field for true.
    pub(super) fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|json| json != "false")
    }

    /// A field's text. It is empty if the field is not a string.
    pub(super) fn text(&self, key: &str) -> String {
        self.get(key).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    pub(super) fn set(&mut self, key: &str, json: String) {
        let field = Field { key: key.into(), folded: folded(key), json: json.into() };
        self.0.retain(|other| other.folded != field.folded);
        self.0.push(field);
    }

    pub(super) fn to_json(&self) -> String {
        let field = |it: &Field<'_>| format!("{}:{}", serde_json::json!(it.key), it.json);
        format!("{{{}}}", Vec::from_iter(self.0.iter().map(field)).join(","))
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry::<String, &'de RawValue>()? {
            let folded = folded(&key);
            if self.0.len() == MAX_FIELDS || self.0.iter().any(|field| field.folded == folded) {
                return Err(A::Error::custom("a key is repeated, or there are too many"));
            }
            self.0.push(Field { key, folded, json: value.get().into() });
        }
        Ok(self)
    }
}

/// The JSON of each item of an array.
pub(super) fn items(json: &str) -> Option<Vec<&str>> {
    let count = serde_json::from_str::<Vec<IgnoredAny>>(json).ok()?.len();
    let items = (count <= MAX_ITEMS).then(|| serde_json::from_str::<Vec<&RawValue>>(json))?;
    Some(items.ok()?.into_iter().map(RawValue::get).collect())
}
