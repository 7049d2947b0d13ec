//! Environment variables: validating them, parsing `KEY=value` files, and expanding references.

mod file;
mod references;

use std::collections::BTreeMap;

pub use self::file::{parse, parse_unique};
pub use self::references::{expand, join_path};
use crate::{AtField, Invalid, limits};

/// Environment variables, by name.
pub type Variables = BTreeMap<String, String>;

/// Linux refuses to start a program with a longer `KEY=value` string.
const MAX_VARIABLE_BYTES: usize = (128 << 10) - 2;

/// Collects variables. Fails if one name has two different values.
pub fn unique(pairs: impl IntoIterator<Item = (String, String)>) -> Result<Variables, Invalid> {
    let mut variables = Variables::new();
    for (key, value) in pairs {
        if *variables.entry(key.clone()).or_insert_with(|| value.clone()) != value {
            return Err(Invalid::new(format!(
                "the variable {key} is given twice. Keep one of them"
            )));
        }
    }
    Ok(variables)
}

fn is_key(key: &str) -> bool {
    key.starts_with(|c: char| !c.is_ascii_digit())
        && key.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
}

/// Checks the names, and that Linux could start a program with these variables.
pub fn validate(variables: &Variables) -> Result<(), Invalid> {
    let size = variables.iter().map(|(key, value)| key.len() + value.len() + 2).sum();
    limits::check_size("the list of variables", size, limits::MAX_VARIABLES_BYTES)?;
    for (key, value) in variables {
        if !is_key(key) {
            return Err(Invalid::new(format!(
                "{key:?} cannot name a variable: use letters, digits and _, and do not start with \
                 a digit"
            ))
            .at(key));
        } else if value.contains('\0') {
            return Err(Invalid::new(format!(
                "the variable {key} contains a NUL character. Remove that character"
            ))
            .at(key));
        } else if key.len() + value.len() > MAX_VARIABLE_BYTES {
            return Err(Invalid::new(format!(
                "the variable {key} is larger than Linux's limit of 128 KiB for one variable"
            ))
            .at(key));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
        pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
    }

    #[test]
    fn a_name_may_repeat_only_with_the_same_value() {
        assert_eq!(unique(pairs(&[("A", "1"), ("A", "1")])).unwrap().len(), 1);
        assert!(unique(pairs(&[("A", "1"), ("A", "2")])).is_err());
    }

    #[test]
    fn variables_that_linux_would_reject_are_invalid() {
        let check = |key, value| validate(&pairs(&[(key, value)]).into_iter().collect());
        let long = "x".repeat(MAX_VARIABLE_BYTES);
        assert_eq!(check("A", &long[1..]), Ok(()));
        for (key, value) in [("", "1"), ("1A", "1"), ("A=B", "1"), ("A", "\0"), ("A", &long)] {
            assert!(check(key, value).is_err(), "{key}");
        }
    }
}
