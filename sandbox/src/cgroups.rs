//! Creates and removes cgroups, v1 and v2. Every cgroup that berth creates is below this process's
//! cgroup, and its name starts with one prefix.
//!
//! The container runtime gets no cgroup path, because only then does it skip hierarchies that the
//! user cannot write. It then puts a container below its own cgroup in v1, and beside its own
//! cgroup in v2. The supervisor's cgroup is chosen so that containers land below the prefix in
//! both.

mod delegation;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{Result, Step};
use crate::limits::Limits;

const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
const CPU_PERIOD_MICROS: f64 = 100_000.0;

/// One engine's cgroups. This is stored as `cgroups.json`, from which the next engine cleans up
/// after a crash, so the stored field names must not change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Cgroups {
    prefix: String,
    hierarchies: Vec<Hierarchy>,
    /// The controllers that a container's limits can use.
    usable: Vec<String>,
    /// Whether the memory controller can limit swap.
    limits_swap: bool,
    /// v1 refuses a quota above the parent's.
    #[serde(rename = "most_cpus")]
    max_cpus: usize,
}

/// This process's cgroup in one hierarchy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Hierarchy {
    #[serde(rename = "own")]
    path: PathBuf,
    /// Empty for v2.
    controllers: Vec<String>,
}

impl Cgroups {
    /// Removes the cgroups of the engine that wrote `record`, and creates this engine's.
    pub(crate) fn create(prefix: String, record: &Path) -> Result<Self> {
        Self::remove_recorded(record);
        let max_cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let mut cgroups = Self {
            prefix,
            hierarchies: current_hierarchies(),
            usable: Vec::new(),
            limits_swap: false,
            max_cpus,
        };
        // The record is written first, so that a crash cannot leave a cgroup that it does not
        // cover.
        fs::write(record, json!(cgroups).to_string())
            .step(format_args!("write {}", record.display()))?;
        for (cgroup, controllers) in cgroups.supervisor_cgroups() {
            if fs::create_dir_all(&cgroup).is_err() {
                continue;
            }
            let usable =
                if controllers.is_empty() { enable_controllers(&cgroup) } else { controllers };
            cgroups.limits_swap |= ["memory.memsw.limit_in_bytes", "memory.swap.max"]
                .iter()
                .any(|file| cgroup.join(file).exists());
            cgroups.usable.extend(usable);
        }
        Ok(cgroups)
    }

    fn remove_recorded(record: &Path) {
        let Ok(json) = fs::read(record) else { return };
        if let Ok(earlier) = serde_json::from_slice::<Self>(&json) {
            earlier.remove_all();
        }
    }

    /// Cgroups with these usable controllers, which exist nowhere.
    #[cfg(test)]
    pub(crate) fn with_controllers(controllers: &[&str]) -> Self {
        let usable = controllers.iter().map(|name| name.to_string()).collect();
        Self {
            prefix: "test".into(),
            hierarchies: Vec::new(),
            usable,
            limits_swap: true,
            max_cpus: 4,
        }
    }

    /// The supervisor's cgroup in each hierarchy that berth uses, with its v1 controllers.
    fn supervisor_cgroups(&self) -> Vec<(PathBuf, Vec<String>)> {
        match &self.hierarchies[..] {
            [only] if only.controllers.is_empty() => {
                vec![(only.path.join(&self.prefix).join("supervisor"), Vec::new())]
            }
            all => all
                .iter()
                .filter(|hierarchy| {
                    hierarchy.controllers.iter().any(|name| CONTROLLERS.contains(&name.as_str()))
                })
                .map(|hierarchy| (hierarchy.path.join(&self.prefix), hierarchy.controllers.clone()))
                .collect(),
        }
    }

    /// Moves the supervisor into those of its cgroups that could be created.
    pub(crate) fn adopt(&self, supervisor: u32) {
        for (cgroup, _) in
            self.supervisor_cgroups().into_iter().filter(|(cgroup, _)| cgroup.is_dir())
        {
            if let Err(error) = fs::write(cgroup.join("cgroup.procs"), supervisor.to_string()) {
                tracing::warn!(%error, "cannot move the supervisor into {}", cgroup.display());
            }
        }
    }

    /// The id of a job's container, which the runtime also uses as the name of its cgroup.
    pub(crate) fn container_id(&self, job: u64) -> String {
        format!("{}-{job}", self.prefix)
    }

