//! What every feature builds on: the database, blobs, background jobs, errors and HTTP plumbing.

pub(crate) mod backup;
pub(crate) mod blobs;
pub(crate) mod cleanup;
pub(crate) mod db;
pub(crate) mod disk;
pub(crate) mod error;
pub(crate) mod http;
pub(crate) mod jobs;
pub(crate) mod migrate;
mod routes;
pub(crate) mod sealing;
pub(crate) mod signals;
pub(crate) mod storage;

pub(crate) use self::routes::router;
