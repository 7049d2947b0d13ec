//! The stable code of every API error, failure event and failed command.
//!
//! Users' programs branch on these, so a released code keeps its name and its meaning. The OpenAPI
//! document lists each with its description.

use serde::{Deserialize, Serialize};
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};

use super::ErrorKind;

macro_rules! error_codes {
    ($($(#[doc = $doc:literal])+ $name:ident = $text:literal $(=> $kind:ident)?,)+) => {
        /// Why something failed. A program branches on this, and a person reads the message.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum ErrorCode {
            $($(#[doc = $doc])+ #[serde(rename = $text)] $name,)+
            /// A code from a newer version, or a failure that was stored without one.
            #[default]
            #[serde(rename = "unknown", other)]
            Unknown,
        }

        impl ErrorCode {
            /// Every code.
            pub const ALL: &[Self] = &[$(Self::$name,)+ Self::Unknown];

            /// The code as JSON has it.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$name => $text,)+
                    Self::Unknown => "unknown",
                }
            }

            /// What the code means.
            pub fn description(self) -> &'static str {
                match self {
                    $(Self::$name => concat!($($doc),+).trim_start(),)+
                    Self::Unknown => "A failure that berth 0.1.0 stored. It had no codes.",
                }
            }

            /// The `type`, and so the HTTP status, of an API error with this code. A session's
            /// failure is a conflict for a request that it prevents.
            pub fn kind(self) -> ErrorKind {
                match self {
                    $($(Self::$name => ErrorKind::$kind,)?)+
                    _ => ErrorKind::Conflict,
                }
            }
        }
    };
}

