//! `berth pool`.

use anyhow::Result;
use berth_protocol::pool::{
    Isolation, NewPool, Pool, PoolDetail, PoolRunner, PoolWithSecret, QueuedSession, SpawnState,
};
use berth_protocol::{SecretId, SessionId, SessionRef};
use serde_json::json;

use crate::Context;
use crate::output::{self, age, excerpt, fields, join, table};
use crate::session_ref::resolve_all;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Create a pool and an environment with the same name, and print the pool's secret once
    Create {
        /// A name for the pool
        name: String,
        /// How sessions are isolated: process, container, microvm or sidecar. This cannot be
        /// changed later
        #[arg(long, default_value_t = Isolation::Process)]
        isolation: Isolation,
    },
    /// List the pools
    List,
    /// Show a pool's secrets, runners and queue
    Show(PoolArg),
    /// Delete a pool. Its runners exit, and its sessions cannot be resumed
    Delete(PoolArg),
    /// Add a secret to a pool, and print it once. Older secrets work until you revoke them
    Rotate(PoolArg),
    /// Revoke a pool's secret. The runners and orchestrators that use it exit
    Revoke {
        #[command(flatten)]
        arg: PoolArg,
        /// The secret's id, from `berth pool show`
        secret: SecretId,
    },
    /// Try again to start runners for sessions whose spawn-runner hook failed
    Retry {
        #[command(flatten)]
        arg: PoolArg,
        /// The sessions to retry [default: all in the state circuit_broken or backing_off]
        #[arg(value_name = "SESSION")]
        sessions: Vec<SessionRef>,
    },
    /// Print the public key that verifies commits made with --configure-git
    CommitKey,
    /// Create a new key for signing session tokens
    RotateTokenKey,
}

#[derive(clap::Args)]
pub(crate) struct PoolArg {
    /// The pool's name or id
    pool: String,
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let (client, format) = (&context.client().await?, context.format);
        let secret = |created: &PoolWithSecret| {
            let Pool { name, pool_id, .. } = &created.pool;
            output::note(format_args!(
                "This is the secret {} of the pool {name} ({pool_id}). It is not shown again:",
                created.secret_id
            ));
            created.pool_secret.expose().to_owned()
        };
        match self {
            Self::Create { name, isolation } => format.print(
                &client.create_pool(&NewPool { name, isolation: Some(isolation) }).await?,
                secret,
            ),
            Self::Rotate(arg) => format.print(&client.add_pool_secret(&arg.pool).await?, secret),
            Self::List => format.print(&client.pools().await?, |pools| {
                let row = |pool: &Pool| {
                    [pool.name.clone(), pool.pool_id.to_string(), pool.isolation.to_string()]
                };
                table(["NAME", "ID", "ISOLATION"], pools.iter().map(row), "")
            }),
            Self::Show(arg) => format.print(&client.pool(&arg.pool).await?, describe),
            Self::Delete(PoolArg { pool }) => {
                client.delete_pool(&pool).await?;
                format.print(&json!({"pool": pool, "deleted": true}), |_| {
                    format!("The pool {pool} is deleted.")
                })
            }
            Self::Revoke { arg, secret } => {
                client.revoke_pool_secret(&arg.pool, &secret).await?;
                format.print(&json!({"secret_id": secret, "revoked": true}), |_| {
                    format!("{secret} is revoked.")
                })
            }
            Self::Retry { arg, sessions } => {
                let mut sessions = resolve_all(client, &sessions).await?;
                if sessions.is_empty() {
                    let queue = client.pool(&arg.pool).await?.queue.into_iter();
                    let failed = queue.filter(|queued| {
                        matches!(queued.spawn, SpawnState::CircuitBroken | SpawnState::BackingOff)
                    });
                    sessions.extend(failed.map(|queued| queued.session_id));
                }
                require!(
                    !sessions.is_empty(),
                    Conflict,
                    "there is nothing to retry: no session in the pool {} is waiting after a \
                     failure to start a runner",
                    arg.pool
                );
                for id in &sessions {
                    client.retry_spawn(&arg.pool, id).await?;
                }
                format.print(&json!({"retried": sessions}), |_| {
                    format!("berth will try again to start a runner for {}.", join(&sessions, ", "))
                })
            }
            Self::CommitKey => {
                format.print(&client.commit_key().await?, |key| key.public_key.clone())
            }
            Self::RotateTokenKey => {
                client.rotate_token_key().await?;
                format.print(&json!({"rotated": true}), |_| {
                    "New tokens are signed with a new key. The old key stays in the public key set \
                     for nine hours."
                        .into()
                })
            }
        }
    }
}

fn describe(PoolDetail { pool, secrets, runners, queue }: &PoolDetail) -> String {
    let secrets = secrets.iter().map(|secret| {
        let creator =
            secret.made_by.as_ref().map(|user| format!(", created by {user}")).unwrap_or_default();
        format!("{}, expires {}{creator}", secret.secret_id, secret.expires_at.strftime("%F"))
    });
    let summary = fields([
        ("Name", pool.name.clone()),
        ("Id", pool.pool_id.to_string()),
        ("Isolation", pool.isolation.to_string()),
        ("Secrets", join(secrets, "\n")),
    ]);
    let runner = |runner: &PoolRunner| {
        let only = runner
            .session_id
            .as_ref()
            .map(SessionId::to_string)
            .or(runner.locked_account.as_ref().map(ToString::to_string));
        let load = if runner.capacity == 0 {
            "draining".into()
        } else {
            format!("of {}", runner.capacity)
        };
        [
            runner.runner_id.clone(),
            excerpt(&runner.label, 40),
            format!("{} {load}", runner.active_sessions),
            only.unwrap_or_default(),
        ]
    };
    let queued = |session: &QueuedSession| {
        let error = excerpt(session.error.as_deref().unwrap_or_default(), 200);
        [
            session.session_id.to_string(),
            age(session.queued_at),
            session.spawn.to_string(),
            session.attempts.to_string(),
            error,
        ]
    };
    [
        summary,
        table(
            ["RUNNER", "LABEL", "SESSIONS", "ONLY FOR"],
            runners.iter().map(runner),
            "No runner is connected. Start one with: berth self-hosted-runner",
        ),
        table(
            ["QUEUED", "SINCE", "RUNNER", "ORDERS", "ERROR"],
            queue.iter().map(queued),
            "No session is queued.",
        ),
    ]
    .map(|part| part.trim_end().to_owned())
    .join("\n\n")
}
