//! How long a session takes to start in a virtual machine, and in a pod.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::bed::{Bed, Cluster, eventually, fixture};
use crate::compare;
use crate::start::{bare, first_output};

const ROUNDS: usize = 10;

/// `await_rest` returns when nothing of the session is left.
fn session(bed: &Bed, await_rest: &dyn Fn()) -> Duration {
    let (elapsed, printed) =
        first_output(bare(bed).args(["run", "--agent", "shell", "-e", "e", "echo hi"]));
    bed.berth(&format!("session delete {}", printed.lines().next().unwrap())).ok();
    await_rest();
    elapsed
}

/// The peers have the same kernel, machine and size. One loads the same drivers and runs bash from
/// the image's disk. The other stops at its initrd, with no device.
pub(crate) fn microvm(bed: &mut Bed) {
    bed.start(&bed.microvm_flags().split(' ').collect::<Vec<_>>());
    bed.environment("--cpus 1 --memory 1GiB", "touch /ready");
    let ours = || {
        session(bed, &|| {
            eventually("the machine to end", || (bed.processes().len() == 3).then_some(()))
        })
    };
    ours();

    let kernel = fixture("kernel").display().to_string();
    let prepare = r#"mkdir root initrd; tar -xf rootfs.tar.zst -C root; mkfs.erofs --quiet disk root; cd initrd
        busybox cpio -i < $KERNEL/initrd; sed -i 's/vda1/vda/; s|^exec sh .*|busybox chroot /.berth bash -c "echo hi"|' init
        find . | busybox cpio -o -H newc > ../from-disk
        printf '#!/bin/sh\nbusybox mount -t devtmpfs dev /dev; echo hi > /dev/console\n' > init
        find . | busybox cpio -o -H newc > ../kernel-only"#;
    bed.sh(&format!(
        "KERNEL={kernel}; {prepare}; sed -n '/^cpu MHz/{{s/.*: //; s/\\.//p; q}}' /proc/cpuinfo > \
         ../khz"
    ))
    .ok();
    let boot = |initrd: &str, devices: &str| {
        let machine = "-M microvm,pit=on,pic=on,rtc=on -accel tcg -cpu max,-la57 -m 1G \
                       -nodefaults -no-reboot -display none";
        let line = format!(
            "console=ttyS0 quiet loglevel=0 panic=-1 reboot=t cryptomgr.notests tsc_early_khz={}",
            bed.await_file("khz")
        );
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.args(
            format!("{machine} -serial stdio -kernel {kernel}/vmlinuz -initrd {initrd} {devices}")
                .split_whitespace(),
        );
        first_output(qemu.args(["-append", &line]).current_dir(&bed.scratch)).0
    };
    let disk = "-drive id=disk,if=none,file=disk,format=raw,readonly=on -device \
                virtio-blk-device,drive=disk";
    let title = "To the first output of echo, in an emulated machine";
    compare(
        title,
        1.5,
        ROUNDS,
        [
            ("berth run, from a snapshot", &ours),
            ("a boot to bash on a disk", &|| boot("from-disk", disk)),
        ],
    );
    compare(
        title,
        1.5,
        ROUNDS,
        [
            ("berth run, from a snapshot", &ours),
            ("a boot to the initrd", &|| boot("kernel-only", "")),
        ],
    );
}

/// The peers are Jobs of the same image, from their creation to their container's first request.
/// The kubelet starts the one with a volume later, as it does berth's pod.
pub(crate) fn pod(bed: &mut Bed) {
    let cluster = Cluster::start(bed, &["runner"]);
    bed.serve("");
    bed.import_image();
    bed.environment("", "touch /ready");
    bed.write("pod.yaml", Cluster::pod_template(bed).to_string());
    let container = json!({"name": "peer", "image": "localhost/berth-runner:latest", "imagePullPolicy": "IfNotPresent", "command": ["curl", "10.88.0.1"]});
    let job = |has_volume: bool| {
        let mut pod = json!({"restartPolicy": "Never", "automountServiceAccountToken": false, "containers": [container]});
        if has_volume {
            pod["volumes"] = json!([{"name": "data", "emptyDir": {}}]);
            pod["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
        }
        let spec = json!({"template": {"spec": pod}});
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "peer"}, "spec": spec});
        bed.write("job.json", job.to_string());
        let (earlier, started) = (bed.web().requests("10.88.0.1").len(), Instant::now());
        let access = "--cacert ca.crt --cert admin.crt --key admin.key https://10.88.0.1:6443";
        cluster
            .sh(&format!(
                "curl -sf --json @../job.json {access}/apis/batch/v1/namespaces/default/jobs"
            ))
            .ok();
        while bed.web().requests("10.88.0.1").len() == earlier {
            std::thread::sleep(Duration::from_millis(2));
        }
        let elapsed = started.elapsed();
        cluster.sh("kubectl delete job peer --cascade=foreground").ok();
        elapsed
    };
    let cache = format!("--privileged --node-cache {}/cache", bed.scratch.display());

    let orchestrator = cluster.orchestrator(bed, "on-demand", "", &cache);
    let nested = || session(bed, &|| cluster.await_no_runners());
    for (peer, has_volume) in
        [("a Job with no volume", false), ("a Job with an empty volume", true)]
    {
        compare(
            "From queued to first output",
            1.5,
            ROUNDS,
            [("berth run, in a nested pod", &nested), (peer, &|| job(has_volume))],
        );
    }
    orchestrator.stop();

    let _orchestrator = cluster.orchestrator(bed, "standby", "--min-idle 1", &cache);
    let await_standby = || {
        let is_settled = || {
            cluster.get("pods").len() == 1
                && bed.json("pool show default")["runners"][0]["active_sessions"] == 0
        };
        eventually("one standby runner", || is_settled().then_some(()));
    };
    await_standby();
    let standby = || session(bed, &await_standby);
    compare(
        "From queued to first output",
        1.0,
        ROUNDS,
        [("berth run, with --min-idle 1", &standby), ("a Job with no volume", &|| job(false))],
    );
}
