//! Each test runs on SQLite, and on a PostgreSQL server that it starts.

use berth_protocol::{ErrorCode, ErrorKind, Failure};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use berth_protocol::account::{ModelLogin, ModelScope, Role, User};
use berth_protocol::credential::{Credential, CredentialWithSecret};
use berth_protocol::environment::EnvironmentSpec;
use berth_protocol::event::Event;
use berth_protocol::image::Layer;
use berth_protocol::lease::{
    Checkpoint, LEASE_PERIOD, Lease, Report, ReportBatch, Snapshot, SnapshotGrant,
};
use berth_protocol::session::{NewSession, State};
use berth_protocol::{Digest, Secret, SessionId};
use futures_util::future::join_all;
use jiff::SignedDuration;

use super::*;

mod access;
mod images;
mod pools;
mod queue;
mod storage;
use access::*;
use images::*;
use pools::*;
use queue::*;
use storage::*;

macro_rules! on_both_databases {
    ($($test:ident,)+) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $test() {
                let folder = tempfile::Builder::new().prefix("odd name?#%").tempdir().unwrap();
                super::$test(super::Site::new(super::Database::Sqlite(folder.path().join("berth.db")), folder.path()).await).await;
            })+
        }
        mod postgres {
            $(#[tokio::test]
            async fn $test() {
                let server = super::Postgres::start();
                super::$test(super::Site::new(super::Database::Postgres(server.url()), server.folder.path()).await).await;
            })+
        }
    };
}

on_both_databases!(
    tokens_and_secrets_are_not_stored_in_the_clear,
    environments_are_saved_together_and_found_by_their_users,
    concurrent_claims_lease_each_session_once,
    an_older_epoch_cannot_write,
    a_repeated_batch_is_stored_once,
    a_turn_that_outlives_its_lease_is_lost,
    an_idempotency_key_posts_once,
    concurrent_starts_share_one_build,
    an_outdated_default_image_is_rebuilt_once_and_kept_if_that_fails,
    an_owners_default_image_from_the_first_release_is_never_rebuilt,
    refusals_are_counted_by_the_rule_that_they_want,
    a_layer_is_collected_only_when_no_session_or_fork_holds_it,
    the_least_recently_used_snapshots_go_first,
    concurrent_orchestrators_share_out_orders_and_each_registers_one_runner,
    a_replaced_token_key_stays_for_a_while,
    revoking_a_token_revokes_what_was_made_with_it,
    a_pool_secret_ends_when_its_maker_is_no_longer_an_owner,
    an_image_that_a_pools_runner_built_serves_only_that_pool,
    a_deleted_session_goes_in_steps_and_takes_no_other_rows,
    a_session_at_its_limits_says_so_and_its_turn_still_ends,
    old_checkpoints_go_past_their_limit_and_the_latest_stays,
    collection_blocks_only_an_upload_of_the_same_blob_and_passes_over_a_failure,
    a_relayed_answer_is_charged_after_its_session_is_deleted,
    old_records_expire_and_a_session_that_someone_took_up_stays,
    users_share_a_runner_and_each_queued_session_says_why_it_waits,
    an_archived_session_keeps_its_lease_until_its_files_are_stored,
);

struct Postgres {
    folder: tempfile::TempDir,
    server: Child,
}

