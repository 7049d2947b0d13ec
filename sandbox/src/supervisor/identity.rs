//! Finds the host ids that berth may give to sandboxes.

use std::fs;
use std::process::Command;

use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use crate::error::{Result, SandboxError, Step};
use crate::layer::{IDS, Ownership};
use crate::program::run_program;

/// Root's ids start here, above those that useradd and systemd hand out.
pub(super) const ROOT_RANGE: u32 = 0x7000_0000;

/// The map of a user namespace must fit in one page.
const MAX_BLOCKS: usize = 100;

/// The user that berth runs as, and the blocks of ids that this user controls.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Identity {
    role: Role,
    /// The first uid and gid of each block of ids. Unpacked layers have the ids of the first
    /// block.
    blocks: Vec<(u32, u32)>,
    /// How many ids each block has.
    block_size: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Role {
    HostRoot,
    /// Root of a user namespace, such as a pod's. It has that namespace's ids, and no privileges on
    /// the host.
    NamespaceRoot,
    User,
}

impl Role {
    fn of_this_process() -> Self {
        // The file is missing if the kernel has no user namespaces.
        let is_initial = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
        if !geteuid().is_root() {
            Self::User
        } else if fs::read_to_string("/proc/self/uid_map").map_or(true, is_initial) {
            Self::HostRoot
        } else {
            Self::NamespaceRoot
        }
    }
}

/// Whether this process is root of the host, and not only of a user namespace.
pub(crate) fn is_host_root() -> bool {
    Role::of_this_process() == Role::HostRoot
}

impl Identity {
    /// Fails if this user has no complete block of subordinate ids.
    pub(crate) fn of_this_user() -> Result<Self> {
        let role = Role::of_this_process();
        let read = |file| fs::read_to_string(file).unwrap_or_default();
        if role == Role::NamespaceRoot {
            let (uids, gids) = (
                parse_id_map(&read("/proc/self/uid_map")),
                parse_id_map(&read("/proc/self/gid_map")),
            );
            // A pod has 65,536 ids, of which berth itself is one.
            let fit = |size| Self::new(role, &uids, &gids, size);
            return fit(IDS).or_else(|| fit(IDS - 1)).ok_or(SandboxError::new(format!(
                "berth runs in a user namespace with fewer than {IDS} ids. Give its container \
                 that many"
            )));
        }
        let uid = geteuid().as_raw().to_string();
        // `id` asks every source of users, where /etc/passwd is only one.
        let name =
            Command::new("id").arg("-un").output().map(|output| output.stdout).unwrap_or_default();
        let name = String::from_utf8_lossy(&name).trim().to_owned();
        let [uids, gids] = ["/etc/subuid", "/etc/subgid"].map(|file| {
            let mut ranges = parse_subordinate_ids(&read(file), &[&name, &uid]);
            ranges.extend((role == Role::HostRoot).then_some((ROOT_RANGE, IDS)));
            ranges
        });
        Self::new(role, &uids, &gids, IDS).ok_or_else(|| {
            SandboxError::new(format!(
                "/etc/subuid or /etc/subgid does not give {name} a range of {IDS} subordinate \
                 ids. Add a free range, for example: sudo usermod --add-subuids 2000000-3048575 \
                 --add-subgids 2000000-3048575 {name}"
            ))
        })
    }

    fn new(role: Role, uids: &[(u32, u32)], gids: &[(u32, u32)], block_size: u32) -> Option<Self> {
        let blocks: Vec<_> = split_into_blocks(uids, block_size)
            .into_iter()
            .zip(split_into_blocks(gids, block_size))
            .collect();
        (!blocks.is_empty()).then_some(Self { role, blocks, block_size })
    }

    pub(crate) fn is_host_root(&self) -> bool {
        self.role == Role::HostRoot
    }

    /// How many blocks of ids there are, and how many ids each has.
    pub(super) fn blocks(&self) -> (u32, u32) {
        (self.blocks.len() as u32, self.block_size)
    }

    /// Where a block starts in the supervisor's user namespace. The user's own id comes after the
    /// first block.
    pub(super) fn start_of_block(number: u32) -> u32 {
        if number == 0 { 0 } else { (number + 1) * IDS }
    }

