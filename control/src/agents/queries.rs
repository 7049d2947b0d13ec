//! What owners have chosen for each agent, and the stored copies.

use berth_protocol::agent::{
    AgentGrant, AgentOutcome, AgentQuery, AgentState, Architecture, CustomAgent, InstalledAgent,
};
use berth_protocol::environment::AgentKind;
use berth_protocol::image::{DEFAULT_IMAGE, Layer};
use berth_protocol::lease::{Lease, Plan};
use berth_protocol::pool::Isolation;
use berth_protocol::{Digest, PoolId};
use sqlx::AnyConnection;

use crate::infra::db::{Count, FromRow, Json, Millis, Parsed, Store, now_ms, sql_int, to_json};
use crate::infra::error::{ControlError, Result};
use crate::infra::signals::Topic;
use crate::scheduling::Runner;

/// What an owner has chosen for one agent.
#[derive(Clone, Default)]
pub(super) struct Choice {
    pub(super) definition: Option<CustomAgent>,
    /// The pinned version of a built-in agent.
    pub(super) version: Option<String>,
}

#[derive(FromRow)]
struct ChoiceRow {
    name: Parsed<AgentKind>,
    definition: Option<Json<CustomAgent>>,
    version: Option<String>,
}

impl ChoiceRow {
    fn into_pair(self) -> (AgentKind, Choice) {
        (self.name.0, Choice { definition: self.definition.map(|it| it.0), version: self.version })
    }
}

#[derive(FromRow)]
struct InstallRow {
    name: Parsed<AgentKind>,
    version: String,
    architecture: Parsed<Architecture>,
    pool_id: String,
    digest: Parsed<Digest>,
    bytes: Count,
    created_at: Millis,
}

impl InstallRow {
    fn into_pair(self) -> (AgentKind, InstalledAgent) {
        let install = InstalledAgent {
            version: self.version,
            architecture: self.architecture.0,
            pool_id: self.pool_id.parse().ok(),
            layer: Layer { digest: self.digest.0, bytes: self.bytes.0 },
            created_at: self.created_at.0,
        };
        (self.name.0, install)
    }
}

/// Which copy of an agent is meant.
#[derive(Clone, Copy)]
pub(super) struct Slot<'a> {
    pub(super) name: AgentKind,
    pub(super) version: &'a str,
    pub(super) architecture: Architecture,
    /// `None` for the copy that serves every pool.
    pub(super) pool: Option<&'a PoolId>,
}

impl Slot<'_> {
    fn pool_column(&self) -> &str {
        self.pool.map_or("", PoolId::as_str)
    }

    fn build_key(&self) -> String {
        let Self { name, version, architecture, .. } = self;
        format!("agent {name} {version} {architecture} {}", self.pool_column())
    }
}

impl Store {
    pub(super) async fn agent_choices(&self) -> Result<Vec<(AgentKind, Choice)>> {
        let query = sqlx::query_as::<_, ChoiceRow>("SELECT * FROM agents ORDER BY name");
        Ok(query.fetch_all(&self.reader).await?.into_iter().map(ChoiceRow::into_pair).collect())
    }

    pub(super) async fn agent_choice(&self, name: AgentKind) -> Result<Choice> {
        choice(&mut *self.reader.acquire().await?, name).await
    }

    pub(super) async fn agent_installs(&self) -> Result<Vec<(AgentKind, InstalledAgent)>> {
        let query = sqlx::query_as::<_, InstallRow>(
            "SELECT * FROM agent_installs ORDER BY architecture, pool_id, created_at",
        );
        Ok(query.fetch_all(&self.reader).await?.into_iter().map(InstallRow::into_pair).collect())
    }

