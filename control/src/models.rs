//! Model providers: their keys, which one a session uses, and the prices of models.
//!
//! `choice` decides which key serves a session, and is the place to start reading.

mod check;
mod choice;
mod keys;
mod prices;
mod routes;
mod tokens;

pub(crate) use self::choice::check_pair;
pub(crate) use self::keys::{ConnectedKey, StoredKey};
pub(crate) use self::tokens::ModelTokens;
use crate::infra::http::Routes;

pub(crate) fn router() -> Routes {
    routes::routes().merge(prices::routes())
}
