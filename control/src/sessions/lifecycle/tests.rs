//! Tests of the session state machine.

use berth_protocol::event::TurnOutcome;
use berth_protocol::session::Answer;
use berth_protocol::{ErrorCode, Failure};

use super::*;

fn message(turn: u32) -> Event {
    Event::Message {
        turn,
        text: "hi".into(),
        origin: None,
        stdin: None,
        attachments: Vec::new(),
        settings: None,
    }
}

fn claimed() -> Event {
    Event::Claimed { runner: "local".into(), epoch: 1 }
}

fn finished(turn: u32) -> Event {
    Event::TurnFinished(TurnOutcome { turn, ..Default::default() })
}

fn suspended() -> Event {
    Event::Suspended { reason: "idle".into() }
}

fn answer() -> Event {
    Event::Answer(Answer {
        request_id: "1".into(),
        allow: true,
        message: None,
        answers: Default::default(),
    })
}

fn after(events: &[Event]) -> Progress {
    let mut progress = Progress::default();
    for event in events {
        let event = &progress.redirect_if_stopping(event.clone());
        progress
            .turns_lost_by(event)
            .iter()
            .chain([event])
            .for_each(|event| progress.apply(event).unwrap());
    }
    progress
}

#[test]
fn a_session_passes_through_its_states() {
    let prompt =
        Prompt { request_id: "1".into(), tool: "WebFetch".into(), input: serde_json::Value::Null };
    let mut progress = Progress::default();
    for (event, state) in [
        (message(1), State::Queued),
        (claimed(), State::Starting),
        (Event::TurnStarted { turn: 1 }, State::Running),
        (Event::Prompt(prompt), State::NeedsInput),
        (answer(), State::Running),
        (finished(1), State::Idle),
        (Event::BackgroundStarted, State::Running),
        (Event::BackgroundFinished, State::Idle),
        (Event::BackgroundJobs { running: true }, State::Running),
        (Event::BackgroundJobs { running: false }, State::Idle),
        (message(2), State::Running),
        (suspended(), State::Queued),
        (claimed(), State::Starting),
        (Event::TurnStarted { turn: 2 }, State::Running),
        (finished(2), State::Idle),
        (suspended(), State::Suspended),
        (Event::Archived, State::Archived),
        (Event::Unarchived, State::Suspended),
        (Event::Export { id: 9, export: berth_protocol::session::Export::Diff }, State::Queued),
        (Event::Failed(Failure::new(ErrorCode::RunnerFailed, "gone")), State::Failed),
        (message(3), State::Queued),
    ] {
        progress.apply(&event).unwrap();
        assert_eq!(progress.state, state, "after {event:?}");
    }
}

#[test]
fn an_illegal_event_changes_nothing() {
    let running = after(&[message(1), claimed(), Event::TurnStarted { turn: 1 }]);
    for event in [
        claimed(),
        message(3),
        answer(),
        finished(2),
        Event::TurnStarted { turn: 1 },
        Event::TurnStarted { turn: 2 },
    ] {
        let mut progress = running.clone();
        assert!(progress.apply(&event).is_err(), "{event:?}");
        assert_eq!(progress, running);
    }
    assert!(after(&[Event::Archived]).apply(&message(1)).is_err());
}

#[test]
fn a_turn_that_began_is_reported_lost_and_never_requeued() {
    let requeued = || Event::Requeued { reason: "gone".into() };
    assert_eq!(after(&[message(1), claimed()]).after_losing_runner("gone"), requeued());
    let thrice = after(&[message(1), claimed(), requeued(), claimed(), requeued(), claimed()]);
    assert!(matches!(thrice.after_losing_runner("gone"), Event::Failed(_)));

    let begun = [message(1), claimed(), Event::TurnStarted { turn: 1 }, message(2)];
    let ending = after(&begun).after_losing_runner("gone");
    assert_eq!(
        after(&begun).turns_lost_by(&ending),
        [Event::TurnLost { turn: 1, reason: "gone".into(), code: ErrorCode::SandboxStopped }]
    );
    let later = after(&[&begun[..], &[ending]].concat());
    assert!(
        later.state == State::Queued
            && !later.is_pending(&message(1))
            && later.is_pending(&message(2))
    );
}

#[test]
fn a_retry_runs_only_the_messages_that_the_last_failure_kept_from_starting() {
    let (failed, started) = (
        || Event::Failed(Failure::new(ErrorCode::RunnerFailed, "gone")),
        Event::TurnStarted { turn: 1 },
    );
    let awaited = |events: &[Event]| {
        let retried = after(&[events, &[failed(), Event::Retried]].concat());
        assert_eq!((retried.state, &retried.error), (State::Queued, &None));
        (1..=retried.turns_sent)
            .filter(|turn| retried.is_pending(&message(*turn)))
            .collect::<Vec<_>>()
    };
    assert_eq!(awaited(&[message(1), message(2), claimed(), failed(), Event::Retried]), [1, 2]);
    assert_eq!(awaited(&[message(1), claimed(), started.clone(), message(2)]), [2]);
    assert_eq!(
        awaited(&[message(1), claimed(), started.clone(), message(2), failed(), message(3)]),
        [3]
    );
    for events in [
        &[message(1)][..],
        &[message(1), claimed(), started, failed()],
        &[message(1), Event::Archived],
    ] {
        assert!(after(events).apply(&Event::Retried).is_err(), "{events:?}");
    }
}

