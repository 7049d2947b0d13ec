//! What the tests of queries share: a store with one owner and one runner, on SQLite or on a
//! PostgreSQL server that the test starts. A test module imports all of this one.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

pub(crate) use berth_protocol::account::{Role, User};
pub(crate) use berth_protocol::event::Event;
pub(crate) use berth_protocol::image::Layer;
pub(crate) use berth_protocol::lease::{LEASE_PERIOD, Lease, Report, ReportBatch};
pub(crate) use berth_protocol::session::{NewSession, State};
pub(crate) use berth_protocol::{Digest, ErrorCode, ErrorKind, Failure, Secret, SessionId};
pub(crate) use futures_util::future::join_all;
pub(crate) use jiff::{SignedDuration, Timestamp};

pub(crate) use crate::infra::db::{Database, Store};
pub(crate) use crate::infra::error::Result;
use crate::scheduling::Runner;
pub(crate) use crate::sessions::{Idempotency, SessionRecord, StoredMessage};

/// Runs each of these `async fn(Site)` as two tests, one on each database.
macro_rules! on_both_databases {
    ($($test:ident),+ $(,)?) => {
        mod sqlite {
            use crate::testing::{Database, Site};

            $(#[tokio::test]
            async fn $test() {
                let folder = tempfile::Builder::new().prefix("odd name?#%").tempdir().unwrap();
                let database = Database::Sqlite(folder.path().join("berth.db"));
                super::$test(Site::new(database, folder.path()).await).await;
            })+
        }
        mod postgres {
            use crate::testing::{Database, Postgres, Site};

            $(#[tokio::test]
            #[ignore = "needs postgresql: run scripts/test"]
            async fn $test() {
                let server = Postgres::start();
                let database = Database::Postgres(server.url());
                super::$test(Site::new(database, server.folder.path()).await).await;
            })+
        }
    };
}
pub(crate) use on_both_databases;

pub(crate) struct Postgres {
    pub(crate) folder: tempfile::TempDir,
    server: Child,
}

impl Postgres {
    /// Listens only on a socket in its own folder.
    pub(crate) fn start() -> Self {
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

    pub(crate) fn url(&self) -> String {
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
pub(crate) struct Site {
    pub(crate) store: Store,
    pub(crate) user: User,
    pub(crate) token: Secret,
    pub(crate) runner: Runner,
}

impl Site {
    pub(crate) async fn new(database: Database, folder: &Path) -> Self {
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

    pub(crate) async fn queue(&self, once: Option<&Idempotency>) -> Result<StoredMessage> {
        self.queue_as(&self.user, once).await
    }

    pub(crate) async fn queue_as(
        &self,
        user: &User,
        once: Option<&Idempotency>,
    ) -> Result<StoredMessage> {
        let environment = self.store.default_environment(&user.user_id).await?;
        let (id, request) =
            (SessionId::generate(), NewSession { prompt: "a\0b".into(), ..Default::default() });
        let plan = crate::sessions::plan::for_task(&id, user, &environment.spec, &request)?;
        let session = SessionRecord::new(
            id,
            user.user_id.clone(),
            environment.id,
            crate::sessions::plan::title(&request.prompt),
            plan,
        );
        self.store.create_session(session, Some(request.prompt.as_str().into()), None, once).await
    }

    pub(crate) async fn claim(&self) -> Option<Lease> {
        self.store
            .claim(&self.runner, Timestamp::now())
            .await
            .unwrap()
            .map(|assignment| assignment.lease)
    }

    pub(crate) async fn lease(&self) -> Lease {
        self.queue(None).await.unwrap();
        self.claim().await.unwrap()
    }

    pub(crate) async fn report(&self, lease: &Lease, offset: u64, events: &[Event]) -> Result<()> {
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
            .map(drop)
    }

    /// The types of a session's events, which must be numbered from 1 without a gap.
    pub(crate) async fn log(&self, id: &SessionId) -> Vec<String> {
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

pub(crate) fn in_seconds(seconds: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_secs(seconds)
}

pub(crate) fn notice() -> Event {
    Event::Notice { message: "hello".into() }
}

impl Site {
    pub(crate) async fn collect(&self) -> Vec<Digest> {
        let removed = std::sync::Mutex::new(Vec::new());
        let remove = |digest| {
            removed.lock().unwrap().push(digest);
            std::future::ready(Ok(()))
        };
        self.store.collect(remove).await.unwrap();
        removed.into_inner().unwrap()
    }
}

impl Site {
    /// Returns the bytes that each step removed.
    pub(crate) async fn purge(&self) -> Vec<u64> {
        let mut steps = Vec::new();
        while let Some(bytes) = self.store.purge_step().await.unwrap() {
            steps.push(bytes);
        }
        steps
    }
}
