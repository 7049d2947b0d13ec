//! `--devcontainer`, with a real registry and the reference implementation, `@devcontainers/cli`.

use std::net::TcpStream;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::bed::{Bed, Output, Remote, Turn, eventually, fixture, sealed, source, with_berth};
use crate::claude::{bash, last_request, with_claude};

const FILE: &str = ".devcontainer/devcontainer.json";
const RUN: &str = "-e e --repo git.test/acme/app";

/// Serves a.test:5000, and runs a script that fills it.
fn start_registry(bed: &Bed, fill: &str) -> Child {
    let config = json!({
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": bed.scratch.join("registry")}},
        "http": {"addr": "127.0.0.1:5000", "tls": {"certificate": "server.crt", "key": "server.key"}},
    });
    bed.write("registry.yml", config.to_string());
    let mut serve = bed.program(fixture("docker-registry"));
    serve.args(["serve", "registry.yml"]).stdout(Stdio::null()).stderr(Stdio::null());
    let registry = serve.spawn().unwrap();
    eventually("the registry", || TcpStream::connect("127.0.0.1:5000").ok());
    bed.sh(&format!("source {}; {fill}", source("tests/e2e/devcontainers/registry.sh").display()))
        .ok();
    registry
}

fn reference(bed: &Bed, line: &str) -> Output {
    let mut node = bed.program(fixture("node"));
    node.arg(fixture("devcontainer/node_modules/@devcontainers/cli/devcontainer.js"));
    node.args(line.split(' ')).env("NODE_EXTRA_CA_CERTS", "ca.crt");
    Output::wait(node.spawn().unwrap())
}

fn notices(bed: &Bed, turn: &Turn) -> String {
    json!(bed.events(&turn.session_id, "notice")).to_string()
}

/// The words that start with an at sign.
fn marks(text: &str) -> Vec<String> {
    let words = text.split(|c: char| !c.is_ascii_alphabetic() && !"@-".contains(c));
    words.filter(|word| word.starts_with('@')).map(String::from).collect()
}

const FILL: &str = r#"
    label='[{"remoteUser": "dev", "containerEnv": {"LABELLED": "yes"}, "postCreateCommand": "mark @image"}]'
    jq -n --arg text "$label" '{config: {Env: ["PATH=/usr/local/bin:/usr/sbin:/usr/bin"],
        Labels: {"devcontainer.metadata": $text}}}' > config.json
    push_image acme/base config.json rootfs.tar.zst
    acme=a.test:5000/acme/features
    write_feature features/tool '{"options": {"version": {"type": "string", "default": "0"}},
        "containerEnv": {"TOOL_HOME": "/tool", "PATH": "${TOOL_HOME}/bin:${PATH}"},
        "entrypoint": "touch /tmp/entered", "onCreateCommand": "mark @tool", "privileged": true}'
    write_feature features/app-cli '{"dependsOn": {"'$acme'/tool:1": {"version": "2"}}}'
    write_feature features/app_lint '{"installsAfter": ["'$acme'/tool"], "postStartCommand": "mark @lint"}'
    write_feature features/zip '{"options": {"version": {"type": "string"}}}'
    write_feature packed '{}'
    mkdir -p mirror; tar -czf mirror/devcontainer-feature-packed.tgz -C packed .
    write_feature git/git.test/acme/app/.devcontainer/own '{}'"#;

