//! Several servers on PostgreSQL and S3, and moving one machine's data there.

use std::time::Duration;

use rustix::process::Signal;

use crate::bed::{Bed, Daemon, GATE, Nginx, Output, Stores, Turn, eventually, sealed};
use crate::conformance;
use crate::visits::Echo;

const OWNER_TOKEN: &str = "0wner-token-of-thirty-two-characters";

fn replica(bed: &Bed, number: u16, flags: &str) -> Daemon {
    let addresses = format!(
        "--data-dir replica{number} --listen 127.0.0.1:700{number} --public-url http://127.0.0.1:7000"
    );
    bed.daemon(
        &format!("replica{number}"),
        &bed.command(
            &format!("server {addresses} --allow-private 127.0.0.1 {} {flags}", Stores::FLAGS),
            &[],
        ),
    )
}

#[test]
fn replicas_conform_and_lose_nothing_when_one_of_them_or_a_store_fails() {
    sealed(|bed| {
        let (stores, _balancer) = (Stores::start(bed), Nginx::balancer(bed));
        bed.write("token", format!("\u{feff}{OWNER_TOKEN}\r\n"));
        bed.sh("openssl rand -hex 32 > key").ok();
        // With the longest lease, a wake-up that did not cross replicas would cost each step twenty
        // seconds.
        let flags = "--sealing-key-file key --owner-token-file token --lease-period 2m";
        let [first, _second] = std::thread::scope(|scope| {
            [1, 2]
                .map(|number| {
                    let bed = &*bed;
                    scope.spawn(move || replica(bed, number, flags))
                })
                .map(|starting| starting.join().unwrap())
        });
        bed.variables.extend([
            ("BERTH_URL", "http://127.0.0.1:7000".into()),
            ("BERTH_TOKEN", OWNER_TOKEN.into()),
        ]);
        bed.import_image();
        let _runner = bed.sandbox_runner();
        let sandboxes =
            || std::fs::read_dir(bed.data_dir().join("sandboxes/work")).unwrap().count() - 1;
        conformance::check(bed, "", || {
            eventually("every sandbox to go", || (sandboxes() == 0).then_some(()))
        });
        let listening = bed.postgres(r#"psql -h 127.0.0.1 -U berth postgres -Atc "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'""#);
        assert_eq!(listening, "2\n");

        let session = bed.shell("", "true");
        // The runner's link is on one replica, so one of these goes through the other.
        let made = bed.json("token create laptop");
        let echoes = [7001, 7002].map(|port| {
            let mut exec = bed.command(&format!("exec -i {} -- cat", session.session_id), &[]);
            exec.env("BERTH_URL", format!("http://127.0.0.1:{port}"));
            exec.env("BERTH_TOKEN", made["token"].as_str().unwrap());
            Echo::start(exec)
        });
        let dialled =
            bed.postgres(r#"psql -h 127.0.0.1 -U berth postgres -Atc "SELECT link FROM leases""#);
        assert!(dialled.contains("http://127.0.0.1:700"), "{dialled}");
        bed.berth(&format!("token revoke {}", made["token_id"].as_str().unwrap())).ok();
        echoes.into_iter().for_each(|echo| echo.expect_cut("revoked"));

        // The turn goes on, and ends, only after `begin_fault`.
        let assert_turn_survives = |name: &str, begin_fault: &dyn Fn(), end_fault: &dyn Fn()| {
            let turn = bed.start_turn(
                &format!("send {}", session.session_id),
                &format!("echo before; {GATE}; echo {name} >> log; echo after"),
            );
            bed.await_gate(1);
            begin_fault();
            bed.open_gate();
            end_fault();
            assert_eq!(Turn::parse(Output::wait(turn)).ok(), "before\nafter");
        };
        assert_turn_survives(
            "postgres",
            &|| drop(bed.postgres("pg_ctl -D data -m immediate stop")),
            &|| {
                // The length of the outage. Nothing depends on it.
                std::thread::sleep(Duration::from_secs(5));
                bed.postgres("pg_ctl -D data -l log -o '-k .' start");
            },
        );
        assert_turn_survives("s3", &|| stores.signal_s3(Signal::STOP), &|| {
            stores.await_unread_s3_request(bed);
            assert_eq!(
                bed.events(&session.session_id, "turn_finished").len(),
                2,
                "its checkpoint is not stored"
            );
            stores.signal_s3(Signal::CONT);
        });
        assert_turn_survives("replica", &|| first.signal(Signal::KILL), &|| {});
        assert_eq!(
            bed.berth(&format!("exec {} -- tail -1 log", session.session_id)).ok(),
            "replica\n"
        );
        bed.suspend(&session.session_id);
        assert_eq!(bed.send(&session, "cat log").ok(), "postgres\ns3\nreplica");

        let third = |flags: &str| bed.berth(&format!("server --data-dir third {flags}"));
        third(Stores::FLAGS).fails_with("--sealing-key-file");
        third(&format!("{}-other --sealing-key-file key", Stores::FLAGS))
            .fails_with("does not hold this database's layers");
        third("--blob-url s3://layers/berth").fails_with("holds the layers of another database");
        third("--database-url postgres://berth:hunter2@127.0.0.1:1/x --blob-url s3://layers")
            .fails_with("Connection refused");
        bed.write("weak", "hunter2");
        third("--owner-token-file weak").fails_with("at least 32 random characters");
    });
}

#[test]
fn one_machines_data_is_whole_after_migrating() {
    sealed(|bed| {
        let (_stores, _balancer) = (Stores::start(bed), Nginx::balancer(bed));
        bed.start(&[]);
        bed.environment("--network custom", "date +%N > /built");
        bed.berth_with_input("credential add e --name api --host api.test", "sealed-secret").ok();
        let session = bed.shell(
            "-e e",
            "head -c 12M /dev/urandom > large; sha1sum large /built; printf '\\0é\\\\u0000\"\\n'; \
             seq 100000 >&2",
        );
        // More decisions than are copied at once.
        bed.send(&session, "curl -s http://b.test/[1-450] > /dev/null").ok();
        bed.berth(&format!("migrate {}", Stores::FLAGS)).fails_with("berth down");
        bed.suspend(&session.session_id);
        let stored = |bed: &Bed| {
            ["session events", "session egress"]
                .map(|line| bed.json(&format!("{line} {}", session.session_id)))
        };
        let (before, (_, token)) = (stored(bed), bed.api());
        bed.down();

        assert_eq!(bed.json(&format!("migrate {}", Stores::FLAGS))["layers"], bed.blobs().len());
        bed.berth(&format!("migrate {}", Stores::FLAGS)).fails_with("in use by berth already");
        bed.sh(&format!("cp {0}/control/sealing.key key; rm -r {0}", bed.data_dir().display()))
            .ok();
        let _server = replica(bed, 1, "--sealing-key-file key");
        bed.variables
            .extend([("BERTH_URL", "http://127.0.0.1:7000".into()), ("BERTH_TOKEN", token)]);
        assert_eq!(stored(bed), before);
        let _runner = bed.sandbox_runner();
        assert!(session.ok().starts_with(
            bed.send(&session, "sha1sum large /built; curl -so /dev/null https://api.test").ok()
        ));
        assert_eq!(
            bed.web().requests("api.test")[0].header("authorization"),
            Some("Bearer sealed-secret")
        );
        assert_eq!(bed.shell("-e e", "true").step("setup"), "cached");
    });
}

#[test]
fn each_firing_makes_one_session_though_replicas_race_and_are_killed() {
    sealed(|bed| {
        let (_stores, _balancer) = (Stores::start(bed), Nginx::balancer(bed));
        bed.write("token", OWNER_TOKEN);
        bed.sh("openssl rand -hex 32 > key").ok();
        let flags = "--sealing-key-file key --owner-token-file token";
        let replicas = [1, 2].map(|number| replica(bed, number, flags));
        bed.variables.extend([
            ("BERTH_URL", "http://127.0.0.1:7000".into()),
            ("BERTH_TOKEN", OWNER_TOKEN.into()),
        ]);
        let psql = |sql: &str| {
            bed.postgres(&format!(r#"psql -h 127.0.0.1 -U berth postgres -Atc "{sql}""#))
        };
        // The last routine's firing stalls after its run is written, and before its session is.
        psql(
            "CREATE TABLE released ();
            CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN WHILE NOT EXISTS (SELECT FROM released) LOOP PERFORM pg_sleep(1); END LOOP; \
             RETURN NEW; END';
             CREATE TRIGGER stall BEFORE INSERT ON sessions FOR EACH ROW WHEN (NEW.title = 'r99') \
             EXECUTE FUNCTION stall()",
        );

        let routine = |number| {
            format!("  r{number}: {{prompt: 'true', agent: shell, at: '2099-01-01T00:00:00Z'}}\n")
        };
        bed.write(
            "berth.yaml",
            format!("routines:\n{}", (0..100).map(routine).collect::<String>()),
        );
        bed.berth("routine apply").ok();
        // All are due at once from now on, and any change of a routine wakes the schedulers.
        psql("UPDATE routines SET spec = replace(spec, '2099-', '2020-'), next_at = 1577836800000");
        bed.shell_routine("unscheduled", "true");
        eventually("the stall", || {
            (psql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") != "0\n")
                .then_some(())
        });
        replicas.iter().for_each(|replica| replica.signal(Signal::KILL));
        for mut replica in replicas {
            replica.wait();
        }
        psql("INSERT INTO released DEFAULT VALUES");

        let _replicas = [1, 2].map(|number| replica(bed, number, flags));
        eventually("every firing", || {
            (psql("SELECT count(next_at) FROM routines") == "0\n").then_some(())
        });
        assert_eq!(
            psql(
                "SELECT count(*), count(DISTINCT title), (SELECT count(*) FROM runs) FROM sessions"
            ),
            "100|100|100\n"
        );
        assert_eq!(bed.runs("r99")[0]["late"], true);
    });
}
