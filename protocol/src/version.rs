//! berth's version, which clients send so that a server can detect a newer one.

/// The header in which a [`crate::client::Client`] sends [`VERSION`] with every request.
pub const HEADER: &str = "berth-version";

/// This program's version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Whether `other` has a later major or minor version. Patch releases do not change the protocol.
pub fn is_newer(other: &str) -> bool {
    series(other) > series(VERSION)
}

/// The major and minor numbers of a version.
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
