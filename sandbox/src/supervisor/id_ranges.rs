//! Gives each sandbox host ids that no other user's sandbox has.
//!
//! Under root, every sandbox gets its own range. A non-root user has few ids, and needs a copy of
//! the layers for each range, so there the sandboxes of one berth user share a range. Claims are
//! file locks, so they work between runners, and a crash releases them.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use berth_protocol::Digest;

use super::identity::ROOT_RANGE;
use super::{Config, Identity};
use crate::error::{Result, SandboxError, Step};
use crate::layer::{IDS, NOBODY, Ownership};

const ROOT_LOCKS: &str = "/run/berth-ids";
/// How many ranges root has. They follow the block that owns the unpacked layers, and end below
/// 0x7FFE0000, where a range of systemd's starts.
const ROOT_RANGES: u32 = 4093;

/// If the user has few blocks of ids, small ranges are cut out of the first block, from ids that
/// images seldom use.
const SMALL_START: u32 = 40960;
const SMALL_SIZE: u32 = 2048;
const SMALL_RANGES: u32 = 4;

const ADD_IDS_COMMAND: &str =
    "sudo usermod --add-subuids 2000000-3048575 --add-subgids 2000000-3048575 $USER";

/// The host ids of one sandbox.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct IdRange {
    pub(crate) ownership: Ownership,
    /// The user namespace's map. Each entry is an id in the sandbox, the same id as the supervisor
    /// sees it, and a count. Groups are mapped as users are.
    pub(crate) map: Vec<[u32; 3]>,
}

/// Reserves a range until it is dropped.
pub(crate) struct Claim {
    pub(crate) range: IdRange,
    _lock: File,
}

/// Reserves a range for a sandbox of this berth user.
pub(crate) fn claim(config: &Config, user: &str) -> Result<Claim> {
    const STEP: &str = "claim host ids for the sandbox";
    if config.identity.is_host_root() {
        return claim_for_root(&config.dir).step(STEP);
    }
    let ranges = user_ranges(config.identity.blocks());
    let claimed = claim_for_user(&config.ranges_dir(), ranges.len(), user).step(STEP)?;
    let (number, lock) = claimed.ok_or_else(|| {
        SandboxError::new(format!(
            "this host has ids for the sandboxes of only {} users at once, and other users have \
             them all. Try again when their sessions are suspended, or give berth more ids and \
             restart it: {ADD_IDS_COMMAND}",
            ranges.len()
        ))
    })?;
    Ok(Claim { range: ranges[number].clone(), _lock: lock })
}

/// Says how users are separated on this host, for `berth doctor`.
pub(crate) fn describe(identity: &Identity) -> String {
    match identity.blocks() {
        _ if identity.is_host_root() => "each sandbox has host ids of its own".into(),
        (blocks, _) if blocks > SMALL_RANGES => {
            format!("{blocks} users can run sandboxes at once, each on other host ids")
        }
        (blocks, _) => format!(
            "{} users can run sandboxes at once, each on other host ids. The first lacks the ids \
             {SMALL_START} to {}, and the last {SMALL_RANGES} have only the ids below {} and \
             nobody. For full ranges: {ADD_IDS_COMMAND}",
            blocks + SMALL_RANGES,
            SMALL_START + SMALL_RANGES * SMALL_SIZE - 1,
            SMALL_SIZE - 1,
        ),
    }
}

fn open_lock_file(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(path)
}

fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(false),
        locked => Ok(locked.map(|()| true)?),
    }
}

fn claim_for_root(dir: &Path) -> io::Result<Claim> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(ROOT_LOCKS)?;
    // Privileged pods on one node do not share the locks, so each starts its search somewhere else.
    let seed = Digest::of(format!("{:?} {dir:?}", rustix::system::uname().nodename())).hex();
    let start = u32::from_str_radix(&seed[..6], 16).unwrap_or_default();
    for number in (0..ROOT_RANGES).map(|step| (start + step) % ROOT_RANGES + 1) {
        let lock = open_lock_file(&Path::new(ROOT_LOCKS).join(number.to_string()))?;
        if try_lock(&lock)? {
            return Ok(Claim { range: root_range(number), _lock: lock });
        }
    }
    Err(io::Error::other(format!("this host already has {ROOT_RANGES} sandboxes")))
}

/// Root's ranges are numbered from 1, because the first block owns the unpacked layers.
fn root_range(number: u32) -> IdRange {
    let first = ROOT_RANGE + number * IDS;
    IdRange { ownership: Ownership::Shifted { uid: first, gid: first }, map: vec![[0, first, IDS]] }
}