impl Postgres {
    /// Listens only on a socket in its own folder.
    fn start() -> Self {
        let versions = std::fs::read_dir("/usr/lib/postgresql")
            .expect("PostgreSQL is installed (scripts/test does that)");
        let programs = versions
            .map(|version| version.unwrap().path().join("bin"))
            .filter(|bin| bin.join("initdb").exists())
            .max()
            .unwrap();
        let folder = tempfile::tempdir().unwrap();
        // PostgreSQL refuses to run as root.
        let user = rustix::process::geteuid().is_root().then_some(65534);
        std::os::unix::fs::chown(folder.path(), user, user).unwrap();
        let command = |program: &str| {
            let mut command = Command::new(programs.join(program));
            command.env_clear().current_dir(folder.path()).stdout(Stdio::null());
            if let Some(id) = user {
                command.uid(id).gid(id);
            }
            command
        };
        assert!(
            command("initdb")
                .args(["--no-sync", "--auth=trust", "-E", "UTF8", "-U", "berth", "data"])
                .status()
                .unwrap()
                .success()
        );
        let server = command("postgres")
            .args(["-D", "data", "-F", "-h", "", "-k"])
            .arg(folder.path())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let is_ready = |_| {
            std::thread::sleep(Duration::from_millis(50));
            command("pg_isready")
                .args(["-U", "berth", "-h"])
                .arg(folder.path())
                .status()
                .unwrap()
                .success()
        };
        let ready = (0..600).any(is_ready);
        let server = Self { folder, server };
        assert!(ready);
        server
    }

    fn url(&self) -> String {
        format!("postgres://berth@localhost/postgres?host={}", self.folder.path().display())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        rustix::process::kill_process(
            rustix::process::Pid::from_child(&self.server),
            rustix::process::Signal::QUIT,
        )
        .unwrap();
        self.server.wait().unwrap();
    }
}

/// A store with one owner and one runner.
struct Site {
    store: Store,
    user: User,
    token: Secret,
    runner: Runner,
}

impl Site {
    async fn new(database: Database, folder: &Path) -> Self {
        let store = Store::open(database, &folder.join("sealing.key"), LEASE_PERIOD).await.unwrap();
        let token = store.add_user("owner@a.test", Role::Owner).await.unwrap().token;
        let user = store.login(&token).await.unwrap().unwrap().user;
        let runner = store
            .runner_by_token(&store.enrol_local_runner(4).await.unwrap(), Timestamp::now())
            .await
            .unwrap()
            .unwrap();
        Self { store, user, token, runner }
    }

    async fn queue(&self, once: Option<&Idempotency>) -> Result<Posted> {
        self.queue_as(&self.user, once).await
    }

    async fn queue_as(&self, user: &User, once: Option<&Idempotency>) -> Result<Posted> {
        let environment = self.store.default_environment(&user.user_id).await?;
        let (id, request) =
            (SessionId::generate(), NewSession { prompt: "a\0b".into(), ..Default::default() });
        let plan = crate::plan::for_task(&id, user, &environment.spec, &request)?;
        let session = SessionRecord::new(
            id,
            user.user_id.clone(),
            environment.id,
            crate::plan::title(&request.prompt),
            plan,
        );
        self.store.create_session(session, Some(request.prompt.as_str().into()), None, once).await
    }

    async fn claim(&self) -> Option<Lease> {
        self.store
            .claim(&self.runner, Timestamp::now())
            .await
            .unwrap()
            .map(|assignment| assignment.lease)
    }

    async fn lease(&self) -> Lease {
        self.queue(None).await.unwrap();
        self.claim().await.unwrap()
    }

    async fn report(&self, lease: &Lease, offset: u64, events: &[Event]) -> Result<()> {
        self.store
            .report(
                &self.runner,
                lease,
                ReportBatch {
                    offset,
                    reports: events.iter().cloned().map(Report::Event).collect(),
                },
            )
            .await
    }

    /// The types of a session's events, which must be numbered from 1 without a gap.
    async fn log(&self, id: &SessionId) -> Vec<String> {
        let events = self.store.events(id, 0).await.unwrap();
        assert!(events.iter().map(|(seq, _)| *seq).eq(1..=events.len() as u64));
        events
            .iter()
            .map(|(_, json)| {
                serde_json::from_str::<serde_json::Value>(json).unwrap()["type"]
                    .as_str()
                    .unwrap()
                    .into()
            })
            .collect()
    }
}

fn in_seconds(seconds: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_secs(seconds)
}

fn notice() -> Event {
    Event::Notice { message: "hello".into() }
}