error_codes! {
    // Any request.
    /// A value, flag or request body is not valid.
    InvalidRequest = "invalid_request" => InvalidRequest,
    /// The request has no token, or its token is wrong, expired or revoked.
    Unauthenticated = "unauthenticated" => Authentication,
    /// The caller may not do this.
    Forbidden = "forbidden" => Permission,
    /// There is no such route or resource.
    NotFound = "not_found" => NotFound,
    /// The resource is not in a state that allows this.
    Conflict = "conflict" => Conflict,
    /// A request, file or message is over its size limit.
    TooLarge = "too_large" => TooLarge,
    /// Too many requests. `Retry-After` says when to try again.
    RateLimited = "rate_limited" => RateLimited,
    /// The server's disk is full or nearly so.
    ServerDiskFull = "server_disk_full" => DiskFull,
    /// The server failed. Its log has the cause.
    Internal = "internal_error" => Internal,
    /// The API has no route with this path.
    RouteNotFound = "route_not_found" => NotFound,
    /// The route does not take this HTTP method.
    MethodNotAllowed = "method_not_allowed" => InvalidRequest,
    /// The request's body is not well-formed JSON.
    InvalidJson = "invalid_json" => InvalidRequest,
    /// The server does not answer to the host name in the request.
    UnknownServerName = "unknown_server_name" => Permission,
    /// The record changed after it was read, so nothing was saved. Read it and try again.
    VersionConflict = "version_conflict" => Conflict,

    // Requests about sessions.
    /// The session was archived.
    SessionArchived = "session_archived" => Conflict,
    /// There is no such session, or it is private to another user.
    SessionNotFound = "session_not_found" => NotFound,
    /// The session has failed. Its own `code` says why.
    SessionFailed = "session_failed" => Conflict,
    /// The session is storing its files before it ends.
    SessionStopping = "session_stopping" => Conflict,
    /// The session's state, or its kind, does not allow this request.
    InvalidSessionState = "invalid_session_state" => Conflict,
    /// Too many messages or exports are waiting in the session. Try again when one is done.
    SessionQueueFull = "session_queue_full" => Conflict,
    /// The turn does not exist, or is waiting behind another turn.
    TurnNotCurrent = "turn_not_current" => Conflict,
    /// The message cannot be edited or withdrawn: its turn has started, it was withdrawn, or no
    /// person sent it.
    MessageNotQueued = "message_not_queued" => Conflict,
    /// The agent's prompt has already been answered or withdrawn.
    PromptNotOpen = "prompt_not_open" => Conflict,
    /// The session has no checkpoint for this turn.
    NoCheckpoint = "no_checkpoint" => Conflict,
    /// The session has no such repository, conversation or files to export.
    NothingToExport = "nothing_to_export" => Conflict,
    /// The `Idempotency-Key` was already used for a different request.
    IdempotencyKeyReused = "idempotency_key_reused" => Conflict,
    /// The agent needs a model key, and none is stored.
    ModelKeyMissing = "model_key_missing" => InvalidRequest,
    /// The provider refused the model key, so it was not stored.
    ModelKeyInvalid = "model_key_invalid" => InvalidRequest,
    /// The agent, the provider and the model cannot work together.
    ModelUnsupported = "model_unsupported" => InvalidRequest,
    /// The session's agent cannot do what was asked.
    AgentUnsupported = "agent_unsupported" => InvalidRequest,
    /// The git host did not let the server read the repository.
    RepositoryUnreadable = "repository_unreadable" => InvalidRequest,
    /// The repository can be read, but the pull request cannot.
    PullRequestUnreadable = "pull_request_unreadable" => InvalidRequest,
    /// A session cannot push to this branch or pull request.
    BranchNotAllowed = "branch_not_allowed" => InvalidRequest,
    /// The git host did not open the pull request.
    PullRequestFailed = "pull_request_failed" => InvalidRequest,
    /// The session has no attachment with this digest.
    AttachmentNotFound = "attachment_not_found" => NotFound,
    /// The request names an upload that was never stored, or has expired.
    UploadMissing = "upload_missing" => InvalidRequest,
    /// The upload was cut short, or does not match its digest. Send it again.
    UploadCorrupt = "upload_corrupt" => InvalidRequest,
    /// The session's upload has been deleted, so the session cannot be retried.
    UploadExpired = "upload_expired" => Conflict,
    /// The session already has that repository, or is about to add it.
    RepositoryAttached = "repository_attached" => Conflict,
    /// The server began to shut down during the request.
    ServerStopping = "server_stopping" => Conflict,

    // Streams into a session.
    /// The request is not a WebSocket upgrade, usually because a proxy removed its headers.
    UpgradeRequired = "upgrade_required" => InvalidRequest,
    /// The session has no sandbox at the moment, and this request does not wake it.
    SessionNotRunning = "session_not_running" => Conflict,
    /// The server has no connection to the session's sandbox, and could not get one.
    TunnelUnavailable = "tunnel_unavailable" => Conflict,
    /// The session's runner is too old for this request.
    RunnerTooOld = "runner_too_old" => Conflict,
    /// The session or the user has too many open streams.
    StreamLimitReached = "stream_limit_reached" => RateLimited,
    /// The connection to the session was lost. Opening another may work.
    StreamCut = "stream_cut" => Conflict,
    /// Nothing in the sandbox accepts connections on this port.
    PortNotListening = "port_not_listening" => Conflict,
    /// The file or folder does not exist.
    FileNotFound = "file_not_found" => NotFound,
    /// A file could not be read, listed or written. The message names it.
    CopyFailed = "copy_failed" => Conflict,
    /// There is no such preview, or it is private to another user.
    PreviewNotFound = "preview_not_found" => NotFound,
    /// The server has no domain for previews.
    PreviewsNotSetUp = "previews_not_set_up" => Conflict,
    /// The command is not installed in the session, or is not in its `PATH`.
    CommandNotFound = "command_not_found" => NotFound,
    /// The command is in the session, but cannot be run.
    CommandNotExecutable = "command_not_executable" => InvalidRequest,
    /// The session has no such shell, or the shell has ended.
    ShellNotFound = "shell_not_found" => NotFound,
    /// The session has as many shells as it may.
    ShellLimitReached = "shell_limit_reached" => Conflict,

    // Requests about runners, pools and the queue.
    /// The runner's lease on the session has ended.
    StaleLease = "stale_lease" => StaleLease,
    /// There is no such pool.
    PoolNotFound = "pool_not_found" => NotFound,
    /// The pool has no such secret.
    PoolSecretNotFound = "pool_secret_not_found" => NotFound,
    /// The pool has no such work order.
    OrderNotFound = "order_not_found" => NotFound,
    /// The work order has already registered a runner.
    OrderAlreadyUsed = "order_already_used" => Authentication,
    /// The session is not in the pool's queue.
    SessionNotQueued = "session_not_queued" => NotFound,
    /// The pool's isolation does not support this runner, setting or request.
    UnsupportedIsolation = "unsupported_isolation" => InvalidRequest,
    /// The runner or orchestrator is newer than the server. Upgrade the server first.
    ServerTooOld = "server_too_old" => InvalidRequest,
    /// The layer is not stored, or the session may not read it.
    LayerNotFound = "layer_not_found" => NotFound,

    // Requests about environments, images and credentials.
    /// There is no such environment, or it is private to another user.
    EnvironmentNotFound = "environment_not_found" => NotFound,
    /// The environment is archived.
    EnvironmentArchived = "environment_archived" => Conflict,
    /// A session, routine or pool still uses the environment.
    EnvironmentInUse = "environment_in_use" => Conflict,
    /// A member's private environment exceeds one of the team's ceilings.
    CeilingExceeded = "ceiling_exceeded" => Permission,
    /// There is no such image, or it serves only another pool.
    ImageNotFound = "image_not_found" => NotFound,
    /// No agent has this name.
    UnknownAgent = "unknown_agent" => NotFound,
    /// The environment has no such credential.
    CredentialNotFound = "credential_not_found" => NotFound,
    /// An environment, credential, routine, webhook, pool or user already has this name.
    NameTaken = "name_taken" => Conflict,

    // Connectors.
    /// The user has no connector with this name.
    ConnectorNotFound = "connector_not_found" => NotFound,
    /// The connector's server could not be reached, or did not answer like an MCP server.
    ConnectorFailed = "connector_failed" => Conflict,
    /// The connector's server refused its token, or needs one.
    ConnectorTokenRefused = "connector_token_refused" => Conflict,
    /// The connector's OAuth sign-in could not be begun or finished.
    ConnectorSignInFailed = "connector_sign_in_failed" => Conflict,
    /// The connector's OAuth tokens no longer work, so its owner must sign in again.
    ConnectorSignedOut = "connector_signed_out" => Conflict,
    /// The connector's list of tools does not allow this request.
    ConnectorToolDenied = "connector_tool_denied",

    // Requests about users, tokens and signing in.
    /// Only a user with the role `owner` may do this.
    OwnerRoleRequired = "owner_role_required" => Permission,
    /// The session is shared read-only, and only its owner may do this.
    SessionReadOnly = "session_read_only" => Permission,
    /// There is no such user.
    UserNotFound = "user_not_found" => NotFound,
    /// The user is disabled.
    UserDisabled = "user_disabled" => Conflict,
    /// The other user still has a token, so a new one must replace it.
    UserHasTokens = "user_has_tokens" => Conflict,
    /// The first owner cannot be demoted or disabled, or have their tokens replaced.
    FirstOwnerProtected = "first_owner_protected" => Conflict,
    /// The caller has no such token.
    TokenNotFound = "token_not_found" => NotFound,
    /// The token is at the end of the longest allowed chain of tokens, and can make no more.
    TokenChainTooLong = "token_chain_too_long" => Conflict,
    /// The git host refused the token, so it was not stored.
    GitTokenRefused = "git_token_refused" => InvalidRequest,
    /// There is no such git token, model key, GitHub link or webhook secret to remove.
    ConnectionNotFound = "connection_not_found" => NotFound,

    // Requests about routines, triggers and pull requests.
    /// There is no such routine, or it belongs to another user.
    RoutineNotFound = "routine_not_found" => NotFound,
    /// The routine is paused.
    RoutinePaused = "routine_paused" => InvalidRequest,
    /// The routine's last run has not finished, and its runs may not overlap.
    RunInProgress = "run_in_progress",
    /// The run was cancelled because its session was deleted.
    SessionDeleted = "session_deleted",
    /// The account that caused the event may not trigger the routine.
    SenderNotAllowed = "sender_not_allowed",
    /// There is no such webhook.
    WebhookNotFound = "webhook_not_found" => NotFound,
    /// The webhook's server could not be reached, or did not accept the notification.
    WebhookFailed = "webhook_failed" => Conflict,
    /// A webhook from a git host is not signed with the stored secret.
    InvalidSignature = "invalid_signature" => Authentication,
    /// The session has no repository that it can push to.
    CannotPush = "cannot_push" => Conflict,
    /// The session has no pull request.
    PullRequestNotFound = "pull_request_not_found" => NotFound,
    /// The session's branch has no open pull request.
    PullRequestNotOpen = "pull_request_not_open" => Conflict,
    /// The session's pull request is already open.
    PullRequestExists = "pull_request_exists" => Conflict,
    /// Auto-fix is off for the session.
    AutoFixOff = "auto_fix_off" => NotFound,
    /// No GitHub App is set up for this host.
    GitHubAppNotFound = "github_app_not_found" => NotFound,
    /// Setting up the GitHub App, or linking an account to it, failed at GitHub.
    GitHubAppFailed = "github_app_failed" => Conflict,
    /// GitHub has no such repository or resource, or the repository has moved.
    GitHubNotFound = "github_not_found" => NotFound,
    /// GitHub refused the user's token.
    GitHubForbidden = "github_forbidden" => Permission,
    /// GitHub's rate limit was reached. `Retry-After` says when it ends.
    GitHubRateLimited = "github_rate_limited" => RateLimited,
    /// GitHub could not be reached, or failed. Try again.
    GitHubUnavailable = "github_unavailable" => RateLimited,
    /// This needs a forge's API, and berth uses only git on the repository's host.
    ForgeUnsupported = "forge_unsupported" => InvalidRequest,
    /// GitLab, Gitea or Forgejo has no such repository or resource, or the repository has moved.
    ForgeNotFound = "forge_not_found" => NotFound,
    /// GitLab, Gitea or Forgejo refused the user's token.
    ForgeForbidden = "forge_forbidden" => Permission,
    /// The rate limit of GitLab, Gitea or Forgejo was reached. `Retry-After` says when it ends.
    ForgeRateLimited = "forge_rate_limited" => RateLimited,
    /// GitLab, Gitea or Forgejo could not be reached, or failed. Try again.
    ForgeUnavailable = "forge_unavailable" => RateLimited,

    // Limits.
    /// The session, its owner or its routine has spent its limit on cost.
    CostLimitReached = "cost_limit_reached" => Conflict,
    /// The user or the routine has spent its daily budget, so no turn starts before 00:00 UTC.
    DailyCostLimitReached = "daily_cost_limit_reached" => RateLimited,
    /// The user or the routine has reached its limit on concurrent sessions.
    ConcurrencyLimitReached = "concurrency_limit_reached" => RateLimited,
    /// The routine has reached its limit on runs in an hour.
    RunLimitReached = "run_limit_reached" => RateLimited,
    /// Auto-fix has reached its limit on attempts.
    AttemptLimitReached = "attempt_limit_reached",
    /// The session has run for as long as its limit allows.
    TimeLimitReached = "time_limit_reached" => Conflict,
    /// The session's event log has reached its size limit.
    LogLimitReached = "log_limit_reached" => Conflict,
    /// The agent has too many unanswered prompts.
    PromptLimitReached = "prompt_limit_reached",
    /// A session's stored files, or a user's uploads, would pass `--layer-limit`.
    LayerLimitReached = "layer_limit_reached" => TooLarge,

    // A session that could not start.
    /// No runner took the session within 24 hours.
    QueueTimeout = "queue_timeout",
    /// The session took too long to start.
    StartTimeout = "start_timeout",
    /// The session lost its runner three times while starting.
    RunnerLost = "runner_lost",
    /// The session's pool was deleted.
    PoolDeleted = "pool_deleted",
    /// The session needs a runner with another kind of isolation.
    WrongIsolation = "wrong_isolation",
    /// The image could not be pulled, built or unpacked.
    ImageFailed = "image_failed",
    /// A repository could not be checked out.
    CheckoutFailed = "checkout_failed",
    /// The environment's setup script failed or timed out.
    SetupScriptFailed = "setup_script_failed",
    /// The setup script's result could not be saved as a snapshot.
    SnapshotFailed = "snapshot_failed",
    /// Docker could not be installed, or did not start.
    DockerFailed = "docker_failed",
    /// The repository's `devcontainer.json` is missing, or cannot be used.
    DevcontainerInvalid = "devcontainer_invalid",
    /// The dev container's image could not be pulled or built.
    DevcontainerBuildFailed = "devcontainer_build_failed",
    /// A lifecycle command of the dev container, or the start of its services, failed or timed out.
    DevcontainerCommandFailed = "devcontainer_command_failed",
    /// The environment's start script failed or timed out.
    StartScriptFailed = "start_script_failed",
    /// The session's last checkpoint could not be restored.
    ResumeFailed = "resume_failed",
    /// The agent's program is not installed on the runner.
    AgentNotFound = "agent_not_found",
    /// berth could not install the agent.
    AgentInstallFailed = "agent_install_failed",
    /// The agent, or the operator's wrapper around it, did not start.
    AgentStartFailed = "agent_start_failed",
    /// The runner refuses the repository's agent settings.
    SettingsRefused = "settings_refused",
    /// The sandbox, or the process that supervises it, failed.
    SandboxFailed = "sandbox_failed",
    /// The runner failed for a reason of its own, such as a full disk.
    RunnerFailed = "runner_failed",

    // A turn that failed or was lost.
    /// The turn was interrupted while it ran.
    Interrupted = "interrupted",
    /// The turn was interrupted before it started.
    InterruptedBeforeStart = "interrupted_before_start",
    /// The message was withdrawn before its turn started.
    MessageWithdrawn = "message_withdrawn",
    /// The shell command exited with a status other than 0.
    CommandFailed = "command_failed",
    /// The agent reported an error, or exited during the turn.
    AgentFailed = "agent_failed",
    /// The model API refused the stored key.
    ModelKeyRefused = "model_key_refused",
    /// The sandbox ran out of memory.
    OutOfMemory = "out_of_memory",
    /// The sandbox reached its limit on disk space, files or processes.
    SandboxLimitReached = "sandbox_limit_reached",
    /// The sandbox or its runner stopped during the turn.
    SandboxStopped = "sandbox_stopped",
    /// The turn's work could not be committed and pushed.
    PushFailed = "push_failed",
    /// The session's files could not be stored.
    CheckpointFailed = "checkpoint_failed",
    /// The session's events could not be stored.
    EventsRefused = "events_refused",
    /// A message's attachments could not be put in the session, so the agent did not get it.
    AttachmentFailed = "attachment_failed",
    /// A diff, bundle or conversation could not be read from the session.
    ExportFailed = "export_failed",
    /// The environment's network rules do not allow a connection or request.
    EgressDenied = "egress_denied",

    // Failures of the command line itself.
    /// The command could not connect to the server.
    ServerUnreachable = "server_unreachable",
    /// Something other than a berth server answered, such as a proxy.
    UnexpectedResponse = "unexpected_response",
    /// A command's flags, arguments or environment variables are missing, wrong or in conflict.
    InvalidArguments = "invalid_arguments",
    /// A local file is missing or cannot be read.
    FileUnreadable = "file_unreadable",
    /// A local file has a mistake in it, such as an unknown key in `berth.yaml`.
    InvalidFile = "invalid_file",
    /// The command would overwrite a local file.
    FileExists = "file_exists",
    /// The command has no server to use, or no token for it.
    NotSignedIn = "not_signed_in",
    /// A step in the browser was refused or timed out.
    BrowserFlowFailed = "browser_flow_failed",
    /// The user declined a confirmation, or pressed Ctrl-C to stop waiting.
    Cancelled = "cancelled",
    /// The command needs the user's agreement, and has no terminal to ask on.
    ConfirmationRequired = "confirmation_required",
    /// More than one session matches.
    AmbiguousSession = "ambiguous_session",
    /// The folder is not in a git checkout.
    NotAGitCheckout = "not_a_git_checkout",
    /// git is missing or failed on this machine.
    GitFailed = "git_failed",
    /// The local checkout has uncommitted changes that the command would overwrite.
    UncommittedChanges = "uncommitted_changes",
    /// The session does not work on the local checkout's repository.
    WrongRepository = "wrong_repository",
    /// The session's branch has other commits locally, or is checked out in another work tree.
    BranchConflict = "branch_conflict",
    /// The server on this machine could not start, keep running or stop.
    ServerFailed = "server_failed",
    /// The command cannot run while the data folder's server is running.
    ServerRunning = "server_running",
    /// The command could not listen on an address, usually because the port is in use.
    ListenFailed = "listen_failed",
    /// The systemd service could not be installed or removed.
    ServiceFailed = "service_failed",
    /// `doctor` found a problem that stops sessions from running.
    HostCheckFailed = "host_check_failed",
    /// `berth backup` could not write the backup.
    BackupFailed = "backup_failed",
    /// `berth restore` refused the backup or could not restore it.
    RestoreFailed = "restore_failed",
    /// `berth migrate` could not copy the data.
    MigrationFailed = "migration_failed",
    /// `berth spawn-runner` could not start a runner in Kubernetes or on EC2.
    SpawnFailed = "spawn_failed",
    /// Something else failed on this machine, such as writing a file. The message has the cause.
    LocalError = "local_error",
}

