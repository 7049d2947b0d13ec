//! Builds a runner's pod, in one of two shapes.
//!
//! A *nested* pod has one container, in which the runner creates its sandboxes. A *sidecar* pod
//! runs the agent in a second container, which is the sandbox.

use berth_protocol::pod::{
    ETC_FILES, IMAGE_VARIABLE, INIT_ARGUMENT, INTERNAL_DIR, PRIVILEGED_POD_ADVICE, RUNNER_GROUP,
    SCRATCH_DIR, STORED_DIRS, TOOLS_DIR,
};
use berth_protocol::pool::Isolation;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::{Value, json};

use super::template::{OnConflict, merge, parse};
use super::{FLEET_LABEL, KubernetesConfig, ORDER_LABEL, TOKEN_KEY};
use crate::error::{ProviderError, Result};
use crate::providers::LaunchRequest;

const DATA_DIR: &str = "/var/lib/berth";

/// Long enough for a runner with default flags to drain.
const TERMINATION_GRACE_SECONDS: u32 = 120;

/// SETGID is left out because the agent could join the runner's group with it. NET_RAW and
/// NET_ADMIN are left out because they would let the agent bypass the firewall.
const AGENT_CAPABILITIES: [&str; 5] =
    ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "NET_BIND_SERVICE"];

/// Merges the operator's template with what the pool's isolation needs.
pub(super) fn build(config: &KubernetesConfig, request: &LaunchRequest) -> Result<PodTemplateSpec> {
    let mut pod = config.template.clone();
    let defaults = json!({
        "metadata": {
            "labels": {"app.kubernetes.io/name": "berth-runner"},
            "annotations": {
                "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
                "karpenter.sh/do-not-disrupt": "true",
            },
        },
        "spec": {
            "terminationGracePeriodSeconds": TERMINATION_GRACE_SECONDS,
            "enableServiceLinks": false,
            "containers": [{"name": "runner", "terminationMessagePolicy": "FallbackToLogsOnError"}],
        },
    });
    merge(&mut pod, defaults, OnConflict::PreferTemplate, "")?;
    match (request.isolation, &config.session_image) {
        (Isolation::Sidecar | Isolation::Process, _) if config.privileged => {
            return Err(ProviderError::Refused(format!(
                "--privileged is only for the isolations container and microvm. This pool has {}, \
                 so remove the flag",
                request.isolation
            )));
        }
        (Isolation::Sidecar, Some(image)) if config.node_cache.is_none() => {
            add_sidecar_runner(&mut pod, config, request, image)?
        }
        (Isolation::Sidecar, _) | (_, Some(_)) => {
            return Err(ProviderError::Refused(format!(
                "the isolation sidecar needs --session-image and does not accept --node-cache. \
                 Other isolations do not accept --session-image. This pool has {}",
                request.isolation
            )));
        }
        (_, None) => add_nested_runner(&mut pod, config, request)?,
    }
    let required = json!({
        "metadata": {"labels": {FLEET_LABEL: request.fleet, ORDER_LABEL: request.order_id}},
        "spec": {"restartPolicy": "Never", "automountServiceAccountToken": false},
    });
    merge(&mut pod, required, OnConflict::Refuse, "").and_then(|()| parse(pod))
}

/// The runner's container. No other container gets the order's token.
fn runner_container(
    config: &KubernetesConfig,
    request: &LaunchRequest,
    extra_arguments: &[&str],
) -> Value {
    // Kubernetes would expand `$(NAME)` as a variable. It reads `$$` as `$`.
    let arguments =
        request.arguments.iter().map(String::as_str).chain(extra_arguments.iter().copied());
    let order = json!({"secretKeyRef": {"name": request.order_id, "key": TOKEN_KEY}});
    json!({
        "name": "runner",
        "image": config.image,
        "command": ["berth"],
        "args": arguments.map(|argument| argument.replace('$', "$$")).collect::<Value>(),
        "env": [{"name": "SELF_HOSTED_RUNNER_ENVIRONMENT_SECRET", "valueFrom": order}],
        "volumeMounts": [{"name": "berth-data", "mountPath": DATA_DIR}],
    })
}

