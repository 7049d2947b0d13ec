//! Which berth is speaking.

/// Every request of a [`crate::client::Client`] has its [`VERSION`] in this header.
pub const HEADER: &str = "berth-version";

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Whether `other` may say what this version does not know. A patch release adds nothing to the
/// protocol.
pub fn is_newer(other: &str) -> bool {
    series(other) > series(VERSION)
}

fn series(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_later_major_or_minor_version_is_newer() {
        let (major, minor) = series(VERSION).unwrap();
        assert!(
            is_newer(&format!("{major}.{}.0-rc1", minor + 10))
                && is_newer(&format!("{}.0.0", major + 1))
        );
        assert!(![VERSION, &format!("{major}.{minor}.99"), "0.0.1", ""].into_iter().any(is_newer));
    }
}
