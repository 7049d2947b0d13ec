-- For finding each user's next queued session, and counting their busy ones.
CREATE INDEX sessions_by_pool_and_owner ON sessions (pool_id, state, owner_id, state_since, id);
