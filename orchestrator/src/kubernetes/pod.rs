//! The two shapes of a runner's pod.

use berth_protocol::pod::{
    ETC_FILES, IMAGE_VARIABLE, INIT_ARGUMENT, INTERNAL_DIR, PRIVILEGED_POD_ADVICE, RUNNER_GROUP,
    SCRATCH_DIR, STORED_DIRS, TOOLS_DIR,
};
use berth_protocol::pool::Isolation;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::{Value, json};

use super::template::{Clash, merge, typed};
use super::{KubernetesConfig, ORDER};
use crate::fleet::{FLEET_KEY, Launch, ORDER_KEY, ProviderError, Result};

const DATA_DIR: &str = "/var/lib/berth";

/// It covers a drain with the runner's default flags.
const GRACE_SECONDS: u32 = 120;

/// With SETGID the agent could take the runner's group, and with NET_RAW or NET_ADMIN it could pass
/// the firewall.
const AGENT_CAPABILITIES: [&str; 5] =
    ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "NET_BIND_SERVICE"];

pub(super) fn of(config: &KubernetesConfig, launch: &Launch) -> Result<PodTemplateSpec> {
    let mut pod = config.template.clone();
    let usual = json!({
        "metadata": {
            "labels": {"app.kubernetes.io/name": "berth-runner"},
            "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"},
        },
        "spec": {
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "enableServiceLinks": false,
            "containers": [{"name": "runner", "terminationMessagePolicy": "FallbackToLogsOnError"}],
        },
    });
    merge(&mut pod, usual, Clash::KeepTemplate, "")?;
    match (launch.isolation, &config.session_image) {
        (Isolation::Sidecar | Isolation::Process, _) if config.privileged => {
            let why = format!(
                "--privileged is for pods that make sandboxes. This pool has {}",
                launch.isolation
            );
            return Err(ProviderError::Refused(why));
        }
        (Isolation::Sidecar, Some(image)) if config.node_cache.is_none() => {
            make_sidecar(&mut pod, config, launch, image)?
        }
        (Isolation::Sidecar, _) | (_, Some(_)) => {
            let rule = "a pool with the isolation sidecar, and only such a pool, needs --session-image. It takes no --node-cache";
            return Err(ProviderError::Refused(format!(
                "{rule}. This pool has {}",
                launch.isolation
            )));
        }
        (_, None) => make_nested(&mut pod, config, launch)?,
    }
    let fixed = json!({
        "metadata": {"labels": {FLEET_KEY: launch.fleet, ORDER_KEY: launch.order_id}},
        "spec": {"restartPolicy": "Never", "automountServiceAccountToken": false},
    });
    merge(&mut pod, fixed, Clash::Refuse, "").and_then(|()| typed(pod))
}

/// The only container that is given the order.
fn runner(config: &KubernetesConfig, launch: &Launch, further_arguments: &[&str]) -> Value {
    // Kubernetes would take `$(NAME)` for a variable, and reads `$$` as `$`.
    let arguments =
        launch.arguments.iter().map(String::as_str).chain(further_arguments.iter().copied());
    let order = json!({"secretKeyRef": {"name": launch.order_id, "key": ORDER}});
    json!({
        "name": "runner",
        "image": config.image,
        "command": ["berth"],
        "args": arguments.map(|argument| argument.replace('$', "$$")).collect::<Value>(),
        "env": [{"name": "SELF_HOSTED_RUNNER_ENVIRONMENT_SECRET", "valueFrom": order}],
        "volumeMounts": [{"name": "berth-data", "mountPath": DATA_DIR}],
    })
}

