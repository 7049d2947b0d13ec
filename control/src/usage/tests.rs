//! Tests of the queries in this folder, on SQLite and on PostgreSQL.

use berth_protocol::usage::{Budget, Limits, ModelUsage};

use super::check_limits;
use crate::testing::*;

on_both_databases!(each_limit_refuses_a_turn_with_its_own_code);

async fn each_limit_refuses_a_turn_with_its_own_code(site: Site) {
    let store = &site.store;
    let owner = &site.user.user_id;
    let id = site.queue(None).await.unwrap().session.id;
    let set_limits = async |limits| {
        store.change_user_settings(owner, |user| Ok(User { limits, ..user })).await.unwrap();
    };
    let refusal = async |now| {
        let session = store.session(&id).await.unwrap();
        let mut connection = store.writer.acquire().await.unwrap();
        check_limits(&mut connection, &session, now).await.err().map(|error| error.code)
    };

    set_limits(Limits { max_sessions: Some(1), max_daily_cost_usd: None }).await;
    assert_eq!(site.queue(None).await.err().unwrap().code, ErrorCode::ConcurrencyLimitReached);

    // The charge falls on this day or, around midnight, on the next. Both count from here.
    let start = Timestamp::now();
    let mut log = store.lock_session(&id).await.unwrap();
    log.charge_for_model(ModelUsage { cost: 2_500_000_000, ..Default::default() }).await.unwrap();
    log.commit().await.unwrap();
    let (_, rows) = store.usage(Some(owner), start, Timestamp::now()).await.unwrap();
    assert_eq!((rows[0].sessions, rows[0].usage.cost_usd), (1, 2.5));
    assert_eq!(store.daily_usage(None, in_seconds(-86_400)).await.unwrap()[0].cost_usd, 2.5);

    assert_eq!(refusal(start).await, None);
    set_limits(Limits { max_sessions: None, max_daily_cost_usd: Some(2.0) }).await;
    assert_eq!(refusal(start).await, Some(ErrorCode::DailyCostLimitReached));
    assert_eq!(refusal(in_seconds(86_400)).await, None);

    let budget = Budget { max_cost_usd: Some(1.0), ..Default::default() };
    store.change_budget(&id, |_| Ok(budget)).await.unwrap();
    assert_eq!(refusal(start).await, Some(ErrorCode::CostLimitReached));
}