    /// Whether a container's limits can use this controller.
    pub(crate) fn has(&self, controller: &str) -> bool {
        self.usable.iter().any(|name| name == controller)
    }

    /// The `resources` of an OCI configuration.
    pub(crate) fn resources(&self, limits: &Limits) -> Value {
        let quota = (limits.cpus.min(self.max_cpus as f64) * CPU_PERIOD_MICROS) as u64;
        let cpu = json!({"quota": quota, "period": CPU_PERIOD_MICROS as u64});
        // `swap` limits memory and swap together, so this value allows no swap.
        let swap = self.limits_swap.then_some(limits.memory_bytes);
        let memory = json!({"limit": limits.memory_bytes, "swap": swap});
        json!({
            "cpu": self.has("cpu").then_some(cpu),
            "memory": self.has("memory").then_some(memory),
            "pids": self.has("pids").then(|| json!({"limit": limits.processes})),
        })
    }

    /// Where the runtime may have put a container, in every hierarchy.
    fn container_cgroups(&self, id: &str) -> impl Iterator<Item = PathBuf> {
        self.hierarchies.iter().flat_map(move |Hierarchy { path, .. }| {
            [path.join(id), path.join(&self.prefix).join(id)]
        })
    }

    /// The container's cgroup in v2, if it has one.
    pub(crate) fn freezer(&self, id: &str) -> Option<PathBuf> {
        self.container_cgroups(id).find(|cgroup| cgroup.join("cgroup.freeze").exists())
    }

    /// The `memory.stat` file of the container's cgroup, if it has one.
    pub(crate) fn memory_stat(&self, id: &str) -> Option<PathBuf> {
        self.container_cgroups(id)
            .map(|cgroup| cgroup.join("memory.stat"))
            .find(|file| file.exists())
    }

    pub(crate) fn remove_container(&self, id: &str) {
        self.container_cgroups(id).for_each(|cgroup| remove(&cgroup));
    }

    /// Removes the cgroups of a dead supervisor's containers, but not the supervisor's cgroups.
    pub(crate) fn remove_containers(&self) {
        let parents = self
            .hierarchies
            .iter()
            .flat_map(|Hierarchy { path, .. }| [path.clone(), path.join(&self.prefix)]);
        let prefix = format!("{}-", self.prefix);
        let children = parents.filter_map(|parent| fs::read_dir(parent).ok()).flatten().flatten();
        children
            .filter(|child| child.file_name().to_string_lossy().starts_with(&prefix))
            .for_each(|child| remove(&child.path()));
    }

    /// Removes every cgroup with this engine's prefix, and all cgroups below those.
    pub(crate) fn remove_all(&self) {
        let children = self
            .hierarchies
            .iter()
            .filter_map(|hierarchy| fs::read_dir(&hierarchy.path).ok())
            .flatten()
            .flatten();
        children
            .filter(|child| child.file_name().to_string_lossy().starts_with(&self.prefix))
            .for_each(|child| remove(&child.path()));
    }
}

/// Removes a cgroup and those below it, if it exists. Retries for 5 seconds, because killed
/// processes take a moment to leave.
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

/// Enables v2's controllers down to the supervisor's level, and returns those that it could enable.
fn enable_controllers(cgroup: &Path) -> Vec<String> {
    let (Some(parent), Some(path)) = (cgroup.parent(), cgroup.ancestors().nth(2)) else {
        return Vec::new();
    };
    // Only the root cgroup may both contain processes and enable controllers for its children. So
    // anywhere else, this process first moves into a leaf.
    let is_root = !path.join("cgroup.type").exists();
    let leaf = path.join("berth");
    let move_to_leaf = || {
        fs::create_dir_all(&leaf).and_then(|()| fs::write(leaf.join("cgroup.procs"), "0")).is_ok()
    };
    if !(is_root || (is_alone(path) && move_to_leaf())) {
        return Vec::new();
    }
    let enable = |name: &&str| {
        [path, parent].iter().all(|level| {
            fs::write(level.join("cgroup.subtree_control"), format!("+{name}")).is_ok()
        })
    };
    CONTROLLERS.into_iter().filter(enable).map(str::to_owned).collect()
}

/// Whether this process is the only one in the cgroup.
fn is_alone(cgroup: &Path) -> bool {
    fs::read_to_string(cgroup.join("cgroup.procs"))
        .is_ok_and(|pids| pids.trim() == std::process::id().to_string())
}

