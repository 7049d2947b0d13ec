//! `berth session ports` and `preview`, and `share` and `unshare` with `--port`.

use anyhow::Result;
use berth_protocol::SessionId;
use berth_protocol::client::Client;
use berth_protocol::session::State;
use berth_protocol::tunnel::NewPreviewTicket;

use crate::browser;
use crate::output::{self, Format};

pub(super) async fn print_ports(client: &Client, id: &SessionId, format: Format) -> Result<()> {
    let ports = client.ports(id).await?;
    if ports.iter().any(|port| port.url.is_none()) {
        output::warn(&format!(
            "this server has no previews, because its operator has not set --preview-domain. To \
             reach a port, run: berth forward {id} PORT"
        ));
    }
    let empty = match ports.is_empty() && client.session(id).await?.state == State::Suspended {
        true => "No port is open, because the session is suspended.",
        false => "No port is open.",
    };
    format.print(&ports, |ports| {
        let rows = ports.iter().map(|port| {
            [
                port.port.to_string(),
                output::excerpt(port.process.as_deref().unwrap_or("-"), 20),
                if port.shared { "shared" } else { "private" }.into(),
                port.url.clone().unwrap_or("-".into()),
            ]
        });
        output::table(["PORT", "PROCESS", "ACCESS", "URL"], rows, empty)
    })
}

pub(super) async fn open_preview(
    client: &Client,
    id: &SessionId,
    port: u16,
    path: Option<String>,
    format: Format,
) -> Result<()> {
    let ticket = client.create_preview_ticket(id, port, &NewPreviewTicket { path }).await?;
    browser::open_url(&ticket.url);
    output::note("This link works once, within a minute.");
    format.print(&ticket, |ticket| ticket.url.clone())
}

pub(super) async fn share_preview(
    client: &Client,
    id: &SessionId,
    port: u16,
    shared: bool,
    format: Format,
) -> Result<()> {
    format.print(&client.share_preview(id, port, shared).await?, |preview| match &preview.url {
        Some(url) if shared => url.clone(),
        _ => format!("The preview of port {port} is now private."),
    })
}
