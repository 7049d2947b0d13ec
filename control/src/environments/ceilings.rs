//! The team's ceilings: the most that a member's private environment may have.
//!
//! An environment that exceeds a ceiling cannot be saved. One that was saved before the ceiling was
//! lowered is clamped each time it is used.

use berth_protocol::account::{Role, User};
use berth_protocol::environment::{Effective, EnvironmentSpec, NetworkLevel};
use berth_protocol::pool::Isolation;
use berth_protocol::team::Ceilings;
use berth_protocol::{AtField, EnvironmentId, ErrorCode, HostPattern, HostRule, Invalid};

use super::queries::environments::EnvironmentRecord;
use crate::Control;
use crate::infra::error::{ControlError, Result};

/// Orders network levels from the most closed to the most open.
fn rank(level: NetworkLevel) -> u8 {
    match level {
        NetworkLevel::None => 0,
        NetworkLevel::Trusted => 1,
        NetworkLevel::Custom => 2,
        NetworkLevel::Full => 3,
    }
}

fn allows(ceilings: &Ceilings, level: NetworkLevel) -> bool {
    ceilings.network.is_none_or(|max| rank(level) <= rank(max))
}

/// Whether an environment may name its own hosts, in an allow rule or in a credential.
pub(crate) fn allows_custom_hosts(ceilings: &Ceilings) -> bool {
    allows(ceilings, NetworkLevel::Custom)
}

/// Whether the ceilings restrict anything that only a sandbox can enforce.
fn need_sandbox(ceilings: &Ceilings) -> bool {
    !allows(ceilings, NetworkLevel::Full)
        || *ceilings != Ceilings { network: ceilings.network, ..Ceilings::default() }
}

/// The error for an environment that has `setting`, which is over a ceiling.
pub(super) fn exceeded(setting: impl std::fmt::Display) -> ControlError {
    let message = format!(
        "a member's own environment cannot have {setting}. See the ceilings with: berth team show"
    );
    ControlError::new(ErrorCode::CeilingExceeded, message)
}

/// Normalises new ceilings, and refuses a value that no environment could have.
pub(crate) fn validate_ceilings(mut ceilings: Ceilings) -> Result<Ceilings, Invalid> {
    let defaults = EnvironmentSpec::default();
    let at_ceilings = EnvironmentSpec {
        name: "ceilings".into(),
        cpus: ceilings.cpus.unwrap_or(defaults.cpus),
        memory_bytes: ceilings.memory_bytes.unwrap_or(defaults.memory_bytes),
        disk_bytes: ceilings.disk_bytes,
        ..defaults
    };
    at_ceilings.normalised()?;
    if ceilings.denied_hosts.len() > berth_protocol::limits::MAX_HOST_RULES {
        return Err(Invalid::new("too many host rules: the limit is 10,000").at("denied_hosts"));
    }
    for image in &mut ceilings.images {
        *image = image.to_lowercase();
        berth_protocol::limits::check_name("an image", image).at("images")?;
    }
    Ok(ceilings)
}

/// Lowers each setting of `spec` to its ceiling. It never opens what was closed.
pub(crate) fn clamp_to_ceilings(mut spec: EnvironmentSpec, ceilings: &Ceilings) -> EnvironmentSpec {
    match (spec.network, ceilings.network) {
        (level, _) if allows(ceilings, level) => {}
        (NetworkLevel::Custom, Some(NetworkLevel::Trusted)) if !spec.include_trusted => {
            spec.network = NetworkLevel::None
        }
        (NetworkLevel::Full, Some(NetworkLevel::Custom)) => spec.network = NetworkLevel::Trusted,
        (_, max) => spec.network = max.unwrap_or(spec.network),
    }
    if !allows_custom_hosts(ceilings) {
        spec.allow.clear();
    }
    // The model's servers would fetch from any host.
    spec.allow_model_fetch &=
        allows(ceilings, NetworkLevel::Full) && ceilings.denied_hosts.is_empty();
    spec.docker &= !ceilings.deny_docker;
    spec.cpus = spec.cpus.min(ceilings.cpus.unwrap_or(f64::MAX));
    spec.memory_bytes = spec.memory_bytes.min(ceilings.memory_bytes.unwrap_or(u64::MAX));
    spec.disk_bytes = spec.disk_bytes.into_iter().chain(ceilings.disk_bytes).min();
    spec
}

