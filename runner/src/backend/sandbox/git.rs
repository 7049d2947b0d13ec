//! How git works in a sandbox.

use berth_protocol::lease::Plan;

use crate::git::config;
use crate::machine::Remote;
use crate::session::Session;

/// The proxy adds the token, so each repository is cloned from its own URL.
pub(super) fn remotes(plan: &Plan) -> Vec<Remote> {
    plan.repositories.iter().map(Remote::with_stored_token).collect()
}

/// What berth adds to the sandbox's system configuration. `signer_dir` has the signing program,
/// which a setup script does not get.
pub(super) fn system_config(
    session: &Session<'_>,
    helper: &[String],
    signer_dir: Option<&str>,
) -> String {
    let author = session.plan.author();
    let mut text = config::identity("user", &author.name, &author.email);
    text += &config::setup_filter(helper);
    text += &signer_dir.map(|dir| config::signing(session, dir)).unwrap_or_default();
    // Unpacking a snapshot changes inodes and change times, so git would read every file again.
    text += "[core]\ncheckStat = minimal\ntrustctime = false\n";
    text += "[safe]\ndirectory = *\n";
    text += "[push]\ndefault = current\nautoSetupRemote = true\n";
    text += "[init]\ndefaultBranch = main\n";
    let hosts = session.plan.repositories.iter().map(|repository| repository.host().to_string());
    text.extend(hosts.chain(["github.com".into()]).map(|host| https_for_ssh(&host)));
    text
}

/// A sandbox has no SSH key, so submodules and dependencies with SSH URLs use HTTPS.
pub(super) fn https_for_ssh(host: &str) -> String {
    format!("[url \"https://{host}/\"]\ninsteadOf = git@{host}:\ninsteadOf = ssh://git@{host}/\n")
}
