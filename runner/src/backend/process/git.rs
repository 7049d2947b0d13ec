//! How git works on the host: which URL it clones, and its configuration.

use berth_protocol::identity::GIT_RELAY_PATH;
use berth_protocol::lease::Plan;
use berth_protocol::{Host, Repository};

use super::Processes;
use crate::git::config::{self, quote};
use crate::machine::Remote;
use crate::self_hosted::identity::TOKEN_FILE_VARIABLE;
use crate::session::Session;

pub(super) fn remotes(config: &Processes, plan: &Plan) -> Vec<Remote> {
    plan.repositories.iter().map(|repository| remote(config, repository)).collect()
}

pub(super) fn remote(config: &Processes, repository: &Repository) -> Remote {
    if config.git_relay {
        return Remote::with_stored_token(repository);
    }
    Remote {
        url: rewrite_url(repository, &config.host_rewrites, &config.ssh_hosts),
        credential_advice: "give the runner git credentials, or --use-anthropic-git-proxy".into(),
    }
}

fn rewrite_url(
    repository: &Repository,
    rewrites: &[(Host, String)],
    ssh_hosts: &[String],
) -> String {
    let url = repository.to_string();
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (authority, path) = rest.split_once('/').unwrap_or_default();
    let old_host = repository.host().to_string();
    let rewrite = rewrites.iter().find(|(from, _)| from == repository.host()).map(|(_, to)| to);
    let host = rewrite.map_or(old_host.as_str(), |to| to.split(':').next().unwrap_or_default());
    match rewrite {
        _ if ssh_hosts.iter().any(|ssh_host| ssh_host == host) => format!("git@{host}:{path}"),
        Some(to) if to.contains(':') => format!("{scheme}://{to}/{path}"),
        _ => format!("{scheme}://{}/{path}", authority.replacen(&old_host, host, 1)),
    }
}

/// Writes the session's global configuration, and returns its path. git may be reading an earlier one.
pub(super) fn write_global_config(
    session: &Session<'_>,
    processes: &Processes,
    helper: &[String],
    scratch: &str,
) -> std::io::Result<String> {
    let (draft, path) = (format!("{scratch}/gitconfig.new"), format!("{scratch}/gitconfig"));
    std::fs::write(&draft, global_config(session, processes, helper, scratch))?;
    std::fs::rename(draft, &path).map(|()| path)
}

/// It includes the host's own.
fn global_config(
    session: &Session<'_>,
    processes: &Processes,
    helper: &[String],
    scratch: &str,
) -> String {
    let author = session.plan.author();
    // The host's identity comes later and so stays the committer's. Its signing key may need that.
    let mut text = config::identity("user", &author.name, &author.email);
    for file in host_config_files() {
        text += &format!("[include]\npath = {}\n", quote(&file));
    }
    let signing = config::signing(session, scratch);
    if signing.is_empty() && session.plan.git_identity.is_some() {
        text += &config::identity("author", &author.name, &author.email);
    }
    text += &signing;
    text += &config::setup_filter(helper);
    if processes.git_relay {
        text += &relay_config(session);
    }
    text
}

/// The files that git would read as the runner's global configuration.
fn host_config_files() -> Vec<String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    if let Some(file) = variable("GIT_CONFIG_GLOBAL") {
        vec![file]
    } else if variable("HOME").is_some() {
        let config_home = variable("XDG_CONFIG_HOME").unwrap_or("~/.config".into());
        vec![format!("{config_home}/git/config"), "~/.gitconfig".into()]
    } else {
        Vec::new()
    }
}

/// Sends git through the server. The token is read at each use, because it is renewed.
fn relay_config(session: &Session<'_>) -> String {
    let server = session.client().url();
    let token = format!(r#""$(cat "${TOKEN_FILE_VARIABLE}")""#);
    let helper = format!(r"!f() {{ printf 'username=session\npassword=%s\n' {token}; }}; f");
    let mut text =
        format!("[credential {}]\nhelper =\nhelper = {}\n", quote(server), quote(&helper));
    for url in session.plan.repositories.iter().map(ToString::to_string) {
        let relayed =
            format!("{server}{GIT_RELAY_PATH}/{}", url.split_once("://").unwrap_or_default().1);
        text += &format!("[url {}]\ninsteadOf = {}\n", quote(&relayed), quote(&url));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewrite_changes_the_host_and_may_choose_a_port_or_ssh() {
        let repository: Repository = "https://git.test:8443/acme/app".parse().unwrap();
        let url = |to: Option<&str>, ssh_hosts: &[String]| {
            let rewrites = Vec::from_iter(to.map(|to| (repository.host().clone(), to.to_owned())));
            rewrite_url(&repository, &rewrites, ssh_hosts).trim_end_matches(".git").to_owned()
        };
        assert_eq!(url(None, &[]), "https://git.test:8443/acme/app");
        assert_eq!(url(Some("mirror.test"), &[]), "https://mirror.test:8443/acme/app");
        assert_eq!(url(Some("mirror.test:444"), &[]), "https://mirror.test:444/acme/app");
        assert_eq!(url(Some("mirror.test"), &["mirror.test".into()]), "git@mirror.test:acme/app");
    }
}
