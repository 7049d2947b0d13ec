//! berth as its users run it, with real runc, git and Claude Code. Run these with `scripts/test`.

#[path = "../bed/mod.rs"]
mod bed;

mod allowlist;
mod api;
mod checkout;
mod checkpoints;
mod claude;
mod credentials;
mod dispatch;
mod environments;
mod faults;
mod gitea;
mod github;
mod github_app;
mod housekeeping;
mod images;
mod lifecycle;
mod protocols;
mod push;
mod registries;
mod results;
mod sandbox;
mod server;
mod sessions;
mod setup;
mod standalone;
mod tools;