#[test]
fn a_failure_reports_every_waiting_message_lost() {
    let failure = Event::Failed(Failure::new(ErrorCode::RunnerFailed, "gone"));
    assert_eq!(after(&[message(1), message(2)]).turns_lost_by(&failure).len(), 2);
    assert!(
        after(&[message(1), failure]).apply(&message(2)).is_err(),
        "it has nothing to come back to"
    );
}

fn one_turn() -> Vec<Event> {
    vec![message(1), claimed(), Event::TurnStarted { turn: 1 }, finished(1)]
}

fn interrupted(events: &[Event], turn: Option<u32>) -> Vec<Event> {
    [events, &after(events).interrupt_events(turn).unwrap()].concat()
}

#[test]
fn an_interrupt_while_a_session_wakes_ends_one_turn() {
    for start in [vec![], vec![claimed()]] {
        let woken = [one_turn(), vec![suspended(), message(2)], start].concat();
        assert_eq!(after(&interrupted(&woken, None)).state, State::Suspended);

        let events = interrupted(&[woken, vec![message(3)]].concat(), None);
        assert_eq!((after(&events).state, after(&events).current_turn()), (State::Queued, Some(3)));
        assert_eq!(after(&events).waiting_interrupt(), None);
        let retried = after(
            &[
                events,
                vec![Event::Failed(Failure::new(ErrorCode::RunnerFailed, "gone")), Event::Retried],
            ]
            .concat(),
        );
        assert!(
            !retried.is_pending(&message(2)) && retried.is_pending(&message(3)),
            "a retry leaves it interrupted"
        );
    }
    assert_eq!(after(&interrupted(&[message(1), claimed()], None)).state, State::Failed);
    assert_eq!(
        after(&interrupted(&[message(1), message(2), claimed()], None)).check_retry().unwrap(),
        2
    );
}

#[test]
fn an_interrupt_reaches_the_turn_that_it_names_and_no_other() {
    let events = [one_turn(), vec![message(2), message(3)]].concat();
    let second = vec![Event::Interrupt { turn: Some(2) }];
    assert_eq!(after(&events).interrupt_events(None).unwrap(), second);
    assert_eq!(after(&events).interrupt_events(Some(1)).unwrap(), []);
    assert!(
        after(&events).interrupt_events(Some(3)).is_err()
            && after(&events).interrupt_events(Some(4)).is_err()
    );

    let moved = after(&[interrupted(&events, Some(2)), vec![suspended(), claimed()]].concat());
    assert_eq!(
        Vec::from_iter(moved.waiting_interrupt()),
        second,
        "the next runner gets the interrupt"
    );
}

#[test]
fn a_session_that_is_stopping_ends_as_was_asked() {
    for becomes in [State::Archived, State::Failed, State::Suspended] {
        let stopping =
            [one_turn(), vec![Event::Stopping { reason: "asked".into(), becomes, code: None }]]
                .concat();
        assert_eq!(after(&stopping).state, State::Idle);
        assert_eq!(after(&stopping).apply(&message(2)).is_err(), becomes.has_ended());
        let ended = after(&[stopping, vec![suspended()]].concat());
        assert_eq!((ended.state, ended.stopping), (becomes, None));
    }
}

#[test]
fn a_refused_message_has_the_code_of_the_state_that_refuses_it() {
    let failed = Event::Failed(Failure::new(ErrorCode::ImageFailed, "no image"));
    let stopping = Event::Stopping { reason: "asked".into(), becomes: State::Archived, code: None };
    for (events, code) in [
        ([one_turn(), vec![Event::Archived]].concat(), ErrorCode::SessionArchived),
        ([one_turn(), vec![stopping]].concat(), ErrorCode::SessionStopping),
        (vec![message(1), failed], ErrorCode::SessionFailed),
    ] {
        assert_eq!(after(&events).apply(&message(2)).unwrap_err().code, code);
    }
}

#[test]
fn a_session_that_is_stopped_to_fail_has_that_code_until_it_wakes() {
    let code = Some(ErrorCode::PoolDeleted);
    let stopping = Event::Stopping { reason: "asked".into(), becomes: State::Failed, code };
    let mut progress = after(&[one_turn(), vec![stopping, suspended()]].concat());
    assert_eq!(progress.error_code, code);
    progress.apply(&message(2)).unwrap();
    assert_eq!(progress.error_code, None);
}

fn asked_for_changes(id: u64) -> Event {
    Event::Export { id, export: Export::Changes }
}

fn exported(id: u64) -> Event {
    let digest = Some(berth_protocol::Digest::of("changes"));
    Event::Exported { id, digest, left_out: Vec::new(), error: None, code: None }
}

