//! The control plane: the HTTP API, the database, and the queue of sessions with their leases.
//!
//! Each feature is a folder with its `routes`, its SQL `queries`, and its rules in files named
//! for their subject. Other features use only what its root file exports.
//!
//! | Folder | Owns |
//! |---|---|
//! | `sessions` | Plans, the event log, the state machine, checkpoints, exports |
//! | `scheduling` | Pools, the queue, leases, runners, work orders, machines |
//! | `environments` | Environments, images, snapshots, prebuilds, credentials |
//! | `agents` | Custom agents, pinned versions, installed copies |
//! | `profiles` | Users' and the team's instructions, skills and managed settings |
//! | `automation` | Routines, triggers, auto-fix, webhooks |
//! | `forge` | The APIs and events of GitHub, GitLab and Gitea, and the GitHub App |
//! | `connectors` | Users' remote MCP servers, their OAuth sign-ins and their tokens |
//! | `identity` | Users, tokens, sign-in, access rules, the team, the audit log |
//! | `models` | Providers' keys, the choice among them, and prices |
//! | `previews` | A session's ports, their origins, tickets, sharing and the HTTP proxy |
//! | `usage` | Cost and time, and the limits on them |
//! | `tunnel` | Streams into a session's sandbox: access, waking, links, other replicas |
//! | `infra` | The database, blobs, background jobs, errors, HTTP plumbing |
//!
//! Start with [`Control`], then `sessions/lifecycle.rs` and `scheduling/queries/leases.rs`.

#![forbid(unsafe_code)]

mod agents;
mod automation;
mod connectors;
mod control;
mod environments;
mod forge;
mod identity;
mod infra;
mod models;
mod previews;
mod profiles;
mod router;
mod scheduling;
mod sessions;
#[cfg(test)]
mod testing;
mod tunnel;
mod usage;

pub use control::{Control, ControlConfig};
pub use identity::OidcConfig;
pub use infra::backup::{back_up, restore};
pub use infra::cleanup::Retention;
pub use infra::error::ControlError;
pub use infra::migrate::{Migrated, migrate};
pub use infra::storage::Storage;
pub use previews::PreviewDomain;
