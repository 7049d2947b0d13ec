//! Edits, withdrawals and settings, on each side of a turn's start.

use berth_protocol::event::TurnOutcome;
use berth_protocol::lease::TurnStart;
use berth_protocol::session::{AgentSettings, NewMessage};

use crate::testing::*;

on_both_databases!(
    a_turn_starts_with_the_latest_text_and_then_cannot_change,
    a_withdrawn_turn_is_skipped_by_the_runner_and_by_a_retry,
    a_runner_that_does_not_ask_gets_the_changes_with_a_new_lease,
    a_mode_follows_its_message_and_the_agent_but_the_user_wins,
);

async fn edit(site: &Site, id: &SessionId, turn: u32, text: &str) -> Result<()> {
    let mut log = site.store.lock_session(id).await?;
    log.append(Event::MessageEdited { turn, text: text.into() }).await?;
    log.commit().await.map(drop)
}

async fn withdraw(site: &Site, id: &SessionId, turn: u32) -> Result<SessionRecord> {
    let mut log = site.store.lock_session(id).await?;
    log.withdraw(turn).await?;
    log.commit().await
}

async fn start(site: &Site, lease: &Lease, offset: u64, turn: u32) -> Option<TurnStart> {
    let batch = ReportBatch { offset, reports: vec![Report::Start { turn }] };
    site.store.report(&site.runner, lease, batch).await.unwrap()
}

fn finished(turn: u32) -> Event {
    Event::TurnFinished(TurnOutcome { turn, ..TurnOutcome::default() })
}

fn texts(events: impl IntoIterator<Item = Event>) -> Vec<String> {
    let text = |event| match event {
        Event::Message { turn, text, .. } => format!("{turn} {text}"),
        other => panic!("{other:?}"),
    };
    events.into_iter().map(text).collect()
}

async fn a_turn_starts_with_the_latest_text_and_then_cannot_change(site: Site) {
    let lease = site.lease().await;
    let id = &lease.session_id;
    edit(&site, id, 1, "second").await.unwrap();
    edit(&site, id, 1, "third").await.unwrap();
    for _repeat in 0..2 {
        assert_eq!(start(&site, &lease, 0, 1).await.unwrap().text.unwrap(), "third");
    }
    for turn in [0, 1, 2] {
        let refused = edit(&site, id, turn, "late").await.unwrap_err();
        assert_eq!(refused.code, ErrorCode::MessageNotQueued);
        assert_eq!(withdraw(&site, id, turn).await.unwrap_err().code, refused.code);
    }
    let listed = site.store.messages(id, 1, 9).await.unwrap();
    assert_eq!(texts(listed.into_iter().map(|stored| stored.event)), ["1 third"]);
}

async fn a_withdrawn_turn_is_skipped_by_the_runner_and_by_a_retry(site: Site) {
    let lease = site.lease().await;
    let id = &lease.session_id;
    start(&site, &lease, 0, 1).await.unwrap();
    for text in ["b", "c", "d", "e", "f"] {
        site.store.send_message(id, text.into(), None).await.unwrap();
    }
    for turn in [2, 4, 6] {
        withdraw(&site, id, turn).await.unwrap();
    }
    site.report(&lease, 1, &[finished(1)]).await.unwrap();
    assert_eq!(start(&site, &lease, 2, 2).await, None);
    let failed = Event::Failed(Failure::new(ErrorCode::ResumeFailed, "no"));
    site.report(&lease, 3, &[failed]).await.unwrap();
    assert_eq!(site.log(id).await.iter().filter(|kind| *kind == "turn_lost").count(), 2);

    let plan = site.store.session(id).await.unwrap().plan;
    assert_eq!(site.store.retry_session(id, plan).await.unwrap().turn, 5);
    let claim = site.store.claim(&site.runner, Timestamp::now()).await.unwrap().unwrap();
    assert_eq!(texts(claim.inbox.events), ["3 c", "5 e"]);
    assert_eq!(withdraw(&site, id, 5).await.unwrap().progress.state, State::Starting);
    assert_eq!(withdraw(&site, id, 3).await.unwrap().progress.state, State::Suspended);
}

async fn a_runner_that_does_not_ask_gets_the_changes_with_a_new_lease(site: Site) {
    let old = site.lease().await;
    edit(&site, &old.session_id, 1, "new").await.unwrap();
    let started = [Event::TurnStarted { turn: 1 }];
    assert_eq!(site.report(&old, 0, &started).await.unwrap_err().code, ErrorCode::StaleLease);
    let claim = site.store.claim(&site.runner, Timestamp::now()).await.unwrap().unwrap();
    assert_eq!(texts(claim.inbox.events), ["1 new"]);
    site.report(&claim.lease, 0, &started).await.unwrap();
}

async fn a_mode_follows_its_message_and_the_agent_but_the_user_wins(site: Site) {
    let lease = site.lease().await;
    let id = &lease.session_id;
    let mode = async || site.store.session(id).await.unwrap().plan.permission_mode;
    let moved = |mode: &str| Event::ModeChanged { permission_mode: mode.into() };
    let message = NewMessage { permission_mode: Some("PLAN".into()), .."b".into() };
    site.store.send_message(id, message, None).await.unwrap();
    assert_eq!(start(&site, &lease, 0, 1).await.unwrap().settings, AgentSettings::default());
    site.report(&lease, 1, &[finished(1)]).await.unwrap();
    assert_eq!(start(&site, &lease, 2, 2).await.unwrap().settings.permission_mode.unwrap(), "plan");

    site.report(&lease, 3, &[moved("default"), moved("--hostile")]).await.unwrap();
    assert_eq!(mode().await.unwrap(), "default");
    let mut log = site.store.lock_session(id).await.unwrap();
    let chosen = AgentSettings { model: None, permission_mode: Some("dontAsk".into()) };
    log.change_settings(chosen).await.unwrap();
    log.commit().await.unwrap();
    site.report(&lease, 5, &[moved("plan")]).await.unwrap();
    assert_eq!(mode().await.unwrap(), "dontAsk");
}
