//! The scripts in `tests/mcp`, which use the official MCP SDK.

use std::process::Command;

use serde_json::Value;

use super::{Bed, Daemon, eventually, fixture, source};

/// Where `tests/mcp/servers.cjs` listens.
pub(crate) const MCP: &str = "http://127.0.0.1:7300";

impl Bed {
    pub(crate) fn mcp_script(&self, name: &str) -> Command {
        let mut node = self.program(fixture("node"));
        node.arg(source("tests/mcp").join(name)).env("NODE_PATH", fixture("mcp/node_modules"));
        node
    }

    /// Starts the MCP servers, and returns when all of them listen.
    pub(crate) fn mcp_servers(&self) -> Daemon {
        let servers = self.daemon("mcp", &self.mcp_script("servers.cjs"));
        eventually("the SDK's example", || {
            (servers.log().matches("listening on port").count() == 2).then_some(())
        });
        servers
    }

    /// The calls, tokens and refreshes that the MCP servers have seen.
    pub(crate) fn mcp_seen(&self) -> Value {
        self.sh(&format!("curl -sSf {MCP}/seen")).json()
    }
}
