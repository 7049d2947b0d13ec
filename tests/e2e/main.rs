//! berth as its users run it, with real runc, git and Claude Code. Run these with `scripts/test`.
//!
//! `tests/bed/mod.rs` shows how to write one.

#[path = "../bed/mod.rs"]
mod bed;

mod agent_conformance;
mod agent_install;
mod allowlist;
mod api;
mod attachments;
mod auto_fix;
mod budgets;
mod chart;
mod checkout;
mod checkpoints;
mod claude;
mod conformance;
mod console;
mod credentials;
mod devcontainers;
mod dispatch;
mod docker;
#[cfg(feature = "ec2")]
mod ec2;
mod ending;
mod environments;
mod errors;
mod exec;
mod faults;
mod files;
mod gitea;
mod github;
mod github_app;
mod hooks;
mod housekeeping;
mod identity;
mod images;
mod kubernetes;
mod lifecycle;
mod microvm;
mod neighbours;
mod orchestrator;
mod package;
mod pools;
mod prebuilds;
mod process;
mod profiles;
mod protocols;
mod providers;
mod pull_requests;
mod push;
mod registries;
mod releases;
mod replicas;
mod repositories;
mod results;
mod routines;
mod runner_claude;
mod runner_git;
mod runner_life;
mod sandbox;
mod server;
mod sessions;
mod setup;
mod ssh;
mod standalone;
mod storage;
mod team;
mod tools;
mod triggers;
mod tunnel;
mod updates;
mod visits;
mod warm;
mod webhooks;
