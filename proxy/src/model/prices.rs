//! The prices of models' tokens, in dollars per million.

use berth_protocol::usage::{ListedPrice, Price, PriceSource};

/// Anthropic's list prices for input, output and cache reads. The first entry that a model's name
/// contains applies.
const CLAUDE: [(&str, [f64; 3]); 14] = [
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
    ("haiku-5-5", [0.1, 0.5, 0.01]),
    ("3-5-haiku", [0.8, 4.0, 0.08]),
    ("haiku", [1.0, 5.0, 0.1]),
];

/// OpenAI's and Google's list prices, by a model's whole name, and the length of a prompt above which
/// input costs twice as much and output half as much again.
const OTHERS: [(&str, [f64; 3], Option<u32>); 60] = [
    ("gpt-6.3-astra", [8.0, 40.0, 0.4], Some(272_000)),
    ("gpt-6.2-astra", [8.0, 40.0, 0.4], Some(272_000)),
    ("gpt-6.2-sol", [2.0, 10.0, 0.1], Some(272_000)),
    ("gpt-6.1-sol", [2.0, 10.0, 0.1], Some(272_000)),
    ("gpt-6.1-terra", [1.0, 5.0, 0.05], Some(272_000)),
    ("gpt-6-astra", [10.0, 50.0, 1.0], Some(272_000)),
    ("gpt-6-sol", [2.0, 10.0, 0.2], Some(272_000)),
    ("gpt-6-luna", [0.1, 0.5, 0.01], Some(272_000)),
    ("gpt-5.6", [5.0, 30.0, 0.5], Some(272_000)),
    ("gpt-5.6-sol", [5.0, 30.0, 0.5], Some(272_000)),
    ("gpt-5.6-terra", [2.0, 12.0, 0.2], Some(272_000)),
    ("gpt-5.6-luna", [0.2, 1.2, 0.02], Some(272_000)),
    ("gpt-5.5", [5.0, 30.0, 0.5], Some(272_000)),
    ("gpt-5.5-pro", [30.0, 180.0, 30.0], Some(272_000)),
    ("gpt-5.4", [2.5, 15.0, 0.25], Some(272_000)),
    ("gpt-5.4-pro", [30.0, 180.0, 30.0], Some(272_000)),
    ("gpt-5.4-mini", [0.75, 4.5, 0.075], None),
    ("gpt-5.4-nano", [0.2, 1.25, 0.02], None),
    ("gpt-5.3-codex", [1.75, 14.0, 0.175], None),
    ("gpt-5.2", [1.75, 14.0, 0.175], None),
    ("gpt-5.2-codex", [1.75, 14.0, 0.175], None),
    ("gpt-5.2-pro", [21.0, 168.0, 21.0], None),
    ("gpt-5.1", [1.25, 10.0, 0.125], None),
    ("gpt-5.1-codex", [1.25, 10.0, 0.125], None),
    ("gpt-5.1-codex-max", [1.25, 10.0, 0.125], None),
    ("gpt-5.1-codex-mini", [0.25, 2.0, 0.025], None),
    ("gpt-5", [1.25, 10.0, 0.125], None),
    ("gpt-5-codex", [1.25, 10.0, 0.125], None),
    ("gpt-5-pro", [15.0, 120.0, 15.0], None),
    ("gpt-5-mini", [0.25, 2.0, 0.025], None),
    ("gpt-5-nano", [0.05, 0.4, 0.005], None),
    ("gpt-4.1", [2.0, 8.0, 0.5], None),
    ("gpt-4.1-mini", [0.4, 1.6, 0.1], None),
    ("gpt-4.1-nano", [0.1, 0.4, 0.025], None),
    ("gpt-4o", [2.5, 10.0, 1.25], None),
    ("gpt-4o-2024-05-13", [5.0, 15.0, 5.0], None),
    ("gpt-4o-mini", [0.15, 0.6, 0.075], None),
    ("gpt-4", [30.0, 60.0, 30.0], None),
    ("o1", [15.0, 60.0, 7.5], None),
    ("o1-pro", [150.0, 600.0, 150.0], None),
    ("o3", [2.0, 8.0, 0.5], None),
    ("o3-mini", [1.1, 4.4, 0.55], None),
    ("o3-pro", [20.0, 80.0, 20.0], None),
    ("o4-mini", [1.1, 4.4, 0.275], None),
    ("gemini-4-argon", [4.0, 20.0, 0.2], None),
    ("gemini-4-carbon", [4.0, 20.0, 0.2], None),
    ("gemini-4-hydrogen", [1.5, 7.5, 0.075], None),
    ("gemini-4-neon", [3.0, 15.0, 0.15], None),
    ("gemini-3.8-flash", [0.75, 3.75, 0.075], None),
    ("gemini-3.7-flash", [0.75, 3.75, 0.075], None),
    ("gemini-3.6-flash", [0.75, 3.75, 0.075], None),
    ("gemini-3.5-flash", [1.5, 9.0, 0.15], None),
    ("gemini-3.5-flash-lite", [0.3, 2.5, 0.03], None),
    ("gemini-3.1-pro", [2.0, 12.0, 0.2], Some(200_000)),
    ("gemini-3.1-flash-lite", [0.25, 1.5, 0.025], None),
    ("gemini-3-flash", [0.5, 3.0, 0.05], None),
    ("gemini-2.5-pro", [1.25, 10.0, 0.125], Some(200_000)),
    ("gemini-2.5-flash", [0.3, 2.5, 0.03], None),
    ("gemini-2.5-flash-lite", [0.1, 0.4, 0.01], None),
    ("gemini-3-pro", [2.0, 12.0, 0.2], Some(200_000)),
];

