//! Control groups, v1 and v2. Everything that berth makes is below the process's own cgroup, and
//! named by one prefix.
//!
//! The runtime is given no cgroup path, because only then does it pass over hierarchies that a user
//! cannot write. It puts a container below its own cgroup in v1 and beside it in v2, so the supervisor
//! is placed to suit.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Limits;
use crate::error::{Result, Step};

const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
const CPU_PERIOD: f64 = 100_000.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Cgroups {
    prefix: String,
    hierarchies: Vec<Hierarchy>,
    /// The controllers that a container's limits can use.
    usable: Vec<String>,
    limits_swap: bool,
    /// v1 refuses a quota above the parent's.
    most_cpus: usize,
}

/// This process's place in one hierarchy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Hierarchy {
    own: PathBuf,
    /// Empty for v2.
    controllers: Vec<String>,
}

impl Cgroups {
    /// Removes what the run that wrote `record` left behind, and makes this run's cgroups.
    pub(crate) fn create(prefix: String, record: &Path) -> Result<Self> {
        if let Ok(Ok(earlier)) = fs::read(record).map(|json| serde_json::from_slice::<Self>(&json))
        {
            earlier.remove_all();
        }
        let most_cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let mut cgroups = Self {
            prefix,
            hierarchies: own_hierarchies(),
            usable: Vec::new(),
            limits_swap: false,
            most_cpus,
        };
        // The duty to clean up is on disk before there is anything to clean.
        fs::write(record, json!(cgroups).to_string())
            .step(format_args!("write {}", record.display()))?;
        for (home, controllers) in cgroups.supervisor_homes() {
            if fs::create_dir_all(&home).is_err() {
                continue;
            }
            let usable =
                if controllers.is_empty() { enable_controllers(&home) } else { controllers };
            cgroups.limits_swap |= ["memory.memsw.limit_in_bytes", "memory.swap.max"]
                .iter()
                .any(|file| home.join(file).exists());
            cgroups.usable.extend(usable);
        }
        Ok(cgroups)
    }

    fn supervisor_homes(&self) -> Vec<(PathBuf, Vec<String>)> {
        match &self.hierarchies[..] {
            [only] if only.controllers.is_empty() => {
                vec![(only.own.join(&self.prefix).join("supervisor"), Vec::new())]
            }
            all => all
                .iter()
                .filter(|hierarchy| {
                    hierarchy.controllers.iter().any(|name| CONTROLLERS.contains(&name.as_str()))
                })
                .map(|hierarchy| (hierarchy.own.join(&self.prefix), hierarchy.controllers.clone()))
                .collect(),
        }
    }

    /// Moves the supervisor into its cgroups, where they could be made.
    pub(crate) fn adopt(&self, supervisor: u32) {
        for (home, _) in self.supervisor_homes().into_iter().filter(|(home, _)| home.is_dir()) {
            if let Err(error) = fs::write(home.join("cgroup.procs"), supervisor.to_string()) {
                tracing::warn!(%error, "cannot move the supervisor into {}", home.display());
            }
        }
    }

    pub(crate) fn container_id(&self, job: u64) -> String {
        format!("{}-{job}", self.prefix)
    }

    pub(crate) fn has(&self, controller: &str) -> bool {
        self.usable.iter().any(|name| name == controller)
    }

    /// The `resources` of an OCI configuration.
    pub(super) fn resources(&self, limits: &Limits) -> Value {
        let quota = (limits.cpus.min(self.most_cpus as f64) * CPU_PERIOD) as u64;
        json!({
            "cpu": self.has("cpu").then(|| json!({"quota": quota, "period": CPU_PERIOD as u64})),
            "memory": self.has("memory").then(|| json!({"limit": limits.memory_bytes, "swap": self.limits_swap.then_some(limits.memory_bytes)})),
            "pids": self.has("pids").then(|| json!({"limit": limits.processes})),
        })
    }

    /// Where the runtime may have put a container, in every hierarchy.
    fn places(&self, id: &str) -> impl Iterator<Item = PathBuf> {
        self.hierarchies
            .iter()
            .flat_map(move |Hierarchy { own, .. }| [own.join(id), own.join(&self.prefix).join(id)])
    }

    /// The container's cgroup in v2, if it has one.
    pub(super) fn freezer(&self, id: &str) -> Option<PathBuf> {
        self.places(id).find(|cgroup| cgroup.join("cgroup.freeze").exists())
    }

    pub(super) fn memory_stat(&self, id: &str) -> Option<PathBuf> {
        self.places(id).map(|cgroup| cgroup.join("memory.stat")).find(|file| file.exists())
    }

    pub(super) fn remove_container(&self, id: &str) {
        self.places(id).for_each(|cgroup| remove(&cgroup));
    }

    /// Removes what a supervisor that died has left, and keeps the supervisor's own cgroups.
    pub(crate) fn remove_containers(&self) {
        let parents = self
            .hierarchies
            .iter()
            .flat_map(|Hierarchy { own, .. }| [own.clone(), own.join(&self.prefix)]);
        let prefix = format!("{}-", self.prefix);
        let children = parents.filter_map(|parent| fs::read_dir(parent).ok()).flatten().flatten();
        children
            .filter(|child| child.file_name().to_string_lossy().starts_with(&prefix))
            .for_each(|child| remove(&child.path()));
    }

