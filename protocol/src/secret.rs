//! Text that must not be printed.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Invalid;

/// A key or token. It has no `Display`, and its `Debug` hides it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// Reads a secret as an editor or `echo` leaves it: a byte-order mark and outer white space are
    /// no part of it.
    pub fn from_input(text: &str) -> Result<Self, Invalid> {
        let secret = Self::new(crate::clean_text(text).trim());
        secret.validate().map(|()| secret)
    }

    /// Checks that the secret can travel in an HTTP header.
    pub fn validate(&self) -> Result<(), Invalid> {
        if self.0.is_empty() {
            Err(Invalid::new(
                "the secret is empty: pipe it to standard input, or name a file that holds it",
            ))
        } else if self.0.len() > crate::limits::SECRET_BYTES {
            Err(Invalid::new("the secret is longer than the limit of 16 KiB"))
        } else if !self.0.bytes().all(|b| (b' '..=b'~').contains(&b)) {
            Err(Invalid::new("the secret must be one line of printable ASCII"))
        } else {
            Ok(())
        }
    }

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
