//! The test fixture: a session's checkout `app`, its remote, and a reviewer's clone of that remote.

use std::cell::Cell;
use std::process::{Command, Output};

use berth_work::{Checkout, Delivered, Operation, Pending, Problem, Report, Request};
use tempfile::TempDir;

const HELPER: &str = env!("CARGO_BIN_EXE_berth-work");

pub(crate) struct Session {
    folder: TempDir,
    /// The time of the commits, in seconds. Each command is a minute after the last, however fast
    /// the machine is.
    clock: Cell<u64>,
    pub(crate) repositories: Vec<&'static str>,
}

/// A copy of a session, from which many tests can start.
pub(crate) struct Archive {
    tar: Vec<u8>,
    clock: u64,
}

/// What the helper reported.
#[derive(Debug, Default)]
pub(crate) struct Reports {
    pub(crate) notices: String,
    pub(crate) output: String,
    pub(crate) problems: Vec<Problem>,
    pub(crate) pending: Vec<Pending>,
    pub(crate) delivered: Vec<Delivered>,
    pub(crate) stdout: Vec<u8>,
}

impl Reports {
    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        assert!(self.problems.is_empty(), "{self:#?}");
        self
    }

    #[track_caller]
    pub(crate) fn has_notices(self, parts: &[&str]) -> Self {
        assert!(parts.iter().all(|part| self.notices.contains(part)), "{parts:?}: {self:#?}");
        self
    }

    #[track_caller]
    pub(crate) fn has_fixable_problem(self, cause: &str) -> Self {
        let [problem] = &self.problems[..] else { panic!("{self:#?}") };
        assert!(problem.fixable && problem.message.contains(cause), "{self:#?}");
        self
    }
}

impl Session {
    /// `script` writes the files of the first commit, besides `file`.
    pub(crate) fn new(script: &str) -> Self {
        let mut session = Self {
            folder: tempfile::tempdir().unwrap(),
            clock: Cell::new(1_700_000_000),
            repositories: Vec::new(),
        };
        let filter = berth_work::filter_config(&[HELPER.into(), berth_work::ARGUMENT.into()]);
        let filter: String =
            filter.iter().map(|(key, value)| format!("{key} = \"{value}\"\n")).collect();
        // Syncing to disk and starting background maintenance would only cost time here.
        let config = r#"
            [user]
            name = Session
            email = session@a.test
            [init]
            defaultBranch = main
            templateDir = ~/template
            [core]
            fsync = none
            [maintenance]
            auto = false
            [receive]
            autoGc = false
            [protocol "file"]
            allow = always
            [filter "berth"]
        "#;
        std::fs::write(session.folder.path().join(".gitconfig"), format!("{config}{filter}"))
            .unwrap();
        // The host's own template may have hooks and ignore rules.
        for name in ["template/hooks", "template/info"] {
            std::fs::create_dir_all(session.folder.path().join(name)).unwrap();
        }
        session.create_remote("app", script);
        session.attach("app");
        session
    }

    pub(crate) fn archive(&self) -> Archive {
        Archive { tar: self.output("tar", &["-cf", "-", "."]).stdout, clock: self.clock.get() }
    }