/// Whether the ceilings deny all that `rule` would allow.
pub(crate) fn denies(ceilings: &Ceilings, rule: &HostRule) -> bool {
    let covers = |denied: &HostPattern| match (denied, rule.pattern()) {
        (denied, allowed) if denied == allowed => true,
        (
            HostPattern::Subdomains(parent),
            HostPattern::Exact(host) | HostPattern::Subdomains(host),
        ) => {
            let rest =
                host.name().zip(parent.name()).and_then(|(host, parent)| host.strip_suffix(parent));
            rest.is_some_and(|rest| rest.ends_with('.'))
        }
        (HostPattern::Exact(_), _) => false,
    };
    !allows_custom_hosts(ceilings)
        || ceilings.denied_hosts.iter().any(|denied| {
            (denied.port().is_none() || denied.port() == rule.port()) && covers(denied.pattern())
        })
}

/// What sessions get from `spec`, and why it differs. Returns `None` if there are no ceilings.
pub(super) fn effective(spec: &EnvironmentSpec, ceilings: Ceilings) -> Option<Effective> {
    if ceilings == Ceilings::default() {
        return None;
    }
    let mut max = clamp_to_ceilings(spec.clone(), &ceilings);
    max.allow.retain(|rule| !denies(&ceilings, rule));
    let widest = ceilings.network.unwrap_or(NetworkLevel::Full);
    let level = format!("the team allows no wider network level than {widest}");
    let hosts = if allows_custom_hosts(&ceilings) {
        "the team denies some of these hosts"
    } else {
        "the team does not let members allow hosts"
    };
    let reasons = [
        ("network", max.network != spec.network, level.as_str()),
        ("allow", max.allow != spec.allow, hosts),
        (
            "allow_model_fetch",
            max.allow_model_fetch != spec.allow_model_fetch,
            "the team limits the network, and the model's servers would fetch from any host",
        ),
        ("docker", max.docker != spec.docker, "the team does not allow Docker"),
        ("cpus", max.cpus < spec.cpus, "the team allows fewer CPUs"),
        ("memory_bytes", max.memory_bytes < spec.memory_bytes, "the team allows less memory"),
        ("disk_bytes", max.disk_bytes != spec.disk_bytes, "the team limits the disk"),
        (
            "devcontainer",
            check_devcontainer(spec, &ceilings).is_err(),
            "the team limits the images, so no session can start from a dev container",
        ),
        (
            "image",
            check_image(&spec.image, &ceilings).is_err(),
            "the team does not allow this image, so no session can start",
        ),
    ];
    let reasons = reasons.into_iter().filter(|(_, is_lowered, _)| *is_lowered);
    Some(Effective {
        reasons: reasons.map(|(name, _, reason)| (name.into(), reason.into())).collect(),
        allows_custom_hosts: allows_custom_hosts(&ceilings),
        ceilings,
        network: max.network,
        allow: max.allow,
        allow_model_fetch: max.allow_model_fetch,
        docker: max.docker,
        cpus: max.cpus,
        memory_bytes: max.memory_bytes,
        disk_bytes: max.disk_bytes,
    })
}

fn check_image(image: &str, ceilings: &Ceilings) -> Result<()> {
    let is_allowed =
        ceilings.images.is_empty() || ceilings.images.iter().any(|allowed| allowed == image);
    if is_allowed { Ok(()) } else { Err(exceeded(format_args!("the image {image}"))) }
}

/// A dev container can name any image.
fn check_devcontainer(spec: &EnvironmentSpec, ceilings: &Ceilings) -> Result<()> {
    match spec.devcontainer.is_some() && !ceilings.images.is_empty() {
        true => Err(exceeded("a dev container, which can use any image")),
        false => Ok(()),
    }
}

/// Refuses a setting that exceeds a ceiling, unless it is unchanged from `before`.
pub(super) fn check(
    spec: &EnvironmentSpec,
    before: &EnvironmentSpec,
    ceilings: &Ceilings,
) -> Result<()> {
    let max = clamp_to_ceilings(spec.clone(), ceilings);
    if spec.network != max.network && spec.network != before.network {
        return Err(exceeded(format_args!("the network level {}", spec.network)).at("network"));
    }
    if spec.allow_model_fetch && !max.allow_model_fetch && !before.allow_model_fetch {
        return Err(exceeded("--allow-model-fetch").at("allow_model_fetch"));
    }
    if spec.docker && !max.docker && !before.docker {
        return Err(exceeded("Docker").at("docker"));
    }
    if spec.cpus > max.cpus && spec.cpus != before.cpus {
        return Err(
            exceeded(format_args!("{} CPUs (the maximum is {})", spec.cpus, max.cpus)).at("cpus")
        );
    }
    if spec.memory_bytes > max.memory_bytes && spec.memory_bytes != before.memory_bytes {
        return Err(exceeded("that much memory").at("memory_bytes"));
    }
    if spec.disk_bytes > max.disk_bytes && spec.disk_bytes != before.disk_bytes {
        return Err(exceeded("that much disk").at("disk_bytes"));
    }
    let mut new_rules = spec.allow.iter().filter(|rule| !before.allow.contains(rule));
    if let Some(rule) =
        new_rules.find(|rule| !max.allow.contains(rule) || ceilings.denied_hosts.contains(rule))
    {
        return Err(exceeded(format_args!("the host {rule}")).at("allow"));
    }
    if before.devcontainer.is_none() {
        check_devcontainer(spec, ceilings).at("devcontainer")?;
    }
    if spec.image != before.image {
        check_image(&spec.image, ceilings).at("image")?;
    }
    Ok(())
}