/// The runner creates its sandboxes inside its container. With the isolation `process` it creates
/// none.
fn add_nested_runner(
    pod: &mut Value,
    config: &KubernetesConfig,
    request: &LaunchRequest,
) -> Result<()> {
    let (arguments, volume): (&[_], _) = match (request.isolation, &config.node_cache) {
        (Isolation::Process, Some(_)) => {
            return Err(ProviderError::Refused(
                "--node-cache needs a pool with sandboxes, and this pool has the isolation \
                 process. Remove the flag"
                    .into(),
            ));
        }
        (Isolation::Process, None) => (&[], json!({"name": "berth-data", "emptyDir": {}})),
        (_, None) => (&["--data-dir", DATA_DIR], json!({"name": "berth-data", "emptyDir": {}})),
        (_, Some(dir)) => {
            let path =
                json!({"path": format!("{dir}/{}", request.fleet), "type": "DirectoryOrCreate"});
            (
                &["--data-dir", DATA_DIR, "--share-data-dir"],
                json!({"name": "berth-data", "hostPath": path}),
            )
        }
    };
    let mut containers = pod["spec"]["containers"].as_array().into_iter().flatten();
    let is_privileged = config.privileged
        || containers.any(|container| {
            container["name"] == "runner" && container["securityContext"]["privileged"] == true
        });
    let mut arguments = arguments.to_vec();
    let mut spec = json!({"volumes": [volume]});
    let security = match request.isolation {
        Isolation::Container if !is_privileged => {
            arguments.push("--require-user-namespace");
            spec["hostUsers"] = false.into();
            nested_security()
        }
        Isolation::Microvm if !is_privileged => {
            return Err(ProviderError::Refused(format!(
                "virtual machines need a privileged pod. {PRIVILEGED_POD_ADVICE}"
            )));
        }
        _ => json!({"privileged": is_privileged}),
    };
    spec["containers"] = json!([runner_container(config, request, &arguments)]);
    merge(pod, json!({"spec": spec}), OnConflict::Refuse, "")?;
    let ports = json!([{"name": "metrics", "containerPort": 8080}]);
    let container = json!({"name": "runner", "securityContext": security, "ports": ports});
    let defaults = json!({"spec": {"containers": [container]}});
    merge(pod, defaults, OnConflict::PreferTemplate, "")
}

/// What a runner needs to create sandboxes. The pod has a user namespace, so none of this applies
/// on the node.
fn nested_security() -> Value {
    json!({
        "privileged": false,
        "capabilities": {"add": ["SYS_ADMIN"]},
        // The kernel mounts a sandbox's /proc only if nothing covers a part of the pod's.
        "procMount": "Unmasked",
        // The runtime's default profiles refuse pivot_root and mount. Each sandbox has its own
        // seccomp profile.
        "seccompProfile": {"type": "Unconfined"},
        "appArmorProfile": {"type": "Unconfined"},
    })
}

/// A security context with this group and only these capabilities.
fn restricted_security(group: u32, capabilities: &[&str]) -> Value {
    json!({
        "runAsUser": 0,
        "runAsGroup": group,
        "privileged": false,
        // Otherwise a set-group-id file would give the agent the runner's group.
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"], "add": capabilities},
    })
}

