//! Which settings of an environment each kind of isolation supports.

use berth_protocol::environment::{EnvironmentSpec, NetworkLevel};
use berth_protocol::pool::{Isolation, Pool};
use berth_protocol::{AtField, ErrorCode, PoolId};

use crate::Control;
use crate::infra::error::{ControlError, Result};

const LIMITS: &str = "limits on CPU, memory or disk";

impl Control {
    /// Returns the environment's pool, or fails if that pool cannot run the environment.
    pub(crate) async fn check_pool(
        &self,
        spec: &EnvironmentSpec,
        has_credentials: bool,
    ) -> Result<Pool> {
        let pool = self
            .store
            .pool(spec.pool.as_deref().unwrap_or(PoolId::built_in().as_str()))
            .await
            .at("pool")?;
        let Some((field, setting, reason)) =
            unsupported_setting(pool.isolation, spec, has_credentials)
        else {
            return Ok(pool);
        };
        let message = format!(
            "the pool {} has the isolation {}, so its environments cannot have {setting}: {reason}",
            pool.name, pool.isolation
        );
        Err(ControlError::new(ErrorCode::UnsupportedIsolation, message).at(field))
    }
}

/// The first setting of `spec` that this isolation does not support: its field, its name in
/// words, and the reason.
fn unsupported_setting(
    isolation: Isolation,
    spec: &EnvironmentSpec,
    has_credentials: bool,
) -> Option<(&'static str, &'static str, &'static str)> {
    let limits = |spec: &EnvironmentSpec| (spec.cpus, spec.memory_bytes, spec.disk_bytes);
    let default = EnvironmentSpec::default();
    let has_image = spec.image != default.image;
    let has_limits = limits(spec) != limits(&default);
    Some(match isolation {
        Isolation::Process if has_credentials => {
            ("pool", "credentials", "there is no proxy between a session and the network")
        }
        Isolation::Process if spec.network != NetworkLevel::Full => (
            "network",
            "a network level below full",
            "nothing could enforce it. Add --network full",
        ),
        Isolation::Process if spec.setup_script.is_some() => {
            ("setup_script", "a setup script", "there is no snapshot to store its result in")
        }
        Isolation::Process | Isolation::Sidecar if spec.devcontainer.is_some() => (
            "devcontainer",
            "a dev container",
            "its sessions cannot start from an image that berth builds",
        ),
        Isolation::Process if has_image => {
            ("image", "an image", "a session runs on the runner's own filesystem")
        }
        Isolation::Process if has_limits => {
            ("pool", LIMITS, "a session has no cgroup. Set them on the runner, or in a wrapper")
        }
        Isolation::Process if spec.docker => {
            ("docker", "Docker", "a session uses whatever the runner's own machine has")
        }
        Isolation::Sidecar if spec.docker => (
            "docker",
            "Docker",
            "the agent's container has no privileges. Use a pool of containers or microVMs",
        ),
        Isolation::Sidecar if has_image => (
            "image",
            "an image",
            "a session uses its pod's image. Set it with the orchestrator's --session-image",
        ),
        Isolation::Sidecar if has_limits => (
            "pool",
            LIMITS,
            "a session has its pod's limits. Set them in the orchestrator's --pod-template",
        ),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_refused_only_where_nothing_could_enforce_it() {
        let refused = |isolation, spec: &EnvironmentSpec| {
            unsupported_setting(isolation, spec, false).map(|(_, setting, _)| setting)
        };
        let open = EnvironmentSpec { network: NetworkLevel::Full, ..Default::default() };
        let closed = EnvironmentSpec { network: NetworkLevel::None, ..open.clone() };
        let with_image = EnvironmentSpec { image: "other".into(), ..open.clone() };
        assert_eq!(refused(Isolation::Process, &open), None);
        assert_eq!(refused(Isolation::Process, &closed), Some("a network level below full"));
        assert_eq!(refused(Isolation::Sidecar, &closed), None);
        assert_eq!(refused(Isolation::Sidecar, &with_image), Some("an image"));
        let with_docker = EnvironmentSpec { docker: true, ..open.clone() };
        assert_eq!(refused(Isolation::Process, &with_docker), Some("Docker"));
        assert_eq!(refused(Isolation::Sidecar, &with_docker), Some("Docker"));
        assert_eq!(refused(Isolation::Microvm, &with_docker), None);
        assert!(unsupported_setting(Isolation::Process, &open, true).is_some());
    }
}
