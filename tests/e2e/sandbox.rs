//! What a sandbox can and cannot do, for root and for an ordinary user.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use rustix::process::Pid;

use crate::bed::{Bed, for_both_users, run_ok, sealed};

for_both_users!(
    root_inside_manages_its_machine_and_not_the_host,
    limits_are_enforced,
    a_snapshot_keeps_every_kind_of_change,
);

/// An apt repository at mirror.test with one package.
pub(crate) fn publish_package(bed: &Bed, name: &str) {
    let control = format!(
        "Package: {name}\nVersion: 99\nArchitecture: all\nMaintainer: test \
         <test@a.test>\nDescription: test\n"
    );
    bed.write("package/DEBIAN/control", &control);
    bed.write("package/usr/share/greeting", "installed\n");
    bed.write("mirror/Packages", "");
    run_ok(
        Command::new("dpkg-deb")
            .args(["-Zgzip", "--build", "package", "mirror/package.deb"])
            .current_dir(&bed.scratch),
    );
    let package = std::fs::read(bed.scratch.join("mirror/package.deb")).unwrap();
    let digest = berth_protocol::Digest::of(&package).hex();
    bed.write(
        "mirror/Packages",
        format!("{control}Filename: package.deb\nSize: {}\nSHA256: {digest}\n", package.len()),
    );
}

pub(crate) const USE_MIRROR: &str =
    "echo 'deb [trusted=yes] https://mirror.test/ /' > /etc/apt/sources.list";

fn root_inside_manages_its_machine_and_not_the_host(bed: &mut Bed) {
    publish_package(bed, "greeting");
    bed.berth("env create e --network custom --allow mirror.test").ok();
    let session = bed.shell(
        "-e e",
        &format!(
            "{USE_MIRROR}; (apt-get update && apt-get install -y greeting) >&2 && cat \
             /usr/share/greeting"
        ),
    );
    assert!(session.ok().ends_with("installed"));
    let inside = |script: &str| bed.send(&session, script).ok().to_owned();
    assert_eq!(
        inside("useradd -m dev && su dev -c 'touch ~/x && stat -c %U ~/x' && sudo -u dev id -un"),
        "dev\ndev"
    );
    assert_eq!(
        inside("echo served | nc -lN 80 >/dev/null & until nc -d localhost 80; do sleep 0.1; done"),
        "served"
    );
    assert_eq!(
        inside("git init -q r && cd r && git commit -q --allow-empty -m x && git log --format=%ae"),
        "owner@localhost"
    );

    assert_eq!(
        inside(&format!(
            "ls {} 2>/dev/null; ps -e -o args= | grep -c '[b]erth up'; ls /sys/class/net",
            bed.scratch.display()
        )),
        "0\neth0\nlo"
    );
    // What ping needs: a raw socket for Debian 12's, and a datagram socket for later ones.
    assert_eq!(
        inside(
            "perl -e 'socket S, 2, 3, 1 or die $!' && su dev -c \"perl -e 'socket S, 2, 2, 1 or \
             die'\""
        ),
        ""
    );
    assert_eq!(inside("perl -e 'syscall 9999; print $!'"), "Function not implemented");
    assert!(bed.send(&session, "unshare --user true").output.contains("Operation not permitted"));
    // The image has no `mount` program. Error 1 is EPERM.
    let mount = r#"perl -e 'require "syscall.ph"; @a = qw(x /mnt tmpfs); exit(syscall(SYS_mount(), @a, 0, 0) < 0 && $! == 1 ? 1 : 126)'"#;
    for forbidden in [
        "unshare --user true",
        mount,
        "touch /.berth/berth",
        "echo h > /proc/sysrq-trigger",
        "ls /proc/1/fd/0 -L",
    ] {
        // From 125 on, the command has not run at all.
        let turn = bed.send(&session, forbidden);
        assert!(matches!(turn.exit_code, Some(1..125)), "{forbidden}: {turn:?}");
    }
    inside("touch /mine");
    let on_host =
        |guest: Pid| std::fs::metadata(format!("/proc/{}/root/mine", guest.as_raw_pid())).ok();
    assert!(bed.sandbox_inits().into_iter().find_map(on_host).unwrap().uid() >= 300_000);
    assert_eq!(bed.shell("", "ls /mine /usr/share/greeting 2>/dev/null | wc -l").ok(), "0");
}

