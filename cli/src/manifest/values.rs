//! Lenient parsers for the values in `berth.yaml`, whose errors name the key.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use anyhow::{Result, anyhow};
use berth_protocol::variables::Variables;
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{
    self, DeserializeOwned, Deserializer, Error as _, IntoDeserializer, MapAccess, SeqAccess,
};
use serde_saphyr::UserMessageFormatter;

use crate::input;

/// Parses YAML. An error starts with its key's path, such as `environments.web.cpus`.
pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    let (text, mut track) = (berth_protocol::clean_text(text), serde_path_to_error::Track::new());
    let parsed = serde_saphyr::with_deserializer_from_str(&text, |yaml| {
        T::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track))
    });
    parsed.map_err(|error| {
        // The snippet would quote the lines around an error, which may contain a secret.
        let message = error.without_snippet().render_with_formatter(&UserMessageFormatter);
        let message = PLAIN_WORDS
            .iter()
            .fold(message, |message, (theirs, ours)| message.replace(theirs, ours));
        match track.path().to_string().trim_end_matches(['.', '?']) {
            "" => anyhow!("{message}"),
            key => anyhow!("{key}: {message}"),
        }
    })
}

/// The YAML parser's terms, each with plainer words for its errors.
const PLAIN_WORDS: [(&str, &str); 7] = [
    ("unexpected event: ", ""),
    (
        "string scalar",
        "one value, and not a list or more keys (put quotes around text that has \": \" or starts \
         with { or [)",
    ),
    ("mapping start", "lines of the form `key: value` below it"),
    ("sequence start", "a list, such as [a, b]"),
    ("null is not allowed here", "this key needs a value"),
    ("unknown field", "unknown key"),
    ("missing field", "missing key"),
];

/// A single value, which may be written with or without quotes.
pub(crate) trait Scalar: Sized {
    fn parse_text(text: &str) -> Result<Self, String>;
}

impl Scalar for bool {
    fn parse_text(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "y" | "on" | "1" => Ok(true),
            "false" | "no" | "n" | "off" | "0" => Ok(false),
            _ => Err(format!("{text:?} is not true or false")),
        }
    }
}

fn number<T: FromStr>(text: &str) -> Option<T> {
    text.trim().replace('_', "").parse().ok()
}

impl Scalar for f64 {
    fn parse_text(text: &str) -> Result<Self, String> {
        number(text)
            .filter(|number: &f64| number.is_finite())
            .ok_or(format!("{text:?} is not a number such as 2 or 0.5"))
    }
}

impl Scalar for u32 {
    fn parse_text(text: &str) -> Result<Self, String> {
        number(text).ok_or(format!("{text:?} is not a whole number such as 3"))
    }
}

/// A limit on cost, or `none`.
pub(crate) struct Dollars(pub(crate) Option<f64>);

impl Scalar for Dollars {
    fn parse_text(text: &str) -> Result<Self, String> {
        match text.trim() {
            none if none.eq_ignore_ascii_case("none") => Ok(Self(None)),
            usd => f64::parse_text(usd.trim_start_matches('$'))
                .map(|usd| Self(Some(usd)))
                .map_err(|error| error + ", or none"),
        }
    }
}

/// A duration such as `90s`, in seconds.
pub(crate) fn seconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    optional_with(deserializer, input::parse_seconds)
}

/// A size such as `4GiB`, in bytes.
pub(crate) fn bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    optional_with(deserializer, input::parse_bytes)
}

/// A number or a boolean. A key that is left blank gets its default.
pub(crate) fn optional<'de, D: Deserializer<'de>, T: Scalar>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    optional_with(deserializer, T::parse_text)
}

fn optional_with<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, D::Error> {
    Option::<String>::deserialize(deserializer)?
        .map(|text| parse(&text).map_err(D::Error::custom))
        .transpose()
}

/// A boolean that is false by default.
pub(crate) fn switch<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    optional(deserializer).map(Option::unwrap_or_default)
}

/// A list, or one item without the brackets.
pub(crate) fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    struct Items<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Items<T> {
        type Value = Vec<T>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a list, or text in quotes")
        }

        fn visit_unit<E: de::Error>(self) -> Result<Vec<T>, E> {
            Ok(Vec::new())
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
            T::deserialize(text.into_deserializer()).map(|item| vec![item])
        }

        fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Vec<T>, A::Error> {
            T::deserialize(MapAccessDeserializer::new(map)).map(|item| vec![item])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(items))
        }
    }

    deserializer.deserialize_any(Items(PhantomData))
}

/// Lines of `NAME: value`, or a list of `NAME=value` as in a Compose file.
pub(crate) fn variables<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<(String, String)>, D::Error> {
    struct Entries;

    impl<'de> de::Visitor<'de> for Entries {
        type Value = Variables;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("lines of the form `NAME: value` below it")
        }

        fn visit_unit<E: de::Error>(self) -> Result<Variables, E> {
            Ok(Variables::new())
        }

        // The default error would quote the text, which may be a secret.
        fn visit_str<E: de::Error>(self, _: &str) -> Result<Variables, E> {
            Err(E::custom("write each variable as `NAME: value`, on a line of its own"))
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Variables, A::Error> {
            let mut all = Variables::new();
            while let Some((name, value)) = map.next_entry::<String, Option<String>>()? {
                let blank = || {
                    A::Error::custom(format!(
                        "{name} has no value. For an empty one, write {name}: \"\""
                    ))
                };
                let value = value.ok_or_else(blank)?;
                all.insert(name, value);
            }
            Ok(all)
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Variables, A::Error> {
            let mut all = Vec::new();
            while let Some(item) = items.next_element::<String>()? {
                let (name, value) = item
                    .split_once('=')
                    .ok_or(A::Error::custom("write each item as NAME=value"))?;
                all.push((name.trim().into(), value.into()));
            }
            berth_protocol::variables::unique(all).map_err(A::Error::custom)
        }
    }

    deserializer.deserialize_any(Entries).map(Vec::from_iter)
}
