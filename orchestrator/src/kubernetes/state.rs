//! What a Job and its pod say of a runner's machine.

use berth_protocol::pod::PRIVILEGED_POD_ADVICE;
use berth_protocol::pool::MachineState;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ContainerStatus, Event, Pod, PodCondition};

use crate::fleet::shown;

/// A container waits for these in every start.
const USUAL_WAITS: [&str; 2] = ["ContainerCreating", "PodInitializing"];

const KILLED: i32 = 137;

/// `last_reason` is why its pod was last seen to end.
pub(super) fn of(
    job: Option<&Job>,
    pod: Option<&Pod>,
    last_reason: Option<String>,
) -> (MachineState, Option<String>) {
    let Some(pod) = pod else {
        let mut conditions =
            job.and_then(|job| job.status.as_ref()?.conditions.as_ref()).into_iter().flatten();
        let has_finished = conditions
            .any(|it| it.status == "True" && ["Complete", "Failed"].contains(&it.type_.as_str()));
        return (
            if has_finished { MachineState::Gone } else { MachineState::Waiting },
            last_reason,
        );
    };
    let state = match pod.status.as_ref().and_then(|status| status.phase.as_deref()) {
        Some("Succeeded" | "Failed") => MachineState::Ended,
        Some("Running") => MachineState::Running,
        _ => MachineState::Waiting,
    };
    // With no Job it is being removed, which is no news.
    (state, job.and_then(|_| why_it_ends(pod).or_else(|| why_it_waits(pod))))
}

fn condition<'a>(pod: &'a Pod, kind: &str, status: &str) -> Option<&'a PodCondition> {
    pod.status
        .as_ref()?
        .conditions
        .as_ref()?
        .iter()
        .find(|it| it.type_ == kind && it.status == status)
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| [&status.init_container_statuses, &status.container_statuses])
        .flatten()
        .flatten()
}

fn explained(what: &str, detail: Option<&str>) -> String {
    shown(
        &detail
            .filter(|detail| !detail.trim().is_empty())
            .map_or(what.into(), |detail| format!("{what}: {detail}")),
    )
}

pub(super) fn why_it_ends(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let ends = || {
        containers(pod).flat_map(|container| {
            let ends = [&container.state, &container.last_state].into_iter().flatten();
            ends.filter_map(move |state| Some((&container.name, state.terminated.as_ref()?)))
        })
    };
    if let Some((name, _)) = ends().find(|(_, end)| end.reason.as_deref() == Some("OOMKilled")) {
        Some(format!("its pod's container {name} ran out of memory (OOMKilled)"))
    } else if let Some(disruption) = condition(pod, "DisruptionTarget", "True") {
        Some(explained(
            "its pod was evicted",
            status.message.as_deref().or(disruption.message.as_deref()),
        ))
    } else if let Some(reason) = &status.reason {
        let what = if reason == "Evicted" {
            "its pod was evicted".into()
        } else {
            format!("its pod failed ({reason})")
        };
        Some(explained(&what, status.message.as_deref()))
    } else if pod.metadata.deletion_timestamp.is_some() {
        Some("its pod was deleted".into())
    } else {
        let (name, end) = ends().find(|(_, end)| end.exit_code != 0)?;
        // containerd does not always see that the kernel did it, and nothing else kills a pod that
        // is not being removed.
        if end.exit_code == KILLED {
            return Some(format!(
                "its pod's container {name} was killed (status 137), and most likely ran out of memory"
            ));
        }
        let last_line = end.message.as_deref().and_then(|log| log.trim().lines().last());
        Some(explained(
            &format!("its pod's container {name} exited with status {}", end.exit_code),
            last_line,
        ))
    }
}

pub(super) fn lacks_sandbox(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none()
        && condition(pod, "PodReadyToStartContainers", "False").is_some()
}

/// For a pod that has asked for a user namespace. `failures` are the events of all pods.
pub(super) fn why_no_sandbox(pod: &Pod, failures: &[Event]) -> Option<String> {
    let failure = failures.iter().find(|event| event.involved_object.uid == pod.metadata.uid)?;
    let cause = explained("its node cannot start its pod", failure.message.as_deref());
    Some(format!(
        "{cause}. The pod needs a user namespace, which takes containerd 2 or CRI-O. {PRIVILEGED_POD_ADVICE}"
    ))
}

fn why_it_waits(pod: &Pod) -> Option<String> {
    if let Some(unscheduled) = condition(pod, "PodScheduled", "False") {
        return Some(explained("its pod cannot be scheduled", unscheduled.message.as_deref()));
    }
    containers(pod).find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        let what = match waiting.reason.as_deref().filter(|reason| !USUAL_WAITS.contains(reason))? {
            reason if reason.contains("Image") => {
                format!("its pod cannot pull the image {}", container.image)
            }
            reason => format!("its pod's container {} cannot start ({reason})", container.name),
        };
        Some(explained(&what, waiting.message.as_deref()))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn state(status: serde_json::Value) -> (MachineState, Option<String>) {
        of(
            Some(&Job::default()),
            Some(&serde_json::from_value(json!({"status": status})).unwrap()),
            None,
        )
    }

    #[test]
    fn a_sidecar_that_ran_out_of_memory_is_named_though_it_has_been_restarted() {
        let killed = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}});
        let runner = json!({"name": "runner", "state": {"running": {}}, "lastState": killed});
        let found = state(json!({"phase": "Running", "initContainerStatuses": [runner]}));
        assert_eq!(
            found,
            (
                MachineState::Running,
                Some("its pod's container runner ran out of memory (OOMKilled)".into())
            )
        );
    }

    #[test]
    fn an_eviction_by_the_node_has_the_nodes_message_and_a_usual_start_has_none() {
        let found = state(
            json!({"phase": "Failed", "reason": "Evicted", "message": "The node was low on resource: memory."}),
        );
        assert_eq!(
            found,
            (
                MachineState::Ended,
                Some("its pod was evicted: The node was low on resource: memory.".into())
            )
        );
        let runner =
            json!({"name": "runner", "state": {"waiting": {"reason": "ContainerCreating"}}});
        assert_eq!(
            state(json!({"phase": "Pending", "containerStatuses": [runner]})),
            (MachineState::Waiting, None)
        );
    }
}
