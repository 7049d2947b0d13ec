//! berth as its users run it, with real runc, git and Claude Code. Run these with `scripts/test`.

#[path = "../bed/mod.rs"]
mod bed;

mod allowlist;
mod api;
mod checkout;
mod claude;
mod credentials;
mod environments;
mod gitea;
mod github;
mod github_app;
mod images;
mod protocols;
mod push;
mod registries;
mod sandbox;
mod server;
mod sessions;
mod setup;
mod standalone;
mod tools;
