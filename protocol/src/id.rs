//! Record ids: a prefix that names the kind, and a time-ordered UUID.

use std::fmt;
use std::str::FromStr;

use crate::Invalid;

macro_rules! id {
    ($name:ident, $prefix:literal $(| $alias:literal)?) => {
        #[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(String);

        impl $name {
            pub fn generate() -> Self {
                Self(format!("{}{}", $prefix, uuid::Uuid::now_v7().simple()))
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }

            /// The same id in a UUID's usual form. Empty if it was not generated.
            pub fn uuid(&self) -> String {
                self.0[$prefix.len()..].parse::<uuid::Uuid>().map(|uuid| uuid.to_string()).unwrap_or_default()
            }
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                match text.strip_prefix($prefix)$(.or(text.strip_prefix($alias)))? {
                    Some(rest) if (1..=64).contains(&rest.len()) && rest.bytes().all(|b| b.is_ascii_alphanumeric()) => {
                        Ok(Self(format!("{}{rest}", $prefix)))
                    }
                    _ => Err(Invalid::new(format!("{text:?} is not an id of the form {}…", $prefix))),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        textual!($name);
    };
}

id!(SessionId, "session_" | "cse_");
id!(UserId, "user_");
id!(EnvironmentId, "env_");
id!(RunnerId, "ccrunner_");
id!(PoolId, "ccpool_");
id!(SecretId, "secret_");
id!(RoutineId, "trig_");
id!(RunId, "run_");

impl PoolId {
    /// The pool of every environment that names no other.
    pub fn built_in() -> Self {
        Self("ccpool_default".into())
    }
}

impl SessionId {
    /// Reads `session_…`, `cse_…` or a URL that ends in one of them.
    pub fn from_reference(text: &str) -> Result<Self, Invalid> {
        let path = text.trim().split(['?', '#']).next().unwrap_or_default();
        path.trim_end_matches('/').rsplit('/').next().unwrap_or_default().parse().map_err(|_| {
            Invalid::new(format!("{text:?} names no session: give its id (session_… or cse_…) or its URL"))
        })
    }

    /// The spelling that `CLAUDE_CODE_REMOTE_SESSION_ID` uses.
    pub fn remote_form(&self) -> String {
        self.0.replacen("session_", "cse_", 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_names_the_same_session() {
        let id = SessionId::generate();
        for text in [id.to_string(), id.remote_form(), format!("https://berth.test/v1/sessions/{id}/?tab=diff#top")] {
            assert_eq!(SessionId::from_reference(&text), Ok(id.clone()));
        }
    }

    #[test]
    fn an_id_holds_nothing_that_a_path_would_interpret() {
        for text in ["session_", "session_..", "session_a/b", "env_abc", ""] {
            assert!(text.parse::<SessionId>().is_err(), "{text}");
        }
    }
}