async fn tokens_and_secrets_are_not_stored_in_the_clear(site: Site) {
    let (store, owner) = (&site.store, &site.user.user_id);
    let environment = store.default_environment(owner).await.unwrap().id;
    let credential: Credential = serde_json::from_str(
        r#"{"name": "api", "hosts": ["a.test"], "kind": "header", "header": "x-key"}"#,
    )
    .unwrap();
    store
        .put_credential(
            &environment,
            owner,
            &CredentialWithSecret { credential, secret: Secret::new("hunter2") },
            false,
        )
        .await
        .unwrap();
    let key = |key: &str| ModelLogin::new(Secret::new(key));
    store.put_login(owner, Service::Model(ModelScope::Org), &key("hunter3")).await.unwrap();
    store.put_login(owner, Service::Model(ModelScope::User), &key("hunter4")).await.unwrap();

    let sql = "SELECT sealed FROM credentials UNION ALL SELECT sealed FROM connections UNION ALL SELECT hash FROM tokens";
    let stored: Vec<String> = sqlx::query_scalar(sql).fetch_all(&store.reader).await.unwrap();
    assert!(
        stored.len() == 4
            && !stored.concat().contains("hunter")
            && !stored.concat().contains(site.token.expose())
    );
    assert_eq!(
        store.credentials_with_secrets(&environment).await.unwrap()[0].secret.expose(),
        "hunter2"
    );
    assert_eq!(store.logins(owner).await.unwrap().model.unwrap().1.key.expose(), "hunter4");
    let member = store.add_user("member@a.test", Role::Member).await.unwrap().user_id;
    assert_eq!(store.logins(&member).await.unwrap().model.unwrap().1.key.expose(), "hunter3");

    sqlx::query("UPDATE credentials SET settings = REPLACE(settings, 'a.test', 'b.test')")
        .execute(&store.writer)
        .await
        .unwrap();
    assert!(store.credentials_with_secrets(&environment).await.is_err());
    assert_eq!(
        store.add_user("OWNER@a.test", Role::Member).await.unwrap_err().kind(),
        ErrorKind::Conflict
    );
}

async fn environments_are_saved_together_and_found_by_their_users(site: Site) {
    let (store, owner) = (&site.store, &site.user.user_id);
    let member = &store.add_user("member@a.test", Role::Member).await.unwrap().user_id;
    let new = |name: &str, shared| {
        EnvironmentRecord::new(
            owner,
            EnvironmentSpec { name: name.into(), shared, ..Default::default() },
        )
    };
    let find = async |user, name: &str| {
        store.find_environment(user, name).await.unwrap().map(|record| record.id)
    };

    assert_eq!(
        store
            .save_declared(&[new("web", false), new("DEFAULT", false)], &[])
            .await
            .unwrap_err()
            .kind(),
        ErrorKind::Conflict
    );
    assert_eq!(find(owner, "web").await, None);

    let (private, shared) = (new("Web", false), new("team", true));
    store.save_declared(&[private.clone(), shared.clone()], &[]).await.unwrap();
    assert_eq!(find(owner, "wEB").await, Some(private.id.clone()));
    assert_eq!(find(member, private.id.as_str()).await, None);
    assert_eq!(find(member, "team").await, Some(shared.id.clone()));

    store.set_default_environment(member, &shared.id).await.unwrap();
    assert_eq!(store.default_environment(member).await.unwrap().id, shared.id);
    store.archive_environment(&shared.id).await.unwrap();
    assert_eq!(store.default_environment(member).await.unwrap().spec.name, "Default");
    assert!(
        !store.save_declared(&[EnvironmentRecord { version: 1, ..shared }], &[]).await.unwrap()
    );
    store.save_declared(&[new("team", true)], &[]).await.unwrap();
}

async fn concurrent_claims_lease_each_session_once(site: Site) {
    let mut queued = Vec::new();
    for n in 0..10 {
        let session = site.queue(None).await.unwrap().session;
        assert_eq!(session.progress.waiting.is_some(), n >= 4, "the runner has four slots");
        queued.push(session.id);
    }
    let mut claimed: Vec<_> = join_all((0..15).map(|_| site.claim()))
        .await
        .into_iter()
        .flatten()
        .map(|lease| lease.session_id)
        .collect();
    claimed.sort();
    assert_eq!(claimed, queued);
}

