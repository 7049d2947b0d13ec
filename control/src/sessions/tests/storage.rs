//! Limits on what is stored, and freeing it.

use berth_protocol::routine::RoutineSpec;
use berth_protocol::team::AuditEntry;
use berth_protocol::trigger::{Origin, Source};
use berth_protocol::usage::ModelUsage;

use berth_protocol::lease::Checkpoint;
use berth_protocol::storage::StorageLimits;
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{AssertSqlSafe, SqlSafeStr};

use crate::automation::{Firing, RoutineRecord};
use crate::infra::blobs::Referrer;
use crate::infra::db::{MIGRATIONS, sqlite};
use crate::infra::error::ControlError;
use crate::testing::*;

on_both_databases!(
    a_deleted_session_goes_in_steps_and_takes_no_other_rows,
    a_session_at_its_limits_says_so_and_its_turn_still_ends,
    old_checkpoints_go_past_their_limit_and_the_latest_stays,
    collection_blocks_only_an_upload_of_the_same_blob_and_passes_over_a_failure,
    a_relayed_answer_is_charged_after_its_session_is_deleted,
    old_records_expire_and_a_session_that_someone_took_up_stays,
);

/// Text that does not compress much.
fn output(seed: u64) -> Event {
    let mut random = fastrand::Rng::with_seed(seed);
    Event::Output { text: (0..60_000).map(|_| random.alphanumeric()).collect(), bytes: None }
}

fn decision() -> Report {
    let record = serde_json::json!({
        "time": Timestamp::now(), "host": "a.test", "port": 443,
        "decision": "allowed", "rule": "all",
    });
    Report::Egress(serde_json::from_value(record).unwrap())
}

impl Site {
    async fn rows(&self, table: &str) -> i64 {
        let query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT COUNT(*) FROM {table}")));
        query.fetch_one(&self.store.reader).await.unwrap()
    }

    async fn send(&self, lease: &Lease, offset: u64, reports: Vec<Report>) {
        self.store.report(&self.runner, lease, ReportBatch { offset, reports }).await.unwrap();
    }

