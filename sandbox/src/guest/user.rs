//! Running a command as a user other than the sandbox's root.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};

use crate::syscalls;

/// A user of a sandbox.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct User {
    /// The user's id.
    pub uid: u32,
    /// The user's primary group.
    pub gid: u32,
    /// All the groups that the user is in.
    pub groups: Vec<u32>,
}

impl User {
    /// Makes the command run as this user, with no other rights.
    pub fn apply_to(&self, command: &mut Command) {
        syscalls::switch_user(command, self, CapabilitySet::empty());
    }
}

/// Sets the user and the primary group of a session's command.
///
/// berth writes in a session as root: it fetches commits, and copies files in. So the user keeps
/// root's right to change any file. Users within one sandbox are not a security boundary.
pub(super) fn set_identity(command: &mut Command, user: Option<&User>, group: Option<u32>) {
    if let Some(user) = user {
        let user = User { gid: group.unwrap_or(user.gid), ..user.clone() };
        syscalls::switch_user(command, &user, CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER);
    } else if let Some(group) = group {
        command.gid(group);
    }
}
