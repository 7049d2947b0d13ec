//! The prices of the model's tokens, in dollars per million.

use berth_protocol::usage::Price;

/// Anthropic's list prices for input, output and cache reads. The first entry that a model's name
/// contains applies.
const LIST_PRICES: [(&str, [f64; 3]); 14] = [
    ("fable-5-1", [10.0, 50.0, 0.25]),
    ("mythos-5-1", [10.0, 50.0, 0.25]),
    ("fable", [10.0, 50.0, 1.0]),
    ("mythos", [10.0, 50.0, 1.0]),
    ("opus-5-5", [4.0, 20.0, 0.2]),
    ("opus-4-1", HIGHEST),
    ("opus-4-2025", HIGHEST),
    ("3-opus", HIGHEST),
    ("opus", [5.0, 25.0, 0.5]),
    ("sonnet-5", [2.0, 10.0, 0.2]),
    ("sonnet", [3.0, 15.0, 0.3]),
    // The rate for long prompts.
    ("haiku-5-5", [0.5, 2.5, 0.05]),
    ("3-5-haiku", [0.8, 4.0, 0.08]),
    ("haiku", [1.0, 5.0, 0.1]),
];

/// The highest list price. It also applies to an unknown model, so that a budget is never
/// undercounted.
const HIGHEST: [f64; 3] = [15.0, 75.0, 1.5];

/// What inference costs when it is pinned to a region, relative to global routing.
const REGIONAL_MULTIPLIER: f64 = 1.1;

/// Models before 4.5 have one price everywhere.
const WITHOUT_REGIONAL_PRICE: [&str; 4] = ["claude-3", "sonnet-4-2025", "opus-4-2025", "opus-4-1"];

/// The prices for input, output and cache reads. An operator's price is what they really pay, so
/// the region does not change it.
pub(super) fn for_model(model: &str, is_regional: bool, operator_prices: &[Price]) -> [f64; 3] {
    let model = model.to_lowercase();
    if let Some(price) = operator_prices.iter().find(|price| model.contains(&price.model)) {
        return [price.input, price.output, price.cache_read];
    }
    let listed = LIST_PRICES
        .into_iter()
        .find(|(name, _)| model.contains(name))
        .map_or(HIGHEST, |(_, price)| price);
    let costs_more = is_regional && !WITHOUT_REGIONAL_PRICE.iter().any(|name| model.contains(name));
    listed.map(|price| if costs_more { price * REGIONAL_MULTIPLIER } else { price })
}

/// Whether the path invokes a model on Bedrock other than by a global inference profile.
pub(super) fn is_regional_route(path: &str) -> bool {
    let mut segments = path.rsplit('/');
    segments.next().is_some_and(|action| action.starts_with("invoke"))
        && segments.next().is_some_and(|model| !model.contains("global."))
}
