//! What the orchestrator that makes a pod and the programs in that pod agree on.

/// The group of the runner's container, which alone may use the pod's network.
pub const RUNNER_GROUP: u32 = 1337;

/// A volume that the init container fills with berth's program. The agent's container may only read
/// it.
pub const TOOLS_DIR: &str = "/.berth";

/// What the agent's container gives to the script `start` in there.
pub const INIT_ARGUMENT: &str = "__pod";

/// A volume of the agent's container, for berth's own use.
pub const OWN_DIR: &str = "/.berth-own";

/// Files in that volume which are mounted in `/etc`. The pod's own are the runner's too, and must
/// not be written.
pub const ETC_FILES: [&str; 2] = ["hosts", "resolv.conf"];

/// The volumes that snapshots and checkpoints cover.
pub const KEPT_DIRS: [&str; 2] = ["/workspace", "/root"];

/// A folder in memory, which no layer ever holds. Every kind of sandbox has it.
pub const SCRATCH_DIR: &str = "/run/berth";

/// A variable of the agent's container that names its image.
pub const IMAGE_VARIABLE: &str = "BERTH_POD_IMAGE";

/// The next step when a pod cannot make sandboxes without privilege.
pub const ASK_FOR_PRIVILEGE: &str = "To run privileged pods, which are root on their node, set runners.privileged=true in the \
    chart, or give `kubernetes` the flag --privileged. The isolation sidecar needs neither";