async fn an_older_epoch_cannot_write(site: Site) {
    let old = site.lease().await;
    site.store.renew(&site.runner, &old, in_seconds(50)).await.unwrap();
    site.store.enforce_deadlines(in_seconds(100)).await.unwrap();
    assert!(site.claim().await.is_none(), "a renewed lease holds");

    site.store.enforce_deadlines(in_seconds(120)).await.unwrap();
    let new = site.claim().await.unwrap();
    assert_eq!((&new.session_id, new.epoch), (&old.session_id, 2));
    assert_eq!(site.report(&old, 0, &[notice()]).await.unwrap_err().kind(), ErrorKind::StaleLease);
    assert_eq!(
        site.store.renew(&site.runner, &old, Timestamp::now()).await.unwrap_err().kind(),
        ErrorKind::StaleLease
    );
    assert_eq!(
        site.store.leased_session(&site.runner, &old).await.unwrap_err().kind(),
        ErrorKind::StaleLease
    );
    site.report(&new, 0, &[notice()]).await.unwrap();
    assert_eq!(
        site.log(&new.session_id).await,
        ["message", "claimed", "requeued", "waiting", "claimed", "notice"]
    );

    site.store.delete_session(&new.session_id).await.unwrap();
    assert_eq!(site.report(&new, 1, &[notice()]).await.unwrap_err().kind(), ErrorKind::StaleLease);
    site.purge().await;
    assert!(site.log(&new.session_id).await.is_empty());
}

async fn a_repeated_batch_is_stored_once(site: Site) {
    let lease = site.lease().await;
    site.report(&lease, 0, &[notice()]).await.unwrap();
    site.report(&lease, 0, &[notice(), Event::TurnStarted { turn: 1 }]).await.unwrap();
    site.report(&lease, 0, &[notice()]).await.unwrap();
    assert!(site.report(&lease, 3, &[notice()]).await.is_err());
    assert!(
        site.report(
            &lease,
            2,
            &[
                notice(),
                Event::Message { turn: 2, text: "forged".into(), origin: None, stdin: None }
            ]
        )
        .await
        .is_err()
    );
    assert_eq!(site.log(&lease.session_id).await, ["message", "claimed", "notice", "turn_started"]);
}

async fn a_turn_that_outlives_its_lease_is_lost(site: Site) {
    let lease = site.lease().await;
    site.report(&lease, 0, &[Event::TurnStarted { turn: 1 }]).await.unwrap();
    let unclaimed = site.queue(None).await.unwrap().session.id;

    site.store.extend_leases(in_seconds(3600)).await.unwrap();
    site.store.enforce_deadlines(in_seconds(3630)).await.unwrap();
    assert_eq!(site.store.session(&lease.session_id).await.unwrap().progress.state, State::Running);

    site.store.enforce_deadlines(in_seconds(25 * 3600)).await.unwrap();
    assert_eq!(
        site.log(&lease.session_id).await[3..],
        ["checkpoint_failed", "turn_lost", "suspended"]
    );
    assert_eq!(site.log(&unclaimed).await, ["message", "waiting", "turn_lost", "failed"]);
    site.store.send_message(&lease.session_id, "next".into(), None).await.unwrap();
    let claim = site.store.claim(&site.runner, Timestamp::now()).await.unwrap().unwrap();
    assert_eq!(
        claim.inbox.events,
        [Event::Message { turn: 2, text: "next".into(), origin: None, stdin: None }]
    );
    assert!(site.claim().await.is_none());
}

