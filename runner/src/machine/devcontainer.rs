//! Giving a machine its dev container's user and variables, and running the lifecycle commands.
//!
//! `berth-devcontainer` works those out inside the sandbox. A session can change what it wrote
//! there, which affects only that session.

use std::time::Duration;

use berth_devcontainer::{CONTAINER_FILE, Container, Inputs, Operation, Request, STATE_DIR, Task};
use berth_protocol::ErrorCode;
use berth_protocol::variables::{self, Variables};
use berth_sandbox::{Command, DECLARED_PORTS, User};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::Machine;
use super::variables::apply_changes;
use crate::error::{Result, RunnerError};
use crate::script::{Exports, Script, ScriptResult};
use crate::session::Session;
use crate::session::steps::Steps;

/// Has the variables that the user's startup files set when the snapshot was made.
const SHELL_FILE: &str = "shell.json";
/// Exists once `postCreateCommand` has run, and has the variables that it added to those files.
const CREATED_FILE: &str = "created.json";
const MAX_FILE_BYTES: usize = 1 << 20;

/// An editor does not wait for these commands, so many of them are servers that never end.
const START_PATIENCE: Duration = Duration::from_secs(30);
const ATTACH_PATIENCE: Duration = Duration::from_secs(3);

/// How a lifecycle command runs.
#[derive(Clone, Copy)]
struct Manner<'a> {
    user: &'a Option<User>,
    /// After this long, the command is left running. Without it, the command must end.
    patience: Option<Duration>,
    is_service: bool,
}

impl Machine {
    /// Runs `berth-devcontainer`, as root.
    pub(crate) async fn run_devcontainer_helper(
        &self,
        title: &str,
        operation: Operation,
        session: &Session<'_>,
        steps: &Steps<'_>,
    ) -> Result<ScriptResult> {
        let environment = &session.plan.environment;
        let request = Request {
            checkouts: self.paths.directories.clone(),
            path: environment.devcontainer.clone().unwrap_or_default(),
            has_docker: environment.docker,
            operation,
        };
        let mut command = self.command(berth_sandbox::sandbox_argv(berth_devcontainer::ARGUMENT)?);
        command.argv.push(serde_json::json!(request).to_string());
        command.directory = "/".into();
        let script = Script { directives: true, ..session.script(title, "", "") };
        script.follow(command, self, steps).await
    }

    /// Takes on the dev container's user and variables, if the machine has one.
    pub(crate) async fn load_devcontainer(&mut self, session: &Session<'_>) {
        if !session.plan.uses_devcontainer() {
            return;
        }
        let json = self.guest().read(CONTAINER_FILE, MAX_FILE_BYTES).await.unwrap_or_default();
        let Ok(container) = serde_json::from_slice::<Container>(&json) else { return };
        // The environment's variables win, and may extend the container's.
        let own = &session.plan.environment.variables;
        self.variables.retain(|name, _| !own.contains_key(name));
        for (name, value) in container.variables.iter().filter(|it| is_usable(it.0, it.1)) {
            // `"GH_TOKEN": "${localEnv:GH_TOKEN}"` must not take away berth's placeholder.
            if !value.is_empty() || !self.variables.contains_key(name) {
                self.variables.insert(name.clone(), value.clone());
            }
        }
        self.variables.extend(variables::expand(own, &self.variables));
        let from_shell = self.read_state(SHELL_FILE).await.unwrap_or_default();
        self.variables.extend(from_shell);
        if let Some(user) = &container.remote_user {
            self.set_variable(berth_work::AGENT_UID_VARIABLE, &user.uid.to_string());
        }
        self.user = container.remote_user.clone();
        self.devcontainer = Some(container);
    }

    /// Whether the checkout's latest commit still has the snapshot's dev container.
    pub(crate) async fn is_devcontainer_current(
        &self,
        session: &Session<'_>,
        steps: &Steps<'_>,
    ) -> Result<bool> {
        let Some(container) = &self.devcontainer else {
            return Ok(!session.plan.uses_devcontainer());
        };
        let check = Operation::Check { inputs: container.inputs.clone() };
        let title = "the check of the dev container";
        Ok(self.run_devcontainer_helper(title, check, session, steps).await?.status == 0)
    }

    /// Fits a dev container's image to the checkout.
    pub(crate) async fn configure_devcontainer(
        &mut self,
        inputs: Inputs,
        session: &Session<'_>,
        steps: &Steps<'_>,
    ) -> Result<()> {
        let (title, configure) = ("setting up the dev container", Operation::Configure { inputs });
        self.run_devcontainer_helper(title, configure, session, steps).await?.or_invalid()?;
        self.load_devcontainer(session).await;
        self.devcontainer.as_ref().map(drop).ok_or_else(|| {
            RunnerError::new("the dev container's settings are over the limit of 1 MiB")
                .with_code(ErrorCode::DevcontainerInvalid)
        })
    }

