//! A pod for each session, on a real cluster.

use serde_json::{Value, json};

use crate::bed::{Bed, Cluster, GATE, Output, Turn, eventually, sealed};
use crate::conformance;

const SIDECAR: &str = "--session-image localhost/berth-runner:latest";

/// The test cluster's containerd has no user namespaces.
const PRIVILEGED: &str = "--privileged";

/// Writes `pod.yaml`, as an editor on Windows would save it.
fn template(bed: &Bed, edit: impl FnOnce(&mut Value)) {
    let mut template = Cluster::pod_template(bed);
    edit(&mut template["spec"]);
    bed.write("pod.yaml", format!("\u{feff}{template:#}\n").replace('\n', "\r\n"));
}

fn add_agent(spec: &mut Value, resources: Value) {
    let agent = json!({"name": "agent", "imagePullPolicy": "IfNotPresent", "resources": resources});
    spec["containers"].as_array_mut().unwrap().push(agent);
}

fn detached(bed: &Bed, script: &str) -> String {
    bed.turn("run --agent shell --detach", script).session_id
}

/// Has `disrupt` end the session's pod in mid-turn. The next turn is in another pod, with the
/// files.
fn assert_survives(bed: &Bed, cluster: &Cluster, session: &Turn, disrupt: &str, reason: &str) {
    let mark = bed.send(session, "date +%N | tee mark");
    let turn = bed.start_turn(&format!("send {}", session.session_id), "sleep 777");
    bed.await_process("sleep 777");
    cluster
        .sh(&format!(
            "pod=$(kubectl get pods -o jsonpath='{{.items[0].metadata.name}}'); {disrupt}"
        ))
        .ok();
    assert_ne!(Turn::parse(Output::wait(turn)).exit_code, Some(0));
    bed.await_notice(&session.session_id, reason);
    cluster.await_no_runners();
    assert_eq!(bed.send(session, "cat mark").ok(), mark.ok());
}

#[test]
fn nested_pods_conform_survive_disruption_and_stay_within_the_limit() {
    sealed(|bed| {
        let cluster = Cluster::start(bed, &["runner"]);
        bed.serve("");
        bed.import_image();
        template(bed, |spec| {
            spec["containers"][0]["resources"] = json!({"requests": {"cpu": 0.1}})
        });
        let cache = format!("{PRIVILEGED} --node-cache {}/cache", bed.scratch.display());
        let replicas =
            ["one", "two"].map(|name| cluster.orchestrator(bed, name, "--max-runners 2", &cache));
        conformance::check(bed, "", || cluster.await_no_runners());

        let session = bed.shell("", "true");
        assert_eq!(session.step("image"), "cached", "the node keeps it");
        let [job, pod, secret] =
            ["jobs", "pods", "secrets"].map(|kind| cluster.get(kind).remove(0));
        assert!(job["metadata"]["name"].as_str().unwrap().starts_with("order-"));
        assert_eq!(secret["metadata"]["ownerReferences"][0]["uid"], job["metadata"]["uid"]);
        assert!(
            !pod.to_string().contains("serviceAccountToken")
                && pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "100m"
        );
        assert_survives(
            bed,
            &cluster,
            &session,
            "kubectl delete pod $pod",
            "the runner's pod was deleted",
        );
        let evict = r#"echo "{\"apiVersion\": \"policy/v1\", \"kind\": \"Eviction\", \"metadata\": {\"name\": \"$pod\"}}" |
            kubectl create --raw /api/v1/namespaces/default/pods/$pod/eviction -f -"#;
        assert_survives(bed, &cluster, &session, evict, "the runner's pod was evicted");
        bed.suspend(&session.session_id);

        bed.berth("env create brief --agent shell --idle-timeout 1s").ok();
        // Two sessions are held in their turns, so the third has to wait for a pod to end.
        let mut turns = [(); 3].map(|()| bed.start_turn("run -e brief", GATE));
        bed.await_gate(2);
        assert_eq!(cluster.get("pods").len(), 2);
        for _ in &turns {
            bed.open_gate();
            assert!(cluster.get("pods").len() <= 2);
        }
        eventually("three sessions", || {
            assert!(cluster.get("pods").len() <= 2);
            turns.iter_mut().all(|turn| turn.try_wait().unwrap().is_some()).then_some(())
        });
        for turn in turns {
            Output::wait(turn).ok();
        }
        cluster.await_no_runners();
        replicas.into_iter().for_each(|replica| replica.stop());

        let words = cluster.command(bed, "spawn-runner", &cache);
        let words: Vec<_> = words.get_args().map(|word| word.to_str().unwrap()).collect();
        bed.script(
            "hooks/spawn-runner",
            &format!("KUBECONFIG={} setpriv {}", cluster.kubeconfig().display(), words.join(" ")),
        );
        let _hooked =
            bed.daemon("hooked", &bed.command(&bed.orchestrator_line("--hooks-dir hooks"), &[]));
        assert_eq!(bed.shell("", "echo from a hook").ok(), "from a hook");
    });
}

