//! `berth pool`.

use anyhow::{Result, ensure};
use berth_protocol::pool::{
    Isolation, NewPool, Pool, PoolDetail, PoolRunner, PoolWithSecret, QueuedSession, SpawnState,
};
use berth_protocol::{SecretId, SessionId, SessionRef};
use serde_json::json;

use crate::Context;
use crate::output::{self, age, excerpt, fields, list, table};
use crate::session_ref::resolve_all;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Create a pool and an environment of the same name, and print its secret once
    Create {
        /// Its name
        name: String,
        /// process, container, microvm or sidecar. It cannot be changed
        #[arg(long, default_value_t = Isolation::Process)]
        isolation: Isolation,
    },
    /// List the pools
    List,
    /// Show a pool's secrets, runners and queue
    Show(One),
    /// Delete a pool. Its runners exit, and its sessions cannot be resumed
    Delete(One),
    /// Add a secret, and print it once. Earlier ones work until they are revoked
    Rotate(One),
    /// Revoke a secret. The runners and orchestrators that use it exit
    Revoke {
        #[command(flatten)]
        one: One,
        /// The secret's id, from `berth pool show`
        secret: SecretId,
    },
    /// Order runners again for sessions whose spawn-runner hook has failed
    Retry {
        #[command(flatten)]
        one: One,
        /// The sessions [default: all that are circuit-broken or backing off]
        #[arg(value_name = "SESSION")]
        sessions: Vec<SessionRef>,
    },
    /// Print the public key that verifies commits made with --configure-git
    CommitKey,
    /// Sign session tokens with a new key from now on
    RotateTokenKey,
}

#[derive(clap::Args)]
pub(crate) struct One {
    /// The pool's name or id
    pool: String,
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let (client, format) = (&context.client().await?, context.format);
        let secret = |made: &PoolWithSecret| {
            let Pool { name, pool_id, .. } = &made.pool;
            output::note(format_args!(
                "The secret {} of the pool {name} ({pool_id}) is shown only now:",
                made.secret_id
            ));
            made.pool_secret.expose().to_owned()
        };
        match self {
            Self::Create { name, isolation } => format.print(
                &client.create_pool(&NewPool { name, isolation: Some(isolation) }).await?,
                secret,
            ),
            Self::Rotate(one) => format.print(&client.add_pool_secret(&one.pool).await?, secret),
            Self::List => format.print(&client.pools().await?, |pools| {
                let row = |pool: &Pool| {
                    [pool.name.clone(), pool.pool_id.to_string(), pool.isolation.to_string()]
                };
                table(["NAME", "ID", "ISOLATION"], pools.iter().map(row), "")
            }),
            Self::Show(one) => format.print(&client.pool(&one.pool).await?, describe),
            Self::Delete(One { pool }) => {
                client.delete_pool(&pool).await?;
                format.print(&json!({"pool": pool, "deleted": true}), |_| {
                    format!("The pool {pool} is deleted.")
                })
            }
            Self::Revoke { one, secret } => {
                client.revoke_pool_secret(&one.pool, &secret).await?;
                format.print(&json!({"secret_id": secret, "revoked": true}), |_| {
                    format!("{secret} is revoked.")
                })
            }
            Self::Retry { one, sessions } => {
                let mut sessions = resolve_all(client, &sessions).await?;
                if sessions.is_empty() {
                    let queue = client.pool(&one.pool).await?.queue.into_iter();
                    let failed = queue.filter(|queued| {
                        matches!(queued.spawn, SpawnState::CircuitBroken | SpawnState::BackingOff)
                    });
                    sessions.extend(failed.map(|queued| queued.session_id));
                }
                ensure!(!sessions.is_empty(), "no session of the pool is waiting after a failure");
                for id in &sessions {
                    client.retry_spawn(&one.pool, id).await?;
                }
                format.print(&json!({"retried": sessions}), |_| {
                    format!("A runner can be ordered again for {}.", list(&sessions, ", "))
                })
            }
            Self::CommitKey => {
                format.print(&client.commit_key().await?, |key| key.public_key.clone())
            }
            Self::RotateTokenKey => {
                client.rotate_token_key().await?;
                format.print(&json!({"rotated": true}), |_| {
                    "New tokens have a new key. The old one stays in the set for nine hours.".into()
                })
            }
        }
    }
}

fn describe(PoolDetail { pool, secrets, runners, queue }: &PoolDetail) -> String {
    let secrets = secrets.iter().map(|one| {
        let maker =
            one.made_by.as_ref().map(|user| format!(", made by {user}")).unwrap_or_default();
        format!("{}, until {}{maker}", one.secret_id, one.expires_at.strftime("%F"))
    });
    let own = fields([
        ("Name", pool.name.clone()),
        ("Id", pool.pool_id.to_string()),
        ("Isolation", pool.isolation.to_string()),
        ("Secrets", list(secrets, "\n")),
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
    let queued = |one: &QueuedSession| {
        let error = excerpt(&one.error.as_deref().unwrap_or_default().replace('\n', " "), 200);
        [
            one.session_id.to_string(),
            age(one.queued_at),
            one.spawn.to_string(),
            one.attempts.to_string(),
            error,
        ]
    };
    [
        own,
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
