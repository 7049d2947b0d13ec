//! The prices that owners set for models, and their routes.

use axum::http::StatusCode;
use berth_protocol::usage::{ListedPrice, Price, PriceSource};
use utoipa_axum::routes;

use crate::Control;
use crate::identity::access::{Action, Resource, check};
use crate::identity::audit;
use crate::infra::db::settings::{Setting, get_or_insert, write};
use crate::infra::db::{Store, decode_error, to_json};
use crate::infra::error::{ControlError, Result};
use crate::infra::http::extract::{Caller, Json, Path};
use crate::infra::http::{App, Routes};

/// Every session's policy carries them all.
const MAX_PRICES: usize = 1000;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_prices, set_price)).routes(routes!(remove_price))
}

/// Lists the prices of models: the team's, those from the server's flags, and the built-in ones.
#[utoipa::path(get, path = "/v1/model-prices", responses((status = OK, body = Vec<ListedPrice>)))]
async fn list_prices(control: App, Caller(_user): Caller) -> Result<Json<Vec<ListedPrice>>> {
    let listed = |prices: Vec<Price>, source: PriceSource| {
        prices.into_iter().map(move |price| ListedPrice { price, source })
    };
    let team = listed(control.store.model_prices().await?, PriceSource::Team);
    let flags = listed(control.config.model_prices.clone(), PriceSource::Flag);
    Ok(Json(team.chain(flags).chain(berth_proxy::built_in_prices()).collect()))
}

/// Sets a model's price. It applies from each session's next request. For owners.
#[utoipa::path(put, path = "/v1/model-prices", responses((status = NO_CONTENT)))]
async fn set_price(
    control: App,
    Caller(user): Caller,
    Json(price): Json<Price>,
) -> Result<StatusCode> {
    check(&user, Action::Change, Resource::ModelCosts)?;
    let price = price.checked()?;
    audit::set_detail(&price);
    let change = |prices: &mut Vec<Price>| {
        prices.retain(|other| other.model != price.model);
        if prices.len() == MAX_PRICES {
            return Err(ControlError::invalid(
                "the team has the limit of 1,000 prices. Remove one",
            ));
        }
        prices.push(price);
        prices.sort_by(|a, b| a.model.cmp(&b.model));
        Ok(())
    };
    control.store.change_model_prices(change).await.map(|()| StatusCode::NO_CONTENT)
}

/// Removes a price that an owner has set. For owners.
#[utoipa::path(delete, path = "/v1/model-prices/{model}", responses((status = NO_CONTENT)))]
async fn remove_price(
    control: App,
    Caller(user): Caller,
    Path(model): Path<String>,
) -> Result<StatusCode> {
    check(&user, Action::Change, Resource::ModelCosts)?;
    let change = |prices: &mut Vec<Price>| {
        let at = prices.iter().position(|price| price.model == model.trim().to_lowercase());
        let message = "the team has set no price under that name, so there is nothing to remove";
        at.map(|at| drop(prices.remove(at))).ok_or_else(|| ControlError::not_found(message))
    };
    control.store.change_model_prices(change).await.map(|()| StatusCode::NO_CONTENT)
}

impl Control {
    /// The prices that take precedence over the built-in ones. The team's come before the flags'.
    pub(super) async fn operator_prices(&self) -> Result<Vec<Price>> {
        Ok([self.store.model_prices().await?, self.config.model_prices.clone()].concat())
    }
}

fn parse(json: &str) -> Result<Vec<Price>> {
    serde_json::from_str(json).map_err(|error| decode_error("model prices", &error))
}

impl Store {
    async fn model_prices(&self) -> Result<Vec<Price>> {
        parse(self.setting(Setting::ModelPrices).await?.as_deref().unwrap_or("[]"))
    }

    async fn change_model_prices(
        &self,
        change: impl FnOnce(&mut Vec<Price>) -> Result<()>,
    ) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let mut prices =
            parse(&get_or_insert(&mut transaction, Setting::ModelPrices, "[]").await?)?;
        change(&mut prices)?;
        write(&mut transaction, Setting::ModelPrices, &to_json(&prices)).await?;
        self.commit_policy_change(transaction).await
    }
}