    /// Stores a custom agent, and removes the copies that another script made.
    pub(super) async fn put_agent(&self, name: AgentKind, definition: &CustomAgent) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query(
            "INSERT INTO agents (name, definition) VALUES ($1, $2)
             ON CONFLICT (name) DO UPDATE SET definition = $2",
        );
        query.bind(name.to_string()).bind(to_json(definition)).execute(&mut *transaction).await?;
        let query = sqlx::query("DELETE FROM agent_installs WHERE name = $1 AND version <> $2");
        let version = definition.version().unwrap_or_default();
        query.bind(name.to_string()).bind(version).execute(&mut *transaction).await?;
        self.commit(transaction, vec![Topic::Garbage]).await
    }

    pub(super) async fn remove_agent(&self, name: AgentKind) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        for sql in
            ["DELETE FROM agents WHERE name = $1", "DELETE FROM agent_installs WHERE name = $1"]
        {
            sqlx::query(sql).bind(name.to_string()).execute(&mut *transaction).await?;
        }
        self.commit(transaction, vec![Topic::Garbage]).await
    }

    /// Stores an owner's upload. Its version is pinned, so that no upgrade asks for a download.
    pub(super) async fn import_agent(&self, slot: Slot<'_>, layer: Layer) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        if !matches!(slot.name, AgentKind::Custom(_)) {
            pin(&mut transaction, slot).await?;
        }
        save(&mut transaction, slot, layer).await?;
        self.commit(transaction, vec![Topic::Builds, Topic::Garbage]).await
    }

    /// Finds the copy that this session uses. If there is none and the runner asks, it gets the
    /// right to install one, which ends with its lease. Finding a copy writes nothing.
    pub(super) async fn grant_agent(
        &self,
        runner: &Runner,
        lease: &Lease,
        plan: &Plan,
        query: AgentQuery,
    ) -> Result<AgentGrant> {
        let choice = self.agent_choice(plan.agent).await?;
        let version = choice.version_for(plan).ok_or_else(|| {
            ControlError::invalid(format!("the agent {} has nothing to install", plan.agent))
        })?;
        let slot = Slot {
            name: plan.agent,
            version: &version,
            architecture: query.architecture,
            pool: Some(&runner.pool),
        };
        let pinned = choice.version.is_some();
        let grant = |state| AgentGrant { version: version.clone(), pinned, state };
        let request = plan.agent_install.as_ref();
        let is_forced = request.is_some_and(|request| request.force);
        let stored = |copies: &[InstalledAgent]| {
            let found = copies.iter().find(|copy| copy.version == version && !is_forced);
            found.map(|copy| AgentState::Ready { layer: copy.layer })
        };
        if !query.claim {
            let copies = copies(&mut *self.reader.acquire().await?, slot).await?;
            return Ok(grant(stored(&copies).unwrap_or(AgentState::Missing)));
        }

        let image = match runner.isolation {
            Isolation::Sidecar => None,
            _ => self.image(DEFAULT_IMAGE, &runner.pool).await?.map(|image| image.content),
        };
        let mut log = self.lock_leased(runner, lease).await?;
        // The claim comes first, so that a session that finishes meanwhile is seen.
        let is_claimed = log.claim_build(&slot.build_key()).await?;
        let copies = copies(&mut log.transaction, slot).await?;
        let state = match stored(&copies) {
            Some(ready) => {
                log.end_build(&slot.build_key()).await?;
                if request.is_some_and(|request| request.version.is_some()) {
                    pin(&mut log.transaction, slot).await?;
                }
                ready
            }
            None if is_claimed => {
                // Only a version that an upgrade of berth chose may be passed over.
                let is_chosen = pinned || request.is_some() || plan.custom_agent.is_some();
                AgentState::Install { image, fallback: copies.into_iter().find(|_| !is_chosen) }
            }
            None => return Ok(grant(AgentState::Missing)),
        };
        log.transaction.commit().await?;
        Ok(grant(state))
    }

    /// Ends this session's claim, and stores what it installed. Without a claim, nothing is stored.
    pub(super) async fn finish_agent(
        &self,
        runner: &Runner,
        lease: &Lease,
        AgentOutcome { version, architecture, layer }: &AgentOutcome,
    ) -> Result<()> {
        let image = self.image(DEFAULT_IMAGE, &runner.pool).await?;
        let serves_all_pools = runner.is_local && image.is_none_or(|image| image.pool_id.is_none());
        let mut log = self.lock_leased(runner, lease).await?;
        let plan = &log.session.plan;
        let is_to_pin = plan.agent_install.as_ref().is_some_and(|it| it.version.is_some());
        let slot = Slot {
            name: plan.agent,
            version,
            architecture: *architecture,
            pool: Some(&runner.pool),
        };
        if log.end_build(&slot.build_key()).await?
            && let Some(layer) = layer
        {
            if is_to_pin {
                pin(&mut log.transaction, slot).await?;
            }
            let pool = slot.pool.filter(|_| !serves_all_pools);
            save(&mut log.transaction, Slot { pool, ..slot }, *layer).await?;
        }
        self.commit(log.transaction, vec![Topic::Builds, Topic::Garbage]).await
    }

    /// Whether the blob is a copy of this agent that the pool may use.
    pub(crate) async fn is_agent_layer(
        &self,
        name: AgentKind,
        pool: &PoolId,
        digest: Digest,
    ) -> Result<bool> {
        let query = sqlx::query(
            "SELECT 1 FROM agent_installs WHERE name = $1 AND pool_id IN ('', $2) AND digest = $3",
        );
        let query = query.bind(name.to_string()).bind(pool.as_str()).bind(digest.to_string());
        Ok(query.fetch_optional(&self.reader).await?.is_some())
    }
}

