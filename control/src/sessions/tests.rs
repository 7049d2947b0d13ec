//! Tests of the queries in this folder, on SQLite and on PostgreSQL.

mod messages;
mod search;
mod storage;

use berth_protocol::lease::Checkpoint;

use crate::infra::blobs::Referrer;
use crate::testing::*;

on_both_databases!(
    an_idempotency_key_posts_once,
    a_stop_is_replaced_only_by_a_more_final_one,
    refusals_are_counted_by_the_rule_that_they_want,
    a_session_holds_its_latest_changes_until_it_is_deleted,
    a_layer_is_collected_only_when_no_session_or_fork_holds_it,
);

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
        site.queue(Some(&once("a", "other"))).await.unwrap_err().code,
        ErrorCode::IdempotencyKeyReused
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

async fn a_session_holds_its_latest_changes_until_it_is_deleted(site: Site) {
    let (store, lease) = (&site.store, site.lease().await);
    let (id, digests) = (&lease.session_id, ["earlier", "latest"].map(Digest::of));
    for digest in digests {
        store.reference_upload(Referrer::Session(id), digest, 1, true).await.unwrap();
    }
    let reports = vec![
        Report::Event(Event::TurnStarted { turn: 1 }),
        Report::Changes(digests[0]),
        Report::Changes(digests[1]),
        Report::Event(Event::Archived),
    ];
    store.report(&site.runner, &lease, ReportBatch { offset: 0, reports }).await.unwrap();
    store.expire_blobs(in_seconds(3600), u64::MAX).await.unwrap();
    assert_eq!(site.collect().await, [digests[0]]);
    store.delete_session(id).await.unwrap();
    assert_eq!(site.collect().await, [digests[1]]);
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
        let record = serde_json::json!({
            "time": Timestamp::now(), "host": "a.test", "port": port,
            "decision": "denied", "rule": rule,
        });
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

async fn a_layer_is_collected_only_when_no_session_or_fork_holds_it(site: Site) {
    let (store, lease) = (&site.store, site.lease().await);
    let (id, layers) = (
        &lease.session_id,
        ["one", "two"].map(|name| Layer { digest: Digest::of(name), bytes: 1 }),
    );
    store.reference_blobs(Referrer::Session(id), &[layers[0].digest], false).await.unwrap();
    assert!(
        !store.may_read(Referrer::Session(id), layers[0].digest).await.unwrap(),
        "it has only named the digest"
    );
    store
        .reference_blobs(Referrer::Session(id), &layers.map(|layer| layer.digest), true)
        .await
        .unwrap();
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
    assert!(store.fork_session(id, Some(3), record(), None).await.is_err());
    let key = Idempotency { key: Digest::of("key"), request: Digest::of("fork") };
    let fork = store.fork_session(id, Some(1), record(), Some(&key)).await.unwrap().id;
    assert_eq!(store.fork_session(id, Some(1), record(), Some(&key)).await.unwrap().id, fork);
    assert_eq!(site.collect().await, []);
    store.delete_session(id).await.unwrap();
    assert_eq!(site.collect().await, [layers[1].digest]);

    store.send_message(&fork, "go on".into(), None).await.unwrap();
    assert_eq!(
        store.claim(&site.runner, Timestamp::now()).await.unwrap().unwrap().checkpoint,
        Some(at(1))
    );
    let mut log = store.lock_session(&fork).await.unwrap();
    log.append(Event::Archived).await.unwrap();
    log.commit().await.unwrap();
    store.delete_archived_before(in_seconds(-60)).await.unwrap();
    assert_eq!(site.collect().await, []);
    store.delete_archived_before(in_seconds(60)).await.unwrap();
    assert_eq!(site.collect().await, [layers[0].digest]);
}

async fn a_stop_is_replaced_only_by_a_more_final_one(site: Site) {
    use State::{Archived, Failed, Suspended};
    let lease = site.lease().await;
    site.report(&lease, 0, &[Event::TurnStarted { turn: 1 }]).await.unwrap();
    let mut log = site.store.lock_session(&lease.session_id).await.unwrap();
    for (asked, expected) in [
        (Suspended, Suspended),
        (Failed, Failed),
        (Suspended, Failed),
        (Archived, Archived),
        (Failed, Archived),
    ] {
        log.store_and_end("asked".into(), asked, None).await.unwrap();
        assert_eq!(log.session.progress.stopping.as_ref().unwrap().becomes, expected);
    }
}
