//! The Debian package, services, and what berth needs of a host.

use crate::bed::{Bed, Daemon, Turn, fixture, run_ok, sealed, source};

#[test]
fn the_package_has_a_working_program_with_its_units_completions_and_manual() {
    sealed(|bed| {
        let paths = [bed.scratch.join("berth"), fixture("notices.txt"), bed.scratch.clone()];
        run_ok(bed.program(source("scripts/package")).args(paths));
        assert!(
            bed.sh("dpkg-deb --extract berth_*.deb root; dpkg-deb --field berth_*.deb Depends")
                .ok()
                .starts_with("libc6")
        );
        let complete = "PATH=root/usr/bin:$PATH; source root/usr/share/bash-completion/completions/berth; \
                        COMP_WORDS=(berth up --wa) COMP_CWORD=2";
        assert_eq!(
            bed.sh(&format!("{complete}; _clap_complete_berth berth --wa up; echo $COMPREPLY"))
                .ok(),
            "--warm\n"
        );
        assert!(bed.sh("zcat root/usr/share/man/man1/berth-up.1.gz").ok().contains("prebuild"));
        assert!(
            bed.sh("zcat root/usr/share/doc/berth/third-party.txt.gz").ok().contains("\ntokio 1.")
        );

        assert!(
            bed.await_file("root/usr/share/berth/apparmor-profile")
                .contains("/usr/bin/berth flags=(unconfined) {\n  userns,")
        );

        // Each unit's command line, with the package's settings.
        let line = |unit: &str| {
            let start = format!(
                r"sed -z 's/\\\n//' root/usr/lib/systemd/system/{unit}.service | sed -n 's,^ExecStart=,root,p'"
            );
            format!(
                r#"source root/etc/default/berth; eval "exec $({start} | sed -E 's, /(var|etc)/, root/\1/,g')""#
            )
        };
        let start = |unit: &str| bed.daemon(unit, bed.program("bash").args(["-ec", &line(unit)]));
        for unit in ["berth", "berth-server"] {
            let server = start(unit);
            let berth = |words: &str| {
                bed.sh(&format!("root/usr/bin/berth --data-dir root/var/lib/{unit} {words}"))
            };
            server.await_log("berth is ready");
            berth("image import default rootfs.tar.zst").ok();
            bed.write("root/etc/berth/pool.secret", berth("pool rotate default").ok());
            let runner = (unit == "berth-server").then(|| start("berth-runner"));
            assert_eq!(
                Turn::parse(berth("run --agent shell --output-format json hostname")).ok(),
                "berth"
            );
            runner.into_iter().chain([server]).for_each(Daemon::stop);
        }
    });
}

/// systemd cannot run in a bed. These stand-ins record their calls, and `restart` runs the unit's
/// command line.
fn stand_in_for_systemd(bed: &mut Bed) {
    let restart = r#"line=$(sed -n 's/^ExecStart=//p' "$HOME/.config/systemd/user/$3")
        eval "$line" &>"$HOME/service.log" </dev/null &
        until grep -qs 'berth is ready' "$HOME/service.log"; do kill -0 $! || exit 1; sleep 0.05; done"#;
    bed.script(
        "bin/systemctl",
        &format!(r#"echo "$*" >> "$HOME/calls"; [ "$2" = restart ] || exit 0; {restart}"#),
    );
    let linger = r#"case $1 in enable-linger) echo yes > "$HOME/linger" ;; show-user) cat "$HOME/linger" ;; esac"#;
    bed.script("bin/loginctl", linger);
    bed.variables.push(("PATH", format!("{}/bin:/usr/sbin:/usr/bin", bed.scratch.display())));
}

/// Whether `routine create` and `doctor` warn, while the server seems to run in this unit of a
/// user's.
fn warnings_in(bed: &Bed, unit: &str, routine: &str) -> [bool; 2] {
    let pid = std::fs::read_to_string(bed.data_dir().join("server.pid")).unwrap();
    let cgroup = format!("/proc/{pid}/cgroup");
    bed.write(
        "cgroup",
        format!("0::/user.slice/user-65534.slice/user@65534.service/app.slice/{unit}\n"),
    );
    rustix::mount::mount_bind(bed.scratch.join("cgroup"), &cgroup).unwrap();
    // No user namespace can mount /proc while a file of it is covered, so doctor's trial sandbox
    // fails here.
    let (created, doctor) =
        (bed.berth(&format!("routine create {routine} --prompt check")), bed.berth("doctor"));
    rustix::mount::unmount(&cgroup, rustix::mount::UnmountFlags::empty()).unwrap();
    assert!(
        created.status == 0 && doctor.stdout.contains("knows you as"),
        "{created:?} {doctor:?}"
    );
    [created.stderr, doctor.stdout].map(|printed| printed.contains("berth service install"))
}

#[test]
fn a_server_that_would_end_at_logout_is_noticed_and_becomes_a_user_service() {
    sealed(|bed| {
        bed.become_ordinary_user(true);
        stand_in_for_systemd(bed);
        bed.berth("routine list").ok();
        assert_eq!(warnings_in(bed, "run-r1.scope", "first"), [true, true]);

        bed.berth("service install -- --capacity none").fails_with("--capacity");
        let installed = bed.berth("service install --output-format json -- --capacity 3").json();
        let unit = installed["unit"].as_str().unwrap();
        assert!(
            bed.await_file("home/calls")
                .ends_with(&format!("--user enable {unit}\n--user restart {unit}"))
        );
        assert_eq!(warnings_in(bed, unit, "second"), [false, false]);
        assert!(bed.berth("routine list").ok().contains("first"));

        bed.berth("service uninstall").ok();
        assert!(bed.await_file("home/calls").contains(&format!("--user disable --now {unit}")));
        bed.berth("service uninstall").fails_with("no service is installed");
        bed.berth("down").ok();
    });
}

#[test]
fn a_host_without_user_namespaces_is_told_the_sysctl() {
    sealed(|bed| {
        bed.write("zero", "0\n");
        rustix::mount::mount_bind(bed.scratch.join("zero"), "/proc/sys/user/max_user_namespaces")
            .unwrap();
        let failed = bed.berth("up").fails_with("user.max_user_namespaces is 0");
        assert!(
            failed.stderr.trim().lines().last().unwrap().contains("Bottlerocket"),
            "a pod shows only this line"
        );
    });
}
