//! Host rules, indexed so that a lookup costs the same however many there are.

use std::collections::HashMap;

use berth_protocol::{Host, HostPattern, HostRule};

type ByPort<T> = HashMap<Option<u16>, Vec<(HostRule, T)>>;

/// A set of host rules, each with a value.
pub(crate) struct RuleSet<T = ()> {
    exact: HashMap<Host, ByPort<T>>,
    subdomains: HashMap<String, ByPort<T>>,
}

impl<T> RuleSet<T> {
    /// The rules that match, the most specific first: the exact host, then ever shorter wildcards.
    /// For one pattern, a rule that names the port comes first; then the order given.
    pub(crate) fn matches<'a>(
        &'a self,
        host: &Host,
        port: u16,
    ) -> impl Iterator<Item = &'a (HostRule, T)> {
        let name = host.name().unwrap_or_default();
        let wildcards =
            name.match_indices('.').filter_map(|(at, _)| self.subdomains.get(&name[at + 1..]));
        self.exact.get(host).into_iter().chain(wildcards).flat_map(move |by_port| {
            let web = by_port.get(&None).filter(|_| matches!(port, 80 | 443));
            by_port.get(&Some(port)).into_iter().chain(web).flatten()
        })
    }

    /// Whether a rule matches the host on any port.
    pub(crate) fn names(&self, host: &Host) -> bool {
        let name = host.name().unwrap_or_default();
        self.exact.contains_key(host)
            || name.match_indices('.').any(|(at, _)| self.subdomains.contains_key(&name[at + 1..]))
    }

    /// The most specific rule that matches.
    pub(crate) fn find(&self, host: &Host, port: u16) -> Option<&(HostRule, T)> {
        self.matches(host, port).next()
    }
}

impl<T> FromIterator<(HostRule, T)> for RuleSet<T> {
    fn from_iter<I: IntoIterator<Item = (HostRule, T)>>(entries: I) -> Self {
        let mut set = Self { exact: HashMap::new(), subdomains: HashMap::new() };
        for (rule, value) in entries {
            let by_port = match rule.pattern() {
                HostPattern::Exact(host) => set.exact.entry(host.clone()).or_default(),
                HostPattern::Subdomains(host) => {
                    set.subdomains.entry(host.to_string()).or_default()
                }
            };
            by_port.entry(rule.port()).or_default().push((rule, value));
        }
        set
    }
}

impl FromIterator<HostRule> for RuleSet {
    fn from_iter<I: IntoIterator<Item = HostRule>>(rules: I) -> Self {
        rules.into_iter().map(|rule| (rule, ())).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn find(rules: &[&str], host: &str, port: u16) -> Option<String> {
        let set: RuleSet = rules.iter().map(|rule| rule.parse::<HostRule>().unwrap()).collect();
        set.find(&host.parse().unwrap(), port).map(|(rule, ())| rule.to_string())
    }

    #[test]
    fn a_wildcard_matches_subdomains_at_any_depth_and_nothing_else() {
        let allowed = |host| find(&["*.example.test"], host, 443).is_some();
        assert!(allowed("a.example.test") && allowed("A.b.Example.test."));
        assert!(
            !allowed("example.test")
                && !allowed("badexample.test")
                && !allowed("a.example.test.evil.test")
        );
    }

    #[test]
    fn a_rule_opens_the_web_ports_or_the_one_that_it_names() {
        let open = |rule| [80, 443, 9999].map(|port| find(&[rule], "a.test", port).is_some());
        assert_eq!(open("a.test"), [true, true, false]);
        assert_eq!(open("a.test:9999"), [false, false, true]);
    }

    #[test]
    fn the_most_specific_rule_wins() {
        let rules = ["*.test", "*.b.test", "a.b.test"];
        assert_eq!(find(&rules, "a.b.test", 443).unwrap(), "a.b.test");
        assert_eq!(find(&rules, "c.b.test", 443).unwrap(), "*.b.test");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_index_agrees_with_a_scan(
            rules in prop::collection::vec(r"(\*\.)?[ab]{1,2}(\.[ab]){0,2}", 0..12),
            host in r"[ab]{1,2}(\.[ab]){0,3}",
        ) {
            let scan = rules.iter().any(|rule| {
                rule.strip_prefix('*').map_or(*rule == host, |end| host.ends_with(end))
            });
            let rules: Vec<_> = rules.iter().map(String::as_str).collect();
            prop_assert_eq!(find(&rules, &host, 443).is_some(), scan);
        }
    }
}
