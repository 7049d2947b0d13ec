//! Text that must not be printed.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Invalid;

// It has no `Display`, and its `Debug` hides the text, so it cannot be logged by accident.
/// A key or token.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    /// Wraps `text` without validating it.
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// Parses a secret from a file or stdin, ignoring a byte-order mark and surrounding white
    /// space.
    pub fn from_input(text: &str) -> Result<Self, Invalid> {
        let secret = Self::new(crate::clean_text(text).trim());
        secret.validate().map(|()| secret)
    }

    /// Checks that the secret can be sent in an HTTP header.
    pub fn validate(&self) -> Result<(), Invalid> {
        if self.0.is_empty() {
            Err(Invalid::new(
                "the secret is empty: pipe it to standard input, or name a file that contains it",
            ))
        } else if self.0.len() > crate::limits::MAX_SECRET_BYTES {
            Err(Invalid::new("the secret is longer than the limit of 16 KiB"))
        } else if !self.0.bytes().all(|b| (b' '..=b'~').contains(&b)) {
            Err(Invalid::new("the secret must be one line of printable ASCII"))
        } else {
            Ok(())
        }
    }

    /// The secret's text. Never log or print it.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(…)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn input_is_trimmed_and_never_printed() {
        let secret = Secret::from_input("\u{feff}hunter2\r\n\r\n").unwrap();
        assert_eq!(secret.expose(), "hunter2");
        assert!(!format!("{secret:?}").contains("hunter2"));
    }

    #[test]
    fn a_secret_cannot_add_a_header() {
        let error = Secret::from_input("hunter2\r\nX-Admin: 1").unwrap_err().to_string();
        assert!(error.contains("one line") && !error.contains("hunter2"), "{error}");
    }
}