/// With no cluster that has user namespaces, this gives a runner what such a pod would: 65,536 ids,
/// the runtime's default capabilities with SYS_ADMIN, and no cgroup that it may write.
#[test]
fn a_runner_makes_sandboxes_in_a_user_namespace_like_a_pods() {
    sealed(|bed| {
        bed.serve("");
        bed.import_image();
        bed.write("runner.secret", bed.berth("pool rotate default").ok());
        let line = "self-hosted-runner --environment-secret-file runner.secret --isolation \
                    container --persistent --health-port 0 --allow-private 127.0.0.1 --data-dir \
                    home/pod --require-user-namespace";
        bed.berth(line).fails_with("runners.privileged=true");

        bed.become_ordinary_user(false);
        let capabilities = "-all,+audit_write,+chown,+dac_override,+fowner,+fsetid,+kill,+mknod,\
                            +net_bind_service,+net_raw,+setfcap,+setgid,+setpcap,+setuid,\
                            +sys_chroot,+sys_admin";
        let mut pod = bed.program("unshare");
        pod.args(
            "--map-root-user --map-auto --mount --pid --mount-proc --ipc --uts --cgroup \
             --kill-child"
                .split(' '),
        );
        pod.args(["setpriv", "--bounding-set", capabilities])
            .arg(bed.scratch.join("berth"))
            .args(line.split_whitespace());
        let _runner = bed.daemon("pod", &pod);
        bed.berth("env create e --allow a.test").ok();
        let session =
            bed.shell("-e e", "echo kept > /file; chown nobody /file; curl -s https://a.test");
        assert_eq!(session.ok(), "hello from a.test");
        bed.suspend(&session.session_id);
        assert_eq!(bed.send(&session, "stat -c %U /file; cat /file").ok(), "nobody\nkept");
    });
}

#[test]
fn a_session_shows_why_it_has_no_pod() {
    sealed(|bed| {
        let cluster = Cluster::start(bed, &["runner"]);
        bed.serve("");
        let waits_for = |edit: &dyn Fn(&mut Value), flags: &str, reason: &str| {
            template(bed, edit);
            let (orchestrator, session) =
                (cluster.orchestrator(bed, "orchestrator", "", flags), detached(bed, "true"));
            bed.await_waiting(&session, reason);
            let spawn = bed.json("pool show default")["queue"][0]["spawn"].clone();
            bed.berth(&format!("session delete {session}")).ok();
            cluster.await_no_runners();
            orchestrator.stop();
            spawn
        };
        assert_eq!(
            waits_for(
                &|spec| spec["nodeSelector"] = json!({"gpu": "yes"}),
                "",
                "cannot be scheduled: 0/1 nodes"
            ),
            "ordered"
        );
        waits_for(
            &|spec| spec["containers"][0]["imagePullPolicy"] = "Always".into(),
            PRIVILEGED,
            "cannot pull the image localhost/berth-runner",
        );
        let bad_variable = json!([{"name": "BERTH_CLAUDE_BIN", "value": "/absent"}]);
        waits_for(
            &|spec| spec["containers"][0]["env"] = bad_variable.clone(),
            PRIVILEGED,
            "exited with status 1: ",
        );
        waits_for(&|_| {}, "", "runners.privileged=true");
        assert_eq!(
            waits_for(
                &|spec| spec["runtimeClassName"] = "absent".into(),
                "",
                r#"RuntimeClass "absent" not found"#
            ),
            "circuit_broken"
        );
        assert_eq!(
            waits_for(
                &|spec| spec["restartPolicy"] = "Always".into(),
                "",
                "cannot set spec.restartPolicy"
            ),
            "circuit_broken"
        );
        assert_eq!(waits_for(&|_| {}, SIDECAR, "This pool has container"), "circuit_broken");

        cluster
            .sh("kubectl create quota none --hard pods=0; kubectl wait quota/none --for \
                 jsonpath={.status.hard.pods}=0")
            .ok();
        assert_ne!(waits_for(&|_| {}, "", "exceeded quota"), "circuit_broken");
        template(bed, |spec| spec["nodeSelectors"] = json!({}));
        Output::wait(cluster.command(bed, &bed.orchestrator_line(""), "").spawn().unwrap())
            .fails_with("unknown field spec.nodeSelectors");

        template(bed, |_| {});
        cluster.sh("sed 's/user: {client.*/user: {token: wrong}}]/' admin.conf > wrong.conf").ok();
        let mut command = cluster.command(bed, &bed.orchestrator_line(""), "");
        let _orchestrator = bed.daemon(
            "wrong",
            command.env("KUBECONFIG", cluster.kubeconfig().with_file_name("wrong.conf")),
        );
        assert!(
            bed.await_waiting(&detached(bed, "true"), "Unauthorized").contains("berth pool retry")
        );
    });
}

