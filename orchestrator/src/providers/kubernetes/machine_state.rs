//! Derives a machine's state from its Job and pod, with a reason for the session's owner.

use berth_protocol::pod::PRIVILEGED_POD_ADVICE;
use berth_protocol::pool::MachineState;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ContainerStatus, Event, Pod, PodCondition};

use crate::error::sanitize;

/// Every container waits for these reasons while it starts.
const NORMAL_WAIT_REASONS: [&str; 2] = ["ContainerCreating", "PodInitializing"];

/// The exit code of a process that SIGKILL ended.
const SIGKILL_EXIT_CODE: i32 = 137;

/// `last_reason` is why the pod terminated, if the watch saw that before the pod disappeared.
pub(super) fn state_and_reason(
    job: Option<&Job>,
    pod: Option<&Pod>,
    last_reason: Option<String>,
) -> (MachineState, Option<String>) {
    let Some(pod) = pod else {
        let mut conditions =
            job.and_then(|job| job.status.as_ref()?.conditions.as_ref()).into_iter().flatten();
        let has_finished = conditions.any(|condition| {
            condition.status == "True" && ["Complete", "Failed"].contains(&condition.type_.as_str())
        });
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
    // A pod without a Job is being removed on purpose, so there is nothing to report.
    (state, job.and_then(|_| termination_reason(pod).or_else(|| pending_reason(pod))))
}

fn condition<'a>(pod: &'a Pod, kind: &str, status: &str) -> Option<&'a PodCondition> {
    pod.status
        .as_ref()?
        .conditions
        .as_ref()?
        .iter()
        .find(|condition| condition.type_ == kind && condition.status == status)
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| [&status.init_container_statuses, &status.container_statuses])
        .flatten()
        .flatten()
}

fn with_detail(summary: &str, detail: Option<&str>) -> String {
    match detail.filter(|detail| !detail.trim().is_empty()) {
        Some(detail) => sanitize(&format!("{summary}: {detail}")),
        None => sanitize(summary),
    }
}

/// Why the pod has terminated or is terminating. `None` if nothing is wrong.
pub(super) fn termination_reason(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let terminations = || {
        containers(pod).flat_map(|container| {
            let terminations = [&container.state, &container.last_state].into_iter().flatten();
            terminations
                .filter_map(move |state| Some((&container.name, state.terminated.as_ref()?)))
        })
    };
    if let Some((name, _)) =
        terminations().find(|(_, terminated)| terminated.reason.as_deref() == Some("OOMKilled"))
    {
        Some(format!("the pod's container {name} ran out of memory (OOMKilled)"))
    } else if let Some(disruption) = condition(pod, "DisruptionTarget", "True") {
        Some(with_detail(
            "the runner's pod was evicted",
            status.message.as_deref().or(disruption.message.as_deref()),
        ))
    } else if let Some(reason) = &status.reason {
        let summary = if reason == "Evicted" {
            "the runner's pod was evicted".into()
        } else {
            format!("the runner's pod failed ({reason})")
        };
        Some(with_detail(&summary, status.message.as_deref()))
    } else if pod.metadata.deletion_timestamp.is_some() {
        Some("the runner's pod was deleted".into())
    } else {
        let (name, terminated) =
            terminations().find(|(_, terminated)| terminated.exit_code != 0)?;
        // containerd does not always notice an OOM kill, and nothing else kills a container of a
        // pod that is not being deleted.
        if terminated.exit_code == SIGKILL_EXIT_CODE {
            return Some(format!(
                "the pod's container {name} was killed (status 137), and most likely ran out of \
                 memory"
            ));
        }
        let last_line = terminated.message.as_deref().and_then(|log| log.trim().lines().last());
        Some(with_detail(
            &format!("the pod's container {name} exited with status {}", terminated.exit_code),
            last_line,
        ))
    }
}

/// Whether the node has yet to create the pod's sandbox (its namespaces).
pub(super) fn lacks_sandbox(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none()
        && condition(pod, "PodReadyToStartContainers", "False").is_some()
}

/// Why the node cannot start a pod that asks for a user namespace. `failures` has the events of all
/// pods.
pub(super) fn sandbox_failure_reason(pod: &Pod, failures: &[Event]) -> Option<String> {
    let failure = failures.iter().find(|event| event.involved_object.uid == pod.metadata.uid)?;
    let cause = with_detail("the node cannot start the runner's pod", failure.message.as_deref());
    Some(format!(
        "{cause}. The pod needs a user namespace, which requires containerd 2 or CRI-O. \
         {PRIVILEGED_POD_ADVICE}"
    ))
}

fn pending_reason(pod: &Pod) -> Option<String> {
    if let Some(unscheduled) = condition(pod, "PodScheduled", "False") {
        return Some(with_detail(
            "the runner's pod cannot be scheduled",
            unscheduled.message.as_deref(),
        ));
    }
    containers(pod).find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        // Kubernetes has several such reasons: ErrImagePull, ImagePullBackOff, InvalidImageName.
        let summary = match waiting
            .reason
            .as_deref()
            .filter(|reason| !NORMAL_WAIT_REASONS.contains(reason))?
        {
            reason if reason.contains("Image") => {
                format!("the runner's pod cannot pull the image {}", container.image)
            }
            reason => format!("the pod's container {} cannot start ({reason})", container.name),
        };
        Some(with_detail(&summary, waiting.message.as_deref()))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn state(status: serde_json::Value) -> (MachineState, Option<String>) {
        state_and_reason(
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
                Some("the pod's container runner ran out of memory (OOMKilled)".into())
            )
        );
    }

    #[test]
    fn an_eviction_by_the_node_has_the_nodes_message_and_a_usual_start_has_none() {
        let message = "The node was low on resource: memory.";
        let found = state(json!({"phase": "Failed", "reason": "Evicted", "message": message}));
        assert_eq!(
            found,
            (
                MachineState::Ended,
                Some("the runner's pod was evicted: The node was low on resource: memory.".into())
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
