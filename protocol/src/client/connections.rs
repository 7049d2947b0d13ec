//! Routes for the git hosts, model keys and GitHub Apps that users connect.

use reqwest::Method;

use super::{Client, REQUEST_TIMEOUT, Result, json, segment, send};
use crate::account::{Connections, GitHost, GitLogin, ModelKeyOptions, ModelLogin, ModelScope};
use crate::forge::{Forge, Receiver};
use crate::github::{App, AppOptions, Authorisation, ManifestCode, ManifestForm};
use crate::model::Provider;
use crate::usage::{ListedPrice, Price};

impl Client {
    /// Lists the repositories that the caller's git tokens can reach, with this in their names.
    pub async fn repositories(&self, search: &str) -> Result<Vec<crate::forge::RemoteRepository>> {
        json(self.request(Method::GET, "/v1/repositories").query(&[("search", search)])).await
    }

    /// Lists a repository's branches that have this in their names.
    pub async fn branches(
        &self,
        repository: &crate::Repository,
        search: &str,
    ) -> Result<Vec<crate::forge::RemoteBranch>> {
        let query = [("repository", repository.to_string()), ("search", search.to_owned())];
        json(self.request(Method::GET, "/v1/repositories/branches").query(&query)).await
    }

    /// Lists the caller's git and model connections.
    pub async fn connections(&self) -> Result<Connections> {
        self.get("/v1/connections").await
    }

    /// Stores the caller's token for a git host. Without `forge`, the server detects its kind.
    pub async fn connect_git(
        &self,
        given: &GitHost,
        forge: Option<Forge>,
        login: &GitLogin,
    ) -> Result<()> {
        let path = format!("/v1/connections/git/{}", segment(&given.host.to_string()));
        let request = self
            .request(Method::PUT, &path)
            .query(&[("repository", &given.repository)])
            .query(&[("forge", forge)]);
        send(request.json(login).timeout(REQUEST_TIMEOUT)).await.map(drop)
    }

    /// Creates the secret for the caller's webhooks on a git host. The previous one stops working.
    pub async fn rotate_git_receiver(&self, host: &str) -> Result<Receiver> {
        let path = format!("/v1/connections/git/{}/webhook", segment(host));
        json(self.request(Method::POST, &path)).await
    }

    /// Stops accepting the caller's webhooks from a git host.
    pub async fn remove_git_receiver(&self, host: &str) -> Result<()> {
        let path = format!("/v1/connections/git/{}/webhook", segment(host));
        self.send_empty(Method::DELETE, &path).await
    }

    /// Removes the caller's token for a git host.
    pub async fn disconnect_git(&self, host: &str) -> Result<()> {
        self.send_empty(Method::DELETE, &format!("/v1/connections/git/{}", segment(host))).await
    }

    /// Stores a model key. Returns what may be wrong with it.
    pub async fn connect_model(
        &self,
        scope: ModelScope,
        login: &ModelLogin,
        options: &ModelKeyOptions,
    ) -> Result<Option<String>> {
        let request = self
            .request(Method::PUT, &format!("/v1/connections/model/{scope}"))
            .query(options)
            .json(login);
        let response = send(request.timeout(REQUEST_TIMEOUT)).await?;
        let warning = response.headers().get(crate::account::KEY_WARNING_HEADER);
        Ok(warning.and_then(|text| text.to_str().ok()).map(Into::into))
    }

    /// Removes a model key. The provider may be left out if the scope has only one key.
    pub async fn disconnect_model(
        &self,
        scope: ModelScope,
        provider: Option<Provider>,
    ) -> Result<()> {
        let request = self.request(Method::DELETE, &format!("/v1/connections/model/{scope}"));
        send(request.query(&[("provider", provider)]).timeout(REQUEST_TIMEOUT)).await.map(drop)
    }

    /// Lists the prices of models.
    pub async fn model_prices(&self) -> Result<Vec<ListedPrice>> {
        self.get("/v1/model-prices").await
    }

    /// Sets the team's price for a model.
    pub async fn set_model_price(&self, price: &Price) -> Result<()> {
        self.send_json(Method::PUT, "/v1/model-prices", price).await
    }

    /// Removes the team's price for a model.
    pub async fn remove_model_price(&self, model: &str) -> Result<()> {
        self.send_empty(Method::DELETE, &format!("/v1/model-prices/{}", segment(model))).await
    }

    /// Lists the registered GitHub Apps.
    pub async fn github_apps(&self) -> Result<Vec<App>> {
        self.get("/v1/github/apps").await
    }

    /// Gets the form that creates an App on a GitHub host.
    pub async fn github_manifest(&self, host: &str, options: &AppOptions) -> Result<ManifestForm> {
        let path = format!("/v1/github/apps/{}/manifest", segment(host));
        json(self.request(Method::GET, &path).query(options)).await
    }

    /// Registers the App that GitHub created from berth's manifest.
    pub async fn register_github_app(&self, host: &str, code: &ManifestCode) -> Result<App> {
        self.call(Method::PUT, &format!("/v1/github/apps/{}", segment(host)), code).await
    }

    /// Removes a host's App from berth. The App still exists on GitHub.
    pub async fn remove_github_app(&self, host: &str) -> Result<()> {
        self.send_empty(Method::DELETE, &format!("/v1/github/apps/{}", segment(host))).await
    }

    /// Links the caller's GitHub account through the host's App.
    pub async fn link_github(&self, host: &str, authorisation: &Authorisation) -> Result<App> {
        self.call(Method::PUT, &format!("/v1/connections/github/{}", segment(host)), authorisation)
            .await
    }

    /// Unlinks the caller's GitHub account.
    pub async fn unlink_github(&self, host: &str) -> Result<()> {
        self.send_empty(Method::DELETE, &format!("/v1/connections/github/{}", segment(host))).await
    }
}
