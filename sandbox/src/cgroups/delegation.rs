//! Lets a container create cgroups below its own, for Docker. Its own limits stay out of its reach.

use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;
use std::{fs, io};

use super::{Cgroups, Hierarchy};
use crate::error::{Result, Step};
use crate::layer::IDS;

/// The v1 controllers that a container may use. It never gets the freezer, because a process that
/// v1 has frozen cannot be killed.
const CONTROLLERS: [&str; 6] = ["blkio", "cpu", "cpuacct", "devices", "memory", "pids"];
/// The files that move processes, and pass controllers on.
const FILES: [&str; 4] = ["cgroup.procs", "cgroup.subtree_control", "cgroup.threads", "tasks"];

/// Cgroups are a resource of the whole host. Only v2 can limit them.
const V2_LIMITS: [(&str, &str); 2] =
    [("cgroup.max.depth", "16"), ("cgroup.max.descendants", "1000")];

impl Cgroups {
    /// Gives a container's cgroups to its root. Must be called before it runs any command.
    pub(crate) fn delegate(&self, id: &str, root: (u32, u32)) -> Result<()> {
        for Hierarchy { path, controllers } in &self.hierarchies {
            let is_delegated = self.hierarchies.len() == 1 && controllers.is_empty()
                || controllers.iter().any(|name| CONTROLLERS.contains(&name.as_str()));
            for cgroup in [path.join(id), path.join(&self.prefix).join(id)] {
                if cgroup.is_dir() {
                    set_owners(&cgroup, root, is_delegated)
                        .step(format_args!("give {} to the sandbox", cgroup.display()))?;
                }
            }
        }
        Ok(())
    }
}

fn set_owners(cgroup: &Path, (uid, gid): (u32, u32), is_delegated: bool) -> io::Result<()> {
    for (name, value) in V2_LIMITS.into_iter().filter(|(name, _)| cgroup.join(name).exists()) {
        fs::write(cgroup.join(name), value)?;
    }
    let set_owner = |path: &Path, is_given: bool| {
        if is_given {
            chown(path, Some(uid), Some(gid))
        } else if fs::metadata(path)?.uid() == uid {
            // Without root, the supervisor has the same id as some sandboxes' root. No sandbox has
            // the id of berth's own user.
            chown(path, Some(IDS), Some(IDS))
        } else {
            Ok(())
        }
    };
    for entry in fs::read_dir(cgroup)? {
        let entry = entry?;
        set_owner(
            &entry.path(),
            is_delegated && FILES.iter().any(|name| entry.file_name() == *name),
        )?;
    }
    set_owner(cgroup, is_delegated)
}
