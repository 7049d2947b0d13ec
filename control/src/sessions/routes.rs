//! The routes that users call about their sessions.

mod attachments;
mod changes;
mod events;
mod exports;
mod files;
mod messages;
mod overview;
mod repositories;
mod retry;
mod sessions;

use crate::infra::http::Routes;

pub(crate) fn router() -> Routes {
    Routes::new()
        .merge(changes::routes())
        .merge(attachments::routes())
        .merge(events::routes())
        .merge(exports::routes())
        .merge(overview::routes())
        .merge(messages::routes())
        .merge(files::routes())
        .merge(repositories::routes())
        .merge(retry::routes())
        .merge(sessions::routes())
}