/// Anthropic's highest list price. It also applies to an unknown model, so that a budget bounds it.
const HIGHEST: [f64; 3] = [15.0, 75.0, 1.5];

/// For an unknown model of a kind that costs more than that, such as a `pro` model of OpenAI's.
const PREMIUM: [f64; 3] = [30.0, 180.0, 30.0];

/// What inference costs when it is pinned to a region, relative to global routing.
const REGIONAL_MULTIPLIER: f64 = 1.1;

/// Older models have one price everywhere.
const WITHOUT_REGIONAL_PRICE: [&str; 5] =
    ["claude-3", "sonnet-4-2025", "opus-4-2025", "opus-4-1", "gemini-2"];

/// What a response's price depends on, besides its model.
pub(super) struct Terms<'a> {
    pub(super) is_regional: bool,
    pub(super) tier: &'a str,
    pub(super) prompt_tokens: f64,
}

/// The prices for input, output and cache reads. `names` are the model's name in the response and
/// in the request. An operator's price is what they really pay, so the terms do not change it.
pub(super) fn for_model(names: [&str; 2], terms: &Terms, operator_prices: &[Price]) -> [f64; 3] {
    if let Some(price) = names.iter().find_map(|name| set_by_operator(name, operator_prices)) {
        return [price.input, price.output, price.cache_read];
    }
    let model = normalised(names[0]);
    let Some([input, output, read]) = listed(&model, terms.prompt_tokens) else {
        let is_premium = model.contains("gpt-") && model.contains("-pro")
            || ["-image", "-audio"].iter().any(|kind| model.contains(kind));
        return if is_premium { PREMIUM } else { HIGHEST };
    };
    let mut multiplier = tier_multiplier(&model, &terms.tier.to_lowercase());
    if terms.is_regional && !WITHOUT_REGIONAL_PRICE.iter().any(|name| model.contains(name)) {
        multiplier *= REGIONAL_MULTIPLIER;
    }
    [input, output, read].map(|price| price * multiplier)
}

/// The price with the longest name that the model's name contains. Of equals, the first applies.
fn set_by_operator<'a>(model: &str, prices: &'a [Price]) -> Option<&'a Price> {
    let model = model.to_lowercase();
    let matching = prices.iter().filter(|price| model.contains(&price.model));
    matching.min_by_key(|price| std::cmp::Reverse(price.model.len()))
}

