//! Distinguishes files that the start script's services write during a turn from files that the
//! turn writes.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// In a sandbox the start script runs in this group, `daemon` on Debian, so each file that its
/// services create has it.
pub const SERVICE_GROUP: u32 = 1;

/// The variable with the id of the agent's user, if that is not root.
pub const AGENT_UID_VARIABLE: &str = "BERTH_AGENT_UID";

/// What the services in this sandbox are doing now.
#[derive(Default)]
pub(crate) struct Services {
    /// Whether processes here can have the service group. On a runner's own host they cannot.
    uses_group: bool,
    /// Whether any service is running.
    pub(crate) are_running: bool,
    /// The users other than root and the agent that have a process running, such as `postgres`.
    users: HashSet<u32>,
    /// The files that services have open for writing.
    open_files: HashSet<PathBuf>,
}

impl Services {
    /// Reads the running processes from `/proc`.
    pub(crate) fn find() -> Self {
        let mut services =
            Self { uses_group: std::env::var_os("BERTH_SCRATCH").is_none(), ..Self::default() };
        if !services.uses_group {
            return services;
        }
        let agent = std::env::var(AGENT_UID_VARIABLE).ok().and_then(|id| id.parse().ok());
        for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let status = fs::read_to_string(process.path().join("status")).unwrap_or_default();
            let id = |name| {
                status.lines().find_map(|line| {
                    line.strip_prefix(name)?.split_whitespace().next()?.parse::<u32>().ok()
                })
            };
            let (Some(user), Some(group)) = (id("Uid:"), id("Gid:")) else { continue };
            if user != 0 && Some(user) != agent {
                services.users.insert(user);
            }
            if group != SERVICE_GROUP {
                continue;
            }
            services.are_running = true;
            // The mode of a descriptor's link says how the file was opened.
            let is_writing =
                |link: &fs::DirEntry| link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0);
            let links = fs::read_dir(process.path().join("fd")).into_iter().flatten().flatten();
            let written = links.filter(is_writing);
            services.open_files.extend(written.filter_map(|link| fs::read_link(link.path()).ok()));
        }
        services
    }

    /// Whether the file has the service group, or belongs to a service's user.
    pub(crate) fn created(&self, file: &Path) -> bool {
        let is_from_service =
            |file: fs::Metadata| file.gid() == SERVICE_GROUP || self.users.contains(&file.uid());
        self.uses_group && file.symlink_metadata().is_ok_and(is_from_service)
    }

    /// Whether a service has the file open for writing.
    pub(crate) fn are_writing(&self, file: &Path) -> bool {
        self.open_files.contains(file)
    }
}