impl std::fmt::Display for ErrorCode {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.as_str())
    }
}

impl utoipa::PartialSchema for ErrorCode {
    fn schema() -> RefOr<Schema> {
        let line = |code: &Self| format!("- `{code}`: {}\n", code.description());
        let list: String = Self::ALL.iter().map(line).collect();
        ObjectBuilder::new()
            .schema_type(Type::String)
            .description(Some(format!("Why something failed. New codes may be added.\n\n{list}")))
            .enum_values(Some(Self::ALL.iter().map(|code| code.as_str())))
            .into()
    }
}

impl utoipa::ToSchema for ErrorCode {}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn codes_are_unique_snake_case_and_survive_json() {
        let mut seen = HashSet::new();
        for code in ErrorCode::ALL {
            let text = code.as_str();
            assert!(text.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_'), "{text}");
            assert!(seen.insert(text), "{text} is used twice");
            assert_eq!(serde_json::to_value(code).unwrap(), text);
            assert_eq!(serde_json::from_value::<ErrorCode>(text.into()).unwrap(), *code);
        }
    }

    #[test]
    fn a_code_from_a_newer_version_is_read_as_unknown() {
        let code: ErrorCode = serde_json::from_str(r#""not_invented_yet""#).unwrap();
        assert_eq!(code, ErrorCode::Unknown);
    }

    #[test]
    fn every_code_in_the_manual_exists() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/errors.md");
        let page = std::fs::read_to_string(path).unwrap();
        let mut named = Vec::new();
        for table in page.split("| Code | Cause | What to do |\n|---|---|---|\n").skip(1) {
            for row in table.lines().take_while(|line| line.starts_with('|')) {
                let first_cell = row.split('|').nth(1).unwrap();
                named.extend(first_cell.split(',').map(|code| code.trim().trim_matches('`')));
            }
        }
        assert!(named.len() > 50, "the page's tables were not found: {named:?}");
        for example in page.split(r#""code": ""#).skip(1) {
            named.push(example.split('"').next().unwrap());
        }
        named.retain(|name| ErrorCode::ALL.iter().all(|code| code.as_str() != *name));
        assert!(named.is_empty(), "docs/errors.md names codes that do not exist: {named:?}");
    }
}
