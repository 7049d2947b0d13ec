//! The rules for the model API: which routes an agent may use, how the key is sent, and what each
//! response costs.
//!
//! `provider` has what differs between providers: their routes, and the header of their key. A
//! route names an [`Api`](berth_protocol::model::Api), which decides how `request` checks the body
//! and how `usage_parser` reads the response.

mod bedrock;
mod fetch;
mod json;
mod login;
pub(crate) mod meter;
mod openai;
pub(crate) mod policy_check;
mod prices;
mod provider;
mod request;
#[cfg(test)]
mod tests;
mod usage_formats;
mod usage_parser;

use std::sync::Arc;

use berth_protocol::account::ModelLogin;
use berth_protocol::{Host, Invalid};
use http::HeaderName;
use http::request::Parts;

pub use self::bedrock::bedrock_api_key;
pub use self::login::check_model_login;
use self::login::{Address, Secrets};
use self::meter::{Bill, Budget};
pub use self::prices::{built_in_prices, has_known_price};
use self::provider::Routes;
pub(crate) use self::request::Call;
use crate::denial::Denial;
use crate::destination::Destination;
use crate::path;
use crate::permit::Permit;

pub(crate) const ANTHROPIC_HOST: &str = "api.anthropic.com";

/// The rule in the audit log when a session has spent its budget.
pub const OVER_BUDGET: &str = "budget";

/// Headers that a sandbox may not send to a model. They carry its own key, choose who pays, turn
/// the request into another, or keep the usage from being read.
const REMOVED_HEADERS: [&str; 13] = [
    "authorization",
    "api-key",
    "x-api-key",
    "x-goog-api-key",
    "openai-organization",
    "openai-project",
    "x-goog-user-project",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "accept-encoding",
    "x-goog-fieldmask",
    "x-amzn-bedrock-service-tier",
];

/// The part of a policy that applies to the model's host.
pub(crate) struct ModelApi {
    address: Address,
    routes: Routes,
    secrets: Secrets,
    /// Whether a request may ask the model's servers to contact other hosts.
    may_fetch: bool,
    budget: Arc<Budget>,
}

impl ModelApi {
    pub(crate) fn new(login: ModelLogin, may_fetch: bool, budget: Budget) -> Result<Self, Invalid> {
        let routes = Routes::new(&login)?;
        Ok(Self {
            address: Address::new(&login)?,
            secrets: Secrets::new(login)?,
            routes,
            may_fetch,
            budget: budget.into(),
        })
    }

    /// Where requests go.
    pub(crate) fn server(&self) -> &Destination {
        &self.address.server
    }

    pub(crate) fn has_host(&self, host: &Host) -> bool {
        self.address.in_sandbox.host == *host
    }

    /// A local model's own address counts too, so that no request reaches it unmetered.
    pub(crate) fn is_at(&self, to: &Destination) -> bool {
        self.address.in_sandbox == *to || self.address.server == *to
    }

    /// Allows only the routes that an agent needs, and adds the key.
    pub(crate) fn check(
        &self,
        to: &Destination,
        tls: bool,
        request: &Parts,
    ) -> Result<Permit, Denial> {
        self.secrets.check_may_be_sent()?;
        let Address { in_sandbox, server, base_path, .. } = &self.address;
        let route = path::below(request.uri.path(), base_path)
            .filter(|_| tls && to == in_sandbox && !path::is_ambiguous(request.uri.path()))
            .and_then(|path| self.routes.find(request.method.as_str(), path));
        let Some(route) = route else {
            return Err(Denial::request(
                "model route",
                "this request to the model API is not allowed: the proxy forwards only the routes \
                 that the agent needs",
            ));
        };
        let bill = route.is_billed.then(|| Bill {
            budget: self.budget.clone(),
            api: route.api,
            is_regional: self.routes.is_regional(server, &route),
            model: route.model.clone(),
            estimated_input: 0,
        });
        let call = Call {
            server: server.clone(),
            tls: self.address.tls,
            target: format!("{base_path}{}{}", route.path, provider::query(request.uri.query())),
            api: (request.method == http::Method::POST).then_some(route.api),
            may_fetch: self.may_fetch,
            has_cached_search: self.routes.has_cached_search(),
            bill,
        };
        let permit = Permit {
            remove: REMOVED_HEADERS.map(HeaderName::from_static).into(),
            model: Some(call),
            ..Permit::allowed_by("model")
        };
        self.secrets.add_to(permit, self.routes.key_header(route.api))
    }
}