/// The runner is a native sidecar, and the agent's container is its one sandbox.
fn add_sidecar_runner(
    pod: &mut Value,
    config: &KubernetesConfig,
    request: &LaunchRequest,
    image: &str,
) -> Result<()> {
    let containers = pod["spec"]["containers"].as_array_mut();
    let template_runner = containers
        .and_then(|all| all.extract_if(.., |container| container["name"] == "runner").next());
    let template_runner = template_runner.unwrap_or_default();
    // The `prepare` container gets the template's settings for the runner, so that both find Claude
    // Code in the same place.
    let mut prepare = template_runner.clone();
    prepare["name"] = "prepare".into();
    let defaults = json!({"spec": {
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "initContainers": [prepare, template_runner],
        "containers": [{"name": "agent", "terminationMessagePolicy": "FallbackToLogsOnError"}],
    }});
    merge(pod, defaults, OnConflict::PreferTemplate, "")?;

    let mount =
        |name: &str, path: &str| json!({"name": format!("berth-{name}"), "mountPath": path});
    let prepare = json!({
        "name": "prepare",
        "image": config.image,
        "command": ["berth", "self-hosted-runner", "prepare-pod"],
        "securityContext": restricted_security(0, &["NET_ADMIN"]),
        "volumeMounts": [mount("tools", TOOLS_DIR), mount("own", INTERNAL_DIR)],
    });
    // The health port is off, because the agent shares the pod's network and could read it.
    let mut runner =
        runner_container(config, request, &["--data-dir", DATA_DIR, "--health-port", "0"]);
    // The runner unpacks the session's agent beside berth's program.
    runner["volumeMounts"] = json!([mount("data", DATA_DIR), mount("tools", TOOLS_DIR)]);
    runner["restartPolicy"] = "Always".into();
    runner["securityContext"] = restricted_security(RUNNER_GROUP, &[]);
    // Without this hook, Kubernetes signals a sidecar only after the agent's container has exited.
    // But that container waits for the runner to drain.
    runner["lifecycle"] = json!({"preStop": {"exec": {"command": ["sh", "-c", "kill 1"]}}});

    let names = STORED_DIRS.map(|path| &path[1..]);
    let mut mounts = vec![json!({"name": "berth-tools", "mountPath": TOOLS_DIR, "readOnly": true})];
    mounts.extend([mount("own", INTERNAL_DIR), mount("scratch", SCRATCH_DIR)]);
    mounts.extend(names.iter().zip(STORED_DIRS).map(|(name, path)| mount(name, path)));
    mounts.extend(ETC_FILES.map(
        |name| json!({"name": "berth-own", "mountPath": format!("/etc/{name}"), "subPath": name}),
    ));
    let agent = json!({
        "name": "agent",
        "image": image,
        "command": ["sh", format!("{TOOLS_DIR}/start"), INIT_ARGUMENT],
        "workingDir": "/",
        "env": [{"name": IMAGE_VARIABLE, "value": image}],
        "securityContext": restricted_security(0, &AGENT_CAPABILITIES),
        "volumeMounts": mounts,
    });
    let on_disk = ["data", "tools", "own"]
        .iter()
        .chain(&names)
        .map(|name| json!({"name": format!("berth-{name}"), "emptyDir": {}}));
    let in_memory =
        json!({"name": "berth-scratch", "emptyDir": {"medium": "Memory", "sizeLimit": "64Mi"}});
    let required = json!({"spec": {
        "hostNetwork": false,
        "hostPID": false,
        "shareProcessNamespace": false,
        "initContainers": [prepare, runner],
        "containers": [agent],
        "volumes": on_disk.chain([in_memory]).collect::<Value>(),
    }});
    merge(pod, required, OnConflict::Refuse, "")
}

#[cfg(test)]
mod tests {
    use berth_protocol::Secret;

    use super::*;

    fn sidecar(spec: Value) -> Result<PodTemplateSpec> {
        pod(Isolation::Sidecar, false, spec)
    }

    fn pod(isolation: Isolation, privileged: bool, spec: Value) -> Result<PodTemplateSpec> {
        let config = KubernetesConfig {
            namespace: None,
            image: "runner".into(),
            session_image: (isolation == Isolation::Sidecar).then(|| "session".into()),
            privileged,
            template: json!({"spec": spec}),
            node_cache: None,
            owner: None,
        };
        let (token, arguments) = (&Secret::new("order"), vec!["$(HOME)".into()]);
        build(
            &config,
            &LaunchRequest { fleet: "f", order_id: "order-1", token, isolation, arguments },
        )
    }

