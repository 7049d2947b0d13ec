//! Tests of the queries in this folder, on SQLite and on PostgreSQL.

use berth_protocol::RunId;
use berth_protocol::routine::{Fault, RoutineSpec, Run, RunStatus};
use berth_protocol::session::AutoFix;
use berth_protocol::trigger::{GitHubEvent, Origin, Source};
use berth_protocol::webhook::{WebhookEvent, WebhookFormat, WebhookSettings};
use serde_json::json;

use super::queries::auto_fixes::AutoFixRecord;
use super::queries::feeds::{DeliveryRow, FeedRow};
use super::queries::runs::NotStarted;
use super::queries::webhooks::{Endpoint, NotificationRow};
use super::{Firing, RoutineRecord};
use crate::forge::fingerprint::Fingerprint;
use crate::forge::github::parse_event;
use crate::forge::repository_key;
use crate::infra::error::ControlError;
use crate::infra::jobs::{Job, JobKind};
use crate::testing::*;

on_both_databases!(
    a_failed_run_and_its_notification_carry_the_code,
    a_run_is_refused_with_the_code_of_its_limit,
    pages_of_runs_leave_none_out_even_within_one_millisecond,
    copies_of_an_event_from_two_channels_share_an_id,
    auto_fix_stores_its_turn_and_ends_with_a_code,
);

const REPOSITORY: &str = "https://github.com/acme/app";

impl Site {
    async fn add_routine(&self, spec: RoutineSpec) -> RoutineRecord {
        let owner = &self.user.user_id;
        let environment = self.store.default_environment(owner).await.unwrap().id;
        let spec = RoutineSpec { name: "nightly".into(), prompt: "go".into(), ..spec };
        let routine = RoutineRecord::new(owner, environment, spec, Some(in_seconds(60)));
        assert!(self.store.save_declared(&[], &[routine]).await.unwrap());
        self.store.find_routine(owner, "Nightly").await.unwrap().unwrap()
    }

    async fn add_webhook(&self) {
        let settings = WebhookSettings {
            name: "Chat".into(),
            format: WebhookFormat::Json,
            events: vec![WebhookEvent::Failed, WebhookEvent::NeedsInput],
            unattended_only: false,
        };
        let endpoint = Endpoint { url: Secret::new("https://a.test"), secret: Secret::new("key") };
        let host = "a.test".parse().unwrap();
        let owner = &self.user.user_id;
        self.store.put_webhook(owner, &settings, &host, &endpoint, false).await.unwrap();
        assert_eq!(self.store.endpoint(owner, "chat").await.unwrap().1.secret.expose(), "key");
    }

    async fn due_jobs(&self, kind: JobKind) -> Vec<Job> {
        self.store.claim_jobs(kind, 10, in_seconds(1)).await.unwrap()
    }

    /// The code of each queued notification.
    async fn notified_codes(&self) -> Vec<Option<ErrorCode>> {
        let jobs = self.due_jobs(JobKind::Notifications).await;
        jobs.iter().map(|job| job.decode::<NotificationRow>().unwrap().body.0.code).collect()
    }

    async fn start_routine(&self, routine: &RoutineRecord, firing: Firing) -> Result<Option<Run>> {
        let id = SessionId::generate();
        let request = super::routine::session_request(&routine.spec);
        let mut plan =
            crate::sessions::plan::for_task(&id, &self.user, &Default::default(), &request)?;
        plan.routine = Some(routine.id.clone());
        let environment = routine.environment_id.clone();
        let session =
            SessionRecord::new(id, routine.owner.clone(), environment, "run".into(), plan);
        self.store.fire(&routine.id, firing, Ok(session), Timestamp::now()).await
    }
}

fn firing(source: Source, key: &str, text: &str) -> Firing {
    let origin = Origin::new(source, Some(text.into()));
    Firing { key: key.into(), origin, event: None, due: None, late: false }
}

async fn a_failed_run_and_its_notification_carry_the_code(site: Site) {
    let store = &site.store;
    let routine =
        site.add_routine(RoutineSpec { pause_after_failures: 1, ..Default::default() }).await;
    assert_eq!(store.next_routine_time().await.unwrap(), routine.next_at);
    site.add_webhook().await;

    let error = ControlError::new(ErrorCode::EnvironmentArchived, "archived");
    let failed = Err(NotStarted::Failed(Fault::Setup, error));
    let event = firing(Source::GitHub, "1", "");
    store.fire(&routine.id, event, failed, Timestamp::now()).await.unwrap();
    let run = store.runs(&routine.id, None, 10).await.unwrap().remove(0);
    assert_eq!((run.status, run.code), (RunStatus::Failed, Some(ErrorCode::EnvironmentArchived)));
    assert_eq!(site.notified_codes().await, [Some(ErrorCode::EnvironmentArchived)]);

    assert_eq!(store.next_routine_time().await.unwrap(), None);
    let refused = site.start_routine(&routine, firing(Source::Api, "2", "")).await;
    assert_eq!(refused.unwrap_err().code, ErrorCode::RoutinePaused);
}

