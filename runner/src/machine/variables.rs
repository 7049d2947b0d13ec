//! Passing on the variables that setup and start scripts set. Each back end chooses those that a
//! machine starts with, and `Machine::new` adds those that every machine has.
//!
//! The setup script's are computed once, when it ends, and stored in the snapshot. Only what
//! changed is stored, so a later session keeps its own id and tokens.

use std::time::Duration;

use berth_protocol::agent_kind::Driver;
use berth_protocol::limits;
use berth_protocol::variables::{self, Variables};
use berth_sandbox::Output;

use super::Machine;
use crate::error::{Result, RunnerError};
use crate::script::{Exports, UserScript};
use crate::session::Session;
use crate::session::steps::Steps;

const STARTUP_FILES: &str = include_str!("../scripts/startup-files.sh");
const STARTUP_FILES_TIMEOUT: Duration = Duration::from_secs(30);

/// The most that the guest reads of a file.
const MAX_FILE_BYTES: usize = 1 << 20;

/// These describe one shell, its user, or a process that ends with setup.
const SHELL_VARIABLES: &str = "_ BASHOPTS COLUMNS DBUS_SESSION_BUS_ADDRESS GPG_TTY HISTFILE HOME \
                               LINES LOGNAME OLDPWD PROMPT_COMMAND PS1 PS2 PS4 PWD SHELLOPTS \
                               SHLVL TERM USER";
const RESERVED_PREFIXES: [&str; 4] =
    ["__berth_", "BERTH_ENV", "CLAUDE_CODE_REMOTE", "CLAUDE_CODE_SESSION_"];

impl Machine {
    /// Runs the setup script, stops its services, and stores the variables that it leaves.
    pub(crate) async fn run_setup_script(
        &self,
        text: &str,
        session: &Session<'_>,
        steps: &Steps<'_>,
    ) -> Result<()> {
        let (etc_before, startup_before) =
            (self.read_etc_environment().await?, self.source_startup_files().await?);
        let exported = UserScript::Setup.run(text, session, self, steps).await?;
        let etc = Exports { before: etc_before, after: self.read_etc_environment().await? };
        let startup = match self.source_startup_files().await {
            Ok(after) => Exports { before: startup_before, after },
            Err(error) => {
                return Err(RunnerError::new(format!("the setup script ended, and then {error}")));
            }
        };
        self.stop_services(session).await;

        // The script's own come last, so the virtualenv that it activated wins over a version
        // manager in ~/.bashrc.
        let mut all = self.variables.clone();
        [etc, startup, exported].iter().for_each(|exports| apply_changes(exports, &mut all));
        all.retain(|name, value| {
            self.variables.get(name) != Some(value) && !ends_with_setup(name, value)
        });
        variables::validate(&all)
            .map_err(|error| RunnerError::new(format!("the setup script set too much: {error}")))?;
        let mut store = self.command(["true"]);
        store.files.push((self.setup_variables_file(), serde_json::json!(all).to_string().into()));
        self.spawn(store).next().await?;
        self.overrides().extend(all);
        self.read_exports(&Variables::new(), &Variables::new()).await.map(drop)
    }

    /// Reads what [`Self::run_setup_script`] stored. A file that a turn has damaged must not keep
    /// the session from resuming.
    pub(crate) async fn load_setup_variables(&self, session: &Session<'_>) -> Variables {
        let path = self.setup_variables_file();
        let parse = |json: &[u8]| {
            if json.is_empty() { Some(Variables::new()) } else { serde_json::from_slice(json).ok() }
        };
        let stored =
            self.guest().read(&path, MAX_FILE_BYTES).await.ok().and_then(|json| parse(&json));
        let stored = stored.filter(|stored| variables::validate(stored).is_ok());
        if stored.is_none() {
            session
                .reporter
                .notice(format!("Cannot read {path}, so setup's variables are not set."))
                .await;
        }
        stored.unwrap_or_default()
    }

