//! The real Codex, Gemini CLI and OpenCode, for a berth that has no package registry.

use super::{Bed, fixture};

impl Bed {
    /// Gives a running berth `codex`, `gemini` or `opencode`, as `images/agent.sh` installed it.
    pub(crate) fn import_agent(&self, name: &str) {
        let archive = fixture("agents").join(format!("{name}.tar.zst"));
        let mut import = self.command(&format!("agent import {name}"), &[]);
        super::Output::wait(import.arg(archive).spawn().unwrap()).ok();
    }
}
