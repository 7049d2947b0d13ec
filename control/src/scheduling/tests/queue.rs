//! Tests of fair sharing and of stopping, on SQLite and on PostgreSQL.

use berth_protocol::event::TurnOutcome;

use crate::testing::*;

on_both_databases!(
    users_share_a_runner_and_each_queued_session_says_why_it_waits,
    an_archived_session_keeps_its_lease_until_its_files_are_stored,
);

impl Site {
    async fn member(&self, email: &str) -> User {
        let token = self.store.add_user(email, Role::Member).await.unwrap().token;
        self.store.login(&token).await.unwrap().unwrap().user
    }

    async fn progress(&self, id: &SessionId) -> crate::sessions::lifecycle::Progress {
        self.store.session(id).await.unwrap().progress
    }

    /// Claims the next session, whose turn leaves a job running.
    async fn run_job(&self) -> Lease {
        let lease = self.claim().await.unwrap();
        let finished = Event::TurnFinished(TurnOutcome { turn: 1, ..Default::default() });
        let events =
            [Event::TurnStarted { turn: 1 }, Event::BackgroundJobs { running: true }, finished];
        self.report(&lease, 0, &events).await.map(|()| lease).unwrap()
    }
}

async fn users_share_a_runner_and_each_queued_session_says_why_it_waits(mut site: Site) {
    let token = site.store.enrol_local_runner(8).await.unwrap();
    site.runner = site.store.runner_by_token(&token, Timestamp::now()).await.unwrap().unwrap();
    let (greedy, late) = (site.member("greedy@a.test").await, site.member("late@a.test").await);
    let (mut queued, mut jobs) = (Vec::new(), Vec::new());
    for _ in 0..9 {
        queued.push(site.queue_as(&greedy, None).await.unwrap().session.id);
    }
    for _ in 0..7 {
        jobs.push(site.run_job().await);
    }
    assert_eq!(site.claim().await, None, "the last sandbox is kept for other users");
    assert!(
        site.progress(&queued[7]).await.waiting.unwrap().contains("1 are kept for other users")
    );

    let own = site.queue(None).await.unwrap().session;
    assert_eq!((&own.progress.waiting, &site.run_job().await.session_id), (&None, &own.id));

    let third = site.queue_as(&late, None).await.unwrap().session;
    assert!(third.progress.waiting.unwrap().contains("all 8 sandboxes are in use"));
    for _ in 0..2 {
        site.store.review_queues(in_seconds(10)).await.unwrap();
    }
    let mut yielding = Vec::new();
    for lease in &jobs {
        let events = site.log(&lease.session_id).await;
        yielding.extend(events.iter().filter(|kind| *kind == "yield").map(|_| lease));
    }
    assert_eq!(yielding.len(), 1, "one sandbox is asked for, and only once");
    site.report(yielding[0], 3, &[Event::Suspended { reason: "asked".into() }]).await.unwrap();
    assert_eq!(
        site.claim().await.unwrap().session_id,
        third.id,
        "it goes ahead of the older sessions"
    );
}

async fn an_archived_session_keeps_its_lease_until_its_files_are_stored(site: Site) {
    for answers in [true, false] {
        site.queue(None).await.unwrap();
        let lease = site.run_job().await;
        let id = &lease.session_id;
        for _ in 0..2 {
            let mut log = site.store.lock_session(id).await.unwrap();
            log.archive().await.unwrap();
            assert_eq!(log.commit().await.unwrap().progress.state, State::Running);
        }
        if answers {
            let events = [
                Event::Checkpointed { bytes: 1, ms: 1 },
                Event::Suspended { reason: "asked".into() },
            ];
            site.report(&lease, 3, &events).await.unwrap();
        } else {
            site.store.enforce_time_limits(in_seconds(3600)).await.unwrap();
        }
        let stored = if answers { "checkpointed" } else { "checkpoint_failed" };
        assert!(
            site.log(id)
                .await
                .ends_with(&["turn_finished", "stopping", stored, "archived"].map(String::from))
        );
        assert_eq!(site.progress(id).await.checkpoint_error.is_none(), answers);
    }
}