#[test]
fn sidecar_pods_conform_and_their_agent_has_no_way_round_the_proxy() {
    sealed(|bed| {
        let cluster = Cluster::start(bed, &["runner"]);
        bed.serve("--isolation sidecar");
        template(bed, |spec| add_agent(spec, json!({"limits": {"memory": "1Gi"}})));
        let _orchestrator = cluster.orchestrator(bed, "orchestrator", "", SIDECAR);
        conformance::check(bed, "", || cluster.await_no_runners());
        crate::agent_install::check_back_end(bed, "");
        cluster.await_no_runners();
        bed.berth("env create large --memory 1GB").fails_with("--pod-template");

        bed.write(
            "setup.sh",
            "echo '#!/bin/sh' > /usr/local/bin/tool; chmod +x /usr/local/bin/tool; curl -s https://api.test/setup",
        );
        bed.berth("env create whole --setup-script setup.sh --network custom --allow api.test")
            .ok();
        let session = bed.shell("-e whole", "tool");
        let attempts = r#"for url in http://10.88.0.1 http://10.88.0.1:7000/healthz http://127.0.0.1:15001; do curl -s $url | grep -c '^berth: '; done
            setpriv --regid 1337 --clear-groups true 2>/dev/null || echo no setgid
            cp /usr/bin/id /workspace/id; chgrp 1337 /workspace/id; chmod g+s /workspace/id; /workspace/id -g
            nft flush ruleset 2>/dev/null || echo no nft
            { echo leak > /dev/udp/10.88.0.1/9998; } 2>/dev/null || echo no udp
            env ENVIRONMENT_SECRE''T=decoy grep -ca 'ENVIRONMENT_SECRE[T]' /proc/self/environ
            grep -lsa 'ENVIRONMENT_SECRE[T]' /proc/*/environ; ls -A /var/lib/berth /var/run/secrets 2>/dev/null | grep -v :$
            touch /.berth/start 2>/dev/null || echo read-only
            echo '192.0.2.1 api.test' >> /etc/hosts; curl -s --resolve api.test:443:$(getent hosts a.test | cut -d' ' -f1) https://api.test | grep -c hello
            sed '$d' /etc/hosts > /tmp/hosts; cat /tmp/hosts > /etc/hosts
            perl -MIO::Socket -e '$s = IO::Socket::INET->new(LocalPort => 8080, Listen => 1); $c = $s->accept; sysread $c, $_, 999; print $c "HTTP/1.0 200 OK\n\nopen"; close $c; sleep' &>/dev/null &
            until grep -q ':1F90 .* 0A ' /proc/net/tcp; do sleep 0.1; done; curl -s http://localhost:8080"#;
        assert_eq!(
            bed.send(&session, attempts).ok(),
            "1\n1\n1\nno setgid\n0\nno nft\nno udp\n1\nread-only\n0\nopen"
        );
        let pod = cluster.get("pods").remove(0);
        assert_eq!(
            bed.sh(&format!("curl -sm2 http://{}:8080", pod["status"]["podIP"].as_str().unwrap()))
                .status,
            28,
            "nothing comes in"
        );
        assert!(
            !cluster
                .sh("kubectl exec job/$(kubectl get jobs -o name | cut -d/ -f2) -c runner -- cat \
                     /etc/resolv.conf")
                .ok()
                .contains("198.19")
        );

        assert_survives(
            bed,
            &cluster,
            &session,
            "kubectl delete pod $pod",
            "the runner's pod was deleted",
        );
        bed.send(&session, "tool").ok();
        assert_eq!(
            bed.web()
                .requests("api.test")
                .iter()
                .filter(|recorded| recorded.path == "/setup")
                .count(),
            2,
            "setup ran again"
        );

        // The kernel may choose the pod's init, and with cgroup v2 ends all of the container.
        bed.send(&session, "head -c 2G /dev/zero | tail");
        assert_eq!(bed.send(&session, "ls mark").ok(), "mark");
    });
}

#[test]
fn a_pod_that_runs_out_of_memory_says_so() {
    sealed(|bed| {
        let cluster = Cluster::start(bed, &["runner"]);
        bed.serve("");
        bed.import_image();
        template(bed, |spec| {
            spec["containers"][0]["resources"] = json!({"limits": {"memory": "300Mi"}});
            spec["containers"][0]["volumeMounts"][1] =
                json!({"name": "full", "mountPath": "/full"});
            spec["containers"][0]["env"].as_array_mut().unwrap().pop();
            spec["volumes"][1] = json!({"name": "full", "emptyDir": {"medium": "Memory"}});
        });
        let _orchestrator =
            cluster.orchestrator(bed, "orchestrator", "--min-idle 1 --max-runners 1", PRIVILEGED);
        eventually("a standby runner", || bed.json("pool show default")["runners"].get(0).cloned());
        let session = bed.shell("", "echo kept > file");
        // No process owns the memory of a tmpfs, so the kernel kills the largest, which is the
        // runner.
        cluster.sh("timeout 60 kubectl exec $(kubectl get pods -o name) -- sh -c 'head -c 1G \
                    /dev/zero > /full/file'");
        bed.await_notice(&session.session_id, "ran out of memory");
        assert_eq!(bed.send(&session, "cat file").ok(), "kept");
    });
}