async fn an_idempotency_key_posts_once(site: Site) {
    let once = |key: &str, request: &str| Idempotency {
        key: Digest::of(key),
        request: Digest::of(request),
    };
    let create = once("a", "create");
    let posted = join_all((0..5).map(|_| site.queue(Some(&create)))).await;
    let id = &posted[0].as_ref().unwrap().session.id;
    assert!(posted.iter().all(|posted| posted.as_ref().unwrap().session.id == *id));
    assert_eq!(
        site.store.sessions(&site.user.user_id, &Default::default()).await.unwrap().len(),
        1
    );
    assert_eq!(
        site.queue(Some(&once("a", "other"))).await.unwrap_err().kind(),
        ErrorKind::Conflict
    );

    for _ in 0..2 {
        assert_eq!(
            site.store
                .send_message(id, "more".into(), Some(&once("b", "send")))
                .await
                .unwrap()
                .turn,
            2
        );
    }
    assert_eq!(site.log(id).await, ["message", "message"]);
}

async fn concurrent_starts_share_one_build(site: Site) {
    let key = Digest::of("key");
    let snapshot = Snapshot {
        key,
        layer: Layer { digest: Digest::of("layer"), bytes: 1 },
        key_files: Digest::of(""),
    };
    let grant = async |lease, outdated, now| {
        site.store.grant_snapshot(&site.runner, lease, key, outdated, now).await.unwrap()
    };
    let leases = [site.lease().await, site.lease().await, site.lease().await];
    let grants = join_all(leases.iter().map(|lease| grant(lease, None, Timestamp::now()))).await;
    let (builders, waiters): (Vec<_>, Vec<_>) = leases
        .iter()
        .zip(grants)
        .partition(|(_, grant)| matches!(grant, SnapshotGrant::Build { .. }));
    let ([(first, _)], [(second, _), (third, _)]) = (&builders[..], &waiters[..]) else {
        panic!("{builders:?}")
    };

    site.store.finish_snapshot(&site.runner, second, &snapshot, Timestamp::now()).await.unwrap();
    assert!(
        matches!(grant(second, None, Timestamp::now()).await, SnapshotGrant::Wait),
        "only the builder can store"
    );
    site.report(first, 0, &[Event::Failed(Failure::new(ErrorCode::RunnerFailed, "setup failed"))])
        .await
        .unwrap();
    assert!(matches!(grant(second, None, Timestamp::now()).await, SnapshotGrant::Build { .. }));
    site.store.finish_snapshot(&site.runner, second, &snapshot, Timestamp::now()).await.unwrap();

    assert!(
        matches!(grant(third, None, in_seconds(6 * 86400)).await, SnapshotGrant::Ready { snapshot: found } if found == snapshot)
    );
    assert!(matches!(grant(third, None, in_seconds(8 * 86400)).await, SnapshotGrant::Build { .. }));
    assert!(matches!(
        grant(third, Some(snapshot.layer.digest), Timestamp::now()).await,
        SnapshotGrant::Build { .. }
    ));
}

async fn refusals_are_counted_by_the_rule_that_they_want(site: Site) {
    let lease = site.lease().await;
    let decisions = [
        (443, "allow a.test"),
        (80, berth_proxy::UNLISTED),
        (443, berth_proxy::UNLISTED),
        (22, berth_proxy::UNLISTED),
    ];
    let reports = decisions.map(|(port, rule)| {
        let record = serde_json::json!({"time": Timestamp::now(), "host": "a.test", "port": port, "decision": "denied", "rule": rule});
        Report::Egress(serde_json::from_value(record).unwrap())
    });
    site.store
        .report(&site.runner, &lease, ReportBatch { offset: 0, reports: reports.into() })
        .await
        .unwrap();
    assert_eq!(site.store.decisions(&lease.session_id, 1).await.unwrap().len(), 3);
    let environment = site.store.default_environment(&site.user.user_id).await.unwrap().id;
    let refused = site.store.refused_hosts(&environment, &site.user.user_id).await.unwrap();
    assert_eq!(
        refused.iter().map(|one| format!("{} {}", one.host, one.count)).collect::<Vec<_>>(),
        ["a.test 2", "a.test:22 1"]
    );
}