    /// Who owns the files of a container's unpacked layers.
    pub(crate) fn ownership(&self) -> Ownership {
        let (uid, gid) = self.blocks[0];
        if self.is_host_root() { Ownership::Shifted { uid, gid } } else { Ownership::Namespaced }
    }

    /// Writes the id maps of the supervisor's user namespace, if it has one.
    pub(super) fn write_id_maps(&self, pid: u32) -> Result<()> {
        let (uids, gids): (Vec<_>, Vec<_>) = self.blocks.iter().copied().unzip();
        for (kind, firsts, current_id) in
            [("uid", uids, geteuid().as_raw()), ("gid", gids, getegid().as_raw())]
        {
            let blocks = (0..)
                .zip(firsts)
                .map(|(number, first)| [Self::start_of_block(number), first, self.block_size]);
            let map: String = blocks
                .chain([[IDS, current_id, 1]])
                .map(|[inside, outside, count]| format!("{inside} {outside} {count}\n"))
                .collect();
            match self.role {
                Role::HostRoot => {}
                Role::NamespaceRoot => fs::write(format!("/proc/{pid}/{kind}_map"), map)
                    .step("map the supervisor's ids")?,
                Role::User => run_program(
                    Command::new(format!("new{kind}map"))
                        .arg(pid.to_string())
                        .args(map.split_whitespace()),
                    "map subordinate ids (Debian's package is uidmap)",
                )?,
            }
        }
        Ok(())
    }
}

/// Stored in the engine's folder, to detect a change of mapping. The format must not change.
impl std::fmt::Display for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} {}", geteuid().as_raw(), self.blocks[0].0, self.blocks[0].1)
    }
}

/// Parses `/etc/subuid` or `/etc/subgid` into the first id and the length of each range of these
/// owners. A range that contains root's id is left out.
fn parse_subordinate_ids(table: &str, owners: &[&str]) -> Vec<(u32, u32)> {
    let range = |line: &str| match line.trim().split(':').collect::<Vec<_>>()[..] {
        [owner, first, count] if owners.contains(&owner) => {
            first.parse().ok().zip(count.parse().ok())
        }
        _ => None,
    };
    table.lines().filter_map(range).filter(|(first, _)| *first > 0).collect()
}

/// The ranges of a `uid_map` or `gid_map`, without root's id.
fn parse_id_map(map: &str) -> Vec<(u32, u32)> {
    let range =
        |line: &str| match line.split_whitespace().flat_map(str::parse).collect::<Vec<u32>>()[..] {
            [0, _, count] => Some((1, count - 1)),
            [first, _, count] => Some((first, count)),
            _ => None,
        };
    map.lines().filter_map(range).collect()
}

/// Cuts ranges into blocks that do not overlap, and returns the first id of each.
fn split_into_blocks(ranges: &[(u32, u32)], size: u32) -> Vec<u32> {
    let mut blocks = Vec::<u32>::new();
    for (first, count) in ranges {
        for block in 0..count.min(&(u32::MAX - first)) / size {
            let start = first + block * size;
            if blocks.len() < MAX_BLOCKS && blocks.iter().all(|other| other.abs_diff(start) >= size)
            {
                blocks.push(start);
            }
        }
    }
    blocks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_complete_distinct_the_users_and_never_contain_root() {
        let table = "other:100000:65536\nme:200000:100\nme:0:65536\n1000:300000:140000\nme:310000:\
                     65536\nme:900000:65536";
        assert_eq!(
            split_into_blocks(&parse_subordinate_ids(table, &["me", "1000"]), IDS),
            [300_000, 365_536, 900_000]
        );
        assert!(split_into_blocks(&parse_subordinate_ids(table, &["stranger"]), IDS).is_empty());
    }

    #[test]
    fn a_pods_namespace_has_one_block_without_its_root() {
        let ranges = parse_id_map("         0    3211264      65536\n");
        assert_eq!(
            (split_into_blocks(&ranges, IDS), split_into_blocks(&ranges, IDS - 1)),
            (vec![], vec![1])
        );
    }
}
