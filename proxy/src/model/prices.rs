//! What the model's tokens cost.

use berth_protocol::usage::Price;

/// Anthropic's list prices for input, output and cache reads. The first entry that a model's name
/// contains applies.
const LIST: [(&str, [f64; 3]); 14] = [
    ("fable-5-1", [10.0, 50.0, 0.25]),
    ("mythos-5-1", [10.0, 50.0, 0.25]),
    ("fable", [10.0, 50.0, 1.0]),
    ("mythos", [10.0, 50.0, 1.0]),
    ("opus-5-5", [4.0, 20.0, 0.2]),
    ("opus-4-1", DEAREST),
    ("opus-4-2025", DEAREST),
    ("3-opus", DEAREST),
    ("opus", [5.0, 25.0, 0.5]),
    ("sonnet-5", [2.0, 10.0, 0.2]),
    ("sonnet", [3.0, 15.0, 0.3]),
    // The rate for long prompts.
    ("haiku-5-5", [0.5, 2.5, 0.05]),
    ("3-5-haiku", [0.8, 4.0, 0.08]),
    ("haiku", [1.0, 5.0, 0.1]),
];

/// For a model that nobody has priced, so that a budget errs on the safe side.
const DEAREST: [f64; 3] = [15.0, 75.0, 1.5];

/// What inference costs when it is pinned to a region, relative to global routing.
const REGIONAL_MULTIPLIER: f64 = 1.1;

/// Models before 4.5 have one price everywhere.
const WITHOUT_REGIONAL_PRICE: [&str; 4] = ["claude-3", "sonnet-4-2025", "opus-4-2025", "opus-4-1"];

/// An operator's price is what they pay, so the region does not change it.
pub(super) fn of(model: &str, is_regional: bool, operators: &[Price]) -> [f64; 3] {
    let model = model.to_lowercase();
    if let Some(price) = operators.iter().find(|price| model.contains(&price.model)) {
        return [price.input, price.output, price.cache_read];
    }
    let listed =
        LIST.into_iter().find(|(name, _)| model.contains(name)).map_or(DEAREST, |(_, price)| price);
    let costs_more = is_regional && !WITHOUT_REGIONAL_PRICE.iter().any(|name| model.contains(name));
    listed.map(|price| if costs_more { price * REGIONAL_MULTIPLIER } else { price })
}

/// Whether the path invokes a model on Bedrock other than by a global inference profile.
pub(super) fn is_regional_route(path: &str) -> bool {
    let mut segments = path.rsplit('/');
    segments.next().is_some_and(|action| action.starts_with("invoke"))
        && segments.next().is_some_and(|model| !model.contains("global."))
}
