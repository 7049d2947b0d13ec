//! How long a session with Docker takes to start.

use std::process::Command;

use serde_json::{Value, json};

use crate::bed::{Bed, fixture};
use crate::compare;
use crate::start::{bare, first_output, runc};

/// Makes the image `big`: 500 MB in 10,000 files and five layers, of which four delete a file.
const BUILD: &str = "mkdir -p /base/bin; cp /bin/busybox /base/bin
    chroot /base /bin/busybox --install -s /bin; tar -C /base -c . | docker import - base
    { echo FROM base; for n in 1 2 3 4 5; do
        echo \"RUN rm -f /$((n - 1))/1; mkdir /$n; cd /$n;\" \\
            'for f in $(seq 2000); do head -c 50000 /dev/urandom > $f; done'
    done; } | docker build -qt big -";

const RUN: &str = "docker run --rm big echo hi";

/// The peer too starts containerd first, which saves dockerd a second.
const START_ON_HOST: &str = "containerd &>/run/log &
    until [[ -S /run/containerd/containerd.sock ]]; do sleep 0.005; done
    dockerd &>>/run/log &
    until [[ -S /run/docker.sock ]]; do kill -0 $!; sleep 0.005; done";

/// Runs a script on the same files with root's privileges, and with no overlay, user namespace or
/// seccomp. runc only keeps it out of this machine's network and cgroups.
fn on_host(bed: &Bed) -> impl Fn(&str) -> Command {
    let unpack = "mkdir -p host/rootfs; runc spec -b host; tar -C host/rootfs -xf";
    bed.sh(&format!("{unpack} {}", fixture("docker.tar").display())).ok();
    let bundle = bed.scratch.join("host");
    let mut config: Value =
        serde_json::from_slice(&std::fs::read(bundle.join("config.json")).unwrap()).unwrap();
    let capabilities = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_ADMIN \
                        NET_BIND_SERVICE NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_ADMIN SYS_CHROOT \
                        SYS_PTRACE";
    let all: Vec<_> = capabilities.split(' ').map(|name| format!("CAP_{name}")).collect();
    config["process"] = json!({
        "cwd": "/",
        "env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root", "container=bench"],
        "capabilities": {"bounding": all, "effective": all, "permitted": all},
    });
    config["root"]["readonly"] = json!(false);
    let namespaces = ["pid", "network", "ipc", "uts", "mount", "cgroup"];
    config["linux"] = json!({
        "namespaces": namespaces.map(|kind| json!({"type": kind})),
        // Docker allows its containers the console, which it must have itself for that.
        "resources": {"devices": [
            {"allow": true, "type": "c", "major": 5, "minor": 1, "access": "rwm"},
        ]},
        "readonlyPaths": ["/proc/sys/fs", "/proc/sys/kernel", "/proc/sys/vm"],
    });
    let mounts = config["mounts"].as_array_mut().unwrap();
    for options in mounts.iter_mut().filter_map(|mount| mount["options"].as_array_mut()) {
        options.retain(|option| option != "ro");
    }
    mounts.push(json!({"destination": "/run", "type": "tmpfs", "source": "tmpfs"}));
    move |script| {
        let mut config = config.clone();
        let script = format!("{START_ON_HOST}\n{script}\nkill $!; wait $!");
        config["process"]["args"] = json!(["bash", "-ec", script]);
        bed.write("host/config.json", config.to_string());
        let mut runc = Command::new("runc");
        runc.args(["--root", "state", "run"]).arg(bed.scratch.file_name().unwrap());
        runc.current_dir(&bundle);
        runc
    }
}

pub(crate) fn cached_start(bed: &mut Bed) {
    bed.up(&["--warm", "0"]);
    bed.berth(&format!("image import default {}", fixture("docker.tar").display())).ok();
    bed.environment("--docker", BUILD);
    bed.write("plain.sh", "touch /ready");
    bed.berth("env create plain --setup-script plain.sh").ok();
    let start = |environment: &str, script: &str| {
        let (elapsed, printed) =
            first_output(bare(bed).args(["run", "--agent", "shell", "-e", environment, script]));
        bed.berth(&format!("session delete {}", printed.lines().next().unwrap())).ok();
        crate::bed::eventually("the sandbox to end", || (bed.processes().len() == 3).then_some(()));
        elapsed
    };
    let host = on_host(bed);
    first_output(&mut host(&format!("{{ {BUILD}; }} >/dev/null; echo hi")));
    bed.sh("sync").ok();
    // The first round, which is not counted, builds the snapshot.
    compare(
        "To the first output of docker run, with a 500 MB image and --warm 0",
        1.5,
        15,
        [
            ("berth run, with --docker", &|| start("e", RUN)),
            ("dockerd and docker run", &|| first_output(&mut host(RUN)).0),
        ],
    );
    let runc = runc(bed);
    compare(
        "To the first output of echo, on that image without --docker",
        2.0,
        100,
        [
            ("berth run", &|| start("plain", "echo hi")),
            ("runc run", &|| first_output(&mut runc(0)).0),
        ],
    );
}
