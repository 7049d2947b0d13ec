//! Faults at random points of a session's life, among a real server, two runners and their
//! sandboxes.
//!
//! `BERTH_FAULTS=COUNT` and `BERTH_FAULT_SEED=SEED` make a longer run, or another one.

use std::collections::BTreeMap;
use std::process::Child;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::Value;

use crate::bed::{Bed, Disk, Link, Output, Runner, eventually, sealed};

const SERVER_FLAGS: &str = "--lease-period 2s";

/// From the start of each sandbox, this tells a.test which copy of the session it is.
const BEACON: &str = "copy=$(cat /proc/sys/kernel/random/uuid)
    setsid bash -c \"while sleep 0.1; \
                      do curl -sm1 http://a.test/copy/$CLAUDE_CODE_REMOTE_SESSION_ID/$copy; \
                      done\" &>/dev/null &";

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillServer,
    /// The proxy is part of this process.
    KillRunner,
    KillSupervisor,
    KillSandbox,
    CutLink,
    StallLink,
    FillRunnerDisk,
    FillServerDisk,
}

const FAULTS: [Fault; 8] = {
    use Fault::*;
    [
        KillServer,
        KillRunner,
        KillSupervisor,
        KillSandbox,
        CutLink,
        StallLink,
        FillRunnerDisk,
        FillServerDisk,
    ]
};

#[derive(Clone, Copy, Debug)]
enum Phase {
    Start,
    Turn,
    Checkpoint,
    Suspend,
}

const PHASES: [Phase; 4] = [Phase::Start, Phase::Turn, Phase::Checkpoint, Phase::Suspend];

struct Trial<'a> {
    bed: &'a mut Bed,
    random: Rng,
    server_disk: Disk,
    runners: [(Runner, Disk); 2],
    /// The session under test, once it has been acknowledged.
    session: Option<String>,
    messages: u32,
    /// Commands that may not have ended, and the message that each sends.
    pending: Vec<(Child, Option<u32>)>,
    acknowledged: Vec<u32>,
    tally: BTreeMap<&'static str, usize>,
}

#[test]
fn no_fault_loses_a_finished_turn_or_runs_one_twice() {
    let setting =
        |name, default| std::env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    sealed(|bed| {
        let (count, seed) = (setting("BERTH_FAULTS", 16), setting("BERTH_FAULT_SEED", 1));
        let mut trial = Trial::new(bed, seed);
        // Each fault comes once in every eight, and each pair of a fault and a phase once in every
        // 32.
        let mut faults = FAULTS;
        for round in 0..count as usize {
            if round % 32 == 0 {
                trial.random.shuffle(&mut faults);
            }
            let (fault, phase) = (faults[round % 8], PHASES[(round + round / 8) % 4]);
            eprintln!("fault {} of seed {seed}: {fault:?} in {phase:?}", round + 1);
            trial.enter(phase);
            trial.inject(fault);
            trial.check();
            if trial.random.u8(..6) == 0 {
                trial.end_session();
            }
        }
        trial.end_session();
        println!("{count} faults of seed {seed}: {:?}", trial.tally);
    });
}

/// Each message tells a.test as it begins and ends, and leaves a file with its checksum.
fn script(message: u32) -> String {
    format!(
        "set -e; curl -sm1 http://a.test/began/{message} || true; echo {message} >> /log; sleep 0.1
        head -c 1M /dev/urandom > /file{message}; md5sum /file{message} > /sum{message}
        curl -sm1 http://a.test/ended/{message} || true"
    )
}

impl<'a> Trial<'a> {
    fn new(bed: &'a mut Bed, seed: u64) -> Self {
        let server_disk = Disk::mount(&bed.data_dir(), 1024);
        bed.serve(SERVER_FLAGS);
        bed.import_image();
        bed.write("start.sh", BEACON);
        bed.environment("--agent shell --allow a.test --start-script start.sh", "touch /log");
        let runners = ["first", "second"].map(|name| {
            let disk = Disk::mount(&bed.scratch.join(name), 2048);
            (Runner::new(bed, name), disk)
        });
        let (pending, acknowledged, tally) = Default::default();
        let random = Rng::with_seed(seed);
        Self {
            bed,
            random,
            server_disk,
            runners,
            session: None,
            messages: 0,
            pending,
            acknowledged,
            tally,
        }
    }

