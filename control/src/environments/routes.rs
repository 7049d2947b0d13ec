//! The HTTP routes of this folder.

mod declarations;
mod environments;
mod images;

use crate::infra::http::Routes;

pub(crate) fn router() -> Routes {
    Routes::new()
        .merge(declarations::routes())
        .merge(environments::routes())
        .merge(images::routes())
}