/// The session after its first turn and these events.
fn after_a_turn(events: &[Event]) -> Progress {
    let turn = [message(1), claimed(), Event::TurnStarted { turn: 1 }, finished(1)];
    after(&[&turn[..], events].concat())
}

#[test]
fn changes_are_kept_until_the_files_may_differ() {
    let is_current = |events: &[Event]| {
        let changes = after_a_turn(events).changes;
        changes.has_read(changes.version)
    };
    let checkpointed = || Event::Checkpointed { bytes: 1, ms: 1 };
    assert!(!is_current(&[]));
    assert!(is_current(&[asked_for_changes(9), exported(9), message(2)]));
    assert!(is_current(&[suspended(), asked_for_changes(9), claimed(), exported(9), suspended()]));
    assert!(!is_current(&[asked_for_changes(9), exported(9), checkpointed()]));
    assert!(!is_current(&[asked_for_changes(9), checkpointed(), exported(9)]));
    let jobs = Event::BackgroundJobs { running: true };
    assert!(!is_current(&[jobs, asked_for_changes(9), exported(9), suspended()]));
}

#[test]
fn asking_for_changes_does_not_restart_a_session_that_is_leaving() {
    let progress = after_a_turn(&[asked_for_changes(9), suspended()]);
    assert_eq!((progress.state, progress.changes.pending), (State::Suspended, None));
}

#[test]
fn a_session_that_has_ended_is_as_before_after_it_is_read() {
    let failed = |message: &str| Event::Failed(Failure::new(ErrorCode::RunnerFailed, message));
    let summary = |progress: Progress| {
        (progress.state, progress.check_retry().ok(), progress.error_code, progress.error)
    };
    for ending in [vec![Event::Archived], vec![message(2), failed("first")]] {
        for reading in [vec![exported(9), suspended()], vec![failed("second")]] {
            let events = [ending.clone(), vec![asked_for_changes(9), claimed()], reading].concat();
            assert_eq!(summary(after_a_turn(&events)), summary(after_a_turn(&ending)));
        }
    }

    let mut archived = after_a_turn(&[Event::Archived, asked_for_changes(9), claimed()]);
    assert_eq!(archived.apply(&message(2)).unwrap_err().code, ErrorCode::SessionArchived);
    for event in [Event::Unarchived, exported(9), suspended()] {
        archived.apply(&event).unwrap();
    }
    assert_eq!(archived.state, State::Suspended);
    let resumed = [failed("first"), asked_for_changes(9), claimed(), message(2), exported(9)];
    assert_eq!(after_a_turn(&[&resumed[..], &[suspended()]].concat()).state, State::Queued);
}

#[test]
fn a_woken_session_is_idle_and_its_next_runner_learns_what_the_owner_changed() {
    let woken = Event::Woken { failed_setup: false };
    let changed = Event::FilesChanged { paths: vec!["/workspace/a".into()] };
    let mut events =
        vec![message(1), claimed(), Event::TurnStarted { turn: 1 }, finished(1), suspended()];
    events.extend([woken.clone(), claimed()]);
    assert_eq!(Vec::from_iter(after(&events).waiting_visit()), [woken]);
    let given_back = after(&[&events[..], &[suspended()]].concat());
    assert_eq!((given_back.state, given_back.is_woken), (State::Suspended, false));

    events.extend([Event::Ready, changed.clone()]);
    assert_eq!(after(&events).state, State::Idle);
    events.extend([suspended(), message(2), claimed()]);
    assert_eq!(Vec::from_iter(after(&events).waiting_visit()), [changed]);
    events.push(Event::TurnStarted { turn: 2 });
    assert_eq!(after(&events).waiting_visit().count(), 0);
}

#[test]
fn a_session_stays_failed_and_runs_no_message_while_its_setup_is_debugged() {
    let failed = Event::Failed(Failure::new(ErrorCode::SetupScriptFailed, "status 1"));
    let woken = Event::Woken { failed_setup: true };
    let refusal = after(&[message(1), claimed(), failed.clone()]).apply(&woken).unwrap_err();
    assert_eq!(refusal.code, ErrorCode::SessionFailed, "nothing was kept");

    let mut events = vec![message(1), claimed(), Event::FailedSetupKept, failed];
    let before = after(&events);
    for event in [woken, claimed(), Event::Ready] {
        events.push(event);
        let mut progress = after(&events);
        assert_eq!((progress.shown_state(), progress.has_begun), (State::Failed, false));
        assert_eq!(progress.apply(&message(2)).unwrap_err().code, ErrorCode::SessionFailed);
        for end in [suspended(), Event::Failed(Failure::new(ErrorCode::ResumeFailed, "gone"))] {
            assert_eq!(after(&[&events[..], &[end]].concat()), before);
        }
        progress.apply(&Event::Retried).unwrap();
        assert_eq!((progress.shown_state(), progress.pending_requests()), (State::Queued, 1));
        assert_eq!(progress.waiting_visit().count(), 0);
    }
}