    /// Runs the lifecycle commands whose result is part of the snapshot.
    pub(crate) async fn create_devcontainer(
        &mut self,
        session: &Session<'_>,
        steps: &Steps<'_>,
    ) -> Result<()> {
        let Some(container) = self.devcontainer.clone() else { return Ok(()) };
        let mut from_shell = self.probe_shell(&container, session).await;
        self.variables.extend(from_shell.clone());
        self.start_container(&container, session, steps).await?;
        let tasks = [&container.on_create[..], &container.update_content[..]].concat();
        if !tasks.is_empty() {
            let manner = Manner { user: &container.remote_user, patience: None, is_service: false };
            self.run_tasks(&container, &tasks, manner, session, steps).await?;
            from_shell.extend(self.probe_shell(&container, session).await);
            self.variables.extend(from_shell.clone());
        }
        self.write_state(SHELL_FILE, &from_shell).await
    }

    /// Runs what a dev container runs at each start, and at a session's first.
    pub(crate) async fn start_devcontainer(
        &self,
        session: &Session<'_>,
        steps: &Steps<'_>,
    ) -> Result<()> {
        let Some(container) = &self.devcontainer else { return Ok(()) };
        let ports = serde_json::json!(container.ports).to_string();
        self.guest().append(DECLARED_PORTS, ports.into()).await?;
        let created = self.read_state(CREATED_FILE).await;
        self.overrides().extend(created.clone().unwrap_or_default());
        self.start_container(container, session, steps).await?;

        let manner = Manner { user: &container.remote_user, patience: None, is_service: false };
        if created.is_none() {
            let start = format!("{}/.git/berth-start", self.working_directory());
            let is_same =
                self.guest().read(&start, 100).await?.trim_ascii() == container.commit.as_bytes();
            let update = if is_same { &[][..] } else { &container.update_content[..] };
            let tasks = [update, &container.post_create[..]].concat();
            let mut from_shell = Variables::new();
            if !tasks.is_empty() {
                self.run_if_able(container, &tasks, manner, session, steps).await?;
                from_shell = self.probe_shell(container, session).await;
            }
            self.write_state(CREATED_FILE, &from_shell).await?;
            self.overrides().extend(from_shell);
            for notice in container.notices.iter().take(4) {
                session.reporter.notice(format!("{notice:.4000}")).await;
            }
        }
        let patience = (!container.waits_for_post_start).then_some(START_PATIENCE);
        let manner = Manner { patience, is_service: true, ..manner };
        self.run_if_able(container, &container.post_start, manner, session, steps).await?;
        // It often needs an editor.
        let manner = Manner { patience: Some(ATTACH_PATIENCE), ..manner };
        let attached = self.run_tasks(container, &container.post_attach, manner, session, steps);
        warn(attached.await, session).await;
        Ok(())
    }

    /// What the agent is told. It has nothing from the repository, whose text is not berth's.
    pub(crate) fn describe_devcontainer(&self) -> Option<String> {
        self.devcontainer.as_ref().map(|_| {
            "This machine is the repository's dev container, and its lifecycle commands have been \
             run. A change to devcontainer.json does not affect it."
                .into()
        })
    }

    /// Whether [`Self::start_devcontainer`] may write in the checkouts.
    pub(crate) fn has_devcontainer_commands(&self) -> bool {
        self.devcontainer.as_ref().is_some_and(|it| {
            let hooks = [&it.update_content, &it.post_create, &it.post_start, &it.post_attach];
            it.has_services || it.entrypoint.is_some() || hooks.iter().any(|it| !it.is_empty())
        })
    }

    /// Does what starting the container would: its Compose services, and its entry points.
    async fn start_container(
        &self,
        container: &Container,
        session: &Session<'_>,
        steps: &Steps<'_>,
    ) -> Result<()> {
        if container.has_services {
            steps.progress(None, "Starting the Compose services").await;
            let (title, start) = ("the start of the Compose services", Operation::StartServices);
            let started = self.run_devcontainer_helper(title, start, session, steps).await;
            started.and_then(ScriptResult::success).map_err(|error| failure(error, container))?;
        }
        if let Some(task) = &container.entrypoint {
            let patience = Some(START_PATIENCE);
            let manner = Manner { user: &container.container_user, patience, is_service: true };
            let tasks = [vec![task.clone()]];
            warn(self.run_tasks(container, &tasks, manner, session, steps).await, session).await;
        }
        Ok(())
    }

