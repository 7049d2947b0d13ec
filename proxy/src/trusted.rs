//! The built-in list of trusted hosts.

use std::sync::LazyLock;

use berth_protocol::HostRule;

use crate::rule_set::RuleSet;

const LIST: &str = include_str!("../trusted.txt");

/// What `trusted.txt` says about one host rule.
pub(crate) struct Entry {
    /// Whether the host is a public package registry, which never gets a credential.
    pub(crate) is_registry: bool,
}

pub(crate) static BUILT_IN: LazyLock<RuleSet<Entry>> = LazyLock::new(|| entries().collect());

fn entries() -> impl Iterator<Item = (HostRule, Entry)> {
    LIST.lines().filter(|line| !line.is_empty() && !line.starts_with(['#', '['])).map(|line| {
        let rule = line.strip_suffix(" registry");
        (
            rule.unwrap_or(line).parse().expect("trusted.txt holds rules"),
            Entry { is_registry: rule.is_some() },
        )
    })
}

/// The built-in part of the `trusted` level.
pub fn trusted_hosts() -> Vec<HostRule> {
    entries().map(|(rule, _)| rule).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_that_listed_registries_redirect_to_are_trusted() {
        for host in [
            "plugins-artifacts.gradle.org",
            "cache.ruby-lang.org",
            "cdn.playwright.dev",
            "playwright.download.prss.microsoft.com",
            "pkg-containers.githubusercontent.com",
            "registry.k8s.io",
            "ppa.launchpadcontent.net",
            "lfs.github.com",
            "github-cloud.githubusercontent.com",
            "github-cloud.s3.amazonaws.com",
            "repo.yarnpkg.com",
            "production.cloudfront.docker.com",
            "d2glxqk2uabbnd.cloudfront.net",
            "europe-west1-docker.pkg.dev",
            "repo.hex.pm",
            "go.dev",
            "dl.google.com",
            "cdn.dl.k8s.io",
            "prod-cdn.packages.k8s.io",
            "builds.dotnet.microsoft.com",
        ] {
            assert!(BUILT_IN.find(&host.parse().unwrap(), 443).is_some(), "{host}");
        }
    }

    #[test]
    fn the_manual_shows_the_list() {
        let mut page = "# Trusted hosts\n\nThe built-in part of the `trusted` [network \
                        level](network.md). This page is generated from `proxy/trusted.txt`.\n\n| \
                        Group | Hosts |\n|---|---|\n"
            .to_owned();
        for group in LIST.split("\n[").skip(1) {
            let (name, lines) = group.split_once("]\n").unwrap();
            let hosts: Vec<_> = lines
                .lines()
                .map(|line| format!("`{}`", line.trim_end_matches(" registry")))
                .collect();
            page += &format!("| {name} | {} |\n", hosts.join(", "));
        }
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/trusted-hosts.md");
        if std::env::var_os("BERTH_UPDATE_DOCS").is_some() {
            std::fs::write(path, &page).unwrap();
        }
        assert_eq!(
            std::fs::read_to_string(path).unwrap(),
            page,
            "run this test with BERTH_UPDATE_DOCS=1"
        );
    }
}