#[test]
fn a_session_gets_what_the_reference_reads_from_the_same_files() {
    sealed(|bed| {
        let remote = Remote::new(bed, "git.test/acme/app", "main");
        let project = source("tests/e2e/devcontainers/project");
        bed.sh(&format!("cp -rT {} git/git.test/acme/app", project.display())).ok();
        let mut registry = start_registry(bed, FILL);
        reference(
            bed,
            "features publish --registry a.test:5000 --namespace acme/features features",
        )
        .ok();
        remote.git("add --all");
        remote.commit(&[]);
        // It asks Docker only for containers, of which there are none, and for the image's settings.
        bed.script("docker", "[[ $1 != inspect ]] || jq '[{Config: .config}]' $BED/config.json");
        let read = format!(
            "read-configuration --workspace-folder git/git.test/acme/app --docker-path {}/docker \
             --include-merged-configuration",
            bed.scratch.display()
        );
        let expected: Value = serde_json::from_str(&reference(bed, &read).ok()).unwrap();
        let merged = &expected["mergedConfiguration"];
        let commands = |hooks: &[&str]| {
            let all: Vec<_> = hooks.iter().map(|hook| &merged[format!("{hook}Commands")]).collect();
            marks(&json!(all).to_string())
        };

        // Without root, the kernel restricts what an overlay can rename.
        bed.become_ordinary_user(true);
        bed.start(&[]);
        let flags = "--network custom --allow a.test,a.test:5000,mirror.test --inspect all";
        bed.berth(&format!("env create e --devcontainer {flags}")).ok();
        let attached = |count: u8| {
            format!(
                "until [ $(grep -c @attach /tmp/marks) = {count} ]; do sleep 0.1; done; cat /tmp/marks"
            )
        };
        let session = bed.shell(RUN, &attached(1));
        let mut ran =
            commands(&["onCreate", "updateContent", "postCreate", "postStart", "postAttach"]);
        assert_eq!((marks(session.ok()), ran.len()), (ran.clone(), 9));
        let user = merged["remoteUser"].as_str().unwrap();
        let folder = expected["workspace"]["workspaceFolder"].as_str().unwrap();
        assert!(session.ok().lines().all(|line| line.ends_with(&format!(" {user} {folder}"))));
        assert!(session.ok().contains("@update $HOME"), "a list is not read by a shell");

        let installed = bed.send(&session, "cat /installed");
        let features = expected["featuresConfiguration"]["featureSets"].as_array().unwrap();
        let order: Vec<_> = features.iter().map(|it| it["features"][0]["id"].as_str()).collect();
        let names: Vec<_> = installed.ok().lines().map(|line| line.split(' ').next()).collect();
        assert_eq!(names, order);
        for line in ["zip 7 /home/dev -\n", "packed a b /home/dev", "tool 2 /home/dev /tool"] {
            assert!(installed.ok().contains(line), "{installed:?}");
        }
        for (name, value) in merged["containerEnv"].as_object().unwrap() {
            assert_eq!(
                bed.send(&session, &format!("printenv {name}")).ok(),
                value.as_str().unwrap()
            );
        }
        let look = "echo $(id -un) $HOME $BUILT $FROM_SHELL $PATH; cat /fetched /srv/data/cached
            stat -c '%U %n' /srv/data/* /tmp/entered .git
            ls -d /bound /cache /etc/issue /host /tmp/initialized /.berth-build 2>/dev/null
            echo work > work";
        assert_eq!(
            bed.send(&session, look).ok(),
            "dev /home/dev for app yes /tool/bin:/usr/local/bin:/usr/sbin:/usr/bin:/remote\n\
             hello from a.test\nbound\ndev /srv/data/a\ndev /srv/data/cached\ndev /srv/data/kept\n\
             root /tmp/entered\ndev .git"
        );
        let id = &session.session_id;
        let diff = bed.berth(&format!("session diff {id}")).ok();
        assert!(diff.contains("+work") && !diff.contains("generated"), "{diff}");
        assert_eq!(bed.berth(&format!("exec {id} -- id -un")).ok(), "dev\n");
        assert_eq!(bed.json(&format!("session ports {id}"))[0]["port"], 3000);
        let told = notices(bed, &session);
        for name in
            ["initializeCommand", "runArgs", "mounts (/host)", "localEnv:GIVEN", "privileged of"]
        {
            assert!(told.contains(name), "{name}: {told}");
        }

        bed.suspend(id);
        ran.extend(commands(&["postStart", "postAttach"]));
        let resumed = bed.send(&session, &format!("{}; echo $FROM_SHELL", attached(2)));
        assert_eq!(marks(resumed.ok()), ran);
        assert!(resumed.ok().ends_with("yes"));

        remote.commit(&[("new/file", "")]);
        let later = bed.shell(RUN, "grep -c @update /tmp/marks; stat -c %U new new/file");
        assert_eq!((later.step("setup"), later.ok()), ("cached", "2\ndev\ndev"));
        registry.kill().and_then(|()| registry.wait()).unwrap();
    });
}

/// Each build of this feature leaves another number in `/build`.
fn commit_feature(remote: &Remote, word: &str) -> String {
    let install =
        format!("useradd -m dev; echo {word} $(cat /proc/sys/kernel/random/uuid) > /build");
    remote.commit(&[
        (".devcontainer/f/devcontainer-feature.json", r#"{"id": "f"}"#),
        (".devcontainer/f/install.sh", install.as_str()),
    ])
}

#[test]
fn an_image_is_shared_by_its_inputs_and_never_from_unvetted_code() {
    with_claude("", |bed| {
        let remote = Remote::new(bed, "git.test/acme/app", "main");
        let config = |command: &str| {
            let features =
                json!({"./f": {}, "ghcr.io/devcontainers/features/docker-in-docker:2": {}});
            json!({"features": features, "onCreateCommand": command, "remoteUser": "dev"})
                .to_string()
        };
        remote.commit(&[(FILE, config("true").as_str())]);
        commit_feature(&remote, "first");
        bed.berth("env create e --devcontainer").ok();
        let starting =
            [(); 2].map(|()| bed.start_turn(&format!("run --agent shell {RUN}"), "cat /build"));
        let [first, second] = starting.map(|child| Turn::parse(Output::wait(child)));
        assert_eq!(first.ok(), second.ok());
        assert!(notices(bed, &first).contains("--docker"));

        bed.send(&first, "echo 'echo edited > /build' > .devcontainer/f/install.sh").ok();
        remote.commit(&[(FILE, config("echo other > /command").as_str())]);
        let other = bed.shell(RUN, "cat /build /command");
        assert_eq!(other.ok(), format!("{}\nother", first.ok()));

        remote.git(&format!("update-ref refs/pull/1/head {}", commit_feature(&remote, "second")));
        let proposed = bed.shell(&format!("{RUN} --ref refs/pull/1/head"), "cat /build");
        let merged = bed.shell(RUN, "cat /build");
        assert!(proposed.ok().starts_with("second") && merged.ok().starts_with("second"));
        assert_ne!(proposed.ok(), merged.ok());

        // Claude Code's own files are where berth keeps them for root.
        let claude = bed.turn(&format!("run {RUN}"), &bash("id -un | tee walrus"));
        assert_eq!(claude.ok(), "heard: dev");
        bed.suspend(&claude.session_id);
        assert_eq!(bed.send(&claude, &bash("git status --short")).ok(), "heard: ?? walrus");
        assert!(last_request(bed, "api.anthropic.com").to_string().contains("tee walrus"));
    });
}

#[test]
fn a_failure_names_its_cause_and_a_build_keeps_to_the_network_rules() {
    with_berth(|bed| {
        let remote = Remote::new(bed, "git.test/acme/app", "main");
        bed.berth("env create e --devcontainer").ok();
        let fails = |config: &str, code: &str, cause: &str| {
            remote.commit(&[(FILE, config)]);
            let failed =
                bed.berth(&format!("run --agent shell {RUN} true --output-format json")).json();
            let is_named = failed["error"].as_str().is_some_and(|error| error.contains(cause));
            assert!(failed["code"] == code && is_named, "{failed:#}");
            failed["session_id"].as_str().unwrap().to_owned()
        };
        fails(r#"{"dockerComposeFile": "c.yml"}"#, "devcontainer_invalid", "--docker");
        let denied = fails(r#"{"image": "b.test/base"}"#, "devcontainer_build_failed", "--allow");
        assert!(json!(bed.events(&denied, "egress_denied")).to_string().contains("b.test"));
        assert!(bed.web().requests("b.test").is_empty());
        let command = r#"{"onCreateCommand": {"lint": "touch /left; exit 3"}}"#;
        let id = fails(
            command,
            "devcontainer_command_failed",
            "\"lint\" of devcontainer.json exited with status 3",
        );
        bed.berth(&format!("exec {id} -- test -e /left")).ok();

        let mut config = json!({
            "workspaceMount": "source=${localWorkspaceFolder},target=/workspace,type=bind",
            "workspaceFolder": "/workspace",
            "postCreateCommand": "test -d /workspace/.devcontainer && echo new > made",
            "postStartCommand": "exit 4",
        });
        fails(&config.to_string(), "devcontainer_command_failed", "postStartCommand");
        config["runArgs"] = json!(["--cap-add=NET_ADMIN"]);
        remote.commit(&[(FILE, config.to_string().as_str())]);
        let unprivileged = bed.shell(RUN, "cat /workspace/made made");
        assert_eq!(unprivileged.ok(), "new\nnew");
        assert!(notices(bed, &unprivileged).contains("exited with status 4"));
    });
}

const COMPOSE: &str = "services:
  app:
    image: a.test:5000/acme/base
    command: sleep infinity
    environment: {SERVICE: '${NAME:-app} $$1'}
    volumes: ['../..:/workspaces', '/var/run:/host']
    depends_on: {web: {condition: service_healthy}}
  web:
    image: a.test:5000/busybox
    command: httpd -f -p 81 -h /site
    init: true
    volumes: ['../site:/site']
    healthcheck: {test: wget -qO- 127.0.0.1:81, interval: 0.5s, retries: 200}
  beside:
    extends: web
    command: httpd -f -p 82 -h /site
    network_mode: service:app
    healthcheck: {disable: true}
";

#[test]
fn the_other_services_of_a_compose_file_run_beside_the_session() {
    sealed(|bed| {
        bed.up(&["--allow-private", "127.0.0.1/32", "--warm", "0"]);
        let fill = format!(
            "zstd -q -1 -o docker.tar.zst < {}; echo {{}} > empty.json; push_image acme/base empty.json docker.tar.zst
            mkdir -p small/bin; tar -xf docker.tar.zst -O ./usr/bin/busybox ./bin/busybox > small/bin/busybox || true
            chmod +x small/bin/busybox; for name in sh httpd wget; do ln -s busybox small/bin/$name; done
            tar -cf small.tar -C small .; zstd -q small.tar
            jq -n --arg id sha256:$(sha256sum < small.tar | cut -c-64) --arg arch $(dpkg --print-architecture) \
                '{{os: \"linux\", architecture: $arch, rootfs: {{type: \"layers\", diff_ids: [$id]}}}}' > small.json
            push_image busybox small.json small.tar.zst",
            fixture("docker.tar").display()
        );
        let mut registry = start_registry(bed, &fill);
        bed.berth("image import default docker.tar.zst").ok();
        let config = json!({
            "dockerComposeFile": "compose.yml",
            "service": "app",
            "workspaceFolder": "/workspaces/${localWorkspaceFolderBasename}",
            "onCreateCommand": "curl -fsS web:81 > /from-setup",
            "forwardPorts": ["web:81"],
        });
        Remote::new(bed, "git.test/acme/app", "main").commit(&[
            (FILE, config.to_string().as_str()),
            (".devcontainer/compose.yml", COMPOSE),
            ("site/index.html", "page\n"),
        ]);
        bed.berth("env create e --devcontainer --docker --network custom --allow a.test:5000").ok();
        let look = "echo $SERVICE; cat /from-setup /workspaces/app/site/index.html
            curl -fsS --retry 30 --retry-all-errors web:81 localhost:81 localhost:82 2>/dev/null";
        let session = bed.shell(RUN, look);
        assert_eq!(session.ok(), format!("app $1{}", "\npage".repeat(5)));
        assert!(notices(bed, &session).contains("volumes (/var/run:/host)"));
        registry.kill().and_then(|()| registry.wait()).unwrap();
    });
}
