//! Routes for pools and signing keys. Owners and orchestrators call them.
//!
//! A `pool` argument is a name or an id.

use reqwest::Method;

use super::{Client, Result, json, segment};
use crate::identity::{KEY_SET_PATH, SigningKey};
use crate::pool::{
    Inventory, NewPool, OrderQuery, Orders, Orphans, Pool, PoolDetail, PoolWithSecret, SpawnFailure,
};
use crate::{SecretId, SessionId};

const POOLS: &str = "/v1/code/runners/self-hosted/pools";

impl Client {
    /// Lists the pools.
    pub async fn pools(&self) -> Result<Vec<Pool>> {
        self.get(POOLS).await
    }

    /// Creates a pool with its first secret.
    pub async fn create_pool(&self, pool: &NewPool) -> Result<PoolWithSecret> {
        self.call(Method::POST, POOLS, pool).await
    }

    /// Gets a pool with its secrets, runners and queue.
    pub async fn pool(&self, pool: &str) -> Result<PoolDetail> {
        self.get(&format!("{POOLS}/{}", segment(pool))).await
    }

    /// Deletes a pool.
    pub async fn delete_pool(&self, pool: &str) -> Result<()> {
        self.send_empty(Method::DELETE, &format!("{POOLS}/{}", segment(pool))).await
    }

    /// Adds a secret with which runners and orchestrators can join the pool.
    pub async fn add_pool_secret(&self, pool: &str) -> Result<PoolWithSecret> {
        json(self.request(Method::POST, &format!("{POOLS}/{}/secrets", segment(pool)))).await
    }

    /// Revokes one of the pool's secrets.
    pub async fn revoke_pool_secret(&self, pool: &str, secret: &SecretId) -> Result<()> {
        self.send_empty(Method::DELETE, &format!("{POOLS}/{}/secrets/{secret}", segment(pool)))
            .await
    }

    /// Lets orchestrators try again to start a runner for a queued session.
    pub async fn retry_spawn(&self, pool: &str, session: &SessionId) -> Result<()> {
        self.send_empty(Method::POST, &format!("{POOLS}/{}/queue/{session}/retry", segment(pool)))
            .await
    }

    /// Gets the JSON Web Key Set that verifies session tokens. Needs no token.
    pub async fn key_set<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        self.get(KEY_SET_PATH).await
    }

    /// Replaces the key that signs session tokens.
    pub async fn rotate_token_key(&self) -> Result<()> {
        self.send_empty(Method::POST, "/v1/code/keys/rotate").await
    }

    /// Gets the public key that verifies sessions' commits. Needs no token.
    pub async fn commit_key(&self) -> Result<SigningKey> {
        self.get("/v1/code/.well-known/commit-key.json").await
    }

    /// Takes work orders for new runners. The client's token must be a pool secret.
    pub async fn take_orders(&self, query: &OrderQuery) -> Result<Orders> {
        self.call(Method::POST, "/v1/orchestrator/orders", query).await
    }

    /// Reports the machines that a provider has, and returns those to remove.
    pub async fn report_inventory(&self, inventory: &Inventory) -> Result<Orphans> {
        self.call(Method::POST, "/v1/orchestrator/census", inventory).await
    }

    /// Reports that the runner for a work order could not be started.
    pub async fn report_spawn_failure(&self, order_id: &str, failure: &SpawnFailure) -> Result<()> {
        self.send_json(
            Method::POST,
            &format!("/v1/orchestrator/orders/{}/failure", segment(order_id)),
            failure,
        )
        .await
    }
}
