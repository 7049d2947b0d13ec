//! The routes that list a session's ports, share their previews, and make tickets into them.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use berth_protocol::account::User;
use berth_protocol::tunnel::{
    Listener, MAX_LISTED_PORTS, NewPreviewTicket, Port, PreviewTicket, StreamRequest, read_message,
};
use berth_protocol::{ErrorCode, SessionId};
use utoipa_axum::routes;

use super::address::{Preview, Site};
use super::{gate, headers};
use crate::Control;
use crate::identity::Login;
use crate::identity::access::Action;
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, OptionalJson, Path};
use crate::infra::http::{App, Routes};

const LIST_TIMEOUT: Duration = Duration::from_secs(25);
const MAX_LIST_BYTES: usize = 64 << 10;

pub(crate) fn router() -> Routes {
    Routes::new()
        .routes(routes!(list_ports))
        .routes(routes!(share_preview, unshare_preview))
        .routes(routes!(create_preview_ticket))
}

/// A session and one of its ports.
type PortPath = Path<(SessionId, NonZeroU16)>;

impl From<PortPath> for Preview {
    fn from(Path((session, port)): PortPath) -> Self {
        Self { session, port: port.get() }
    }
}

impl Control {
    fn site(&self, preview: Preview, request: &HeaderMap) -> Result<Site> {
        let host = headers::text(request, "host").unwrap_or_default();
        self.previews.site_for(preview, host).ok_or_else(|| {
            ControlError::new(
                ErrorCode::PreviewsNotSetUp,
                "this server has no previews, because its operator has not set --preview-domain. \
                 Reach the port with: berth forward SESSION PORT",
            )
        })
    }

    fn describe_port(&self, preview: Preview, shared: bool, request: &HeaderMap) -> Port {
        let port = preview.port;
        let url = self.site(preview, request).ok().map(|site| site.url("/").into());
        Port { port, url, process: None, shared }
    }

    /// Asks the guest. A session with no sandbox has no listeners.
    async fn listeners(self: &Arc<Self>, login: Login, id: &SessionId) -> Result<Vec<Listener>> {
        use ErrorCode::{SessionArchived, SessionNotRunning, StreamCut};
        let failure =
            || ControlError::new(StreamCut, "the session did not list its ports. Try again");
        let ask = async {
            match self.open_stream(login, id, &StreamRequest::Ports).await {
                Ok(mut stream) => {
                    read_message(&mut stream, MAX_LIST_BYTES).await.map_err(|_| failure())
                }
                Err(error) if matches!(error.code, SessionNotRunning | SessionArchived) => {
                    Ok(Vec::new())
                }
                Err(error) => Err(error),
            }
        };
        tokio::time::timeout(LIST_TIMEOUT, ask).await.map_err(|_| failure())?
    }

    async fn set_sharing(
        &self,
        user: &User,
        preview: Preview,
        shared: bool,
        request: &HeaderMap,
    ) -> Result<Json<Port>> {
        self.session_for(user, Action::Change, &preview.session).await?;
        if shared {
            self.site(preview.clone(), request)?;
        }
        self.store.share_preview(&preview, shared).await?;
        Ok(Json(self.describe_port(preview, shared, request)))
    }
}

/// Lists the TCP ports on which a session listens, with their previews.
///
/// It never wakes the session. A user who is not its owner gets the ports that are shared.
#[utoipa::path(get, path = "/v1/sessions/{id}/ports", responses((status = OK, body = Vec<Port>)))]
async fn list_ports(
    control: App,
    login: Login,
    Path(id): Path<SessionId>,
    request: HeaderMap,
) -> Result<Json<Vec<Port>>> {
    let session = control.session_for(&login.user, Action::Use, &id).await?;
    let shared = control.store.shared_ports(&id).await?;
    let listeners = match session.owner == login.user.user_id {
        true => control.listeners(login, &id).await?,
        false => shared.iter().map(|&port| Listener { port, process: None }).collect(),
    };
    let describe = |Listener { port, process }| Port {
        process: process.map(|name| format!("{name:.64}")),
        ..control.describe_port(
            Preview { session: id.clone(), port },
            shared.contains(&port),
            &request,
        )
    };
    let valid = listeners.into_iter().filter(|listener| listener.port != 0);
    Ok(Json(valid.take(MAX_LISTED_PORTS).map(describe).collect()))
}

/// Lets every user open the preview of a port.
#[utoipa::path(
    put,
    path = "/v1/sessions/{id}/ports/{port}/shared",
    responses((status = OK, body = Port)),
)]
async fn share_preview(
    control: App,
    Caller(user): Caller,
    path: PortPath,
    request: HeaderMap,
) -> Result<Json<Port>> {
    control.set_sharing(&user, path.into(), true, &request).await
}

/// Makes the preview of a port private again, and closes other users' connections to it.
#[utoipa::path(
    delete,
    path = "/v1/sessions/{id}/ports/{port}/shared",
    responses((status = OK, body = Port)),
)]
async fn unshare_preview(
    control: App,
    Caller(user): Caller,
    path: PortPath,
    request: HeaderMap,
) -> Result<Json<Port>> {
    control.set_sharing(&user, path.into(), false, &request).await
}

/// Makes a link that lets one browser into the preview of a port.
///
/// The browser stays in for up to seven days, and only while the caller's token is valid.
#[utoipa::path(
    post,
    path = "/v1/sessions/{id}/ports/{port}/tickets",
    request_body = Option<NewPreviewTicket>,
    responses((status = OK, body = PreviewTicket)),
)]
async fn create_preview_ticket(
    control: App,
    login: Login,
    path: PortPath,
    request: HeaderMap,
    OptionalJson(body): OptionalJson<NewPreviewTicket>,
) -> Result<Json<PreviewTicket>> {
    let preview = Preview::from(path);
    control.session_for_preview(&login.user, &preview.session, preview.port).await?;
    let site = control.site(preview, &request)?;
    let ticket = control.store.add_preview_ticket(&site.preview, login.hash).await?;
    let url = gate::entry_url(&site, &ticket, body.path.as_deref().unwrap_or("/"));
    Ok(Json(PreviewTicket { url: url.into() }))
}
