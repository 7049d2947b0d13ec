//! Record ids: a prefix that names the kind, and a time-ordered UUID.

use std::fmt;
use std::str::FromStr;

use crate::Invalid;

/// Defines an id type. `$alias` is a second prefix that is accepted when parsing.
macro_rules! id {
    ($doc:literal, $name:ident, $prefix:literal $(| $alias:literal)?) => {
        #[doc = $doc]
        #[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(String);

        impl $name {
            /// Creates a new, unique id.
            pub fn generate() -> Self {
                Self(format!("{}{}", $prefix, uuid::Uuid::now_v7().simple()))
            }

            /// The id, with its prefix.
            pub fn as_str(&self) -> &str {
                &self.0
            }

            /// The id as a hyphenated UUID. Empty if the id is not a UUID.
            pub fn uuid(&self) -> String {
                let parsed = self.0[$prefix.len()..].parse::<uuid::Uuid>();
                parsed.map(|uuid| uuid.to_string()).unwrap_or_default()
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                match text.strip_prefix($prefix)$(.or(text.strip_prefix($alias)))? {
                    Some(rest) if is_valid_suffix(rest) => Ok(Self(format!("{}{rest}", $prefix))),
                    _ => Err(Invalid::new(format!(
                        "{text:?} is not an id of the form {}…",
                        $prefix
                    ))),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl_serde_as_string!($name);
    };
}

/// Only letters and digits are allowed, so an id is safe in a URL or a file path.
fn is_valid_suffix(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric())
}

id!("The id of a session.", SessionId, "session_" | "cse_");
id!("The id of a user.", UserId, "user_");
id!("The id of an environment.", EnvironmentId, "env_");
id!("The id of a runner.", RunnerId, "ccrunner_");
id!("The id of a pool.", PoolId, "ccpool_");
id!("The id of a pool secret.", SecretId, "secret_");
id!("The id of a routine.", RoutineId, "trig_");
id!("The id of a routine's run.", RunId, "run_");

impl PoolId {
    /// The pool of environments that do not name one.
    pub fn built_in() -> Self {
        Self("ccpool_default".into())
    }
}

impl SessionId {
    /// The id without `session_`.
    pub fn digits(&self) -> &str {
        &self.0["session_".len()..]
    }

    /// The id in the form that `CLAUDE_CODE_REMOTE_SESSION_ID` uses: `cse_…`.
    pub fn remote_form(&self) -> String {
        self.0.replacen("session_", "cse_", 1)
    }
}

/// A reference to a session, as a user types it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SessionRef {
    /// `session_…`, `cse_…`, the digits alone, or a URL that ends in the id.
    Id(SessionId),
    /// The start of an id, with or without `session_`.
    Prefix(SessionId),
    /// `last`: the session that the user started most recently.
    Last,
}

impl FromStr for SessionRef {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let word = text.trim().to_ascii_lowercase();
        if word == "last" {
            return Ok(Self::Last);
        }
        let id = if word.starts_with(|c: char| c.is_ascii_digit())
            && word.bytes().all(|b| b.is_ascii_hexdigit())
        {
            format!("session_{word}").parse::<SessionId>()
        } else {
            let path = word.split(['?', '#']).next().unwrap_or_default();
            path.trim_end_matches('/').rsplit('/').next().unwrap_or_default().parse()
        };
        match id {
            Ok(id) if id.digits().len() < uuid::fmt::Simple::LENGTH => Ok(Self::Prefix(id)),
            Ok(id) => Ok(Self::Id(id)),
            Err(_) => Err(Invalid::new(format!(
                "{text:?} is not a session id. Give an id or its first characters (see `berth \
                 session list`), a session's URL, or `last`"
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_names_the_same_session() {
        let id = SessionId::generate();
        for text in [
            id.to_string(),
            id.remote_form(),
            id.digits().to_uppercase(),
            format!("https://berth.test/v1/sessions/{id}/?tab=diff#top"),
        ] {
            assert_eq!(text.parse(), Ok(SessionRef::Id(id.clone())));
        }
        for text in ["019b", "session_019b", "cse_019B"] {
            assert_eq!(text.parse(), Ok(SessionRef::Prefix("session_019b".parse().unwrap())));
        }
        assert_eq!("last".parse(), Ok(SessionRef::Last));
        assert!(
            ["", "add", "7z", "session_", "fix the build"]
                .iter()
                .all(|text| text.parse::<SessionRef>().is_err())
        );
    }

    #[test]
    fn an_id_cannot_contain_path_characters() {
        for text in ["session_", "session_..", "session_a/b", "env_abc", ""] {
            assert!(text.parse::<SessionId>().is_err(), "{text}");
        }
    }
}
