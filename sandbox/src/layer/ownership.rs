//! Translates between the ids that a sandbox sees and the ids of its files on the host.

use std::io;

use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};

/// How many user ids, and how many group ids, a sandbox has.
pub(crate) const IDS: u32 = 65536;
/// The id that stands in for any id which a sandbox does not have.
pub(crate) const NOBODY: u32 = 65534;

/// How a sandbox's files are owned, as this process sees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Ownership {
    /// This process is the host's root, and the sandbox's ids start at these.
    Shifted { uid: u32, gid: u32 },
    /// This process is root of a user namespace, whose first ids are the sandbox's.
    Namespaced,
    /// As [`Self::Namespaced`], with the sandbox's ids starting at `first`. If the range is too
    /// short to reach [`NOBODY`], its last id is used for nobody.
    Remapped { first: u32, count: u32 },
    /// The files are a VM's, whose root is a real one: it has every id, and can create devices.
    Vm,
    /// The files are this process's own, in no overlay.
    Plain,
}

impl Ownership {
    /// The sandbox's root, as a user and a group.
    pub(crate) fn root(self) -> (u32, u32) {
        match self {
            Self::Shifted { uid, gid } => (uid, gid),
            Self::Namespaced | Self::Vm => (0, 0),
            Self::Remapped { first, .. } => (first, first),
            Self::Plain => {
                (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw())
            }
        }
    }

    /// Converts ids on disk to the ids that the sandbox sees.
    pub(crate) fn to_layer(self, uid: u32, gid: u32) -> (u32, u32) {
        if let Self::Remapped { first, count } = self {
            let inside = |id: u32| {
                id.checked_sub(first)
                    .filter(|id| count > NOBODY || id + 1 < count)
                    .unwrap_or(NOBODY)
            };
            return (inside(uid), inside(gid));
        }
        // In a folder that a user unpacked, that user owns everything and becomes root. In a folder
        // from a user namespace, every id is shifted.
        let inside = |id: u32, root: u32| match id.checked_sub(root) {
            Some(offset) if offset == 0 || (self != Self::Plain && root >= IDS && offset < IDS) => {
                offset
            }
            _ => id,
        };
        let root = self.root();
        (inside(uid, root.0), inside(gid, root.1))
    }

    /// Converts the ids in a layer to ids on disk.
    pub(crate) fn to_host(self, uid: u64, gid: u64) -> (u32, u32) {
        let outside = |id: u64, root: u32| match (self, u32::try_from(id).unwrap_or(u32::MAX)) {
            (Self::Plain | Self::Vm, id) if id != 0 && id != u32::MAX => id,
            (Self::Remapped { count, .. }, id) => {
                root + if id < count { id } else { NOBODY.min(count - 1) }
            }
            (_, id) => root + if id < IDS { id } else { NOBODY },
        };
        let root = self.root();
        (outside(uid, root.0), outside(gid, root.1))
    }

    /// Whether layers store this kind of file. A socket is useless without its process, and a
    /// device numbered 0:0 is a whiteout.
    pub(super) fn stores(self, stat: &Stat) -> bool {
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::Socket => false,
            FileType::CharacterDevice if stat.st_rdev == 0 => false,
            FileType::CharacterDevice | FileType::BlockDevice => self == Self::Vm,
            _ => true,
        }
    }

    /// Whether the error means that this user may not give plain files an owner or an attribute.
    /// Such an error is ignored, because the session's commands could not have set it either.
    pub(super) fn is_unprivileged_error(self, error: &io::Error) -> bool {
        self == Self::Plain
            && matches!(error.raw_os_error(), Some(libc::EPERM | libc::EINVAL | libc::EOPNOTSUPP))
    }

    /// The full name of one of the overlay's own attributes.
    pub(super) fn overlay_xattr(self, name: &str) -> String {
        match self {
            Self::Shifted { .. } | Self::Vm => format!("trusted.overlay.{name}"),
            Self::Namespaced | Self::Remapped { .. } | Self::Plain => {
                format!("user.overlay.{name}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_that_a_container_lacks_becomes_nobody_and_never_a_host_id() {
        let shifted = Ownership::Shifted { uid: 100_000, gid: 200_000 };
        assert_eq!(shifted.to_host(1000, 1000), (101_000, 201_000));
        assert_eq!(shifted.to_layer(101_000, 201_000), (1000, 1000));
        assert_eq!(shifted.to_host(IDS.into(), u64::MAX), (100_000 + NOBODY, 200_000 + NOBODY));
        assert_eq!(Ownership::Vm.to_host(IDS.into(), 0), (IDS, 0));
    }
}