    pub(crate) fn remove_all(&self) {
        let children = self
            .hierarchies
            .iter()
            .filter_map(|hierarchy| fs::read_dir(&hierarchy.own).ok())
            .flatten()
            .flatten();
        children
            .filter(|child| child.file_name().to_string_lossy().starts_with(&self.prefix))
            .for_each(|child| remove(&child.path()));
    }
}

/// Removes a cgroup and those below it, if it is there. Killed processes take a moment to leave.
fn remove(cgroup: &Path) {
    let Ok(entries) = fs::read_dir(cgroup) else { return };
    entries
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .for_each(|child| remove(&child.path()));
    for attempts_left in (0..250).rev() {
        match fs::remove_dir(cgroup) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy && attempts_left > 0 => {
                std::thread::sleep(Duration::from_millis(20))
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return eprintln!("berth: cannot remove {}: {error}", cgroup.display());
            }
            _ => return,
        }
    }
}

/// Hands v2's controllers down to the supervisor's level, and returns those that arrived.
fn enable_controllers(home: &Path) -> Vec<String> {
    let (Some(parent), Some(own)) = (home.parent(), home.ancestors().nth(2)) else {
        return Vec::new();
    };
    // Only the root may both hold processes and hand controllers down. So this process steps into a
    // leaf.
    let is_root = !own.join("cgroup.type").exists();
    let leaf = own.join("berth");
    let vacate = || {
        fs::create_dir_all(&leaf).and_then(|()| fs::write(leaf.join("cgroup.procs"), "0")).is_ok()
    };
    if !(is_root || (is_alone(own) && vacate())) {
        return Vec::new();
    }
    let enable = |name: &&str| {
        [own, parent]
            .iter()
            .all(|at| fs::write(at.join("cgroup.subtree_control"), format!("+{name}")).is_ok())
    };
    CONTROLLERS.into_iter().filter(enable).map(str::to_owned).collect()
}

fn is_alone(cgroup: &Path) -> bool {
    fs::read_to_string(cgroup.join("cgroup.procs"))
        .is_ok_and(|pids| pids.trim() == std::process::id().to_string())
}

/// On cgroup v2, limits need a cgroup that berth has to itself, which a login shell's is not.
/// Where systemd can make one, this is the command to put before berth's own.
pub fn delegating_command() -> Option<Command> {
    let [Hierarchy { own, controllers }] = &own_hierarchies()[..] else { return None };
    let writable = rustix::fs::access(own, rustix::fs::Access::WRITE_OK).is_ok();
    if !controllers.is_empty()
        || (writable && is_alone(own))
        || !Path::new("/run/systemd/system").is_dir()
    {
        return None;
    }
    let command = || {
        let mut command = Command::new("systemd-run");
        command.args((!rustix::process::geteuid().is_root()).then_some("--user"));
        command.args([
            "--scope",
            "--quiet",
            "--collect",
            "--property=Delegate=yes",
            "--property=TasksMax=infinity",
            "--",
        ]);
        command
    };
    command()
        .arg("true")
        .stderr(Stdio::null())
        .status()
        .is_ok_and(|status| status.success())
        .then(command)
}

/// The limits in these files of this process's cgroups, and of those above them.
pub(super) fn limits_above(files: &[&str]) -> Vec<u64> {
    let hierarchies = own_hierarchies();
    let cgroups = hierarchies.iter().flat_map(|hierarchy| hierarchy.own.ancestors());
    let files = cgroups.flat_map(|cgroup| files.iter().map(|file| cgroup.join(file)));
    files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).collect()
}

fn own_hierarchies() -> Vec<Hierarchy> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    hierarchies(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo"))
}

fn hierarchies(memberships: &str, mountinfo: &str) -> Vec<Hierarchy> {
    let locate = |membership: &str| {
        let (names, path) = membership.split_once(':')?.1.split_once(':')?;
        let controllers: Vec<String> = names.split_terminator(',').map(str::to_owned).collect();
        let own = mountinfo.lines().rev().find_map(|mount| {
            let (place, filesystem) = mount.split_once(" - ")?;
            let holds =
                match (filesystem.split(' ').collect::<Vec<_>>().as_slice(), controllers.first()) {
                    (["cgroup2", ..], None) => true,
                    (["cgroup", _, options], Some(controller)) => {
                        options.split(',').any(|option| option == controller)
                    }
                    _ => false,
                };
            let mut fields = place.split(' ').skip(3);
            let below_root = Path::new(path).strip_prefix(fields.next()?).ok().filter(|_| holds)?;
            Some(Path::new(fields.next()?).join(below_root))
        })?;
        Some(Hierarchy { own, controllers })
    };
    memberships.lines().filter_map(locate).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_own_cgroup_is_found_in_v1_and_v2() {
        let mountinfo = "30 25 0:26 /pod /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n\
            31 25 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n\
            32 25 0:28 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n";
        let found = hierarchies(
            "4:memory:/a\n3:cpu,cpuacct:/pod/app\n0::/user.slice/x:y.scope\n",
            mountinfo,
        );
        let expected = [
            Hierarchy {
                own: "/sys/fs/cgroup/cpu,cpuacct/app".into(),
                controllers: vec!["cpu".into(), "cpuacct".into()],
            },
            Hierarchy {
                own: "/sys/fs/cgroup/unified/user.slice/x:y.scope".into(),
                controllers: vec![],
            },
        ];
        assert_eq!(found, expected);
    }
}
