//! Routes for a session's ports and their previews.

use reqwest::Method;

use super::{Client, Result, json};
use crate::SessionId;
use crate::tunnel::{NewPreviewTicket, Port, PreviewTicket};

impl Client {
    /// Lists the ports on which a session listens. It does not wake the session.
    pub async fn ports(&self, id: &SessionId) -> Result<Vec<Port>> {
        self.get(&format!("/v1/sessions/{id}/ports")).await
    }

    /// Lets every user open a port's preview, or makes it private again.
    pub async fn share_preview(&self, id: &SessionId, port: u16, shared: bool) -> Result<Port> {
        let method = if shared { Method::PUT } else { Method::DELETE };
        json(self.request(method, &format!("/v1/sessions/{id}/ports/{port}/shared"))).await
    }

    /// Makes a link that lets one browser into a preview.
    pub async fn create_preview_ticket(
        &self,
        id: &SessionId,
        port: u16,
        ticket: &NewPreviewTicket,
    ) -> Result<PreviewTicket> {
        self.call(Method::POST, &format!("/v1/sessions/{id}/ports/{port}/tickets"), ticket).await
    }
}
