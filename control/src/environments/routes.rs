//! The HTTP routes for environments, credentials, images and `berth.yaml`.

mod credentials;
mod declarations;
mod environments;
mod images;
mod variables;

use crate::infra::http::Routes;

pub(crate) fn router() -> Routes {
    Routes::new()
        .merge(credentials::routes())
        .merge(declarations::routes())
        .merge(environments::routes())
        .merge(images::routes())
        .merge(variables::routes())
}