impl Site {
    async fn collect(&self) -> Vec<Digest> {
        let removed = std::sync::Mutex::new(Vec::new());
        let remove = |digest| {
            removed.lock().unwrap().push(digest);
            std::future::ready(Ok(()))
        };
        self.store.collect(remove).await.unwrap();
        removed.into_inner().unwrap()
    }
}

async fn a_layer_is_collected_only_when_no_session_or_fork_holds_it(site: Site) {
    let (store, lease) = (&site.store, site.lease().await);
    let (id, layers) = (
        &lease.session_id,
        ["one", "two"].map(|name| Layer { digest: Digest::of(name), bytes: 1 }),
    );
    store.hold_blobs(Holder::Session(id), &[layers[0].digest], false).await.unwrap();
    assert!(
        !store.may_read(Holder::Session(id), layers[0].digest).await.unwrap(),
        "it has only named the digest"
    );
    store.hold_blobs(Holder::Session(id), &layers.map(|layer| layer.digest), true).await.unwrap();
    let at = |turn: usize| Checkpoint {
        image: Default::default(),
        snapshot: None,
        layers: layers[..turn].into(),
    };
    let save =
        |turn: usize| Report::Checkpoint { turn: Some(turn as u32), checkpoint: at(turn).into() };
    let reports = vec![
        Report::Event(Event::TurnStarted { turn: 1 }),
        save(1),
        Report::Event(notice()),
        save(2),
    ];
    store.report(&site.runner, &lease, ReportBatch { offset: 0, reports }).await.unwrap();

    let parent = store.session(id).await.unwrap();
    let record = || {
        SessionRecord::new(
            SessionId::generate(),
            parent.owner.clone(),
            parent.environment_id.clone(),
            "fork".into(),
            parent.plan.clone(),
        )
    };
    assert!(store.fork_session(id, Some(3), record()).await.is_err());
    let fork = store.fork_session(id, Some(1), record()).await.unwrap().id;
    assert_eq!(site.collect().await, []);
    store.delete_session(id).await.unwrap();
    assert_eq!(site.collect().await, [layers[1].digest]);

    store.send_message(&fork, "go on".into(), None).await.unwrap();
    assert_eq!(
        store.claim(&site.runner, Timestamp::now()).await.unwrap().unwrap().checkpoint,
        Some(at(1))
    );
    let mut log = store.lock(&fork).await.unwrap();
    log.append(Event::Archived).await.unwrap();
    log.commit().await.unwrap();
    store.delete_archived_before(in_seconds(-60)).await.unwrap();
    assert_eq!(site.collect().await, []);
    store.delete_archived_before(in_seconds(60)).await.unwrap();
    assert_eq!(site.collect().await, [layers[0].digest]);
}

async fn the_least_recently_used_snapshots_go_first(site: Site) {
    let lease = site.lease().await;
    let grant = async |name: &str, seconds| {
        site.store
            .grant_snapshot(&site.runner, &lease, Digest::of(name), None, in_seconds(seconds))
            .await
            .unwrap()
    };
    for (name, seconds) in [("a", 1), ("b", 2), ("c", 3)] {
        let (digest, _) = (Digest::of(name), grant(name, seconds).await);
        site.store.hold_blobs(Holder::Session(&lease.session_id), &[digest], true).await.unwrap();
        let snapshot =
            Snapshot { key: digest, layer: Layer { digest, bytes: 10 }, key_files: digest };
        site.store
            .finish_snapshot(&site.runner, &lease, &snapshot, in_seconds(seconds))
            .await
            .unwrap();
    }
    grant("a", 4).await;
    site.store.delete_session(&lease.session_id).await.unwrap();
    site.store.expire(in_seconds(5), 25).await.unwrap();
    assert_eq!(site.collect().await, [Digest::of("b")]);
    site.store.expire(in_seconds(8 * 86_400), 25).await.unwrap();
    assert_eq!(site.collect().await.len(), 2);
}
