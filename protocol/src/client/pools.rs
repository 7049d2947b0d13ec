//! The routes of pools, for their owners and for orchestrators.

use reqwest::Method;

use super::{Client, Result, json, segment};
use crate::identity::{KEY_SET_PATH, SigningKey};
use crate::pool::{
    Census, NewPool, OrderQuery, Orders, Orphans, Pool, PoolDetail, PoolWithSecret, SpawnFailure,
};
use crate::{SecretId, SessionId};

const POOLS: &str = "/v1/code/runners/self-hosted/pools";

impl Client {
    pub async fn pools(&self) -> Result<Vec<Pool>> {
        self.get(POOLS).await
    }

    pub async fn create_pool(&self, pool: &NewPool) -> Result<PoolWithSecret> {
        self.call(Method::POST, POOLS, pool).await
    }

    /// `pool` is a name or an id, here and below.
    pub async fn pool(&self, pool: &str) -> Result<PoolDetail> {
        self.get(&format!("{POOLS}/{}", segment(pool))).await
    }

    pub async fn delete_pool(&self, pool: &str) -> Result<()> {
        self.signal(Method::DELETE, &format!("{POOLS}/{}", segment(pool))).await
    }

    pub async fn add_pool_secret(&self, pool: &str) -> Result<PoolWithSecret> {
        json(self.request(Method::POST, &format!("{POOLS}/{}/secrets", segment(pool)))).await
    }

    pub async fn revoke_pool_secret(&self, pool: &str, secret: &SecretId) -> Result<()> {
        self.signal(Method::DELETE, &format!("{POOLS}/{}/secrets/{secret}", segment(pool))).await
    }

    pub async fn retry_spawn(&self, pool: &str, session: &SessionId) -> Result<()> {
        self.signal(Method::POST, &format!("{POOLS}/{}/queue/{session}/retry", segment(pool))).await
    }

    /// A JSON Web Key Set. It needs no token.
    pub async fn key_set<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        self.get(KEY_SET_PATH).await
    }

    pub async fn rotate_token_key(&self) -> Result<()> {
        self.signal(Method::POST, "/v1/code/keys/rotate").await
    }

    /// The key that signs sessions' commits. It needs no token.
    pub async fn commit_key(&self) -> Result<SigningKey> {
        self.get("/v1/code/.well-known/commit-key.json").await
    }

    /// With a pool's secret as this client's token.
    pub async fn take_orders(&self, query: &OrderQuery) -> Result<Orders> {
        self.call(Method::POST, "/v1/orchestrator/orders", query).await
    }

    pub async fn report_census(&self, census: &Census) -> Result<Orphans> {
        self.call(Method::POST, "/v1/orchestrator/census", census).await
    }

    pub async fn report_spawn_failure(&self, order_id: &str, failure: &SpawnFailure) -> Result<()> {
        self.tell(
            Method::POST,
            &format!("/v1/orchestrator/orders/{}/failure", segment(order_id)),
            failure,
        )
        .await
    }
}