    /// Starts from an archive of a session whose one repository is `app`.
    pub(crate) fn restore(archive: &Archive) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("archive"), &archive.tar).unwrap();
        let session = Self { folder, clock: Cell::new(archive.clock), repositories: vec!["app"] };
        session.sh("tar -xf archive
            for clone in app app-reviewer; do
                git -C $clone config remote.origin.url $PWD/app.git
                git -C $clone update-index --refresh
            done");
        session
    }

    /// Makes `NAME.git`, and the reviewer's clone `NAME-reviewer`.
    pub(crate) fn create_remote(&self, name: &str, script: &str) {
        self.sh(&format!(
            "git init -q --bare {name}.git; git clone -q {name}.git {name}-reviewer
            cd {name}-reviewer
            git config user.name Reviewer; git config user.email reviewer@a.test
            seq 10 > file\n{script}\ngit add -A; git commit -qm first; git push -q origin main"
        ));
    }

    pub(crate) fn attach(&mut self, name: &'static str) {
        self.sh(&format!(
            "git clone -q --recurse-submodules $PWD/{name}.git {name}; cd {name}
            git checkout -qb work
            git rev-parse HEAD > .git/berth-start; echo main > .git/berth-base"
        ));
        self.repositories.push(name);
        self.run(Operation::AfterCheckout);
    }

    fn output(&self, program: &str, arguments: &[&str]) -> Output {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("HOME", self.folder.path())
            .env("PATH", "/usr/bin:/bin")
            .env("GIT_EDITOR", "true");
        // As on a runner's host, where the machine's other processes are not the session's.
        command.env("BERTH_SCRATCH", "/nowhere");
        command.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_ATTR_NOSYSTEM", "1");
        let date = format!("@{} +0000", self.clock.replace(self.clock.get() + 60));
        command.env("GIT_AUTHOR_DATE", &date).env("GIT_COMMITTER_DATE", &date);
        let output = command.args(arguments).current_dir(self.folder.path()).output().unwrap();
        assert!(
            output.status.success(),
            "{arguments:?}\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        output
    }

    pub(crate) fn sh(&self, script: &str) -> String {
        String::from_utf8_lossy(&self.output("bash", &["-eo", "pipefail", "-c", script]).stdout)
            .trim_end()
            .into()
    }

    pub(crate) fn turn(&self, script: &str) -> String {
        self.sh(&format!("cd app\n{script}"))
    }

    pub(crate) fn setup(&self, script: &str) {
        self.run(Operation::BeforeScript);
        self.turn(script);
        self.run(Operation::AfterScript);
    }

    /// Runs on the session's branch as the remote has it, and pushes that by force.
    pub(crate) fn reviewer(&self, script: &str) -> String {
        self.sh(&format!(
            "cd app-reviewer; git fetch -q; git checkout -qB work origin/work\n{script}
            git push -qf origin work; git rev-parse HEAD"
        ))
    }

    pub(crate) fn remote(&self, line: &str) -> String {
        self.sh(&format!("git -C app.git -c core.quotePath=off {line}"))
    }

    /// The files that the branch changes, as a pull request would list them.
    pub(crate) fn pushed(&self) -> String {
        self.remote("diff --name-status main...work").replace('\t', " ")
    }

    pub(crate) fn directory(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    pub(crate) fn run(&self, operation: Operation) -> Reports {
        let checkout = |(at, name): (usize, &&str)| Checkout {
            directory: self.directory(name),
            repository: Some(at),
            url: Some(self.directory(&format!("{name}.git"))),
            base: None,
        };
        let request = Request {
            program: vec![HELPER.into(), berth_work::ARGUMENT.into()],
            session: "session_1".into(),
            branch: "work".into(),
            checkouts: self.repositories.iter().enumerate().map(checkout).collect(),
            operation,
        };
        let output =
            self.output(HELPER, &[berth_work::ARGUMENT, &serde_json::to_string(&request).unwrap()]);
        let mut reports = Reports { stdout: output.stdout, ..Reports::default() };
        for line in String::from_utf8(output.stderr).unwrap().lines() {
            match serde_json::from_str(line).unwrap() {
                Report::Notice(text) => reports.notices += &format!("{text}\n"),
                Report::Output(text) => reports.output += &text,
                Report::Problem(problem) => reports.problems.push(problem),
                Report::Pending(pending) => reports.pending.push(pending),
                Report::Delivered(delivered) => reports.delivered.push(delivered),
            }
        }
        reports
    }

    /// What the runner does after a turn with `--pr`.
    pub(crate) fn deliver(&self) -> Reports {
        let mut reports = self.run(Operation::Inspect { again: false });
        for Pending { directory, message, .. } in reports.pending.clone() {
            let more = self.run(Operation::Deliver { directory: directory.clone(), message });
            if !more.delivered.is_empty() {
                self.run(Operation::MarkProposed { directory, url: None });
            }
            reports.notices += &more.notices;
            reports.output += &more.output;
            reports.problems.extend(more.problems);
            reports.delivered.extend(more.delivered);
        }
        reports
    }

    /// The paths in the session's patch, which must apply to a fresh clone, `applied`.
    pub(crate) fn diff(&self) -> String {
        let patch = self.run(Operation::Diff).stdout;
        if patch.is_empty() {
            return String::new();
        }
        std::fs::write(self.folder.path().join("patch"), patch).unwrap();
        self.sh("rm -rf applied; git clone -q --recurse-submodules app.git applied; cd applied
            git apply ../patch; git -c core.quotePath=off apply --numstat ../patch | cut -f3")
    }

    /// The files that teleport would change.
    pub(crate) fn bundle(&self) -> String {
        let bundle = self.run(Operation::Bundle {
            directory: self.directory("app"),
            name: "refs/berth/work".into(),
        });
        std::fs::write(self.folder.path().join("bundle"), bundle.stdout).unwrap();
        self.sh("rm -rf home; git clone -q app.git home; cd home
            git fetch -q ../bundle refs/berth/work
            git -c core.quotePath=off log --format= --name-only main..FETCH_HEAD | sort -u")
    }
}