    /// As [`Self::run_tasks`]. A command such as a firewall's can never work without the privileges
    /// that berth refuses, so where those are asked for, a failure is only a warning.
    async fn run_if_able(
        &self,
        container: &Container,
        lists: &[Vec<Task>],
        manner: Manner<'_>,
        session: &Session<'_>,
        steps: &Steps<'_>,
    ) -> Result<()> {
        let outcome = self.run_tasks(container, lists, manner, session, steps).await;
        if !container.lacks_privileges {
            return outcome;
        }
        warn(outcome, session).await;
        Ok(())
    }

    /// Runs the lists in order, and each list's tasks side by side. It stops after a failed list.
    async fn run_tasks(
        &self,
        container: &Container,
        lists: &[Vec<Task>],
        manner: Manner<'_>,
        session: &Session<'_>,
        steps: &Steps<'_>,
    ) -> Result<()> {
        for tasks in lists {
            let running =
                tasks.iter().map(|it| self.run_task(container, it, manner, session, steps));
            let outcome: Result<()> = join_all(running).await.into_iter().collect();
            outcome.map_err(|error| failure(error, container))?;
        }
        Ok(())
    }

    async fn run_task(
        &self,
        container: &Container,
        Task { title, argv }: &Task,
        Manner { user, patience, is_service }: Manner<'_>,
        session: &Session<'_>,
        steps: &Steps<'_>,
    ) -> Result<()> {
        let title = format!("{title:.200}");
        steps.progress(None, format!("Running {title}")).await;
        let mut command = Command {
            user: user.clone(),
            group: self.settings.service_group.filter(|_| is_service),
            directory: container.directory.clone(),
            ..self.command(argv)
        };
        // The directory is usually a symlink, which a shell shows only if it is told.
        command.variables.insert("PWD".into(), container.directory.clone());
        let running = session.script(&title, "", "").follow(command, self, steps);
        match timeout(patience.unwrap_or(Duration::MAX), running).await {
            Ok(result) => result?.success().map(drop),
            Err(_) => {
                session.reporter.notice(format!("Left running in the background: {title}.")).await;
                Ok(())
            }
        }
    }

    /// The variables that the user's startup files set or change.
    async fn probe_shell(&self, container: &Container, session: &Session<'_>) -> Variables {
        if !container.probes_shell {
            return Variables::new();
        }
        let before = self.command([""; 0]).variables;
        let after = self.source_startup_files().await;
        let exports = Exports { before, after: after.as_ref().cloned().unwrap_or_default() };
        warn(after.map(drop), session).await;
        let mut all = exports.before.clone();
        apply_changes(&exports, &mut all);
        let is_chosen = |name: &String| {
            container.remote_names.contains(name)
                || (name != "PATH" && session.plan.environment.variables.contains_key(name))
        };
        all.retain(|name, value| {
            exports.before.get(name) != Some(value) && is_usable(name, value) && !is_chosen(name)
        });
        all
    }

    /// `None` if the file is missing. One that a turn has damaged has no variables.
    async fn read_state(&self, name: &str) -> Option<Variables> {
        let json = self.guest().read(&format!("{STATE_DIR}/{name}"), MAX_FILE_BYTES).await.ok()?;
        let mut variables: Variables = serde_json::from_slice(&json).unwrap_or_default();
        variables.retain(|name, value| is_usable(name, value));
        (!json.is_empty()).then_some(variables)
    }

    async fn write_state(&self, name: &str, variables: &Variables) -> Result<()> {
        let json = serde_json::json!(variables).to_string();
        Ok(self.guest().append(&format!("{STATE_DIR}/{name}"), json.into()).await?)
    }
}

/// Whether a program can start with the variable, and it leaves berth's and the agent's own alone.
fn is_usable(name: &str, value: &str) -> bool {
    let reserved = ["BERTH_ENV", "CLAUDE_CODE_REMOTE", "CLAUDE_CONFIG_DIR", "ANTHROPIC_"];
    !name.is_empty()
        && !name.contains(['=', '\0'])
        && !value.contains('\0')
        && !reserved.iter().any(|prefix| name.starts_with(prefix))
}

/// A setting that berth refused may be the cause, so the notices are part of the error.
fn failure(error: RunnerError, container: &Container) -> RunnerError {
    let message = format!("{error}\n{:.8000}", container.notices.join("\n"));
    RunnerError::new(message.trim_end()).with_code(ErrorCode::DevcontainerCommandFailed)
}

async fn warn(outcome: Result<()>, session: &Session<'_>) {
    if let Err(error) = outcome {
        session.reporter.notice(format!("Warning: {error}")).await;
    }
}
