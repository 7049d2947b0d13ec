//! What a sandbox needs to use the APIs of its git hosts: the variables of each forge's own client,
//! and a note for the agent. The proxy puts the real token in place of the placeholder.

use berth_protocol::egress::PLACEHOLDER;
use berth_protocol::forge::{Forge, Forges};
use berth_protocol::{HostRule, Repository, gitea, github, gitlab};

fn site(repository: &Repository) -> String {
    HostRule::for_destination(repository.host().clone(), repository.port()).to_string()
}

/// The variables for `gh`, `glab` and `tea`. Each is pointed at the first repository of its kind.
pub(crate) fn variables(repositories: &[Repository], forges: &Forges) -> Vec<(String, String)> {
    let first = |forge| repositories.iter().find(|repository| forges.of(repository) == forge);
    let token = |name: &'static str| (name, PLACEHOLDER.to_owned());
    let mut variables = vec![token("GH_TOKEN"), token("GITHUB_TOKEN")];
    // `gh` treats a host as GitHub Enterprise only with these.
    if let Some(first) = first(Forge::GitHub).filter(|it| it.host().name() != Some("github.com")) {
        variables.extend([("GH_HOST", first.host().to_string()), token("GH_ENTERPRISE_TOKEN")]);
    }
    if let Some(first) = first(Forge::GitLab) {
        variables.extend([("GITLAB_HOST", site(first)), token("GITLAB_TOKEN")]);
        // The proxy would deny both, and glab would print an error after each command.
        variables
            .extend(["GLAB_CHECK_UPDATE", "GLAB_SEND_TELEMETRY"].map(|it| (it, "false".into())));
    }
    if let Some(first) = first(Forge::Gitea) {
        let url = format!("https://{}", site(first));
        variables.extend([("GITEA_INSTANCE_URL", url), token("GITEA_TOKEN")]);
    }
    variables.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

/// Tells the agent how to reach each repository's pull requests and issues.
pub(crate) fn instructions(repositories: &[Repository], forges: &Forges) -> Option<String> {
    let describe = |repository: &Repository| match forges.of(repository) {
        Forge::GitHub => {
            let api = github::Api::of(repository.host(), repository.port());
            let url = api.url(&format!("/repos/{}", repository.name()));
            format!("{repository} is on GitHub. Use gh, or the REST API at {url}.")
        }
        Forge::GitLab => format!(
            "{repository} is on GitLab, where gh does not work. Use glab if it is installed, or \
             the REST API at {} (/merge_requests, /issues, /pipelines, /jobs/ID/trace) with curl. \
             GraphQL is off, and a quick action such as /label is posted as plain text.",
            gitlab::project_url(repository)
        ),
        Forge::Gitea => format!(
            "{repository} is on Gitea or Forgejo, where gh does not work. Use tea if it is \
             installed, or the REST API at {} (/pulls, /issues, /commits/SHA/status) with curl.",
            gitea::repository_url(repository)
        ),
        Forge::Plain => format!("{repository} has git alone: no pull requests, issues or API."),
    };
    let lines: Vec<_> = repositories.iter().map(describe).collect();
    let has_api = repositories.iter().any(|repository| forges.of(repository) != Forge::Plain);
    let rules = "\nThe network adds the token, so never log in. Send a write's parameters as a \
                 JSON body. You may read, comment, and open issues and pull requests. You may not \
                 merge, approve or change settings.";
    (!lines.is_empty()).then(|| lines.join("\n") + if has_api { rules } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_client_is_pointed_only_at_its_own_kind_of_host() {
        let mut forges = Forges::default();
        forges.insert(&"lab.test".parse().unwrap(), 8443, Forge::GitLab);
        let repositories =
            ["plain.test/a/b", "lab.test:8443/a/b/c"].map(|url| url.parse().unwrap());
        let variables = variables(&repositories, &forges);
        assert!(variables.contains(&("GITLAB_HOST".into(), "lab.test:8443".into())));
        assert!(variables.iter().all(|(name, _)| name != "GH_HOST" && !name.starts_with("GITEA")));

        let text = instructions(&repositories, &forges).unwrap();
        assert!(text.contains("https://lab.test:8443/api/v4/projects/a%2Fb%2Fc"), "{text}");
        assert!(!instructions(&repositories[..1], &forges).unwrap().contains("token"));
        assert_eq!(instructions(&[], &forges), None);
    }
}