async fn pages_of_runs_leave_none_out_even_within_one_millisecond(site: Site) {
    let (store, now) = (&site.store, Timestamp::now());
    let spec = RoutineSpec { pause_after_failures: 0, ..Default::default() };
    let routine = site.add_routine(spec).await.id;
    for key in 0..5 {
        let failed = Err(NotStarted::Failed(Fault::Setup, ControlError::conflict("no")));
        let event = firing(Source::GitHub, &key.to_string(), "");
        store.fire(&routine, event, failed, now).await.unwrap();
    }
    let page = async |before: Option<&RunId>, limit| {
        let runs = store.runs(&routine, before, limit).await.unwrap();
        runs.into_iter().map(|run| run.run_id).collect::<Vec<_>>()
    };
    let all = page(None, 10).await;
    assert_eq!(all.len(), 5);
    assert_eq!(page(Some(&all[1]), 2).await, all[2..4]);
    assert_eq!(page(Some(&all[3]), 2).await, all[4..]);
}

async fn a_run_is_refused_with_the_code_of_its_limit(site: Site) {
    let routine =
        site.add_routine(RoutineSpec { max_runs_per_hour: 1, ..Default::default() }).await;
    let fire = async |source, key: &str, text: &str| {
        site.start_routine(&routine, firing(source, key, text)).await.map(Option::unwrap)
    };
    let first = fire(Source::Api, "1", "a").await.unwrap();
    assert_eq!(fire(Source::Api, "1", "a").await.unwrap().run_id, first.run_id);
    assert_eq!(
        fire(Source::Api, "1", "b").await.unwrap_err().code,
        ErrorCode::IdempotencyKeyReused
    );
    assert_eq!(fire(Source::Api, "2", "a").await.unwrap_err().code, ErrorCode::RunLimitReached);
    let skipped = fire(Source::Schedule, "3", "").await.unwrap();
    assert_eq!(
        (skipped.status, skipped.code),
        (RunStatus::Skipped, Some(ErrorCode::RunInProgress))
    );
}

async fn copies_of_an_event_from_two_channels_share_an_id(site: Site) {
    let (store, owner) = (&site.store, &site.user.user_id);
    let spec = json!({"repositories": [REPOSITORY], "github": [{"event": "push"}]});
    let routine = site.add_routine(serde_json::from_value(spec).unwrap()).await;
    let feed: FeedRow = site.due_jobs(JobKind::Feeds).await[0].decode().unwrap();
    assert!(store.feeds(&routine).await.unwrap()[0].polled);
    assert_eq!(store.subscribers(&repository_key(&feed.url.0), None).await.unwrap().len(), 1);

    let payload = json!({"ref": "refs/heads/main", "after": "ab"});
    let now = Timestamp::now();
    let push = parse_event(GitHubEvent::Push, feed.url.0, "octo".into(), now, &payload).unwrap();
    for channel in ["poll", "webhook"] {
        let fingerprint = Fingerprint::of(channel.into(), &push);
        store.queue_delivery(channel, Some(owner), &push, &fingerprint).await.unwrap();
    }
    let jobs = site.due_jobs(JobKind::Deliveries).await;
    let ids = jobs.iter().map(|job| job.decode::<DeliveryRow>().unwrap().event_id.unwrap());
    assert_eq!(ids.collect::<Vec<_>>(), ["poll", "poll"]);
}

async fn auto_fix_stores_its_turn_and_ends_with_a_code(site: Site) {
    let store = &site.store;
    site.add_webhook().await;
    let id = site.queue(None).await.unwrap().session.id;
    store.start_auto_fix(&id, &AutoFix::default()).await.unwrap();
    let mut record = AutoFixRecord::from_job(&site.due_jobs(JobKind::AutoFixes).await[0]).unwrap();
    record.number = Some(7);
    store.save_auto_fix(&record, Some(("fix".into(), "data".into()))).await.unwrap();

    let mut log = store.lock_session(&id).await.unwrap();
    log.record_auto_fix_reply(2, "Fixed.").await.unwrap();
    log.commit().await.unwrap();
    let record = AutoFixRecord::from_job(&site.due_jobs(JobKind::AutoFixes).await[0]).unwrap();
    assert_eq!((record.number, record.turn), (Some(7), Some(2)));
    assert_eq!(record.reply.as_deref(), Some("Fixed."));
    assert_eq!(store.auto_fix(&id).await.unwrap().cost_usd, 0.0);

    store
        .end_auto_fix(&id, "no more attempts", Some(ErrorCode::AttemptLimitReached))
        .await
        .unwrap();
    assert_eq!(store.auto_fix(&id).await.unwrap_err().code, ErrorCode::AutoFixOff);
    assert_eq!(site.notified_codes().await, [Some(ErrorCode::AttemptLimitReached)]);
}