    async fn notices(&self, id: &SessionId) -> String {
        let events = self.store.events(id, 0).await.unwrap().into_iter().map(|(_, json)| json);
        events.filter(|json| json.contains(r#""type":"notice""#)).collect()
    }
}

async fn a_deleted_session_goes_in_steps_and_takes_no_other_rows(site: Site) {
    let (flood, other) = (site.lease().await, site.lease().await);
    site.report(&flood, 0, &(0..40).map(output).collect::<Vec<_>>()).await.unwrap();
    site.send(&flood, 40, vec![decision(); 70]).await;
    site.report(&other, 0, &[output(0)]).await.unwrap();
    assert_eq!(site.rows("decisions").await, 70);

    site.store.delete_session(&flood.session_id).await.unwrap();
    assert_eq!(
        site.store.session(&flood.session_id).await.unwrap_err().code,
        ErrorCode::SessionNotFound
    );
    assert_eq!(site.rows("events").await, 45, "the request itself removes none");
    let steps = site.purge().await;
    assert!(steps.len() > 5 && steps.iter().all(|bytes| *bytes < 350_000), "{steps:?}");
    assert_eq!(
        [
            site.rows("events").await,
            site.rows("decisions").await,
            site.rows("deleted_sessions").await
        ],
        [3, 0, 0]
    );
    let kept = site.store.history(&other.session_id, u64::MAX, Some("output")).await.unwrap();
    assert_eq!(serde_json::from_str::<Event>(&kept.concat()).unwrap(), output(0));
    site.store.vacuum(u64::MAX).await.unwrap();
}

/// With the schema of 0.1.0, whose files never shrank.
#[tokio::test]
async fn an_old_database_gives_space_back_though_the_server_stops_halfway() {
    let folder = tempfile::tempdir().unwrap();
    let (path, key) = (folder.path().join("berth.db"), folder.path().join("sealing.key"));
    let size = || {
        ["berth.db", "berth.db-wal"]
            .map(|name| folder.path().join(name).metadata().unwrap().len())
            .iter()
            .sum::<u64>()
    };
    sqlx::any::install_default_drivers();
    let old = sqlite(&path, 1).await.unwrap();
    let released = MIGRATIONS.into_iter().zip(1..=7).map(|((name, sql), version)| {
        Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
    });
    Migrator::with_migrations(released.collect()).run(&old).await.unwrap();
    old.close().await;

    let site = Site::new(Database::Sqlite(path.clone()), folder.path()).await;
    let lease = site.lease().await;
    site.report(&lease, 0, &(0..100).map(output).collect::<Vec<_>>()).await.unwrap();
    site.store.enable_shrinking().await.unwrap();
    site.store.delete_session(&lease.session_id).await.unwrap();
    site.store.purge_step().await.unwrap();
    assert!(size() > 4_000_000);
    site.store.close().await;

    let site = Site {
        store: Store::open(Database::Sqlite(path), &key, LEASE_PERIOD).await.unwrap(),
        ..site
    };
    site.purge().await;
    while site.store.shrink_step().await.unwrap() {}
    site.store.flush_log().await.unwrap();
    assert!(size() < 1_000_000, "{}", size());
    let check = sqlx::query_scalar::<_, String>("PRAGMA integrity_check")
        .fetch_one(&site.store.reader)
        .await;
    assert_eq!(check.unwrap(), "ok");
}

async fn a_session_at_its_limits_says_so_and_its_turn_still_ends(mut site: Site) {
    site.store.limits = StorageLimits {
        log_bytes: 100_000,
        egress_records: 10,
        queued_messages: 2,
        ..StorageLimits::NONE
    };
    let (lease, store) = (site.lease().await, &site.store);
    let id = &lease.session_id;
    store.send_message(id, "second".into(), None).await.unwrap();
    let refusal = store.send_message(id, "third".into(), None).await.unwrap_err();
    assert!(refusal.to_string().contains("--message-queue-limit"), "{refusal}");

    let mut reports = vec![Report::Event(Event::TurnStarted { turn: 1 })];
    reports.extend((0..20).map(output).map(Report::Event).chain(vec![decision(); 1000]));
    reports.push(Report::Event(Event::TurnFinished(berth_protocol::event::TurnOutcome {
        turn: 1,
        ..Default::default()
    })));
    site.send(&lease, 0, reports).await;
    assert_eq!(
        site.log(id).await[4..],
        ["output", "output", "output", "output", "output", "notice", "notice", "turn_finished"]
    );
    let notices = site.notices(id).await;
    assert!(notices.contains("--log-limit") && notices.contains("--egress-log-limit"), "{notices}");
    assert_eq!(site.rows("decisions").await, 210);
    store.send_message(id, "third".into(), None).await.unwrap();
}

async fn old_checkpoints_go_past_their_limit_and_the_latest_stays(mut site: Site) {
    site.store.limits.checkpoint_history_bytes = 25_000;
    let (lease, store) = (site.lease().await, &site.store);
    let (id, layer) = (&lease.session_id, |name: u32| Layer {
        digest: Digest::of(name.to_string()),
        bytes: 10_000,
    });
    for name in 0..=6 {
        store
            .reference_upload(Referrer::Session(id), layer(name).digest, 10_000, true)
            .await
            .unwrap();
    }
    for turn in 1..=5 {
        let checkpoint = Checkpoint {
            image: Default::default(),
            snapshot: None,
            layers: vec![layer(0), layer(turn)],
        };
        let save = Report::Checkpoint { turn: Some(turn), checkpoint: checkpoint.into() };
        site.send(&lease, u64::from(turn - 1) * 2, vec![save, Report::Event(notice())]).await;
    }
    let collected =
        async || site.collect().await.into_iter().collect::<std::collections::HashSet<_>>();
    assert_eq!(collected().await, [layer(1).digest, layer(2).digest].into());
    assert_eq!(site.rows("checkpoints").await, 3);
    assert!(site.notices(id).await.contains("at turn 2 or earlier"));

    store.enforce_deadlines(in_seconds(120)).await.unwrap();
    store.expire_blobs(in_seconds(3600), u64::MAX).await.unwrap();
    assert_eq!(
        collected().await,
        [layer(6).digest].into(),
        "it is in no checkpoint, and the lease has ended"
    );
    assert_eq!(store.uploaded_bytes(Referrer::Session(id), layer(0).digest).await.unwrap(), 30_000);
}

async fn collection_blocks_only_an_upload_of_the_same_blob_and_passes_over_a_failure(site: Site) {
    let (store, user) = (&site.store, Referrer::User(&site.user.user_id));
    let [stuck, first, last] = ["stuck", "first", "last"].map(Digest::of);
    for digest in [first, stuck, last] {
        store.abandon_upload(user, digest).await.unwrap();
    }
    let remove = |digest| async move {
        // On SQLite, these would wait for ever behind an open transaction.
        store.reference_blobs(user, &[Digest::of("other")], true).await.unwrap();
        assert!(
            store.reference_blobs(user, &[digest], false).await.unwrap_err().retry_at.is_some()
        );
        if digest == stuck { Err(ControlError::conflict("denied")) } else { Ok(()) }
    };
    assert!(store.collect(remove).await.unwrap_err().to_string().contains(&stuck.to_string()));
    assert_eq!(site.collect().await, [stuck]);
    store.reference_upload(user, stuck, 1, true).await.unwrap();
    assert_eq!(site.collect().await, []);
}

async fn a_relayed_answer_is_charged_after_its_session_is_deleted(site: Site) {
    let (store, session) = (&site.store, site.queue(None).await.unwrap().session);
    let answer = [ModelUsage { cost: 1_000_000_000, ..Default::default() }];
    store.charge_relayed(&session, &answer).await.unwrap();
    assert_eq!(store.session(&session.id).await.unwrap().usage.cost_usd, 1.0);
    store.delete_session(&session.id).await.unwrap();
    store.charge_relayed(&session, &answer).await.unwrap();
    let days = store.daily_usage(None, Timestamp::UNIX_EPOCH).await.unwrap();
    assert_eq!(days.iter().map(|day| day.cost_usd).sum::<f64>(), 2.0);

    assert!(!store.expire_usage(in_seconds(-7200)).await.unwrap());
    assert!(store.expire_usage(in_seconds(60)).await.unwrap());
    assert_eq!(site.rows("charges").await, 0);
}

async fn old_records_expire_and_a_session_that_someone_took_up_stays(site: Site) {
    let (store, owner) = (&site.store, &site.user.user_id);
    let entry = AuditEntry {
        id: uuid::Uuid::now_v7().simple().to_string(),
        time: Timestamp::now(),
        user_id: owner.clone(),
        user: String::new(),
        via: String::new(),
        action: String::new(),
        path: String::new(),
        status: None,
        detail: Default::default(),
        summary: String::new(),
        changes: Vec::new(),
        names: Default::default(),
    };
    store.put_audit(&entry).await.unwrap();
    assert!(
        !store.expire_audit(in_seconds(-3600)).await.unwrap()
            && store.expire_audit(in_seconds(60)).await.unwrap()
    );

    let environment = store.default_environment(owner).await.unwrap();
    let spec = RoutineSpec { name: "nightly".into(), prompt: "true".into(), ..Default::default() };
    let routine = RoutineRecord::new(owner, environment.id.clone(), spec, None);
    store.save_declared(&[], std::slice::from_ref(&routine)).await.unwrap();
    let mut sessions = Vec::new();
    for name in ["abandoned", "continued", "shared", "with a pull request"] {
        let (id, task) =
            (SessionId::generate(), NewSession { prompt: name.into(), ..Default::default() });
        let mut plan =
            crate::sessions::plan::for_task(&id, &site.user, &environment.spec, &task).unwrap();
        (plan.routine, plan.pull_request) =
            (Some(routine.id.clone()), name.contains("pull").then(|| name.into()));
        let session = SessionRecord::new(
            id.clone(),
            owner.clone(),
            environment.id.clone(),
            name.into(),
            plan,
        );
        let firing = Firing {
            key: name.into(),
            origin: Origin::new(Source::Manual, None),
            event: None,
            due: None,
            late: false,
        };
        store.fire(&routine.id, firing, Ok(session), Timestamp::now()).await.unwrap();
        match name {
            "continued" => drop(store.send_message(&id, "more".into(), None).await.unwrap()),
            "shared" => drop(store.share_session(&id, true).await.unwrap()),
            _ => {}
        }
        assert!(!store.expire_runs(in_seconds(-3600)).await.unwrap());
        let mut log = store.lock_session(&id).await.unwrap();
        log.append(Event::Failed(Failure::new(ErrorCode::RunnerFailed, "no"))).await.unwrap();
        sessions.push(log.commit().await.unwrap().id);
    }
    while store.expire_runs(in_seconds(60)).await.unwrap() {}
    let states =
        join_all(sessions.iter().map(async |id| store.session(id).await.unwrap().progress.state))
            .await;
    assert_eq!(states, [State::Archived, State::Failed, State::Failed, State::Failed]);
    assert_eq!(site.rows("runs").await, 1);
    assert!(store.last_pull_request(&routine.id).await.unwrap().is_some());
}

#[tokio::test]
#[ignore = "needs postgresql: run scripts/test"]
async fn packed_events_are_copied_to_postgres() {
    let (server, folder) = (Postgres::start(), tempfile::tempdir().unwrap());
    let site = Site::new(Database::Sqlite(folder.path().join("berth.db")), folder.path()).await;
    let lease = site.lease().await;
    site.report(&lease, 0, &[output(1)]).await.unwrap();
    let copy = Store::open(
        Database::Postgres(server.url()),
        &folder.path().join("sealing.key"),
        LEASE_PERIOD,
    )
    .await
    .unwrap();
    copy.copy_from(&site.store).await.unwrap();
    assert_eq!(
        copy.events(&lease.session_id, 0).await.unwrap(),
        site.store.events(&lease.session_id, 0).await.unwrap()
    );
}
