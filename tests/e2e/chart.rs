//! The Helm chart, with real Helm on a real cluster.

use std::process::Command;

use serde_json::json;

use crate::bed::{Cluster, Output, Turn, eventually, fixture, run_ok, sealed, source};

const EVERYTHING: &str = "--set server.replicas=2,server.databaseSecret=db,server.blobUrl=s3://b,\
                          orchestrator.replicas=2,fleet.replicas=2 --set \
                          ingress.enabled=true,ingress.host=berth.test,ingress.tlsSecret=tls,\
                          server.previewDomain=p.test,\
                          networkPolicy.serverFrom[0].ipBlock.cidr=10.0.0.0/8";

#[test]
fn the_chart_installs_is_upgraded_under_a_working_session_and_leaves_nothing() {
    sealed(|bed| {
        let (cluster, chart) = (
            Cluster::start(bed, &["server", "runner"]),
            source("charts/berth").display().to_string(),
        );
        let render = |flags: &str| cluster.sh(&format!("helm template berth {chart} {flags}"));
        assert!(render("").ok().contains("kind: PersistentVolumeClaim"));
        assert_eq!(
            render("").ok().matches("resource-policy: keep").count(),
            2,
            "the volume and its sealing key"
        );
        cluster
            .sh(&format!(
                "helm lint --strict {chart}; helm template berth {chart} {EVERYTHING} | kubectl \
                 apply --dry-run=server -f -"
            ))
            .ok();
        assert!(
            render("--set monitoring.podMonitor=true,monitoring.alerts=true")
                .ok()
                .contains("alert: BerthSessionsBlocked")
        );
        run_ok(
            Command::new(fixture("promtool"))
                .args(["check", "rules"])
                .arg(source("charts/berth/alerts.yaml")),
        );
        let everything = render(EVERYTHING).ok();
        for part in [r#"--preview-domain=p.test""#, r#"host: "*.p.test""#, r#"["*.p.test"]"#] {
            assert!(everything.contains(part), "{part}");
        }
        assert!(!render("--set fleet.replicas=1").ok().contains("privileged"));
        render("--set server.replica=2").fails_with("replica");
        render("--set server.replicas=2").fails_with("needs server.databaseSecret");

        let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "disk"}, "spec": {
            "capacity": {"storage": "100Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": bed.scratch.join("disk")}}});
        let values = json!({
            "server": {"clusterIP": "10.96.0.50", "volume": {"keep": false}},
            "orchestrator": {"podTemplate": Cluster::pod_template(bed)},
            "runners": {"drainWaitSeconds": 0, "privileged": true},
        });
        bed.write("values.yaml", values.to_string());
        let all = || {
            cluster
                .sh("kubectl get \
                     all,secrets,configmaps,pvc,serviceaccounts,roles,rolebindings,\
                     networkpolicies -o name")
                .ok()
        };
        let (before, helm) = (all(), format!("berth {chart} -f ../values.yaml --wait"));
        cluster
            .sh(&format!(
                "mkdir -m 777 ../disk; echo '{volume}' | kubectl create -f -; helm install {helm}"
            ))
            .ok();
        let token = cluster
            .sh("kubectl get secret berth -o jsonpath='{.data.owner-token}' | base64 -d")
            .ok();
        bed.variables =
            vec![("BERTH_URL", "http://10.96.0.50:7000".into()), ("BERTH_TOKEN", token)];
        eventually("the Service", || (bed.berth("user list").status == 0).then_some(()));
        bed.import_image();
        let may = |action: &str| {
            cluster
                .sh(&format!(
                    "kubectl auth can-i {action} --as \
                     system:serviceaccount:default:berth-orchestrator"
                ))
                .status
                == 0
        };
        assert!(
            may("create jobs")
                && !may("get secrets")
                && !may("create pods --subresource exec")
                && !may("create jobs -n kube-system")
        );

        let session = bed.shell("", "echo kept > file");
        let turn = bed.start_turn(
            &format!("send {}", session.session_id),
            "echo before; sleep 888; echo after",
        );
        bed.await_process("sleep 888");
        let servers =
            || cluster.sh("kubectl get pods -l app.kubernetes.io/name=berth-server -o name").ok();
        let old = servers();
        cluster
            .sh(&format!(
                "helm upgrade {helm} --set \
                 server.args={{--retention=30d}},orchestrator.maxRunners=1,fleet.replicas=1"
            ))
            .ok();
        assert_ne!(servers(), old);
        let (sleep, _) =
            crate::bed::processes().into_iter().find(|(_, line)| line == "sleep\0888\0").unwrap();
        rustix::process::kill_process(sleep, rustix::process::Signal::INT).unwrap();
        assert_eq!(Turn::parse(Output::wait(turn)).ok(), "before\nafter");

        // The one Job that it may have is taken, so this is the fleet's.
        let other = bed.shell("", "true");
        assert!(
            bed.events(&other.session_id, "claimed")[0]["runner"]
                .as_str()
                .unwrap()
                .starts_with("berth-fleet-")
        );
        assert_eq!(bed.send(&session, "cat file").ok(), "kept");

        cluster.sh("helm uninstall berth --wait").ok();
        eventually("nothing to be left", || (all() == before).then_some(()));
    });
}
