//! Who may open a preview: the session's owner, and every user while it is shared.

use berth_protocol::account::User;
use berth_protocol::{ErrorCode, SessionId};

use crate::Control;
use crate::infra::error::{ControlError, Result};
use crate::sessions::SessionRecord;

impl Control {
    /// The session, if the user may open its preview of `port`. The error does not reveal whether
    /// the session exists.
    pub(crate) async fn session_for_preview(
        &self,
        user: &User,
        id: &SessionId,
        port: u16,
    ) -> Result<SessionRecord> {
        match self.store.session(id).await {
            Ok(session) if session.owner == user.user_id => return Ok(session),
            Ok(session) if self.store.shared_ports(id).await?.contains(&port) => {
                return Ok(session);
            }
            Err(error) if error.code != ErrorCode::SessionNotFound => return Err(error),
            _ => {}
        }
        let message = "there is no such preview, or it is private. Its owner can share it";
        Err(ControlError::new(ErrorCode::PreviewNotFound, message))
    }
}