    /// Runs the start script, if there is one. Later commands get what it exported, and all of
    /// `$BERTH_ENV`.
    pub(crate) async fn run_start_script(
        &self,
        session: &Session<'_>,
        steps: &Steps<'_>,
    ) -> Result<()> {
        let earlier = self.read_exports(&Variables::new(), &Variables::new()).await?;
        let Some(text) = &session.plan.environment.start_script else { return Ok(()) };
        let exported = UserScript::Start.run(text, session, self, steps).await?;
        let mut all = exported.before.clone();
        apply_changes(&exported, &mut all);
        // A project's .env often has a model key of its own, which must not replace Claude Code's
        // route to the model.
        let is_reserved = |name: &str| match session.plan.agent.driver() {
            Driver::Claude => name.starts_with("ANTHROPIC_") || name == "CLAUDE_CONFIG_DIR",
            // That driver sets its variables last.
            Driver::Acp | Driver::Shell => false,
        };
        all.retain(|name, value| exported.before.get(name) != Some(value) && !is_reserved(name));
        self.overrides().extend(all);
        self.read_exports(&earlier, &exported.before).await.map(drop)
    }

    /// Sets the variables in `$BERTH_ENV` that differ from an `earlier` reading, and returns this
    /// reading.
    ///
    /// `inherited` has what a wrapper set, which only a command behind it can see.
    async fn read_exports(&self, earlier: &Variables, inherited: &Variables) -> Result<Variables> {
        let text = self.guest().read(&self.paths.exports, limits::MAX_VARIABLES_BYTES + 1).await?;
        let read = limits::check_size("the file", text.len(), limits::MAX_VARIABLES_BYTES)
            .and_then(|()| variables::parse(&String::from_utf8_lossy(&text)));
        let read = read.map_err(|error| {
            RunnerError::new(format!("$BERTH_ENV is not a variables file: {error}"))
        })?;
        let mut overrides = self.overrides();
        let current: Variables = self
            .variables
            .iter()
            .chain(inherited)
            .chain(&*overrides)
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        for (name, value) in variables::expand(&read, &current) {
            if earlier.get(&name) != read.get(&name) {
                let value = match current.get(&name).filter(|_| name == "PATH") {
                    Some(path) => merge_paths(path, &value, path),
                    None => value,
                };
                overrides.insert(name, value);
            }
        }
        Ok(read)
    }

    fn setup_variables_file(&self) -> String {
        format!("{}.json", self.paths.exports)
    }

    /// Reads a file of `NAME=value` entries that each end with a NUL. One that is not UTF-8 is left
    /// out.
    pub(crate) async fn read_variable_dump(&self, path: &str) -> Result<Variables> {
        let dump = self.guest().read(path, MAX_FILE_BYTES).await?;
        limits::check_size("the list of variables", dump.len(), MAX_FILE_BYTES - 1)?;
        let entries = dump
            .split(|byte| *byte == 0)
            .filter_map(|entry| str::from_utf8(entry).ok()?.split_once('='));
        Ok(entries.map(|(name, value)| (name.into(), value.into())).collect())
    }

    /// Like PAM, this skips a line that it cannot parse.
    async fn read_etc_environment(&self) -> Result<Variables> {
        let text = self.guest().read("/etc/environment", limits::MAX_VARIABLES_BYTES).await?;
        let mut all = self.variables.clone();
        for line in
            String::from_utf8_lossy(&text).lines().filter_map(|line| variables::parse(line).ok())
        {
            all.extend(variables::expand(&line, &all));
        }
        Ok(all)
    }