impl Control {
    /// The ceilings that apply to an environment. A shared one has none, and neither has an
    /// owner's.
    pub(crate) async fn ceilings_of(&self, environment: &EnvironmentRecord) -> Result<Ceilings> {
        let ceilings = self.store.team().await?.ceilings;
        let is_exempt = environment.spec.shared
            || ceilings == Ceilings::default()
            || matches!(self.store.user(&environment.owner).await?, User { role: Role::Owner, .. });
        Ok(if is_exempt { Ceilings::default() } else { ceilings })
    }

    /// Clamps the settings that a session will run with. Fails if clamping cannot make them
    /// allowed.
    pub(crate) async fn apply_ceilings(
        &self,
        environment: &EnvironmentId,
        spec: &mut EnvironmentSpec,
    ) -> Result<()> {
        let ceilings = self.ceilings_of(&self.store.environment(environment).await?).await?;
        if need_sandbox(&ceilings)
            && self.store.pool(spec.pool_id().as_str()).await?.isolation == Isolation::Process
        {
            return Err(exceeded(
                "a pool with the isolation process, where no ceiling could be enforced",
            ));
        }
        *spec = clamp_to_ceilings(std::mem::take(spec), &ceilings);
        check_devcontainer(spec, &ceilings)?;
        check_image(&spec.image, &ceilings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_changed_setting_is_refused_for_exceeding_a_ceiling() {
        let ceilings = Ceilings { cpus: Some(2.0), ..Default::default() };
        let with_cpus = |cpus| EnvironmentSpec { cpus, ..Default::default() };
        let code = |cpus| check(&with_cpus(cpus), &with_cpus(8.0), &ceilings).err().map(|e| e.code);
        assert_eq!([2.0, 8.0, 4.0].map(code), [None, None, Some(ErrorCode::CeilingExceeded)]);
    }

    #[test]
    fn docker_is_refused_when_it_is_turned_on_and_taken_away_where_it_was_on() {
        let ceilings = Ceilings { deny_docker: true, ..Default::default() };
        let (on, off) =
            (EnvironmentSpec { docker: true, ..Default::default() }, Default::default());
        assert_eq!(check(&on, &off, &ceilings).unwrap_err().code, ErrorCode::CeilingExceeded);
        assert!(check(&on, &on, &ceilings).is_ok());
        assert_eq!(clamp_to_ceilings(on.clone(), &ceilings), off);
        assert!(effective(&on, ceilings).unwrap().reasons.contains_key("docker"));
    }

    #[test]
    fn what_applies_is_reported_with_a_reason_for_each_lowered_setting() {
        let rules = |text: &str| {
            text.split(' ').map(|rule| rule.parse().unwrap()).collect::<Vec<HostRule>>()
        };
        let spec = EnvironmentSpec {
            network: NetworkLevel::Full,
            allow: rules("a.test x.a.test *.y.a.test:22 xa.test b.test:22 b.test"),
            ..Default::default()
        };
        assert!(effective(&spec, Ceilings::default()).is_none());
        let ceilings = Ceilings {
            network: Some(NetworkLevel::Custom),
            denied_hosts: rules("*.a.test b.test:22"),
            cpus: Some(2.0),
            memory_bytes: Some(1 << 40),
            ..Default::default()
        };
        let applied = effective(&spec, ceilings).unwrap();
        assert_eq!((applied.network, applied.cpus), (NetworkLevel::Trusted, 2.0));
        assert_eq!(applied.allow, rules("a.test xa.test b.test"));
        assert_eq!(applied.reasons.into_keys().collect::<Vec<_>>(), ["allow", "cpus", "network"]);
    }

    #[test]
    fn clamping_never_opens_what_was_closed() {
        use NetworkLevel::{Custom, Full, None as Closed, Trusted};
        let level = |(network, include_trusted, max)| {
            let spec = EnvironmentSpec {
                network,
                include_trusted,
                allow: vec!["a.test".parse().unwrap()],
                ..Default::default()
            };
            let spec =
                clamp_to_ceilings(spec, &Ceilings { network: Some(max), ..Default::default() });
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
