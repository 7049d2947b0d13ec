//! The isolation `microvm`, with real QEMU and Debian's kernel.

use std::fs;

use crate::bed::{Bed, fixture, processes, require, sealed};
use crate::conformance;

/// Emulation is slow with more.
const SMALL: &str = "--cpus 1 --memory 1GiB";

fn up(bed: &mut Bed, more: &str) {
    let flags = format!("{} --allow-private 127.0.0.1/32 {more}", bed.microvm_flags());
    bed.up(&flags.split_whitespace().collect::<Vec<_>>());
}

#[test]
fn virtual_machines_conform() {
    sealed(|bed| {
        up(bed, "--claude-bin claude");
        bed.import_image();
        conformance::check(bed, SMALL, || conformance::await_no_sandbox(bed));
    });
}

#[test]
fn a_machine_installs_an_agent_and_another_mounts_it() {
    sealed(|bed| {
        up(bed, "--warm 0");
        bed.import_image();
        crate::agent_install::check_back_end(bed, SMALL);
    });
}

#[test]
fn a_containers_session_goes_on_in_a_machine_whose_qemu_has_no_privilege() {
    sealed(|bed| {
        bed.start(&[]);
        bed.environment(
            &format!("{SMALL} --disk 200MB"),
            "rm -r /usr/share/misc /etc/apt; mkdir /etc/apt; cp /bin/true /opt/t; setcap \
             cap_kill+p /opt/t",
        );
        let session =
            bed.shell("-e e", "echo kept > /opt/file; chown 7:8 /opt/file; rm /etc/debian_version");
        let look = "stat -c %u:%g /opt/file; getcap /opt/t; ls -A /etc/apt; ls \
                    /etc/debian_version /usr/share/misc 2>&1 | wc -l";
        let before = bed.send(&session, look);
        bed.down();
        up(bed, "");
        assert_eq!(bed.send(&session, look).ok(), before.ok());
        assert!(
            bed.send(&session, "uname -r; nproc; ls /sys/class/net")
                .ok()
                .ends_with("-cloud-amd64\n1\neth0\nlo")
        );
        bed.send(&session, "head -c 300M /dev/zero > /full")
            .fails_with(1, "reached its disk limit");
        bed.send(&session, "rm /full").ok();

        let (qemu, _) =
            processes().into_iter().find(|(_, line)| line.contains("qemu-system")).unwrap();
        let of_qemu =
            |name: &str| fs::read_to_string(format!("/proc/{}/{name}", qemu.as_raw_pid())).unwrap();
        let status = of_qemu("status");
        assert!(
            ["CapPrm:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"]
                .iter()
                .all(|line| status.contains(line)),
            "{status}"
        );
        let uid = status.lines().find_map(|line| {
            line.strip_prefix("Uid:")?.split_whitespace().next()?.parse::<u32>().ok()
        });
        assert!(uid > Some(0x7000_0000), "{status}");
        let links: Vec<_> = of_qemu("net/dev")
            .lines()
            .skip(2)
            .map(|line| line.split(':').next().unwrap().trim().to_owned())
            .collect();
        assert_eq!(links, ["lo", "tap0"]);
        // Its mounts are those of the supervisor's thread that runs it.
        assert!(
            !of_qemu("mounts").lines().any(|mount| mount.starts_with("/dev/loop")
                && mount.contains(bed.scratch.to_str().unwrap()))
        );

        assert_ne!(
            bed.send(&session, "echo lost > /opt/file; echo c > /proc/sysrq-trigger").exit_code,
            Some(0)
        );
        assert_eq!(bed.send(&session, "cat /opt/file").ok(), "kept");

        // The choice lasts, so a later start cannot fall back to containers unasked.
        bed.down();
        let output = bed.berth("up --accel tcg");
        output.fails_with("berth image kernel");
    });
}