    #[test]
    fn a_nested_pod_has_a_user_namespace_unless_the_operator_asks_for_privilege() {
        let shape = |isolation, privileged, spec| {
            let pod = json!(pod(isolation, privileged, spec).unwrap())["spec"].take();
            let (runner, guard) = (&pod["containers"][0], json!("--require-user-namespace"));
            json!([
                pod["hostUsers"],
                runner["securityContext"]["privileged"],
                runner["args"].as_array().unwrap().contains(&guard)
            ])
        };
        let privileged_template =
            json!({"containers": [{"name": "runner", "securityContext": {"privileged": true}}]});
        assert_eq!(shape(Isolation::Container, false, json!({})), json!([false, false, true]));
        assert_eq!(shape(Isolation::Container, true, json!({})), json!([null, true, false]));
        assert_eq!(
            shape(Isolation::Container, false, privileged_template),
            json!([null, true, false])
        );
        assert_eq!(shape(Isolation::Process, false, json!({})), json!([null, false, false]));
        let refusal = |isolation, spec| pod(isolation, false, spec).unwrap_err().to_string();
        assert!(refusal(Isolation::Microvm, json!({})).contains("--privileged"));
        assert!(
            refusal(Isolation::Container, json!({"hostUsers": true})).contains("spec.hostUsers")
        );
    }

    #[test]
    fn a_template_adds_to_the_pod_and_cannot_bypass_the_proxy() {
        let runner = json!({"name": "runner", "env": [{"name": "A", "value": "b"}]});
        let pod =
            json!(sidecar(json!({"runtimeClassName": "gvisor", "containers": [runner]})).unwrap())
                ["spec"]
                .take();
        assert_eq!(
            (&pod["runtimeClassName"], &pod["containers"][0]["name"]),
            (&json!("gvisor"), &json!("agent"))
        );
        let [prepare, runner] = [0, 1].map(|index| &pod["initContainers"][index]);
        assert_eq!(prepare["env"], json!([{"name": "A", "value": "b"}]), "it has no order");
        assert_eq!(
            (runner["env"].as_array().unwrap().len(), &runner["args"][0]),
            (2, &json!("$$(HOME)"))
        );

        let agent =
            |security| json!({"containers": [{"name": "agent", "securityContext": security}]});
        for (spec, field) in [
            (json!({"shareProcessNamespace": true}), "spec.shareProcessNamespace"),
            (json!({"automountServiceAccountToken": true}), "spec.automountServiceAccountToken"),
            (
                agent(json!({"capabilities": {"add": ["SETGID"]}})),
                "containers[agent].securityContext.capabilities.add",
            ),
            (agent(json!({"runAsGroup": RUNNER_GROUP})), "runAsGroup"),
        ] {
            assert!(sidecar(spec).unwrap_err().to_string().contains(field));
        }
    }

    #[test]
    fn only_the_runner_of_a_sidecar_pod_gets_the_token_and_the_runners_group() {
        let pod = json!(sidecar(json!({})).unwrap());
        let spec = &pod["spec"];
        let has_token_and_group = |container: &Value| {
            let group = &container["securityContext"]["runAsGroup"];
            (container.to_string().contains("secretKeyRef"), *group == RUNNER_GROUP)
        };
        assert_eq!(has_token_and_group(&spec["initContainers"][0]), (false, false));
        assert_eq!(has_token_and_group(&spec["initContainers"][1]), (true, true));
        assert_eq!(has_token_and_group(&spec["containers"][0]), (false, false));
        assert_eq!(pod["metadata"]["labels"][FLEET_LABEL], "f");
        assert_eq!(pod["metadata"]["labels"][ORDER_LABEL], "order-1");
    }

    #[test]
    fn privilege_is_refused_where_the_runner_creates_no_sandboxes() {
        for isolation in [Isolation::Sidecar, Isolation::Process] {
            assert!(matches!(pod(isolation, true, json!({})), Err(ProviderError::Refused(_))));
        }
    }
}