/// A `systemd-run` command under which to restart berth, if that is needed and works.
///
/// On cgroup v2, limits need a cgroup that berth has to itself, which a login shell's is not.
pub fn delegating_command() -> Option<Command> {
    let [Hierarchy { path, controllers }] = &current_hierarchies()[..] else { return None };
    let writable = rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok();
    if !controllers.is_empty()
        || (writable && is_alone(path))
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

/// The numbers in these files of this process's cgroups, and of their ancestors.
pub(crate) fn limits_above(files: &[&str]) -> Vec<u64> {
    let hierarchies = current_hierarchies();
    let cgroups = hierarchies.iter().flat_map(|hierarchy| hierarchy.path.ancestors());
    let files = cgroups.flat_map(|cgroup| files.iter().map(|file| cgroup.join(file)));
    files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).collect()
}

fn current_hierarchies() -> Vec<Hierarchy> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    parse_hierarchies(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo"))
}

/// Parses `/proc/self/cgroup` and `/proc/self/mountinfo`.
fn parse_hierarchies(memberships: &str, mountinfo: &str) -> Vec<Hierarchy> {
    let locate = |membership: &str| {
        let (names, cgroup) = membership.split_once(':')?.1.split_once(':')?;
        let controllers: Vec<String> = names.split_terminator(',').map(str::to_owned).collect();
        let path = mountinfo.lines().rev().find_map(|mount| {
            let (mount_fields, filesystem) = mount.split_once(" - ")?;
            let is_match =
                match (filesystem.split(' ').collect::<Vec<_>>().as_slice(), controllers.first()) {
                    (["cgroup2", ..], None) => true,
                    (["cgroup", _, options], Some(controller)) => {
                        options.split(',').any(|option| option == controller)
                    }
                    _ => false,
                };
            let mut fields = mount_fields.split(' ').skip(3);
            let below_root =
                Path::new(cgroup).strip_prefix(fields.next()?).ok().filter(|_| is_match)?;
            Some(Path::new(fields.next()?).join(below_root))
        })?;
        Some(Hierarchy { path, controllers })
    };
    memberships.lines().filter_map(locate).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_current_cgroup_is_found_in_v1_and_v2() {
        let mountinfo = "30 25 0:26 /pod /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup \
                         rw,cpu,cpuacct\n31 25 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup \
                         rw,cpuset\n32 25 0:28 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n";
        let found = parse_hierarchies(
            "4:memory:/a\n3:cpu,cpuacct:/pod/app\n0::/user.slice/x:y.scope\n",
            mountinfo,
        );
        let expected = [
            Hierarchy {
                path: "/sys/fs/cgroup/cpu,cpuacct/app".into(),
                controllers: vec!["cpu".into(), "cpuacct".into()],
            },
            Hierarchy {
                path: "/sys/fs/cgroup/unified/user.slice/x:y.scope".into(),
                controllers: vec![],
            },
        ];
        assert_eq!(found, expected);
    }

    /// Release 0.1.0 named the supervisor's cgroup `keeper`.
    #[test]
    fn the_cgroups_of_a_crashed_first_release_are_removed_and_no_others() {
        let root = tempfile::tempdir().unwrap();
        for cgroup in ["berth-abc/keeper", "berth-abc/berth-abc-1", "berth-abc-2", "berth-other"] {
            fs::create_dir_all(root.path().join(cgroup)).unwrap();
        }
        let record = json!({
            "prefix": "berth-abc",
            "hierarchies": [{"own": root.path(), "controllers": []}],
            "usable": ["cpu"],
            "limits_swap": false,
            "most_cpus": 2,
        });
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, record.to_string()).unwrap();
        Cgroups::remove_recorded(file.path());
        let left = fs::read_dir(&root).unwrap().map(|entry| entry.unwrap().file_name());
        assert_eq!(left.collect::<Vec<_>>(), ["berth-other"]);
    }

    #[test]
    fn resources_use_only_usable_controllers_and_no_more_cpus_than_the_host_has() {
        let limits = Limits { cpus: 16.0, ..Limits::EXAMPLE };
        let expected = json!({
            "cpu": {"quota": 400_000, "period": 100_000},
            "memory": {"limit": 1 << 30, "swap": 1 << 30},
            "pids": null,
        });
        assert_eq!(Cgroups::with_controllers(&["cpu", "memory"]).resources(&limits), expected);
    }
}