    /// The variables of a shell that has read `/etc/profile`, `~/.bashrc` and the like.
    pub(super) async fn source_startup_files(&self) -> Result<Variables> {
        let path = format!("{}/startup-variables", self.paths.scratch);
        let argv = ["bash", "--noprofile", "--norc", "-i", "-c", STARTUP_FILES, "bash", &path];
        let mut process = self.spawn(self.user_command(argv));
        let wait = async {
            while !matches!(process.next().await?, Output::Exited(_)) {}
            Result::<_>::Ok(())
        };
        if tokio::time::timeout(STARTUP_FILES_TIMEOUT, wait).await.is_err() {
            let waiting = self.guest().foreground(&process);
            drop(process);
            return Err(RunnerError::new(format!(
                "a shell could not finish reading /etc/profile and ~/.bashrc. Remove `{}` from \
                 its startup files",
                waiting.await?
            )));
        }
        self.read_variable_dump(&path).await
    }
}

/// Repeats on `current` what changed from `before` to `after`. A variable that was unset stays as
/// it is.
pub(super) fn apply_changes(Exports { before, after }: &Exports, current: &mut Variables) {
    for (name, value) in after {
        let is_excluded = SHELL_VARIABLES.split_whitespace().any(|excluded| excluded == name)
            || RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        if is_excluded || before.get(name) == Some(value) {
            continue;
        }
        let old = before.get(name).map_or("", String::as_str);
        let merged = match current.get(name) {
            // A broken PATH would keep berth from starting bash or git, so it never loses an entry.
            Some(now) if name == "PATH" || (name.ends_with("PATH") && now != old) => {
                merge_paths(old, value, now)
            }
            _ => value.clone(),
        };
        current.insert(name.clone(), merged);
    }
}

fn ends_with_setup(name: &str, value: &str) -> bool {
    matches!(name, "SSH_AGENT_PID" | "SSH_AUTH_SOCK")
        || (name == "TMPDIR" && value.starts_with("/tmp/"))
}

/// Adds to the search path `current` what `after` added to `before`, in the same places.
fn merge_paths(before: &str, after: &str, current: &str) -> String {
    let [before, after, mut merged] = [before, after, current]
        .map(|path| path.split(':').filter(|entry| !entry.is_empty()).collect::<Vec<_>>());
    match (0..after.len()).find(|at| !before.is_empty() && after[*at..].starts_with(&before)) {
        Some(at) => merged = [&after[..at], &merged, &after[at + before.len()..]].concat(),
        None => {
            let mut next = 0;
            for entry in after {
                if !before.contains(&entry) {
                    merged.insert(next, entry);
                    next += 1;
                } else if let Some(at) = merged.iter().position(|other| *other == entry) {
                    next = next.max(at + 1);
                }
            }
        }
    }
    variables::join_path(merged)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn search_paths_keep_every_addition_in_its_place() {
        for (before, after, current, merged) in [
            ("a:b", "x:a:b:y", "p:a:b", "x:p:a:b:y"),
            ("a:b", "b:a:b", "a:b", "b:a"),
            ("a:b", "x:x:a:b", "x:a:b", "x:a:b"),
            ("venv:node18:a", "venv:node22:a", "venv:node18:a", "venv:node22:node18:a"),
            ("own:a:b", "x:a:b:y", "own:a:b", "x:own:a:b:y"),
            ("a:b", "x", "a:b", "x:a:b"),
            ("", "x:", "p", "x:p"),
        ] {
            assert_eq!(merge_paths(before, after, current), merged, "{before} to {after}");
        }
    }

    #[test]
    fn only_what_a_script_changed_is_passed_on() {
        let parse = |text: &str| variables::parse(&text.replace(' ', "\n")).unwrap();
        let before = parse("CLAUDE_CODE_REMOTE_SESSION_ID=1 PWD=/a SAME=old GONE=1 CHANGED=1");
        let after =
            parse("CLAUDE_CODE_REMOTE_SESSION_ID=2 PWD=/b SAME=old CHANGED=2 NEW=1 HOME=/tmp");
        let mut current = parse("SAME=newer GONE=1 CHANGED=1");
        apply_changes(&Exports { before, after }, &mut current);
        assert_eq!(current, parse("SAME=newer GONE=1 CHANGED=2 NEW=1"));
    }
}
