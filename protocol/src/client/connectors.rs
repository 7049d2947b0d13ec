//! Routes for the caller's connectors.

use reqwest::Method;

use super::{Client, Result, json, segment};
use crate::connector::{
    Connector, ConnectorSignIn, ConnectorSignInResult, ConnectorUpdate, NewConnector,
    NewConnectorSignIn,
};

fn path(name: &str) -> String {
    format!("/v1/connectors/{}", segment(name))
}

impl Client {
    /// Lists the caller's connectors.
    pub async fn connectors(&self) -> Result<Vec<Connector>> {
        self.get("/v1/connectors").await
    }

    /// Tries a server, and stores it as a connector.
    pub async fn add_connector(&self, new: &NewConnector, replace: bool) -> Result<Connector> {
        self.call(Method::POST, &format!("/v1/connectors?replace={replace}"), new).await
    }

    /// Changes a connector's allowed tools.
    pub async fn update_connector(&self, name: &str, new: &ConnectorUpdate) -> Result<Connector> {
        self.call(Method::PATCH, &path(name), new).await
    }

    /// Tries a stored connector, and reads its server's tools again.
    pub async fn test_connector(&self, name: &str) -> Result<Connector> {
        json(self.request(Method::POST, &format!("{}/test", path(name)))).await
    }

    /// Removes a connector.
    pub async fn remove_connector(&self, name: &str) -> Result<()> {
        self.send_empty(Method::DELETE, &path(name)).await
    }

    /// Begins an OAuth sign-in for a connector.
    pub async fn begin_connector_sign_in(
        &self,
        request: &NewConnectorSignIn,
    ) -> Result<ConnectorSignIn> {
        self.call(Method::POST, "/v1/connector-sign-ins", request).await
    }

    /// Finishes a sign-in, and stores its connector.
    pub async fn finish_connector_sign_in(
        &self,
        result: &ConnectorSignInResult,
    ) -> Result<Connector> {
        self.call(Method::POST, "/v1/connector-sign-ins/finish", result).await
    }
}
