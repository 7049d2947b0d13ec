//! Tests of the queries in this folder, on SQLite and on PostgreSQL.

mod queue;

use berth_protocol::PoolId;
use berth_protocol::lease::{LeaseEnd, Registration};
use berth_protocol::pool::{Isolation, OrderQuery, Pool, SpawnFailure, SpawnState};

use berth_protocol::environment::EnvironmentSpec;

use crate::environments::EnvironmentRecord;
use crate::testing::*;

on_both_databases!(
    concurrent_claims_lease_each_session_once,
    an_older_epoch_cannot_write,
    a_repeated_batch_is_stored_once,
    a_turn_that_outlives_its_lease_is_lost,
    concurrent_orchestrators_share_out_orders_and_each_registers_one_runner,
);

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
                Event::Message {
                    turn: 2,
                    text: "forged".into(),
                    origin: None,
                    stdin: None,
                    attachments: Vec::new(),
                    settings: None
                }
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
        [Event::Message {
            turn: 2,
            text: "next".into(),
            origin: None,
            stdin: None,
            attachments: Vec::new(),
            settings: None
        }]
    );
    assert!(site.claim().await.is_none());
}

async fn concurrent_orchestrators_share_out_orders_and_each_registers_one_runner(site: Site) {
    let (store, pool_id, now) = (&site.store, PoolId::generate(), Timestamp::now());
    let spec = EnvironmentSpec {
        name: "own".into(),
        pool: Some(pool_id.to_string()),
        ..Default::default()
    };
    let environment = EnvironmentRecord::new(&site.user.user_id, spec);
    let pool = Pool {
        pool_id,
        name: "own".into(),
        isolation: Isolation::Process,
        environment_id: None,
        created_at: now,
    };
    let secret = store
        .create_pool(pool.clone(), &environment, &store.login(&site.token).await.unwrap().unwrap())
        .await
        .unwrap();
    store.set_default_environment(&site.user.user_id, &environment.id).await.unwrap();
    join_all((0..10).map(|_| site.queue(None))).await;
    assert!(site.claim().await.is_none(), "another pool's runner takes none of them");

    let access = store.admit_secret(&secret.pool_secret).await.unwrap().unwrap();
    let query = OrderQuery {
        limit: 3,
        expected_spawn_seconds: 10,
        min_idle: 1,
        max_machines: None,
        unless: None,
    };
    let take = async |now| store.take_orders(&access, &query, now).await.unwrap().0;
    let orders: Vec<_> = join_all((0..6).map(|_| take(now))).await.into_iter().flatten().collect();
    let bound: Vec<_> = orders
        .iter()
        .filter_map(|order| Some((order.session.clone()?.session_id, &order.id)))
        .collect();
    assert_eq!(
        (orders.len(), bound.iter().cloned().collect::<std::collections::HashMap<_, _>>().len()),
        (11, 10)
    );

    let holder = store.admit_order(bound[0].1.clone()).await.unwrap().unwrap();
    let register = async |key: usize| {
        let (key, label) = (Secret::new(key.to_string()), "label".into());
        let registration = Registration {
            key,
            label,
            capacity: 2,
            isolation: pool.isolation,
            locks: true,
            account: None,
        };
        store.register_runner(&holder, &registration, None).await.ok()
    };
    let registered: Vec<_> = join_all((0..4).map(register)).await.into_iter().flatten().collect();
    assert_eq!(registered.len(), 1);
    let runner = store.runner_by_token(&registered[0].token, now).await.unwrap().unwrap();
    let lease = store.claim(&runner, now).await.unwrap().unwrap().lease;
    assert!(lease.session_id == bound[0].0 && store.claim(&runner, now).await.unwrap().is_none());

    for (at, retryable) in [(1, true), (2, false)] {
        store
            .fail_order(
                &pool.pool_id,
                bound[at].1,
                SpawnFailure { retryable, message: "no\0".into(), may_exist: false },
                now,
            )
            .await
            .unwrap();
    }
    let state = async |at: usize, seconds| {
        let queue = store
            .pool_detail(pool.clone(), now + SignedDuration::from_secs(seconds))
            .await
            .unwrap()
            .queue;
        queue.into_iter().find(|queued| queued.session_id == bound[at].0).unwrap().spawn
    };
    let states =
        [(1, 1), (1, 3), (2, 9999), (3, 9), (3, 11)].map(|(at, seconds)| state(at, seconds));
    use SpawnState::{BackingOff, CircuitBroken, Ordered, Pending};
    assert_eq!(join_all(states).await, [BackingOff, Pending, CircuitBroken, Ordered, Pending]);
    store.retry_spawn(&pool.pool_id, &bound[2].0).await.unwrap();
    assert_eq!(state(2, 0).await, Pending);

    assert!(store.lease_runner(&lease).await.unwrap().is_some());
    store.revoke_pool_secret(&pool.pool_id, &secret.secret_id).await.unwrap();
    assert!(
        store.lease_runner(&lease).await.unwrap().is_none()
            && store.admit_order(bound[3].1.clone()).await.unwrap().is_none()
    );
    store.delete_pool(&pool).await.unwrap();
    assert_eq!(store.session_counts().await.unwrap(), [(pool.pool_id, "failed".into(), 10)]);
    assert_eq!(store.lease_end(&runner, &lease).await.unwrap(), LeaseEnd::Withdrawn);
    store.remove_runner(&runner.id, &runner.pool, "the runner was stopped").await.unwrap();
}
