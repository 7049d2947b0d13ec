use berth_protocol::PoolId;
use berth_protocol::lease::{LeaseEnd, Registration};
use berth_protocol::pool::{Isolation, OrderQuery, Pool, SpawnFailure, SpawnState};

use super::*;

pub(super) async fn concurrent_orchestrators_share_out_orders_and_each_registers_one_runner(
    site: Site,
) {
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

    let admitted = store.admit_secret(&secret.pool_secret).await.unwrap().unwrap();
    let query = OrderQuery {
        limit: 3,
        expected_spawn_seconds: 10,
        min_idle: 1,
        max_machines: None,
        unless: None,
    };
    let take = async |now| store.take_orders(&admitted, &query, now).await.unwrap().0;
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

    assert!(store.holder(&lease).await.unwrap().is_some());
    store.revoke_pool_secret(&pool.pool_id, &secret.secret_id).await.unwrap();
    assert!(
        store.holder(&lease).await.unwrap().is_none()
            && store.admit_order(bound[3].1.clone()).await.unwrap().is_none()
    );
    store.delete_pool(&pool).await.unwrap();
    assert_eq!(store.census().await.unwrap(), [(pool.pool_id, "failed".into(), 10)]);
    assert_eq!(store.lease_end(&runner, &lease).await.unwrap(), LeaseEnd::Withdrawn);
    store.dismiss_runner(&runner.id, &runner.pool, "the runner was stopped").await.unwrap();
}

pub(super) async fn a_replaced_token_key_stays_for_a_while(Site { store, .. }: Site) {
    let at = |hours| Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hours);
    for (id, hours) in [("first", 1), ("second", 10), ("third", 20)] {
        store.add_signing_key(Purpose::Token, id, b"key", at(hours)).await.unwrap();
    }
    for (replaced_before, left) in [(5, 3), (15, 2), (999, 1)] {
        store.remove_token_keys(at(replaced_before)).await.unwrap();
        let keys = store.signing_keys(Purpose::Token).await.unwrap();
        assert_eq!((keys.len(), keys[0].id.as_str()), (left, "third"));
    }
}
