//! Holding a member's own environment under the team's ceilings.
//!
//! One that would pass them cannot be saved. One that was saved before they were lowered is
//! narrowed at each use.

use berth_protocol::account::{Role, User};
use berth_protocol::environment::{EnvironmentSpec, NetworkLevel};
use berth_protocol::team::Ceilings;
use berth_protocol::{ErrorCode, Invalid};

use super::queries::environments::EnvironmentRecord;
use crate::Control;
use crate::infra::error::{ControlError, Result};

fn rank(level: NetworkLevel) -> u8 {
    match level {
        NetworkLevel::None => 0,
        NetworkLevel::Trusted => 1,
        NetworkLevel::Custom => 2,
        NetworkLevel::Full => 3,
    }
}

fn allows(ceilings: &Ceilings, level: NetworkLevel) -> bool {
    ceilings.network.is_none_or(|most| rank(level) <= rank(most))
}

/// A credential opens its hosts, as a rule does.
pub(crate) fn allows_own_hosts(ceilings: &Ceilings) -> bool {
    allows(ceilings, NetworkLevel::Custom)
}

/// Whether they ask for anything that only a sandbox can enforce.
pub(crate) fn need_sandbox(ceilings: &Ceilings) -> bool {
    !allows(ceilings, NetworkLevel::Full)
        || *ceilings != Ceilings { network: ceilings.network, ..Ceilings::default() }
}

pub(crate) fn refusal(what: impl std::fmt::Display) -> ControlError {
    ControlError::new(
        ErrorCode::Forbidden,
        format!(
            "a member's own environment cannot have {what}. See the ceilings with: berth team show"
        ),
    )
}

pub(crate) fn checked(mut ceilings: Ceilings) -> Result<Ceilings, Invalid> {
    ceilings.images.iter_mut().for_each(|image| *image = image.to_lowercase());
    // What no environment could have is no ceiling.
    let usual = EnvironmentSpec::default();
    let (cpus, memory_bytes) =
        (ceilings.cpus.unwrap_or(usual.cpus), ceilings.memory_bytes.unwrap_or(usual.memory_bytes));
    let (allow, disk_bytes) = (ceilings.denied_hosts.clone(), ceilings.disk_bytes);
    EnvironmentSpec { name: "ceilings".into(), allow, cpus, memory_bytes, disk_bytes, ..usual }
        .normalised()?;
    ceilings
        .images
        .iter()
        .try_for_each(|image| berth_protocol::limits::check_name("an image", image))
        .map(|()| ceilings)
}

pub(crate) fn narrowed(mut spec: EnvironmentSpec, ceilings: &Ceilings) -> EnvironmentSpec {
    match (spec.network, ceilings.network) {
        (level, _) if allows(ceilings, level) => {}
        (NetworkLevel::Custom, Some(NetworkLevel::Trusted)) if !spec.include_trusted => {
            spec.network = NetworkLevel::None
        }
        (NetworkLevel::Full, Some(NetworkLevel::Custom)) => spec.network = NetworkLevel::Trusted,
        (_, most) => spec.network = most.unwrap_or(spec.network),
    }
    spec.allow.retain(|_| allows_own_hosts(ceilings));
    // The model's servers would fetch from any host.
    spec.allow_model_fetch &=
        allows(ceilings, NetworkLevel::Full) && ceilings.denied_hosts.is_empty();
    spec.cpus = spec.cpus.min(ceilings.cpus.unwrap_or(f64::MAX));
    spec.memory_bytes = spec.memory_bytes.min(ceilings.memory_bytes.unwrap_or(u64::MAX));
    spec.disk_bytes = spec.disk_bytes.into_iter().chain(ceilings.disk_bytes).min();
    spec
}

pub(crate) fn check_image(image: &str, ceilings: &Ceilings) -> Result<()> {
    let is_allowed =
        ceilings.images.is_empty() || ceilings.images.iter().any(|allowed| allowed == image);
    if is_allowed { Ok(()) } else { Err(refusal(format_args!("the image {image}"))) }
}

/// Refuses what would be narrowed, unless it is only as it was `before`.
pub(crate) fn check(
    spec: &EnvironmentSpec,
    before: &EnvironmentSpec,
    ceilings: &Ceilings,
) -> Result<()> {
    let most = narrowed(spec.clone(), ceilings);
    let is_denied = |rule: &&_| {
        !before.allow.contains(rule)
            && (!most.allow.contains(rule) || ceilings.denied_hosts.contains(rule))
    };
    let excesses = [
        (
            spec.network != most.network && spec.network != before.network,
            format!("the network level {}", spec.network),
        ),
        (
            spec.allow_model_fetch && !most.allow_model_fetch && !before.allow_model_fetch,
            "--allow-model-fetch".into(),
        ),
        (
            spec.cpus > most.cpus && spec.cpus != before.cpus,
            format!("{} CPUs (the most is {})", spec.cpus, most.cpus),
        ),
        (
            spec.memory_bytes > most.memory_bytes && spec.memory_bytes != before.memory_bytes,
            "that much memory".into(),
        ),
        (
            spec.disk_bytes > most.disk_bytes && spec.disk_bytes != before.disk_bytes,
            "that much disk".into(),
        ),
    ];
    let host = spec.allow.iter().find(is_denied).map(|rule| format!("the host {rule}"));
    match excesses.into_iter().find_map(|(is_excess, what)| is_excess.then_some(what)).or(host) {
        Some(what) => Err(refusal(what)),
        None if spec.image == before.image => Ok(()),
        None => check_image(&spec.image, ceilings),
    }
}

impl Control {
    /// Empty for a shared environment, and for an owner's.
    pub(crate) async fn ceilings_of(&self, environment: &EnvironmentRecord) -> Result<Ceilings> {
        let ceilings = self.store.team().await?.ceilings;
        let is_free = environment.spec.shared
            || ceilings == Ceilings::default()
            || matches!(self.store.user(&environment.owner).await?, User { role: Role::Owner, .. });
        Ok(if is_free { Ceilings::default() } else { ceilings })
    }

    /// Narrows what a session is to run with, or refuses it.
    pub(crate) async fn hold_to_ceilings(
        &self,
        environment: &berth_protocol::EnvironmentId,
        spec: &mut EnvironmentSpec,
    ) -> Result<()> {
        let ceilings = self.ceilings_of(&self.store.environment(environment).await?).await?;
        if need_sandbox(&ceilings)
            && self.store.pool(spec.pool_id().as_str()).await?.isolation
                == berth_protocol::pool::Isolation::Process
        {
            return Err(refusal(
                "a pool with the isolation process, where no ceiling could be enforced",
            ));
        }
        *spec = narrowed(std::mem::take(spec), &ceilings);
        check_image(&spec.image, &ceilings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrowing_never_opens_what_was_closed() {
        use NetworkLevel::{Custom, Full, None as Closed, Trusted};
        let level = |(network, include_trusted, most)| {
            let spec = EnvironmentSpec {
                network,
                include_trusted,
                allow: vec!["a.test".parse().unwrap()],
                ..Default::default()
            };
            let spec = narrowed(spec, &Ceilings { network: Some(most), ..Default::default() });
            (spec.network, spec.allow.len())
        };
        let cases = [
            (Full, false, Custom),
            (Full, false, Trusted),
            (Custom, false, Trusted),
            (Custom, true, Trusted),
            (Trusted, false, Closed),
            (Closed, false, Full),
        ];
        assert_eq!(
            cases.map(level),
            [(Trusted, 1), (Trusted, 0), (Closed, 0), (Trusted, 0), (Closed, 0), (Closed, 1)]
        );
    }
}
