//! The order in which features are installed, as the specification defines it.

use anyhow::{Result, bail};

use super::Feature;
use super::location::Location;

/// Sorts in rounds. Each round has the features whose dependencies are all in earlier rounds, or of
/// those only the ones that come earliest in `first`.
pub(super) fn sort(features: Vec<Feature>, first: &[Location]) -> Result<Vec<Feature>> {
    let rank = |at: &usize| {
        first.iter().position(|location| is_at(&features[*at], location)).unwrap_or(first.len())
    };
    let mut left: Vec<_> = (0..features.len()).collect();
    let mut order = Vec::new();
    while !left.is_empty() {
        let is_met = |location: &Location| {
            let has = |among: &[usize]| among.iter().any(|at| is_at(&features[*at], location));
            has(&order) || !has(&left)
        };
        let is_ready = |at: &usize| {
            let Feature { needs, follows, .. } = &features[*at];
            needs.iter().all(|needed| order.contains(needed)) && follows.iter().all(is_met)
        };
        let mut round: Vec<_> = left.iter().copied().filter(is_ready).collect();
        let Some(best) = round.iter().map(rank).min() else {
            let ids: Vec<_> = left.iter().map(|at| features[*at].id.as_str()).collect();
            bail!("these features depend on each other in a circle: {}", ids.join(", "));
        };
        round.retain(|at| rank(at) == best);
        round.sort_by_cached_key(|at| sort_key(&features[*at]));
        left.retain(|at| !round.contains(at));
        order.extend(round);
    }
    let mut features: Vec<_> = features.into_iter().map(Some).collect();
    Ok(order.into_iter().filter_map(|at| features[at].take()).collect())
}

/// Whether `location` names the feature, in any version, or by a name that it had earlier.
fn is_at(feature: &Feature, location: &Location) -> bool {
    match (&feature.location, location) {
        (Location::Registry { name: own, .. }, Location::Registry { name, .. }) => {
            let namespace = own.rsplit_once('/').unwrap_or_default().0;
            let mut ids = feature.manifest.legacy_ids.iter().chain([&feature.manifest.id]);
            own == name || ids.any(|id| format!("{namespace}/{id}") == *name)
        }
        (own, other) => own == other,
    }
}

fn sort_key(feature: &Feature) -> ([Vec<usize>; 3], usize, Vec<usize>) {
    let local;
    let (place, name, version) = match &feature.location {
        Location::Registry { name, version } => {
            let (namespace, name) = name.rsplit_once('/').unwrap_or_default();
            (namespace, name, version.as_str())
        }
        Location::Tarball(url) => (url.as_str(), "", ""),
        Location::Local(path) => {
            local = format!("./{}", path.display());
            (local.as_str(), "", "")
        }
    };
    let options = &feature.options;
    let count = options.as_object().map_or(0, |options| options.len());
    ([place, name, version].map(collate), count, collate(&options.to_string()))
}

/// Unicode's default order, which the reference implementation uses: punctuation, digits, and then
/// letters in either case.
fn collate(text: &str) -> Vec<usize> {
    const PUNCTUATION: &str = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$";
    let weight = |c: char| PUNCTUATION.find(c).unwrap_or(100 + c.to_ascii_lowercase() as usize);
    text.chars().map(weight).collect()
}
