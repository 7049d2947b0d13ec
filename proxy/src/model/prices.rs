//! What the model's tokens cost.

use berth_protocol::usage::Price;

/// Anthropic's list prices for input, output and cache reads. The first entry that a model's name contains applies.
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

pub(super) fn of(model: &str, operators: &[Price]) -> [f64; 3] {
    let model = model.to_lowercase();
    let own = operators.iter().map(|price| (price.model.as_str(), [price.input, price.output, price.cache_read]));
    own.chain(LIST).find(|(name, _)| model.contains(name)).map_or(DEAREST, |(_, price)| price)
}
