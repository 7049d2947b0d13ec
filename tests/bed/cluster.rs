//! A real Kubernetes in the bed's network, with berth's images loaded.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::{Bed, Daemon, Output, eventually, fixture, require, source, web};

/// The bed, as pods reach it.
const NODE: &str = "10.88.0.1";

pub(crate) struct Cluster {
    state: PathBuf,
    process: Child,
}

impl Cluster {
    /// Its images, `localhost/berth-KIND:latest`, are made as a user makes them.
    pub(crate) fn start(bed: &Bed, kinds: &[&str]) -> Self {
        require("cluster-host");
        let (state, mut command) =
            (bed.scratch.join("cluster"), Command::new(source("tests/cluster.sh")));
        command.arg(fixture("cluster")).arg(&state).arg(bed.scratch.file_name().unwrap());
        let mut cluster = Self { state, process: command.stdout(Stdio::piped()).spawn().unwrap() };
        let (build, base) = (source("images/build.sh"), fixture("runner.tar"));
        bed.sh("strip -o stripped berth").ok();
        for kind in kinds {
            bed.sh(&format!(
                "{} --berth stripped --base {} {kind} {kind}.tar",
                build.display(),
                base.display()
            ))
            .ok();
        }
        let mut line = String::new();
        BufReader::new(cluster.process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n");
        for kind in kinds {
            cluster
                .sh(&format!(
                    "ctr -a containerd.sock -n k8s.io images import ../{kind}.tar && rm \
                     ../{kind}.tar"
                ))
                .ok();
        }
        cluster
    }

    /// Runs bash with kubectl and helm.
    pub(crate) fn sh(&self, script: &str) -> Output {
        let (tools, mut bash) = (fixture("cluster"), Command::new("bash"));
        bash.env("PATH", format!("{0}/conda/bin:{0}/deb/usr/bin:/usr/bin:/bin", tools.display()));
        bash.args(["-eo", "pipefail", "-c", script])
            .current_dir(&self.state)
            .env("KUBECONFIG", self.kubeconfig());
        Output::wait(bash.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    pub(crate) fn kubeconfig(&self) -> PathBuf {
        self.state.join("admin.conf")
    }

    #[track_caller]
    pub(crate) fn get(&self, what: &str) -> Vec<Value> {
        let found: Value =
            serde_json::from_str(&self.sh(&format!("kubectl get {what} -o json")).ok()).unwrap();
        found["items"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub(crate) fn await_no_runners(&self) {
        eventually("every Job, pod and order to go", || {
            self.get("jobs,pods,secrets -l berth/fleet").is_empty().then_some(())
        });
    }

    /// Gives the runner the bed's servers, their authority and Claude Code.
    pub(crate) fn pod_template(bed: &Bed) -> Value {
        let file = |name: &str, path: PathBuf| json!({"name": name, "hostPath": {"path": path, "type": "File"}});
        let env = [("SSL_CERT_FILE", "/bed/authority"), ("BERTH_CLAUDE_BIN", "/bed/claude")];
        let runner = json!({
            "name": "runner",
            "imagePullPolicy": "IfNotPresent",
            "env": env.map(|(name, value)| json!({"name": name, "value": value})),
            "volumeMounts": (["authority", "claude"].map(|name| json!({"name": name, "mountPath": format!("/bed/{name}"), "readOnly": true}))),
        });
        json!({"spec": {
            "hostAliases": [{"ip": NODE, "hostnames": web::HOSTS}],
            "volumes": [file("authority", bed.scratch.join("ca.crt")), file("claude", fixture("claude").canonicalize().unwrap())],
            "containers": [runner],
        }})
    }

    /// `berth` with these words before `kubernetes`, and these after it. Its pods have the template
    /// `pod.yaml`.
    pub(crate) fn command(&self, bed: &Bed, before: &str, after: &str) -> Command {
        let provider = "kubernetes --pod-template pod.yaml --image localhost/berth-runner:latest";
        let line = format!(
            "{before} {provider} --runner-api-url http://{NODE}:7000 {after} -- --allow-private \
             {NODE}"
        );
        let mut command = bed.command(&line, &[]);
        command.env("KUBECONFIG", self.kubeconfig());
        command
    }

    /// An orchestrator of the built-in pool.
    pub(crate) fn orchestrator(
        &self,
        bed: &Bed,
        name: &str,
        flags: &str,
        provider_flags: &str,
    ) -> Daemon {
        bed.daemon(name, &self.command(bed, &bed.orchestrator_line(flags), provider_flags))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let look = "kubectl get pods,jobs -A; kubectl get events -A | grep -v DNS | tail -8; \
                        tail -n 20 var-log/pods/*/*/*.log";
            eprintln!("{}", self.sh(look).stdout);
        }
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}
