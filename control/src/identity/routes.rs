//! The HTTP routes for users, tokens, sign-in, connections and the team.

mod connections;
pub(super) mod sign_in;
mod team;
mod tokens;
pub(super) mod users;

use crate::infra::http::Routes;

pub(crate) fn router() -> Routes {
    Routes::new()
        .merge(connections::routes())
        .merge(sign_in::routes())
        .merge(team::routes())
        .merge(tokens::routes())
        .merge(users::routes())
}
