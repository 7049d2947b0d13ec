//! Which of the host's ids a sandbox's users are.

use std::process::Command;

use rustix::process::{getegid, geteuid};

use crate::error::{Result, SandboxError, run};
use crate::layer::{IDS, Ownership};

/// For root with no range of its own: above those that useradd and systemd hand out.
const ROOT_RANGE: u32 = 0x7000_0000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Identity {
    is_root: bool,
    first_uid: u32,
    first_gid: u32,
}

impl Identity {
    pub(crate) fn of_this_user() -> Result<Self> {
        let uid = geteuid().as_raw().to_string();
        let is_root = geteuid().is_root();
        // `id` asks every source of users, where /etc/passwd is only one.
        let name = Command::new("id").arg("-un").output().map(|output| output.stdout).unwrap_or_default();
        let name = String::from_utf8_lossy(&name).trim().to_owned();
        let first = |file: &str| {
            let range = first_range(&std::fs::read_to_string(file).unwrap_or_default(), &[&name, &uid]);
            range.or(is_root.then_some(ROOT_RANGE)).ok_or_else(|| {
                SandboxError::new(format!(
                    "{file} gives {name} no {IDS} subordinate ids. Add a free range, for example: \
                     sudo usermod --add-subuids 200000-265535 --add-subgids 200000-265535 {name}"
                ))
            })
        };
        Ok(Self { is_root, first_uid: first("/etc/subuid")?, first_gid: first("/etc/subgid")? })
    }

    /// The first of the subordinate ids, for root alone.
    pub(crate) fn range_of_root(self) -> Option<(u32, u32)> {
        self.is_root.then_some((self.first_uid, self.first_gid))
    }

    pub(crate) fn ownership(self) -> Ownership {
        if self.is_root {
            Ownership::Shifted { uid: self.first_uid, gid: self.first_gid }
        } else {
            Ownership::Namespaced
        }
    }

    /// Maps the keeper's user namespace, if it has one: the sandbox's ids, and above them the user's own.
    pub(super) fn map(self, pid: u32) -> Result<()> {
        if self.is_root {
            return Ok(());
        }
        for (program, first, own) in
            [("newuidmap", self.first_uid, geteuid().as_raw()), ("newgidmap", self.first_gid, getegid().as_raw())]
        {
            let arguments = [pid, 0, first, IDS, IDS, own, 1].map(|number| number.to_string());
            run(Command::new(program).args(arguments), "map subordinate ids (Debian's package is uidmap)")?;
        }
        Ok(())
    }
}

impl std::fmt::Display for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} {}", geteuid().as_raw(), self.first_uid, self.first_gid)
    }
}

fn first_range(table: &str, owners: &[&str]) -> Option<u32> {
    table.lines().find_map(|line| match line.trim().split(':').collect::<Vec<_>>()[..] {
        [owner, first, count] if owners.contains(&owner) && count.parse::<u32>().ok()? >= IDS => {
            first.parse().ok().filter(|first| (1..u32::MAX - IDS).contains(first))
        }
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_range_is_the_users_own_large_enough_and_never_the_hosts_root() {
        let table = "other:100000:65536\nme:200000:100\nme:0:65536\n1000:300000:65536\n";
        assert_eq!(first_range(table, &["me", "1000"]), Some(300_000));
        assert_eq!(first_range(table, &["me"]), None);
    }
}