    fn send(&mut self) -> u32 {
        self.messages += 1;
        let line = self
            .session
            .as_ref()
            .map_or("run -e e --detach".into(), |id| format!("send {id} --detach"));
        self.pending
            .push((self.bed.start_turn(&line, &script(self.messages)), Some(self.messages)));
        if self.session.is_none() {
            self.collect();
        }
        self.messages
    }

    /// A command that fails has acknowledged nothing, and is owed nothing.
    fn collect(&mut self) {
        for (command, message) in self.pending.drain(..) {
            let output = Output::wait(command);
            if let Some(message) = message.filter(|_| output.status == 0) {
                self.acknowledged.push(message);
                self.session = Some(output.json()["session_id"].as_str().unwrap().to_owned());
            }
        }
    }

    fn count_requests(&self, path: &str) -> usize {
        self.bed.web().requests("a.test").iter().filter(|recorded| recorded.path == path).count()
    }

    /// On a busy machine a lease can run out by itself, and the fault then comes at another point.
    fn await_request(&self, path: &str) {
        let deadline = Instant::now() + Duration::from_secs(20);
        while self.count_requests(path) == 0 && Instant::now() < deadline {
            sleep(Duration::from_millis(2));
        }
    }

    /// Returns at a random point of the phase.
    fn enter(&mut self, phase: Phase) {
        if let (Phase::Start, Some(id)) = (phase, &self.session) {
            self.bed.berth(&format!("session suspend {id}"));
        }
        let message = self.send();
        let longest_ms = match phase {
            Phase::Start => 300,
            Phase::Turn => (self.await_request(&format!("/began/{message}")), 120).1,
            Phase::Checkpoint => (self.await_request(&format!("/ended/{message}")), 80).1,
            Phase::Suspend => {
                let id = self.settle()["session_id"].as_str().unwrap().to_owned();
                self.pending
                    .push((self.bed.command("session suspend", &[&id]).spawn().unwrap(), None));
                100
            }
        };
        sleep(Duration::from_millis(self.random.u64(..longest_ms)));
    }

    /// A message is sent during the fault, and half of the faults outlast a lease.
    fn inject(&mut self, fault: Fault) {
        let at = usize::from(
            self.runners[1].0.last_lease_request() > self.runners[0].0.last_lease_request(),
        );
        let (runner, disk) = &mut self.runners[at];
        match fault {
            Fault::KillServer => self.bed.kill_server(),
            Fault::KillRunner => assert!(!runner.stop(Signal::KILL)),
            Fault::KillSupervisor => runner.kill_supervisor(),
            Fault::KillSandbox => self.bed.kill_sandboxes(),
            Fault::CutLink => runner.set_link(Link::Cut),
            Fault::StallLink => runner.set_link(Link::Stalled),
            Fault::FillRunnerDisk => disk.fill(),
            Fault::FillServerDisk => self.server_disk.fill(),
        }
        self.send();
        sleep(Duration::from_millis(self.random.u64(..4000)));
        let (runner, disk) = &mut self.runners[at];
        match fault {
            Fault::KillServer => self.bed.serve(SERVER_FLAGS),
            Fault::KillRunner => runner.start(self.bed),
            Fault::KillSupervisor | Fault::KillSandbox => {}
            Fault::CutLink | Fault::StallLink => runner.set_link(Link::Open),
            Fault::FillRunnerDisk => disk.empty(),
            Fault::FillServerDisk => self.server_disk.empty(),
        }
    }

    /// Waits until every message has had its answer.
    fn settle(&mut self) -> Value {
        self.collect();
        eventually("the session to come to rest", || {
            let shown = self.bed.json(&format!("session show {}", self.session.as_ref().unwrap()));
            ["idle", "suspended", "failed"]
                .contains(&shown["state"].as_str().unwrap())
                .then_some(shown)
        })
    }

    fn events(&self) -> Vec<Value> {
        self.bed
            .json(&format!("session events {}", self.session.as_ref().unwrap()))
            .as_array()
            .unwrap()
            .clone()
    }

