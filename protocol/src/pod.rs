//! Constants shared by the orchestrator that creates a pod and the programs that run in it.

/// The group id of the runner's container. Only this group may use the pod's network.
pub const RUNNER_GROUP: u32 = 1337;

/// The volume into which the init container copies berth. It is read-only in the agent's container.
pub const TOOLS_DIR: &str = "/.berth";

/// The argument that the agent's container passes to the `start` script in [`TOOLS_DIR`].
pub const INIT_ARGUMENT: &str = "__pod";

/// A volume in the agent's container for berth's internal files.
pub const INTERNAL_DIR: &str = "/.berth-own";

/// Files in [`INTERNAL_DIR`] that are mounted into `/etc`. The pod's original files are shared with
/// the runner, so they must not be written.
pub const ETC_FILES: [&str; 2] = ["hosts", "resolv.conf"];

/// The volumes that snapshots and checkpoints store.
pub const STORED_DIRS: [&str; 2] = ["/workspace", "/root"];

/// An in-memory directory that is never stored in a layer. Every kind of sandbox has it.
pub const SCRATCH_DIR: &str = "/run/berth";

/// The variable that gives the name of the agent container's image.
pub const IMAGE_VARIABLE: &str = "BERTH_POD_IMAGE";

/// The advice to give when an unprivileged pod cannot create sandboxes.
pub const PRIVILEGED_POD_ADVICE: &str = "Privileged pods are root on their node. To allow them, \
    set runners.privileged=true in the chart, or give `kubernetes` the flag --privileged. A pool \
    with the isolation `sidecar` needs neither user namespaces nor privileged pods";
