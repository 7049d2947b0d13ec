//! The route that reads a variables file, so that every client reads one as the command does.

use std::collections::BTreeMap;

use berth_protocol::{AtField, Invalid, limits, variables};
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::infra::error::Result;
use crate::infra::http::Routes;
use crate::infra::http::extract::{Json, UnauditedCaller};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(parse_variables))
}

/// A file with one `KEY=value` on each line.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct VariablesFile {
    text: String,
}

/// Returns the variables in a file, as `--env-file` reads them. Nothing is stored.
#[utoipa::path(
    post,
    path = "/v1/variables/parse",
    responses((status = OK, body = BTreeMap<String, String>)),
)]
async fn parse_variables(
    _: UnauditedCaller,
    Json(file): Json<VariablesFile>,
) -> Result<Json<BTreeMap<String, String>>> {
    // Comments and line endings do not count against the limit, so a file may be larger.
    limits::check_size("the variables file", file.text.len() / 4, limits::MAX_VARIABLES_BYTES)
        .at("text")?;
    let parsed = variables::parse_unique(&file.text);
    Ok(Json(parsed.map_err(|error| Invalid::new(error.to_string()).at("text"))?))
}
