//! Bytes that may not be valid text.

use std::fmt;
use std::str::FromStr;

use base64::display::Base64Display;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;

use crate::Invalid;

/// Arbitrary bytes, written as base64 in JSON.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binary(pub Bytes);

impl FromStr for Binary {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let bytes = BASE64_STANDARD
            .decode(text)
            .map_err(|error| Invalid::new(format!("expected base64: {error}")))?;
        Ok(Self(bytes.into()))
    }
}

impl fmt::Display for Binary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Base64Display::new(&self.0, &BASE64_STANDARD).fmt(f)
    }
}

impl_serde_as_string!(Binary);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_are_base64_in_json() {
        let binary = Binary(Bytes::from_static(b"\xff\0"));
        assert_eq!(serde_json::to_string(&binary).unwrap(), r#""/wA=""#);
        assert_eq!("/wA=".parse(), Ok(binary));
        assert!("not base64".parse::<Binary>().is_err());
    }
}