#[test]
fn a_machine_that_does_not_boot_says_why() {
    sealed(|bed| {
        require("tun");
        bed.berth("up --accel tcg").fails_with("--accel needs --isolation microvm");
        bed.sh(&format!("cp -r {} kernel; mkdir empty", fixture("kernel").display())).ok();
        let up = |bed: &mut Bed, timeout: &str| {
            let flags = "--isolation microvm --accel tcg --kernel-dir kernel --boot-timeout";
            bed.up(&flags.split(' ').chain([timeout]).collect::<Vec<_>>());
        };
        up(bed, "2s");
        bed.berth("image import default empty").ok();
        bed.berth(&format!("env create e {SMALL}")).ok();
        let initrd = |bed: &Bed, script: &str| {
            bed.script("initrd/init", script);
            bed.sh("cd initrd; sed -i '1c#!/busybox sh' init; cp /bin/busybox .; ls | busybox \
                    cpio -o -H newc > ../kernel/initrd")
                .ok();
        };
        initrd(bed, "/busybox sleep 1000");
        bed.shell("-e e", "true").fails_with(125, "did not boot within 2 seconds");
        bed.down();

        // The other failures must come before the timeout, however slow the emulation is.
        up(bed, "5m");
        initrd(bed, "exit 3");
        let ended = bed.shell("-e e", "true");
        ["ended while it was booting", "Attempted to kill init"]
            .into_iter()
            .for_each(|cause| ended.fails_with(125, cause));

        bed.write("kernel/vmlinuz", "no kernel");
        bed.shell("-e e", "true").fails_with(125, "qemu: ");
        conformance::await_no_sandbox(bed);

        bed.down();
        bed.become_ordinary_user(false);
        bed.berth("up --isolation microvm").fails_with("needs root");
    });
}

/// Most users' hosts are like this machine, and unlike the one that runs the tests.
#[test]
fn docker_runs_inside_and_so_do_berths_containers_on_cgroup_v2() {
    sealed(|bed| {
        up(bed, "");
        bed.berth(&format!("image import default {}", fixture("docker.tar").display())).ok();
        bed.berth("env create e --docker --cpus 1 --memory 2GiB --network custom --allow a.test")
            .ok();
        let tiny = "mkdir -p /tiny/bin; cp /bin/busybox /bin/bash /tiny/bin; ldd /bin/bash | grep \
                    -o '/[^ ]*' | xargs cp --parents -t /tiny
            /tiny/bin/busybox --install /tiny/bin; uname -r; cat /sys/fs/cgroup/cgroup.controllers";
        let session = bed.shell("-e e", tiny);
        assert!(session.ok().contains("cloud-amd64\ncpuset cpu io memory pids"), "{session:?}");

        let docker = "tar -C /tiny -c . | docker import - tiny >/dev/null
            docker run --name kept tiny sh -c 'rm /bin/vi; wget -qO- http://a.test
                wget -qO- http://b.test 2>&1 | grep -o 403'
            docker commit kept kept >/dev/null";
        assert_eq!(bed.send(&session, docker).ok(), "hello from a.test\n403");

        let nested = r#"export BERTH_DATA_DIR=/run/berth/disk/data; cd /run/berth/disk; cp /.berth/berth .; PATH=$PATH:$PWD
            mkdir /sys/fs/cgroup/own; (echo 0 > /sys/fs/cgroup/own/cgroup.procs; exec berth up &>log) &
            until grep -qs ready log; do kill -0 $! || { cat log; exit 1; }; sleep 1; done
            berth image import default /tiny >/dev/null; berth env create small --agent shell --memory 200MB >/dev/null
            watch='trap "echo signalled >> /signals" CONT; while :; do sleep 0.2; done'
            id=$(berth run -e small --output-format json "echo kept > /file; bash -c '$watch' &>/dev/null & sleep 2" 2>/dev/null | grep -om1 'session_[0-9a-f]\{32\}')
            berth send $id 'cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/pids.max; ls /signals; tail /dev/zero; echo $?' 2>/dev/null
            berth session suspend $id >/dev/null; berth send $id 'cat /file' 2>/dev/null
            berth down >/dev/null; find /sys/fs/cgroup/own -name 'berth-*'"#;
        let output = bed.send(&session, nested);
        let lines: Vec<_> = output.ok().lines().filter(|line| !line.contains("Killed")).collect();
        // The freezer pauses a sandbox for its checkpoint with no signal.
        assert_eq!(
            lines,
            ["199999488", "1024", "ls: /signals: No such file or directory", "137", "kept"],
            "{output:?}"
        );

        bed.down();
        bed.up(&["--isolation", "container"]);
        let in_container = "docker run --rm kept sh -c 'ls /bin | grep -xE \"sh|vi\"'";
        assert_eq!(bed.send(&session, in_container).ok(), "sh");
    });
}
