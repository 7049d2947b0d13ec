//! The Debian package.

use crate::bed::{Daemon, Turn, fixture, sealed, source, succeed};

#[test]
fn the_package_has_a_working_program_with_its_units_completions_and_manual() {
    sealed(|bed| {
        let paths = [bed.scratch.join("berth"), fixture("notices.txt"), bed.scratch.clone()];
        succeed(bed.program(source("scripts/package")).args(paths));
        assert!(
            bed.sh("dpkg-deb --extract berth_*.deb root; dpkg-deb --field berth_*.deb Depends")
                .ok()
                .starts_with("libc6")
        );
        let complete =
            "source root/usr/share/bash-completion/completions/berth; COMP_WORDS=(berth up --wa) COMP_CWORD=2";
        assert_eq!(bed.sh(&format!("{complete}; _berth berth --wa up; echo $COMPREPLY")).ok(), "--warm\n");
        assert!(bed.sh("zcat root/usr/share/man/man1/berth-up.1.gz").ok().contains("prebuild"));
        assert!(bed.sh("zcat root/usr/share/doc/berth/third-party.txt.gz").ok().contains("\ntokio 1."));

        // Each unit's command line, with the package's settings.
        let line = |unit: &str| {
            let start = format!(
                r"sed -z 's/\\\n//' root/usr/lib/systemd/system/{unit}.service | sed -n 's,^ExecStart=,root,p'"
            );
            format!(r#"source root/etc/default/berth; eval "exec $({start} | sed -E 's, /(var|etc)/, root/\1/,g')""#)
        };
        let start = |unit: &str| bed.daemon(unit, bed.program("bash").args(["-ec", &line(unit)]));
        for unit in ["berth", "berth-server"] {
            let server = start(unit);
            let berth = |words: &str| bed.sh(&format!("root/usr/bin/berth --data-dir root/var/lib/{unit} {words}"));
            server.await_log("berth is ready");
            berth("image import default rootfs.tar.zst").ok();
            bed.write("root/etc/berth/pool.secret", berth("pool rotate default").ok());
            let runner = (unit == "berth-server").then(|| start("berth-runner"));
            assert_eq!(Turn::of(berth("run --agent shell --output-format json hostname")).ok(), "berth");
            runner.into_iter().chain([server]).for_each(Daemon::stop);
        }
    });
}