fn limits_are_enforced(bed: &mut Bed) {
    bed.berth("env create e --memory 128MiB --cpus 0.5").ok();
    let limits = "cd /sys/fs/cgroup; cat pids.max pids/pids.max cpu.max cpu/cpu.cfs_quota_us \
                  2>/dev/null | cut -d' ' -f1";
    let session = bed.shell("-e e", limits);
    assert_eq!(session.ok(), "4096\n50000");
    let shown = "echo $(nproc; getconf _NPROCESSORS_ONLN; grep -c ^processor /proc/cpuinfo; grep \
                 -c '^cpu[0-9]' /proc/stat) $(free -m | awk '/Mem/ {print $2}')";
    assert_eq!(bed.send(&session, shown).ok(), "1 1 1 1 128");
    let fill = "head -c 32M /dev/zero > /dev/shm/x; until grep -E '^Shmem: +3.... kB' \
                /proc/meminfo; do sleep 0.1; done";
    bed.send(&session, &format!("timeout 100 bash -c {fill:?}")).ok();
    bed.send(&session, "exec perl -e '$x = q(x) x shift' 400000000")
        .fails_with(137, "memory limit of 128MiB");
    assert_eq!(bed.send(&session, "echo alive").ok(), "alive");

    bed.berth("env create small --disk 32MiB").ok();
    let full = bed.shell("-e small", "head -c 64M /dev/zero > /big");
    full.fails_with(1, "disk limit of 32MiB");
    assert!(full.output.contains("No space left"));
    // An agent writes before it can delete.
    bed.send(&full, "head -c 1M /dev/zero > /log && rm /big").ok();
}

fn a_snapshot_keeps_every_kind_of_change(bed: &mut Bed) {
    let changes = "rm /etc/issue; rm -r /etc/skel; mkdir /etc/skel; touch /etc/skel/new; mv \
                   /usr/share/git-core /usr/share/moved
        mkdir /t; cd /t; echo x > x; echo real > .wh.x; ln x hard; ln -s /nowhere soft; mkfifo \
                   pipe; chown 1234:4321 x; chmod 4750 x
        cp /bin/true capable; setcap cap_net_bind_service,cap_dac_override,cap_fowner+ep capable";
    let describe = "{ ls -A /etc/issue /usr/share/git-core || true; } 2>&1; getcap /t/capable
        find /t /etc/skel /usr/share/moved -mindepth 1 -printf '%p %y %m %U:%G %l\n' | sort; stat \
                    -c '%h %y' /t/x; cat /t/.wh.x";
    bed.environment("", &format!("{changes}\n({describe}) > /described"));
    let session = bed.shell("-e e", &format!("({describe}) | diff /described - && cat /described"));
    for line in [
        "/t/x f 4750 1234:4321",
        "/usr/share/moved/templates d",
        "cap_net_bind_service=ep",
        "cannot access '/etc/issue'",
    ] {
        assert!(session.ok().contains(line), "{line}: {}", session.output);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_program_runs_and_cannot_open_a_socket_unfiltered() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    // An ELF header and one segment, and then: socketcall(SYS_SOCKET, NULL); exit(-result).
    let header = [0x464c457f, 0x010101, 0, 0, 0x030002, 1, 0x8048054, 52, 0, 0, 0x200034, 1, 0_u32];
    let segment = [1, 0, 0x8048000, 0x8048000, 105, 105, 5, 0x1000_u32];
    let code =
        b"\x6a\x66\x58\x6a\x01\x5b\x31\xc9\xcd\x80\xf7\xd8\x89\xc3\x6a\x01\x58\xcd\x80\x90\x90";
    let program: Vec<u8> =
        header.iter().chain(&segment).flat_map(|word| word.to_le_bytes()).chain(*code).collect();
    crate::bed::with_berth(|bed| {
        let run = format!("base64 -d <<< {} > x; chmod +x x; ./x", BASE64_STANDARD.encode(program));
        // EPERM is the filter's answer. The kernel's would be EFAULT.
        assert_eq!(bed.shell("", &run).exit_code, Some(1));
    });
}

#[test]
fn doctor_names_what_is_missing() {
    sealed(|bed| {
        assert_eq!(bed.json("doctor")["ok"], true);
        run_ok(
            Command::new("install")
                .args(["-m700", "berth", "private-berth"])
                .current_dir(&bed.scratch),
        );
        run_ok(bed.program("./private-berth").arg("doctor"));
        let missing = bed.berth("doctor --runtime no-such-runtime");
        assert!(
            missing.status == 1 && missing.stdout.contains("apt-get install runc"),
            "{missing:?}"
        );
        bed.become_ordinary_user(false);
        std::fs::write("/etc/subuid", "").unwrap();
        assert!(bed.berth("doctor").stdout.contains("usermod --add-subuids"));
        assert_eq!(
            bed.berth("run --agent shell true").fails_with("usermod --add-subuids").status,
            125
        );
    });
}