    /// Returns each message of the session, and how its turn ended: with a status, or lost.
    fn outcomes(&self) -> BTreeMap<u32, Option<i64>> {
        let events = self.events();
        assert!(
            events.iter().map(|event| event["seq"].as_u64().unwrap()).eq(1..=events.len() as u64),
            "{events:#?}"
        );
        let mut outcomes = BTreeMap::new();
        for sent in events.iter().filter(|event| event["type"] == "message") {
            let of_turn = |kind: &str| -> Vec<_> {
                events
                    .iter()
                    .filter(|event| event["type"] == kind && event["turn"] == sent["turn"])
                    .collect()
            };
            let (started, finished, lost) =
                (of_turn("turn_started"), of_turn("turn_finished"), of_turn("turn_lost"));
            assert!(started.len() <= 1 && finished.len() + lost.len() == 1, "{sent}: {events:#?}");
            if let Some(message) =
                (1..=self.messages).find(|message| sent["text"] == script(*message))
            {
                assert!(
                    self.count_requests(&format!("/began/{message}")) <= started.len(),
                    "{message} ran again: {events:#?}"
                );
                let status = finished.first().map(|event| event["exit_code"].as_i64().unwrap());
                assert!(outcomes.insert(message, status).is_none(), "{message} was stored twice");
            }
        }
        assert!(
            self.acknowledged.iter().all(|message| outcomes.contains_key(message)),
            "{events:#?}"
        );
        outcomes
    }

    fn check(&mut self) {
        self.settle();
        let (id, outcomes) = (self.session.clone().unwrap(), self.outcomes());
        // A copy that has lost its lease gets time to show itself.
        sleep(Duration::from_millis(500));
        eventually("the session to be suspended", || {
            self.bed.berth(&format!("session suspend {id}"));
            (self.settle()["state"] != "idle").then_some(())
        });
        self.check_copies();
        self.check_orphans();
        if self.events().iter().all(|event| event["type"] != "turn_started") {
            return self.end_session();
        }

        let finished: Vec<_> =
            outcomes.iter().filter(|(_, status)| **status == Some(0)).map(|(one, _)| one).collect();
        let sums: String =
            finished.iter().map(|message| format!("md5sum --quiet -c /sum{message}; ")).collect();
        let survey = eventually("a turn that is not lost", || {
            let turn = self.bed.turn(&format!("send {id}"), &format!("set -e; {sums} cat /log"));
            let is_lost =
                turn.error.as_ref().is_some_and(|error| error.contains("stopped answering"));
            (!is_lost).then_some(turn)
        });
        let logged: Vec<u32> = survey.ok().lines().map(|line| line.parse().unwrap()).collect();
        for (message, status) in &outcomes {
            let times = logged.iter().filter(|logged| *logged == message).count();
            assert!(
                times == 1 || (times == 0 && *status != Some(0)),
                "{message} is in {logged:?} {times} times"
            );
        }
    }

    /// Once a later copy of a session has reached the network, an earlier one never does.
    fn check_copies(&self) {
        let requests = self.bed.web().requests("a.test");
        let mut copies = BTreeMap::<_, Vec<_>>::new();
        for (session, copy) in requests
            .iter()
            .filter_map(|recorded| recorded.path.strip_prefix("/copy/")?.split_once('/'))
        {
            let order = copies.entry(session).or_default();
            if order.last() != Some(&copy) {
                assert!(
                    !order.contains(&copy),
                    "two copies of {session} reached the network: {:#?}",
                    self.events()
                );
                order.push(copy);
            }
        }
    }

    fn check_orphans(&self) {
        // The server, and each runner with its two helpers.
        let is_clean = || {
            self.bed.processes().len() == 7
                && self.runners.iter().all(|(runner, _)| runner.leftovers().is_empty())
        };
        let deadline = Instant::now() + Duration::from_secs(60);
        while !is_clean() {
            let leftovers = self.runners.each_ref().map(|(runner, _)| runner.leftovers());
            assert!(
                Instant::now() < deadline,
                "orphans remain: {:#?} {leftovers:#?}",
                self.bed.processes()
            );
            sleep(Duration::from_millis(50));
        }
    }

    fn end_session(&mut self) {
        let Some(id) = self.session.clone() else { return };
        let outcomes = self.outcomes();
        let count = |wanted: fn(&Option<i64>) -> bool| {
            outcomes.values().filter(|status| wanted(status)).count()
        };
        for (what, count) in [
            ("sessions", 1),
            ("messages", outcomes.len()),
            ("succeeded", count(|status| *status == Some(0))),
            ("failed with a status", count(|status| status.is_some_and(|status| status != 0))),
            ("reported lost", count(Option::is_none)),
        ] {
            *self.tally.entry(what).or_default() += count;
        }
        self.bed.berth(&format!("session delete {id}")).ok();
        (self.session, self.acknowledged) = (None, Vec::new());
        self.check_orphans();
    }
}