/// The runner makes its sandboxes inside its own container, or with `process` makes none.
fn make_nested(pod: &mut Value, config: &KubernetesConfig, launch: &Launch) -> Result<()> {
    let (arguments, volume): (&[_], _) = match (launch.isolation, &config.node_cache) {
        (Isolation::Process, Some(_)) => {
            return Err(ProviderError::Refused(
                "--node-cache needs a pool with sandboxes, and this one has the isolation process"
                    .into(),
            ));
        }
        (Isolation::Process, None) => (&[], json!({"name": "berth-data", "emptyDir": {}})),
        (_, None) => (&["--data-dir", DATA_DIR], json!({"name": "berth-data", "emptyDir": {}})),
        (_, Some(folder)) => {
            let path =
                json!({"path": format!("{folder}/{}", launch.fleet), "type": "DirectoryOrCreate"});
            (
                &["--data-dir", DATA_DIR, "--share-data-dir"],
                json!({"name": "berth-data", "hostPath": path}),
            )
        }
    };
    let mut containers = pod["spec"]["containers"].as_array().into_iter().flatten();
    let is_privileged = config.privileged
        || containers
            .any(|it| it["name"] == "runner" && it["securityContext"]["privileged"] == true);
    let (mut arguments, mut spec) = (arguments.to_vec(), json!({"volumes": [volume]}));
    let security = match launch.isolation {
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
    spec["containers"] = json!([runner(config, launch, &arguments)]);
    merge(pod, json!({"spec": spec}), Clash::Refuse, "")?;
    let ports = json!([{"name": "metrics", "containerPort": 8080}]);
    let usual = json!({"spec": {"containers": [{"name": "runner", "securityContext": security, "ports": ports}]}});
    merge(pod, usual, Clash::KeepTemplate, "")
}

/// What making sandboxes takes. In the pod's own user namespace, none of it holds on the node.
fn nested_security() -> Value {
    json!({
        "privileged": false,
        "capabilities": {"add": ["SYS_ADMIN"]},
        // The kernel mounts a sandbox's /proc only if nothing covers a part of the pod's.
        "procMount": "Unmasked",
        // The runtime's default profiles refuse pivot_root and mount. Each sandbox has a seccomp profile of its own.
        "seccompProfile": {"type": "Unconfined"},
        "appArmorProfile": {"type": "Unconfined"},
    })
}

fn confined(group: u32, capabilities: &[&str]) -> Value {
    json!({
        "runAsUser": 0,
        "runAsGroup": group,
        "privileged": false,
        // Otherwise a set-group-id file would give the agent the runner's group.
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"], "add": capabilities},
    })
}

fn make_sidecar(
    pod: &mut Value,
    config: &KubernetesConfig,
    launch: &Launch,
    image: &str,
) -> Result<()> {
    let containers = pod["spec"]["containers"].as_array_mut();
    let chosen = containers
        .and_then(|all| all.extract_if(.., |container| container["name"] == "runner").next());
    let chosen = chosen.unwrap_or_default();
    // It finds Claude Code where the runner will.
    let mut prepare = chosen.clone();
    prepare["name"] = "prepare".into();
    let usual = json!({"spec": {
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        "initContainers": [prepare, chosen],
        "containers": [{"name": "agent", "terminationMessagePolicy": "FallbackToLogsOnError"}],
    }});
    merge(pod, usual, Clash::KeepTemplate, "")?;

    let mount =
        |name: &str, path: &str| json!({"name": format!("berth-{name}"), "mountPath": path});
    let prepare = json!({
        "name": "prepare",
        "image": config.image,
        "command": ["berth", "self-hosted-runner", "prepare-pod"],
        "securityContext": confined(0, &["NET_ADMIN"]),
        "volumeMounts": [mount("tools", TOOLS_DIR), mount("own", INTERNAL_DIR)],
    });
    // A health port would be the agent's to read, and not its to use.
    let mut runner = runner(config, launch, &["--data-dir", DATA_DIR, "--health-port", "0"]);
    runner["restartPolicy"] = "Always".into();
    runner["securityContext"] = confined(RUNNER_GROUP, &[]);
    // A sidecar is otherwise signalled only after the agent's container, which waits for the
    // runner's drain.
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
        "securityContext": confined(0, &AGENT_CAPABILITIES),
        "volumeMounts": mounts,
    });
    let on_disk = ["data", "tools", "own"]
        .iter()
        .chain(&names)
        .map(|name| json!({"name": format!("berth-{name}"), "emptyDir": {}}));
    let in_memory =
        json!({"name": "berth-scratch", "emptyDir": {"medium": "Memory", "sizeLimit": "64Mi"}});
    let own = json!({"spec": {
        "hostNetwork": false,
        "hostPID": false,
        "shareProcessNamespace": false,
        "initContainers": [prepare, runner],
        "containers": [agent],
        "volumes": on_disk.chain([in_memory]).collect::<Value>(),
    }});
    merge(pod, own, Clash::Refuse, "")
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
        of(&config, &Launch { fleet: "f", order_id: "order-1", token, isolation, arguments })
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
        let asks =
            json!({"containers": [{"name": "runner", "securityContext": {"privileged": true}}]});
        assert_eq!(shape(Isolation::Container, false, json!({})), json!([false, false, true]));
        assert_eq!(shape(Isolation::Container, true, json!({})), json!([null, true, false]));
        assert_eq!(shape(Isolation::Container, false, asks), json!([null, true, false]));
        assert_eq!(shape(Isolation::Process, false, json!({})), json!([null, false, false]));
        let refusal = |isolation, spec| pod(isolation, false, spec).unwrap_err().to_string();
        assert!(refusal(Isolation::Microvm, json!({})).contains("--privileged"));
        assert!(
            refusal(Isolation::Container, json!({"hostUsers": true})).contains("spec.hostUsers")
        );
    }

    #[test]
    fn a_template_adds_to_the_pod_and_cannot_open_a_way_round_the_proxy() {
        let runner = json!({"name": "runner", "env": [{"name": "A", "value": "b"}]});
        let pod =
            json!(sidecar(json!({"runtimeClassName": "gvisor", "containers": [runner]})).unwrap())
                ["spec"]
                .take();
        assert_eq!(
            (&pod["runtimeClassName"], &pod["containers"][0]["name"]),
            (&json!("gvisor"), &json!("agent"))
        );
        let [prepare, runner] = [0, 1].map(|at| &pod["initContainers"][at]);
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
}