async fn choice(connection: &mut AnyConnection, name: AgentKind) -> Result<Choice> {
    let query = sqlx::query_as::<_, ChoiceRow>("SELECT * FROM agents WHERE name = $1");
    let row = query.bind(name.to_string()).fetch_optional(connection).await?;
    Ok(row.map(|row| row.into_pair().1).unwrap_or_default())
}

/// The copies of any version that the slot's pool can run, newest first.
async fn copies(connection: &mut AnyConnection, slot: Slot<'_>) -> Result<Vec<InstalledAgent>> {
    let query = sqlx::query_as::<_, InstallRow>(
        "SELECT * FROM agent_installs WHERE name = $1 AND architecture = $2 AND pool_id IN ('', $3)
         ORDER BY created_at DESC",
    );
    let query = query.bind(slot.name.to_string()).bind(slot.architecture.as_str());
    let rows = query.bind(slot.pool_column().to_owned()).fetch_all(connection).await?;
    Ok(rows.into_iter().map(|row| row.into_pair().1).collect())
}

async fn pin(connection: &mut AnyConnection, slot: Slot<'_>) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO agents (name, version) VALUES ($1, $2)
         ON CONFLICT (name) DO UPDATE SET version = $2",
    );
    Ok(query.bind(slot.name.to_string()).bind(slot.version).execute(connection).await.map(drop)?)
}

/// Stores a copy. One of the current version replaces those that it makes needless.
async fn save(connection: &mut AnyConnection, slot: Slot<'_>, layer: Layer) -> Result<()> {
    let current = choice(connection, slot.name).await?.current_version(slot.name);
    let (name, pool) = (slot.name.to_string(), slot.pool_column().to_owned());
    if current.as_deref() == Some(slot.version) {
        let query = sqlx::query(
            "DELETE FROM agent_installs
             WHERE name = $1 AND architecture = $2 AND (pool_id = $3 OR $3 = '')",
        );
        let query = query.bind(&name).bind(slot.architecture.as_str()).bind(&pool);
        query.execute(&mut *connection).await?;
    }
    let query = sqlx::query(
        "INSERT INTO agent_installs (name, version, architecture, pool_id, digest, bytes, created_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7)
         ON CONFLICT (name, version, architecture, pool_id) DO UPDATE
         SET digest = $5, bytes = $6, created_at = $7",
    );
    let query = query.bind(&name).bind(slot.version).bind(slot.architecture.as_str()).bind(&pool);
    let query = query.bind(layer.digest.to_string()).bind(sql_int(layer.bytes)).bind(now_ms());
    Ok(query.execute(connection).await.map(drop)?)
}
