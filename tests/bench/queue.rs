//! How fast the control plane hands out sessions, on PostgreSQL.

use std::time::{Duration, Instant};

use berth_protocol::Secret;
use berth_protocol::client::Client;
use berth_protocol::lease::Registration;
use berth_protocol::pool::Isolation;
use berth_protocol::session::NewSession;
use futures_util::future::{join_all, select_all};

use crate::bed::Bed;
use crate::compare;

/// In each round.
const CLAIMS: usize = 3000;

/// The rows that a claim must write, and nothing else.
const BARE_CLAIM: &str = "BEGIN;
SELECT id FROM sessions WHERE pool_id = 'ccpool_default' AND state = 'queued' ORDER BY \
                          state_since, id LIMIT 1 FOR UPDATE SKIP LOCKED \\gset
INSERT INTO leases VALUES (:id, 1, (SELECT MIN(id) FROM runners), 9e15, 0, 0);
INSERT INTO events VALUES (:id, 9, 0, '{}');
UPDATE sessions SET state = 'starting', epoch = 1, last_event = 9 WHERE id = :id;
COMMIT;";

/// The server removes a deleted session's events later, so no foreign key does that.
const DELETE_CLAIMED: &str = "
DELETE FROM events WHERE session_id IN (SELECT id FROM sessions WHERE state <> 'suspended');
DELETE FROM sessions WHERE state <> 'suspended'; VACUUM ANALYZE; CHECKPOINT";

fn sql(bed: &Bed, statements: &str) {
    bed.write("postgres/run.sql", statements);
    bed.postgres("psql -q -v ON_ERROR_STOP=1 -h 127.0.0.1 -U berth postgres -f run.sql");
}

/// Copies the session that the API made, with its events.
fn add_sessions(bed: &Bed, numbers: std::ops::Range<usize>, state: &str) {
    let (first, last) = (numbers.start, numbers.end - 1);
    let (ids, id) = (
        format!("generate_series({first}, {last}) AS n"),
        "'session_' || lpad(to_hex(n), 32, '0')",
    );
    sql(
        bed,
        &format!(
            "INSERT INTO sessions SELECT (jsonb_populate_record(model, jsonb_build_object('id', \
             {id}, 'state', '{state}'))).* FROM model, {ids};
         INSERT INTO events SELECT {id}, seq, for_runner, body FROM model_events, {ids};"
        ),
    );
}

pub(crate) fn claims(bed: &mut Bed) {
    bed.serve_on_postgres("--lease-period 2m");
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit.maximum, ..limit },
    )
    .unwrap();
    bed.turn("run --agent shell --detach", "true");
    sql(
        bed,
        "CREATE TABLE model AS TABLE sessions; CREATE TABLE model_events AS TABLE events; DELETE \
         FROM sessions",
    );
    bed.write("postgres/claim.sql", BARE_CLAIM);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let pool = Client::new(
        &bed.api().0,
        Secret::from_input(&bed.berth("pool rotate default").ok()).unwrap(),
    )
    .unwrap();
    let user = Client::new(&bed.api().0, Secret::new(bed.api().1)).unwrap();
    let (mut runners, mut stored) = (Vec::new(), 0);

    for count in [100, 1000] {
        add_sessions(bed, stored..count * 100, "suspended");
        stored = count * 100;
        while runners.len() < count {
            let (key, label) = (Secret::new(runners.len().to_string()), "simulated".into());
            let registration = Registration {
                key,
                label,
                capacity: 64,
                isolation: Isolation::Container,
                locks: false,
                account: None,
            };
            runners.push(
                pool.with_token(runtime.block_on(pool.register(&registration)).unwrap().token),
            );
        }
        let clear = || sql(bed, DELETE_CLAIMED);
        let timed = |claim_all: &dyn Fn()| {
            add_sessions(bed, stored..stored + CLAIMS, "queued");
            let started = Instant::now();
            claim_all();
            (started.elapsed(), clear()).0
        };
        let take_share = async |runner: &Client| {
            for _ in 0..CLAIMS / count {
                runner.claim().await.unwrap().unwrap();
            }
        };
        let by_runners = || drop(runtime.block_on(join_all(runners.iter().map(take_share))));
        let pgbench = format!(
            "pgbench -n -M prepared -c 6 -t {} -f claim.sql -h 127.0.0.1 -U berth postgres",
            CLAIMS / 6
        );
        let theirs = || timed(&|| drop(bed.postgres(&pgbench)));
        clear();
        let title = format!(
            "{CLAIMS} claims by {count} runners, with {stored} sessions stored (or a target of \
             {CLAIMS} ms, if that is longer)"
        );
        compare(&title, 2.0, 7, [("berth", &|| timed(&by_runners)), ("the bare SQL", &theirs)]);

        let request =
            NewSession { prompt: "true".into(), agent: "shell".parse().ok(), ..Default::default() };
        let wake = |waiting: usize| {
            runtime.block_on(async {
                let claiming = async {
                    (
                        select_all(runners[..waiting].iter().map(|one| Box::pin(one.claim())))
                            .await
                            .0,
                        Instant::now(),
                    )
                };
                let creating = async {
                    tokio::time::sleep(
                        Duration::from_millis(100) + Duration::from_millis(count as u64),
                    )
                    .await;
                    (Instant::now(), user.create_session(&request).await.unwrap())
                };
                let ((claim, claimed), (asked, _)) = tokio::join!(claiming, creating);
                assert!(claim.unwrap().is_some());
                claimed - asked
            })
        };
        compare(
            "From a new session to its claim",
            2.0,
            11,
            [(&format!("{count} runners waiting"), &|| wake(count)), ("one", &|| wake(1))],
        );
    }
}