/// The ranges of a non-root user with this many blocks of this size, the largest first.
fn user_ranges((blocks, size): (u32, u32)) -> Vec<IdRange> {
    let small_end = SMALL_START + SMALL_RANGES * SMALL_SIZE;
    let (map, small_ranges) = if blocks > SMALL_RANGES {
        (vec![[0, 0, size]], 0)
    } else {
        (vec![[0, 0, SMALL_START], [small_end, small_end, size - small_end]], SMALL_RANGES)
    };
    let full = (1..blocks).map(Identity::start_of_block).map(|first| IdRange {
        ownership: Ownership::Remapped { first, count: size },
        map: vec![[0, first, size]],
    });
    let small =
        (0..small_ranges).map(|number| SMALL_START + number * SMALL_SIZE).map(|first| IdRange {
            ownership: Ownership::Remapped { first, count: SMALL_SIZE },
            map: vec![[0, first, SMALL_SIZE - 1], [NOBODY, first + SMALL_SIZE - 1, 1]],
        });
    [IdRange { ownership: Ownership::Namespaced, map }]
        .into_iter()
        .chain(full)
        .chain(small)
        .collect()
}

/// Returns a range's number and its lock, or `None` if other users have them all. Each range has a
/// file that names its last user, and each sandbox has a shared lock on that file.
///
/// A user keeps their range until another needs it and there is no unused one. The largest ranges
/// are taken away last.
fn claim_for_user(dir: &Path, ranges: usize, user: &str) -> io::Result<Option<(usize, File)>> {
    let allocation_lock = open_lock_file(&dir.join("lock"))?;
    allocation_lock.lock()?;
    let name = Digest::of(user).hex();
    let path = |number: usize| dir.join(number.to_string());
    let users: Vec<_> =
        (0..ranges).map(|number| fs::read_to_string(path(number)).unwrap_or_default()).collect();
    let previous = users.iter().position(|other| *other == name);
    let unused = users.iter().position(String::is_empty);
    for number in previous.into_iter().chain(unused).chain((0..ranges).rev()) {
        let file = open_lock_file(&path(number))?;
        if previous != Some(number) {
            if !try_lock(&file)? {
                continue;
            }
            fs::write(path(number), &name)?;
        }
        return file.lock_shared().map(|()| Some((number, file)));
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_ranges_share_an_id_and_each_has_root_a_user_and_nobody() {
        for (blocks, expected) in [((1, IDS), 5), ((1, IDS - 1), 5), ((4, IDS), 8), ((5, IDS), 5)] {
            let (ranges, mut taken) = (user_ranges(blocks), std::collections::HashSet::new());
            assert_eq!(ranges.len(), expected);
            for IdRange { ownership, map } in ranges {
                let ids: std::collections::HashMap<_, _> = map
                    .iter()
                    .flat_map(|[inside, outside, count]| (*inside..inside + count).zip(*outside..))
                    .collect();
                assert!(ids.values().all(|id| *id != IDS && taken.insert(*id)));
                for id in [0, 1000, NOBODY] {
                    assert_eq!(ownership.to_host(id.into(), id.into()), (ids[&id], ids[&id]));
                    assert_eq!(ownership.to_layer(ids[&id], ids[&id]), (id, id));
                }
            }
        }
    }

    #[test]
    fn a_range_goes_to_another_user_only_when_none_of_its_sandboxes_runs() {
        let dir = tempfile::tempdir().unwrap();
        let claim = |user| claim_for_user(dir.path(), 2, user).unwrap();
        let (ann, again, bob) =
            (claim("ann").unwrap(), claim("ann").unwrap(), claim("bob").unwrap());
        assert_eq!([ann.0, again.0, bob.0], [0, 0, 1]);
        ann.1.unlock().unwrap();
        assert!(claim("cy").is_none());
        again.1.unlock().and_then(|()| bob.1.unlock()).unwrap();
        assert_eq!([claim("cy").unwrap().0, claim("ann").unwrap().0], [1, 0]);
    }

    #[test]
    fn roots_ranges_avoid_the_layers_block_each_other_and_systemds_range() {
        assert_eq!(root_range(1).map, [[0, ROOT_RANGE + IDS, IDS]]);
        assert_eq!(root_range(2).map, [[0, ROOT_RANGE + 2 * IDS, IDS]]);
        assert_eq!(root_range(ROOT_RANGES).map, [[0, 0x7FFE_0000 - IDS, IDS]]);
    }
}