/// A name without a gateway's prefix, and with Vertex's `@` before a date as others write it.
fn normalised(model: &str) -> String {
    model.rsplit('/').next().unwrap_or(model).to_lowercase().replace('@', "-")
}

fn listed(model: &str, prompt_tokens: f64) -> Option<[f64; 3]> {
    if let Some((name, price)) = CLAUDE.into_iter().find(|(name, _)| model.contains(name)) {
        let is_long = name == "haiku-5-5" && prompt_tokens > 100_000.0;
        return Some(price.map(|price| if is_long { 5.0 * price } else { price }));
    }
    // A date or a stage may follow the name. Any other word makes it another model.
    let is_version = |rest: &str| {
        let is_stage = |word| matches!(word, "preview" | "latest" | "customtools");
        let is_number = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());
        rest.is_empty()
            || rest.starts_with('-') && rest.split('-').all(|it| is_stage(it) || is_number(it))
    };
    let matching = OTHERS.into_iter().filter(|it| model.strip_prefix(it.0).is_some_and(is_version));
    let (_, [input, output, read], long_above) = matching.max_by_key(|entry| entry.0.len())?;
    Some(match long_above {
        Some(limit) if prompt_tokens > f64::from(limit) => [2.0 * input, 1.5 * output, 2.0 * read],
        _ => [input, output, read],
    })
}

fn tier_multiplier(model: &str, tier: &str) -> f64 {
    match tier.trim_start_matches("on_demand_") {
        "flex" => 0.5,
        "priority" if model.starts_with("gemini") => 1.8,
        "priority" | "fast" if model.starts_with("gpt-5.5") => 2.5,
        "priority" | "fast" => 2.0,
        "ultrafast" if model.starts_with("gpt-6.2") => 3.0,
        "ultrafast" => 6.0,
        _ => 1.0,
    }
}

/// What the provider's own web searches cost, in dollars.
pub(super) fn for_searches(model: &str, searches: f64) -> f64 {
    match normalised(model) {
        name if name.starts_with("gemini-2") => 0.035 * searches.min(1.0),
        name if name.starts_with("gemini") => 0.014 * searches,
        name if name.starts_with("gpt-4") => 0.025 * searches,
        _ => 0.01 * searches,
    }
}

/// Whether a model has a price of its own, and not the one for unknown models.
pub fn has_known_price(model: &str, operator_prices: &[Price]) -> bool {
    set_by_operator(model, operator_prices).is_some() || listed(&normalised(model), 0.0).is_some()
}

/// The built-in prices, and last the price of every other model.
pub fn built_in_prices() -> impl Iterator<Item = ListedPrice> {
    let known = CLAUDE.into_iter().chain(OTHERS.map(|(name, price, _)| (name, price)));
    let all =
        known.map(|it| (it, PriceSource::BuiltIn)).chain([(("", HIGHEST), PriceSource::Unknown)]);
    all.map(|((model, [input, output, cache_read]), source)| ListedPrice {
        price: Price { model: model.into(), input, output, cache_read },
        source,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_has_its_models_price_and_another_model_does_not() {
        let terms = Terms { is_regional: false, tier: "default", prompt_tokens: 0.0 };
        for (model, input) in [
            ("gpt-5-2025-08-07", 1.25),
            ("openai/GPT-5-mini", 0.25),
            ("gpt-4o-2024-05-13", 5.0),
            ("models/gemini-3.1-pro-preview-customtools", 2.0),
            ("claude-opus-4@20250514", 15.0),
            ("gpt-5.9", 15.0),
            ("gpt-5-turbo", 15.0),
            ("gpt-9-pro", 30.0),
            ("gemini-2.5-flash-image", 30.0),
        ] {
            assert_eq!(for_model([model; 2], &terms, &[])[0], input, "{model}");
        }
    }
}
